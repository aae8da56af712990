"""The index files, what goes into them, and the part of them that one scope covers."""
