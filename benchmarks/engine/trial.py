"""One trial: a fresh engine, one way to reach it, and chat beside bulk in one order."""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common.llama import llama_server, ollama_server
from benchmarks.common.process import Json, running
from benchmarks.common.runs import pacers_report

from .client import Call
from .prompts import bulk_prompt, chat_prompt
from .shape import BULK_TOKENS, CHAT_TOKENS, HEAD_START, Shape, warm_up

SLOTS = 4
CHAT_TARGET = 0.95
# A cap is dropped unless, at this share of the best cap's time, it has this many times its tokens.
CHECKPOINT, LEAD = 0.25, 1.03
TICK_S = 0.1


@dataclass(frozen=True)
class Engine:
    kind: str  # as pacer's configuration names it
    model: Path
    core: int

    @contextmanager
    def started(self, folder: Path) -> Iterator[int]:
        folder.mkdir(parents=True)
        log = folder / f"{self.kind}.log"
        with (
            ollama_server(log, self.model, SLOTS, self.core)
            if self.kind == "ollama"
            else llama_server(log, self.model, SLOTS, "--metrics", core=self.core)
        ) as port:
            yield port


@dataclass(frozen=True)
class Trial:
    engine: Engine
    shape: Shape
    order: str
    way: str  # "direct", "pacer" or "cap-N"
    chat_calls: int
    may_stop: bool  # once it cannot change a verdict
    best_cap: Json | None = None

    def configuration(self, port: int) -> Json:
        budget = {"max_ttft_ms": self.shape.max_ttft_ms, "max_tpot_ms": self.shape.max_tpot_ms}
        engine = {"url": f"http://127.0.0.1:{port}/v1", "kind": self.engine.kind}
        workflows = {"chat": budget, "bulk": {"class": "background"}}
        return {"upstreams": {"engine": engine}, "workflows": workflows}


def labels(tenant: str, workflow: str) -> dict[str, str]:
    return {"x-pacer-tenant": tenant, "x-pacer-workflow": workflow}


class Load:
    """Chat that comes before the bulk work is sent, but not counted."""

    def __init__(self, trial: Trial) -> None:
        self.trial, gap, now = trial, trial.shape.gap_s, time.monotonic()
        chat_first = trial.order == "chat-first"
        self.bulk_at = now + ((HEAD_START - 0.5) * gap if chat_first else 0)
        self.chat = [
            Call(chat_prompt(f"chat {i}"), CHAT_TOKENS, labels("shop", "chat"), now + i * gap)
            for i in range(0 if chat_first else HEAD_START, HEAD_START + trial.chat_calls)
        ]
        self.counted = self.chat[-trial.chat_calls :]
        self.bulk = [
            Call(bulk_prompt(f"bulk {i}"), BULK_TOKENS, labels("reports", "bulk"), self.bulk_at)
            for i in range(trial.shape.bulk_calls(trial.chat_calls))
        ]

    def in_budget(self, call: Call) -> bool | None:
        """None while it is open, and may yet be."""
        shape = self.trial.shape
        if call.ended_at is None:
            waited_ms = (time.monotonic() - call.due_at) * 1000
            is_late = (call.ttft_ms if call.token_times else waited_ms) > shape.max_ttft_ms
            return False if is_late else None
        return (
            not call.flaw
            and call.ttft_ms <= shape.max_ttft_ms
            and call.tpot_ms <= shape.max_tpot_ms
        )

    def bulk_tokens_by(self, seconds: float) -> int:
        return sum(at <= self.bulk_at + seconds for call in self.bulk for at in call.token_times)

    def reason_to_stop(self) -> str | None:
        best = self.trial.best_cap
        misses = sum(self.in_budget(call) is False for call in self.counted)
        if (len(self.counted) - misses) / len(self.counted) < CHAT_TARGET:
            return f"Stopped: it cannot reach {CHAT_TARGET:.0%}"
        if best and time.monotonic() > self.bulk_at + (seconds := best["bulk_s"] * CHECKPOINT):
            is_ahead = self.bulk_tokens_by(seconds) > LEAD * best["checkpoint_tokens"]
            return None if is_ahead else f"Stopped: no quicker than {best['way']}"
        return None

    def offer(self, port: int) -> Json:
        way, calls = self.trial.way, self.chat + self.bulk
        cap = int(way.removeprefix("cap-")) if way.startswith("cap-") else len(self.bulk)
        unsent, stopped = sorted(calls, key=lambda call: call.due_at), None
        with ThreadPoolExecutor(len(self.chat)) as chat, ThreadPoolExecutor(cap) as bulk:
            try:
                while not stopped and any(call.ended_at is None for call in calls):
                    while unsent and unsent[0].due_at <= time.monotonic():
                        call = unsent.pop(0)
                        (bulk if call.tokens == BULK_TOKENS else chat).submit(call.send, port)
                    wait_s = unsent[0].due_at - time.monotonic() if unsent else TICK_S
                    time.sleep(min(max(wait_s, 0), TICK_S))
                    stopped = self.reason_to_stop() if self.trial.may_stop else None
                return self.chat_figures() | ({"note": stopped} if stopped else self.bulk_figures())
            finally:
                for call in calls:
                    call.cancel()

    def chat_figures(self) -> Json:
        judged = [each for each in map(self.in_budget, self.counted) if each is not None]
        ttfts = sorted(call.ttft_ms for call in self.counted if call.token_times)
        return {
            "chat_calls": len(judged),
            "chat_good": sum(judged),
            "chat_within_budget": sum(judged) / max(len(judged), 1),
            "chat_ttft_p95_ms": ttfts[int(0.95 * (len(ttfts) - 1))] if ttfts else None,
        }

    def bulk_figures(self) -> Json:
        ended_at = max(call.ended_at or 0 for call in self.bulk)
        flaws = [call.flaw for call in self.bulk if call.flaw]
        tokens = sum(call.usage.get("completion_tokens", 0) for call in self.bulk)
        return {
            "chat_beside_bulk": sum(call.due_at < ended_at for call in self.counted),
            "bulk_s": ended_at - self.bulk_at,
            "bulk_length": tokens / (BULK_TOKENS * len(self.bulk)),
            "bulk_failed": len(flaws),
            "checkpoint_tokens": self.bulk_tokens_by((ended_at - self.bulk_at) * CHECKPOINT),
            "note": flaws[0] if flaws else None,
        }

    def save(self, file: Path) -> None:
        """Each call's times, in seconds from when the bulk work was due."""
        with file.open("w") as lines:
            for call in self.chat + self.bulk:
                times = [round(at - self.bulk_at, 4) for at in (call.due_at, *call.token_times)]
                facts = {"due": times[0], "usage": call.usage, "tokens": times[1:]}
                print(json.dumps(call.headers | facts), file=lines)


def perform(trial: Trial, folder: Path) -> Json:
    with ExitStack() as stack:
        port = stack.enter_context(trial.engine.started(folder))
        unloaded_tpot_ms = warm_up(port)
        if trial.way == "pacer":
            config = folder / "pacer.yaml"
            config.write_text(json.dumps(trial.configuration(port)))
            port = stack.enter_context(running(folder / "serve.log", "serve", "-c", config))
        load = Load(trial)
        figures = load.offer(port) | {"unloaded_tpot_ms": unloaded_tpot_ms}
    load.save(folder / "calls.jsonl")
    case = {"case": f"{trial.engine.kind}, {trial.order}", "way": trial.way}
    return case | figures | {"wasted": pacers_report(folder)["total"].get("wasted_token_share")}
