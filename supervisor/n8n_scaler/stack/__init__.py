"""What the user's stack is, read from its containers."""
