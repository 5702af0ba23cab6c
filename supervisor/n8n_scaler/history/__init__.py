"""The SQLite record, the report drawn from it, and the simulator."""
