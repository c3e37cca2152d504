"""Seeded mixes of every fault, budget key and impatient client, across workers and reloads."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.dialects import ANSWER, STREAM_ROUTES, answer, error_event, healthy, route_of
from harness.failover import (
    STATUS_ON,
    final_traces,
    late,
    partly,
    refuse,
    saying,
    several_models,
    text_of,
)
from harness.upstream import hang, pause, reset

CALLS, WORKFLOWS = 400, 40
DEADLINE_MS, LATENESS_MS = 900, 1500
MAX_COST_USD = 0.0002
SORRY = "Sorry."
SCRIPTS = [
    *[healthy] * 5,
    late(0.05),
    late(0.25),
    late(0.1, refuse(503)),
    late(0.1, partly(2)),
    refuse(429, "slow_down", {"retry-after-ms": "50"}),
    refuse(429, "insufficient_quota"),
    refuse(400, "content_policy_violation"),
    refuse(400, "context_length_exceeded"),
    saying("canary-other"),
    partly(0),
    partly(0, hang),
    partly(1, pause(0.05)),
    partly(2, hang),
    lambda request: partly(2, error_event(route_of(request)))(request),
    lambda request: [reset],
    lambda request: [hang],
]
EASY = {"when": {"difficulty": "low"}, "set": {"max_retries": 0}}
OPTIONS = [
    {"max_ttft_ms": 200},
    {"max_ttft_ms": 400, "on_late": "fail"},
    {"max_attempt_ms": 200},
    {"max_stall_ms": 100},
    {"max_retries": 3},
    {"backup_after_ms": 30},
    {"max_cost_usd": MAX_COST_USD, "max_output_tokens": 60},
    {"on_deadline": "truncate"},
    {"resume": True},
    {"stream_upstream": True},
    {"accept": {"regex": "three$"}},
    {"fallback_reply": {"text": SORRY}},
    {"classify": {"model": "a"}, "rules": [EASY]},
]


def some_workflow(chance):
    workflow = {"models": chance.sample("abcd", chance.randint(1, 3)), "max_total_ms": DEADLINE_MS}
    for option in OPTIONS:
        workflow |= option if chance.random() < 0.35 else {}
    return workflow


def make_call(gateway, seed):
    """The response, or None if the client left."""
    chance = random.Random(seed)
    route, streamed = chance.choice(STREAM_ROUTES), chance.random() < 0.7
    workflow = f"w{chance.randrange(WORKFLOWS)}"
    headers = STATUS_ON if chance.random() < 0.3 else {}
    if chance.random() < 0.3:
        workflow, headers = "w0", headers | {"idempotency-key": f"{streamed}-{seed // 30}"}
    with gateway.send(route, headers=headers, stream=streamed, model=workflow) as connection:
        if chance.random() < 0.15:
            return time.sleep(chance.random() * 0.3)
        return connection.response().read()


def check_stream(response, trace):
    last, text = response.events[-1][1], text_of(response)
    if trace["status"] == "ok":
        assert text in (ANSWER, SORRY, "canary-other")
    else:
        assert ANSWER.startswith(text)
    if trace["status"] in ("ok", "truncated"):
        ending = answer(trace["route"]).closing[-1]
        assert last == "[DONE]" or last["type"].encode() in ending + b"response.incomplete"
    else:
        assert last["type"] == "error" and b"[DONE]" not in response.body


@pytest.mark.parametrize("seed", [1, 2])
def test_every_call_ends_whole_or_in_an_error_inside_its_budget(
    start_gateway, start_upstream, seed
):
    chance = random.Random(seed)
    workflows = {f"w{number}": some_workflow(chance) for number in range(WORKFLOWS)}
    upstreams = [start_upstream(lambda it: chance.choice(SCRIPTS)(it)) for _ in range(5)]
    servers = dict(zip("abcd", [upstreams[:2], *upstreams[2:]], strict=True))
    breaker = {"breaker": {"failures": 3, "cooldown": "100ms"}}
    config = several_models(servers, upstream=breaker, workflows=workflows)
    config["upstreams"]["c"]["kind"] = "anthropic"
    config["retry_budget"] = {"share": "100%"}
    gateway = start_gateway(config, "--workers", "2")
    with ThreadPoolExecutor(24) as pool:
        calls = [pool.submit(make_call, gateway, seed * CALLS + each) for each in range(CALLS)]
        for call in calls[::50]:
            call.result()
            gateway.reload(config)
    traces = {each["request_id"]: each for each in final_traces(gateway)}
    responses = [response for call in calls if (response := call.result())]
    assert len(responses) > CALLS / 2
    for response in responses:
        trace = traces[response.id]
        assert not response.cut and response.status == trace["http_status"], (response, trace)
        if trace["stream"] and response.status == 200:
            check_stream(response, trace)
        else:
            assert (response.status == 200) == (trace["status"] in ("ok", "truncated")), trace
    for trace in traces.values():
        assert trace["total_ms"] < DEADLINE_MS + LATENESS_MS, trace
        assert all(each["outcome"] for each in trace["attempts"]), trace
        assert (trace["wasted_usd"] or 0) <= (trace["cost_usd"] or 0), trace
        limit = workflows.get(trace["workflow"], {}).get("max_cost_usd", 1)
        assert (trace["cost_usd"] or 0) <= limit, trace
    attempts = [each for trace in traces.values() for each in trace["attempts"]]
    assert sum(len(each.requests) for each in upstreams) <= len(attempts)
    assert {each["reason"] for each in attempts} >= {"retry", "failover", "race", "probe"}
