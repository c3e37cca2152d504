"""How far the measured times are from those that the simulator was told to keep."""

import json
import statistics
import tempfile
from pathlib import Path

from .tools import Finding, bench, simulator

TTFT_MS, TPOT_MS, TOKENS = 200, 50, 37
CALL_S = (TTFT_MS + (TOKENS - 1) * TPOT_MS) / 1000
STREAMS = (1, 10, 100, 500, 1000, 2000)


def measure(url: str, streams: int) -> dict[str, float]:
    """Even arrivals keep that many streams open, without all of them beating in step."""
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "result.json")
        result = bench(
            url,
            *("--request-rate", streams / CALL_S, "--burstiness", "inf"),
            *("--warmup", f"{CALL_S}s", "--duration", "20s" if streams == 1 else "6s"),
            *("--isl", 100, "--osl", TOKENS, "--out", saved),
        )
        records = json.loads(saved.read_text())["records"]
    ttft = [abs(record["ttft_ms"] - TTFT_MS) for record in records]
    tpot = [abs(record["tpot_ms"] / TPOT_MS - 1) * 100 for record in records]
    generator = result["generator"]
    return {
        "streams": streams,
        "calls": len(records),
        "ttft_error_p50_ms": statistics.median(ttft),
        "ttft_error_p99_ms": statistics.quantiles(ttft, n=100, method="inclusive")[-1],
        "tpot_error_p50_%": statistics.median(tpot),
        "tpot_error_p99_%": statistics.quantiles(tpot, n=100, method="inclusive")[-1],
        "generator_busy_%": 100 * generator["cpu_s"] / generator["wall_s"],
        "fell_behind": generator["fell_behind"],
    }


def run() -> Finding:
    with simulator("--ttft-ms", TTFT_MS, "--tpot-ms", TPOT_MS, "--prefix-cache-tokens", 0) as url:
        rows = [measure(url, streams) for streams in STREAMS]
    light = [row for row in rows if row["streams"] <= 100]
    return Finding(
        rows,
        {
            "median TTFT error under 1 ms, up to 100 streams": all(
                row["ttft_error_p50_ms"] < 1 for row in light
            ),
            "median TPOT error under 1%, up to 100 streams": all(
                row["tpot_error_p50_%"] < 1 for row in light
            ),
        },
    )
