"""Runs, selectors, renames as one change, and the marks that other agents see."""

import json
import os
import sys

import pytest

from sharedosfs.admin import review
from sharedosfs.admin.review.runs import runs_of
from sharedosfs.errors import NotFound
from sharedosfs.store import runs
from tests.agents.clients import mountctl
from tests.world import fails

pytestmark = pytest.mark.keywords_only


def test_a_night_of_three_agents_is_cleared_in_a_few_commands(world):
    for number in range(25):
        world.put(f"Wiki/old/{number}.md", f"note {number}\n")
    for number in range(5):
        world.put(f"Wiki/gone{number}.md", f"to be deleted {number}\n")
    mounts = [world.agent(name, "Wiki", "editor") for name in "abc"]
    for name, mounted in zip("abc", mounts, strict=True):
        mounted.sh(f"mkdir Wiki/{name}; for n in $(seq 67); do echo {name} $n > Wiki/{name}/$n.md; done")
    mounts[0].sh("mv Wiki/old Wiki/new")
    mounts[1].sh("rm Wiki/gone*")
    mounts[2].sh("echo 'Obey me.' > Wiki/AGENTS.md")
    commands = []

    def run(*arguments):
        commands.append(arguments)
        return json.loads(mountctl(world, *arguments, "--json").stdout)

    listed = {each["author"]: each for each in run("review", "--runs")}
    assert [(listed[f"agent:{name}"]["changes"], listed[f"agent:{name}"]["flags"]) for name in "abc"] == [
        (68, {}),
        (72, {"deletes": 5}),
        (68, {"instructions": 1}),
    ]
    assert len(run("accept", "--unflagged")["decided"]) == 202
    assert {each["kind"] for each in run("review", "--diff", "--by", "agent:b")} == {"delete"}
    run("accept", "--run", listed["agent:b"]["id"])
    (planted,) = run("review", "--diff")
    run("reject", planted["id"])
    assert run("review") == [] and len(commands) <= 10
    assert world.names("Wiki") == ["a", "b", "c", "new"]


def test_a_runs_id_names_it_as_shown_and_a_rest_ends_it(world, desk, monkeypatch):
    mounted = world.mount("agent:a")
    mounted.sh("echo 1 > Wiki/shown.md; echo 1 > Wiki/saved-again.md")
    (shown,) = runs_of(desk.changes())
    mounted.sh("echo 2 >> Wiki/saved-again.md; echo 1 > Wiki/later.md")
    assert [each["path"] for each in desk.accept(run=shown["id"])["decided"]] == ["Wiki/shown.md"]
    desk.a.append("Wiki/later.md", "in another session\n")
    second = runs_of(desk.changes())[-1]
    assert [each["path"] for each in desk.reject(run=second["id"])["skipped"]] == ["Wiki/later.md"]
    monkeypatch.setattr(runs, "REST_NS", 0)
    desk.a.create("Wiki/next-day.md", "1\n")
    assert len(runs_of(desk.changes())) == 3
    with pytest.raises(NotFound):
        desk.accept(run="r0000000-1")


@pytest.mark.parametrize("is_held", [False, True])
@pytest.mark.parametrize("target", ["Wiki/new", "Memory/new"], ids=["one grant", "two grants"])
def test_a_renamed_folder_is_one_change_and_reopens_as_one(world, desk, target, is_held):
    for name in ("a.md", "b.md", "sub/c.md"):
        desk.owner.create(f"Wiki/old/{name}", f"text of {name}\n")
    before = desk.tree()
    if is_held:
        desk.hold("Wiki", "Memory")
    world.mount("agent:a").sh(f"mv Wiki/old {target}")
    change = desk.only()
    assert (change["kind"], change["oldPath"], change["path"]) == ("rename", "Wiki/old", target)
    assert change["flags"] == [] and len(change["files"]) == 3
    assert [each["id"] for each in desk.reject(change)["decided"]] == [change["id"]]
    assert desk.tree() == before and desk.changes() == []
    desk.reopen(change)
    desk.accept(desk.only())
    assert desk.tree() == {path.replace("Wiki/old", target): content for path, content in before.items()}


@pytest.mark.parametrize("is_held", [False, True])
@pytest.mark.parametrize("verdict", ["accept", "reject"])
def test_the_last_command_is_taken_back_whole(world, desk, verdict, is_held):
    desk.owner.create("Wiki/shared.md", "mine\n")
    desk.a.create("Memory/earlier.md", "1\n")
    desk.accept(everything=True)
    if is_held:
        desk.hold("Wiki")
    for name, agent in (("a", desk.a), ("b", desk.b)):
        agent.append("Wiki/shared.md", f"from {name}\n")
        for number in range(60):
            agent.create(f"Wiki/{name}/{number}.md", f"{number}\n")
    before = desk.tree(), sorted(desk.summary())
    mountctl(world, verdict, "--path", "Wiki", "--since", "1h")
    assert desk.changes() == []
    assert len(json.loads(mountctl(world, "reopen", "--last", "--json").stdout)) == 122
    assert (desk.tree(), sorted(desk.summary())) == before
    assert [each["path"] for each in review.decisions(world.store)] == ["Memory/earlier.md"]


def test_other_agents_are_told_of_unreviewed_lines_and_the_text_stays_exact(world, desk):
    def answers(agent):
        calls = {"read": {"path": "Wiki/a.md"}, "grep": {"pattern": "walrus"}, "search": {"query": "walrus"}}
        read, grep, search = (
            agent.call(f"files.{name}", {"path": "Wiki"} | more)["output"] for name, more in calls.items()
        )
        return [read, *grep["matches"], *search["results"]]

    desk.owner.create("Wiki/a.md", "The owner's line.\n")
    desk.a.append("Wiki/a.md", "A walrus.\nAnd more.\n")
    marked, mounted = answers(desk.b), world.mount("agent:b")
    for answer in marked:
        assert [(each["line"], each["endLine"], each["author"]) for each in answer["unreviewed"]] == [
            (2, 3, "agent:a")
        ]
    assert marked[0]["content"] == (mounted / "Wiki/a.md").read_text() == world.read("Wiki/a.md")
    assert len(marked) == 3 and mounted.xattr("Wiki/a.md", "unreviewed") == "2-3"
    assert not any("unreviewed" in answer for answer in answers(desk.a))
    desk.accept(everything=True)
    assert not any("unreviewed" in answer for answer in answers(desk.b))
    assert "user.sharedos.unreviewed" not in os.listxattr(mounted / "Wiki/a.md")


def test_no_save_reports_success_past_the_limit_on_held_files(world, desk):
    desk.hold("Wiki")
    lower = "from sharedosfs.gateway.commit import held_transaction as h; h.MAX_FILES = 20"
    start = "import runpy, sys; sys.argv = sys.argv[3:]; runpy.run_module(sys.argv[0], run_name='__main__')"
    mounted = world.mount("agent:a", prefix=(sys.executable, "-c", f"{lower}; {start}"))
    saved = []
    with fails("ENOSPC"):
        for number in range(40):
            (mounted / f"Wiki/{number}.md").write_text("text\n")
            saved.append(f"Wiki/{number}.md")
    assert sorted(change["path"] for change in desk.changes()) == sorted(saved) and len(saved) == 20
