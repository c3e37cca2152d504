"""One real gateway with its simulated engines, and the clients that call it, all on loopback."""

import asyncio
import contextlib
import json
import math
import random
import re
import signal
import socket
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from pathlib import Path

from .world import TEXT, Call, Json, World, around

PATIENCE_S = 60
BACKOFF_S = 0.5  # of a client after an error
LARGER_MODEL_SLOWNESS = 2.2


async def exchange(
    port: int, first_line: str, body: bytes, headers: Json, upload_s: float = 0, read_s: float = 0
) -> bool:
    """Returns whether the status was 200."""
    loop = asyncio.get_running_loop()
    fields = headers | {"host": "127.0.0.1", "connection": "close", "content-length": len(body)}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    with socket.socket() as peer:
        peer.setblocking(False)
        if read_s:  # as on a real network, where little is under way at once
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8192)
        await loop.sock_connect(peer, ("127.0.0.1", port))
        request = f"{first_line} HTTP/1.1\r\n{head}\r\n".encode() + body
        if upload_s:
            await loop.sock_sendall(peer, request[: -len(body) // 2])
            await asyncio.sleep(upload_s)
            request = request[-len(body) // 2 :]
        await loop.sock_sendall(peer, request)
        if read_s:
            await asyncio.sleep(read_s)
        else:  # woken once for each answer, and not for each token
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 32768)
        start = await loop.sock_recv(peer, 1 << 18)
        while await loop.sock_recv(peer, 1 << 18):
            pass
        return start.startswith(b"HTTP/1.1 200")


def merged(config: Json, more: Json) -> Json:
    """Maps merge, `rules` are appended, and any other value replaces."""
    both = config | more
    for key in config.keys() & more.keys():
        if key == "rules":
            both[key] = config[key] + more[key]
        elif isinstance(more[key], dict):
            both[key] = merged(config[key], more[key])
    return both


@dataclass
class Change:
    """A piece of advice, as its reader would apply it."""

    config: Json = field(default_factory=dict)
    replicas: dict[str, int] = field(default_factory=dict)


class Stage:
    def __init__(self, pacer: str, folder: Path, world: World, seed: str, change: Change) -> None:
        self.pacer, self.folder, self.world = pacer, folder, world
        self.seed, self.change = seed, change
        self.tamper: Callable[[Call], None] = lambda _: None
        self.is_running = True
        self._processes: list[asyncio.subprocess.Process] = []
        self._ports: dict[str, list[int]] = {}

    def dice(self, purpose: str) -> random.Random:
        return random.Random(f"{self.seed} {purpose}")

    async def _start(self, *arguments: str) -> int:
        log = self.folder / f"{len(self._processes)}.log"
        with log.open("wb") as file:
            process = await asyncio.create_subprocess_exec(
                self.pacer, *arguments, "--listen", "127.0.0.1:0", stderr=file
            )
        self._processes.append(process)
        async with asyncio.timeout(PATIENCE_S):
            while not (found := re.search(r"listening on http://[\d.]+:(\d+)\D", log.read_text())):
                if process.returncode is not None:
                    raise OSError(f"pacer {arguments[0]} has ended: {log.read_text()}")
                await asyncio.sleep(0.05)
        return int(found[1])

    def _write_config(self) -> str:
        file = self.folder / "pacer.yaml"
        config = merged(self.world.config(self._ports), self.change.config)
        file.write_text(json.dumps(config | {"data_dir": "data"}))
        return str(file)

    async def _start_engines(self) -> None:
        world = self.world
        replicas = {"north": world.replicas} | self.change.replicas
        if world.hard_share or world.backup:
            replicas.setdefault("south", 1)
        for name, count in replicas.items():
            is_larger = name == "south" and world.hard_share
            flags = world.sim_flags(LARGER_MODEL_SLOWNESS if is_larger else 1)
            flags += ["--output-tokens", "1"]  # each call gives its own length
            self._ports[name] = [await self._start("sim", *flags) for _ in range(count)]

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            await self._start_engines()
            self._port = await self._start("serve", "-c", self._write_config(), "--workers", "1")
            yield
        finally:
            for process in reversed(self._processes):
                with contextlib.suppress(ProcessLookupError):
                    process.terminate()
            for process in self._processes:
                await process.wait()
        if any(process.returncode for process in self._processes):
            raise OSError(f"a pacer did not end cleanly: see the logs in {self.folder}")

    def reload(self) -> None:
        self._write_config()
        self._processes[-1].send_signal(signal.SIGHUP)

    async def set_faults(self, faults: str) -> None:
        await exchange(self._ports["north"][0], "PUT /sim/faults", faults.encode(), {})

    async def _ask(self, call: Call, run: Json) -> bool:
        path, body = self.world.request(call)
        headers = {"x-pacer-workflow": call.workflow, "x-pacer-tenant": call.tenant} | run
        if call.is_hard:
            headers["x-pacer-difficulty"] = "high"
        if not self.world.is_engine:
            headers["x-sim-fault"] = self.world.sim_faults(call)
        with contextlib.suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(call.leave_s or PATIENCE_S):
                data = json.dumps(body).encode()
                return await exchange(
                    self._port, f"POST {path}", data, headers, call.upload_s, call.read_s
                )
        return True

    async def send(self, call: Call) -> None:
        self.tamper(call)
        if call.tool_s is None:
            if not await self._ask(call, {}):
                await asyncio.sleep(BACKOFF_S)
            return
        run, tenant = f"r{call.dice.getrandbits(64):x}", {"x-pacer-tenant": call.tenant}

        async def tell(what: str, body: Json) -> None:
            line = f"POST /pacer/runs/{run}/{what}"
            await exchange(self._port, line, json.dumps(body).encode(), tenant)

        await self._ask(call, {"x-pacer-run": run})
        await asyncio.sleep(call.tool_s)
        await tell("spans", {"name": "lookup", "kind": "tool", "duration_ms": 1000 * call.tool_s})
        call.text_at += 1
        await self._ask(call, {"x-pacer-run": run})
        await tell("finish", {"success": True})

    async def bypass(self, users: int, input_tokens: int, output_tokens: int) -> None:
        """Traffic that reaches the engine past pacer."""

        async def user(dice: random.Random) -> None:
            await asyncio.sleep(dice.random() / 2)
            while self.is_running:
                turn = {"role": "user", "content": TEXT[: 4 * input_tokens]}
                cap = int(around(dice, output_tokens, 0.3))
                body = {"model": "opal", "messages": [turn], "max_tokens": cap, "ignore_eos": True}
                line = "POST /v1/chat/completions"
                await exchange(self._ports["north"][0], line, json.dumps(body).encode(), {})

        await asyncio.gather(*(user(self.dice(f"bypass {i}")) for i in range(users)))

    async def carry_traffic(self, seconds: float) -> None:
        world, started, arrivals = self.world, time.monotonic(), self.dice("arrivals")

        async def user(dice: random.Random) -> None:
            while self.is_running:
                await self.send(world.draw_call(dice))

        async with asyncio.TaskGroup() as calls:
            for i in range(world.users):
                calls.create_task(user(self.dice(f"user {i}")))
            at = 0.0
            while at < seconds:
                await asyncio.sleep(started + at - time.monotonic())
                if not world.users:
                    calls.create_task(self.send(world.draw_call(arrivals)))
                swing = world.drift * math.cos(math.pi * at / seconds)
                at += arrivals.expovariate(world.rate * (1 + swing))
            self.is_running = False
