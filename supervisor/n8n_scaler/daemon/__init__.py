"""The loop, and everything that listens to it."""
