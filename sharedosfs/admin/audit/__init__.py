"""Answers questions from the audit log."""
