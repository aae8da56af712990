"""Dotfiles, dot-folders and files without history that the owner has written are the owner's."""

import shutil
import sqlite3

import pytest

from sharedosfs.admin.access import grants, overview
from sharedosfs.admin.access.grant_warnings import warnings_for
from sharedosfs.errors import Denied
from sharedosfs.gateway.ops import moves, writes
from sharedosfs.policy.addresses import parse_address
from tests.rules.vault import AGENT, GIT, files_of, hide, past_of, secret
from tests.world import eventually, fails


def adopt_repository(vault):
    vault.write(".obsidian-mobile/plugins/a/main.js", "code")
    vault.write(".claude/settings.json", "{}")
    vault.write(".claude/skills/a/SKILL.md", "A skill.\n")
    vault.write("logseq/bak/pages/old.md", "old")
    vault.write("app/.envrc", "export A=1\n")
    vault.write("app/.tools/run", "code")
    sqlite3.connect(vault.real / "index.db").execute("create table t (a)").connection.close()
    vault.sh("git init -q && git add . && git commit -qm notes")


def test_with_no_rule_they_can_be_read_but_not_changed(idle_vault):
    adopt_repository(idle_vault)
    mounted = idle_vault.world.agent("a", "V", "editor")
    assert mounted.sh("cd V; git status --short; git log --format=%s", env=GIT).stdout == "notes\n"
    for name in (".git/hooks/pre-commit", ".git/config", ".obsidian-mobile/plugins/a/main.js", "app/.envrc"):
        with fails("EACCES"):
            (mounted / "V" / name).write_text("evil")
    for command in (
        *("echo >> .claude/settings.json", "echo > logseq/bak/new.md", "echo >> index.db", "rm index.db"),
        *("rm app/.envrc", "mv .git old", "mv app moved", "chmod +x app/.envrc", "mkdir app/.git"),
        *("echo > x && mv x app/.envrc", "mkdir d && mv d app/.git", "echo 'gitdir: x' > app/.git"),
    ):
        assert mounted.sh(f"cd V; {command}", check=False).returncode, command
    assert "mountctl grant agent:a V/.git editor" in mounted.errors()
    mounted.sh("cd V; echo more >> .claude/skills/a/SKILL.md; echo a > .own; echo b > .own; rm .own")
    mounted.sh("cd V; git clone -q . clone; cd clone; echo a > a; git add a; git commit -qm a", env=GIT)
    idle_vault.world.grant(AGENT, "V/.git", "editor")
    mounted.sh("cd V; git commit -qam skill", env=GIT)
    assert idle_vault.sh("git log -1 --format=%s").stdout == "skill\n"


@pytest.mark.parametrize("selector", ["tag:private", "*.key", "V/Diary"])
def test_a_rule_that_could_cover_anything_in_the_root_hides_them(idle_vault, selector):
    adopt_repository(idle_vault)
    idle_vault.world.put("Wiki/.tools/a", "elsewhere")
    idle_vault.world.grant(AGENT, "Wiki", "reader")
    idle_vault.share(selector)
    with idle_vault.world.session(AGENT) as agent:
        assert sorted(files_of(agent)) == [
            *("V/.claude/skills/a/SKILL.md", "V/Public.md", "V/app/.envrc", "V/index.db"),
            *(["Wiki/.tools/a"] if selector == "V/Diary" else []),
        ]


def test_a_grant_at_its_path_opens_it_until_something_beside_it_is_hidden(idle_vault):
    vault = idle_vault
    adopt_repository(vault)
    vault.share("tag:private")
    hidden = {
        each["path"]: each["explanation"] for each in overview.hidden_from(vault.store, parse_address(AGENT))
    }
    assert "`mountctl grant agent:a V/.git reader` opens it" in hidden["V/.git"]
    grant = grants.issue(vault.store, parse_address(AGENT), ("V", ".git"), ("list", "stat", "read"))
    assert "from before the store knew them" in warnings_for(vault.store, grant)[0]
    assert ".git/HEAD" in vault.visible()
    vault.write("Pay.md", secret(1) + "#private")
    assert ".git/HEAD" not in vault.visible()
    vault.write("Pay.md", "Public now.")
    assert ".git/HEAD" not in vault.visible()


def test_a_deleted_one_keeps_its_past_and_frees_its_name(idle_vault):
    vault = idle_vault
    vault.write(".cache/text", secret(1))
    vault.share("tag:private")
    vault.world.grant(AGENT, "V", "editor")
    shutil.rmtree(vault.real / ".cache")
    vault.store.notice_outside_edits()
    with vault.world.session(AGENT) as agent:
        writes.create(agent, ("V", ".cache", "text"), b"mine")
        assert vault.leaks() == [] and b"mine" in past_of(agent).values()


def test_one_that_is_renamed_stays_the_owners(idle_vault):
    vault = idle_vault
    vault.write("a/.cache/text", secret(1))
    vault.share("tag:private")
    vault.sh("mv a b; mv b/.cache b/cache")
    assert vault.leaks() == []
    moves.move(vault.world.owner, ("V", "b"), ("V", "c"))
    assert vault.leaks() == []


def test_an_agents_own_repository_is_hidden_only_by_the_owners_act(world):
    world.grant(AGENT, "Workspace", "editor")
    hide(world.store, "tag:private")
    with world.session(AGENT) as agent:
        for name in (".git/HEAD", "a.md"):
            writes.create(agent, ("Workspace", "app", *name.split("/")), b"one\n")
        writes.create(agent, ("Workspace", "app", "b.md"), b"#private\n")
        assert sorted(files_of(agent)) == ["Workspace/app/.git/HEAD", "Workspace/app/a.md"]
        world.put("Workspace/app/a.md", "one #private\n")
        assert files_of(agent) == {}


def test_delegating_at_its_path_opens_nothing(world):
    world.put("Wiki/.tools/run", "code")
    parent = world.grant(AGENT, "Wiki", "editor", delegable=1)
    grants.delegate(world.store, parent, parse_address("agent:b"), ("Wiki", ".tools"), ("replace",))
    with world.session("agent:b") as agent, pytest.raises(Denied, match="the owner's"):
        writes.replace(agent, ("Wiki", ".tools", "run"), b"evil")


def test_a_mount_whose_store_is_gone_fails_every_call(idle_vault):
    world = idle_vault.world
    mounted, world.is_damaged = world.agent("a", "V", "editor"), True
    before = (mounted / "V/Public.md").read_text()
    shutil.rmtree(world.store.state)
    world.store.state.mkdir()
    eventually(lambda: mounted.sh("ls V", check=False).returncode, 10)
    for command in ("cat V/Public.md", "echo a >> V/Public.md", "echo a > V/new.md", "stat V/Public.md"):
        assert mounted.sh(command, check=False).returncode, command
    assert idle_vault.sh("cat *").stdout == before
