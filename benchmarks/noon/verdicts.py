"""The figures of each run, and the targets that they are held against."""

import operator
from collections import Counter
from collections.abc import Iterator

from benchmarks.common.command import Columns
from benchmarks.common.process import Json
from benchmarks.common.results import Verdict, identity
from benchmarks.common.runs import Result

from .cases import HOSTED_CHAT_S, PLATEAU_S, TOKENS_PER_MINUTE

COLUMNS: Columns = {
    "chat_within_budget": ("Chat in budget", "{:.1%}"),
    "chat_ttft_p95_ms": ("Chat p95 TTFT", "{:,.0f} ms"),
    "bulk_s": ("Bulk takes", "{:.1f} s"),
    "bulk_failed": ("Bulk failed", "{}"),
    "note": ("Note", "{}"),
}
COMPARISONS = {"at least": operator.ge, "at most": operator.le}
COMPARISONS |= {"over": operator.gt, "under": operator.lt}


def share_of_spare_tokens(records: list[Json]) -> float:
    """Bulk's part of what chat left of the limit, from bulk's start to the end of chat's window."""
    from_ms = min(each["start_ms"] for each in records if each["group"] == "bulk")
    to_ms = HOSTED_CHAT_S * 1000
    used: Counter[str] = Counter()
    for each in records:
        if each["status"] == "ok" and from_ms <= each["start_ms"] + each["ttft_ms"] <= to_ms:
            used[each["group"]] += each["input_tokens"] + each["output_tokens"]
    # The bucket starts with a minute's worth.
    supply = TOKENS_PER_MINUTE * (1 + (to_ms - from_ms) / 60_000)
    return float(used["bulk"] / (supply - used["chat"]))


def hosted_figures(result: Result) -> Json:
    chat = result.bench["groups"]["chat"]
    spared = 1 - chat["http_statuses"].get("429", 0) / chat["calls"]
    refusals = result.engines[0]["rate_limited"]
    return {
        "chat_without_429": spared,
        "spare_tokens_used": share_of_spare_tokens(result.bench["records"]),
        "upstream_429s": refusals,
        "note": f"The API sent {refusals} 429s",
    }


def goodput_by_span(records: list[Json]) -> list[float]:
    good = Counter(
        int(each["start_ms"] / 1000 // PLATEAU_S) for each in records if each["within_budget"]
    )
    last = int(max(each["start_ms"] for each in records) / 1000 // PLATEAU_S)
    return [good[span] / PLATEAU_S for span in range(last + 1)]


def overload_figures(result: Result) -> Json:
    spans = goodput_by_span(result.bench["records"])
    peak = max(spans)
    return {
        "goodput_by_span": spans,
        "goodput_kept": min(spans[spans.index(peak) :]) / peak if peak else 0,
        "note": "Good calls a second: " + ", ".join(f"{each:.0f}" for each in spans),
    }


def figures_of(result: Result) -> Json:
    figures, groups = identity(result), result.bench["groups"]
    if chat := (result.bench if result.run.case == "nine" else groups.get("chat")):
        figures["chat_calls"] = chat["calls"]
        figures["chat_within_budget"] = chat["attainment"]
        figures["chat_ttft_p95_ms"] = chat["ttft_ms"]["p95"]
    if bulk := groups.get("bulk"):
        figures["bulk_s"] = bulk["duration_s"]
        figures["bulk_failed"] = bulk["calls"] - bulk["completed"]
    if "chat" in result.traced:
        figures["chat_queue_p99_ms"] = result.traced["chat"]["queue_ms"]["p99"]
    if result.run.case == "hosted":
        figures |= hosted_figures(result)
    if result.run.case == "nine":
        figures |= overload_figures(result)
    return figures


def mark_best_cap(figures: list[Json]) -> None:
    """The quickest for bulk of those that keep 99% of chat in budget, or else the best for chat."""
    if caps := [row for row in figures if row["way"].startswith("cap-")]:
        best = max(caps, key=lambda row: (min(row["chat_within_budget"], 0.99), -row["bulk_s"]))
        best["note"] = "The best fixed cap"


def targets_of(row: Json, direct: dict[str, Json]) -> Iterator[tuple[str, float, str, str, float]]:
    """Each is a figure, its value, its format, a comparison and a bound."""
    case, kept = row["case"], row.get("chat_within_budget", 0)
    if case == "noon" or case.startswith("from-"):
        yield "Chat in budget", kept, "{:.1%}", "at least", 0.99
        ratio = row["bulk_s"] / direct[case]["bulk_s"]
        yield "Bulk's time over direct", ratio, "{:.2f}x", "at most", 1.15
    elif case in ("a100", "batch-32"):
        lost = 100 * (direct[f"{case}-no-bulk"]["chat_within_budget"] - kept)
        yield "Chat in budget, below no bulk", lost, "{:.1f} points", "at most", 7
    elif case in ("whole", "no-tpot", "cluster"):
        yield "Chat in budget", kept, "{:.1%}", "at least", 0.95
    elif case == "hosted":
        yield "Chat without a 429", row["chat_without_429"], "{:.1%}", "at least", 0.99
        yield "Bulk's use of the spare tokens", row["spare_tokens_used"], "{:.1%}", "at least", 0.7
    elif case.startswith("alone"):
        ratio = direct[case]["bulk_s"] / row["bulk_s"]
        yield "Throughput over direct", ratio, "{:.1%}", "at least", 0.95
    elif case == "light":
        yield "p99 time in the queue", row["chat_queue_p99_ms"], "{:.2f} ms", "under", 1
    elif case == "nine":
        yield "Lowest goodput after its peak", row["goodput_kept"], "{:.1%}", "over", 0.8


def judge(figures: list[Json]) -> Iterator[Verdict]:
    direct = {row["case"]: row for row in figures if row["way"] == "direct"}
    for row in figures:
        if row["way"] not in ("auto", "pacer"):
            continue
        for figure, value, form, comparison, bound in targets_of(row, direct):
            verdict = "met" if COMPARISONS[comparison](value, bound) else "missed"
            # Dropping bulk calls would make every target easy.
            if row.get("bulk_failed"):
                verdict = "missed: bulk calls failed"
            target = f"{comparison} {form.format(bound)}"
            yield Verdict(row["case"], figure, value, form.format(value), target, verdict)
