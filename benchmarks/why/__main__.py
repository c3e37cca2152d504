"""The matrix: each cause at three strengths in each mode of comparison, and healthy runs."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.common.command import exit_with

from .faults import FAULTS
from .trials import Answer, ask, plan, record_all, recorded

# Seeds below 100 are for working on `pacer why`. This one is for judging it.
SEED = 7301
MODES = ["baseline", "change", "throughout"]
NAMED_TARGET, QUIET_TARGET = 0.9, 0.95


def score(answers: list[Answer]) -> str:
    return f"{sum(answer.is_right for answer in answers)}/{len(answers)}" if answers else "-"


def report(answers: list[Answer]) -> bool:
    faulty = [answer for answer in answers if answer.trial.cause]
    print(f"{'Ranked first':18}" + "".join(f"{mode:>12}" for mode in MODES))
    for cause in [*FAULTS, "all"]:
        row = [answer for answer in faulty if cause in (answer.trial.cause, "all")]
        cells = [score([answer for answer in row if answer.mode == mode]) for mode in MODES]
        print(f"{cause:18}" + "".join(f"{cell:>12}" for cell in cells))
    print()
    for answer in answers:
        if not answer.is_right:
            trial = answer.trial
            what = f"{trial.cause} at strength {trial.strength + 1}" if trial.cause else "healthy"
            print(f"Run {trial.seed}-{trial.number}, {what}, {answer.mode}: got {answer.named}")
    quiet: dict[tuple[int, int], bool] = {}
    for answer in answers:
        if not answer.trial.cause:
            run = answer.trial.seed, answer.trial.number
            quiet[run] = quiet.get(run, True) and answer.is_right
    checks = [
        ("Cause ranked first", [answer.is_right for answer in faulty], NAMED_TARGET),
        ("Healthy runs with no finding in any mode", list(quiet.values()), QUIET_TARGET),
    ]
    all_met = True
    for title, results, target in checks:
        if results:
            share = sum(results) / len(results)
            all_met &= share >= target
            verdict = "met" if share >= target else "missed"
            print(f"{title}: {sum(results)} of {len(results)}, {share:.1%}.", end=" ")
            print(f"Target {target:.0%}: {verdict}")
    return all_met


def main() -> int:
    about = "Injects each cause through the real gateway, on simulated engines, and asks pacer why."
    parser = argparse.ArgumentParser(prog="benchmarks/run why", description=about)
    parser.add_argument("causes", nargs="*", metavar="CAUSE", help='only these, or "healthy"')
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--at-once", type=int, default=18, help="runs side by side")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the runs' data here")
    parser.add_argument("--replay", type=Path, metavar="DIR", help="ask again about kept runs")
    options = parser.parse_args()
    if unknown := set(options.causes) - {*FAULTS, "healthy"}:
        parser.error(f"unknown cause {unknown.pop()}; choose from {', '.join(FAULTS)}")
    pacer = os.environ["PACER_BIN"]
    with tempfile.TemporaryDirectory(prefix="pacer-why-") as scratch:
        root = options.replay or options.keep or Path(scratch)
        trials = [
            trial
            for trial in (recorded(root) if options.replay else plan(options.seed))
            if not options.causes or (trial.cause or "healthy") in options.causes
        ]
        if not trials:
            parser.error(f"{root} holds no such runs")
        if not options.replay:
            print(f"{len(trials)} runs, {options.at_once} at once...", file=sys.stderr)
            trials = record_all(pacer, root, trials, options.at_once)
        return 0 if report([answer for t in trials for answer in ask(pacer, root, t)]) else 1


if __name__ == "__main__":
    exit_with(main)
