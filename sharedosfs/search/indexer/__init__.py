"""Keeping the indexes up with the change feed."""
