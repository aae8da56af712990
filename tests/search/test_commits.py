import os
import shutil
import subprocess

import pytest

from sharedosfs.gateway.ops import searches
from sharedosfs.policy.paths import parse_path
from sharedosfs.search.git.repository import Repository


def git(folder, *arguments, stdin=None):
    folder.mkdir(parents=True, exist_ok=True)
    command = ["git", "-c", "user.name=Ada", "-c", "user.email=ada@example.org", *arguments]
    environment = os.environ | {"GIT_CONFIG_GLOBAL": "/dev/null"}
    return subprocess.run(
        command, cwd=folder, env=environment, input=stdin, check=True, capture_output=True, text=True
    ).stdout


def commit(folder, *messages):
    git(folder, "init", "-q")
    for message in messages:
        git(folder, "commit", "-q", "--allow-empty", "-m", message)


def subjects(notes, query, path="", session=None):
    return [
        result["message"]
        for result in searches.commits(session or notes.owner, parse_path(path), query).results
    ]


def test_by_meaning_and_keyword_before_and_after_indexing(hybrid):
    commit(folder := hybrid.folder / "Workspace/app", "Fix the login timeout", "Draw the chart in colour")
    before = searches.commits(hybrid.owner, (), "signing in is slow")
    assert not (hybrid.state / "git_commits.db").exists()
    assert hybrid.index()["git"] == {"repositories": 1, "commits": 2, "embedded": 2}
    assert searches.commits(hybrid.owner, (), "signing in is slow") == before
    assert [(hit["repository"], hit["author"], hit["commit"]) for hit in before.results] == [
        ("Workspace/app", "Ada", git(folder, "rev-parse", "HEAD~").strip())
    ]
    git(folder, "commit", "-q", "--amend", "--allow-empty", "-m", "Tidy up OPS-417")
    assert (subjects(hybrid, "OPS-417")[0], subjects(hybrid, "chart colour")) == ("Tidy up OPS-417", [])
    shutil.rmtree(folder)
    assert hybrid.index()["git"] == {"repositories": 0, "commits": 0, "embedded": 0}


@pytest.mark.parametrize("packing", ["true", "false"])
@pytest.mark.parametrize("hash_name", ["sha1", "sha256"])
def test_packed_history_reads_as_git_reads_it(notes, packing, hash_name):
    git(folder := notes.folder / "Workspace/app", "init", "-q", "-b", "main", f"--object-format={hash_name}")
    body = " ".join(f"word{number}" for number in range(300))
    script = "".join(
        f"commit refs/heads/main\ncommitter Ada <a@example.org> {10**9 + n} +0000\n"
        f"data <<END\nStep {n}\n\n{body}\nEND\n"
        for n in range(80)
    )
    git(folder, "fast-import", "--quiet", stdin=script)
    git(folder, "-c", f"repack.useDeltaBaseOffset={packing}", "gc", "-q", "--aggressive")
    assert "chain length" in git(
        folder, "verify-pack", "-v", *map(str, folder.glob(".git/objects/pack/*.idx"))
    )
    notes.store.notice_outside_edits()
    with Repository(notes.store, ("Workspace", "app")) as repository:
        ours = [f"{each.id} {each.message}" for each in repository.history(repository.tips(), lambda _: None)]
    assert ours == git(folder, "log", "-z", "--format=%H %B").split("\n\0")[:-1]


def test_only_for_whoever_may_search_the_whole_repository(notes):
    commit(notes.folder / "Workspace/app", "Plant a fern")
    notes.put({"Workspace/app/src/a.py": "", "Workspace/app/keys/k": ""})
    notes.index()
    assert subjects(notes, "fern", "Workspace/app/src", notes.agent("Workspace/app", name="agent:all")) == [
        "Plant a fern"
    ]
    assert subjects(notes, "fern", "", notes.agent("Workspace/app/src", name="agent:part")) == []
    assert (
        subjects(
            notes, "fern", "", notes.agent("Workspace", name="agent:most", exclude=["Workspace/app/keys"])
        )
        == []
    )


def test_nothing_in_a_repository_leads_out_of_the_root(notes, tmp_path):
    commit(outside := tmp_path / "outside", "Plant a fern")
    git(notes.folder / "Workspace", "clone", "-q", "--shared", str(outside), "borrowed")
    notes.put({"Workspace/pointer/.git": f"gitdir: {outside}/.git\n", "Workspace/linked/a": ""})
    (notes.folder / "Workspace/linked/.git").symlink_to(outside / ".git")
    assert "fern" in git(notes.folder / "Workspace/borrowed", "log")
    assert (notes.index()["git"]["commits"], subjects(notes, "fern")) == (0, [])


def test_a_damaged_database_or_pack_stops_nothing(notes):
    commit(notes.folder / "Workspace/sound", "Plant a fern")
    commit(broken := notes.folder / "Workspace/broken", "Plant an oak")
    git(broken, "gc", "-q")
    for pack in broken.glob(".git/objects/pack/*.pack"):
        pack.chmod(0o644)
        pack.write_bytes(b"\xff" * 99)
    notes.index()
    (notes.state / "git_commits.db").write_bytes(b"x" * 9000)
    assert subjects(notes, "plant") == ["Plant a fern"]
    assert notes.index()["git"]["commits"] == 1
