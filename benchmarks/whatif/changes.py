"""Records traffic, predicts a change, makes it, and compares."""

import argparse
import os
import random
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import Manager
from pathlib import Path

from benchmarks.common.command import grid
from benchmarks.common.process import PATIENCE_S, Json

from .ask import ask, row_of
from .cases import CASES, Case
from .hosted import CREDIT
from .stage import ENGINE_CORE, LATENESS, Setting, run, write_change

POINTS, TTFT, COST, SHARE_OF_CASES = 0.03, 0.15, 0.03, 0.9
EVER = ["--since", "3650d"]
STALL_S = 0.25

Run = tuple[Case, Setting, Path, bool]


def predict(case: Case, folder: Path) -> Json:
    flags = ["--traffic", f"{case.traffic}x", "--replicas", f"main={case.replicas[1]}"]
    flags += ["--outage", case.outage] if case.outage else []
    config = write_change(case, folder)
    answer = ask("whatif", "-c", config, "--data-dir", folder / "data", *EVER, *flags)
    return row_of(answer["workflows"], "chat")


def three(row: Json) -> tuple[float, float, float]:
    return row["attainment"], row["ttft_ms"]["p95"], row["cost_usd"]


def judge(case: Case, root: Path) -> tuple[list[str], bool, list[bool]]:
    """A row of the table, whether the case is met, and which intervals held the real figure."""
    row = predict(case, root / case.recording / "before")
    real = row_of(
        ask("report", "--data-dir", root / case.name / "after/data", *EVER)["rows"], "chat"
    )
    cells = [case.name, case.kind, case.upstreams]
    if not row["predicted"]:
        return [*cells, "-", "-", "-", f"missed: {row['reason']}"], False, []
    was, said, got = three(row["actual"]), three(row["predicted"]), three(real)
    errors = said[0] - got[0], said[1] / got[1] - 1, said[2] / got[2] - 1
    misses = [
        name
        for name, error, most in zip(
            ("share", "TTFT", "cost"), errors, (POINTS, TTFT, COST), strict=True
        )
        if abs(error) > most
    ]
    cells += [
        f"{was[0]:.1%}, {said[0]:.1%}, {got[0]:.1%}",
        f"{was[1]:.0f}, {said[1]:.0f}, {got[1]:.0f} ({errors[1]:+.0%})",
        f"{errors[2]:+.1%}",
        f"missed: {', '.join(misses)}" if misses else "met",
    ]
    ranges = row["predicted"]["intervals"]
    bounds = ranges["attainment"], ranges["ttft_ms"]["p95"], ranges["cost_usd"]
    return cells, not misses, [low <= x <= high for x, (low, high) in zip(got, bounds, strict=True)]


def run_in_turn(runs: list[Run], ready: Callable[[], object], delay_s: float) -> None:
    def wait() -> None:
        ready()
        time.sleep(delay_s)

    run(*runs[0], wait)
    for one in runs[1:]:
        run(*one)


def run_together(groups: list[tuple[list[Run], float]]) -> None:
    """Each group waits until all have started, as starting takes CPU time, and then its delay."""
    cores = os.sched_getaffinity(0) - {ENGINE_CORE}
    pool = ProcessPoolExecutor(len(groups), initializer=os.sched_setaffinity, initargs=(0, cores))
    with Manager() as manager, pool:
        barrier = manager.Barrier(len(groups), timeout=PATIENCE_S * 8)
        for done in [pool.submit(run_in_turn, runs, barrier.wait, s) for runs, s in groups]:
            done.result()


def record(cases: list[Case], options: argparse.Namespace, root: Path) -> None:
    """Makes the runs that `root` lacks."""
    delays = options.data / "hosted-latency" / "calls.csv"
    setting = Setting(options.seed, options.seconds, delays, options.gguf)
    wanted = {
        folder: (case, setting, folder, folder.name == "after")
        for case in cases
        for folder in (root / case.recording / "before", root / case.name / "after")
        if not folder.exists()
    }
    runs = list(wanted.values())
    random.Random(0).shuffle(runs)  # so that the machine's load stays even
    runs.sort(key=lambda one: one[0].length, reverse=True)
    # The real engine has one core, so its runs take turns. Each other run joins the shortest lane.
    on_llama = [one for one in runs if one[0].llama]
    groups = [(on_llama, 0.0)] if on_llama else []
    lanes = [0.0] * options.jobs
    for one in (one for one in runs if not one[0].llama):
        lanes.sort()
        groups.append(([one], lanes[0]))
        lanes[0] += options.seconds * one[0].length
    if groups:
        run_together(groups)


def describe_lateness(root: Path) -> str:
    """A machine that stalls makes delays that no configuration explains."""
    late = {path.parent: float(path.read_text()) for path in sorted(root.glob(f"*/*/{LATENESS}"))}
    stalled = [f"{at.relative_to(root)} ({s:.1f} s)" for at, s in late.items() if s > STALL_S]
    if stalled:
        return f"The machine held up the load generator in: {', '.join(stalled)}."
    return f"No call was sent more than {1000 * max(late.values(), default=0):.0f} ms late."


def measure(options: argparse.Namespace, root: Path) -> bool:
    cases = [case for case in CASES if case.name in (options.only or [case.name])]
    cases = [case for case in cases if options.gguf or not case.llama]
    record(cases, options, root)
    judged = [judge(case, root) for case in cases]
    titles = ["Case", "Kind", "Upstreams", "In budget: was, predicted, real"]
    titles += ["p95 TTFT in ms, likewise", "Cost is off by", "Verdict"]
    print(grid([titles, *(cells for cells, _, _ in judged)], options.format))
    met = sum(is_met for _, is_met, _ in judged)
    is_enough = met >= SHARE_OF_CASES * len(cases)
    print(f"\n{met} of {len(cases)} cases met, with seed {options.seed}.", end=" ")
    print(f"Target {SHARE_OF_CASES:.0%}: {'met' if is_enough else 'missed'}.")
    held = [one for _, _, of_case in judged for one in of_case]
    print(f"{sum(held)} of {len(held)} intervals held the real figure.")
    print(describe_lateness(root))
    print(f"Delays: {CREDIT}.")
    return is_enough
