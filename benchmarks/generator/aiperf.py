"""pacer bench and NVIDIA's AIPerf, one after the other, on one simulated engine."""

import json
import os
import resource
import signal
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .tools import PACER, PATIENCE, ROOT, Finding, simulator

AIPERF = ROOT / ".cache/aiperf/bin/aiperf"
ISL, OSL = 200, 200
# AIPerf calls TPOT the inter-token latency.
NAMES = {
    "ttft_ms": "time_to_first_token",
    "tpot_ms": "inter_token_latency",
    "total_ms": "request_latency",
}
SIZES = ("--model", "sim", "--isl", ISL, "--osl", OSL)


@dataclass
class Load:
    name: str
    engine: tuple[object, ...]
    calls: int
    pacer: tuple[object, ...]
    aiperf: tuple[object, ...]


LIGHT = Load(
    "light",
    ("--ttft-ms", 300, "--tpot-ms", 10),
    60,
    ("--request-rate", 5, "--burstiness", "inf"),
    ("--request-rate", 5, "--arrival-pattern", "constant"),
)
BUSY = Load("busy", ("--profile", "h100"), 384, ("--concurrency", 64), ("--concurrency", 64))


def family(pid: int) -> Iterator[Path]:
    """The /proc folder of each thread of a process and of its descendants."""
    for thread in Path(f"/proc/{pid}/task").iterdir():
        yield thread
        for child in (thread / "children").read_text().split():
            yield from family(int(child))


def cpu_s(pid: int) -> float:
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in family(pid)) / 1e9


def chunks_sent(url: str) -> int:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{url}/sim/stats", timeout=PATIENCE) as reply:
        return int(json.load(reply)["output_tokens"])


def watch_cpu_per_chunk(process: "subprocess.Popen[bytes]", url: str, calls: int) -> float:
    """Over the middle of the run, which leaves out start-up and the writing of reports."""
    first, marks = chunks_sent(url), []
    for share in (0.1, 0.8):
        while (chunks := chunks_sent(url) - first) < share * calls * OSL:
            if process.poll() is not None:
                raise RuntimeError("the tool ended before its calls did")
            time.sleep(0.25)
        marks.append((cpu_s(process.pid), chunks))
    return (marks[1][0] - marks[0][0]) / (marks[1][1] - marks[0][1]) * 1e6


def children_cpu_s() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def measure(command: list[object], url: str, folder: Path, calls: int) -> dict[str, float]:
    """Runs a tool to its end, and gives its CPU per chunk."""
    environment = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
    environment["HF_HOME"] = str(ROOT / ".cache/huggingface")
    log, before = folder / "log", children_cpu_s()
    with (
        log.open("wb") as output,
        subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process,
    ):
        deadline = threading.Timer(3 * PATIENCE, os.killpg, (process.pid, signal.SIGKILL))
        deadline.start()
        try:
            per_chunk = watch_cpu_per_chunk(process, url, calls)
            if process.wait() != 0:
                raise RuntimeError("the tool failed")
        except RuntimeError as problem:
            raise RuntimeError(f"{problem}:\n{log.read_text()[-2000:]}") from None
        finally:
            deadline.cancel()
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    whole = (children_cpu_s() - before) / (calls * OSL) * 1e6
    return {"cpu_per_chunk_us": per_chunk, "with_start_up_us": whole}


def run_pacer(url: str, folder: Path, load: Load) -> dict[str, float]:
    command = [PACER, "bench", "--url", url, *SIZES, *load.pacer, "--num-prompts", load.calls]
    cpu = measure([*command, "--ignore-eos", "--out", "pacer.json"], url, folder, load.calls)
    result = json.loads((folder / "pacer.json").read_text())
    return {"completed": result["completed"]} | {name: result[name]["p50"] for name in NAMES} | cpu


def run_aiperf(url: str, folder: Path, load: Load) -> dict[str, float]:
    command = [AIPERF, "profile", "--url", url, *SIZES, *load.aiperf, "--request-count", load.calls]
    command += ["--endpoint-type", "chat", "--streaming"]
    command += ["--extra-inputs", "ignore_eos:true", "--use-server-token-count"]
    command += ["--tokenizer", "openai-community/gpt2", "--artifact-dir", "aiperf"]
    # Lean settings. The last two also keep it from calling anything but the simulator.
    command += ["--ui", "none", "--workers-max", 1, "--record-processors", 1]
    command += ["--no-gpu-telemetry", "--no-server-metrics"]
    cpu = measure(command, url, folder, load.calls)
    result = json.loads((folder / "aiperf/profile_export_aiperf.json").read_text())
    medians = {name: result[theirs]["p50"] for name, theirs in NAMES.items()}
    return {"completed": result["request_count"]["avg"]} | medians | cpu


def compare_at(load: Load) -> list[dict[str, Any]]:
    with simulator(*load.engine) as url, tempfile.TemporaryDirectory() as folder:
        ours, theirs = run_pacer(url, Path(folder), load), run_aiperf(url, Path(folder), load)
    if not ours.pop("completed") == theirs["completed"] == load.calls:
        raise RuntimeError("calls failed")
    return [
        {"load": load.name, "figure": name, "pacer": value, "aiperf": theirs[name]}
        | {"ratio": value / theirs[name]}
        for name, value in ours.items()
    ]


def run() -> Finding:
    rows = compare_at(LIGHT) + compare_at(BUSY)
    ratios = {(row["load"], row["figure"]): row["ratio"] for row in rows}
    agree = all(abs(ratios[LIGHT.name, name] - 1) <= 0.03 for name in NAMES)
    thrift = {
        f"at most a twentieth of the CPU ({load}, {figure})": ratio <= 1 / 20
        for (load, figure), ratio in ratios.items()
        if figure not in NAMES
    }
    return Finding(rows, {"medians within 3% at light load": agree} | thrift)
