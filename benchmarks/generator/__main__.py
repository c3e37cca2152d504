import argparse
import dataclasses
import json
import sys

from . import aiperf, alarms, timing
from .tools import Finding

PARTS = {"timing": timing.run, "aiperf": aiperf.run, "alarms": alarms.run}


def table(finding: Finding) -> str:
    lines = [list(finding.rows[0])]
    lines += [
        [f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row.values()]
        for row in finding.rows
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    rows = ["  ".join(map(str.rjust, line, widths)) for line in lines]
    verdicts = [f"{'met' if met else 'MISSED'}: {name}" for name, met in finding.targets.items()]
    return "\n".join([*rows, "", *verdicts])


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="benchmarks/run generator",
        description="Measures pacer bench and pacer compare. Exits 1 if a target is missed.",
    )
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--format", choices=["table", "json"], default="table")
    arguments = parser.parse_args()
    try:
        finding = PARTS[arguments.part]()
    except RuntimeError as problem:
        sys.exit(f"error: {problem}")
    as_json = arguments.format == "json"
    print(json.dumps(dataclasses.asdict(finding), indent=2) if as_json else table(finding))
    return 0 if all(finding.targets.values()) else 1


sys.exit(main())
