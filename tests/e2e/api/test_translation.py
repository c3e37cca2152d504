"""An application on the OpenAI SDK, served by an upstream that speaks only Messages."""

import collections.abc
import json
import types
import typing

import pytest
from harness.checks import assert_broken, assert_error, assert_has
from harness.dialects import (
    ANSWER,
    CALLER_KEY,
    PROMPT,
    TOOL,
    UPSTREAM_KEY,
    answer,
    error_event,
    healthy,
    usage_of,
)
from harness.failover import (
    final_traces,
    model_of,
    partly,
    refuse,
    several_models,
    stories,
    text_of,
)

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": TOOL, "description": "d", "parameters": SCHEMA}}]


def fits(value, kind):
    """Whether JSON has this type of the `anthropic` package's. Unknown members do not fit."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if hasattr(kind, "__value__"):
        return fits(value, kind.__value__)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return fits(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, each) for each in arguments)
    if origin is typing.Literal:
        return value in arguments
    if hasattr(kind, "__required_keys__"):
        members = typing.get_type_hints(kind, include_extras=True)
        needed = {name for name in members if typing.get_origin(members[name]) is typing.Required}
        return (
            isinstance(value, dict)
            and needed <= set(value) <= set(members)
            and all(fits(each, members[name]) for name, each in value.items())
        )
    if origin in (dict, collections.abc.Mapping):
        return isinstance(value, dict) and all(fits(each, arguments[1]) for each in value.values())
    if origin:
        return isinstance(value, list) and all(fits(each, arguments[0]) for each in value)
    return kind is object or type(value) is kind or (kind is float and type(value) is int)


def is_valid(body):
    from anthropic.types import message_create_params as params

    streams = body.get("stream")
    return fits(
        body,
        params.MessageCreateParamsStreaming if streams else params.MessageCreateParamsNonStreaming,
    )


@pytest.fixture
def serve_translating(start_gateway, upstream, backup):
    """Starts a Gateway whose model "a" has no quota left, and whose "b" is at Anthropic."""

    def start(budget=None):
        upstream.play(refuse(429, "insufficient_quota"))
        config = several_models({"a": upstream, "b": backup}, budget)
        config["upstreams"]["b"]["kind"] = "anthropic"
        return start_gateway(config)

    return start


def test_the_check_of_types_can_fail():
    good = {"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": "x"}]}
    assert is_valid(good)
    no_id = [{"role": "user", "content": [{"type": "tool_result", "content": "x"}]}]
    for change in ({"n": 1}, {"max_tokens": "1"}, {"messages": no_id}, {"tools": TOOLS}):
        assert not is_valid(good | change), change


def test_a_streamed_conversation_with_tools(serve_translating, backup):
    import openai

    backup.play(answer("messages", tool=True).script, answer("messages").script)
    gateway = serve_translating({"instructions": "Be brief."})
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    turns = [
        {"role": "system", "content": "You are a canary."},
        {"role": "user", "content": [{"type": "text", "text": PROMPT}, image]},
    ]
    options = {"tools": TOOLS, "tool_choice": "auto", "parallel_tool_calls": False, "stop": "END"}
    options |= {"user": "ann", "stream_options": {"include_usage": True}}

    def ask(client):
        with client.chat.completions.stream(model="default", messages=turns, **options) as events:
            return events.get_final_completion()

    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=CALLER_KEY) as client:
        [choice] = ask(client).choices
        [call] = choice.message.tool_calls
        assert (choice.finish_reason, call.function.name) == ("tool_calls", TOOL)
        assert json.loads(call.function.arguments) == {"city": "canary wharf"}
        turns += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "rain"}]
        last = ask(client)
    assert (last.choices[0].message.content, last.choices[0].finish_reason) == (ANSWER, "stop")
    assert (last.usage.prompt_tokens, last.usage.completion_tokens) == (11, 7)
    for request in backup.requests:
        assert is_valid(request.json), request.json
        assert request.target == "/v1/messages" and "authorization" not in request.headers
        assert request.headers["x-api-key"] == UPSTREAM_KEY and request.headers["anthropic-version"]
    _, used, result = backup.request(1).json["messages"]
    assert_has(used["content"][0], type="tool_use", id=call.id, input={"city": "canary wharf"})
    assert_has(result["content"][0], type="tool_result", tool_use_id=call.id)
    assert stories(gateway) == [["a first out_of_quota", "b failover ok"]] * 2


@pytest.mark.parametrize("budget", [{}, {"stream_upstream": True}, {"accept": {"regex": "two"}}])
def test_text_and_cached_usage(serve_translating, backup, budget):
    backup.play(answer("messages", usage=usage_of("messages", given=50, cached=30)).script)
    gateway = serve_translating(budget)
    reply = gateway.call().json
    assert (reply["object"], reply["choices"][0]["message"]["content"]) == (
        "chat.completion",
        ANSWER,
    )
    assert reply["usage"]["prompt_tokens"] == 50
    response = gateway.call(stream=True)
    assert text_of(response) == ANSWER and response.events[-1] == (None, "[DONE]")
    assert b"usage" not in response.body and all(is_valid(each.json) for each in backup.requests)
    assert len(backup.requests) == 2
    for trace in final_traces(gateway, 2):
        assert_has(trace, route="chat", input_tokens=50, cached_tokens=30, usage_estimated=False)


def test_errors_come_in_the_callers_api(serve_translating, backup):
    gateway = serve_translating()
    backup.play(refuse(400, "invalid_request_error"))
    response = gateway.call()
    assert response.status == 400 and list(response.json) == ["error"]
    for script in (partly(2, error_event("messages", "overloaded_error")), partly(2)):
        backup.play(script)
        assert_broken(gateway.call(stream=True), "upstream_broken")


def test_a_request_that_would_lose_meaning_passes_the_model_over(serve_translating, backup):
    gateway = serve_translating()
    response = gateway.call(n=2)
    reason = 'model "b": the Messages API has no place for "n"'
    assert response.status == 429 and reason in response.json["error"]["message"]
    assert gateway.trace(response)["passed_over"] == reason and not backup.requests
    backup.play(healthy)
    assert model_of(gateway.call()) == "b"
    assert_error(serve_translating({"models": ["b"]}).call(n=2), 400, "invalid_request", '"n"')


def current_claude(request):
    """It refuses sampling, an address as the user, and bounds in a schema."""
    for word, sign in [("temperature",) * 2, ("user_id", "@"), ("schema", '"minimum"')]:
        if sign.encode() in request.body:
            return refuse(400, "invalid_request_error", message=f"{word} is not valid")(request)
    return healthy(request)


def test_hints_never_stand_in_the_way(serve_translating, backup):
    backup.play(current_claude)
    gateway = serve_translating()
    bounded = {"type": "object", "properties": {"age": {"type": "integer", "minimum": 0}}}
    schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": bounded}}
    for members, dropped in [
        ({"seed": 1, "presence_penalty": 0.5}, "seed,presence_penalty"),
        ({"messages": [{"role": "user", "name": "ann", "content": PROMPT}]}, "name"),
        ({"reasoning_effort": "low", "user": "ann@example.com"}, None),
        ({"response_format": schema}, None),
        ({"temperature": 0.2}, "temperature"),
    ]:
        response = gateway.call(**members)
        assert model_of(response) == "b" and is_valid(backup.requests[-1].json)
        assert gateway.trace(response)["dropped_hints"] == dropped


def test_json_without_a_schema_comes_through_a_tool(serve_translating, backup):
    def calls_the_tool(request):
        reply = answer("messages", tool=True)
        name = request.json["tool_choice"]["name"]
        reply.body["content"][0]["name"] = name
        reply.opening = [each.replace(TOOL.encode(), name.encode()) for each in reply.opening]
        return reply.script(request)

    backup.play(calls_the_tool)
    gateway, asked = serve_translating(), {"response_format": {"type": "json_object"}}
    [choice] = gateway.call(**asked).json["choices"]
    assert choice["finish_reason"] == "stop" and "tool_calls" not in choice["message"]
    for text in (choice["message"]["content"], text_of(gateway.call(stream=True, **asked))):
        assert json.loads(text) == {"city": "canary wharf"}
