"""The dashboard while things change under it."""

import csv
import re
import signal
import subprocess

import pytest
from harness.browser import User, open_tab
from harness.processes import freeze
from harness.showcase import ADMIN, bearer
from harness.wire import wait_for
from playwright.sync_api import expect

KEYS = [{"name": "admin", "key": ADMIN, "admin": True}]


@pytest.fixture
def typist(browser):
    """Has a clock that a test can wind on. It cannot be removed, so the tab is this test's own."""
    someone = User(open_tab(browser), "keyboard")
    someone.page.clock.install()
    yield someone
    someone.finish()
    someone.page.context.close()


def get(gateway, path):
    return gateway.request("GET", f"/pacer/{path}", headers=bearer(ADMIN)).read()


def send(gateway, count, **members):
    """Returns once they are stored."""
    wanted = get(gateway, "report").json["total"]["calls"] + count
    ids = [gateway.call(headers=bearer(ADMIN), **members).id for _ in range(count)]
    wait_for(lambda: get(gateway, "report").json["total"]["calls"] == wanted, "calls", every=0.2)
    return ids


def test_it_is_live_from_the_first_call_and_says_when_it_is_not(typist, serve):
    gateway = serve({"models": ["m"]}, keys=KEYS)
    page = typist.visit(gateway)
    expect(page.locator("pre")).not_to_contain_text(ADMIN)
    page.get_by_role("button", name="Fill in this tab's key").click()
    expect(page.locator("pre")).to_contain_text(ADMIN)
    command = page.locator("pre").inner_text()
    assert b'"choices"' in subprocess.run(["sh", "-c", command], capture_output=True).stdout
    calls = page.locator(".stats dd", has=page.locator("[data-column=calls]"))
    expect(calls).to_have_text("1 call")

    liveness, notice = page.get_by_title("Pause"), page.get_by_role("status", name="Connection")
    freeze(gateway.process)
    try:
        page.clock.fast_forward(4_000)
        page.clock.fast_forward(35_000)
        expect(liveness).to_have_text(re.compile(r"\d\d+s old"))
        expect(notice).to_contain_text("pacer does not answer. These figures are from")
    finally:
        gateway.process.send_signal(signal.SIGCONT)
    expect(liveness).to_have_text("Live")
    send(gateway, 1)
    expect(calls).to_have_text("2 calls")

    gateway.stop()
    page.clock.fast_forward(4_000)
    expect(notice).to_be_visible()
    expect(calls).to_have_text("2 calls")


def test_a_live_list_keeps_the_readers_place(typist, serve):
    gateway = serve(keys=KEYS)
    chosen = send(gateway, 50)[20]
    page = typist.visit(gateway, page="calls")
    link = page.locator(f"a[href$='{chosen}']")
    typist.tab_to(link)
    top = page.evaluate("scrollY")
    assert top > 0
    newest = send(gateway, 25)[-1]
    page.clock.fast_forward(20_000)
    expect(page.get_by_title("Pause")).to_contain_text("old")
    expect(link).to_be_focused()

    page.keyboard.press("Enter")
    expect(typist.card("Waterfall")).to_be_visible()
    page.go_back()
    expect(link).to_be_focused()
    assert page.evaluate("scrollY") == top
    page.get_by_label("Request or run id").focus()
    expect(page.locator(f"a[href$='{newest}']")).to_be_visible()


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
def test_refusals_lead_to_an_example_and_to_a_csv_of_them_all(user, store, serve):
    """There are more than the route sends at a time."""
    gateway, count = serve({"max_input_tokens": 1}, keys=KEYS, **store.settings()), 2010
    body = {"model": "m", "messages": [{"role": "user", "content": "one two three four five"}]}
    with gateway.connect() as connection:
        ask = ("POST", "/v1/chat/completions", body, bearer(ADMIN))
        ids = [connection.request(*ask).id for _ in range(count)]
    wait_for(lambda: get(gateway, "report").json["total"]["calls"] == count, "calls", every=0.2)
    page = user.visit(gateway, page="findings", live="off")
    page.get_by_role("link", name="Call at").first.click()
    expect(user.card("Trace")).to_contain_text("input_too_large")
    assert user.query["id"] in ids
    page.go_back()
    page.get_by_role("link", name="The slowest calls").click()
    expect(user.card("Calls")).to_contain_text("Showing 50 of the calls, the slowest.")
    with page.expect_download() as saved:
        page.get_by_role("button", name="CSV").click()
    with open(saved.value.path(), encoding="utf-8-sig") as file:
        assert [row["request_id"] for row in csv.DictReader(file)] == sorted(ids, reverse=True)
