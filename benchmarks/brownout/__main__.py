import argparse
import json
import sys
from dataclasses import asdict

from benchmarks.common.command import describe_machine, exit_with

from .scenarios import PHASES, run_both
from .verdicts import by_phase, judge, table


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="benchmarks/run brownout",
        description="Measures pacer with a slow simulated model. Exits 1 if a target is missed.",
    )
    parser.add_argument("--format", choices=["table", "json"], default="table")
    parser.add_argument("--seed", type=int, default=1, help="decides arrivals and slow calls")
    arguments = parser.parse_args()
    print(f"this takes {sum(phase.seconds for phase in PHASES)} s", file=sys.stderr)
    brownout, leisurely = run_both(arguments.seed)
    phases, rows = list(by_phase(brownout, leisurely)), judge(brownout, leisurely)
    machine, late_ms = describe_machine(), max(call.late_ms for call in brownout + leisurely)
    if arguments.format == "json":
        setting = {"simulated": True, "machine": machine, "seed": arguments.seed}
        figures = {"phases": [asdict(each) for each in phases], "rows": [asdict(r) for r in rows]}
        print(json.dumps(setting | {"client_late_max_ms": late_ms} | figures, indent=2))
    else:
        print(f"Simulated models, on {machine}")
        print(
            f"The client started calls up to {late_ms:.0f} ms late, which counts against pacer.\n"
        )
        print(table(phases, rows))
    return 0 if all(row.verdict == "met" for row in rows) else 1


if __name__ == "__main__":
    exit_with(main)
