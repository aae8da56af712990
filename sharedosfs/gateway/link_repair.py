"""The links that a move breaks, and the writes that mend them in the same commit."""

from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from sharedosfs.gateway import barriers
from sharedosfs.gateway.commit.change_set import ChangeSet
from sharedosfs.gateway.commit.checks import Overtaken
from sharedosfs.gateway.commit.content_writes import Origin, Write
from sharedosfs.gateway.commit.mutations import Move, Unchanged
from sharedosfs.gateway.content import read_content
from sharedosfs.gateway.results import BrokenLinkInfo, LinkReport
from sharedosfs.gateway.session.calls import Call
from sharedosfs.gateway.session.permits import Need
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.paths import StorePath, format_path, is_within
from sharedosfs.search.index.selection import Selection
from sharedosfs.search.service import Service
from sharedosfs.store.records import FILE, Entry
from sharedosfs.store.transaction import Transaction
from sharedosfs.text.decoding import UnreadableError

if TYPE_CHECKING:
    from sharedosfs.search.query.moves import BrokenLink
    from sharedosfs.search.searcher import Breakage

MAX_NOTE_BYTES = 64 << 20
_NO_SPELLING = "no link can name its file there"


class _Mending(NamedTuple):
    call: Call
    note: Entry  # Before the move.
    write: Write


@dataclass
class _WriteAfterMove(Write):
    """A write to a note that the same change set has just moved. It was checked at its old path."""

    def apply(self, session: Session, transaction: Transaction) -> Entry:
        self.planned = transaction.entry(self.path)
        return super().apply(session, transaction)


class Relinking:
    """One attempt at a move, which `call` has authorized. It looks only at notes that the actor may read."""

    def __init__(self, session: Session, call: Call, move: Move) -> None:
        self._session, self._call, self._move = session, call, move

    def commit_and_warn(self) -> LinkReport:
        """Commit the move alone."""
        try:
            breakage = self._breakage(read_all=False)
        except OSError:  # An index that cannot be read is no reason to refuse a move.
            breakage = None
        changes = ChangeSet(self._session)
        changes.add(self._call, [self._move])
        changes.commit()
        broken = [self._describe(link, "") for link in breakage.links] if breakage else []
        return LinkReport(updated=[], broken=broken, is_partial=not breakage or breakage.pending > 0)

    def commit_and_mend(self) -> LinkReport:
        """Commit the move with every note that can be mended."""
        breakage = self._breakage(read_all=True)
        if breakage.pending:
            raise Overtaken("notes changed while their links were read; try again")
        report = LinkReport(updated=[], broken=[], is_partial=False)
        with ExitStack() as open_until_commit:
            mendings = [
                mending
                for note, links in groupby(breakage.links, key=lambda link: link.note)
                if (mending := self._mend(note, list(links), report, open_until_commit))
            ]
            as_read = [Unchanged(each.note.path, each.note) for each in mendings]
            changes = ChangeSet(self._session, durable=True, held_whole=True)
            changes.add(self._call, [*as_read, self._move])
            for mending in mendings:
                changes.add(mending.call, [mending.write])
            changes.commit()
        return report

    def _breakage(self, *, read_all: bool) -> "Breakage":
        session, service = self._session, Service.of(self._session.store)
        barriers.catch_up_for_search(session, ())
        access = session.refresh()
        limited = {grant.id for grant in access.grants if grant.constraints.max_uses}
        access = access.without(limited - {permit.grant.id for permit in self._call.permits})
        selection = Selection(
            (),
            service.resources.ignored,
            access=access,
            action="read",
            obeys_obsidian=False,
            held=session.held,
        )
        return service.searcher.broken_by(
            selection, self._move.source.path, self._move.path, read_all=read_all
        )

    def _mend(
        self, note: StorePath, links: list["BrokenLink"], report: LinkReport, stack: ExitStack
    ) -> _Mending | None:
        """Stage one note's new content, and say in `report` what becomes of its links."""
        from sharedosfs.text.link_rewrite import retarget

        session, destination = self._session, self._destination(note)
        needs = [Need("read", note), *(Need("replace", path) for path in dict.fromkeys((note, destination)))]
        targets = {(each.link.target, each.link.kind): each.mended for each in links if each.mended}
        report.broken.extend(self._describe(each, _NO_SPELLING) for each in links if not each.mended)

        def give_up(reason: str) -> None:
            report.broken.extend(self._describe(each, reason) for each in links if each.mended)

        if not targets:
            return None
        if not all(session.may(need.action, session.access.at(need.path)) for need in needs):
            give_up("you may not replace this note")
            return None
        call = stack.enter_context(session.call_needing(*needs))
        entry = call.entry = barriers.find(session, note)
        if entry is None or entry.kind != FILE:
            raise Overtaken("a note changed while its links were read; try again")
        may_read, *_ = call.permits
        try:
            if entry.size > MAX_NOTE_BYTES:
                raise UnreadableError(f"the note is over {MAX_NOTE_BYTES >> 20} MiB")
            before = read_content(session, may_read, entry)
            after = retarget(note[-1], before, lambda link: targets.get((link.target, link.kind)))
        except UnreadableError as error:
            give_up(str(error))
            return None
        draft = stack.enter_context(session.store.drafts.temporary())
        draft.write(0, after)
        kind = Write if destination == note else _WriteAfterMove
        report.updated.append(format_path(destination))
        write = kind.of_draft(session, destination, entry, draft, Origin.PART)
        draft.close()  # Thousands of notes may link to one, and the commit needs only the draft's name.
        return _Mending(call, entry, write)

    def _destination(self, path: StorePath) -> StorePath:
        source = self._move.source.path
        return (*self._move.path, *path[len(source) :]) if is_within(path, source) else path

    def _describe(self, broken: "BrokenLink", reason: str) -> BrokenLinkInfo:
        path = format_path(self._destination(broken.note))
        return BrokenLinkInfo(path=path, line=broken.link.line, target=broken.link.target, reason=reason)
