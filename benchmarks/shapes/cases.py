"""The shapes. Chat is the same in all, and the engine is the profile h100."""

from benchmarks.common.process import Json
from benchmarks.common.runs import Run

ORDERS = ("chat-first", "bulk-first")
CHAT_S, HEAD_START_S = 24, 4

CHAT: Json = {
    "tenant": "shop",
    "workflow": "chat",
    "headers": {"x-pacer-user": "shopper"},
    "request_rate": 5,
    "isl": 600,
    "osl": 60,
    "goodput": {"ttft": 1000, "tpot": 50},
}
BULK = {"tenant": "reports", "workflow": "bulk", "request_rate": "inf"}
FLOOD = BULK | {"workflow": "chat", "num_prompts": 500, "isl": 1000, "osl": 600}

# The bulk work, and the simulator's flags.
SHAPES: dict[str, tuple[Json, str]] = {
    "long": (BULK | {"num_prompts": 600, "isl": 500, "osl": 1500}, ""),
    "kv": (BULK | {"num_prompts": 300, "isl": 2000, "osl": 800}, "--kv-tokens 100000"),
    "flood": (FLOOD, ""),
    "flood-whole": (FLOOD | {"stream": False}, ""),
    "flood-user": (FLOOD | {"tenant": "shop", "headers": {"x-pacer-user": "script"}}, ""),
}


def run_of(shape: str, order: str, way: str, scale: float) -> Run:
    def time(seconds: float) -> str:
        return f"{round(seconds * scale * 1000)}ms"

    bulk, sim = SHAPES[shape]
    groups = {
        "chat": CHAT | {"duration": time(CHAT_S)},
        "bulk": bulk | {"num_prompts": round(bulk["num_prompts"] * scale)},
    }
    groups["bulk" if order == "chat-first" else "chat"]["start"] = time(HEAD_START_S)
    return Run(f"{shape}-{order}", way, groups, sim)
