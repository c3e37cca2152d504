"""Valkey, or else Redis, for the nodes of a cluster to share."""

import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .process import Spoiled, wait_until

# Debian's server is a link to the checker, which goes by the name that it is run under.
PROGRAMS = ["valkey-server", "valkey-check-rdb", "redis-server", "redis-check-rdb"]


@contextmanager
def valkey_server(folder: Path) -> Iterator[str]:
    """Runs it on a free loopback port, and gives its URL."""
    program = next(filter(None, map(shutil.which, PROGRAMS)), None)
    if not program:
        raise Spoiled("neither Valkey nor Redis is installed")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    log = folder / "valkey.log"
    command = ["server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with log.open("wb") as output:
        process = subprocess.Popen(command, executable=program, cwd=folder, stdout=output)
    try:
        wait_until(lambda: "Ready to accept" in log.read_text(), "Valkey")
        yield f"redis://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()
