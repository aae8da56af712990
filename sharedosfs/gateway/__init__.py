"""The only door to a store for an actor: every operation authorizes, acts and audits."""
