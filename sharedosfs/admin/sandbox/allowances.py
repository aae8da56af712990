"""What the owner has added to an actor's sandbox, or taken from it, for one run or for all."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from sharedosfs.admin.sandbox.hosts import parse_host
from sharedosfs.errors import Damaged, InvalidInput
from sharedosfs.policy.addresses import Address, parse_address
from sharedosfs.store.settings import STATE_FOLDER, changing_settings

#: In the state folder. Paths and ports belong to one machine, so they are not in the catalog.
KEPT_FILE = "sandboxes.json"


class Allowances(NamedTuple):
    """Each field is named for its option, and holds that option's values in their one spelling."""

    allow_read: tuple[str, ...] = ()
    allow_write: tuple[str, ...] = ()
    allow_host: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    publish: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()

    @classmethod
    def parse(cls, **options: Iterable[object]) -> "Allowances":
        """From values as a person types them. A relative path starts at the current folder."""
        return cls(
            **{
                field: tuple(dict.fromkeys(_READERS[field](str(value)) for value in values))
                for field, values in options.items()
            }
        )

    def plus(self, other: "Allowances") -> "Allowances":
        return Allowances(*(tuple(dict.fromkeys(a + b)) for a, b in zip(self, other, strict=True)))

    def minus(self, other: "Allowances") -> "Allowances":
        return Allowances(*(tuple(v for v in a if v not in b) for a, b in zip(self, other, strict=True)))

    def options(self) -> list[tuple[str, str]]:
        """Pairs such as ("--allow-host", "example.org")."""
        fields = self._asdict().items()
        return [(f"--{field.replace('_', '-')}", value) for field, values in fields for value in values]

    def to_json(self) -> dict[str, list[str]]:
        return {field: list(values) for field, values in self._asdict().items()}


def actor_folder(store: Path, actor: Address) -> Path:
    """Where an actor's home, its copies of settings and its connections are kept."""
    return store / STATE_FOLDER / "agents" / hashlib.sha256(str(actor).encode()).hexdigest()[:24]


def home_folder(store: Path, actor: Address) -> Path:
    return actor_folder(store, actor) / "home"


def all_kept(store: Path) -> dict[Address, Allowances]:
    file = store / STATE_FOLDER / KEPT_FILE
    try:
        actors = json.loads(file.read_bytes())
        return {parse_address(actor): _from_json(fields) for actor, fields in actors.items()}
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError, AttributeError, KeyError, InvalidInput):
        raise Damaged(f"{file} is malformed; correct it, or delete it and allow things again") from None


def kept(store: Path, actor: Address) -> Allowances:
    return all_kept(store).get(actor, Allowances())


def keep(store: Path, actor: Address, more: Allowances) -> None:
    """Hosts take effect in running sandboxes, and the rest at the next start."""
    _change(store, actor, lambda before: before.plus(more))


def drop(store: Path, actor: Address, unwanted: Allowances) -> None:
    def without(before: Allowances) -> Allowances:
        for option, value in unwanted.minus(before).options():
            raise InvalidInput(f"{actor} has no {option} {value}; `mountctl sandbox {actor}` lists its own")
        return before.minus(unwanted)

    _change(store, actor, without)


def _change(store: Path, actor: Address, change: Callable[[Allowances], Allowances]) -> None:
    file = store / STATE_FOLDER / KEPT_FILE
    with changing_settings(store):
        actors = all_kept(store)
        actors[actor] = change(actors.get(actor, Allowances()))
        document = {str(name): given.to_json() for name, given in actors.items() if any(given)}
        with (staged := file.with_suffix(".new")).open("w") as output:
            output.write(json.dumps(document, indent=2) + "\n")
            output.flush()
            os.fsync(output.fileno())
        staged.replace(file)


def _from_json(fields: dict[str, Any]) -> Allowances:
    if not all(isinstance(values, list) for values in fields.values()):
        raise TypeError(fields)
    return Allowances.parse(**fields)


def _path(text: str) -> str:
    # An unset shell variable must not stand for the current folder.
    if not text.strip() or "\0" in text:
        raise InvalidInput("the path is empty")
    return os.path.abspath(os.path.expanduser(text))


def _variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", text):
        raise InvalidInput("--env takes a variable's name alone, such as GH_TOKEN; export its value yourself")
    return text


def _port(text: str) -> str:
    if not (text.isdecimal() and len(text) <= 5 and 0 < int(text) < 1 << 16):
        raise InvalidInput(f"--publish takes a port from 1 to 65535, not {text[:40]!r}")
    return str(int(text))


_READERS: dict[str, Callable[[str], str]] = {
    "allow_read": _path,
    "allow_write": _path,
    "allow_host": lambda text: str(parse_host(text)),
    "env": _variable,
    "publish": _port,
    "hide": _path,
}
