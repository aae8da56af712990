"""Files that stay open across calls, as they do on a mount."""
