"""Users who each keep a connection, and do one thing after another on it."""

import itertools
import json
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPException

from benchmarks.common.process import Json, Spoiled, wait_until
from benchmarks.common.server import Client

USERS = 16
CHAT = "/v1/chat/completions"
PAGES = ["/metrics", "/pacer/report", "/pacer/traces", "/pacer/limits", "/pacer/alerts", "/"]
HISTORY = [{"role": role, "content": "word " * 90} for role in ["user", "assistant"] * 8]
numbers = itertools.count()


@dataclass
class Record:
    ended_at: dict[str, float] = field(default_factory=dict)  # by each call's x-request-id
    dropped: list[str] = field(default_factory=list)  # what went wrong with no fault to blame
    faulted: list[str] = field(default_factory=list)  # calls that a fault ended with an error


class User:
    def __init__(self, port: int, seed: int, record: Record) -> None:
        self.client, self.random, self.record = Client(port), random.Random(seed), record
        self.who = {"x_pacer_tenant": f"tenant-{seed % 5}", "x_pacer_user": f"user-{seed}"}

    def body(self, workflow: str, earlier: list[Json]) -> Json:
        turn = {"role": "user", "content": f"Question {self.random.randrange(20)}"}
        return {"model": workflow, "messages": [*earlier, turn], "max_tokens": 200}

    def call(self, workflow: str, path: str = CHAT, **headers: str) -> None:
        name, streams = f"call-{next(numbers)}", self.random.random() < 0.6
        body = self.body(workflow, HISTORY if workflow == "packed" else []) | {"stream": streams}
        response = self.client.begin("POST", path, body, x_request_id=name, **self.who, **headers)
        reply = response.read()
        self.record.ended_at[name] = time.monotonic()
        endings = (b"data: [DONE]", b"message_stop") if streams else (b'"stop"', b'"end_turn"')
        if response.status == 200 and any(ending in reply for ending in endings):
            return
        if workflow not in ("shaky", "lone") or b'"error"' not in reply:
            raise Spoiled(f"{workflow} got {response.status}: {reply[-300:]!r}")
        self.record.faulted.append(name)

    def leave(self) -> None:
        """Hangs up before the answer, or in the middle of it."""
        name, body = f"call-{next(numbers)}", self.body("plain", []) | {"stream": True}
        self.client.put("POST", CHAT, body, {"x-request-id": name})
        if self.random.random() < 0.5:
            self.client.getresponse().read(10)
        self.client.close()
        self.record.ended_at[name] = time.monotonic()

    def run(self) -> None:
        run = f"run-{next(numbers)}"
        self.call("agent", x_pacer_run=run)
        span = {"kind": "tool", "duration_ms": 5}
        self.client.ask("POST", f"/pacer/runs/{run}/spans", span, **self.who)
        self.call("agent", x_pacer_run=run)
        self.client.ask("POST", f"/pacer/runs/{run}/finish", {"success": True}, **self.who)

    def job(self) -> None:
        batch = {"requests": [self.body("bulk", [])] * 3}
        path = f"/pacer/jobs/{json.loads(self.client.ask('POST', '/pacer/jobs', batch))['id']}"
        wait_until(lambda: b'"succeeded"' in self.client.ask("GET", path), "a job")
        if self.client.ask("GET", f"{path}/results").count(b'"status":200') != 3:
            raise Spoiled("a job's item failed")

    def memo(self) -> None:
        path = f"/pacer/memo/{next(numbers)}?workflow=cached"
        self.client.ask("PUT", path, b"plan" * 500, **self.who)

    def act(self) -> None:
        acts: list[tuple[int, Callable[[], object]]] = [
            (20, lambda: self.call("plain")),
            (5, lambda: self.call("plain", "/v1/messages", x_pacer_status="1")),
            (5, lambda: self.call("plain", idempotency_key=f"key-{next(numbers)}")),
            (15, lambda: self.call("shaky")),
            (15, lambda: self.call("cached")),
            (
                15,
                lambda: self.call(self.random.choice(["translated", "packed", "checked", "lone"])),
            ),
            (10, self.leave),
            (5, self.run),
            (2, self.job),
            (3, self.memo),
            (2, lambda: self.client.ask("GET", "/v1/models")),
            (3, lambda: self.client.ask("GET", self.random.choice(PAGES))),
        ]
        weights, choices = zip(*acts, strict=True)
        self.random.choices(choices, weights)[0]()

    def keep_busy(self, rate: float, over: threading.Event) -> None:
        due = time.monotonic()
        with closing(self.client):
            while not over.wait(max(due - time.monotonic(), 0)):
                due = max(due, time.monotonic() - 1) + self.random.expovariate(rate)
                try:
                    self.act()
                except (OSError, HTTPException, Spoiled) as error:
                    self.record.dropped.append(repr(error))
                    self.client.close()


@contextmanager
def traffic(port: int, rate: float) -> Iterator[Record]:
    record, over = Record(), threading.Event()
    users = [User(port, seed, record) for seed in range(USERS)]
    with ThreadPoolExecutor(USERS) as pool:
        busy = [pool.submit(user.keep_busy, rate / USERS, over) for user in users]
        try:
            yield record
        finally:
            over.set()
        for each in busy:
            each.result()
