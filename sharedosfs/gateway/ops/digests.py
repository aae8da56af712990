"""Folding notes into a digest: one set of decisions, then one commit."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sharedosfs.errors import InvalidInput, TooLarge
from sharedosfs.gateway.calls import Call, Need
from sharedosfs.gateway.commit import batch
from sharedosfs.gateway.commit.publishing import check_new_name
from sharedosfs.gateway.ops.notes import as_text
from sharedosfs.gateway.ops.reading import FileInfo, current, describe, existing, existing_file, require_file
from sharedosfs.gateway.ops.writing import append_action
from sharedosfs.gateway.session import Session
from sharedosfs.policy.paths import StorePath, format_path, show_path
from sharedosfs.store.records import Operation
from sharedosfs.store.transaction import new_id

MAX_FOLDED_BYTES = 64 << 20


class Note(NamedTuple):
    path: StorePath
    revision: int
    text: str


def fold(
    session: Session,
    sources: Sequence[StorePath],
    digest: StorePath,
    compose: Callable[[str, list[Note]], str],
    *,
    delete: bool = False,
    dry_run: bool = False,
) -> FileInfo | None:
    """`compose` is given the digest so far and the sources, and returns what to add to the digest.

    Nothing is changed if any of these files changes meanwhile. Returns the digest, if there is one.
    """
    base = current(session, digest) if session.refresh().at(digest).visible else None
    needs = [Need(action, path) for path in sources for action in ("read", "delete")[: 1 + delete]]
    if base:
        needs += [Need("read", digest), Need(append_action(session, digest), digest)]
    else:
        needs.append(Need("create", digest))
    with Call(session, session.authorize(*needs)) as call:
        call.extra = {"operationId": new_id(), "digest": format_path(digest), "dryRun": dry_run}
        check_new_name(digest)
        # The commit would find this too, but only after a model had been paid for a summary.
        existing(session, digest[:-1])
        entries = [existing_file(session, path) for path in sources]
        if sum(entry.size for entry in (*entries, base) if entry) > MAX_FOLDED_BYTES:
            raise TooLarge(f"at most {MAX_FOLDED_BYTES >> 20} MiB are folded at once; choose fewer logs")
        read = session.store.read_bytes
        before = read(require_file(base)) if base else b""
        if before.decode(errors="ignore").encode() != before:
            raise InvalidInput(f"the digest {show_path(digest)} is not UTF-8; convert it, or choose another")
        notes = [Note(entry.path, entry.revision, as_text(read(entry), entry.path)) for entry in entries]
        added = compose(as_text(before, digest), notes).encode(errors="replace")
        if not dry_run and (added or delete):
            write = batch.Write(digest, base, before + added, Operation.APPEND if base else None)
            written = batch.commit(
                session,
                call,
                [write] if added else [],
                deletes=entries if delete else (),
                unchanged=[entry for entry in (*entries, base) if entry],
            )
            base = written[0] if written else base
        return describe(base, session.access.at(digest), written=True) if base else None
