"""Makes a network namespace, and does things in it."""

import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from sharedosfs.errors import SharedOSError
from sharedosfs.platform.isolation import pass_on_rights
from sharedosfs.platform.mount_calls import checked, libc

T = TypeVar("T")
_CLONE_NEWNET = 0x40000000


class NetworkNamespace:
    """Use it after `freeze_mounts`.

    A thread cannot come back from one, so each visit has a thread of its own.
    """

    def __init__(self) -> None:
        def make() -> int:
            checked(libc.unshare(_CLONE_NEWNET))
            return os.open("/proc/thread-self/ns/net", os.O_RDONLY)

        self.descriptor = _on_a_thread(make)

    def enter(self) -> None:
        checked(libc.setns(self.descriptor, _CLONE_NEWNET))

    def within(self, work: Callable[[], T]) -> T:
        """A socket stays in the namespace that it was made in."""

        def visit() -> T:
            self.enter()
            return work()

        return _on_a_thread(visit)

    def configure(self, commands: Sequence[str], family: str = "-4") -> None:
        def prepare() -> None:
            self.enter()
            pass_on_rights()

        ip([family, "-batch", "-"], "".join(f"{each}\n" for each in commands), prepare)


def find_program(name: str, package: str) -> str:
    """A user's PATH may lack the system's own folders."""
    if found := shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])):
        return found
    raise SharedOSError(f"a sandbox needs {package}; install it, as with `sudo apt install {package}`")


def ip(arguments: Sequence[str], commands: str = "", prepare: Callable[[], None] | None = None) -> str:
    line = [find_program("ip", "iproute2"), *arguments]
    done = subprocess.run(
        line, input=commands, capture_output=True, text=True, preexec_fn=prepare, check=False
    )
    if done.returncode:
        raise SharedOSError(f"cannot set up the sandbox's network: {done.stderr.strip()}")
    return done.stdout


def _on_a_thread(work: Callable[[], T]) -> T:
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()
