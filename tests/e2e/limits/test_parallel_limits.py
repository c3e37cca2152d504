"""Limits that hold while many calls are open, and while the provider works in the background."""

import itertools
import threading
from collections import Counter

import pytest
from harness.checks import assert_error, assert_has
from harness.dialects import answer, typed, usage_of
from harness.gateway import one_model
from harness.ledger import await_total, rows
from harness.upstream import hang, stream, until, whole
from harness.wire import wait_for
from test_quotas import away_from_midnight, use, who  # noqa: F401

PRICED = {"price": {"input": 2, "output": 8}}
CAP = 4000


def writes_its_cap(release):
    def script(request):
        made = request.json.get("max_tokens", CAP)
        reply = answer("chat", usage=usage_of("chat", made=made)).script(request)
        return [until(release), *reply] if made > 10 else reply

    return script


def statuses(calls):
    return Counter(call.response().read().status for call in calls)


@pytest.mark.threads
@pytest.mark.parametrize("node_count", [1, 3])
def test_thirty_calls_at_once_pass_a_limit_by_one_answer(
    start_gateway, upstream, request, node_count
):
    tiers = {
        "tenant": {"usd_per_day": 0.1},
        "user": {"per_user": {"usd_per_month": 0.1}},
        "tokens": {"tokens_per_minute": 600},
        "far": {"usd_per_day": 1000, "tokens_per_minute": 10**8},
    }
    workflows = {"default": {}, "cached": {"cache": {"ttl": "1h", "scope": "tenant"}}}
    config = one_model(upstream, model=PRICED, tiers=tiers, workflows=workflows)
    if node_count > 1:
        config["cluster"] = request.getfixturevalue("valkey").cluster
    nodes = [start_gateway(config, "--workers", "2") for _ in range(node_count)]
    cases = [
        ("tenant", "default", {"max_tokens": CAP}, 4),
        ("tenant", "default", {}, 4),
        ("tenant", "cached", {"max_tokens": CAP}, 4),
        ("user", "default", {"max_tokens": CAP, "stream": True}, 4),
        ("tokens", "default", {"max_tokens": CAP}, 1),
        ("far", "default", {}, 30),
    ]
    for number, (tier, workflow, members, served) in enumerate(cases):
        release = threading.Event()
        upstream.play(writes_its_cap(release))
        assert nodes[0].call(headers=who("terse"), max_tokens=5).status == 200
        upstream.requests.clear()
        headers = who(f"t{number}", "ann") | {"x-pacer-tier": tier, "x-pacer-workflow": workflow}
        calls = [
            node.send(headers=headers, prompt=f"canary {i}", **members)
            for i, node in zip(range(30), itertools.cycle(nodes))
        ]
        upstream.request(29 if tier == "far" else 0)  # far from a limit, none waits
        release.set()
        assert statuses(calls) == Counter({200: served, 429: 30 - served}), cases[number]
        assert len(upstream.requests) == served


def test_a_call_near_a_limit_waits_for_earlier_ones_within_its_deadline(serve, upstream):
    release = threading.Event()
    upstream.play(lambda request: [until(release), *answer("chat").script(request)])
    gateway = serve(model=PRICED, tiers={"default": {"usd_per_day": 0.01}})
    calls = [gateway.send(max_tokens=CAP) for _ in range(10)]
    upstream.request()
    with gateway.send(max_tokens=CAP):  # it leaves while it waits
        hurried = gateway.call(headers={"x-pacer-deadline-ms": "300"})
    assert_error(hurried, 429, "rate_limited", "usd_per_day", "in flight")
    assert len(upstream.requests) == 1
    release.set()
    assert statuses(calls) == {200: 10}
    assert_has(use(gateway, "?tenant=default"), in_flight=0, usd_held=0)


class Background:
    """A provider whose responses are queued until `usage` is set."""

    def __init__(self):
        self.numbers, self.usage = itertools.count(), None

    def __call__(self, request):
        if request.method == "GET":
            status = "completed" if self.usage else "in_progress"
            name = request.target.rpartition("/")[2]
            return whole({"id": name, "status": status, "output": [], "usage": self.usage})
        queued = {"id": f"resp_{next(self.numbers)}", "status": "queued", "output": []}
        if not request.json.get("stream"):
            return whole(queued | {"usage": None})
        delta = typed("response.output_text.delta", delta="canary")
        return stream(typed("response.created", response=queued), delta, hang)


@pytest.mark.parametrize("streams", [False, True])
def test_a_background_response_holds_its_cap_and_is_booked_once(serve, upstream, streams):
    provider = Background()
    upstream.play(provider)
    gateway = serve(model=PRICED, tiers={"default": {"usd_per_day": 1}}, passthrough="u")

    def start():
        members = {"background": True, "max_output_tokens": 100_000, "stream": streams}
        with gateway.send("responses", **members) as connection:
            return connection.response().status

    def spend():
        return use(gateway, "?tenant=default")

    assert Counter(start() for _ in range(20)) == {200: 2, 429: 18}
    await_total(gateway.source, "calls", 2)
    gateway.restart(kill=True)
    assert_has(spend(), usd_today=0, usd_held=pytest.approx(1.6, abs=0.001))
    assert start() == 429
    provider.usage = usage_of("responses", 1000, 10_000)
    for _ in range(2):
        assert gateway.request("GET", "/v1/responses/resp_0").json["status"] == "completed"
    assert spend()["usd_today"] >= 0.082
    wait_for(lambda: spend()["usd_held"] == 0, "pacer to fetch the other")
    gateway.restart()
    assert_has(spend(), usd_today=0.164, usd_held=0)
    booked = {"calls": 2, "attempts": 2, "output_tokens": 20_000, "estimated_attempts": 0}
    assert_has(rows(gateway.source)["default"], cost_usd=0.164, **booked)


def test_the_passthrough_relays_only_what_is_free_under_a_limit(serve, upstream):
    upstream.play(whole({}))
    tiers = {
        "spend": {"usd_per_day": 5},
        "tokens": {"tokens_per_minute": 5000},
        "users": {"per_user": {"usd_per_month": 5}},
        "requests": {"requests_per_minute": 100},
    }
    gateway = serve(model=PRICED, tiers=tiers, passthrough="u")
    dear = "images/generations audio/speech batches fine_tuning/jobs novelty"
    free = ["GET responses/r", "POST responses/r/cancel", "POST files", "DELETE files/f"]
    for tier in tiers:
        headers = {"x-pacer-tier": tier}
        for path in dear.split():
            response = gateway.request("POST", f"/v1/{path}", {}, headers)
            if tier == "requests":
                assert response.status == 200
            else:
                assert_error(response, 403, "forbidden", "limit on spend or tokens")
        for method, path in map(str.split, free):
            assert gateway.request(method, f"/v1/{path}", {}, headers).status == 200
    assert len(upstream.requests) == len(dear.split()) + len(tiers) * len(free)
