"""What is sent to Gemini, Vertex and Bedrock, and how their replies are read."""

import base64
import json
import struct

import pytest
from harness import validators
from harness.client import parse_events
from harness.clouds import (
    EVENT_STREAM,
    aws_chunk,
    aws_event,
    aws_message,
    cloud,
    converse_body,
    converse_events,
    gemini_body,
    gemini_event,
    says_hello,
)
from harness.dialects import answer
from harness.gateway import Gateway
from harness.upstream import Upstream, stream, whole

MODELS = {
    "gemini": ("gemini", "gemini-3-flash-preview"),
    "older": ("vertex", "gemini-2.5-pro"),
    "limited": ("gemini", "gemini-2.5-flash"),
    "nova": ("bedrock", "us.amazon.nova-2-lite-v1:0"),
    "llama": ("bedrock", "us.meta.llama4-maverick-17b-instruct-v1:0"),
    "qwen": ("bedrock", "qwen.qwen3-32b-v1:0"),
    "vertex-claude": ("vertex", "claude-sonnet-4-5@20250929"),
    "bedrock-claude": ("bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"),
    "gemini-vectors": ("gemini", "gemini-embedding-001"),
    "vertex-vectors": ("vertex", "text-embedding-005"),
    "vertex-vectors-2": ("vertex", "gemini-embedding-2"),
    "titan": ("bedrock", "amazon.titan-embed-text-v2:0"),
    "cohere": ("bedrock", "cohere.embed-v4:0"),
}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
FORMAT = {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}}
ASK = {"role": "user", "content": "Weather?"}
PNG = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
MARK = {"cache_control": {"type": "ephemeral"}}
# A Messages history whose tool returns a picture, and after which the user says more.
HISTORY = {
    "system": [{"type": "text", "text": "Be brief."} | MARK],
    "tools": [{"name": "weather", "input_schema": SCHEMA}],
    "messages": [
        ASK,
        {
            "role": "assistant",
            "content": [
                {"type": "tool_use", "id": "t1", "name": "weather", "input": {"city": "Oslo"}}
            ],
        },
        {
            "role": "user",
            "content": [
                {
                    "type": "tool_result",
                    "tool_use_id": "t1",
                    "is_error": True,
                    "content": [{"type": "text", "text": "Fog"}, {"type": "image", "source": PNG}],
                },
                {"type": "text", "text": "And?"},
            ],
        },
    ],
}


class Clouds:
    """One gateway in front of one scripted server, which stands for all three."""

    def __init__(self, folder):
        self.server = Upstream(says_hello)
        config = {
            "upstreams": {
                kind: cloud(kind, self.server) | {"breaker": {"failures": 100}}
                for kind in ("gemini", "vertex", "bedrock")
            },
            "models": {m: {"upstream": kind, "name": name} for m, (kind, name) in MODELS.items()},
            "workflows": {
                "default": {"max_retries": 0},
                "two": {"max_retries": 0, "models": ["llama", "gemini"]},
                "kept": {"cache": {"ttl": "1h", "scope": "tenant"}, "stream_upstream": True},
            },
        }
        self.gateway = Gateway(folder, config).wait_until_listening()

    def call(self, model, *scripts, route="chat", **members):
        self.server.requests.clear()
        self.server.play(*(scripts or [says_hello]))
        return self.gateway.call(route, model=model, **members)

    @property
    def sent(self):
        return self.server.requests[-1].json

    def body_for(self, model, **members):
        response = self.call(model, **members)
        assert response.status == 200, response
        is_google = MODELS[model][0] != "bedrock"
        (validators.check_gemini if is_google else validators.check_converse)(self.sent)
        return self.sent


@pytest.fixture(scope="module")
def clouds(tmp_path_factory):
    clouds = Clouds(tmp_path_factory.mktemp("clouds"))
    yield clouds
    clouds.gateway.finish()
    clouds.server.stop()


def text_of(response):
    chunks = [data for _, data in response.events if data != "[DONE]" and data.get("choices")]
    return "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)


def test_a_tool_history_in_geminis_terms(clouds):
    body = clouds.body_for("gemini", route="messages", **HISTORY)
    picture = {"inlineData": {"mimeType": "image/png", "data": "AAAA"}}
    call = {"name": "weather", "args": {"city": "Oslo"}}
    result = {"name": "weather", "response": {"error": "Fog"}}
    unsigned = {"thoughtSignature": "skip_thought_signature_validator"}
    assert body["systemInstruction"] == {"parts": [{"text": "Be brief."}]}
    assert body["tools"] == [
        {"functionDeclarations": [{"name": "weather", "parametersJsonSchema": SCHEMA}]}
    ]
    assert [turn["parts"] for turn in body["contents"][1:]] == [
        [unsigned | {"functionCall": call | {"id": "t1"}}],
        [{"functionResponse": result | {"id": "t1", "parts": [picture]}}, {"text": "And?"}],
    ]
    older = clouds.body_for("older", route="messages", **HISTORY)
    assert older["contents"][2]["parts"] == [
        {"functionResponse": result},
        picture,
        {"text": "And?"},
    ]


def test_a_tool_history_in_the_terms_of_each_family_on_converse(clouds):
    picture = {"image": {"format": "png", "source": {"bytes": "AAAA"}}}
    nova = clouds.body_for("nova", route="messages", **HISTORY)
    result = {"toolUseId": "t1", "status": "error", "content": [{"text": "Fog"}, picture]}
    assert nova["system"] == [{"text": "Be brief."}, {"cachePoint": {"type": "default"}}]
    assert nova["messages"][2]["content"] == [{"toolResult": result}, {"text": "And?"}]
    llama = clouds.body_for("llama", route="messages", **HISTORY)
    assert llama["system"] == [{"text": "Be brief."}]
    assert [[*block] for m in llama["messages"][2:] for block in m["content"]] == [
        ["toolResult"],
        ["text"],
        ["text"],
    ]
    assert (
        clouds.body_for("qwen", route="messages", **HISTORY)["messages"][2]["content"][1] == picture
    )
    forbidden = clouds.body_for("nova", route="messages", **HISTORY, tool_choice={"type": "none"})
    assert "toolConfig" not in forbidden
    assert all(word in json.dumps(forbidden["messages"]) for word in ("weather", "Oslo", "Fog"))


def test_thinking_in_each_models_terms(clouds):
    def config(model, effort):
        return clouds.body_for(model, reasoning_effort=effort)["generationConfig"]["thinkingConfig"]

    assert config("gemini", "low")["thinkingLevel"] == "LOW"
    assert config("older", "none") == {"thinkingBudget": 128}
    assert (
        128 < config("older", "low")["thinkingBudget"] < config("older", "high")["thinkingBudget"]
    )
    nova = clouds.body_for("nova", reasoning_effort="low", temperature=0.5)
    assert nova["additionalModelRequestFields"] == {
        "reasoningConfig": {"type": "enabled", "maxReasoningEffort": "low"}
    }
    assert "temperature" not in nova["inferenceConfig"]
    assert "additionalModelRequestFields" not in clouds.body_for("nova", reasoning_effort="none")


def test_a_schema_is_met_by_a_tool_where_a_model_has_no_other_way(clouds):
    assert (
        clouds.body_for("gemini", response_format=FORMAT, tools=TOOLS)["generationConfig"][
            "responseJsonSchema"
        ]
        == SCHEMA
    )
    form = clouds.body_for("qwen", response_format=FORMAT)["outputConfig"]["textFormat"]
    assert json.loads(form["structure"]["jsonSchema"]["schema"]) == SCHEMA | {
        "additionalProperties": False
    }

    def calls_the_tool(request):
        [tool] = request.json["toolConfig"]["tools"]
        call = {"toolUseId": "a", "name": tool["toolSpec"]["name"], "input": {"city": "Oslo"}}
        return whole(converse_body({"toolUse": call}, finish="tool_use"))

    [choice] = clouds.call("nova", calls_the_tool, response_format=FORMAT).json["choices"]
    assert (json.loads(choice["message"]["content"]), choice["finish_reason"]) == (
        {"city": "Oslo"},
        "stop",
    )


def test_geminis_signature_returns_on_the_first_of_parallel_calls(clouds):
    first, second = ({"functionCall": {"name": "weather", "args": {"city": c}}} for c in "AB")
    reply = whole(gemini_body(first | {"thoughtSignature": "c2lnbmVk"}, second))
    [choice] = clouds.call("gemini", reply, tools=TOOLS).json["choices"]
    calls = choice["message"]["tool_calls"]
    assert choice["finish_reason"] == "tool_calls" and calls[0]["id"] != calls[1]["id"]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "Sun"} for call in calls]
    body = clouds.body_for("gemini", tools=TOOLS, messages=[ASK, choice["message"], *results])
    assert [part.get("thoughtSignature") for part in body["contents"][1]["parts"]] == [
        "c2lnbmVk",
        None,
    ]


def test_usage_has_each_priced_part(clouds):
    counts = {"promptTokenCount": 1000, "cachedContentTokenCount": 200, "thoughtsTokenCount": 96}
    audio = {"promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 500}]}
    replies = [
        clouds.call("gemini", whole(gemini_body({"text": "Hi"}, **counts, **more)))
        for more in ({}, audio, {"serviceTier": "flex"})
    ]
    cache = {"cacheReadInputTokens": 20, "cacheWriteInputTokens": 30}
    replies.append(clouds.call("nova", whole(converse_body({"text": "Hi"}, **cache))))
    plain, spoken, flexible, nova = map(clouds.gateway.trace, replies)
    assert (plain["input_tokens"], plain["cached_tokens"], plain["output_tokens"]) == (
        1000,
        200,
        100,
    )
    assert flexible["cost_usd"] < plain["cost_usd"] < spoken["cost_usd"]
    assert (nova["input_tokens"], nova["cached_tokens"], nova["cache_write_tokens"]) == (60, 20, 30)


def test_finish_reasons(clouds):
    for model, body, wanted in [
        ("gemini", {"promptFeedback": {"blockReason": "OTHER"}}, "content_filter"),
        ("gemini", gemini_body(finish="MAX_TOKENS"), "length"),
        ("gemini", gemini_body({"text": "a"}, finish="SPII"), "content_filter"),
        ("nova", converse_body({"text": "a"}, finish="guardrail_intervened"), "content_filter"),
    ]:
        assert clouds.call(model, whole(body)).json["choices"][0]["finish_reason"] == wanted
    assert clouds.call("gemini", whole(gemini_body(finish="MALFORMED_FUNCTION_CALL"))).status == 502
    assert clouds.call("nova", whole(converse_body(finish="malformed_tool_use"))).status == 502


def test_a_stream_is_whole_only_with_its_finish_reason(clouds):
    hello = {"text": "Hello"}
    events = converse_events(hello)
    bytewise = [bytes([byte]) for byte in b"".join(events)]
    corrupt = events[1].replace(b"Hello", b"Jello")
    for model, script, is_whole in [
        ("gemini", stream(gemini_event(hello), gemini_event({"text": ""}, finish="STOP")), True),
        ("gemini", stream(gemini_event(hello)), False),
        ("nova", stream(*bytewise, headers=EVENT_STREAM), True),
        ("nova", stream(*events[:-1], headers=EVENT_STREAM), True),
        ("nova", stream(*events[:-2], headers=EVENT_STREAM), False),
        ("nova", stream(*events[:2], corrupt, *events[2:], headers=EVENT_STREAM), False),
    ]:
        response = clouds.call(model, script, stream=True)
        assert response.events[-1][1] == "[DONE]" if is_whole else b'"error"' in response.body, (
            response
        )
        assert b"Jello" not in response.body and (not is_whole or text_of(response) == "Hello")


def test_a_stream_is_assembled_and_cached_in_the_clients_api(clouds):
    for model in ("gemini", "nova"):
        members = {"route": "responses", "store": False, "headers": {"x-pacer-workflow": "kept"}}
        [message] = clouds.call(model, **members).json["output"]
        assert message["content"][0]["text"] == "Hello"
        assert "stream" in clouds.server.requests[0].target
        again = clouds.call(model, stream=True, **members)
        assert again.events[-1][1]["response"]["output"] == [message] and not clouds.server.requests


def test_errors_get_their_class(clouds):
    throttled = aws_event("throttlingException", {"message": "Too many tokens"}, "exception")
    failed = aws_message({":message-type": "error", ":error-code": "InternalFailure"}, b"")
    quota = {"x-amzn-errortype": "ServiceQuotaExceededException:http://internal/"}
    lacking = {"message": "This model doesn't support the toolConfig.toolChoice.any field."}
    cases = {
        "rate_limited": stream(throttled, headers=EVENT_STREAM),
        "unknown_error": stream(failed, headers=EVENT_STREAM),
        "context_too_long": whole({"message": "Input is too long for requested model."}, 400),
    }
    cases = [*cases.items(), ("rate_limited", whole({"message": "No"}, 400, quota))]
    responses = [clouds.call("qwen", script, stream=True) for _, script in cases]
    outcomes = [clouds.gateway.trace(response)["attempts"][0]["outcome"] for response in responses]
    assert outcomes == [outcome for outcome, _ in cases]
    passed_on = clouds.call(
        "llama", whole(lacking, 400), says_hello, headers={"x-pacer-workflow": "two"}
    )
    assert passed_on.json["choices"][0]["message"]["content"] == "Hello"


def test_googles_delay_is_a_retry_after(clouds):
    error = {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": [{"retryDelay": "47.5s"}]}
    response = clouds.call("limited", whole({"error": error}, 429))
    assert (response.status, response.headers["retry-after"]) == (429, "48")


def test_claude_on_vertex_and_bedrock(clouds):
    reply, betas = (
        answer("messages"),
        {"anthropic-beta": "one, prompt-caching-scope-2026-01-05, two"},
    )
    members = {"route": "messages", "stream": True, "messages": [ASK], "headers": betas} | MARK
    marked = [{"role": "user", "content": [{"type": "text", "text": "Weather?"} | MARK]}]
    usual = {"messages": marked, "max_tokens": 4000}
    events = parse_events(b"".join(reply.events))

    assert clouds.call("vertex-claude", stream(*reply.events), **members).events == events
    assert clouds.sent == usual | {"anthropic_version": "vertex-2023-10-16", "stream": True}
    assert clouds.server.requests[0].headers["anthropic-beta"] == "one,two"

    wrapped = stream(*(aws_chunk(data) for _, data in events), headers=EVENT_STREAM)
    response = clouds.call("bedrock-claude", wrapped, **members)
    assert response.events == events and response.headers["content-type"].startswith(
        "text/event-stream"
    )
    assert clouds.sent == usual | {
        "anthropic_version": "bedrock-2023-05-31",
        "anthropic_beta": ["one", "two"],
    }

    assert text_of(clouds.call("bedrock-claude", wrapped, stream=True))
    assert not {"model", "stream"} & set(clouds.sent)
    refused = clouds.call("bedrock-claude", route="messages", inference_geo="us")
    assert "inference_geo" in refused.json["error"]["message"] and not clouds.server.requests


def test_tokens_are_counted_by_each_cloud(clouds):
    def count(model, reply):
        clouds.server.play(whole(reply))
        response = clouds.gateway.request(
            "POST", "/v1/messages/count_tokens", HISTORY | {"model": model}
        )
        assert response.json == {"input_tokens": 42}
        return clouds.sent

    inner = count("gemini", {"totalTokens": 42})["generateContentRequest"]
    assert inner.pop("model") == "models/gemini-3-flash-preview"
    validators.check_gemini(inner)
    assert set(count("older", {"totalTokens": 42})) == {
        "systemInstruction",
        "contents",
        "tools",
        "generationConfig",
    }
    validators.check_bedrock(count("nova", {"inputTokens": 42}), "CountTokens")
    assert count("vertex-claude", {"input_tokens": 42})["model"] == MODELS["vertex-claude"][1]
    wrapped = count("bedrock-claude", {"inputTokens": 42})["input"]["invokeModel"]["body"]
    assert json.loads(base64.b64decode(wrapped)) == HISTORY | {
        "anthropic_version": "bedrock-2023-05-31",
        "max_tokens": 1,
    }


def embeds(request):
    """The script of a model whose vector for a number's text is that number and its dimensions."""
    body = request.json
    if "requests" in body:
        rows = [
            [int(r["content"]["parts"][0]["text"]), r["outputDimensionality"]]
            for r in body["requests"]
        ]
        return whole(
            {
                "embeddings": [{"values": row} for row in rows],
                "usageMetadata": {"promptTokenCount": 3 * len(rows)},
            }
        )
    if "instances" in body:
        rows = [
            [int(i["content"]), body["parameters"]["outputDimensionality"]]
            for i in body["instances"]
        ]
        return whole(
            {
                "predictions": [
                    {"embeddings": {"values": row, "statistics": {"token_count": 3}}}
                    for row in rows
                ]
            }
        )
    if "content" in body:
        row = [
            int(body["content"]["parts"][0]["text"]),
            body["embedContentConfig"]["outputDimensionality"],
        ]
        return whole({"embedding": {"values": row}, "usageMetadata": {"promptTokenCount": 3}})
    if "texts" in body:
        rows = [[int(text), body["output_dimension"]] for text in body["texts"]]
        return whole(
            {"embeddings": {"float": rows}},
            headers={"x-amzn-bedrock-input-token-count": 3 * len(rows)},
        )
    return whole(
        {"embedding": [int(body["inputText"]), body["dimensions"]], "inputTextTokenCount": 3}
    )


def test_a_list_of_inputs_goes_in_as_many_requests_as_the_model_needs(clouds):
    for model, inputs, requests in [
        ("gemini-vectors", 101, 2),
        ("vertex-vectors", 251, 2),
        ("vertex-vectors-2", 2, 2),
        ("cohere", 97, 2),
        ("titan", 3, 3),
    ]:
        members = {"route": "embeddings", "input": [*map(str, range(inputs))], "dimensions": 256}
        reply = clouds.call(model, embeds, **members).json
        assert [(d["index"], d["embedding"]) for d in reply["data"]] == [
            (i, [i, 256]) for i in range(inputs)
        ]
        assert (reply["usage"]["prompt_tokens"], len(clouds.server.requests)) == (
            3 * inputs,
            requests,
        )
    response = clouds.call("titan", embeds, **members, encoding_format="base64")
    assert base64.b64decode(response.json["data"][2]["embedding"]) == struct.pack("<2f", 2, 256)
    trace = clouds.gateway.trace(response)
    assert (trace["input_tokens"], trace["usage_estimated"]) == (9, False) and trace["cost_usd"] > 0


def test_embeddings_are_never_given_in_part(clouds):
    members = {"route": "embeddings", "input": ["1", "2"], "dimensions": 256}
    failed = clouds.call("titan", embeds, whole({"message": "Down"}, 500), **members)
    assert failed.status >= 500 and clouds.gateway.trace(failed)["cost_usd"] > 0
    assert clouds.call("cohere", whole({"embeddings": [[1.5]]}), **members).status == 502
    for ids in ([1, 2], [[1, 2]], ["a", 1], [1, "a"]):
        refused = clouds.call("titan", route="embeddings", input=ids)
        assert refused.status == 400 and '"input"' in refused.json["error"]["message"], refused
