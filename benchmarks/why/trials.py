"""Records one run through the gateway, and asks `pacer why` about it."""

import asyncio
import json
import multiprocessing
import random
import subprocess
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from .faults import FAULTS, SCATTERED
from .stage import Stage
from .world import Call, Json, draw_world, vary

HALF_S, THROUGHOUT_S = 14.0, 18.0


@dataclass
class Trial:
    seed: int
    number: int
    cause: str | None  # None for a healthy run
    strength: int = 0
    throughout: bool = False
    halfway: str = ""  # set by the recording

    def folder(self, root: Path) -> Path:
        return root / f"{self.seed}-{self.number}"


@dataclass
class Answer:
    trial: Trial
    mode: str
    page: Json

    @property
    def named(self) -> str:
        findings = self.page["findings"]
        return str(findings[0]["cause"] if findings else self.page["verdict"])

    @property
    def is_right(self) -> bool:
        return self.named == (self.trial.cause or "healthy")


def plan(seed: int, healthy_runs: int = 20) -> list[Trial]:
    kinds: list[tuple[str | None, int, bool]] = [
        (cause, strength, throughout)
        for throughout in (False, True)
        for cause, fault in FAULTS.items()
        for strength in range(3)
        if fault.throughout or not throughout
    ]
    kinds += [(None, 0, False)] * healthy_runs
    random.Random(seed).shuffle(kinds)  # so that the costly ones do not all run together
    return [Trial(seed, number, *kind) for number, kind in enumerate(kinds)]


async def record(pacer: str, root: Path, trial: Trial, half_s: float = HALF_S) -> None:
    world = draw_world(random.Random(f"{trial.seed} {trial.number}"))
    fault = FAULTS[trial.cause] if trial.cause else None
    strength = 0.0
    if fault:
        strength = ((trial.throughout and fault.throughout) or fault.strengths)[trial.strength]
        if fault.prepare:
            fault.prepare(world, strength, trial.throughout)
    else:
        vary(world)
    trial.folder(root).mkdir(parents=True)
    stage = Stage(pacer, trial.folder(root), world)

    def tamper(call: Call) -> None:
        if fault and fault.strike:
            spared = trial.throughout and fault.is_scattered and world.dice.random() > SCATTERED
            if not spared:
                fault.strike(world, call, strength)

    async def inject() -> None:
        await asyncio.sleep(0 if trial.throughout else half_s)
        trial.halfway = datetime.now(UTC).isoformat(timespec="milliseconds")
        stage.tamper = tamper
        if fault and fault.begin:
            await fault.begin(stage, strength)

    seconds = half_s * (THROUGHOUT_S / HALF_S if trial.throughout else 2)
    async with stage.running():
        await asyncio.gather(inject(), stage.carry_traffic(seconds))
    # Beside the data directory, which is all that `pacer why` is shown.
    (trial.folder(root) / "trial.json").write_text(json.dumps(asdict(trial)))


def record_in_process(pacer: str, root: Path, half_s: float, trial: Trial) -> Trial:
    asyncio.run(record(pacer, root, trial, half_s))
    return trial


def record_all(
    pacer: str, root: Path, trials: list[Trial], at_once: int, half_s: float = HALF_S
) -> list[Trial]:
    """Each run has a process to itself: one that served them all would be a slow client."""
    pool = ProcessPoolExecutor(at_once, multiprocessing.get_context("fork"))
    try:
        return list(pool.map(partial(record_in_process, pacer, root, half_s), trials))
    finally:
        pool.shutdown(cancel_futures=True)


def recorded(root: Path) -> list[Trial]:
    """A run that broke off has no trial.json. That is an error, or it would go uncounted."""
    folders = sorted(path for path in root.glob("*") if path.is_dir())
    return [Trial(**json.loads((folder / "trial.json").read_text())) for folder in folders]


def ask(pacer: str, root: Path, trial: Trial) -> Iterator[Answer]:
    whole = ["--from", "2000-01-01"]
    modes = {"baseline": ["--from", trial.halfway, "--baseline", "1h"], "change": whole}
    for mode, flags in ({"throughout": whole} if trial.throughout else modes).items():
        command = [pacer, "why", "--data-dir", str(trial.folder(root) / "data"), *flags]
        done = subprocess.run([*command, "--format", "json"], stdout=subprocess.PIPE, check=True)
        yield Answer(trial, mode, json.loads(done.stdout))
