"""What a store holds, who has it mounted, and whether grants bind them."""

import os
import pwd
import shlex
import socket
import stat
from collections import Counter
from pathlib import Path
from typing import Any, TypedDict

from sharedosfs.admin import review
from sharedosfs.admin.access import grants, rules
from sharedosfs.admin.upkeep import backup_record, indexes
from sharedosfs.policy.paths import StorePath, format_path, show_path
from sharedosfs.store import audit
from sharedosfs.store.engine import Peer
from sharedosfs.store.grants import suspended
from sharedosfs.store.records import FOLDER, LINK
from sharedosfs.store.settings import LOCAL_ENGINE
from sharedosfs.store.store import Store

_LINKS_NAMED = 20


class RootStatus(TypedDict):
    name: str
    role: str
    folder: str | None
    online: bool
    files: int
    bytes: int
    warnings: list[str]


class MountStatus(TypedDict):
    mountPoint: str
    actor: str
    purpose: str
    host: str
    pid: int
    uid: int
    readOnly: bool
    #: Whether its user has no way round the mount. None when that cannot be seen from here.
    enforced: bool | None


def roots(store: Store) -> list[RootStatus]:
    offline = store.engine.tree.offline_roots()
    found: list[RootStatus] = []
    with store.read() as catalog:
        for name, root in store.roots.items():
            sizes, links = [], []
            for entry in catalog.walk((name,)):
                if entry.kind != FOLDER:
                    sizes.append(entry.size)
                if entry.kind == LINK:
                    links.append(entry.path)
            found.append(
                {
                    "name": name,
                    "role": root.role,
                    "folder": str(root.folder) if root.folder else None,
                    "online": name not in offline,
                    "files": len(sizes),
                    "bytes": sum(sizes),
                    "warnings": _folders_elsewhere(store, links),
                }
            )
    return found


def _folders_elsewhere(store: Store, links: list[StorePath]) -> list[str]:
    """A warning for each symlink to a folder outside every root, whose notes people expect to be served."""
    folders = {name: root.folder.resolve() for name, root in store.roots.items() if root.folder}
    warnings = []
    for path in links:
        if path[0] not in folders or store.settings.no_index.match((*path, "")):
            continue
        target = Path(os.path.realpath(folders[path[0]].joinpath(*path[1:])))
        if os.path.isdir(target) and not any(map(target.is_relative_to, folders.values())):
            command = shlex.join(["mountctl", "root", "add", f"{path[-1].lstrip('.')}={target}"])
            warnings.append(
                f"{show_path(path)} is a symlink to a folder elsewhere, which is not served; "
                f"add it as a root: `{command}`"
            )
    return warnings[:_LINKS_NAMED]


def status(store: Store) -> dict[str, Any]:
    store.notice_outside_edits()
    with store.read() as catalog:
        counts = {
            "changes": catalog.head(),
            "snapshots": len(catalog.snapshots()),
            "auditRecords": audit.head(catalog.reader)[0],
            "recoverable": len(catalog.rescues()),
            "suspendedGrants": len(suspended(catalog.reader)),
        }
    return {
        "store": str(store.folder),
        "engine": engine_name(store),
        "roots": roots(store),
        "mounts": mounts(store),
        "grants": dict(Counter(listed.state for listed in grants.list_grants(store))),
        **counts,
        "review": review.backlog(store),
        "keptHidden": list(map(format_path, rules.kept_hidden(store))),
        "backup": record.to_json() if (record := backup_record.load(store.folder)) else None,
        "index": indexes.status(store),
    }


def mounts(store: Store) -> list[MountStatus]:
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
