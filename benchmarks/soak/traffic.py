"""Users who each keep a connection, and do one thing after another on it."""

import itertools
import json
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPException

from benchmarks.common.process import Json, Spoiled, wait_until
from benchmarks.common.server import Client

from .clouds import JSON
from .stage import HOSTED

USERS = 16
CHAT = "/v1/chat/completions"
APIS = [CHAT, "/v1/messages", "/v1/responses"]
ENDINGS = {  # of a whole answer, by whether it streams
    True: (b"data: [DONE]", b"message_stop", b"response.completed"),
    False: (b'"stop"', b'"length"', b'"end_turn"', b'"completed"'),
}
READ_OUT = "report traces limits alerts experiments usage?by=day,model keys tenants audit"
READ_OUT += " traces?view=feature traces?format=csv"
PAGES = ["/", "/metrics", *(f"/pacer/{page}" for page in READ_OUT.split())]
FORM = b'--edge\r\nContent-Disposition: form-data; name="%s"; filename="a"\r\n\r\n%s\r\n'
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

    def ask(self, method: str, path: str, body: Json | bytes | None = None, **headers: str) -> Json:
        return dict(json.loads(self.client.ask(method, path, body, **headers)))

    def call(self, workflow: str, path: str = CHAT, **headers: str) -> str:
        """Gives pacer's id of the call."""
        name, streams = f"call-{next(numbers)}", self.random.random() < 0.6
        body = self.body(workflow, HISTORY if workflow == "packed" else []) | {"stream": streams}
        if path == "/v1/responses":
            body = {"model": workflow, "input": body["messages"], "stream": streams}
        response = self.client.begin("POST", path, body, x_request_id=name, **self.who | headers)
        reply = response.read()
        self.record.ended_at[name] = time.monotonic()
        if response.status != 200 or not any(ending in reply for ending in ENDINGS[streams]):
            if workflow not in ("shaky", "lone") or b'"error"' not in reply:
                raise Spoiled(f"{workflow} got {response.status} at {path}: {reply[-300:]!r}")
            self.record.faulted.append(name)
        return response.headers["x-pacer-request-id"]

    def preempt(self) -> None:
        """Fills the small engine with background work, and then needs all of it."""
        with ExitStack() as stack:
            clients = [stack.enter_context(closing(Client(self.client.port))) for _ in range(4)]
            for client, workflow in zip(clients, 2 * ["patient"] + 2 * ["urgent"], strict=True):
                tokens = 100 if workflow == "patient" else 30
                body = self.body(workflow, []) | {"stream": True, "max_tokens": tokens}
                client.put("POST", CHAT, body, {})
                time.sleep(0.1 if workflow == "patient" else 0)
            replies = [client.getresponse().read() for client in clients]
        for reply in replies[:2]:
            if not reply.endswith(b"data: [DONE]\n\n"):
                raise Spoiled(f"background work got {reply[-300:]!r}")

    def canary(self) -> None:
        request_id = self.call("canary", x_pacer_user=f"tried-{self.random.randrange(200)}")
        feedback = {"request_id": request_id, "correct": True}
        self.client.ask("POST", "/pacer/feedback", feedback, **self.who)

    def sign_up(self) -> None:
        """The life of a stored key."""
        tenant = f"customer-{self.random.randrange(20)}"
        self.ask("PUT", f"/pacer/tenants/{tenant}", {"tier": "free"})
        made = self.ask("POST", "/pacer/keys", {"name": "app", "tenant": tenant})
        path = f"/pacer/keys/{made['id']}"
        for key in made, self.ask("POST", f"{path}/rotate", {}):
            self.call("plain", authorization=f"Bearer {key['key']}", x_pacer_tenant=tenant)
        self.ask("GET", "/pacer/usage", authorization=f"Bearer {key['key']}")
        self.ask("DELETE", path)
        refusal = self.client.begin("GET", "/v1/models", None, authorization=f"Bearer {key['key']}")
        if refusal.read() and refusal.status != 401:
            raise Spoiled(f"a revoked key got {refusal.status}")

    def leave(self) -> None:
        """Hangs up before the answer, or in the middle of it."""
        name, body = f"call-{next(numbers)}", self.body("plain", []) | {"stream": True}
        self.client.put("POST", CHAT, body, {"x-request-id": name})
        if self.random.random() < 0.5:
            self.client.getresponse().read(10)
        self.client.close()
        self.record.ended_at[name] = time.monotonic()

    def run(self) -> None:
        run, trace = f"run-{next(numbers)}", os.urandom(16).hex()
        self.call("agent", x_pacer_run=run, traceparent=f"00-{trace}-{16 * '1'}-01")
        span = {"kind": "tool", "duration_ms": 5}
        self.client.ask("POST", f"/pacer/runs/{run}/spans", span, **self.who)
        self.export_span(trace)
        self.call("agent", x_pacer_run=run)
        self.client.ask("POST", f"/pacer/runs/{run}/finish", {"success": True}, **self.who)

    def export_span(self, trace: str) -> None:
        now, tool = time.time_ns(), {"key": "gen_ai.tool.name", "value": {"stringValue": "look"}}
        span = {"traceId": trace, "spanId": 16 * "2", "name": "look", "attributes": [tool]}
        times = {"startTimeUnixNano": str(now - 10**6), "endTimeUnixNano": str(now)}
        body = {"resourceSpans": [{"scopeSpans": [{"spans": [span | times]}]}]}
        self.ask("POST", "/pacer/otlp/v1/traces", body, content_type=JSON, **self.who)

    def batch(self) -> None:
        line = {"method": "POST", "url": CHAT, "body": self.body("bulk", [])}
        lines = "".join(json.dumps(line | {"custom_id": name}) + "\n" for name in "abc")
        form = FORM % (b"purpose", b"batch") + FORM % (b"file", lines.encode()) + b"--edge--\r\n"
        kind = "multipart/form-data; boundary=edge"
        file = self.ask("POST", "/v1/files", form, content_type=kind, x_pacer_workflow="bulk")["id"]
        order = {"input_file_id": file, "endpoint": CHAT, "completion_window": "24h"}
        path = f"/v1/batches/{self.ask('POST', '/v1/batches', order)['id']}"
        wait_until(lambda: self.ask("GET", path)["status"] == "completed", "a batch")
        output = self.client.ask(
            "GET", f"/v1/files/{self.ask('GET', path)['output_file_id']}/content"
        )
        if output.count(b'"status_code":200') != 3:
            raise Spoiled("a batch's line failed")
        self.ask("DELETE", f"/v1/files/{file}")

    def job(self) -> None:
        batch = {"requests": [self.body("bulk", [])] * 3}
        path = f"/pacer/jobs/{self.ask('POST', '/pacer/jobs', batch)['id']}"
        wait_until(lambda: b'"succeeded"' in self.client.ask("GET", path), "a job")
        if self.client.ask("GET", f"{path}/results").count(b'"status":200') != 3:
            raise Spoiled("a job's item failed")

    def memo(self) -> None:
        path = f"/pacer/memo/{next(numbers)}?workflow=cached"
        response = self.client.begin("PUT", path, b"plan" * 500, **self.who)
        reply = response.read()
        if response.status >= 300 and response.status != 503:  # as while Valkey is down
            raise Spoiled(f"a memo got {response.status}: {reply[:300]!r}")

    def act(self) -> None:
        acts: list[tuple[int, Callable[[], object]]] = [
            (20, lambda: self.call("plain")),
            (5, lambda: self.call("plain", "/v1/messages", x_pacer_status="1")),
            (5, lambda: self.call("plain", idempotency_key=f"key-{next(numbers)}")),
            (15, lambda: self.call("shaky")),
            (15, lambda: self.call("cached")),
            (12, lambda: self.call(self.random.choice(["packed", "checked", "lone"]))),
            (20, lambda: self.call(self.random.choice([*HOSTED]), self.random.choice(APIS))),
            (5, lambda: self.call("shadow", x_pacer_user=f"tried-{self.random.randrange(200)}")),
            (5, self.canary),
            (1, self.preempt),
            (2, self.sign_up),
            (1, self.batch),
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
