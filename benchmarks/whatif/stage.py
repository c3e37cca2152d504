"""Sends one case's traffic through a real gateway, before or after its change."""

import asyncio
import json
import random
import socket
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common.llama import llama_server
from benchmarks.common.process import Json, running

from .cases import Case, Flow
from .hosted import Connection, Provider, read_delays

WORDS = ["time", "year", "work", "life", "hand", "part", "place", "week", "case", "home", "water"]
TEXT = random.Random(0).choices(WORDS, k=500_000)
FIRST_BURST_S, READ_EVERY_S = 8, 1
ENGINE_CORE = 1
LATENESS = "lateness_s"  # a file in each run's folder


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


def write_change(case: Case, before: Path) -> Path:
    """The configuration of a recording, with the case's change."""
    path = before / f"{case.name}.yaml"
    path.write_text(
        json.dumps(merged(json.loads((before / "pacer.yaml").read_text()), case.change))
    )
    return path


def text_of(dice: random.Random, count: int) -> str:
    start = dice.randrange(len(TEXT) - count)
    return " ".join(TEXT[start : start + count])


def request_of(flow: Flow, dice: random.Random, is_llama: bool) -> bytes:
    shared = flow.words[0] - 100 if flow.prefixes else 0
    opening = text_of(random.Random(dice.randrange(flow.prefixes)), shared) if shared else ""
    prompt = f"{opening} {text_of(dice, dice.randint(*flow.words) - shared)}".strip()
    body: Json = {"messages": [{"role": "user", "content": prompt}], "stream": True}
    body |= {"max_tokens": dice.randint(*flow.cap)} if flow.cap else {}
    text = json.dumps(body | {"model": flow.workflow} | ({"ignore_eos": True} if is_llama else {}))
    return (
        "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n"
        f"content-type: application/json\r\nx-pacer-tenant: {flow.tenant}\r\n"
        f"content-length: {len(text)}\r\n\r\n{text}"
    ).encode()


def arrivals(flow: Flow, dice: random.Random, seconds: float) -> list[float]:
    if flow.burst_every_s is None:
        return [dice.uniform(0, seconds) for _ in range(round(flow.rate * seconds))]
    starts = range(FIRST_BURST_S, int(seconds), flow.burst_every_s)
    return [at + i / 500 for at in starts for i in range(round(flow.rate * flow.burst_every_s))]


def schedule_of(case: Case, setting: Setting, traffic: int) -> list[tuple[float, bytes]]:
    """The same calls come before and after a change. More traffic adds others like them."""
    calls = []
    for layer in range(traffic):
        for number, flow in enumerate(case.flows):
            dice = random.Random(f"{setting.seed} {case.recording} {layer} {number}")
            times = arrivals(flow, dice, setting.seconds * case.length)
            calls += [(at, request_of(flow, dice, case.llama)) for at in times]
    return sorted(calls)


def is_open(client: socket.socket) -> bool:
    """Reads what has come. The gateway keeps the time, so reading seldom spares CPU."""
    try:
        while client.recv(1 << 18, socket.MSG_DONTWAIT):
            pass
    except BlockingIOError:
        return True
    except ConnectionError:
        pass
    client.close()
    return False


async def send_all(
    port: int, schedule: list[tuple[float, bytes]], provider: Provider, listener: socket.socket
) -> float:
    """Gives the most that a call was sent late, in seconds."""
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(provider), sock=listener, backlog=1024)
    clients: list[socket.socket] = []
    lateness: list[float] = []

    def send(request: bytes, due: float) -> None:
        lateness.append(loop.time() - due)
        clients.append(socket.socket())
        clients[-1].connect(("127.0.0.1", port))
        clients[-1].sendall(request)

    provider.start = loop.time()
    for at, request in schedule:
        loop.call_at(provider.start + at, send, request, provider.start + at)
    while clients or loop.time() < provider.start + schedule[-1][0] + READ_EVERY_S:
        await asyncio.sleep(READ_EVERY_S * random.uniform(0.5, 1.5))  # not in step with other runs
        clients[:] = filter(is_open, clients)
    server.close()
    return max(lateness)


def start_engines(
    stack: ExitStack, case: Case, setting: Setting, folder: Path, count: int
) -> list[int]:
    if case.llama and setting.gguf:
        server = llama_server(folder / "llama.log", setting.gguf, 4, core=ENGINE_CORE)
        return [stack.enter_context(server)]
    flags = (case.sim or "").split()
    return [
        stack.enter_context(running(folder / f"sim{i}.log", "sim", *flags)) for i in range(count)
    ]


def run(
    case: Case, setting: Setting, folder: Path, changed: bool, ready: Callable[[], object] = bool
) -> None:
    """Leaves the traces in `folder`/data. It calls `ready` just before the first call."""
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
        flags = ["-c", folder / "pacer.yaml", "--data-dir", folder / "data", "--workers", 1]
        port = stack.enter_context(running(folder / "pacer.log", "serve", *flags))
        dice = random.Random(f"{setting.seed} {case.name} {changed}")
        rows = read_delays(setting.delays) if is_hosted else {}
        provider = Provider(rows, case.spell, setting.seed, dice)
        schedule = schedule_of(case, setting, case.traffic if changed else 1)
        ready()
        lateness_s = asyncio.run(send_all(port, schedule, provider, listener))
    (folder / LATENESS).write_text(f"{lateness_s:.4f}\n")
