"""Reads traces as they are stored (core/trace/wire.h), for the fields that no output shows."""

import contextlib
import sqlite3

ATTEMPTS = 52


def fields_of(record):
    """The values under each tag: numbers, or bytes."""
    rest, fields = iter(record), {}

    def varint(byte):
        return byte if byte < 128 else byte - 128 + 128 * varint(next(rest))

    for first in rest:
        key, number = varint(first), varint(next(rest))
        value = bytes(next(rest) for _ in range(number)) if key % 2 else number
        fields.setdefault(key // 2, []).append(value)
    return fields


def stored_traces(gateway):
    with contextlib.closing(sqlite3.connect(gateway.data_dir / "pacer.db")) as db:
        days = db.execute("SELECT name FROM sqlite_master WHERE name GLOB 'traces_[0-9]*'")
        rows = [row for (day,) in list(days) for row in db.execute(f"SELECT record FROM {day}")]
    return [fields_of(record) for (record,) in rows]


def attempts_of(trace):
    return [fields_of(attempt) for attempt in trace[ATTEMPTS]]
