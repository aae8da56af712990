"""Only the owner gets in: not a command under `run`, another user, another port's page or a foreign site."""

import json
import os
import shutil
import socket
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from sharedosfs.console.server import _SCREENS
from sharedosfs.fuse.process.kernel import missing_requirements
from tests.agents.clients import mountctl
from tests.console.rig import FOREIGN_HOST, Console, OtherSite
from tests.review.desk import Desk
from tests.world import World, eventually, require, sh

pytestmark = pytest.mark.plain_folders
READS = [path for screen in _SCREENS for path in (*screen.pages, *screen.parts)]
ACTIONS = [path for screen in _SCREENS for path in screen.actions]


def has_strict_policy(headers):
    policy = headers["content-security-policy"]
    return "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_without_a_session_no_route_tells_or_changes_anything(desk, console):
    desk.a.create("Wiki/walrus.md", "x\n")
    change = desk.only()
    console.sign_in()
    ours, query = {"Origin": console.origin}, f"?id={change['id']}&path=Wiki&actor=agent:a"
    session = {"Authorization": f"Bearer {console.session}"}
    outsiders = [
        ours,
        ours | {"Cookie": f"session={console.session}"},
        ours | {"Authorization": f"Bearer {console.secret}"},
        ours
        | {"Authorization": f"Bearer {mountctl(desk.world, 'token', 'create', 'agent:a').stdout.strip()}"},
        session | {"Origin": "http://127.0.0.1:1"},
        session | {"Origin": "null"},
        session | ours | {"Host": f"{FOREIGN_HOST}:{urlsplit(console.origin).port}"},
    ]
    empty_page = console.request("GET", "/").text
    for headers in outsiders:
        for method, paths in {"GET": READS, "POST": [*ACTIONS, "/session"], "OPTIONS": ["/"]}.items():
            for path in paths:
                answer = console.request(method, path + query, **headers)
                assert answer.status in (401, 403) or answer.text == empty_page, (path, headers)
                assert (
                    has_strict_policy(answer.headers) and "access-control-allow-origin" not in answer.headers
                )
    assert "walrus" not in empty_page and desk.only() == change
    assert console.post("/session/end").status == 204 and console.get("/").status == 401


def test_no_get_changes_anything_and_every_answer_has_the_policy(desk, console):
    desk.a.create("Wiki/a.md", "x\n")

    def state():
        return desk.changes(), desk.tree(), desk.api.rules(), desk.api.grants()

    before = state()
    fields = {"id": before[0][0]["id"], "path": "Wiki/a.md", "actor": "agent:a", "revision": 1}
    console.sign_in()
    answers = {path: console.get(path, **fields) for path in (*READS, *ACTIONS, "/none", "/session/end")}
    assert {answers[path].status for path in ACTIONS} == {405}
    assert all(has_strict_policy(each.headers) for each in answers.values())
    assert {path: each.text for path, each in answers.items() if each.status >= 500} == {}
    assert state() == before and console.get("/").status == 200
    with socket.create_connection(("127.0.0.1", urlsplit(console.origin).port), 30) as raw:
        raw.sendall(b"not http\r\n\r\n")
        assert b"content-security-policy: default-src 'none'" in raw.recv(4096)


@pytest.mark.parametrize("host", ["127.0.0.1", FOREIGN_HOST])
def test_another_page_in_the_owners_browser_can_neither_read_nor_decide(desk, console, browser, host):
    desk.a.create("Wiki/walrus.md", "x\n")
    change = desk.only()
    attempts = """
        const [origin, id] = arguments, accept = `${origin}/review/accept?id=${id}`;
        const read = (address, options) => fetch(address, {credentials: "include", ...options})
          .then(answer => answer.text()).catch(() => "");
        const frame = document.body.appendChild(document.createElement("iframe"));
        frame.contentWindow.name = "frame";
        const form = document.body.appendChild(document.createElement("form"));
        Object.assign(form, {method: "post", action: accept, target: "frame"});
        await new Promise(loaded => { frame.onload = loaded; form.submit(); });
        return [
          await read(`${origin}/review/pulse`), await read(origin), await read(accept, {method: "POST"}),
          await read(accept, {method: "POST", mode: "no-cors"}), document.cookie, localStorage.session ?? "",
        ].join("");"""
    browser.open(console.address)
    browser.find("main", "walrus")
    session = browser.run("return localStorage.session")
    assert "secret" not in browser.driver.current_url
    with OtherSite() as site:
        browser.open(site.origin.replace("127.0.0.1", host))
        assert browser.run(f"return (async () => {{ {attempts} }})()", console.origin, change["id"]) == ""
        assert site.requests and not any(session in each for each in site.requests)
    # A site can make its own name lead here.
    browser.driver.get(console.origin.replace("127.0.0.1", FOREIGN_HOST))
    assert "answers only at" in browser.texts("body")[0]
    assert desk.only() == change
    browser.complaints()


def test_the_secret_is_kept_from_other_users_and_from_the_sandbox():
    require(shutil.which("bwrap") and not missing_requirements(), "needs bubblewrap and FUSE")
    # Outside /tmp, which a sandbox hides whatever else it does.
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as name,
        World.on("local", Path(name)) as world,
        Desk(world),
    ):
        world.drop_model()
        work, opener = world.folder / "work", world.folder / "browser"
        work.mkdir()
        opener.write_text('#!/bin/sh\nprintf %s "$*" > "$0.tmp" && mv "$0.tmp" "$0.arguments"\n')
        opener.chmod(0o755)
        with Console(world.store.folder, "--port", "0", env={"BROWSER": str(opener)}) as console:
            eventually(opener.with_suffix(".arguments").exists)
            launcher = Path(urlsplit(opener.with_suffix(".arguments").read_text()).path)
            assert console.secret in launcher.read_text() and stat.S_IMODE(launcher.stat().st_mode) == 0o600
            for command_line in Path("/proc").glob("[0-9]*/cmdline"):
                with suppress(OSError):
                    assert console.secret.encode() not in command_line.read_bytes()
            if os.geteuid() == 0:
                world.folder.chmod(0o755)
                stranger = sh(
                    'setpriv --reuid=65534 --regid=65534 --clear-groups cat "$1"', launcher, check=False
                )
                assert "Permission denied" in stranger.stderr

            profiles = [world.folder / "home" / each for each in (".config/chromium", ".mozilla/firefox")]
            for profile in profiles:
                profile.mkdir(parents=True)
                (profile / "storage").write_text(console.secret)
            script = f"""if True:
                import json, os, socket, sys
                reached = socket.socket().connect_ex(("127.0.0.1", {console.host.rpartition(":")[2]})) == 0
                print(json.dumps([reached, *map(os.path.exists, sys.argv[1:])]))"""
            places = [launcher, f"/proc/{console.process.pid}", *(each / "storage" for each in profiles)]
            inside = mountctl(
                world, "run", "--as", "agent:a", "--", sys.executable, "-c", script, *places, cwd=work
            )
            assert json.loads(inside.stdout) == [False] * 5

            console.sign_in()
            assert not launcher.exists()
