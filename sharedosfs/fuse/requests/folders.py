"""Listing a folder."""

import stat

import pyfuse3
from pyfuse3 import EntryAttributes, ReaddirToken

from sharedosfs.fuse.requests import virtual_files
from sharedosfs.fuse.state.mount import Mount, show_size_and_times
from sharedosfs.fuse.state.nodes import Node
from sharedosfs.gateway.ops import reads
from sharedosfs.gateway.ops.reads import Listing
from sharedosfs.gateway.view import Detail
from sharedosfs.store.records import FILE


class OpenFolder:
    """A listing under way. Its names are fixed at the start, so that none comes twice or is skipped."""

    def __init__(self, mount: Mount, node: Node, listing: Listing | None, names: list[str]) -> None:
        self._mount = mount
        self._node = node
        self._listing = listing
        self._names = names

    @classmethod
    async def open(cls, mount: Mount, node: Node, pid: int) -> "OpenFolder":
        if node.virtual:
            return cls(mount, node, None, await virtual_files.list_names(mount, node, pid))
        mount.enter(pid)
        await mount.wait_for_saves(node.key, 1)
        if mount.view.is_visible(node.key) and mount.current(node) is None:
            mount.outdated(node, pid, "opendir")
        return cls(mount, node, reads.open_listing(mount.session, node.key), [])

    async def read(self, start: int, token: ReaddirToken) -> None:
        folder = self._node
        # A descriptor may be listed again, long after it was opened.
        if start == 0 and self._listing:
            self._mount.refresh()
            await self._mount.wait_for_saves(folder.key, 1)
        for position, name, inode in ((1, b".", folder.inode), (2, b"..", folder.parent)):
            if start < position:
                dot = EntryAttributes()
                dot.st_ino, dot.st_mode = inode, stat.S_IFDIR
                pyfuse3.readdir_reply(token, name, dot, position)
        if self._listing is None:
            self._read_virtual(start, token)
        elif start < len(self._names) + 2:
            self._read_entries(self._listing._replace(path=folder.key), start, token)

    def _read_virtual(self, start: int, token: ReaddirToken) -> None:
        mount = self._mount
        for index in range(max(start - 2, 0), len(self._names)):
            if node := virtual_files.lookup_listed(mount, self._node, self._names[index]):
                if not pyfuse3.readdir_reply(token, node.name, mount.attributes_of(node), index + 3):
                    mount.nodes.forget(node)
                    return
                node.lookups += 1

    def _read_entries(self, listing: Listing, start: int, token: ReaddirToken) -> None:
        mount, folder = self._mount, self._node
        mount.saves.publish_queued()
        mount.refresh()
        view, unlisted = mount.view, mount.nodes.unlisted_in(folder.key)
        if listing.permit:
            view.check_open_file(listing.permit)
        else:
            granted = view.granted_names(folder.key)
            unlisted = {name: node for name, node in unlisted.items() if node.scratch or name in granted}
        if not folder.key:
            unlisted[virtual_files.GUIDE] = virtual_files.guide_node(mount)
        if start == 0:
            self._names = listing.names(mount.session)
            self._names += sorted(unlisted.keys() - self._names) if unlisted else ()
        look_up, seconds = view.entries_in(folder.key), mount.cache_seconds()
        # Nearly every entry is a file that nobody is saving. Those share one object, which a reply copies.
        usual, is_quiet = mount.blank_attributes(seconds), not view.has_claims
        names, node_for, reply = self._names, mount.nodes.for_entry, pyfuse3.readdir_reply
        for index in range(max(start - 2, 0), len(names)):
            name = names[index]
            if name in unlisted:
                node = unlisted[name]
                attributes = mount.attributes_of(node)
            elif found := look_up(name):
                entry, detail = found
                node = node_for(folder, entry)
                is_usual = is_quiet and node.save is None and node.caches_attributes
                if is_usual and entry.kind == FILE and detail is Detail.ALL:
                    attributes = usual
                    usual.st_ino, usual.st_mode = node.inode, stat.S_IFREG | entry.mode
                    show_size_and_times(usual, entry)
                else:
                    attributes = mount.attributes(node, detail, seconds)
            else:
                continue
            if not reply(token, node.name, attributes, index + 3):
                mount.nodes.forget(node)
                return
            node.lookups += 1
