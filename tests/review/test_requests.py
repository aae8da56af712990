"""Agents ask, and the owner is told."""

import json
import subprocess

import pytest

from sharedosfs.admin.review import requests
from sharedosfs.admin.review.news import News
from sharedosfs.errors import InvalidInput
from sharedosfs.gateway.requests import MAX_WAITING
from tests.agents.clients import command_line, environment, mountctl
from tests.rules.vault import files_of, hide
from tests.world import eventually

pytestmark = pytest.mark.keywords_only
HOSTILE = "$(touch ran) `touch ran` \x1b[2J <b>x</b> \u202e"


def ask(agent, path, actions="read", reason="To help."):
    return agent.call("files.request", {"path": path, "actions": actions.split(), "reason": reason})


def test_allowing_a_request_overrides_no_rule_or_exclusion(world, desk):
    for name, text in {"open": "a", "tagged": "#private b", "left-out": "c"}.items():
        world.put(f"Raw/{name}.md", text)
    hide(world.store, "tag:private")
    world.grant("agent:a", "Raw", "stat", exclude=["Raw/left-out.md"])
    asked = ask(desk.a, "Raw", "read list")["output"]
    (listed,) = json.loads(mountctl(world, "requests", "--json").stdout)
    assert listed.keys() >= {"id", "actor", "kind", "path", "actions", "reason", "time"}
    assert "opens 1 file" in mountctl(world, "requests", "allow", asked["id"], "--expires", "1h").stdout
    with world.session("agent:a") as session:
        assert list(files_of(session, ("Raw",))) == ["Raw/open.md"]
    assert "allowed" in json.dumps(desk.a.call("files.review", {"path": "/"})["output"])


def test_the_answer_is_the_same_whatever_is_at_the_path(world, desk):
    world.put("Raw/there.md", "a")
    world.put("Raw/hidden.md", "#private")
    hide(world.store, "tag:private")
    answers = [ask(desk.a, f"Raw/{name}.md")["output"] for name in ("there", "hidden", "missing")]
    assert len({json.dumps(each | dict.fromkeys(("id", "path", "time"))) for each in answers}) == 1


@pytest.mark.parametrize(("path", "actions"), [("Raw/.git", "read"), ("Raw", "snapshot:restore")])
def test_dot_folders_and_wide_actions_are_left_to_grant(world, desk, path, actions):
    with pytest.raises(InvalidInput, match="mountctl grant agent:a"):
        requests.allow(world.store, ask(desk.a, path, actions)["output"]["id"])


def test_a_mount_asks_by_a_file_and_reads_the_denial(world, desk):
    mounted = world.mount("agent:a")
    (mounted / ".sharedos/request").write_text(
        json.dumps({"path": "Raw", "actions": ["read"], "reason": HOSTILE})
    )
    shown = mountctl(world, "requests").stdout
    assert "touch ran" in shown and "\x1b" not in shown and "\u202e" not in shown
    mountctl(world, "requests", "deny", requests.list_requests(world.store)[0]["id"], "--reason", "Not now.")
    assert "denied request for read on Raw: Not now." in (mounted / ".sharedos/review").read_text()
    assert ask(desk.a, "Raw")["output"]["state"] == "denied" and requests.list_requests(world.store) == []


def test_a_flood_is_merged_limited_and_told_in_a_few_notices(world, desk):
    desk.hold("Wiki")
    news, notices = News(world.store), []
    for second in range(120):
        ask(desk.a, "Raw")
        last = ask(desk.a, f"Raw/{second}")
        desk.b.create(f"Wiki/{second}.md", "the note's own text\n")
        notices += filter(None, [news.look(lambda: second)])  # noqa: B023
    assert "limit" in last["error"]["message"] and len(requests.list_requests(world.store)) == MAX_WAITING
    assert 1 < len(notices) <= 5 and "own text" not in json.dumps(notices)


def test_watch_gives_a_command_counts_and_sums_up_a_run(world, desk):
    log = world.folder / "notices"

    def told(words):
        lines = log.read_text().splitlines() if log.exists() else []
        return next((json.loads(line) for line in lines if words in line), None)

    line = command_line(world, "watch", "--exec", "cat >> notices")
    with subprocess.Popen(line, cwd=world.folder, env=environment(world), stdout=subprocess.DEVNULL) as watch:
        try:
            ask(desk.a, "Raw", reason=HOSTILE)
            assert eventually(lambda: told("asks for read on Raw"))["requests"] == 1
            mounted = world.mount("agent:b")
            mounted.sh("echo 1 > Wiki/a.md; echo 2 > Wiki/AGENTS.md")
            mounted.unmount()
            notice = eventually(lambda: told("agent:b made 2 changes"))
        finally:
            watch.terminate()
    assert [notice[key] for key in ("held", "landed", "flagged", "requests")] == [0, 2, 1, 1]
    assert not (world.folder / "ran").exists()
