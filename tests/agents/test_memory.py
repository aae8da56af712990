"""`context` and `compact`."""

import json
import random
import re
import sys
from datetime import date

import pytest

from sharedosfs.agents.memory.compaction import compact
from sharedosfs.agents.memory.context import gather
from sharedosfs.agents.memory.repeats import drop_repeats
from sharedosfs.errors import Conflict, Denied, SharedOSError
from sharedosfs.gateway.ops import writes
from sharedosfs.gateway.ops.digests import Note
from tests.agents.clients import command_line, mountctl

LOGS = ("Memory", "daily")
TODAY = date(2020, 1, 3)


def fill(world):
    world.drop_model()
    world.put("Memory/MEMORY.md", "Prefers tea.\n")
    world.put("Memory/daily/2020-01-01.md", "# 2020-01-01\n- water the fern\n- call Ana\n")
    world.put(
        "Memory/daily/2020-01-02.md", b"\xef\xbb\xbf# 2020-01-02\r\n* water  the fern\r\n- buy soil\r\n"
    )
    world.put("Memory/daily/2020-01-03.md", "- repot\n")
    world.put("Wiki/plants.md", "A fern likes shade.\n")
    return world


@pytest.fixture
def notes(local_world):
    return fill(local_world)


def state(world):
    return world.stat("/").version


def test_context_is_pinned_files_then_logs_then_passages(notes):
    files = json.loads(mountctl(notes, "context", "fern", "--json").stdout)["files"]
    assert [(each["kind"], each["path"], each["revision"]) for each in files] == [
        ("pinned", "Memory/MEMORY.md", 1),
        *(("log", f"Memory/daily/2020-01-0{day}.md", 1) for day in (3, 2, 1)),
        ("passage", "Wiki/plants.md", 1),
    ]
    assert mountctl(notes, "context").stdout.startswith("## Memory/MEMORY.md (revision 1)\nPrefers tea.\n")


@pytest.mark.parametrize("budget", [50, 120, 700, 4000])
def test_context_keeps_to_its_budget_and_a_part_does_not_clear_the_guard(notes, budget):
    notes.put("Memory/MEMORY.md", "".join(f"fact {n} 仓库\n" for n in range(5000)))
    notes.put("Memory/daily/2020-01-04.md", "".join(f"event {n}\n" for n in range(1, 5001)))
    notes.grant("agent:a", "/", "editor")
    session = notes.session("agent:a", guard="strict")
    context = gather(session, "shade", budget)
    assert budget * 2 < len(context.to_text().encode()) <= budget * 4
    for piece in context.pieces:
        if piece.path.endswith("01-04.md"):
            assert piece.text.startswith(f"event {piece.line}\n") and piece.text.endswith("event 5000")
    with pytest.raises(Conflict):
        writes.replace(session, ("Memory", "MEMORY.md"), b"only what I saw")


def test_context_needs_read_and_tells_no_name_that_cannot_be_listed(notes):
    notes.grant("agent:a", "/", "search")
    notes.grant("agent:a", "Memory", "read")
    assert [piece.path for piece in gather(notes.session("agent:a"), "shade").pieces] == ["Memory/MEMORY.md"]
    mountctl(notes, "context", "--as", "agent:stranger", status=3)


def test_compact_drops_repeats_cites_sources_and_deletes_only_when_told(world):
    fill(world)
    done = compact(world.owner, LOGS, TODAY)
    assert world.read(done.digest.path) == (
        "## Memory/daily/2020-01-01.md (revision 1)\n\n### 2020-01-01\n- water the fern\n- call Ana\n\n"
        "## Memory/daily/2020-01-02.md (revision 1)\n\n### 2020-01-02\n- buy soil\n"
    )
    before = state(world)
    assert compact(world.owner, LOGS, TODAY).sources == []
    assert compact(world.owner, LOGS, TODAY, delete=True, dry_run=True).sources
    assert state(world) == before and len(world.names("Memory/daily")) == 4
    said = mountctl(world, "compact", "Memory/daily", "--before", "2020-01-03", "--delete").stdout
    assert "Folded 2 logs" in said
    assert world.names("Memory/daily") == ["2020-01-03.md", "digest.md"]
    assert world.read("Memory/daily/digest.md").count("fern") == 1


def test_dropping_repeats_keeps_what_only_looks_the_same():
    text = "## Ana\n- nuts\n## Bo\n- nuts\n```\nx\n\nx\n```\n|a|\n|-|\n- trip\n  - pack\n- move\n  - pack\n"
    digest = drop_repeats("", [Note(("M", "a"), 1, text)])
    assert [line for line in digest.split("\n")[1:] if line] == [
        line.replace("## ", "#### ") for line in text.split("\n") if line
    ]
    assert drop_repeats(digest, [Note(("M", "b"), 1, text)]) == "## M/b (revision 1)\n"


def test_dropping_repeats_loses_no_line():
    chance = random.Random(7)
    shapes = ["# t{}", "## h{}", "### g{}", "- i{}", "  - n{}", "p{}", "|c{}|", "```", "~~~", "---", ""]
    for _ in range(300):
        texts = [
            "\n".join(chance.choice(shapes).format(chance.randrange(3)) for _ in range(12)) for _ in "abc"
        ]
        digest = drop_repeats("", [Note(("M", "a"), 1, text) for text in texts])
        assert set(re.findall(r"[a-z]\d", "".join(texts))) <= set(re.findall(r"[a-z]\d", digest))


def test_compact_with_a_command(notes):
    done = compact(notes.owner, LOGS, TODAY, command="grep -c fern", into=("Wiki", "2020.md"))
    assert notes.read("Wiki/2020.md") == done.text
    assert done.text == (
        "## Summary of 2020-01-01 to 2020-01-02\n\n2\n\nSources:\n"
        "- Memory/daily/2020-01-01.md (revision 1)\n- Memory/daily/2020-01-02.md (revision 1)\n"
    )


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("echo half; exit 3", "status 3"),
        ("no-such-program", "status 127"),
        ("true", "printed nothing"),
        ("yes", "more than 4 MiB"),
        ("echo half; sleep 60", "did not finish"),
        ("echo half; sleep 60 &", "did not finish"),
    ],
)
def test_a_command_that_fails_or_hangs_changes_nothing(notes, command, said):
    before = state(notes)
    with pytest.raises(SharedOSError, match=said):
        compact(
            notes.owner, LOGS, TODAY, command=command, timeout=0.5 if "sleep" in command else 30, delete=True
        )
    assert state(notes) == before


def test_a_log_that_changes_meanwhile_stops_the_whole_commit(world):
    fill(world)
    meddle = " ".join(command_line(world, "append", "Memory/daily/2020-01-02.md"))
    with pytest.raises(Conflict):
        compact(world.owner, LOGS, TODAY, command=f"echo late | {meddle}; echo summary", delete=True)
    assert world.names("Memory/daily") == [f"2020-01-0{day}.md" for day in (1, 2, 3)]
    assert world.read("Memory/daily/2020-01-02.md").endswith("late\n")


def test_every_requirement_is_decided_before_any_read(notes, tmp_path):
    notes.grant("agent:a", "Memory", "reader,create")
    notes.grant("agent:a", "Memory/daily/2020-01-01.md", "delete")
    before, seen = state(notes), tmp_path / "seen"
    arguments = ("Memory/daily", "--as", "agent:a", "--delete", "--with", f"tee {seen}")
    assert "delete on Memory/daily/2020-01-02.md" in mountctl(notes, "compact", *arguments, status=3).stderr
    assert state(notes) == before and not seen.exists()


def test_neither_tool_reads_or_changes_what_the_actor_could_not(notes, monkeypatch):
    chance = random.Random(3)
    files = [f"Memory/daily/2020-01-0{day}.md" for day in (1, 2)] + ["Memory/MEMORY.md", "Wiki/plants.md"]
    places = ["/", "Memory", "Memory/daily", "Memory/daily/digest.md", *files]
    opened, open_content = [], notes.store.open_content

    def watched(entry):
        # The index reads every file, on no actor's behalf.
        frame = sys._getframe()
        while frame and "sharedosfs/search" not in frame.f_code.co_filename:
            frame = frame.f_back
        opened.extend([] if frame else [entry.path])
        return open_content(entry)

    monkeypatch.setattr(notes.store, "open_content", watched)
    emitted = changed = 0
    for number in range(40):
        for file in files:
            notes.put(file, f"fern {file} {number}\n")
        actor = f"agent:a{number}"
        for place in ["/", *chance.sample(places, 2)]:
            actions = chance.sample(["list", "read", "search", "create", "append", "replace", "delete"], 4)
            hidden = chance.sample(files, chance.randrange(2)) if place == "/" else ()
            notes.grant(actor, place, ",".join(actions), exclude=hidden)
        session = notes.session(actor)
        with notes.store.read() as catalog:
            head = catalog.head()
        opened.clear()
        try:
            shown = gather(session, "fern").pieces
            emitted += len(shown)
            opened += (tuple(piece.path.split("/")) for piece in shown)
            compact(session, LOGS, TODAY, delete=chance.random() < 0.5)
        except Denied:
            pass
        assert all(session.access.at(path).allows("read") for path in opened)
        with notes.store.read() as catalog:
            for change in catalog.changes(head):
                changed += 1
                permissions = session.access.at(change.path)
                assert permissions.allows(change.operation) or (
                    change.operation == "append" and permissions.allows("replace")
                )
    assert emitted > 25 and changed > 10
