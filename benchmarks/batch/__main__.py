import argparse
import http.client
import json
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from openai import DefaultHttpxClient, OpenAI

from benchmarks.common import process
from benchmarks.common.command import describe_machine, exit_with, grid, workspace
from benchmarks.common.process import PATIENCE_S, Json, Spoiled, family, running

FILE_BYTES = 200 << 20
TARGET_MB = 100
LINES = 50000, 200, 25
SIMULATOR = "--profile", "instant", "--output-tokens", 600


def encode(number: int, filling: int) -> bytes:
    """A long line is an image, as the simulator's context would not hold that much text."""
    content: list[Json] = [{"type": "text", "text": ("word " * 1000)[:filling]}]
    if filling > 5000:
        url = "data:image/png;base64," + "A" * filling
        content = [{"type": "image_url", "image_url": {"url": url}}]
    body = {"model": "m", "messages": [{"role": "user", "content": content}]}
    line = {"custom_id": str(number), "method": "POST", "url": "/v1/chat/completions", "body": body}
    return json.dumps(line).encode() + b"\n"


def write_input(path: Path, lines: int) -> None:
    size = FILE_BYTES // lines
    filling = 2 * size - len(encode(lines, size))
    with path.open("wb") as file:
        file.writelines(encode(number, filling) for number in range(lines))


def peak_mb(config: Path) -> float:
    """The most that the gateway has ever had resident."""
    [pid] = [
        p for p in family(os.getpid()) if bytes(config) in Path(f"/proc/{p}/cmdline").read_bytes()
    ]
    [kib] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) * 1024 / 1e6


@contextmanager
def health_checks(port: int) -> Iterator[list[float]]:
    """Asks the gateway's only event loop every 10 ms, and gives the milliseconds that each took."""
    times: list[float] = []
    ended = threading.Event()

    def ask() -> None:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)
        while not ended.wait(0.01):
            began = time.monotonic()
            connection.request("GET", "/healthz")
            connection.getresponse().read()
            times.append((time.monotonic() - began) * 1000)

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        yield times
    finally:
        ended.set()
        thread.join()


def run_script(port: int, path: Path, lines: int) -> list[str]:
    direct = DefaultHttpxClient(trust_env=False)
    client = OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="unused", http_client=direct)
    began = time.monotonic()
    with path.open("rb") as content:
        file = client.files.create(file=content, purpose="batch")
    uploaded = time.monotonic()
    batch = client.batches.create(
        input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h"
    )
    created = time.monotonic()
    while batch.status in ("validating", "in_progress", "finalizing"):
        time.sleep(0.2)
        batch = client.batches.retrieve(batch.id)
    if not batch.output_file_id or batch.error_file_id:
        raise Spoiled(f"the batch went wrong: {batch}")
    with client.files.with_streaming_response.content(batch.output_file_id) as output:
        answered = [int(json.loads(line)["custom_id"]) for line in output.iter_lines()]
    if sorted(answered) != list(range(lines)):
        raise Spoiled("a line has no answer, or two")
    sizes = file.bytes, client.files.retrieve(batch.output_file_id).bytes
    for each in file.id, batch.output_file_id:
        client.files.delete(each)
    seconds = uploaded - began, created - uploaded
    return [*(f"{size / 1e6:.1f} MB" for size in sizes), *(f"{s:.1f} s" for s in seconds)]


def measure(lines: int, postgres: str | None) -> tuple[list[str], bool]:
    with workspace(None) as folder, running(folder / "sim.log", "sim", *SIMULATOR) as engine:
        config, path = folder / "pacer.yaml", folder / "input.jsonl"
        settings = {
            "upstreams": {"sim": {"url": f"http://127.0.0.1:{engine}/v1"}},
            "models": {"m": {"upstream": "sim"}},
            "cluster": {"postgres": postgres} if postgres else {},
            "workers": 1,
        }
        config.write_text(json.dumps(settings))
        write_input(path, lines)
        with running(folder / "log", "serve", "-c", config) as port, health_checks(port) as times:
            figures = run_script(port, path, lines)
            peak = peak_mb(config)
    p99 = sorted(times)[len(times) * 99 // 100]
    return [f"{lines:,}", *figures, f"{p99:.1f} ms", f"{peak:.0f} MB"], peak < TARGET_MB


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="benchmarks/run batch",
        description="Runs OpenAI's SDK with files of 200 MiB, on a simulated engine. "
        f"Exits 1 unless the gateway stays under {TARGET_MB} MB.",
    )
    parser.add_argument("--pacer", type=Path, default=process.PACER, help="default: %(default)s")
    parser.add_argument("--lines", type=int, nargs="+", default=LINES, help="of each file")
    parser.add_argument("--postgres", metavar="URL", help="a database to use in place of SQLite")
    arguments = parser.parse_args()
    process.PACER = str(arguments.pacer)
    results = [measure(lines, arguments.postgres) for lines in arguments.lines]
    head = ["Lines", "Input", "Output", "Upload", "Create", "p99 of /healthz", "Peak memory"]
    rows = [[*row, "met" if is_met else "missed"] for row, is_met in results]
    sys.stdout.write(f"Simulated engine, on {describe_machine()}:\n\n")
    print(grid([[*head, "Verdict"], *rows], "table"))
    return 0 if all(is_met for _, is_met in results) else 1


if __name__ == "__main__":
    exit_with(main)
