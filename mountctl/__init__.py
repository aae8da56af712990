"""The command line. `main` names the commands, and each package holds one group of them."""
