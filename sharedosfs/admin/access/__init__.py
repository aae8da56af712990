"""Changes and explains who may reach what: grants, rules and tokens."""
