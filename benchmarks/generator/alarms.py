"""How often `pacer compare` cries wolf, and how often it finds a true regression."""

import json
import math
import random
import tempfile
from collections import Counter
from pathlib import Path

from .tools import Finding, pacer

PAIRS, CALLS, VARIATION, TOKENS = 200, 1000, 0.3, 100
SIGMA = math.sqrt(math.log(1 + VARIATION**2))
GATES = ("worse", "ttft_ms.p50>+0%", "ttft_ms.p95>+0%")


def write_run(file: Path, draws: random.Random, slowdown: float) -> None:
    """Poisson arrivals, whose TTFT and TPOT are log-normal. Only TTFT slows down."""
    records, start = [], 0.0
    for _ in range(CALLS):
        start += draws.expovariate(1 / 100)
        ttft = 200 * slowdown * draws.lognormvariate(0, SIGMA)
        tpot = 20 * draws.lognormvariate(0, SIGMA)
        total = ttft + tpot * (TOKENS - 1)
        times = {"start_ms": start, "end_ms": start + total, "total_ms": total}
        outcome = {"status": "ok", "within_budget": True, "output_tokens": TOKENS}
        records.append(times | outcome | {"ttft_ms": ttft, "tpot_ms": tpot})
    file.write_text(json.dumps({"format": "pacer-bench", "version": 1, "records": records}))


def shares_tripped(slowdown: float, seed: int) -> dict[str, float]:
    draws = random.Random(seed)
    tripped: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        before, after = Path(folder, "before.json"), Path(folder, "after.json")
        for _ in range(PAIRS):
            write_run(before, draws, 1)
            write_run(after, draws, slowdown)
            result = pacer("compare", before, after, *(f"--fail-if={gate}" for gate in GATES))
            tripped.update(each["gate"] for each in result["gates"] if each["outcome"] == "tripped")
    return {gate: 100 * tripped[gate] / PAIRS for gate in GATES}


def run() -> Finding:
    false, found = shares_tripped(1, seed=1), shares_tripped(1.1, seed=2)
    return Finding(
        [{"gate": gate, "false_alarms_%": false[gate], "found_%": found[gate]} for gate in GATES],
        {
            "at most 8% false alarms": max(false.values()) <= 8,
            "at least 90% of 10% regressions found by the gate `worse`": found["worse"] >= 90,
        },
    )
