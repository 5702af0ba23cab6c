"""Changing containers. Everything here is slow, and runs on threads beside the tick."""
