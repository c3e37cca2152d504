"""A stand-in for hosted providers, whose delays and errors are drawn from real calls."""

import asyncio
import csv
import json
import random
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import cast

from benchmarks.common.process import Json, Spoiled

CREDIT = "the LLMPerf leaderboard, by the Ray project (Apache 2.0)"
TICK_S = 0.5  # tokens between the first and the last are written together, which spares CPU

Rows = dict[str, list[dict[str, str]]]


def read_delays(path: Path) -> Rows:
    """The calls of each "provider/model"."""
    if not path.is_file():
        raise Spoiled(f"there is no {path}; name the folder of the data with --data")
    rows: Rows = {}
    with path.open() as file:
        for row in csv.DictReader(file):
            rows.setdefault(f"{row['provider']}/{row['model']}", []).append(row)
    return rows


@dataclass(frozen=True)
class Spell:
    """Once in each period, a model has the delays of another, for 0.5 to 1.5 times `lasts_s`."""

    model: str
    like: str
    lasts_s: float
    every_s: float

    def covers(self, at_s: float, seed: int) -> bool:
        period, rest_s = divmod(at_s, self.every_s)
        lasts_s = self.lasts_s * random.Random(f"{seed} {period}").uniform(0.5, 1.5)
        return 0 <= rest_s - self.every_s / 4 < lasts_s


@cache
def words(count: int) -> bytes:
    return event({"content": " word" * count})


def event(delta: Json, finish: str | None = None, **more: object) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return f"data: {json.dumps({'id': 'c', 'choices': [choice], **more})}\n\n".encode()


def head(status: int, kind: str) -> bytes:
    return f"HTTP/1.1 {status} X\r\ncontent-type: {kind}\r\nconnection: close\r\n\r\n".encode()


@dataclass
class Provider:
    rows: Rows
    spell: Spell | None
    seed: int  # of the spells, which are the same before and after a change
    dice: random.Random
    start: float = 0

    def draw(self, model: str, now: float) -> dict[str, str]:
        spell = self.spell
        if spell and spell.model == model and spell.covers(now - self.start, self.seed):
            model = spell.like
        return self.dice.choice(self.rows[model])

    def answer(self, request: Json, size: int, now: float) -> list[tuple[float, bytes]]:
        """What to write, and when. An answer has the length of the call that is drawn."""
        row = self.draw(request["model"], now)
        if row["error_code"]:
            status = 429 if row["error_code"] == "429" else 500
            return [(now + 0.05, head(status, "application/json") + b'{"error":{"message":"no"}}')]
        natural = max(int(row["output_tokens"]), 2)
        tokens = min(natural, request.get("max_tokens") or natural)
        first = now + float(row["ttft_ms"]) / 1000
        pace = max(now + float(row["total_ms"]) / 1000 - first, 1e-6) / (natural - 1)
        last = first + pace * (tokens - 1)
        writes, sent = [(first, head(200, "text/event-stream") + words(1))], 1
        for tick in range(1, int((last - first) / TICK_S) + 1):
            count = 1 + int(tick * TICK_S / pace)
            writes.append((first + tick * TICK_S, words(count - sent)))
            sent = count
        usage = {"prompt_tokens": size // 5, "completion_tokens": tokens}
        end = event({}, "stop" if tokens == natural else "length", usage=usage)
        return [*writes, (last, words(tokens - sent) + end + b"data: [DONE]\n\n")]


class Connection(asyncio.Protocol):
    def __init__(self, provider: Provider) -> None:
        self.provider, self.received = provider, b""
        self.loop = asyncio.get_running_loop()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.received += data
        lines, _, body = self.received.partition(b"\r\n\r\n")
        if body and len(body) == int(lines.lower().partition(b"content-length:")[2].split()[0]):
            writes = self.provider.answer(json.loads(body), len(body), self.loop.time())
            self.loop.call_at(writes[0][0], self.write, writes)

    def write(self, writes: list[tuple[float, bytes]]) -> None:
        if self.transport.is_closing():
            return
        self.transport.write(writes.pop(0)[1])
        if writes:
            self.loop.call_at(writes[0][0], self.write, writes)
        else:
            self.transport.close()
