"""What a rule keeps from an actor, and from whom, on both engines."""

import os

import pytest

import sharedosfs
from sharedosfs.admin.access import grants, rules
from sharedosfs.admin.access.selectors import read_exclusions
from sharedosfs.admin.audit import disclosures
from sharedosfs.admin.upkeep import indexes, maintenance, roots, store_copy
from sharedosfs.agents.memory import context
from sharedosfs.agents.tools.toolbox import Toolbox
from sharedosfs.errors import Denied, Hidden, InvalidInput, NotFound, NotPermitted
from sharedosfs.gateway.history import feed, restore, revisions, snapshots, undo
from sharedosfs.gateway.ops import grep, moves, reads, searches, writes
from sharedosfs.policy.addresses import parse_address
from sharedosfs.policy.paths import parse_path
from sharedosfs.policy.rules import RuleKind
from sharedosfs.store.store import Store
from tests.rules.vault import AGENT, GIT, SECRET, files_of, hide, past_of, prose, secret
from tests.world import World, fails, sh

NOTE = ("Wiki", "a.md")


@pytest.fixture
def agent(world):
    """It may do anything in Wiki, where notes tagged #private are hidden."""
    world.drop_model()
    world.grant(AGENT, "Wiki", "*")
    hide(world.store, "tag:private")
    with world.session(AGENT) as session:
        yield session


def test_a_rule_takes_effect_on_open_files_and_cached_names(world):
    for name in ("a.md", "b.md"):
        world.put(f"Wiki/{name}", f"{name} #health\n" if name == "a.md" else "b\n")
    mount = world.agent("a", "Wiki", "editor")
    with open(mount / "Wiki/a.md", "rb", 0) as first, open(mount / "Wiki/b.md", "rb", 0) as second:
        assert first.read(1) + second.read(1) == b"ab"
        (added,) = hide(world.store, "tag:health")
        with fails("EACCES"):
            first.read()
        world.put("Wiki/b.md", "b #health\n")
        assert not os.path.exists(mount / "Wiki/b.md")
        with fails("EACCES"):
            second.read()
    assert os.listdir(mount / "Wiki") == []
    world.store.engine.peers.tell_grants()  # Returns once the kernel has dropped the names.
    with fails("ENOENT"):
        os.stat(mount / "Wiki/b.md")
    rules.remove_rule(world.store, added.rule.id)
    assert mount.sh("cat Wiki/*").stdout == "a.md #health\nb #health\n"


def test_for_passes_on_and_unless_does_not(world):
    world.put("Wiki/for.md", "one")
    world.put("Wiki/unless.md", "two")
    lead = world.grant("agent:lead", "Wiki", "reader", delegable=1)
    grants.delegate(world.store, lead, parse_address("agent:aide"), ("Wiki",), ("list", "read"))
    world.grant("human:guest", "Wiki", "reader")
    hide(world.store, "Wiki/for.md", only=["agent:lead"])
    hide(world.store, "Wiki/unless.md", unless=["agent:lead"])
    found = {}
    for actor in ("agent:lead", "agent:aide", "human:guest", "human:owner"):
        with world.session(actor) as session:
            found[actor] = [path.removeprefix("Wiki/") for path in files_of(session)]
    assert found == {
        "agent:lead": ["unless.md"],
        "agent:aide": [],
        "human:guest": ["for.md"],
        "human:owner": ["for.md", "unless.md"],
    }


def test_the_past_of_a_note_whose_tag_comes_and_goes(world, agent):
    world.put("Wiki/old.md", "first\n")
    moves.move(world.owner, ("Wiki", "old.md"), NOTE)
    world.put("Wiki/a.md", f"#private {SECRET}\n")
    snapshots.create(world.owner, ("Wiki",), "tagged")
    assert (past_of(agent), feed.changes(agent, ())) == ({}, [])
    with pytest.raises(NotFound):
        revisions.log(agent, ("Wiki", "old.md"))
    world.put("Wiki/a.md", "shared again\n")
    assert past_of(agent) == {
        "Wiki/old.md@1": b"first\n",
        "Wiki/a.md@1": b"first\n",
        "Wiki/a.md@3": b"shared again\n",
    }
    for attempt in (revisions.diff, lambda *where: restore.restore(*where, 2)):
        with pytest.raises(NotFound):
            attempt(agent, NOTE)
    assert list(snapshots.restore(agent, ("Wiki",), "tagged").skipped) == ["Wiki/a.md"]
    assert list(undo.undo(agent, "human:owner", 0, NOTE, dry_run=True).restored) == []


def test_a_new_rule_covers_deleted_notes_and_old_revisions(world):
    world.put("Wiki/gone.md", "before the tag\n")
    world.put("Wiki/gone.md", "#private\n")
    writes.delete(world.owner, ("Wiki", "gone.md"))
    world.put("Wiki/a.md", "#private\n")
    world.put("Wiki/a.md", "public\n")
    world.grant(AGENT, "Wiki", "*")
    assert hide(world.store, "tag:private")[0].files == 0
    with world.session(AGENT) as agent:
        assert past_of(agent) == {"Wiki/a.md@2": b"public\n"}


def test_an_agent_cannot_touch_a_hidden_note(world, agent):
    world.put("Wiki/a.md", "public at first\n")
    snapshots.create(agent, ("Wiki",), "early")
    writes.create(agent, ("Wiki", "mine", "a.md"), b"mine\n")
    writes.append(agent, NOTE, b"more\n")
    world.put("Wiki/a.md", "#private\n")
    world.put("Wiki/gone/a.md", "#private\n")
    writes.delete(world.owner, ("Wiki", "gone"), recursive=True)
    for attempt in (
        lambda: writes.create(agent, NOTE, b"x"),
        lambda: writes.create(agent, ("Wiki", "A.MD~"), b"x"),
        lambda: moves.move(agent, ("Wiki", "mine", "a.md"), NOTE, overwrite=True),
        lambda: moves.move(agent, ("Wiki", "mine"), ("Wiki", "gone")),
        lambda: restore.restore(agent, NOTE, 1),
        lambda: writes.make_link(agent, ("Wiki", "link"), "."),
    ):
        with pytest.raises((Denied, NotPermitted)):
            attempt()
    assert snapshots.restore(agent, ("Wiki",), "early") == ([], ["Wiki/mine", "Wiki/mine/a.md"], {})
    assert undo.undo(agent, AGENT, 0).skipped == {}
    assert world.read("Wiki/a.md") == "#private\n"


@pytest.mark.parametrize("selector", ["tag:private", "*.key.md", "Wiki/d/e/a.key.md"])
def test_a_folder_moves_only_if_nothing_in_it_is_hidden_now(world, selector):
    world.grant(AGENT, "Wiki", "*")
    hide(world.store, selector)
    world.put("Wiki/d/e/a.key.md", "#private\n")
    with world.session(AGENT) as agent:
        attempts = [
            lambda: snapshots.create(agent, ("Wiki", "d")),
            lambda: moves.move(agent, ("Wiki", "d"), ("Wiki", "f")),
            lambda: writes.delete(
                agent, ("Wiki", "f" if world.names("Wiki") == ["f"] else "d"), recursive=True
            ),
        ]
        for attempt in attempts:
            with pytest.raises(Denied):
                attempt()
        writes.delete(world.owner, parse_path("Wiki/d/e/a.key.md"))
        for attempt in attempts:
            attempt()
    assert world.names("Wiki") == []


def test_a_pattern_for_folders(world):
    world.grant(AGENT, "Wiki", "*")
    hide(world.store, "Wiki/**/drafts/")
    world.put("Wiki/a/Drafts/one.md", "one")
    world.put("Wiki/b/drafts", "a file")
    with world.session(AGENT) as agent:
        assert (list(files_of(agent)), reads.list_folder(agent, ("Wiki", "a"))) == (["Wiki/b/drafts"], [])
        with pytest.raises(Denied):
            writes.make_folder(agent, ("Wiki", "drafts"))


def test_an_agent_that_writes_the_tag_is_told(world, agent):
    answer = Toolbox(agent).call("files.create", {"path": ["Wiki", "a.md"], "content": "#private\n"})
    assert answer["output"]["hidden"] is True
    assert not writes.create(agent, ("Wiki", "b.md"), b"one\n").hidden
    mount = world.mount(AGENT)
    mount.sh("echo one > Wiki/c.md; echo one > Wiki/d.md; cat Wiki/b.md")
    mount.sh("sed -i 's/$/ #private/' Wiki/b.md; echo '#private' >> Wiki/c.md; echo '#private' > Wiki/d.md")
    assert (os.listdir(mount / "Wiki"), world.names("Wiki")) == ([], ["a.md", "b.md", "c.md", "d.md"])
    assert all(f"Wiki/{name}.md was saved" in mount.errors() for name in "bcd")
    assert "a.md" not in mount.errors()


def test_search_grep_links_and_context_leave_hidden_notes_out_and_log_what_they_show(world, agent):
    world.put("Wiki/a.md", "The marmot. [[b]]\n")
    world.put("Wiki/b.md", "The marmot's pay. [[a]] #private\n")
    world.put("Wiki/c.md", "Nothing.\n")
    assert [hit["path"] for hit in searches.search(agent, (), "marmot").results] == ["Wiki/a.md"]
    assert [match["path"] for match in grep.grep(agent, (), "marmot").matches] == ["Wiki/a.md"]
    links = searches.links(agent, NOTE)
    assert (links.incoming, links.outgoing[0]["path"]) == ([], None)
    assert [piece.path for piece in context.gather(agent, "marmot").pieces] == ["Wiki/a.md"]
    moves.move(agent, ("Wiki", "c.md"), ("Wiki", "d.md"))
    reads.read(agent, NOTE)
    agent.flush()
    (item,) = disclosures.seen(world.store, actor=agent.actor)
    assert (item["path"], item["how"], item["count"]) == (
        "Wiki/a.md",
        ["read", "search", "grep", "context"],
        4,
    )


def test_a_limited_grant_is_not_used_for_free_beside_one_with_an_exclusion(world):
    world.put("Wiki/a.md", "marmot #private")
    exclude = read_exclusions(world.store, ["tag:private"])
    grants.issue(world.store, parse_address(AGENT), ("Wiki",), ("grep",), exclude=exclude)
    world.grant(AGENT, "Wiki", "grep", max_uses=1)
    with world.session(AGENT) as agent:
        assert sum(len(grep.grep(agent, ("Wiki",), "marmot").matches) for _ in range(3)) <= 1


@pytest.mark.plain_folders
def test_git_stays_hidden_after_the_tag_has_gone(world, agent):
    script = "git init -q; echo '#private' > a.md; git add .; git commit -qm marmot"
    sh(
        f"mkdir r s; cd r; {script}; cd ../s; {script.replace('#private', 'open')}",
        cwd=world.plain("Wiki"),
        env=GIT,
    )
    world.store.notice_outside_edits()
    world.put("Wiki/r/a.md", "public")
    for repository in ("r", "s"):
        world.grant(agent.author, f"Wiki/{repository}/.git", "reader")
    indexes.update(world.store, wait=True)
    indexes.stop(world.store)
    assert [each["repository"] for each in searches.commits(agent, (), "marmot").results] == ["Wiki/s"]
    with pytest.raises(Hidden):
        reads.read(agent, parse_path("Wiki/r/.git/HEAD"))


def test_notes_without_history(world, agent):
    mount = world.mount()
    mount.sh("mkdir Wiki/node_modules; cd $_; echo '#private' | tee a.md c; echo b > b.md")
    assert sorted(files_of(agent)) == ["Wiki/node_modules/b.md", "Wiki/node_modules/c"]
    mount.sh("cd Wiki/node_modules; echo '#private' >> b.md; mv c c.md")
    assert files_of(agent) == {}


def test_rules_and_marks_survive_gc_and_a_backup(world, agent, tmp_path):
    world.put("Wiki/a.md", secret("a") + "#private\n")
    world.put("Wiki/copy.md", secret("a"))
    world.put("Wiki/public.md", prose("public"))
    maintenance.gc(world.store, keep_days=0)
    store_copy.copy(world.store, tmp_path / "backup")
    with World(tmp_path, Store.open(tmp_path / "backup")) as restored, restored.session(AGENT) as session:
        restored.put("Wiki/another.md", secret("a"))
        assert list(files_of(session)) == ["Wiki/public.md"]


def test_the_python_api(world):
    world.put("Wiki/a.md", "#private")
    world.put("Wiki/b.key", "key")
    world.put("Wiki/c.md", "public")
    with sharedosfs.Store(world.store.folder) as store:
        (rule,) = store.hide("tag:private", unless=["agent:doctor"])
        grant = store.grant(AGENT, "Wiki", "reader", exclude=["*.key"])
        actor = store.as_actor(AGENT)
        assert [info.path for info in actor.list("Wiki")] == ["Wiki/c.md"]
        assert [(each["id"], each["selector"]) for each in store.rules()] == [(rule, "tag:private")]
        store.remove_rule(rule)
        assert len(actor.list("Wiki")) == 2
        with pytest.warns(UserWarning, match="opens Wiki/b.key"):
            store.grant(AGENT, "Wiki", ["list", "read"])
        store.revoke(grant)
        assert [each["state"] for each in store.grants(AGENT)] == ["revoked", "live"]
        store.revoke(actor=AGENT)
        with pytest.raises(Denied):
            actor.list("Wiki")
        for terms in ({"max_uses": 0}, {"expires": "2h"}, {"exclude": "tag:"}, {"delegable": -1}):
            with pytest.raises(sharedosfs.InvalidInput):
                store.grant(AGENT, "Wiki", "read", **terms)


def test_roots_on_a_database_change_for_every_machine(tmp_path):
    with (
        World.on("postgres", tmp_path) as world,
        Store.create(tmp_path / "b", engine=world.store.settings.engine) as other,
    ):
        roots.add_root(other, "Papers", None)
        world.put("Papers/a.md", "kept")
        roots.remove_root(other, "Papers")
        with pytest.raises(Hidden):
            world.read("Papers/a.md")
        roots.add_root(world.store, "Papers", None, "memory")
        assert world.read("Papers/a.md") == "kept"


def test_a_tag_that_arrives_in_pieces(world, agent):
    world.put("Wiki/a.md", "A log.\n" * 500)
    for piece in ("One more line.\n", "Été ", "#", "pri", "vat"):
        writes.append(world.owner, NOTE, piece.encode())
        assert list(files_of(agent)) == ["Wiki/a.md"]
    writes.append(world.owner, NOTE, b"e")
    assert files_of(agent) == {}


def test_a_rule_takes_a_real_path_and_refuses_a_mistyped_one(idle_vault, monkeypatch):
    vault = idle_vault
    vault.write("Diary/2031-03-04.md", "a")
    monkeypatch.setenv("HOME", str(vault.real.parent))
    for typed in ("~/V/Diary", f"{vault.real}/Diary/", "/V/Diary"):
        assert str(hide(vault.store, typed)[0].rule.selector) == "V/Diary"
    for typed, message in {
        "~/backup": "is in no root",
        "/etc/passwd": "is in no root",
        "Notes/Diary": "did you mean V/Diary",
        "Diary/2031-03-04.md": "did you mean V/Diary/2031-03-04.md",
        "Diary/*.md": "starts at no root",
        "V/Dairy": "did you mean V/Diary",
        "V/Public": "did you mean V/Public.md",
        "a" * 257: "at most 256 characters",
    }.items():
        with pytest.raises(InvalidInput, match=message):
            hide(vault.store, typed)
    hide(vault.store, "V/Diary/2031-03-05.md", "V/Taxes", "Dairy", "**/drafts/")
    rules.add_rules(vault.store, RuleKind.HIDE, ["V/Dairy"], force=True)
    assert len(rules.idle_rules(vault.store)) == len(rules.list_rules(vault.store)) - 1 == 5
