"""Several gateways on one PostgreSQL, steady calls through them, and what they must have stored."""

import collections
import json
import threading
from concurrent.futures import ThreadPoolExecutor

from .gateway import one_model, run_pacer
from .wire import wait_for

CALLS_MAX = 3000  # for each node


def node_config(upstream, url, name, cluster=None, **top_level):
    shared = {"postgres": url, "node": name} | (cluster or {})
    return one_model(upstream, cluster=shared, **top_level)


def health(node):
    return node.request("GET", "/healthz").json


def wait_for_health(nodes, **wanted):
    for node in nodes:
        wait_for(lambda n=node: health(n).items() >= wanted.items(), f"{wanted} in /healthz", 0.1)


def report(source, *arguments):
    done = run_pacer("report", "--format", "json", *arguments, *source)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["rows"]


def assert_stored_once(node, ids):
    """These calls and no others, in the traces and in the rollups."""
    stored = collections.Counter(trace["request_id"] for trace in node.traces(len(ids)))
    assert stored == collections.Counter(set(ids)) and len(set(ids)) == len(ids)
    for since in ("30m", "3h"):  # which read the minutes, and the hours
        assert sum(row["calls"] for row in report(node.source, "--since", since)) == len(ids)


class Load:
    """Calls each node about twenty times a second, while it is entered. All must succeed."""

    def __init__(self, nodes, headers=None):
        self.ids, self._nodes, self._headers = [], nodes, headers
        self._over = threading.Event()

    def _call(self, node):
        for _ in range(CALLS_MAX):
            if self._over.wait(0.05):
                return
            response = node.call(headers=self._headers)
            assert response.status == 200 and not response.cut, response
            self.ids.append(response.id)

    def go_on(self, calls=30):
        """Waits until that many more calls have succeeded."""
        goal = len(self.ids) + calls
        wait_for(lambda: len(self.ids) >= goal or any(c.done() for c in self._callers), "calls")

    def __enter__(self):
        self._pool = ThreadPoolExecutor(len(self._nodes))
        self._callers = [self._pool.submit(self._call, node) for node in self._nodes]
        return self

    def __exit__(self, *_):
        self._over.set()
        self._pool.shutdown()
        for caller in self._callers:
            caller.result()
