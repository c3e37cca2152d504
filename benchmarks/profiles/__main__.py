import json
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from benchmarks.common.command import exit_with, workspace
from benchmarks.common.process import ROOT, Json, Spoiled
from benchmarks.common.results import Verdict, identity, parser_for, report
from benchmarks.common.runs import Run, perform_all

PROFILES = ("rtx4090", "rtxpro6000")
CREDIT = "runs of vLLM from LLMServingSim, by the CASYS Lab at KAIST (MIT)"
FIGURES = {"ttft_ms": "Mean TTFT", "tpot_ms": "Mean TPOT", "total_ms": "Mean total"}
TOLERANCE = 0.2


def read_run(file: Path) -> list[Json]:
    """Each call as a row of a trace, with what it took on the GPU."""
    if not file.exists():
        raise Spoiled(f"{file} is missing: name the folder of the {CREDIT} with --runs")
    rows = sorted(map(json.loads, file.read_text().splitlines()), key=lambda row: row["queued_ts"])
    return [
        {
            "timestamp": round((row["queued_ts"] - rows[0]["queued_ts"]) * 1e6),
            "input_tokens": row["input_toks"],
            "output_tokens": row["output_toks"],
            "ttft_ms": (row["first_token_ts"] - row["queued_ts"]) * 1000,
            "tpot_ms": (row["last_token_ts"] - row["first_token_ts"])
            * 1000
            / (row["output_toks"] - 1),
            "total_ms": (row["last_token_ts"] - row["queued_ts"]) * 1000,
        }
        for row in rows
    ]


def run_of(profile: str, calls: list[Json], folder: Path) -> Run:
    trace = folder / f"{profile}.jsonl"
    trace.write_text("".join(json.dumps(call) + "\n" for call in calls))
    load = {"trace": str(trace), "trace_unit": "us"}
    return Run(profile, "direct", {"calls": load}, f"--profile {profile}")


def judge(profile: str, real: list[Json], simulated: list[Json]) -> Iterator[Verdict]:
    """The profiles were fitted to the first half, so only the second counts."""
    if [call["status"] for call in simulated] != ["ok"] * len(real):
        raise Spoiled(f"{profile}: some calls failed")
    simulated = sorted(simulated, key=lambda call: call["start_ms"])
    for name, figure in FIGURES.items():
        was, told = (
            fmean(call[name] for call in calls[len(real) // 2 :]) for calls in (real, simulated)
        )
        error = told / was - 1
        shown, target = f"{told:,.1f} ms ({error:+.1%})", f"within {TOLERANCE:.0%} of {was:,.1f} ms"
        yield Verdict(
            profile, figure, error, shown, target, "met" if abs(error) <= TOLERANCE else "missed"
        )


def main() -> int:
    about = "Sends the calls of real runs on GPUs to pacer sim, and compares the second half."
    parser = parser_for("profiles", about, PROFILES, traces=False)
    usual = ROOT.parent / "shared/data/engine-runs"
    parser.add_argument(
        "--runs", type=Path, default=usual, metavar="DIR", help="default: %(default)s"
    )
    arguments = parser.parse_args()
    real = {
        profile: read_run(arguments.runs / f"{profile}-llama-8b.jsonl")[
            : 30 if arguments.quick else None
        ]
        for profile in arguments.only or PROFILES
    }
    with workspace(arguments.keep) as folder:
        runs = [run_of(profile, calls, folder) for profile, calls in real.items()]
        results = perform_all(runs, folder, arguments.jobs)
    verdicts = [
        verdict
        for result in ([] if arguments.quick else results)
        for verdict in judge(result.run.case, real[result.run.case], result.bench["records"])
    ]
    figures = [identity(result) | {"calls": result.bench["completed"]} for result in results]
    return report(figures, {"calls": ("Calls", "{}")}, verdicts, CREDIT, arguments.format)


if __name__ == "__main__":
    exit_with(main)
