"""The kernel's requests, each turned into calls of the gateway."""
