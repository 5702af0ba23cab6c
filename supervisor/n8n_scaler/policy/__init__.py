"""The pure rule: a snapshot, the settings and its own memory give one decision."""
