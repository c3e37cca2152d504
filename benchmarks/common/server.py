"""A pacer command that listens on loopback, and a client that keeps its connection to it."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path

from .process import PACER, PATIENCE_S, Json, Spoiled, wait_until

KEY = "the-benchmark's-own-key"


class Process:
    def __init__(self, log: Path, *arguments: object) -> None:
        self.log = log
        with log.open("wb") as output:
            command = [PACER, *map(str, arguments), "--listen", "127.0.0.1:0"]
            self.process = subprocess.Popen(command, stderr=output)

    @property
    def port(self) -> int:
        def ports() -> list[str]:
            if self.process.poll() is not None:
                raise Spoiled(f"pacer has ended: {self.log.read_text()[-2000:]}")
            return re.findall(r"http://127\.0\.0\.1:(\d+)\D", self.log.read_text())

        wait_until(lambda: bool(ports()), "pacer to listen")
        return int(ports()[0])

    def megabytes(self, field: str) -> float:
        """`field` is VmRSS for now, or VmHWM for the peak."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e6

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def stop(self) -> float:
        """Drains it, and gives the CPU seconds of its whole life."""
        self.process.terminate()
        peek = os.WEXITED | os.WNOHANG | os.WNOWAIT
        wait_until(lambda: os.waitid(os.P_PID, self.process.pid, peek) is not None, "the drain")
        _, status, usage = os.wait4(self.process.pid, 0)
        self.process.returncode = os.waitstatus_to_exitcode(status)
        if self.process.returncode:
            raise Spoiled(f"exit status {self.process.returncode}: {self.log.read_text()[-4000:]}")
        return usage.ru_utime + usage.ru_stime


@contextmanager
def started(log: Path, *arguments: object) -> Iterator[Process]:
    running = Process(log, *arguments)
    try:
        yield running
    finally:
        running.process.kill()
        running.process.wait()


def write_config(file: Path, config: Json) -> None:
    """All at once, so that a reload never reads half of it."""
    draft = file.with_suffix(".draft")
    draft.write_text(json.dumps(config | {"keys": [{"name": "app", "key": KEY, "admin": True}]}))
    draft.replace(file)


class Client(HTTPConnection):
    def __init__(self, port: int) -> None:
        super().__init__("127.0.0.1", port, timeout=PATIENCE_S)

    def put(self, method: str, path: str, body: Json | bytes | None, headers: Json) -> None:
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        self.request(method, path, data, {"authorization": f"Bearer {KEY}"} | headers)

    def begin(
        self, method: str, path: str, body: Json | bytes | None, **headers: str
    ) -> HTTPResponse:
        """In a header's name, _ stands for -."""
        self.put(method, path, body, {name.replace("_", "-"): headers[name] for name in headers})
        return self.getresponse()

    def ask(
        self, method: str, path: str, body: Json | bytes | None = None, **headers: str
    ) -> bytes:
        """The body of a response that must be a success."""
        response = self.begin(method, path, body, **headers)
        reply = response.read()
        if response.status >= 300:
            raise Spoiled(f"{method} {path} got {response.status}: {reply[:300]!r}")
        return reply
