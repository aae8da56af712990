"""Far past each stated limit, the answer is a refusal, from a process whose memory and time are capped."""

import errno
import io
import json
import os
import sys
import zipfile
from contextlib import ExitStack

import pytest

from sharedosfs.admin.access import grants
from sharedosfs.admin.upkeep import indexes
from sharedosfs.policy.wire import grant_to_json
from tests.proof.sequences import outcome
from tests.world import fails, sh

#: 400 MiB and 30 seconds of processor time.
CAPPED = ("prlimit", f"--data={400 << 20}", "--cpu=30", "env", "OPENBLAS_NUM_THREADS=1")


@pytest.fixture
def world(local_world):
    indexes.set_model(local_world.store, "none")
    return local_world


def mountctl(world, *arguments):
    command = (*CAPPED, sys.executable, "-m", "mountctl", "--store", world.store.folder, *arguments)
    return sh('"$@"', *command, check=False, timeout=120)


def skipped(world):
    """What indexing leaves out. The note beside it must be found all the same."""
    world.plain("Wiki/note.md").write_text("heron")
    indexed = mountctl(world, "index", "--wait", "--json")
    assert indexed.returncode == 0, indexed.stderr
    assert mountctl(world, "search", "heron").stdout.startswith("Wiki/note.md:1: heron")
    return {each["path"]: each["reason"] for each in json.loads(indexed.stdout)["skipped"]}


def test_file_size_in_the_index(world):
    world.plain("Raw/words.log").write_text("".join(f"word{number} " for number in range(4_000_000)))
    with world.plain("Raw/huge.log").open("w") as huge:
        huge.write("text " * 100_000)
        huge.truncate(64 << 30)
    assert skipped(world) == {
        "Raw/huge.log": "skipped: over 64 MiB",
        "Raw/words.log": "capped: only the first 2 MiB are indexed",
    }


def test_frontmatter(world):
    laughs = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 200))
    sources = {
        "laughs": f"{laughs}tags: *a199\n",
        "deep": "a:\n" + "- " * 30_000 + "b\n",
        "long": "a: b\n" * 300_000,
    }
    for name, source in sources.items():
        world.plain(f"Wiki/{name}.md").write_text(f"---\n{source}---\nwalrus\n")
    assert skipped(world) == {
        "Wiki/deep.md": "frontmatter nests more than 20 deep, so it is indexed as plain text",
        "Wiki/long.md": "frontmatter is over 64 KiB, so it is indexed as plain text",
    }


def test_archive_expansion(world):
    import docx

    with (
        zipfile.ZipFile(world.plain("Raw/bomb.docx"), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("word/document.xml", "w") as member,
    ):
        member.writelines([bytes(1 << 20)] * 500)
    sound = docx.Document()
    sound.add_paragraph("otter")
    sound.save(content := io.BytesIO())
    world.plain("Raw/sound.docx").write_bytes(content.getvalue())
    assert skipped(world) == {"Raw/bomb.docx": "skipped: expands to over 256 MiB"}


def test_folder_depth(world):
    mounted = world.mount(prefix=CAPPED)
    os.makedirs(deepest := mounted / "/".join(["Wiki", *"d" * 63]))
    with fails("ENAMETOOLONG"):
        (deepest / "d").mkdir()
    sh(f'mkdir -p "$1"/{"e/" * 1500}', world.plain("Raw"))
    try:
        assert skipped(world) == {}
        assert "is not served: a path has at most 64 segments" in mountctl(world, "doctor").stdout
    finally:
        sh('rm -r "$1"/e', world.plain("Raw"))


def test_open_query_files(world):
    world.put("Wiki/a.md", "heron")
    mounted = world.mount(prefix=CAPPED)
    with ExitStack() as files:
        for number in range(256):
            files.enter_context(open(mounted / f"Wiki/.grep/heron{number}"))
        assert {outcome(open, mounted / f"Wiki/.search/{number}") for number in range(1000)} == {"EMFILE"}
    assert "Wiki/a.md:1: heron" in (mounted / "Wiki/.grep/heron").read_text()


def test_grants(world, tmp_path):
    (owners,) = grants.list_grants(world.store)
    many = [grant_to_json(owners.grant) | {"id": f"g{number}"} for number in range(20_000)]
    (tmp_path / "many").write_text(json.dumps(many))
    (tmp_path / "deep").write_text("[" * 5_000_000)
    with (tmp_path / "huge").open("w") as huge:
        huge.truncate(64 << 30)
    for name, cause in {"many": "at most 20,000", "deep": "nested more than 32", "huge": "32 MiB"}.items():
        done = mountctl(world, "grants", "import", tmp_path / name)
        assert done.returncode in (1, 2) and cause in done.stderr, done.stderr
    assert grants.list_grants(world.store) == [owners]


def test_audit_growth(world):
    world.put("Wiki/a.md", "heron")
    world.grant("agent:scout", "Wiki", "reader")
    mounted, catalog = world.mount("agent:scout", prefix=CAPPED), world.store.state / "catalog/data.mdb"
    before = catalog.stat().st_size
    for _ in range(20_000):
        os.close(os.open(mounted / "Wiki/a.md", os.O_RDONLY))
        assert not (mounted / "Raw").exists()
    mounted.unmount()
    records = world.audit("agent:scout")
    denied = [record for record in records if record.outcome == "denied"]
    assert len(records) - len(denied) == sum(record.extra["count"] for record in denied) == 20_000
    assert len(denied) < 1_000
    assert catalog.stat().st_size - before < 20_000 * 50


def test_a_catalog_at_its_limit_refuses_calls_and_holds_no_more_records_in_memory(world):
    world.put("Wiki/a.md", "heron")
    world.grant("agent:scout", "Wiki", "reader")
    # LMDB takes the catalog's present size for any smaller limit.
    shrink = """if True:
        import runpy, sys
        from sharedosfs.store.local import engine
        engine._MAP_SIZE, sys.argv = 1, sys.argv[3:]
        runpy.run_module(sys.argv[0], run_name="__main__")"""
    mounted = world.mount("agent:scout", prefix=(*CAPPED, sys.executable, "-c", shrink))
    answers = (outcome(os.stat, mounted / os.urandom(100).hex()) for _ in range(10_000))
    assert next(answer for answer in answers if answer != "ENOENT") == "ENOSPC"
    with pytest.raises(OSError) as refused:
        (mounted / "Wiki/a.md").read_text()
    assert refused.value.errno == errno.EIO and "audit log cannot be written" in mounted.errors()
    assert {outcome(os.stat, mounted / f"other{number}") for number in range(20)} == {"ENOSPC"}
    mounted.kill()
