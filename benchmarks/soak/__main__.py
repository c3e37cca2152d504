import argparse
import json
import re
import signal
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from statistics import median

from benchmarks.common.command import describe_machine, exit_with, grid, positive
from benchmarks.common.process import PACER, Json, Spoiled, wait_until
from benchmarks.common.server import Client, started

from .stage import Stage, staged
from .traffic import traffic

SHORTEST_TREND_S = 120


def row(figure: str, shown: object, target: str, met: bool | None) -> list[str]:
    verdict = "not judged" if met is None else "met" if met else "missed"
    return [figure, str(shown), target, verdict]


def trend(figure: str, samples: list[float], share: float, slack: float) -> list[str]:
    """From the second quarter of the run to the last. In the first, tables fill."""
    quarter = max(len(samples) // 4, 1)
    early, late = median(samples[quarter : 2 * quarter] or samples), median(samples[-quarter:])
    most = early * (1 + share) + slack
    met = late <= most if len(samples) >= SHORTEST_TREND_S else None
    return row(figure, f"{early:.1f}, then {late:.1f}", f"<= {most:.1f}", met)


def read(stage: Stage, *command: str) -> str:
    source = ["-c", str(stage.file), "--format", "json"]
    return subprocess.check_output([PACER, *command, *source], text=True)


def judged_pairs(port: int) -> int:
    with closing(Client(port)) as client:
        page = json.loads(client.ask("GET", "/pacer/experiments"))
    return sum(each["pairs"] for each in page["experiments"] if each["workflow"] == "shadow")


def preemptions(port: int) -> int:
    with closing(Client(port)) as client:
        page = client.ask("GET", "/metrics").decode()
    return sum(map(int, re.findall(r"^pacer_preemptions_total\S* (\d+)", page, re.M)))


def stored(stage: Stage, traces: list[Json], seconds: int) -> list[list[str]]:
    """What the commands read from the data, against the traces that were exported."""
    since = ("--since", f"{seconds + 3600}s")
    calls = json.loads(read(stage, "report", *since))["total"]["calls"]
    usage = json.loads(read(stage, "usage", "--by", "workflow", *since))["rows"]
    # Shadow and judge calls leave no trace.
    billed = sum(each["cost_usd"] for each in usage if not each["workflow"].endswith(")"))
    cost = sum(trace["cost_usd"] or 0 for trace in traces)
    read(stage, "whatif", "--traffic", "2x", *since)
    return [
        row("Traces stored", calls, f"{len(traces)}, as exported", calls == len(traces)),
        row("Ledger (USD)", f"{billed:.6f}", f"{cost:.6f}, as traced", abs(billed - cost) < 1e-6),
    ]


def soak(stage: Stage, seconds: int, rate: int) -> list[list[str]]:
    memory, descriptors, pairs_at_outages = [], [], []
    stage.write_config(0)
    with started(stage.folder / "serve.log", "serve", "-c", stage.file) as gateway:
        with traffic(port := gateway.port, rate) as record:
            began = time.monotonic()
            for turn in range(1, seconds + 1):
                time.sleep(max(began + turn - time.monotonic(), 0))
                if gateway.process.poll() is not None:
                    raise Spoiled(f"pacer has ended: {gateway.log.read_text()[-4000:]}")
                memory.append(gateway.megabytes("VmRSS"))
                descriptors.append(float(gateway.descriptors()))
                stage.write_config(turn)
                gateway.process.send_signal(signal.SIGHUP)
                if stage.upset_valkey(turn):
                    pairs_at_outages.append(judged_pairs(port))
        with closing(Client(port)) as client:
            client.ask("POST", "/pacer/whatif", {"traffic": 2})
            client.ask("POST", "/pacer/experiments/canary/stop")
        preempted = preemptions(port)
        gateway.stop()
    reloads = gateway.log.read_text().count("reloaded the configuration")
    with (stage.folder / "traces.jsonl").open() as lines:
        names = ("client_request_id", "cost_usd")
        traces = [{name: trace[name] for name in names} for trace in map(json.loads, lines)]
    copies = Counter(trace["client_request_id"] for trace in traces)
    odd = sum(copies[name] != 1 for name in record.ended_at)
    for problem in record.dropped[:10]:
        print(f"dropped: {problem}")
    print(f"{len(record.ended_at)} calls; upstream faults ended {len(record.faulted)} in an error")
    counts, is_long = stage.counts, seconds >= SHORTEST_TREND_S
    print(f"{counts['/hook']} webhook messages; {counts['/v1/traces']} OTLP batches")
    print(f"{counts['token']} tokens issued; {len(pairs_at_outages)} outages of Valkey\n")
    fewest = min((b - a for a, b in pairwise(pairs_at_outages)), default=0)
    return [
        row("Reloads", reloads, f">= {seconds // 2}", reloads >= seconds // 2),
        row("Requests dropped", len(record.dropped), "0", not record.dropped),
        row("Calls without exactly one trace", odd, "0", bool(record.ended_at) and not odd),
        *stored(stage, traces, seconds),
        row("Calls with an expired token", counts["expired"], "0", not counts["expired"]),
        row("Preemptions", preempted, "> 0", preempted > 0 if is_long else None),
        row("Fewest pairs judged between outages", fewest, "> 0", fewest > 0 if is_long else None),
        trend("Memory (MB)", memory, 0.05, 1),
        trend("Descriptors", descriptors, 0, 10),
    ]


def crash(stage: Stage, rate: int, is_judged: bool) -> list[str]:
    with started(stage.folder / "crash.log", "serve", "-c", stage.file) as gateway:
        with traffic(gateway.port, rate) as record:
            wait_until(lambda: bool(record.ended_at), "a call")
            time.sleep(2.4)  # shortly before a commit is due
            gateway.process.kill()
            killed_at = time.monotonic()
        gateway.process.wait()
    lines = read(stage, "trace", "--last", "10000").splitlines()
    kept = {json.loads(line)["client_request_id"] for line in lines}
    lost_s = max([0, *(killed_at - at for name, at in record.ended_at.items() if name not in kept)])
    return row(
        "Traces lost to kill -9 (s)", f"{lost_s:.2f}", "<= 1", lost_s <= 1 if is_judged else None
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="benchmarks/run soak",
        description="Runs pacer with every feature on, upstream faults, clients that leave, "
        "outages of Valkey and a reload each second. Exits 1 if a target is missed.",
    )
    seconds = f"default: %(default)s; under {SHORTEST_TREND_S}, only counts are judged"
    parser.add_argument("--seconds", type=positive, default=1200, help=seconds)
    parser.add_argument("--rate", type=positive, default=100, help="a second; default: %(default)s")
    arguments = parser.parse_args()
    print(f"Simulated engines for {arguments.seconds} s, on {describe_machine()}", flush=True)
    with tempfile.TemporaryDirectory() as folder, staged(Path(folder)) as stage:
        rows = soak(stage, arguments.seconds, arguments.rate)
        rows.append(crash(stage, arguments.rate, arguments.seconds >= SHORTEST_TREND_S))
    print(grid([["Figure", "Measured", "Target", "Verdict"], *rows], "table"))
    return 1 if any(each[-1] == "missed" for each in rows) else 0


if __name__ == "__main__":
    exit_with(main)
