"""The same as Pacer and Job, for asyncio. Each request runs in a thread."""

import asyncio
from asyncio import to_thread
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from itertools import islice
from typing import Any, cast

from .client import MISSING, Base, Value
from .jobs import POLL_S, Job, JobResult, JobState, Progress, Watch
from .runs import Run

RESULTS_AT_ONCE = 64


class AsyncJob:
    def __init__(self, job: Job) -> None:
        self.id, self._job = job.id, job

    @property
    def state(self) -> JobState:
        return self._job.state

    async def refresh(self) -> JobState:
        return await to_thread(self._job.refresh)

    async def cancel(self) -> JobState:
        return await to_thread(self._job.cancel)

    async def resume(self) -> JobState:
        return await to_thread(self._job.resume)

    async def approve(self, reason: str | None = None) -> JobState:
        return await to_thread(self._job.approve, reason)

    async def reject(self, reason: str | None = None) -> JobState:
        return await to_thread(self._job.reject, reason)

    async def results(self) -> AsyncIterator[JobResult]:
        results = self._job.results()
        while some := await to_thread(lambda: list(islice(results, RESULTS_AT_ONCE))):
            for result in some:
                yield result

    async def wait(
        self, on_progress: Progress | None = None, timeout: float | None = None
    ) -> JobState:
        watch = Watch(self._job, on_progress, timeout)
        while not watch.has_stopped(await to_thread(watch.look)):
            await asyncio.sleep(POLL_S)
        return self.state


class AsyncPacer(Base):
    async def events_url(self, run: Run) -> str:
        return await to_thread(self._events_url, run)

    async def memo(self, run: Run, key: str, compute: Callable[[], Awaitable[Value]]) -> Value:
        found = await to_thread(self._recall, run, key)
        return self._remember(run, key, await compute()) if found is MISSING else cast(Value, found)

    async def submit(
        self,
        workflow: str,
        requests: Iterable[Mapping[str, Any]],
        *,
        parallel: int | None = None,
        run: Run | None = None,
        tenant: str | None = None,
        idempotency_key: str | None = None,
    ) -> AsyncJob:
        given = workflow, requests, parallel, run, tenant, idempotency_key
        return AsyncJob(await to_thread(self._submit, *given))

    async def resubmit(self, error: Exception) -> AsyncJob:
        return AsyncJob(await to_thread(self._resubmit, error))

    async def job(self, id: str, *, tenant: str | None = None) -> AsyncJob:
        return AsyncJob(await to_thread(self._job, id, tenant))

    async def flush(self, timeout: float = 5.0) -> bool:
        return await to_thread(self._reporter.flush, timeout)
