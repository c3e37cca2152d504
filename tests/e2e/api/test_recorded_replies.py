"""Real providers' replies, as the official SDKs get them in each of the three client APIs."""

import json
import re
import struct
from base64 import b64decode

import anthropic
import openai
import pytest
from harness.recordings import (
    CLOUD_APIS,
    READERS,
    TAKES_ALL,
    answer_of,
    api_of,
    config_for,
    faults_of_trace,
    needs_recordings,
    parsed,
    recordings,
    right_cost,
    right_counts,
    sample,
    script_for,
)
from openai.lib.streaming.chat import ChatCompletionStreamState

pytestmark = needs_recordings

PROMPT = [{"role": "user", "content": "Hi"}]
# The recordings price this at the Gemini API's rates. Vertex lists higher ones.
REPRICED = re.compile(r"publishers/google/models/gemini-2\.0-flash:")


# Each asks for a model's answer, and returns the text, the calls, and three counts of tokens.


def ask_chat(sdk, model, streams):
    if streams:
        state = ChatCompletionStreamState()
        options = {"stream": True, "stream_options": {"include_usage": True}}
        for chunk in sdk.chat.completions.create(model=model, messages=PROMPT, **options):
            state.handle_chunk(chunk)
        reply = state.current_completion_snapshot
    else:
        reply = sdk.chat.completions.create(model=model, messages=PROMPT)
    message, usage = reply.choices[0].message, reply.usage
    calls = [(c.function.name, parsed(c.function.arguments)) for c in message.tool_calls or []]
    counts = (
        usage.prompt_tokens,
        usage.prompt_tokens_details.cached_tokens,
        usage.completion_tokens,
    )
    return message.content or message.refusal or "", calls, counts


def ask_responses(sdk, model, streams):
    if streams:
        with sdk.responses.stream(model=model, input="Hi") as stream:
            events = list(stream)
        assert events[-1].type in ("response.completed", "response.incomplete"), events[-1]
        assert [event.sequence_number for event in events] == list(range(len(events)))
        reply = events[-1].response
        deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
        assert "".join(deltas) == reply.output_text
    else:
        reply = sdk.responses.create(model=model, input="Hi")
    calls = [(i.name, parsed(i.arguments)) for i in reply.output if i.type == "function_call"]
    usage = reply.usage
    counts = (usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens)
    parts = [part for item in reply.output if item.type == "message" for part in item.content]
    return "".join(p.refusal if p.type == "refusal" else p.text for p in parts), calls, counts


def ask_messages(sdk, model, streams):
    if streams:
        with sdk.messages.stream(model=model, messages=PROMPT, max_tokens=4096) as stream:
            reply = stream.get_final_message()
    else:
        reply = sdk.messages.create(model=model, messages=PROMPT, max_tokens=4096)
    text = "".join(block.text for block in reply.content if block.type == "text")
    calls = [(block.name, block.input) for block in reply.content if block.type == "tool_use"]
    cached, written = (
        reply.usage.cache_read_input_tokens or 0,
        reply.usage.cache_creation_input_tokens or 0,
    )
    return (
        text,
        calls,
        (reply.usage.input_tokens + cached + written, cached, reply.usage.output_tokens),
    )


def faults_of_answer(case, ask, sdk):
    try:
        text, calls, counts = ask(sdk, case["id"], case["stream"])
    except (openai.APIError, anthropic.APIError) as error:
        body = error.body if isinstance(error.body, dict) else {}
        has_own_shape = "message" in (body.get("error", {}) if ask is ask_messages else body)
        if "expect" in case or not has_own_shape:
            yield f"{error!r} {error.__cause__ or error.body}"[:600]
        return
    if "expect" not in case:
        yield "a failure came as an answer"
        return
    if (text, calls) != answer_of(case):
        yield f"{(text[-200:], calls)}, not {answer_of(case)}"[:800]
    right = right_counts(case)
    in_cache = right.get("cached_tokens", 0) + right.get("cache_write_tokens", 0)
    if ask is ask_messages and in_cache > right.get("input_tokens", in_cache):
        right["input_tokens"] = (
            in_cache  # some report a part above the whole, which Messages cannot say
        )
    for name, count in zip(("input_tokens", "cached_tokens", "output_tokens"), counts, strict=True):
        if count != right.get(name, count):
            yield f"the client got {name} {count}, not {right[name]}"


@pytest.mark.parametrize("ask", [ask_chat, ask_responses, ask_messages])
def test_a_reply_keeps_its_text_calls_tokens_and_cost(ask, start_gateway, upstream):
    """test_recorded.py has the replies that are relayed as they came."""
    cases = sample(c for c in recordings(*READERS, "invoke") if api_of(c) in READERS)
    cases = [case for case in cases if f"ask_{case['api']}" != ask.__name__]
    assert len(cases) > (500 if TAKES_ALL else 40)
    gateway = start_gateway(config_for(cases, upstream, typed=True))
    make, path = (anthropic.Anthropic, "") if ask is ask_messages else (openai.OpenAI, "/v1")
    faults = []
    with make(
        base_url=gateway.url + path, api_key="x", max_retries=0, _strict_response_validation=True
    ) as sdk:
        for case in cases:
            upstream.play(script_for(case))
            faults += [f"{case['id']}: {fault}" for fault in faults_of_answer(case, ask, sdk)]
    traces = {trace["model"]: trace for trace in gateway.traces(len(cases))}
    for case in cases:
        if "expect" in case:
            # A typed price has no rate for audio, which then follows the catalogue.
            has_cost = not (case.get("cost_extras") and REPRICED.search(case["path"]))
            faults += [
                f"{case['id']}: {f}" for f in faults_of_trace(case, traces[case["id"]], has_cost)
            ]
    assert not faults, "\n".join(faults)


def listed_cost(case):
    if not REPRICED.search(case["path"]):
        return right_cost(case)
    details = re.findall(r'"modality":\s*"AUDIO",\s*"tokenCount":\s*(\d+)', case["body"])
    audio, tokens = sum(map(int, details)), case["expect"]
    return ((tokens["input_tokens"] - audio) * 0.15 + audio + tokens["output_tokens"] * 0.6) / 1e6


def test_the_catalogue_prices_the_clouds_models_with_nothing_typed(start_gateway, upstream):
    cases = sample(c for c in recordings(*CLOUD_APIS) if api_of(c) in READERS and "price" in c)
    gateway = start_gateway(config_for(cases, upstream, typed=False))
    for case in cases:
        upstream.play(script_for(case))
        gateway.call(model=case["id"], stream=case["stream"])
    costs = {trace["model"]: trace["cost_usd"] for trace in gateway.traces(len(cases))}
    assert len(cases) > 10
    assert [case["path"] for case in cases if costs[case["id"]] is None] == []
    expected = {case["id"]: listed_cost(case) for case in cases if right_cost(case) is not None}
    assert {name: costs[name] for name in expected} == pytest.approx(expected, rel=0.01)


def vectors_in(value):
    if isinstance(value, dict):
        return [
            v
            for name, inner in value.items()
            if name != "embeddingsByType"
            for v in vectors_in(inner)
        ]
    if not isinstance(value, list):
        return []
    return (
        [value] if isinstance(value[0], float) else [v for each in value for v in vectors_in(each)]
    )


def test_the_clouds_embeddings_keep_their_vectors_tokens_and_cost(start_gateway, upstream):
    cases = [c for c in recordings(*CLOUD_APIS) if api_of(c) == "embeddings" and "expect" in c]
    assert len(cases) > 10
    gateway = start_gateway(config_for(cases, upstream, typed=True))
    for case in cases:
        upstream.play(script_for(case))
        [vector] = vectors_in(json.loads(case["body"]))
        asked = {"model": case["id"], "input": "Hi"}
        reply = openai.types.CreateEmbeddingResponse.model_validate(
            gateway.call("embeddings", asked).json
        )
        assert [each.embedding for each in reply.data] == [vector], case["id"]
        [packed] = gateway.call("embeddings", asked | {"encoding_format": "base64"}).json["data"]
        assert b64decode(packed["embedding"]) == struct.pack(f"<{len(vector)}f", *vector)
    traces = {trace["model"]: trace for trace in gateway.traces(2 * len(cases))}
    assert [fault for case in cases for fault in faults_of_trace(case, traces[case["id"]])] == []
