"""How each cause is brought about, at three strengths.

A fault either begins halfway through a run, or is there throughout. In the second case one that
concerns single calls strikes only some of them, and harder, since there is no time before it.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from .stage import Stage
from .world import Call, World

SCATTERED = 0.15


@dataclass
class Fault:
    strengths: tuple[float, float, float]
    throughout: tuple[float, float, float] | None  # None: it is a change by its very nature
    prepare: Callable[[World, float, bool], None] | None = None
    strike: Callable[[World, Call, float], None] | None = None  # each call, or SCATTERED of them
    begin: Callable[[Stage, float], Awaitable[None]] | None = None
    is_scattered: bool = True


def limited(world: World, *_: object) -> None:
    world.concurrency = int(1.6 * world.in_flight) + 1


def steady_users(world: World, *_: object) -> None:
    world.users = world.concurrency = int(world.in_flight) + 3


async def lower_limit(stage: Stage, factor: float) -> None:
    stage.world.concurrency = max(round(stage.world.users / factor), 1)
    stage.reload()


async def flood(stage: Stage, factor: float) -> None:
    world = stage.world
    tenant, workflow = world.tenants[-1], world.dice.choice([world.workflow, world.side_workflow])

    async def user(dice: random.Random) -> None:
        while stage.is_running:
            call = world.draw_call(dice)
            call.tenant, call.workflow = tenant, workflow
            await stage.send(call)

    users = range(int(factor * (world.concurrency or 1)))
    await asyncio.gather(*(user(stage.dice(f"flood {i}")) for i in users))


async def overload(stage: Stage, factor: float) -> None:
    world = stage.world
    world.rate, world.drift = factor * (world.concurrency or 1) / world.call_s, 0


def small_batch(world: World, *_: object) -> None:
    world.use_engine()
    world.engine_flags = ["--max-batch", str(int(2 * world.in_flight) + 2)]
    world.add_backup("listed")


async def crowd_batch(stage: Stage, factor: float) -> None:
    await stage.bypass(int(factor * int(stage.world.engine_flags[1])), 100, 30)


def small_memory(world: World, *_: object) -> None:
    world.use_engine()
    world.engine_flags = ["--kv-tokens", str(int(8 * world.in_flight * world.input_tokens))]
    world.add_backup("listed")


async def crowd_memory(stage: Stage, factor: float) -> None:
    await stage.bypass(int(factor * int(stage.world.engine_flags[1]) / 460), 400, 60)


def bloat(_: World, call: Call, factor: float) -> None:
    call.input_tokens = int(factor * call.input_tokens)


def lengthen(_: World, call: Call, factor: float) -> None:
    call.output_tokens = int(factor * call.output_tokens)


def with_backup(world: World, *_: object) -> None:
    world.add_backup("listed")


def with_any_backup(world: World, *_: object) -> None:
    world.add_backup(world.dice.choice(["listed", "spare"]))


def delay(world: World, call: Call, factor: float) -> None:
    call.delay_s += factor * world.ttft_s


def crawl(world: World, call: Call, factor: float) -> None:
    call.fault = f"crawl,after=1,wait={1000 * factor * world.tpot_s:.0f}ms"


def stall(_: World, call: Call, seconds: float) -> None:
    if call.dice.random() < 0.25:
        call.fault = f"stall,after=4,wait={1000 * seconds:.0f}ms"


def long_answers(world: World, *_: object) -> None:
    world.output_tokens, world.rate = 36, 7
    world.add_backup("listed")


def buffer(_: World, call: Call, share: float) -> None:
    if call.dice.random() < share:
        call.fault = "buffer,after=12" if share == 0.75 else "buffer"


def retrying(world: World, *_: object) -> None:
    world.use_engine()
    world.budget = {"max_retries": 3}
    world.add_backup("listed")


async def refuse(stage: Stage, share: float) -> None:
    await stage.set_faults(f"503,wait=150ms,share={100 * share:.0f}%")


def two_models(world: World, _: float, throughout: bool) -> None:
    world.hard_share = 0.05
    if throughout:  # with no time before, a slower model is a fault only if it breaks the budget
        world.ttft_spread = world.spread = 0.25
        world.budget = {"max_total_ms": 30000, "max_tpot_ms": int(1700 * world.tpot_s)}


async def shift_routes(stage: Stage, share: float) -> None:
    stage.world.hard_share = share


def cached(world: World, *_: object) -> None:
    world.repeat_share = 0.65


async def lose_hits(stage: Stage, share: float) -> None:
    stage.world.repeat_share = share


def long_system(world: World, *_: object) -> None:
    world.is_engine, world.system_tokens, world.input_tokens, world.rate = True, 600, 100, 7


def stamp(_: World, call: Call, share: float) -> None:
    if call.dice.random() < share:
        call.stamp = f"It is {call.dice.randrange(10 ** call.dice.randint(6, 12))}. "


def with_tools(world: World, *_: object) -> None:
    world.tool_s, world.rate, world.output_tokens = 0.3, 7, 10


def slow_tool(_: World, call: Call, factor: float) -> None:
    call.tool_s = factor * (call.tool_s or 0)


def any_client(world: World, *_: object) -> None:
    if world.dice.random() < 0.4:  # only a large answer fills the sockets' buffers
        world.route, world.rate = "embeddings", 8


def dawdle(world: World, call: Call, seconds: float) -> None:
    if world.route == "embeddings":
        call.read_s = world.ttft_s + seconds
    else:
        call.upload_s = seconds


FAULTS = {
    "gateway_queue": Fault((1.6, 2.2, 3), (2, 3, 4), steady_users, begin=lower_limit),
    "noisy_tenant": Fault((1.5, 2.5, 4), (2, 3, 4), limited, begin=flood),
    "over_capacity": Fault((1.3, 1.6, 2), (1.3, 1.6, 2), limited, begin=overload),
    "engine_queue": Fault((1.2, 2, 3), (1.5, 2, 3), small_batch, begin=crowd_batch),
    "kv_pressure": Fault((1.2, 1.6, 2.2), (1.3, 1.6, 2.2), small_memory, begin=crowd_memory),
    "context_bloat": Fault((2, 3, 6), (12, 20, 30), strike=bloat),
    "provider_slow": Fault((1, 2, 5), (5, 8, 14), with_any_backup, delay),
    "slow_decode": Fault((2, 3, 5), (6, 9, 14), with_backup, crawl),
    "long_outputs": Fault((2, 3, 5), (8, 12, 18), strike=lengthen),
    "stalls": Fault((0.8, 1.5, 3), (1.5, 2.5, 4), with_backup, stall, is_scattered=False),
    "buffered_stream": Fault(
        (0.4, 0.75, 1), (0.6, 0.75, 1), long_answers, buffer, is_scattered=False
    ),
    "retry_loop": Fault((0.2, 0.35, 0.5), (0.25, 0.35, 0.5), retrying, begin=refuse),
    "routing_shift": Fault((0.4, 0.6, 0.9), (0.15, 0.25, 0.4), two_models, begin=shift_routes),
    "cache_drop": Fault((0.35, 0.2, 0), None, cached, begin=lose_hits),
    "unstable_prefix": Fault((0.4, 0.7, 1), (0.6, 0.8, 1), long_system, stamp, is_scattered=False),
    "slow_tool": Fault((2.5, 4, 8), (12, 18, 25), with_tools, slow_tool),
    "slow_client": Fault((0.3, 0.7, 1.5), (1.5, 2.5, 4), any_client, dawdle),
}
