"""The flags and the output that the benchmarks of scheduling have in common."""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from .command import Columns, describe_machine, figures_grid, grid, positive
from .process import Json
from .runs import Result
from .traces import USUAL_FOLDER


@dataclass
class Verdict:
    case: str
    figure: str
    value: float
    shown: str
    target: str
    verdict: str


def chat_verdict(row: Json, target: float) -> Verdict:
    kept = row["chat_within_budget"]
    verdict = "met" if kept >= target else "missed"
    # Dropping bulk calls would make the target easy.
    verdict = "missed: bulk calls failed" if row.get("bulk_failed") else verdict
    return Verdict(
        row["case"], "Chat in budget", kept, f"{kept:.1%}", f"at least {target:.0%}", verdict
    )


def waste_verdict(row: Json) -> Verdict:
    wasted, target = row["wasted"], 0.05
    verdict = "met" if wasted < target else "missed"
    return Verdict(
        row["case"], "Work thrown away", wasted, f"{wasted:.1%}", f"under {target:.0%}", verdict
    )


def verdicts_grid(verdicts: list[Verdict], heading: str, style: str) -> str:
    cells = [[v.case, v.figure, v.shown, v.target, v.verdict] for v in verdicts]
    return grid([["Case", "Figure", heading, "Target", "Verdict"], *cells], style)


def parser_for(
    name: str, about: str, cases: Sequence[str], traces: bool = True
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"benchmarks/run {name}", description=f"{about} Exits 1 if a target is missed."
    )
    add = parser.add_argument
    add("--only", nargs="+", choices=cases, metavar="CASE", help=", ".join(cases))
    add("--format", choices=["table", "markdown", "json"], default="table")
    if traces:
        add("--traces", type=Path, default=USUAL_FOLDER, metavar="DIR", help="default: %(default)s")
    add("--jobs", type=positive, default=6, help="runs side by side; default: %(default)s")
    add("--quick", action="store_true", help="a tenth of each run, to try the set-up; no verdicts")
    add("--keep", type=Path, metavar="DIR", help="a new folder for each run's files and traces")
    return parser


def identity(result: Result) -> Json:
    return {
        "case": result.run.case,
        "way": result.run.way,
        "simulated": True,
        "generator_lag_p99_ms": result.bench["lag_ms"]["p99"],
        "generator_fell_behind": result.bench["generator"]["fell_behind"],
    }


def report(
    figures: list[Json], columns: Columns, verdicts: list[Verdict], credit: str | None, style: str
) -> int:
    """Prints the results, and gives the exit status."""
    machine = describe_machine()
    if style == "json":
        judged = [asdict(each) for each in verdicts]
        whole = {"machine": machine, "data": credit, "runs": figures, "targets": judged}
        print(json.dumps(whole, indent=2))
    else:
        columns = {"case": ("Case", "{}"), "way": ("Way", "{}")} | columns
        print(f"Simulated engines, on {machine}:\n\n{figures_grid(figures, columns, style)}\n")
        if verdicts:
            print(verdicts_grid(verdicts, "Simulated", style), "\n")
        if credit:
            print(f"Data: {credit}.")
    for row in figures:
        if row["generator_fell_behind"]:
            print(
                f"warning: {row['case']}, {row['way']}: the load generator fell behind (by "
                f"{row['generator_lag_p99_ms']:.0f} ms at p99); try fewer --jobs",
                file=sys.stderr,
            )
    return 0 if all(each.verdict == "met" for each in verdicts) else 1
