"""The commands for rules and roots, and those that say where the owner stands."""

import json
import os

import pytest

from sharedosfs.admin.access import rules as ruling

SCOUT = ("--as", "agent:scout")


def test_hide_prints_ids_and_counts_and_rules_lists_them(cli):
    cli("create", "Wiki/[2031] plan.md", input="#private\n")
    (cli.store / "Wiki/.git").mkdir()
    selectors = ["Wiki/Diary", "tag:private", "Wiki/[2031] plan.md", "*.nothing"]
    done = cli.run("hide", *selectors, "--unless", "agent:doctor")
    assert "Wiki/Diary covers 1 file now" in done.stderr and "may hold copies: Wiki/.git" in done.stderr
    assert "warning: *.nothing covers no file" in done.stderr
    listed = cli.json("rules")
    assert [each["id"] for each in listed] == done.stdout.split()
    assert [each["selectorKind"] for each in listed] == ["path", "tag", "path", "pattern"]
    assert cli("hide", "tag:private", "--unless", "agent:doctor").strip() == listed[1]["id"]
    cli("move", "Wiki/Diary", "Wiki/Journal")
    assert "Wiki/Diary (renamed to Wiki/Journal)  everyone but agent:doctor" in cli("rules")
    cli("rules", "remove", listed[0]["id"])
    assert "no rule" in cli.fails(1, "rules", "remove", listed[0]["id"])
    events = [event["type"] for event in cli.lines("audit") if event["type"].startswith("rule.")]
    assert events == ["rule.added"] * 4 + ["rule.removed"]
    assert "SharedOS knows no rules" in cli.run("grants", "export").stderr


def test_bad_rules_change_nothing(cli, monkeypatch):
    monkeypatch.setattr(ruling, "MAX_RULES", 2)
    assert "does not name one tag" in cli.fails(2, "hide", "Wiki/Diary", "tag:")
    assert "no rule binds" in cli.fails(2, "hide", "Wiki", "--for", "human:owner")
    assert "both" in cli.fails(2, "hide", "Wiki", "--for", "agent:a", "--unless", "agent:a")
    assert "at most 2 rules" in cli.fails(1, "hide", "tag:a", "tag:b", "tag:c")
    assert "not a valid pattern" in cli.fails(2, "grant", "agent:a", "Wiki", "reader", "--except", "*.[md")
    assert (cli.json("rules"), len(cli.json("grants"))) == ([], 1)


def test_access_hidden_check_and_who(cli):
    cli("create", "Wiki/b.md", input="---\nshare: false\n---\n")
    grant = cli.grant("agent:scout", "Wiki", "reader", "--except", "property:share=false")
    cli.grant("agent:other", "Wiki", "editor", "--purpose", "tidy")
    rule = cli("hide", "Wiki/Diary", "--for", "agent:scout").strip()
    cli("create", "Wiki/copy.md", input="walrus\n")
    hidden = cli.json("access", "agent:scout", "--hidden")
    assert [(each["path"], each["reason"], each["rule"], each["origin"]) for each in hidden] == [
        ("Wiki/Diary", "path", rule, None),
        ("Wiki/Diary/secret.md", "path", rule, None),
        ("Wiki/b.md", "property", None, None),
        ("Wiki/copy.md", "likeness", rule, "Wiki/Diary/secret.md"),
    ]
    assert "it has the text of Wiki/Diary/secret.md" in cli("access", "agent:scout", "--hidden")
    assert f"rule {rule} (Wiki/Diary) hides" in cli.run("check", "agent:scout", "Wiki/copy.md", "read").stdout
    assert [each["actor"] for each in cli.json("who", "Wiki/copy.md")] == ["agent:other", "human:owner"]
    cli("unhide", "Wiki/copy.md")
    assert f"agent:scout  reader   {grant}" in cli("who", "Wiki/copy.md")


def test_a_second_grant_that_opens_a_path_warns(cli):
    cli("create", "Wiki/Doctor.md", input="#health\n")
    first = cli.grant("agent:scout", "Wiki", "reader", "--except", "Wiki/Diary")
    warnings = cli.run("grant", "agent:scout", "Wiki", "reader", "--except", "tag:health").stderr
    assert f"opens Wiki/Diary, which grant {first} excludes" in warnings
    assert "`mountctl hide Wiki/Diary --for agent:scout`" in warnings
    assert "still reaches Wiki/Doctor.md" in warnings
    assert (
        "opens Wiki/Diary/secret.md" in cli.run("grant", "agent:scout", "Wiki/Diary/secret.md", "read").stderr
    )
    assert "opens Wiki/Doctor.md" in cli.run("connect", "generic", "Wiki", *SCOUT).stderr
    cli("hide", "Wiki/Diary", "tag:health")
    assert cli.run("grant", "agent:scout", "Wiki", "read").stderr == ""


def test_selectors_travel_in_grant_files(cli, tmp_path):
    cli.grant("agent:scout", "Wiki", "reader", "--except", "secret.*")
    cli("grants", "export", tmp_path / "grants.json")
    other = type(cli)(tmp_path / "other")
    other("init")
    other("grants", "import", tmp_path / "grants.json")
    other("create", "Wiki/secret.md", input="x")
    assert other("ls", "Wiki", *SCOUT) == ""


def test_revoking_an_actor(cli):
    lead = cli.grant("agent:scout", "Wiki", "reader", "--delegable", "1")
    second = cli.grant("agent:scout", "Memory", "editor")
    cli("delegate", lead, "agent:aide", "Wiki", "read")
    assert cli("revoke", "--actor", "agent:scout").split() == [lead, second]
    assert [each["state"] for each in cli.json("grants")] == ["live", "revoked", "revoked", "orphaned"]
    assert "never had a grant" in cli.fails(1, "revoke", "--actor", "agent:scuot")
    assert cli.run("revoke").exit_code == cli.run("revoke", lead, "--actor", "agent:scout").exit_code == 2


def test_the_audit_log_finds_what_a_search_disclosed(cli):
    cli.grant("agent:scout", "Wiki", "reader")
    cli("search", "walrus", *SCOUT)
    # Enough records to seal the block, so that its summary is what finds the file.
    cli(
        "grants",
        "import",
        "-",
        input=json.dumps([cli.json("grants")[1] | {"id": f"g{n}"} for n in range(300)]).replace(
            ', "state": "live", "uses": 0', ""
        ),
    )
    cli("grep", "walr", *SCOUT)
    events = cli.lines("audit", "--path", "Wiki/Diary/secret.md", "--actor", "agent:scout")
    disclosed = [(e["action"], e["resource"]["path"]) for e in events if e["type"] == "content.disclosed"]
    assert disclosed == [(action, ["Wiki", "Diary", "secret.md"]) for action in ("search", "grep")]
    assert "walr" not in cli("audit", "--json") and cli.run("audit", "--verify").exit_code == 0
    (item,) = cli.json("seen", "Wiki/Diary", "--since", "1h")
    assert item | {"last": ""} == {
        "actor": "agent:scout",
        "path": "Wiki/Diary/secret.md",
        "how": ["search", "grep"],
        "count": 2,
        "last": "",
    }
    assert cli.json("seen", "Wiki/a.md") == cli.json("seen", "--actor", "agent:other") == []


def test_routine_probes_are_grouped(cli, mount_point):
    cli("create", "Wiki/.git/HEAD", input="ref: refs/heads/main\n")
    cli.grant("agent:scout", "Wiki", "reader", "--except", "Wiki/Diary")
    assert cli.process("mount", mount_point, *SCOUT).returncode == 0
    for name in ("Wiki/.git", "Memory", "Wiki/Diary", ".ignore", "Wiki/.obsidian"):
        assert not os.path.exists(mount_point / name)
    with pytest.raises(PermissionError):
        (mount_point / "Wiki/sedAb12Cd").touch()
    assert cli.process("umount", mount_point).returncode == 0
    *attempts, probes = cli("audit", "--denied").splitlines()
    assert [line.split()[5] for line in attempts] == ["Memory", "Wiki/Diary"]
    assert "routine probes" in probes and ".git (" in probes and "temporary names (1)" in probes
    assert '".git"' in cli("audit", "--denied", "--json")


def test_roots_are_added_moved_and_removed_under_a_running_mount(cli, tmp_path, mount_point):
    (folder := tmp_path / "papers").mkdir()
    for name in ("a.md", "b.md"):
        (folder / name).write_text(name)
    cli.grant("agent:scout", "/", "editor")
    assert cli.process("mount", mount_point, *SCOUT).returncode == 0
    assert "open it to agent:scout" in cli.run("root", "add", f"Papers={folder}", "--role", "memory").stderr
    cli("hide", "Papers/b.md")
    assert os.listdir(mount_point / "Papers") == ["a.md"]
    folder.rename(moved := tmp_path / "moved")
    assert f"`mountctl root move Papers {moved}`" in cli.run("doctor").stdout
    cli("root", "move", "Papers", moved)
    with (mount_point / "Papers/a.md").open("a") as file:
        file.write(" more")
    assert (moved / "a.md").read_text() == "a.md more"
    cli("root", "remove", "Papers")
    assert "Papers" not in os.listdir(mount_point) and not (mount_point / "Papers/a.md").exists()
    cli.fails(3, "read", "Papers/a.md")
    assert "Papers" not in cli("root", "list") + cli("grep", "more") + cli("changes") + cli("ls")
    assert sorted(os.listdir(moved)) == ["a.md", "b.md"] and cli("fsck") == "the store is sound\n"
    cli("snapshot", "create", "/")
    cli("store", "copy", cli.store, tmp_path / "backup")
    cli("root", "add", f"Papers={moved}")
    assert (os.listdir(mount_point / "Papers"), len(cli.json("log", "Papers/a.md"))) == (["a.md"], 2)
    assert cli.process("umount", mount_point).returncode == 0


def test_bad_roots_change_nothing(cli, tmp_path):
    before = (cli.store / ".sharedosfs/settings.json").read_bytes()
    (empty := tmp_path / "empty").mkdir()
    assert "overlaps the root Wiki" in cli.fails(2, "root", "add", f"Diary={cli.store}/Wiki/Diary")
    assert "overlaps" in cli.fails(2, "root", "add", f"All={tmp_path}")
    assert "already" in cli.fails(1, "root", "add", f"Wiki={empty}")
    assert "not a folder" in cli.fails(2, "root", "add", f"New={tmp_path}/missing")
    assert "name the root's folder" in cli.fails(2, "root", "add", "New")
    for name in (".search", "a/b"):
        cli.fails(2, "root", "add", f"{name}={empty}")
    assert "is empty" in cli.fails(2, "root", "move", "Wiki", empty)
    assert "no root" in cli.fails(1, "root", "remove", "wiki")
    assert (cli.store / ".sharedosfs/settings.json").read_bytes() == before


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"engine": None}, "engine"),
        ({"format": "1"}, "format"),
        ({"format": True}, "format"),
        ({"roots": []}, "roots"),
        ({"roots": {"Wiki": {"role": "documents", "folder": 3}}}, "roots.Wiki.folder"),
        ({"roots": {"Wiki": {"folder": "Wiki"}}}, "roots.Wiki.role"),
        ({"no_history": [None]}, "no_history"),
        ({"no_index": "*.db"}, "no_index"),
        ({"model": None}, "model"),
    ],
)
def test_malformed_settings_name_the_field(cli, change, field):
    file = cli.store / ".sharedosfs/settings.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    assert f'settings.json is malformed: "{field}"' in cli.fails(1, "status")
