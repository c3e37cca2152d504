"""A proxy between the two C programs: origin.c as its upstream, and load.c as its client."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .process import BUILD, Spoiled
from .proxies import Proxy, Setup
from .tls_front import behind_tls

KB = 1024
CONNECTIONS = 32
IDLE_CALLS = 10

Figures = dict[str, float]


class Tool:
    """The origin or the load client, while it runs."""

    def __init__(self, name: str, **flags: object) -> None:
        self.name = name
        command = [str(BUILD / "benchmarks" / f"overhead_{name}")]
        for flag, value in flags.items():
            for each in value if isinstance(value, list) else [value]:
                command += ["--" + flag.replace("_", "-"), *([] if each is True else [str(each)])]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self) -> "Tool":
        return self

    def __exit__(self, *_: object) -> None:
        with self.process:
            self.process.kill()

    def read_line(self) -> bytes:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return bytes(line)
        raise Spoiled(f"overhead_{self.name} failed")

    def write_line(self) -> None:
        assert self.process.stdin
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()

    def finish(self) -> Any:
        assert self.process.stdin
        self.process.stdin.close()
        return json.loads(self.read_line())


@dataclass
class Rig:
    """A proxy before an origin, and what has been sent through them."""

    proxy: Proxy
    origin: Tool
    origin_port: int
    calls: int = 0
    direct_calls: int = 0
    connections: int = 0
    cpu_s: float = 0  # known once the rig is taken down

    def client(self, port: int, **flags: int) -> Tool:
        files = {name: self.proxy.folder / name for name in ("request", "reply")}
        self.connections += flags.get("connections", 1)
        own = self.proxy.load_flags if port == self.proxy.port else {}
        return Tool("load", port=port, key=self.proxy.key, **files, **flags, **own)

    def start_load(self, requests: int, **flags: int) -> Tool:
        self.calls += requests
        return self.client(self.proxy.port, requests=requests, **flags)

    def load(self, requests: int, **flags: int) -> Any:
        with self.start_load(requests, **flags) as client:
            return client.finish()

    def load_direct(self, requests: int) -> Any:
        self.direct_calls += requests
        with self.client(self.origin_port, requests=requests) as client:
            return client.finish()

    def take_down(self) -> None:
        self.proxy.check_live(self.calls)
        self.cpu_s = self.proxy.stop()
        seen = self.origin.finish()
        if seen["requests"] != (1 if self.proxy.caches else self.calls) + self.direct_calls:
            raise Spoiled(f"the origin saw {seen['requests']} requests, not those that were sent")
        most = 2 * self.connections + seen["requests"] // 100
        if seen["connections"] > most and not self.proxy.load_flags:
            raise Spoiled(f"{seen['connections']} upstream connections: they are not kept alive")
        sent, forwarded = ((self.proxy.folder / name).read_bytes() for name in ("request", "first"))
        self.proxy.check_work(self.calls, sent, forwarded)


@contextmanager
def rigged(
    kind: type[Proxy],
    request: bytes,
    reply: bytes,
    workers: int = 1,
    tls: bool = False,
    **pacing: int,
) -> Iterator[Rig]:
    with ExitStack() as stack:
        # Under build/ rather than /tmp, which may be in memory: traces should reach a disk.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory("", "overhead-", BUILD)))
        (folder / "request").write_bytes(request)
        (folder / "reply").write_bytes(reply)
        files = {"reply": folder / "reply", "first_body": folder / "first"}
        origin = stack.enter_context(Tool("origin", **files, **pacing))
        origin_port = port = int(origin.read_line())
        certificate = None
        if tls:
            port, certificate = stack.enter_context(behind_tls(folder / "front", origin_port))
        proxy = stack.enter_context(kind.running(folder, port, setup=Setup(workers, certificate)))
        rig = Rig(proxy, origin, origin_port)
        yield rig
        rig.take_down()
