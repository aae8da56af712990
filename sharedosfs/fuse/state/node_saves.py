"""Tying saves to inodes: descriptors on one file share one save, which is published at the last close."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context

from sharedosfs.errors import Conflict, Denied, SharedOSError
from sharedosfs.fuse.refusals import Refusals
from sharedosfs.fuse.state.caches import drop_attributes
from sharedosfs.fuse.state.nodes import NOTHING_CACHED, Node, Nodes, NodeState
from sharedosfs.fuse.state.save_queue import MOST_BYTES, ClosedSave, SaveQueue
from sharedosfs.gateway.handles.group_commit import publish_together
from sharedosfs.gateway.handles.saves import Save, SaveState, UnlinkedBase
from sharedosfs.gateway.session.audit_buffer import caller
from sharedosfs.gateway.session.permits import Permit
from sharedosfs.gateway.session.session import Session
from sharedosfs.gateway.view import View
from sharedosfs.policy.paths import StorePath, show_path

# A save that was closed in time must not wait in the queue past its grant's expiry.
_EXPIRY_MARGIN = 2.0


class NodeSaves:
    def __init__(self, session: Session, view: View, nodes: Nodes, refusals: Refusals) -> None:
        self._session = session
        self._view = view
        self._nodes = nodes
        self._refusals = refusals
        self.queue = SaveQueue()

    def check_alone(self, path: StorePath, expect: int | None) -> None:
        """Make `.expect` exact between processes on one mount too."""
        for other in self._nodes.unlisted:
            save, exact = other.live_save, expect is not None or other.expect is not None
            if exact and save and save.path == path and not save.orphaned:
                raise Conflict(f"{show_path(path)} is being saved on this mount; read it again, then retry")

    def join(self, node: Node, permit: Permit) -> Save:
        """The node's save, begun now if need be."""
        self.check_alone(node.entry.path, node.expect)
        if node.live_save:
            return node.live_save
        if node.unlinked:
            return self.attach(node, Save.of_unlinked(self._session, permit, node.entry, node.kept))
        return self.attach(node, Save.over(self._session, permit, node.entry, node.expect))

    def attach(self, node: Node, save: Save) -> Save:
        node.save = save
        self._nodes.unlisted.add(node)
        return save

    def publish(self, node: Node, save: Save, *, last: bool) -> None:
        if save.dirty:
            self.publish_queued()
            with self._updating(node, save):
                save.publish(last=last)

    def sync(self, node: Node, save: Save) -> None:
        with self._updating(node, save):
            save.sync()

    def before_losing_name(self, node: Node | None) -> None:
        """For a file without history: record what was written in place, and keep it open for its users."""
        if node is None:
            return
        if node.save and node.save.in_place:
            self.publish(node, node.save, last=False)
        if node.entry.blob is None and node.state is NodeState.STORED:
            for permit in filter(None, (handle.may_read for handle in node.handles)):
                with suppress(Conflict, Denied):
                    node.open_content(self._view, permit)
            if any(handle.may_write for handle in node.handles):
                with suppress(Conflict):
                    earlier, node.kept = node.kept, UnlinkedBase(self._session, node.entry)
                    if earlier:
                        earlier.close()

    def after_close(self, node: Node, save: Save) -> None:
        """A descriptor that used the save has been released."""
        if save.file and self._can_wait(node, save, save.file.size):
            self.queue.add(ClosedSave(node, save, caller.get()), save.file.size)
            if self.queue.is_full:
                self.publish_queued()
        else:
            self.publish_if_idle(node, save)

    def publish_if_idle(self, node: Node, save: Save) -> None:
        """Publish once no open descriptor has written, and end the save once none may write."""
        # An unlinked file's draft is all there is of it, for readers too.
        users = [handle for handle in node.handles if handle.save is save or save.orphaned]
        try:
            if not any(handle.wrote for handle in users):
                self.publish(node, save, last=not users)
        finally:
            if not users:
                save.close()
                if node.save is save:
                    node.save = None
                    self._nodes.unlisted.discard(node)
                    if save.base is None or node.is_cut_off(self._view):
                        self._nodes.unname(node)

    def publish_queued(self) -> None:
        """Never raises: a failure is the closed file's, and not that of the request at hand."""
        if self.queue.waiting:
            copy_context().run(self._publish_closed, self.queue.take_all())

    def publish_queued_if_due(self, may_grow: Callable[[], object]) -> None:
        if self.queue.waiting and self.queue.is_due(may_grow):
            self.publish_queued()

    def drafts_in_use(self) -> set[str]:
        saves = {handle.save for handle in self._nodes.handles.values()}
        saves |= {node.save for node in self._nodes.unlisted}
        saves |= {closed.save for closed in self.queue.waiting.values()}
        return {save.draft_name for save in saves if save}

    def end_all(self) -> None:
        """The mount is gone. Publish the saves that were closed, and keep the others for `recover`."""
        self.publish_queued()
        for save in {handle.save for handle in self._nodes.handles.values() if handle.save}:
            with suppress(SharedOSError, OSError):
                save.interrupt()

    def _can_wait(self, node: Node, save: Save, size: int) -> bool:
        return (
            save.can_share_a_commit
            and size <= MOST_BYTES
            and node.expect is None
            # Another mount that has the file open would not wait for this save before it closes its own.
            and not self._view.is_claimed(save.path)
            and self._view.seconds_until_expiry() > _EXPIRY_MARGIN
            and not any(handle.node.entry.path == save.path for handle in self._nodes.handles.values())
        )

    def _publish_closed(self, closed: list[ClosedSave]) -> None:
        if len(closed) > 1:
            with self._refusals.noting(), ExitStack() as updating:
                for each in closed:
                    updating.enter_context(self._updating(each.node, each.save))
                publish_together(self._session, [(each.save, each.who) for each in closed])
        for each in closed:
            caller.set(each.who)
            with self._refusals.noting():
                self.publish_if_idle(each.node, each.save)

    @contextmanager
    def _updating(self, node: Node, save: Save) -> Iterator[None]:
        """Bring the node, and what the kernel believes of it, into line with how the save turned out."""
        shown = save.entry()
        # An open checks the kernel's pages, but `truncate` by name comes without one.
        pages_are_current = node.cached == node.entry.seq
        try:
            yield
        finally:
            if (entry := save.published) and save.state is SaveState.CLEAN:
                node.entry, node.cached = entry, entry.seq if pages_are_current else NOTHING_CACHED
                # Under `.expect`, another inode may stand for the same path.
                if (named := self._nodes.by_key.get(entry.path)) is not node:
                    drop_attributes(named)
            if save.failure or node.entry.size != shown.size or save.permit.action == "append":
                node.cached = NOTHING_CACHED
                drop_attributes(node)
            elif not self._view.shows_attributes(save.path):
                drop_attributes(node)
