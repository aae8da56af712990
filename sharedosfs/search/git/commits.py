"""Git history in `git_commits.db`. The worker writes it; every other process opens it read-only."""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sharedosfs.policy.access import Access
from sharedosfs.policy.paths import StorePath, name_to_bytes
from sharedosfs.search.embedding.model import ModelError
from sharedosfs.search.git.repository import Commit, Repository
from sharedosfs.search.index.corpus import Corpus
from sharedosfs.search.index.record import make_record, vector_key
from sharedosfs.search.index.segment import Segment
from sharedosfs.search.index.vectors import VectorPart
from sharedosfs.search.query.parser import Query
from sharedosfs.search.query.ranker import Found, Parts, Ranker
from sharedosfs.search.resources import Resources
from sharedosfs.store.content.space import SPARE_BYTES, require_room
from sharedosfs.store.settings import Patterns
from sharedosfs.text.document import Document, text_to_embed
from sharedosfs.text.passages import Passage

DATABASE = "git_commits.db"
MAX_COMMITS = 20_000  # The newest of each repository.
_CATCH_UP_COMMITS = 1_000
_STEP_SECONDS = 3.0
_ROW_BYTES = 400  # More than a commit takes in the database, besides its message.

_SCHEMA = """
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS repositories (path BLOB PRIMARY KEY, tips TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS commits (
    repository BLOB, id TEXT, time INTEGER, author TEXT, message TEXT, parents TEXT, vector_key INTEGER,
    PRIMARY KEY (repository, id));
CREATE TABLE IF NOT EXISTS vectors (key INTEGER PRIMARY KEY, model TEXT NOT NULL, vector BLOB NOT NULL);
"""


class CommitHit(NamedTuple):
    repository: StorePath
    commit: Commit
    score: float


def find_repositories(resources: Resources, folder: StorePath, access: Access | None) -> list[StorePath]:
    """The repositories at, below and above `folder`. With `access`, those that may be searched whole."""
    ignored = Patterns(pattern for pattern in resources.ignored if pattern.endswith("/"))
    with resources.store.read() as catalog:
        found = [
            folder[:depth] for depth in range(1, len(folder)) if catalog.entry((*folder[:depth], ".git"))
        ]
        waiting = [folder]
        while waiting:
            for path in catalog.folders_in(waiting.pop()):
                if path[-1] == ".git":
                    found.append(path[:-1])
                elif not ignored.match((*path, "")) and (
                    not access or access.at(path).allows_at_or_below("search")
                ):
                    waiting.append(path)
    return sorted(path for path in found if not access or access.at(path).whole_folder_grants("search"))


class CommitIndexer:
    """Keeps the database of commits, for the holder of the documents lock."""

    def __init__(
        self, resources: Resources, pause: Callable[[], None] = lambda: None, spare: int = SPARE_BYTES
    ) -> None:
        """What it adds leaves `spare` bytes free on the disk."""
        self._resources, self._pause, self._spare = resources, pause, spare
        self._path = resources.store.state / DATABASE
        self._seq = -1
        self._repositories: list[StorePath] = []

    def step(self, *, vectors: bool = True) -> bool:
        """Read new commits, or embed some. Returns whether there may be more to do."""
        with self._resources.store.read() as catalog:
            head = catalog.head()
            has_changed = self._seq < 0 or any(".git" in change.path for change in catalog.changes(self._seq))
        if has_changed:
            self._repositories = find_repositories(self._resources, (), None)
        has_more = False
        if self._repositories or self._path.exists():
            try:
                has_changed |= not self._path.exists()
                with closing(sqlite3.connect(self._path, timeout=30)) as database:
                    database.executescript(_SCHEMA)
                    if has_changed:
                        self._read_repositories(database)
                    has_more = vectors and self._add_vectors(database)
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorname not in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
                    raise OSError(f"{self._path}: {error}") from error
                self.clear()
                has_more = True
        self._seq = head
        return has_more

    def clear(self) -> None:
        for suffix in ("", "-journal"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)

    def _read_repositories(self, database: sqlite3.Connection) -> None:
        gone = {name for (name,) in database.execute("SELECT path FROM repositories")}
        for folder in self._repositories:
            gone.discard(name := _name(folder))
            with Repository(self._resources.store, folder) as repository:
                if (tips := repository.tips()) == _stored_tips(database, folder):
                    continue
                known, reached = _stored_commits(database, folder), {}
                for commit in islice(repository.history(tips, known.get), MAX_COMMITS):
                    self._pause()
                    reached[commit.id] = commit
            new = [reached[commit_id] for commit_id in reached.keys() - known.keys()]
            self._require_room(
                sum(_ROW_BYTES + len(commit.message.encode(errors="replace")) for commit in new)
            )
            with database:
                database.executemany(
                    "DELETE FROM commits WHERE repository = ? AND id = ?",
                    [(name, commit_id) for commit_id in known.keys() - reached.keys()],
                )
                database.executemany(
                    "INSERT INTO commits VALUES (?, ?, ?, ?, ?, ?, ?)",
                    [(name, *commit, vector_key(_text_to_embed(commit)) >> 1) for commit in new],
                )
                # A tip whose object has not arrived yet is looked for again.
                readable = " ".join(tip for tip in tips if tip in reached or len(reached) == MAX_COMMITS)
                database.execute("INSERT OR REPLACE INTO repositories VALUES (?, ?)", (name, readable))
        with database:
            database.executemany("DELETE FROM repositories WHERE path = ?", [(name,) for name in gone])
            database.executemany("DELETE FROM commits WHERE repository = ?", [(name,) for name in gone])
            database.execute("DELETE FROM vectors WHERE key NOT IN (SELECT vector_key FROM commits)")

    def _add_vectors(self, database: sqlite3.Connection) -> bool:
        lacking = database.execute(
            """SELECT vector_key, id, max(time), author, message, parents FROM commits WHERE vector_key
            AND vector_key NOT IN (SELECT key FROM vectors WHERE model = ?)
            GROUP BY 1 ORDER BY 3 DESC LIMIT 500""",
            (self._resources.model_identity(),),
        ).fetchall()
        if not lacking:
            return False
        try:
            embedder = self._resources.embedder()
        except ModelError:
            return False
        made, deadline = [], time.monotonic() + _STEP_SECONDS
        for key, *fields in lacking:
            self._pause()
            made.append((key, embedder.identity, embedder.passage(_text_to_embed(Commit(*fields))).tobytes()))
            if time.monotonic() > deadline:
                break
        self._require_room(len(made) * (_ROW_BYTES + embedder.dimensions))
        with database:
            database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", made)
        return True

    def _require_room(self, size: int) -> None:
        if size:
            require_room(self._path.parent, size + self._spare)


class CommitSearch:
    """The commits of some repositories, ranked just as notes are."""

    def __init__(self, resources: Resources, repositories: Sequence[StorePath]) -> None:
        self.state = self.state_of(resources, repositories)
        self.unread_repositories = 0
        self.is_behind = False
        self._path = resources.store.state / DATABASE
        self._commits: list[tuple[StorePath, Commit]] = []
        for folder in repositories:
            self._commits += ((folder, commit) for commit in self._history(resources, folder))
        records = [
            make_record(key, (*folder, commit.id), commit.author, commit.time, _document(commit))
            for key, (folder, commit) in enumerate(self._commits)
        ]
        self._segments = [Segment.build(records)] if records else []
        self._ranker = Ranker(resources, Corpus(np.arange(len(records), dtype=np.uint64), self._segments))
        self._parts: dict[str, Parts] = {}

    @staticmethod
    def state_of(resources: Resources, repositories: Sequence[StorePath]) -> object:
        """A value that stays equal for as long as one CommitSearch stays right."""
        stamp = None
        with suppress(OSError):
            stamp = (resources.store.state / DATABASE).stat().st_mtime_ns
        return stamp, [(folder, Repository(resources.store, folder).tips()) for folder in repositories]

    def search(self, query: Query, mode: str, limit: int) -> tuple[list[CommitHit], Found]:
        found = self._ranker.search(query, mode, limit, self._parts_of)
        self.is_behind |= found.pending > 0 or self._ranker.has_own_vectors
        hits = [CommitHit(*self._commits[hit.key], hit.score) for hit in found.hits]
        return hits, found._replace(pending=found.pending + self.unread_repositories)

    def _history(self, resources: Resources, folder: StorePath) -> Iterator[Commit]:
        known: dict[str, Commit] = {}
        with suppress(sqlite3.Error), _read_only(self._path) as database:
            known = _stored_commits(database, folder)
        unknown = 0
        with Repository(resources.store, folder) as repository:
            for commit in islice(repository.history(repository.tips(), known.get), MAX_COMMITS):
                if commit.id not in known:
                    unknown += 1
                self.is_behind |= unknown > 0
                if unknown > _CATCH_UP_COMMITS:
                    self.unread_repositories += 1
                    return
                yield commit

    def _parts_of(self, identity: str) -> Parts:
        if identity not in self._parts:
            stored: dict[int, bytes] = {}
            with suppress(sqlite3.Error), _read_only(self._path) as database:
                stored = dict(
                    database.execute("SELECT key, vector FROM vectors WHERE model = ?", (identity,))
                )
            keys = (self._ranker.corpus.vector_keys.astype(np.uint64) >> np.uint64(1)).tolist()
            self._parts = {identity: {}}
            if passages := [passage for passage, key in enumerate(keys) if key in stored]:
                matrix = np.frombuffer(b"".join(stored[keys[each]] for each in passages), np.int8)
                part = VectorPart.build(np.array(passages), matrix.reshape(len(passages), -1))
                self._parts = {identity: {self._segments[0]: [part]}}
        return self._parts[identity]


def count_commits(state: Path, identity: str) -> dict[str, int]:
    counts = (0, 0, 0)
    with suppress(sqlite3.Error), _read_only(state / DATABASE) as database:
        counts = database.execute(
            """SELECT (SELECT count(*) FROM repositories), count(*), count(key)
            FROM commits LEFT JOIN vectors ON key = vector_key AND model = ?""",
            (identity,),
        ).fetchone()
    return dict(zip(("repositories", "commits", "embedded"), counts, strict=True))


@contextmanager
def _read_only(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=1)) as database:
        yield database


def _name(folder: StorePath) -> bytes:
    return name_to_bytes("/".join(folder))


def _stored_tips(database: sqlite3.Connection, folder: StorePath) -> list[str] | None:
    row = database.execute("SELECT tips FROM repositories WHERE path = ?", (_name(folder),)).fetchone()
    return row[0].split() if row else None


def _stored_commits(database: sqlite3.Connection, folder: StorePath) -> dict[str, Commit]:
    query = "SELECT id, time, author, message, parents FROM commits WHERE repository = ?"
    return {row[0]: Commit(*row) for row in database.execute(query, (_name(folder),))}


def _document(commit: Commit) -> Document:
    whole = Passage(start=0, end=len(commit.message), line=1, end_line=1, heading="", page=0)
    return Document(commit.message, [whole], aliases=[commit.id[:7], commit.author])


def _text_to_embed(commit: Commit) -> str:
    return text_to_embed("", "", commit.message)
