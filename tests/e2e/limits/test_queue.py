"""The queue, over real sockets. The controller itself is tested in virtual time."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.checks import assert_error, assert_has
from harness.dialects import healthy
from harness.failover import (
    STATUS_ON,
    after,
    final_traces,
    late,
    model_of,
    partly,
    refuse,
    several_models,
    statuses,
    story,
)
from harness.gateway import one_model
from harness.upstream import hang, until, whole
from harness.wire import wait_for

ONE = {"concurrency": 1}
CLASSES = {name: {"class": name} for name in ("realtime", "interactive", "background")}


class Line:
    """A gateway whose upstream takes one call at a time, and is held up by the first."""

    def __init__(self, start_gateway, upstream, budget=None, **top_level):
        self.upstream, self.open = upstream, threading.Event()
        upstream.play(after(until(self.open)))
        config = one_model(upstream, budget, ONE, **top_level)
        config["workflows"] |= CLASSES
        self.gateway = start_gateway(config, "--workers", "2")
        self.first = self.gateway.send(stream=True)
        upstream.request()
        self.waiting = []

    def join(self, name, **labels):
        """Returns once the gateway has said that the call is queued."""
        headers = STATUS_ON | {f"x-pacer-{key}": value for key, value in labels.items()}
        response = self.gateway.send(stream=True, headers=headers, tag=name).response()
        response.read_until(b'"queued"')
        self.waiting.append(response)
        return response

    def order(self):
        self.open.set()
        for response in self.waiting:
            response.read()
        return [request.json["tag"] for request in self.upstream.requests[1:]]


def test_classes_go_in_order_and_hear_their_place(start_gateway, upstream):
    line = Line(start_gateway, upstream)
    for name in ("background", "interactive", "realtime"):
        line.join(name, workflow=name)
    second = line.join("second", workflow="interactive")
    assert line.order() == ["realtime", "interactive", "second", "background"]
    heard = statuses(second)
    assert_has(heard[0], stage="queued", position=3)
    assert [each["stage"] for each in heard[-2:]] == ["waiting", "done"]
    trace = line.gateway.trace(second)
    assert_has(trace, status="ok", queue_depth=3, in_flight=1)
    assert trace["stages"]["queue_ms"] > 0 and trace["stages"]["retry_ms"] == 0


@pytest.mark.parametrize("label", ["tenant", "user"])
def test_a_newcomer_does_not_wait_behind_a_backlog(start_gateway, upstream, label):
    line = Line(start_gateway, upstream)
    for _ in range(6):
        line.join("crowd", **{label: "crowd"})
    line.join("newcomer", **{label: "newcomer"})
    assert line.order().index("newcomer") <= 1


def test_tiers_share_by_weight(start_gateway, upstream):
    line = Line(start_gateway, upstream, tiers={"default": {"weight": 1}, "pro": {"weight": 3}})
    for _ in range(16):
        line.join("free", tenant="free")
        line.join("pro", tenant="pro", tier="pro")
    assert 11 <= line.order()[:16].count("pro") <= 13


def test_the_earliest_deadline_goes_first(start_gateway, upstream):
    line = Line(start_gateway, upstream)
    line.join("patient")
    line.join("hurried", **{"deadline-ms": "100000"})
    assert line.order() == ["hurried", "patient"]


def test_a_client_that_leaves_leaves_the_queue(start_gateway, upstream):
    line = Line(start_gateway, upstream)
    gone = line.join("gone")
    line.join("stays")
    line.waiting.remove(gone)
    gone.connection.close()
    assert_has(line.gateway.trace(gone), status="cancelled", failed_stage="queue", attempts=[])
    assert line.order() == ["stays"]


def test_a_full_queue_refuses_at_once_and_keeps_room_for_foreground(start_gateway, upstream):
    line = Line(start_gateway, upstream, limits={"queue": 10})
    for _ in range(9):
        line.join("bulk", workflow="background")
    refused = line.gateway.call(headers={"x-pacer-workflow": "background"})
    assert_error(refused, 503, "overloaded", "limits.queue", 10)
    line.join("chat")
    assert_error(line.gateway.call(), 503, "overloaded", "limits.queue")
    assert line.order() == ["chat"] + ["bulk"] * 9
    trace = line.gateway.trace(refused)
    assert_has(trace, status="rejected", failed_stage="queue", counted_apart=False)


def test_the_deadline_covers_the_queue(start_gateway, upstream):
    line = Line(start_gateway, upstream)
    response = line.gateway.call(headers={"x-pacer-deadline-ms": "300"})
    assert_error(response, 504, "deadline_exceeded")
    assert_has(line.gateway.trace(response), status="timeout", failed_stage="queue")
    assert line.order() == []


def test_a_call_that_would_be_late_is_told_to_come_back(serve, upstream):
    upstream.play(partly(1, hang))
    gateway = serve({"max_ttft_ms": 3000, "on_late": "fail"}, ONE)
    running = gateway.send(stream=True).response()
    response = gateway.call(stream=True, headers={"x-pacer-elapsed-ms": "2000"})
    assert_error(response, 503, "overloaded", "max_ttft_ms", 3000)
    assert int(response.headers["retry-after"]) >= 1 and len(upstream.requests) == 1
    assert gateway.trace(response)["missed"] == ["max_ttft_ms"]
    running.connection.close()


def test_a_slow_queue_spills_to_the_next_model(serve_two, upstream, backup):
    upstream.play(partly(1, hang))
    gateway = serve_two({"max_ttft_ms": 600, "backup_after_ms": "off"}, ONE)
    running = gateway.send(stream=True).response()
    response = gateway.call(stream=True)
    assert model_of(response) == "b" and response.headers["x-pacer-degraded"] == "failover"
    assert story(gateway.trace(response)) == ["b spill ok"] and len(upstream.requests) == 1
    running.connection.close()


def test_no_hedge_goes_into_a_full_upstream(start_gateway, upstream, backup):
    upstream.play(late(0.8))
    backup.play(partly(1, hang))
    config = several_models({"a": upstream, "b": backup}, {"backup_after_ms": 50}, ONE)
    config["workflows"]["other"] = {"models": ["b"]}
    gateway = start_gateway(config)
    running = gateway.send(stream=True, headers={"x-pacer-workflow": "other"}).response()
    assert story(gateway.trace(gateway.call(stream=True))) == ["a first ok"]
    running.connection.close()


@pytest.mark.threads
def test_a_fixed_limit_is_exact_across_workers_and_reloads(start_gateway, upstream):
    lock, counts = threading.Lock(), {"now": 0, "most": 0}

    def occupy(request):
        with lock:
            counts["now"] += 1
            counts["most"] = max(counts.values())
        time.sleep(0.02)
        with lock:
            counts["now"] -= 1

    upstream.play(after(occupy))
    config = one_model(upstream, None, {"concurrency": 3})
    gateway = start_gateway(config, "--workers", "4")

    def call(i):
        return gateway.call(stream=i % 2 == 0, headers={"x-pacer-tenant": f"t{i % 5}"}).status

    with ThreadPoolExecutor(24) as pool:
        results = pool.map(call, range(150))
        for _ in range(3):
            gateway.reload(config)
        assert set(results) == {200}
    assert counts["most"] == 3


@pytest.mark.threads
def test_auto_holds_bulk_back_until_a_first_token(start_gateway, upstream):
    go_on = threading.Event()
    upstream.play(after(until(go_on)), healthy)
    config = one_model(upstream, None, {"kind": "vllm"})
    config["workflows"] |= CLASSES
    gateway = start_gateway(config, "--workers", "2")
    bulk = STATUS_ON | {"x-pacer-workflow": "background"}
    streams = [gateway.send(stream=True, headers=bulk).response() for _ in range(20)]
    upstream.request()
    assert gateway.call(stream=True).status == 200  # chat goes straight past them
    assert upstream.requests[1].json["stream"] and len(upstream.requests) < 21
    go_on.set()
    assert all(stream.read().events[-1][1] == "[DONE]" for stream in streams)
    assert sum(statuses(stream)[0]["stage"] == "queued" for stream in streams) == 19


def test_a_queue_moves_off_a_replica_that_died(start_gateway, start_upstream):
    go_on = threading.Event()
    good, dying = (
        start_upstream(after(until(go_on))),
        start_upstream(after(until(go_on), refuse(500))),
    )
    settings = ONE | {"breaker": {"failures": 2, "cooldown": "10m"}}
    gateway = start_gateway(
        several_models({"a": [good, dying]}, {"backup_after_ms": "off"}, settings)
    )
    streams = [gateway.send(stream=True, headers=STATUS_ON).response() for _ in range(20)]
    go_on.set()
    assert all(stream.read().events[-1][1] == "[DONE]" for stream in streams)
    assert len(dying.requests) <= 4


def test_a_call_that_waits_for_one_replica_leaves_the_other_open(start_gateway, start_upstream):
    go_on = threading.Event()
    busy, idle = start_upstream(after(until(go_on))), start_upstream()
    gateway = start_gateway(several_models({"a": [busy, idle]}, None, ONE))
    pinned = {"stream": True, "headers": STATUS_ON, "previous_response_id": "resp_unknown"}
    waiting = [gateway.send("responses", **pinned).response() for _ in range(3)]
    waiting[-1].read_until(b'"queued"')
    for _ in range(3):
        assert gateway.call().status == 200
    go_on.set()
    assert all(each.read().events[-1][0] == "response.completed" for each in waiting)
    assert (len(busy.requests), len(idle.requests)) == (3, 3)


def test_configured_requests_a_minute(serve, upstream):
    gateway = serve(upstream={"requests_per_minute": 3})
    assert [gateway.call().status for _ in range(3)] == [200] * 3
    response = gateway.call(headers={"x-pacer-deadline-ms": "2000"})
    assert_error(response, 503, "overloaded")
    assert 5 <= int(response.headers["retry-after"]) <= 21 and len(upstream.requests) == 3


def test_a_call_that_is_never_sent_uses_no_rate_limit(serve, upstream):
    price = {"price": {"input": 100, "output": 1}}
    gateway = serve({"models": ["m"], "max_cost_usd": 0.01}, {"requests_per_minute": 2}, price)
    for _ in range(3):
        assert_error(gateway.call(prompt="word " * 4000), 400, "cost_budget_exceeded")
    assert gateway.call(headers={"x-pacer-deadline-ms": "10000"}).status == 200


def test_a_hedge_that_cannot_be_paid_for_uses_no_rate_limit(start_gateway, upstream, backup):
    upstream.play(late(1.5))
    config = several_models(
        {"a": upstream, "b": backup},
        {"backup_after_ms": 10},
        {"requests_per_minute": 2},
        retry_budget={"share": "0%", "per_second": 0},
    )
    config["workflows"]["direct"] = {"models": ["b"], "max_total_ms": 10000}
    gateway = start_gateway(config)
    assert model_of(gateway.call()) == "a" and not backup.requests
    assert model_of(gateway.call(model="direct")) == "b"


def limited(remaining):
    headers = {"x-ratelimit-limit-tokens": 6000, "x-ratelimit-remaining-tokens": remaining}
    body = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
    return lambda request: whole(body, 200, headers)


def test_a_learned_limit_holds_for_its_model_alone(start_gateway, upstream):
    upstream.play(limited(0))
    config = one_model(upstream)
    config["models"]["other"] = {"upstream": "u"}
    gateway = start_gateway(config)
    long = {"messages": [{"role": "user", "content": "word " * 4000}]}
    hurry = {"x-pacer-deadline-ms": "2000"}
    assert gateway.call().status == 200
    assert_error(gateway.call(headers=hurry, **long), 503, "overloaded")
    assert gateway.call(headers=hurry, model="other", **long).status == 200


def test_background_leaves_the_last_of_a_limit_to_foreground(start_gateway, upstream):
    upstream.play(limited(300))
    config = one_model(upstream)
    config["workflows"] |= CLASSES
    gateway = start_gateway(config)
    assert gateway.call(max_tokens=10).status == 200
    bulk = {"x-pacer-workflow": "background", "x-pacer-deadline-ms": "500"}
    assert_error(gateway.call(headers=bulk, max_tokens=10), 503, "overloaded")
    assert gateway.call(max_tokens=10).status == 200


def test_backgrounds_429s_open_no_breaker(start_gateway, upstream, backup):
    upstream.play(refuse(429, "rate_limit_exceeded"), healthy)
    config = several_models({"a": upstream, "b": backup}, None, {"breaker": {"failures": 1}})
    config["workflows"]["bulk"] = {"class": "background", "models": ["a"], "max_retries": 0}
    gateway = start_gateway(config)
    assert gateway.call(headers={"x-pacer-workflow": "bulk"}).status == 429
    assert model_of(gateway.call()) == "a"


def test_a_drain_serves_the_queue(start_gateway, upstream):
    line = Line(start_gateway, upstream)
    line.join("one")
    line.join("two")
    line.gateway.terminate()
    wait_for(lambda: "draining" in line.gateway.log, "the drain")
    assert line.order() == ["one", "two"]
    assert [trace["status"] for trace in final_traces(line.gateway)] == ["ok"] * 3


def test_a_forwarded_keys_429_pauses_nobody_else(start_gateway, upstream):
    upstream.play(refuse(429, "rate_limit_exceeded", {"retry-after": "60"}), healthy)
    config = one_model(upstream, {"class": "background", "max_retries": 0})
    config["upstreams"]["u"] = {"url": upstream.url, "forward_auth": True}
    gateway = start_gateway(config)
    assert gateway.call().status == 429
    assert gateway.call(headers={"x-pacer-deadline-ms": "20000"}).status == 200
