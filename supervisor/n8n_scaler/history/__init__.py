"""The record of load and events, in SQLite."""
