"""Learns an engine from the first half of a real GPU run, and predicts the second half."""

import argparse
import json
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.common.command import grid
from benchmarks.common.process import Json, Spoiled

from .ask import ask, row_of
from .cases import engine
from .stored import TAG_BITS, add_traces, new_store, streamed_call

CREDIT = "vLLM runs from LLMServingSim, by the CASYS Lab at KAIST (MIT)"
TARGETS = {"total_ms": 0.07, "ttft_ms": 0.18}
UPSTREAM = {
    "url": "http://127.0.0.1:1",
    "kind": "vllm",
    "concurrency": "unlimited",
    "metrics_url": "off",
}


def predict_second_half(run: Path, folder: Path) -> Json:
    calls = sorted(map(json.loads, run.read_text().splitlines()), key=lambda c: c["queued_ts"])
    start_us, half = 1_700_000_000_000_000, len(calls) // 2
    traces = []
    for number, call in enumerate(calls):
        at_us = start_us + round(1e6 * (call["queued_ts"] - calls[0]["queued_ts"]))
        times = [
            round(1e6 * (call[key] - call["queued_ts"]))
            for key in ("first_token_ts", "last_token_ts")
        ]
        workflow = "first" if number < half else "second"
        record = streamed_call(workflow, call["input_toks"], call["output_toks"], *times)
        traces.append((at_us << TAG_BITS | number % (1 << TAG_BITS), record))
    data = new_store(folder, engine(first={}, second={}) | {"upstreams": {"main": UPSTREAM}})
    add_traces(data, traces)
    middle = datetime.fromtimestamp((traces[half][0] >> TAG_BITS) // 1000 / 1000, UTC)
    flags = ["--from", "2023-01-01", "--learn-before", middle.isoformat(timespec="milliseconds")]
    return row_of(ask("whatif", "--data-dir", data, *flags)["workflows"], "second")


def measure(options: argparse.Namespace, root: Path) -> bool:
    runs = sorted((options.data / "engine-runs").glob("*.jsonl"))
    if not runs:
        raise Spoiled(f"{options.data} has no engine-runs; name the folder of the data with --data")
    rows = [["Run", "Mean", "Real", "Predicted", "Off by", "Target", "Verdict"]]
    for run in runs:
        row = predict_second_half(run, root / run.stem)
        for figure, most in TARGETS.items():
            real, said = (
                row["actual"][figure]["mean"],
                (row["predicted"] or row["self_check"])[figure]["mean"],
            )
            error = said / real - 1
            verdict = "met" if row["predicted"] and abs(error) <= most else "missed"
            rows.append(
                [
                    run.stem,
                    figure,
                    f"{real:,.0f}",
                    f"{said:,.0f}",
                    f"{error:+.1%}",
                    f"{most:.0%}",
                    verdict,
                ]
            )
    print(grid(rows, options.format), f"\n\nData: {CREDIT}.")
    return all(row[-1] == "met" for row in rows[1:])
