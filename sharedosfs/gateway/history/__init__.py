"""What an actor may do with the past: log, restore, undo and snapshots."""
