"""Guessing that a file is a copy: when it must, when it must not, and taking a guess back."""

import random

import pytest

from sharedosfs.admin.access import rules
from sharedosfs.admin.upkeep import maintenance
from sharedosfs.errors import InvalidInput
from sharedosfs.gateway.ops import moves, writes
from sharedosfs.store.hiding import sketches
from sharedosfs.store.local.scan import Scan
from tests.rules.vault import AGENT, files_of, hide, prose, secret

TEMPLATE = "---\ntype: day\ntags: [{tag}]\n---\n# {day}\n\n" + prose("template", 12) + "\n## Notes\n{own}"


def day(number, *, private, lines=1):
    own = secret(number, lines) if private else prose(number, lines)
    return TEMPLATE.format(tag="private" if private else "day", day=f"2031-01-{number:02}", own=own)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("at_once", [False, True])
def test_notes_from_one_template_cause_no_wrong_guess(idle_vault, seed, at_once):
    vault, rng, public = idle_vault, random.Random(seed), ["Public.md", "Template.md"]
    vault.write("Template.md", TEMPLATE)
    vault.share("tag:private")
    for number in range(1, 29):
        private = rng.random() < 0.4
        text, name = day(number, private=private, lines=rng.choice([0, 1, 1, 8])), f"{number}.md"
        vault.write(name, text) if number % 3 else vault.world.put(f"V/{name}", text)
        public += [] if private else [name]
        if not at_once:
            vault.store.notice_outside_edits()
    assert vault.visible() == sorted(public)
    vault.write("hidden.md", text := day(30, private=True))
    vault.store.notice_outside_edits()
    vault.write("copy.md", text.replace("private", "day"))
    assert (vault.leaks(), vault.reasons()["copy.md"]) == ([], "likeness")


def test_a_template_that_only_hidden_notes_hold(idle_vault):
    idle_vault.share("tag:private")
    for number in range(1, 7):
        idle_vault.write(f"{number}.md", day(number, private=number < 3))
    assert idle_vault.visible() == ["3.md", "4.md", "5.md", "6.md", "Public.md"]


def test_empty_files_and_quotations_are_no_copies(idle_vault):
    vault = idle_vault
    vault.write("Diary/empty.md", "")
    vault.write("Diary/a.md", text := prose("a", 20))
    vault.share("V/Diary")
    vault.write("empty.md", "")
    vault.write("quoting.md", prose("own", 10) + text.splitlines()[0])
    assert vault.visible() == ["Public.md", "empty.md", "quoting.md"]


def test_an_agents_writes_are_never_compared(world):
    world.put("Wiki/Diary/a.md", secret("a"))
    world.grant(AGENT, "Wiki", "editor")
    hide(world.store, "Wiki/Diary")
    with world.session(AGENT) as agent:
        writes.create(agent, ("Wiki", "guess.md"), secret("a").encode())
        moves.move(agent, ("Wiki", "guess.md"), ("Wiki", "moved.md"))
        moves.move(world.owner, ("Wiki", "moved.md"), ("Wiki", "again.md"))
        world.put("Wiki/again.md", secret("a") + "Seen.\n")
        assert list(files_of(agent)) == ["Wiki/again.md"]


def test_a_likeness_binds_the_actors_of_its_rule_and_ends_with_it(world):
    world.put("Wiki/Diary/a.md", secret("a"))
    for actor in (AGENT, "agent:b"):
        world.grant(actor, "Wiki", "reader")
    (added,) = hide(world.store, "Wiki/Diary", only=[AGENT])
    world.put("Wiki/copy.md", secret("a"))
    with world.session(AGENT) as bound, world.session("agent:b") as free:
        assert (list(files_of(bound)), len(files_of(free))) == ([], 2)
        rules.remove_rule(world.store, added.rule.id)
        assert len(files_of(bound)) == 2


def test_copies_that_exist_already_are_hidden_and_named(idle_vault):
    vault = idle_vault
    for name in ("Pay.md", "Pay.md.bak", "sedAb12Cd", ".trash/Pay.md", "Pay copy.md", "Pay 2.md"):
        vault.write(name, prose("pay"))
    vault.world.grant(AGENT, "V", "reader")
    (added,) = hide(vault.store, "V/Pay.md")
    assert vault.visible() == ["Public.md"]
    assert {"V/Pay 2.md is hidden too: it has the text of V/Pay.md"} < set(added.notes)
    assert added.notes[-1] == "also hidden, since they may hold copies: V/.trash"


def test_unhide_overrules_guesses_for_good(idle_vault):
    vault = idle_vault
    vault.write("Pay.md", prose("pay"))
    vault.share("V/Pay.md")
    vault.write("Like.md", prose("pay"))
    vault.write("Pay.md.old", prose("other"))
    assert vault.reasons() == {"Pay.md": "path", "Like.md": "likeness", "Pay.md.old": "copy name"}
    for name in ("Like.md", "Pay.md.old"):
        assert rules.unhide(vault.store, ("V", name)) == [("V", name)]
    vault.sh("sed -i '1s/^/Now /' Like.md Pay.md.old; mv Like.md Liked.md")
    assert vault.visible() == ["Liked.md", "Pay.md.old", "Public.md"]
    with pytest.raises(InvalidInput, match="not hidden by a guess"):
        rules.unhide(vault.store, ("V", "Pay.md"))


def test_a_note_that_has_been_shared_stays_so_beside_its_hidden_backup(idle_vault):
    vault = idle_vault
    vault.write("a.md", prose("a") + "#private\n")
    vault.share("tag:private")
    for step, name in (
        ("sed -i.bak /private/d a.md", "a.md"),
        ("sed 1s/^/So/ a.md > b.md; rm a.md", "b.md"),
        ("cp b.md c.md; rm b.md", "c.md"),
    ):
        vault.sh(step)
        assert vault.visible() == ["Public.md", name]


def test_a_name_is_free_again_for_another_note_but_its_past_is_not(idle_vault):
    vault = idle_vault
    vault.write("Diary/a.md", secret("a"))
    vault.share("V/Diary")
    for step in ("cp Diary/a.md Untitled.md", "rm Untitled.md", "echo a shopping list > Untitled.md"):
        vault.sh(step)
        assert vault.leaks() == []
    assert vault.visible() == ["Public.md", "Untitled.md"]


def test_a_copy_is_known_after_gc_but_purge_leaves_no_fingerprint(idle_vault):
    vault = idle_vault
    for name in ("long", "purged"):
        vault.write(f"Diary/{name}.md", secret(name, 200))
    vault.share("V/Diary")
    vault.sh("mv Diary ..")
    maintenance.purge(vault.store, ("V", "Diary", "purged.md"))
    maintenance.gc(vault.store, keep_days=0)
    vault.sh("cp ../Diary/long.md back.md")
    assert vault.leaks() == []
    with vault.store.read() as catalog:
        assert "purged.md" not in {s.path[-1] for s in sketches.all_sketches(catalog.reader, sketches.HIDDEN)}


def test_an_outside_save_by_rename_costs_one_file_and_large_files_are_read_unlocked(idle_vault, monkeypatch):
    vault, engine = idle_vault, idle_vault.store.engine
    vault.write("Diary/a.md", secret("a"))
    vault.share("V/Diary", by="exclusion")
    listed, held = [], []
    real_list, real_read = Scan._list, engine.tree._outside._read_file
    monkeypatch.setattr(Scan, "_list", lambda *both: listed.append(engine._lock._depth) or real_list(*both))
    monkeypatch.setattr(
        engine.tree._outside, "_read_file", lambda *both: held.append(engine._lock._depth) or real_read(*both)
    )
    vault.sh("head -c 3000000 /dev/urandom > ../large && mv ../large Public.md")
    with vault.store.transaction("human:owner", ("V", "Public.md")) as transaction:
        assert transaction.entry(("V", "Public.md")).size == 3_000_000
    assert (listed, held) == ([], [0])
    vault.write("new.md", "new")
    assert vault.store.notice_outside_edits(("V", "new.md"), 0)
    assert set(listed) == {0}
