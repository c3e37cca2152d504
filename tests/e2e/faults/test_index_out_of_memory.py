"""Each allocation fails in turn while a past hour is summarized, and while that is read."""

import sqlite3
import time
from contextlib import closing

from harness.gateway import one_model
from harness.steering import needs_program
from harness.wire import wait_for
from test_usage_out_of_memory import sweep

pytestmark = needs_program

HOUR_US = 3600 * 10**6
COLUMNS = "from=9d&to=1d&columns=calls,total_ms"
PAGES = [
    f"report?{COLUMNS}&by=tenant&order=calls&limit=1",
    f"report?{COLUMNS}&by=upstream",
    f"report?{COLUMNS}&by=route&tenant=acme",
    "traces?from=9d&to=1d&status=ok&order=slowest",
]


def copy_to_the_past(db):
    """Gives the start of the hour that the copies are in."""
    with db:
        [(table, day)] = db.execute(
            "SELECT name, day FROM sqlite_master, days WHERE name GLOB 'traces_*' LIMIT 1"
        )
        old = time.strftime("traces_%Y%m%d", time.gmtime((day - 2) * 86400))
        start_us = (day - 2) * 24 * HOUR_US
        db.execute(f"CREATE TABLE {old} (id INTEGER PRIMARY KEY, record BLOB)")
        db.execute("INSERT INTO days VALUES (?)", [day - 2])
        db.execute(
            f"INSERT INTO {old} SELECT (? + row_number() OVER ()) << 10, record FROM {table}",
            [start_us],
        )
    return start_us


def test_summaries_are_whole_or_absent(start_steered, upstream):
    gateway = start_steered(one_model(upstream))
    for tenant in ("acme", "acme", "other"):
        gateway.call(headers={"x-pacer-tenant": tenant})
    gateway.traces(3)

    def rows(response):
        page = response.json
        if "rows" in page:
            return [(row["calls"], row["total_ms"]["n"]) for row in page["rows"]]
        return [trace["request_id"] for trace in page["traces"]]

    def read():
        return [rows(gateway.request("GET", f"/pacer/{path}")) for path in PAGES]

    with closing(sqlite3.connect(gateway.data_dir / "pacer.db", timeout=30)) as db:
        start_us = copy_to_the_past(db)
        right = read()
        assert right[1] == [(3, 3)]
        steering = gateway.steering

        def is_done():
            due = db.execute("SELECT 1 FROM summaries_due WHERE start_us = ?", [start_us])
            return not due.fetchall()

        def is_done_after_a_call():
            gateway.call()
            return is_done()

        def summarize():
            """The writer looks for such work after each commit, which a full disk holds back."""
            steering.disk_full = True
            gateway.call()
            with db:
                db.execute("REPLACE INTO tenant_hours VALUES (?, 0, 0, NULL)", [start_us])
                db.execute("REPLACE INTO summaries_due VALUES (?, ?, 0, 0)", [start_us, HOUR_US])
            with steering.failing():
                steering.disk_full = False
                wait_for(lambda: steering.has_struck or is_done(), "a try", every=0.005)
            wait_for(is_done_after_a_call, "its summaries")
            assert read() == right

        steering.haste = True
        assert steering.sweep(summarize, depth=2) > 10
        steering.haste = False
        assert db.execute("SELECT start_us FROM segments").fetchall() == [(start_us,)]
    for path, wanted in zip(PAGES, right, strict=True):
        sweep(
            gateway,
            lambda path=path: gateway.request("GET", f"/pacer/{path}"),
            lambda response, wanted=wanted: rows(response) == wanted,
        )
