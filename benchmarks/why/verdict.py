"""Whether a change helped or made things worse, from traces with it and without.

It is judged on what really happened, and shares no threshold with pacer.

A time is the mean total, p95 total or p95 TTFT, and it moves if it does so by 15% and 50 ms. The
share in budget moves if it does so by 3 points and two standard errors. A change is worse if:
- any workflow's share in budget falls;
- a third more of the workflow's answers are cut, or 3 points more of another's;
- an answer costs 15% more than the fix's price said;
- another workflow's mean total grows by half;
- no more calls are in budget, and any workflow's time rises by half of the mean time saved; or
- it does not help, and yet cuts 3 points more answers or costs 15% more for each.

It helps if it is not worse, and the workflow's share in budget rises, or one of its times falls
with half its calls in budget. The price of a replica and the quality of answers are not judged.
"""

import math
import statistics
from dataclasses import dataclass

from .world import Json

HELPS, NO_EFFECT, WORSE = "helps", "no effect", "worse"
# The same sizes count for a gain and for a loss.
SHARE, TIME, LEAST_MS = 0.03, 0.15, 50
STANDARD_ERRORS = 2
CUTS_MAX, COST_MARGIN, FAR_SLOWER = 1 / 3, 0.15, 0.5
MEAN = "mean total"


@dataclass
class Figures:
    calls: int
    good: float  # the share in budget. Every failure and refusal counts against it
    cut: float
    usd: float  # for each answer
    times: dict[str, float]

    def __str__(self) -> str:
        times = "".join(f", {name} {ms:.0f} ms" for name, ms in self.times.items())
        usd = f", ${self.usd:.6f} an answer" if self.usd else ""
        return f"{self.calls} calls, {self.good:.0%} in budget, {self.cut:.0%} cut{times}{usd}"


def figures_of(traces: list[Json]) -> Figures:
    answered = [trace for trace in traces if trace["status"] == "ok"]
    ttfts = [trace["ttft_ms"] for trace in answered if trace["ttft_ms"] is not None]
    totals = [trace["total_ms"] for trace in answered]
    times = {MEAN: statistics.fmean(totals)} if totals else {}
    for name, values in {"p95 TTFT": ttfts, "p95 total": totals}.items():
        if len(values) >= 20:
            times[name] = statistics.quantiles(values, n=20, method="inclusive")[-1]
    count = max(len(traces), 1)
    good = sum(trace["within_budget"] for trace in traces) / count
    cut = sum(t["status"] == "truncated" or t["hit_output_cap"] for t in traces) / count
    usd = sum(trace["cost_usd"] or 0 for trace in traces) / max(len(answered), 1)
    return Figures(count, good, cut, usd, times)


@dataclass
class Effect:
    """On one workflow."""

    before: Figures
    after: Figures
    is_own: bool  # the change was offered for it
    cost_factor: float  # that the change's price gave

    def calls_saved(self, standard_errors: float) -> int:
        """1 if clearly more calls are in budget, -1 if fewer, else 0."""
        variance = sum(f.good * (1 - f.good) / f.calls for f in (self.before, self.after))
        least = max(SHARE, standard_errors * math.sqrt(variance))
        change = self.after.good - self.before.good
        return (change >= least) - (-change >= least)

    def growths(self, least_ms: float = 0) -> dict[str, float]:
        pairs = {
            name: (ms, self.after.times.get(name, ms)) for name, ms in self.before.times.items()
        }
        least_ms = max(least_ms, LEAST_MS)
        return {name: b / a - 1 for name, (a, b) in pairs.items() if abs(b - a) >= least_ms}

    def is_slower(self, least_ms: float = 0) -> bool:
        return any(growth >= TIME for growth in self.growths(least_ms).values())

    @property
    def is_faster(self) -> bool:
        return self.after.good >= 0.5 and any(each <= -TIME for each in self.growths().values())

    @property
    def pays(self) -> bool:
        """In cut answers or in money."""
        costs_more = self.after.usd > (1 + COST_MARGIN) * self.before.usd > 0
        return costs_more or self.after.cut - self.before.cut > SHARE

    @property
    def ms_saved(self) -> float:
        return self.before.times.get(MEAN, 0) - self.after.times.get(MEAN, 0)

    def loses(self, standard_errors: float) -> bool:
        """In a way that no gain makes up for."""
        return (
            self.calls_saved(standard_errors) < 0
            or self.after.cut - self.before.cut > (CUTS_MAX if self.is_own else SHARE)
            or self.after.usd > (1 + COST_MARGIN) * max(self.cost_factor, 1) * self.before.usd > 0
            or (not self.is_own and self.growths().get(MEAN, 0) >= FAR_SLOWER)
        )


def verdict_on(effects: list[Effect], standard_errors: float = STANDARD_ERRORS) -> str:
    """A longer time is a fair price for more calls in budget, or for twice as much off the mean."""
    own = [effect for effect in effects if effect.is_own]
    if any(effect.loses(standard_errors) for effect in effects):
        return WORSE
    if any(effect.calls_saved(STANDARD_ERRORS) > 0 for effect in own):
        return HELPS
    fair_ms = max((effect.ms_saved / 2 for effect in own), default=0)
    if any(effect.is_slower(fair_ms) for effect in effects):
        return WORSE
    if any(effect.is_faster for effect in own):
        return HELPS
    return WORSE if any(effect.pays for effect in effects) else NO_EFFECT
