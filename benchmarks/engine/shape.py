"""The load and its budget, scaled to what the engine does unloaded."""

import math
from dataclasses import dataclass
from statistics import median

from benchmarks.common.process import Spoiled

from .client import Call
from .prompts import bulk_prompt, chat_prompt

CHAT_TOKENS, BULK_TOKENS = 16, 200
HEAD_START = 4  # of whichever goes first, in gaps between chat calls
SAMPLES = 9


@dataclass(frozen=True)
class Shape:
    """On an engine whose chat takes 170 ms to start and 11 ms a token, the budget is 1,000 ms and
    100 ms a token, and a call comes every 1.25 s. Each keeps its ratio to the unloaded figure."""

    ttft_ms: float
    tpot_ms: float
    bulk_call_s: float

    @property
    def max_ttft_ms(self) -> int:
        return round(self.ttft_ms * 1000 / 170)

    @property
    def max_tpot_ms(self) -> int:
        return round(self.tpot_ms * 100 / 11)

    @property
    def chat_call_s(self) -> float:
        return (self.ttft_ms + (CHAT_TOKENS - 1) * self.tpot_ms) / 1000

    @property
    def gap_s(self) -> float:
        return 1.25 * self.chat_call_s / Shape(170, 11, 0).chat_call_s

    def bulk_calls(self, chat_calls: int) -> int:
        """Enough to use the time that chat leaves, from the start to its last call."""
        spare_s = chat_calls * (self.gap_s - self.chat_call_s) + HEAD_START * self.gap_s
        return math.ceil(spare_s / self.bulk_call_s)

    def describe(self, chat_calls: int) -> str:
        return (
            f"unloaded, chat takes {self.ttft_ms:.0f} ms and {self.tpot_ms:.1f} ms a token, and a "
            f"bulk call {self.bulk_call_s:.1f} s. So the budget is {self.max_ttft_ms} ms and "
            f"{self.max_tpot_ms} ms a token, with {chat_calls} chat calls {self.gap_s:.2f} s apart "
            f"beside {self.bulk_calls(chat_calls)} bulk calls."
        )


def alone(port: int, prompt: str, tokens: int) -> Call:
    call = Call(prompt, tokens).send(port)
    if call.flaw:
        raise Spoiled(f"an unloaded call failed: {call.flaw}")
    return call


def warm_up(port: int) -> float:
    """Loads the model, and puts its system prompt in the prefix cache. Gives the pace."""
    return alone(port, chat_prompt("warm"), CHAT_TOKENS).tpot_ms


def measure_unloaded(port: int) -> Shape:
    warm_up(port)
    chat = [alone(port, chat_prompt(f"unloaded {i}"), CHAT_TOKENS) for i in range(SAMPLES)]
    bulk = alone(port, bulk_prompt("unloaded"), BULK_TOKENS)
    return Shape(
        median(call.ttft_ms for call in chat),
        median(call.tpot_ms for call in chat),
        bulk.token_times[-1] - bulk.due_at,
    )
