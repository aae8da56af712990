"""Tells agents' clients of the notes, and starts them.

Each client is one module that describes it as a `client.Client`, and `known` lists them. `config_files` edits
a configuration, `connections` remembers what `connect` did, and `starter` becomes the client for `launch`.
"""
