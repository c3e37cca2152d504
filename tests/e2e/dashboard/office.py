"""A gateway with customers, jobs and experiments, whose names are as long as users' are."""

import contextlib
import json
import threading

from harness.dialects import answer, error_body, route_of
from harness.gateway import Gateway
from harness.jobs import bearer, echo, key
from harness.showcase import ADMIN
from harness.upstream import Upstream, until, whole

LONG = "-of-the-customer-support-platform-in-northern-europe"
CHAT, REFUND, REPLAYED, TRIED = (name + LONG for name in ("chat", "refund", "replayed", "a/b"))
AS_ADMIN = {"authorization": f"Bearer {ADMIN}"}
MANAGER, APPROVER = (key(name)["key"] for name in ("manager", "approver"))


def configuration(upstream):
    # The harness takes "canary" in stored data for a leaked prompt.
    trial = {"set": {"models": ["small"]}, "mode": "Canary", "share": "50%", "margin": "2%"}
    return {
        "upstreams": {f"u{LONG}": {"url": upstream.url, "breaker": {"failures": 1000}}},
        # A call to the first costs $0.31.
        "models": {
            "large": {"price": {"input": 25000, "output": 5000}},
            "small": {"price": {"input": 2500, "output": 500}},
        },
        "tiers": {
            "pro": {"requests_per_minute": 600, "usd_per_day": 0.5, "usd_per_month": 100},
            "trial": {"requests_per_minute": 3},
        },
        "tenants": {"eager": {"tier": "trial"}},
        "keys": [
            {"name": "admin", "key": ADMIN, "admin": True},
            key("manager", manage=True),
            key("approver", approver=True),
            key("app"),
        ],
        "workflows": {
            CHAT: {"models": ["large"], "max_retries": 0},
            REPLAYED: {"models": ["large"]},
            REFUND: {"models": ["small"], "approval": {}},
            TRIED: {"models": ["large"], "experiment": trial},
        },
    }


class Office(Gateway):
    def speaking(self, workflow, tenant):
        return bearer("app") | {"x-pacer-workflow": workflow, "x-pacer-tenant": tenant}

    def get(self, path):
        response = self.request("GET", f"/pacer/{path}", headers=AS_ADMIN)
        assert response.status == 200, response
        return response.json

    def manage(self, method, path, body=None):
        response = self.request(method, f"/pacer/{path}", body, bearer("manager"))
        assert response.status in (200, 201), response
        return response.json


@contextlib.contextmanager
def start_office(folder, settings):
    closing = threading.Event()

    def script(request):
        text = json.dumps(request.json)
        if "question-" not in text:
            return answer(route_of(request), ["Hello"]).script(request)
        if "hang" in text:
            return [until(closing), *echo(request)]
        if "wrong" in text:
            return whole(error_body("chat", "invalid_request_error", "No such parameter."), 400)
        return echo(request)

    upstream = Upstream(script)
    office = Office(folder, configuration(upstream) | settings)
    try:
        yield office.wait_until_listening()
    finally:
        closing.set()
        office.finish()
        upstream.stop()
