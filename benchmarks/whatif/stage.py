"""Sends one case's traffic through a real gateway, before or after its change."""

import asyncio
import json
import random
import socket
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common.llama import llama_server
from benchmarks.common.process import Json, running

from .cases import Case, Flow
from .hosted import Provider, read_delays

WORDS = ["time", "year", "work", "life", "hand", "part", "place", "week", "case", "home", "water"]


@dataclass(frozen=True)
class Setting:
    seed: int
    seconds: float
    delays: Path
    gguf: Path | None


def merged(base: Json, change: Json) -> Json:
    both = {k: merged(base[k], v) for k, v in change.items() if isinstance(base.get(k), dict)}
    return base | change | both


def config_of(case: Case, ports: list[int], spare: int, changed: bool) -> Json:
    main = {"url": [f"http://127.0.0.1:{port}/v1" for port in ports]} | case.upstream
    upstreams = {"main": main, "spare": {"url": f"http://127.0.0.1:{spare}/v1"}}
    return merged(case.config | {"upstreams": upstreams}, case.change if changed else {})


def request_of(flow: Flow, dice: random.Random, is_llama: bool) -> bytes:
    words = dice.choices(WORDS, k=dice.randint(*flow.words))
    if flow.prefixes:
        opening = random.Random(dice.randrange(flow.prefixes))
        words[: flow.words[0] - 100] = opening.choices(WORDS, k=flow.words[0] - 100)
    body: Json = {"messages": [{"role": "user", "content": " ".join(words)}], "stream": True}
    body |= {"max_tokens": dice.randint(*flow.cap)} if flow.cap else {}
    text = json.dumps(body | {"model": flow.workflow} | ({"ignore_eos": True} if is_llama else {}))
    return (
        "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n"
        f"content-type: application/json\r\nx-pacer-tenant: {flow.tenant}\r\n"
        f"content-length: {len(text)}\r\n\r\n{text}"
    ).encode()


def schedule_of(case: Case, setting: Setting, traffic: int) -> list[tuple[float, bytes]]:
    """The same calls come before and after a change. More traffic adds others like them."""
    calls, seconds = [], setting.seconds * (3 if case.llama else 1)
    for layer in range(traffic):
        for number, flow in enumerate(case.flows):
            dice = random.Random(f"{setting.seed} {case.name} {layer} {number}")
            for i in range(round(flow.rate * seconds)):
                at = dice.uniform(0, seconds)
                at = at if flow.burst_at_s is None else flow.burst_at_s + i / 500
                calls.append((at, request_of(flow, dice, case.llama)))
    return sorted(calls)


async def call(port: int, request: bytes) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(request)
    with suppress(ConnectionError):
        while await reader.read(1 << 16):
            await asyncio.sleep(0.25)  # the gateway keeps the time, so reading seldom spares CPU
    writer.close()


async def send_all(
    port: int, schedule: list[tuple[float, bytes]], provider: Provider, listener: socket.socket
) -> None:
    server = await asyncio.start_server(provider.serve, sock=listener)
    provider.start, calls = time.monotonic(), []
    for at, request in schedule:
        await asyncio.sleep(provider.start + at - time.monotonic())
        calls.append(asyncio.create_task(call(port, request)))
    await asyncio.gather(*calls)
    server.close()


def start_engines(
    stack: ExitStack, case: Case, setting: Setting, folder: Path, count: int
) -> list[int]:
    if case.llama and setting.gguf:
        return [stack.enter_context(llama_server(folder / "llama.log", setting.gguf, 4, core=1))]
    flags = (case.sim or "").split()
    return [
        stack.enter_context(running(folder / f"sim{i}.log", "sim", *flags)) for i in range(count)
    ]


def run(case: Case, setting: Setting, folder: Path, changed: bool) -> None:
    """Leaves the traces in `folder`/data. Before the change, it also writes that as new.yaml."""
    folder.mkdir(parents=True)
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1024))
        dead = stack.enter_context(socket.socket())  # bound and not listening, so it refuses
        dead.bind(("127.0.0.1", 0))
        spare = listener.getsockname()[1]
        is_hosted = not case.sim and not case.llama
        if is_hosted:
            ports = [dead.getsockname()[1] if changed and case.outage else spare]
        else:
            ports = start_engines(stack, case, setting, folder, case.replicas[changed])
        (folder / "pacer.yaml").write_text(json.dumps(config_of(case, ports, spare, changed)))
        if not changed:
            (folder / "new.yaml").write_text(json.dumps(config_of(case, ports, spare, True)))
        flags = ["-c", folder / "pacer.yaml", "--data-dir", folder / "data", "--workers", 1]
        port = stack.enter_context(running(folder / "pacer.log", "serve", *flags))
        dice = random.Random(f"{setting.seed} {case.name} {changed}")
        rows = read_delays(setting.delays) if is_hosted else {}
        provider = Provider(rows, case.spell, case.own_lengths, dice)
        schedule = schedule_of(case, setting, case.traffic if changed else 1)
        asyncio.run(send_all(port, schedule, provider, listener))
