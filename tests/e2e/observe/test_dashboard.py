"""The dashboard in Chromium. Every test also fails on a script error or an outside request."""

import csv
import json
import re
import shutil
import threading
from urllib.parse import unquote, urlencode

import pytest
from harness.dialects import answer, usage_of
from harness.failover import after, saying
from harness.gateway import one_model, run_pacer
from harness.showcase import (
    ADMIN,
    APP,
    APPROVER,
    FORMULA,
    MARKUP,
    bearer,
    showcase,
)
from harness.upstream import until, whole
from harness.wire import PATIENCE, wait_for
from playwright.sync_api import expect, sync_playwright

from benchmarks.history import pages

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
PAGES = ("", "features", "models", "capacity", "tenants", "calls", "findings", "alerts", "jobs")
FIGURES_IN = """element => [...element.querySelectorAll("data")].map(
    figure => [figure.dataset.column, figure.value, figure.textContent])"""

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "the dashboard's tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


def with_long_work(config):
    config["workflows"]["agent"] = {"models": ["m"], "run": {"target_ms": 300}}
    config["alerts"] = [
        {"name": MARKUP, "metric": "attainment", "below": 0.5, "by": ["tenant"], "min_calls": 1},
        {"name": "calm", "metric": "total_ms.p95", "above": 60000},
    ]
    return config


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with showcase(tmp_path_factory.mktemp("showcase"), with_long_work) as running:
        running.ask("agent", "acme", {"x-pacer-run": "r-1"})
        headers = bearer(APP) | {"x-pacer-tenant": "acme"}
        span = {"name": MARKUP, "kind": "tool", "duration_ms": 700}
        for action, body in (("spans", span), ("finish", {"success": True})):
            assert running.request("POST", f"/pacer/runs/r-1/{action}", body, headers).status < 300
        wait_for(lambda: running.get("report", view="feature").json["total"]["finished"], "the run")
        yield running


@pytest.fixture
def visit(browser):
    """Opens a page of a gateway, with the key already given unless it is None."""
    context = browser.new_context(viewport={"width": 1360, "height": 900}, timezone_id="Asia/Seoul")
    page, faults, origins = context.new_page(), [], set()
    page.requests = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
    page.on("request", lambda request: page.requests.append(request.url))

    def open_page(target, key=ADMIN, **query):
        if key and target.url not in origins:
            page.add_init_script(f"sessionStorage.setItem('pacer-key', '{key}')")
        origins.add(target.url)
        page.goto(f"{target.url}/?{urlencode(query)}")
        return settled(page)

    yield open_page
    context.close()
    assert not faults
    assert all(url.removeprefix("blob:").startswith(tuple(origins)) for url in page.requests)


def settled(page):
    expect(page.locator("main h1")).to_be_visible()
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    return page


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def row_of(page, title, text):
    return card(page, title).locator("tbody tr", has_text=text)


def query_of(page):
    """From the page itself, as `page.url` hears of a change a moment later."""
    return page.evaluate("Object.fromEntries(new URLSearchParams(location.search))")


def value_in(row, column):
    name, _, part = column.partition(".")
    return row[name][part] if part else row[name]


def assert_shows(element, row, at_least):
    """Its figures have the row's values, and read as those values do."""
    figures = element.evaluate(FIGURES_IN)
    assert len(figures) >= at_least
    units = {"ms": 1, "s": 1000, "%": 0.01, "": 1}
    for column, value, text in figures:
        wanted = value_in(row, column)
        assert (float(value) if value else None) == wanted, column
        if wanted is None:
            assert text == "–"
            continue
        digits, decimals, unit = re.fullmatch(r"\$?([\d,]+\.?(\d*))(ms|s|%|)", text).groups()
        half_digit = 0.5001 * units[unit] / 10 ** len(decimals)
        assert abs(float(digits.replace(",", "")) * units[unit] - wanted) <= half_digit, column


def test_its_figures_equal_the_reports(visit, gateway):
    for name, title, by, flags in (
        ("", "Workflows", "workflow", ()),
        ("features", "Features", "workflow", ("--view", "feature")),
        ("models", "Breakdown", "model", ()),
        ("tenants", "Tiers", "tier", ()),
        ("tenants", "Tenants", "tenant", ()),
    ):
        report = gateway.report("--since", "1h", "--by", by, *flags)
        page = visit(gateway, page=name)
        assert report["rows"]
        for row in report["rows"]:
            shown = row[by].encode("ascii", "backslashreplace").decode().replace(r"\x", r"\u00")
            first_cell = page.locator("td:first-child", has_text=shown)
            assert_shows(card(page, title).locator("tr", has=first_cell), row, 7)
        if name != "tenants":
            assert_shows(page.locator(".stats"), report["total"], 8)


def test_the_overview_sets_each_workflow_against_its_budget(visit, gateway):
    page = visit(gateway)
    tardy = row_of(page, "Workflows", "tardy")
    expect(tardy).to_contain_text("Over budget")
    expect(tardy).to_contain_text("/ 20ms")
    expect(tardy.get_by_role("img", name="over its limit")).to_have_count(1)
    expect(row_of(page, "Workflows", "onerror")).to_contain_text("On budget")
    expect(row_of(page, "Workflows", "unused")).to_contain_text("Idle")

    tardy.get_by_role("link").click()
    assert query_of(page) == {"page": "models", "workflow": "tardy"}
    expect(card(page, "First token")).to_contain_text("budget 20ms")
    expect(card(page, "Gaps between chunks")).to_contain_text("6 gaps")


def drag_zooms(page, plot):
    plot.hover(position={"x": 20, "y": 20})
    page.mouse.down()
    box = plot.bounding_box()
    page.mouse.move(box["x"] + 120, box["y"] + 20, steps=3)
    page.mouse.up()
    return "from" in query_of(page)


def test_the_url_holds_the_filters_and_the_range(visit, gateway):
    page = visit(gateway)
    calls = page.locator(".stats [data-column=calls]")
    page.get_by_label("Filter by tenant").fill("globex")
    page.keyboard.press("Enter")
    expect(calls).to_have_text("4")
    page.get_by_label("Filter by workflow").select_option("tardy")
    page.get_by_role("button", name="24h").click()
    assert query_of(page) == {"tenant": "globex", "workflow": "tardy", "since": "24h"}
    page.reload()
    expect(calls).to_have_text("3")
    page.go_back()
    page.go_back()
    expect(calls).to_have_text("4")

    card(page, "Workflows").get_by_role("button", name="Calls").click()
    expect(card(page, "Workflows").locator("tbody tr").first).to_contain_text("tardy")
    # The page is live: an alert that comes up above the chart moves it from under the pointer.
    wait_for(lambda: drag_zooms(page, card(page, "Calls").locator(".u-over")), "a drag to zoom")
    assert set(query_of(page)) == {"tenant", "sort", "from", "to"}

    page.get_by_role("group", name="Time range").get_by_role("button", pressed=True).click()
    page.get_by_label("From", exact=True).fill("2020-01-01T09:00")
    page.get_by_label("To", exact=True).fill("2020-01-01T10:00")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No calls in this range")).to_be_visible()
    assert query_of(page)["from"] == "2020-01-01T00:00:00.000Z"


def tab_to(page, locator):
    target = locator.element_handle()
    for _ in range(60):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"Tab does not reach {locator}")


def test_the_keyboard_alone_goes_from_the_key_to_a_waterfall(visit, gateway):
    page = visit(gateway, key=None)
    for key, complaint in (("wrong", "not known"), (APP, "not an admin's")):
        expect(page.get_by_label("Admin key")).to_be_focused()
        page.keyboard.type(f"{key}\n")
        expect(page.get_by_role("alert")).to_contain_text(complaint)
    page.keyboard.type(f"{ADMIN}\n")
    tab_to(page, card(page, "Calls").get_by_role("application"))
    page.keyboard.press("Home")
    expect(card(page, "Calls").locator(".key")).to_contain_text(re.compile(r"within budget \d"))
    assert ADMIN not in page.url and not any(ADMIN in url for url in page.requests)

    tab_to(page, page.get_by_role("navigation").get_by_role("link", name="Calls"))
    page.keyboard.press("Enter")
    tab_to(page, row_of(page, "Calls", "tardy").first.get_by_role("link"))
    page.keyboard.press("Enter")
    expect(card(page, "Waterfall")).to_contain_text("first-token budget 20ms")
    trace = gateway.get(f"traces/{query_of(page)['id']}").json
    assert_shows(page.locator("main"), trace, 10)
    bar = card(page, "Waterfall").locator(".stage-model").first
    width = bar.evaluate("bar => parseFloat(bar.style.width)")
    assert width == pytest.approx(100 * trace["stages"]["model_ms"] / trace["total_ms"], abs=0.01)
    expect(page.locator("main")).to_be_focused()

    page.get_by_role("button", name="Forget key").press("Enter")
    expect(page.get_by_label("Admin key")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0


def test_hostile_names_stay_text(visit, gateway):
    def assert_harmless():
        assert page.locator("#app img, #app script").count() == 0
        assert page.evaluate("window.struck") is None
        assert not re.search("[\u202e\u009b]", page.locator("#app").inner_text())

    page = visit(gateway, page="tenants")
    names = card(page, "Tenants").locator("td:first-child").all_inner_texts()
    assert {MARKUP, FORMULA, r"a\u202eb\u009b31m"} <= set(names)
    with page.expect_download() as saved:
        card(page, "Tenants").get_by_role("button", name="CSV").click()
    with open(saved.value.path()) as file:
        assert f"'{FORMULA}" in [row["tenant"] for row in csv.DictReader(file)]
    assert_harmless()
    card(page, "Tenants").get_by_role("link", name=MARKUP).click()
    card(page, "Calls").locator("tbody a").click()
    expect(card(page, "Trace")).to_contain_text(f"tenant{MARKUP}")
    assert_harmless()
    page.go_back()
    page.get_by_label("Request id").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text(f'No trace has the id "{MARKUP}"')
    assert_harmless()

    visit(gateway, page="calls", has="run")
    page.get_by_role("link", name="r-1").click()
    expect(card(page, "Waterfall")).to_contain_text(f"{MARKUP} tool")
    expect(card(page, "Waterfall")).to_contain_text("target 300ms")
    assert_harmless()


def test_every_page_fits_a_phone_in_either_theme(visit, gateway):
    page = visit(gateway)
    page.set_viewport_size({"width": 360, "height": 740})
    for link in page.get_by_role("navigation").get_by_role("link").all():
        link.click()
        expect(page.locator("main h1")).to_contain_text(link.inner_text())
        expect(settled(page).get_by_role("alert")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, page.url
    assert page.get_by_role("navigation").get_by_role("link").count() == len(PAGES)

    body, dark = page.locator("body"), "rgb(15, 17, 22)"
    page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", dark)
    page.get_by_role("button", name="Light").click()
    page.reload()
    expect(settled(page).locator("body")).not_to_have_css("background-color", dark)


def test_a_firing_alert_is_on_the_overview(visit, gateway):
    page = visit(gateway)
    attention = page.get_by_role("list", name="Needs attention")
    expect(attention).to_contain_text(f"{MARKUP} attainment is 0% against 50.0%, tenant globex")
    attention.get_by_role("link", name="Alerts").click()
    expect(card(page, "All alerts").locator("tbody tr").first).to_contain_text("Firing")
    expect(row_of(page, "All alerts", "calm")).to_contain_text("total_ms.p95 above 60s")


def test_findings_and_engines_are_those_of_their_routes(visit, start_gateway, start_upstream):
    metrics = b"vllm:num_requests_waiting 7\nvllm:kv_cache_usage_perc 0.25\n"
    upstream, engine = start_upstream(), start_upstream(whole(metrics))
    watched = {"kind": "vllm", "concurrency": "unlimited", "metrics_url": engine.url}
    config = one_model(upstream, upstream=watched, model={"price": {"input": 2, "output": 8}})
    gateway = start_gateway(config | {"workflows": {MARKUP: {"models": ["m"]}}})
    for given in (500, 9000):
        upstream.play(answer("chat", usage=usage_of("chat", given)).script)
        for _ in range(40):
            gateway.call(headers={"x-pacer-workflow": MARKUP}, stream=True)
    gateway.traces(80)
    done = run_pacer("why", "--since", "1h", "--format", "json", "--data-dir", gateway.data_dir)
    findings = json.loads(done.stdout)["findings"]
    assert "context_bloat" in [finding["cause"] for finding in findings]

    page = visit(gateway, key=None, page="findings")
    expect(page.get_by_role("article")).to_have_count(len(findings))
    for shown, finding in zip(page.get_by_role("article").all(), findings, strict=True):
        for member in ("workflow", "evidence", "check"):
            expect(shown).to_contain_text(finding[member])
    page.get_by_role("link", name="Capacity").click()
    expect(card(page, "Engines").locator("[data-column=waiting]")).to_have_text("7")
    expect(card(page, "Engines").locator("[data-column=kv_use]")).to_have_text("25.0%")

    # Advice may have several lines, and a run's stages have names of their own.
    lines = "tiers: {capped: {max_concurrency: 2}}\ntenants: {acme: {tier: capped}}"
    times = {"total_ms": 60, "stages": {"app_ms": 30, "whole_reply_ms": 20, "client_ms": 10}}
    fix = {"change": "Limit acme.", "config": lines, "gain": "Faster.", "price": "Refusals."}
    of_runs = findings[0] | {"fixes": [fix], "view": "feature", "usual": times, "suspect": times}
    page.route("**/pacer/why*", lambda route: route.fulfill(json={"findings": [of_runs]}))
    page.get_by_role("link", name="Findings").click()
    assert page.get_by_role("article").locator("pre").text_content() == lines
    expect(page.get_by_role("article")).to_contain_text("GainFaster.PriceRefusals.")
    expect(page.get_by_role("article").locator(".key li")).to_have_text(["tool", "model", "other"])


def test_jobs_are_approved_rejected_and_cancelled(visit, start_gateway, upstream):
    keys = [{"name": "boss", "key": ADMIN, "admin": True}]
    keys.append({"name": "clerk", "key": APPROVER, "approver": True})
    gateway = start_gateway(one_model(upstream, {"models": ["m"], "approval": {}}, keys=keys))

    upstream.play(saying(MARKUP))

    def submit():
        headers = bearer(ADMIN) | {"prefer": "respond-async"}
        return gateway.call(prompt="Refund it", headers=headers).json["id"]

    def stored(job):
        return gateway.request("GET", f"/pacer/jobs/{job}", headers=bearer(ADMIN)).read().json

    page = visit(gateway, page="jobs")
    expect(page.get_by_text("No jobs")).to_be_visible()
    dialog = page.get_by_role("dialog")
    for job, button, state in (
        (submit(), "Approve", "succeeded"),
        (submit(), "Reject", "rejected"),
    ):
        row_of(page, "All jobs", job).get_by_role("button", name="Review").click()
        dialog.get_by_label("An approver's key").fill(APPROVER)
        page.keyboard.press("Enter")
        expect(dialog.locator("pre").first).to_contain_text("<img src=x onerror=")
        dialog.get_by_label("Reason").fill(MARKUP)
        dialog.get_by_role("button", name=button).click()
        expect(row_of(page, "All jobs", job)).to_contain_text(f"by clerk · {MARKUP}")
        assert stored(job)["state"] == state

    gate = threading.Event()
    upstream.play(after(until(gate), saying(MARKUP)))
    job = submit()
    for button, state in (("Keep it", "running"), ("Cancel the job", "cancelled")):
        expect(row_of(page, "All jobs", job)).to_contain_text("Running")
        row_of(page, "All jobs", job).get_by_role("button", name="Cancel").click()
        dialog.get_by_role("button", name=button).click()
        expect(dialog).to_have_count(0)
        assert stored(job)["state"] == state
    gate.set()


def test_it_is_live_from_the_first_call_until_the_gateway_ends(visit, serve):
    gateway = serve()
    page = visit(gateway, key=None)
    expect(page.get_by_text("No calls in this range")).to_be_visible()
    gateway.call()
    expect(page.locator(".stats [data-column=calls]")).to_have_text("1")
    gateway.stop()
    expect(page.get_by_role("alert").first).to_contain_text("pacer does not answer")
    expect(page.locator(".stats [data-column=calls]")).to_have_text("1")


def test_the_benchmark_asks_what_the_pages_ask(visit, gateway):
    for name, waves in (("", pages.OVERVIEW), ("tenants", pages.TENANTS), ("calls", pages.CALLS)):
        page = visit(gateway, page=name, since="7d", live="off")
        page.wait_for_load_state("networkidle")
        asked = [unquote(url).partition("/pacer/")[2] for url in page.requests if "/pacer/" in url]
        assert sorted(asked) == sorted(path.format(since="7d") for wave in waves for path in wave)
        page.requests.clear()
