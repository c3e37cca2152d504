"""What a call keeps of its request and attempts, and what outlives it."""

import threading

from harness.dialects import healthy
from harness.failover import model_of, refuse, story
from harness.stored import attempts_of, stored_traces
from harness.upstream import hang, until, whole
from harness.wire import PATIENCE, wait_for

# Tags of core/trace/field.c, for fields that are stored but not shown.
REQUESTED_MODEL, OUTPUT_CAP, INPUT_ESTIMATE, DEADLINE, HAS_TOOLS = range(89, 94)
REPLICA, FIRST_TOKEN, RETRY_AFTER = range(8, 11)
TOOLS = [{"type": "function", "function": {"name": "look_up"}}]


def test_a_trace_has_what_a_replay_needs(serve_two, upstream):
    upstream.play(whole({"error": {"message": "busy"}}, status=429, headers={"retry-after": "40"}))
    gateway = serve_two({})
    asked = {"model": "default", "max_tokens": 77, "tools": TOOLS, "stream": True}
    assert model_of(gateway.call(headers={"x-pacer-deadline-ms": "9000"}, **asked)) == "b"
    [shown] = gateway.traces(1)
    [trace] = stored_traces(gateway)
    facts = [trace[tag] for tag in (REQUESTED_MODEL, OUTPUT_CAP, DEADLINE, HAS_TOOLS)]
    assert facts == [[b"default"], [77], [9000], [1]]
    assert 5 < trace[INPUT_ESTIMATE][0] < 100
    refused, answered = attempts_of(trace)
    assert (refused[REPLICA], refused[RETRY_AFTER], FIRST_TOKEN in refused) == ([1], [40000], False)
    assert 0 < answered[FIRST_TOKEN][0] <= shown["attempts"][1]["duration_ms"] * 1000
    assert RETRY_AFTER not in answered


def test_a_probe_may_be_refused_after_its_call_has_gone(serve_two, upstream):
    """The request's body is freed by then, and an error's wording is compared with it."""
    gate = threading.Event()
    error = {"error": {"message": "Incorrect API key, or unknown parameter"}}
    mistake = whole(error, status=400, headers={"connection": "close"})
    upstream.play(refuse(503), [until(gate), *mistake, hang], healthy)
    breaker = {"breaker": {"failures": 1, "cooldown": "1ms"}}
    budget = {"max_retries": 0, "backup_after_ms": 200, "stream_upstream": True}
    gateway = serve_two(budget, breaker)
    long = [{"role": "user", "content": "word " * 40000}]
    answers = []

    def has_probed():
        answers.append(model_of(gateway.call(messages=long)))
        return len(upstream.requests) > 1

    wait_for(has_probed, "a probe")
    assert set(answers) == {"b"}
    assert story(gateway.traces(len(answers))[-1]) == ["a probe lost", "b race ok"]
    assert not upstream.request(1).hung_up.is_set()
    gate.set()
    assert upstream.request(1).hung_up.wait(PATIENCE)
    assert gateway.call().status == 200
