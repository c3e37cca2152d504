"""Sends reports from a thread of its own, so that they never fail or slow the application."""

import atexit
import json
import logging
import os
import threading
import time
import weakref
from collections import deque
from typing import Any

from .http import Headers, Http

WAITING_MAX = 1000
TIMEOUT_S = 2.0
WARN_EVERY_S = 60.0

log = logging.getLogger("pacer_client")


class Reporter:
    def __init__(self, http: Http) -> None:
        self._http = http
        self.dropped = 0
        self._warned_at = -WARN_EVERY_S
        self.reset()
        reporters.add(self)

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._waiting: deque[tuple[str, str, bytes, Headers]] = deque()
        self._is_sending = False

    def send(self, method: str, path: str, value: Any, headers: Headers) -> None:
        try:
            report = (method, path, json.dumps(value, allow_nan=False).encode(), headers)
            with self._changed:
                if len(self._waiting) >= WAITING_MAX:
                    raise OverflowError("too many reports are waiting")
                self._waiting.append(report)
                if not self._is_sending:
                    threading.Thread(target=self._work, name="pacer", daemon=True).start()
                    self._is_sending = True
        except Exception as error:
            self._drop(error)

    def flush(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._is_sending, timeout)

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._waiting:
                    self._is_sending = False
                    self._changed.notify_all()
                    return
                report = self._waiting.popleft()
            try:
                self._http.ask(*report, TIMEOUT_S)
            except Exception as error:
                self._drop(error)

    def _drop(self, error: Exception) -> None:
        self.dropped += 1
        if time.monotonic() - self._warned_at >= WARN_EVERY_S:
            self._warned_at = time.monotonic()
            log.warning("a report to pacer was dropped (%d so far): %s", self.dropped, error)


reporters: weakref.WeakSet[Reporter] = weakref.WeakSet()


@atexit.register
def flush_all() -> None:
    for reporter in list(reporters):
        reporter.flush(0.5)


def reset_all() -> None:
    """A forked child has no sending thread, and its parent sends what was waiting."""
    for reporter in list(reporters):
        reporter.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=reset_all)
