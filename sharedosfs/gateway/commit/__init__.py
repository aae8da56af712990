"""How a change reaches the store. Closed to adapters."""
