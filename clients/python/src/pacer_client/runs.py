"""A run: all the calls, and the application's own work, that serve one user action."""

import asyncio
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Self
from urllib.parse import quote

from .http import Headers, identity
from .reporter import Reporter

SpanKind = Literal["queue", "retrieval", "tool", "validation", "persistence", "other"]
Level = Literal["low", "medium", "high"]
ELAPSED_MAX_MS = 86_400_000


def ms_since(start: float) -> float:
    return round((time.monotonic() - start) * 1000, 3)


@dataclass
class Span:
    """Set these inside the block. An exception sets `status` by itself."""

    status: Literal["ok", "cancelled", "error", "timeout"] = "ok"
    cost_usd: float | None = None


class Run:
    """Nothing here waits for pacer, so it serves threads and coroutines alike.

    As a context manager it finishes itself: as a success unless an exception leaves the block.
    """

    def __init__(self, reporter: Reporter, id: str | None, who: Headers) -> None:
        self.id = id or str(uuid.uuid4())
        self.who = who
        self.path = f"/pacer/runs/{quote(self.id, safe='')}"
        self._reporter = reporter
        self._started = self._idle_since = time.monotonic()
        self._lock = threading.Lock()
        self._open_calls = 0
        self._first_visible_ms: float | None = None
        self._is_finished = False

    @contextmanager
    def call(
        self,
        *,
        workflow: str | None = None,
        risk: Level | None = None,
        difficulty: Level | None = None,
        status: bool = False,
        elapsed: bool = True,
    ) -> Iterator[dict[str, str]]:
        """Gives the `extra_headers` of one call. Read a stream to its end inside the block.

        With `elapsed`, the time since the run began, or since its last call ended, counts against
        this call's budget. `status` asks for status events: see `on_status`.
        """
        own = identity(run=self.id, workflow=workflow, risk=risk, difficulty=difficulty)
        headers = {**self.who, **own, **identity(status="1" if status else None)}
        with self._lock:
            if elapsed and not self._open_calls:
                headers["x-pacer-elapsed-ms"] = str(min(ms_since(self._idle_since), ELAPSED_MAX_MS))
            self._open_calls += 1
        try:
            yield headers
        finally:
            with self._lock:
                self._open_calls -= 1
                self._idle_since = time.monotonic()

    @contextmanager
    def span(self, name: str, kind: SpanKind = "other") -> Iterator[Span]:
        """Times the block. For a tool, `name` is its name in the request."""
        span, start, started = Span(), time.time() * 1000, time.monotonic()
        try:
            yield span
        except BaseException as error:
            span.status = "cancelled" if isinstance(error, asyncio.CancelledError) else "error"
            raise
        finally:
            timing = {"name": name, "kind": kind, "start": start, "duration_ms": ms_since(started)}
            self._report("spans", **timing, status=span.status, cost_usd=span.cost_usd)

    def status(self, message: str) -> None:
        """Tells those who listen at the run's `events_url`."""
        self._report("status", message=message)

    def mark_visible(self) -> None:
        """Call it when the user sees something. Only the first time counts."""
        if self._first_visible_ms is None:
            self._first_visible_ms = ms_since(self._started)

    def finish(self, success: bool = True) -> None:
        """Only the first time counts."""
        if not self._is_finished:
            self._is_finished = True
            seen, whole = self._first_visible_ms, ms_since(self._started)
            self._report("finish", success=success, first_visible_ms=seen, end_to_end_ms=whole)

    def _report(self, what: str, **members: Any) -> None:
        self._reporter.send("POST", f"{self.path}/{what}", members, self.who)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.finish(success=failure is None)
