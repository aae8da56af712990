"""Adds one fact to memory, and finds the facts that repeat each other. All of it is ordinary file actions."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple, NotRequired, TypedDict

from sharedosfs.agents.memory.places import INDEX, folder_for, project_at
from sharedosfs.errors import AlreadyExists, Denied, InvalidInput, NotFound
from sharedosfs.gateway.ops import notes, writes
from sharedosfs.gateway.session.session import Session
from sharedosfs.gateway.view import View
from sharedosfs.policy.paths import StorePath, format_path
from sharedosfs.text.changes.words import words_of
from sharedosfs.text.instructions import PINNED
from sharedosfs.text.labels import fold, is_note

MAX_FACT_CHARACTERS = 2_000
#: Where Claude Code stops loading a MEMORY.md.
LOADED_LINES, LOADED_BYTES = 200, 25_000
#: Out of 100.
_SIMILAR, _NEAR_REPEAT = 55, 88
_MOST_SIMILAR = 3
_LONGEST_FILE = 8 << 20
_MOST_COMPARED = 5_000


class Fact(TypedDict):
    path: str
    line: int
    text: str
    author: str
    accepted: bool


class Remembered(TypedDict):
    path: str
    #: False if memory had that line already.
    added: bool
    similar: list[Fact]
    held: NotRequired[bool]
    hidden: NotRequired[bool]
    warning: NotRequired[str]


class Finding(TypedDict):
    kind: Literal["repeat", "near repeat", "too long"]
    path: str
    line: int
    text: str
    #: The earlier line that it repeats.
    of: Fact | None


class _File(NamedTuple):
    facts: list[Fact]
    lines: int = 0
    size: int = 0

    @property
    def excess(self) -> str:
        if self.lines <= LOADED_LINES and self.size <= LOADED_BYTES:
            return ""
        return (
            f"it has {self.lines:,} lines and {self.size:,} bytes, and a client loads only "
            f"{LOADED_LINES} lines or {LOADED_BYTES:,} bytes; move details to topic notes beside it"
        )


def remember(session: Session, text: str, project: str | None) -> Remembered:
    """Add a line to that project's MEMORY.md, or with None to the one for everywhere."""
    from rapidfuzz import fuzz, process

    fact = re.sub(r"^[-*+] ", "", " ".join(text.split()))
    if not words_of(fact) or len(fact) > MAX_FACT_CHARACTERS:
        raise InvalidInput(f"a fact is some words, in at most {MAX_FACT_CHARACTERS:,} characters")
    if (folder := folder_for(session, project)) is None:
        raise Denied(f"{session.actor} may not add to any memory; ask the owner for `editor` on Memory")
    path, everywhere = (*folder, INDEX), folder_for(session, None) or folder
    own = _read(session, path)
    known = own.facts + (_read(session, (*everywhere, INDEX)).facts if everywhere != folder else [])
    keys = [_key(each["text"]) for each in known]
    closest = process.extract(
        _key(fact), keys, scorer=fuzz.token_set_ratio, limit=_MOST_SIMILAR, score_cutoff=_SIMILAR
    )
    answer = Remembered(
        path=format_path(path), added=_key(fact) not in keys, similar=[known[n] for *_, n in closest]
    )
    if answer["added"]:
        line, saved = f"- {fact}\n".encode(), None
        if View(session).find(path) is None:
            with suppress(AlreadyExists):
                saved = writes.create(session, path, line)
        remarks = (saved or writes.append_line(session, path, line)).to_json()
        answer["held"] = bool(remarks.get("held"))
        if remarks.get("hidden"):
            answer["hidden"] = True
        own = own._replace(lines=own.lines + 1, size=own.size + len(line))
    if own.excess:
        answer["warning"] = f"{answer['path']} has outgrown what is loaded: {own.excess}"
    return answer


def check(session: Session) -> list[Finding]:
    """Each project's notes are compared with each other, and with what is true everywhere."""
    view, found = View(session), []
    by_project: dict[str | None, list[Fact]] = defaultdict(list)
    entries = (entry for root in view.roots("memory") for entry in notes.known_files(session, (root,)))
    for path in sorted(
        entry.path for entry in entries if is_note(entry.path[-1]) and not notes.day_of(entry.path)
    ):
        file = _read(session, path)
        by_project[project_at(path)] += file.facts
        if path[-1] in PINNED and file.excess:
            found.append(
                Finding(kind="too long", path=format_path(path), line=file.lines, text=file.excess, of=None)
            )
    everywhere = by_project.pop(None, [])
    found += _repeats([], everywhere)
    return [*found, *(each for facts in by_project.values() for each in _repeats(everywhere, facts))]


def _repeats(earlier: list[Fact], facts: list[Fact]) -> Iterator[Finding]:
    from rapidfuzz import fuzz, process

    first = {_key(fact["text"]): fact for fact in reversed(earlier)}
    compared = list(first)[-_MOST_COMPARED:]
    for fact in facts:
        if len((key := _key(fact["text"])).split()) < 2:
            continue
        near = (
            None
            if key in first
            else process.extractOne(key, compared, scorer=fuzz.ratio, score_cutoff=_NEAR_REPEAT)
        )
        if original := first.get(near[0] if near else key):
            kind: Literal["repeat", "near repeat"] = "near repeat" if near else "repeat"
            yield Finding(kind=kind, path=fact["path"], line=fact["line"], text=fact["text"], of=original)
        if key not in first:
            first[key] = fact
            compared += [key] * (len(compared) < _MOST_COMPARED)


def _key(text: str) -> str:
    """Signs count, since "C++" is not "C"."""
    return re.sub(r"^(?:[-*+]|\d+[.)]) ", "", " ".join(fold(text).split())).rstrip(".")


def _read(session: Session, path: StorePath) -> _File:
    view = View(session)
    if view.may("read", path) and view.find(path):
        with suppress(NotFound):
            note = notes.peek(session, path, _LONGEST_FILE)
            lines = list(enumerate(zip((note.text or "").split("\n"), note.credits, strict=False), 1))
            facts = [
                Fact(
                    path=format_path(path),
                    line=number,
                    text=text,
                    author=credit.author,
                    accepted=credit.accepted,
                )
                for number, (text, credit) in lines
                if words_of(text) and not re.match(r"#+ |\w+: \S+$", text)
            ]
            return _File(facts, len(lines), note.entry.size)
    return _File([])
