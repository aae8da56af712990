"""`mountctl run`: a command that can reach the store only through a mount of its own.

`secrets` finds what to hide, `layout` turns that into bubblewrap's arguments, and `supervisor` runs the mount
and the command. The system calls that bubblewrap does not make are in `platform.isolation`.
"""
