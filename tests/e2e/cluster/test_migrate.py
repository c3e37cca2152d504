"""pacer migrate: from the data directories of single gateways into one PostgreSQL."""

import contextlib
import json
import sqlite3
import subprocess
import threading

import pytest
from harness.gateway import PACER, one_model, run_pacer
from harness.jobs import Job, echo, items, number_of, submit
from harness.nodes import assert_stored_once, health, node_config, report
from harness.runs import Run
from harness.upstream import until, whole
from harness.wire import wait_for

PRICED = {"price": {"input": 2, "output": 8}}


@pytest.fixture
def target(postgres, upstream, tmp_path):
    file = tmp_path / "cluster.yaml"
    file.write_text(json.dumps(node_config(upstream, postgres.url, "a")))
    return file


def migrate(target, gateway):
    """How many rows of each table it copied."""
    done = run_pacer("migrate", "-c", target, "--data-dir", gateway.data_dir)
    assert done.returncode == 0, done.stderr
    return {name: int(rows) for name, rows in map(str.split, done.stdout.splitlines())}


def rounded(value):
    """Sums of money differ in their last digits with the order in which they are added."""
    return json.loads(json.dumps(value), parse_float=lambda text: float(f"{float(text):.9g}"))


def views(source):
    period = ["--from", "2020-01-01", "--to", "2090-01-01"]
    rows = [report(source, *period, "--by", labels) for labels in ("model,status", "tenant")]
    traces = run_pacer("trace", "--last", 1000, "--format", "json", *source).stdout
    rows.append(report(source, *period, "--view", "feature"))
    return rounded(rows), traces


def local_tables(gateway):
    """The number of rows in each table of the directory that holds data."""
    found = {}
    for file in gateway.data_dir.glob("*.db"):
        with contextlib.closing(sqlite3.connect(file)) as db:
            for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
                [(count,)] = db.execute(f"SELECT count(*) FROM {name}")
                name = "traces" if name.startswith("traces_") else name
                found[name] = found.get(name, 0) + count
    bookkeeping = ("days", "grains", "origin", "tenant_hours", "ledger_sources", "incomplete_days")
    bookkeeping += ("imported_spend", "cluster_spend", "open_responses")
    bookkeeping += ("spend_crossings", "spend_messages")
    bookkeeping += ("tenant_days", "summaries_due", "segments", "segment_parts", "corrections")
    return {name: count for name, count in found.items() if name not in bookkeeping}


def test_every_table_is_copied_once_and_reports_stay_the_same(
    postgres, target, start_gateway, upstream, start_upstream
):
    alert = {"name": "slow", "metric": "total_ms.p95", "above": 0, "window": "10s", "min_calls": 1}
    upstream.play(echo)
    engine = start_upstream(whole(b"vllm:num_requests_running 8\n"))
    watched = {"metrics_url": engine.url}
    gateway = start_gateway(one_model(upstream, None, watched, PRICED, alerts=[alert]))
    run = Run(gateway)
    call = run.call(body=items(1)[0]["body"])
    run.span("retrieval", 5)
    run.finish()
    gateway.trace(call)
    assert run.judge(False, call).status in (200, 202)
    engine.request(1)
    job = submit(gateway, items(4), {"x-pacer-tenant": "acme"})
    job.assert_answered(4)
    gateway.call(body=b"{")
    wait_for(lambda: b'"firing"' in gateway.request("GET", "/pacer/alerts").body, "the alert")
    refused = run_pacer("migrate", "-c", target, "--data-dir", gateway.data_dir)
    assert refused.returncode == 1 and "Stop it" in refused.stderr
    gateway.stop()
    before, tables = views(gateway.source), local_tables(gateway)
    filled = "traces rollups runs run_parts engine_samples jobs job_results alerts"
    assert all(tables[name] for name in filled.split()), tables

    assert migrate(target, gateway) == tables
    assert migrate(target, gateway) == dict.fromkeys(tables, 0)
    assert {name: postgres.number(f"SELECT count(*) FROM {name}") for name in tables} == tables
    assert views(["-c", target]) == before == views(gateway.source)

    # That was a rehearsal: it goes on alone, changes a stored call, and is copied again.
    gateway.restart().call(body=items(1)[0]["body"])
    assert run.judge(True, call).status in (200, 202)
    gateway.stop()
    migrate(target, gateway)
    assert views(["-c", target]) == views(gateway.source) != before


def test_several_directories_go_into_a_live_cluster_which_finishes_their_jobs(
    postgres, target, start_gateway, upstream
):
    go = threading.Event()
    upstream.play(lambda r: [*([until(go)] if number_of(r) >= 3 else []), *echo(r)])
    live = start_gateway(node_config(upstream, postgres.url, "live"))
    olds = [start_gateway(one_model(upstream)) for _ in range(2)]
    same_key = {"idempotency-key": "k"}
    done = [submit(old, items(1), same_key) for old in olds]
    for job in done:
        job.assert_answered(1)
    unfinished = submit(olds[0], items(6), parallel=1)
    unfinished.until(lambda job: job["done"] == 3)
    ids = [node.call(body=items(1)[0]["body"]).id for node in (live, *olds)]
    wait_for(lambda: health(olds[0])["traces_written"] == 5, "its traces")
    asked = len(upstream.requests)
    # One joins the cluster first and is copied while it runs. The other is stopped for good.
    olds[0].write_config(node_config(upstream, postgres.url, "joined"))
    olds[0].restart(kill=True)
    olds[1].stop()
    go.set()
    for old in olds:
        migrate(target, old)

    for job, count in [(done[0], 1), (done[1], 1), (unfinished, 6)]:
        Job(live, job.accepted).assert_answered(count)
    again = migrate(target, olds[0])
    del again["ledger"]  # a node that runs adds to its own, and may not have sent the newest row
    assert set(again.values()) == {0}
    assert postgres.number("SELECT count(*) FROM job_requests") == 0
    assert sorted(map(number_of, upstream.requests[asked:]))[-3:] == [3, 4, 5]
    stored = [trace["request_id"] for trace in live.traces(11)]
    assert set(ids) < set(stored) and len(stored) == 11
    assert_stored_once(live, stored)
    olds[0].stop()
    assert set(migrate(target, olds[0]).values()) == {0}


def test_an_interrupted_copy_goes_on_where_it_was(postgres, target, serve):
    gateway, count = serve(), 5000
    gateway.call()
    gateway.stop()
    migrate(target, gateway)  # which makes the tables
    gateway.restart().stop()
    with contextlib.closing(sqlite3.connect(gateway.data_dir / "pacer.db")) as db, db:
        [(table,)] = db.execute("SELECT name FROM sqlite_master WHERE name GLOB 'traces_2*'")
        [(first, record)] = db.execute(f"SELECT id, record FROM {table}")
        more = [(first + n, record) for n in range(1, count)]
        db.executemany(f"INSERT INTO {table} VALUES (?, ?)", more)
    with postgres.connect() as holder:
        # The second of its transactions waits for a lock, and is killed there.
        holder.query(
            "CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS"
            " 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NEW; END';"
            "CREATE TRIGGER wait BEFORE UPDATE ON copies FOR EACH ROW EXECUTE FUNCTION wait();"
            "SELECT pg_advisory_lock(7)"
        )
        command = [PACER, "migrate", "-c", target, "--data-dir", gateway.data_dir]
        with subprocess.Popen(command) as process:
            try:
                wait_for(lambda: holder.query("SELECT 1 FROM pg_locks WHERE NOT granted"), "it")
            finally:
                process.kill()
    copied = postgres.number("SELECT count(*) FROM traces")
    assert 1 < copied < count
    assert migrate(target, gateway)["traces"] == count - copied
    assert postgres.query("SELECT count(*), count(DISTINCT id) FROM traces") == [(str(count),) * 2]
    (gateway.data_dir / "pacer.db").unlink()  # so that the test's end need not list them all


def test_it_says_what_is_missing(postgres, target, tmp_path):
    done = run_pacer("migrate", "--data-dir", tmp_path, cwd=tmp_path)
    assert done.returncode == 2 and "cluster.postgres" in done.stderr
    done = run_pacer("migrate", "-c", target, "--data-dir", tmp_path / "none")
    assert done.returncode == 1 and "no data in" in done.stderr
    assert not (tmp_path / "none").exists()
