"""What a store holds, who has it mounted, and whether grants bind them."""

import os
import pwd
import socket
import stat
from collections import Counter
from pathlib import Path
from typing import Any

from sharedosfs.admin import granting, indexing
from sharedosfs.store import audit
from sharedosfs.store.engine import Peer
from sharedosfs.store.records import FOLDER
from sharedosfs.store.settings import LOCAL_ENGINE
from sharedosfs.store.store import Store


def roots(store: Store) -> list[dict[str, Any]]:
    offline, found = store.engine.tree.offline_roots(), []
    with store.read() as catalog:
        for name, root in store.roots.items():
            sizes = [entry.size for entry in catalog.walk((name,)) if entry.kind != FOLDER]
            found.append(
                {
                    "name": name,
                    "role": root.role,
                    "folder": str(root.folder) if root.folder else None,
                    "online": name not in offline,
                    "files": len(sizes),
                    "bytes": sum(sizes),
                }
            )
    return found


def status(store: Store) -> dict[str, Any]:
    store.notice_outside_edits()
    with store.read() as catalog:
        counts = {
            "changes": catalog.head(),
            "snapshots": len(catalog.snapshots()),
            "auditRecords": audit.head(catalog.reader)[0],
            "recoverable": len(catalog.rescues()),
        }
    return {
        "store": str(store.folder),
        "engine": engine_name(store),
        "roots": roots(store),
        "mounts": mounts(store),
        "grants": dict(Counter(listed.state for listed in granting.list_grants(store))),
        **counts,
        "index": indexing.status(store),
    }


def mounts(store: Store) -> list[dict[str, Any]]:
    return [
        {
            "mountPoint": peer.mount_point,
            "actor": peer.actor,
            "purpose": peer.purpose,
            "host": peer.host,
            "pid": peer.pid,
            "uid": peer.uid,
            "readOnly": peer.read_only,
            "enforced": enforcement(store, peer)[0],
        }
        for peer in sorted(store.engine.peers.live(), key=lambda peer: (peer.host, peer.mount_point))
    ]


def engine_name(store: Store) -> str:
    """A database's URL may hold a password."""
    return LOCAL_ENGINE if store.settings.engine == LOCAL_ENGINE else "postgres"


def enforcement(store: Store, peer: Peer) -> tuple[bool | None, str]:
    """Grants bind only a user who has no way round the mount. None when that cannot be seen from here."""
    if peer.sandboxed:
        return True, "grants are enforced, by the sandbox of `mountctl run`"
    if peer.host != socket.gethostname():
        return None, f"run `mountctl doctor` on {peer.host} to see whether grants are enforced there"
    folders = [store.state, *(root.folder for root in store.roots.values() if root.folder)]
    if reachable := next((folder for folder in folders if _can_enter(peer.uid, folder)), None):
        return False, (
            f"grants are only a guard rail, since user {peer.uid} can open {reachable} directly; "
            "use `mountctl run`, or a Unix user that cannot"
        )
    return True, f"grants are enforced, since user {peer.uid} cannot open the store's folders"


def _can_enter(uid: int, folder: Path) -> bool:
    """Errs towards yes: an owner can change the mode, and an ACL can admit anyone."""
    try:
        account = pwd.getpwuid(uid)
        groups = os.getgrouplist(account.pw_name, account.pw_gid)
    except KeyError:
        groups = []
    for step in (folder, *folder.parents):
        try:
            found, has_acl = step.stat(), "system.posix_acl_access" in os.listxattr(step)
        except OSError:
            continue
        bit = stat.S_IXGRP if found.st_gid in groups else stat.S_IXOTH
        if uid not in (0, found.st_uid) and not found.st_mode & bit and not has_acl:
            return False
    return True
