"""The tests of this folder share one Chromium, and one gateway for each store. They are a package
so that Playwright's event loop ends with them, and does not meet another test's."""

import contextlib
import shutil

import pytest
from harness.browser import User, open_tab
from harness.showcase import APP, MARKUP, bearer, showcase
from harness.wire import wait_for
from playwright.sync_api import sync_playwright

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    # These save CPU: fewer processes, no animation, and no optimising of scripts that run once.
    *("--disable-site-isolation-trials", "--renderer-process-limit=1", "--in-process-gpu"),
    *("--disable-smooth-scrolling", "--num-raster-threads=1"),
    "--js-flags=--no-opt --no-maglev --single-threaded",
]


@pytest.fixture(scope="package")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "the dashboard's tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture(scope="package")
def tab(browser):
    return open_tab(browser)


@pytest.fixture
def user(tab, request):
    someone = User(tab, getattr(request, "param", "desktop"))
    yield someone
    someone.finish()


class Store:
    def __init__(self, server):
        self.name, self._server = "postgres" if server else "embedded", server

    def settings(self):
        """To merge into a configuration. Each call gives a database of its own."""
        if not self._server:
            return {}
        return {"cluster": {"postgres": self._server.start().create_database().url}}


@pytest.fixture
def store(request):
    is_shared = getattr(request, "param", None) == "postgres"
    return Store(request.getfixturevalue("postgres_server") if is_shared else None)


@pytest.fixture(scope="package")
def once(tmp_path_factory):
    """Starts a gateway the first time that a test asks for it, and keeps it for the others."""
    running = {}

    def get(start, store):
        if (start, store.name) not in running:
            manager = start(tmp_path_factory.mktemp("site"), store.settings())
            running[start, store.name] = stack.enter_context(manager)
        return running[start, store.name]

    with contextlib.ExitStack() as stack:
        yield get


@contextlib.contextmanager
def start_site(folder, settings):
    def with_long_work(config):
        config["workflows"]["agent"] = {"models": ["m"], "run": {"target_ms": 300}}
        missing = {"metric": "attainment", "below": 0.5, "by": ["tenant"], "min_calls": 1}
        config["alerts"] = [
            {"name": MARKUP, "window": "1h"} | missing,
            {"name": "calm", "metric": "total_ms.p95", "above": 60000, "window": "100s"},
        ]
        return config | settings

    with showcase(folder, with_long_work) as site:
        site.ask("agent", "acme", {"x-pacer-run": "r-1"})
        headers = bearer(APP) | {"x-pacer-tenant": "acme"}
        span = {"name": MARKUP, "kind": "tool", "duration_ms": 700}
        for action, body in (("spans", span), ("finish", {"success": True})):
            assert site.request("POST", f"/pacer/runs/r-1/{action}", body, headers).status < 300
        wait_for(lambda: site.get("report", view="feature").json["total"]["finished"], "the run")
        yield site


@pytest.fixture
def site(once, store):
    """A gateway that has seen a little of everything. Tests only read it."""
    return once(start_site, store)
