"""Judges held changes against the shared files, and keeps each author's view of its own up to date."""
