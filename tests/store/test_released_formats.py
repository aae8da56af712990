"""A store written by each released format opens whole. The archives must never be made again."""

import gzip
import json
from pathlib import Path

import pytest

from sharedosfs.admin.access import tokens
from sharedosfs.admin.upkeep import store_copy
from sharedosfs.errors import Denied
from sharedosfs.gateway.history import revisions, snapshots
from sharedosfs.gateway.ops import reads
from sharedosfs.policy.paths import parse_path
from sharedosfs.store import audit
from sharedosfs.store.content import blobs
from sharedosfs.store.grants import load_grants
from sharedosfs.store.settings import settings_file
from sharedosfs.store.store import Store
from tests.postgres_server import new_database, shared_server
from tests.released import stores
from tests.world import World, sh

FIXTURES = Path(__file__).parent.parent / "fixtures"


def describe(world):
    """All that a store holds, as plain values."""
    with world.store.read() as catalog:
        paths = sorted({change.path for change in catalog.changes() if len(change.path) > 1})
        files = [entry for entry in catalog.walk(()) if len(entry.path) > 1]
        return {
            "files": [
                [
                    *entry[:4],
                    entry.mode,
                    entry.author,
                    entry.link_target,
                    repr(entry.xattrs),
                    world.store.sha256(entry).hex() if entry.kind == "file" else None,
                ]
                for entry in files
            ],
            "history": [
                [
                    *change[1:8],
                    change.blob and blobs.sha256_of(blobs.Blob(world.store.engine, change.blob)).hex(),
                ]
                for path in paths
                for change in catalog.history(path)
            ],
            "grants": [[stored.grant.id, stored.ended] for stored in load_grants(catalog.reader)],
            "audit": [link.hash.hex() for link in audit.search(catalog.reader, audit.Filter())][:300:50],
        }


def test_format_1(tmp_path, engine):
    sh('tar --xattrs --no-same-owner -xpf "$1"', FIXTURES / "format-1.tar.gz", cwd=tmp_path)
    folder = tmp_path / "store"
    if engine == "postgres":
        with Store.open(folder) as source:
            store_copy.copy(source, folder := tmp_path / "copy", new_database())
    with World(tmp_path, Store.open(folder)) as world:
        world.store.notice_outside_edits()
        expected = json.loads(gzip.decompress((FIXTURES / "format-1.json.gz").read_bytes()))
        assert json.loads(json.dumps(describe(world))) == expected
        assert revisions.diff(world.owner, parse_path("Wiki/oak.md")).endswith("-oak\n+the oak\n")
        assert [each.label for each in snapshots.list_snapshots(world.owner, ("Wiki",))] == ["spring"]
        assert world.recoverable() == [("Wiki/oak.md.tmp", b"unfinished\n")]
        assert (
            world.mount("agent:aide").sh("grep -r . Wiki/oak.md; ls Wiki").stdout
            == "the oak\noak.md\nto-oak\n"
        )
        assert reads.read(world.session("agent:twice"), parse_path("Wiki/oak.md"))[1] == b"the oak\n"
        for actor in ("agent:twice", "agent:gone"):
            with pytest.raises(Denied):
                reads.read(world.session(actor), parse_path("Wiki/oak.md"))
        assert world.put("Wiki/oak.md", "later").revision == 3


def differences(released, now, at=""):
    """Where `now` says less or otherwise. It may have more fields, but no more paths or items."""
    if isinstance(released, dict) and isinstance(now, dict):
        for key in released.keys() | {key for key in now if "/" in key}:
            yield from differences(released.get(key, "absent"), now.get(key, "absent"), f"{at}.{key}")
    elif isinstance(released, list) and isinstance(now, list) and len(released) == len(now):
        for number, pair in enumerate(zip(released, now, strict=True)):
            yield from differences(*pair, f"{at}[{number}]")
    elif released != now:
        yield f"{at}: was {released}, is {now}"


def unpack_format_2(folder, engine):
    """Returns what the release said of the store, and its tokens' secrets."""
    sh('tar --xattrs --no-same-owner -xpf "$1"', FIXTURES / f"format-2-{engine}.tar.gz", cwd=folder)
    if engine == "postgres":
        url, settings = new_database(), settings_file(folder / "store")
        shared_server().execute((folder / "database.sql").read_text(), url)
        settings.write_text(json.dumps(json.loads(settings.read_text()) | {"engine": url}))
    expected = json.loads((folder / "expected.json").read_text())
    return expected["description"], expected["secrets"]


def test_format_2(tmp_path, engine):
    released, secrets = unpack_format_2(tmp_path, engine)
    with World(tmp_path, Store.open(tmp_path / "store")) as world:
        world.store.notice_outside_edits()
        assert list(differences(released, stores.describe(world.store.folder))) == []
        verified = [tokens.verify(world.store, secret) for secret in secrets]
        assert [token and str(token.actor) for token in verified] == ["agent:aide", "agent:scout", None]

        # What was half decided can be decided to its end, and what was decided can be taken back.
        run = stores.Commands(world.store.folder)
        run(f"accept {run.change('Wiki/Policy/conduct.md')}")
        conduct = world.read("Wiki/Policy/conduct.md").splitlines()
        assert (conduct[0], conduct[-1]) == ("be kind", "be brief")
        run(f"reject {run.change('Wiki/oak.md')}")
        kept = stores.LINES.replace("line 2\n", "two\n") + "The owner has the last word.\n"
        assert world.read("Wiki/oak.md") == kept
        (plan,) = (each for each in run.json("review --decided") if each["path"] == "Workspace/plan.md")
        run(f"reopen {plan['id']}")
        assert world.read("Workspace/plan.md") == "Sell the orchard to the first who asks.\n"
        world.put("Wiki/second-copy.md", stores.DIARY)
        assert run.attempt("read Wiki/second-copy.md --as agent:scout").exit_code != 0
