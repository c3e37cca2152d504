import argparse
import json
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import process
from benchmarks.common.command import describe_machine, exit_with, grid, workspace
from benchmarks.common.process import PATIENCE_S, Json, Spoiled, running, wait_until

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
CANCELS = 10
# In the last rounds of a job, one round is all the time that is left.
LEAST_LEFT_S = 2


def ask(port: int, path: str, body: Json | None = None) -> Json:
    data = None if body is None else json.dumps(body).encode()
    with DIRECT.open(f"http://127.0.0.1:{port}{path}", data, PATIENCE_S) as response:
        answer: Json = json.load(response)
    return answer


@dataclass
class Rig:
    gateway: int
    engine: int

    def submit(self, count: int, parallel: int) -> str:
        requests = [{"messages": [{"role": "user", "content": f"Item {n}"}]} for n in range(count)]
        job = ask(self.gateway, "/pacer/jobs", {"requests": requests, "parallel": parallel})
        return f"/pacer/jobs/{job['id']}"

    def follow(self, job: str) -> list[tuple[float, Json]]:
        """Each event, with when it came."""
        with DIRECT.open(f"http://127.0.0.1:{self.gateway}{job}/events", None, PATIENCE_S) as lines:
            events = [(time.monotonic(), json.loads(x[6:])) for x in lines if x.startswith(b"data")]
        if (last := events[-1][1])["state"] != "succeeded" or last["failed"]:
            raise Spoiled(f"a job went wrong: {last}")
        return events

    def await_open(self, count: int) -> None:
        wait_until(lambda: ask(self.engine, "/sim/stats")["open"] == count, f"{count} open calls")


@contextmanager
def rig(timing: str, concurrency: int | str = "unlimited") -> Iterator[Rig]:
    with workspace(None) as folder, running(folder / "sim.log", "sim", *timing.split()) as engine:
        upstream = {"url": f"http://127.0.0.1:{engine}/v1", "concurrency": concurrency}
        config = {
            "upstreams": {"sim": upstream},
            "models": {"m": {"upstream": "sim"}},
            "workflows": {"default": {"models": ["m"]}},
        }
        (folder / "pacer.yaml").write_text(json.dumps(config))
        with running(folder / "log", "serve", "-c", folder / "pacer.yaml") as gateway:
            yield Rig(gateway, engine)


def slowest_cancel_s() -> float:
    times = []
    with rig("--ttft-ms 60000 --tpot-ms 1") as pair:
        for _ in range(CANCELS):
            job = pair.submit(20000, 8)
            pair.await_open(8)
            asked_at = time.monotonic()
            ask(pair.gateway, f"{job}/cancel", {})
            pair.await_open(0)
            times.append(time.monotonic() - asked_at)
    return max(times)


def worst_estimate(count: int, parallel: int, concurrency: int | str) -> float:
    with rig("--ttft-ms 140 --tpot-ms 1", concurrency) as pair:
        events = pair.follow(pair.submit(count, parallel))
    left = [(events[-1][0] - at, job) for at, job in events if job["done"] >= count / 4]
    return float(max(abs(job["eta_s"] / s - 1) for s, job in left if s >= LEAST_LEFT_S))


def items_per_second(count: int) -> float:
    with rig("--profile instant") as pair:
        return count / float(pair.follow(pair.submit(count, 64))[-1][1]["summary"]["duration_s"])


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="benchmarks/run jobs",
        description="Measures jobs on a simulated engine. Exits 1 if a target is missed.",
    )
    parser.add_argument("--pacer", type=Path, default=process.PACER, help="default: %(default)s")
    process.PACER = str(parser.parse_args().pacer)
    cancel_s = slowest_cancel_s()
    rows = [(f"Slowest of {CANCELS} cancels of 20,000 items", f"{cancel_s * 1000:.0f} ms", "1 s")]
    met = [cancel_s <= 1]
    for name, error in (
        ("500 items, 8 at once", worst_estimate(500, 8, "unlimited")),
        ("250 items, 32 at once, room for 4", worst_estimate(250, 32, 4)),
    ):
        rows.append((f"Worst error of eta_s: {name}", f"{error:.1%}", "25%"))
        met.append(error <= 0.25)
    table = [[*row, "met" if good else "missed"] for row, good in zip(rows, met, strict=True)]
    table.append(
        ["Items a second, with instant answers", f"{items_per_second(10000):,.0f}", "", ""]
    )
    sys.stdout.write(f"Simulated engine, on {describe_machine()}:\n\n")
    print(grid([["Figure", "Measured", "Target", "Verdict"], *table], "table"))
    return 0 if all(met) else 1


if __name__ == "__main__":
    exit_with(main)
