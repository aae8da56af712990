"""`mountctl run`: a command that starts with nothing, and reaches the store only through a mount of its own.

`plan` works out what it is given: a `layout` of files, its `programs`, `repository`, `home`, `variables` and
`destinations`. `supervisor` runs it, with a `network` and a `proxy`, and `start_up_files` cleans up after it.
The system calls that bubblewrap does not make are in `platform.isolation`.
"""
