"""A mount's process: starting it, attaching it, its request loop and its end."""
