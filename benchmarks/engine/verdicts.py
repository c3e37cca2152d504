"""Holds pacer's trials against the targets, and against the best fixed cap."""

from collections.abc import Iterable, Iterator

from benchmarks.common.command import Columns
from benchmarks.common.process import Json
from benchmarks.common.results import Verdict, chat_verdict, waste_verdict

from .trial import CHAT_TARGET

BULK_TARGET = 1.1
COLUMNS: Columns = {
    "case": ("Case", "{}"),
    "way": ("Way", "{}"),
    "unloaded_tpot_ms": ("Pace before", "{:.1f} ms"),  # differs if the machine was not quiet
    "chat_calls": ("Chat calls", "{}"),
    "chat_beside_bulk": ("Beside bulk", "{}"),
    "chat_good": ("In budget", "{}"),
    "chat_ttft_p95_ms": ("p95 TTFT", "{:,.0f} ms"),
    "bulk_s": ("Bulk takes", "{:.1f} s"),
    "bulk_length": ("Of full length", "{:.1%}"),
    "bulk_failed": ("Not whole", "{}"),
    "wasted": ("Thrown away", "{:.1%}"),
    "note": ("Note", "{}"),
}


def full_length_s(row: Json) -> float:
    """An answer that the model ended early must not make its trial look quicker."""
    return float(row["bulk_s"] / max(row["bulk_length"], 0.01))


def best_cap(rows: Iterable[Json]) -> Json | None:
    good = [
        row
        for row in rows
        if row["way"].startswith("cap-")
        and row.get("bulk_failed") == 0
        and row["chat_within_budget"] >= CHAT_TARGET
    ]
    return min(good, key=full_length_s, default=None)


def cases_without_a_cap(figures: list[Json]) -> list[str]:
    cases = {row["case"] for row in figures if row["way"] == "pacer"}
    return sorted(case for case in cases if not best_cap(r for r in figures if r["case"] == case))


def judge(figures: list[Json]) -> Iterator[Verdict]:
    for row in figures:
        if row["way"] != "pacer":
            continue
        yield chat_verdict(row, CHAT_TARGET)
        best = best_cap(each for each in figures if each["case"] == row["case"])
        if best and "bulk_s" in row:
            ratio = full_length_s(row) / full_length_s(best)
            figure, target = f"Bulk's time over {best['way']}", f"at most {BULK_TARGET:.2f}x"
            verdict = "met" if ratio <= BULK_TARGET else "missed"
            yield Verdict(row["case"], figure, ratio, f"{ratio:.2f}x", target, verdict)
        if row["wasted"] is not None:
            yield waste_verdict(row)
