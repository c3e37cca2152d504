"""Speaks for one run, and reads the reports that it ends up in."""

import json
import uuid
from urllib.parse import quote

from .gateway import run_pacer
from .wire import wait_for

# With the usual usage, a call costs 0.0711.
PRICED = {"price": {"input": 100, "output": 10000}}
CALL_USD = 0.0711


def function(name):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}


TOOLS = [function("weather"), function("clock")]


def on_one_model(workflows):
    """A cost limit needs a workflow that lists its models."""
    return {name: {"models": ["m"]} | budget for name, budget in workflows.items()}


class Run:
    def __init__(self, gateway, workflow=None, name=None, **headers):
        self.gateway, self.id = gateway, name or f"run-{uuid.uuid4()}"
        self.headers = {f"x-pacer-{key}": value for key, value in headers.items()}
        self.headers |= {"x-pacer-workflow": workflow, "x-pacer-run": self.id}
        self.path = f"/pacer/runs/{quote(self.id, safe='')}"

    def at(self, gateway):
        """The same run, through another node."""
        other = Run(gateway, name=self.id)
        other.headers = self.headers
        return other

    def call(self, route="chat", **members):
        return self.gateway.call(route, headers=self.headers, **members)

    def send(self, route="chat", **members):
        return self.gateway.send(route, headers=self.headers, **members)

    def request(self, method, tail="", body=None):
        return self.gateway.request(method, self.path + tail, body, self.headers)

    def _ok(self, *arguments):
        response = self.request(*arguments)
        assert response.status == 200, response
        return response.json

    def get(self):
        return self._ok("GET")

    def open(self):
        return self._ok("POST")

    def span(self, kind, duration_ms, **members):
        return self._ok("POST", "/spans", {"kind": kind, "duration_ms": duration_ms} | members)

    def status(self, message):
        return self._ok("POST", "/status", {"message": message})

    def finish(self, success=True, **members):
        return self._ok("POST", "/finish", {"success": success} | members)

    def judge(self, correct, call=None):
        about = {"request_id": call.id} if call else {"run": self.id}
        body = about | {"correct": correct}
        return self.gateway.request("POST", "/pacer/feedback", body, self.headers)

    def listen(self, url):
        listener = self.gateway.connect().send("GET", url).response()
        assert listener.status == 200, listener.read()
        return listener


def read_data(gateway, *arguments):
    return run_pacer(*arguments, "-c", gateway.config_file, *where(gateway))


def where(gateway):
    shared = "postgres" in json.loads(gateway.config_file.read_text()).get("cluster", {})
    return [] if shared else ["--data-dir", gateway.data_dir]


def rows(gateway, view, *arguments):
    done = read_data(gateway, "report", "--view", view, "--format", "json", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["rows"]


def row_once(gateway, view, workflow, **wanted):
    """Waits until the workflow's row has these figures."""
    seen = []

    def probe():
        seen[:] = rows(gateway, view, "--workflow", workflow)
        return seen and all(seen[0][name] == value for name, value in wanted.items())

    wait_for(probe, Lazily(lambda: f"{wanted} in {seen}"), every=0.25)
    return seen[0]


class Lazily:
    def __init__(self, text):
        self._text = text

    def __str__(self):
        return self._text()


def limit_of(response):
    """The limit that refused a call, as its header and its message both say."""
    assert response.status == 400, response
    error, limit = response.json["error"], response.headers["x-pacer-run-limit"]
    assert error["code"] == "run_budget_exceeded" and f"run.{limit}" in error["message"], response
    return limit
