"""The pure rules: a snapshot, the settings and the policy's own state give one decision."""
