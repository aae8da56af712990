"""Searching git history."""
