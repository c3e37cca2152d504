"""One server on loopback that plays Gemini, Vertex, Bedrock, their token servers and a judge, and
takes webhooks and spans."""

import json
import struct
import threading
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.common.process import Json

TOKEN_LIFETIME_S = 20
JSON = "application/json"
HELLO = {"text": "Hello"}
GEMINI: Json = {
    "candidates": [{"content": {"role": "model", "parts": [HELLO]}, "finishReason": "STOP"}],
    "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 4},
}
END, USAGE = {"stopReason": "end_turn"}, {"usage": {"inputTokens": 10, "outputTokens": 4}}
CONVERSE: Json = {"output": {"message": {"role": "assistant", "content": [HELLO]}}} | END | USAGE
CONVERSE_EVENTS: dict[str, Json] = {
    "messageStart": {"role": "assistant"},
    "contentBlockDelta": {"contentBlockIndex": 0, "delta": HELLO},
    "contentBlockStop": {"contentBlockIndex": 0},
    "messageStop": END,
    "metadata": USAGE,
}
TIE: Json = {
    "choices": [{"message": {"content": '{"a": 7, "b": 7}'}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 10, "completion_tokens": 4},
}


def aws_event(name: str, payload: Json) -> bytes:
    headers = b"".join(
        bytes([len(key)]) + key + struct.pack(">BH", 7, len(value)) + value
        for key, value in [(b":event-type", name.encode()), (b":message-type", b"event")]
    )
    body = json.dumps(payload).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))


def reply_to(path: str) -> tuple[str, str, bytes | Json]:
    """What to count it as, the type of its content, and the content."""
    expiry = int(time.time()) + TOKEN_LIFETIME_S
    token = f"until-{expiry}"
    if path.startswith("/computeMetadata"):
        return "token", JSON, {"access_token": token, "expires_in": TOKEN_LIFETIME_S}
    if path == "/container":
        when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(expiry))
        key = {"AccessKeyId": "ASIA1", "SecretAccessKey": "secret"}
        return "token", JSON, key | {"Token": token, "Expiration": when}
    if path.endswith("/converse-stream"):
        events = b"".join(aws_event(*each) for each in CONVERSE_EVENTS.items())
        return "call", "application/vnd.amazon.eventstream", events
    if path.endswith("alt=sse"):
        return "call", "text/event-stream", f"data: {json.dumps(GEMINI)}\n\n".encode()
    for ending, body in [("/converse", CONVERSE), ("Content", GEMINI), ("/completions", TIE)]:
        if path.endswith(ending):
            return "call", JSON, body
    return path, JSON, b""


@contextmanager
def clouds(counts: Counter[str]) -> Iterator[int]:
    class Handler(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers.get("content-length", 0)))
            name, kind, content = reply_to(self.path)
            counts[name] += 1
            token = self.headers.get("x-amz-security-token", self.headers.get("authorization", ""))
            if expiry := token.partition("until-")[2]:
                counts["expired"] += time.time() > int(expiry) + 1
            body = content if isinstance(content, bytes) else json.dumps(content).encode()
            head = f"content-type: {kind}\r\ncontent-length: {len(body)}\r\nconnection: close"
            self.wfile.write(f"HTTP/1.1 200 OK\r\n{head}\r\n\r\n".encode() + body)

        def do_GET(self) -> None:
            self.do_POST()

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()
