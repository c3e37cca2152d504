"""The changes that are predicted and then made."""

from dataclasses import dataclass, field

from benchmarks.common.process import Json

from .hosted import Spell


@dataclass(frozen=True)
class Flow:
    """Streamed calls that arrive at random, or in bursts."""

    workflow: str
    rate: float  # a second, on average
    words: tuple[int, int] = (400, 700)
    cap: tuple[int, int] | None = None
    tenant: str = "default"
    burst_every_s: int | None = None
    prefixes: int = 0  # how many long openings the prompts share


@dataclass(frozen=True)
class Case:
    name: str
    kind: str
    config: Json  # less its upstream, which is "main"
    flows: list[Flow]
    change: Json = field(default_factory=dict)  # is merged into that
    upstream: Json = field(default_factory=dict)
    sim: str | None = None  # its flags; without it or `llama`, delays are real providers'
    llama: bool = False
    replicas: tuple[int, int] = (1, 1)  # before and after
    traffic: int = 1
    outage: str | None = None
    spell: Spell | None = None
    length: int = 1  # times the usual, where one real run would else be mostly chance
    like: str | None = None  # the case whose recording it shares

    @property
    def recording(self) -> str:
        return self.like or self.name

    @property
    def upstreams(self) -> str:
        return "llama.cpp" if self.llama else "simulated" if self.sim else "hosted delays"


def hosted(first: str, second: str, chat: Json) -> Json:
    """The workflow "other" gives the second model a history."""
    return {
        "models": {
            "first": {"upstream": "main", "name": first, "price": {"input": 1, "output": 4}},
            "second": {"upstream": "spare", "name": second, "price": {"input": 3, "output": 12}},
        },
        "workflows": {
            "chat": {"models": ["first", "second"], "max_total_ms": 20000} | chat,
            "other": {"models": ["second"], "max_total_ms": 20000},
        },
    }


def engine(name: str = "sim", **workflows: Json) -> Json:
    model = {"upstream": "main", "name": name, "price": {"input": 0.2, "output": 0.6}}
    budgets = {key: {"models": ["local"]} | budget for key, budget in workflows.items()}
    return {"models": {"local": model}, "workflows": budgets}


def chat_with(**keys: object) -> Json:
    return {"workflows": {"chat": keys}}


FIREWORKS, TOGETHER = "fireworks/llama-2-70b", "together/llama-2-70b"
ANYSCALE, GROQ = "anyscale/llama-2-13b", "groq/llama-2-70b"
REPLICATE, BEDROCK = "replicate/llama-2-7b", "bedrock/llama-2-13b"

BOTH = [Flow("chat", 12), Flow("other", 12)]
MOSTLY_CHAT = [Flow("chat", 12), Flow("other", 3)]
OFF, AUTO, ALONE = {"backup_after_ms": "off"}, {"concurrency": "auto"}, {"models": ["first"]}
CHAT = {"max_ttft_ms": 1000, "max_tpot_ms": 50, "max_total_ms": 20000}
BULK, BACKGROUND = {"max_total_ms": 120000}, {"class": "background"}
SHORT: Json = {"words": (200, 600), "cap": (20, 60)}
A100, VLLM = "--profile a100 --output-tokens 400", {"kind": "vllm"}
SMOL: Json = {
    "config": engine("smollm2", chat={"max_ttft_ms": 2000, "max_total_ms": 60000}),
    "flows": [Flow("chat", 0.8, (10, 60), (8, 24))],
    "upstream": {"kind": "llamacpp", "concurrency": 4},
    "llama": True,
}


def places(count: int) -> Json:
    return {"upstreams": {"main": {"concurrency": count}}}


# fmt: off
CASES = [
    Case("hedging", "hedging", hosted(REPLICATE, ANYSCALE, OFF | {"max_ttft_ms": 7000}),
         MOSTLY_CHAT, chat_with(backup_after_ms=2000) | {"retry_budget": {"share": "100%"}}),
    Case("brownout", "hedging", hosted(ANYSCALE, TOGETHER, OFF | {"max_ttft_ms": 1500}),
         MOSTLY_CHAT, chat_with(backup_after_ms="auto"), spell=Spell(ANYSCALE, REPLICATE, 12, 36),
         length=4),
    Case("retries", "retries", hosted(BEDROCK, GROQ, ALONE | {"max_retries": 0}),
         [Flow("chat", 20)], chat_with(max_retries=6) | {"retry_budget": {"share": "500%"}}),
    Case("order", "model order", hosted(TOGETHER, ANYSCALE, OFF | {"max_ttft_ms": 750}), BOTH,
         chat_with(models=["second", "first"])),
    Case("longer", "model order", hosted(REPLICATE, FIREWORKS, {"backup_after_ms": 5500}),
         MOSTLY_CHAT, chat_with(models=["second", "first"])),
    Case("cap", "caps", hosted(FIREWORKS, GROQ, ALONE | {"max_total_ms": 3900}),
         [Flow("chat", 8)], chat_with(max_output_tokens=100)),
    Case("deadline", "deadlines", hosted(REPLICATE, GROQ, ALONE),
         [Flow("chat", 12)], chat_with(max_total_ms=7000, on_deadline="truncate")),
    Case("rule", "a rule", hosted(FIREWORKS, GROQ, OFF | {"max_ttft_ms": 900}),
         [Flow("chat", 6), Flow("chat", 4, tenant="paying"), Flow("other", 3)],
         chat_with(rules=[{"when": {"tenant": "paying"}, "set": {"models": ["second"]}}])),
    Case("outage", "an outage", hosted(ANYSCALE, TOGETHER, {"max_ttft_ms": 900}), MOSTLY_CHAT,
         outage="first"),
    Case("places", "concurrency", hosted(GROQ, GROQ, ALONE | {"max_ttft_ms": 600}),
         [Flow("chat", 20)], places(18), length=4),
    Case("class", "class", engine(chat=CHAT, bulk=BULK),
         [Flow("chat", 6, **SHORT), Flow("bulk", 2, (800, 1600), (80, 160), burst_every_s=45)],
         {"workflows": {"bulk": BACKGROUND}}, VLLM | {"concurrency": 24}, A100),
    Case("bulk", "class", engine(chat=CHAT, bulk=BULK),
         [Flow("chat", 6, **SHORT),
          Flow("bulk", 1.5, (800, 1600), (150, 300), tenant="batch", burst_every_s=60)],
         {"workflows": {"bulk": BACKGROUND}, "upstreams": {"main": AUTO}},
         VLLM | {"concurrency": "unlimited"}, A100),
    Case("priority", "concurrency", engine(chat=CHAT, bulk=BULK | BACKGROUND),
         [Flow("chat", 4, **SHORT), Flow("bulk", 1.5, (400, 800), (40, 120), burst_every_s=30)],
         places(64), VLLM | {"concurrency": 24},
         f"{A100} --max-batch 16 --scheduling-policy priority"),
    Case("concurrency", "concurrency", engine(chat=CHAT), [Flow("chat", 9, **SHORT)],
         places(16), VLLM | {"concurrency": 6}, A100),
    Case("replicas", "replicas", engine(chat=CHAT), [Flow("chat", 13, **SHORT)],
         upstream=VLLM, sim=f"{A100} --max-batch 8", replicas=(1, 2)),
    Case("fewer", "replicas", engine(chat=CHAT),
         [Flow("chat", 9, (1200, 1600), (20, 60), prefixes=6)],
         upstream=VLLM, sim=A100, replicas=(2, 1)),
    Case("traffic", "traffic", engine(chat=CHAT), [Flow("chat", 6, **SHORT)],
         upstream=VLLM, sim=A100, traffic=3, length=4),
    Case("overload", "traffic", engine(chat=CHAT), [Flow("chat", 6, **SHORT)],
         upstream=VLLM, sim=A100, traffic=5),
    Case("unnamed", "traffic", engine(chat=CHAT), [Flow("chat", 8, **SHORT)],
         sim=A100, traffic=2, length=4),
    Case("limited", "traffic", engine(chat=CHAT | {"max_total_ms": 5000}),
         [Flow("chat", 5, (200, 600), (5, 15))],
         sim="--ttft-ms 300 --tpot-ms 20 --requests-per-minute 360", traffic=2),
    Case("tenant", "a tenant's limit", engine(chat=CHAT),
         [Flow("chat", 4, **SHORT), Flow("chat", 14, **SHORT, tenant="flood")],
         {"tiers": {"small": {"max_concurrency": 3}}, "tenants": {"flood": {"tier": "small"}}},
         VLLM | {"concurrency": 10}, A100),
    Case("shorter", "caps", engine(chat=CHAT), [Flow("chat", 7, (200, 600), (60, 160))],
         chat_with(max_output_tokens=50), VLLM, f"{A100} --max-batch 12"),
    Case("llama-cap", "caps", change=chat_with(max_output_tokens=6), **SMOL),
    Case("llama-places", "concurrency", change=places(1), like="llama-cap", **SMOL),
]
# fmt: on
