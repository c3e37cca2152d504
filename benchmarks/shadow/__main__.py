import json
import subprocess
from pathlib import Path

from benchmarks.common.command import Columns, exit_with, workspace
from benchmarks.common.process import PACER, Json
from benchmarks.common.results import Verdict, identity, parser_for, report
from benchmarks.common.runs import BUDGET, Result, Run, perform_all
from benchmarks.common.traces import AZURE_CREDIT, CONVERSATION

# Calls a second, and the simulator's flags. A whole h100 completes about 23, at these lengths.
LOADS = {
    "half": (11.5, ""),
    "busy": (19.5, ""),
    "overloaded": (26, ""),
    "16-slots": (6, "--max-batch 16"),
    "4-slots": (1.5, "--max-batch 4"),
}
SECONDS = 60
POINTS_LOST_MAX = 1
# Other instructions, so that no shadow call finds its prompt in the engine's cache.
EXPERIMENT = {"set": {"instructions": "Be brief."}, "mode": "shadow", "share": "100%"}
COLUMNS: Columns = {
    "calls": ("Calls", "{:,}"),
    "within_budget": ("In budget", "{:.1%}"),
    "pairs": ("Shadowed", "{:,}"),
}


def runs_of(case: str, traces: Path, seconds: float) -> list[Run]:
    rate, sim = LOADS[case]
    chat = {
        "workflow": "chat",
        "lengths": CONVERSATION.path_in(traces),
        "request_rate": rate,
        "duration": f"{round(seconds * 1000)}ms",
    }
    shadowed = BUDGET | {"experiment": EXPERIMENT}
    return [
        Run(case, "alone", {"chat": chat}, sim),
        Run(case, "shadow", {"chat": chat}, sim, chat=shadowed),
    ]


def figures_of(result: Result, folder: Path) -> Json:
    config = folder / f"{result.run.case}-{result.run.way}" / "pacer.yaml"
    page = subprocess.check_output([PACER, "experiments", "-c", config, "--format", "json"])
    chat = result.traced["chat"]
    pairs = sum(one["pairs"] for one in json.loads(page)["experiments"])
    own = {"calls": chat["calls"], "within_budget": chat["attainment"], "pairs": pairs}
    return identity(result) | own


def verdict_of(alone: Json, shadowed: Json) -> Verdict:
    lost = 100 * (alone["within_budget"] - shadowed["within_budget"])
    verdict = "met" if lost <= POINTS_LOST_MAX else "missed"
    verdict = verdict if shadowed["pairs"] else "missed: no call was shadowed"
    target = f"at most {POINTS_LOST_MAX}"
    return Verdict(
        alone["case"], "Points of chat in budget lost", lost, f"{lost:.1f}", target, verdict
    )


def main() -> int:
    options = parser_for(
        "shadow", "Measures chat with and without shadow calls.", list(LOADS)
    ).parse_args()
    seconds = SECONDS / 10 if options.quick else SECONDS
    runs = [run for case in options.only or LOADS for run in runs_of(case, options.traces, seconds)]
    with workspace(options.keep) as folder:
        figures = [figures_of(each, folder) for each in perform_all(runs, folder, options.jobs)]
    pairs = zip(figures[::2], figures[1::2], strict=True)
    verdicts = [] if options.quick else [verdict_of(*pair) for pair in pairs]
    return report(figures, COLUMNS, verdicts, AZURE_CREDIT, options.format)


if __name__ == "__main__":
    exit_with(main)
