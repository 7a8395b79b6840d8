"""The pages, in real Chromium."""

import json
import random
import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from browsing import DESKTOP, PHONE
from playwright.sync_api import expect
from world import ANSWER_LOST, DOUBLED, REQUEST_LOST


def open_page(page, console, query="", token=None):
    page.goto(f"{console.url}{query}#token={token or console.token}")
    expect(page.get_by_role("heading", level=1)).to_be_visible()


def rows(page):
    return page.get_by_role("region", name="Writes").get_by_role("listitem")


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def decide(page, name):
    press(page, name)
    press(page.get_by_role("dialog"), name)
    expect(page.get_by_role("dialog")).to_be_hidden()


@pytest.mark.parametrize("desk", ["sqlite", "postgres"], indirect=True)
def test_thirty_unknown_writes_on_five_servers_are_settled_with_only_the_browser(desk, page):
    agents = {server: desk.agent(server) for server in ["billing", "crm", "mail", "shipping", "tickets"]}
    fates = random.Random(14)
    calls = [(server, {"order": f"{server}-{number}"}) for number in range(6) for server in agents]
    for server, args in calls:
        agents[server].call("send", args, fates.choice([ANSWER_LOST, REQUEST_LOST]))
    assert not any(agents[server].call("send", args) for server, args in calls)
    assert 10 < sum(len(agent.service.records) for agent in agents.values()) < 20

    def is_at_the_service(text):
        """What the person finds when they look, going by nothing but the page."""
        order = re.search(r"(\w+)-\d", text)
        return {"order": order[0]} in agents[order[1]].service.records

    open_page(page, desk.console())
    page.get_by_role("link", name="Unknown 30").click()
    rows(page).first.get_by_role("link").click()
    for _ in range(3):
        expect(page.get_by_role("heading", name="Why the guard cannot tell")).to_be_visible()
        asked = page.locator("section", has_text="What the agent asked for").inner_text()
        decide(page, "It happened" if is_at_the_service(asked) else "It did not happen")
        page.get_by_role("link", name="Next write").click()
    page.get_by_role("link", name="← Inbox").click()
    expect(rows(page)).to_have_count(27)
    found = [row for row in rows(page).all() if is_at_the_service(row.text_content())]
    for row in found:
        row.get_by_role("checkbox").check()
    decide(page, "It happened")
    expect(rows(page)).to_have_count(27 - len(found))
    page.get_by_label("Select all").check()
    decide(page, "It did not happen")
    page.get_by_role("link", name="Clear the filters").click()

    assert all(agents[server].call("send", args) for server, args in calls)
    made = [(server, record) for server, agent in agents.items() for record in agent.service.records]
    assert sorted(map(str, made)) == sorted(map(str, calls))
    expect(page.get_by_role("heading", name="Nothing needs you")).to_be_visible()


def test_a_link_signs_in_and_its_token_leaves_the_address(page, agent, console):
    agent.call("send", {"to": "ada", "password": "hunter2"}, ANSWER_LOST)
    link = f"{console.url}?write={console.inbox(1)[0]['id']}"
    page.goto(link)
    page.get_by_label("Token").fill("wrong ✓")
    press(page, "Sign in")
    expect(page.get_by_text("That token is not valid")).to_be_visible()
    page.get_by_label("Token").fill(f"{console.url}#token={console.read_token}")
    press(page, "Sign in")
    expect(page.get_by_role("button", name="It happened", exact=True)).to_be_disabled()
    expect(page.get_by_role("button", name=re.compile("Halt|Show hidden"))).to_have_count(0)

    page.goto(f"{link}#token={console.token}")
    expect(page.get_by_role("button", name="It happened", exact=True)).to_be_enabled()
    assert (page.url, page.context.cookies()) == (link, [])
    assert "hunter2" not in page.content()
    press(page, "Show hidden values")
    expect(page.get_by_text("hunter2")).to_be_visible()
    press(page, "Sign out")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_filters_are_in_the_url_and_the_list_is_live(desk, page, agent, console):
    bank = desk.agent("bank")
    for number in range(52):
        agent.call("send", {"to": f"c{number}"}, ANSWER_LOST)
    bank.call("pay", {"to": "ada"})
    open_page(page, console)
    expect(page.get_by_text("1–50 of 53")).to_be_visible()  # noqa: RUF001
    page.get_by_role("link", name="Newer").click()
    expect(rows(page)).to_have_count(3)
    page.get_by_label("Server").select_option("bank")
    page.get_by_label("Search").fill("ada")
    expect(page).to_have_url(re.compile(r"\?(server=bank&q=ada|q=ada&server=bank)$"))
    page.reload()
    expect(rows(page)).to_have_count(1)
    expect(page.get_by_label("Server")).to_have_value("bank")

    (box := rows(page).get_by_role("checkbox").first).check()
    bank.call("send", {"to": "adam"}, ANSWER_LOST)
    expect(rows(page)).to_have_count(2)
    expect(box).to_be_checked()
    expect(box).to_be_focused()
    decide(page, "Approve")
    assert bank.call("pay", {"to": "ada"})
    page.get_by_label("Search").fill(desk.log("approve")[0]["write"])
    expect(page.get_by_text("This names one write: pay. It happened.")).to_be_visible()


def test_a_page_that_is_stale_cannot_settle_a_newer_attempt(page, agent, console):
    agent.call("send", {"to": "ada"}, REQUEST_LOST)
    [write] = console.inbox(1)
    open_page(page, console, f"?write={write['id']}")
    press(page, "It did not happen")
    console.decide(write, "resolve", outcome="not-applied")
    agent.call("send", {"to": "ada"}, ANSWER_LOST)
    press(page.get_by_role("dialog"), "It did not happen")
    expect(page.get_by_role("dialog")).to_contain_text("It has changed since you looked")
    press(page, "Close")
    expect(page.get_by_role("button", name="It did not happen")).to_be_disabled()
    page.get_by_role("link", name="Look again").click()
    expect(page.get_by_text("Attempt 2 was sent")).to_be_visible()
    assert not agent.call("send", {"to": "ada"})
    assert len(agent.service.records) == 1


def test_each_failure_in_a_selection_is_reported(page, agent, console):
    for tool, to in ("send", "ada"), ("ship", "bo"), ("send", "cy"), ("pay", "di"):
        agent.call(tool, {"to": to}, REQUEST_LOST)
    writes = console.inbox(4)
    open_page(page, console)
    page.get_by_label("Select all").check()
    expect(page.get_by_text("select writes of one kind")).to_be_visible()
    rows(page).last.get_by_role("checkbox").uncheck()
    press(page, "It did not happen")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(re.compile("for 3 writes.*it happens twice", re.S))
    console.decide(writes[2], "resolve", outcome="applied")
    press(dialog, "It did not happen")
    expect(dialog.get_by_role("heading")).to_have_text("1 saved, 2 failed")
    reports = [
        r"Failed.*to: bo.*may still arrive until",
        r"Failed.*to: cy.*changed since you looked",
        r"Saved.*to: ada",
    ]
    expect(dialog.get_by_role("listitem")).to_have_text([re.compile(it, re.S) for it in reports])
    for write in writes:
        agent.call(write["tool"], json.loads(write["target"]))
    assert agent.service.records == [{"to": "ada"}]


def test_every_other_decision_has_its_effect_at_the_service(desk, page, agent, console):
    batch = {"rows": [{"name": "ada"}, {"name": "bo"}, {"name": "cy"}]}
    agent.call("add_rows", batch, REQUEST_LOST)
    agent.call("ship", {"to": "di"}, REQUEST_LOST)
    agent.call("pay", {"to": "ed"})
    agent.call("post", {"text": "twice"}, DOUBLED)
    pages = [f"?write={write['id']}" for write in console.inbox(4)]
    dialog, records = page.get_by_role("dialog"), agent.service.records
    records.clear()

    open_page(page, console, pages[0])
    press(page, "A part of it happened")
    dialog.get_by_label("name: bo").check()
    press(dialog, "A part of it happened")
    page.get_by_role("link", name="Next write").click()
    assert agent.call("add_rows", batch)
    assert records == [{"rows": [{"name": "ada"}, {"name": "cy"}]}]

    press(page, "It did not happen")
    press(dialog, "It did not happen")
    dialog.get_by_label("I am sure that it never will").check()
    dialog.get_by_label("How do you know?").fill("The courier has cancelled it")
    press(dialog, "It did not happen")
    expect(page.get_by_text("The courier has cancelled it")).to_be_visible()
    decide(page, "It is no longer needed")
    page.get_by_role("link", name="Next write").click()
    decide(page, "Reject")
    page.get_by_role("link", name="Next write").click()
    decide(page, "I have dealt with it")
    page.get_by_role("link", name="Back to the inbox").click()
    expect(page.get_by_role("heading", name="Nothing needs you")).to_be_visible()
    assert not agent.call("pay", {"to": "ed"})

    decide(page, "Halt writes")
    expect(page.get_by_text("Writes are halted in every scope. By ann")).to_be_visible()
    assert not agent.call("send", {"to": "flo"})
    decide(page, "Lift the halt")
    page.get_by_role("link", name="Scopes").click()
    page.get_by_label("Name of a scope").fill("job")
    press(page, "Show its certificate")
    expect(page.get_by_text("1 write happened more often than was meant")).to_be_visible()
    press(page, "Halt this scope")
    press(dialog, "Halt writes")
    expect(page.get_by_text("Writes are halted in the scope job.")).to_be_visible()
    assert [agent.call("send", {"to": scope}, scope=scope) for scope in ("job", "other")] == [False, True]
    assert records[1:] == [{"to": "other"}]
    assert {line["actor"] for line in desk.log("resolve", "drop", "reject", "halt", "lift")} == {"ann"}


def test_a_write_is_settled_with_only_the_keyboard(page, agent, console):
    agent.call("send", {"to": "ada"}, REQUEST_LOST)
    console.inbox(1)
    open_page(page, console)

    def enter(target):
        expect(target).to_be_visible()
        for _ in range(30):
            page.keyboard.press("Tab")
            if target.evaluate("it => it === document.activeElement"):
                return page.keyboard.press("Enter")
        return pytest.fail("the Tab key never reaches it")

    enter(rows(page).get_by_role("link"))
    enter(button := page.get_by_role("main").get_by_role("button", name="It did not happen"))
    page.keyboard.press("Escape")
    expect(button).to_be_focused()
    page.keyboard.press("Enter")
    enter(page.get_by_role("dialog").get_by_role("button", name="It did not happen"))
    enter(page.get_by_role("link", name="Back to the inbox"))
    expect(rows(page)).to_contain_text("Still to be made")
    assert agent.call("send", {"to": "ada"})
    assert agent.service.records == [{"to": "ada"}]


def test_text_from_tools_stays_text(desk, page):
    text = "<img src=x onerror=alert(1)>\u202egpj\x1b[2J"
    shown = r"<img src=x onerror=alert(1)>\u202egpj\u001b[2J"
    desk.agent(text).call("send", {text: text, "long": "x" * 300, "id": 10**30 + 1}, ANSWER_LOST, scope=text)
    console = desk.console()
    console.post("halt", scope=text)
    [write] = console.inbox(1)
    page.set_viewport_size(PHONE)
    open_page(page, console)
    page.get_by_label("Select all").check()
    press(page, "It happened")

    def check():
        expect(page.get_by_role("main")).to_contain_text(shown)
        expect(page.get_by_role("banner")).to_contain_text(shown)
        assert not re.search("[\u202e\x1b]", page.locator("body").inner_text() + page.title())
        assert page.locator("img[src=x]").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]

    check()
    for query in "?page=overview", "?page=scopes", f"?write={write['id']}":
        page.goto(console.url + query)
        check()
    expect(page.get_by_text(str(10**30 + 1))).to_be_visible()
    page.get_by_role("link", name=shown).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Certificate")
    check()


def test_the_demo_has_every_state_and_each_page_passes_an_audit_of_accessibility(desk, page):
    console = desk.demo()
    counts = console.get("certificate", scope="back-office")
    states = {state for state, count in counts["counts"].items() if count} | {it["state"] for it in counts["unknown"]}
    writes = console.get("writes")["writes"]
    every = "waiting rejected in-flight suspended unknown partial applied not-applied failed undone"
    assert states | {write["state"] for write in writes} == set(every.split())
    assert {"unknown", "approval", "owed", "duplicated"} <= {write["concern"] for write in writes}
    console.post("halt", scope="reminders")

    def audit():
        for size, scheme in (DESKTOP, "light"), (PHONE, "dark"):
            page.set_viewport_size(size)
            page.emulate_media(color_scheme=scheme)
            results = Axe().run(page)
            assert results.violations_count == 0, results.generate_report()
            assert page.evaluate("document.documentElement.scrollWidth") == size["width"]

    page.goto(console.url)
    expect(page.get_by_label("Token")).to_be_visible()
    audit()
    for query in (
        "?page=overview",
        "?page=scopes",
        "?page=scopes&scope=order-4512",
        f"?write={writes[0]['id']}",
        "?concern=unknown",
    ):
        open_page(page, console, query)
        audit()
    page.get_by_label("Select all").check()
    press(page, "It happened")
    audit()
    console.stop()
    assert sorted(path.suffix for path in desk.folder.iterdir()) == [".log", ".toml"]
