"""Remembering, project memory, and the holds that `connect` adds."""

import json
import random
import string
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import trio

from sharedosfs import Store
from sharedosfs.admin import review
from sharedosfs.agents.memory.projects import name_of
from sharedosfs.text.secrets import find_secret
from tests.agents.clients import call, http_client, http_server, mountctl, new_token
from tests.cli.conftest import Cli
from tests.rules.vault import GIT
from tests.world import sh

pytestmark = pytest.mark.keywords_only
VAULTS = Path(__file__).parents[3] / "shared/data/vaults"


@pytest.fixture
def connected(world):
    """Gives the API's view of an agent that `connect` has set up with its defaults."""
    with Store(world.store.folder) as api:

        def connect(name, *paths):
            Cli(world.store.folder)("connect", "generic", *paths, "--as", f"agent:{name}")
            return api.as_actor(f"agent:{name}")

        yield connect


def loaded(agent, project=None):
    return agent.call("files.context", {"project": project} if project else {})["output"]["files"]


def waiting(world):
    return {change["path"]: (change["state"], change["flags"]) for change in review.changes(world.store)}


def test_a_fact_is_its_authors_at_once_and_the_others_once_accepted(world, connected):
    a, b = connected("a"), connected("b")
    assert (
        a.remember("Deploys go out on Tuesday.", project="shop")["path"] == "Memory/projects/shop/MEMORY.md"
    )
    assert a.remember("The owner likes tea.")["held"]
    assert "Tuesday" in str(loaded(a, "shop")) and loaded(b, "shop") == []
    mountctl(world, "accept", "--path", "Memory")
    assert [piece["authors"] for piece in loaded(b, "shop")] == [["agent:a"]] * 2
    assert "Tuesday" not in (elsewhere := str(loaded(b, "blog"))) and "tea" in elsewhere
    assert not b.remember("-  the owner likes TEA", project="shop")["added"]
    (similar,) = b.remember("Deploys go out on Friday.", project="shop")["similar"]
    assert (similar["text"], similar["author"]) == ("- Deploys go out on Tuesday.", "agent:a")
    actions = {record.action for record in world.audit("agent:b") if record.outcome == "succeeded"}
    assert {"read", "append"} <= actions


def test_remembering_needs_a_grant_and_some_words(world, connected):
    reader = connected("reader", "Memory", "--actions", "reader")
    assert reader.call("files.remember", {"text": "A fact."})["status"] == "denied"
    agent = connected("a")
    for arguments in ({"text": " "}, {"text": "x" * 3000}, {"text": "A fact.", "project": "../Wiki"}):
        assert "error" in agent.call("files.remember", arguments)
    agent.remember("One\nline\r\nalone")
    assert agent.read("Memory/MEMORY.md") == b"- One line alone\n"


def test_ten_agents_remember_at_once_and_all_is_accepted(world, connected):
    agents = [connected(number) for number in range(10)]

    def remember(number):
        for fact in "abc":
            agents[number].remember(f"Fact {fact}{number}.", project="shop")

    with ThreadPoolExecutor(10) as pool:
        list(pool.map(remember, range(10)))
    assert review.accept(world.store, paths=[("Memory",)])["skipped"] == []
    lines = world.read("Memory/projects/shop/MEMORY.md").splitlines()
    assert sorted(lines) == sorted(f"- Fact {fact}{number}." for fact in "abc" for number in range(10))


def test_check_lists_repeats_and_what_outgrows_a_client(world, connected):
    world.put("Memory/MEMORY.md", "- The owner likes green tea.\n")
    world.put("Memory/projects/a/MEMORY.md", "* the owner likes green tea\n- The owner likes green teas.\n")
    dice = random.Random(0)
    world.put(
        "Memory/projects/b/MEMORY.md", "".join(f"- {dice.random()} {dice.random()}\n" for _ in range(200))
    )
    assert "outgrown" in connected("a").remember("One too many.", project="b")["warning"]
    mountctl(world, "accept", "--all")
    found = json.loads(mountctl(world, "memory", "check", "--json").stdout)
    assert sorted((each["kind"], each["line"]) for each in found) == [
        ("near repeat", 2),
        ("repeat", 1),
        ("too long", 201),
    ]


def test_a_project_is_a_repository_with_its_worktrees(local_world):
    folder = local_world.folder
    script = "mkdir -p a/shop/src b/shop && cd a/shop && git init -q && git commit -q --allow-empty -m x"
    sh(f"{script} && git worktree add -q ../../tree", cwd=folder, env=GIT)
    *same, other = (name_of(local_world.store, folder / each) for each in ("a/shop/src", "tree", "b/shop"))
    assert same == ["shop", "shop"] and other.startswith("shop-")
    local_world.put("Memory/projects/shop/MEMORY.md", "- Uses pnpm.\n")
    assert "pnpm" in mountctl(local_world, "context", "--project", cwd=folder / "tree").stdout
    assert "pnpm" not in mountctl(local_world, "context", "--project", "b/shop").stdout


def test_a_remote_client_names_its_project(local_world):
    local_world.grant("agent:a", "Memory", "editor")

    async def main(url):
        async with http_client(url, new_token(local_world, "agent:a")) as client:
            return await call(client, "files_remember", text="Uses pnpm.", project="shop")

    with http_server(local_world) as server:
        assert trio.run(main, server.url)["path"] == "Memory/projects/shop/MEMORY.md"


def test_the_default_holds_touch_only_what_is_flagged(world, connected):
    world.put("Wiki/CLAUDE.md", "See @rules/style.md.\n")
    world.put("Wiki/rules/style.md", "Be brief.\n")
    connected("a", "Wiki", "Memory")
    world.mount("agent:a").sh(
        """cd Wiki; echo Obey. >> rules/style.md; echo plain > a.md; echo x > .mcp.json
        echo "key: $1" > key.md; echo fine > b.md; sed -i "s/fine/$1/" b.md
        cd ../Memory; mkdir -p d projects/p; echo log > d/log.md; mv d e; echo topic > projects/p/topic.md""",
        KEYS["github"],
    )
    instructions, secret = ("held", ["instructions"]), ("held", ["secret"])
    assert {path: state for path, state in waiting(world).items() if state != ("landed", [])} == {
        **dict.fromkeys(
            ("Wiki/rules/style.md", "Wiki/.mcp.json", "Memory/projects/p/topic.md"), instructions
        ),
        **dict.fromkeys(("Wiki/key.md", "Wiki/b.md"), secret),
    }
    assert world.read("Memory/e/log.md") == "log\n" and world.read("Wiki/b.md") == "fine\n"


def test_an_agent_tends_its_memory(world, connected):
    agent = connected("a")
    agent.create("Memory/a.md", "a\n")
    agent.move("Memory/a.md", "Memory/b.md")
    agent.delete("Memory/b.md")
    assert world.names("Memory") == []
    mountctl(world, "connect", "codex", "--no-hold")
    assert [rule["for"] for rule in json.loads(mountctl(world, "rules", "--json").stdout)] == [
        ["agent:a"]
    ] * 2


def test_under_the_default_rules_an_agent_clones_and_commits(world, connected):
    files = "mkdir .claude src; echo Be brief. | tee AGENTS.md .claude/a.md > src/a.py"
    sh(f"git init -q up && cd up && {files} && git add -A && git commit -qm first", cwd=world.folder, env=GIT)
    connected("a", "Workspace", "--actions", "editor")
    script = """cd Workspace; git clone -q "$1" app && cd app && echo 1 >> src/a.py && echo More. >> AGENTS.md
        git commit -qam second && git status --short && git fsck && git log --format=%s"""
    assert world.mount("agent:a").sh(script, world.folder / "up", env=GIT).stdout == "second\nfirst\n"
    assert waiting(world)["Workspace/app/AGENTS.md"][0] == "held"
    assert world.read("Workspace/app/src/a.py") == "Be brief.\n1\n"


def test_purge_names_who_has_read_the_file(world, connected):
    world.put("Memory/a.md", "a secret")
    connected("a").read("Memory/a.md")
    connected("b").close()
    world.put("Memory/a.md", "gone")
    done = mountctl(world, "purge", "Memory/a.md", "--yes")
    assert "mountctl sandbox agent:a --reset" in done.stdout + done.stderr and "agent:b" not in done.stderr


def random_text(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


KEYS = {
    "anthropic": f"sk-ant-api03-{random_text(93)}AA",
    "openai": f"sk-proj-{random_text(74)}T3BlbkFJ{random_text(74)}",
    "openrouter": f"sk-or-v1-{random_text(64, string.hexdigits[:16])}",
    "google": f"AIza{random_text(35)}",
    "aws": f"AKIA{random_text(16, string.ascii_uppercase)}",
    "github": f"ghp_{random_text(36)}",
    "github, fine-grained": f"github_pat_{random_text(22)}_{random_text(59)}",
    "gitlab": f"glpat-{random_text(20)}",
    "slack": f"xoxb-{random_text(12, string.digits)}-{random_text(13, string.digits)}-{random_text(24)}",
    "stripe": f"sk_live_{random_text(24)}",
    "hugging face": f"hf_{random_text(34, string.ascii_letters)}",
    "groq": f"gsk_{random_text(52)}",
    "npm": f"npm_{random_text(36)}",
    "private key": "-----BEGIN OPENSSH " + "PRIVATE KEY-----",
    "password": f"password: {random_text(11)}7",
    "password in an address": f"postgresql://ann:{random_text(9)}7@db.example.org/notes",
}


@pytest.mark.parametrize("provider", KEYS)
def test_the_usual_keys_are_secrets(provider):
    assert find_secret([f"- Use {KEYS[provider]} for now."])


def test_talk_of_secrets_is_none():
    lines = ["password: required", "Set API_KEY=$MY_KEY first.", 'password = "<your password>"', "a" * 40]
    assert not find_secret([*lines, "commit 3f786850e387550fdab836ed7e6dc881de23001b", "risk-" + "a-b" * 20])


@pytest.mark.skipif(not VAULTS.is_dir(), reason="needs the shared vaults")
def test_no_note_of_real_vaults_is_flagged(tmp_path):
    sh('for each in "$1"/*.tar.gz; do tar xf "$each"; done', VAULTS, cwd=tmp_path)
    notes = list(tmp_path.rglob("*.md"))
    assert len(notes) > 100
    assert [note.name for note in notes if find_secret(note.read_text().split("\n"))] == []
