"""Jobs on three gateways that share PostgreSQL."""

import collections
import signal
import threading
import time

import pytest
from harness.checks import assert_error, assert_has
from harness.failover import after, saying
from harness.gateway import one_model
from harness.jobs import ask, echo, items, number_of, submit
from harness.processes import freeze
from harness.upstream import hang, until, whole
from harness.wire import PATIENCE, wait_for

SECRET = "whsec_" + "A" * 32
# What the others do after six silent seconds.
GIVE_UP = """DELETE FROM job_nodes WHERE node IN (SELECT node FROM job_claims);
    UPDATE job_claims SET node = 0, was_lost = 1"""


@pytest.fixture
def receiver(start_upstream):
    return start_upstream(whole({}))


@pytest.fixture
def nodes(start_gateway, upstream, receiver, postgres):
    def start(number):
        config = one_model(
            upstream,
            {"job": {"notify": "ops"}},
            {"headers": {"x-node": str(number)}},
            cluster={"postgres": postgres.url},
            webhooks={"ops": {"url": receiver.url, "secret": SECRET}},
        )
        return start_gateway(config)

    started = [start(number) for number in range(3)]
    for node in started:
        wait_for(lambda: node.request("GET", "/pacer/jobs").status == 200, "a node")  # noqa: B023
    return started


def node_of(request):
    return int(request.headers["x-node"])


def test_the_others_finish_the_items_of_a_killed_node(nodes, upstream, receiver, postgres):
    killed = []
    upstream.play(lambda request: echo(request) if killed or number_of(request) < 50 else [hang])
    job = submit(nodes[0], items(80), parallel=6)
    upstream.request(55)
    victim = node_of(upstream.request(55))
    lost = {number_of(request) for request in upstream.requests if number_of(request) >= 50}
    job.gateway = nodes[(victim + 1) % 3]
    events = nodes[(victim + 2) % 3].connect().send("GET", job.events_url).response()
    nodes[victim].process.kill()
    killed.append(victim)
    postgres.query("UPDATE job_claims SET node = 1 WHERE item = 50")  # of a node that has no row
    assert {node_of(request) for request in upstream.requests[:56]} == {victim}
    job.assert_answered(80)
    assert_has(events.read().events[-1][1], type="done", done=80)
    counts = collections.Counter(map(number_of, upstream.requests))
    assert counts == {number: 2 if number in lost else 1 for number in range(80)}
    assert receiver.request().json["type"] == "job.succeeded"
    job.gateway = nodes[victim].restart(kill=True)
    job.assert_answered(80)
    time.sleep(0.5)
    assert len(receiver.requests) == 1


def test_a_node_that_was_given_up_cannot_write_a_second_result(nodes, upstream, postgres):
    late, again = threading.Event(), threading.Event()
    upstream.play(after(until(late), saying("too late")), after(until(again), echo))
    job = submit(nodes[0], items(1))
    frozen = nodes[node_of(upstream.request())]
    freeze(frozen.process)
    try:
        late.set()
        postgres.query(GIVE_UP)
        assert nodes[node_of(upstream.request(1))] is not frozen
    finally:
        frozen.process.send_signal(signal.SIGCONT)
    frozen.traces(1)
    wait_for(lambda: postgres.number("SELECT count(*) FROM job_nodes") == 3, "its return")
    assert job.get()["done"] == 0
    again.set()
    job.assert_answered(1)


def test_parallel_cancel_and_idempotency_hold_across_nodes(nodes, upstream, receiver, postgres):
    upstream.play([hang])
    once = {"idempotency-key": "k"}
    body = {"requests": items(50), "parallel": 5}
    sent = [node.connect().send("POST", "/pacer/jobs", body, once) for node in nodes]
    assert len({each.response().read().json["id"] for each in sent}) == 1
    job = submit(nodes[0], items(50), once, parallel=5)
    upstream.request(4)
    time.sleep(0.7)
    assert len(upstream.requests) == 5
    job.gateway = nodes[(node_of(upstream.request()) + 1) % 3]
    assert job.request("POST", "/cancel").json["state"] == "cancelled"
    assert all(request.hung_up.wait(PATIENCE) for request in upstream.requests)
    assert receiver.request().json["type"] == "job.cancelled"
    time.sleep(0.5)
    assert (len(upstream.requests), len(receiver.requests)) == (5, 1)
    wait_for(lambda: postgres.number("SELECT count(*) FROM job_requests") == 0, "the prompts to go")


@pytest.mark.parametrize("trouble", ["stop", "freeze"])
def test_jobs_wait_while_postgresql_is_away(nodes, upstream, postgres, trouble):
    gate = threading.Event()
    upstream.play(echo, echo, after(until(gate), echo))
    job = submit(nodes[0], items(30), parallel=4)
    upstream.request(5)
    events = nodes[1].connect().send("GET", job.path + "/events").response()
    getattr(postgres.server, trouble)()
    gate.set()
    body = {"requests": [ask(99)]}
    for connection in [node.connect().send("POST", "/pacer/jobs", body) for node in nodes]:
        assert_error(connection.response().read(), 503, "overloaded", "PostgreSQL")
    assert nodes[0].request("GET", "/healthz").json["status"] == "degraded"
    assert nodes[0].call(body=ask(100)).status == 200
    postgres.server.start()
    job.assert_answered(30)
    assert events.read().events[-1][1]["type"] == "done"
    assert sorted(map(number_of, upstream.requests)) == [*range(30), 100]
    assert postgres.number("SELECT count(*) FROM jobs") == 1
