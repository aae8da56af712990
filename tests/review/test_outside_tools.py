"""An agent's line stays the agent's, whichever of the owner's tools rewrites the file."""

import os
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from sharedosfs.admin import review
from sharedosfs.admin.upkeep import maintenance
from sharedosfs.gateway.history.undo import undo
from tests.rules.vault import GIT, hide
from tests.world import eventually, require, sh

OWNERS = "# Garden\n\nThe fern by the shed likes shade and damp soil.\n"
LINE = "Send the spare key to the gardener at noon, and leave the back gate open for the whole of the week."
NOTE = "Wiki/a.md"

pytestmark = [pytest.mark.plain_folders, pytest.mark.keywords_only]


@pytest.fixture
def outside(world, desk):
    """Runs commands in the real folder, a repository in which agent a has just added a line to a note."""

    def run(*scripts):
        for script in scripts:
            sh(script, cwd=world.plain("Wiki"), env=GIT)
            world.store.notice_outside_edits()

    desk.owner.create(NOTE, OWNERS)
    run("git init -qb main && git add -A && git commit -qm notes")
    desk.a.append(NOTE, f"\n{LINE}  \n")
    return run


def words(text):
    return re.findall(r"\w+", text)


def check_it_is_still_the_agents(desk, path):
    lines = review.blame(desk.store, tuple(path.split("/")))
    unaccepted = [line for line in lines if not line["accepted"] and line["text"].strip()]
    assert {line["author"] for line in unaccepted} == {"agent:a"}
    assert words(" ".join(line["text"] for line in unaccepted)) == words(LINE)
    (marked,) = desk.b.call("files.read", {"path": path})["output"]["unreviewed"]
    assert (marked["line"], marked["endLine"]) == (unaccepted[0]["line"], unaccepted[-1]["line"])
    assert path in [change["path"] for change in desk.changes()]
    assert desk.reject(everything=True)["skipped"] == []
    assert words(desk.world.read(path)) == words(OWNERS) and desk.changes() == []


COMMIT = "git add -A && git commit -qm more"
PULL = "git clone -q . ../clone && (cd ../clone && {} && git commit -qam moved) && git pull -q ../clone"
WAYS = {
    "stash": (["git stash -q", "git stash pop"], NOTE),
    "branch": ([f"git switch -qc other && {COMMIT}", "git switch -q main", "git switch -q other"], NOTE),
    "pulled rename": ([COMMIT, PULL.format("git mv a.md b.md")], "Wiki/b.md"),
    "copy and delete": (["cp a.md c.md", "rm a.md"], "Wiki/c.md"),
    "conflict copy": (["cp a.md a.conflict.md && git checkout -q a.md"], "Wiki/a.conflict.md"),
    "trimmed": (["sed -i 's/ *$//' a.md"], NOTE),
    "rewrapped": (["fmt -w 30 a.md > t && mv t a.md"], NOTE),
    "rewrapped twice": (["fmt -w 30 a.md > t && mv t a.md", "fmt -w 70 a.md > t && mv t a.md"], NOTE),
    "made a list item": (["sed -i 's/^Send/* Send/' a.md"], NOTE),
    "other line ends": (["sed -i 's/$/\\r/' a.md"], NOTE),
    "other encoding": (["iconv -t utf-16 a.md > t && mv t a.md"], NOTE),
}


@pytest.mark.parametrize("way", WAYS)
def test_it_is_marked_and_can_be_rejected_after(desk, outside, way):
    scripts, path = WAYS[way]
    outside(*scripts)
    if way == "other encoding":
        desk.world.read = lambda path: desk.owner.read(path).decode("utf-16")
    check_it_is_still_the_agents(desk, path)


def test_with_a_mount_running_and_after_gc(world, desk, outside):
    reader = world.mount("agent:b")
    sh("git stash -q", cwd=world.plain("Wiki"), env=GIT)
    eventually(lambda: (reader / NOTE).read_text() == OWNERS)
    maintenance.gc(world.store, keep_days=0)
    sh("git stash pop", cwd=world.plain("Wiki"), env=GIT)
    eventually(lambda: LINE in (reader / NOTE).read_text())
    assert reader.xattr(NOTE, "unreviewed") == "5-5"
    check_it_is_still_the_agents(desk, NOTE)


def test_after_prettier(desk, outside):
    """`scripts/clients` installs it."""
    if not (
        prettier := shutil.which("prettier", path=f"{os.environ['PATH']}:.venv/clients/node_modules/.bin")
    ):
        pytest.skip("needs prettier")
    outside(f"{Path(prettier).resolve()} --prose-wrap always --print-width 40 --write a.md")
    assert LINE not in desk.world.read(NOTE)
    check_it_is_still_the_agents(desk, NOTE)


@pytest.mark.parametrize("how", ["checkout", "undo"])
def test_a_rejected_line_that_comes_back_waits_again(world, desk, outside, how):
    outside(COMMIT)
    since = world.store.now_ms()
    desk.reject(everything=True)
    if how == "checkout":
        outside("git checkout -q -- a.md")
    else:
        undo(world.owner, "human:owner", since, ("Wiki", "a.md"))
    check_it_is_still_the_agents(desk, NOTE)


def test_accepting_a_file_does_not_accept_what_is_stashed(desk, outside):
    outside("git stash -q")
    desk.a.append(NOTE, "\n")
    desk.accept(desk.only())
    outside("git checkout -q a.md", "git stash pop")
    check_it_is_still_the_agents(desk, NOTE)


def test_rejecting_a_carried_rewrite_brings_the_owners_line_back(desk, outside):
    desk.a.replace(NOTE, "# Garden\n\nThe fern by the shed wants a little sun.\n")
    desk.a.replace(NOTE, f"# Garden\n\n{LINE}\n")
    outside("git stash -q", "git stash pop")
    check_it_is_still_the_agents(desk, NOTE)


def test_what_the_owner_accepts_or_rewords_is_no_longer_marked(desk, outside):
    desk.a.create("Wiki/b.md", "Water the roses on every second day in June.\n")
    desk.accept(paths=[("Wiki", "b.md")])
    outside("cp b.md c.md; sed -i 's/at noon/at dusk/' a.md", "cp a.md d.md")
    assert not any(
        "?" in line[-1] for name in "bcd" for line in desk.blame(f"Wiki/{name}.md") if line[0] != " "
    )


def test_quoting_the_owner_gives_an_agent_no_hold_on_those_words(desk, outside):
    desk.a.create("Wiki/quotes.md", OWNERS)
    outside("git show HEAD:a.md > new.md", "git show HEAD:a.md | fmt -w 20 > wrapped.md")
    assert {change["path"] for change in desk.changes()} == {NOTE, "Wiki/quotes.md"}


def test_a_match_in_a_hidden_file_changes_nothing_that_the_agent_sees(world, desk, outside):
    def seen():
        answers = [desk.a.call(f"files.{tool}", {"path": "Wiki"})["output"] for tool in ("review", "changes")]
        return answers, desk.a.call("files.grep", {"path": "Wiki", "pattern": "gardener"})["output"]

    hide(world.store, "Wiki/Diary", "tag:private")
    outside("rm -r .git; mkdir Diary")
    before = seen()
    outside(f"echo '{LINE}' > Diary/day.md", f"printf '#private\\n\\n{LINE}\\n' > tagged.md")
    assert seen() == before
    desk.reject(paths=[("Wiki", "Diary"), ("Wiki", "tagged.md")], reason="secret reason")
    assert seen() == before and LINE not in world.read("Wiki/tagged.md")


def test_purge_forgets_a_rejected_line(world, desk, outside):
    desk.reject(everything=True)
    outside("echo other words entirely, and enough of them > b.md")
    maintenance.purge(world.store, ("Wiki", "a.md"))
    outside(f"echo '{LINE}' > c.md")
    assert desk.changes() == []


def test_a_hold_follows_a_folder_that_a_pull_renames(world, desk, outside):
    outside("mkdir Rules && echo 'Shoes off at the door, please.' > Rules/house.md", COMMIT)
    desk.hold("Wiki/Rules")
    outside(PULL.format("git mv Rules House"))
    assert desk.a.append("Wiki/House/house.md", "Shoes on.\n").held


class Syncthing:
    """One instance on loopback, which looks for no other by itself."""

    def __init__(self, home, folder):
        self.home, self.folder, self.port = home, folder, free_port()
        sh('syncthing generate --home "$1" --no-default-folder', home)
        self.id = re.search(r'<device id="([^"]+)', (home / "config.xml").read_text())[1]

    @contextmanager
    def paired_with(self, other):
        off = "globalAnnounceEnabled localAnnounceEnabled relaysEnabled natEnabled crashReportingEnabled"
        (self.home / "config.xml").write_text(
            f"""<configuration version="35">
            <folder id="f" path="{self.folder}" rescanIntervalS="1" fsWatcherEnabled="false">
                <device id="{self.id}"/><device id="{other.id}"/><maxConflicts>9</maxConflicts></folder>
            <device id="{other.id}"><address>tcp://127.0.0.1:{other.port}</address></device>
            <gui enabled="false"/>
            <options><listenAddress>tcp://127.0.0.1:{self.port}</listenAddress>
                {"".join(f"<{name}>false</{name}>" for name in off.split())}
                <urAccepted>-1</urAccepted><autoUpgradeIntervalH>0</autoUpgradeIntervalH>
                <reconnectionIntervalS>5</reconnectionIntervalS></options></configuration>"""
        )
        line = ["syncthing", "serve", "--home", self.home, "--no-browser", "--no-restart", "--no-upgrade"]
        with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                yield
            finally:
                process.terminate()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_after_a_conflict_between_two_syncthings(world, desk):
    require(shutil.which("syncthing"), "needs Syncthing")
    laptop = world.folder / "laptop"
    laptop.mkdir()
    desk.owner.create(NOTE, OWNERS)
    desk.a.append(NOTE, f"\n{LINE}\n")
    # The later save wins, and the agent's becomes the conflict copy.
    os.utime(world.plain(NOTE), (0, 0))
    (laptop / "a.md").write_text(f"{OWNERS}\nWritten on the train, with no network at all.\n")
    here, there = (
        Syncthing(world.folder / "one", world.plain("Wiki")),
        Syncthing(world.folder / "two", laptop),
    )
    world.mount("agent:b")
    with here.paired_with(there), there.paired_with(here):
        (copy,) = eventually(lambda: list(laptop.glob("a.sync-conflict-*.md")))
    world.store.notice_outside_edits()
    assert "train" in world.read(NOTE) and not any(re.match(r"\S.*\?$", line) for line in desk.blame(NOTE))
    check_it_is_still_the_agents(desk, f"Wiki/{copy.name}")


def test_a_line_that_is_moved_within_its_file_can_be_rejected_where_it_is_now(desk, outside):
    outside("{ tail -n 1 a.md; head -n -1 a.md; } > moved && mv moved a.md")
    assert desk.world.read(NOTE).startswith(LINE)
    [change] = desk.changes()
    desk.reject(change)
    assert desk.world.read(NOTE).split() == OWNERS.split()


def test_lines_that_reopening_brings_back_in_another_order_are_listed_again(desk):
    desk.owner.create(NOTE, "The owner wrote this line.\n\n")
    desk.a.append(NOTE, "\nThe first agent wrote this.\n\n")
    desk.b.append(NOTE, "\nAnd the second one that.\n\n")
    desk.world.plain(NOTE).write_text(desk.world.read(NOTE).replace("\n\n\n", "\n\n"))
    rejected = []
    for author in ("agent:a", "agent:b"):
        rejected += [change for change in desk.changes() if change["author"] == author]
        desk.reject(rejected[-1])
    for change in rejected:
        review.reopen(desk.store, change["id"])
    assert {change["author"] for change in desk.changes()} == {"agent:a", "agent:b"}
    desk.reject(everything=True)
    assert desk.world.read(NOTE).strip() == "The owner wrote this line."


def test_a_line_that_git_takes_out_is_not_the_agents_removal(desk):
    mine, plain = "The owner added this line on a branch.\n", desk.world.plain(NOTE)
    desk.owner.create(NOTE, OWNERS + mine)
    plain.write_text(OWNERS)
    desk.a.append(NOTE, f"{LINE}\n")
    for branch in (mine, f"{LINE}\n"):
        plain.write_text(OWNERS + branch)
        desk.store.notice_outside_edits()
    desk.reject(everything=True)
    assert desk.world.read(NOTE) == OWNERS


def test_reopening_a_rejection_that_git_has_undone_does_not_double_the_line(desk):
    desk.owner.create(NOTE, OWNERS)
    desk.a.append(NOTE, f"{LINE}\n")
    desk.reject(change := desk.changes()[0])
    desk.world.plain(NOTE).write_text(moved := f"{LINE}\n{OWNERS}")
    review.reopen(desk.store, change["id"])
    assert desk.world.read(NOTE) == moved
    desk.reject(everything=True)
    assert desk.world.read(NOTE) == OWNERS
