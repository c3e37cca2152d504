"""What every page of the dashboard must do."""

import csv
import re
import time
from urllib.parse import unquote

import pytest
from harness.showcase import ADMIN, APP, FORMULA, MARKUP
from playwright.sync_api import Locator, expect

from benchmarks.history.pages import PAGES

FIGURES_IN = """element => [...element.querySelectorAll("data")].map(
    figure => [figure.dataset.column, figure.value, figure.textContent])"""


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


def test_its_figures_equal_the_reports(user, site):
    for name, title, by, flags in (
        ("features", "Features", "workflow", ("--view", "feature")),
        ("models", "Breakdown", "model", ()),
    ):
        report = site.report("--since", "1h", "--by", by, *flags)
        page = user.visit(site, page=name)
        assert report["rows"]
        for row in report["rows"]:
            assert_shows(user.row(title, row[by]), row, 7)
        assert_shows(page.locator(".stats"), report["total"], 8)


def test_the_overview_sets_each_workflow_against_its_budget(user, site):
    page = user.visit(site)
    for row in site.get("report", since="1h").json["rows"]:
        if row["workflow"] != "agent":
            assert_shows(user.row("Workflows", row["workflow"]), row, 6)
    tardy = user.row("Workflows", "tardy")
    expect(tardy).to_contain_text("Over budget")
    expect(tardy).to_contain_text("/ 20ms")
    expect(tardy.get_by_role("img", name="3 misses")).to_be_visible()
    expect(user.row("Workflows", "agent")).to_contain_text("Over budget0%of 1 run")
    expect(user.row("Workflows", "onerror")).to_contain_text("On budget")
    expect(user.row("Workflows", "unused")).to_contain_text("Idle")
    trouble = user.card("Needs attention").get_by_role("listitem")
    expect(trouble.filter(has_text="tenant globex")).to_contain_text(MARKUP)

    trouble.filter(has_text="tardy").get_by_role("link", name="See the calls").click()
    expect(user.card("Calls").locator(".bad[data-column=ttft_ms]")).to_have_count(3)
    user.card("Calls").locator("tbody a").first.click()
    expect(page.locator(".stats")).to_contain_text("over its budget of 20ms")
    expect(user.card("Waterfall")).to_contain_text("first-token budget 20ms")
    trace = site.get(f"traces/{user.query['id']}").json
    assert_shows(page.locator("main"), trace, 10)
    bar = user.card("Waterfall").locator(".stage-model").first
    width = bar.evaluate("bar => parseFloat(bar.style.width)")
    assert width == pytest.approx(100 * trace["stages"]["model_ms"] / trace["total_ms"], abs=0.01)
    user.look("call")

    paced = trace | {"missed": ["max_tpot_ms"]}
    page.route("**/pacer/traces/*", lambda route: route.fulfill(json=paced))
    page.reload()
    expect(page.locator(".stats data.bad")).to_have_attribute("data-column", "tpot_ms")


def test_the_url_holds_the_filters_and_the_range(user, site):
    page = user.visit(site)
    calls = page.locator(".stats [data-column=calls]")
    page.get_by_label("Filter by tenant").fill("globex")
    page.keyboard.press("Enter")
    expect(calls).to_have_text("4")
    page.get_by_label("Filter by workflow").select_option("tardy")
    page.get_by_role("button", name="24h").click()
    assert user.query == {"tenant": "globex", "workflow": "tardy", "since": "24h"}
    page.reload()
    expect(calls).to_have_text("3")
    page.go_back()
    page.go_back()
    expect(calls).to_have_text("4")

    user.open("Calls").get_by_label("Status").select_option("timeout")
    page.get_by_role("link", name="Clear the filters").click()
    assert user.query == {"page": "calls"}
    user.open("Alerts")
    expect(user.row("All alerts", "calm")).to_contain_text("total_ms.p95 above 60s over 100s")


def zoom(user, plot):
    if user.device == "keyboard":
        user.tab_to(plot)
        user.page.keyboard.press("Home")
        return user.page.keyboard.press("Enter")
    plot.scroll_into_view_if_needed()
    box = plot.locator(".u-over").bounding_box()
    points = [{"x": box["x"] + offset, "y": box["y"] + 40} for offset in (20, 60, 120)]
    if user.device == "phone":
        session = user.page.context.new_cdp_session(user.page)
        # The finger rests before it lifts. A fling would swallow the next tap, even another test's.
        now = time.time()
        steps = [("Start", points[:1]), ("Move", points[1:2]), ("Move", points[2:]), ("End", [])]
        for (kind, at), ago in zip(steps, (0.6, 0.5, 0.4, 0), strict=True):
            event = {"type": f"touch{kind}", "touchPoints": at, "timestamp": now - ago}
            session.send("Input.dispatchTouchEvent", event)
        return None
    user.page.mouse.move(**points[0])
    user.page.mouse.down()
    user.page.mouse.move(**points[2], steps=3)
    return user.page.mouse.up()


@pytest.mark.parametrize("user", ["desktop", "phone", "keyboard"], indirect=True)
def test_a_chart_zooms_and_the_dialog_keeps_that_range(user, site):
    page = user.visit(site, live="off")  # so that nothing moves the chart from under the pointer
    zoom(user, user.card("Calls").get_by_role("application"))
    page.wait_for_url(re.compile("from=.*to="))
    zoomed = user.query
    user.assert_fits()
    press = user.press if user.device == "keyboard" else Locator.click
    custom = page.get_by_role("group", name="Time range").get_by_role("button", pressed=True)
    press(custom)
    press(page.get_by_role("button", name="Show", exact=True))
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert user.query == zoomed

    press(custom)
    page.get_by_label("From", exact=True).fill("2020-01-01T09:00:30")
    page.get_by_label("To, or").fill("2020-01-01T10:00")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No calls in this range")).to_be_visible()
    assert user.query["from"] == "2020-01-01T00:00:30.000Z"


@pytest.mark.parametrize("user", ["keyboard"], indirect=True)
def test_it_asks_for_an_admins_key_and_forgets_it(user, site):
    page = user.visit(site, key=None)
    for key, complaint in (("wrong", "not known"), (APP, "not an admin's")):
        expect(page.get_by_label("Admin key")).to_be_focused()
        page.keyboard.type(f"{key}\n")
        expect(page.get_by_role("alert")).to_contain_text(complaint)
    page.keyboard.type(f"{ADMIN}\n")
    expect(user.card("Workflows")).to_be_visible()
    assert ADMIN not in page.url and not any(ADMIN in url for url in user.requests)
    user.press(page.get_by_role("button", name="Forget key"))
    expect(page.get_by_label("Admin key")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0


def assert_harmless(page):
    assert page.locator("#app img, #app script").count() == 0
    assert page.evaluate("window.struck") is None
    assert not re.search("[\u202e\u009b]", page.locator("#app").inner_text())


def test_hostile_names_stay_text(user, site):
    page = user.visit(site, page="calls")
    names = user.card("Calls").locator("[data-title=Tenant]").all_inner_texts()
    assert {MARKUP, FORMULA, r"a\u202eb\u009b31m"} <= set(names)
    with page.expect_download() as saved:
        page.get_by_role("button", name="CSV").click()
    expect(user.told).to_contain_text("Saved pacer-traces.csv.")
    with open(saved.value.path()) as file:
        assert f"'{FORMULA}" in [row["tenant"] for row in csv.DictReader(file)]
    page.get_by_role("link", name="r-1").click()
    expect(user.card("Waterfall")).to_contain_text(f"{MARKUP} tool")
    expect(user.card("Waterfall")).to_contain_text("target 300ms")
    assert_harmless(page)
    page.go_back()
    page.get_by_label("Request or run id").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name=MARKUP)).to_be_visible()
    assert_harmless(page)


@pytest.mark.parametrize("user", ["desktop", "phone"], indirect=True)
def test_long_names_fit_the_screen(user, site):
    page = user.visit(site, since="6h", live="off")
    user.assert_fits()
    for title in ("Calls", "Alerts", "Features", "Models"):
        expect(user.open(title).get_by_role("alert")).to_have_count(0)
        assert user.query["since"] == "6h"
        assert_harmless(page)
        user.look(f"page-{title}")
        user.assert_fits()
    page.get_by_label("Group by").select_option("degraded")
    expect(user.card("Breakdown").locator("td:first-child")).to_have_text(["none"])


def test_the_theme_follows_the_system_until_one_is_chosen(user, site):
    page = user.visit(site, page="alerts")
    body, dark = page.locator("body"), "rgb(15, 17, 22)"
    page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", dark)
    page.get_by_role("button", name="Light").click()
    page.reload()
    expect(user.settled().locator("body")).not_to_have_css("background-color", dark)


def test_the_benchmark_asks_what_the_pages_ask(user, site):
    def but_for_columns(paths):
        return {re.sub("&columns=.*", "", unquote(path)) for path in paths}

    for title, name in (("Overview", ""), ("Runs", "runs"), ("Calls", "calls")):
        user.requests.clear()
        user.visit(site, page=name, since="7d", live="off")
        asked = [url.partition("/pacer/")[2] for url in user.requests if "/pacer/" in url]
        assert but_for_columns(asked) == but_for_columns(
            ["workflows", *PAGES[title].requests("7d")]
        )
