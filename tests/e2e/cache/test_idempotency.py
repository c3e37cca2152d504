"""Idempotency-Key: one answer for every call that shares the key."""

import threading

import pytest
from harness.checks import assert_error, assert_has
from harness.dialects import ROUTES, STREAM_ROUTES, answer, healthy
from harness.failover import (
    STATUS_ON,
    after,
    final_traces,
    model_of,
    partly,
    refuse,
    several_models,
    statuses,
)
from harness.upstream import hang, until
from harness.waiters import join, wait_for_waiters

KEY = {"idempotency-key": "order-1"}


@pytest.fixture
def serve_on_workers(start_gateway, upstream):
    def start(budget=None, **more):
        config = several_models({"a": upstream}, {"max_retries": 0} | (budget or {}), **more)
        return start_gateway(config, "--workers", "3")

    return start


def test_a_success_is_repeated_at_no_cost(serve_on_workers, upstream):
    gateway = serve_on_workers()
    cases = [(route, False) for route in ROUTES] + [(route, True) for route in STREAM_ROUTES]
    for route, streamed in cases:
        headers = {"idempotency-key": f"order-{streamed}"}
        first, second = [gateway.call(route, None, headers, stream=streamed) for _ in range(2)]
        assert (second.body, model_of(second)) == (first.body, "a") and first.id != second.id
        assert second.headers["content-type"] == first.headers["content-type"]
        assert second.headers["x-pacer-cache"] == "hit"
    assert len(upstream.requests) == len(cases)
    for trace in final_traces(gateway, 2 * len(cases))[1::2]:
        assert_has(trace, status="ok", cache="hit", attempts=[], cost_usd=0, within_budget=True)


def test_a_key_belongs_to_one_body_and_one_caller(serve_on_workers, upstream):
    gateway = serve_on_workers()
    gateway.call(headers=KEY)
    assert_error(gateway.call(headers=KEY, prompt="canary?"), 422, "idempotency_conflict")
    for other in ({"x-pacer-tenant": "acme"}, {"authorization": "Bearer canary-2"}):
        assert gateway.call(headers=KEY | other).headers["x-pacer-cache"] == "off"
    assert len(upstream.requests) == 3


@pytest.mark.parametrize("streamed", [False, True])
def test_calls_on_any_worker_join_the_one_in_flight(serve_on_workers, upstream, streamed):
    gate = threading.Event()
    upstream.play(after(until(gate)))
    gateway = serve_on_workers()
    connections = join(gateway, 12, leaders=1, headers=KEY, stream=streamed)
    upstream.request()
    assert_error(gateway.call(headers=KEY, prompt="canary?"), 422, "idempotency_conflict")
    gate.set()
    responses = [each.response().read() for each in connections]
    assert len({(model_of(each), bytes(each.body)) for each in responses}) == 1
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("failure", [refuse(503), partly(2), None], ids=["503", "cut", "leaves"])
def test_one_follower_takes_over_from_a_leader(serve_on_workers, upstream, failure):
    gate = threading.Event()
    upstream.play(after(until(gate), failure) if failure else [hang], healthy)
    gateway = serve_on_workers()
    leader = gateway.send(headers=KEY, stream=True)
    upstream.request()
    quitter, *followers = join(gateway, 9, headers=KEY, stream=True)
    quitter.close()
    wait_for_waiters(gateway, 8)
    if not failure:
        leader.close()
    gate.set()
    assert all(each.response().read().body == answer("chat").relayed for each in followers)
    assert len(upstream.requests) == 2


def test_a_follower_keeps_its_own_deadline(serve_on_workers, upstream):
    upstream.play([hang])
    gateway = serve_on_workers()
    gateway.send(headers=KEY)
    upstream.request()
    response = gateway.call(headers=KEY | {"x-pacer-deadline-ms": "300"})
    assert_error(response, 504, "deadline_exceeded")
    assert len(upstream.requests) == 1


@pytest.mark.parametrize(
    ("script", "budget"),
    [
        (refuse(503), {"fallback_reply": {"text": "Sorry."}}),
        (partly(2, hang), {"max_total_ms": 1500, "on_deadline": "truncate"}),
    ],
    ids=["fallback reply", "truncated"],
)
def test_a_stand_in_is_not_repeated(serve_on_workers, upstream, script, budget):
    upstream.play(script, healthy)
    gateway = serve_on_workers(budget)
    assert gateway.call(headers=KEY, stream=True).events[-1] == (None, "[DONE]")
    assert gateway.call(headers=KEY, stream=True).body == answer("chat").relayed


def test_an_idempotent_repeat_has_its_own_status_events(serve_on_workers):
    gateway = serve_on_workers()
    first = gateway.call(headers=KEY | STATUS_ON, stream=True)
    assert gateway.call(headers=KEY, stream=True).body == answer("chat").relayed
    again = gateway.call(headers=KEY | STATUS_ON, stream=True)
    [done] = statuses(again)
    assert again.events == first.events and done["headers"]["x-pacer-cache"] == "hit"
    assert again.body.endswith(b"data: [DONE]\n\n")


def test_the_oldest_answers_make_room(serve_on_workers, upstream):
    gateway = serve_on_workers(limits={"idempotency": "4KiB"})
    for number in [*range(20), 19]:
        assert gateway.call(headers={"idempotency-key": str(number)}).status == 200
    assert_error(gateway.call(headers={"idempotency-key": "0"}), 409, "answer_gone")
    assert len(upstream.requests) == 20


def test_a_reload_and_a_drain_spare_those_who_wait(serve_on_workers, upstream):
    gate = threading.Event()
    upstream.play(after(until(gate)))
    gateway = serve_on_workers()
    connections = join(gateway, 4, leaders=1, headers=KEY)
    upstream.request()
    gateway.reload(several_models({"b": upstream}))
    gateway.wait_for_log("reloaded")
    connections += join(gateway, 4, headers=KEY)
    gateway.terminate()
    gateway.wait_for_log("draining open calls")
    gate.set()
    assert [model_of(each.response().read()) for each in connections] == ["a"] * 8
    assert len(final_traces(gateway)) == 8 and len(upstream.requests) == 1
