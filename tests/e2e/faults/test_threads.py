"""Keeps several workers on all that they share at once, for ThreadSanitizer to watch."""

import itertools
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.dialects import CALLER_KEY, healthy
from harness.upstream import pause, whole
from harness.wire import wait_for

pytestmark = pytest.mark.threads

CLIENTS, CALLS_EACH = 8, 60
KEY = {"x-api-key": CALLER_KEY}


def erratic():
    """Every third answer is slow enough to be hedged, and every seventh is an error."""
    numbers = itertools.count()

    def script(request):
        number = next(numbers)
        if number % 7 == 6:
            return whole({"error": {"message": "busy"}}, 500)
        return [pause(0.15 if number % 3 == 0 else 0), *healthy(request)]

    return script


def configuration(first, second, generation):
    price = {"input": 1, "output": 2}
    pressures = [{"failure_rate_over": "5%"}, {"spend_share_over": "50%"}, {"in_flight_over": 2}]
    return {
        "upstreams": {"a": {"url": first.url}, "b": {"url": second.url}},
        "models": {name: {"upstream": name, "price": price} for name in "ab"},
        "workflows": {
            "default": {
                "models": ["a", "b"],
                "backup_after_ms": 30,
                "rules": [{"when": when, "set": {"max_output_tokens": 50}} for when in pressures],
            }
        },
        "retry_budget": {"share": "100%"},
        "keys": [{"name": "app", "key": CALLER_KEY, "admin": True}],
        "spend": {"usd_per_month": 1000 + generation},
        "tiers": {
            "default": {
                "usd_per_month": 100,
                "tokens_per_minute": 10_000_000,
                "max_concurrency": 2 + generation % 2,
                "per_user": {"requests_per_minute": 1_000_000},
            }
        },
        "limits": {"accounts": 20},
    }


def client(gateway, seed):
    """Returns the status of each call that it waited for."""
    chance, statuses = random.Random(seed), []
    for turn in range(CALLS_EACH):
        headers = KEY | {"x-pacer-tenant": f"t{chance.randrange(3)}"}
        if turn % 3 == 0:
            headers["idempotency-key"] = str(turn)
        else:
            headers["x-pacer-user"] = f"u{chance.randrange(100)}"
        with gateway.send(headers=headers, stream=turn % 2 == 0) as connection:
            if chance.random() > 0.1:
                statuses.append(connection.response().read().status)
    return statuses


def test_limits_reloads_hedges_and_idempotency_together(start_gateway, start_upstream):
    upstreams = start_upstream(erratic()), start_upstream()
    gateway = start_gateway(configuration(*upstreams, 0), "--workers", "4")

    def limits():
        return gateway.request("GET", "/pacer/limits", headers=KEY).json

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client, gateway, seed) for seed in range(CLIENTS)]
        for generation in itertools.count(1):
            seen = len(gateway.log)
            gateway.reload(configuration(*upstreams, generation))
            gateway.wait_for_log("reloaded", seen)
            limits()
            if all(each.done() for each in clients):
                break
    statuses = Counter(status for each in clients for status in each.result())
    assert statuses[200] and statuses[429] and set(statuses) <= {200, 429, 500, 503}, statuses

    traces = gateway.traces(at_least=CLIENTS * CALLS_EACH)
    assert any(attempt["reason"] == "race" for trace in traces for attempt in trace["attempts"])
    assert any(trace["cache"] == "hit" for trace in traces)
    wait_for(lambda: limits()["spend"]["in_flight"] == 0, "all calls to be settled")
    page = limits()
    spent = sum(trace["cost_usd"] or 0 for trace in traces)
    assert page["spend"]["usd_this_month"] == pytest.approx(spent)
    assert sum(tenant["usd_this_month"] for tenant in page["tenants"]) == pytest.approx(spent)
    assert not any(tenant["in_flight"] or tenant["usd_held"] for tenant in page["tenants"])
