import json
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from ssl import SSLContext
from typing import Any, TypeVar, cast
from urllib.parse import quote

from .http import Headers, Http, PacerError, identity
from .jobs import Job
from .reporter import Reporter
from .runs import Run

Value = TypeVar("Value")
MISSING: Any = object()
SUBMIT_TRIES = 3
RESENT = ("x-pacer-", "authorization", "x-api-key", "anthropic-", "openai-beta", "idempotency-key")


class Base:
    """What never waits for pacer, and so is the same with and without asyncio."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:4100",
        *,
        api_key: str | None = None,
        tenant: str | None = None,
        timeout: float = 30.0,
        memo_timeout: float = 0.25,
        ssl_context: SSLContext | None = None,
    ) -> None:
        key = {"authorization": f"Bearer {api_key}"} if api_key else {}
        self._http = Http(url, key, timeout, ssl_context)
        self._reporter = Reporter(self._http)
        self._tenant, self._memo_timeout = tenant, memo_timeout

    @property
    def dropped(self) -> int:
        """How many reports did not reach pacer."""
        return self._reporter.dropped

    def run(
        self,
        workflow: str,
        *,
        id: str | None = None,
        tenant: str | None = None,
        tier: str | None = None,
        user: str | None = None,
        role: str | None = None,
    ) -> Run:
        """Starts the run's clock: call it when the user acts."""
        who = self._who(tenant) | identity(workflow=workflow, tier=tier, user=user, role=role)
        return Run(self._reporter, id, who)

    def feedback(
        self,
        correct: bool | None = None,
        *,
        score: float | None = None,
        run: str | None = None,
        request_id: str | None = None,
        tenant: str | None = None,
    ) -> None:
        subject = {"run": run} if run else {"request_id": request_id}
        verdict = {**subject, "correct": correct, "score": score}
        self._reporter.send("POST", "/pacer/feedback", verdict, self._who(tenant))

    def _who(self, tenant: str | None) -> dict[str, str]:
        return identity(tenant=tenant or self._tenant)

    def _events_url(self, run: Run) -> str:
        return self._http.url + str(self._http.ask("POST", run.path, None, run.who)["events_url"])

    def _recall(self, run: Run, key: str) -> Any:
        try:
            return self._http.ask("GET", memo_path(key), None, run.who, self._memo_timeout)
        except Exception:
            return MISSING

    def _remember(self, run: Run, key: str, value: Value) -> Value:
        self._reporter.send("PUT", memo_path(key), value, run.who)
        return value

    def _job(self, id: str, tenant: str | None) -> Job:
        who = self._who(tenant)
        return Job(
            self._http, self._http.ask("GET", f"/pacer/jobs/{quote(id, safe='')}", None, who), who
        )

    def _create_job(self, path: str, body: bytes, headers: Headers) -> Job:
        """The Idempotency-Key makes it safe to ask again when the answer was lost."""
        headers = {"idempotency-key": str(uuid.uuid4()), **headers}
        for tries in range(1, SUBMIT_TRIES + 1):
            try:
                state = self._http.ask("POST", path, body, headers)
                break
            except PacerError as error:
                if error.status is not None or tries == SUBMIT_TRIES:
                    raise
                time.sleep(0.25 * tries)
        kept = ("x-pacer-tenant", "authorization", "x-api-key")
        return Job(self._http, state, {name: headers[name] for name in kept if name in headers})

    def _submit(
        self,
        workflow: str,
        requests: Iterable[Mapping[str, Any]],
        parallel: int | None,
        run: Run | None,
        tenant: str | None,
        idempotency_key: str | None,
    ) -> Job:
        batch: dict[str, Any] = {"workflow": workflow, "requests": list(requests)}
        batch |= {} if parallel is None else {"parallel": parallel}
        headers = {**run.who, "x-pacer-run": run.id} if run else self._who(tenant)
        headers |= identity(workflow=workflow)
        headers |= {"idempotency-key": idempotency_key} if idempotency_key else {}
        return self._create_job("/pacer/jobs", json.dumps(batch).encode(), headers)

    def _resubmit(self, error: Exception) -> Job:
        body = getattr(error, "body", None)
        cause = body.get("error", body) if isinstance(body, dict) else None
        if not isinstance(cause, dict) or cause.get("code") != "async_required":
            raise error
        request = cast(Any, error).request
        headers = {name: v for name, v in request.headers.items() if name.startswith(RESENT)}
        target = request.url.raw_path.decode()
        path = target[target.rindex("/v1/") :]
        return self._create_job(path, request.content, {**headers, "prefer": "respond-async"})


def memo_path(key: str) -> str:
    """A key that is not valid text is left for pacer to refuse, which makes it a miss."""
    return f"/pacer/memo/{quote(key, safe='', errors='surrogatepass')}"


class Pacer(Base):
    """One gateway. Safe to share among threads. Errors from pacer are PacerError."""

    def events_url(self, run: Run) -> str:
        """A link to the run's status messages, safe to hand to a browser."""
        return self._events_url(run)

    def memo(self, run: Run, key: str, compute: Callable[[], Value]) -> Value:
        """The JSON value that pacer keeps under `key`, else `compute()`, which it then keeps.

        It waits for pacer for `memo_timeout` at most, and takes any failure for a miss.
        """
        found = self._recall(run, key)
        return self._remember(run, key, compute()) if found is MISSING else cast(Value, found)

    def submit(
        self,
        workflow: str,
        requests: Iterable[Mapping[str, Any]],
        *,
        parallel: int | None = None,
        run: Run | None = None,
        tenant: str | None = None,
        idempotency_key: str | None = None,
    ) -> Job:
        """Each request is `{custom_id, url, body}`, or a bare chat body."""
        return self._submit(workflow, requests, parallel, run, tenant, idempotency_key)

    def resubmit(self, error: Exception) -> Job:
        """Makes a job of the SDK's call that got `async_required`. Raises any other error again."""
        return self._resubmit(error)

    def job(self, id: str, *, tenant: str | None = None) -> Job:
        return self._job(id, tenant)

    def flush(self, timeout: float = 5.0) -> bool:
        """Waits until every report has been sent or dropped. False if the time ran out."""
        return self._reporter.flush(timeout)
