"""One llama-server and one pacer before it, both on loopback, for the whole run."""

import http.client
import os
import socket
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest
from harness.gateway import Gateway
from model_file import model_file

CACHE = Path(__file__).resolve().parents[2] / ".cache"
LOADING_S = 120
CONFIG = """\
upstreams:
  local: {{url: "{engine}/v1", kind: llamacpp}}
models:
  small: {{upstream: local, name: smollm2}}
workflows:
  answer: {{models: [small], max_total_ms: 60000, max_output_tokens: 200}}
  capped: {{models: [small], max_total_ms: 60000, max_output_tokens: 16}}
  hurried: {{models: [small], max_total_ms: 3000, on_deadline: truncate}}
"""

# A proxy may be needed to download the model, but must not get the calls.
os.environ["no_proxy"] = ",".join(filter(None, [os.environ.get("no_proxy"), "127.0.0.1"]))


def is_healthy(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    with closing(connection), suppress(OSError):
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    """The engine's URL."""
    command = ["llama-server", "--model", model_file(CACHE), "--alias", "smollm2", "--temp", "0"]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # A core stays free, or the client would see its first token late for want of one.
    threads = min(max(len(os.sched_getaffinity(0)) - 1, 1), 4)
    flags = f"--host 127.0.0.1 --port {port} --threads {threads} --parallel 1 --ctx-size 8192"
    log = tmp_path_factory.mktemp("engine") / "log"
    with log.open("w") as output:
        process = subprocess.Popen(command + flags.split(), stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + LOADING_S
        while not is_healthy(port):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def pacer(engine, tmp_path_factory):
    gateway = Gateway(tmp_path_factory.mktemp("gateway"), CONFIG.format(engine=engine))
    try:
        yield gateway.wait_until_listening()
    finally:
        gateway.finish()
