"""A job: long work that pacer keeps on disk and runs in the background."""

import json
import time
from collections.abc import Callable, Iterator
from typing import Any, NotRequired, TypedDict
from urllib.parse import quote

from .http import Headers, Http, PacerError

POLL_S = 0.25
PATIENCE_S = 60.0


class JobState(TypedDict):
    """The members that most callers need; the manual lists the rest."""

    id: str
    state: str
    done: int
    failed: int
    total: int
    eta_s: float | None
    cost_usd: float | None
    waiting_on: str | None
    error: dict[str, str] | None
    approval: dict[str, Any] | None
    summary: dict[str, Any] | None
    events_url: str


class JobResult(TypedDict):
    index: int
    custom_id: str | None
    status: int
    body: Any
    degraded: NotRequired[list[str]]


Progress = Callable[[JobState], object]


class Job:
    def __init__(self, http: Http, state: JobState, who: Headers) -> None:
        self.id, self.state = state["id"], state
        self._http, self._who = http, who
        self._path = f"/pacer/jobs/{quote(self.id, safe='')}"

    def _ask(self, method: str, what: str, body: Any = None) -> JobState:
        state: JobState = self._http.ask(method, self._path + what, body, self._who)
        self.state = state
        return state

    def refresh(self) -> JobState:
        return self._ask("GET", "")

    def cancel(self) -> JobState:
        return self._ask("POST", "/cancel")

    def resume(self) -> JobState:
        """Lets a paused job go on. It needs an admin's key."""
        return self._ask("POST", "/resume")

    def approve(self, reason: str | None = None) -> JobState:
        return self._ask("POST", "/approve", {"reason": reason} if reason else {})

    def reject(self, reason: str | None = None) -> JobState:
        return self._ask("POST", "/reject", {"reason": reason} if reason else {})

    def results(self) -> Iterator[JobResult]:
        """Those there are so far, in order."""
        return map(json.loads, self._http.lines(f"{self._path}/results", self._who))

    def wait(self, on_progress: Progress | None = None, timeout: float | None = None) -> JobState:
        """Until it has ended, is paused or awaits approval. It outlasts a gateway's restart."""
        watch = Watch(self, on_progress, timeout)
        while not watch.has_stopped(watch.look()):
            time.sleep(POLL_S)
        return self.state


class Watch:
    """One wait for a job. Only `look` blocks."""

    def __init__(self, job: Job, on_progress: Progress | None, timeout: float | None) -> None:
        self._job, self._on_progress, self._timeout = job, on_progress, timeout
        self._began = self._answered_at = time.monotonic()
        self._told: tuple[str, int, str | None] | None = None

    def look(self) -> JobState:
        try:
            self._job.refresh()
            self._answered_at = time.monotonic()
        except PacerError as error:
            may_pass = error.status is None or error.status >= 500
            if not may_pass or time.monotonic() - self._answered_at > PATIENCE_S:
                raise
        return self._job.state

    def has_stopped(self, state: JobState) -> bool:
        news = state["state"], state["done"], state["waiting_on"]
        if self._on_progress and self._told != news:
            self._told = news
            self._on_progress(state)
        if state["state"] not in ("queued", "running"):
            return True
        if self._timeout is not None and time.monotonic() - self._began > self._timeout:
            raise TimeoutError(f"job {state['id']} is still {state['state']}")
        return False
