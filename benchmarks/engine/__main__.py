import argparse
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.common.command import (
    describe_machine,
    exit_with,
    figures_grid,
    positive,
    workspace,
)
from benchmarks.common.process import Json, Spoiled
from benchmarks.common.results import verdicts_grid

from .shape import Shape, measure_unloaded
from .trial import SLOTS, Engine, Trial, perform
from .verdicts import COLUMNS, best_cap, cases_without_a_cap, judge

ENGINES = ("llamacpp", "ollama")
ORDERS = ("chat-first", "bulk-first")
# The larger caps go first: they soon fail, or else leave little for the smaller to win.
WAYS = ("pacer", "direct", *(f"cap-{cap}" for cap in range(SLOTS, 0, -1)))


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benchmarks/run engine",
        description="Measures chat beside bulk work on real engines: through pacer, direct, and "
        "with bulk sent a few calls at a time. Exits 1 if a target is missed.",
    )
    add = parser.add_argument
    add("--engine", nargs="+", choices=ENGINES, default=ENGINES)
    add("--order", nargs="+", choices=ORDERS, default=ORDERS)
    add("--way", nargs="+", choices=WAYS, help="default: pacer, and all that --record lacks")
    add("--calls", type=positive, default=100, help="of chat in a trial; default: %(default)s")
    add("--complete", action="store_true", help="go on with trials that cannot change a verdict")
    add("--record", type=Path, metavar="FILE", help="keeps the figures, for a later run to add to")
    add("--core", type=int, default=max(os.sched_getaffinity(0)), help="the engine's processor")
    add("--gguf", type=Path, required=True, metavar="FILE", help="default: SmolLM2-135M as Q8_0")
    add("--format", choices=["table", "markdown", "json"], default="table")
    add("--keep", type=Path, metavar="DIR", help="a new folder for each trial's logs and traces")
    return parser.parse_args()


class Record:
    """Each engine's unloaded figures, and the last trial of each kind and number of calls."""

    def __init__(self, file: Path | None, calls: int) -> None:
        self.file = file
        try:
            self.all: Json = json.loads(file.read_bytes()) if file and file.exists() else {}
            self.unloaded: dict[str, Json] = self.all.setdefault("unloaded", {})
            self.trials: dict[str, Json] = self.all.setdefault(f"{calls} calls", {})
        except (ValueError, AttributeError):
            raise Spoiled(f"{file} is not a record of this benchmark") from None

    def save(self) -> None:
        if self.file:
            self.file.write_text(json.dumps(self.all, indent=2))


def try_engine(engine: Engine, arguments: argparse.Namespace, record: Record, folder: Path) -> None:
    if engine.kind not in record.unloaded:
        with engine.started(folder / f"{engine.kind}-unloaded") as port:
            record.unloaded[engine.kind] = asdict(measure_unloaded(port))
        record.save()
    shape = Shape(**record.unloaded[engine.kind])
    print(f"{engine.kind}: {shape.describe(arguments.calls)}", file=sys.stderr)
    for order in arguments.order:
        case = f"{engine.kind}, {order}"
        missing = [way for way in WAYS if way == "pacer" or f"{case}, {way}" not in record.trials]
        for way in arguments.way or missing:
            others = [row for row in record.trials.values() if row["case"] == case]
            best = best_cap(row for row in others if row["way"] != way) if "cap" in way else None
            trial = Trial(engine, shape, order, way, arguments.calls, not arguments.complete, best)
            row = perform(trial, folder / f"{engine.kind}-{order}-{way}")
            record.trials[f"{case}, {way}"] = row
            record.save()
            print(f"{case}, {way}: {row['chat_good']} of {row['chat_calls']}", file=sys.stderr)


def report(record: Record, arguments: argparse.Namespace, machine: str) -> int:
    figures = sorted(record.trials.values(), key=lambda row: (row["case"], WAYS.index(row["way"])))
    verdicts = list(judge(figures))
    if arguments.format == "json":
        whole = {"machine": machine, "unloaded": record.unloaded, "runs": figures}
        print(json.dumps(whole | {"targets": [asdict(each) for each in verdicts]}, indent=2))
    else:
        print(f"Real engines, each on one thread with {SLOTS} slots, on {machine}.")
        for kind, unloaded in record.unloaded.items():
            print(f"{kind}: {Shape(**unloaded).describe(arguments.calls)}")
        print(f"\n{figures_grid(figures, COLUMNS, arguments.format)}\n")
        if verdicts:
            print(verdicts_grid(verdicts, "Measured", arguments.format))
        for case in cases_without_a_cap(figures):
            print(
                f"{case}: bulk's time is not judged, as no cap that was tried kept chat in budget."
            )
    return 0 if all(each.verdict == "met" for each in verdicts) else 1


def main() -> int:
    arguments = read_arguments()
    record, machine = Record(arguments.record, arguments.calls), describe_machine()
    # The client and pacer keep off the engine's processor, if there is another.
    os.sched_setaffinity(0, os.sched_getaffinity(0) - {arguments.core} or {arguments.core})
    with workspace(arguments.keep) as folder:
        for kind in arguments.engine:
            try_engine(Engine(kind, arguments.gguf, arguments.core), arguments, record, folder)
    return report(record, arguments, machine)


if __name__ == "__main__":
    exit_with(main)
