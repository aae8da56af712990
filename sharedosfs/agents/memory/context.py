"""What an agent should load at its start: pinned files, recent daily logs, then passages for a query."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sharedosfs.agents.memory.pieces import Line, Piece
from sharedosfs.agents.memory.places import project_at
from sharedosfs.errors import Conflict, Denied, InvalidInput, IsAFolder, IsALink, NotFound
from sharedosfs.gateway.ops import notes, searches
from sharedosfs.gateway.session.calls import logged_as_context
from sharedosfs.gateway.session.session import Session
from sharedosfs.gateway.view import View
from sharedosfs.policy.paths import StorePath, format_path, parse_path
from sharedosfs.text.instructions import PINNED

DEFAULT_BUDGET = 4_000
MIN_BUDGET, MAX_BUDGET = 50, 1_000_000
BYTES_A_TOKEN = 4
_PINNED_FOLDED = [name.lower() for name in PINNED]
_YEAR = re.compile(r"(?<!\d)(?:19|20|21)\d\d(?:\d{4})?(?!\d)|\d{12}").search
_MOST_PINNED, _MOST_LOGS = 16, 7
_LONGEST_FILE = 8 << 20
_SHORTEST_PIECE = 40
_PASSAGES_SHARE, _LOGS_SHARE = 0.35, 0.25
_SKIPPABLE = (Denied, NotFound, IsAFolder, IsALink, InvalidInput, Conflict)


class Context(NamedTuple):
    pieces: list[Piece]
    budget: int

    def to_text(self) -> str:
        return "".join(piece.to_text() for piece in self.pieces)

    def to_json(self) -> dict[str, Any]:
        tokens = -(-sum(piece.cost for piece in self.pieces) // BYTES_A_TOKEN)
        return {"budget": self.budget, "tokens": tokens, "files": [piece.to_json() for piece in self.pieces]}


@logged_as_context()
def gather(
    session: Session,
    query: str | None = None,
    budget: int = DEFAULT_BUDGET,
    path: StorePath = (),
    *,
    project: str | None = None,
    accepted_only: bool = False,
    is_shown: bool = True,
) -> Context:
    """Without a path, pinned files and logs come from the memory roots, and passages from everywhere.
    Other projects' memory is then left out.

    Others' lines that the owner has not accepted are marked, or with `accepted_only` left out.
    A caller that may drop the result clears `is_shown`, and calls `count_as_read` for one that it shows.
    """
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
            hits = searches.search(session, path, query).results
    roots = view.roots("memory")

    def belongs(file: StorePath) -> bool:
        return bool(path) or file[0] not in roots or project_at(file) in (None, project)

    hits = [hit for hit in hits if belongs(parse_path(hit["path"]))]
    pinned, logs = _candidates(session, path, belongs)
    room = budget * BYTES_A_TOKEN
    for_passages = int(room * _PASSAGES_SHARE) if hits else 0
    for_logs = int(room * _LOGS_SHARE) if logs else 0
    loader = _Loader(session, accepted_only)
    pieces = _pinned(loader, pinned, room - for_passages - for_logs)
    room -= sum(piece.cost for piece in pieces)
    for log in logs:
        if room - for_passages < _SHORTEST_PIECE * 2:
            break
        whole = loader.load("log", log)
        # A log keeps its end, which is its newest part.
        if whole and (piece := whole.cut(room - for_passages, keep_end=True)):
            pieces.append(piece)
            room -= piece.cost
    for passage in loader.passages(hits, pieces.copy()):
        if piece := passage.cut(room):
            pieces.append(piece)
            room -= piece.cost
    context = Context(pieces, budget)
    if is_shown:
        count_as_read(session, context)
    return context


def count_as_read(session: Session, context: Context) -> None:
    """Clear the stale-save guard for the files that it holds whole."""
    for piece in context.pieces:
        if not piece.partial:
            View(session).count_as_read(parse_path(piece.path), piece.revision)


def _candidates(
    session: Session, path: StorePath, belongs: Callable[[StorePath], bool]
) -> tuple[list[StorePath], list[StorePath]]:
    view = View(session)
    memory = [(name,) for name in view.roots("memory")]
    files: set[StorePath] = set()
    for top in [path] if path else memory:
        files.update(entry.path for entry in notes.known_files(session, top, _may_be_loaded))
        # Anyone would try these names, so they need no listing.
        files.update(each for name in PINNED if view.last_recorded(each := (*top, name)))
    readable = [file for file in sorted(files) if belongs(file) and view.may("read", file)]
    pinned = [file for file in readable if file[-1].lower() in _PINNED_FOLDED]
    pinned.sort(
        key=lambda file: (
            2 if project_at(file) else len(file),
            bool(project_at(file)),
            _PINNED_FOLDED.index(file[-1].lower()),
        )
    )
    dated = sorted(((day, file) for file in readable if (day := notes.day_of(file))), reverse=True)
    return pinned[:_MOST_PINNED], [file for _, file in dated[:_MOST_LOGS]]


def _may_be_loaded(name: str) -> bool:
    """A quick test, since a date has digits."""
    return name.lower() in _PINNED_FOLDED or _YEAR(name) is not None


class _Loader:
    """Reads files, and passages of them, as pieces whose lines have authors."""

    def __init__(self, session: Session, accepted_only: bool) -> None:
        self._session = session
        self._reader = str(session.actor)
        self._accepted_only = accepted_only

    def load(self, kind: str, path: StorePath) -> Piece | None:
        note = self._peek(path)
        if note is None or note.text is None or not note.text.strip():
            return None
        entry = note.entry
        piece = Piece(kind, format_path(path), entry.id, entry.revision, 1, note.text, not note.is_whole)
        return self._filtered(piece.with_lines(self._lines(note)))

    def passages(self, hits: Sequence[Mapping[str, Any]], shown: list[Piece]) -> Iterator[Piece]:
        for hit in hits:
            text = " ".join(hit["snippet"].split())
            same_file = (piece for piece in shown if piece.path == hit["path"])
            if any(not piece.partial or text in " ".join(piece.text.split()) for piece in same_file):
                continue
            path = parse_path(hit["path"])
            note = self._peek(path) if View(self._session).may("read", path) else None
            if note is None or note.entry.revision != hit["revision"] or not text:
                continue
            lines = list(_trace(hit, self._lines(note)))
            piece = Piece(
                "passage", hit["path"], hit["id"], hit["revision"], hit["line"], hit["snippet"], True
            )
            if kept := self._filtered(piece.with_lines(lines)):
                yield kept

    def _peek(self, path: StorePath) -> notes.CreditedNote | None:
        with suppress(*_SKIPPABLE):
            return notes.peek(self._session, path, _LONGEST_FILE)
        return None

    def _lines(self, note: notes.CreditedNote) -> list[Line]:
        texts = (note.text or "").split("\n")
        return [
            Line(number, text, credit.author, not credit.accepted and credit.author != self._reader)
            for number, (text, credit) in enumerate(zip(texts, note.credits, strict=False), 1)
        ]

    def _filtered(self, piece: Piece) -> Piece | None:
        return piece.without_unreviewed() if self._accepted_only else piece


def _trace(hit: Mapping[str, Any], file: list[Line]) -> Iterator[Line]:
    """A snippet's lines, with the authors of the lines that they quote. In doubt, they are unreviewed."""
    passage = file[hit["line"] - 1 : hit["endLine"]]
    for number, text in enumerate(hit["snippet"].split("\n"), hit["line"]):
        quoted = text.strip().strip("…")
        sources = [line for line in passage if quoted in line.text] or file
        sources = [line for line in sources if line.number == number and quoted in line.text] or sources
        source = next((line for line in sources if line.unreviewed), sources[0]) if sources else None
        if source:
            yield source._replace(number=number, text=text)


def _pinned(loader: _Loader, paths: list[StorePath], room: int) -> list[Piece]:
    """Short files are whole, and long ones share what those leave."""
    wholes = [piece for path in paths if (piece := loader.load("pinned", path))]
    fitted = {}
    for done, whole in enumerate(sorted(wholes, key=lambda piece: len(piece.text))):
        if piece := whole.cut(room // (len(wholes) - done)):
            fitted[whole.path] = piece
            room -= piece.cost
    return [fitted[whole.path] for whole in wholes if whole.path in fitted]
