"""Each of chat, Responses and Messages on an upstream that speaks only one of the others."""

import itertools
import json

import pytest
from harness.checks import assert_broken, assert_error, assert_has
from harness.dialects import (
    ANSWER,
    CALLER_KEY,
    PATHS,
    PROMPT,
    TOOL,
    WORDS,
    answer,
    error_event,
    healthy,
    request_body,
    route_of,
    typed,
    usage_of,
)
from harness.failover import (
    STEADY,
    TALK_ROUTES,
    model_of,
    partly,
    refuse,
    saying,
    several_models,
    story,
    text_of,
)
from harness.jobs import submit_call
from harness.upstream import pause, whole

PAIRS = list(itertools.permutations(TALK_ROUTES, 2))
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = {
    "chat": [{"type": "function", "function": {"name": TOOL, "parameters": SCHEMA}}],
    "responses": [{"type": "function", "name": TOOL, "parameters": SCHEMA}],
    "messages": [{"name": TOOL, "input_schema": SCHEMA}],
}
ASK = {"role": "user", "content": PROMPT}
SIGNATURE, THOUGHT = "c2lnbmVk/+==", 'a "thought"\n'


def one_api_each(server, budgets=None, **top_level):
    """A model for each API, and a workflow of its name for each budget: "chat", "chat-cached"."""
    config = several_models(dict.fromkeys(TALK_ROUTES, server), upstream=STEADY, **top_level)
    config["models"] = {f"on-{api}": model for api, model in config["models"].items()}
    config["workflows"] = {"default": {"models": ["on-chat"]}}
    for api in TALK_ROUTES:
        config["upstreams"][api]["routes"] = [api]
        config["workflows"][api] = {"models": [f"on-{api}"]}
        for name, budget in (budgets or {}).items():
            config["workflows"][f"{api}-{name}"] = {"models": [f"on-{api}"]} | budget
    return config


def through_sdk(url, api, model, streams):
    """The text, the first call's arguments and the tokens, as the official SDK assembles them."""
    import anthropic
    import openai

    asked = {"model": model, "tools": TOOLS[api]}
    if api == "messages":
        with anthropic.Anthropic(base_url=url, api_key=CALLER_KEY) as client:
            asked |= {"messages": [ASK], "max_tokens": 99}
            if streams:
                with client.messages.stream(**asked) as events:
                    reply = events.get_final_message()
            else:
                reply = client.messages.create(**asked)
        [block], used = reply.content, reply.usage
        given = used.input_tokens + used.cache_read_input_tokens
        return block.text if block.type == "text" else block.input, given, used.output_tokens
    with openai.OpenAI(base_url=f"{url}/v1", api_key=CALLER_KEY) as client:
        if api == "responses":
            if streams:
                with client.responses.stream(input=PROMPT, **asked) as events:
                    reply = events.get_final_response()
            else:
                reply = client.responses.create(input=PROMPT, **asked)
            said = reply.output_text or json.loads(reply.output[0].arguments)
            return said, reply.usage.input_tokens, reply.usage.output_tokens
        if streams:
            asked |= {"stream_options": {"include_usage": True}}
            with client.chat.completions.stream(messages=[ASK], **asked) as events:
                reply = events.get_final_completion()
        else:
            reply = client.chat.completions.create(messages=[ASK], **asked)
        message = reply.choices[0].message
        said = message.content or json.loads(message.tool_calls[0].function.arguments)
        return said, reply.usage.prompt_tokens, reply.usage.completion_tokens


def test_the_official_sdks_read_every_pair(start_gateway, upstream):
    gateway = start_gateway(one_api_each(upstream))
    for (client, served), streams, tool in itertools.product(PAIRS, *[(False, True)] * 2):
        upstream.play(answer(served, usage=usage_of(served, given=50, cached=30), tool=tool).script)
        said = {"city": "canary wharf"} if tool else ANSWER
        assert through_sdk(gateway.url, client, served, streams) == (said, 50, 7), (client, served)
        sent = upstream.requests[-1]
        assert route_of(sent) == served and sent.json["model"] == f"real-{served}"
        assert sent.json.get("store") is (False if served == "responses" else None)
    for trace in gateway.traces(4 * len(PAIRS)):
        assert_has(trace, status="ok", input_tokens=50, cached_tokens=30, usage_estimated=False)


def test_budgets_hold_on_every_pair(start_gateway, upstream):
    budgets = {
        "capped": {"max_output_tokens": 20, "instructions": "Be brief.", "stream_upstream": True},
        "checked": {"accept": {"regex": "four"}},
        "cached": {"cache": {"ttl": "1h", "scope": "tenant"}},
        "resumed": {"resume": True, "max_retries": 1},
    }
    gateway = start_gateway(one_api_each(upstream, budgets))
    for client, served in PAIRS:
        upstream.play(healthy)
        assert ANSWER.encode() in gateway.call(client, model=f"{served}-capped").body
        sent = upstream.requests[-1]
        assert sent.json["stream"] and b"Be brief." in sent.body
        assert sent.json.get("max_tokens", sent.json.get("max_output_tokens")) == 20
        response = gateway.call(client, model=f"{served}-checked", stream=True)
        assert_error(response, 422, "answer_rejected", route=client)
        for result in ("miss", "hit"):
            response = gateway.call(client, model=f"{served}-cached", stream=True, store=False)
            assert (response.headers["x-pacer-cache"], text_of(response)) == (result, ANSWER)
        upstream.play(partly(2), healthy)
        assert text_of(gateway.call(client, model=f"{served}-resumed", stream=True)) == ANSWER


def test_packing_repeats_jobs_and_hedges_work_in_translation(start_gateway, upstream):
    config = one_api_each(upstream, {"packed": {"on_oversize": "pack", "max_input_tokens": 200}})
    config["workflows"]["raced"] = {"models": ["on-chat", "on-responses"], "backup_after_ms": 50}
    gateway = start_gateway(config)
    upstream.play(healthy)
    long = [{"role": role, "content": "old " * 400} for role in ("user", "assistant")] + [ASK]
    for client, served in PAIRS:
        asked = {
            "model": f"{served}-packed",
            "input" if client == "responses" else "messages": long,
        }
        once = {"idempotency-key": client + served}
        first, again = (gateway.call(client, None, once, **asked) for _ in range(2))
        assert ANSWER.encode() in first.body and again.body == first.body
        assert len(upstream.requests[-1].body) < 1000
    assert len(upstream.requests) == len(PAIRS)
    upstream.play(saying("stored"))
    job = submit_call(gateway, request_body("responses", "hi", model="messages"), route="responses")
    job.ended()
    assert '"output_text"' in json.dumps(job.results()) and "stored" in json.dumps(job.results())
    upstream.play(lambda sent: [pause(60)] if route_of(sent) == "chat" else healthy(sent))
    assert text_of(gateway.call("messages", model="raced", stream=True)) == ANSWER


def test_a_deadline_cuts_a_translated_stream_in_the_clients_words(start_gateway, upstream):
    """Where the machine is too slow for any text to come in time, the pair gets more time."""
    budgets = {ms: {"max_total_ms": ms, "on_deadline": "truncate"} for ms in (1000, 5000, 20000)}
    gateway = start_gateway(one_api_each(upstream, budgets))
    upstream.play(partly(2, pause(60)))
    words = {"chat": b'"length"', "responses": b"response.incomplete", "messages": b'"max_tokens"'}
    unchecked = list(PAIRS)
    for ms in budgets:
        calls = {
            (client, served): gateway.send(client, model=f"{served}-{ms}", stream=True)
            for client, served in unchecked
        }
        for (client, served), call in calls.items():
            response = call.response().read()
            if response.status != 504:
                assert words[client] in response.body, response
                assert text_of(response) in (WORDS[0], "".join(WORDS[:2]))
                unchecked.remove((client, served))
    assert not unchecked


def test_errors_come_in_the_clients_shape(start_gateway, upstream):
    gateway = start_gateway(one_api_each(upstream, {"once": {"max_retries": 0}}))
    for client, served in PAIRS:
        upstream.play(refuse(429, "slow_down"))
        response = gateway.call(client, model=f"{served}-once")
        assert (response.status, response.json["error"]["type"]) == (429, "rate_limit_error")
        assert (response.json.get("type") == "error") == (client == "messages")
        upstream.play(partly(2, error_event(served)))
        response = gateway.call(client, model=f"{served}-once", stream=True)
        assert_broken(response, "upstream_broken")
        numbers = [data["sequence_number"] for _, data in response.events if client == "responses"]
        assert numbers == list(range(len(numbers)))


def test_tokens_are_counted_on_every_pair(start_gateway, upstream):
    gateway = start_gateway(one_api_each(upstream))
    paths = {"messages": "/v1/messages/count_tokens", "responses": "/v1/responses/input_tokens"}
    upstream.play(whole({"input_tokens": 4242}))
    for client, served in PAIRS:
        if client in paths:
            body = request_body(client, "word " * 100, model=served)
            counted = gateway.request("POST", paths[client], body).json["input_tokens"]
            assert counted == 4242 if served in paths else 80 < counted < 200
    assert [each.target for each in upstream.requests] == list(paths.values())
    assert not any({"max_tokens", "store"} & set(each.json) for each in upstream.requests)


def test_an_engine_that_lacks_the_route_is_asked_in_chat(start_gateway, upstream, backup):
    def only_chat(request):
        is_chat = request.target == PATHS["chat"]
        return healthy(request) if is_chat else whole({"detail": "Not Found"}, 404)

    upstream.play(refuse(503))
    backup.play(only_chat)
    config = several_models({"a": upstream, "b": backup}, {"max_retries": 0})
    config["upstreams"]["b"]["kind"] = "vllm"
    gateway = start_gateway(config)
    assert story(gateway.trace(gateway.call("responses")))[-1] == "b retry ok"
    assert model_of(gateway.call("messages")) == "b"
    assert model_of(gateway.call("messages", cache_salt="mine")) == "b"
    assert [route_of(each) for each in backup.requests] == ["responses", "chat", "chat", "chat"]
    usual, again, own = (each.json["cache_salt"] for each in backup.requests[1:])
    assert usual == again != own


def test_a_translated_reply_is_not_stored(start_gateway, upstream):
    upstream.play(healthy)
    gateway = start_gateway(one_api_each(upstream))
    reply = gateway.call("responses", model="messages").json
    [item] = reply["output"]
    for members, name in [
        ({"previous_response_id": reply["id"]}, "previous_response_id"),
        ({"input": [{"type": "item_reference", "id": item["id"]}, ASK]}, "item_reference"),
    ]:
        response = gateway.call("responses", model="responses", **members)
        assert_error(response, 400, "invalid_request", name, "translated")
    assert gateway.call("responses", model="responses", input=[ASK, item, ASK]).status == 200
    assert upstream.request(1).json["input"][1] == {k: v for k, v in item.items() if k != "id"}


def thinking_then_calling(request):
    """A tool call after reasoning that is signed as the API does it."""
    api = route_of(request)
    reply = answer(api, tool=True)
    if api == "messages":
        block = {"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE}
        reply.body["content"].insert(0, block)
        deltas = [
            {"type": f"{name}_delta", name: block[name]} for name in ("thinking", "signature")
        ]
        reply.opening[1:1] = [
            typed("content_block_start", index=0, content_block={"type": "thinking"}),
            *(typed("content_block_delta", index=0, delta=delta) for delta in deltas),
            typed("content_block_stop", index=0),
        ]
    elif api == "responses":
        item = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}
        reply.body["output"].insert(0, item)
        reply.opening[1:1] = [
            typed(f"response.output_item.{verb}", output_index=0, item=item)
            for verb in ("added", "done")
        ]
    return reply.script(request)


def second_turn(client, reply):
    """As the plainest of clients writes it: on chat, with only the members that OpenAI defines."""
    if client == "chat":
        calls = reply["choices"][0]["message"]["tool_calls"]
        result = {"role": "tool", "tool_call_id": calls[0]["id"], "content": "rain"}
        return {"messages": [ASK, {"role": "assistant", "tool_calls": calls}, result]}
    if client == "responses":
        call_id = reply["output"][-1]["call_id"]
        result = {"type": "function_call_output", "call_id": call_id, "output": "rain"}
        return {"input": [ASK, *reply["output"], result]}
    result = {"type": "tool_result", "tool_use_id": reply["content"][-1]["id"], "content": "rain"}
    turns = [{"role": "assistant", "content": reply["content"]}]
    return {"messages": [ASK, *turns, {"role": "user", "content": [result]}]}


@pytest.mark.parametrize("streams", [False, True])
def test_signed_reasoning_returns_only_to_its_maker_and_tenant(start_gateway, upstream, streams):
    upstream.play(thinking_then_calling)
    gateway = start_gateway(one_api_each(upstream, {"first": {"stream_upstream": streams}}))
    firsts = {
        (client, maker): gateway.call(client, model=f"{maker}-first")
        for client, maker in PAIRS
        if maker != "chat"
    }
    gateway.restart()

    def sent(client, served, members, **headers):
        assert gateway.call(client, None, headers, model=served, **members).status == 200
        body = upstream.requests[-1].body.decode()
        assert "pacer" not in body and "rain" in body
        return body

    for (client, maker), first in firsts.items():
        assert SIGNATURE.encode() not in first.body
        members = second_turn(client, first.json)
        for served in TALK_ROUTES:
            body = sent(client, served, members)
            assert (SIGNATURE in body) == (served == maker), (client, maker, served)
            assert (json.dumps(THOUGHT) in body) == (served == maker == "messages")
        assert SIGNATURE not in sent(client, maker, members, **{"x-pacer-tenant": "other"})
        forged = json.loads(json.dumps(members).replace("_pacer1_", "_pacer1_AAAA"))
        assert SIGNATURE not in sent(client, maker, forged)


def test_a_conversation_leaves_its_provider_without_its_ids(start_gateway, upstream, backup):
    keys = [{"name": "acme", "key": CALLER_KEY, "tenant": "acme"}]
    servers, bound = {"a": upstream, "b": backup}, {"authorization": f"Bearer {CALLER_KEY}"}
    gateway = start_gateway(several_models(servers, {"max_retries": 0}, STEADY, keys=keys))
    backup.play(healthy)
    upstream.play(healthy, refuse(503))
    assert model_of(gateway.call("responses", None, bound)) == "a"
    stored = [{"type": "item_reference", "id": "item_1"}, ASK]
    response = gateway.call("responses", None, bound, input=stored)
    assert response.status == 503 and "item_reference" in response.json["error"]["message"]
    assert 'model "b"' in gateway.trace(response)["passed_over"]
    for client in ("responses", "messages"):
        upstream.play(thinking_then_calling)
        members = second_turn(client, gateway.call(client, None, bound).json)
        assert model_of(gateway.call(client, None, bound, **members)) == "a"
        assert members.items() <= upstream.requests[-1].json.items()
        upstream.play(refuse(503))
        assert model_of(gateway.call(client, None, bound, **members)) == "b"
        moved = backup.requests[-1].body
        assert b"rain" in moved and SIGNATURE.encode() not in moved and b"item_1" not in moved
    upstream.play(healthy)
    unknown = {"type": "message", "id": "msg_of_another", "role": "assistant", "content": "x"}
    assert model_of(gateway.call("responses", None, bound, input=[ASK, unknown, ASK])) == "a"
    assert b"msg_of_another" not in upstream.requests[-1].body


def test_a_conversation_that_has_moved_brings_no_ids_of_the_first_server(
    serve_two, upstream, backup
):
    def naming(item_id):
        reply = answer("responses")
        reply.body["output"][0]["id"] = item_id
        return reply.script

    upstream.play(naming("msg_a"), refuse(503))
    backup.play(naming("msg_b"))
    gateway, turns = serve_two({"max_retries": 0}, STEADY), [ASK]
    for model in "abb":
        response = gateway.call("responses", input=turns)
        assert model_of(response) == model
        turns = [*turns, *response.json["output"], ASK]
    assert len(upstream.requests) == 2 and not any(
        b"msg_a" in each.body for each in backup.requests
    )
    gone = refuse(404, message="Item with id 'rs_1' not found.")
    upstream.play(gone, healthy)
    unknown = [ASK, {"type": "reasoning", "id": "rs_1", "summary": []}, ASK]
    assert model_of(gateway.call("responses", input=unknown)) == "a"
    assert upstream.requests[-1].json["input"] == [ASK, ASK]


def test_tools_that_come_as_an_item_do_not_pin_a_call(start_gateway, upstream, backup):
    group = {"type": "namespace", "name": "functions", "tools": TOOLS["responses"]}
    offered = {"type": "additional_tools", "id": "at_1", "role": "developer", "tools": [group]}
    searched = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    upstream.play(refuse(503))
    backup.play(healthy)
    config = several_models({"a": upstream, "b": backup}, {"max_retries": 0})
    config["upstreams"]["b"]["kind"] = "anthropic"
    [call] = start_gateway(config).call("responses", input=[offered, searched, ASK]).json["output"]
    assert_has(call, type="function_call", name=TOOL, namespace="functions")


def test_an_effort_stays_within_a_ceiling_in_tokens(start_gateway, upstream):
    upstream.play(healthy)
    gateway = start_gateway(one_api_each(upstream, {"low": {"thinking": {"max_tokens": 2000}}}))
    asks = {
        "chat": {"reasoning_effort": "high"},
        "responses": {"reasoning": {"effort": "high"}},
        "messages": {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}},
    }
    for client, served in itertools.product(TALK_ROUTES, repeat=2):
        assert gateway.call(client, model=f"{served}-low", **asks[client]).status == 200
        body = upstream.requests[-1].body
        assert b"high" not in body and (b'"low"' in body or b'"budget_tokens":2000' in body)
