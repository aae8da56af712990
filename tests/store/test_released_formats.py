"""A store written by each released format opens whole. The archives must never be made again."""

import gzip
import json
from pathlib import Path

import pytest

from sharedosfs.admin.upkeep import store_copy
from sharedosfs.errors import Denied
from sharedosfs.gateway.history import revisions, snapshots
from sharedosfs.gateway.ops import reads
from sharedosfs.policy.paths import parse_path
from sharedosfs.store import audit
from sharedosfs.store.content import blobs
from sharedosfs.store.grants import load_grants
from sharedosfs.store.store import Store
from tests.postgres_server import new_database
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
