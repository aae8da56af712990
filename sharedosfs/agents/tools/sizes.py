"""Keeping an answer within what a client passes on to its model uncut."""

import json
from collections.abc import Iterator
from typing import Any

#: Left free for an answer's short fields, and for `next`.
MARGIN_BYTES = 300
_CUT = "this answer was too long, and was cut; ask for less"


def size_of(value: object) -> int:
    """In bytes, as JSON."""
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def shrunk(room: int, size: int, cap: int) -> int:
    """A smaller `room` to try, when that one gave an answer of `size` bytes."""
    return room * max(cap - MARGIN_BYTES, 1) // size


def cut_to(cap: int, answer: dict[str, Any]) -> dict[str, Any]:
    """The last resort, for an answer that its tool could not page: halve its longest parts until it fits."""
    if size_of(answer) <= cap:
        return answer
    cut: dict[str, Any] = json.loads(json.dumps(answer))
    notice = {"truncated": True, "next": _CUT}
    while size_of(cut | notice) > cap and (parts := list(_divisible_parts(cut))):
        holder, key = max(parts, key=lambda part: size_of(part[0][part[1]]))
        holder[key] = holder[key][: len(holder[key]) // 2]
    return cut | notice


def _divisible_parts(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each text or list that can be halved, as what holds it and its key there."""
    for key in value if isinstance(value, dict) else range(len(value)):
        part = value[key]
        if isinstance(part, str | list) and len(part) > 1:
            yield value, key
        elif isinstance(part, dict | list):
            yield from _divisible_parts(part)
