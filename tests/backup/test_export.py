"""`export`: the notes and their history, as a git repository."""

import json

import pytest

from sharedosfs.admin import review
from sharedosfs.admin.upkeep import maintenance
from sharedosfs.gateway.ops import writes
from tests.agents.clients import mountctl
from tests.review.desk import numbered
from tests.rules.vault import hide, secret
from tests.world import sh

pytestmark = pytest.mark.keywords_only


def export(world, *arguments):
    """The command's answer, and a way to run git in the export."""
    answer = json.loads(mountctl(world, "export", "out", *arguments, "--json").stdout)

    def git(script):
        return sh(script, cwd=world.folder / "out").stdout

    assert git("git fsck --strict --no-progress 2>&1 && git status --short") == ""
    return answer, git


def test_its_tree_and_blame_are_the_stores(world, desk):
    desk.owner.create("Wiki/d/other.md", "other\n")
    desk.owner.create("Wiki/old.md", numbered(9))
    desk.a.edit("Wiki/old.md", "3", "three")
    desk.b.move("Wiki/old.md", "Wiki/d/new.md")
    desk.b.append("Wiki/d/new.md", "ten\n")
    desk.a.create("Memory/gone.md", "gone\n")
    desk.a.delete("Memory/gone.md")
    desk.owner.create('Wiki/a "b"\\ \u00e9.bin', bytes(range(256)) * 9000)
    desk.owner.create("Wiki/x.db", "no history")
    writes.make_link(world.owner, ("Wiki", "link"), "d/new.md")
    _, git = export(world)
    wanted = {path: content for path, content in desk.tree().items() if content and path != "Wiki/x.db"}
    files = {name: world.folder / "out" / name for name in git("git ls-files -z").split("\0")[:-1]}
    assert {n: str(f.readlink()) if f.is_symlink() else f.read_bytes() for n, f in files.items()} == wanted
    authors = git("git blame --line-porcelain Wiki/d/new.md | sed -n 's/^author //p'").split()
    assert authors == [line["author"] for line in review.blame(world.store, ("Wiki", "d", "new.md"))]
    assert git("git log --format=%an -- Memory/gone.md").split() == ["agent:a"] * 2


@pytest.mark.parametrize("actions", ["reader", "reader,snapshot:list"])
def test_an_agents_export_holds_nothing_hidden(world, actions):
    hide(world.store, "tag:private")
    world.grant("agent:c", "Wiki", actions, exclude=["Wiki/Diary"])
    world.put("Wiki/open.md", "first draft\n")
    world.put("Wiki/open.md", "second\n")
    for number, path in enumerate(("Wiki/Diary/walrus.md", "Memory/a.md", "Wiki/tagged-later.md")):
        world.put(path, secret(number))
    world.put("Wiki/tagged-later.md", f"#private {secret(2)}")
    world.put("Wiki/once.md", f"#private {secret(3)}")
    world.put("Wiki/once.md", "public now\n")
    _, git = export(world, "--as", "agent:c")
    everything = git("git cat-file --batch-all-objects --batch")
    assert "walrus" not in everything and "tagged-later" not in everything
    assert ("first draft" in everything) == ("snapshot" in actions)
    assert git("git ls-files").split() == ["Wiki/once.md", "Wiki/open.md"]


def test_names_that_git_refuses_are_escaped_and_lost_revisions_skipped(world):
    for text in ("one", "two"):
        for name in ("git~1/a.md", ".GIT./a.md", "a.md"):
            world.put(f"Wiki/{name}", text)
    maintenance.purge(world.store, ("Wiki", "a.md"))
    answer, git = export(world, "Wiki")
    assert answer["escaped"].keys() == {"Wiki/git~1/a.md", "Wiki/.GIT./a.md"} and answer["skipped"]
    assert sorted(git("git ls-files").split()) == sorted(["a.md", *answer["escaped"].values()])


@pytest.mark.plain_folders
def test_it_refuses_a_folder_in_a_root_or_in_use(world):
    assert "inside" in mountctl(world, "export", "store/Wiki/out", status=2).stderr
    assert "not empty" in mountctl(world, "export", ".", status=1).stderr
    mountctl(world, "export", "out", "--as", "agent:nobody", status=3)
    assert not (world.folder / "out").exists()
