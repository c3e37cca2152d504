"""accept, fallback_reply, resume and stream_upstream."""

import base64
import hashlib
import hmac
import threading

import pytest
from harness.checks import assert_broken, assert_error, assert_has
from harness.dialects import (
    ANSWER,
    CALLER_KEY,
    CANARY,
    DONE,
    STREAM_ROUTES,
    WORDS,
    answer,
    envelope,
    event,
    healthy,
    route_of,
    usage_of,
)
from harness.failover import (
    ENDINGS,
    STEADY,
    TALK_ROUTES,
    final_traces,
    model_of,
    partly,
    refuse,
    saying,
    several_models,
    stories,
    story,
    text_of,
)
from harness.upstream import close, hang, pause, stream, until, whole
from sdk.drivers import in_python

SORRY = "Désolé, a person will reply."
FALLBACK = {"fallback_reply": {"text": SORRY}, "max_retries": 0}
RESUME = {"resume": True}
ASSEMBLE = {"stream_upstream": True}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]


def assert_sdks_get(gateway, text, modes=("whole", "stream", "helper")):
    """Returns the number of calls."""
    calls = [[route, mode, "default", False] for route in TALK_ROUTES for mode in modes]
    wanted = [{"text": text, "ending": ENDINGS[route]} for route, *_ in calls]
    assert in_python(gateway.url, CALLER_KEY, calls) == wanted
    return len(calls)


def test_a_rejected_answer_escalates_unseen(serve_two, upstream, backup):
    upstream.play(saying("canary ", "in prose"))
    backup.play(saying('{"canary"', ": 1}"))
    gateway = serve_two({"accept": {"schema": {"type": "object", "required": ["canary"]}}})
    calls = assert_sdks_get(gateway, '{"canary": 1}')
    for trace in final_traces(gateway, calls):
        assert story(trace) == ["a first rejected", "b escalation ok"]
        assert_has(trace, degraded=[], within_budget=True)
        assert trace["wasted_usd"] == pytest.approx(trace["cost_usd"] / 2)
    assert "has opened" not in gateway.log


def test_an_accepted_stream_is_held_and_then_arrives_unchanged(serve_two, upstream, backup):
    def slow_ending(request):
        reply = answer(route_of(request))
        return stream(*reply.opening, *reply.content, pause(0.4), *reply.closing)

    upstream.play(slow_ending)
    gateway = serve_two({"accept": {"regex": "three$", "finished": True}})
    for route in STREAM_ROUTES:
        response = gateway.call(route, stream=True)
        assert response.body == answer(route).relayed
        assert response.head_at - response.started_at >= 0.4
    assert all(each["ttft_ms"] >= 400 for each in final_traces(gateway, len(STREAM_ROUTES)))
    assert not backup.requests


def test_when_no_answer_passes(serve_two):
    usual = {"models": ["a", "b"], "accept": {"not_regex": "two"}}
    workflows = {"default": usual, "kind": usual | FALLBACK}
    workflows["json"] = usual | FALLBACK | {"accept": {"json": True}}
    gateway = serve_two(workflows=workflows)
    assert_error(gateway.call(stream=True), 422, "answer_rejected", "not_regex")
    assert text_of(gateway.call(stream=True, model="kind")) == SORRY
    assert_error(gateway.call(model="json"), 422, "answer_rejected", "json")
    assert stories(gateway) == [["a first rejected", "b escalation rejected"]] * 3


def test_a_call_to_an_unknown_tool_escalates(serve_two, backup):
    backup.play(saying("canary"))
    gateway = serve_two({"accept": {"tool_calls": True}})
    other = [{"type": "function", "function": {"name": "clock"}}]
    assert model_of(gateway.call(stream=True, tools=TOOLS)) == "a"
    assert model_of(gateway.call(stream=True, tools=other)) == "b"


def test_the_fallback_reply_is_an_answer_to_every_sdk(serve_two, upstream, backup):
    upstream.play(refuse(503))
    backup.play(refuse(429, "slow_down", {"retry-after": "1"}))
    gateway = serve_two(FALLBACK, STEADY)
    calls = assert_sdks_get(gateway, SORRY)
    response = gateway.call()
    assert model_of(response) == response.json["model"] == "pacer-fallback"
    assert response.headers["x-pacer-degraded"] == "fallback_reply"
    assert "retry-after" not in response.headers
    for trace in final_traces(gateway, calls + 1):
        assert_has(trace, status="ok", error_code="slow_down", model="pacer-fallback")
        assert_has(trace, degraded=["fallback_reply"], within_budget=False)


def test_what_the_fallback_reply_does_not_cover(serve_two, upstream):
    upstream.play(refuse(503))
    gateway = serve_two(FALLBACK | {"models": ["a"], "max_input_tokens": 500})
    assert gateway.call(tools=TOOLS).status == 200
    assert gateway.call(tools=TOOLS, tool_choice="required").status == 503
    assert gateway.call(response_format={"type": "json_object"}).status == 503
    assert gateway.call("responses", text={"format": {"type": "json_object"}}).status == 503
    assert gateway.call("messages", tool_choice={"type": "any"}).status == 503
    assert_error(gateway.call(prompt="canary " * 1000), 400, "input_too_large")
    upstream.play(partly(1))
    assert_broken(gateway.call(stream=True), "upstream_broken")


@pytest.mark.parametrize("streamed", [False, True])
def test_a_timeout_hands_over_to_a_person(serve_two, start_upstream, upstream, streamed):
    key, receiver = b"canary-signing-key", start_upstream(whole({}))
    hook = {"url": receiver.url + "/hook", "secret": "whsec_" + base64.b64encode(key).decode()}
    upstream.play([hang])
    budget = {"models": ["a"], "max_total_ms": 300}
    budget["fallback_reply"] = {"text": SORRY, "notify": "desk"}
    gateway = serve_two(budget, webhooks={"desk": hook})
    connection = gateway.send(stream=streamed, headers={"x-pacer-tenant": "acme"})
    upstream.request()
    gateway.terminate()  # the message must get out all the same
    response = connection.response().read()
    assert SORRY.encode() in response.body and not response.cut
    message = receiver.request()
    signed = "{webhook-id}.{webhook-timestamp}.".format_map(message.headers).encode() + message.body
    signature = base64.b64encode(hmac.digest(key, signed, hashlib.sha256)).decode()
    assert message.headers["webhook-signature"] == f"v1,{signature}"
    assert message.json["type"] == "call.fallback_reply" and CANARY.encode() not in message.body
    data = message.json["data"]
    assert_has(data, request_id=response.id, tenant="acme", error_code="deadline_exceeded")
    assert_has(final_traces(gateway)[0], status="ok", missed=["max_total_ms"])


@pytest.mark.parametrize(
    ("script", "outcome"),
    [(partly(2), "broken"), (partly(2, hang), "stalled")],
    ids=["cut", "stall"],
)
def test_a_broken_stream_is_resumed_unseen(serve_two, upstream, backup, script, outcome):
    upstream.play(script)
    backup.play(saying(ANSWER[:3], ANSWER[3:25], ANSWER[25:]))
    gateway = serve_two(RESUME | {"max_stall_ms": 1500}, STEADY)
    calls = assert_sdks_get(gateway, ANSWER, ("stream", "helper"))
    routes = STREAM_ROUTES if outcome == "broken" else ()
    for route in routes:
        response = gateway.call(route, stream=True)
        assert text_of(response) == ANSWER
        numbers = [data["sequence_number"] for _, data in response.events if route == "responses"]
        assert numbers == list(range(len(numbers))) and (numbers or route != "responses")
    for trace in final_traces(gateway, calls + len(routes)):
        assert story(trace) == [f"a first {outcome}", "b resume ok"]
        assert_has(trace, status="ok", model="b", degraded=["failover"])
        assert 0 < trace["wasted_usd"] < trace["cost_usd"]


def test_a_lone_model_resumes_itself_within_max_retries(serve_two, upstream):
    upstream.play(partly(1), partly(2), healthy, partly(1))
    gateway = serve_two(RESUME | {"models": ["a"], "max_retries": 2})
    assert text_of(gateway.call(stream=True)) == ANSWER
    assert_broken(gateway.call(stream=True), "upstream_broken")
    broken = ["a first broken", "a resume broken"]
    assert stories(gateway) == [[*broken, "a resume ok"], [*broken, "a resume broken"]]


@pytest.mark.parametrize(
    "script",
    [saying(WORDS[0], "canary-other"), saying(WORDS[0]), refuse(503)],
    ids=["differs", "shorter", "refused"],
)
def test_an_answer_that_does_not_repeat_the_text_is_not_spliced(
    serve_two, upstream, backup, script
):
    upstream.play(partly(2))
    backup.play(script)
    gateway = serve_two(RESUME | {"max_retries": 0}, STEADY)
    for route in STREAM_ROUTES:
        response = gateway.call(route, stream=True)
        assert_broken(response, "upstream_broken")
        assert text_of(response) == "".join(WORDS[:2])
    for trace in final_traces(gateway, len(STREAM_ROUTES)):
        assert_has(trace, status="error", content_sent=True, wasted_usd=trace["cost_usd"])


def test_nothing_is_resumed_once_a_tool_call_has_begun(serve_two, upstream, backup):
    gateway = serve_two(RESUME)
    for route in TALK_ROUTES:
        reply = answer(route, tool=True)
        upstream.play(stream(*reply.opening, reply.content[0], end=close))
        assert_broken(gateway.call(route, stream=True), "upstream_broken")
    assert not backup.requests


def test_a_resumed_stream_can_be_truncated_once_it_has_caught_up(serve_two, upstream, backup):
    upstream.play(partly(2))
    backup.play(partly(3, hang))
    gateway = serve_two(RESUME | {"max_total_ms": 2000, "on_deadline": "truncate"}, STEADY)
    marks = [b'"length"', b'"length"', b"response.incomplete", b'"max_tokens"']
    streams = [gateway.send(route, stream=True) for route in STREAM_ROUTES]
    for connection, mark in zip(streams, marks, strict=True):
        response = connection.response().read()
        assert text_of(response) == ANSWER and mark in response.body
    backup.play(partly(1, hang))
    assert_broken(gateway.call(stream=True), "deadline_exceeded")
    assert [each["status"] for each in final_traces(gateway)] == ["truncated"] * 4 + ["timeout"]


@pytest.mark.parametrize("translated", ["a", "b"])
def test_a_chat_stream_is_resumed_across_apis(start_gateway, upstream, backup, translated):
    upstream.play(partly(2))
    config = several_models({"a": upstream, "b": backup}, RESUME)
    config["upstreams"][translated]["kind"] = "anthropic"
    gateway = start_gateway(config)
    response = gateway.call(stream=True, stream_options={"include_usage": True})
    *chunks, done = [data for _, data in response.events]
    assert (text_of(response), done) == (ANSWER, "[DONE]") and chunks[-1]["usage"]
    assert len({each["id"] for each in chunks}) == 1
    assert stories(gateway) == [["a first broken", "b resume ok"]]


def test_a_client_that_leaves_closes_a_resumption(serve_two, upstream, backup):
    upstream.play(partly(2))
    backup.play([hang])
    gateway = serve_two(RESUME)
    with gateway.send(stream=True):
        backup.request()
    assert stories(gateway) == [["a first broken", "b resume cancelled"]]


def without_nulls(value):
    if isinstance(value, dict):
        return {name: without_nulls(each) for name, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if isinstance(value, list) else value


def test_an_assembled_answer_is_the_whole_one(serve_two, upstream):
    gateway = serve_two(ASSEMBLE)
    cases = [(route, {}) for route in STREAM_ROUTES]
    cases += [(route, {"tools": []}) for route in TALK_ROUTES]
    for route, members in cases:
        response = gateway.call(route, **members)
        assert response.headers["content-type"].startswith("application/json")
        assert without_nulls(response.json) == without_nulls(answer(route, tool=bool(members)).body)
        assert upstream.requests[-1].json["stream"] is True
    assert gateway.call("embeddings").json == answer("embeddings").body
    for trace in final_traces(gateway, len(cases) + 1)[:-1]:
        assert trace["ttft_ms"] and not trace["stream"] and not trace["usage_estimated"]


def test_reasoning_choices_and_logprobs_survive_assembly(serve_two, upstream):
    def piece(index, finish=None, **delta):
        tokens = [{"token": delta["content"], "logprob": -0.5}] if "content" in delta else []
        choice = {"index": index, "delta": delta, "logprobs": {"content": tokens}}
        return event(
            envelope("chat.completion.chunk", choices=[choice | {"finish_reason": finish}])
        )

    pieces = [piece(0, reasoning_content="hm"), piece(1, content="x"), piece(0, content="a")]
    pieces += [piece(1, "length", content="y"), piece(0, "stop", content="b")]
    upstream.play(stream(*pieces, answer("chat").usage_chunk, DONE))
    reply = serve_two(ASSEMBLE).call(n=2, logprobs=True).json
    first, second = reply["choices"]
    assert_has(first["message"], role="assistant", content="ab", reasoning_content="hm")
    assert (second["message"]["content"], second["finish_reason"]) == ("xy", "length")
    assert [each["token"] for each in second["logprobs"]["content"]] == ["x", "y"]
    assert reply["usage"] == usage_of("chat")


@pytest.mark.parametrize(
    ("script", "told"),
    [
        (partly(2), ["a first broken", "a retry broken", "b failover ok"]),
        (partly(2, hang), ["a first stalled", "b failover ok"]),
        ([hang], ["a first lost", "b race ok"]),
    ],
    ids=["cut", "stall", "silence"],
)
def test_assembly_hides_a_fault_in_mid_answer(serve_two, upstream, script, told):
    upstream.play(script)
    gateway = serve_two(ASSEMBLE | {"max_stall_ms": 1000, "backup_after_ms": 1500}, STEADY)
    assert_sdks_get(gateway, ANSWER, ["whole"])
    assert stories(gateway) == [told] * 3


def test_an_assembled_answer_can_be_truncated(serve_two, upstream):
    upstream.play(partly(2, hang))
    budget = {"models": ["a"], "max_total_ms": 1500, "on_deadline": "truncate"}
    [choice] = serve_two(ASSEMBLE | budget).call().json["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("".join(WORDS[:2]), "length")


def test_a_reload_and_a_drain_spare_a_held_answer(serve_two, upstream, backup):
    gate = threading.Event()
    upstream.play(partly(3, until(gate), *answer("chat").closing))
    backup.play(saying("canary"))
    gateway = serve_two({"accept": {"regex": "^canary$"}})
    connection = gateway.send(stream=True)
    upstream.request()
    gateway.reload(several_models({"c": upstream}))
    gateway.wait_for_log("reloaded")
    gateway.terminate()
    gate.set()
    assert text_of(connection.response().read()) == "canary"
    assert stories(gateway) == [["a first rejected", "b escalation ok"]]


def test_a_stall_is_seen_before_the_deadline_by_default(serve_two, serve, upstream):
    upstream.play(partly(1, hang))
    stalled = serve({"max_total_ms": 5000}).send(stream=True)
    assert text_of(serve_two(RESUME | {"max_total_ms": 6000}).call(stream=True)) == ANSWER
    assert_broken(stalled.response().read(), "stream_stalled")
