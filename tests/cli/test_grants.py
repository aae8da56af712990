import gzip
import json
import re

import pytest

from sharedosfs.store.store import Store


def states(cli):
    return [grant["state"] for grant in cli.json("grants")][1:]


def test_grant_prints_its_id_alone_and_revoke_ends_it(cli):
    output = cli("grant", "agent:scout", "Wiki/", "Reader", "--expires", "2h")
    assert re.fullmatch(r"\w+\n", output)
    assert cli("read", "Wiki/a.md", "--as", "agent:scout") == "one\n"
    assert re.search(rf"{output.strip()} +agent:scout +live +reader +Wiki +until ", cli("grants"))
    cli("revoke", output.strip())
    cli("revoke", output.strip())
    cli.fails(3, "read", "Wiki/a.md", "--as", "agent:scout")
    changes = [event["type"] for event in cli.lines("audit") if event.get("grantId") == output.strip()]
    assert (changes[0], changes[-1], changes.count("grant.revoked")) == ("grant.issued", "grant.revoked", 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["robot:x", "Wiki", "read"], "unknown actor kind"),
        (["service:external", "Wiki", "read"], "outside the store"),
        (["agent:x", "Wiki", "write"], "create, replace and append"),
        (["agent:x", "Wiki", "fly"], "unknown action"),
        (["agent:x", "", "read"], "write / for the whole store"),
        (["agent:x", "Wiki/../Raw", "read"], "cannot be part of a path"),
        (["agent:x", "Wiki/Diary ", "read"], "white space"),
        (["agent:x", "Wiki\\Diary", "read"], "cannot spell"),
        (["agent:x", "Wiki", "read", "--except", "Diary"], "as in Wiki/Diary"),
        (["agent:x", "Wiki", "read", "--except", "Wiki"], "not below Wiki"),
        (["agent:x", "Wiki", "read", "--except", "Wiki/Diary", "--exact"], "nothing to exclude"),
        (["agent:x", "Wiki", "read", "--expires", "2001-01-01"], "not in the future"),
        (["agent:x", "Wiki", "read", "--expires", "2h ago"], "not in the future"),
        (["agent:x", "Wiki", "read", "--expires", "01/02/2031"], "cannot read"),
        (["agent:x", "Wiki", "read", "--max-uses", "2", "--delegable", "1"], "cannot be delegated"),
        (["agent:x", "Wiki", "read", "--purpose", ""], "1 to 512"),
    ],
)
def test_a_bad_grant_is_refused(cli, arguments, cause):
    assert cause in cli.fails(2, "grant", *arguments)
    assert states(cli) == []


def test_warnings(cli):
    def warnings(*arguments):
        done = cli.run("grant", "agent:scout", *arguments)
        cli.run("revoke", "--actor", "agent:scout")
        return done.stderr

    (cli.store / "Wiki/.obsidian").mkdir()
    (cli.store / "Wiki/.obsidian/app.json").write_text("{}")
    cli("stat", "Wiki/.obsidian/app.json")
    assert "your tools may run code" in warnings("Wiki/.obsidian/plugins", "create")
    assert "Wiki/Dairy does not exist" in warnings("Wiki", "reader", "--except", "Wiki/Dairy")
    assert "is not a root" in warnings("wiki", "reader")
    assert warnings("Wiki", "reader") == warnings("Wiki", "editor", "--except", "Wiki/DIARY") == ""


def test_an_exclusion_follows_a_folder_that_was_made_and_renamed_outside(cli):
    (cli.store / "Wiki/Private").mkdir()
    (cli.store / "Wiki/Private/pin.md").write_text("1234")
    cli.grant("agent:scout", "Wiki", "reader", "--except", "Wiki/Private")
    (cli.store / "Wiki/Private").rename(cli.store / "Wiki/Renamed")
    assert "Renamed" not in cli("ls", "Wiki", "--as", "agent:scout")
    cli.fails(3, "read", "Wiki/Renamed/pin.md", "--as", "agent:scout")


def test_delegation_narrows_and_dies_with_its_parent(cli):
    parent = cli.grant("agent:lead", "Wiki", "reader", "--delegable", 1, "--except", "Wiki/Diary")
    assert "capability_not_within_parent" in cli.fails(3, "delegate", parent, "agent:aide", "Wiki", "editor")
    assert "excluded" in cli.fails(3, "delegate", parent, "agent:aide", "Wiki/diary/secret.md", "read")
    assert "only agent:lead" in cli.fails(3, "delegate", parent, "agent:x", "Wiki", "read", "--as", "agent:x")
    child = cli("delegate", parent, "agent:aide", "Wiki", "read", "--as", "agent:lead").strip()
    assert "parent_not_delegable" in cli.fails(3, "delegate", child, "agent:x", "Wiki", "read")
    assert cli("read", "Wiki/a.md", "--as", "agent:aide") == "one\n"
    assert cli.lines("audit")[-1]["authority"] == {"kind": "agent", "agentId": "lead"}
    cli.fails(3, "read", "Wiki/Diary/secret.md", "--as", "agent:aide")
    cli("revoke", parent)
    assert states(cli) == ["revoked", "orphaned"]
    cli.fails(3, "read", "Wiki/a.md", "--as", "agent:aide")
    assert "is revoked" in cli.fails(3, "delegate", parent, "agent:aide", "Wiki", "read")


def test_check_explains_and_spends_nothing(cli):
    once = cli.grant("agent:scout", "Wiki", "read", "--max-uses", 1, "--except", "Wiki/Diary")
    audit = cli.grant("agent:scout", "Wiki", "reader", "--purpose", "audit")
    for _ in range(2):
        assert cli.json("check", "agent:scout", "Wiki/a.md", "read")["matchedGrantId"] == once
    denied = cli.run("check", "agent:scout", "Wiki/Diary/secret.md", "read")
    assert denied.exit_code == 3
    assert f"{once}: it excludes Wiki/Diary" in denied.stdout
    assert f"{audit}: it is only for the purpose audit" in denied.stdout
    cli("read", "Wiki/a.md", "--as", "agent:scout")
    assert "grant_exhausted" in cli.run("check", "agent:scout", "Wiki/a.md", "read").stdout
    assert audit in cli("check", "agent:scout", "Wiki/a.md", "read", "--purpose", "audit")
    assert states(cli) == ["spent", "live"]


def test_check_batch_needs_no_store(cli, tmp_path):
    (grant,) = json.loads(cli.run("grants", "export").stdout)
    owner = grant["subject"]
    context = {"namespaceId": "default", "actor": owner, "authority": owner, "owner": owner, "purpose": "p"}
    context |= {"traceId": "t", "now": grant["issuedAt"], "grants": [grant]}
    requests = [{"resource": {"namespace": name, "path": []}, "action": "read"} for name in ("files", "mail")]
    text = "\r\n\r\n".join(json.dumps({"context": context, "request": request}) for request in requests)
    (tmp_path / "cases.gz").write_bytes(gzip.compress(text.encode()))
    cli.store = tmp_path / "nowhere"
    expected = [
        {"allowed": True, "reasonCode": "allowed", "matchedGrantId": grant["id"]},
        {"allowed": False, "reasonCode": "no_matching_grant"},
    ]
    assert cli.lines("check", "--batch", tmp_path / "cases.gz") == expected
    assert list(map(json.loads, cli("check", "--batch", "-", input=text).splitlines())) == expected
    assert "line 2" in cli.fails(2, "check", "--batch", "-", input="\n{}")


def test_access_draws_what_the_actor_sees(cli):
    cli.grant("agent:scout", "Wiki", "reader", "--except", "Wiki/Diary")
    cli.grant("agent:scout", "Memory/new.md", "create", "--exact")
    assert cli("access", "agent:scout").splitlines() == [
        "/",
        "├── Memory/",
        "│   └── new.md (does not exist)  [create]",
        "└── Wiki/  [reader]",
        "    └── a.md",
    ]
    assert "sees nothing" in cli("access", "agent:other")


def test_export_then_import(cli, tmp_path):
    cli.grant("agent:scout", "Wiki", "reader", "--except", "Wiki/Diary")
    assert "SharedOS ignores exclusions" in cli.run("grants", "export", tmp_path / "grants.json").stderr
    cli.store = tmp_path / "other"
    cli("init")
    assert "line 1 column 2" in cli.fails(2, "grants", "import", "-", input="[")
    assert cli("grants", "import", tmp_path / "grants.json") == "2 added, 0 narrowed, 0 unchanged\n"
    assert "except Wiki/Diary" in cli("grants", "--actor", "agent:scout")


def test_an_operation_is_a_decision_and_a_result(cli):
    grant = cli.grant("agent:scout", "Wiki", "read")
    cli("read", "Wiki/a.md", "--as", "agent:scout")
    cli.fails(1, "read", "Wiki/none.md", "--as", "agent:scout")
    cli.fails(3, "delete", "Wiki/a.md", "--as", "agent:scout")
    events = cli.lines("audit", "--actor", "agent:scout", "--since", "1h")
    assert [(e["type"], e["outcome"], e.get("grantId"), e.get("reason")) for e in events] == [
        ("authorization.checked", "allowed", grant, None),
        ("resource.invoked", "succeeded", grant, None),
        ("authorization.checked", "allowed", grant, None),
        ("resource.invoked", "failed", grant, "not_found"),
        ("authorization.checked", "denied", None, "no_matching_grant"),
        ("resource.invoked", "denied", None, "no_matching_grant"),
    ]
    always = {"version", "type", "outcome", "at", "traceId", "namespaceId", "actor", "authority", "owner"}
    assert all(event.keys() >= always and None not in event.values() for event in events)
    assert events[0]["metadata"]["consumed"] is True
    assert events[0]["resource"] == {
        "namespace": "files",
        "path": ["Wiki", "a.md"],
        "owner": events[0]["owner"],
    }
    assert events[2]["metadata"]["prev"] == events[1]["metadata"]["hash"]
    assert cli.lines("audit", "--denied") == cli.lines("audit", "-n", 1) == events[4:]
    assert "agent:scout denied delete Wiki/a.md (no_matching_grant" in cli("audit", "--denied")


def test_verify_finds_a_changed_record(cli):
    assert cli.json("audit", "--verify")["hash"] == cli.lines("audit")[-1]["metadata"]["hash"]
    with Store.open(cli.store) as store, store.engine.write() as writer:
        key, row = list(writer.scan("audit"))[1]
        writer.put("audit", key, row.replace(b"a.md", b"b.md"))
    assert "audit chain breaks" in cli.fails(1, "audit", "--verify")
