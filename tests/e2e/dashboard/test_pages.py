"""What every page of the dashboard must do."""

import re

from harness.browser import everywhere
from playwright.sync_api import expect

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


@everywhere
def test_the_navigation_keeps_the_period_and_the_filter(user, site):
    scope = {"since": "6h", "tenant": "acme"}
    page = user.visit(site, **scope)
    expect(user.open("Features").get_by_role("alert")).to_have_count(0)
    assert user.query == scope | {"page": "features"}
    with page.expect_download():
        user.press(user.card("Features").get_by_role("button", name="CSV"))
    expect(user.told).to_contain_text("Saved pacer-report.csv.")
    user.look("features")
