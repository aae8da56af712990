"""These commands set and show who may reach what."""
