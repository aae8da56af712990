"""Keeping track of what rules and exclusions hide, in the commits that change it."""
