"""The matrix: each cause at three strengths in each mode of comparison, and healthy runs.
Runs with two faults, or with faults made in other ways, are reported apart."""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.common.command import exit_with

from .applied import Advice, advice_of, apply_all, usual_remedies
from .faults import FAULTS
from .trials import GROUPS, KNOWN, Answer, ask, plan, record_all, recorded
from .verdict import HELPS, WORSE

# Seeds below 100 are for working on `pacer why`. This one is for judging it.
SEED = 106721
MODES = ["baseline", "change", "throughout"]
NAMED_TARGET, QUIET_TARGET, EASED_TARGET = 0.9, 0.95, 0.9


def score(answers: list[Answer]) -> str:
    return f"{sum(answer.is_right for answer in answers)}/{len(answers)}" if answers else "-"


def print_matrix(answers: list[Answer]) -> None:
    print(f"{'Ranked first':18}" + "".join(f"{mode:>12}" for mode in MODES))
    for cause in [*FAULTS, "all"]:
        row = [answer for answer in answers if cause in (answer.trial.cause, "all")]
        cells = [score([answer for answer in row if answer.mode == mode]) for mode in MODES]
        print(f"{cause:18}" + "".join(f"{cell:>12}" for cell in cells))


def is_eased(answer: Answer, advice: list[Advice]) -> bool:
    """By the first fix that is shown, which is the one that a reader would apply."""
    own = [each for each in advice if each.trial is answer.trial]
    return any(answer.mode in each.first_in and each.verdict == HELPS for each in own)


def count_eased(faulty: list[Answer], advice: list[Advice], remedies: list[Advice]) -> list[bool]:
    """Of the answers about a fault that any fix or remedy was seen to ease."""
    eased = []
    for answer in faulty:
        own = [each for each in advice + remedies if each.trial is answer.trial]
        if helpful := [each for each in own if each.verdict == HELPS]:
            eased.append(is_eased(answer, advice))
            if not eased[-1]:
                print(f"{answer.trial}, {answer.mode}: not eased. This helps: {helpful[0].words}")
    return eased


def meets(title: str, results: list[bool], target: float | None) -> bool:
    if not results:
        return True
    share = sum(results) / len(results)
    is_met = target is None or share >= target
    verdict = f" Target {target:.0%}: {'met' if is_met else 'missed'}" if target else ""
    print(f"{title}: {sum(results)} of {len(results)}, {share:.1%}.{verdict}")
    return is_met


def report(group: str, answers: list[Answer], advice: list[Advice], remedies: list[Advice]) -> bool:
    """No advice may make things worse. The other targets are for runs with one known fault."""
    answers = [answer for answer in answers if answer.trial.group == group]
    advice = [each for each in advice if each.trial.group == group]
    if not answers:
        return True
    trials = list({str(answer.trial): answer.trial for answer in answers}.values())
    faulty, is_known = [answer for answer in answers if answer.trial.cause], group == KNOWN
    print(f"\n{group.capitalize()}\n")
    if is_known:
        print_matrix(faulty)
    for answer in answers:
        if not answer.is_right:
            print(f"{answer.trial}, {answer.mode}: got {', '.join(answer.named)}")
    for each in advice:
        if each.verdict != HELPS or each.runs > 1:
            print(each)
    quiet = [all(a.is_right for a in answers if a.trial is t) for t in trials if not t.cause]
    eased = count_eased(faulty, advice, remedies)
    slows_others = [
        any(effect.is_slower() and not effect.is_own for effect in each.effects.values())
        for each in advice
    ]
    print(f"Runs with a fault: {sum(bool(trial.cause) for trial in trials)}")
    checks = [
        ("Cause named", [answer.is_right for answer in faulty], NAMED_TARGET if is_known else None),
        ("Healthy runs with no finding in any mode", quiet, QUIET_TARGET),
        ("Advice that looked worse at first, and ran again", [a.runs > 1 for a in advice], None),
        ("Advice that made nothing worse", [each.verdict != WORSE for each in advice], 1),
        ("Advice that helped", [each.verdict == HELPS for each in advice], None),
        ("Advice that slowed another workflow", slows_others, None),
        ("Faults that a setting can ease, eased", eased, EASED_TARGET if is_known else None),
    ]
    met = [meets(*check) for check in checks]
    return all(met)


def main() -> int:
    about = "Injects each cause on simulated engines, asks pacer why, and applies its advice."
    parser = argparse.ArgumentParser(prog="benchmarks/run why", description=about)
    parser.add_argument("causes", nargs="*", metavar="CAUSE", help='only these, or "healthy"')
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--group", choices=GROUPS, help="only these runs")
    parser.add_argument("--strength", type=int, choices=[1, 2, 3], help="only at this one")
    parser.add_argument("--at-once", type=int, default=24, help="runs side by side")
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
            if (not options.causes or (trial.cause or "healthy") in options.causes)
            and options.group in (None, trial.group)
            and options.strength in (None, trial.strength + 1)
        ]
        if not trials:
            parser.error(f"{root} holds no such runs")
        if not options.replay:
            print(f"{len(trials)} runs, {options.at_once} at once...", file=sys.stderr)
            trials = record_all(pacer, root, trials, options.at_once)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            asked = pool.map(lambda trial: list(ask(pacer, root, trial)), trials)
        answers = [answer for each in asked for answer in each]
        print("Applying the advice...", file=sys.stderr)
        advice = advice_of(answers)
        apply_all(pacer, root, advice, options.at_once)
        print("Trying the usual remedies where none of it helped...", file=sys.stderr)
        eased = [each.trial for each in advice if each.verdict == HELPS]
        left = [trial for trial in trials if trial.cause and trial not in eased]
        remedies = [each for trial in left for each in usual_remedies(trial)]
        apply_all(pacer, root, remedies, options.at_once)
        met = [report(group, answers, advice, remedies) for group in GROUPS]
        return 0 if all(met) else 1


if __name__ == "__main__":
    exit_with(main)
