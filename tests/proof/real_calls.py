"""The model's calls, made on real mounts, through the administrator's operations, or on the plain files."""

import itertools
import json
import os
import shutil
import stat
from contextlib import ExitStack, closing, suppress

from sharedosfs.admin import review
from sharedosfs.admin.access import grants, rules
from sharedosfs.admin.upkeep import fsck, indexes, maintenance, store_copy
from sharedosfs.errors import Denied, InvalidInput
from sharedosfs.gateway.history import snapshots
from sharedosfs.gateway.ops import writes
from sharedosfs.policy.addresses import parse_address
from sharedosfs.policy.paths import parse_path
from sharedosfs.policy.rules import RuleKind
from sharedosfs.store.store import Store
from tests.postgres_server import new_database
from tests.proof.model_calls import temporary_name
from tests.proof.model_grants import TAG
from tests.proof.model_state import GUARDS, HOLDER
from tests.rules.vault import hide
from tests.world import World

_OPENS = {
    "read": os.O_RDONLY,
    "append": os.O_WRONLY | os.O_APPEND,
    "write": os.O_WRONLY | os.O_CREAT | os.O_TRUNC,
}
_OPTIONS = {"agent:cy": "guard=off,cache=none", HOLDER: "guard=off"}


def _read(path):
    with open(path, "rb", buffering=0) as file:
        return file.read()


def _write(path, data, flags=_OPENS["write"]):
    with open(os.open(path, flags, 0o644), "wb", buffering=0) as file:
        file.write(data)


class Real:
    """A store and four mounts, which serve one example after another."""

    def __init__(self, kind, folder):
        self._kind, self._folder = kind, folder
        self._marks = itertools.count()
        self._current_world = ExitStack()
        self._mounts, self._descriptors = {}, {}
        self.backup = None
        self.grant_ids, self._rule_ids = {}, {}

    def __enter__(self):
        self.world = world = self._current_world.enter_context(World.on(self._kind, self._folder))
        indexes.set_model(world.store, "none")
        writes.make_folder(world.owner, ("Memory", "marks"))
        for actor in (*GUARDS, HOLDER):
            world.grant(actor, "Memory/marks", "create")
        self._mount_all()
        return self

    def __exit__(self, *_):
        self._current_world.close()

    def _mount_all(self):
        self._mounts = {actor: self._mount(actor) for actor in (*GUARDS, HOLDER)}

    def _mount(self, actor):
        return self.world.mount(actor, _OPTIONS.get(actor, ""))

    def _at(self, actor, path):
        return f"{self._mounts[actor]}/{path}"

    def _beside(self, actor, path, virtual):
        folder, _, name = path.rpartition("/")
        return self._at(actor, f"{folder}/{virtual}/{name}")

    def end_example(self):
        for slot in list(self._descriptors):
            with suppress(OSError):
                self.close(slot)
        self.grant_ids.clear()
        review.reject(self.world.store, by=HOLDER)
        for rule in rules.list_rules(self.world.store):
            rules.remove_rule(self.world.store, rule.id)

    def flush_audit(self):
        """Reads and denials wait in a batch until their mount's next commit."""
        for actor in GUARDS:
            self.mkdir(actor, f"Memory/marks/{next(self._marks)}")

    def wait_for_names_to_drop(self):
        """A kernel learns a moment late that a name in its cache has gone, or changed its kind."""
        self.world.store.engine.peers.tell_grants()

    def read(self, actor, path):
        return _read(self._at(actor, path))

    def stat(self, actor, path):
        status = os.stat(self._at(actor, path))
        return "folder" if stat.S_ISDIR(status.st_mode) else "file", status.st_size, status.st_nlink

    def access(self, actor, path):
        return tuple(os.access(self._at(actor, path), mode) for mode in (os.F_OK, os.R_OK, os.W_OK))

    def xattrs(self, actor, path):
        revision, author, actions = (
            self._mounts[actor].xattr(path, name) for name in ("revision", "author", "actions")
        )
        return int(revision), author, {*actions.split(",")}

    def listdir(self, actor, path):
        return {*os.listdir(self._at(actor, path))}

    def find_word(self, actor, action, folder, word):
        question = self._at(actor, f"{folder}/.{action}/question")
        _write(
            question, json.dumps({"query": word} | ({"limit": 100} if action == "search" else {})).encode()
        )
        hits = json.loads(_read(question))["results" if action == "search" else "matches"]
        return {(hit["path"], hit["revision"]) for hit in hits}

    def read_revision(self, actor, path, number):
        return _read(f"{self._beside(actor, path, '.revisions')}/{number}")

    def write(self, actor, path, content):
        _write(self._at(actor, path), content)

    def rewrite(self, actor, path, keeps_start, tail):
        start = self.world.store.read_bytes(self.world.store.catalog_cache.entry(parse_path(path)))
        self.write(actor, path, (start if keeps_start else start.upper()) + tail)

    def write_expecting(self, actor, path, revision, content):
        _write(self._beside(actor, path, f".expect/{revision}"), content)

    def write_by_rename(self, actor, path, content):
        self.write(actor, temporary_name(path), content)
        try:
            self.rename(actor, temporary_name(path), path)
        except OSError:
            self.unlink(actor, temporary_name(path))
            raise

    def append(self, actor, path, data):
        _write(self._at(actor, path), data, _OPENS["append"])

    def truncate(self, actor, path, size):
        os.truncate(self._at(actor, path), size)

    def mkdir(self, actor, path):
        os.mkdir(self._at(actor, path))

    def unlink(self, actor, path):
        os.unlink(self._at(actor, path))

    def rmdir(self, actor, path):
        os.rmdir(self._at(actor, path))

    def rename(self, actor, source, target):
        os.rename(self._at(actor, source), self._at(actor, target))

    def open(self, actor, slot, path, kind, data):
        self._descriptors[slot] = os.open(self._at(actor, path), _OPENS[kind], 0o644)
        if kind == "write":
            os.write(self._descriptors[slot], data)

    def read_open(self, slot):
        return os.pread(self._descriptors[slot], 1 << 16, 0)

    def append_open(self, slot, data):
        os.write(self._descriptors[slot], data)

    def write_open(self, slot, offset, data):
        os.pwrite(self._descriptors[slot], data, offset)

    def sync_and_write(self, slot, data):
        os.fsync(self._descriptors[slot])
        self.write_open(slot, 0, data)

    def close(self, slot):
        os.close(self._descriptors.pop(slot))

    def remount(self, actor):
        self._mounts[actor].unmount()
        self._mounts[actor] = self._mount(actor)

    def gc(self):
        # It would keep the base of every change that waits for review.
        for actor in GUARDS:
            review.accept(self.world.store, by=actor)
        maintenance.gc(self.world.store, keep_days=0)

    def purge(self, path):
        maintenance.purge(self.world.store, parse_path(path))

    def back_up(self):
        """Always to plain folders, so that a store in a database goes both ways."""
        if self.backup:
            shutil.rmtree(self.backup)
        self.backup = self._folder / "backup"
        store_copy.copy(self.world.store, self.backup)
        with Store.open(self.backup) as copy:
            return fsck.check(copy) or None

    def restore_backup(self):
        self._current_world.close()
        folder = self._folder / f"restored{next(self._marks)}"
        folder.mkdir()
        if self._kind == "postgres":
            with Store.open(self.backup) as backup:
                store_copy.copy(backup, folder / "store", new_database())
        else:
            self.backup.rename(folder / "store")
            self.backup = None
        self.world = self._current_world.enter_context(World(folder, Store.open(folder / "store")))
        indexes.update(self.world.store)
        self._mount_all()

    def snapshot(self, actor, folder, label):
        self.mkdir(actor, f"{folder}/.snapshots/{label}")

    def read_snapshot(self, actor, folder, label, path):
        return self.read(actor, f"{folder}/.snapshots/{label}{path.removeprefix(folder)}")

    def restore(self, actor, folder, label):
        with closing(self.world.session(actor)) as session:
            try:
                snapshots.restore(session, parse_path(folder), label)
            except Denied:
                return "EACCES"
        return None

    def grant(self, label, actor, path, actions, exact, excluded, delegable, source):
        what = (parse_address(actor), parse_path(path), tuple(actions.split(",")))
        how = {"exact": exact, "exclude": tuple(map(parse_path, excluded)), "delegable": delegable}
        if source is None:
            self.grant_ids[label] = grants.issue(self.world.store, *what, **how).id
            return None
        try:
            self.grant_ids[label] = grants.delegate(self.world.store, self.grant_ids[source], *what, **how).id
        except (Denied, InvalidInput):
            return "refused"
        return None

    def revoke(self, label):
        return self.world.revoke(self.grant_ids[label]) or None

    def hide(self, label, path, only, unless):
        (added,) = hide(self.world.store, path or f"tag:{TAG}", only=only, unless=unless)
        self._rule_ids[label] = added.rule.id

    def remove_rule(self, label):
        return rules.remove_rule(self.world.store, self._rule_ids[label]) or None

    def start_holding(self):
        rules.add_rules(self.world.store, RuleKind.HOLD, ["/Memory"], for_actors=[parse_address(HOLDER)])

    def held_read(self, path):
        return self.read(HOLDER, path), "user.sharedos.held" in os.listxattr(self._at(HOLDER, path))

    def held_write(self, path, content):
        self.write(HOLDER, path, content)

    def held_append(self, path, data):
        self.append(HOLDER, path, data)

    def held_unlink(self, path):
        self.unlink(HOLDER, path)

    def _held_ids(self):
        return {change["path"]: change["id"] for change in review.changes(self.world.store, by=HOLDER)}

    def waiting(self):
        return set(self._held_ids())

    def accept(self, path):
        review.accept(self.world.store, [self._held_ids()[path]])

    def reject(self, path):
        if change_id := self._held_ids().get(path):
            review.reject(self.world.store, [change_id])

    def owner_writes(self, path, content):
        if content is None:
            writes.make_folder(self.world.owner, parse_path(path))
        else:
            self.world.put(path, content)

    # Each outside edit is one system call, so that no watcher can see half of it.

    def outside_write(self, path, content, in_place, reader):
        if in_place:
            _write(self.world.plain(path), content, os.O_WRONLY)
        else:
            _write(self.world.folder / "new", content)
            os.rename(self.world.folder / "new", self.world.plain(path))
        try:
            return reader and self.read(reader, path)
        finally:
            self._notice(path)

    def outside_append(self, path, data):
        _write(self.world.plain(path), data, _OPENS["append"])
        self._notice(path)

    def outside_delete(self, path):
        self.world.plain(path).unlink()
        self._notice(path)

    def outside_rename(self, source, target):
        self.world.plain(source).rename(self.world.plain(target))
        self._notice(target)

    def outside_renames_while_nothing_runs(self, renames):
        for mounted in self._mounts.values():
            mounted.unmount()
        indexes.stop(self.world.store)
        for source, target in renames:
            self.world.plain(source).rename(self.world.plain(target))
        self._mount_all()

    def _notice(self, path):
        """What a mount's watcher does within two seconds."""
        store = self.world.store
        with store.engine.tree.locked():
            store.engine.tree.notice(parse_path(path)[:2], 99)
        store.engine.peers.tell_changed()
