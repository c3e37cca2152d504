"""One run on three nodes."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.dialects import answer, healthy
from harness.gateway import one_model
from harness.runs import CALL_USD, PRICED, TOOLS, Run, limit_of, on_one_model, row_once, rows
from harness.upstream import pause, stream, until
from harness.wire import wait_for
from pytest import approx

WORKFLOWS = {
    "calls": {"run": {"max_calls": 4, "on_limit": "wrap_up"}},
    "cost": {"max_output_tokens": 16, "run": {"max_cost_usd": 0.35}},
    "tools": {"run": {"max_tool_failures": 2}},
    "three": {"run": {"max_calls": 3}},
}


@pytest.fixture
def config(upstream):
    return one_model(upstream, model=PRICED, workflows=on_one_model(WORKFLOWS))


def at_each(run, nodes):
    return [run.at(node) for node in nodes]


@pytest.mark.threads
def test_budgets_figures_and_events_hold_across_nodes(start_nodes, config, upstream):
    nodes = start_nodes(config, "--workers", "2")
    upstream.play(lambda request: [pause(0.05), *healthy(request)])
    for workflow, granted, limit in [("calls", 5, "max_calls"), ("cost", 3, "max_cost_usd")]:
        runs = at_each(Run(nodes[0], workflow), nodes)
        with ThreadPoolExecutor(18) as pool:
            responses = list(pool.map(lambda run: run.call(tools=TOOLS), runs * 6))
        assert [limit_of(r) for r in responses if r.status != 200] == [limit] * (18 - granted)
        for run in runs:
            wanted = (granted, approx(granted * CALL_USD))
            wait_for(lambda r=run, w=wanted: (r.get()["calls"], r.get()["cost_usd"]) == w, wanted)

    one, two, three = at_each(Run(nodes[0], "tools", status="1"), nodes)
    one.span("tool", 1, name="weather", status="error")
    url = two.span("tool", 1, name="weather", status="error")["events_url"]
    one.status("first")
    listener = two.listen(url)
    listener.read_until(b"first")
    go, reply = threading.Event(), answer("chat")
    upstream.play(stream(*reply.opening, reply.content[0], until(go), *reply.events[2:]))
    call = three.send(tools=TOOLS, stream=True).response()
    call.read_until(b"canary-one")
    assert upstream.requests[-1].json["tools"] == TOOLS[1:]
    one.status("second")
    call.read_until(b'"stage":"app","message":"second"')
    go.set()
    call.read()
    three.finish()
    assert [data["message"] for _, data in listener.read().events] == ["first", "second", "Done."]
    assert one.get()["state"] == "finished"
    assert Run(nodes[1], name=one.id, tenant="other").request("GET").status == 404


def test_calls_flow_while_valkey_is_down_and_are_counted_after(start_nodes, valkey, config):
    nodes = start_nodes(config, count=2)
    one, two = at_each(Run(nodes[0], "three"), nodes)
    assert one.call().status == two.call().status == 200
    valkey.stop()
    assert two.call().status == 200
    assert limit_of(two.call()) == "max_calls"
    valkey.start()
    wait_for(lambda: two.get() and one.get()["calls"] == 3, "the nodes to agree", every=0.1)
    assert limit_of(one.call()) == "max_calls"


def test_a_short_budget_does_not_wait_for_a_frozen_valkey(start_nodes, valkey, upstream):
    budget = {"max_total_ms": 2000, "run": {"max_calls": 1}}
    [node] = start_nodes(one_model(upstream, budget, cluster={"timeout_ms": 60000}), count=1)
    run = Run(node)
    valkey.freeze()
    assert run.call().status == 200
    valkey.thaw()
    assert limit_of(run.call()) == "max_calls"


def test_parallel_calls_do_not_send_each_others_parts_again(start_nodes, valkey, config, upstream):
    go, count = threading.Event(), 30
    upstream.play(lambda request: [until(go), *healthy(request)])
    [node] = start_nodes(config, count=1)
    run = Run(node, "tools")
    calls = [run.send() for _ in range(count)]
    upstream.request(count - 1)
    go.set()
    assert [call.response().read().status for call in calls] == [200] * count
    assert run.get()["calls"] == count
    [log] = valkey.command("KEYS", "*:run:*")
    assert 2 * count < valkey.command("LLEN", log) <= 4 * count


def test_a_run_from_three_nodes_is_counted_once_in_postgres(start_nodes, postgres, config):
    nodes = start_nodes(config | {"cluster": {"postgres": postgres.url}})
    runs = [Run(nodes[0], "tools") for _ in range(6)]
    turns = itertools.cycle(nodes)
    for run in runs:
        first = run.at(next(turns)).call(tools=TOOLS)
        run.at(next(turns)).span("tool", 250, name="weather")
        run.at(next(turns)).call()
        run.at(next(turns)).finish()
    wait_for(lambda: postgres.number("SELECT count(*) FROM runs WHERE stage = 2") == 6, "6 runs")
    for node in nodes:
        assert runs[-1].at(node).judge(False, first).status == 200
    wanted = {"judged": 1, "accuracy": 0, "cost_per_success": approx(12 * CALL_USD / 5)}
    row = row_once(nodes[1], "feature", "tools", runs=6, finished=6, calls=12, **wanted)
    assert (row["tool_ms"]["n"], row["tool_ms"]["mean"]) == (6, 250)
    row_once(nodes[2], "model", "tools", calls=12, **wanted)
    assert len(rows(nodes[0], "feature", "--by", "run")) == 6
