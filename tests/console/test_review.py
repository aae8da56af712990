"""The Review screen, in a real browser."""

import itertools
import random
import threading
from contextlib import suppress

import pytest
from selenium.common.exceptions import WebDriverException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from sharedosfs.admin import review
from tests.console.rig import saved
from tests.proof.sequences import SEED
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
    browser.find("#toast", f"Took back the decision on part of {NOTE}")
    assert saved(desk, NOTE) == numbered(20, l2="two", l18="eighteen")

    browser.press("a")
    browser.find("#toast", f"Accepted {NOTE}")
    assert saved(desk, "Memory/facts.md") == numbered(20)
    browser.press("A", Keys.ENTER)
    browser.find("#news", "All is decided")
    assert saved(desk, "Memory/facts.md") == numbered(20, l20="twenty") and desk.changes() == []

    browser.press("d")
    browser.click(".decision button", "Take back")
    browser.find("#toast", "Took back")
    assert saved(desk, "Memory/facts.md") == numbered(20)


def test_a_change_is_announced_and_is_edited_before_it_is_accepted(desk, console, browser):
    desk.hold("Wiki")
    desk.owner.create(NOTE, "Café\r\nTea at four\r\n")
    browser.open(console.address)
    browser.find("h2", "Nothing waits for you")
    desk.a.edit(NOTE, "four", "five")
    browser.find("#news", "1 new")
    assert browser.texts(".change") == []
    browser.press("g")
    browser.find(".change")
    assert (browser.texts("del mark"), browser.texts("ins mark")) == (["four"], ["five"])

    browser.click("button", "Edit")
    browser.fill(text="Café\nTea at five\nWith cake\n")
    browser.press(Keys.ESCAPE)
    browser.open(console.origin)
    browser.click("button", "Edit")
    browser.find("dialog .notice", "that you typed before")
    browser.click("button", "Accept as edited")
    browser.find("#toast", "Accepted your edit")
    assert saved(desk, NOTE) == "Café\r\nTea at five\r\nWith cake\r\n"
    assert desk.blame(NOTE) == ["Café owner", "Tea at five a", "With cake owner"]


@pytest.mark.plain_folders
def test_a_whole_run_is_rejected_but_for_a_conflict_and_what_came_later(desk, console, browser):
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
@pytest.mark.parametrize("is_alone", [False, True])
def test_what_was_read_stays_on_the_screen_until_the_owner_asks(desk, console, browser, is_alone):
    desk.hold("Wiki")
    desk.owner.create("Memory/old.md", "old\n")
    desk.a.create(NOTE, "harmless\n")
    change_id = desk.only()["id"]
    browser.open(console.address)
    if is_alone:
        browser.open(f"{console.origin}/review/change?id={change_id}")
    desk.a.replace(NOTE, "harmful\n")
    desk.a.delete("Memory/old.md")
    browser.find(".change.stale.current", "harmless")
    browser.press("a")
    console.session = browser.run("return localStorage.session")
    assert console.post("/review/accept", id=change_id).status == 409
    assert saved(desk, NOTE) is None and len(desk.changes()) == 2
    browser.click("#news button")
    browser.find(".change", "harmful")


@pytest.mark.plain_folders
def test_a_double_click_is_one_click(desk, console, browser):
    desk.owner.create(NOTE, numbered(40))
    desk.a.replace(NOTE, numbered(40, l1="a", l20="b", l40="c"))
    for name in "ab":
        desk.a.create(f"Wiki/{name}.md", "new\n")
    browser.open(console.address)
    browser.double_click(".change button.good")
    browser.find("#toast", "Accepted Wiki/a.md")
    browser.double_click(".part button", "Accept hunk")
    browser.find("#toast", "Accepted part of")
    assert [(each["path"], each["added"]) for each in desk.changes()] == [(NOTE, 2), ("Wiki/b.md", 1)]
    browser.press("2")
    browser.double_click("#grants button", "Revoke")
    browser.find("dialog .preview")
    assert all(each["state"] == "live" for each in desk.api.grants())


@pytest.mark.plain_folders
def test_only_what_was_displayed_is_accepted_while_an_agent_keeps_writing(desk, console, browser):
    dice, stop, serial = random.Random(SEED), threading.Event(), itertools.count()
    desk.hold("Wiki")

    def save():
        path, text = f"Wiki/{(number := next(serial)) % 4}.md", f"version {number}.\n"
        (desk.a.replace if number >= 4 else desk.a.create)(path, text)

    def keep_writing():
        while not stop.wait(0.4):
            save()

    # At each gesture, before the page has it, note the text of the card that it is aimed at.
    watch = """window.aimedAt = "";
        for (const kind of ["mousedown", "keydown"]) addEventListener(kind, event => {
            const card = event.key ? document.querySelector(".current") : event.target.closest(".change");
            if (event.detail < 2 && (event.key ?? "a") === "a") aimedAt += card?.innerText ?? "";
        }, true);"""

    def click(count):
        if buttons := [
            each for each in browser.driver.find_elements(By.CSS_SELECTOR, ".good") if each.is_displayed()
        ]:
            chain = ActionChains(browser.driver, duration=0)
            (chain.click, chain.double_click)[count - 1](dice.choice(buttons)).perform()

    for _ in range(4):
        save()
    browser.open(console.address)
    browser.run(watch)
    writer = threading.Thread(target=keep_writing)
    writer.start()
    try:
        for gesture in dice.choices([*"aajkgg", 1, 2], k=70):
            before = len(review.decisions(desk.store))
            with suppress(WebDriverException):
                click(gesture) if gesture in (1, 2) else browser.press(gesture)
            browser.press(Keys.ESCAPE)
            assert len(review.decisions(desk.store)) - before <= 1
    finally:
        stop.set()
        writer.join()
    accepted = [
        desk.owner.read(f"Wiki/{name}", revision=event.revision).decode()
        for name in desk.world.names("Wiki")
        for event in desk.owner.log(f"Wiki/{name}")
    ]
    aimed_at = browser.run("return aimedAt")
    assert len(accepted) >= 3 and all(text.strip() in aimed_at for text in accepted)


@pytest.mark.plain_folders
def test_a_long_change_is_shown_before_it_can_be_accepted(desk, console, browser):
    long_line = "word " * 9_000
    desk.owner.create(NOTE, f"{long_line}noon\n")
    desk.a.edit(NOTE, "noon", "midnight")
    desk.a.create("Wiki/a long one.md", numbered(100, l100="planted"))
    browser.open(console.address)
    assert browser.texts("ins mark") == ["midnight"] and "planted" not in browser.texts("main")[0]
    browser.press("a")
    browser.find(".change", "planted")
    assert len(desk.changes()) == 2
    browser.press("a")
    browser.find("#toast", "Accepted Wiki/a long one.md")


@pytest.mark.plain_folders
def test_a_held_change_that_conflicts_is_edited_into_the_file(desk, console, browser):
    desk.hold("Wiki")
    desk.owner.create(NOTE, "Tea at four\nEnd\n")
    desk.a.edit(NOTE, "four", "five")
    desk.owner.edit(NOTE, "four", "six")
    browser.open(console.address)
    browser.press("e")
    assert browser.find("textarea").get_attribute("value") == "Tea at six\nTea at five\nEnd\n"
    desk.owner.append(NOTE, "Later\n")
    browser.fill(text="Tea at five\nEnd\n")
    browser.click("button", "Accept as edited")
    browser.find("#toast", "Accepted your edit")
    assert desk.blame(NOTE) == ["Tea at five a", "End owner", "Later owner"]


@pytest.mark.plain_folders
def test_requests_a_run_and_taking_it_all_back(desk, console, browser):
    desk.owner.create("Raw/map.md", "A map.\n")
    for name in "ab":
        desk.owner.create(f"Memory/old/{name}.md", f"{name}\n")
    desk.hold("Memory")
    desk.a.delete("Memory/old", recursive=True)
    for number in range(110):
        desk.a.create(f"Wiki/{number}.md", "new\n")
    for agent in (desk.a, desk.b):
        agent.call("files.request", {"path": "Raw", "actions": ["read"], "reason": "<b>Please</b>"})
    browser.open(console.address)
    assert browser.texts(".change h3")[0] == "2 files in one change"
    browser.press("a")
    assert browser.find("dialog .files").text == "Raw/map.md"
    browser.click("dialog button", "Allow")
    browser.find(".request.current", "agent:b")
    browser.press("r", Keys.ENTER)
    browser.find("#toast", "Denied")
    assert desk.a.read("Raw/map.md") and desk.api.review.requests() == []
    browser.press("A", Keys.ENTER)
    browser.find("#toast", "Accepted 110 changes")
    assert len(desk.changes()) == 2
    browser.press("d")
    browser.click(".pager a", "Older")
    browser.until(lambda: len(browser.texts(".decision")) == 10)
    browser.click("button", "Take all back")
    browser.find("#toast", "Took back the decision on 110 changes")
    assert len(desk.changes()) == 112
