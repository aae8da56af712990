"""Counts the saves of each run: one sandbox, mount or MCP session of an actor, cut where it rested for an
hour.

The rows are in the table `reviews`.
"""

import hashlib
from typing import NamedTuple

from sharedosfs.store.engine import Reader, Writer
from sharedosfs.store.records import pack, unpack

REST_NS = 3600 * 10**9
_SESSION, _RUN = b"u", b"r"


class Save(NamedTuple):
    """The run that one commit belongs to, and its number in that run."""

    run: str = ""
    number: int = 0


class Run(NamedTuple):
    saves: int = 0
    last_ns: int = 0
    has_ended: bool = False


def session_id(author: str, key: str) -> str:
    """The ids of a session's runs start with this."""
    return hashlib.blake2b(pack((author, key)), digest_size=3).hexdigest()


def note_save(writer: Writer, author: str, key: str, now_ns: int) -> Save:
    """`key` tells an actor's sessions apart. Single commands have none, and count as one session."""
    name, run = latest(writer, author, key)
    if not name or now_ns - run.last_ns > REST_NS:
        session = session_id(author, key)
        name, run = f"{session}{int(name.removeprefix(session) or 0) + 1}", Run()
        writer.put("reviews", _SESSION + session.encode(), pack(name))
    writer.put("reviews", _RUN + name.encode(), pack(Run(run.saves + 1, now_ns)))
    return Save(name, run.saves + 1)


def end(writer: Writer, author: str, key: str) -> None:
    name, run = latest(writer, author, key)
    writer.put("reviews", _RUN + name.encode(), pack(run._replace(has_ended=True)))


def latest(reader: Reader, author: str, key: str) -> tuple[str, Run]:
    """That session's last run. Its name is empty if the session has saved nothing."""
    row = reader.get("reviews", _SESSION + session_id(author, key).encode())
    return (unpack(row), find(reader, unpack(row))) if row else ("", Run())


def find(reader: Reader, name: str) -> Run:
    row = reader.get("reviews", _RUN + name.encode())
    return Run(*unpack(row)) if row else Run()
