"""The virtual files, such as `.search` and `.revisions`."""
