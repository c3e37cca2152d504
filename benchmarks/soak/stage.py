"""The gateway's configuration, with every feature of one node on, and what stands around it."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.common.process import Json
from benchmarks.common.server import started

KINDS = "slow_start,wait=2s stall cut unfinished malformed error reset 503 429"
FAULTS = [f"{kind},share=4%" for kind in KINDS.split()]


@dataclass
class Stage:
    folder: Path
    steady_port: int
    shaky_port: int
    sink_port: int
    posts: Counter[str]  # that the sink has had, by path

    def config(self, turn: int) -> Json:
        """It differs from one turn to the next."""
        sink, steady = f"http://127.0.0.1:{self.sink_port}", {"models": ["steady"]}
        ports = {"steady": self.steady_port, "shaky": self.shaky_port}
        engine = {"kind": "vllm", "breaker": {"cooldown": "1s"}, "concurrency": 64 + turn % 2}
        model = {"price": {"input": 1, "output": 2}, "tokenizer": "cl100k_base"}
        limits = {"requests_per_minute": 10**6 + turn, "usd_per_day": 10**5}
        shaky = {"models": ["shaky", "steady"], "max_ttft_ms": 500, "max_stall_ms": 300}
        fallback = {"text": "Sorry.", "notify": "hook"}
        similar = {"model": "steady", "timeout_ms": 2000}
        context = {"summarize_with": "steady"}
        return {
            "workers": 2,
            "upstreams": {
                name: engine | {"url": f"http://127.0.0.1:{port}"} for name, port in ports.items()
            }
            | {"claude": {"url": f"http://127.0.0.1:{self.steady_port}", "kind": "anthropic"}},
            "models": {name: model | {"upstream": name} for name in [*ports, "claude"]},
            "workflows": {
                "plain": steady | {"max_output_tokens": 100 + turn % 50},
                "shaky": shaky | {"resume": True, "max_total_ms": 5000},
                "lone": {"models": ["shaky"], "max_total_ms": 1000, "fallback_reply": fallback},
                "translated": {"models": ["claude"], "max_output_tokens": 100},
                "cached": steady | {"cache": {"ttl": "5s", "scope": "tenant", "similar": similar}},
                "packed": steady
                | {"on_oversize": "pack", "max_input_tokens": 900, "context": context},
                "checked": steady | {"accept": {"finished": True}, "stream_upstream": True},
                "agent": steady | {"run": {"max_calls": 5, "idle": "5s"}},
                "bulk": steady | {"job": {"notify": "hook"}},
            },
            "tiers": {"default": limits | {"per_user": limits}},
            "passthrough": "steady",
            "webhooks": {"hook": {"url": f"{sink}/hook", "secret": "the sink does not check"}},
            "alerts": [{"name": "busy", "metric": "calls", "above": 1, "notify": "hook"}],
            "export": {"jsonl": "traces.jsonl", "otlp": {"url": sink}},
            "retention": {"jobs": "1m"},
            # Small, so that they fill early, and what grows after that is a leak.
            "limits": {"cache": "1MiB", "idempotency": "1MiB", "runs": 200},
        }


@contextmanager
def sink(posts: Counter[str]) -> Iterator[int]:
    """Takes webhooks and spans."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["content-length"]))
            posts[self.path] += 1
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@contextmanager
def staged(folder: Path) -> Iterator[Stage]:
    with ExitStack() as stack:
        sim = ("sim", "--ttft-ms", 10, "--tpot-ms", 3, "--output-tokens", 12)
        steady = stack.enter_context(started(folder / "steady.log", *sim))
        shaky = stack.enter_context(
            started(folder / "shaky.log", *sim, "--fault", ";".join(FAULTS))
        )
        posts: Counter[str] = Counter()
        yield Stage(folder, steady.port, shaky.port, stack.enter_context(sink(posts)), posts)
