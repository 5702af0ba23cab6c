"""The runtime for Docker Compose: the only code that knows Docker."""
