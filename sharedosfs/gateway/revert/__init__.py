"""Plans the changes that bring back earlier states, for restore, undo, snapshots and review."""
