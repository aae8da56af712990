"""How a change reaches the store. Closed to adapters.

A `ChangeSet` commits `mutations` under `checks`, after `preserving` what they destroy. `publishing` and
`restores` build change sets for saves and for old states. `claims` and `recovery` deal with open saves.
"""
