"""One real gateway with its simulated engines, and the clients that call it, all on loopback."""

import asyncio
import contextlib
import json
import math
import re
import signal
import socket
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from .world import TEXT, Call, Json, World

PATIENCE_S = 60
LARGER_MODEL_SLOWNESS = 2.2


async def exchange(
    port: int, first_line: str, body: bytes, headers: Json, upload_s: float = 0, read_s: float = 0
) -> None:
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
        while await loop.sock_recv(peer, 1 << 18):
            pass


class Stage:
    def __init__(self, pacer: str, folder: Path, world: World) -> None:
        self.pacer, self.folder, self.world = pacer, folder, world
        self.tamper: Callable[[Call], None] = lambda _: None
        self.is_running = True
        self._processes: list[asyncio.subprocess.Process] = []
        self._ports: list[int] = []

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
        file.write_text(json.dumps(self.world.config(self._ports) | {"data_dir": "data"}))
        return str(file)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            for slowness in [1, LARGER_MODEL_SLOWNESS][: 2 if self.world.hard_share else 1]:
                self._ports.append(await self._start("sim", *self.world.sim_flags(slowness)))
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
        await exchange(self._ports[0], "PUT /sim/faults", faults.encode(), {})

    async def _ask(self, call: Call, run: Json) -> None:
        path, body = self.world.request(call)
        headers = {"x-pacer-workflow": call.workflow, "x-pacer-tenant": call.tenant} | run
        if call.is_hard:
            headers["x-pacer-difficulty"] = "high"
        if not self.world.is_engine:
            delay_ms = 1000 * (call.delay_s + self.world.prefill_s(call))
            headers["x-sim-fault"] = f"{call.fault},delay={delay_ms:.0f}ms"
        with contextlib.suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(call.leave_s or PATIENCE_S):
                data = json.dumps(body).encode()
                await exchange(
                    self._port, f"POST {path}", data, headers, call.upload_s, call.read_s
                )

    async def send(self, call: Call) -> None:
        self.tamper(call)
        if call.tool_s is None:
            await self._ask(call, {})
            return
        run, tenant = f"r{self.world.dice.getrandbits(64):x}", {"x-pacer-tenant": call.tenant}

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

        async def user() -> None:
            await asyncio.sleep(self.world.dice.random() / 2)
            while self.is_running:
                turn = {"role": "user", "content": TEXT[: 4 * input_tokens]}
                cap = int(self.world.around(output_tokens, 0.3))
                body = {"model": "opal", "messages": [turn], "max_tokens": cap, "ignore_eos": True}
                line = "POST /v1/chat/completions"
                await exchange(self._ports[0], line, json.dumps(body).encode(), {})

        await asyncio.gather(*(user() for _ in range(users)))

    async def carry_traffic(self, seconds: float) -> None:
        world, started = self.world, time.monotonic()

        async def user() -> None:
            while self.is_running:
                await self.send(world.draw_call())

        async with asyncio.TaskGroup() as calls:
            for _ in range(world.users):
                calls.create_task(user())
            at = 0.0
            while at < seconds:
                await asyncio.sleep(started + at - time.monotonic())
                if not world.users:
                    calls.create_task(self.send(world.draw_call()))
                swing = world.drift * math.cos(math.pi * at / seconds)
                at += world.dice.expovariate(world.rate * (1 + swing))
            self.is_running = False
