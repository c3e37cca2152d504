"""llama.cpp's server, and Ollama, on loopback."""

import http.client
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from .process import Spoiled, free_port

LOADING_S = 120
MODEL = "smollm2"

# The model's own chat template in Ollama's language. A last assistant message is left open, as in
# the templates of Ollama's library, so that the model continues it.
MODELFILE = '''\
TEMPLATE """{{- range $i, $_ := .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if ne (len (slice $.Messages $i)) 1 }}<|im_end|>
{{ else if ne .Role "assistant" }}<|im_end|>
<|im_start|>assistant
{{ end }}{{ end }}"""
SYSTEM You are a helpful AI assistant named SmolLM, trained by Hugging Face
PARAMETER num_thread 1
PARAMETER temperature 0
PARAMETER repeat_penalty 1
'''


def answers(port: int, path: str) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    with closing(connection), suppress(OSError):
        connection.request("GET", path)
        return connection.getresponse().status == 200
    return False


@contextmanager
def serving(
    log: Path, command: list[str], port: int, path: str, env: dict[str, str] | None = None
) -> Iterator[None]:
    """Runs an engine and its children, from when `path` answers."""
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=env, process_group=0)
    try:
        deadline = time.monotonic() + LOADING_S
        while not answers(port, path):
            if process.poll() is not None or time.monotonic() > deadline:
                raise Spoiled(f"{log.stem} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.1)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def on_core(core: int | None) -> list[str]:
    return [] if core is None else ["taskset", "--cpu-list", str(core)]


@contextmanager
def llama_server(
    log: Path, model: Path, slots: int, *options: str, core: int | None = None
) -> Iterator[int]:
    """Serves a GGUF file on a free port, which it gives. With `core`, on one thread there."""
    port = free_port()
    # A core stays free, or the client would see its first token late for want of one.
    threads = min(max(len(os.sched_getaffinity(0)) - 1, 1), 4) if core is None else 1
    command = ["llama-server", "--model", str(model), "--alias", MODEL, "--temp", "0"]
    flags = f"--host 127.0.0.1 --port {port} --threads {threads} --parallel {slots} --ctx-size 8192"
    with serving(log, [*on_core(core), *command, *flags.split(), *options], port, "/health"):
        yield port


@contextmanager
def ollama_server(log: Path, model: Path, slots: int, core: int | None = None) -> Iterator[int]:
    """The same on one thread of Ollama, which imports the file into a home beside the log."""
    port, home = free_port(), log.with_suffix(".home")
    home.mkdir()
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_MODELS": str(home / "models"),
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_NUM_PARALLEL": str(slots),
        "OLLAMA_CONTEXT_LENGTH": str(8192 // slots),
        "OLLAMA_KEEP_ALIVE": "-1",
    }
    (home / "Modelfile").write_text(f"FROM {model.resolve()}\n{MODELFILE}")
    try:
        with serving(log, [*on_core(core), "ollama", "serve"], port, "/api/version", env):
            command = ["ollama", "create", MODEL, "--file", str(home / "Modelfile")]
            made = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
            if made.returncode:
                raise Spoiled(f"Ollama did not import {model}:\n{made.stderr[-2000:]}")
            yield port
    finally:
        shutil.rmtree(home)
