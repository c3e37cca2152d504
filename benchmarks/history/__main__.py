import argparse
import json
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.common.command import (
    Columns,
    describe_machine,
    exit_with,
    figures_grid,
    positive,
    workspace,
)
from benchmarks.common.process import BUILD, PACER, Json, Spoiled, running, wait_until

from .pages import CALLS, OVERVIEW, TENANTS, Waves

TARGET_S = 1
FEATURE = ("--view", "feature")
CALLS_PER_RUN = 50  # as in fill.c
TRAFFIC_AT_MOST = "10m"
COLUMNS: Columns = {
    "case": ("Case", "{}"),
    "first_s": ("First", "{:.3f} s"),
    "median_s": ("Median", "{:.3f} s"),
    "slowest_s": ("Slowest", "{:.3f} s"),
    "verdict": (f"All under {TARGET_S} s", "{}"),
}
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(port: int, path: str) -> Json:
    with OPENER.open(f"http://127.0.0.1:{port}/{path}", timeout=120) as response:
        answer: Json = json.load(response)
    return answer


def load_page(port: int, waves: Waves, since: str) -> None:
    with ThreadPoolExecutor() as pool:
        for wave in waves:
            paths = [f"pacer/{path.format(since=since)}" for path in wave]
            list(pool.map(partial(get, port), paths))


def report_week(config: Path, *flags: str) -> bytes:
    return subprocess.check_output([PACER, "report", "--since", "7d", "-c", config, *flags])


@contextmanager
def traffic(port: int, rate: int, log: Path) -> Iterator[None]:
    command = [PACER, "bench", "--url", f"http://127.0.0.1:{port}/v1", "--workflow", "live"]
    command += ["--tenant", "live", "--request-rate", str(rate), "--duration", TRAFFIC_AT_MOST]
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as bench:
        try:
            wait_until(lambda: get(port, "healthz")["traces_written"] > 0, "traffic")
            yield
            if bench.poll() is not None:
                raise Spoiled(f"the traffic ended early:\n{log.read_text()[-2000:]}")
        finally:
            bench.kill()


def timed(case: str, has_target: bool, action: Callable[[], object], repeats: int) -> Json:
    times = []
    for _ in range(repeats):
        start = time.monotonic()
        action()
        times.append(time.monotonic() - start)
    return {
        "case": case,
        "first_s": times[0],
        "median_s": statistics.median(times),
        "slowest_s": max(times),
        "verdict": ("met" if max(times) < TARGET_S else "missed") if has_target else None,
    }


def measure(port: int, config: Path, repeats: int) -> list[Json]:
    cases: list[tuple[str, bool, Callable[[], object]]] = [
        ("Overview, 7d", True, partial(load_page, port, OVERVIEW, "7d")),
        ("pacer report --since 7d", True, partial(report_week, config)),
        ("pacer report --view feature --since 7d", True, partial(report_week, config, *FEATURE)),
        (
            "pacer suggest",
            False,
            partial(subprocess.check_output, [PACER, "suggest", "-c", config]),
        ),
        ("Overview, 24h", False, partial(load_page, port, OVERVIEW, "24h")),
        ("Overview, 1h", False, partial(load_page, port, OVERVIEW, "1h")),
        ("Tenants, 7d", False, partial(load_page, port, TENANTS, "7d")),
        ("Calls, 7d", False, partial(load_page, port, CALLS, "7d")),
    ]
    parts = [path for wave in OVERVIEW for path in wave if "{since}" in path]
    cases += [
        (
            f"/pacer/{path.partition('?')[0]} alone, 7d",
            False,
            partial(load_page, port, [[path]], "7d"),
        )
        for path in parts
    ]
    return [timed(*case, repeats) for case in cases]


def run(folder: Path, traces: int, rate: int, repeats: int) -> Json:
    print(f"Storing {traces:,} traces", file=sys.stderr)
    subprocess.run([BUILD / "benchmarks/history_fill", folder / "data", str(traces)], check=True)
    config = folder / "pacer.yaml"
    with running(folder / "sim.log", "sim", "--profile", "instant") as engine:
        upstreams = {"engine": {"url": f"http://127.0.0.1:{engine}/v1"}}
        names = {"models": {"m": {"upstream": "engine"}}, "workflows": {"live": {"models": ["m"]}}}
        config.write_text(json.dumps({"data_dir": "data", "upstreams": upstreams} | names))
        with (
            running(folder / "serve.log", "serve", "-c", config) as port,
            traffic(port, rate, folder / "bench.log"),
        ):
            cases = measure(port, config, repeats)
            live = get(port, "pacer/report?since=1h&workflow=live")["total"]
            dropped = get(port, "healthz")["traces_dropped"]
    in_week = json.loads(report_week(config, "--format", "json"))["total"]["calls"]
    # The oldest calls leave the window while the benchmark runs.
    if in_week < 0.99 * traces or dropped or live["attainment"] < 0.99:
        raise Spoiled(f"{in_week} calls in the week, {dropped} traces dropped; live calls: {live}")
    runs = json.loads(report_week(config, *FEATURE, "--format", "json"))["total"]["runs"]
    if runs < 0.99 * (traces // CALLS_PER_RUN):
        raise Spoiled(f"only {runs} runs in the week")
    return {
        "machine": describe_machine(),
        "traces": traces,
        "bytes": sum(file.stat().st_size for file in (folder / "data").iterdir()),
        "live_calls_per_s": live["arrival_rate"],
        "cases": cases,
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="benchmarks/run history",
        description="Stores a week of made-up traces, then times the dashboard's pages and pacer "
        "report while calls flow. Exits 1 if a target is missed.",
    )
    add = parser.add_argument
    add("--traces", type=positive, default=10_000_000, help="default: %(default)s, about 4 GB")
    add("--rate", type=positive, default=200, help="live calls a second; default: %(default)s")
    add("--repeats", type=positive, default=5, help="default: %(default)s")
    add("--format", choices=["table", "markdown", "json"], default="table")
    add("--keep", type=Path, metavar="DIR", help="a new folder for the data and the logs")
    arguments = parser.parse_args()
    with workspace(arguments.keep) as folder:
        result = run(folder, arguments.traces, arguments.rate, arguments.repeats)
    if arguments.format == "json":
        print(json.dumps(result, indent=2))
    else:
        print(
            f"{result['traces']:,} simulated traces ({result['bytes'] / 1e9:.2f} GB), beside "
            f"{result['live_calls_per_s']:.0f} live calls a second, on {result['machine']}:\n"
        )
        print(figures_grid(result["cases"], COLUMNS, arguments.format))
    return int(any(case["verdict"] == "missed" for case in result["cases"]))


if __name__ == "__main__":
    exit_with(main)
