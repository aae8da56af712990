"""Three hosts that share nothing but a database, on a network that exists only for this test."""

import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress

import pytest

from sharedosfs.gateway.ops import reads
from sharedosfs.store import audit
from sharedosfs.store.content import blobs
from sharedosfs.store.store import Store
from tests import postgres_server
from tests.world import Mounted, World, eventually, require

LONGEST_HANG = 10
DATABASE_ADDRESS, SUBNET = "10.77.0.1", "10.77.0.0/24"


class Namespace:
    """A network namespace with no way out. It ends with its one process."""

    def __init__(self, cleanup):
        command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        self.process = cleanup.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        require(self.process.stdout.readline(), "network namespaces cannot be made here")
        self.prefix = ["nsenter", f"--net=/proc/{self.process.pid}/ns/net"]

    def run(self, *command):
        subprocess.run([*self.prefix, *map(str, command)], check=True, timeout=60)

    def ip(self, words):
        self.run("ip", *words.split())


class Agent(threading.Thread):
    """Appends to the log and counts, and remembers what it was told had worked."""

    def __init__(self, name, mounted):
        super().__init__(name=name)
        self.mounted = mounted
        self.lines, self.counts, self.longest_call = [], [], 0.0
        self.stop = threading.Event()

    def run(self):
        number = 0
        while not self.stop.wait(0.02):
            number += 1
            with suppress(OSError):
                line = f"{self.name} {number}"
                self._write("Memory/log.md", os.O_APPEND, f"{line}\n")
                self.lines.append(line)
            with suppress(OSError):
                revision = self._timed(self.mounted.xattr, "Memory/count", "revision")
                count = int(self._timed((self.mounted / "Memory/count").read_text)) + 1
                self._write(f"Memory/.expect/{revision}/count", os.O_TRUNC, str(count))
                self.counts.append(count)

    def _write(self, path, flag, text):
        descriptor = self._timed(os.open, self.mounted / path, os.O_WRONLY | flag)
        try:
            self._timed(os.write, descriptor, text.encode())
            self._timed(os.fsync, descriptor)
        finally:
            self._timed(os.close, descriptor)

    def _timed(self, call, *arguments):
        began = time.monotonic()
        try:
            return call(*arguments)
        finally:
            self.longest_call = max(self.longest_call, time.monotonic() - began)


def progress(agents):
    for agent, lines, counts in [(agent, len(agent.lines), len(agent.counts)) for agent in agents]:
        eventually(lambda a=agent, n=lines, m=counts: len(a.lines) > n + 3 and len(a.counts) > m, 40)


def test_nothing_is_lost_across_a_crash_and_a_partition(tmp_path):
    postgres_server.require()
    require(os.geteuid() == 0, "only root can join network namespaces")
    with ExitStack() as cleanup:
        switch = Namespace(cleanup)
        switch.ip("link add name hub type bridge")
        switch.ip(f"address add {DATABASE_ADDRESS}/24 dev hub")
        switch.ip("link set dev hub up")
        server = postgres_server.Server(listen=DATABASE_ADDRESS, trusted=SUBNET, prefix=switch.prefix)
        cleanup.enter_context(server)
        server.execute("CREATE DATABASE team")
        admin = Store.create(tmp_path / "admin", engine=server.url("team"))
        world = cleanup.enter_context(World(tmp_path, admin))
        world.put("Memory/log.md", "")
        world.put("Memory/count", "0")
        world.put("Wiki/secret.md", "the plan")
        secret_grant = world.grant("agent:host2", "Wiki", "reader")

        agents = []
        for number in range(3):
            name, host = f"host{number}", Namespace(cleanup)
            switch.ip(f"link add name {name} type veth peer name eth0 netns {host.process.pid}")
            switch.ip(f"link set dev {name} master hub up")
            host.ip(f"address add 10.77.0.{10 + number}/24 dev eth0")
            host.ip("link set dev eth0 up")
            url = f"postgresql://postgres@{DATABASE_ADDRESS}:5432/team"
            host.run(sys.executable, "-m", "mountctl", "init", tmp_path / name, "--engine", url)
            world.grant(f"agent:{name}", "Memory", "editor")
            point = tmp_path / f"{name}-mount"
            world.mounts.append(Mounted(tmp_path / name, point, f"actor=agent:{name}", host.prefix))
            agents.append(Agent(name, world.mounts[-1]))
        for agent in agents:
            agent.start()
            cleanup.callback(agent.join)
            cleanup.callback(agent.stop.set)
        progress(agents)

        server.stop(crash=True)
        server.start()
        progress(agents)

        cut_off = agents[2].mounted
        secret = os.open(cut_off / "Wiki/secret.md", os.O_RDONLY)
        cleanup.callback(os.close, secret)
        assert os.pread(secret, 99, 0) == b"the plan"
        unsaved = os.open(cut_off / "Memory/unsaved.md", os.O_WRONLY | os.O_CREAT)
        os.write(unsaved, b"written before the partition")
        switch.ip("link set dev host2 nomaster")
        assert world.revoke(secret_grant) == []
        for read in (lambda: os.pread(secret, 99, 0), (cut_off / "Wiki/secret.md").read_bytes):
            with pytest.raises(OSError):
                read()
        with suppress(OSError):
            os.close(unsaved)
        progress(agents[:2])

        switch.ip("link set dev host2 master hub")
        progress(agents)
        assert not (cut_off / "Wiki/secret.md").exists()
        eventually(lambda: ("Memory/unsaved.md", b"written before the partition") in world.recoverable())
        for agent in agents:
            agent.stop.set()
            agent.join()
            assert agent.longest_call < LONGEST_HANG

        lines = world.read("Memory/log.md").splitlines()
        assert len(set(lines)) == len(lines)
        counts = [count for agent in agents for count in agent.counts]
        assert len(set(counts)) == len(counts)
        for agent in agents:
            assert [line for line in lines if line in agent.lines] == agent.lines
            assert (agent.mounted / "Memory/log.md").read_text().splitlines() == lines
        last = reads.stat(world.owner, ("Memory", "count")).revision
        with admin.read() as catalog:
            revisions = [catalog.revision(("Memory", "count"), number + 1) for number in range(last)]
            audit.verify(catalog.reader)
        written = [int(blobs.Blob(admin.engine, revision.blob).read(0, 99)) for revision in revisions]
        assert written == list(range(last))
        assert max(counts) < last
