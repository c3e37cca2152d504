"""Requests to pacer's own API."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from ssl import SSLContext
from typing import Any
from urllib.parse import urlsplit

Headers = Mapping[str, str]


class PacerError(Exception):
    """`status` is None, and `code` is "unreachable", if no whole answer came."""

    def __init__(self, status: int | None, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


def identity(**names: str | None) -> dict[str, str]:
    return {f"x-pacer-{name}": value for name, value in names.items() if value is not None}


def refusal(response: HTTPResponse) -> PacerError:
    try:
        error = json.loads(response.read())["error"]
        return PacerError(response.status, error["code"], error["message"])
    except (ValueError, KeyError, TypeError):
        return PacerError(response.status, "unknown", f"pacer answered {response.status}")


class Http:
    """Each request has a connection of its own, so any thread may make one."""

    def __init__(self, url: str, headers: Headers, timeout: float, tls: SSLContext | None) -> None:
        self.url = url.rstrip("/").removesuffix("/v1")
        self._parts = urlsplit(self.url)
        if self._parts.scheme not in ("http", "https") or not self._parts.hostname:
            raise ValueError("pacer's URL must look like http://127.0.0.1:4100")
        self._headers = {"content-type": "application/json", **headers}
        self._timeout, self._tls = timeout, tls

    @contextmanager
    def open(
        self, method: str, path: str, body: Any, headers: Headers, timeout: float | None = None
    ) -> Iterator[HTTPResponse]:
        """`body` is bytes, None, or a value to send as JSON."""
        host, timeout = self._parts.netloc, timeout or self._timeout
        connection = (
            HTTPSConnection(host, timeout=timeout, context=self._tls)
            if self._parts.scheme == "https"
            else HTTPConnection(host, timeout=timeout)
        )
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        lines = {name: value.encode() for name, value in {**self._headers, **headers}.items()}
        try:
            connection.request(method, self._parts.path + path, data, lines)
            with connection.getresponse() as response:
                if response.status >= 300:
                    raise refusal(response)
                yield response
        except (OSError, HTTPException) as error:
            raise PacerError(None, "unreachable", f"no answer from pacer: {error}") from error
        finally:
            connection.close()

    def ask(
        self, method: str, path: str, body: Any, headers: Headers, timeout: float | None = None
    ) -> Any:
        with self.open(method, path, body, headers, timeout) as response:
            return json.loads(response.read() or b"null")

    def lines(self, path: str, headers: Headers) -> Iterator[bytes]:
        """Unlike a response's own lines, these never take a broken body for a whole one."""
        with self.open("GET", path, None, headers) as response:
            pending = bytearray()
            while piece := response.read1():
                pending += piece
                if b"\n" in piece:
                    *whole, pending = pending.split(b"\n")
                    yield from map(bytes, whole)
