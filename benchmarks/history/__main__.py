import argparse
import importlib
import json
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.common.command import describe_machine, exit_with, grid, positive, workspace
from benchmarks.common.process import PACER, Json, Spoiled, running, wait_until

from .pages import PAGES, PERIODS

TARGET_S = 1
CALLS_PER_RUN = 50  # as in fill.c
TRAFFIC_AT_MOST = "10m"
FILL = Path(PACER).parent / "benchmarks/history_fill"  # of the same build
# PostgreSQL's own defaults, where the tests' server departs from them in a way that reads feel.
POSTGRES_SETTINGS = {"autovacuum": "on", "shared_buffers": "128MB"}
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(port: int, path: str) -> Json:
    with OPENER.open(f"http://127.0.0.1:{port}/{path}", timeout=120) as response:
        answer: Json = json.load(response)
    return answer


def seconds_of(action: Callable[[], object]) -> float:
    start = time.monotonic()
    action()
    return time.monotonic() - start


def load_page(port: int, paths: list[str]) -> Json:
    start = time.monotonic()
    get(port, "pacer/workflows")
    with ThreadPoolExecutor(len(paths)) as pool:
        times = list(pool.map(seconds_of, [partial(get, port, f"pacer/{path}") for path in paths]))
    return {"seconds": time.monotonic() - start, "requests": dict(zip(paths, times, strict=True))}


def report(config: Path, since: str, *flags: str) -> Json:
    command = [PACER, "report", "--since", since, "-c", str(config), "--format", "json", *flags]
    answer: Json = json.loads(subprocess.check_output(command))
    return answer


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


def measure(port: int, config: Path, flags: argparse.Namespace) -> list[Json]:
    """The gateway keeps no answers, and each load is timed once."""
    loads = [
        {"page": name, "since": since, "filters": filters}
        | load_page(port, PAGES[name].requests(since, filters))
        for name in flags.pages
        for since in flags.periods
        for filters in PAGES[name].filters
    ]
    return loads + [
        {"page": " ".join(["pacer report", *words]), "since": since, "filters": ""}
        | {"seconds": seconds_of(partial(report, config, since, *words))}
        for words in ([], ["--view", "feature"])
        for since in flags.periods
    ]


def check_figures(port: int, traces: int) -> None:
    """The rollups and each kind of summary must count the same calls."""
    past = time.strftime("%FT%TZ", time.gmtime(time.time() - 600))
    week = f"pacer/report?from=169h&to={past}&columns=calls"
    counts = [get(port, f"{week}&by={by}")["total"]["calls"] for by in ("tier", "tenant", "route")]
    runs = get(port, f"{week}&view=feature")["total"]["calls"]
    live = get(port, "pacer/report?since=1h&workflow=live")["total"]["attainment"]
    dropped = get(port, "healthz")["traces_dropped"]
    # The week's start moves between the requests.
    if min(counts) < 0.99 * traces or max(counts) - min(counts) > traces / 10_000:
        raise Spoiled(f"the week has {counts} calls by tier, tenant and route")
    if runs < 0.99 * (traces // CALLS_PER_RUN) or dropped or live < 0.99:
        raise Spoiled(f"{runs} runs, {dropped} traces dropped, {live} of live calls in budget")


def fill(config: Path, traces: int, postgres: str | None) -> None:
    print(f"Storing calls up to now, {traces:,} a week", file=sys.stderr)
    data = config.parent / "data"
    command = [str(FILL), str(data), str(traces)]
    if not data.exists():
        subprocess.run(command, check=True)
        for file in data.glob("ledger.db*"):  # so that the next start fills it from the traces
            file.unlink()
        subprocess.run(command, check=True)
    copied_to = config.parent / "copied-to"
    if postgres and not (copied_to.exists() and copied_to.read_text() == postgres):
        # Far quicker than a week of commits.
        subprocess.run([PACER, "migrate", "-c", config], check=True, stdout=subprocess.DEVNULL)
        copied_to.write_text(postgres)
    subprocess.run([*command, *([postgres] if postgres else [])], check=True)


def run(folder: Path, postgres: str | None, flags: argparse.Namespace) -> Json:
    config = folder / "pacer.yaml"
    with running(folder / "sim.log", "sim", "--profile", "instant") as engine:
        settings = {
            "data_dir": "data",
            "retention": {"traces": "30d"},
            "upstreams": {"engine": {"url": f"http://127.0.0.1:{engine}/v1"}},
            "models": {"m": {"upstream": "engine"}},
            "workflows": {"live": {"models": ["m"]}},
        } | ({"cluster": {"postgres": postgres}} if postgres else {})
        config.write_text(json.dumps(settings))
        fill(config, flags.traces, postgres)
        with (
            running(folder / "serve.log", "serve", "-c", config) as port,
            traffic(port, flags.rate, folder / "bench.log"),
        ):
            loads = measure(port, config, flags)
            check_figures(port, flags.traces)
    return {"machine": describe_machine(), "traces": flags.traces, "loads": loads}


def show(result: Json, flags: argparse.Namespace) -> None:
    loads, store = result["loads"], "PostgreSQL" if flags.postgres else "SQLite"
    print(
        f"{flags.traces:,} simulated traces a week in {store}"
        f", beside {flags.rate} live calls a second, on {result['machine']}.\n"
        f"Seconds of each page's slowest load among its filters, of {len(loads)} loads:\n"
    )

    def slowest(page: str, since: str) -> str:
        own = (load for load in loads if (load["page"], load["since"]) == (page, since))
        return f"{max(load['seconds'] for load in own):.2f}"

    pages = dict.fromkeys(load["page"] for load in loads)
    rows = [[page, *(slowest(page, since) for since in flags.periods)] for page in pages]
    print(grid([["Page", *flags.periods], *rows], flags.format))
    for load in loads:
        if load["seconds"] >= TARGET_S:
            print(
                f"missed: {load['page']}, {load['since']}{load['filters']}: {load['seconds']:.2f}"
            )


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benchmarks/run history",
        description="Stores a week of made-up traces, then times the dashboard's pages and pacer "
        f"report while calls flow. Exits 1 if any takes {TARGET_S} s.",
    )
    add = parser.add_argument
    add("--traces", type=positive, default=10_000_000, help="default: %(default)s, about 5 GB")
    add("--rate", type=positive, default=200, help="live calls a second; default: %(default)s")
    add("--pages", nargs="+", choices=PAGES, default=list(PAGES))
    add("--periods", nargs="+", choices=PERIODS, default=PERIODS)
    add("--format", choices=["table", "markdown", "json"], default="table")
    add("--keep", type=Path, metavar="DIR", help="for the data; a later run adds what is missing")
    add("--postgres", nargs="?", const=True, metavar="URL", help="without a URL, a new server")
    return parser.parse_args()


def main() -> int:
    flags = parse_flags()
    with ExitStack() as stack:
        is_kept = flags.keep and flags.keep.exists()
        folder = flags.keep.resolve() if is_kept else stack.enter_context(workspace(flags.keep))
        postgres = flags.postgres
        if postgres is True:
            server = importlib.import_module("harness.postgres").Server(folder, POSTGRES_SETTINGS)
            postgres = stack.enter_context(closing(server)).start().create_database().url
        result = run(folder, postgres, flags)
    if flags.format == "json":
        print(json.dumps(result, indent=2))
    else:
        show(result, flags)
    return int(any(load["seconds"] >= TARGET_S for load in result["loads"]))


if __name__ == "__main__":
    exit_with(main)
