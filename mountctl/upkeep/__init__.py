"""These commands check and maintain a store."""
