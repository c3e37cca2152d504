"""The machine lets pacer down: its sockets, descriptors, disk, database and clock."""

import contextlib
import json
import os
import resource
import sqlite3
import threading
import time
from datetime import datetime

import pytest
from harness.checks import assert_error
from harness.dialects import ROUTES, STREAM_ROUTES, answer, healthy
from harness.gateway import one_model
from harness.jobs import echo, items, submit
from harness.steering import needs_program
from harness.upstream import until, whole
from harness.wire import wait_for

pytestmark = needs_program

CHAT, DAY = answer("chat"), 86400
PRICED = {"price": {"input": 1000, "output": 1000}}
CALL_USD = 0.018


def health(gateway):
    return gateway.request("GET", "/healthz").json


def spent(gateway):
    return gateway.request("GET", "/pacer/limits").json["spend"]["usd_this_month"]


def ids(gateway, count):
    return [trace["request_id"] for trace in gateway.traces(count)]


def assert_sound(gateway):
    files = list(gateway.data_dir.glob("*.db"))
    assert gateway.data_dir / "pacer.db" in files
    for file in files:
        with contextlib.closing(sqlite3.connect(file)) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.parametrize("most", [3, 200])
def test_short_reads_and_writes(start_steered, upstream, most):
    gateway = start_steered(one_model(upstream, passthrough="u", export={"jsonl": "out"}))
    gateway.steering.io_bytes, prompt = most, "카나리아 " * 400
    for route in ROUTES:
        assert gateway.call(route, prompt=prompt).json == answer(route).body
        assert prompt in json.dumps(upstream.requests[-1].json, ensure_ascii=False)
    for route in STREAM_ROUTES:
        assert gateway.call(route, stream=True).body == answer(route).relayed
    upstream.play(whole(bytes(range(256)) * 20))
    assert gateway.request("POST", "/v1/files", b"x").body == bytes(range(256)) * 20
    gateway.stop()
    exported = [json.loads(line) for line in (gateway.folder / "out").read_text().splitlines()]
    assert [each["status"] for each in exported] == ["ok"] * 9
    assert gateway.steering.io_cuts > 100


def test_no_descriptor_is_left(serve, upstream):
    gateway = serve()
    first, pid = gateway.connect(), gateway.process.pid
    assert first.request("GET", "/readyz").status == 200
    usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)

    def call(connection):
        return connection.request("POST", "/v1/chat/completions", {"model": "m", "messages": []})

    def leave_none():
        used = set(map(int, os.listdir(f"/proc/{pid}/fd")))
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (min(set(range(999)) - used), usual[1]))

    leave_none()
    responses = [call(first) for _ in range(6)]
    assert_error(responses[0], 502, "upstream_unreachable", "too many open files")
    resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)
    responses.append(call(first))
    assert responses[-1].status == 200

    leave_none()
    waiting = [gateway.send() for _ in range(20)]
    gateway.wait_for_log("cannot accept connections: too many open files")
    responses.append(call(first))  # the connections that are open still serve
    assert responses[-1].status == 200
    assert first.request("GET", "/pacer/report").status == 503
    gateway.reload(one_model(upstream))
    gateway.wait_for_log("reload refused.*Too many open files")
    assert ids(gateway, len(responses)) == [each.id for each in responses]
    resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)
    assert [each.response().read().status for each in waiting] == [200] * 20


@contextlib.contextmanager
def full_disk(gateway):
    gateway.steering.disk_full = True
    yield "disk is full"
    gateway.steering.disk_full = False


@contextlib.contextmanager
def locks(gateway):
    with contextlib.ExitStack() as stack:
        for file in gateway.data_dir.glob("*.db"):
            stack.enter_context(contextlib.closing(sqlite3.connect(file))).execute(
                "BEGIN IMMEDIATE"
            )
        yield "database is locked"


@pytest.mark.parametrize("trouble", [full_disk, locks])
def test_nothing_can_be_stored_for_a_while(start_steered, upstream, trouble):
    config = one_model(upstream, model=PRICED, spend={"usd_per_month": 9}, export={"jsonl": "out"})
    gateway = start_steered(config)
    upstream.play(echo, healthy)
    job = submit(gateway, items(1))
    job.assert_answered(1)
    calls = ids(gateway, 1)
    with trouble(gateway) as cause:
        responses = [gateway.call(stream=True) for _ in range(3)]
        gateway.wait_for_log(f"cannot store spend.*{cause}")
        gateway.wait_for_log(f"error: cannot (store traces|remove old data).*{cause}")
        assert health(gateway)["status"] == "degraded"
        assert gateway.request("GET", "/pacer/report").json["total"]["calls"] == 1
        refused = gateway.request("POST", "/pacer/jobs", {"requests": items(1)})
        assert_error(refused, 503, "overloaded")
        responses.append(gateway.call())
    assert [each.status for each in responses] == [200] * 4
    calls += [each.id for each in responses]
    wait_for(lambda: health(gateway)["status"] == "ok", "recovery")
    gateway.restart()
    assert ids(gateway, 5) == calls and spent(gateway) == pytest.approx(5 * CALL_USD)
    exported = [json.loads(line) for line in (gateway.folder / "out").read_text().splitlines()]
    assert [each["request_id"] for each in exported] == calls
    job.assert_answered(1)
    assert_sound(gateway)


def test_a_database_that_is_damaged_under_pacer_is_left_alone(serve):
    gateway = serve()
    gateway.call()
    gateway.stop()
    file = gateway.data_dir / "pacer.db"
    sound = file.read_bytes()
    with contextlib.closing(sqlite3.connect(file)) as db:
        roots = "SELECT rootpage FROM sqlite_master WHERE name LIKE 'traces_2%'"
        [(page,)], [(size,)] = db.execute(roots).fetchall(), db.execute("PRAGMA page_size")
    damaged = sound[: (page - 1) * size] + b"\xff" * size + sound[page * size :]
    file.write_bytes(damaged)
    gateway.restart()
    assert gateway.call().status == 200
    gateway.wait_for_log("pacer.db is damaged.*restore a backup")
    wait_for(lambda: health(gateway)["status"] == "degraded", "the health check to tell")
    assert gateway.call(stream=True).body == CHAT.relayed
    assert_error(gateway.request("GET", "/pacer/traces"), 503, "overloaded", "damaged")
    gateway.stop()
    assert file.read_bytes() == damaged


def seconds_off(trace):
    return datetime.fromisoformat(trace["time"]).timestamp() - time.time()


@pytest.mark.parametrize("jump", [4000 * DAY, -4000 * DAY])
def test_a_clock_that_jumps_and_comes_back_changes_nothing(start_steered, upstream, jump):
    budget = {"cache": {"ttl": "1h", "scope": "tenant"}, "max_total_ms": 60000}
    gateway = start_steered(one_model(upstream, budget, model=PRICED, spend={"usd_per_month": 9}))
    gate, steering = threading.Event(), gateway.steering
    steering.haste = True
    upstream.play(healthy, lambda request: [until(gate), *echo(request)])
    first = gateway.call()
    job = submit(gateway, items(1))
    upstream.request(1)

    steering.wall_shift_s = jump
    during = gateway.call()
    gateway.wait_for_log("clock has jumped")
    assert during.headers["x-pacer-cache"] == "hit"
    assert abs(seconds_off(gateway.trace(during))) < 600
    assert spent(gateway) == pytest.approx(CALL_USD)
    assert job.get()["state"] == "running"
    gate.set()
    job.assert_answered(1)

    steering.wall_shift_s = 0
    after = gateway.call()
    gateway.wait_for_log("clock is back in step")
    assert first.id < during.id < after.id and len(upstream.requests) == 2
    assert {first.id, during.id, after.id} < set(ids(gateway, 4))
    assert spent(gateway) == pytest.approx(2 * CALL_USD)


def test_a_new_time_that_holds_is_followed_but_erases_nothing_for_a_day(start_steered, upstream):
    gateway = start_steered(one_model(upstream))
    steering = gateway.steering
    steering.haste = True
    upstream.play(echo, healthy)
    job = submit(gateway, items(1))
    job.assert_answered(1)
    [old] = ids(gateway, 1)

    steering.wall_shift_s = 4000 * DAY
    gateway.wait_for_log("clock has jumped")
    steering.uptime_shift_s = 301
    assert seconds_off(gateway.trace(gateway.call())) == pytest.approx(4000 * DAY, abs=900)
    gateway.trace(gateway.call())  # old data is looked for after each commit
    assert old in ids(gateway, 3)
    job.assert_answered(1)

    steering.uptime_shift_s += DAY
    gateway.call()
    wait_for(lambda: old not in ids(gateway, 3), "retention")
    assert job.request("GET").status == 404
