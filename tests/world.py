"""A store, its mounts and its clients, cleaned up whatever a test does."""

import errno
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from sharedosfs.admin.access import grants
from sharedosfs.admin.upkeep import fsck
from sharedosfs.fuse.process import kernel
from sharedosfs.gateway import barriers
from sharedosfs.gateway.history import recoverable, revisions
from sharedosfs.gateway.ops import reads, writes
from sharedosfs.gateway.session.session import Session
from sharedosfs.policy.actions import parse_actions
from sharedosfs.policy.addresses import OWNER, parse_address
from sharedosfs.policy.paths import parse_path
from sharedosfs.store import audit
from sharedosfs.store.engine import EVERYTHING
from sharedosfs.store.store import Store


def require(condition, reason):
    """In CI nothing that the tests need may be missing."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def sh(script, *arguments, cwd=None, check=True, timeout=60, env=None):
    done = subprocess.run(
        ["bash", "-c", script, "-", *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "LC_ALL": "C.UTF-8", **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="surrogateescape",
        timeout=timeout,
    )
    assert not check or done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
    return done


@contextmanager
def fails(name):
    """The block must fail with this errno, given by name."""
    with pytest.raises(OSError) as caught:
        yield
    assert errno.errorcode[caught.value.errno] == name


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


class Mounted:
    """A mount's process. `mounted / "Memory/a.md"` is a path in it."""

    def __init__(self, store_folder, path, options, prefix=(), env=None):
        missing = kernel.missing_requirements()
        require(not missing, "; ".join(missing))
        self.path = Path(path)
        self.log = self.path.with_name(f"{self.path.name}.log")
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*prefix, sys.executable, "-m", "sharedosfs.fuse", store_folder, path, options],
                stdout=subprocess.PIPE,
                stderr=log,
                env={**os.environ, **(env or {})},
            )
        with self.process.stdout as said:
            if not (select.select([said], [], [], 60)[0] and said.readline() == b"ready\n"):
                self.process.kill()
                self.process.wait()
                pytest.fail(f"the mount did not start: {self.log.read_text()}")

    def __truediv__(self, name):
        return self.path / name

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    def sh(self, script, *arguments, **options):
        return sh(f'cd "$1" && shift && {{ {script}\n}}', self.path, *arguments, **options)

    def errors(self):
        return (self / ".sharedos/errors").read_text()

    def xattr(self, path, name):
        return os.getxattr(self / path, f"user.sharedos.{name}").decode()

    @contextmanager
    def stopped(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def kill(self):
        """Leaves a dead mount behind, as a crash does."""
        self.process.kill()
        try:
            self.process.wait(2)
        except subprocess.TimeoutExpired:
            self._detach()
            self.process.wait(30)

    def unmount(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            self.process.terminate()
            try:
                self.process.wait(30)
            except subprocess.TimeoutExpired:
                self.kill()
                raise
            finally:
                self._detach()

    def _detach(self):
        for mounted in kernel.our_mounts():
            if mounted.mount_point == self.path:
                kernel.detach(mounted, force=True)


class World:
    def __init__(self, folder, store):
        self.folder = Path(folder)
        self.store = store
        self.mounts = []
        #: Unless a test sets this, the store must pass fsck when the test ends.
        self.is_damaged = False
        self.owner = Session(store, OWNER)

    @classmethod
    def on(cls, engine, folder, adopt=None, store_folder=None):
        if engine == "postgres":
            from tests.postgres_server import new_database

            engine = new_database()
        return cls(folder, Store.create(store_folder or Path(folder) / "store", adopt, engine))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            for mounted in reversed(self.mounts):
                mounted.unmount()
            problems = [] if self.is_damaged else fsck.check(self.store)
        finally:
            for mounted in self.mounts:
                mounted.kill()
                mounted._detach()
            self.store.close()
        assert problems == []
        for mounted in self.mounts:
            assert "Traceback" not in mounted.log.read_text(), mounted.log.read_text()

    def drop_model(self):
        """Search is then by keyword, and no time goes on embedding."""
        self.store.update_settings(self.store.settings._replace(model={"name": "none"}))

    def plain(self, path):
        """The real file, on the local engine."""
        root, *rest = parse_path(path)
        return self.store.roots[root].folder.joinpath(*rest)

    def grant(self, actor, path, actions, *, exclude=(), **options):
        parsed = (parse_address(actor), parse_path(path), parse_actions(actions))
        return grants.issue(self.store, *parsed, exclude=tuple(map(parse_path, exclude)), **options).id

    def revoke(self, grant_id):
        return grants.revoke(self.store, grant_id)

    def mount(self, actor="human:owner", options="", *, at=None, **how):
        point = at or self.folder / f"mount{len(self.mounts)}"
        self.mounts.append(Mounted(self.store.folder, point, f"actor={actor},{options}", **how))
        return self.mounts[-1]

    def agent(self, name, path, actions, options="", **grant_options):
        """Grant and mount in one step."""
        self.grant(f"agent:{name}", path, actions, **grant_options)
        return self.mount(f"agent:{name}", options)

    def session(self, actor, **options):
        return Session(self.store, parse_address(actor), **options)

    def put(self, path, content):
        """Save a file as the owner, without a mount."""
        data = content.encode() if isinstance(content, str) else content
        self.owner.refresh()
        save = writes.replace if barriers.find(self.owner, parse_path(path)) else writes.create
        return save(self.owner, parse_path(path), data)

    def put_as_agent(self, path, content):
        """For a dotfile, or a file without history, that other agents may change."""
        grant = self.grant("agent:maker", "", "create")
        with self.session("agent:maker") as maker:
            writes.create(maker, parse_path(path), content.encode() if isinstance(content, str) else content)
        self.revoke(grant)

    def read(self, path):
        return reads.read(self.owner, parse_path(path))[1].decode()

    def stat(self, path):
        return reads.stat(self.owner, parse_path(path))

    def names(self, path):
        return [info.path.rpartition("/")[2] for info in reads.list_folder(self.owner, parse_path(path))]

    def log(self, path):
        """Oldest first."""
        return revisions.log(self.owner, parse_path(path))[::-1]

    def recoverable(self):
        """What `recover` would return, as (path, bytes)."""
        barriers.wait_for_saves(self.owner, (), EVERYTHING)
        found = []
        for item in recoverable.list_recoverable(self.owner):
            with recoverable.open_recoverable(self.owner, item.id) as content:
                found.append((item.path, content.read(0, content.size)))
        return found

    def audit(self, actor=None):
        self.store.store_spooled_audit()
        with self.store.read() as catalog:
            return [link.record for link in audit.search(catalog.reader, audit.Filter(actor))]
