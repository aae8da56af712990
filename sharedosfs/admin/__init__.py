"""The administrator's functions. They take the `Store` itself, and check no grant."""
