"""Adding notes to a digest: one set of decisions, then one commit."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from sharedosfs.errors import InvalidInput, TooLarge
from sharedosfs.gateway import barriers, lookup
from sharedosfs.gateway.authorship.credits import DigestAuthorship, note_folded
from sharedosfs.gateway.commit.change_set import commit
from sharedosfs.gateway.commit.checks import check_new_name
from sharedosfs.gateway.commit.content_writes import staged_edit
from sharedosfs.gateway.commit.mutations import Alongside, Mutation, Remove, Unchanged
from sharedosfs.gateway.content import read_content
from sharedosfs.gateway.ops.notes import as_text
from sharedosfs.gateway.results import FileInfo, describe
from sharedosfs.gateway.session.needs import append_need
from sharedosfs.gateway.session.permits import Need
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.actions import Action
from sharedosfs.policy.paths import StorePath, format_path, show_path
from sharedosfs.store.records import Entry, Operation
from sharedosfs.store.transaction import new_id

MAX_DIGESTED_BYTES = 64 << 20


class Note(NamedTuple):
    path: StorePath
    revision: int
    text: str


def add_to_digest(
    session: Session,
    sources: Sequence[StorePath],
    digest: StorePath,
    compose: Callable[[str, list[Note]], str],
    *,
    delete: bool = False,
    dry_run: bool = False,
    is_framing: Callable[[str], bool] = lambda _: False,
) -> FileInfo | None:
    """Append what `compose` makes of the digest so far and the sources. Returns the digest, if there is one.

    Nothing is changed if any of these files changes meanwhile. `is_framing` knows the lines that
    `compose` adds of its own; the others keep the sources' authors.
    """
    base = barriers.find_visible(session, digest)
    on_sources: tuple[Action, ...] = ("read", "delete") if delete else ("read",)
    needs = [Need(action, path) for path in sources for action in on_sources]
    needs += [Need("read", digest), append_need(session, digest)] if base else [Need("create", digest)]
    with session.call_needing(*needs) as call:
        call.extra = {"operationId": new_id(), "digest": format_path(digest), "dryRun": dry_run}
        check_new_name(digest)
        # The commit would find this too, but only after a model had been paid for a summary.
        barriers.require(session, digest[:-1])
        entries = [barriers.require_file(session, path) for path in sources]
        if sum(entry.size for entry in (*entries, base) if entry) > MAX_DIGESTED_BYTES:
            raise TooLarge(f"at most {MAX_DIGESTED_BYTES >> 20} MiB are folded at once; choose fewer logs")
        may_read = {permit.path: permit for permit in call.permits if permit.action == "read"}

        def read(entry: Entry) -> bytes:
            return read_content(session, may_read[entry.path], entry)

        before = read(lookup.as_file(base)) if base else b""
        if before.decode(errors="ignore").encode() != before:
            raise InvalidInput(f"the digest {show_path(digest)} is not UTF-8; convert it, or choose another")
        logs = {entry: read(entry) for entry in entries}
        notes = [Note(entry.path, entry.revision, as_text(data, entry.path)) for entry, data in logs.items()]
        added = compose(as_text(before, digest), notes).encode(errors="replace")
        if dry_run or not (added or delete):
            return describe(session, base, written=True) if base else None
        others: list[Mutation] = [
            Remove(each.path, each) if delete else Unchanged(each.path, each) for each in entries
        ]
        if delete:
            others.append(Alongside(digest, partial(note_folded, deleted=sources)))
        if added:
            authorship = DigestAuthorship(session, base, before, logs, before + added, is_framing)
            others.append(Alongside(digest, partial(authorship.store, digest=digest)))
            with staged_edit(session, digest, base, before + added) as write:
                write.operation = Operation.APPEND if base else None
                # A digest records its lines' authors itself.
                write.content = write.content._replace(steps=())
                commit(session, call, write, *others, durable=True)
            base = write.result
        else:
            commit(session, call, Unchanged(digest, base), *others, durable=True)
        return describe(session, base, written=True) if base else None
