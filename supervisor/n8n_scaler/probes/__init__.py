"""Live readings of the queue, the host and the database."""
