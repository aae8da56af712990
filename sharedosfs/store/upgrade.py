"""Brings a store of an earlier format to the present one.

Each format only adds to the last, so the upgrade is one commit. Above all it shuts out the earlier releases,
which would show what this one hides. They refuse to open a newer format. A process that has the store open
already reads the counters before every call and every commit, and fails on the shape that they get here.
A mount also serves from the kernel's caches, so there is no upgrade beside one.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from sharedosfs.errors import Busy, SharedOSError
from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.exclusions import selectors_of
from sharedosfs.policy.hiding import Reason
from sharedosfs.policy.paths import StorePath
from sharedosfs.store.engine import Engine, Reader
from sharedosfs.store.grants import grants_with_exclusions
from sharedosfs.store.hiding import dot_folders
from sharedosfs.store.hiding.book import Source, read_book
from sharedosfs.store.records import FORMAT, pack, unpack
from sharedosfs.store.settings import check_format
from sharedosfs.store.transaction import Transaction, transacting
from sharedosfs.text import labels

if TYPE_CHECKING:
    from sharedosfs.store.hiding.survey import Survey

#: A key of `meta` that is there while a copy fills the catalog.
UNFINISHED_COPY = b"copying"
#: The version of the parser by which notes were last judged.
_JUDGED_BY = b"labels"
#: The paths that the last upgrade hid, until the owner has been told.
_NEWLY_HIDDEN = b"newly_hidden"


def format_of(reader: Reader, folder: Path) -> int:
    """The catalog's format, if this release can read it."""
    row = reader.get("meta", b"format")
    if row is None and reader.get("meta", UNFINISHED_COPY):
        raise SharedOSError(f"the copy to {folder} is unfinished; run `mountctl store copy` again")
    return check_format(unpack(row) if row else None, folder)


def _note_where_review_starts(transaction: Transaction) -> None:
    transaction.writer.put("meta", b"upgraded_at", pack(transaction.head()))


#: What brings the rows of a store up to each format. The steps run in this order, in the upgrade's commit.
_STEPS: tuple[tuple[int, Callable[[Transaction], None]], ...] = (
    (2, _note_where_review_starts),
    (3, lambda transaction: dot_folders.mark_existing(transaction.hiding.book, transaction)),
    # This writes the counters anew.
    (3, Transaction.grants_changed),
)


def upgrade_catalog(engine: Engine, folder: Path) -> None:
    with transacting(engine, str(OWNER), durable=True) as transaction:
        if (found := format_of(transaction.writer, folder)) == FORMAT:
            return
        # This release upgrades before it mounts, so these mounts are of an earlier one.
        if mounts := engine.peers.live():
            named = "; ".join(f"{peer.mount_point} on {peer.host}, pid {peer.pid}" for peer in mounts)
            raise Busy(
                f"the store at {folder} must be upgraded to format {FORMAT}, but an earlier sharedosfs has "
                f"it mounted ({named}); end each mount with `mountctl umount`, then try again"
            )
        for brings_to, step in _STEPS:
            if found < brings_to:
                step(transaction)
        transaction.writer.put("meta", b"format", pack(FORMAT))
    # For a mount that was starting just then.
    engine.peers.tell_grants()


def judge_again_if_outdated(engine: Engine) -> None:
    """Make the marks that an earlier release has missed, before anything is served. None of its own go."""
    with engine.read() as reader:
        judged_by = reader.get("meta", _JUDGED_BY)
        if judged_by:
            sources = list(read_book(reader).sources.by_id.values())
            if not sources or unpack(judged_by) >= labels.VERSION:
                return
        else:
            grants = (stored.grant for stored in grants_with_exclusions(reader))
            sources = [Source.of_exclusion(each) for each in {s for g in grants for s in selectors_of(g)}]
    from sharedosfs.store.hiding.preparation import prepare

    survey = prepare(engine, sources, anew=True) if sources else None
    with transacting(engine, str(OWNER), durable=True) as transaction:
        if survey:
            transaction.hiding.exclusions_changed = True
            transaction.hiding.add_survey(survey)
            _keep_past_hidden(transaction, survey)
            transaction.hiding.judge()
            if hidden := sorted(set().union(*transaction.hiding.book.newly_hidden().values())):
                transaction.writer.put("meta", _NEWLY_HIDDEN, pack(hidden))
        transaction.writer.put("meta", _JUDGED_BY, pack(labels.VERSION))
    if survey:
        engine.peers.tell_grants()


def take_newly_hidden(engine: Engine) -> list[StorePath]:
    """What the last upgrade has hidden, if the owner has not been told yet."""
    with engine.read() as reader:
        row = reader.get("meta", _NEWLY_HIDDEN)
    if row:
        with engine.write() as writer:
            writer.delete("meta", _NEWLY_HIDDEN)
    return list(unpack(row)) if row else []


def _keep_past_hidden(transaction: Transaction, survey: "Survey") -> None:
    """Old revisions are judged when they are read. Where this release finds no label, the last one did."""
    book = transaction.hiding.book
    for path in book.marked_paths():
        for source in book.sources.of_content:
            mark = book.marks_at(path).get(source.id)
            is_by_label = mark and mark.reason in (Reason.CONTENT, Reason.PAST) and not mark.overruled
            if mark and is_by_label and (source.id, path) not in survey.marks:
                last = transaction.last_revision(path) - (not mark.hides and bool(transaction.entry(path)))
                book.put_mark(source.id, mark._replace(hidden_revisions=last))
