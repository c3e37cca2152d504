import argparse
import json
import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common.command import describe_machine, exit_with, grid
from benchmarks.common.process import Json, wait_until
from benchmarks.common.server import Client, started, write_config

CHAT = "/v1/chat/completions"
TIMES = 10
MOST = 15  # ten times, and room for the processor's caches and for noise
LEAST_MB = 1  # the allocator's own steps hide less than this
SENTENCE = 'She asked, "is the parcel on its way?"\n'


def question(workflow: str, *texts: str) -> bytes:
    turns = [{"role": ["user", "assistant"][n % 2], "content": t} for n, t in enumerate(texts)]
    return json.dumps({"model": workflow, "messages": turns}).encode()


def bodies(client: Client, size: int) -> None:
    """Each is hashed for the cache, counted exactly, edited and sent."""
    body = question("counted", SENTENCE * (size // len(SENTENCE)))
    for number in range(60):
        client.ask("POST", CHAT, body, x_pacer_user=str(number))


def histories(client: Client, turns: int) -> None:
    body = question("packed", *(f"{n} {SENTENCE * 5}" for n in range(turns + 1)))
    for _ in range(100):
        client.ask("POST", CHAT, body)


def look(client: Client, calls: int, *paths: str) -> None:
    def written() -> int:
        return int(json.loads(client.ask("GET", "/healthz"))["traces_written"])

    wait_until(lambda: written() > calls, "the traces")
    for path in paths:
        client.ask("GET", path)


def tenants(client: Client, count: int) -> None:
    body = question("plain", SENTENCE)
    for number in range(count):
        client.ask("POST", CHAT, body, x_pacer_tenant=f"tenant-{number}", x_pacer_user="one")
    look(client, count, "/metrics", "/pacer/limits", "/pacer/report?by=tenant")


def traces(client: Client, count: int) -> None:
    body = question("plain", SENTENCE)
    for _ in range(count):
        client.ask("POST", CHAT, body)
    look(client, count, "/pacer/report?by=user", "/pacer/traces?order=slowest", "/pacer/why")


@dataclass(frozen=True)
class Case:
    unit: str
    usual: int
    work: Callable[[Client, int], None]


CASES = {
    "body": Case("bytes", 200_000, bodies),
    "history": Case("turns", 400, histories),
    "tenants": Case("tenants", 2000, tenants),
    "traces": Case("traces", 5000, traces),
}


def config(port: int) -> Json:
    limits = {"requests_per_minute": 10**7, "usd_per_day": 10**5}
    model = {"price": {"input": 1, "output": 2}, "tokenizer": "cl100k_base"}
    plain = {"models": ["m"], "max_output_tokens": 100}
    return {
        "workers": 1,
        "upstreams": {"u": {"url": f"http://127.0.0.1:{port}"}},
        "models": {"m": model},
        "workflows": {
            "plain": plain,
            "counted": plain | {"cache": {"ttl": "1m"}},
            "packed": plain | {"on_oversize": "pack", "max_input_tokens": 8000},
        },
        "tiers": {"default": limits | {"per_user": limits}},
    }


def measure(
    port: int, work: Callable[[Client, int], None] | None, size: int
) -> tuple[float, float]:
    """The CPU seconds and peak megabytes of a new gateway that does that work."""
    with tempfile.TemporaryDirectory() as name:
        file, settings = Path(name, "pacer.yaml"), config(port)
        if work is bodies:  # near enough to the limit to be counted
            settings["workflows"]["counted"]["max_input_tokens"] = size // 2
        write_config(file, settings)
        with started(Path(name, "log"), "serve", "-c", file) as gateway:
            with closing(Client(gateway.port)) as client:
                client.ask("POST", CHAT, question("plain", SENTENCE))
                if work:
                    work(client, size)
            peak = gateway.megabytes("VmHWM")
            return gateway.stop(), peak


def compare(name: str, port: int, idle: tuple[float, float]) -> list[str]:
    case = CASES[name]
    usual, large = (measure(port, case.work, case.usual * times) for times in (1, TIMES))
    cpu, memory = ([usual[i] - idle[i], large[i] - idle[i]] for i in (0, 1))
    growth = [cpu[1] / max(cpu[0], 0.001), memory[1] / max(memory[0], LEAST_MB)]
    return [
        f"{name}, {case.usual:,} {case.unit}",
        f"{cpu[0]:.2f}, then {cpu[1]:.2f}",
        f"{growth[0]:.1f}x",
        f"{memory[0]:.1f}, then {memory[1]:.1f}",
        f"{growth[1]:.1f}x",
        "met" if max(growth) <= MOST else "missed",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="benchmarks/run scale",
        description=f"Measures pacer at usual sizes, and at {TIMES} times those. Exits 1 if CPU "
        f"time or memory grows over {MOST} times.",
    )
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    names = parser.parse_args().only
    sim = ("sim", "--profile", "instant", "--output-tokens", 8, "--prefix-cache-tokens", 0)
    with tempfile.TemporaryDirectory() as folder, started(Path(folder, "log"), *sim) as engine:
        idle = min(measure(engine.port, None, 0) for _ in range(3))
        rows = [compare(name, engine.port, idle) for name in names]
    print(f"Beyond an idle gateway's, with a simulated engine, on {describe_machine()}\n")
    print(grid([["Usual size", "CPU (s)", "", "Peak memory (MB)", "", "Verdict"], *rows], "table"))
    return 0 if all(row[-1] == "met" for row in rows) else 1


if __name__ == "__main__":
    exit_with(main)
