import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from mountctl.main import main
from sharedosfs.fuse.process.kernel import missing_requirements
from tests.world import require


class Cli:
    """Runs commands on one store: in this process for speed, or in a process of their own."""

    def __init__(self, store):
        self.store = store

    def run(self, *arguments, input=None):
        arguments = ["--store", str(self.store), *map(str, arguments)]
        return CliRunner().invoke(main, arguments, input=input, catch_exceptions=False)

    def __call__(self, *arguments, input=None):
        result = self.run(*arguments, input=input)
        assert result.exit_code == 0, result.output
        return result.stdout

    def json(self, *arguments, input=None):
        return json.loads(self(*arguments, "--json", input=input))

    def lines(self, *arguments):
        return [json.loads(line) for line in self(*arguments, "--json").splitlines()]

    def fails(self, status, *arguments, input=None):
        """Returns the one line that explains the failure."""
        result = self.run(*arguments, input=input)
        assert (result.exit_code, result.stdout) == (status, ""), result.output
        (message,) = result.stderr.splitlines()
        return message

    def grant(self, *arguments):
        return self("grant", *arguments).strip()

    def command(self, *arguments):
        return [sys.executable, "-m", "mountctl", "--store", str(self.store), *map(str, arguments)]

    def process(self, *arguments, **options):
        return subprocess.run(self.command(*arguments), capture_output=True, text=True, timeout=60, **options)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """A store without a model, which holds Wiki/a.md and Wiki/Diary/secret.md."""
    monkeypatch.delenv("SHAREDOSFS_STORE", raising=False)
    cli = Cli(tmp_path / "store")
    cli("init")
    settings = cli.store / ".sharedosfs/settings.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"model": {"name": "none"}}))
    cli("create", "Wiki/a.md", input="one\n")
    cli("create", "Wiki/Diary/secret.md", input="walrus\n")
    return cli


@pytest.fixture
def mount_point(tmp_path):
    require(not missing_requirements(), "FUSE is not available")
    folder = tmp_path / "mount point"
    folder.mkdir()
    yield folder
    subprocess.run(["fusermount3", "-uzq", folder], check=False)
