"""The log, metrics and alerts."""
