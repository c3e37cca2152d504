"""What a customer sees of its own use: GET /pacer/usage, replies' headers, and spend alerts."""

import csv
import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from harness.checks import assert_error, assert_has
from harness.dialects import INPUT_TOKENS, OUTPUT_TOKENS, answer, healthy, route_of
from harness.gateway import Gateway, one_model
from harness.ledger import ALL_DAYS, bill
from harness.manual import assert_shaped_like, text_of
from harness.runs import CALL_USD, PRICED
from harness.upstream import Upstream, whole
from harness.wire import wait_for
from pytest import approx

TENANTS = ("acme", "beta", "rated", "free", "tight", "quiet")
KEYS = [{"name": name, "key": f"canary-key-of-{name}", "tenant": name} for name in TENANTS]
KEYS += [{"name": "admin", "key": "canary-key-of-admin", "admin": True}]
KEYS += [{"name": "backend", "key": "canary-key-of-backend"}]
PRO = {"usd_per_day": 10, "usd_per_month": 100, "requests_per_minute": 100, "max_concurrency": 9}
TIERS = {
    "pro": PRO | {"per_user": {"usd_per_day": 1}},
    "rated": {"requests_per_minute": 2, "tokens_per_minute": 600},
    "tight": {"usd_per_month": 0.1},
}
PLANS = {"acme": "pro", "beta": "pro", "quiet": "pro", "rated": "rated", "tight": "tight"}
PROVIDERS = {"x-ratelimit-remaining-tokens": "987654", "anthropic-ratelimit-requests-limit": "4321"}
CAPPED = {"max_output_tokens": 8}


def key_of(name, **headers):
    own = {f"x-pacer-{header}": value for header, value in headers.items()}
    return own | {"x-api-key": f"canary-key-of-{name}"}


def config_for(upstream, **top_level):
    tenants = {name: {"tier": tier} for name, tier in PLANS.items()}
    callers = {"keys": KEYS, "tiers": TIERS, "tenants": tenants}
    return one_model(upstream, CAPPED, model=PRICED, **callers | top_level)


def provider(request):
    if request.json.get("stream"):
        return healthy(request)
    return whole(answer(route_of(request)).body, 200, PROVIDERS | {"x-request-id": "theirs"})


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    server = Upstream(provider)
    node = Gateway(tmp_path_factory.mktemp("usage"), config_for(server, spend={"usd_per_day": 500}))
    yield node.wait_until_listening()
    node.finish()
    server.stop()


def ask(gateway, key, query="", **headers):
    return gateway.request("GET", f"/pacer/usage?{query}", None, key_of(key, **headers))


def usage_once(gateway, key, calls, query=""):
    def probe():
        page = ask(gateway, key, query).json
        return sum(row["calls"] for row in page["rows"]) == calls and page

    return wait_for(probe, f"{calls} calls of {key}", every=0.1)


def midnight(text):
    time = datetime.fromisoformat(text)
    assert time == time.replace(hour=0, minute=0, second=0, microsecond=0)
    return time


def test_a_key_sees_its_tenants_ledger_and_limits(gateway):
    for name, user in [("acme", "ann"), ("acme", "bob"), ("beta", "ann")]:
        assert gateway.call(headers=key_of(name, user=user)).status == 200
    page = usage_once(gateway, "acme", 2)
    assert_shaped_like(json.loads(text_of("usage", "json", "user_limits")), page)
    assert_has(page, tenant="acme", user=None, tier="pro", user_limits=None)
    [row] = page["rows"]
    assert row in bill(gateway.source, period=())["rows"] and row["cost_usd"] == 2 * CALL_USD
    limits, now = page["limits"], datetime.now(UTC)
    assert set(limits) == set(PRO)
    assert_has(limits["usd_per_day"], limit=10, used=0.1422, remaining=9.8578, held=0)
    assert_has(limits["max_concurrency"], limit=9, used=0, remaining=9, resets_at=None)
    assert timedelta() < midnight(limits["usd_per_day"]["resets_at"]) - now <= timedelta(days=1)
    month = midnight(limits["usd_per_month"]["resets_at"])
    assert month.day == 1 and timedelta() < month - now <= timedelta(days=31)

    ann = ask(gateway, "acme", "user=ann&by=user,model").json
    assert [(row["user"], row["model"], row["calls"]) for row in ann["rows"]] == [("ann", "m", 1)]
    assert ann["user_limits"]["usd_per_day"]["used"] == CALL_USD
    sheet = ask(gateway, "acme", f"format=csv&by=tenant,user&from={ALL_DAYS[1]}").body.decode()
    assert [row[:3] for row in csv.reader(sheet.splitlines())][1:] == [
        ["acme", "ann", "1"],
        ["acme", "bob", "1"],
    ]

    assert usage_once(gateway, "admin", 1, "tenant=beta")["limits"]["usd_per_day"]["limit"] == 10
    everyone = ask(gateway, "admin").json
    assert {"acme", "beta"} <= {row["tenant"] for row in everyone["rows"]}
    assert everyone["tenant"] is None and everyone["limits"]["usd_per_day"]["limit"] == 500
    assert [row["tenant"] for row in bill([*gateway.source, "--tenant", "beta"])["rows"]] == [
        "beta"
    ]


def test_no_key_but_an_admins_sees_another_tenant(gateway):
    for key in ("quiet", "backend"):
        assert_error(ask(gateway, key, "tenant=acme"), 403, "forbidden", "admin: true")
        assert_error(ask(gateway, key, tenant="acme"), 403, "forbidden")
    assert ask(gateway, "backend").json["tenant"] == "default"
    quiet = ask(gateway, "quiet", "tenant=&tenant=acme&by=tenant,key").json
    assert quiet["rows"] == [] and quiet["limits"]["usd_per_month"]["remaining"] == 100
    assert ask(gateway, "nobody").status == 401
    for query, words in [
        ("by=colour", "expected tenant"),
        ("from=2026-03-01T09:00", "whole UTC days"),
        ("tennant=acme", "did you mean tenant"),
        ("user=ann", "Give tenant"),
    ]:
        assert_error(ask(gateway, "admin", query), 400, "invalid_request", words)


def about_limits(response):
    return {k: v for k, v in response.headers.items() if re.search("ratelimit|-usd$", k)}


def test_replies_tell_what_is_left_in_their_apis_own_headers(gateway):
    first = gateway.call(headers=key_of("rated"))
    left = about_limits(first)
    assert 0 < float(left.pop("x-ratelimit-reset-requests").removesuffix("s")) <= 30
    assert float(left.pop("x-ratelimit-reset-tokens").removesuffix("s")) < 60
    assert (
        600 - INPUT_TOKENS - OUTPUT_TOKENS <= int(left.pop("x-ratelimit-remaining-tokens")) <= 600
    )
    assert left == {
        "x-ratelimit-limit-requests": "2",
        "x-ratelimit-remaining-requests": "1",
        "x-ratelimit-limit-tokens": "600",
    }
    assert first.headers["x-request-id"] == "theirs"
    left = about_limits(gateway.call("messages", headers=key_of("rated"), stream=True))
    assert len(left) == 6 and left["anthropic-ratelimit-requests-remaining"] == "0"
    assert datetime.fromisoformat(left["anthropic-ratelimit-requests-reset"]) > datetime.now(UTC)
    refused = gateway.call(headers=key_of("rated"))
    assert (refused.status, refused.headers["x-ratelimit-remaining-requests"]) == (429, "0")

    responses = [gateway.call(headers=key_of("tight")) for _ in range(3)]
    assert [each.status for each in responses] == [200, 200, 429]
    assert [each.headers["x-pacer-remaining-usd"] for each in responses] == ["0.0289", "0.0", "0.0"]
    assert midnight(responses[0].headers["x-pacer-reset-usd"]).day == 1
    assert PROVIDERS.items() <= about_limits(responses[0]).items()  # no limit takes their names
    user = gateway.call(headers=key_of("backend", tenant="other", tier="pro", user="ann"))
    assert (user.headers["x-pacer-limit-usd"], user.headers["x-pacer-remaining-usd"]) == (
        "1.0",
        "0.9289",
    )
    assert not PROVIDERS.items() & about_limits(user).items()


def test_only_the_operator_sees_the_whole_bill(gateway):
    assert about_limits(gateway.call(headers=key_of("free"))) == PROVIDERS
    own = about_limits(gateway.call(headers=key_of("backend")))
    assert own.items() >= (PROVIDERS | {"x-pacer-limit-usd": "500.0"}).items()


def alerting(upstream, hook, limit=0.25, **top_level):
    """The tenant's calls take it to 28, 57, 85 and 114% of the limit."""
    alerts = [{"at": "50%", "notify": "hook"}, {"at": "100%", "notify": "hook", "per_user": True}]
    tiers = TIERS | {"pro": {"usd_per_month": limit, "per_user": {"usd_per_month": 0.072}}}
    webhooks = {"hook": {"url": hook.url, "secret": "a-secret-of-the-webhook-0123456789"}}
    return config_for(upstream, tiers=tiers, webhooks=webhooks, spend_alerts=alerts, **top_level)


def told(hook, count):
    wait_for(lambda: len(hook.requests) >= count, f"{count} messages")
    data = [request.json["data"] for request in hook.requests]
    return [(each["tenant"], each["user"], each["share"], each["limit_usd"]) for each in data]


def spend(gateway, calls=1, name="acme", **headers):
    return [gateway.call(headers=key_of(name, **headers)).status for _ in range(calls)]


def test_a_webhook_hears_of_each_crossing_once(start_gateway, start_upstream, upstream):
    hook = start_upstream(whole(b"", 500), whole(b""))
    gateway = start_gateway(alerting(upstream, hook))
    too_large = [{"role": "user", "content": "word " * 4000}]
    assert gateway.call(headers=key_of("acme"), messages=too_large).status == 429  # and no alert
    assert spend(gateway, 2) == [200] * 2
    failed = hook.request()
    gateway.restart()
    assert told(hook, 2) == [("acme", None, 0.5, 0.25)] * 2
    assert hook.requests[1].headers["webhook-id"] == failed.headers["webhook-id"]
    assert_shaped_like(json.loads(text_of("usage", "json", "spend.threshold")), failed.json)
    assert_has(failed.json["data"], limit="usd_per_month", spent_usd=0.1422)

    assert spend(gateway, 4) == [200, 200, 429, 429]
    assert told(hook, 3)[2:] == [("acme", None, 1, 0.25)]
    gateway.restart()
    assert spend(gateway) == [429]
    gateway.reload(alerting(upstream, hook, limit=0.5))  # a new limit has new crossings
    wait_for(lambda: spend(gateway) == [200], "the new limit")
    assert told(hook, 4)[3:] == [("acme", None, 0.5, 0.5)]
    assert spend(gateway, 2, "beta", user="ann") == [200, 429]  # it stops short of 100%
    told(hook, 5)
    gateway.stop()
    assert told(hook, 5)[4:] == [("beta", "ann", 1, 0.072)]


def used_at(node):
    return ask(node, "acme").json["limits"]["usd_per_month"]["used"]


@pytest.mark.parametrize("shares", ["valkey", "both"])
def test_a_cluster_counts_and_tells_once(start_nodes, start_upstream, upstream, request, shares):
    hook = start_upstream(whole(b""))
    cluster = {"postgres": request.getfixturevalue("postgres").url} if shares == "both" else {}
    nodes = start_nodes(alerting(upstream, hook, cluster=cluster), count=2)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(spend, nodes)) == [[200]] * 2
    told(hook, 1)
    for node in nodes:
        wait_for(lambda n=node: used_at(n) == 0.1422, "both nodes' spend", every=0.1)
        if shares == "both":
            assert usage_once(node, "acme", 2)["rows"][0]["cost_usd"] == approx(2 * CALL_USD)
    for node in nodes:
        wait_for(lambda n=node: spend(n) == [429], "the limit")
    told(hook, 2)
    for node in nodes:
        node.stop()
    assert told(hook, 2) == [("acme", None, 0.5, 0.25), ("acme", None, 1, 0.25)]


def test_the_claim_of_a_node_that_died_is_taken_over(start_nodes, start_upstream, upstream, valkey):
    hook = start_upstream(whole(b""))
    [first] = start_nodes(alerting(upstream, hook), count=1)
    assert spend(first, 2) == [200] * 2
    name = hook.request().headers["webhook-id"]
    first.stop()
    [key] = valkey.command("KEYS", f"*{name}")
    assert valkey.command("GET", key) == b"1"

    valkey.command("FLUSHALL")
    valkey.command("SET", key, 0)  # as a node leaves it that has yet to store its message
    [second] = start_nodes(alerting(upstream, hook), count=1)
    valkey.command("CONFIG", "SET", "slowlog-log-slower-than", 0)
    valkey.command("CONFIG", "SET", "slowlog-max-len", 100000)
    assert spend(second, 2) == [200] * 2
    wait_for(lambda: name in str(valkey.command("SLOWLOG", "GET", -1)), "its claim", every=0.1)
    valkey.command("DEL", key)  # it has run out
    assert told(hook, 2) == [("acme", None, 0.5, 0.25)] * 2
    assert hook.requests[1].headers["webhook-id"] == name
