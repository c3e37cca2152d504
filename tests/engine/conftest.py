"""One llama-server and one pacer before it, both on loopback, for the whole run."""

import os

import pytest
from harness.gateway import Gateway
from model_file import model_file

from benchmarks.common.llama import llama_server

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


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    """The engine's URL."""
    log, slots = tmp_path_factory.mktemp("engine") / "log", 1
    with llama_server(log, model_file(), slots, "--metrics") as port:
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def pacer(engine, tmp_path_factory):
    gateway = Gateway(tmp_path_factory.mktemp("gateway"), CONFIG.format(engine=engine))
    try:
        yield gateway.wait_until_listening()
    finally:
        gateway.finish()
