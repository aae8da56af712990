"""The inodes and open files that the kernel knows of."""

from hashlib import blake2b
from typing import TYPE_CHECKING

from sharedosfs.gateway.audit_buffer import Caller
from sharedosfs.gateway.calls import Permit
from sharedosfs.gateway.handles.saves import Save
from sharedosfs.gateway.handles.scratch import Scratch
from sharedosfs.policy.paths import StorePath, is_within, name_to_bytes
from sharedosfs.store.catalog import TOP
from sharedosfs.store.records import FOLDER, Entry
from sharedosfs.store.store import Readable

if TYPE_CHECKING:
    from sharedosfs.fuse.virtual.base import Virtual

ROOT_INODE = 1
NOTHING_CACHED = -1


class Node:
    """One inode. A file that is replaced from elsewhere gets a new one, so open files keep their revision."""

    __slots__ = (
        "cached",
        "content",
        "entry",
        "expect",
        "handles",
        "inode",
        "key",
        "looked_up",
        "lookups",
        "name",
        "parent",
        "revoked",
        "save",
        "scratch",
        "unlinked",
        "virtual",
    )

    def __init__(self, inode: int, parent: int, key: StorePath, entry: Entry) -> None:
        self.inode = inode
        self.parent = parent
        #: Its path in the mount. That is `entry.path`, except under a virtual folder.
        self.key = key
        self.name = name_to_bytes(key[-1]) if key else b""
        self.entry = entry
        self.lookups = 0
        #: When the kernel last asked for it by name, on the mount's own counter.
        self.looked_up = 0
        #: The `seq` of the revision whose pages the kernel may hold.
        self.cached = NOTHING_CACHED
        self.handles: tuple[Handle, ...] = ()
        #: The open content of `entry`, with its `seq`.
        self.content: tuple[int, Readable] | None = None
        self.save: Save | None = None
        self.scratch: Scratch | None = None
        self.virtual: Virtual | None = None
        #: The revision that it must be at, when reached through `.expect`.
        self.expect: int | None = None
        self.unlinked = False
        #: Its grants have narrowed and the kernel has yet to drop its pages.
        self.revoked = False

    @property
    def is_unborn(self) -> bool:
        """Made on this mount, and not published yet."""
        return self.save is not None and self.save.base is None and self.save.file is not None

    def continues_as(self, entry: Entry | None) -> bool:
        mine = self.entry
        if entry is None or entry.kind != mine.kind:
            return False
        # What is written in place stays one inode, as a folder does.
        in_place = entry.blob is None and mine.blob is None and entry.stamp[:1] == mine.stamp[:1]
        return entry.rewritten == mine.rewritten or entry.kind == FOLDER or (in_place and entry.id == mine.id)

    def drop_content(self) -> None:
        if self.content:
            self.content[1].close()
            self.content = None


class Handle:
    """One open file. pyfuse3 does not say who reads or writes, so the handle remembers who opened it."""

    __slots__ = ("appending", "caller", "expect", "may_read", "may_write", "node", "save", "wrote")

    def __init__(self, node: Node, caller: Caller, may_read: Permit | None = None) -> None:
        self.node = node
        self.caller = caller
        self.may_read = may_read
        self.may_write: Permit | None = None
        self.appending = False
        self.expect: int | None = None
        self.save: Save | None = None
        #: Whether the draft holds its writes, so that it must not be published while this is open.
        self.wrote = False


class Nodes:
    def __init__(self) -> None:
        root = Node(ROOT_INODE, ROOT_INODE, (), TOP)
        root.lookups = 1
        self.by_inode = {ROOT_INODE: root}
        #: The nodes that names lead to now.
        self.by_key: dict[StorePath, Node] = {(): root}
        #: Scratch files and files being saved, which the catalog may not list.
        self.unlisted: set[Node] = set()

    def for_entry(self, parent: Node, entry: Entry, key: StorePath | None = None) -> Node:
        """The inode that shows this revision."""
        node = self.by_key.get(key or entry.path)
        if node is None:
            return self.add(parent, entry, key)
        # The folder that it was found in has been replaced, and the kernel cannot give a folder two parents.
        if node.parent != parent.inode:
            if node.entry.kind == FOLDER:
                return self.add(parent, entry, key)
            node.parent = parent.inode
        if node.entry is not entry:
            if node.scratch or not node.continues_as(entry):
                return self.add(parent, entry, key)
            self.update(node, entry)
        return node

    def add(self, parent: Node, entry: Entry, key: StorePath | None = None) -> Node:
        # Derived from the file, so that git finds the same numbers after a remount. Hashed, since a listing
        # shows it to actors that may not know ids or revisions.
        seed = f"{entry.id or key!a}{entry.revision}".encode()
        inode = int.from_bytes(blake2b(seed, digest_size=7).digest()) + ROOT_INODE + 1
        while inode in self.by_inode:
            inode += 1
        node = Node(inode, parent.inode, key or entry.path, entry)
        self.by_inode[inode] = self.by_key[node.key] = node
        return node

    def update(self, node: Node, entry: Entry) -> None:
        node.entry = entry
        if node.save:
            node.save.catch_up(entry)

    def is_named(self, node: Node) -> bool:
        return self.by_key.get(node.key) is node

    def unname(self, node: Node) -> None:
        if self.is_named(node):
            del self.by_key[node.key]

    def forget(self, node: Node, count: int = 0) -> None:
        node.lookups -= count
        # A scratch file has no other home.
        if node.lookups <= 0 and not node.handles and not (node.scratch and self.is_named(node)):
            self.unname(node)
            self.by_inode.pop(node.inode, None)
            self.unlisted.discard(node)

    def subtree(self, node: Node) -> list[Node]:
        if node.entry.kind != FOLDER:
            return [node]
        return [each for each in self.by_key.values() if is_within(each.key, node.key)]

    def rename(self, node: Node, parent: Node, key: StorePath) -> list[Node]:
        """Move a node and all below it. Returns them."""
        old, moved = node.key, self.subtree(node)
        for each in moved:
            self.unname(each)
        for each in moved:
            each.key = key + each.key[len(old) :]
            self.by_key[each.key] = each
        node.parent, node.name = parent.inode, name_to_bytes(key[-1])
        return moved

    def unlisted_in(self, folder: StorePath) -> dict[str, Node]:
        return {
            node.key[-1]: node
            for node in self.unlisted
            if node.key[:-1] == folder and (node.scratch or node.is_unborn) and self.is_named(node)
        }
