"""Finding what is wrong with a store, and saying what to do about it."""

import os
import shlex
import stat
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from sharedosfs.admin import review
from sharedosfs.admin.access import grants, rules
from sharedosfs.admin.upkeep import backup_record, indexes
from sharedosfs.admin.upkeep.health import enforcement, engine_name, roots
from sharedosfs.admin.upkeep.roots import where_it_went
from sharedosfs.errors import SharedOSError
from sharedosfs.gateway.commit import recovery
from sharedosfs.policy.paths import format_path, show_path
from sharedosfs.policy.times import parse_instant
from sharedosfs.store.grants import suspended
from sharedosfs.store.store import Store

OK, WARNING, PROBLEM = "ok", "warning", "problem"
SUSPENDED = (
    "agents' grants are suspended since a restore; check the rules, then run `mountctl backup confirm`"
)
_STRAYS_SHOWN = 50
_LOW_SPACE = 256 << 20
_LONG_WAIT_MS = 7 * 86_400_000


class Finding(NamedTuple):
    level: str
    topic: str
    message: str

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


def examine(folder: Path) -> list[Finding]:
    """Never raises: a store that is missing or damaged is a finding, and one failed check stops no other."""
    try:
        store = Store.open(folder)
    except (SharedOSError, OSError) as error:
        return [Finding(PROBLEM, "store", str(error))]
    findings: list[Finding] = []
    with store:
        for topic, check in _CHECKS.items():
            try:
                findings.extend(Finding(level, topic, message) for level, message in check(store))
            except Exception as error:  # Damaged records fail in any way, and this is where people look.
                cause = error if isinstance(error, SharedOSError) else f"{error!r}; run `mountctl fsck`"
                findings.append(Finding(PROBLEM, topic, str(cause)))
    return findings


def _check_store(store: Store) -> Iterator[tuple[str, str]]:
    yield OK, f"{store.folder}, on the {engine_name(store)} engine"
    if store.state.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        yield PROBLEM, f"other users can open {store.state}, which holds all history; give it mode 700"
    disk = os.statvfs(store.state)
    if (free := disk.f_bavail * disk.f_frsize) < _LOW_SPACE:
        yield WARNING, f"its disk has only {free >> 20} MiB free; `mountctl gc` removes old history"


def _check_roots(store: Store) -> Iterator[tuple[str, str]]:
    offline = store.engine.tree.offline_roots()
    for name in offline:
        found = where_it_went(store, name)
        command = shlex.join(["mountctl", "root", "move", name, str(found or "FOLDER")])
        old = store.roots[name].folder
        yield PROBLEM, f"{name} is offline; bring back its folder, {old}, or if you moved it, run `{command}`"
    if online := [name for name in store.roots if name not in offline]:
        yield OK, ", ".join(online)
    yield from ((WARNING, warning) for root in roots(store) for warning in root["warnings"])
    strays = store.engine.tree.strays()
    for path, reason in islice(strays, _STRAYS_SHOWN):
        yield WARNING, f"{show_path(path)} is not served: {reason}"
    if more := sum(1 for _ in strays):
        yield WARNING, f"{more:,} more files are not served"


def _check_grants(store: Store) -> Iterator[tuple[str, str]]:
    live = sum(listed.state == "live" for listed in grants.list_grants(store))
    yield (OK, f"{live:,} live") if live else (WARNING, "none is live; `mountctl grant` makes one")


def _check_rules(store: Store) -> Iterator[tuple[str, str]]:
    yield from ((WARNING, rules.describe_idle(rule)) for rule in rules.idle_rules(store))
    yield from ((WARNING, rules.describe_kept_hidden(format_path(each))) for each in rules.kept_hidden(store))


def _check_mounts(store: Store) -> Iterator[tuple[str, str]]:
    for peer in store.engine.peers.live():
        enforced, why = enforcement(store, peer)
        level = OK if enforced or peer.actor.startswith("human:") else WARNING
        yield level, f"{peer.mount_point} ({peer.actor}, pid {peer.pid}): {why}"


def _check_recovery(store: Store) -> Iterator[tuple[str, str]]:
    recovery.finish_dead_saves(store)
    with store.read() as catalog:
        sizes = [rescue.size for rescue in catalog.rescues()]
    if sizes:
        yield WARNING, f"{sum(sizes):,} bytes were accepted and not published; `mountctl recover` lists them"


def _check_review(store: Store) -> Iterator[tuple[str, str]]:
    backlog, now_ms = review.backlog(store), store.now_ms()
    is_neglected = now_ms - (parse_instant(backlog["since"] or "") or now_ms) > _LONG_WAIT_MS
    yield WARNING if is_neglected else OK, review.describe_backlog(backlog, now_ms)


def _check_backup(store: Store) -> Iterator[tuple[str, str]]:
    record, now_ms = backup_record.load(store.folder), store.now_ms()
    is_sound = record and not record.needs_attention(now_ms)
    yield OK if is_sound else WARNING, backup_record.describe(record, now_ms)
    with store.read() as catalog:
        if suspended(catalog.reader):
            yield WARNING, SUSPENDED


def _check_search(store: Store) -> Iterator[tuple[str, str]]:
    # Search still answers, by keyword, and every index can be made again.
    problems = indexes.problems(store)
    yield from ((WARNING, problem) for problem in problems)
    if not problems:
        yield OK, "the model and the indexes are sound"


_CHECKS: dict[str, Callable[[Store], Iterator[tuple[str, str]]]] = {
    "store": _check_store,
    "roots": _check_roots,
    "grants": _check_grants,
    "rules": _check_rules,
    "mounts": _check_mounts,
    "recovery": _check_recovery,
    "review": _check_review,
    "backup": _check_backup,
    "search": _check_search,
}
