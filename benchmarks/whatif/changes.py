"""Records traffic, predicts a change, makes it, and compares."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import Manager
from pathlib import Path

from benchmarks.common.command import grid
from benchmarks.common.process import PATIENCE_S, Json

from .ask import ask, row_of
from .cases import CASES, Case
from .hosted import CREDIT
from .stage import Setting, run, write_change

POINTS, TTFT, COST, SHARE_OF_CASES = 0.03, 0.15, 0.03, 0.9
EVER = ["--since", "3650d"]


def predict(case: Case, folder: Path) -> Json:
    flags = ["--traffic", f"{case.traffic}x", "--replicas", f"main={case.replicas[1]}"]
    flags += ["--outage", case.outage] if case.outage else []
    config = write_change(case, folder)
    answer = ask("whatif", "-c", config, "--data-dir", folder / "data", *EVER, *flags)
    return row_of(answer["workflows"], "chat")


def three(row: Json) -> tuple[float, float, float]:
    return row["attainment"], row["ttft_ms"]["p95"], row["cost_usd"]


def judge(case: Case, root: Path) -> tuple[list[str], bool, int]:
    """A row of the table, whether the case is met, and how many intervals held the real figure."""
    row = predict(case, root / case.recording / "before")
    real = row_of(
        ask("report", "--data-dir", root / case.name / "after/data", *EVER)["rows"], "chat"
    )
    cells = [case.name, case.kind, case.upstreams]
    if not row["predicted"]:
        return [*cells, "-", "-", "-", f"missed: {row['reason']}"], False, 0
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
    return (
        cells,
        not misses,
        sum(low <= x <= high for x, (low, high) in zip(got, bounds, strict=True)),
    )


def run_together(runs: list[tuple[Case, Setting, Path, bool]]) -> None:
    """None sends a call until all have started, as starting takes CPU time."""
    with Manager() as manager, ProcessPoolExecutor(len(runs)) as pool:
        barrier = manager.Barrier(len(runs), timeout=PATIENCE_S * 4)
        for done in [pool.submit(run, *one, barrier.wait) for one in runs]:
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
    light = [one for one in wanted.values() if not one[0].llama]
    light.sort(key=lambda one: one[0].length, reverse=True)
    for first in range(0, len(light), options.jobs):
        run_together(light[first : first + options.jobs])
    for one in wanted.values():  # a real engine needs the machine to itself
        if one[0].llama:
            run(*one)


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
    print(
        f"{sum(held for _, _, held in judged)} of {3 * len(cases)} intervals held the real figure."
    )
    print(f"Delays: {CREDIT}.")
    return is_enough
