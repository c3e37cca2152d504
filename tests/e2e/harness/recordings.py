"""Real providers' exchanges, and a reading of their replies that owes nothing to pacer's."""

import base64
import functools
import json
import os
import random
import re
import zlib
from urllib.parse import unquote

import pytest

from .client import parse_events
from .clouds import cloud
from .gateway import ROOT
from .upstream import head, stream

RECORDED = ROOT.parent / "shared/data/recorded"
TAKES_ALL = os.environ.get("RECORDINGS") == "all"
COUNTS = ("input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens")
CLOUD_APIS = ("gemini", "converse", "invoke")

needs_recordings = pytest.mark.skipif(not RECORDED.is_dir(), reason="the recordings are not here")


@functools.cache
def recordings(*apis):
    lines = [line for api in apis for line in (RECORDED / f"{api}.jsonl").read_bytes().split(b"\n")]
    return [json.loads(line) for line in lines if line]


def sample(cases):
    """Always the same tenth, unless all are asked for."""
    return [case for case in cases if TAKES_ALL or zlib.crc32(case["id"].encode()) % 10 == 0]


def body_of(case):
    return case["body"].encode() if "body" in case else base64.b64decode(case["body_base64"])


def script_for(case):
    """The reply, in pieces of odd sizes."""
    body, chance = body_of(case), random.Random(case["id"])
    cuts = sorted(chance.sample(range(1, len(body)), min(len(body) - 1, 12)))
    pieces = [body[start:end] for start, end in zip([0, *cuts], [*cuts, len(body)], strict=True)]
    headers = case["headers"] | {"transfer-encoding": "chunked"}
    return [head(case["status"], headers), *stream(*pieces)[1:]]


def model_of(case):
    if case["api"] not in CLOUD_APIS:
        return case["request"].get("model", "none")
    return unquote(re.search(r"/models/([^:]+)|/model/([^/]+)", case["path"]).expand(r"\1\2"))


def api_of(case):
    """The API in which pacer would get this reply. None for a model's own layout on Bedrock, which
    pacer never asks for; but Nova's is that of Converse."""
    if case["api"] not in CLOUD_APIS:
        return case["api"]
    if re.search(r"embed|Embed|inference-profile.*/invoke", case["path"]):
        return "embeddings"
    if case["api"] != "invoke":
        return case["api"]
    return (
        "messages"
        if "anthropic." in case["path"]
        else "converse"
        if "nova" in case["path"]
        else None
    )


def config_for(cases, server, typed):
    """Each case is a model, which serves only the API of its reply."""
    upstreams, models = {}, {}
    for case in cases:
        provider, api = case["provider"], api_of(case)
        if case["api"] in CLOUD_APIS:
            name, section = f"{provider}-{api}", cloud(provider.replace("google", "gemini"), server)
        else:
            name = f"{provider}-own-{api}"
            section = {"url": server.url, "api_key": "sk-test", "provider": provider}
        upstreams[name] = section | {"routes": [api]}
        models[case["id"]] = {"upstream": name, "name": model_of(case)}
        if typed and "price" in case:
            models[case["id"]]["price"] = case["price"]
    return {"upstreams": upstreams, "models": models, "workflows": {"default": {"max_retries": 0}}}


def right_counts(case):
    """Where the two counts are in dispute, the catalogue's is the one that overlooks a member."""
    readings = {name: both["reading"] for name, both in case.get("disputed", {}).items()}
    return {n: c for n, c in (case["expect"] | readings).items() if n in COUNTS and c is not None}


def right_cost(case):
    """The provider's own word goes before any list of prices."""
    return case.get("reported_cost_usd", case["expect"]["cost_usd"])


def faults_of_trace(case, trace, has_cost=True):
    for name, wanted in right_counts(case).items():
        if (trace[name] or 0) != wanted:
            yield f"{name} {trace[name]}, not {wanted}"
    wanted = right_cost(case) if has_cost else None
    if wanted is not None and trace["cost_usd"] != pytest.approx(wanted, rel=1e-4, abs=1e-9):
        yield f"cost {trace['cost_usd']}, not {wanted}"


def events_of(case):
    """A whole reply is one event."""
    if "body_base64" in case:
        from botocore.eventstream import EventStreamBuffer

        messages = EventStreamBuffer()
        messages.add_data(body_of(case))
        named = [(m.headers[":event-type"], json.loads(m.payload)) for m in messages]
        return [
            json.loads(base64.b64decode(p["bytes"])) if n == "chunk" else {n: p} for n, p in named
        ]
    if not case["stream"]:
        return [json.loads(case["body"])]
    return [data for _, data in parse_events(body_of(case) + b"\n\n") if data != "[DONE]"]


# Each of these yields pieces: a text, or a call's key, name and arguments so far.


def chat_pieces(event):
    for choice in event.get("choices") or []:
        is_whole = event.get("object") == "chat.completion" or "delta" not in choice
        message = (
            {} if choice.get("index") else choice.get("message" if is_whole else "delta") or {}
        )
        if function := message.get("function_call"):
            yield 0, function.get("name"), function.get("arguments")
        content = message.get("content") or message.get("refusal") or ""
        yield content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
        for number, call in enumerate(message.get("tool_calls") or []):
            function = call.get("function") or {}
            key = number if is_whole else call.get("index", number)
            if function:
                yield key, function.get("name"), function.get("arguments")


def responses_pieces(event):
    done = [event["item"]] if event.get("type") == "response.output_item.done" else []
    for item in done if "type" in event else event["output"]:
        if item["type"] == "function_call":
            yield object(), item["name"], item["arguments"]
        elif item["type"] == "message" and not done:
            yield "".join(part.get("text", part.get("refusal")) for part in item["content"])
    if event.get("type") in ("response.output_text.delta", "response.refusal.delta"):
        yield event["delta"]


def messages_pieces(event):
    started = event.get("message", event).get("content", [])
    blocks = {("early", i): block for i, block in enumerate(started)}
    if "index" in event:
        blocks = {event["index"]: event.get("content_block") or event.get("delta", {})}
    for key, block in blocks.items():
        yield block.get("text", "")
        if block.get("type") == "tool_use":
            yield key, block["name"], block["input"]
        elif "partial_json" in block:
            yield key, None, block["partial_json"]


def gemini_pieces(event):
    for candidate in event.get("candidates", [])[:1]:
        for part in candidate.get("content", {}).get("parts", []):
            yield "" if part.get("thought") else part.get("text", "")
            if call := part.get("functionCall"):
                yield object(), call["name"], call.get("args")


def converse_pieces(event):
    blocks = dict(enumerate(event.get("output", {}).get("message", {}).get("content", [])))
    if inner := event.get("contentBlockStart") or event.get("contentBlockDelta"):
        blocks = {inner["contentBlockIndex"]: inner.get("start") or inner["delta"]}
    for key, block in blocks.items():
        texts = block.get("citationsContent", {}).get("content", [block])
        yield "".join(each.get("text", "") for each in texts)
        if (call := block.get("toolUse")) and call.get("type") != "server_tool_use":
            yield key, call.get("name"), call.get("input")


READERS = {
    "chat": chat_pieces,
    "responses": responses_pieces,
    "messages": messages_pieces,
    "gemini": gemini_pieces,
    "converse": converse_pieces,
}


def parsed(arguments):
    """Those that a cap cut off count as none."""
    try:
        return json.loads(arguments)
    except ValueError:
        return {}


def answer_of(case):
    """Its text or refusal, and the name and arguments of each call that the client is to run."""
    text, names, arguments = "", {}, {}
    for event in events_of(case):
        for piece in READERS[api_of(case)](event):
            if isinstance(piece, str):
                text += piece
                continue
            key, name, more = piece
            if name:
                names[key] = name
            if more:
                arguments[key] = arguments.get(key, "") + (
                    more if isinstance(more, str) else json.dumps(more)
                )
    return text, [(name, parsed(arguments.get(key, ""))) for key, name in names.items()]
