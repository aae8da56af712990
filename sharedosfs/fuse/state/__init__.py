"""What a mount remembers between requests: inodes, open files, queued saves and the kernel's caches."""
