"""The settings, and reading them from an optional TOML file."""
