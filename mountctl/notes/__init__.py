"""These commands read, change and search files and their history."""
