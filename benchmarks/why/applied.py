"""Applies advice for real: the run's fault again on new traffic, with the change and without."""

import asyncio
import hashlib
import json
import math
import shutil
import subprocess
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import yaml  # type: ignore[import-untyped]

from .stage import Change, Stage
from .trials import HALF_S, Answer, Trial, play, side_by_side, world_of
from .verdict import WORSE, Effect, figures_of, verdict_on
from .world import Json

# A small workflow has some 30 calls in a run, so among many fixes some look worse by chance.
RUNS_IN_DOUBT = 6


@dataclass
class Advice:
    trial: Trial
    words: str
    change: Change
    workflows: list[str] = field(default_factory=list)  # that it was offered for
    cost_factors: dict[str, float] | None = None  # by workflow; None if no price was given
    first_in: list[str] = field(default_factory=list)  # the modes whose answers show it first
    runs: int = 1
    effects: dict[str, Effect] = field(default_factory=dict)

    @property
    def verdict(self) -> str:
        return verdict_on(list(self.effects.values()))

    def __str__(self) -> str:
        figures = (
            f"\n    {name}: {e.before}\n    -> {e.after}" for name, e in self.effects.items()
        )
        runs = f"In {self.runs} runs" if self.runs > 1 else "In one run"
        return f"{self.trial}: {self.words} {runs}: {self.verdict}.{''.join(figures)}"


def change_of(fix: Json) -> Change:
    more = fix["replicas"]
    replicas = {more["upstream"]: more["count"]} if more else {}
    return Change(yaml.safe_load(fix["config"] or "{}"), replicas)


def cost_factors_of(fix: Json) -> dict[str, float]:
    return {
        each["workflow"]: each["predicted"]["cost_usd"] / each["before"]["cost_usd"]
        for each in fix["workflows"]
        if each["before"]["cost_usd"] and each["predicted"]["cost_usd"]
    }


def advice_of(answers: list[Answer]) -> list[Advice]:
    """Every fix of every finding of every answer, and each once for its run."""
    found: dict[tuple[str, str], Advice] = {}
    for answer in answers:
        fixes = [(f["workflow"], fix) for f in answer.page["findings"] for fix in f["fixes"]]
        for place, (workflow, fix) in enumerate(fixes):
            new = Advice(answer.trial, fix["change"], change_of(fix), [], cost_factors_of(fix))
            advice = found.setdefault((str(answer.trial), repr(new.change)), new)
            advice.workflows.append(workflow)
            if place == 0:
                advice.first_in.append(answer.mode)
    return list(found.values())


def usual_remedies(trial: Trial) -> list[Advice]:
    """What someone who knew the run would try. They show whether any setting eases its fault."""
    world = world_of(trial)
    keys: list[Json] = []
    if world.backup:
        hedge_ms = 200 if world.is_engine else round(2000 * world.ttft_s)
        keys += [{"models": ["ruby", "opal"]}]
        keys += [{"models": ["opal", "ruby"], "backup_after_ms": hedge_ms}]
    if world.replicas > 1:
        keys += [{"backup_after_ms": 200}]
    if "retry_loop" in trial.causes:
        keys += [{"max_retries": 6}]
    if "long_outputs" in trial.causes:
        keys += [{"max_output_tokens": factor * world.output_tokens} for factor in (3, 6)]
    if "routing_shift" in trial.causes:
        keys += [{"rules": [{"when": {"difficulty": "high"}, "set": {"models": ["opal"]}}]}]
    configs: list[Json] = [{"workflows": {world.workflow: each}} for each in keys]
    if world.concurrency:
        configs += [{"upstreams": {"north": {"concurrency": 4 * world.concurrency}}}]
    if world.is_engine:
        configs += [{"upstreams": {"north": {"concurrency": "auto"}}}]
    if "noisy_tenant" in trial.causes:
        tiers = {"few": {"max_concurrency": 2}}
        configs += [{"tiers": tiers, "tenants": {world.tenants[-1]: {"tier": "few"}}}]
    changes = [Change(config) for config in configs]
    if world.is_engine or world.concurrency:
        changes += [Change(replicas={"north": 2 * world.replicas})]
    return [Advice(trial, repr(change), change, [world.workflow]) for change in changes]


@dataclass
class Run:
    trial: Trial
    change: Change
    turn: int  # each has other calls

    def folder(self, root: Path) -> Path:
        name = hashlib.sha256(repr(self.change).encode()).hexdigest()[:12]
        return self.trial.folder(root) / f"applied-{self.turn}-{name}"


def make_run(pacer: str, root: Path, run: Run) -> None:
    """One that was kept is not made again."""
    trial, folder = run.trial, run.folder(root)
    if (folder / "traces.jsonl").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    seed = f"{trial.seed} {trial.number} again {run.turn}"
    asyncio.run(play(Stage(pacer, folder, world_of(trial), seed, run.change), trial, 0, HALF_S))
    command = [pacer, "trace", "--data-dir", str(folder / "data"), "--last", "10000"]
    done = subprocess.run([*command, "--format", "json"], stdout=subprocess.PIPE, check=True)
    (folder / "traces.jsonl").write_bytes(done.stdout)
    shutil.rmtree(folder / "data")


def traces_of(root: Path, advice: Advice, change: Change) -> list[Json]:
    """Less those of clients that left. A limit on a tenant is meant to refuse its calls, so it is
    judged by everyone else's."""
    limited = advice.change.config.get("tenants", {})
    folders = [Run(advice.trial, change, turn).folder(root) for turn in range(advice.runs)]
    lines = [line for each in folders for line in (each / "traces.jsonl").read_text().splitlines()]
    traces = map(json.loads, lines)
    return [t for t in traces if t["status"] != "cancelled" and t["tenant"] not in limited]


def measure(root: Path, advice: Advice) -> None:
    sides = [traces_of(root, advice, change) for change in (Change(), advice.change)]
    for name in sorted({trace["workflow"] for trace in sides[0]}):
        before, after = (figures_of([t for t in side if t["workflow"] == name]) for side in sides)
        factor = math.inf if advice.cost_factors is None else advice.cost_factors.get(name, 1)
        advice.effects[name] = Effect(before, after, name in advice.workflows, factor)


def run_all(pacer: str, root: Path, all_advice: list[Advice], at_once: int) -> None:
    """A run without a change comes just before those with one, to meet the same machine."""
    runs = [
        Run(advice.trial, change, turn)
        for advice in all_advice
        for turn in range(advice.runs)
        for change in (Change(), advice.change)
    ]
    distinct = {run.folder(root): run for run in runs}
    side_by_side(partial(make_run, pacer, root), distinct.values(), at_once)
    for advice in all_advice:
        measure(root, advice)


def apply_all(pacer: str, root: Path, all_advice: list[Advice], at_once: int) -> None:
    """What looks worse, even by no more than chance, is judged on more runs and on all of them."""
    run_all(pacer, root, all_advice, at_once)
    doubted = [each for each in all_advice if verdict_on(list(each.effects.values()), 0) == WORSE]
    for advice in doubted:
        advice.runs = RUNS_IN_DOUBT
    run_all(pacer, root, doubted, at_once)
