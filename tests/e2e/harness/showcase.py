"""A gateway that has seen a little of everything, for the tests of the dashboard and its API."""

import json
from contextlib import contextmanager
from urllib.parse import urlencode

from .dialects import healthy
from .failover import late, refuse
from .gateway import Gateway, run_pacer
from .upstream import Upstream

ADMIN, APPROVER, APP = "pk-canary-admin-01234567", "pk-canary-approver-0123", "pk-canary-app-012345"
MARKUP = '<img src=x onerror="window.struck=1">\'</script>'
FORMULA = "=1+1"
# A direction override and a C1 control: names may hold no ASCII control.
STEERING = "a\u202eb\u009b31m"
HOSTILE = (MARKUP, FORMULA, STEERING)


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def configuration(upstream):
    budget = {"models": ["m"], "max_total_ms": 25000}
    return {
        "upstreams": {"u": {"url": upstream.url, "breaker": {"failures": 100}}},
        "models": {"m": {"upstream": "u", "price": {"input": 200, "output": 800}}},
        "tiers": {"pro": {"weight": 2}},
        "tenants": {"acme": {"tier": "pro"}},
        "keys": [
            {"name": "admin", "key": ADMIN, "admin": True},
            {"name": "approver", "key": APPROVER, "approver": True},
            {"name": "app", "key": APP},
        ],
        "workflows": {
            "quick": budget | {"max_ttft_ms": 20000, "max_retries": 0},
            "tardy": budget | {"max_ttft_ms": 20},
            "unused": budget,
            MARKUP: budget,
        },
    }


class Showcase(Gateway):
    def ask(self, workflow, tenant, headers=None, **members):
        named = {"x-pacer-workflow": workflow, "x-pacer-tenant": tenant}
        return self.call(headers=bearer(APP) | named | (headers or {}), stream=True, **members)

    def get(self, path, key=ADMIN, **query):
        target = f"/pacer/{path}?{urlencode(query)}".removesuffix("?")
        return self.request("GET", target, headers=key and bearer(key)).read()

    def command(self, *arguments):
        done = run_pacer(*arguments, *self.source)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def report(self, *flags):
        return json.loads(self.command("report", "--format", "json", *flags))


def send_calls(gateway, upstream):
    responses = [gateway.ask("quick", "acme", {"x-request-id": f"own/{i}"}) for i in range(6)]
    responses += [gateway.ask(MARKUP, tenant) for tenant in HOSTILE]
    upstream.play(refuse(500))
    responses.append(gateway.ask("quick", "globex"))
    upstream.play(late(0.06))
    responses += [gateway.ask("tardy", "globex") for _ in range(3)]
    upstream.play(healthy)
    assert [each.status for each in responses] == [200] * 9 + [500] + [200] * 3
    return len(responses)


@contextmanager
def showcase(folder, change=lambda config: config):
    upstream = Upstream(healthy)
    gateway = Showcase(folder, change(configuration(upstream)))
    try:
        gateway.upstream = upstream
        gateway.wait_until_listening().traces(send_calls(gateway, upstream))
        yield gateway
    finally:
        gateway.finish()
        upstream.stop()
