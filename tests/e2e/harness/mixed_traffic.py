"""Seeded traffic that uses many features at once, and a provider that fails it at random.

Each answer says whom it was made for, by which model, and for which request. A seed fixes the
calls, the faults and the reloads; the order in which threads meet is left to chance.
"""

import collections
import itertools
import json
import random
import threading
import time
from dataclasses import dataclass

from .dialects import UPSTREAM_KEY, answer, error_body, usage_of
from .failover import text_of
from .jobs import bearer, key
from .upstream import close, pause, reset, stream, whole

PRICES = {"big": {"input": 20, "output": 100}, "small": {"input": 2, "output": 10}}
INPUT_TOKENS, SHORT, LONG, CAP = 5, 10, 90, 100  # a long answer of the big model costs $0.0091
TENANT_USD, USER_USD, RUN_USD, CALL_USD, RUN_CALLS = 0.08, 0.05, 0.025, 0.014, 4
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
CACHE = {"ttl": "1h", "scope": "user"}
WORKFLOWS = {
    "cached": {"models": ["big", "small"], "cache": CACHE},
    "checked": {"models": ["small", "big"], "cache": CACHE, "accept": {"json": True}},
    "hedged": {"models": ["big", "small"], "cache": CACHE, "backup_after_ms": 30},
    "both": {"models": ["big", "small"], "accept": {"json": True}, "backup_after_ms": 30},
    "capped": {"models": ["big", "small"], "cache": CACHE, "max_cost_usd": CALL_USD},
    "agent": {
        "models": ["big", "small"],
        "cache": CACHE,
        "run": {"max_calls": RUN_CALLS, "max_cost_usd": RUN_USD},
    },
}
JOB_WORKFLOWS = ("cached", "checked", "hedged", "both")
PASSING_FAULTS = [(500, "server_error"), (503, "server_error"), "reset", "broken", "no_usage"]
# pacer avoids a model for a while after these, and hedges nothing into it.
LASTING_FAULTS = [
    *[(401, "invalid_api_key"), (404, "model_not_found")],
    *[(429, "rate_limit_exceeded"), (429, "insufficient_quota")],
]
FAULTS_FOR_ONE_QUESTION = 3  # fewer than make a job's item the suspect


def configure(servers, limited, chance):
    """One of the configurations that reloads go between. `limited` tenants have spend limits."""
    tight = {"usd_per_month": TENANT_USD, "per_user": {"usd_per_month": USER_USD}}
    usual = {"max_output_tokens": CAP, "max_retries": chance.randint(0, 2)}
    breaker = {"failures": chance.choice([3, 1000]), "cooldown": "100ms"}
    urls = {name: [each.url for each in replicas] for name, replicas in servers.items()}
    return {
        "upstreams": {
            name: {
                "url": chance.sample(each, len(each)),
                "api_key": UPSTREAM_KEY,
                "breaker": breaker,
            }
            for name, each in urls.items()
        },
        "models": {name: {"upstream": name, "price": price} for name, price in PRICES.items()},
        "workflows": {name: usual | workflow for name, workflow in WORKFLOWS.items()},
        "tiers": {"default": {}, "tight": tight},
        "tenants": {name: {"tier": "tight"} for name in limited},
        "keys": [key("app", admin=True), key("batch")],
        "retry_budget": {"share": "100%"},
    }


def request(workflow, tenant, user, question, **members):
    """The provider sees `metadata`, which does not keep cache entries apart."""
    return {
        "model": workflow,
        "messages": [{"role": "user", "content": question}],
        "metadata": {"tenant": tenant, "user": user, "workflow": workflow},
    } | members


@dataclass
class Made:
    """An answer that the provider has sent whole."""

    tenant: str
    model: str
    tokens: int
    is_cut: bool
    has_usage: bool


class Provider:
    def __init__(self, seed):
        self.made, self.faults = {}, []
        self._seed, self._serials, self._lock = seed, itertools.count(), threading.Lock()
        self._asked, self._faults = collections.Counter(), collections.Counter()

    def _choose_fault(self, subject):
        """With the source of the request's other chances."""
        with self._lock:
            self._asked[subject] += 1
            chance = random.Random(f"{self._seed} {subject} {self._asked[subject]}")
            is_spared = not self.faults or self._faults[subject] >= FAULTS_FOR_ONE_QUESTION
            fault = None if is_spared or chance.random() > 0.3 else chance.choice(self.faults)
            self._faults[subject] += fault is not None
            return fault, chance

    def __call__(self, received):
        body = received.json
        facts = body["metadata"] | {"question": body["messages"][0]["content"]}
        if "bad" in facts["question"]:
            return whole(error_body("chat", "bad_prompt", "no"), 400)
        fault, chance = self._choose_fault((*facts.values(), len(body["messages"])))
        if isinstance(fault, tuple):
            return whole(error_body("chat", fault[1], "no"), fault[0])
        if fault == "reset":
            return [reset]
        serial, model = next(self._serials), body["model"]
        is_burst = facts["question"].startswith("long")
        wanted = SHORT if facts["workflow"] == "cached" and not is_burst else LONG
        tokens = min(wanted, body.get("max_tokens") or body["max_completion_tokens"])
        text = json.dumps(facts | {"serial": serial})
        text = "Sure! " + text if model == "small" and chance.random() < 0.4 else text
        usage = None if fault == "no_usage" else usage_of("chat", INPUT_TOKENS, tokens)
        reply = answer("chat", [text[:20], text[20:]], usage, tool="tools" in body)
        streams = body.get("stream")
        if fault == "broken":
            return stream(*reply.opening, reply.content[0], end=close) if streams else [close]
        data = b"".join(reply.events) if streams else json.dumps(reply.body).encode()
        data = data.replace(b"call_1", b"call_%012d" % serial)
        data = data.replace(b'"stop"', b'"length"') if tokens < wanted else data
        self.made[serial] = Made(facts["tenant"], model, tokens, tokens < wanted, usage is not None)
        wait = pause(0.15 if model == "big" and (is_burst or chance.random() < 0.3) else 0.01)
        return [wait, *(stream(data) if streams else whole(data))]


@dataclass
class Received:
    """A whole answer, as a caller or a job's result has it."""

    asked: dict
    text: str
    marks: list
    cache: str | None = None
    idempotency_key: str | None = None
    run: str | None = None

    @property
    def facts(self):
        return json.loads(self.text.removeprefix("Sure! "))


def said_in(body):
    message = body["choices"][0]["message"]
    return message["content"] or message["tool_calls"][0]["function"]["arguments"]


class Callers:
    """Each public method is one caller's business, and may run beside the others."""

    def __init__(self, gateway):
        self.gateway, self.received, self.errors = gateway, [], collections.Counter()

    def _call(self, body, idempotency_key=None, run=None, loop=None, patience=None):
        who = body["metadata"]
        headers = bearer("app") | {"x-pacer-tenant": who["tenant"], "x-pacer-user": who["user"]}
        headers |= {"idempotency-key": idempotency_key, "x-pacer-run": run}
        try:
            with self.gateway.send(body=body, headers=headers) as connection:
                if patience is not None:
                    return time.sleep(patience)
                response = connection.response().read()
        except (OSError, EOFError, ValueError):  # a restart has closed the connection
            return time.sleep(0.1)
        if response.cut:
            return None
        if response.status != 200:
            return self.errors.update([response.json["error"]["code"]])
        if body.get("stream") and response.events[-1][1] != "[DONE]":
            return self.errors.update(["in_stream"])
        text = text_of(response) if body.get("stream") else said_in(response.json)
        marks = [*filter(None, response.headers.get("x-pacer-degraded", "").split(","))]
        cache = response.headers.get("x-pacer-cache")
        self.received.append(Received(body, text, marks, cache, idempotency_key, run or loop))
        return response

    def ask(self, chance, tenant):
        workflow, user = chance.choice([*WORKFLOWS, "both", "both"]), chance.choice("uv")
        body = request(workflow, tenant, user, f"q{chance.randrange(4)}")
        patience = chance.random() * 0.05 if chance.random() < 0.1 else None
        self._call(body | {"stream": chance.random() < 0.5}, patience=patience)

    def ask_at_length(self, tenant, number):
        """In a workflow whose answers have been short."""
        self._call(request("cached", tenant, "uvw"[number % 3], f"long{number}"))

    def ask_once(self, chance, tenant):
        """Tenants use the same few keys, before and after restarts."""
        number = chance.randrange(6)
        workflow = list(WORKFLOWS)[number]
        body = request(workflow, tenant, "u", f"once{number}", stream=number % 2 == 0)
        self._call(body, idempotency_key=f"k{number}")

    def ask_in_run(self, chance, tenant):
        """Calls share a few runs, and their questions with callers that are in none."""
        body = request("agent", tenant, chance.choice("uv"), f"q{chance.randrange(6)}")
        self._call(body, run=f"r{chance.randrange(3)}")

    def loop(self, chance, tenant):
        """An agent that names no run, and never stops by itself."""
        name = f"loop{chance.getrandbits(48)}"
        body = request("agent", tenant, "u", name, tools=TOOLS)
        process = self.gateway.process
        for turn in range(2 * RUN_CALLS):
            response = self._call(body, loop=name if self.gateway.process is process else None)
            if response:
                message = response.json["choices"][0]["message"]
                result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"]}
                turns = [*body["messages"], message, result | {"content": f"result {turn}"}]
                body = body | {"messages": turns}
