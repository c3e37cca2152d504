"""Two other LLM gateways, each as its makers publish it, on loopback and with telemetry off."""

import json
import signal
from pathlib import Path

from benchmarks.common.process import BUILD, Spoiled
from benchmarks.common.proxies import Proxy

HOME = BUILD.parent / ".cache/gateways"
PORTKEY = HOME / "node_modules/@portkey-ai/gateway"

LITELLM_CONFIG = """\
model_list:
  - model_name: {workflow}
    litellm_params:
      model: openai/{model}
      api_base: http://127.0.0.1:{origin}/v1
      api_key: not-a-real-key
litellm_settings: {{telemetry: false}}
general_settings: {{master_key: {key}}}
"""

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

    load_flags = {"respelled": True}
    start_s = 180  # from a cold disk

    def check_work(self, calls: int, sent: bytes, forwarded: bytes) -> None:
        if json.loads(forwarded)["messages"] != json.loads(sent)["messages"]:
            raise Spoiled(f"{self.name} changed the messages")

    def stopped_well(self) -> bool:
        return self.process.returncode in (0, -signal.SIGTERM)


class Litellm(Gateway):
    name = "litellm"
    template = LITELLM_CONFIG
    version_command = (str(HOME / "venv/bin/pip"), "show", "litellm")

    def command(self) -> list[str | Path]:
        # Without the first it would fetch a price list at start.
        quiet = [
            "LITELLM_LOCAL_MODEL_COST_MAP=True",
            "LITELLM_LOG=ERROR",
            "LITELLM_TELEMETRY=False",
        ]
        address = ["--host", "127.0.0.1", "--port", str(self.port)]
        config = self.config.rename(self.config.with_suffix(".yaml"))
        return ["env", *quiet, HOME / "venv/bin/litellm", "--config", config, *address]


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


GATEWAYS: list[type[Proxy]] = [Litellm, Portkey]
