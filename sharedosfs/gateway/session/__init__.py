"""Decides what one actor may do, and logs it."""
