"""Only an answer made under its workflow's full budget is stored, and any other says so."""

import threading

import pytest
from harness.dialects import answer, healthy
from harness.failover import after, model_of, partly, refuse, saying, several_models
from harness.runs import TOOLS, Run
from harness.stored import stored_traces
from harness.upstream import hang, until, whole

CACHE = {"cache": {"ttl": "1h", "scope": "tenant"}, "max_retries": 0}
PACK = {"on_oversize": "pack", "max_input_tokens": 1000}
TALK = [{"role": ("user", "assistant")[n % 2], "content": f"{n} " + "abc " * 90} for n in range(41)]


def marks(response):
    assert response.status == 200, response
    return response.headers["x-pacer-cache"], response.headers.get("x-pacer-degraded")


def test_an_answer_that_a_runs_money_lessened_is_marked_and_not_stored(serve_two, upstream):
    capped = CACHE | {"models": ["a"], "max_output_tokens": 1000}
    workflows = {
        "capped": capped | {"run": {"max_cost_usd": 0.5}},
        "cheaper": capped | {"models": ["a", "b"], "run": {"max_cost_usd": 0.002}},
        "ample": capped | {"run": {"max_cost_usd": 50}},
        "own": capped | {"max_cost_usd": 0.5},
    }
    gateway = serve_two(workflows=workflows, models={"a": {"price": {"input": 1, "output": 1000}}})
    for workflow, model in [("capped", "a"), ("cheaper", "b")]:
        for streamed in (False, True):
            lesser = Run(gateway, workflow).call(stream=streamed)
            assert (model_of(lesser), marks(lesser)) == (model, ("miss", "cost"))
        assert gateway.trace(lesser)["degraded"] == ["cost"]
        assert marks(gateway.call(model=workflow)) == ("miss", "cost")  # in a run of its own
    for workflow in ("ample", "own"):
        twice = [marks(Run(gateway, workflow).call()) for _ in range(2)]
        assert twice == [("miss", None), ("hit", None)]


def test_a_failed_subrequest_or_a_hidden_failover_is_marked(start_gateway, start_upstream):
    servers = {
        "a": start_upstream(),
        "down": start_upstream(refuse(500)),
        "wrong": start_upstream(saying("no")),
    }
    rules = [{"name": "hard", "when": {"difficulty": "high"}, "set": {"max_output_tokens": 900}}]
    usual = CACHE | {"models": ["a"]}
    workflows = {
        "summary": usual | PACK | {"context": {"summarize_with": "down"}},
        "classify": usual | {"classify": {"model": "down"}, "rules": rules},
        "failover": usual | {"models": ["down", "wrong", "a"], "accept": {"regex": "canary"}},
    }
    gateway = start_gateway(several_models(servers, workflows=workflows))
    for how in workflows:
        twice = [marks(gateway.call(model=how, messages=TALK)) for _ in range(2)]
        assert twice == [("miss", how)] * 2


def ending(reason):
    body = answer("chat").body
    return whole(body | {"choices": [body["choices"][0] | {"finish_reason": reason}]})


def test_only_a_known_end_at_the_full_cap_is_stored(serve_two, upstream, backup):
    gateway = serve_two(CACHE | {"max_cost_usd": 0.001, "accept": {"regex": "canary"}})
    backup.play(ending("length"))
    for script, first, again in [
        (ending("length"), None, "hit"),
        (ending("a_new_reason"), None, "miss"),
        (saying("wrong"), "cost", "miss"),
    ]:
        upstream.play(script)
        twice = [marks(gateway.call(prompt=f"{first} {again}")) for _ in range(2)]
        assert twice == [("miss", first), (again, first)]


def test_an_answer_cut_at_the_callers_deadline_is_marked(serve_two, upstream):
    upstream.play(partly(2, hang), healthy)
    gateway = serve_two(CACHE | {"on_deadline": "truncate", "stream_upstream": True})
    assert marks(gateway.call(headers={"x-pacer-deadline-ms": 1500})) == ("miss", "truncated")
    assert marks(gateway.call()) == ("miss", None)


def test_a_wrap_up_is_marked(serve_two):
    gateway = serve_two(CACHE | {"run": {"max_calls": 1, "on_limit": "wrap_up"}})
    run = Run(gateway, "default")
    calls = [run.call(prompt=str(turn), tools=TOOLS) for turn in range(2)]
    assert [marks(each) for each in calls] == [("miss", None), ("miss", "wrap_up")]


@pytest.mark.parametrize("shared", [False, True])
def test_a_reused_answer_has_its_first_headers(request, serve_two, upstream, shared):
    cluster = {"cluster": request.getfixturevalue("valkey").cluster} if shared else {}
    gateway = serve_two(CACHE | PACK, **cluster)
    items = [{"id": "short", "text": "abc"}, {"id": "long", "text": "xyz " * 5000}]
    names = ("x-pacer-trimmed-tokens", "x-pacer-context-dropped")
    miss, hit = [gateway.call(pacer={"context": items}) for _ in range(2)]
    assert marks(hit) == ("hit", None) and miss.headers[names[1]] == "long"
    assert [hit.headers[name] for name in names] == [miss.headers[name] for name in names]
    assert not {*names} & {*[gateway.call() for _ in range(2)][1].headers}

    upstream.play(refuse(503))
    first = gateway.call(prompt="?", headers={"idempotency-key": "k"})
    if shared:
        gateway.restart()
    again = gateway.call(prompt="?", headers={"idempotency-key": "k"})
    assert [marks(first), marks(again)] == [("miss", "failover"), ("hit", "failover")]


def test_schemas_in_another_order_have_entries_of_their_own(serve_two, upstream):
    def asking(names):
        schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}}
        json_schema, tool = {"type": "json_schema", "schema": schema}, {"name": "f"}
        use = {"type": "tool_use", "id": "1", "name": "f", "input": dict.fromkeys(names, 1)}
        return [
            ("chat", {"response_format": {"type": "json_schema", "json_schema": json_schema}}),
            ("chat", {"tools": [{"type": "function", "function": tool | {"parameters": schema}}]}),
            ("responses", {"text": {"format": json_schema}, "store": False}),
            ("messages", {"tools": [tool | {"input_schema": schema}]}),
            ("messages", {"messages": [{"role": "assistant", "content": [use]}]}),
        ]

    upstream.play(saying("no tool"))
    gateway = serve_two(CACHE)
    for names, result in [("ab", "miss"), ("ba", "miss"), ("ab", "hit")]:
        for route, members in asking(names):
            assert marks(gateway.call(route, **members)) == (result, None), members


def stored_replica(gateway):
    """Of its one trace, which keeps it for `pacer why` only. See core/trace/wire.h."""
    [trace] = stored_traces(gateway)
    [replica] = trace[85]
    return replica


def test_a_hedged_whole_reply_is_traced_under_the_replica_that_won(start_gateway, start_upstream):
    hedged, asked = threading.Event(), []

    def playing(number):
        def script(request):
            asked.append(number)
            if len(asked) == 1:
                return after(until(hedged), healthy)(request)
            hedged.set()
            return [hang]

        return script

    replicas = [start_upstream(playing(number)) for number in (1, 2)]
    gateway = start_gateway(several_models({"a": replicas}, {"backup_after_ms": 200}))
    assert gateway.call().status == 200
    gateway.stop()
    assert stored_replica(gateway) == asked[0] != asked[1]
