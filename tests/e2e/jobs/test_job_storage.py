"""The byte quotas of jobs, and their move from a data directory into PostgreSQL."""

import contextlib
import json
import sqlite3
import threading

import pytest
from harness.checks import assert_error
from harness.dialects import answer
from harness.gateway import Gateway, one_model, run_pacer
from harness.jobs import ask, echo, items, number_of, submit
from harness.nodes import node_config
from harness.upstream import hang, until, whole
from test_released_data import RELEASED, config_for, holds, read_job, unpack, wait_for_job


def post(gateway, size, tenant="acme", count=1):
    batch = {"requests": [ask(n, padding="x" * size) for n in range(count)], "parallel": 1}
    return gateway.request("POST", "/pacer/jobs", batch, {"x-pacer-tenant": tenant})


def test_by_default_a_tenant_cannot_pile_up_prompts(serve, upstream):
    upstream.play([hang])
    gateway = serve(upstream={"concurrency": 1})
    answers = [post(gateway, 500_000, count=16) for _ in range(9)]
    assert [each.status for each in answers[:8]] == [202] * 8
    assert_error(answers[8], 429, "rate_limited", "limits.job_backlog")
    assert post(gateway, 1000, "other").status == 202
    for job in gateway.request("GET", "/pacer/jobs").json["jobs"]:
        gateway.request("POST", f"/pacer/jobs/{job['id']}/cancel")


def test_the_backlog_shrinks_as_items_end(serve, upstream, kept_in):
    gate = threading.Event()
    upstream.play(echo, lambda request: [until(gate), *echo(request)])
    gateway = serve(limits={"job_backlog": "100KiB"}, **kept_in)
    assert_error(post(gateway, 110_000), 413, "body_too_large", "limits.job_backlog")
    first = post(gateway, 30_000, count=3).json["id"]
    upstream.request(1)
    assert [post(gateway, 30_000).status for _ in range(2)] == [202, 429]
    gateway.request("POST", f"/pacer/jobs/{first}/cancel")
    assert [post(gateway, 30_000).status for _ in range(3)] == [202, 202, 429]
    gate.set()


def test_results_count_toward_what_is_stored(serve, upstream, kept_in):
    upstream.play(lambda request: answer("chat", ["x" * 45_000]).script(request))
    gateway = serve(limits={"job_storage": "100KiB"}, **kept_in)
    once = {"x-pacer-tenant": "a", "idempotency-key": "k"}
    first = submit(gateway, items(1), once)
    first.ended()
    submit(gateway, items(1), {"x-pacer-tenant": "b"}).ended()
    assert_error(post(gateway.restart(), 8000, "a"), 429, "rate_limited", "limits.job_storage")
    assert_error(post(gateway, 20_000, "c"), 503, "overloaded", "limits.job_storage")
    assert submit(gateway, items(1), once).id == first.id


def test_items_wait_while_results_fill_the_storage(serve, upstream):
    upstream.play(lambda request: answer("chat", ["x" * 30_000]).script(request))
    gateway = serve(limits={"job_storage": "100KiB"})
    job = submit(gateway, items(5), parallel=1)
    waiting = job.until(lambda job: job["waiting_on"] or job["ended_at"])
    assert (waiting["waiting_on"], waiting["done"]) == ("job_storage_full", 2)
    gateway.reload(one_model(upstream))
    assert job.ended()["failed"] == 0 and len(upstream.requests) == 5


@pytest.fixture
def under_way(start_gateway, upstream):
    """A job on one gateway's disk, with three of its six items done, and what lets it go on."""
    go = threading.Event()
    upstream.play(lambda r: [*([until(go)] if number_of(r) >= 3 else []), *echo(r)])
    job = submit(start_gateway(one_model(upstream)), items(6), {"idempotency-key": "k"}, parallel=1)
    upstream.request(3)
    job.gateway.process.kill()
    job.gateway.process.wait()
    return job, go


def test_jobs_move_when_postgres_is_added(postgres, under_way, upstream):
    job, go = under_way
    gateway = job.gateway
    gateway.write_config(node_config(upstream, postgres.url, "a"))
    gateway.restart(kill=True)
    assert submit(gateway, items(6), {"idempotency-key": "k"}, parallel=1).id == job.id
    go.set()
    job.assert_answered(6)
    assert [*map(number_of, upstream.requests)] == [0, 1, 2, 3, 3, 4, 5]
    assert "moved 1 jobs" in gateway.log and not list(gateway.data_dir.glob("jobs.db*"))


@pytest.mark.parametrize("goes_on_alone", [False, True])
def test_what_migrate_has_copied_is_not_run_twice(
    postgres, under_way, upstream, start_gateway, tmp_path, goes_on_alone
):
    job, go = under_way
    gateway, shared = job.gateway, node_config(upstream, postgres.url, "a")
    (tmp_path / "shared.yaml").write_text(json.dumps(shared))
    copied = run_pacer("migrate", "-c", tmp_path / "shared.yaml", "--data-dir", gateway.data_dir)
    assert copied.returncode == 0, copied.stderr
    go.set()
    if goes_on_alone:
        gateway.restart(kill=True)
    else:
        postgres.query("UPDATE job_claims SET node = 0")  # in place of six silent seconds
        job.gateway = start_gateway(node_config(upstream, postgres.url, "b"))
    job.assert_answered(6)
    gateway.write_config(shared)
    job.gateway = gateway.restart(kill=True)
    job.assert_answered(6)
    assert len(upstream.requests) == 7
    assert not postgres.query("SELECT job FROM job_requests UNION SELECT job FROM job_claims")


def test_a_damaged_file_is_reported_and_holds_nothing_up(postgres, serve, upstream):
    upstream.play(echo)
    gateway = serve()
    gateway.stop()
    (gateway.data_dir / "jobs.db").write_bytes(b"not a database" * 1000)
    gateway.write_config(node_config(upstream, postgres.url, "a"))
    submit(gateway.restart(), items(2)).assert_answered(2)
    assert "were not moved" in gateway.log and (gateway.data_dir / "jobs.db").exists()


def test_released_jobs_are_counted_and_move_whole(postgres, upstream, cleanup, tmp_path):
    then = unpack(RELEASED / "0.1.0.tar.gz", tmp_path)
    upstream.play(whole({}, 503))
    gateway = Gateway(tmp_path, config_for(upstream, None))
    cleanup.callback(gateway.finish)
    upstream.request()
    gateway.wait_until_listening().stop()
    with contextlib.closing(sqlite3.connect(gateway.data_dir / "jobs.db")) as db:
        counted = dict(db.execute("SELECT id, request_bytes FROM jobs WHERE kept_bytes > 0"))
    assert counted[then["ended"]] == 0 < counted[then["unfinished"]]
    upstream.play(echo)
    gateway.write_config(config_for(upstream, postgres))
    wait_for_job(gateway.restart(), then["unfinished"])
    assert holds(read_job(gateway, then["ended"]), then["job"])
    assert holds(read_job(gateway, then["ended"], "/results"), then["results"])
