"""examples/packing runs, and measures what it says."""

import json
import subprocess
import sys

from harness.gateway import PACER, ROOT


def test_it_compares_all_chunks_with_the_packed_few(tmp_path):
    command = [
        sys.executable,
        ROOT / "examples/packing/run.py",
        "--pacer",
        PACER,
        "--out",
        tmp_path,
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    for shown in ("simulated", "ttft_ms.p50", "cost_per_success", "accuracy"):
        assert shown in done.stdout
    whole, packed = (
        json.loads((tmp_path / f"{name}.json").read_text()) for name in ("all_chunks", "packed")
    )
    assert whole["completed"] == packed["completed"] == 100
    assert packed["cost_usd"] < whole["cost_usd"] / 4
    # The retriever ranks some of the needed chunks too low for them to stay.
    assert 0.8 <= packed["accuracy"] < whole["accuracy"] == 1
