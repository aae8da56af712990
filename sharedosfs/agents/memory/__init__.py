"""Memory on top of files: context, compaction, and importing other tools' memories."""
