"""The two scenarios. Each has its own gateway and simulated models."""

import asyncio
import json
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common.open_loop import Call, exchange, offer
from benchmarks.common.process import Spoiled, running

RATE = 50
TARGET_MS = 1000
COOLDOWN_S = 10  # pacer's default
USUAL_TTFT_MS = 200

CONFIG = """\
upstreams:
  one: {{url: "http://127.0.0.1:{primary}/v1"}}
  two: {{url: "http://127.0.0.1:{backup}/v1"}}
models:
  primary: {{upstream: one}}
  backup: {{upstream: two}}
workflows:
  answer: {{models: [primary, backup], max_ttft_ms: {target}}}
  other: {{models: [backup]}}
"""


@dataclass(frozen=True)
class Phase:
    name: str
    seconds: int
    faults: str


PHASES = (
    Phase("5% slow", 60, "slow_start,wait=10s,share=5%"),
    Phase("all slow", 20, "slow_start,wait=10s"),
    Phase("healthy", 60, ""),
)

# The first fault to strike wins. On top of 500 ms, they make first tokens take 500, 600, 700, 800
# and 900 ms on about 12, 18, 46, 19 and 5% of calls.
LEISURELY = Phase(
    "leisurely",
    60,
    "slow_start,wait=400ms,share=5%; slow_start,wait=300ms,share=20%;"
    "slow_start,wait=200ms,share=60%; slow_start,wait=100ms,share=60%",
)
LEISURELY_TTFT_MS = 500


@dataclass
class Stage:
    gateway: int
    primary: int
    backup: int
    seed: int

    async def upstream_requests(self) -> int:
        stats = [await exchange("GET", "/sim/stats", port) for port in (self.primary, self.backup)]
        return sum(json.loads(each)["requests"] for each in stats)

    async def play(self, *phases: Phase) -> list[Call]:
        before, seconds = await self.upstream_requests(), sum(each.seconds for each in phases)
        await exchange("PUT", "/sim/faults", self.primary, phases[0].faults)
        load = asyncio.create_task(offer(self.gateway, "answer", RATE, seconds, self.seed))
        for ending, phase in zip(phases, phases[1:], strict=False):
            await asyncio.sleep(ending.seconds)
            await exchange("PUT", "/sim/faults", self.primary, phase.faults)
        calls = await load
        seen, told = await self.upstream_requests() - before, sum(each.attempts for each in calls)
        if seen > told:
            raise Spoiled(f"the models got {seen} requests, and pacer's headers tell of {told}")
        return calls


@contextmanager
def staged(primary_ttft_ms: int, seed: int) -> Iterator[Stage]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sim = ("sim", "--seed", seed, "--tpot-ms", 10, "--output-tokens", 8, "--ttft-ms")
        primary = stack.enter_context(running(folder / "primary.log", *sim, primary_ttft_ms))
        backup = stack.enter_context(running(folder / "backup.log", *sim, USUAL_TTFT_MS))
        config = folder / "pacer.yaml"
        config.write_text(CONFIG.format(primary=primary, backup=backup, target=TARGET_MS))
        gateway = stack.enter_context(running(folder / "serve.log", "serve", "-c", config))
        yield Stage(gateway, primary, backup, seed)


async def brownout(stage: Stage) -> list[Call]:
    return await stage.play(*PHASES)


async def leisurely(stage: Stage) -> list[Call]:
    await offer(
        stage.gateway, "other", RATE, 1, stage.seed
    )  # a backup known to be fast tempts most
    return await stage.play(LEISURELY)


def run_both(seed: int) -> tuple[list[Call], list[Call]]:
    async def side_by_side(first: Stage, second: Stage) -> tuple[list[Call], list[Call]]:
        one, two = await asyncio.gather(brownout(first), leisurely(second))
        return one, two

    with staged(USUAL_TTFT_MS, seed) as first, staged(LEISURELY_TTFT_MS, seed) as second:
        return asyncio.run(side_by_side(first, second))
