"""What the console says is so: previews, counts, readers, and notes as their own app shows them."""

import html
import json
import random
import re
import time

import pytest

from sharedosfs import Denied
from sharedosfs.admin.review import BlameLine
from sharedosfs.console.markdown import render_note
from tests.agents.clients import mountctl
from tests.proof.sequences import SEED
from tests.rules.vault import files_of, hide, prose
from tests.world import eventually

pytestmark = pytest.mark.plain_folders


def text_of(answer):
    assert answer.status == 200, answer.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", answer.text)).split())


def test_a_preview_is_the_difference_in_what_the_agent_then_lists(desk, console):
    dice, world, folders = random.Random(SEED), desk.world, ["Raw", "Raw/d", "Raw/d/e", "Raw/f"]
    for number in range(24):
        extra = dice.choice(
            [
                "",
                "",
                "#private",
                "#work",
                "x#private",
                f"![[{number % 3}.pdf]]",
                f"#private ![[{number % 3}.pdf]]",
            ]
        )
        world.put(f"{dice.choice(folders)}/{number}.md", f"{prose(number % 18)}\n{extra}\n")
    for name in ("0.pdf", "d/1.pdf", "f/2.pdf", ".obsidian/app.json", "d/e/a.txt"):
        world.put(f"Raw/{name}", f"content of {name}")
    world.grant("agent:c", "Raw/d", "reader")
    paths = [path for path in desk.tree() if path.startswith("Raw/")]
    console.sign_in()

    def listed():
        with world.session("agent:c") as session:
            return set(files_of(session))

    def selector():
        return dice.choice(["tag:private", "tag:work", "*.txt", dice.choice(folders[1:]), dice.choice(paths)])

    def step():
        """The preview's address, the action's, and their fields."""
        own = [each["id"] for each in desk.api.grants("agent:c") if each["state"] == "live"]
        grant = {"actor": "agent:c", "path": dice.choice(folders), "actions": "reader", "except": selector()}
        return dice.choice(
            [
                ("rules/preview", "rules/add", {"kind": "hide", "selectors": selector()}),
                ("grants/preview", "grants/add", grant),
                *[("unhide/preview", "unhide", {"path": dice.choice(paths)})] * 3,
                *(("rules/preview-removal", "rules/remove", {"id": r["id"]}) for r in desk.api.rules()[:1]),
                *(("grants/preview-removal", "grants/remove", {"id": each}) for each in own[1:2]),
            ]
        )

    differed = 0
    for preview, action, fields in (step() for _ in range(60)):
        before = listed()
        said = console.post(f"/access/{preview}", **fields)
        assert listed() == before and console.post(f"/access/{action}", **fields).status == said.status
        lists = dict(
            re.findall(
                r"<h3>agent:c will (see|no longer see) .*?<ul class=.files.>(.*?)</ul>", said.text, re.DOTALL
            )
        )
        shown, hidden = (
            {*re.findall(r'path">([^<]+)', lists.get(key, ""))} for key in ("see", "no longer see")
        )
        assert (shown, hidden) == (listed() - before, before - listed()), (preview, fields)
        differed += bool(shown or hidden)
    assert differed >= 8


def test_a_preview_that_is_cancelled_hides_nothing_later(desk, console):
    hide(desk.store, "tag:private")
    desk.owner.create("Wiki/plan.md", prose(1))
    assert (
        console.sign_in().post("/access/rules/preview", kind="hide", selectors="Wiki/plan.md").status == 200
    )
    desk.owner.create("Wiki/secret.md", f"#private\n{prose(1)}{prose(2)}")
    desk.owner.create("Wiki/later.md", f"{prose(3)}{prose(1, 3)}")
    assert desk.a.read("Wiki/later.md")


def test_forms_object_before_the_preview(desk, console):
    console.sign_in()
    grant = {"actor": "agent:scout", "path": "Wiki", "actions": "reader"}
    desk.world.grant("agent:scout", "Raw", "reader")
    for address, fields, words in [
        ("grants", grant | {"path": "Wiky"}, "no root Wiky"),
        ("grants", grant | {"actor": "agent:scuot"}, "did you mean agent:scout"),
        ("grants", grant | {"except": "Raw/x"}, "not below Wiki"),
        ("rules", {"kind": "hide", "selectors": "Wiki", "for": "agent:nobody"}, "has no grant"),
        ("tokens", {"actor": "agent:scout", "purpose": "\n"}, "printable"),
    ]:
        answer = console.post(f"/access/{address}/preview", **fields)
        assert answer.status == 400 and words in answer.text
    assert (
        console.post("/access/grants/preview", **grant | {"actor": "agent:scout2", "is_new": 1}).status == 200
    )


def test_access_shows_the_line_that_hid_a_note_and_offers_only_what_can_be_unhidden(desk, console):
    hide(desk.store, "tag:private")
    desk.owner.create("Wiki/tagged.md", f"{prose(1)}My pay #private\n")
    desk.owner.create("Wiki/copy.md", prose(1))
    desk.owner.create("Wiki/tagged.md.bak", "old")
    mountctl(desk.world, "sandbox", "agent:a", "--allow-host", "docs.example.org")
    tree = console.sign_in().get("/access/folder", actor="agent:a", path="Wiki")
    assert "line 7: My pay #private" in text_of(tree) and "docs.example.org" in text_of(
        console.get("/access")
    )
    offered = re.findall(r"unhide/preview\?path=([^\"]+)", tree.text)
    assert sorted(offered) == ["Wiki/copy.md", "Wiki/tagged.md.bak"]
    assert all(console.post("/access/unhide", path=path).status == 200 for path in offered)


def test_activity_counts_what_the_audit_log_has(desk, console):
    world = desk.world
    desk.hold("Memory")
    desk.owner.create("Wiki/a.md", "oak\n")
    mounted = world.mount("agent:a", "cache=none")
    mounted.sh(
        "for n in 1 2 3 4; do cat Raw/a Wiki/a.md .git; done; mv Wiki/a.md Wiki/b.md; echo 1 > Memory/m",
        check=False,
    )
    mounted.unmount()
    lines = mountctl(world, "audit", "--denied", "--actor", "agent:a", "--json").stdout.splitlines()
    denied = sum(json.loads(line)["metadata"].get("count", 1) for line in lines)
    console.sign_in().get("/notes", path="Wiki/b.md")
    page = eventually(lambda: "Counting" not in (text := text_of(console.get("/activity"))) and text)
    assert denied >= 8 and all(words in page for words in (f"{denied} refusals", "4 reads", "1 change held"))
    records = text_of(console.get("/activity/records"))
    assert "rename Wiki/b.md from Wiki/a.md" in records and "Memory/m held" in records
    assert "you read" not in records and time.strftime("%Z") in records
    assert "held for you" in text_of(console.get("/notes", path="Memory/m"))


def test_readers_and_revisions_follow_a_rename(desk, console):
    desk.owner.create("Wiki/old.md", "first oak\n")
    with desk.api.as_actor("agent:a") as agent:
        agent.read("Wiki/old.md")
        agent.grep("oak")
    desk.owner.replace("Wiki/old.md", "second\n")
    desk.owner.move("Wiki/old.md", "Wiki/new.md")
    desk.owner.create("Wiki/old.md", "another note\n")
    with desk.api.as_actor("agent:b") as agent:
        agent.read("Wiki/old.md")
    readers = text_of(console.sign_in().get("/notes", path="Wiki/new.md")).partition("Who has seen it")[2]
    assert "agent:a read, grep" in readers and "agent:b" not in readers
    seen = json.loads(mountctl(desk.world, "seen", "Wiki/new.md", "--json").stdout)
    assert [(each["actor"], each["how"]) for each in seen if "agent" in each["actor"]] == [
        ("agent:a", ["read", "grep"])
    ]
    history = console.get("/notes", path="Wiki/new.md", view="history").text
    assert console.post(html.unescape(re.findall(r'data-post="([^"]+)', history)[-1])).status == 200
    assert (desk.world.read("Wiki/new.md"), desk.world.read("Wiki/old.md")) == (
        "first oak\n",
        "another note\n",
    )


def test_a_deleted_folder_leads_to_its_notes_and_a_restore_shows_nothing_private(desk, console):
    hide(desk.store, "tag:private")
    desk.owner.create("Wiki/d/a.md", "my pay\n")
    desk.owner.append("Wiki/d/a.md", "#private\n")
    desk.owner.delete("Wiki/d", recursive=True)
    assert "path=Wiki/d/a.md" in console.sign_in().get("/notes", path="Wiki/d").text
    assert "stays hidden" in console.post("/notes/restore", path="Wiki/d/a.md", revision=1).text
    with pytest.raises(Denied):
        desk.a.read("Wiki/d/a.md")
    assert "stays hidden" in text_of(console.get("/"))


def test_search_goes_on_and_marks_the_word(desk, console):
    for number in range(30):
        desk.owner.create(f"Wiki/{number}.md", f"{prose(number, 7)}A heron flew.\n")
    console.sign_in()
    first = eventually(lambda: "More results" in (page := console.get("/notes", q="heron").text) and page)
    assert first.count('<mark class="found">heron') == 20
    assert console.get("/notes", q="heron", limit=100).text.count('<mark class="found">heron') == 30


def rendered(name, text):
    lines = [
        BlameLine(
            line=n,
            text=line,
            author="agent:a" if "agent" in line else "human:owner",
            revision=1,
            time="",
            accepted="agent" not in line,
        )
        for n, line in enumerate(text.split("\n"), 1)
    ]
    return str(render_note(("Wiki", name), lines))


@pytest.mark.parametrize(
    ("name", "text", "wanted"),
    [
        ("a.md", '---\ntags:\n  - "[[Trips]]"\n---', '<dt>tags</dt>.*badge"><a href="/notes/linked'),
        ("a.md", "> [!warning]- Mind\n> the gap", 'callout warn.*"kind">warning</b> Mind'),
        ("a.md", "- [x] done\n- [ ] open", 'checked="checked".*done.*type="checkbox"> open'),
        (
            "a.md",
            "==**bold**== #tag %%note%% ^id",
            '<mark><strong>.*class="tag".*aside">%%note%%.*aside">\\^id',
        ),
        ("a.md", "![[Other#Part]] {{embed [[Page]]}}", "embedded.*part=Part.*embedded.*target=Page"),
        ("a.md", "A[^1]\n\n[^2]: never referred to", "<sup>1</sup>.*never referred to"),
        ("a.md", "type:: [[Book]]\n\n- TODO read\n\t- inner", 'key">type<.*marker">TODO.*<ul>.*inner'),
        ("a.md", "- a\n\t- #+BEGIN_TIP\n\t  Try *it*\n\t  #+END_TIP", "callout fine.*<em>it</em>"),
        ("a.md", "- #+BEGIN_SRC c\n  *x*\n  #+END_SRC", "<code>.*>\\*x\\*"),
        (
            "a.org",
            "* Top :home:\n** TODO /a/ *b* =c=\n[[file:x.org][X]]",
            "<h2>.*#home.*TODO.*<em>a.*<strong>b.*<code>c.*>X</a>",
        ),
        ("a.org", "#+title: T\n| a | b |\n|---+---|\n| 1 | 2 |", 'key">title.*<table>'),
        ("a.org", "* Top\n** Mine\n   by an agent", "unaccepted[^>]*>a</span>by an agent"),
    ],
)
def test_notes_look_as_their_app_shows_them(name, text, wanted):
    assert re.search(wanted, rendered(name, text), re.DOTALL), rendered(name, text)


@pytest.mark.parametrize("name", ["a.md", "a.org"])
def test_no_word_vanishes_and_no_markup_gets_through(name):
    dice = random.Random(SEED)
    starts = [
        "",
        "- ",
        "\t- ",
        "> ",
        "> [!note] ",
        "* ",
        "** ",
        "# ",
        "```",
        "k:: ",
        "[^1]: ",
        "---",
        "  ",
        "#+BEGIN_TIP ",
        "#+END_TIP ",
    ]
    signs = ["", "==", "%%", "^^", "[[", "]]", "`", "*", "{{", "}}", "<img src=x>", "#", '"']
    for _ in range(300):
        words = [f"w{number}w" for number in range(8)]
        text = "\n".join(
            f"{dice.choice(starts)}{dice.choice(signs)} {word} {dice.choice(signs)}" for word in words
        )
        page = rendered(name, text)
        assert "<img" not in page and all(word in re.sub(r"<[^>]*>", "", page) for word in words), text
