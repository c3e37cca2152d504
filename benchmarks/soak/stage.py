"""The gateway's configuration, with every feature of one node on, and what stands around it."""

import json
import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.common.process import PATIENCE_S, Json
from benchmarks.common.server import KEY, started
from benchmarks.common.valkey import valkey_server

from .clouds import clouds

KINDS = "slow_start,wait=2s stall cut unfinished malformed error reset 503 429"
FAULTS = [f"{kind},share=4%" for kind in KINDS.split()]
QUICK = ("--ttft-ms", 10, "--tpot-ms", 3, "--output-tokens", 12)
ENGINES = {
    "steady": QUICK,
    "shaky": (*QUICK, "--fault", ";".join(FAULTS)),
    "small": ("--max-batch", 2, "--output-tokens", 1000, "--prefix-cache-tokens", 0),
}
# Each is also a workflow. They have no price here, so the catalogue's counts.
HOSTED = {
    "claude": "claude-haiku-4-5",
    "gemini": "gemini-2.5-flash",
    "vertex": "gemini-2.5-pro",
    "bedrock": "amazon.nova-lite-v1:0",
}
# Valkey is silent for a part of each minute. Every fourth time, that is so long that a node stops
# its experiments until it hears again.
OUTAGE_AT_S, OUTAGE_EVERY_S, OUTAGES_S = 20, 60, (3, 35, 3, 3)


@dataclass
class Stage:
    folder: Path
    engines: dict[str, str]  # their URLs
    clouds: str
    valkey: str
    counts: Counter[str]  # of what the clouds have had

    @property
    def file(self) -> Path:
        return self.folder / "pacer.yaml"

    def upstreams(self, turn: int) -> Json:
        engine = {"kind": "vllm", "breaker": {"cooldown": "1s"}, "concurrency": 64 + turn % 2}
        cloud, aws = {"url": self.clouds}, {"container_url": f"{self.clouds}/container"}
        google = {"project": "soak", "region": "us-east5", "google": {"metadata_url": self.clouds}}
        return {name: engine | {"url": self.engines[name]} for name in ("steady", "shaky")} | {
            "small": {"kind": "vllm", "url": self.engines["small"]},
            "claude": {"kind": "anthropic", "url": self.engines["steady"]},
            "gemini": cloud | {"kind": "gemini", "api_key": f"key-{turn}"},
            "vertex": cloud | {"kind": "vertex"} | google,
            "bedrock": cloud | {"kind": "bedrock", "region": "us-east-1", "aws": aws},
            "judge": cloud | {"kind": "openai"},
        }

    def workflows(self, turn: int) -> Json:
        steady = {"models": ["steady"]}
        shaky = {"models": ["shaky", "steady"], "max_ttft_ms": 500, "max_stall_ms": 300}
        fallback = {"text": "Sorry.", "notify": "hook"}
        similar = {"model": "steady", "timeout_ms": 2000}
        context = {"summarize_with": "steady"}
        # With no margin, equal answers never decide it.
        trial = {"set": {"models": ["gemini"]}, "share": "50%", "margin": "0%", "notify": "hook"}
        trial |= {"judge": {"model": "judge"}, "max_usd": str(1000 + turn), "examples": "5"}
        return {name: {"models": [name], "max_output_tokens": 100} for name in HOSTED} | {
            "plain": steady | {"max_output_tokens": 100 + turn % 50},
            "shaky": shaky | {"resume": True, "max_total_ms": 5000},
            "lone": {"models": ["shaky"], "max_total_ms": 1000, "fallback_reply": fallback},
            "cached": steady | {"cache": {"ttl": "5s", "scope": "tenant", "similar": similar}},
            "packed": steady | {"on_oversize": "pack", "max_input_tokens": 900, "context": context},
            "checked": steady | {"accept": {"finished": True}, "stream_upstream": True},
            "agent": steady | {"run": {"max_calls": 5, "idle": "5s"}},
            "bulk": steady | {"job": {"notify": "hook"}},
            "urgent": {"models": ["small"], "max_ttft_ms": 300},
            "patient": {"models": ["small"], "class": "background"},
            "shadow": steady | {"experiment": trial | {"mode": "shadow"}},
            "canary": steady | {"experiment": trial | {"mode": "canary"}},
        }

    def write_config(self, turn: int) -> None:
        """It differs from one turn to the next. A reload never reads half of it."""
        model = {"price": {"input": 1, "output": 2}, "tokenizer": "cl100k_base"}
        limits = {"requests_per_minute": 10**6 + turn, "usd_per_day": 10**5}
        config = {
            "workers": 2,
            "cluster": {"redis": self.valkey},
            "upstreams": self.upstreams(turn),
            "models": {name: model | {"upstream": name} for name in [*ENGINES, "judge"]}
            | {name: {"upstream": name, "name": real} for name, real in HOSTED.items()},
            "workflows": self.workflows(turn),
            "keys": [{"name": "app", "key": KEY, "admin": True, "manage": True}],
            "tiers": {"default": limits | {"per_user": limits}, "free": {"usd_per_day": 1}},
            "passthrough": "steady",
            "webhooks": {"hook": {"url": f"{self.clouds}/hook", "secret": "nothing checks it"}},
            "alerts": [{"name": "busy", "metric": "calls", "above": 1, "notify": "hook"}],
            "spend_alerts": [{"at": "0.01%", "notify": "hook"}],
            "export": {"jsonl": "traces.jsonl", "otlp": {"url": self.clouds}},
            "retention": {"jobs": "1m"},
            # Small, so that they fill early, and what grows after that is a leak.
            "limits": {"cache": "1MiB", "idempotency": "1MiB", "runs": 200},
        }
        draft = self.file.with_suffix(".draft")
        draft.write_text(json.dumps(config))
        draft.replace(self.file)

    def upset_valkey(self, turn: int) -> bool:
        """Starts an outage, if one is due. Valkey comes back from it empty."""
        number, second = divmod(turn, OUTAGE_EVERY_S)
        if second != OUTAGE_AT_S:
            return False
        pause = f"CLIENT PAUSE {OUTAGES_S[number % len(OUTAGES_S)] * 1000}"
        commands = ["MULTI", "FLUSHALL", "SCRIPT FLUSH", pause, "EXEC", ""]
        address = ("127.0.0.1", urlsplit(self.valkey).port)
        with socket.create_connection(address, PATIENCE_S) as connection:
            connection.sendall("\r\n".join(commands).encode())
            return connection.recv(3) == b"+OK"


@contextmanager
def staged(folder: Path) -> Iterator[Stage]:
    with ExitStack() as stack:
        sims = {
            name: stack.enter_context(started(folder / f"{name}.log", "sim", *flags))
            for name, flags in ENGINES.items()
        }
        counts: Counter[str] = Counter()
        yield Stage(
            folder,
            {name: f"http://127.0.0.1:{sim.port}" for name, sim in sims.items()},
            f"http://127.0.0.1:{stack.enter_context(clouds(counts))}",
            stack.enter_context(valkey_server(folder)),
            counts,
        )
