"""A healthy deployment and its traffic, drawn from a seed. No name in it tells of any fault."""

import random
import string
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]
WORKFLOWS = ["alder", "birch", "cedar", "elm", "fir", "hazel", "larch", "maple"]
TENANTS = ["ash", "bay", "cove", "dale", "fen", "glen", "heath", "isle", "knoll", "lea"]
TEXT = "".join(random.Random(0).choices(string.ascii_lowercase + "    ", k=600_000))


def around(dice: random.Random, median: float, spread: float) -> float:
    return median * dice.lognormvariate(0, spread)


@dataclass
class Call:
    dice: random.Random  # its own, so that two runs of one seed have the same calls
    workflow: str
    tenant: str
    input_tokens: int
    output_tokens: int
    stream: bool
    text_at: int  # where in TEXT its question starts
    delay_s: float  # that a hosted model adds before its first token
    fault: str = "none"  # which strikes only the first model
    age_s: float = 0  # since the run's fault began
    is_hard: bool = False
    stamp: str = ""  # ahead of the system prompt
    upload_s: float = 0
    read_s: float = 0  # before the client starts to read
    leave_s: float | None = None
    tool_s: float | None = None  # makes it a run of two calls, with a tool between


@dataclass
class World:
    dice: random.Random
    workflow: str
    side_workflow: str
    tenants: list[str]
    rate: float
    drift: float  # by how much the rate swings over the run
    ttft_s: float
    ttft_spread: float
    tpot_s: float
    input_tokens: int
    output_tokens: int
    spread: float  # of both token counts, as the deviation of their logarithms
    stream_share: float
    route: str
    side_share: float
    error_share: float
    is_priced: bool
    is_engine: bool = False  # a batching engine with metrics, and not a hosted API
    engine_flags: list[str] = field(default_factory=list)
    concurrency: int | None = None
    users: int = 0  # who each send a call as their last one ends, in place of `rate`
    system_tokens: int = 0
    hard_share: float = 0  # which a rule sends to a larger model
    repeat_share: float = 0  # which the response cache can answer
    tool_s: float | None = None
    backup: str = ""  # a second model of the same speed: "listed" in the workflow, or "spare"
    replicas: int = 1
    has_metrics: bool = True
    budget: Json = field(default_factory=dict)

    @property
    def call_s(self) -> float:
        if self.is_engine:
            return 0.03 + self.input_tokens * 0.00008 + self.output_tokens * 0.017
        return 1.1 * (self.ttft_s + self.output_tokens * self.tpot_s)

    @property
    def in_flight(self) -> float:
        return self.rate * self.call_s

    def use_engine(self) -> None:
        """With prompts that leave it room: it is busy with them under a third of the time."""
        self.is_engine, self.input_tokens = True, self.input_tokens // 3

    def add_backup(self, how: str) -> None:
        """The side workflow uses it, so that its speed is known."""
        self.backup, self.side_share = how, 0.25

    def draw_call(self, traffic: random.Random) -> Call:
        dice = random.Random(traffic.getrandbits(64))
        call = Call(
            dice=dice,
            workflow=self.side_workflow if dice.random() < self.side_share else self.workflow,
            tenant=dice.choices(self.tenants, [1 / (i + 2) for i in range(len(self.tenants))])[0],
            input_tokens=int(around(dice, self.input_tokens, self.spread)),
            output_tokens=max(int(around(dice, self.output_tokens, self.spread)), 2),
            stream=dice.random() < self.stream_share,
            text_at=dice.randrange(20_000, 200_000),
            delay_s=around(dice, self.ttft_s / 2, self.ttft_spread),
            is_hard=dice.random() < self.hard_share,
        )
        if not self.is_engine and dice.random() < self.error_share:
            call.fault = "503"
        if dice.random() < 0.02:
            call.leave_s = dice.uniform(0.05, 0.3)
        if self.tool_s:
            call.tool_s, call.leave_s = around(dice, self.tool_s, 0.4), None
        if dice.random() < self.repeat_share:
            call.tenant, call.is_hard = self.tenants[0], False
            call.text_at, call.input_tokens = 20_000 + dice.randrange(3), self.input_tokens
            # Its header to the simulator is part of the cache's key.
            call.output_tokens, call.delay_s = self.output_tokens, self.ttft_s / 2
        return call

    def sim_flags(self, slowness: float = 1) -> list[str]:
        if self.is_engine:
            errors = f"503,share={100 * self.error_share:.1f}%"
            return ["--profile", "a100", "--fault", errors, *self.engine_flags]
        ttft_ms, tpot_ms = 100 * self.ttft_s * slowness**2, 1000 * self.tpot_s * slowness
        return ["--ttft-ms", f"{ttft_ms:.1f}", "--tpot-ms", f"{tpot_ms:.1f}"]

    def prefill_s(self, call: Call) -> float:
        """Of a hosted model."""
        return 0.4 * self.ttft_s * call.input_tokens / self.input_tokens

    def sim_faults(self, call: Call) -> str:
        """Of hosted models. The first that strikes wins."""
        prefill_s = self.prefill_s(call)
        first = f"{call.fault},delay={1000 * (call.delay_s + prefill_s):.0f}ms"
        if not self.backup:
            return first
        second_s = around(call.dice, self.ttft_s / 2, self.ttft_spread) + prefill_s
        return f"{first},model=opal;none,delay={1000 * second_s:.0f}ms"

    def config(self, ports: dict[str, list[int]]) -> Json:
        upstreams: Json = {
            name: {
                "url": [f"http://127.0.0.1:{port}/v1" for port in replicas],
                "forward_headers": ["x-sim-fault"],
                "concurrency": "unlimited",
            }
            | ({"kind": "vllm"} if self.is_engine and self.has_metrics else {})
            for name, replicas in ports.items()
        }
        upstreams["north"]["concurrency"] = self.concurrency or "unlimited"
        models: Json = {"opal": {"upstream": "north"}}
        workflow: Json = {"models": ["opal", "ruby"][: 1 + (self.backup == "listed")]} | self.budget
        if "south" in ports:
            models["ruby"] = {"upstream": "south"}
        if self.hard_share:
            rule = {"name": "first", "when": {"difficulty": "high"}, "set": {"models": ["ruby"]}}
            workflow["rules"] = [rule]
        if self.repeat_share:
            workflow["cache"] = {"ttl": "10m", "scope": "tenant"}
        if self.is_priced:
            for price, model in zip([1, 1.5 if self.backup else 4], models.values(), strict=False):
                model["price"] = {"input": price, "cached_input": price / 4, "output": 4 * price}
        side = {"models": ["ruby" if self.backup else "opal"]}
        workflows = {self.workflow: workflow, self.side_workflow: side}
        return {"upstreams": upstreams, "models": models, "workflows": workflows}

    def request(self, call: Call) -> tuple[str, Json]:
        if self.route == "embeddings":
            inputs = [TEXT[call.text_at + i : call.text_at + i + 100] for i in range(24)]
            return "/v1/embeddings", {"model": "opal", "input": inputs, "dimensions": 1536} | {
                "encoding_format": "base64"
            }
        question = TEXT[call.text_at : call.text_at + 4 * call.input_tokens]
        body: Json = {"model": "opal", "min_tokens": call.output_tokens}
        body["max_tokens"] = max(call.output_tokens + 1, 4 * self.output_tokens)
        body |= {"stream": call.stream, "messages": [{"role": "user", "content": question}]}
        system = call.stamp + TEXT[: 4 * self.system_tokens]
        if system and self.route == "messages":
            body["system"] = system
        elif system:
            body["messages"].insert(0, {"role": "system", "content": system})
        return "/v1/messages" if self.route == "messages" else "/v1/chat/completions", body


def draw_world(dice: random.Random) -> World:
    workflow, side_workflow = dice.sample(WORKFLOWS, 2)
    return World(
        dice=dice,
        workflow=workflow,
        side_workflow=side_workflow,
        tenants=dice.sample(TENANTS, dice.randint(3, 8)),
        rate=dice.uniform(8, 11),
        drift=dice.uniform(-0.15, 0.15),
        ttft_s=dice.uniform(0.2, 0.4),
        ttft_spread=dice.uniform(0.3, 0.7),
        tpot_s=dice.uniform(0.018, 0.028),
        input_tokens=dice.randint(300, 900),
        output_tokens=dice.randint(15, 21),
        spread=dice.uniform(0.25, 0.6),
        stream_share=dice.choice([1, 1, 0.8]),
        route=dice.choice(["chat", "chat", "messages"]),
        side_share=dice.choice([0, 0.15]),
        error_share=dice.choice([0, 0.01]),
        is_priced=dice.random() < 0.7,
    )


def vary(world: World) -> None:
    """Gives a healthy world the features that the faults' worlds have, and some rough edges."""
    dice = world.dice
    if dice.random() < 0.35:
        world.use_engine()
    world.spread = dice.uniform(0.3, 0.9)
    world.drift = dice.uniform(-0.3, 0.3)
    world.stream_share = dice.choice([1, 1, 0.7, 0])
    world.side_share = dice.choice([0, 0.15, 0.4])
    world.error_share = dice.choice([0, 0.01, 0.02])
    world.system_tokens = dice.choice([0, 600, 2000])
    world.repeat_share = dice.choice([0, 0, 0.3, 0.6])
    world.hard_share = 0 if world.is_engine else dice.choice([0, 0.1, 0.3])
    world.concurrency = dice.choice([None, int(3 * world.in_flight) + 2])
    world.budget = dice.choice([{}, {"max_ttft_ms": 3000, "max_total_ms": 20000}])
    if dice.random() < 0.25:
        world.tool_s, world.rate = 0.25, world.rate / 2
