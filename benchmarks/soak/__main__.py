import argparse
import json
import signal
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

from benchmarks.common.command import describe_machine, exit_with, grid, positive
from benchmarks.common.process import PACER, Spoiled, wait_until
from benchmarks.common.server import started, write_config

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
    source = ["-c", str(stage.folder / "pacer.yaml"), "--format", "json"]
    return subprocess.check_output([PACER, *command, *source], text=True)


def soak(stage: Stage, seconds: int, rate: int) -> list[list[str]]:
    file, memory, descriptors = stage.folder / "pacer.yaml", [], []
    write_config(file, stage.config(0))
    with started(stage.folder / "serve.log", "serve", "-c", file) as gateway:
        with traffic(gateway.port, rate) as record:
            began = time.monotonic()
            for turn in range(1, seconds + 1):
                time.sleep(max(began + turn - time.monotonic(), 0))
                if gateway.process.poll() is not None:
                    raise Spoiled(f"pacer has ended: {gateway.log.read_text()[-4000:]}")
                memory.append(gateway.megabytes("VmRSS"))
                descriptors.append(float(gateway.descriptors()))
                write_config(file, stage.config(turn))
                gateway.process.send_signal(signal.SIGHUP)
        gateway.stop()
    reloads = gateway.log.read_text().count("reloaded the configuration")
    with (stage.folder / "traces.jsonl").open() as lines:
        traces = Counter(json.loads(line)["client_request_id"] for line in lines)
    odd = sum(traces[name] != 1 for name in record.ended_at)
    since = f"{seconds + 3600}s"
    stored = json.loads(read(stage, "report", "--since", since))["total"]["calls"]
    for problem in record.dropped[:10]:
        print(f"dropped: {problem}")
    print(f"{len(record.ended_at)} calls; upstream faults ended {len(record.faulted)} in an error")
    print(f"{stage.posts['/hook']} webhook messages; {stage.posts['/v1/traces']} OTLP batches\n")
    return [
        row("Reloads", reloads, f">= {seconds // 2}", reloads >= seconds // 2),
        row("Requests dropped", len(record.dropped), "0", not record.dropped),
        row("Calls without exactly one trace", odd, "0", bool(record.ended_at) and not odd),
        row("Traces stored", stored, f"{traces.total()}, as exported", stored == traces.total()),
        trend("Memory (MB)", memory, 0.05, 1),
        trend("Descriptors", descriptors, 0, 10),
    ]


def crash(stage: Stage, rate: int, is_judged: bool) -> list[str]:
    with started(stage.folder / "crash.log", "serve", "-c", stage.folder / "pacer.yaml") as gateway:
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
        description="Runs pacer with every feature on, upstream faults, clients that leave and a "
        "reload each second. Exits 1 if a target is missed.",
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
