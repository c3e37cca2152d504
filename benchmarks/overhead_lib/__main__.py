import argparse
import json
import resource
import sys
from dataclasses import asdict

from .ending import exit_with
from .machine import describe_machine
from .proxies import CLIENTS_MAX, PROXIES, Spoiled
from .scenarios import SCENARIOS, Trial
from .verdicts import Samples, all_met, judge, table

ROUNDS = 5
FILES_NEEDED = CLIENTS_MAX * 5 // 2


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benchmarks/overhead",
        description="Measures pacer beside nginx and HAProxy. Exits 1 if a target is not met.",
    )
    parser.add_argument("--format", choices=["table", "json"], default="table")
    parser.add_argument("--quick", action="store_true", help="one short round, for tuning")
    parser.add_argument(
        "--only", nargs="+", action="extend", choices=SCENARIOS, help="run just these scenarios"
    )
    return parser.parse_args()


def allow_open_files() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < FILES_NEEDED:
        raise Spoiled(f"{FILES_NEEDED} open files are needed, and ulimit -Hn is {most}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (FILES_NEEDED, most))


def measure(scenarios: list[str], rounds: int, quick: bool) -> Samples:
    samples: Samples = {}
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
        trials = [Trial(kind, quick) for kind in PROXIES]
        first = number % len(trials)  # no proxy always goes first
        for scenario in scenarios:
            for trial in trials[first:] + trials[:first]:
                for figure, value in SCENARIOS[scenario](trial).items():
                    samples.setdefault(figure, {}).setdefault(trial.kind.name, []).append(value)
    return samples


def main() -> int:
    arguments = parse_arguments()
    allow_open_files()
    rounds = 1 if arguments.quick else ROUNDS
    scenarios = [name for name in SCENARIOS if name in (arguments.only or SCENARIOS)]
    rows = judge(measure(scenarios, rounds, arguments.quick))
    machine, versions = describe_machine(), {kind.name: kind.version() for kind in PROXIES}
    if arguments.format == "json":
        setting = {"machine": machine, "versions": versions, "rounds": rounds}
        print(json.dumps({**setting, "rows": [asdict(row) for row in rows]}, indent=2))
    else:
        print(", ".join(f"{name} {version}" for name, version in versions.items()), "on", machine)
        print("One short round" if arguments.quick else f"Medians of {rounds} rounds", end="\n\n")
        print(table(rows))
    return 0 if all_met(rows) else 1


if __name__ == "__main__":
    exit_with(main)
