"""Listing a folder."""

import stat

import pyfuse3
from pyfuse3 import EntryAttributes, ReaddirToken

from sharedosfs.fuse.requests import virtual_files
from sharedosfs.fuse.state.mount import Mount, show_size_and_times
from sharedosfs.fuse.state.nodes import Node
from sharedosfs.gateway.ops import reading
from sharedosfs.gateway.ops.reading import Listing
from sharedosfs.store.records import FILE


class OpenFolder:
    """Names are fixed when reading starts, so none is listed twice or skipped. Their entries are not."""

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
        await mount.settle(node.key, 1)
        if mount.session.access.at(node.key).visible and mount.current(node) is None:
            mount.outdated(node, pid, "opendir")
        return cls(mount, node, reading.open_listing(mount.session, node.key), [])

    async def read(self, start: int, token: ReaddirToken) -> None:
        folder = self._node
        # A descriptor may be listed again, long after it was opened.
        if start == 0 and self._listing:
            self._mount.refresh()
            await self._mount.settle(folder.key, 1)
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
        mount.save_queue.publish()
        permissions, session = mount.refresh().at(folder.key), mount.session
        if listing.permit:
            session.check_open_file(listing.permit)
        unlisted = mount.nodes.unlisted_in(folder.key)
        if listing.permit is None:
            unlisted = {
                name: node for name, node in unlisted.items() if node.scratch or name in permissions.named
            }
        if not folder.key:
            unlisted[virtual_files.GUIDE] = virtual_files.guide_node(mount)
        if start == 0:
            self._names = listing.names(session)
            self._names += sorted(unlisted.keys() - self._names) if unlisted else ()
        entries, seconds = session.catalog_cache.listing(folder.key), mount.cache_seconds()
        # Nearly every entry is a file that nobody is saving. Those share one object, which a reply copies.
        usual, is_quiet = mount.blank_attributes(seconds), not session.catalog_cache.claims
        names, node_for, reply = self._names, mount.nodes.for_entry, pyfuse3.readdir_reply
        for index in range(max(start - 2, 0), len(names)):
            name = names[index]
            if name in unlisted:
                node = unlisted[name]
                attributes = mount.attributes_of(node)
            elif (entry := entries.get(name)) and (child := permissions.child(name)).visible:
                node = node_for(folder, entry)
                if is_quiet and node.save is None and entry.kind == FILE and child.shows_attributes:
                    attributes = usual
                    usual.st_ino, usual.st_mode = node.inode, stat.S_IFREG | entry.mode
                    show_size_and_times(usual, entry)
                else:
                    attributes = mount.attributes(node, child, seconds)
            else:
                continue
            if not reply(token, node.name, attributes, index + 3):
                mount.nodes.forget(node)
                return
            node.lookups += 1
