#!/usr/bin/env python3
"""Asks the same questions with all 20 retrieved chunks and with the packed few, and compares the
two runs. The model is simulated. Everything stays on loopback."""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from http.server import ThreadingHTTPServer
from pathlib import Path

from handbook import Handbook
from stand_in import StandIn

HERE = Path(__file__).resolve().parent
QUESTIONS, CHUNKS = 100, 20
START_PATIENCE_SECONDS = 30


def write_prompts(file: Path) -> None:
    handbook = Handbook(seed=1)
    with file.open("w") as lines:
        for question in handbook.questions(QUESTIONS):
            context = handbook.retrieve(question.text, CHUNKS)
            row = {
                "prompt": question.text,
                "pacer": {"context": context},
                "expect": question.answer,
            }
            print(json.dumps(row), file=lines)


@contextlib.contextmanager
def stand_in() -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


@contextlib.contextmanager
def gateway(pacer: Path, upstream_url: str, folder: Path) -> Iterator[str]:
    log = folder / "log"
    command = [str(pacer), "serve", "-c", str(HERE / "pacer.yaml"), "--listen", "127.0.0.1:0"]
    command += ["--data-dir", str(folder / "data")]
    environment = os.environ | {"STAND_IN_URL": upstream_url}
    with log.open("w") as out, subprocess.Popen(command, stderr=out, env=environment) as process:
        try:
            deadline = time.monotonic() + START_PATIENCE_SECONDS
            while not (found := re.search(r"listening on (http://[\d.]+:\d+)\D", log.read_text())):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"pacer did not start:\n{log.read_text()}")
                time.sleep(0.05)
            yield found[1]
        finally:
            process.terminate()


def bench(pacer: Path, url: str, workflow: str, prompts: Path, result: Path) -> None:
    print(f"Asking {QUESTIONS} questions through the workflow {workflow}", file=sys.stderr)
    command = [str(pacer), "bench", "--url", url, "--workflow", workflow, "--concurrency", "5"]
    command += ["--prompts", str(prompts), "--price", "input:2,output:8", "--out", str(result)]
    command += ["--label", "model=simulated"]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pacer", type=Path, default=HERE.parents[1] / "build/pacer")
    parser.add_argument("--out", type=Path, help="a folder in which to keep the two results")
    arguments = parser.parse_args()
    pacer = arguments.pacer.resolve()
    if not pacer.is_file():
        parser.error(f"{pacer} is missing; run scripts/build")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        out = arguments.out or folder
        out.mkdir(parents=True, exist_ok=True)
        results = [out / "all_chunks.json", out / "packed.json"]
        write_prompts(folder / "prompts.jsonl")
        with stand_in() as upstream_url, gateway(pacer, upstream_url, folder) as url:
            for result in results:
                bench(pacer, url, result.stem, folder / "prompts.jsonl", result)
        print("The model is simulated, and so are its timings.", flush=True)
        return subprocess.run([pacer, "compare", *results], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
