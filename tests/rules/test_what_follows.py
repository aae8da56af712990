"""What is hidden along with a note: its attachments, its older copies and its earlier self."""

import random

import pytest

from sharedosfs.admin import review
from sharedosfs.admin.access import overview, rules
from sharedosfs.admin.upkeep import health, roots
from sharedosfs.errors import InvalidInput
from sharedosfs.gateway.history.restore import restore
from sharedosfs.gateway.ops import moves, writes
from sharedosfs.policy.addresses import parse_address
from sharedosfs.store.content.blobs import Bytes
from sharedosfs.store.hiding import file_labels
from tests.rules.vault import AGENT, SECRET, files_of, hide, prose, secret

SCAN = f"%PDF-1.4 {SECRET}"


def editor(vault):
    vault.world.grant("agent:e", "V", "editor")
    return vault.world.session("agent:e")


@pytest.mark.parametrize(
    "name",
    [
        "journal.org_archive",
        "Today.md.conflict2",
        ".Pay.md.~5f3a",
        "Pay.md___jb_tmp___",
        "Pay.md.XyZabc",
        "log",
    ],
)
def test_every_text_file_is_read(idle_vault, name):
    idle_vault.write("style.css", "#private { color: red }")
    idle_vault.write("node_modules/a/index.html", "#private")
    idle_vault.share("tag:private")
    idle_vault.write(name, secret(1) + "#private")
    assert idle_vault.visible() == ["Public.md", "node_modules/a/index.html", "style.css"]


def test_a_name_a_graph_and_a_file_of_many_parts(idle_vault, monkeypatch):
    monkeypatch.setattr(file_labels, "_PART_BYTES", 1 << 18)
    idle_vault.write("20310304T120000--pay__money_private.org", secret(1))
    idle_vault.write("graph/logseq/config.edn", "{}")
    idle_vault.write("graph/pages/Pay.md", secret(2) + "- [[private]]")
    idle_vault.write("Link.md", "- [[private]]")
    idle_vault.write("wide.csv", (secret(3) + "a,b\n" * 200_000 + "#private").encode("utf-16"))
    idle_vault.write("long.csv", "a,private\n" * 200_000)
    idle_vault.share("tag:private")
    assert idle_vault.visible() == ["Link.md", "Public.md", "graph/logseq/config.edn", "long.csv"]


def test_unhide_overrules_one_line_but_no_plain_tag(idle_vault):
    vault = idle_vault
    vault.write("Code.md", "Colours\n\nUse a#private as the selector.\n")
    vault.write("Pay.md", secret(1) + "#private")
    vault.share("tag:private")
    (code, _) = overview.hidden_from(vault.store, parse_address(AGENT))
    assert (code["line"], code["text"]) == (3, "Use a#private as the selector.")
    with pytest.raises(InvalidInput):
        rules.unhide(vault.store, ("V", "Pay.md"))
    rules.unhide(vault.store, ("V", "Code.md"))
    vault.sh("echo more >> Code.md; mv Code.md Style.md")
    assert vault.visible() == ["Public.md", "Style.md"]
    vault.sh("echo ==#private== >> Style.md")
    assert vault.visible() == ["Public.md"]


@pytest.mark.parametrize(
    "link",
    [
        "![[scan 1.pdf]]",
        "[a](../files/scan%201.pdf)",
        '<img src="files/scan 1.pdf">',
        "[[file:../files/scan 1.pdf][a]]",
    ],
)
@pytest.mark.parametrize("order", ["rule last", "note last", "file last"])
def test_an_attachment_is_hidden_and_stays_so(idle_vault, link, order):
    vault = idle_vault
    steps = {
        "rule": lambda: hide(vault.store, "V/Diary"),
        "note": lambda: vault.write("Diary/a.md", f"{link} ![[logo.png]]"),
        "file": lambda: vault.write("files/scan 1.pdf", SCAN),
    }
    vault.write("Home.md", "![[logo.png]]")
    vault.write("logo.png", "png")
    vault.world.grant(AGENT, "V", "reader")
    for name in sorted(steps, key=order.startswith):
        steps[name]()
        vault.store.notice_outside_edits()
    assert vault.visible() == ["Home.md", "Public.md", "logo.png"]
    assert vault.reasons()["files/scan 1.pdf"] == "attachment"
    vault.write("Diary/a.md", "No link.")
    assert "files/scan 1.pdf" not in vault.visible()
    rules.unhide(vault.store, ("V", "files"))
    vault.write("Diary/a.md", link)
    assert "files/scan 1.pdf" in vault.visible()


def test_only_the_owners_link_in_a_visible_note_shows_an_attachment(idle_vault):
    vault = idle_vault
    vault.write("Pay.md", "#private ![[scan.pdf]]")
    vault.write("files/scan.pdf", SCAN)
    vault.sh("git init -q && git add . && git commit -qm notes")
    vault.share("tag:private")
    with editor(vault) as agent:
        writes.append(agent, ("V", "Public.md"), b"![[scan.pdf]]\n")
        writes.create(agent, ("V", "scan.pdf"), b"a decoy")
        writes.create(agent, ("V", "Mine.md"), b"![](files/scan.pdf)\n")
    review.accept(vault.store, everything=True)
    for command in ("git stash -q", "git stash pop -q", "cp Mine.md Copy.md", "echo more >> Pay.md"):
        vault.sh(command)
        assert vault.leaks() == []
    assert "scan.pdf" in vault.visible()
    vault.write("Shared.md", "See [the scan](files/scan.pdf).")
    assert "files/scan.pdf" in vault.visible()


def test_no_act_of_an_agent_hides_another_file(idle_vault):
    vault = idle_vault
    vault.write("Pay.md", "#private ![[logo.png]] ![[later.png]]")
    vault.write("Home.md", prose(2) + "![[logo.png]] ![[photo.png]]")
    vault.write("Old home.md", prose(2))
    for name in ("logo.png", "photo.png"):
        vault.write(name, name)
    vault.share("tag:private")
    with editor(vault) as agent:
        writes.create(agent, ("V", "later.png"), b"a guess")
        moves.move(agent, ("V", "Home.md"), ("V", "Start.md"))
        writes.append(agent, ("V", "Start.md"), b"\n#private\n")
    assert vault.visible() == ["Old home.md", "Public.md", "later.png", "logo.png", "photo.png"]


@pytest.mark.parametrize("is_rule_last", [True, False])
def test_older_copies_are_hidden_but_no_template_and_nothing_of_an_agents(idle_vault, is_rule_last):
    vault, form = idle_vault, prose("form", 8)
    vault.write("Forms/Day.md", form)
    vault.write("Tuesday.md", form + prose("tuesday", 1))
    vault.write("Pay.md", form + secret(1))
    vault.write("Pay 2.md", form + secret(1, 4))
    vault.write("Archive/Gehalt.md", form + secret(1))
    vault.world.grant(AGENT, "V", "reader")
    with editor(vault) as agent:
        writes.create(agent, ("V", "Guess.md"), prose(1).encode() + b"A guess of mine.")
    steps = [lambda: hide(vault.store, "tag:private"), lambda: vault.sh("echo '#private' >> Pay.md")]
    for step in steps[::-1] if is_rule_last else steps:
        step()
        vault.store.notice_outside_edits()
    assert vault.visible() == ["Forms/Day.md", "Guess.md", "Public.md", "Tuesday.md"]


def test_a_stash_or_a_restore_does_not_show_a_note_that_was_just_tagged(vault):
    vault.write("Pay.md", "Pay.\n")
    vault.sh("git init -q && git add . && git commit -qm notes")
    vault.share("tag:private")
    vault.sh("echo '#private' >> Pay.md")
    vault.store.notice_outside_edits()
    for step in (lambda: vault.sh("git stash -q"), lambda: restore(vault.world.owner, ("V", "Pay.md"), 1)):
        step()
        assert health.status(vault.store)["keptHidden"] == ["V/Pay.md"]
        assert vault.visible() == ["Public.md"]
        vault.sh("git stash -q; git stash apply -q")
        assert health.status(vault.store)["keptHidden"] == []
    vault.write("Pay.md", "Pay, for all to see.\n")
    vault.store.notice_outside_edits()
    assert vault.visible() == ["Pay.md", "Public.md"]


def test_rejecting_an_agents_tag_shows_the_note_again(idle_vault):
    idle_vault.share("tag:private")
    with editor(idle_vault) as agent:
        writes.append(agent, ("V", "Public.md"), b"#private\n")
    review.reject(idle_vault.store, everything=True)
    assert idle_vault.visible() == ["Public.md"]


@pytest.mark.parametrize("part", ["", "Work", "Work/Diary"])
def test_a_folder_keeps_its_rules_under_another_name(idle_vault, part):
    vault = idle_vault
    vault.write("Work/Diary/a.md", secret(1) + "![[scan.pdf]]")
    vault.write("Work/scan.pdf", SCAN)
    hide(vault.store, "V/Work/Diary", "V/Work/*.key")
    vault.world.grant(AGENT, "/", "reader")
    roots.remove_root(vault.store, "V")
    roots.add_root(vault.store, "Notes", vault.real / part)
    vault.write("Work/Diary/new.md", secret(2))
    vault.write("Work/new.key", secret(3))
    with vault.world.session(AGENT) as agent:
        assert list(files_of(agent)) == ([] if part else ["Notes/Public.md"])


def test_compressed_or_encrypted_data_is_not_read_for_tags(monkeypatch):
    monkeypatch.setattr(file_labels, "read_labels", lambda *_, **__: pytest.fail("it was read"))
    noise = Bytes(random.Random(0).randbytes(1 << 20))
    assert file_labels.labels_of(None, ("V", "disk.luks"), noise, frozenset({"private"})) == ()
