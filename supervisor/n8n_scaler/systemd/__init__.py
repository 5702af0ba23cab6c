"""Installing the daemon as a service, and talking to systemd."""
