"""What the owner allows each actor's sandbox. `agents.sandbox` builds the sandbox from it."""
