"""Compares, merges and attributes the lines of a file's versions."""
