"""A held change is its author's alone: seen through every adapter, and by nobody and nothing else."""

import json
import os
import subprocess

import pytest

import sharedosfs
from sharedosfs.admin.access import rules
from sharedosfs.policy.rules import RuleKind
from tests.agents.clients import command_line
from tests.world import eventually, fails, sh

WORK = """
echo 'marmot lives here' >> Wiki/a.md; echo new > Wiki/new.md; rm Wiki/gone.md; mv Wiki/old.md Wiki/moved.md
mkdir -p Wiki/d/e; echo deep > Wiki/d/e/f.md; ln -s a.md Wiki/link; chmod 755 Wiki/run.sh
setfattr -n user.colour -v red Wiki/run.sh
"""
LOOK = """cd Wiki; find . -printf '%p %y %m %l\\n' | sort; grep -r '' . | sort
getfattr -Rhd -m user.colour . || true"""


def real_folder(world):
    """Every byte, name, mode and time of the plain files."""
    if not world.store.engine.tree.holds_content:
        return None
    script = "find . -printf '%p %y %m %i %s %T@ %C@\\n' | sort; find . -type f -exec sha256sum {} + | sort"
    return sh(script, cwd=world.plain("Wiki")).stdout


@pytest.fixture
def notes(world):
    for name in ("a.md", "gone.md", "old.md", "run.sh"):
        world.put(f"Wiki/{name}", f"{name} one\ntwo\nthree\n")
    world.grant("agent:scout", "/", "*")
    return world


def test_the_author_sees_what_a_direct_write_gives_and_others_see_nothing(notes, hold, waiting):
    hold("Wiki")
    scout, second, other = (
        notes.mount("agent:scout"),
        notes.mount("agent:scout"),
        notes.agent("other", "/", "*"),
    )
    untouched, real, changes = other.sh(LOOK).stdout, real_folder(notes), (other / ".changes").read_text()
    assert second.sh(LOOK).stdout == untouched
    sh("cp -r --preserve=mode $1/Wiki . && " + WORK, other.path, cwd=notes.folder)
    scout.sh(WORK)
    expected = sh(LOOK, cwd=notes.folder).stdout
    assert scout.sh(LOOK).stdout == second.sh(LOOK).stdout == expected != untouched
    scout.unmount()
    assert notes.mount("agent:scout").sh(LOOK).stdout == expected
    assert (other.sh(LOOK).stdout, real_folder(notes), (other / ".changes").read_text()) == (
        untouched,
        real,
        changes,
    )
    assert waiting() == {
        *((f"Wiki/{name}",) * 2 for name in ("a.md", "run.sh")),
        *((None, f"Wiki/{name}") for name in ("new.md", "d", "d/e", "d/e/f.md", "link")),
        ("Wiki/gone.md", None),
        ("Wiki/old.md", "Wiki/moved.md"),
    }
    assert second.xattr("Wiki/a.md", "held") == "true"
    with fails("ENODATA"):
        other.xattr("Wiki/a.md", "held")
    assert "held rename Wiki/moved.md (from Wiki/old.md)\n" in (second / ".sharedos/review").read_text()
    assert (other / ".sharedos/review").read_text() == "# waiting: 0, decisions: 0\n"


def test_search_grep_and_context_find_the_authors_version_alone(notes, hold):
    hold("/Wiki", "Memory")
    scout, other = notes.mount("agent:scout"), notes.agent("other", "/", "*")
    ask = """echo '{"query": "marmot", "mode": "keyword"}' > .search/q.txt
    cat .search/q.txt .grep/marmot .grep/gone.md"""
    before = other.sh(ask).stdout
    assert scout.sh(ask).stdout == before
    scout.sh(WORK + "echo 'the marmot sleeps' > Memory/MEMORY.md")
    found = scout.sh(ask).stdout
    assert "hits: 2" in found and "Wiki/a.md:4: marmot lives here" in found and "Wiki/gone.md" not in found
    assert other.sh(ask).stdout == before
    with sharedosfs.Store(notes.store.folder) as store:
        assert "the marmot sleeps" in store.as_actor("agent:scout").context().to_text()
        assert "marmot" not in store.as_actor("agent:other").context("marmot").to_text()


def test_tools_the_api_and_the_command_line_say_that_it_is_held(notes, hold, waiting):
    hold("Wiki")
    with sharedosfs.Store(notes.store.folder) as store:
        scout = store.as_actor("agent:scout")
        assert not scout.create("Memory/free.md", "lands").held
        edited = scout.call("files.edit", {"path": "Wiki/a.md", "old": "two", "new": "2"})["output"]
        assert edited["held"] is True
        assert scout.replace("Wiki/a.md", "mine\n", expect=edited["revision"]).held
        assert scout.delete("Wiki/gone.md").held and scout.create("Wiki/x/y.md", "y").held
        assert [info.held for info in scout.list("Wiki")] == [True, False, False, True]
        assert scout.restore("Wiki/a.md", 1).revision == 1 and not scout.stat("Wiki/a.md").held
        listed = scout.call("files.review", {"path": "Wiki/x"})["output"]
        assert [(each["path"], each["kind"]) for each in listed["waiting"]] == [
            ("Wiki/x", "create"),
            ("Wiki/x/y.md", "create"),
        ]
    command = command_line(notes, "append", "Wiki/x/y.md", "--as", "agent:scout", "--json")
    done = subprocess.run(command, input="z", capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["held"] is True and "review" in done.stderr
    assert waiting() == {("Wiki/gone.md", None), (None, "Wiki/x"), (None, "Wiki/x/y.md")}
    assert notes.read("Memory/free.md") == "lands"


def test_others_changes_are_merged_in_and_a_conflict_shows_its_own_version(notes, hold):
    hold("Wiki")
    scout, numbers = notes.mount("agent:scout"), {}

    def seen():
        text = (scout / "Wiki/a.md").read_text()
        assert numbers.setdefault(scout.xattr("Wiki/a.md", "revision"), text) == text
        return text

    seen()
    scout.sh("sed -i s/two/TWO/ Wiki/a.md")
    assert seen() == "a.md one\nTWO\nthree\n"
    notes.put("Wiki/a.md", "a.md one\ntwo\nthree\nfour\n")
    with fails("ESTALE"):
        (scout / "Wiki/a.md").write_text("blind")
    assert seen() == "a.md one\nTWO\nthree\nfour\n"
    scout.sh("echo five >> Wiki/a.md")
    assert seen() == "a.md one\nTWO\nthree\nfour\nfive\n"
    notes.put("Wiki/a.md", "a.md one\n2\nthree\nfour\n")
    assert seen() == "a.md one\nTWO\nthree\nfour\nfive\n"
    assert "conflict" in (scout / ".sharedos/review").read_text()
    assert [event.revision for event in notes.log("Wiki/a.md")] == [1, 2, 3]


def test_a_waiting_file_keeps_its_folder_when_the_owner_deletes_that(notes, hold):
    notes.put("Wiki/d/x.md", "x")
    hold("Wiki")
    scout = notes.mount("agent:scout")
    scout.sh("echo mine > Wiki/d/y.md; cat Wiki/d/y.md")
    notes.mount().sh("rm -r Wiki/d")
    eventually(lambda: scout.sh("grep -r '' Wiki/d", check=False).stdout == "Wiki/d/y.md:mine\n")


def test_a_hold_by_tag_covers_the_old_and_the_new_content(notes, hold, waiting):
    notes.put("Wiki/t.md", "#core fact\n")
    hold("tag:core")
    notes.mount("agent:scout").sh(
        "sed -i 's/#core //' Wiki/t.md; echo '#core too' >> Wiki/a.md; echo plain >> Wiki/old.md;"
        "echo '#Core/x' > Wiki/n.data; mv Wiki/n.data Wiki/n.md"
    )
    assert waiting() == {("Wiki/t.md",) * 2, ("Wiki/a.md",) * 2, (None, "Wiki/n.md")}
    assert notes.names("Wiki") == ["a.md", "gone.md", "old.md", "run.sh", "t.md"]
    assert notes.read("Wiki/old.md").endswith("plain\n")


def test_changes_go_on_waiting_once_the_rule_is_gone(notes, hold, waiting):
    (rule,) = hold("Wiki")
    scout = notes.mount("agent:scout")
    scout.sh("echo first >> Wiki/a.md; mkdir Wiki/d")
    rules.remove_rule(notes.store, rule)
    scout.sh("echo second >> Wiki/a.md; echo x > Wiki/d/x.md; echo lands >> Wiki/old.md")
    assert waiting() == {("Wiki/a.md",) * 2, (None, "Wiki/d"), (None, "Wiki/d/x.md")}
    assert (scout / "Wiki/a.md").read_text().endswith("first\nsecond\n") and "lands" in notes.read(
        "Wiki/old.md"
    )


def test_what_comes_and_goes_leaves_nothing_waiting(notes, hold, waiting):
    hold("Wiki")
    notes.mount("agent:scout").sh(
        "cd Wiki; mkdir d; echo x > d/x; rm -r d; mv a.md b.md; mv b.md a.md; touch old.md;"
        "cp gone.md copy.md; rm gone.md; mv copy.md gone.md; chmod +x run.sh; chmod -x run.sh"
    )
    assert waiting() == set()


def test_hiding_applies_to_held_versions(notes, hold):
    hold("Wiki")
    hold("tag:private", kind=RuleKind.HIDE)
    scout = notes.mount("agent:scout")
    scout.sh("mv Wiki/old.md Wiki/moved.md; echo '#private' >> Wiki/a.md; echo mine >> Wiki/gone.md")
    notes.put("Wiki/old.md", "#private swordfish\n")
    notes.put("Wiki/gone.md", "#private swordfish\n")
    eventually(lambda: os.listdir(scout / "Wiki") == ["run.sh"])
    assert scout.sh(
        "cat Wiki/a.md Wiki/moved.md Wiki/gone.md .grep/swordfish .sharedos/review", check=False
    ).stdout == ("# matches: 0, files: 0\n# waiting: 0, decisions: 0\n")
    with fails("EACCES"):
        (scout / "Wiki/a.md").write_text("again")
    assert "#private" not in notes.read("Wiki/a.md")


def test_a_held_save_reserves_nothing(notes, hold):
    hold("Wiki")
    scout, owner = notes.mount("agent:scout"), notes.mount()
    with open(scout / "Wiki/a.md", "r+") as old, open(scout / "Wiki/lock", "x") as new:
        for file in (old, new):
            file.write("mine")
            file.flush()
        owner.sh("set -C; echo theirs > Wiki/lock; rm Wiki/lock; mv Wiki/a.md Wiki/b; mv Wiki/b Wiki/a.md")
        old.truncate(0)
        with pytest.raises(OSError, match="Stale"):
            old.close()
    assert (scout / "Wiki/lock").read_text() == "mine"


def test_what_cannot_wait_is_refused_with_the_reason(notes, hold, waiting):
    notes.put_as_agent("Wiki/data.db", "rows")
    notes.put("Wiki/d/x.md", "x")
    scout = notes.mount("agent:scout", "guard=off")
    with open(scout / "Wiki/data.db", "r+b", buffering=0) as opened_before:
        hold("Wiki")
        with fails("EPERM"):
            opened_before.write(b"late")
    real = real_folder(notes)
    for script in (
        "git init Wiki/r",
        "echo x > Wiki/new.db",
        "echo x > Wiki/data.db",
        "echo x >> Wiki/data.db",
    ):
        assert scout.sh(script, check=False).returncode != 0
        assert "wait for the owner's review" in scout.errors().splitlines()[-1]
    with fails("EXDEV"):
        os.rename(scout / "Wiki/d", scout / "Wiki/e")
    scout.sh("mv Wiki/d Wiki/e; rmdir Wiki/r; echo state > Wiki/.DS_Store")
    assert waiting() == {("Wiki/d", None), ("Wiki/d/x.md", None), (None, "Wiki/e"), (None, "Wiki/e/x.md")}
    assert real_folder(notes) == real and notes.read("Wiki/data.db") == "rows"


def test_only_so_much_can_wait(notes, hold, monkeypatch):
    hold("Wiki")
    monkeypatch.setattr("sharedosfs.gateway.commit.held_transaction.MAX_FILES", 2)
    monkeypatch.setattr("sharedosfs.gateway.commit.held_transaction.MAX_BYTES", 100)
    with sharedosfs.Store(notes.store.folder) as store:
        scout = store.as_actor("agent:scout")
        scout.create("Wiki/1", "x"), scout.create("Wiki/2", "x"), scout.append("Wiki/2", "more")
        for call in (
            lambda: scout.create("Wiki/3", ""),
            lambda: scout.delete("Wiki/a.md"),
            lambda: scout.append("Wiki/1", "x" * 99),
        ):
            with pytest.raises(sharedosfs.SharedOSError, match="can wait for review"):
                call()


def test_a_closed_save_outlives_a_killed_mount(notes, hold, waiting):
    hold("Wiki")
    scout = notes.mount("agent:scout")
    scout.sh("echo first >> Wiki/a.md")
    descriptor = os.open(scout / "Wiki/a.md", os.O_RDWR)
    os.ftruncate(descriptor, 0)
    os.write(descriptor, b"second\n")
    os.close(os.dup(descriptor))
    scout.kill()
    with pytest.raises(OSError):
        os.close(descriptor)
    assert waiting() == {("Wiki/a.md",) * 2} and notes.recoverable() == []
    assert (notes.mount("agent:scout") / "Wiki/a.md").read_text() == "second\n"
