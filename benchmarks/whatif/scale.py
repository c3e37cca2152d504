"""Times a replay of a million calls, and of ten million: a recorded run, repeated."""

import argparse
import os
import shutil
import subprocess
from pathlib import Path

from benchmarks.common.command import describe_machine, grid
from benchmarks.common.process import PACER, Spoiled

from .cases import CASES
from .stage import Setting, run, write_change
from .stored import TAG_BITS, add_traces, read_traces

MILLION_S, MOST_MB, SLACK = 20, 500, 1.15
SHAPES = ["brownout", "traffic"]


def repeat(recorded: Path, data: Path, count: int, seconds: float) -> None:
    """Makes `data` only once it is whole, as a later run takes it as it is."""
    part = data.with_name("part")
    shutil.rmtree(part, ignore_errors=True)
    shutil.copytree(recorded, part)
    traces, step = read_traces(part), round(seconds * 1e6) + 1 << TAG_BITS
    rounds = count // len(traces)
    earlier = ((id_ - n * step, record) for n in range(rounds, 0, -1) for id_, record in traces)
    add_traces(part, earlier)
    part.rename(data)


def time_replay(config: Path, data: Path) -> tuple[float, float]:
    """CPU seconds, and megabytes at the peak."""
    command = [PACER, "whatif", "-c", str(config), "--data-dir", str(data), "--since", "3650d"]
    command += ["--replicas", "main=2"]  # with no change, the self-check would be the only replay
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
    if status or b"No figure" in output:
        raise Spoiled(f"pacer whatif gave no figure:\n{output.decode()}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure(options: argparse.Namespace, root: Path) -> bool:
    setting = Setting(
        options.seed, options.seconds, options.data / "hosted-latency/calls.csv", None
    )
    rows = [["Case", "Upstreams", "Calls", "CPU", "Memory", "Verdict"]]
    for case in (case for case in CASES if case.name in (options.only or SHAPES)):
        folder = root / case.recording / "before"
        if not folder.exists():
            run(case, setting, folder, False)
        most_s, most_mb = MILLION_S * options.millions[0], float(MOST_MB)
        for number, millions in enumerate(options.millions):
            many = folder / f"{millions:g}-million"
            if not many.exists():
                repeat(folder / "data", many, round(millions * 1e6), options.seconds * case.length)
            seconds, megabytes = time_replay(write_change(case, folder), many)
            verdict = (
                "met"
                if seconds <= most_s * millions / options.millions[0] and megabytes <= most_mb
                else "missed"
            )
            rows.append(
                [
                    case.name,
                    case.upstreams,
                    f"{millions:g} million",
                    f"{seconds:.1f} s",
                    f"{megabytes:.0f} MB",
                    verdict,
                ]
            )
            if number == 0:
                most_s, most_mb = SLACK * seconds, SLACK * megabytes
    print(f"On {describe_machine()}:\n\n{grid(rows, options.format)}")
    return all(row[-1] == "met" for row in rows[1:])
