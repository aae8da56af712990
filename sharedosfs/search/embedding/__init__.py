"""The embedding model: where it is, and running it."""
