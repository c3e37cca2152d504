"""A rollout as the Helm chart makes it: a node starts on an empty disk, and once it is ready an old
one gets SIGTERM, drains, and loses its disk. nginx is told of none of it."""

import shutil
import signal
import threading
from types import SimpleNamespace

import pytest
from harness.dialects import ANSWER, INPUT_TOKENS, OUTPUT_TOKENS, answer, healthy, request_body
from harness.gateway import Gateway, one_model
from harness.ledger import rows
from harness.nginx import Nginx, reserve_port
from harness.nodes import Load, assert_stored_once, wait_for_health
from harness.upstream import stream, until
from harness.wire import wait_for

KEY = "sk-canary-0123456789abcdef"
ADMIN = {"x-api-key": KEY}
CALLER = {"x-pacer-tenant": "acme", "x-pacer-user": "ann"}
USD_A_CALL = (1000 * INPUT_TOKENS + 2000 * OUTPUT_TOKENS) / 1e6


def whole_stream(response):
    events = [data for _, data in response.events]
    deltas = [choice["delta"] for each in events[:-1] for choice in each["choices"]]
    assert events[-1] == "[DONE]" and "".join(d.get("content") or "" for d in deltas) == ANSWER
    return response


def spend_on(node):
    """What counts toward the limits of the bill, the tenant and the user."""
    queries = ("", "?tenant=acme", "?tenant=acme&user=ann")
    bill, *others = (node.request("GET", f"/pacer/limits{q}", headers=ADMIN).json for q in queries)
    return [each["usd_this_month"] for each in (bill["spend"], *others)]


def await_spend(nodes, usd):
    for node in nodes:
        wait_for(lambda n=node: min(spend_on(n)) > usd - 1e-6, "the spend on each node", 0.1)
        assert spend_on(node) == [pytest.approx(usd)] * 3


def test_three_nodes_are_replaced_under_load_with_no_failed_call_and_no_lost_spend(
    cleanup, upstream, valkey, postgres, tmp_path_factory, tmp_path
):
    limit = {"usd_per_month": 100000}
    config = one_model(
        upstream,
        {"max_output_tokens": 100, "max_retries": 0, "max_stall_ms": 600000},
        {"headers": {"x-node": "${NODE}"}},
        {"price": {"input": 1000, "output": 2000}},
        keys=[{"name": "app", "key": KEY, "admin": True}],
        tiers={"default": limit | {"per_user": limit, "requests_per_minute": 100000}},
        spend=limit,
        cluster=valkey.cluster | {"postgres": postgres.url, "node": "${NODE}"},
    )
    ports, names = [reserve_port(cleanup) for _ in range(4)], iter("abcdefg")

    def start(port):
        name, folder = next(names), tmp_path_factory.mktemp("pod")
        flags = ["--ephemeral-disk"] * (name == "c")  # only an outage needs it
        node = Gateway(folder, config, *flags, env={"NODE": name}, listen=f"127.0.0.1:{port}")
        cleanup.callback(node.process.kill)
        node.name = name
        assert node.wait_until_listening().request("GET", "/readyz").status == 200
        return node

    reply, gates = answer("chat"), {name: threading.Event() for name in "abc"}
    held_at = []

    def play(request):
        if request.json.get("seed") is None:
            return healthy(request)
        held_at.append(node := request.headers["x-node"])
        return stream(*reply.opening, reply.content[0], until(gates[node]), *reply.events[2:])

    upstream.play(play)
    old, new, spare = [start(port) for port in ports[:3]], [], ports[3]
    front = Nginx(cleanup, tmp_path, ports, KEY)
    streams = SimpleNamespace(call=lambda headers: whole_stream(front.call(headers, stream=True)))

    held = []
    while not set(held_at) >= {"a", "b", "c"}:  # least_conn soon gives one to each
        assert len(held) < 30
        held.append(front.send(request_body("chat", stream=True, seed=1), CALLER))
        held[-1].read_until(b"canary-one")

    with Load([front, streams], CALLER) as load:
        for node in old:
            new.append(start(spare))
            load.go_on(10)
            node.terminate()
            node.wait_for_log("(?s)no longer ready.*draining")
            load.go_on(10)
            assert node.process.poll() is None  # for the stream that began before the rollout
            if meets_outage := node is old[-1]:
                postgres.server.stop()
            gates[node.name].set()
            if meets_outage:  # so only its disk has the last stream's cost
                node.wait_for_log("waiting to hand over")
                postgres.server.start()
            node.stop()
            shutil.rmtree(node.data_dir)
            spare = node.port
        load.go_on(10)
    ids = load.ids + [whole_stream(response.read()).id for response in held]

    assert len(upstream.requests) == len(ids)  # none was made twice
    assert {request.headers["x-node"] for request in upstream.requests} == set("abcdef")
    usd = len(ids) * USD_A_CALL
    await_spend(new, usd)
    source = new[0].source
    wait_for(lambda: rows(source)["acme"]["calls"] >= len(ids), "every call in the ledger", 0.2)
    billed = rows(source)["acme"]
    assert (billed["calls"], billed["cost_usd"]) == (len(ids), pytest.approx(usd))
    assert_stored_once(new[0], ids)

    # No disk that knew the old nodes' spend is left, and now Valkey forgets it too.
    wait_for_health(new, status="ok")
    valkey.stop()
    wait_for_health(new, status="degraded")
    valkey.start()
    wait_for_health(new, status="ok")
    new.append(newest := start(spare))
    assert newest.call(headers=ADMIN | CALLER).status == 200
    await_spend(new, usd + USD_A_CALL)
    for node in new:
        node.process.send_signal(signal.SIGINT)  # which gives no notice
    for node in new:
        assert node.process.wait(30) == 0, node.log
