"""Writes traces as pacer stores them (src/core/trace/wire.h and field.c)."""

import json
import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing
from itertools import groupby
from pathlib import Path

from benchmarks.common.process import Json, running

TAG_BITS, US_PER_DAY = 10, 86_400_000_000


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def tagged(values: dict[int, int | bytes]) -> bytes:
    return b"".join(
        varint(2 * tag + 1) + varint(len(value)) + value
        if isinstance(value, bytes)
        else varint(2 * tag) + varint(value)
        for tag, value in values.items()
    )


def streamed_call(workflow: str, input_: int, output: int, ttft_us: int, total_us: int) -> bytes:
    """One that went straight to the model "local" on the upstream "main", and succeeded."""
    attempt = tagged({1: b"local", 2: b"first", 3: b"ok", 4: 0, 5: total_us, 6: 200, 9: ttft_us})
    names: dict[int, int | bytes] = {5: workflow.encode(), 6: b"default", 7: b"default"}
    names |= {16: b"local", 18: b"main", 89: b"local", 52: attempt}
    generation_us = total_us - ttft_us
    times = {32: total_us, 33: ttft_us, 36: generation_us}
    times |= {37: 1000 * generation_us // max(output - 1, 1)}
    counts = {42: input_, 91: input_, 46: output, 38: output, 90: output}
    return tagged({**names, **times, **counts, 14: 1, 15: 1, 20: 200, 59: 1})


def new_store(folder: Path, config: Json) -> Path:
    """A data directory with no traces, in which that configuration has always been in force."""
    folder.mkdir(parents=True)
    (folder / "pacer.yaml").write_text(json.dumps(config))
    with running(
        folder / "log", "serve", "-c", folder / "pacer.yaml", "--data-dir", folder / "data"
    ):
        pass
    return folder / "data"


def add_traces(data: Path, traces: Iterable[tuple[int, bytes]]) -> None:
    """Takes ids and records, in order."""
    with closing(sqlite3.connect(data / "pacer.db")) as db, db:
        db.execute("UPDATE configurations SET since_us = 0")
        for day, rows in groupby(traces, lambda row: (row[0] >> TAG_BITS) // US_PER_DAY):
            table = time.strftime("traces_%Y%m%d", time.gmtime(day * 86400))
            db.execute(f"CREATE TABLE IF NOT EXISTS {table} (id INTEGER PRIMARY KEY, record BLOB)")
            db.execute("INSERT OR IGNORE INTO days VALUES (?)", [day])
            db.executemany(f"INSERT INTO {table} VALUES (?, ?)", rows)


def read_traces(data: Path) -> list[tuple[int, bytes]]:
    with closing(sqlite3.connect(data / "pacer.db")) as db:
        tables = db.execute("SELECT name FROM sqlite_master WHERE name GLOB 'traces_[0-9]*'")
        return sorted(row for [name] in list(tables) for row in db.execute(f"SELECT * FROM {name}"))
