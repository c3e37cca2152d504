import argparse
import json
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.common.command import describe_machine, exit_with
from benchmarks.common.process import PACER

ROUNDS = 21
MOST_MS, MOST_MB = 20, 3
# The first loads nothing. The last has the providers with the most models.
CASES = {
    "none": ["none"],
    "openai": ["openai"],
    "openai, anthropic": ["openai", "anthropic"],
    "the five largest": ["bedrock", "openrouter", "azure", "fireworks", "openai"],
}


def start_once(providers: list[str]) -> tuple[float, float]:
    """The milliseconds until it listens, and its resident megabytes then. No upstream is called."""
    url = "http://127.0.0.1:9/v1"
    upstreams = {name: {"url": url, "provider": name} for name in providers}
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:  # so that no disk is waited for
        config = Path(folder, "pacer.yaml")
        config.write_text(json.dumps({"listen": "127.0.0.1:0", "upstreams": upstreams}))
        started = time.perf_counter()
        with subprocess.Popen([PACER, "serve", "-c", config], stderr=subprocess.PIPE) as pacer:
            try:
                assert pacer.stderr and any(b"listening" in line for line in pacer.stderr)
                took = time.perf_counter() - started
                status = Path(f"/proc/{pacer.pid}/status").read_text()
            finally:
                pacer.kill()
    return took * 1000, int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) * 1024 / 1e6


def main() -> int:
    argparse.ArgumentParser(prog="benchmarks/run catalogue", description=__doc__).parse_args()
    rounds = [{name: start_once(each) for name, each in CASES.items()} for _ in range(ROUNDS)]
    print(f"Medians of {ROUNDS} rounds on {describe_machine()}")
    met = True
    for name in list(CASES)[1:]:
        ms, mb = (statistics.median(r[name][i] - r["none"][i] for r in rounds) for i in (0, 1))
        print(f"{name:20} {ms:+5.1f} ms {mb:+5.2f} MB")
        met &= ms <= MOST_MS and mb <= MOST_MB
    return 0 if met else 1


if __name__ == "__main__":
    exit_with(main)
