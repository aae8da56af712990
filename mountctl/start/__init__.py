"""These commands make a store, mount it and install the system's files."""
