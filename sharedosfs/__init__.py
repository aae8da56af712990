"""Share folders of notes with AI agents, under grants, with revisions, audit and search.

    import sharedosfs

    with sharedosfs.Store("~/notes-store") as store:
        scout = store.as_actor("agent:scout")
        scout.append("Memory/log.md", "The build is green.\\n")

Only the names in `__all__` are public. Each is imported on first use, since every command loads this module.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sharedosfs.api import Actor, Store
    from sharedosfs.errors import (
        AlreadyExists,
        Conflict,
        Denied,
        InvalidInput,
        NotFound,
        SharedOSError,
        Unavailable,
    )
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'sharedosfs' has no attribute {name!r}")
        from importlib import import_module

        module = "api" if name in ("Actor", "Store") else "errors"
        return getattr(import_module(f"sharedosfs.{module}"), name)

    def __dir__() -> list[str]:
        return list(__all__)


del TYPE_CHECKING

__all__ = [
    "Actor",
    "AlreadyExists",
    "Conflict",
    "Denied",
    "InvalidInput",
    "NotFound",
    "SharedOSError",
    "Store",
    "Unavailable",
]
