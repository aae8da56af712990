"""Takes a change to the store. Adapters may not import this package.

A `ChangeSet` commits `mutations` under `checks`, once `preservation` has stored what they destroy.
`publication` builds the change sets for saves. `claims` and `recovery` deal with open saves.
"""
