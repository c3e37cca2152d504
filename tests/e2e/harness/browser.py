"""Someone who uses the dashboard in Chromium: with a mouse, on a phone, or by keyboard alone."""

import os
import uuid
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from .showcase import ADMIN
from .wire import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
# Runs a test twice, so that it meets each store, each width, touch and the keyboard.
everywhere = pytest.mark.parametrize(
    ("store", "user"), [("embedded", "keyboard"), ("postgres", "phone")], indirect=True
)

# A tab serves many tests. Cookies tell it which one is running, and the key that it gives.
PREPARE = """{
    const { test, key } = Object.fromEntries(document.cookie.split("; ").map(c => c.split("=")));
    if (localStorage.test !== test) localStorage.clear(), sessionStorage.clear();
    localStorage.test = test;
    if (key) sessionStorage.setItem("pacer-key", key);
}"""
TABS_TO = """target => {
    const stops = [...(target.closest("dialog") ?? document).querySelectorAll(
        "a[href], button, input, select, textarea, summary, [tabindex='0']"
    )].filter(stop => !stop.disabled && stop.checkVisibility());
    const here = document.activeElement;
    const before = stops.filter(stop => here.compareDocumentPosition(stop) & 2).length;
    const ahead = stops.indexOf(target) - before;
    const steps = stops.includes(here) || ahead < 0 ? ahead : ahead + 1;
    if (Math.abs(steps) <= 4 || !stops.includes(target)) return steps;
    const last = 2 * Math.sign(steps);
    stops[stops.indexOf(target) - last].focus();
    return last;
}"""
OFF_SCREEN = """() => [...document.querySelectorAll("main :is(a, button, select, input, data)")]
    .filter(each => each.checkVisibility() && each.getBoundingClientRect().right > innerWidth)
    .concat([...document.querySelectorAll(".segments > *")].filter(
        each => each.scrollWidth > each.clientWidth))
    .map(each => each.outerHTML)"""


def open_tab(browser):
    """That costs as much as a whole test does."""
    context = browser.new_context(
        viewport=DESKTOP, has_touch=True, timezone_id="Asia/Seoul", reduced_motion="reduce"
    )
    context.set_default_timeout(PATIENCE * 1000)
    context.add_init_script(f"if (location.host) {PREPARE}")
    return context.new_page()


class User:
    """`finish` fails on any script error, and on any request to another host."""

    def __init__(self, page, device):
        self.page, self.device, self.requests = page, device, []
        self._faults, self._origins, self._name = [], set(), uuid.uuid4().hex
        self._listeners = {
            "pageerror": lambda error: self._faults.append(error),
            "console": lambda line: "Failed to load" in line.text or self._faults.append(line.text),
            "request": lambda request: self.requests.append(request.url),
        }
        for event, listener in self._listeners.items():
            page.on(event, listener)
        page.set_viewport_size(PHONE if device == "phone" else DESKTOP)
        page.emulate_media(color_scheme="light")
        self.told = page.get_by_role("status", name="Result")

    def finish(self):
        self.page.goto("about:blank")
        self.page.unroute_all(behavior="ignoreErrors")
        for event, listener in self._listeners.items():
            self.page.remove_listener(event, listener)
        assert not self._faults
        origins = tuple(self._origins)
        assert all(url.removeprefix("blob:").startswith(origins) for url in self.requests)

    def visit(self, gateway, key=ADMIN, **query):
        """Opens a page, with the key already given unless it is None."""
        cookies = {"test": self._name, "key": key or ""}
        self.page.context.add_cookies(
            [{"name": name, "value": value, "url": gateway.url} for name, value in cookies.items()]
        )
        self._origins.add(gateway.url)
        self.page.goto(f"{gateway.url}/?{urlencode(query)}")
        return self.settled()

    def settled(self):
        self.page.wait_for_selector("main:has(h1):not(:has([aria-busy=true]))")
        return self.page

    def tab_to(self, locator):
        """Real key presses go the last steps, so it fails for what Tab cannot reach. Each costs a
        frame, so a long way is skipped."""
        expect(locator).to_be_visible()
        for _ in range(30):  # again, as a time field has several stops, and a live page changes
            steps = locator.evaluate(TABS_TO)
            if steps == 0:
                return None
            for _ in range(abs(steps)):
                self.page.keyboard.press("Tab" if steps > 0 else "Shift+Tab")
        return pytest.fail(f"Tab does not reach {locator}")

    def press(self, locator):
        if self.device == "keyboard":
            self.tab_to(locator)
            self.page.keyboard.press("Enter")
        elif self.device == "phone":
            locator.tap()
        else:
            locator.click()

    def fill(self, locator, text):
        if self.device == "keyboard":
            self.tab_to(locator)
        locator.fill(text)

    def open(self, title):
        """Goes to a page by the navigation."""
        if self.device == "phone":
            self.press(self.page.get_by_role("button", name="Menu"))
        self.press(self.page.get_by_role("navigation").get_by_role("link", name=title, exact=True))
        expect(self.page.locator("main h1")).to_contain_text(title)
        return self.settled()

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def row(self, title, text):
        return self.card(title).locator("tbody tr", has_text=text)

    @property
    def query(self):
        """From the page itself, as `page.url` hears of a change a moment later."""
        return self.page.evaluate("Object.fromEntries(new URLSearchParams(location.search))")

    def assert_fits(self):
        """No control or figure lies past the screen's edge, and no range is clipped."""
        assert self.page.evaluate(OFF_SCREEN) == [], self.query
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), self.query

    def look(self, name):
        """Saves a picture in each theme, if $PACER_SHOTS names a folder."""
        if folder := os.environ.get("PACER_SHOTS"):
            for theme in ("dark", "light"):
                self.page.emulate_media(color_scheme=theme)
                expect(self.page.locator("html")).to_have_attribute("data-theme", theme)
                path = Path(folder) / f"{name}-{self.device}-{theme}.png"
                self.settled().screenshot(path=path, full_page=True)
