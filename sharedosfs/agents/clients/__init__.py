"""Agent clients such as Claude Code: telling them of the notes, and starting them.

`known` describes each client, `config_files` edits its configuration, `connections` remembers what `connect`
did, and `starter` becomes the client for `launch`.
"""
