"""Applies advice for real: the run's fault again on new traffic, with the change and without."""

import asyncio
import json
import shutil
import statistics
import subprocess
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import yaml  # type: ignore[import-untyped]

from .stage import Change, Stage
from .trials import HALF_S, Answer, Trial, play, side_by_side, world_of
from .world import Json

HELPS, NO_EFFECT, WORSE = "helps", "no effect", "worse"
# Below these, two runs of the same calls can differ by chance.
SHARE, CALLS, TIME, LEAST_MS = 0.03, 3, 0.15, 50
CUTS_MAX = 0.4


@dataclass
class Figures:
    calls: int
    good: float  # the share in budget. Every refusal counts against it
    cut: float
    times: dict[str, float]

    def __str__(self) -> str:
        times = ", ".join(f"{name} {ms:.0f} ms" for name, ms in self.times.items())
        return f"{self.good:.0%} in budget, {self.cut:.0%} cut, {times}"


@dataclass
class Advice:
    trial: Trial
    words: str
    change: Change
    workflows: list[str] = field(default_factory=list)  # that it was offered for
    verdict: str = ""
    shown: str = ""


def advice_of(answers: list[Answer]) -> list[Advice]:
    """Every fix of every finding, in the order shown, and each once for its run."""
    found: dict[tuple[int, int, str], Advice] = {}
    for answer in answers:
        for finding in answer.page["findings"]:
            for fix in finding["fixes"]:
                more = fix["replicas"]
                replicas = {more["upstream"]: more["count"]} if more else {}
                change = Change(yaml.safe_load(fix["config"] or "{}"), replicas)
                key = answer.trial.seed, answer.trial.number, repr(change)
                advice = found.setdefault(key, Advice(answer.trial, fix["change"], change))
                advice.workflows.append(finding["workflow"])
    return list(found.values())


def usual_remedies(trial: Trial) -> list[Advice]:
    """What someone who knew the run would try. They show whether any setting eases its fault.

    The rule that sends hard calls to a larger model stays, since that is what it is there for."""
    world = world_of(trial)
    keys: list[Json] = [{"models": ["ruby", "opal"]}] if world.backup else []
    keys += [{"max_retries": 6}] if "retry_loop" in trial.causes else []
    if "long_outputs" in trial.causes:
        keys += [{"max_output_tokens": factor * world.output_tokens} for factor in (3, 6)]
    changes = [Change({"workflows": {world.workflow: each}}) for each in keys]
    if world.concurrency:
        changes += [Change({"upstreams": {"north": {"concurrency": 4 * world.concurrency}}})]
    if world.is_engine:
        changes += [Change(replicas={"north": 2 * world.replicas})]
    return [Advice(trial, repr(change), change, [world.workflow]) for change in changes]


def run_with(pacer: str, root: Path, job: tuple[int, tuple[Trial, Change]]) -> list[Json]:
    """Returns the traces, but for those of clients that left."""
    number, (trial, change) = job
    folder = trial.folder(root) / f"applied-{number}"
    shutil.rmtree(folder, ignore_errors=True)
    stage = Stage(pacer, folder, world_of(trial), f"{trial.seed} {trial.number} again", change)
    asyncio.run(play(stage, trial, 0, HALF_S))
    command = [pacer, "trace", "--data-dir", str(folder / "data"), "--last", "10000"]
    done = subprocess.run([*command, "--format", "json"], stdout=subprocess.PIPE, check=True)
    return [t for t in map(json.loads, done.stdout.splitlines()) if t["status"] != "cancelled"]


def figures_of(traces: list[Json]) -> Figures:
    answered = [trace for trace in traces if trace["status"] == "ok"]
    ttfts = [trace["ttft_ms"] for trace in answered if trace["ttft_ms"] is not None]
    totals = [trace["total_ms"] for trace in answered]
    times = {"mean total": statistics.fmean(totals)} if totals else {}
    for name, values in {"p95 TTFT": ttfts, "p95 total": totals}.items():
        if len(values) >= 20:
            times[name] = statistics.quantiles(values, n=20, method="inclusive")[-1]
    count = max(len(traces), 1)
    good = sum(trace["within_budget"] for trace in traces) / count
    cut = sum(t["status"] == "truncated" or t["hit_output_cap"] for t in traces) / count
    return Figures(len(traces), good, cut, times)


def saved(before: Figures, after: Figures) -> int:
    """1 if clearly more calls are in budget, -1 if fewer, else 0."""
    least = max(SHARE, CALLS / max(after.calls, 1))
    return (after.good - before.good >= least) - (before.good - after.good >= least)


def growths(before: Figures, after: Figures, least_ms: float) -> list[float]:
    pairs = [(ms, after.times.get(name, ms)) for name, ms in before.times.items()]
    return [new / old - 1 for old, new in pairs if abs(new - old) >= max(least_ms, LEAST_MS)]


def ms_saved(before: Figures, after: Figures) -> float:
    return before.times.get("mean total", 0) - after.times.get("mean total", 0)


def verdict_on(pairs: dict[str, tuple[Figures, Figures]], workflows: list[str]) -> str:
    """A longer time is a fair price for more calls in budget, or for twice as much off the mean."""
    own = [pairs[name] for name in workflows if name in pairs]
    if any(saved(*pair) < 0 or pair[1].cut - pair[0].cut > CUTS_MAX for pair in pairs.values()):
        return WORSE
    if any(saved(*pair) > 0 for pair in own):
        return HELPS
    fair_ms = max((ms_saved(*pair) / 2 for pair in own), default=0)
    if any(growth >= TIME for pair in pairs.values() for growth in growths(*pair, fair_ms)):
        return WORSE
    is_faster = any(
        growth <= -TIME and pair[1].good >= 0.5 for pair in own for growth in growths(*pair, 0)
    )
    return HELPS if is_faster else NO_EFFECT


def judge(advice: Advice, without: list[Json], applied: list[Json]) -> None:
    """A limit on a tenant is meant to refuse its calls, so it is judged by everyone else's."""
    limited = advice.change.config.get("tenants", {})

    def of(traces: list[Json], workflow: str) -> Figures:
        return figures_of(
            [t for t in traces if t["workflow"] == workflow and t["tenant"] not in limited]
        )

    names = sorted({trace["workflow"] for trace in without if trace["tenant"] not in limited})
    pairs = {name: (of(without, name), of(applied, name)) for name in names}
    advice.verdict = verdict_on(pairs, advice.workflows)
    advice.shown = "".join(f"\n    {name}: {a}\n    -> {b}" for name, (a, b) in pairs.items())


def apply_all(pacer: str, root: Path, all_advice: list[Advice], at_once: int) -> list[Advice]:
    """The run without a change comes just before its trial's others, to meet the same machine."""
    jobs, places = list[tuple[Trial, Change]](), []
    for advice in all_advice:
        if not jobs or jobs[-1][0] is not advice.trial:
            control = len(jobs)
            jobs.append((advice.trial, Change()))
        places.append((control, len(jobs)))
        jobs.append((advice.trial, advice.change))
    traces = side_by_side(partial(run_with, pacer, root), enumerate(jobs), at_once)
    for advice, (control, own) in zip(all_advice, places, strict=True):
        judge(advice, traces[control], traces[own])
    return all_advice
