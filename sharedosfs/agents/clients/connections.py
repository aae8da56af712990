"""What `connect` did for each client, kept so that `launch` can use it and `disconnect` can take it back."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TypeVar

from sharedosfs.admin.sandbox.allowances import actor_folder
from sharedosfs.agents.clients import config_files
from sharedosfs.errors import Damaged
from sharedosfs.policy.addresses import Address

#: Below a user's configuration folder. `run` hides it.
REMOTES = Path("sharedosfs/remotes")


@dataclass
class Local:
    """A client's connection to a store on this machine, as one actor."""

    grants: list[str] = field(default_factory=list)
    #: The configuration files that name the server.
    files: list[str] = field(default_factory=list)
    #: Whether the default holds have been added or declined, and the ids of those that were added.
    has_chosen_holds: bool = False
    rules: list[str] = field(default_factory=list)
    #: The projects whose earlier memory has been brought in.
    projects: list[str] = field(default_factory=list)


@dataclass
class Remote:
    """A client's connection to a server elsewhere."""

    url: str
    token: str = field(repr=False)
    files: list[str] = field(default_factory=list)


_Record = TypeVar("_Record", Local, Remote)


def local_file(store: Path, actor: Address, client: str) -> Path:
    return actor_folder(store, actor) / f"{client}.json"


def remotes_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / REMOTES


def remote_file(client: str) -> Path:
    return remotes_folder() / f"{client}.json"


def load(kind: type[_Record], file: Path) -> _Record | None:
    try:
        return kind(**json.loads(file.read_bytes()))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        raise Damaged(f"{file} is malformed; delete it, and run `mountctl connect` again") from None


def save(record: Local | Remote, file: Path) -> None:
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    config_files.save(file, json.dumps(asdict(record), indent=2) + "\n", new_mode=0o600)
