import json
import os
import tempfile
from pathlib import Path

import pytest

from tests.real_clients.user import NOTES
from tests.world import World, sh

# `scripts/clients` installs the clients and sets this.
collect_ignore_glob = [] if os.environ.get("SHAREDOSFS_CLIENTS") else ["test_*.py"]


@pytest.fixture(autouse=True)
def _no_network():
    """The clients would call their makers."""
    interfaces = json.loads(sh("ip -json link show up").stdout)
    assert [each["ifname"] for each in interfaces if each] == ["lo"], "run these with scripts/clients"


@pytest.fixture
def world():
    """Outside /tmp, which the sandbox replaces."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        for place in ("home", "work", "vault/Rules"):
            (folder / place).mkdir(parents=True)
        for path, text in NOTES.items():
            (folder / "vault" / path).write_text(text)
        with World.on("local", folder, {"V": folder / "vault"}) as made:
            yield made
