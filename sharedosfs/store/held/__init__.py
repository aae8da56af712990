"""Keeps the changes that wait for the owner apart from the shared files."""
