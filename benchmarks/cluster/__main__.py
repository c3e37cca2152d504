"""Measures what a trace costs pacer and PostgreSQL, and how fast a node catches up."""

import argparse
import importlib
import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from benchmarks.common import bodies
from benchmarks.common.command import describe_machine
from benchmarks.common.process import Spoiled, family, wait_until
from benchmarks.common.proxies import KEY, PACER_CONFIG, Pacer
from benchmarks.common.rig import CONNECTIONS, IDLE_CALLS, KB, Figures, Rig, rigged

# PostgreSQL's own defaults, where the tests' server departs from them.
DURABLE = {"fsync": "on", "full_page_writes": "on", "autovacuum": "on", "shared_buffers": "128MB"}
STORE_SHARE_MAX = 0.25
RUN_CALLS = 2000
ADMIN = {"authorization": f"Bearer {KEY}"}
ROWS = {
    "loop_us": "CPU of pacer's event loop, µs a call",
    "writer_us": "CPU of pacer's two store threads, µs a trace",
    "postgres_us": "CPU of PostgreSQL, µs a trace",
    "table_bytes": "Table and index, bytes a trace",
    "wal_bytes": "Write-ahead log, bytes a trace",
    "spool_bytes": "spool.db, bytes a trace",
    "catch_up_per_s": "One node catching up, traces a second",
    "run_us": "CPU of PostgreSQL, µs a run of one call",
}


def cpu_by_thread(*pids: int) -> Counter[str]:
    """Nanoseconds so far, by the threads' names."""
    total: Counter[str] = Counter()
    for task in (task for pid in pids for task in Path(f"/proc/{pid}/task").glob("*")):
        try:
            name = (task / "comm").read_text().strip()
            total[name] += int((task / "schedstat").read_text().split()[0])
        except OSError:
            continue  # it has just exited
    return total


def spent(rig: Rig, database: Any) -> Counter[str]:
    return cpu_by_thread(rig.proxy.process.pid, *family(database.server.process.pid))


def await_count(rig: Rig, name: str, count: int) -> None:
    def has_come() -> bool:
        with closing(HTTPConnection("127.0.0.1", rig.proxy.port)) as connection:
            connection.request("GET", "/healthz", headers=ADMIN)
            health = json.load(connection.getresponse())
        if health["traces_dropped"]:
            raise Spoiled(f"{health['traces_dropped']} traces were dropped")
        return bool(health[name] >= count)

    wait_until(has_come, f"{name} to reach {count}")


def in_steady_state(rig: Rig, database: Any, calls: int) -> Figures:
    log_position = "SELECT pg_current_wal_lsn() - '0/0'"
    log_before, before = database.number(log_position), spent(rig, database)
    rig.load(calls, connections=CONNECTIONS)
    await_count(rig, "traces_written", rig.calls)
    ns = spent(rig, database) - before
    size = "SELECT sum(pg_total_relation_size(name::regclass)) FROM days WHERE grain = 0"
    return {
        "loop_us": ns["pacer-loop"] / calls / 1000,
        "writer_us": (ns["pacer-store"] + ns["pacer-shipper"]) / calls / 1000,
        "postgres_us": ns["postgres"] / calls / 1000,
        "table_bytes": database.number(size) / rig.calls,
        "wal_bytes": (database.number(log_position) - log_before) / calls,
    }


def after_an_outage(rig: Rig, database: Any, calls: int) -> Figures:
    database.server.stop()
    written = rig.calls
    rig.load(calls, connections=CONNECTIONS)
    await_count(rig, "traces_waiting", calls)
    spooled = (rig.proxy.folder / "data/spool.db").stat().st_size
    database.server.start()
    await_count(rig, "traces_written", written + 1)
    started, left = time.monotonic(), rig.calls - database.number("SELECT count(*) FROM traces")
    await_count(rig, "traces_written", rig.calls)
    return {"spool_bytes": spooled / calls, "catch_up_per_s": left / (time.monotonic() - started)}


def with_runs(rig: Rig, database: Any) -> Figures:
    before, body = spent(rig, database), bodies.request(KB)
    with closing(HTTPConnection("127.0.0.1", rig.proxy.port)) as connection:
        for number in range(RUN_CALLS):
            headers = ADMIN | {"x-pacer-run": f"r{number}"}
            connection.request("POST", "/v1/chat/completions", body, headers)
            response = connection.getresponse()
            if not response.read() or response.status != 200:
                raise Spoiled(f"a call of a run got status {response.status}")
    rig.calls += RUN_CALLS

    def are_folded() -> bool:
        time.sleep(0.5)  # each look is a new connection
        return bool(database.number("SELECT count(*) FROM runs WHERE due_us > 0") == RUN_CALLS)

    wait_until(are_folded, "the runs to be summed up")
    return {"run_us": (spent(rig, database) - before)["postgres"] / RUN_CALLS / 1000}


def one_round(database: Any, calls: int) -> Figures:
    class Node(Pacer):
        template = PACER_CONFIG + f"cluster:\n  postgres: {database.url}\n"

    with rigged(Node, bodies.request(KB), bodies.whole_reply()) as rig:
        rig.load(IDLE_CALLS)
        await_count(rig, "traces_written", rig.calls)
        figures = in_steady_state(rig, database, calls) | after_an_outage(rig, database, calls)
        return figures | with_runs(rig, database)


def main() -> int:
    parser = argparse.ArgumentParser(prog="benchmarks/run cluster", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--calls", type=int, default=200_000, help="in each half of a round")
    given = parser.parse_args()
    harness = importlib.import_module("harness.postgres")
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            closing(harness.Server(Path(folder), DURABLE)) as server,
        ):
            server.start()
            rounds = [one_round(server.create_database(), given.calls) for _ in range(given.rounds)]
    except Spoiled as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    medians = {name: statistics.median(each[name] for each in rounds) for name in ROWS}
    print(f"Medians of {given.rounds} rounds, on {describe_machine()}")
    for name, title in ROWS.items():
        print(f"{title:<48}{medians[name]:>12,.1f}")
    share = medians["writer_us"] / medians["loop_us"]
    print(f"The store's threads add {share:.0%} to a call; the target is {STORE_SHARE_MAX:.0%}")
    return int(share > STORE_SHARE_MAX)


if __name__ == "__main__":
    sys.exit(main())
