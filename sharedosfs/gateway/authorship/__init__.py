"""Following files through history, and taking one writer's work out of them. Nothing here authorizes."""
