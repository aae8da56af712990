"""The inodes and open files that the kernel knows of."""

from enum import Enum, auto
from hashlib import blake2b
from typing import NamedTuple

from sharedosfs.fuse.virtual.base import Virtual
from sharedosfs.gateway.handles.saves import Save, UnlinkedBase
from sharedosfs.gateway.handles.scratch import Scratch
from sharedosfs.gateway.session.audit_buffer import Caller
from sharedosfs.gateway.session.permits import Permit
from sharedosfs.gateway.view import TOP, Readable, View
from sharedosfs.policy.paths import StorePath, is_within, name_to_bytes
from sharedosfs.store.records import FOLDER, Entry

ROOT_INODE = 1
NOTHING_CACHED = -1


class NodeState(Enum):
    """What an inode stands for. In any state but VIRTUAL it can also be `unlinked`.

    create --> NEW --publish--> STORED <--rename over a file-- SCRATCH <-- create, with a temporary name
                                STORED --rename to a private backup--> SCRATCH
    """

    #: A file, folder or link of the catalog, at the revision in `entry`. It may have a `save` open.
    STORED = auto()
    #: A file made on this mount and not published yet. Its `save` is all there is of it.
    NEW = auto()
    #: A private file of this mount, which is its `scratch`.
    SCRATCH = auto()
    #: Worked out when it is read, by its `virtual`.
    VIRTUAL = auto()


class OpenContent(NamedTuple):
    #: Which revision it is.
    seq: int
    readable: Readable


class Node:
    """One inode. A file that is replaced from elsewhere gets a new one, so open files keep their revision."""

    __slots__ = (
        "cached",
        "caches_attributes",
        "content",
        "entry",
        "expect",
        "handles",
        "inode",
        "kept",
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
        #: False once its size may have changed behind the kernel's back: see `caches`.
        self.caches_attributes = True
        self.handles: tuple[Handle, ...] = ()
        self.content: OpenContent | None = None
        self.kept: UnlinkedBase | None = None
        self.save: Save | None = None
        self.scratch: Scratch | None = None
        self.virtual: Virtual | None = None
        #: The revision that it must be at, when reached through `.expect`.
        self.expect: int | None = None
        self.unlinked = False
        #: Its grants have narrowed and the kernel has yet to drop its pages.
        self.revoked = False

    @property
    def state(self) -> NodeState:
        if self.virtual:
            return NodeState.VIRTUAL
        if self.scratch:
            return NodeState.SCRATCH
        save = self.save
        return NodeState.NEW if save and save.base is None and save.file else NodeState.STORED

    @property
    def is_private(self) -> bool:
        """Whether it has a name in a real folder that only this mount knows."""
        return self.state in (NodeState.NEW, NodeState.SCRATCH)

    @property
    def live_save(self) -> Save | None:
        """The save that is open on it, unless that has failed."""
        return self.save if self.save and not self.save.failure else None

    def become_scratch(self, scratch: Scratch) -> None:
        assert self.state is NodeState.STORED and self.save is None
        self.scratch, self.cached = scratch, NOTHING_CACHED
        self.drop_content()

    def become_stored(self) -> None:
        assert self.state is NodeState.SCRATCH
        self.scratch, self.cached = None, NOTHING_CACHED

    def has_lost_a_reader(self, view: View) -> bool:
        """Whether it is open to read under a grant that has ended."""
        return any(handle.may_read and not view.holds(handle.may_read) for handle in self.handles)

    def is_cut_off(self, view: View) -> bool:
        """Whether it must refuse everything: its size would show as 0, which a reader takes for the end."""
        if self.scratch or self.live_save or view.shows_attributes(self.entry.path):
            return False
        return self.has_lost_a_reader(view)

    def open_content(self, view: View, permit: Permit) -> Readable:
        """Its published content, opened at the first need."""
        if self.content is None or self.content.seq != self.entry.seq:
            readable = view.open(permit, self.entry)
            self.drop_content()
            self.content = OpenContent(self.entry.seq, readable)
        return self.content.readable

    def continues_as(self, entry: Entry | None) -> bool:
        """Whether the same inode can show `entry`: nothing but appends and attributes have changed."""
        mine = self.entry
        if entry is None or entry.kind != mine.kind:
            return False
        # What is written in place stays one inode, as a folder does.
        in_place = entry.blob is None and mine.blob is None and entry.stamp[:1] == mine.stamp[:1]
        return entry.rewritten == mine.rewritten or entry.kind == FOLDER or (in_place and entry.id == mine.id)

    def drop_content(self) -> None:
        if self.content:
            self.content.readable.close()
            self.content = None
        if self.kept:
            self.kept.close()
            self.kept = None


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
        #: The open files, by the number that the kernel has for each.
        self.handles: dict[int, Handle] = {}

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
            if node.key[:-1] == folder and node.is_private and self.is_named(node)
        }
