"""What `purge` and `fsck --repair` do to held changes. Neither ever drops an agent's own bytes unasked."""

from collections.abc import Collection, Sequence

from sharedosfs.gateway.held.merges import merged_entry, plan_merge, shared_file_of
from sharedosfs.policy.addresses import OWNER
from sharedosfs.policy.paths import StorePath, is_within
from sharedosfs.store.held.held_files import HeldFile, advance_count, find_held, held_files
from sharedosfs.store.records import Change, Entry
from sharedosfs.store.store import Store
from sharedosfs.store.transaction import Transaction


def waiting_at(store: Store, path: StorePath, past: Sequence[Change] = ()) -> list[HeldFile]:
    """The held changes at or below `path`, or at a name that a file there once had."""
    names = {change.path for change in past}
    with store.read() as catalog:
        files = list(held_files(catalog.reader))
    return [file for file in files if any(is_within(each, path) or each in names for each in file.paths)]


def rebase_off(store: Store, erased: Sequence[Change]) -> None:
    """Move held changes from revisions that are about to be purged onto the file as it is now.

    That takes out of them whatever the owner has edited out. One that conflicts keeps its own version, and
    loses its base, so that it can only be rejected.
    """
    seqs, contents = {change.seq for change in erased}, {change.blob for change in erased if change.blob}
    with store.read() as catalog:
        affected = [
            (file, shared_file_of(catalog, file))
            for file in held_files(catalog.reader)
            if _is_among(file.base, seqs, contents)
            or (file.merge and _is_among(file.merge.shared, seqs, contents))
        ]
    for file, shared in affected:
        if file.base and shared and file.base.seq == shared.seq:
            # An erased revision had the same content, but this one is current, and stays.
            continue
        with store.read() as catalog:
            planned = plan_merge(store, catalog, file)
        with store.transaction(str(OWNER), durable=True) as transaction:
            now = find_held(transaction.reader, file.author, file.file_id)
            if now is None:
                continue
            if now.number == file.number and (entry := merged_entry(transaction, planned)):
                number = advance_count(transaction.writer, file.author)
                transaction.put_held(
                    now._replace(base=planned.shared, entry=entry, number=number, merge=None)
                )
            else:
                is_lost = _is_among(now.base, seqs, contents)
                transaction.put_held(_without_base(now) if is_lost else now._replace(merge=None))


def repair(transaction: Transaction, file: HeldFile, is_version_whole: bool) -> None:
    """Forget damaged content. Without the author's own version, nothing is left to accept."""
    if find_held(transaction.reader, file.author, file.file_id) != file:
        return
    if is_version_whole:
        transaction.put_held(_without_base(file))
    else:
        transaction.drop_held(file)


def _without_base(file: HeldFile) -> HeldFile:
    return file._replace(base=file.base and file.base._replace(blob=None, stamp=()), merge=None)


def _is_among(entry: Entry | None, seqs: Collection[int], contents: Collection[bytes]) -> bool:
    return bool(entry and entry.blob and (entry.seq in seqs or entry.blob in contents))
