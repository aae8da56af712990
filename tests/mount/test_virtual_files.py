import json
import os
from contextlib import ExitStack

import pytest

from tests.world import eventually, fails


@pytest.fixture
def scout(world):
    world.put("Memory/code.md", "# Code\nsee lib/io.py and [[trees]]\nOPS-417\n")
    world.put("Memory/trees.md", "oak\n")
    return world.agent("scout", "Memory", "editor")


def test_an_appended_line_is_in_the_very_next_search(scout):
    for word in ("walrus", "heron", "otter"):
        answer = json.loads(
            scout.sh("echo the $1 came by >> Memory/trees.md; cat Memory/.search/$1.json", word).stdout
        )
        assert answer["results"][0]["path"] == "Memory/trees.md"
        assert word in answer["results"][0]["snippet"]
    assert answer["results"][0]["revision"] == 4


def test_a_query_can_be_written_as_text_or_json(world, scout):
    ask = 'printf "$2" > "Memory/$1/q" && cat "Memory/$1/q"'
    assert scout.sh(ask, ".search", "lib/io.py\\r\\n").stdout.startswith("Memory/code.md:")
    answer = json.loads(
        scout.sh(ask, ".search", '\ufeff{"query": "oak", "limit": 1, "mode": "keyword"}').stdout
    )
    assert (answer["mode"], [result["path"] for result in answer["results"]]) == (
        "keyword",
        ["Memory/trees.md"],
    )
    assert "OPS-417" in scout.sh(ask, ".grep", '{"pattern": "OPS-[0-9]+", "mode": "regex"}').stdout
    for bad in (
        '{"query": 1}',
        '{"limit": 3}',
        '{"query": "a", "limit": 101}',
        '{"query": "a", "colour": "red"}',
    ):
        assert "Invalid argument" in scout.sh(ask, ".search", bad, check=False).stderr
    assert "bad field 'colour'" in scout.errors()
    assert os.listdir(world.mount("agent:scout") / "Memory/.search") == []


def test_links(scout):
    assert "Memory/code.md" in (scout / "Memory/.links/trees.md").read_text()


def test_only_the_guide_is_listed(scout):
    assert scout.sh("find . | sort").stdout.split() == [
        ".",
        "./.sharedos",
        *(f"./.sharedos/{name}" for name in ("README", "errors", "request", "review", "status", "whoami")),
        "./Memory",
        "./Memory/code.md",
        "./Memory/trees.md",
    ]
    assert "Memory and below: list,stat,read" in (scout / ".sharedos/whoami").read_text()


def test_an_open_answer_ends_with_its_grant(world):
    world.put("Wiki/a.md", "oak\n")
    grant = world.grant("agent:scout", "Wiki", "grep")
    with (world.mount("agent:scout") / "Wiki/.grep/oak").open() as answer:
        world.revoke(grant)
        with fails("EACCES"):
            answer.read()


def test_limits_on_query_files(scout):
    with fails("EFBIG"):
        (scout / "Memory/.search/q").write_bytes(b"x" * 70_000)
    with ExitStack() as files:
        for _ in range(256):
            files.enter_context((scout / ".sharedos/README").open())
        with fails("EMFILE"):
            (scout / "Memory/.grep/oak").open()


@pytest.mark.parametrize("name", [".search/word{}", ".grep/word{}", ".expect/{}"])
def test_the_kernel_is_told_to_forget_old_queries(scout, name):
    """It would keep each name, and the mount an inode for it, until memory ran short."""
    with ExitStack() as stack:

        def watch(path):
            descriptor = os.open(scout / f"Memory/{path}", os.O_PATH)
            stack.callback(os.close, descriptor)
            return lambda: os.readlink(f"/proc/self/fd/{descriptor}").endswith(" (deleted)")

        is_folder_gone, is_first_gone = watch(".links"), watch(name.format(0))
        for number in range(1, 600):
            (scout / f"Memory/{name.format(number)}").stat()
        eventually(is_first_gone)
        assert not is_folder_gone()
    assert (scout / f"Memory/{name.format(0)}").exists()


def test_a_query_that_was_meant_as_json_and_is_not_names_the_json(scout):
    ask = 'printf %s "$1" > Memory/.search/q && cat Memory/.search/q'
    for broken in ('{"query": "oak", "limit": 1,}', "{'query': 'oak'}", '{"query": "oak"'):
        assert "Invalid argument" in scout.sh(ask, broken, check=False).stderr
    assert scout.errors().count("not valid JSON") == 3
    assert scout.sh(ask, "{oak}").stdout.startswith("Memory/trees.md:")
