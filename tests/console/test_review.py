"""The Review screen, in a real browser."""

import pytest
from selenium.webdriver import Keys

from tests.console.rig import saved
from tests.review.desk import numbered

NOTE = "Wiki/note.md"


def test_a_morning_by_keyboard(desk, console, browser):
    desk.hold("Memory")
    for path in (NOTE, "Wiki/old.md", "Memory/facts.md"):
        desk.owner.create(path, numbered(20))
    desk.a.replace(NOTE, numbered(20, l2="two", l18="eighteen"))
    desk.a.delete("Wiki/old.md")
    desk.b.edit("Memory/facts.md", "20\n", "twenty\n")
    browser.open(console.address)
    assert browser.texts(".change h3") == ["Wiki/old.md", NOTE, "Memory/facts.md"]

    browser.press("w")
    browser.fill(reason="Ask first." + Keys.ENTER)
    browser.find("#toast", "Rejected Wiki/old.md")
    assert saved(desk, "Wiki/old.md") == numbered(20)
    assert "Ask first." in str(desk.a.call("files.review", {}))

    browser.press("n", "n", "r")
    browser.find("#toast", f"Rejected part of {NOTE}")
    assert saved(desk, NOTE) == numbered(20, l2="two")
    browser.press("u")
    browser.find("#toast", "Took back 1 decision")
    assert saved(desk, NOTE) == numbered(20, l2="two", l18="eighteen")

    browser.press("k", "a")
    browser.find("#toast", f"Accepted {NOTE}")
    assert saved(desk, "Memory/facts.md") == numbered(20)
    browser.press("A", Keys.ENTER)
    browser.find("h2", "Nothing waits for you")
    assert saved(desk, "Memory/facts.md") == numbered(20, l20="twenty") and desk.changes() == []

    browser.press("d")
    browser.click(".decision button", "Take back")
    browser.find("#toast", "Took back")
    assert saved(desk, "Memory/facts.md") == numbered(20)


def test_a_change_appears_by_itself_and_is_edited_before_it_is_accepted(desk, console, browser):
    desk.hold("Wiki")
    desk.owner.create(NOTE, "Café\r\nTea at four\r\n")
    browser.open(console.address)
    browser.find("h2", "Nothing waits for you")
    desk.a.edit(NOTE, "four", "five")
    browser.read_changes(1)
    assert (browser.texts("del mark"), browser.texts("ins mark")) == (["four"], ["five"])

    browser.click("button", "Edit")
    browser.fill(text="Café\nTea at five\nWith cake\n")
    browser.click("button", "Accept as edited")
    browser.find("#toast", "Accepted your edit")
    assert saved(desk, NOTE) == "Café\r\nTea at five\r\nWith cake\r\n"
    assert desk.blame(NOTE) == ["Café owner", "Tea at five a", "With cake owner"]


@pytest.mark.plain_folders
def test_a_whole_night_is_rejected_but_for_a_conflict_and_what_came_later(desk, console, browser):
    for name in ("one", "two"):
        desk.owner.create(f"Wiki/{name}.md", "old\n")
        desk.a.replace(f"Wiki/{name}.md", "new\n")
    desk.owner.replace("Wiki/two.md", "mine\n")
    browser.open(console.address)
    browser.click("button", "Reject all")
    desk.a.create("Wiki/later.md", "unseen\n")
    browser.click("dialog button", "Reject")
    assert "mine" in browser.find("dialog", "1 change could not be decided").text
    assert [saved(desk, f"Wiki/{name}.md") for name in ("one", "two", "later")] == [
        "old\n",
        "mine\n",
        "unseen\n",
    ]


@pytest.mark.plain_folders
def test_a_stale_tab_decides_nothing(desk, console, browser):
    desk.hold("Wiki")
    desk.a.create(NOTE, "harmless\n")
    browser.open(console.address)
    # This page is about one id, so it does not follow the agent.
    browser.open(f"{console.origin}/review/change?id={desk.only()['id']}")
    desk.a.replace(NOTE, "harmful\n")
    browser.click("button", "Accept")
    browser.find("dialog", "This has changed since the page showed it")
    assert saved(desk, NOTE) is None and desk.only()["state"] == "held"
