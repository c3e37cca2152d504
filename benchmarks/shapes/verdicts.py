"""The figures of each run, and the targets that they are held against."""

from collections.abc import Iterator

from benchmarks.common.command import Columns
from benchmarks.common.process import Json
from benchmarks.common.results import Verdict, chat_verdict, identity, waste_verdict
from benchmarks.common.runs import Result

CHAT_TARGET = 0.97
COLUMNS: Columns = {
    "chat_calls": ("Chat calls", "{}"),
    "chat_within_budget": ("In budget", "{:.1%}"),
    "chat_ttft_p95_ms": ("p95 TTFT", "{:,.0f} ms"),
    "bulk_s": ("Bulk takes", "{:.1f} s"),
    "bulk_failed": ("Bulk not whole", "{}"),
    "wasted": ("Thrown away", "{:.1%}"),
    "wasted_by_report": ("By pacer's report", "{:.1%}"),
}


def figures_of(result: Result) -> Json:
    """Waste is the engine's own count of the tokens that it computed, less those of the calls."""
    chat, bulk = (result.bench["groups"][name] for name in ("chat", "bulk"))
    engine, length = result.engines[0], result.run.groups["bulk"]["osl"]
    computed = engine["input_tokens"] - engine["cached_tokens"] + engine["output_tokens"]
    served = [each for each in result.bench["records"] if each["status"] == "ok"]
    useful = sum(each["input_tokens"] + each["output_tokens"] for each in served)
    whole = sum(each["group"] == "bulk" and each["output_tokens"] == length for each in served)
    return identity(result) | {
        "chat_calls": chat["calls"],
        "chat_within_budget": chat["attainment"],
        "chat_ttft_p95_ms": chat["ttft_ms"]["p95"],
        "bulk_s": bulk["duration_s"],
        "bulk_failed": bulk["calls"] - whole,
        "wasted": max(1 - useful / computed, 0),
        "wasted_by_report": result.wasted,
    }


def judge(figures: list[Json]) -> Iterator[Verdict]:
    for row in figures:
        if row["way"] == "pacer":
            yield chat_verdict(row, CHAT_TARGET)
            yield waste_verdict(row)
