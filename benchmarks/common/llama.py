"""llama.cpp's server on loopback."""

import http.client
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from .process import Spoiled, free_port

LOADING_S = 120


def is_healthy(port: int) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    with closing(connection), suppress(OSError):
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


@contextmanager
def llama_server(log: Path, model: Path, slots: int, *options: str) -> Iterator[int]:
    """Serves a GGUF file on a free port, which it gives."""
    port = free_port()
    # A core stays free, or the client would see its first token late for want of one.
    threads = min(max(len(os.sched_getaffinity(0)) - 1, 1), 4)
    command = ["llama-server", "--model", str(model), "--alias", "smollm2", "--temp", "0"]
    flags = f"--host 127.0.0.1 --port {port} --threads {threads} --parallel {slots} --ctx-size 8192"
    command += [*flags.split(), *options]
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + LOADING_S
        while not is_healthy(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise Spoiled(f"llama-server did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.1)
        yield port
    finally:
        process.kill()
        process.wait()
