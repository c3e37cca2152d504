"""Jobs through crashes, restarts and a full disk, and what is left of them afterwards."""

import collections
import contextlib
import random
import resource
import shutil
import sqlite3
import stat
import subprocess
import threading
import time

import pytest
from harness.checks import assert_error, assert_has
from harness.failover import after, late
from harness.gateway import Gateway, one_model
from harness.jobs import ask, echo, items, number_of, submit, submit_call
from harness.upstream import hang, until, whole
from harness.wire import PATIENCE, wait_for

HOSTED = {"tools": [{"type": "mcp", "server_label": "shop", "server_url": "https://shop.example"}]}


def on_disk(gateway, job, scratch):
    """The job's finished and claimed items, from a copy of what a dead gateway left."""
    for file in scratch.glob("jobs.db*"):
        file.unlink()
    for name in ("jobs.db", "jobs.db-wal"):
        shutil.copy(gateway.data_dir / name, scratch)
    with contextlib.closing(sqlite3.connect(scratch / "jobs.db")) as db:
        return [
            {item for (item,) in db.execute(f"SELECT item FROM {table} WHERE job = ?", [job.id])}
            for table in ("job_results", "job_claims")
        ]


def test_a_thousand_items_survive_twenty_kills(start_gateway, upstream, tmp_path):
    def config(life):
        return one_model(upstream, upstream={"headers": {"x-life": str(life)}})

    def script(request):
        number = number_of(request)
        if number < 1000:
            lives[int(request.headers["x-life"])].append(number)
        # So that the job cannot outrun its kills.
        return [lambda _: wait_for(lambda: not reach <= number < 1000, "leave"), *echo(request)]

    lives = [[] for _ in range(21)]
    dice, reach, parallel = random.Random(7), 0, 8
    upstream.play(script)
    gateway = start_gateway(config(0), "--workers", "2")
    job, small, left = submit(gateway, items(1000), parallel=parallel), [], []
    for life, moment in enumerate(sorted(dice.sample(range(950), 20))):
        reach = moment + 40
        wait_for(lambda: max(lives[life], default=-1) >= moment, "the moment", 0.002)  # noqa: B023
        time.sleep(dice.random() / 200)
        small.append(submit_call(gateway, ask(5000 + life)))
        gateway.process.kill()
        gateway.process.wait(PATIENCE)
        left.append(on_disk(gateway, job, tmp_path))
        gateway.write_config(config(life + 1))
        gateway.restart(kill=True)
    reach = 10_000
    job.assert_answered(1000)

    assert all(each.ended()["done"] == len(each.results()) == 1 for each in small)
    for life, (finished, claimed) in enumerate(left):
        before, later = set().union(*lives[: life + 1]), set().union(*lives[life + 1 :])
        assert not finished & later
        assert before & later <= claimed and len(claimed) <= parallel
    assert all(len(numbers) == len(set(numbers)) for numbers in lives)
    assert 1000 < sum(map(len, lives)) <= 1000 + 20 * parallel


@pytest.mark.parametrize("ending", ["kill", "second_signal"])
def test_an_item_that_may_have_acted_is_not_sent_again(serve, upstream, ending):
    upstream.play([hang], [hang], echo)
    gateway = serve()
    acting = [{"url": "/v1/responses", "body": ask(n, "responses", **HOSTED)} for n in (0, 2)]
    job = submit(gateway, [acting[0], ask(1), acting[1]], parallel=2)
    upstream.request(1)
    if ending == "second_signal":
        gateway.terminate()
        gateway.wait_for_log("draining")
        gateway.process.terminate()
    gateway.restart(kill=ending == "kill")
    assert job.ended()["summary"]["errors"] == {"outcome_unknown": 1}
    assert [result["status"] for result in job.results()] == [502, 200, 200]
    assert collections.Counter(map(number_of, upstream.requests)) == {0: 1, 1: 2, 2: 1}


def test_a_drain_finishes_what_was_sent_and_keeps_the_rest(serve, upstream, kept_in):
    gate = threading.Event()
    upstream.play(after(until(gate), echo), echo)
    gateway = serve(upstream={"concurrency": 1}, **kept_in)
    job = submit(gateway, items(10), parallel=4)
    events = gateway.connect().send("GET", job.events_url).response()
    upstream.request()
    gateway.terminate()
    assert not events.read().cut and b'"done"}' not in events.body
    gateway.traces(3)  # of the items that it has taken out of the queue
    gate.set()
    gateway.stop()
    assert len(upstream.requests) == 1
    gateway.restart()
    job.assert_answered(10)
    assert len(upstream.requests) == 10


def test_a_drain_does_not_wait_for_a_retry(serve, upstream):
    """One item is refused before the drain begins, and one during it."""
    gate, refusal = threading.Event(), whole({}, 429, {"retry-after": 60})
    upstream.play(lambda request: [*[until(gate)] * number_of(request), *refusal])
    gateway = serve({"max_total_ms": 600_000})
    job = submit(gateway, items(2))
    upstream.request(1)
    gateway.terminate()
    gateway.traces(1)
    gate.set()
    gateway.stop()
    upstream.play(echo)
    gateway.restart()
    job.assert_answered(2)


# It unmounts when its input ends, so even if pytest is killed.
MOUNT = 'mount -t tmpfs -o size=8m,mode=700 tmpfs "$0" && echo && { read _; umount --lazy "$0"; }'


def mount_small_disk(folder, cleanup):
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    keeper = subprocess.Popen(["sh", "-c", MOUNT, folder], start_new_session=True, **pipes)
    return bool(cleanup.enter_context(keeper).stdout.readline())


@pytest.fixture(params=["small_disk", "limit_on_files"])
def cramped(request, tmp_path, cleanup, upstream):
    """A gateway with little room, and a function that takes the rest or gives it back."""
    data, mounted = tmp_path / "data", request.param == "small_disk"
    data.mkdir(0o700)
    if mounted and not mount_small_disk(data, cleanup):
        pytest.skip("this user may not mount a tmpfs")
    gateway = Gateway(tmp_path, one_model(upstream))
    cleanup.callback(gateway.finish)

    def limit_files(size):
        resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def set_full(is_full):
        if not mounted:
            limit_files(8192 if is_full else 8 << 20)
        elif is_full:
            with contextlib.suppress(OSError), (data / "filler").open("wb", 0) as filler:
                while True:
                    filler.write(bytes(4096))
        else:
            (data / "filler").unlink()

    limit_files(8 << 20)
    return gateway.wait_until_listening(), set_full


def test_a_full_disk_gives_a_refusal_and_loses_nothing(cramped, upstream):
    gateway, set_full = cramped
    gate = threading.Event()
    upstream.play(after(until(gate), echo))
    job = submit(gateway, items(40), parallel=4)
    upstream.request(3)

    def try_to_submit(padding):
        body = {"requests": [ask(99, padding="x" * padding)]}
        return gateway.request("POST", "/pacer/jobs", body)

    assert_error(try_to_submit(10 << 20), 503, "overloaded", "disk", "full")
    wait_for(lambda: (gateway.data_dir / "jobs.db-wal").stat().st_size == 0, "the room to be back")
    if gateway.data_dir.is_mount():  # in slices, which cannot be rolled back
        large = {"requests": [ask(99, padding="x" * (1 << 20))] * 10}
        assert_error(gateway.request("POST", "/pacer/jobs", large), 503, "overloaded", "disk")
        assert (gateway.data_dir / "jobs.db").stat().st_size < 1 << 20
    set_full(True)
    assert_error(try_to_submit(100_000), 503, "overloaded", "disk", "full")
    gate.set()
    gateway.wait_for_log("jobs are on hold")
    assert gateway.request("GET", "/healthz").json["status"] == "degraded"
    assert job.get()["state"] == "running"
    assert gateway.call(body=ask(100)).status == 200
    set_full(False)
    job.assert_answered(40)
    assert sorted(map(number_of, upstream.requests)) == [*range(40), 100]
    listed = gateway.restart(kill=True).request("GET", "/pacer/jobs").json["jobs"]
    assert [each["id"] for each in listed] == [job.id]


def test_files_are_private_and_are_erased_in_time(serve, upstream):
    def holds(text):
        return any(text in file.read_bytes() for file in gateway.data_dir.glob("jobs.db*"))

    upstream.play(late(1.5, echo), echo)
    gateway = serve(retention={"jobs": "1s"})
    assert not list(gateway.data_dir.glob("jobs*"))
    big = ask(3, padding="question-in-bulk " * 20_000)
    job = submit(gateway, [*items(3), big], {"x-pacer-user": "user-of-job"}, parallel=1)
    assert all(map(holds, (b"question-2", b"question-in-bulk", b"user-of-job")))
    modes = {stat.S_IMODE(file.stat().st_mode) for file in gateway.data_dir.glob("jobs.db*")}
    assert modes == {0o600}
    events = gateway.request("GET", job.events_url).events
    assert_has(events[-1][1], state="succeeded", done=4)  # it outlived retention while it ran
    wait_for(lambda: job.request("GET").status == 404, "the job to lapse")
    wait_for(lambda: not any(map(holds, (b"question-", b"answer-", b"user-of-job"))), "erasure")
    assert gateway.request("GET", "/pacer/jobs").json["jobs"] == []

    upstream.play([hang])
    submit(gateway, items(2500)).request("POST", "/cancel")
    wait_for(lambda: not holds(b"question-"), "the erasure of what never ran")


def test_a_damaged_file_stops_only_jobs(serve, upstream):
    upstream.play(echo)
    gateway = serve()
    gateway.stop()
    (gateway.data_dir / "jobs.db").write_bytes(b"not a database" * 1000)
    refused = gateway.restart().request("POST", "/pacer/jobs", {"requests": items(1)})
    assert_error(refused, 503, "overloaded", "log")
    gateway.wait_for_log("jobs.db is damaged")
    assert gateway.call(body=ask(0)).status == 200
