"""The interface to containers. `docker` implements it."""
