"""Tying saves to inodes: a mount's descriptors on one file share one save."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from sharedosfs.errors import Conflict, SharedOSError
from sharedosfs.fuse.state.caches import drop_attributes
from sharedosfs.fuse.state.nodes import NOTHING_CACHED, Node
from sharedosfs.gateway.calls import Permit
from sharedosfs.gateway.commit import recovery
from sharedosfs.gateway.handles.saves import Save
from sharedosfs.policy.paths import StorePath, show_path
from sharedosfs.store.store import Readable

if TYPE_CHECKING:
    from sharedosfs.fuse.state.mount import Mount


def live_save(node: Node) -> Save | None:
    return node.save if node.save and not node.save.failure else None


def content_of(mount: "Mount", node: Node) -> Readable:
    """The node's published content, opened at the first need."""
    if node.content is None or node.content[0] != node.entry.seq:
        content = mount.session.store.open_content(node.entry)
        node.drop_content()
        node.content = (node.entry.seq, content)
    return node.content[1]


def check_alone(mount: "Mount", path: StorePath, expect: int | None) -> None:
    """`.expect` is exact between processes on one mount too."""
    for other in mount.nodes.unlisted:
        save, exact = live_save(other), expect is not None or other.expect is not None
        if exact and save and save.path == path and not save.orphaned:
            raise Conflict(f"{show_path(path)} is being saved on this mount; read it again, then retry")


def join(mount: "Mount", node: Node, permit: Permit) -> Save:
    """The node's save, begun now if need be."""
    check_alone(mount, node.entry.path, node.expect)
    if node.unlinked:
        return live_save(node) or attach(
            mount, node, Save.of_unlinked(mount.session, permit, node.entry, content_of(mount, node))
        )
    return live_save(node) or attach(mount, node, Save.over(mount.session, permit, node.entry, node.expect))


def attach(mount: "Mount", node: Node, save: Save) -> Save:
    node.save = save
    mount.nodes.unlisted.add(node)
    return save


def publish(mount: "Mount", node: Node, save: Save, *, last: bool) -> None:
    if save.dirty:
        mount.save_queue.publish()
        with settling(mount, node, save):
            save.publish(last=last)


def sync(mount: "Mount", node: Node, save: Save) -> None:
    with settling(mount, node, save):
        save.sync()


def before_losing_name(mount: "Mount", node: Node | None) -> None:
    """For a file without history: record what was written in place, and hold on to it for its descriptors."""
    if node and node.save and node.save.in_place:
        publish(mount, node, node.save, last=False)
    if node and node.handles and node.entry.blob is None and not (node.scratch or node.is_unborn):
        with suppress(Conflict):
            content_of(mount, node)


def publish_if_idle(mount: "Mount", node: Node, save: Save) -> None:
    """Publish once no open descriptor has written, and end the save once none may write."""
    # An unlinked file's draft is all there is of it, for readers too.
    users = [handle for handle in node.handles if handle.save is save or save.orphaned]
    try:
        if not any(handle.wrote for handle in users):
            publish(mount, node, save, last=not users)
    finally:
        if not users:
            save.close()
            if node.save is save:
                node.save = None
                mount.nodes.unlisted.discard(node)
                if save.base is None or mount.is_cut_off(node):
                    mount.nodes.unname(node)


def sweep(mount: "Mount") -> None:
    """Between requests: end the claims that belong to no save or scratch file."""
    saves = {handle.save for handle in mount.handles.values()} | {node.save for node in mount.nodes.unlisted}
    saves |= {closed.save for closed in mount.save_queue.waiting.values()}
    in_use = {save.draft_name for save in saves if save} | mount.scratch.draft_names()
    recovery.sweep(mount.session.store, in_use)


def end_all(mount: "Mount") -> None:
    """The mount is gone. Saves whose files were closed are published; the others are kept for `recover`."""
    mount.save_queue.publish()
    for save in {handle.save for handle in mount.handles.values() if handle.save}:
        with suppress(SharedOSError, OSError):
            save.interrupt()
    mount.scratch.close()


@contextmanager
def settling(mount: "Mount", node: Node, save: Save) -> Iterator[None]:
    """Bring the node, and what the kernel believes of it, into line with how the save turned out."""
    shown = save.entry()
    try:
        yield
    finally:
        if (entry := save.published) and not save.failure and not save.dirty:
            mount.changed_here(node, entry)
            node.cached = entry.seq
        if save.failure or node.entry.size != shown.size or save.permit.action == "append":
            node.cached = NOTHING_CACHED
            drop_attributes(node)
        elif not mount.session.access.at(save.path).shows_attributes:
            drop_attributes(node)
