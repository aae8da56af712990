"""Reads the words, properties and links of each kind of file."""
