"""A stand-in for hosted providers, whose delays and errors are drawn from real calls."""

import asyncio
import csv
import json
import random
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.common.process import Json, Spoiled

CREDIT = "the LLMPerf leaderboard, by the Ray project (Apache 2.0)"
TOKENS_PER_EVENT = 12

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
    """For part of the run, a model has the delays of another."""

    model: str
    like: str
    start_s: float
    end_s: float


def event(delta: Json, finish: str | None = None, **more: object) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return f"data: {json.dumps({'id': 'c', 'choices': [choice], **more})}\n\n".encode()


def head(status: int, kind: str) -> bytes:
    return f"HTTP/1.1 {status} X\r\ncontent-type: {kind}\r\nconnection: close\r\n\r\n".encode()


@dataclass
class Provider:
    rows: Rows
    spell: Spell | None
    own_lengths: bool  # each model's answers are as long as they were; else the prompt decides
    dice: random.Random
    start: float = field(default_factory=time.monotonic)

    def draw(self, model: str) -> dict[str, str]:
        spell, now = self.spell, time.monotonic() - self.start
        if spell and spell.model == model and spell.start_s <= now < spell.end_s:
            model = spell.like
        return self.dice.choice(self.rows[model])

    async def answer(self, request: Json, size: int, writer: asyncio.StreamWriter) -> None:
        row, began = self.draw(request["model"]), time.monotonic()
        if row["error_code"]:
            await asyncio.sleep(0.05)
            status = 429 if row["error_code"] == "429" else 500
            writer.write(head(status, "application/json") + b'{"error":{"message":"failed"}}')
            return
        timed = max(int(row["output_tokens"]), 2)
        natural = timed if self.own_lengths else random.Random(size).randint(110, 190)
        tokens = min(natural, request.get("max_tokens") or natural)
        wait = float(row["ttft_ms"]) / 1000
        pace = (float(row["total_ms"]) / 1000 - wait) / (timed - 1)
        writer.write(head(200, "text/event-stream"))
        sent = 0
        for count in [*range(1, tokens, TOKENS_PER_EVENT), tokens]:
            await asyncio.sleep(began + wait + pace * (count - 1) - time.monotonic())
            writer.write(event({"content": " word" * (count - sent)}))
            await writer.drain()
            sent = count
        usage = {"prompt_tokens": size // 5, "completion_tokens": tokens}
        writer.write(event({}, "stop" if tokens == natural else "length", usage=usage))
        writer.write(b"data: [DONE]\n\n")

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            lines = (await reader.readuntil(b"\r\n\r\n")).lower()
            size = int(lines.partition(b"content-length:")[2].split()[0])
            await self.answer(json.loads(await reader.readexactly(size)), size, writer)
        writer.close()
