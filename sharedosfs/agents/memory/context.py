"""What an agent should load at its start: pinned files, recent daily logs, then passages for a query."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from sharedosfs.errors import Conflict, Denied, InvalidInput, IsAFolder, IsALink, NotFound
from sharedosfs.gateway.ops import finding, notes
from sharedosfs.gateway.session import Session
from sharedosfs.gateway.view import View
from sharedosfs.policy.paths import StorePath, format_path, parse_path, printable

DEFAULT_BUDGET = 4_000
MIN_BUDGET, MAX_BUDGET = 50, 1_000_000
BYTES_A_TOKEN = 4
PINNED = ("MEMORY.md", "IDENTITY.md", "SOUL.md", "USER.md")
_PINNED_FOLDED = [name.lower() for name in PINNED]
_MOST_PINNED, _MOST_LOGS = 16, 7
_LONGEST_FILE = 8 << 20
_SHORTEST_PIECE = 40
_PASSAGES_SHARE, _LOGS_SHARE = 0.35, 0.25
_SKIPPABLE = (Denied, NotFound, IsAFolder, IsALink, InvalidInput, Conflict)


class Piece(NamedTuple):
    #: pinned, log or passage.
    kind: str
    path: str
    id: str
    revision: int
    line: int
    text: str
    #: Whether the file holds more than this.
    partial: bool

    def to_text(self) -> str:
        part = f", part from line {self.line}" if self.partial else ""
        return f"## {printable(self.path)} (revision {self.revision}{part})\n{self.text.rstrip()}\n\n"

    @property
    def cost(self) -> int:
        return len(self.to_text().encode())


class Context(NamedTuple):
    pieces: list[Piece]
    budget: int

    def to_text(self) -> str:
        return "".join(piece.to_text() for piece in self.pieces)

    def to_json(self) -> dict[str, Any]:
        tokens = -(-sum(piece.cost for piece in self.pieces) // BYTES_A_TOKEN)
        return {"budget": self.budget, "tokens": tokens, "files": [piece._asdict() for piece in self.pieces]}


def gather(
    session: Session, query: str | None = None, budget: int = DEFAULT_BUDGET, path: StorePath = ()
) -> Context:
    """Without a path, pinned files and logs come from the memory roots, and passages from everywhere."""
    if not MIN_BUDGET <= budget <= MAX_BUDGET:
        raise InvalidInput(f"the budget must be from {MIN_BUDGET} to {MAX_BUDGET:,} tokens")
    view = View(session)
    view.refresh()
    if not view.is_granted_below("read", path):
        view.refuse("read", path)
    if path and view.is_granted("read", path):
        view.require(path)
    hits = []
    if query and view.is_granted_below("search", path):
        with suppress(Denied):
            hits = finding.search(session, path, query).results
    pinned, logs = _candidates(session, path)
    room = budget * BYTES_A_TOKEN
    for_passages = int(room * _PASSAGES_SHARE) if hits else 0
    for_logs = int(room * _LOGS_SHARE) if logs else 0
    pieces = _pinned(session, pinned, room - for_passages - for_logs)
    room -= sum(piece.cost for piece in pieces)
    for log in logs:
        if room - for_passages < _SHORTEST_PIECE * 2:
            break
        if (whole := _load(session, "log", log)) and (
            piece := _cut(whole, room - for_passages, keep_end=True)
        ):
            pieces.append(piece)
            room -= piece.cost
    for passage in _passages(session, hits, pieces.copy()):
        if piece := _cut(passage, room):
            pieces.append(piece)
            room -= piece.cost
    for piece in pieces:
        if not piece.partial:
            view.count_as_read(parse_path(piece.path), piece.revision)
    return Context(pieces, budget)


def _candidates(session: Session, path: StorePath) -> tuple[list[StorePath], list[StorePath]]:
    view = View(session)
    memory = [(name,) for name in view.roots("memory")]
    files: set[StorePath] = set()
    for top in [path] if path else memory:
        files.update(entry.path for entry in notes.known_files(session, top))
        # Anyone would try these names, so they need no listing.
        files.update(each for name in PINNED if view.last_recorded(each := (*top, name)))
    readable = [file for file in sorted(files) if view.may("read", file)]
    pinned = [file for file in readable if file[-1].lower() in _PINNED_FOLDED]
    pinned.sort(key=lambda file: (len(file), _PINNED_FOLDED.index(file[-1].lower())))
    dated = sorted(((day, file) for file in readable if (day := notes.day_of(file))), reverse=True)
    return pinned[:_MOST_PINNED], [file for _, file in dated[:_MOST_LOGS]]


def _pinned(session: Session, paths: list[StorePath], room: int) -> list[Piece]:
    """Short files are whole, and long ones share what those leave."""
    wholes = [piece for path in paths if (piece := _load(session, "pinned", path))]
    fitted = {}
    for done, whole in enumerate(sorted(wholes, key=lambda piece: piece.cost)):
        if piece := _cut(whole, room // (len(wholes) - done)):
            fitted[whole.path] = piece
            room -= piece.cost
    return [fitted[whole.path] for whole in wholes if whole.path in fitted]


def _load(session: Session, kind: str, path: StorePath) -> Piece | None:
    with suppress(*_SKIPPABLE):
        entry, content = notes.peek(session, path, _LONGEST_FILE)
        if (text := notes.as_text(content, path)).strip():
            return Piece(
                kind, format_path(path), entry.id, entry.revision, 1, text, entry.size > len(content)
            )
    return None


def _passages(session: Session, hits: list[dict[str, Any]], shown: list[Piece]) -> Iterator[Piece]:
    for hit in hits:
        text = " ".join(hit["snippet"].split())
        same_file = (piece for piece in shown if piece.path == hit["path"])
        if any(not piece.partial or text in " ".join(piece.text.split()) for piece in same_file):
            continue
        path = parse_path(hit["path"])
        if View(session).may("read", path):
            try:
                notes.peek(session, path, 0)
            except _SKIPPABLE:
                continue
            yield Piece("passage", hit["path"], hit["id"], hit["revision"], hit["line"], hit["snippet"], True)


def _cut(piece: Piece, room: int, *, keep_end: bool = False) -> Piece | None:
    """As many whole lines as fit. A log keeps its end, which is its newest part."""
    if piece.cost <= room:
        return piece
    lines = piece.text.count("\n") + 1
    length = room - piece._replace(text="", partial=True, line=piece.line + lines).cost
    if length < _SHORTEST_PIECE:
        return None
    data = piece.text.rstrip().encode()
    if not keep_end:
        text = data[:length].decode(errors="ignore")
        return piece._replace(text=text.rpartition("\n")[0] or text, partial=True)
    text = data[-length:].decode(errors="ignore")
    text = text.partition("\n")[2] or text
    return piece._replace(text=text, line=piece.line + data.count(b"\n") - text.count("\n"), partial=True)
