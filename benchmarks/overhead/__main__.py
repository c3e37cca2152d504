import argparse
import json
import os
import resource
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.common.command import describe_machine, exit_with
from benchmarks.common.proxies import OPEN_STREAMS, PROXIES, Proxy, other_pacer

from .gateways import GATEWAYS
from .scenarios import SCENARIOS, Trial, measure_gateway
from .verdicts import Samples, all_met, judge, table

ROUNDS = 5


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benchmarks/run overhead",
        description="Measures pacer beside nginx and HAProxy. Exits 1 if a target is not met.",
    )
    parser.add_argument("--format", choices=["table", "json"], default="table")
    parser.add_argument("--quick", action="store_true", help="one short round, for tuning")
    parser.add_argument(
        "--only", nargs="+", action="extend", choices=SCENARIOS, help="run just these scenarios"
    )
    parser.add_argument(
        "--gateways",
        nargs="*",
        choices=GATEWAYS,
        help="install these, or all, and measure them once",
    )
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="PACER",
        help="another build, to measure in the same rounds",
    )
    arguments = parser.parse_args()
    if arguments.baseline and not (
        arguments.baseline.is_file() and os.access(arguments.baseline, os.X_OK)
    ):
        parser.error(f"--baseline: {arguments.baseline} is not a program")
    return arguments


def allow_open_files() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def measure(proxies: list[type[Proxy]], scenarios: list[str], rounds: int, quick: bool) -> Samples:
    samples: Samples = {}
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
        trials = [Trial(kind, quick) for kind in proxies]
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
    names = [] if arguments.gateways is None else arguments.gateways or GATEWAYS
    gateways = [GATEWAYS[name] for name in names]
    others = {kind.name: measure_gateway(kind) for kind in gateways}
    proxies = [*PROXIES, *([other_pacer(arguments.baseline)] if arguments.baseline else [])]
    samples = measure(proxies, scenarios, rounds, arguments.quick)
    for name, figures in others.items():
        for figure in figures.keys() & samples.keys():
            samples[figure][name] = [figures[figure]]
    rows = judge(samples)
    machine = describe_machine()
    versions = {kind.name: kind.version() for kind in [*proxies, *gateways]}
    if arguments.format == "json":
        setting = {"machine": machine, "versions": versions, "rounds": rounds}
        setting["open_streams"] = OPEN_STREAMS
        print(json.dumps({**setting, "rows": [asdict(row) for row in rows]}, indent=2))
    else:
        print(", ".join(f"{name} {version}" for name, version in versions.items()), "on", machine)
        print("One short round" if arguments.quick else f"Medians of {rounds} rounds", end="")
        print(f"; {OPEN_STREAMS} open streams", end="\n\n")
        print(table(rows))
    return 0 if all_met(rows) else 1


if __name__ == "__main__":
    exit_with(main)
