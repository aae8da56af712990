"""Output for people and for scripts. No name or text from a store can drive the terminal."""

import json
import os
import re
import select
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import click

from sharedosfs.policy.paths import printable
from sharedosfs.policy.times import show_instant

if TYPE_CHECKING:
    from sharedosfs.store.content.blobs import Source

PIECE = 1 << 20
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 2.0


def describe_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def safe(text: str) -> str:
    """Text that cannot drive a terminal. Its lines and tabs stay."""
    return "".join(part if part in "\n\t" else printable(part) for part in re.split("([\n\t])", text))


def warn(message: str) -> None:
    click.echo(f"mountctl: {safe(message)}", err=True)


def note(message: str) -> None:
    """Words for a person, kept out of what a script reads."""
    click.echo(safe(message), err=True)


def print_json(document: object, *, one_line: bool = False) -> None:
    click.echo(json.dumps(document, indent=None if one_line or not sys.stdout.isatty() else 2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns that are never cut or wrapped, so that ids can be copied and lines searched."""
    lines = [
        [heading.upper() for heading in headings],
        *([printable("-" if cell is None else str(cell)) for cell in row] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    head, *body = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    click.echo("\n".join([click.style(head, bold=True), *body]))


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def print_content(content: "Source") -> None:
    for start in range(0, content.size, PIECE):
        sys.stdout.buffer.write(content.read(start, min(PIECE, content.size - start)))
    sys.stdout.buffer.flush()


def rounds(follow: bool) -> Iterator[bool]:
    """One round of output or, to follow, rounds until nobody reads it. Yields whether it is the first."""
    yield True
    sys.stdout.flush()
    if follow:
        hangup = select.poll()
        hangup.register(sys.stdout, 0)
        pause = _SHORTEST_PAUSE
        while not hangup.poll(pause * 1000):
            started = time.process_time()
            yield False
            sys.stdout.flush()
            # With no mount to hear of outside edits, a round looks at every file.
            pause = min(max(_SHORTEST_PAUSE, 10 * (time.process_time() - started)), _LONGEST_PAUSE)


def local_time(instant: str | None) -> str | None:
    return instant and show_instant(instant)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
