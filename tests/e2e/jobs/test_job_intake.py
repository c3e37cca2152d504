"""Large jobs, which are written down in slices."""

import contextlib
import sqlite3

from harness.checks import assert_error
from harness.jobs import Job, ask, echo, items, submit
from harness.upstream import hang
from harness.wire import PATIENCE, wait_for

SLOW_WHILE_TOLD = """
    CREATE TABLE told AS SELECT 1;
    CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep(0.05) FROM told; RETURN NULL; END';
    CREATE TRIGGER slow AFTER INSERT ON job_requests EXECUTE FUNCTION dawdle()"""
SLEEPERS = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"


def in_file(gateway, script):
    with contextlib.closing(sqlite3.connect(gateway.data_dir / "jobs.db", PATIENCE)) as db:
        db.executescript(script)


def test_a_cancel_and_the_heartbeat_do_not_wait_for_a_large_job(serve, upstream, postgres):
    upstream.play([hang])
    gateway = serve(cluster={"postgres": postgres.url})
    small = submit(gateway, items(1))
    upstream.request()
    postgres.query(SLOW_WHILE_TOLD)
    body = {"requests": [{}] * 20_000}  # 20 seconds of writing, unless it is told otherwise
    large = gateway.connect().send("POST", "/pacer/jobs", body)
    wait_for(lambda: postgres.number(SLEEPERS), "the writing to begin", 0.1)
    assert small.request("POST", "/cancel").json["state"] == "cancelled"
    assert upstream.request().hung_up.wait(PATIENCE)
    assert [job["id"] for job in gateway.request("GET", "/pacer/jobs").json["jobs"]] == [small.id]

    postgres.query("UPDATE job_nodes SET beat = -1")
    wait_for(lambda: postgres.number("SELECT beat FROM job_nodes") >= 0, "a beat", 0.1)
    postgres.query("UPDATE job_drafts SET node = 0")  # as others do who give a node up
    assert_error(large.response().read(), 503, "overloaded", "cut short")
    left = "SELECT (SELECT count(*) FROM job_requests) + (SELECT count(*) FROM job_drafts)"
    wait_for(lambda: postgres.number(left) == 0, "its prompts to go", 0.1)
    assert postgres.number("SELECT count(*) FROM jobs") == 1


def test_two_large_jobs_with_one_key_become_one(serve, upstream, kept_in):
    upstream.play(echo)
    gateway, once = serve(**kept_in), {"idempotency-key": "k"}
    batch = [item | {"body": ask(n, padding="x" * 600_000)} for n, item in enumerate(items(5))]
    sent = [gateway.connect().send("POST", "/pacer/jobs", {"requests": batch}, once) for _ in "ab"]
    first, second = (Job(gateway, each.response().read()) for each in sent)
    assert first.id == second.id
    first.assert_answered(5)
    assert len(upstream.requests) == 5


def test_no_prompt_outlives_a_failed_or_killed_submission_or_its_item(serve, upstream):
    def erased():
        files = gateway.data_dir.glob("jobs.db*")
        return not any(b"question-" in file.read_bytes() for file in files)

    upstream.play(echo)
    gateway = serve()
    job = submit(gateway, items(1))
    job.assert_answered(1)
    wait_for(erased, "the prompt of an item that is done to go", 0.1)

    gateway.process.kill()
    gateway.process.wait(PATIENCE)
    in_file(
        gateway,
        """INSERT INTO job_drafts SELECT 'job_cut', node FROM job_nodes;
        INSERT INTO job_requests VALUES ('job_cut', 0, 0, '', '', 'question-cut');
        CREATE TRIGGER fault BEFORE INSERT ON job_requests WHEN new.item = 1100
            BEGIN SELECT raise(ABORT, 'a fault'); END""",
    )
    assert not erased()
    gateway.restart(kill=True)
    wait_for(erased, "the prompts of a killed submission to go", 0.1)

    refused = gateway.request("POST", "/pacer/jobs", {"requests": items(1200)})
    assert_error(refused, 503, "overloaded")
    wait_for(erased, "the prompts of a failed submission to go", 0.1)
    assert [each["id"] for each in gateway.request("GET", "/pacer/jobs").json["jobs"]] == [job.id]
    assert len(upstream.requests) == 1
