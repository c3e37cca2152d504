"""Gemini, Vertex and Bedrock at a scripted upstream: their configuration, framing and replies."""

import base64
import json
import struct
import zlib

from .dialects import UPSTREAM_KEY
from .upstream import stream, whole

EVENT_STREAM = {"content-type": "application/vnd.amazon.eventstream"}
PLACES = {
    "gemini": {},
    "vertex": {"project": "a-project", "region": "us-east5"},
    "bedrock": {"region": "us-east-1"},
}


def cloud(kind, server):
    """The section of an upstream of that kind at `server`."""
    url = f"http://127.0.0.1:{server.port}"
    return {"kind": kind, "url": url, "api_key": UPSTREAM_KEY} | PLACES[kind]


def aws_message(headers, payload):
    packed = b"".join(
        struct.pack("B", len(name))
        + name.encode()
        + struct.pack(">BH", 7, len(value))
        + value.encode()
        for name, value in headers.items()
    )
    lengths = struct.pack(">II", 16 + len(packed) + len(payload), len(packed))
    message = lengths + struct.pack(">I", zlib.crc32(lengths)) + packed + payload
    return message + struct.pack(">I", zlib.crc32(message))


def aws_event(name, payload, kind="event"):
    return aws_message({f":{kind}-type": name, ":message-type": kind}, json.dumps(payload).encode())


def aws_chunk(event):
    return aws_event("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()})


def gemini_body(*parts, finish="STOP", **usage):
    candidate = {"content": {"role": "model", "parts": parts}}
    counts = {"promptTokenCount": 10, "candidatesTokenCount": 4} | usage
    return {
        "candidates": [candidate | ({"finishReason": finish} if finish else {})],
        "usageMetadata": counts,
        "responseId": "reply-1",
    }


def gemini_event(*parts, finish=None, **usage):
    return b"data: %s\r\n\r\n" % json.dumps(gemini_body(*parts, finish=finish, **usage)).encode()


def converse_body(*blocks, finish="end_turn", **usage):
    return {
        "output": {"message": {"role": "assistant", "content": blocks}},
        "stopReason": finish,
        "usage": {"inputTokens": 10, "outputTokens": 4} | usage,
    }


def converse_events(*deltas, finish="end_turn"):
    """A stream of one block."""
    return [
        aws_event("messageStart", {"role": "assistant"}),
        *(aws_event("contentBlockDelta", {"contentBlockIndex": 0, "delta": d}) for d in deltas),
        aws_event("contentBlockStop", {"contentBlockIndex": 0}),
        aws_event("messageStop", {"stopReason": finish}),
        aws_event("metadata", {"usage": {"inputTokens": 10, "outputTokens": 4}}),
    ]


def says_hello(request):
    """The script of a healthy Gemini or Converse."""
    hello = {"text": "Hello"}
    if request.target.endswith("/converse-stream"):
        return stream(*converse_events(hello), headers=EVENT_STREAM)
    if request.target.endswith("alt=sse"):
        return stream(gemini_event(hello, finish="STOP"))
    return whole((converse_body if request.target.endswith("/converse") else gemini_body)(hello))
