"""What many stored keys cost: a call's CPU time, the start, and a revocation's way to all nodes."""

import argparse
import importlib
import json
import random
import shutil
import socket
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from io import BufferedReader
from pathlib import Path

from benchmarks.common.command import describe_machine, exit_with, grid, positive, workspace
from benchmarks.common.process import Json, Spoiled, running
from benchmarks.common.server import KEY, Client, Process, started

MADE_AT_ONCE = 64
START_TARGET_S, REVOCATION_TARGET_S, CPU_NOISE = 2, 2, 0.05
CALL = {"model": "chat", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}


def encode(method: str, path: str, key: str, body: Json, tenant: str | None = None) -> bytes:
    data = json.dumps(body)
    head = f"{method} {path} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {key}\r\n"
    head += f"x-pacer-tenant: {tenant}\r\n" if tenant else ""
    return f"{head}content-length: {len(data)}\r\n\r\n{data}".encode()


def read_reply(reader: BufferedReader) -> bytes:
    status, length = reader.readline(), 0
    while line := reader.readline().strip():
        if line.startswith(b"content-length:"):
            length = int(line.split()[1])
    body = reader.read(length)
    if status[9:10] != b"2":
        raise Spoiled(f"a request got {status!r}: {body[:300]!r}")
    return body


def exchange(port: int, requests: list[bytes], connections: int) -> list[bytes]:
    """Keeps a request under way on each connection. All must succeed."""
    bodies = []
    with ExitStack() as stack:
        peers = [socket.create_connection(("127.0.0.1", port), 30) for _ in range(connections)]
        readers = [stack.enter_context(stack.enter_context(p).makefile("rb")) for p in peers]
        for start in range(0, len(requests), connections):
            some = requests[start : start + connections]
            for peer, request in zip(peers, some, strict=False):
                peer.sendall(request)
            for reader in readers[: len(some)]:
                bodies.append(read_reply(reader))
    return bodies


def cpu_s(gateway: Process) -> float:
    threads = Path(f"/proc/{gateway.process.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


@dataclass
class Site:
    """One database with its keys, each of a tenant of its own."""

    folder: Path
    keys: list[Json] = field(default_factory=list)

    def configure(self, engine_port: int, postgres: str | None) -> "Site":
        config = {
            "upstreams": {"u": {"url": f"http://127.0.0.1:{engine_port}/v1", "api_key": "unused"}},
            "models": {"m": {"price": {"input": 1, "output": 1}}},
            "workflows": {"chat": {"models": ["m"]}},
            "keys": [{"name": "root", "key": KEY, "manage": True}],
        } | ({"cluster": {"postgres": postgres}} if postgres else {})
        self.folder.mkdir(parents=True)
        (self.folder / "pacer.yaml").write_text(json.dumps(config))
        return self

    @contextmanager
    def node(self, name: str = "node") -> Iterator[Process]:
        flags = "-c", self.folder / "pacer.yaml", "--data-dir", self.folder / name, "--workers", 1
        with started(self.folder / f"{name}.log", "serve", *flags) as gateway:
            yield gateway
            gateway.stop()

    def fill(self, count: int) -> float:
        """Gives the keys made a second."""
        asked = [{"name": "app", "tenant": f"tenant-{n}"} for n in range(count)]
        requests = [encode("POST", "/pacer/keys", KEY, body) for body in asked]
        with self.node() as gateway:
            port, began = gateway.port, time.monotonic()
            self.keys = [json.loads(body) for body in exchange(port, requests, MADE_AT_ONCE)]
            return count / (time.monotonic() - began)

    def start_s(self, name: str = "node") -> tuple[float, float]:
        """Until the last key has worked; and the megabytes then."""
        began = time.monotonic()
        with self.node(name) as gateway:
            exchange(gateway.port, [encode("GET", "/v1/models", self.keys[-1]["key"], {})], 1)
            return time.monotonic() - began, gateway.megabytes("VmRSS")


def call_us(gateway: Process, keys: list[Json], calls: int) -> float:
    """With the writing of their traces and their spend."""
    path = "/v1/chat/completions"
    chosen = random.choices(keys, k=calls)
    requests = [encode("POST", path, key["key"], CALL, key["tenant"]) for key in chosen]
    before = cpu_s(gateway)
    exchange(gateway.port, requests, 16)
    time.sleep(0.7)
    return (cpu_s(gateway) - before) / calls * 1e6


def revocation_s(site: Site, count: int) -> float:
    """The longest until another node refuses the key."""
    waits = []
    with site.node() as first, site.node("other") as second:
        manager, caller = Client(first.port), Client(second.port)
        for key in site.keys[:count]:
            time.sleep(random.random() / 2)
            manager.ask("DELETE", f"/pacer/keys/{key['id']}")
            began = time.monotonic()
            while time.monotonic() < began + 10 * REVOCATION_TARGET_S:
                response = caller.begin(
                    "GET", "/v1/models", None, authorization=f"Bearer {key['key']}"
                )
                response.read()
                if response.status == 401:
                    break
                time.sleep(0.01)
            waits.append(time.monotonic() - began)
    return max(waits)


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.1f} ({min(values):.1f} to {max(values):.1f})"


def judged(name: str, seconds: float, target: float) -> list[str]:
    return [name, f"{seconds:.2f} s", f"under {target} s", "met" if seconds < target else "missed"]


def measure_calls(one: Site, many: Site, flags: argparse.Namespace) -> list[list[str]]:
    """The ways take turns, so that a change in the machine's speed reaches each alike."""
    through_one = [key | {"key": KEY} for key in many.keys]
    with one.node() as small, many.node() as large:
        ways = [
            (small, one.keys),
            (large, many.keys[-1:]),
            (small, through_one),
            (large, many.keys),
        ]
        rounds = [[call_us(*way, flags.calls) for way in ways] for _ in range(flags.rounds + 1)][1:]
    rows = []
    for first, who in ((0, "one tenant"), (2, "any tenant")):
        few, all_stored = ([each[way] for each in rounds] for way in (first, first + 1))
        ratio = statistics.median(b / a for a, b in zip(few, all_stored, strict=True))
        verdict = "met" if ratio < 1 + CPU_NOISE else "missed"
        rows += [
            [f"CPU a call of {who}, with one key, µs", spread(few), "", ""],
            ["The same with all keys stored, each tenant's own", spread(all_stored), "", ""],
            ["Their ratio", f"{ratio:.3f}", f"under {1 + CPU_NOISE}", verdict],
        ]
    return rows


def measure(one: Site, many: Site, flags: argparse.Namespace) -> list[list[str]]:
    one.fill(1)
    rows = [["Keys made a second", f"{many.fill(flags.keys):.0f}", "", ""]]
    starts = [many.start_s() for _ in range(3)]
    rows.append(judged("Start, the longest of 3", max(starts)[0], START_TARGET_S))
    rows.append(["Memory beyond one key's", f"{starts[0][1] - one.start_s()[1]:.0f} MB", "", ""])
    if flags.postgres:
        rows.append(judged("Start of a new node", many.start_s("new")[0], START_TARGET_S))
        shutil.rmtree(many.folder / "new")
    rows += measure_calls(one, many, flags)
    if flags.postgres:
        longest = revocation_s(many, min(20, flags.keys))
        rows.append(judged("Revoked on another node, of 20", longest, REVOCATION_TARGET_S))
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="benchmarks/run keys", description=f"{__doc__} Exits 1 if a target is missed."
    )
    add = parser.add_argument
    add("--keys", type=positive, default=100_000, help="default: %(default)s")
    add("--calls", type=positive, default=5000, help="in a round; default: %(default)s")
    add("--rounds", type=positive, default=7, help="default: %(default)s")
    add("--postgres", action="store_true", help="in place of SQLite")
    add("--format", choices=["table", "markdown"], default="table")
    flags = parser.parse_args()
    with ExitStack() as stack:
        folder = stack.enter_context(workspace(None))
        engine = stack.enter_context(running(folder / "sim.log", "sim", "--profile", "instant"))
        urls: list[str | None] = [None, None]
        if flags.postgres:
            harness = importlib.import_module("harness.postgres")
            server = stack.enter_context(closing(harness.Server(folder, {"fsync": "on"}))).start()
            urls = [server.create_database().url for _ in urls]
        one, many = (Site(folder / str(n)).configure(engine, url) for n, url in enumerate(urls))
        rows = measure(one, many, flags)
    kept_in = "PostgreSQL" if flags.postgres else "SQLite"
    print(f"{flags.keys:,} keys of as many tenants in {kept_in}, on {describe_machine()}:\n")
    print(grid([["Figure", "Measured", "Target", "Verdict"], *rows], flags.format))
    return int(any(row[3] == "missed" for row in rows))


if __name__ == "__main__":
    exit_with(main)
