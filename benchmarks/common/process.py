"""Starts pacer, and waits for it."""

import os
import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
PACER = os.environ.get("PACER_BIN") or str(BUILD / "pacer")
PATIENCE_S = 30

Json = dict[str, Any]


class Spoiled(Exception):
    """Something went wrong that makes the figures worthless."""


def wait_until(done: Callable[[], bool], what: str, patience_s: int = PATIENCE_S) -> None:
    deadline = time.monotonic() + patience_s
    while not done():
        if time.monotonic() > deadline:
            raise Spoiled(f"waited {patience_s} s for {what}")
        time.sleep(0.01)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def running(log: Path, *arguments: object) -> Iterator[int]:
    """Runs a pacer command on a free loopback port, which it gives."""
    with log.open("wb") as output:
        command = [PACER, *map(str, arguments), "--listen", "127.0.0.1:0"]
        process = subprocess.Popen(command, stderr=output)

    def ports() -> list[str]:
        if process.poll() is not None:
            raise Spoiled(f"pacer {arguments[0]} has ended: {log.read_text()}")
        return re.findall(r"http://127\.0\.0\.1:(\d+)\D", log.read_text())

    try:
        wait_until(lambda: bool(ports()), f"pacer {arguments[0]}")
        yield int(ports()[0])
        ports()
    finally:
        process.terminate()
        try:
            process.wait(PATIENCE_S)
        finally:
            process.kill()


def family(pid: int) -> list[int]:
    """A process and its children."""
    members = [pid]
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == pid:
                members.append(int(stat.parent.name))
        except OSError:
            continue  # it has just exited
    return members
