"""Two network namespaces stand for the owner's machine and for all that lies beyond it."""

import os
import sys
from pathlib import Path

from tests.agents.clients import command_line, environment, mountctl
from tests.sandbox.rig import started, write
from tests.world import sh


class Lab:
    def __init__(self, world, stack):
        self.world, self.log = world, world.folder / "requests.log"
        servers = [sys.executable, Path(__file__).with_name("lab_servers.py"), self.log]
        self._machine, beyond = (stack.enter_context(started(["unshare", "-nm", *servers])).pid for _ in "ab")
        self._on(
            self._machine,
            f"""ip link add lan type veth peer name lan netns {beyond}; ip link set lan up
            mount --bind {write(world.folder / "resolv.conf", "nameserver 192.168.77.2")} /etc/resolv.conf""",
        )
        for pid, number in ((beyond, 2), (self._machine, 1)):
            self._on(
                pid,
                f"""ip link set lo up; ip link set lan up; ip address add 192.168.77.{number}/24 dev lan
                for a in fd77 2001:db8:1; do ip address add $a::{number}/64 dev lan nodad; done
                ip route add default via 192.168.77.{3 - number}
                ip route add default via fd77::{3 - number}""",
            )
        self._on(self._machine, "ip address add 198.51.100.1 dev lan")
        self._on(beyond, "ip address add 203.0.113.10 dev lan; ip address add 2001:db8:2::10 dev lan nodad")
        # This stand-in for a client runs its last arguments as a script.
        write(world.folder / "bin/codex", '#!/bin/sh\nuntil [ "$1" = sh ]; do shift; done; exec "$@"', 0o755)
        mountctl(world, "connect", "codex")

    def _on(self, pid, script):
        sh('nsenter -t "$1" -n -m sh -ec "$2"', pid, script)

    def _line(self, *words):
        return ["nsenter", "-t", str(self._machine), "-n", "-m", f"--wdns={self.world.folder}/work", *words]

    def _environment(self, more):
        clean = {name: "" for name in os.environ if name.lower().endswith("_proxy")}
        return environment(self.world, PATH=f"{self.world.folder}/bin:{os.environ['PATH']}", **clean | more)

    def outside(self, script, *arguments, **env):
        return sh('"$@"', *self._line("sh", "-c", script, "-", *arguments), env=self._environment(env)).stdout

    def inside(self, command, script, *arguments, **env):
        line = command_line(self.world, *command, "--", "sh", "-c", script, "-", *arguments)
        return self.outside('"$@"', *line, **env)

    def running(self, command, script):
        line = self._line(*command_line(self.world, *command, "--", "sh", "-c", script))
        return started(line, env=self._environment({}))

    def requests(self):
        return self.log.read_text() if self.log.exists() else ""
