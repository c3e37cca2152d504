"""The figures of a run, and the targets that they are held against."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.common.open_loop import Call

from .scenarios import COOLDOWN_S, LEISURELY, PHASES, TARGET_MS

RECOVERY_BEGINS_S = sum(phase.seconds for phase in PHASES[:-1])


@dataclass
class Summary:
    phase: str
    calls: int
    within_budget: float
    extra_requests: float
    on_primary: float
    ttft_p50_ms: float | None  # None if that many calls got no token
    ttft_p99_ms: float | None


@dataclass
class Row:
    figure: str
    label: str
    value: float
    target: str
    verdict: str


def is_within_budget(call: Call) -> bool:
    return call.whole and call.ttft_ms is not None and call.ttft_ms <= TARGET_MS


def ttft_percentile(calls: list[Call], share: float) -> float | None:
    waits = sorted(call.ttft_ms for call in calls if call.ttft_ms is not None)
    rank = math.ceil(share * len(calls))
    return waits[rank - 1] if rank <= len(waits) else None


def summarize(phase: str, calls: list[Call]) -> Summary:
    return Summary(
        phase,
        len(calls),
        sum(map(is_within_budget, calls)) / len(calls),
        sum(max(call.attempts - 1, 0) for call in calls) / len(calls),
        sum(call.model == "primary" for call in calls) / len(calls),
        ttft_percentile(calls, 0.5),
        ttft_percentile(calls, 0.99),
    )


def by_phase(brownout: list[Call], leisurely: list[Call]) -> Iterator[Summary]:
    start = 0
    for phase in PHASES:
        end = start + phase.seconds
        yield summarize(phase.name, [call for call in brownout if start <= call.due_s < end])
        start = end
    yield summarize(LEISURELY.name, leisurely)


def judge(brownout: list[Call], leisurely: list[Call]) -> list[Row]:
    def row(figure: str, label: str, value: float, target: str, met: bool) -> Row:
        return Row(figure, label, value, target, "met" if met else "missed")

    first, *_, calm = by_phase(brownout, leisurely)
    kept, extra = summarize("all", brownout).within_budget, first.extra_requests
    elsewhere = [call.due_s - RECOVERY_BEGINS_S for call in brownout if call.model != "primary"]
    back_s, most_s, hedged = max([0, *elsewhere]), 2 * COOLDOWN_S, calm.extra_requests
    return [
        row("within_budget", "Calls within budget", kept, ">= 99%", kept >= 0.99),
        row("extra_requests", "Extra requests while 5% are slow", extra, "< 10%", extra < 0.1),
        row("recovery_s", "Back on the primary after", back_s, f"<= {most_s} s", back_s <= most_s),
        row("needless_races", "Hedges of a leisurely primary", hedged, "< 1%", hedged < 0.01),
    ]


def table(phases: list[Summary], rows: list[Row]) -> str:
    def line(label: str, *cells: str) -> str:
        return f"{label:10}" + "".join(f"{cell:>12}" for cell in cells)

    lines = [line("", "calls", "in budget", "extra", "on primary", "TTFT p50", "TTFT p99")]
    for each in phases:
        shares = [f"{n:.2%}" for n in (each.within_budget, each.extra_requests, each.on_primary)]
        waits = ["-" if n is None else f"{n:.0f} ms" for n in (each.ttft_p50_ms, each.ttft_p99_ms)]
        lines.append(line(each.phase, str(each.calls), *shares, *waits))
    lines.append("")
    for row in rows:
        value = f"{row.value:.1f} s" if row.figure.endswith("_s") else f"{row.value:.2%}"
        lines.append(f"{row.label:34}{value:>8}  {row.target:9}{row.verdict} (simulated)")
    return "\n".join(lines)
