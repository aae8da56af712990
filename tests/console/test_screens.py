"""The Access, Activity and Notes screens, in a real browser."""

import pytest
from selenium.webdriver import Keys

from sharedosfs import Denied
from sharedosfs.admin.access import tokens
from tests.console.rig import saved


def confirm(browser, button, toast):
    browser.find("dialog .preview")
    browser.click("dialog button.primary", button)
    browser.find("#toast", toast)


def test_rules_grants_and_tokens_change_only_after_their_preview(desk, console, browser):
    desk.owner.create("Wiki/pay.md", "Salary. #private\n")
    desk.owner.create("Raw/map.md", "A map.\n")
    browser.open(console.address)
    browser.press("2")
    browser.click("button", "Add rule")
    browser.fill(selectors="tag:private")
    browser.click("dialog button", "Preview")
    assert browser.find("dialog .files").text == "Wiki/pay.md"
    assert desk.a.read("Wiki/pay.md")
    confirm(browser, "Hide", "Added 1 rule")
    with pytest.raises(Denied):
        desk.a.read("Wiki/pay.md")
    if not browser.texts(".tree .hidden"):
        browser.click(".tree summary", "Wiki")
    assert "tag:private" in browser.find(".tree li.hidden", "pay.md").text

    browser.click("#rules button", "Remove")
    assert "agent:a will see 1 file" in browser.find("dialog .preview").text
    confirm(browser, "Remove", "Removed the rule")
    assert desk.a.read("Wiki/pay.md")

    browser.click("button", "Add grant")
    browser.fill(actor="agent:new", path="Raw", actions="write")
    browser.click("dialog button", "Preview")
    browser.find("dialog .problem")
    browser.fill(actions="reader")
    browser.click("dialog button", "Preview")
    assert browser.find("dialog .files").text == "Raw/map.md"
    confirm(browser, "Grant", "Granted to agent:new")
    newcomer = desk.api.as_actor("agent:new")
    assert newcomer.read("Raw/map.md") == b"A map.\n"

    browser.click("button", "Add token")
    browser.click("dialog button", "Preview")
    confirm(browser, "Make it", "Made a token")
    secret = browser.find("dialog .secret").text
    assert [str(each.actor) for each in tokens.list_tokens(desk.store)] == ["agent:new"]
    browser.click("dialog button", "Close")
    browser.until(lambda: secret not in browser.driver.page_source, "no more of the token")
    for card, toast in {"#tokens": "Revoked the token", "#grants": "Revoked the grant"}.items():
        browser.click(f"{card} button", "Revoke")
        assert browser.find("dialog .files").text == "Raw/map.md"
        confirm(browser, "Revoke", toast)
    assert tokens.list_tokens(desk.store) == []
    with pytest.raises(Denied):
        newcomer.read("Raw/map.md")


def test_activity_counts_what_an_agent_did_and_leads_to_the_records(desk, console, browser):
    desk.owner.create("Wiki/oak.md", "An oak.\n")
    with desk.api.as_actor("agent:a") as agent:
        agent.read("Wiki/oak.md")
        agent.read("Wiki/oak.md")
        agent.grep("oak")
        agent.create("Wiki/ash.md", "An ash.\n")
        with pytest.raises(Denied):
            agent.read("Raw/diary.md")
    browser.open(console.address)
    browser.press("3")
    browser.find(".total.refusals")
    assert [each.split() for each in browser.texts(".total")] == [
        ["2", "reads"],
        ["1", "search"],
        ["1", "change"],
        ["1", "refusal"],
    ]
    assert browser.texts(".seen .path") == ["Wiki/oak.md"]
    browser.click(".bars.refusals a rect:not(.reach)")
    browser.find(".records")
    assert browser.texts(".records .path") == ["Raw/diary.md"]


def test_a_note_is_found_read_and_restored(desk, console, browser):
    first = "# Oak\n\nIt grows beside the [[Pond]].\n"
    desk.owner.create("Wiki/Pond.md", "Frogs.\n")
    desk.owner.create("Wiki/Oak.md", first)
    desk.a.append("Wiki/Oak.md", "\nAcorns fall in **autumn**.\n")
    with desk.api.as_actor("agent:b") as reader:
        reader.read("Wiki/Oak.md")
    browser.open(console.address)
    browser.press("/")
    browser.find("[type=search]").send_keys("acorns" + Keys.ENTER)
    browser.click(".results a", "Wiki/Oak.md")
    assert browser.find(".note strong").text == "autumn"
    assert (browser.texts(".signature"), browser.texts(".signature.unaccepted")) == (["you", "a"], ["a"])
    assert browser.texts("#reachers .actor") == ["agent:a", "agent:b"]
    browser.find("#readers .actor", "agent:b")
    browser.click(".note a", "Pond")
    browser.find(".note", "Frogs.")
    browser.click("#links a", "Oak.md")
    browser.find("h1", "Oak.md")

    browser.click(".tabs a", "History")
    browser.find(".revision ins", "Acorns")
    browser.click("button", "Restore")
    browser.find("#toast", "Restored revision 1")
    assert saved(desk, "Wiki/Oak.md") == first


@pytest.mark.plain_folders
def test_every_screen_fits_a_phone_in_light_and_dark(desk, console, browser):
    path = f"Wiki/{'long' * 40}.md"
    desk.a.create(path, "| a | b |\n|---|---|\n| 1 | 2 |\n\n" + "unbroken" * 100)
    browser.open(console.address)
    phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": False}
    browser.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        for page in (
            "/",
            "/access",
            "/activity",
            "/activity/records",
            "/notes?path=Wiki",
            f"/notes?path={path}",
        ):
            browser.open(console.origin + page)
            assert browser.run("return document.documentElement.scrollWidth") <= 360, page
        backgrounds = set()
        for scheme in ("dark", "light"):
            features = [{"name": "prefers-color-scheme", "value": scheme}]
            browser.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
            backgrounds.add(browser.run("return getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2
    finally:
        browser.driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
