"""Limits on tenants, users and the whole bill."""

import contextlib
import sqlite3
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.checks import assert_error, assert_has
from harness.dialects import INPUT_TOKENS, OUTPUT_TOKENS, PATHS, healthy, request_body
from harness.gateway import Gateway, one_model, run_pacer
from harness.upstream import hang, until
from harness.wire import wait_for

PRICE = {"price": {"input": 0, "output": 1_000_000 / OUTPUT_TOKENS}}  # a dollar a call
WORKERS = ("--workers", "4")


def who(tenant, user=None):
    return {"x-pacer-tenant": tenant, "x-pacer-user": user}


def use(gateway, query=""):
    return gateway.request("GET", f"/pacer/limits{query}").json


def await_settled(gateway, query):
    wait_for(lambda: use(gateway, query)["in_flight"] == 0, "all calls to be settled")
    return use(gateway, query)


def crowd(gateway, count, headers=None):
    """Opens that many connections at once, so that every worker gets some."""
    connections = [gateway.connect() for _ in range(count)]
    return [each.send("POST", PATHS["chat"], request_body("chat"), headers) for each in connections]


def statuses(connections):
    return Counter(connection.response().read().status for connection in connections)


def held_until(event):
    return lambda request: [until(event), *healthy(request)]


@pytest.fixture(autouse=True)
def away_from_midnight():
    left = 86400 - time.time() % 86400
    if left < 60:
        time.sleep(left + 1)


@pytest.fixture
def limited(start_gateway, upstream):
    def start(tier=None, budget=None, **top_level):
        config = one_model(upstream, budget, model=PRICE, tiers={"default": tier}, **top_level)
        gateway = start_gateway(config, *WORKERS)
        gateway.config = config
        return gateway

    return start


@pytest.mark.threads
def test_requests_per_minute_is_exact_across_workers(limited, upstream):
    gateway = limited({"requests_per_minute": 3}, {"fallback_reply": {"text": "Sorry."}})
    calls = {tenant: crowd(gateway, 16, who(tenant)) for tenant in "abc"}
    assert [statuses(each) for each in calls.values()] == [{200: 3, 429: 13}] * 3
    assert len(upstream.requests) == 9
    refused = gateway.call(headers=who("a"))
    assert_error(refused, 429, "rate_limited", "requests_per_minute", '"a"')
    assert 1 < int(refused.headers["retry-after"]) <= 20
    assert_has(gateway.trace(refused), status="rejected", counted_apart=True, attempts=[])


def test_a_call_fits_once_retry_after_has_passed(limited):
    gateway = limited({"requests_per_minute": 30})
    refused = next(r for r in (gateway.call() for _ in range(200)) if r.status == 429)
    time.sleep(int(refused.headers["retry-after"]))
    assert gateway.call().status == 200


@pytest.mark.threads
def test_max_concurrency_is_exact_across_workers_and_reloads(limited, upstream):
    release = threading.Event()
    upstream.play(held_until(release))
    gateway = limited({"max_concurrency": 5})
    calls = crowd(gateway, 40)
    gateway.traces(at_least=35)
    gateway.reload(gateway.config)
    gateway.wait_for_log("reloaded")
    assert_error(gateway.call(), 429, "rate_limited", "max_concurrency")
    release.set()
    assert statuses(calls) == {200: 5, 429: 35}
    assert statuses(crowd(gateway, 5)) == {200: 5}


@pytest.mark.parametrize("stream", [False, True])
def test_one_call_after_another_never_counts_as_two_at_once(limited, stream):
    gateway = limited({"max_concurrency": 1})
    connections = [gateway.connect() for _ in range(8)]
    body = request_body("chat", stream=stream)
    for connection in connections * 25:
        assert connection.request("POST", PATHS["chat"], body).status == 200


def test_a_client_that_leaves_gives_back_what_it_held(limited, upstream):
    upstream.play([hang], healthy)
    gateway = limited({"max_concurrency": 1, "usd_per_day": 500})
    with gateway.send():
        upstream.request()
        assert use(gateway, "?tenant=default")["usd_held"] > 0
    assert await_settled(gateway, "?tenant=default")["usd_held"] == 0
    assert gateway.call().status == 200


def test_each_user_of_each_tenant_has_its_own_limit(limited):
    gateway = limited({"requests_per_minute": 3, "per_user": {"requests_per_minute": 1}})
    assert gateway.call(headers=who("a", "ann")).status == 200
    for _ in range(3):  # these take nothing from the tenant
        assert_error(gateway.call(headers=who("a"), user="ann"), 429, "rate_limited", "per_user")
    for caller in (who("a", "bo"), who("b", "ann"), who("a")):
        assert gateway.call(headers=caller).status == 200
    assert_error(gateway.call(headers=who("a", "cy")), 429, "rate_limited", 'tenant "a"')
    assert_has(use(gateway, "?tenant=a&user=%61nn"), user="ann", requests=1)
    assert_error(gateway.request("GET", "/pacer/limits?user=ann"), 400, "invalid_request")


def test_tokens_are_settled_at_what_was_used(limited):
    gateway = limited({"tokens_per_minute": 60})
    too_large = gateway.call(prompt="word " * 500)
    assert_error(too_large, 400, "input_too_large", "tokens_per_minute")
    for _ in range(60 // (INPUT_TOKENS + OUTPUT_TOKENS)):
        assert gateway.call(max_tokens=100_000).status == 200
    assert_error(gateway.call(prompt="word " * 30), 429, "rate_limited", "tokens_per_minute")


def test_limits_judge_a_request_as_it_is_once_packed(limited, upstream):
    gateway = limited({"tokens_per_minute": 600}, {"context": {"max_items": 1}})
    items = [{"text": f"{n} " + "abc " * 100} for n in range(20)]
    assert gateway.call(pacer={"context": items}, max_tokens=10).status == 200
    required = [item | {"required": True} for item in items]
    refused = gateway.call(pacer={"context": required}, max_tokens=10)
    assert_error(refused, 400, "input_too_large", "tokens_per_minute")
    upstream.play([hang])
    with gateway.send(pacer={"context": required[:4]}, max_tokens=10):
        upstream.request(1)
        refused = gateway.call(pacer={"context": required[:4]}, max_tokens=10)
        assert_error(refused, 429, "rate_limited", "tokens_per_minute")
    await_settled(gateway, "?tenant=default")


def test_limits_judge_only_the_inputs_that_the_cache_lacks(limited, upstream):
    gateway = limited({"tokens_per_minute": 600}, {"cache": {"ttl": "1h", "scope": "tenant"}})
    known, new = "abc " * 400, "xyz " * 400
    assert gateway.call("embeddings", input=[known]).status == 200
    assert gateway.call("embeddings", input=[known, new]).status == 200
    assert upstream.request(1).json["input"] == [new]


@pytest.mark.parametrize("kill", [False, True])
def test_spend_survives_a_restart(limited, kill):
    tier = {"usd_per_day": 2, "per_user": {"usd_per_month": 1}}
    gateway = limited(tier, spend={"usd_per_month": 3})
    tenant = "o'hare; é"
    for user in ("ann", "bo"):
        assert gateway.call(headers=who(tenant, user)).status == 200
    if kill:
        with contextlib.closing(sqlite3.connect(gateway.data_dir / "ledger.db")) as db:
            total = "SELECT sum(nano_usd) FROM ledger"
            wait_for(lambda: db.execute(total).fetchone() == (2e9,), "spend on disk")
    gateway.restart(kill)
    [restored] = use(gateway)["tenants"]
    assert_has(restored, tenant=tenant, usd_today=2)
    again = who(tenant)
    assert_error(gateway.call(headers=again), 429, "spend_limit_reached", "usd_per_day")
    assert gateway.call(headers=who("b")).status == 200
    assert_error(gateway.call(headers=who("c")), 429, "spend_limit_reached", "whole bill")


def test_spend_waits_in_memory_while_its_file_is_locked(limited):
    gateway = limited(spend={"usd_per_day": 2})
    with contextlib.closing(sqlite3.connect(gateway.data_dir / "ledger.db")) as db:
        db.execute("BEGIN IMMEDIATE")
        assert gateway.call().status == 200
        gateway.wait_for_log("cannot store spend")
        assert gateway.request("GET", "/healthz").json["status"] == "degraded"
        assert gateway.call().status == 200
    gateway.wait_for_log("spend is being stored again")
    assert use(gateway.restart())["spend"]["usd_today"] == 2


@pytest.mark.parametrize("name", ["ledger.db", "spend.db"])
def test_a_damaged_spend_file_stops_the_start(upstream, tmp_path, name):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / name).write_bytes(b"not a database" * 100)
    gateway = Gateway(tmp_path, one_model(upstream))
    assert gateway.process.wait(30) == 1
    assert f"{name} is damaged" in gateway.log


def test_a_limit_on_spend_refuses_a_model_without_a_price(limited, upstream):
    gateway = limited(spend={"usd_per_day": 5})
    assert_error(gateway.call(model="unlisted"), 403, "forbidden", "limit on spend")
    gateway.write_config(one_model(upstream, spend={"usd_per_day": 5}))
    done = run_pacer("check", "-c", gateway.config_file)
    assert done.returncode == 2 and 'price for model "m"' in done.stderr


def test_an_idempotent_repeat_is_not_charged(limited):
    gateway = limited({"requests_per_minute": 1, "usd_per_day": 5})
    assert [gateway.call(headers={"idempotency-key": "k"}).status for _ in "abc"] == [200] * 3
    assert await_settled(gateway, "?tenant=default")["usd_today"] == 1


def test_a_rule_moves_a_tenant_near_its_limit_to_a_free_model(start_gateway, upstream):
    rule = {"name": "thrift", "when": {"spend_share_over": "60%"}, "set": {"models": ["own"]}}
    config = one_model(upstream, {"rules": [rule]}, model=PRICE)
    config["models"]["own"] = {"price": {"input": 0, "output": 0}}
    gateway = start_gateway(config | {"tiers": {"default": {"usd_per_day": 2}}})
    served = [gateway.call(headers=who(tenant)) for tenant in "aaaab"]
    assert [each.headers["x-pacer-model"] for each in served] == ["m", "m", "own", "own", "m"]
    assert served[2].headers["x-pacer-degraded"] == "pressure"


@pytest.mark.parametrize("when", [{"queue_depth_over": 1}, {"in_flight_over": 1}])
def test_a_rule_sends_calls_around_a_busy_upstream(start_gateway, start_upstream, when):
    release = threading.Event()
    busy, spare = start_upstream(held_until(release)), start_upstream()
    rule = {"when": when | {"tenant": "late"}, "set": {"models": ["spare"]}}
    config = one_model(busy, {"models": ["m"], "rules": [rule]}, upstream={"concurrency": 2})
    config["upstreams"]["spare"] = {"url": spare.url}
    config["models"]["spare"] = {"upstream": "spare"}
    gateway = start_gateway(config | {"tiers": {"default": {"max_concurrency": 9}}})
    calls = crowd(gateway, 4)
    wait_for(lambda: use(gateway, "?tenant=default")["in_flight"] == 4, "a backlog")
    assert gateway.call(headers=who("late")).headers["x-pacer-model"] == "spare"
    release.set()
    assert statuses(calls) == {200: 4}
    assert gateway.call(headers=who("late")).headers["x-pacer-degraded"] == "pressure"


def test_a_flood_of_names_resets_nothing_and_keeps_no_listed_tenant_out(limited):
    gateway = limited({"usd_per_day": 1}, limits={"accounts": 10}, tenants={"listed": {}})
    assert gateway.call(headers=who("first")).status == 200
    with ThreadPoolExecutor(4) as pool:
        flood = list(pool.map(lambda i: gateway.call(headers=who(f"t{i}")), range(60)))
    assert Counter(each.status for each in flood) == {200: 9, 503: 51}
    assert_error(gateway.call(headers=who("late")), 503, "overloaded", "limits.accounts")
    assert_error(gateway.call(headers=who("first")), 429, "spend_limit_reached")
    assert gateway.call(headers=who("listed")).status == 200
    assert use(gateway)["tenants_tracked"] == 11
