"""Deciding whether a change lands, or is held until the owner accepts it."""

from collections.abc import Container, Iterator, Sequence
from contextlib import closing, contextmanager

from sharedosfs.gateway.commit import flag_holds, held_transaction
from sharedosfs.gateway.commit.content_writes import Append, Write
from sharedosfs.gateway.commit.held_transaction import (
    HeldTransaction,
    check_room,
    hidden_from_its_author,
    not_holdable,
)
from sharedosfs.gateway.commit.mutations import (
    Bookkeeping,
    Delete,
    MakeFolder,
    Move,
    Mutation,
    Remove,
)
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath
from sharedosfs.policy.selectors import SelectorKind
from sharedosfs.policy.tool_names import is_temporary
from sharedosfs.store.catalog import Catalog
from sharedosfs.store.content.blobs import Bytes
from sharedosfs.store.held.overlay import Overlay, overlaid
from sharedosfs.store.hiding.contents import Contents
from sharedosfs.store.hiding.file_labels import labels_of
from sharedosfs.store.records import FOLDER, Entry
from sharedosfs.store.transaction import Transaction
from sharedosfs.text.decoding import mark_of
from sharedosfs.text.labels import Labels

_END_BYTES = 64 << 10
_MOST_UNDER_WAY, _MOST_BYTES_UNDER_WAY = 500, 128 << 20


class Holding:
    """Sends each call of one transaction to the shared files, or to its actor's held ones."""

    def __init__(self, session: Session, transaction: Transaction, flagged: Container[int]) -> None:
        """`flagged` has the `id` of each mutation that a flag holds."""
        self._flagged = flagged
        self._session = session
        self._transaction = transaction
        self._overlay = self._committed = session.held.read(transaction, session.access)

    @contextmanager
    def transaction_for(self, mutations: Sequence[Mutation]) -> Iterator[Transaction]:
        """What to apply one call's mutations to. If any of them is held, all are."""
        session, real = self._session, self._transaction
        catalog = overlaid(real, self._overlay)
        if not any(self._is_held(catalog, mutation) for mutation in mutations):
            yield real
            return
        if self._overlay is self._committed:
            self._overlay = self._committed.copy()
        for folder in (each.path for each in mutations if isinstance(each, MakeFolder)):
            if session.store.settings.no_history.match((*folder, "")) and not catalog.entry(folder):
                raise not_holdable(folder)
        held = HeldTransaction(session.store.engine, real, self._overlay)
        if session.holds_all:
            # The actor's other sessions may have no rule that makes them look.
            real.grants_changed()
        for source in (each.source for each in mutations if isinstance(each, Move)):
            # The temporary file of a save that turns out to wait must not be left for others to read.
            is_draft = is_temporary(source.path[-1]) or session.new_dotfiles.is_temporary(source)
            if (
                is_draft
                and source.blob
                and source.sole_author == session.author
                and real.entry(source.path) == source
            ):
                real.remove(source)
                held.take_over(source)
        yield held
        held.finish()
        written = (self._overlay.files[each] for each in held.written if each in self._overlay.files)
        self._overlay.withheld |= {
            file.file_id for file in written if session.held.is_withheld(session.access, real, file)
        }

    def adopt(self) -> None:
        """After the commit: the session sees its own change at once, without reading all that waits again."""
        self._session.held.adopt(self._overlay)

    def _is_held(self, catalog: Catalog, mutation: Mutation) -> bool:
        if isinstance(mutation, Bookkeeping) or mutation.is_done_already:
            return False
        if isinstance(mutation, MakeFolder) and mutation.if_missing and catalog.entry(mutation.path):
            return False
        session, overlay = self._session, self._overlay
        if session.holds_all or id(mutation) in self._flagged:
            return True
        if any(_is_held_at(session, overlay, path, catalog.entry(path)) for path in mutation.paths):
            return True
        if session.access.holds_labels(self._new_labels(catalog, mutation)):
            return True
        if not isinstance(mutation, Delete | Remove | Move):
            return False
        source = mutation.source.path if isinstance(mutation, Move) else mutation.path
        if any(map(overlay.has_below, mutation.paths)):
            return True
        return any(
            _is_held_at(session, overlay, entry.path, entry)
            or session.access.holds_path(mutation.path + entry.path[len(source) :])
            for entry in catalog.walk(source)
        )

    def _new_labels(self, catalog: Catalog, mutation: Mutation) -> Labels:
        """Those of the content that the mutation leaves at its path, as far as any rule needs them."""
        store, words, path = self._session.store, self._session.access.held_words, mutation.path
        if isinstance(mutation, Move):
            return Contents(catalog.reader, store.engine.tree).labels(mutation.source, words, path)
        if isinstance(mutation, Write) and words:
            draft, blob = store.drafts.reopen(mutation.content.draft or ""), mutation.content.blob
            assert draft is not None
            with closing(draft):
                return labels_of(catalog, path, draft, words, blob.id if blob else draft.name)
        if isinstance(mutation, Append) and words and (before := catalog.entry(path)):
            contents = Contents(catalog.reader, store.engine.tree)
            # What the file has so far is judged by itself, so only a label near its end can be new.
            start = max(0, before.size - _END_BYTES)
            end = mark_of(contents.read(before, 4) * bool(start)) + contents.read(before, _END_BYTES, start)
            return labels_of(catalog, path, Bytes(end + mutation.data), words)
        return ()


def check_open(session: Session, path: StorePath, entry: Entry | None) -> bool:
    """Whether a save there will be held, whatever it writes. Refuses now what would fail at its close."""
    overlay = session.held.overlay
    if not session.held.may_matter(session.access):
        return False
    if not (_is_held_at(session, overlay, path, entry) or flag_holds.holds_path(session, path)):
        return False
    if entry is None and path in overlay.occupants:
        raise hidden_from_its_author(path)
    if not (entry.versioned if entry else session.store.settings.keeps_history(path, 0)):
        raise not_holdable(path)
    check_room(overlay, path, 0)
    return True


def is_nearly_full(session: Session, size: int) -> bool:
    """Whether a save of this size, with those that a mount has queued, could pass a limit on what waits."""
    overlay = session.held.overlay
    has_many = len(overlay.files) + _MOST_UNDER_WAY > held_transaction.MAX_FILES
    is_large = overlay.size + size + _MOST_BYTES_UNDER_WAY > held_transaction.MAX_BYTES
    return bool(session.access.holds) and (has_many or is_large)


def may_hold_in(session: Session, folder: StorePath) -> bool:
    """Whether a change to some file in the folder could be held."""
    access = session.access
    if not session.held.may_matter(access):
        return False
    is_open_ended = any(not rule.paths and rule.selector.kind != SelectorKind.FLAG for rule in access.holds)
    names_a_child = any(len(path) == len(folder) + 1 for rule in access.holds for path in rule.paths) and any(
        access.holds_path((*folder, path[-1])) for rule in access.holds for path in rule.paths
    )
    overlay = session.held.overlay
    return (
        is_open_ended
        or names_a_child
        or overlay.has_in(folder)
        or flag_holds.holds_path(session, (*folder, "any"))
        or _is_held_at(session, overlay, (*folder, ""), None)
    )


def _is_held_at(session: Session, overlay: Overlay, path: StorePath, entry: Entry | None) -> bool:
    """By the path, by what is there now, or because the actor has a change waiting there."""
    access = session.access
    if overlay.has(path) or _is_in_waiting_folder(overlay, path):
        return True
    if not access.holds:
        return False
    return access.holds_path(path) or bool(
        entry and access.holds_labels(session.store.labels(entry, access.held_words))
    )


def _is_in_waiting_folder(overlay: Overlay, path: StorePath) -> bool:
    """Whether a folder above the path exists only for this actor."""
    above = (overlay.occupants.get(path[:depth]) for depth in range(2, len(path)))
    return any(file and (file.base is None or file.base.kind != FOLDER) for file in above)
