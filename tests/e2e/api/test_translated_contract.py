"""What a caller asked for holds, or is billed as it went out, where the upstream cannot be told."""

import json

from harness.checks import assert_broken, assert_error
from harness.clouds import cloud, gemini_body, gemini_event, says_hello
from harness.dialects import TOOL, answer, healthy, route_of
from harness.failover import model_of, saying, several_models, story, text_of
from harness.upstream import stream, whole

AGE = {"type": "integer", "minimum": 0, "multipleOf": 2}
SCHEMA = {"type": "object", "properties": {"age": AGE}, "required": ["age"]}
FORMAT = {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA, "strict": True}}
TOOLS = [{"type": "function", "name": TOOL, "parameters": SCHEMA, "strict": True}]


def test_bounds_that_the_upstream_lacks_are_checked(start_gateway, upstream, backup):
    config = several_models({"a": upstream, "b": backup})
    config["upstreams"]["a"]["kind"] = "anthropic"
    config["upstreams"]["google"] = cloud("gemini", upstream)
    config["models"]["g"] = {"upstream": "google"}
    config["workflows"]["gemini"] = {"models": ["g"]}
    config["workflows"]["alone"] = {"models": ["a"]}
    config["workflows"]["joined"] = {"models": ["a", "b"], "stream_upstream": True}
    gateway = start_gateway(config)
    backup.play(saying('{"age":2}'))
    for text in ('{"age":4}', "I would rather not."):
        upstream.play(saying(text))
        assert model_of(gateway.call(response_format=FORMAT)) == "a"
        assert text_of(gateway.call(response_format=FORMAT, stream=True)) == text

    upstream.play(saying('{"age":', "-4}"))
    for workflow in ("default", "joined"):
        trace = gateway.trace(gateway.call(model=workflow, response_format=FORMAT))
        assert story(trace) == ["a first rejected", "b escalation ok"]
    response = gateway.call(model="alone", response_format=FORMAT)
    assert_error(response, 422, "answer_rejected", "#/properties/age/minimum")
    assert_broken(gateway.call(response_format=FORMAT, stream=True), "answer_rejected")

    upstream.play(lambda sent: answer(route_of(sent), ('{"age":-4}',), tool=True).script(sent))
    assert model_of(gateway.call("responses", tools=TOOLS)) == "b"
    response = gateway.call("responses", tools=TOOLS, stream=True)
    assert_broken(response, "answer_rejected")
    assert b".done" not in response.body

    odd = {"text": json.dumps({"age": 3})}
    upstream.play(whole(gemini_body(odd)), stream(gemini_event(odd, finish="STOP")))
    assert_error(gateway.call(model="gemini", response_format=FORMAT), 422, "answer_rejected")
    response = gateway.call(model="gemini", response_format=FORMAT, stream=True)
    assert_broken(response, "answer_rejected")


def test_stop_sequences_hold_on_responses(start_gateway, upstream):
    upstream.play(healthy)
    gateway = start_gateway(several_models({"a": upstream}, upstream={"routes": ["responses"]}))
    reply = gateway.call("messages", stop_sequences=[" canary-two"]).json
    assert reply["content"] == [{"type": "text", "text": "canary-one"}]
    assert (reply["stop_reason"], reply["stop_sequence"]) == ("stop_sequence", " canary-two")
    assert text_of(gateway.call(stop=" canary-two", stream=True)) == "canary-one"
    [block] = gateway.call("messages", stop_sequences=["three!"]).json["content"]
    assert block["text"].endswith("canary-three")
    assert not any(b"stop" in each.body for each in upstream.requests)


def test_a_tier_that_was_dropped_is_not_billed(start_gateway, upstream):
    upstream.play(says_hello)
    models = {"m": {"upstream": "u", "name": "gemini-2.5-pro"}}
    gateway = start_gateway({"upstreams": {"u": cloud("vertex", upstream)}, "models": models})
    usual, *others = (
        gateway.trace(gateway.call(service_tier=tier)) for tier in ("auto", "flex", "priority")
    )
    for trace in others:
        assert trace["dropped_hints"] == "service_tier"
        assert trace["cost_usd"] == usual["cost_usd"] > 0
