"""What agents write stays text, and trouble gets a clear message."""

from urllib.parse import quote

import pytest

from sharedosfs.store.store import Store
from tests import postgres_server
from tests.console.rig import Console, OtherSite, saved
from tests.review.desk import Desk
from tests.world import World, eventually

pytestmark = pytest.mark.plain_folders
NAME = "\"'><img src=x onerror=alert(1)> {{7*7}} &amp;.md"


def hostile_note(site):
    return f"""---
title: </pre><script>alert(1)</script>
---
</textarea><script>alert(1)</script><img src="{site}/a" onerror="alert(1)"><iframe src="{site}/b"></iframe>
<button data-post="/review/accept">Accept</button><style>@import "{site}/c"</style><base href="{site}">

![picture]({site}/d.png) ![bare](//{site.removeprefix("http://")}/e.png) ![[{site}/f.png]] ![[evil.svg]]
[link]({site}/g) <{site}/h> [script](javascript:alert(1)) [data](data:text/html,x) [[a"><b>|<i>x</i>]]
[route](/review/accept) [title](a.md '"><script>alert(1)</script>') right\u202eto left

```"><script>alert(1)</script>
code
```
"""


def test_hostile_notes_names_and_reasons_stay_inert(desk, console, browser):
    # Only the page's own links, and none of the elements that the note asks for.
    intruders = """
        const all = selector => [...document.querySelectorAll(`:is(main, dialog) :is(${selector})`)];
        const found = all("script, iframe, style, base, object, [onerror], [style], img[src], .note button");
        const links = all("a[href]").filter(each => !/^\\/(\\w|$|\\?)/.test(each.getAttribute("href")));
        return [...found, ...links].map(each => each.outerHTML);"""
    with OtherSite() as site:
        note, path = hostile_note(site.origin), f"Wiki/{NAME}"
        desk.a.create("Wiki/evil.svg", '<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)"/>')
        desk.a.create("Wiki/rejected.md", "x\n")
        desk.reject(desk.only(path=("Wiki", "rejected.md")), reason=note)
        desk.a.create(path, note)
        with desk.api.as_actor("agent:b") as reader:
            reader.read(path)
        browser.open(console.address)
        browser.click(".change button", "Edit")
        assert "</textarea><script>" in browser.find("textarea").get_attribute("value")
        assert browser.run(intruders) == []
        views = (f"/notes?path={quote(path)}&view={view}" for view in ("page", "lines", "history"))
        others = ("/notes?path=Wiki", "/notes?q=script", "/activity", "/activity/records")
        for page in ("/", *views, *others):
            browser.open(console.origin + page)
            browser.find("main", NAME)
            browser.until(lambda: not browser.texts("[aria-busy=true]"))
            assert browser.run(intruders) == [], page
            assert "\u202e" not in browser.texts("main")[0]
        for page, text in {"/review/decided": "<script>", "/notes?path=Wiki/evil.svg": "onload"}.items():
            browser.open(console.origin + page)
            browser.find("main", text)
            assert browser.run(intruders) == [], page
        assert site.requests == []
    assert saved(desk, path) == note and len(desk.changes()) == 2


def test_huge_binary_and_oddly_named_files_get_a_message(desk, console):
    desk.a.create("Wiki/huge.md", "a line\n" * 3_000_000)
    desk.a.create("Wiki/long.md", "".join(f"{number}\n" for number in range(50_000)))
    desk.a.create("Wiki/data.bin", bytes(range(256)) * 10)
    desk.world.plain("Wiki/caf\udce9.md").write_text("Latin\n")
    console.sign_in()
    page = console.get("/").text
    assert len(page) < 200_000 and "This is only the start" in page and "inary" in page
    for name, words in {"huge.md": "too large", "long.md": "too large", "data.bin": "binary"}.items():
        assert words in console.get("/notes", path=f"Wiki/{name}").text
    assert "Latin" in eventually(
        lambda: (got := console.get("/notes", path="Wiki/caf\udce9.md")).status == 200 and got.text
    )
    ids = {change["path"]: change["id"] for change in desk.changes()}
    assert "16 MiB" in console.get("/review/editor", id=ids["Wiki/huge.md"]).text
    assert console.get("/review/editor", id=ids["Wiki/data.bin"]).status == 400


def test_a_mistaken_request_changes_nothing(desk, console):
    desk.a.create("Wiki/a.md", "x\n")
    change = desk.only()
    console.sign_in()
    mistakes = [
        (400, console.post("/review/accept")),
        (400, console.post("/review/reject", id=change["id"], hunk="9")),
        (400, console.post("/review/reject", id=change["id"], hunk="-1")),
        (400, console.post("/access/rules/add", kind="hide", selectors="tag:")),
        (400, console.post("/access/grants/add", actor="agent:c", path="", actions="reader")),
        (400, console.post("/access/tokens/add", actor="human:owner")),
        (400, console.get("/notes", path="Wiki/../..")),
        (404, console.get("/notes", path="Wiki/none.md")),
        (409, console.post("/notes/restore", path="Wiki/a.md", revision=1, expect=7)),
    ]
    assert [answer.status for _, answer in mistakes] == [status for status, _ in mistakes]
    assert all('role="alert"' in answer.text for _, answer in mistakes)
    assert desk.only() == change and desk.api.rules() == []


def test_a_lost_database_is_named_and_the_page_comes_back_with_it(tmp_path, browser):
    postgres_server.require()
    with (
        postgres_server.Server() as server,
        World(tmp_path, Store.create(tmp_path / "store", None, server.new_database())) as world,
    ):
        with Desk(world) as desk:
            desk.a.create("Wiki/a.md", "x\n")
        world.drop_model()
        with Console(world.store.folder) as console:
            browser.open(console.address)
            server.stop()
            try:
                browser.find("#trouble", "database")
                browser.click("#top a", "Access")
                browser.find("main", "The store cannot be reached")
            finally:
                server.start()
            browser.find("h1", "What agent:a can reach")
        browser.find("#trouble", "The console does not answer")
