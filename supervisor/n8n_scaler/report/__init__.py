"""What a period of history calls for."""
