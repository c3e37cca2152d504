"""Records one run through the gateway, and asks `pacer why` about it."""

import asyncio
import json
import multiprocessing
import random
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TypeVar

from .faults import FAULTS, SCATTERED, Fault
from .stage import Change, Stage
from .unseen import PAIRS, WAYS
from .world import Call, Json, World, draw_world, vary

HALF_S, THROUGHOUT_S, STAGGER_S = 14.0, 18.0, 0.4
KNOWN, PAIRED, UNSEEN = GROUPS = ["one fault", "two faults", "other ways"]
Given = TypeVar("Given")
Made = TypeVar("Made")


@dataclass
class Trial:
    seed: int
    number: int
    cause: str | None  # None for a healthy run
    strength: int = 0
    throughout: bool = False
    second: str | None = None  # a cause that strikes at the same time
    way: str | None = None  # one of WAYS, in place of the cause's usual fault
    halfway: str = ""  # set by the recording

    def folder(self, root: Path) -> Path:
        return root / f"{self.seed}-{self.number}"

    @property
    def causes(self) -> list[str]:
        return [cause for cause in (self.cause, self.second) if cause]

    @property
    def faults(self) -> list[Fault]:
        return [WAYS[self.way][1]] if self.way else [FAULTS[cause] for cause in self.causes]

    @property
    def group(self) -> str:
        return UNSEEN if self.way else PAIRED if self.second else KNOWN

    def strength_of(self, fault: Fault) -> float:
        return ((self.throughout and fault.throughout) or fault.strengths)[self.strength]

    def __str__(self) -> str:
        what = self.way or " and ".join(self.causes)
        how = f" at strength {self.strength + 1}{', throughout' * self.throughout}"
        return f"Run {self.seed}-{self.number}, {what + how if what else 'healthy'}"


@dataclass
class Answer:
    trial: Trial
    mode: str
    page: Json

    @property
    def named(self) -> list[str]:
        return [finding["cause"] for finding in self.page["findings"]] or [self.page["verdict"]]

    @property
    def is_right(self) -> bool:
        """One cause must come first. Two must both be named."""
        if self.trial.second:
            return set(self.trial.causes) <= set(self.named)
        return self.named[0] == (self.trial.cause or "healthy")


def plan(seed: int, healthy_runs: int = 20) -> list[Trial]:
    trials = [
        Trial(seed, 0, cause, strength, throughout)
        for throughout in (False, True)
        for cause, fault in FAULTS.items()
        for strength in range(3)
        if fault.throughout or not throughout
    ]
    trials += [Trial(seed, 0, None) for _ in range(healthy_runs)]
    for strength in range(2):
        trials += [Trial(seed, 0, cause, strength, second=second) for cause, second in PAIRS]
        trials += [Trial(seed, 0, cause, strength, way=way) for way, (cause, _) in WAYS.items()]
    random.Random(seed).shuffle(trials)  # so that the costly ones do not all run together
    for number, trial in enumerate(trials):
        trial.number = number
    return trials


def world_of(trial: Trial) -> World:
    world = draw_world(random.Random(f"{trial.seed} {trial.number}"))
    for fault in trial.faults:
        if fault.prepare:
            fault.prepare(world, trial.strength_of(fault), trial.throughout)
    if not trial.faults:
        vary(world)
    return world


async def play(stage: Stage, trial: Trial, calm_s: float, faulty_s: float) -> str:
    """Returns when the faults began."""

    def tamper(began: float, call: Call) -> None:
        call.age_s = time.monotonic() - began
        for fault in trial.faults:
            spared = trial.throughout and fault.is_scattered and call.dice.random() > SCATTERED
            if fault.strike and not spared:
                fault.strike(stage.world, call, trial.strength_of(fault))

    async def inject() -> str:
        await asyncio.sleep(calm_s)
        began = datetime.now(UTC).isoformat(timespec="milliseconds")
        stage.tamper = partial(tamper, time.monotonic())
        await asyncio.gather(
            *(f.begin(stage, trial.strength_of(f)) for f in trial.faults if f.begin)
        )
        return began

    stage.folder.mkdir(parents=True)
    async with stage.running():
        began, _ = await asyncio.gather(inject(), stage.carry_traffic(calm_s + faulty_s))
    return began


def record(pacer: str, root: Path, half_s: float, trial: Trial) -> Trial:
    seed = f"{trial.seed} {trial.number}"
    stage = Stage(pacer, trial.folder(root), world_of(trial), seed, Change())
    times = (0, half_s * THROUGHOUT_S / HALF_S) if trial.throughout else (half_s, half_s)
    trial.halfway = asyncio.run(play(stage, trial, *times))
    # Beside the data directory, which is all that `pacer why` is shown.
    (trial.folder(root) / "trial.json").write_text(json.dumps(asdict(trial)))
    return trial


def wait_for_turn(lock: AbstractContextManager[object]) -> None:
    """Runs that all start at one moment would slow each other's first calls."""
    with lock:
        time.sleep(STAGGER_S)


def side_by_side(run: Callable[[Given], Made], each: Iterable[Given], at_once: int) -> list[Made]:
    """Each run has a process to itself: one that served them all would be a slow client."""
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(at_once, context, wait_for_turn, (context.Lock(),))
    try:
        return list(pool.map(run, each))
    finally:
        pool.shutdown(cancel_futures=True)


def record_all(
    pacer: str, root: Path, trials: list[Trial], at_once: int, half_s: float = HALF_S
) -> list[Trial]:
    return side_by_side(partial(record, pacer, root, half_s), trials, at_once)


def recorded(root: Path) -> list[Trial]:
    """A run that broke off has no trial.json. That is an error, or it would go uncounted."""
    folders = sorted(path for path in root.glob("*") if path.is_dir())
    return [Trial(**json.loads((folder / "trial.json").read_text())) for folder in folders]


def ask(pacer: str, root: Path, trial: Trial) -> Iterator[Answer]:
    whole = ["--from", "2000-01-01"]
    modes = {"baseline": ["--from", trial.halfway, "--baseline", "1h"], "change": whole}
    modes = {"throughout": whole} if trial.throughout else modes
    for mode, flags in modes.items():
        command = [pacer, "why", "--data-dir", str(trial.folder(root) / "data"), *flags]
        done = subprocess.run([*command, "--format", "json"], stdout=subprocess.PIPE, check=True)
        yield Answer(trial, mode, json.loads(done.stdout))
