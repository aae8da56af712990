"""What an actor may do with today's files. Each operation takes a `Session`."""
