"""The options of `mount -o`."""

import grp
import pwd
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from sharedosfs.errors import InvalidInput
from sharedosfs.gateway.session.guard import GUARDS, default_guard
from sharedosfs.policy.access import DEFAULT_PURPOSE
from sharedosfs.policy.addresses import OWNER, Address, parse_address

_OPTION = re.compile(r'(?:[^,"]|"[^"]*")+')
# mount(8) and fstab lines hand these on. They are either not ours to act on or always in force.
_GENERIC = re.compile(
    r"defaults|(no)?(auto|user|users|dev|suid|atime|diratime|relatime|strictatime|lazytime)"
    r"|nofail|_netdev|async|owner|group|comment|[xX]-.*"
)
_KNOWN = "actor=A, purpose=P, ro, noexec, uid=N with gid=N, cache=none, guard=G and symlinks=any"


class MountOptions(NamedTuple):
    actor: Address = OWNER
    purpose: str = DEFAULT_PURPOSE
    read_only: bool = False
    no_exec: bool = False
    uid: int | None = None
    gid: int | None = None
    cache: bool = True
    #: None for the actor's default.
    guard: str | None = None
    any_symlinks: bool = False

    @property
    def guard_mode(self) -> str:
        return self.guard or default_guard(self.actor)


def parse_options(text: str) -> MountOptions:
    """A value that holds a comma goes in double quotes."""
    if text.count('"') % 2:
        raise InvalidInput("the mount options have an unclosed double quote")
    fields: dict[str, Any] = {}
    for option in _OPTION.findall(text):
        name, equals, value = (part.strip() for part in option.replace('"', "").partition("="))
        if name and not _GENERIC.fullmatch(name):
            fields.update(_parse(name, value if equals else None))
    options = MountOptions(**fields)
    if (options.uid is None) != (options.gid is None):
        raise InvalidInput("uid= and gid= go together: the kernel admits one user with one primary group")
    return options


def _parse(name: str, value: str | None) -> dict[str, Any]:
    match name, value:
        case "ro" | "rw", None:
            return {"read_only": name == "ro"}
        case "noexec" | "exec", None:
            return {"no_exec": name == "noexec"}
        case "actor", str(text):
            return {"actor": parse_address(text)}
        case "purpose", str(text):
            return {"purpose": text}
        case "uid", str(text):
            return {"uid": _number(text, "user", lambda: pwd.getpwnam(text).pw_uid)}
        case "gid", str(text):
            return {"gid": _number(text, "group", lambda: grp.getgrnam(text).gr_gid)}
        case "cache", _:
            return {"cache": _choice(name, value, ("default", "none")) == "default"}
        case "guard", _:
            return {"guard": _choice(name, value, GUARDS)}
        case "symlinks", _:
            return {"any_symlinks": _choice(name, value, ("checked", "any")) == "any"}
    given = name if value is None else f"{name}={value}"
    raise InvalidInput(f"unknown mount option {given!r}; the options are {_KNOWN}")


def _choice(name: str, value: str | None, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise InvalidInput(f"the mount option {name}= takes one of {', '.join(choices)}, not {value or ''!r}")
    return value


def _number(text: str, what: str, look_up: Callable[[], int]) -> int:
    if re.fullmatch(r"[0-9]{1,10}", text) and int(text) < 2**32 - 1:
        return int(text)
    try:
        return look_up()
    except (KeyError, ValueError):
        raise InvalidInput(f"there is no {what} {text!r}; give a name or a number") from None
