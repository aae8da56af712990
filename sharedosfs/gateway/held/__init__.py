"""Judges held changes against the shared files, and tells their authors what waits."""
