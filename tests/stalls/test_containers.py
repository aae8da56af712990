"""Processes in different PID namespaces, on one local store."""

import subprocess
import sys

from tests.world import require, sh

HOLD = """
import sys
from sharedosfs.store.store import Store
with Store.open(sys.argv[1]):
    input("open\\n")
"""
CONTAINER = ["unshare", "--pid", "--fork", "--kill-child"]


def test_equal_process_ids_are_named_as_the_cause(local_world):
    require(sh("unshare --pid --fork true", check=False).returncode == 0, "PID namespaces need root")
    local_world.put("Wiki/a.md", "oak")
    folder = local_world.store.folder
    cat = [sys.executable, "-m", "mountctl", "--store", folder, "read", "Wiki/a.md"]
    with subprocess.Popen(
        [*CONTAINER, sys.executable, "-c", HOLD, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as first:
        first.stdout.readline()
        same = sh('"$@"', *CONTAINER, *cat, check=False)
        other = sh('"$@"', *CONTAINER, "sh", "-c", '"$@"; exit', "-", *cat)
        first.communicate(b"\n")
    assert same.returncode == 1
    assert "another container, by a process with the same process id (1)" in same.stderr
    assert other.stdout == "oak"
