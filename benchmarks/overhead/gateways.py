"""Other LLM gateways, each as its makers publish it, on loopback and with telemetry off."""

import json
import signal
from pathlib import Path

from benchmarks.common import bodies
from benchmarks.common.process import BUILD, Spoiled, free_port
from benchmarks.common.proxies import OUTPUT_CAP, Proxy

from . import translated

HOME = BUILD.parent / ".cache/gateways"
PORTKEY = HOME / "node_modules/@portkey-ai/gateway"

LITELLM_CONFIG = """\
model_list:
  - model_name: {workflow}
    litellm_params:
      model: openai/{model}
      api_base: http://127.0.0.1:{origin}/v1
      api_key: not-a-real-key
general_settings: {{master_key: {key}}}
"""

# Without these it would fetch lists at start, look for a newer release, and could send reports.
LITELLM_OFFLINE = [
    "LITELLM_LOCAL_MODEL_COST_MAP",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS",
    "LITELLM_LOCAL_BLOG_POSTS",
    "LITELLM_LOCAL_POLICY_TEMPLATES",
    "LITELLM_DISABLE_LATEST_RELEASE_CHECK",
    "LITELLM_TELEMETRY_DISABLED",
]

# Portkey has no flag for its address, and would listen on all.
PORTKEY_PRELOAD = """\
const {{ Server }} = require("node:net");
const listen = Server.prototype.listen;
Server.prototype.listen = function (...given) {{
  return listen.call(this, {port}, "127.0.0.1", given.find((each) => typeof each === "function"));
}};
"""


class Gateway(Proxy):
    """It parses and rewrites what it passes on, and takes seconds to start."""

    load_flags: dict[str, object] = {"respelled": True}
    start_s = 180  # from a cold disk
    requests = 1000  # of 1 KB, which should take it about a second or more
    request = staticmethod(bodies.request)
    whole_reply = staticmethod(bodies.whole_reply)
    stream_reply = staticmethod(bodies.stream_reply)

    def check_work(self, calls: int, sent: bytes, forwarded: bytes) -> None:
        if json.loads(forwarded)["messages"] != json.loads(sent)["messages"]:
            raise Spoiled(f"{self.name} changed the messages")

    def stopped_well(self) -> bool:
        return self.process.returncode in (0, -signal.SIGTERM)


class VllmRouter(Gateway):
    name = "vllm-router"
    template = ""
    version_command = (str(HOME / "venv/bin/pip"), "show", "vllm-router")
    requests = 10_000

    def command(self) -> list[str | Path]:
        flags = (
            f"--host 127.0.0.1 --port {self.port} --policy round_robin --log-level error "
            f"--worker-urls http://127.0.0.1:{self.origin_port} "
            f"--prometheus-host 127.0.0.1 --prometheus-port {free_port()}"
        )
        return ["env", "TOKIO_WORKER_THREADS=1", HOME / "venv/bin/vllm-router", *flags.split()]


class Litellm(Gateway):
    name = "litellm"
    template = LITELLM_CONFIG
    version_command = (str(HOME / "venv/bin/pip"), "show", "litellm")
    settings = ["LITELLM_LOG=ERROR", *(f"{name}=True" for name in LITELLM_OFFLINE)]
    requests = 400

    def command(self) -> list[str | Path]:
        address = ["--host", "127.0.0.1", "--port", str(self.port)]
        config = self.config.rename(self.config.with_suffix(".yaml"))
        return ["env", *self.settings, HOME / "venv/bin/litellm", "--config", config, *address]


class LitellmRust(Litellm):
    """Its Rust server answers only Messages calls, and hands all others to Python."""

    name = "litellm-rust"
    template = LITELLM_CONFIG.replace("openai/", "anthropic/").replace("/v1\n", "\n")
    settings = [*Litellm.settings, "LITELLM_RUST_FIRST=True", "TOKIO_WORKER_THREADS=1"]
    load_flags = {"respelled": True, "path": "/v1/messages", "proof": "x-litellm-gateway: rust"}
    requests = 4000
    whole_reply = staticmethod(translated.messages_reply)
    stream_reply = staticmethod(translated.messages_stream)

    @staticmethod
    def request(size: int, stream: bool = False) -> bytes:
        body = json.loads(bodies.request(size, stream))
        body.pop("stream_options", None)
        system = body["messages"].pop(0)["content"]
        return bodies.compact(body | {"system": system, "max_tokens": OUTPUT_CAP})


class Portkey(Gateway):
    name = "portkey"
    template = PORTKEY_PRELOAD
    streams = False  # on Node 20 it answers each with 500, "TypeError: immutable"
    version_command = ("node", "-p", f"require('{PORTKEY}/package.json').version")

    def command(self) -> list[str | Path]:
        host = f"x-portkey-custom-host: http://127.0.0.1:{self.origin_port}/v1"
        self.load_flags = {"respelled": True, "header": ["x-portkey-provider: openai", host]}
        preload = self.config.rename(self.config.with_suffix(".cjs"))
        start = PORTKEY / "build/start-server.js"
        return ["env", "NODE_ENV=production", "node", "--require", preload, start, "--headless"]


GATEWAYS = {kind.name: kind for kind in (VllmRouter, LitellmRust, Litellm, Portkey)}
