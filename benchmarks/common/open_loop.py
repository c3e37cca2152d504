"""The load: streamed chat calls that start on schedule, whatever becomes of earlier ones."""

import asyncio
import contextlib
import json
import random
import re
import time
from dataclasses import dataclass

GIVE_UP_S = 30
CONTENT = re.compile(rb'"content":"[^"]')


@dataclass
class Call:
    due_s: float  # since the load began; times count from here, so a late start is not hidden
    late_ms: float = 0
    ttft_ms: float | None = None
    whole: bool = False
    model: str | None = None
    attempts: int = 0


def encode(method: str, path: str, port: int, body: bytes) -> bytes:
    head = (
        f"{method} {path} HTTP/1.1\r\nhost: 127.0.0.1:{port}\r\nconnection: close\r\n"
        f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


async def exchange(method: str, path: str, port: int, body: str = "") -> bytes:
    """The body of a reply that must be a success."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with contextlib.closing(writer):
        writer.write(encode(method, path, port, body.encode()))
        head, _, reply = (await asyncio.wait_for(reader.read(), GIVE_UP_S)).partition(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.1 2"):
        raise OSError(f"{method} {path} failed: {reply!r}")
    return reply


async def read_answer(call: Call, reader: asyncio.StreamReader, due_at: float) -> None:
    head = (await reader.readuntil(b"\r\n\r\n")).decode()
    headers = dict(re.findall(r"(?m)^([\w-]+): (.*)\r$", head))
    call.model, call.attempts = headers.get("x-pacer-model"), int(headers["x-pacer-attempts"])
    body = b""
    while piece := await reader.read(65536):
        body += piece
        if call.ttft_ms is None and CONTENT.search(body):
            call.ttft_ms = (time.monotonic() - due_at) * 1000
    call.whole = b'"finish_reason":"stop"' in body and b"data: [DONE]" in body


async def make_call(call: Call, port: int, workflow: str, began_at: float) -> None:
    due_at = began_at + call.due_s
    call.late_ms = (time.monotonic() - due_at) * 1000
    turns = [{"role": "user", "content": f"The question asked at {call.due_s} s."}]
    body = json.dumps({"model": workflow, "stream": True, "messages": turns})
    with contextlib.suppress(OSError, EOFError):  # the call then counts as not whole
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.closing(writer):
            writer.write(encode("POST", "/v1/chat/completions", port, body.encode()))
            await asyncio.wait_for(read_answer(call, reader, due_at), GIVE_UP_S)


async def offer(port: int, workflow: str, rate: float, seconds: float, seed: int) -> list[Call]:
    """Makes `rate` calls a second at random moments, and waits for them all."""
    moments = random.Random(seed)
    due = sorted(moments.uniform(0, seconds) for _ in range(round(rate * seconds)))
    calls, began_at = [Call(each) for each in due], time.monotonic()
    async with asyncio.TaskGroup() as group:
        for call in calls:
            await asyncio.sleep(began_at + call.due_s - time.monotonic())
            group.create_task(make_call(call, port, workflow, began_at))
    return calls
