"""The manual's links, index and length. tests/e2e/cli/test_manual.py checks its examples."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    assert [link for link in links(page) if not leads_somewhere(page, link)] == []


def test_the_index_lists_every_page():
    listed = {ROOT / "docs" / link for link in links(ROOT / "docs/README.md")}
    pages = set(ROOT.glob("docs/*/*.md"))
    assert pages and pages - listed == set()


def test_guides_and_reference_stay_under_40000_words():
    """As `wc -w` counts them."""
    pages = [page for page in PAGES if page.parent.name in ("guides", "reference")]
    assert 0 < sum(len(page.read_text(encoding="utf-8").split()) for page in pages) < 40_000


def test_pages_that_the_code_names_exist():
    folders = ("src", "web/src", "packaging", "scripts", "cmake", "benchmarks", "examples")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*") if file.is_file()]
    named = {
        (str(file.relative_to(ROOT)), page.decode())
        for file in files
        if file.suffix != ".pyc"
        for page in re.findall(rb"\bdocs/[\w/-]+\.md", file.read_bytes())
    }
    assert named and [each for each in named if not (ROOT / each[1]).exists()] == []
