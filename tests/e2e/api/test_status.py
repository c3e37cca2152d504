"""Status events and keep-alives: comments that tell the user what is going on, and break no SDK."""

import re
import threading

import pytest
from harness.checks import assert_broken, assert_error, assert_has
from harness.dialects import ANSWER, CALLER_KEY, STREAM_ROUTES, answer, healthy, route_of
from harness.failover import (
    STATUS_ON,
    STEADY,
    TALK_ROUTES,
    after,
    final_traces,
    partly,
    refuse,
    several_models,
    statuses,
    stories,
    text_of,
)
from harness.upstream import hang, stream, until
from sdk.drivers import in_node, in_python, in_vercel


def stages(response):
    return [each["stage"] for each in statuses(response)]


def without_comments(response):
    return re.sub(rb"(?m)^:.*\n\n", b"", response.body)


def test_they_tell_of_each_step_and_change_nothing_else(serve_two, upstream):
    upstream.play(refuse(503))
    gateway = serve_two(upstream=STEADY)
    for route in STREAM_ROUTES:
        response = gateway.call(route, headers=STATUS_ON, stream=True)
        assert stages(response) == ["waiting", "retrying", "switching", "done"]
        assert all(each["type"] == "status" and each["message"] for each in statuses(response))
        assert without_comments(response) == answer(route).relayed
        assert response.body.endswith(answer(route).closing[-1])
        assert response.id and "x-pacer-model" not in response.headers
        outcome = {"x-pacer-model": "b", "x-pacer-attempts": "3", "x-pacer-degraded": "failover"}
        assert_has(statuses(response)[-1]["headers"], **outcome)
    assert gateway.call(headers=STATUS_ON).json == answer("chat").body
    assert gateway.call(stream=True).body == answer("chat").relayed


def test_the_head_goes_early_and_an_error_then_travels_in_the_stream(serve_two, upstream):
    gate = threading.Event()
    upstream.play(after(until(gate), refuse(429, "insufficient_quota")))
    gateway = serve_two({"models": ["a"]})
    responses = [
        gateway.send(each, None, STATUS_ON, stream=True).response() for each in TALK_ROUTES
    ]
    gate.set()
    for response in responses:
        assert_broken(response.read(), "insufficient_quota")
        assert stages(response) == ["waiting", "done"]
    for trace in final_traces(gateway, len(TALK_ROUTES)):
        assert_has(trace, status="error", http_status=200, content_sent=False, ttft_ms=None)


def test_the_last_status_has_the_upstreams_headers(serve_two, upstream):
    gate, reply = threading.Event(), answer("chat")
    limit = {"x-ratelimit-remaining-requests": "7"}
    steps = [*reply.opening, *reply.content, until(gate), *reply.closing]
    upstream.play(lambda request: stream(*steps, headers=limit))
    with serve_two().send(headers=STATUS_ON, stream=True) as connection:
        response = connection.response()
        response.read_until(reply.content[-1])
        gate.set()
        assert_has(statuses(response.read())[-1]["headers"], **limit)


def test_a_refusal_before_any_attempt_is_still_an_http_error(serve_two):
    response = serve_two({"max_input_tokens": 1}).call(headers=STATUS_ON, stream=True)
    assert_error(response, 400, "input_too_large")


def test_a_workflow_has_its_own_wording(serve_two, upstream):
    upstream.play([hang])
    wording = {
        "waiting": '少々\n\ndata: "お待ち"',
        "degraded": "Hélas",
        "deadline_exceeded": "Trop tard",
    }
    usual = {"models": ["a"], "max_total_ms": 300, "messages": wording}
    kind = usual | {"fallback_reply": {"text": "Pardon."}}
    gateway = serve_two(workflows={"default": usual, "kind": kind})
    assert_error(gateway.call(), 504, "deadline_exceeded", "Trop tard")
    response = gateway.call(headers=STATUS_ON, stream=True)
    assert [data["error"]["message"] for _, data in response.events] == ["Trop tard"]
    response = gateway.call(headers=STATUS_ON, stream=True, model="kind")
    assert [each["message"] for each in statuses(response)[:2]] == [wording["waiting"], "Hélas"]
    assert text_of(response) == "Pardon." and stages(response)[-1] == "done"


@pytest.mark.parametrize("driver", [in_python, in_node, in_vercel])
def test_an_sdk_returns_the_same_with_them(start_gateway, start_upstream, driver):
    scripts = {"a": refuse(401), "b": healthy, "c": partly(2)}
    servers = {name: start_upstream(script) for name, script in scripts.items()}
    workflows = {
        "good": {"models": ["a", "b"]},
        "kind": {"models": ["a"], "fallback_reply": {"text": ANSWER}},
        "cut": {"models": ["a", "c"]},
        "failed": {"models": ["a"]},
    }
    gateway = start_gateway(several_models(servers, upstream=STEADY, workflows=workflows))
    modes = ["stream"] if driver is in_vercel else ["stream", "helper"]
    ways = [(route, mode) for route in TALK_ROUTES for mode in modes]
    calls = [[*way, name, False] for name in workflows for way in ways]
    plain, told = (driver(gateway.url, CALLER_KEY, calls, headers) for headers in ({}, STATUS_ON))
    answered = 2 * len(ways)
    assert [each.get("text") for each in told[:answered]] == [ANSWER] * answered, told
    assert told[:answered] == plain[:answered]
    assert [each["error"] for each in told[answered:]] == [
        each["error"] for each in plain[answered:]
    ]
    failed = [each for each in final_traces(gateway) if each["workflow"] == "failed"]
    assert sum(each["http_status"] == 200 for each in failed) == len(ways), "the header was sent"


def test_keep_alives_come_after_15_seconds_and_switching_goes_on(serve_two, upstream):
    gate = threading.Event()

    def pausing(request):
        reply = answer(route_of(request))
        return stream(*reply.opening, *reply.content, until(gate), *reply.closing)

    upstream.play(pausing, after(until(gate), refuse(401)))
    gateway = serve_two()
    begun = gateway.send(stream=True).response()
    whole_call = gateway.send()
    silent = [gateway.send(route, stream=True) for route in TALK_ROUTES]
    responses = [each.response() for each in silent]
    for response in [begun, *responses]:
        assert response.read_until(b": keep-alive\n\n") - response.started_at >= 15
    gate.set()
    assert begun.read().body.replace(b": keep-alive\n\n", b"") == answer("chat").relayed
    for route, response in zip(TALK_ROUTES, responses, strict=True):
        assert without_comments(response.read()) == answer(route).relayed
        assert statuses(response)[-1]["headers"]["x-pacer-model"] == "b"
    assert whole_call.response().read().json == answer("chat").body
    assert stories(gateway)[1:] == [["a first auth_error", "b failover ok"]] * 4
