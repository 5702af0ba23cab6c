"""The loop that observes, decides and reconciles."""
