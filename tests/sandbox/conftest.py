import shutil
import tempfile
from pathlib import Path

import pytest

from sharedosfs.fuse.process.kernel import missing_requirements
from tests.sandbox.rig import SECRET, write
from tests.world import World, require


@pytest.fixture(autouse=True)
def _sandbox_tools():
    require(shutil.which("bwrap") and not missing_requirements(), "needs bubblewrap and FUSE")


@pytest.fixture
def place():
    """Outside /tmp, so that the command can be told apart from a sandbox's own /tmp."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def home(place):
    write(place / "work/notes/vault/Diary/day.md", SECRET)
    write(place / "work/notes/vault/open.md", "open\n")
    with World.on("local", place, {"V": place / "work/notes/vault"}) as world:
        world.drop_model()
        world.put("Wiki/hidden.md", SECRET)
        world.grant("agent:scout", "V", "editor", exclude=["V/Diary"])
        yield world
