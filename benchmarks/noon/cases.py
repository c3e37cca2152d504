"""The cases, each a few runs that differ in the way to the engine."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.common.process import Json
from benchmarks.common.runs import BUDGET, Run
from benchmarks.common.traces import CODE, CONVERSATION

CAPS = (16, 24, 32, 64, 96)
TOKENS_PER_MINUTE = 1_000_000
HOSTED_CHAT_S = 120
CAPACITY = 46  # calls a second that two h100 replicas complete, at the conversation lengths
RAMP_S, PLATEAU_S = 120, 30

CHAT = {"tenant": "shop", "workflow": "chat", "goodput": {"ttft": 1000, "tpot": 50}}
BULK = {"tenant": "reports", "workflow": "bulk", "request_rate": "inf"}


@dataclass
class Loads:
    traces: Path
    scale: float

    def time(self, seconds: float, after: float = 0) -> str:
        return f"{round((after + seconds * self.scale) * 1000)}ms"

    def chat(self, from_s: int = 600, seconds: int = 60) -> Json:
        window = {"trace_from": f"{from_s}s", "trace_to": self.time(seconds, from_s)}
        return {"chat": CHAT | {"trace": CONVERSATION.path_in(self.traces)} | window}

    def bulk(self, calls: int = 800, start_s: int = 10, **more: object) -> Json:
        sizes = {"lengths": CODE.path_in(self.traces), "osl": 256}
        timing = {"start": self.time(start_s), "num_prompts": round(calls * self.scale)}
        return {"bulk": BULK | sizes | timing | more}


def with_and_without(run: Run) -> Iterator[Run]:
    yield replace(run, way="direct")
    yield run


def noon(loads: Loads) -> Iterator[Run]:
    run = Run("noon", "auto", loads.chat() | loads.bulk())
    yield replace(run, way="direct")
    yield replace(run, way="nginx")
    for cap in CAPS:
        yield replace(run, way=f"cap-{cap}", upstream=run.upstream | {"concurrency": cap})
    yield run


def windows(loads: Loads) -> Iterator[Run]:
    for from_s in (1200, 2400):
        yield from with_and_without(
            Run(f"from-{from_s}s", "auto", loads.chat(from_s) | loads.bulk())
        )


def weaker_engine(loads: Loads, case: str, sim: str, calls: int) -> Iterator[Run]:
    yield Run(f"{case}-no-bulk", "direct", loads.chat(), sim)
    yield from with_and_without(Run(case, "auto", loads.chat() | loads.bulk(calls), sim))


def whole(loads: Loads) -> Iterator[Run]:
    return with_and_without(Run("whole", "auto", loads.chat() | loads.bulk(stream=False)))


def no_tpot(loads: Loads) -> Iterator[Run]:
    yield Run("no-tpot", "auto", loads.chat() | loads.bulk(), chat={"max_ttft_ms": 1000})


def cluster(loads: Loads) -> Iterator[Run]:
    """Three nodes. Chat enters through the first, and bulk through the second."""
    run = Run("cluster", "auto", loads.chat() | loads.bulk())
    yield replace(run, way="direct")
    yield replace(run, nodes=(("chat",), ("bulk",), ()))


def hosted(loads: Loads) -> Iterator[Run]:
    groups = loads.chat(seconds=HOSTED_CHAT_S) | loads.bulk(1000)
    sim = f"--ttft-ms 300 --tpot-ms 30 --tokens-per-minute {TOKENS_PER_MINUTE}"
    return with_and_without(Run("hosted", "pacer", groups, sim, upstream={"kind": "openai"}))


def alone(loads: Loads) -> Iterator[Run]:
    bulk = loads.bulk(start_s=0)
    yield from with_and_without(Run("alone", "auto", bulk))
    yield from with_and_without(Run("alone-far", "auto", bulk, "--delay-ms 300 --max-batch 10000"))


def light(loads: Loads) -> Iterator[Run]:
    yield Run("light", "auto", loads.chat())


def nine(loads: Loads) -> Iterator[Run]:
    # Users give up, or round robin's backlog would take minutes to drain.
    users = CHAT | {"lengths": CONVERSATION.path_in(loads.traces), "timeout": "60s"}
    rising = {"request_rate": 0.4 * CAPACITY, "ramp_to": 2 * CAPACITY}
    plateau = {"request_rate": 2 * CAPACITY, "start": loads.time(RAMP_S)}
    groups = {
        "rising": users | rising | {"duration": loads.time(RAMP_S)},
        "plateau": users | plateau | {"duration": loads.time(PLATEAU_S)},
    }
    for way in ("nginx", "auto"):
        yield Run("nine", way, groups, replicas=2, chat=BUDGET | {"on_late": "fail"})


CASES: dict[str, Callable[[Loads], Iterator[Run]]] = {
    "noon": noon,
    "windows": windows,
    "a100": lambda loads: weaker_engine(loads, "a100", "--profile a100", 200),
    "batch-32": lambda loads: weaker_engine(loads, "batch-32", "--max-batch 32", 400),
    "whole": whole,
    "no-tpot": no_tpot,
    "cluster": cluster,
    "hosted": hosted,
    "nine": nine,
    "alone": alone,
    "light": light,
}
