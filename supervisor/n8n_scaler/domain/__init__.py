"""Values that every other package shares. They depend on nothing."""
