"""Claude Code, Codex, opencode and Gemini CLI themselves, from `connect` to `disconnect`."""

import json
import re

import pytest

from tests.agents.clients import http_server, mountctl, new_token
from tests.real_clients.drivers import ClaudeCode, Codex, Gemini, Opencode
from tests.real_clients.scripted_model import serving
from tests.real_clients.user import LONG, NOTES, SECRET, as_user, play, printed_line, tool

MOUNT = "/run/sharedosfs/files"
each_client = pytest.mark.parametrize(
    "client", [ClaudeCode(), Codex(), Opencode(), Gemini()], ids=lambda each: each.name
)


def by_mcp():
    found = yield from tool("search", path="/", query="marmot", mode="keyword")
    assert [hit["path"] for hit in found["results"]] == ["V/garden.md"]
    assert (yield from tool("read", path="V/garden.md"))["content"] == NOTES["garden.md"]
    assert "revision" in (yield from tool("edit", path="V/garden.md", old="likes sun", new="likes shade"))
    assert "revision" in (yield from tool("append", path="V/list.md", content="- eggs", line=True))
    assert (yield from tool("read", path="V/diary.md"))["status"] == "denied"
    assert (yield from tool("edit", path="V/Rules/house.md", old="Shoes off", new="Shoes on"))["held"]

    page = yield from tool("read", path="V/long.md")
    refused = yield from tool("replace", path="V/long.md", content=page["content"])
    assert refused["error"]["code"] == "version_conflict"
    seen = page["content"]
    while "next" in page:
        page = yield from tool("read", path="V/long.md", startLine=int(page["next"].rpartition("=")[2]))
        seen += page["content"]
    assert seen == LONG
    assert "revision" in (yield from tool("replace", path="V/long.md", content="Summed up.\n"))


def by_own_tools(client):
    assert "likes shade" in (yield client.read(f"{MOUNT}/V/garden.md"))
    yield client.edit(f"{MOUNT}/V/garden.md", "The rose likes clay.", "The rose likes loam.")
    yield client.write(f"{MOUNT}/Memory/learnt.md", "Roses like loam.\n")
    assert "loam" in (yield from tool("read", path=f"{MOUNT}/V/garden.md", wait_for_previous=True))["content"]
    found = yield client.shell(f"grep -r marmot {MOUNT}/V; sed -i '$a - tea' {MOUNT}/V/list.md")
    assert "lettuce" in found and SECRET not in found
    refused = yield client.read(f"{MOUNT}/V/diary.md")
    assert SECRET not in refused and re.search("not exist|not found|No such file", refused), refused
    assert "Shoes on" in (yield client.read(f"{MOUNT}/V/Rules/house.md"))
    yield client.edit(f"{MOUNT}/V/Rules/house.md", "Bins on Monday.", "Bins on Friday.")


@pytest.fixture(autouse=True)
def _rules(world):
    mountctl(world, "hide", "tag:private")
    mountctl(world, "hold", "V/Rules")


def files_in(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


def held_diff(world, actor):
    changes = json.loads(mountctl(world, "review", "--json", "--diff").stdout)
    (held,) = (change for change in changes if change["state"] == "held")
    assert (held["path"], held["author"]) == ("V/Rules/house.md", actor)
    return "".join(hunk["diff"] for hunk in held["hunks"])


@each_client
@pytest.mark.parametrize("started_in", ["work", "vault"])
def test_connect_launch_and_disconnect(world, client, started_in):
    cwd, actor = world.folder / started_in, f"agent:{client.name}"

    def script():
        yield from by_mcp()
        yield from by_own_tools(client)
        assert SECRET not in (yield client.shell(f"sh -c 'cat {world.plain('V/diary.md')}'"))

    with serving(script()) as model:
        env = client.point_at(model.url, world.folder / "home")
        line = printed_line(mountctl(world, "connect", client.name, "V", "Memory", cwd=cwd).stdout)
        play(world, [*line, "--", *client.headless], cwd, env, model)
    assert f"as {actor}, in V, Memory" in model.prompt and MOUNT in model.prompt
    assert client.name != "codex" or "Be brief." in model.prompt
    assert files_in(world.plain("V")) == NOTES | {
        "garden.md": "The marmot eats the lettuce.\nThe fern likes shade.\nThe rose likes loam.\n",
        "list.md": "- milk\n- eggs\n- tea\n",
        "long.md": "Summed up.\n",
        "Rules": False,
    }
    remembered = {path: text for path, text in files_in(world.plain("Memory")).items() if text}
    assert remembered == {"learnt.md": "Roses like loam.\n"}
    assert files_in(world.folder / "work") == {}
    assert world.stat("V/garden.md").author == actor
    assert "+Shoes on." in (diff := held_diff(world, actor)) and "+Bins on Friday." in diff

    mountctl(world, "disconnect", client.name)
    assert "has no grant" in mountctl(world, "launch", client.name, status=3).stderr


@each_client
def test_it_commits_in_a_worktree_and_is_refused_a_host(world, client):
    home, main, tree = world.folder / "home", world.folder / "work", world.folder / "tree"
    (home / ".gitconfig").write_text(
        "[user]\nname = Ann\nemail = ann@example.org\n[commit]\ngpgsign = true\n"
    )
    first = "git init -q && git commit -q --allow-empty --no-gpg-sign -m first && git worktree add -q ../tree"
    as_user(world, ["sh", "-c", first], main)
    (tree / "src").mkdir()

    def script():
        said = yield client.shell("touch a.txt && git add a.txt && git commit -m second")
        assert "1 file changed" in said, said
        refusal = yield client.shell("curl -s http://refused.test/")
        assert "mountctl requests allow" in refusal or "--allow-host refused.test" in refusal, refusal

    with serving(script()) as model:
        env = client.point_at(model.url, home)
        line = printed_line(mountctl(world, "connect", client.name, "V").stdout)
        play(world, [*line, "--", *client.headless], tree / "src", env, model)
    assert as_user(world, ["git", "log", "-1", "--format=%an %s", "tree"], main).stdout == "Ann second\n"
    asked = json.loads(mountctl(world, "requests", "--json").stdout)
    assert [(each["kind"], each["host"]) for each in asked] == [("host", "refused.test")]


@each_client
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_with_the_written_configuration_and_no_launch(world, client, transport):
    work, actor = world.folder / "work", f"agent:{client.name}"
    world.grant(actor, "V", "editor")
    with http_server(world) as server, serving(by_mcp()) as model:
        env = client.point_at(model.url, world.folder / "home")
        if transport == "http":
            env["SHAREDOSFS_TOKEN"] = new_token(world, actor)
            as_user(world, ["mountctl", "connect", client.name, "--url", server.url, "--write"], work, env)
            line = client.program
        else:
            said = mountctl(world, "connect", client.name, "--write", "--json", cwd=work).stdout
            line = json.loads(said)["run"]
            mountctl(world, "sandbox", actor, "--allow-host", model.url)
        play(world, [*line, *client.headless, *client.without_launch], work, env, model)
    assert "+Shoes on." in held_diff(world, actor)


@each_client
@pytest.mark.parametrize("beside_the_store", [False, True], ids=["elsewhere", "beside"])
def test_over_http(world, client, beside_the_store):
    work, actor = world.folder / "work", "agent:laptop"
    world.grant(actor, "V", "editor")
    token = mountctl(world, "token", "create", actor).stdout
    with http_server(world) as server, serving(by_mcp()) as model:
        env = client.point_at(model.url, world.folder / "home")
        if beside_the_store:
            env["SHAREDOSFS_STORE"] = str(world.store.folder)
        connect = ["mountctl", "connect", client.name, "--url", server.url]
        line = printed_line(as_user(world, connect, work, env, stdin=token).stdout)
        trusting = ["--skip-trust"] if client.name == "gemini" and not beside_the_store else []
        play(world, [*line, "--", *trusting, *client.headless], work, env, model)
    assert "You share notes and memory" in model.prompt and token.strip() not in model.prompt
    assert (world.read("V/list.md"), world.stat("V/list.md").author) == ("- milk\n- eggs\n", actor)
    assert "+Shoes on." in held_diff(world, actor)
    as_user(world, ["mountctl", "disconnect", client.name], work, env)
    kept = [file for file in world.folder.rglob("*") if file.is_file() and not file.is_symlink()]
    assert [file for file in kept if token.strip().encode() in file.read_bytes()] == []
