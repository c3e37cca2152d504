"""The dashboard while things change under it."""

import csv
import re
import signal
import subprocess

import pytest
from harness.dialects import answer, usage_of
from harness.processes import freeze
from harness.showcase import ADMIN, bearer
from harness.wire import wait_for
from playwright.sync_api import expect

KEYS = [{"name": "admin", "key": ADMIN, "admin": True}]


def get(gateway, path):
    return gateway.request("GET", f"/pacer/{path}", headers=bearer(ADMIN)).read()


def send(gateway, count, **members):
    """Returns once they are stored."""
    wanted = get(gateway, "report").json["total"]["calls"] + count
    ids = [gateway.call(headers=bearer(ADMIN), **members).id for _ in range(count)]
    wait_for(lambda: get(gateway, "report").json["total"]["calls"] == wanted, "calls", every=0.2)
    return ids


def test_it_is_live_from_the_first_call_and_says_when_it_is_not(user, serve):
    gateway = serve({"models": ["m"]}, keys=KEYS)
    user.page.clock.install()
    page = user.visit(gateway)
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


@pytest.mark.parametrize("user", ["keyboard"], indirect=True)
def test_a_live_list_keeps_the_readers_place(user, serve):
    gateway = serve(keys=KEYS)
    chosen = send(gateway, 50)[20]
    user.page.clock.install()
    page = user.visit(gateway, page="calls")
    link = page.locator(f"a[href$='{chosen}']")
    user.tab_to(link)
    top = page.evaluate("scrollY")
    assert top > 0
    newest = send(gateway, 25)[-1]
    page.clock.fast_forward(20_000)
    expect(page.get_by_title("Pause")).to_contain_text("old")
    expect(link).to_be_focused()

    page.keyboard.press("Enter")
    expect(user.card("Waterfall")).to_be_visible()
    page.go_back()
    expect(link).to_be_focused()
    assert page.evaluate("scrollY") == top
    page.get_by_label("Request or run id").focus()
    expect(page.locator(f"a[href$='{newest}']")).to_be_visible()


def test_a_finding_about_calls_leads_to_one_of_them(user, serve, upstream):
    gateway = serve(model={"price": {"input": 2, "output": 8}}, keys=KEYS)
    for given in (500, 9000):
        upstream.play(answer("chat", usage=usage_of("chat", given)).script)
        bloated = send(gateway, 40, stream=True)
    page = user.visit(gateway, page="findings")
    card = page.get_by_role("article", name="Context bloat")
    card.get_by_role("link", name="Call at").first.click()
    expect(user.card("Waterfall")).to_be_visible()
    assert user.query["id"] in bloated


@pytest.mark.parametrize("store", ["embedded", "postgres"], indirect=True)
def test_the_csv_holds_every_call(user, store, serve):
    """More than one page of the route's. Refusals are the cheapest calls to make."""
    gateway, count = serve({"max_input_tokens": 1}, keys=KEYS, **store.settings()), 2100
    body = {"model": "m", "messages": [{"role": "user", "content": "one two three four five"}]}
    with gateway.connect() as connection:
        ask = ("POST", "/v1/chat/completions", body, bearer(ADMIN))
        ids = [connection.request(*ask).id for _ in range(count)]
    wait_for(lambda: get(gateway, "report").json["total"]["calls"] == count, "calls", every=0.2)
    page = user.visit(gateway, page="calls", order="slowest", live="off")
    expect(user.card("Calls")).to_contain_text("Showing 50 of the calls, the slowest.")
    with page.expect_download() as saved:
        page.get_by_role("button", name="CSV").click()
    with open(saved.value.path(), encoding="utf-8-sig") as file:
        assert [row["request_id"] for row in csv.DictReader(file)] == sorted(ids, reverse=True)
