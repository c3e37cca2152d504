"""One run: its own engines, a way to reach them, and `pacer bench` as the load."""

import asyncio
import json
import resource
import subprocess
import sys
import threading
from collections import ChainMap
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from .open_loop import exchange
from .process import PACER, Json, Spoiled, running
from .proxies import Nginx
from .valkey import valkey_server

OPEN_FILES = 4096
BUDGET = {"max_ttft_ms": 1000, "max_tpot_ms": 50}


@dataclass(frozen=True)
class Run:
    case: str
    way: str  # "direct", "nginx", or else through pacer
    groups: Json  # of a `pacer bench` scenario
    sim: str = ""  # its flags
    replicas: int = 1
    upstream: Json = field(default_factory=lambda: {"kind": "vllm"})
    chat: Json = field(default_factory=lambda: dict(BUDGET))
    nodes: tuple[tuple[str, ...], ...] = ()  # of a cluster: the groups that enter through each


@dataclass
class Result:
    run: Run
    bench: Json  # what `pacer bench --out` saved
    engines: list[Json]  # each simulator's /sim/stats
    traced: dict[str, Json]  # `pacer report`, by workflow
    wasted: float | None = None  # the share of tokens that it reports as lost to preemption


def configuration(run: Run, ports: Sequence[int]) -> Json:
    urls = [f"http://127.0.0.1:{port}/v1" for port in ports]
    return {
        "workers": 1,
        "upstreams": {"engine": {"url": urls} | run.upstream},
        "workflows": {"chat": run.chat, "bulk": {"class": "background"}},
    }


@contextmanager
def way_in(run: Run, folder: Path, ports: Sequence[int]) -> Iterator[int]:
    if run.way == "direct":
        yield ports[0]
    elif run.way == "nginx":
        with Nginx.running(folder, *ports) as nginx:
            yield nginx.port
    else:
        (folder / "pacer.yaml").write_text(json.dumps(configuration(run, ports)))
        with running(folder / "serve.log", "serve", "-c", folder / "pacer.yaml") as port:
            yield port


def offer_to_cluster(
    run: Run, folder: Path, ports: Sequence[int], stopping: threading.Event
) -> Json:
    """Each node gets a `pacer bench` of its own. The result has the groups of them all."""
    with ExitStack() as stack:
        shared = {"cluster": {"redis": stack.enter_context(valkey_server(folder))}}
        loads = []
        for number, names in enumerate(run.nodes):
            home = folder / f"node{number}"
            home.mkdir()
            (home / "pacer.yaml").write_text(json.dumps(configuration(run, ports) | shared))
            port = stack.enter_context(
                running(home / "serve.log", "serve", "-c", home / "pacer.yaml")
            )
            loads.append(
                (replace(run, groups={name: run.groups[name] for name in names}), home, port)
            )
        with ThreadPoolExecutor(len(loads)) as pool:
            benches = [pool.submit(offer_load, *load, stopping) for load in loads if load[0].groups]
            results = [bench.result() for bench in benches]
    laggiest = max(results, key=lambda result: result["lag_ms"]["p99"])
    return laggiest | {"groups": dict(ChainMap(*(result["groups"] for result in results)))}


def offer_load(run: Run, folder: Path, port: int, stopping: threading.Event) -> Json:
    scenario, saved = folder / "scenario.yaml", folder / "result.json"
    scenario.write_text(json.dumps({"model": "sim", "ignore_eos": True, "groups": run.groups}))
    command = [PACER, "bench", "--url", f"http://127.0.0.1:{port}/v1"]
    command += ["--scenario", str(scenario), "--out", str(saved)]
    with (folder / "bench.log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
    while process.returncode is None:
        if stopping.is_set():
            process.kill()
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.5)
    if process.returncode != 0:
        raise Spoiled(f"pacer bench failed:\n{(folder / 'bench.log').read_text()[-2000:]}")
    result: Json = json.loads(saved.read_bytes())
    if result["interrupted"]:
        raise Spoiled("pacer bench was interrupted")
    return result


def pacers_report(folder: Path) -> Json:
    """Empty if the run had no pacer."""
    if not (folder / "pacer.yaml").exists():
        return {"rows": [], "total": {}}
    command = [PACER, "report", "-c", str(folder / "pacer.yaml"), "--format", "json"]
    report: Json = json.loads(subprocess.check_output(command))
    return report


def perform(run: Run, folder: Path, stopping: threading.Event) -> Result:
    folder.mkdir(parents=True)
    with ExitStack() as stack:
        ports = [
            stack.enter_context(running(log, "sim", *run.sim.split()))
            for log in (folder / f"engine{number}.log" for number in range(run.replicas))
        ]
        if run.nodes:
            bench = offer_to_cluster(run, folder, ports, stopping)
        else:
            port = stack.enter_context(way_in(run, folder, ports))
            bench = offer_load(run, folder, port, stopping)
        stats = [asyncio.run(exchange("GET", "/sim/stats", port)) for port in ports]
    report = pacers_report(folder)
    traced = {row["workflow"]: row for row in report["rows"]}
    wasted = report["total"].get("wasted_token_share")
    return Result(run, bench, [json.loads(each) for each in stats], traced, wasted)


def allow_many_sockets() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < OPEN_FILES:
        raise Spoiled(f"this needs {OPEN_FILES} open files, and `ulimit -Hn` is {hard}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def perform_all(runs: Sequence[Run], folder: Path, jobs: int) -> list[Result]:
    """The first failure, or Ctrl-C, ends every run."""
    allow_many_sockets()
    stopping, pool = threading.Event(), ThreadPoolExecutor(jobs)
    try:
        futures = {
            pool.submit(perform, run, folder / f"{run.case}-{run.way}", stopping): run
            for run in runs
        }
        for number, future in enumerate(as_completed(futures), 1):
            name = f"{futures[future].case}, {futures[future].way}"
            try:
                future.result()
            except Spoiled as error:
                raise Spoiled(f"{name}: {error}") from None
            print(f"{number} of {len(runs)} done: {name}", file=sys.stderr)
        return [future.result() for future in futures]
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)
