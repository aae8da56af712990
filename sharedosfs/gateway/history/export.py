"""Writes the notes that an actor may read, with their history, as a stream for `git fast-import`."""

import re
from contextlib import closing
from itertools import groupby
from typing import IO, NamedTuple
from urllib.parse import unquote

from sharedosfs.gateway import barriers
from sharedosfs.gateway.content import open_content, open_old_content
from sharedosfs.gateway.past import may_read_revision, may_see_past
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, format_path, is_within, name_to_bytes, printable
from sharedosfs.store.content import blobs
from sharedosfs.store.records import FOLDER, LINK, Change, Entry, Operation

BRANCH = "main"
#: What git takes for its own folder or files on some system, and refuses or checks.
_OWN_TO_GIT = re.compile(
    r"(?i)(\.git|git~1|\.gitmodules|gitmod~[1-4]|gi7eba~\d)([ .]*|[ .]*[:\\].*)", re.DOTALL
)
_IGNORED_BY_MACOS = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")


class Exported(NamedTuple):
    commits: int
    files: int
    #: Revisions whose content is no longer kept.
    skipped: int
    #: The paths that git would refuse, and what they are called instead.
    escaped: dict[str, str]


def export(session: Session, below: StorePath, output: IO[bytes]) -> Exported:
    """Old revisions need `snapshot:list`. Files without history are left out."""
    call, access = session.call_below("read", below)
    stream, skipped = _Stream(output, below), 0

    def is_wanted(item: Change | Entry) -> bool:
        return item.kind != FOLDER and is_within(item.path, below) and access.at(item.path).allows("read")

    with call:
        call.extra = {"export": True}
        barriers.catch_up_below(session, below)
        barriers.require(session, below)
        access = session.refresh().without(
            {g.id for g in session.access.grants} - {g.id for g in access.grants}
        )
        with session.store.read() as catalog:
            session.refresh_within(catalog)
            past = (c for c in catalog.changes() if c.operation != Operation.TOUCH and is_wanted(c))
            for _, changes in groupby(past, lambda change: (change.time_ns, change.author)):
                told = []
                for change in (each for each in changes if may_see_past(session, each.path)):
                    if change.ends_path:
                        told += [change] * stream.remove(change.path)
                    elif change.blob is None:
                        skipped += session.store.settings.keeps_history(change.path, change.size)
                    elif may_read_revision(session, catalog, change):
                        permit = session.permit_within(call.permit, change.path)
                        told += [change] * stream.put(change, open_old_content(session, permit, change))
                stream.commit(told)
            top = catalog.entry(below)
            current = [
                each for each in (catalog.subtree(top) if top else ()) if is_wanted(each) and each.versioned
            ]
            current = [each for each in current if session.access.at(each.path).allows("read")]
            for path in stream.tree.keys() - {entry.path for entry in current}:
                stream.remove(path)
            for entry in sorted(current, key=lambda each: each.seq):
                if not stream.has(entry):
                    with closing(open_content(session, call.permit, entry)) as content:
                        stream.put(entry, content)
                    stream.commit([catalog.change(entry.seq)])
            stream.commit(
                [catalog.change(catalog.head())._replace(author=session.author, path=below)]
                * bool(stream.waiting)
            )
        call.disclose(format_path(entry.path) for entry in current)
    output.write(b"done\n")
    return Exported(stream.commits, len(current), skipped, stream.escaped)


class _Stream:
    def __init__(self, output: IO[bytes], below: StorePath) -> None:
        self._output, self._below = output, below
        self._marks: dict[bytes | None, int] = {}
        #: The commands of the next commit.
        self.waiting: list[bytes] = []
        self.tree: dict[StorePath, tuple[int, bytes | None]] = {}
        self.commits = 0
        self.escaped: dict[str, str] = {}

    def has(self, version: Change | Entry) -> bool:
        return self.tree.get(version.path) == (_mode(version), version.blob)

    def put(self, version: Change | Entry, content: blobs.Source) -> bool:
        if self.has(version):
            return False
        if version.blob not in self._marks:
            self._marks[version.blob] = len(self._marks) + 1
            self._output.write(b"blob\nmark :%d\ndata %d\n" % (len(self._marks), content.size))
            for offset in range(0, content.size, blobs.PIECE):
                self._output.write(content.read(offset, blobs.PIECE))
        self.tree[version.path] = (_mode(version), version.blob)
        self.waiting.append(
            b"M %o :%d %s\n" % (_mode(version), self._marks[version.blob], self._name(version.path))
        )
        return True

    def remove(self, path: StorePath) -> bool:
        if is_there := self.tree.pop(path, None) is not None:
            self.waiting.append(b"D %s\n" % self._name(path))
        return is_there

    def commit(self, changes: list[Change]) -> None:
        if not changes:
            return
        last, more = changes[-1], sum(each.operation != Operation.MOVE_OUT for each in changes) - 1
        message = printable(f"{last.operation} {format_path(last.path)}") + (
            f", and {more:,} more" if more > 0 else ""
        )
        name = name_to_bytes(re.sub(r"[<>]", "_", printable(last.author)))
        text = name_to_bytes(message)
        head = b"commit refs/heads/%s\ncommitter %s <%s> %d +0000\n" % (
            BRANCH.encode(),
            name,
            name,
            last.time_ns // 10**9,
        )
        self._output.write(head + b"data %d\n%s\n" % (len(text), text) + b"".join(self.waiting) + b"\n")
        self.waiting, self.commits = [], self.commits + 1

    def _name(self, path: StorePath) -> bytes:
        inside = path[len(self._below) :] or path[-1:]
        safe = "/".join(map(_escaped, inside))
        if safe != "/".join(inside):
            self.escaped[format_path(path)] = safe
        return b'"%s"' % re.sub(
            rb'["\\\x00-\x1f]', lambda found: b"\\%03o" % found[0][0], name_to_bytes(safe)
        )


def _escaped(name: str) -> str:
    """As in a URL. A name that looks so escaped already is escaped again, so that no two become one."""
    plain = _IGNORED_BY_MACOS.sub("", unquote(name))
    is_refused = any(_OWN_TO_GIT.fullmatch(part) for part in (plain, *plain.split("\\")))
    return re.sub(r"[%.~\\]", lambda found: f"%{ord(found[0]):02X}", name) if is_refused else name


def _mode(version: Change | Entry) -> int:
    return 0o120000 if version.kind == LINK else 0o100755 if version.mode & 0o100 else 0o100644
