"""Settings written out from what is discovered."""
