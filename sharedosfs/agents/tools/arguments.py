"""The kinds of argument that tools take. Each has a JSON schema, and reads a value or says what is wrong."""

import base64
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from sharedosfs.errors import InvalidInput
from sharedosfs.policy.addresses import parse_address
from sharedosfs.policy.paths import StorePath, check_path, parse_path
from sharedosfs.policy.times import parse_instant
from sharedosfs.policy.wire import path_from_json

MAX_CONTENT_BYTES = 16 << 20
#: Gemini CLI adds this to every tool, for its own scheduling, and passes it on.
_CLIENTS_OWN = ("wait_for_previous",)


class Argument(NamedTuple):
    schema: dict[str, Any]
    #: Takes the value and the argument's name.
    read: Callable[[Any, str], Any]
    required: bool = False

    def needed(self) -> "Argument":
        return self._replace(required=True)


def schema_of(arguments: Mapping[str, Argument]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {name: argument.schema for name, argument in arguments.items()},
        "required": [name for name, argument in arguments.items() if argument.required],
        "additionalProperties": False,
    }


def read_all(arguments: Mapping[str, Argument], given: object) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise InvalidInput("the arguments must be a JSON object")
    given = {name: value for name, value in given.items() if name not in _CLIENTS_OWN}
    names = ", ".join(name if each.required else f"{name}?" for name, each in arguments.items())
    if unknown := [name for name in given if name not in arguments]:
        raise InvalidInput(f"unknown argument {str(unknown[0])[:60]!r}; this tool takes: {names}")
    if missing := [name for name, each in arguments.items() if each.required and name not in given]:
        raise InvalidInput(f"the argument `{missing[0]}` is missing; this tool takes: {names}")
    # Some models' APIs make them send null for whatever they mean to leave out.
    return {
        name: arguments[name].read(value, f"`{name}`")
        for name, value in given.items()
        if value is not None or arguments[name].required
    }


def path(about: str, fewest: int = 0) -> Argument:
    def read(value: Any, name: str) -> StorePath:
        if isinstance(value, str):
            found = parse_path(value)
        elif isinstance(value, list | tuple):
            try:
                found = check_path(path_from_json(list(value), name))
            except InvalidInput:
                raise InvalidInput(
                    f"{name} must have at most 64 segments of 1 to 255 bytes, none of them `.` or `..` or "
                    'with a slash or control character; write it from its root, as in "Memory/notes.md"'
                ) from None
        else:
            raise InvalidInput(f'{name} must be a string such as "Memory/notes.md", or an array of segments')
        if len(found) < fewest:
            raise InvalidInput(f'{name} must name something inside a root, as in "Memory/notes.md"')
        return found

    forms = [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]
    return Argument({"anyOf": forms, "description": about}, read, required=True)


def text(about: str, longest: int, *, trim: bool = True, shortest: int = 1) -> Argument:
    def read(value: Any, name: str) -> str:
        if not isinstance(value, str):
            raise InvalidInput(f"{name} must be a string")
        value = value.strip() if trim else value
        _encode(value, name)
        if not shortest <= len(value.encode("utf-16-le")) // 2 <= longest:
            raise InvalidInput(f"{name} must have {shortest} to {longest:,} characters")
        return str(value)

    return Argument({"type": "string", "description": about}, read)


def words(about: str) -> Argument:
    def read(value: Any, called: str) -> list[str]:
        listed = [value] if isinstance(value, str) else value
        if not isinstance(listed, list) or not 0 < len(listed) <= 20:
            raise InvalidInput(f"`{called}` is a list of 1 to 20 words")
        return [_read_short_text(each, called) for each in listed]

    return Argument({"type": "array", "items": {"type": "string"}, "description": about}, read)


def number(about: str, least: int, most: int = 2**53 - 1) -> Argument:
    def read(value: Any, name: str) -> int:
        if type(value) not in (int, float) or not least <= value <= most or value != int(value):
            raise InvalidInput(f"{name} must be a whole number from {least} to {most:,}")
        return int(value)

    bounds = {"minimum": least} | ({"maximum": most} if most < 2**31 else {})
    return Argument({"type": "integer", **bounds, "description": about}, read)


def flag(about: str) -> Argument:
    def read(value: Any, name: str) -> bool:
        if not isinstance(value, bool):
            raise InvalidInput(f"{name} must be true or false")
        return value

    return Argument({"type": "boolean", "description": about}, read)


def choice(about: str, *options: str) -> Argument:
    def read(value: Any, name: str) -> str:
        if value not in options:
            raise InvalidInput(f"{name} must be one of: {', '.join(options)}")
        return str(value)

    return Argument({"type": "string", "enum": list(options), "description": about}, read)


def instant(about: str) -> Argument:
    def read(value: Any, name: str) -> int:
        written = _read_short_text(value, name)
        found = parse_instant(written if "T" in written else f"{written}T00:00Z")
        if found is None:
            raise InvalidInput(f"{name} must be a date or a time, such as 2031-01-02 or 2031-01-02T15:04:05Z")
        return found

    return Argument({"type": "string", "description": about}, read)


def actor(about: str) -> Argument:
    schema = {"type": "string", "description": about}
    return Argument(schema, lambda value, name: str(parse_address(_read_short_text(value, name))))


def _read_short_text(value: Any, name: str) -> str:
    return str(text("", 256).read(value, name))


def _read_version(value: Any, name: str) -> str:
    if type(value) is int and 0 <= value < 2**53:
        return str(value)
    if not isinstance(value, str):
        raise InvalidInput(f"{name} must be the `revision` of a file, or the `version` of a folder")
    return _read_short_text(value, name)


def _read_content(value: Any, name: str) -> bytes:
    if isinstance(value, str):
        content = _encode(value, name)
    elif isinstance(value, dict) and list(value) == ["base64"]:
        try:
            content = base64.b64decode("".join(value["base64"].split()), validate=True)
        except (ValueError, AttributeError):
            raise InvalidInput(f"{name}.base64 is not valid base64") from None
    else:
        try:
            content = _encode(json.dumps(value, ensure_ascii=False, allow_nan=False) + "\n", name)
        except (TypeError, ValueError, RecursionError):
            raise InvalidInput(f"{name} must be a string or another JSON value") from None
    if len(content) > MAX_CONTENT_BYTES:
        raise InvalidInput(
            f"{name} has {len(content):,} bytes and one call takes at most {MAX_CONTENT_BYTES >> 20} MiB; "
            "write the first part, then append the rest"
        )
    return content


def _read_metadata(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidInput(f"{name} must be a JSON object")
    return value


def _encode(value: str, name: str) -> bytes:
    try:
        return value.encode()
    except UnicodeEncodeError:
        raise InvalidInput(f"{name} is not valid Unicode: it has half of a surrogate pair") from None


VERSION = Argument(
    {
        "anyOf": [{"type": "integer"}, {"type": "string"}],
        "description": "Act only if the file is still at this `revision` (or a folder at this `version`).",
    },
    _read_version,
)
CONTENT = Argument(
    {
        "anyOf": [{"type": "string"}, {"type": "object", "properties": {"base64": {"type": "string"}}}],
        "description": 'Text, written exactly as given; or {"base64": "..."} for bytes.',
    },
    _read_content,
    required=True,
)
METADATA = Argument(
    {"type": "object", "description": "Accepted and not stored. Put what matters in the content."},
    _read_metadata,
)
