"""One llama-server and one pacer before it, both on loopback, for the whole run."""

import json
import os
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from model_file import model_file

CACHE = Path(__file__).resolve().parents[2] / ".cache"
CONFIG = """\
listen: 127.0.0.1:{port}
upstreams:
  local: {{url: "{engine}/v1", kind: llamacpp}}
models:
  small: {{upstream: local, name: smollm2}}
workflows:
  answer: {{models: [small], max_total_ms: 60000, max_output_tokens: 200}}
  capped: {{models: [small], max_total_ms: 60000, max_output_tokens: 12}}
  hurried: {{models: [small], max_total_ms: 3000, on_deadline: truncate}}
"""


def poll(get, what, seconds):
    deadline = time.monotonic() + seconds
    while not (result := get()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.1)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(command, health_url, log):
    def is_healthy():
        assert process.poll() is None, f"{command[0]} exited:\n{log.read_text()}"
        try:
            with urllib.request.urlopen(health_url, timeout=5):
                return True
        except OSError:
            return False

    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        poll(is_healthy, health_url, 120)
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()


@pytest.fixture(scope="session", autouse=True)
def no_proxy_for_loopback():
    os.environ["no_proxy"] = ",".join(filter(None, [os.environ.get("no_proxy"), "127.0.0.1"]))


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    """The engine's URL."""
    port = free_port()
    # A core stays free, or the client would see its first token late for want of one.
    threads = min(max(len(os.sched_getaffinity(0)) - 1, 1), 4)
    flags = f"--host 127.0.0.1 --port {port} --threads {threads} --parallel 1 --ctx-size 8192"
    command = ["llama-server", "--model", model_file(CACHE), "--alias", "smollm2", "--temp", "0"]
    url = f"http://127.0.0.1:{port}"
    with serving(
        command + flags.split(), f"{url}/health", tmp_path_factory.mktemp("llama") / "log"
    ):
        yield url


@dataclass
class Pacer:
    port: int
    config: Path

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def trace(self, request_id):
        """Waits until the call's trace has been stored."""
        command = [os.environ["PACER_BIN"], "trace", request_id, "-c", self.config]

        def stored():
            return subprocess.run([*command, "--format", "json"], capture_output=True).stdout

        return json.loads(poll(stored, f"the trace of {request_id}", 10))


@pytest.fixture(scope="session")
def pacer(engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pacer")
    gateway = Pacer(free_port(), folder / "pacer.yaml")
    gateway.config.write_text(CONFIG.format(port=gateway.port, engine=engine))
    command = [os.environ["PACER_BIN"], "serve", "-c", gateway.config]
    with serving(command, f"{gateway.url}/healthz", folder / "log") as process:
        yield gateway
    assert process.returncode == 0, (folder / "log").read_text()
