"""One streamed chat call, timed by the client. Each runs on a thread of its own."""

import json
import socket
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPResponse

from benchmarks.common.llama import MODEL
from benchmarks.common.process import Json

PATIENCE_S = 900


@dataclass
class Call:
    prompt: str
    tokens: int
    headers: dict[str, str] = field(default_factory=dict)
    due_at: float = 0  # times count from here, so a late start is not hidden
    token_times: list[float] = field(default_factory=list)
    ended_at: float | None = None
    text: str = ""
    usage: Json = field(default_factory=dict)
    finish: str | None = None
    done: bool = False
    problem: str | None = None
    connection: HTTPConnection | None = None
    cancelled: bool = False

    def body(self) -> Json:
        return {
            "model": MODEL,
            "messages": [{"role": "user", "content": self.prompt}],
            "max_tokens": self.tokens,
            "ignore_eos": True,  # which Ollama ignores
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
        }

    def send(self, port: int) -> "Call":
        if self.cancelled:
            return self
        self.due_at = self.due_at or time.monotonic()
        self.connection = HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)
        headers = {"content-type": "application/json"} | self.headers
        try:
            with closing(self.connection):
                self.connection.request(
                    "POST", "/v1/chat/completions", json.dumps(self.body()), headers
                )
                if not self.cancelled:
                    self.read(self.connection.getresponse())
        except (OSError, HTTPException, ValueError) as error:
            self.problem = repr(error)
        self.ended_at = time.monotonic()
        return self

    def read(self, response: HTTPResponse) -> None:
        if response.status != 200:
            self.problem = f"status {response.status}: {response.read(300)!r}"
            return
        for line in response:
            if line.startswith(b"data: [DONE]"):
                self.done = True
            elif line.startswith(b"data: "):
                self.take(json.loads(line[6:]))

    def take(self, event: Json) -> None:
        if "error" in event:
            self.problem = json.dumps(event["error"])
        self.usage = event.get("usage") or self.usage
        for choice in event.get("choices") or []:
            if content := choice["delta"].get("content"):
                self.token_times.append(time.monotonic())
                self.text += content
            if choice.get("finish_reason"):
                self.problem = "it finished twice" if self.finish else self.problem
                self.finish = choice["finish_reason"]

    def cancel(self) -> None:
        self.cancelled = True
        with suppress(OSError, AttributeError):  # it has ended, or not begun
            self.connection.sock.shutdown(socket.SHUT_RDWR)  # type: ignore[union-attr]

    @property
    def ttft_ms(self) -> float:
        return (self.token_times[0] - self.due_at) * 1000

    @property
    def tpot_ms(self) -> float:
        gaps = max(self.usage.get("completion_tokens", len(self.token_times)) - 1, 1)
        return float((self.token_times[-1] - self.token_times[0]) * 1000 / gaps)

    @property
    def flaw(self) -> str | None:
        """Why the answer is not whole. It must reach its cap, unless the model ended it."""
        counted, events = self.usage.get("completion_tokens", 0), len(self.token_times)
        if self.problem or not self.done:
            return self.problem or "the stream did not end"
        is_full = self.finish == "length" and counted == self.tokens
        if not is_full and not (self.finish == "stop" and 0 < counted <= self.tokens):
            return f"it finished with {self.finish} after {counted} of {self.tokens} tokens"
        # A repeat or a gap that the usage hides. A character may take a few tokens, in one event.
        if not max(0.95 * counted - 2, 1) <= events <= counted:
            return f"{events} events came for {counted} tokens"
        return None
