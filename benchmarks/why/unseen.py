"""Two faults at once, and faults made in other ways than those that the tests for each cause were
set on."""

import asyncio

from .faults import Fault, limited, with_backup
from .stage import Stage
from .world import Call, World

RAMP_S = 12

PAIRS = [
    ("provider_slow", "long_outputs"),
    ("provider_slow", "slow_decode"),
    ("over_capacity", "stalls"),
    ("over_capacity", "context_bloat"),
    ("gateway_queue", "long_outputs"),
    ("noisy_tenant", "buffered_stream"),
    ("retry_loop", "long_outputs"),
    ("slow_decode", "context_bloat"),
    ("provider_slow", "stalls"),
    ("noisy_tenant", "long_outputs"),
    ("routing_shift", "context_bloat"),
    ("gateway_queue", "slow_decode"),
]


def at_engine(faults: str, replicas: int = 1) -> Fault:
    """The simulator's own fault on the first replica, with the strength in place of {}."""

    def prepare(world: World, *_: object) -> None:
        world.use_engine()
        world.replicas = replicas

    async def begin(stage: Stage, strength: float) -> None:
        await stage.set_faults(faults.format(int(strength)))

    return Fault((25, 40, 40), None, prepare, begin=begin)


def ramp(call: Call) -> float:
    return min(call.age_s / RAMP_S, 1)


def delay_more_and_more(world: World, call: Call, factor: float) -> None:
    call.delay_s += factor * ramp(call) * world.ttft_s


def crawl_more_and_more(world: World, call: Call, factor: float) -> None:
    call.fault = f"crawl,after=1,wait={1000 * factor * ramp(call) * world.tpot_s:.0f}ms"


def bloat_more_and_more(_: World, call: Call, factor: float) -> None:
    call.input_tokens = int((1 + factor * ramp(call)) * call.input_tokens)


def delay_in_spells(world: World, call: Call, factor: float) -> None:
    if call.age_s % 4 < 2:
        call.delay_s += factor * world.ttft_s


def bloat_for_one(world: World, call: Call, factor: float) -> None:
    if call.tenant == world.tenants[0]:
        call.input_tokens = int(factor * call.input_tokens)


def run_away(_: World, call: Call, factor: float) -> None:
    if call.dice.random() < 0.2:
        call.output_tokens = int(factor * call.output_tokens)


async def come_in_waves(stage: Stage, factor: float) -> None:
    world, usual = stage.world, stage.world.rate
    while stage.is_running:
        world.rate = factor * (world.concurrency or 1) / world.call_s
        await asyncio.sleep(3)
        world.rate = usual
        await asyncio.sleep(1)


def tight_batch(world: World, *_: object) -> None:
    world.use_engine()
    world.engine_flags = ["--max-batch", str(int(1.6 * world.in_flight) + 1)]
    world.budget = {"max_ttft_ms": 800}


def tight_batch_without_metrics(world: World, *_: object) -> None:
    tight_batch(world)
    world.has_metrics = False


async def multiply_traffic(stage: Stage, factor: float) -> None:
    stage.world.rate *= factor


def tight_memory(world: World, *_: object) -> None:
    world.use_engine()
    world.spread = 0.25
    tokens = 2.5 * world.in_flight * (world.input_tokens + world.output_tokens)
    world.engine_flags = ["--kv-tokens", str(int(tokens))]


def small_prefix_cache(world: World, *_: object) -> None:
    world.is_engine, world.system_tokens, world.input_tokens, world.rate = True, 1000, 100, 7
    world.tenants, world.engine_flags = world.tenants[:2], ["--prefix-cache-tokens", "5000"]


def use_more_prompts(_: World, call: Call, count: float) -> None:
    call.stamp = f"Team {call.dice.randrange(int(count)):02}. "


# Each way has the cause that should be named.
WAYS = {
    "one replica of two starts late": ("provider_slow", at_engine("slow_start,wait={}00ms", 2)),
    "a provider slows by degrees": (
        "provider_slow",
        Fault((3, 6, 6), None, with_backup, delay_more_and_more),
    ),
    "decoding slows by degrees": (
        "slow_decode",
        Fault((3, 6, 6), None, with_backup, crawl_more_and_more),
    ),
    "connections are reset": ("retry_loop", at_engine("reset,share={}%")),
    "errors come inside a 200": ("retry_loop", at_engine("error,share={}%")),
    "prompts grow by degrees": (
        "context_bloat",
        Fault((4, 8, 8), None, strike=bloat_more_and_more),
    ),
    "a fifth of answers run away": ("long_outputs", Fault((6, 10, 10), None, strike=run_away)),
    "traffic comes in waves": (
        "over_capacity",
        Fault((1.6, 2.2, 2.2), None, limited, begin=come_in_waves),
    ),
    "own traffic fills the batch": (
        "over_capacity",
        Fault((2.4, 3, 3), None, tight_batch, begin=multiply_traffic),
    ),
    "likewise, with no metrics": (
        "over_capacity",
        Fault((2.4, 3, 3), None, tight_batch_without_metrics, begin=multiply_traffic),
    ),
    "own traffic fills the KV cache": (
        "kv_pressure",
        Fault((2.6, 3.2, 3.2), None, tight_memory, begin=multiply_traffic),
    ),
    "prompts outnumber the prefix cache": (
        "cache_drop",
        Fault((6, 10, 10), None, small_prefix_cache, use_more_prompts),
    ),
    "one replica of two decodes slowly": ("slow_decode", at_engine("crawl,after=1,wait={}ms", 2)),
    "an engine's streams pause": ("stalls", at_engine("stall,after=4,wait=1s,share={}%")),
    "a provider is slow in spells": (
        "provider_slow",
        Fault((3, 6, 6), None, with_backup, delay_in_spells),
    ),
    "one tenant's prompts grow": ("context_bloat", Fault((8, 14, 14), None, strike=bloat_for_one)),
}
