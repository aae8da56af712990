"""These commands show what agents changed, and decide on it."""
