"""Runs pacer's commands, and holds what a benchmark found."""

import contextlib
import json
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PACER = ROOT / "build/pacer"
PATIENCE = 100


@dataclass
class Finding:
    rows: list[dict[str, Any]]
    targets: dict[str, bool]  # whether each was met


@contextlib.contextmanager
def simulator(*flags: object) -> Iterator[str]:
    """Gives the URL of a `pacer sim` on loopback."""
    command = [str(PACER), "sim", "--listen", "127.0.0.1:0", *map(str, flags)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            line = process.stderr.readline()
            if not line.startswith("listening on "):
                raise RuntimeError(f"the simulator did not start: {line}")
            yield line.split()[-1]
        finally:
            process.terminate()


def pacer(*arguments: object) -> Any:
    """The JSON that a command prints. A tripped gate is no failure."""
    command = [str(PACER), *map(str, arguments), "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    if not done.stdout:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout)


def bench(url: str, *flags: object) -> Any:
    result = pacer("bench", "--url", url, "--model", "sim", "--ignore-eos", *flags)
    if result["completed"] != result["offered"]:
        raise RuntimeError(f"calls failed: {result['errors']}")
    return result
