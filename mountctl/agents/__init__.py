"""These commands connect, start and serve agents."""
