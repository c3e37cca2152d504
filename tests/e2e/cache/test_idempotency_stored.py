"""An Idempotency-Key is stored before its call is sent, and outlives its answer."""

import contextlib
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.checks import assert_error
from harness.dialects import CANARY, healthy
from harness.failover import STEADY, after, refuse, several_models
from harness.upstream import close, hang, until
from harness.wire import wait_for
from test_affinity import cluster_of

HOSTED = {"tools": [{"type": "web_search"}]}


def once(name):
    return {"idempotency-key": f"{CANARY}-{name}"}


def config_for(upstream, **top_level):
    return several_models({"a": upstream}, {"max_retries": 0}, STEADY, **top_level)


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_a_key_outlives_the_process(request, start_gateway, upstream, store):
    upstream.play(healthy, refuse(503), healthy, [hang], healthy)
    gateway = start_gateway(config_for(upstream, **cluster_of(request, store)))
    assert [gateway.call(headers=once(name)).status for name in ("done", "failed")] == [200, 503]
    gateway.restart()
    assert gateway.call(headers=once("failed")).status == 200
    gateway.send(headers=once("open"))
    upstream.request(3)
    gateway.restart(kill=True)
    for name in ("done", "open"):
        assert_error(gateway.call(headers=once(name)), 409, "answer_gone", "new key")
    assert_error(gateway.call(headers=once("done"), prompt="?"), 422, "idempotency_conflict")
    assert len(upstream.requests) == 4
    assert gateway.call(headers=once("done") | {"x-pacer-tenant": "other"}).status == 200


@pytest.mark.parametrize("store", ["sqlite", "postgres", "valkey"])
def test_a_hosted_tool_that_may_have_run_is_not_run_again(request, start_gateway, upstream, store):
    config = config_for(upstream, **cluster_of(request, store))
    first = start_gateway(config)
    second = first if store == "sqlite" else start_gateway(config)

    def repeat(name, at=second):
        return at.call("responses", headers=once(name), **HOSTED)

    upstream.play([hang])
    with first.send("responses", headers=once("left"), **HOSTED):
        sent = upstream.request()
    wait_for(sent.hung_up.is_set, "the hang-up")
    upstream.play([close], refuse(500), refuse(429, "rate_limit_error"), healthy)
    names = ("cut", "500", "429")
    assert [repeat(name, at=first).status for name in names] == [502, 500, 429]
    assert repeat("429").status == 200
    for name in ("left", "cut", "500"):
        assert_error(repeat(name), 409, "answer_gone")
    assert len(upstream.requests) == 5


@pytest.mark.threads
def test_one_of_many_calls_through_nodes_on_postgres_is_sent(start_gateway, upstream, postgres):
    gate = threading.Event()
    upstream.play(after(until(gate)))
    config = config_for(upstream, cluster={"postgres": postgres.url})
    nodes = [start_gateway(config, "--workers", "2") for _ in range(2)]
    with ThreadPoolExecutor(6) as pool:
        calls = [pool.submit(node.call, headers=once("all")) for node in nodes * 3]
        wait_for(lambda: sum(call.done() for call in calls) == 3, "the other node's refusals")
        gate.set()
    assert sorted(call.result().status for call in calls) == [200] * 3 + [409] * 3
    assert len(upstream.requests) == 1


def test_a_call_whose_key_cannot_be_stored_is_not_sent(start_gateway, upstream):
    gateway = start_gateway(config_for(upstream))
    assert gateway.call(headers=once("before")).status == 200
    with contextlib.closing(sqlite3.connect(gateway.data_dir / "registry.db", 30)) as db:
        db.execute("BEGIN IMMEDIATE")
        assert_error(gateway.call(headers=once("locked")), 503, "overloaded", "has not sent")
        assert len(upstream.requests) == 1
        assert gateway.call(headers=once("before")).headers["x-pacer-cache"] == "hit"
        assert gateway.call("responses").status == 200
    assert gateway.call(headers=once("locked")).status == 200
    gateway.wait_for_log("being stored again")
