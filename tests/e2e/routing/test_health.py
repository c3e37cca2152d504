"""What pacer learns of models and replicas: breakers, probes, balance and measured speed."""

import threading
import time

import pytest
from harness.dialects import CALLER_KEY, answer, healthy, usage_of
from harness.failover import after, late, model_of, partly, refuse, several_models, stories
from harness.upstream import hang, pause, stream, until
from harness.wire import PATIENCE

COOLDOWN = 1.5
NO_RETRIES = {"max_retries": 0}


def breaker(failures=2, cooldown=f"{COOLDOWN * 1000:.0f}ms"):
    return {"breaker": {"failures": failures, "cooldown": cooldown}}


def at_once(gateway, count, **members):
    connections = [gateway.send(stream=True, **members) for _ in range(count)]
    return [each.response().read() for each in connections]


def test_a_breaker_opens_probes_with_one_call_and_closes(start_gateway, upstream, backup):
    gate = threading.Event()
    upstream.play(*[refuse(503)] * 3, after(until(gate)))
    config = several_models({"a": upstream, "b": backup}, NO_RETRIES, breaker())
    gateway = start_gateway(config, "--workers", "2")
    for pause_first in (0, 0, 0, COOLDOWN):
        time.sleep(pause_first)
        response = gateway.call()
        assert (model_of(response), response.headers["x-pacer-degraded"]) == ("b", "failover")
    time.sleep(COOLDOWN)
    probe = gateway.send()
    upstream.request(3)
    assert [model_of(each) for each in at_once(gateway, 3)] == ["b"] * 3
    gate.set()
    assert model_of(probe.response().read()) == model_of(gateway.call()) == "a"
    failed_over, direct = ["a first server_error", "b failover ok"], ["b first ok"]
    assert stories(gateway) == [
        *[failed_over, failed_over, direct, ["a probe server_error", "b failover ok"]],
        *[["a probe ok"], direct, direct, direct, ["a first ok"]],
    ]


@pytest.mark.parametrize(
    ("script", "budget"),
    [
        ([hang], {"backup_after_ms": 50}),
        ([hang], {"max_attempt_ms": 800}),
        (partly(1, hang), {"max_stall_ms": 300}),
        (partly(1), {}),
    ],
    ids=["lost hedges", "timeouts", "stalls", "cuts"],
)
def test_what_else_opens_a_breaker(serve_two, upstream, script, budget):
    upstream.play(script)
    gateway = serve_two(budget, breaker(cooldown="1h"))
    for _ in range(3):
        gateway.call(stream=True)
    assert stories(gateway)[-1] == ["b first ok"] and len(upstream.requests) == 2


def test_what_does_not(serve_two, upstream):
    forwarding = {"api_key": None, "forward_auth": True}
    gateway = serve_two(NO_RETRIES, breaker(cooldown="1h") | forwarding)
    key = {"authorization": f"Bearer {CALLER_KEY}"}
    mistakes = [refuse(400, "bad"), refuse(400, "context_length_exceeded"), refuse(401, "bad")]
    mistakes += [refuse(429, "insufficient_quota"), refuse(429, "rate_limit_exceeded")]
    for script in mistakes * 2:
        upstream.play(script)
        gateway.call(headers=key)
    upstream.play([hang])
    for _ in range(2):
        assert gateway.call(headers=key | {"x-pacer-deadline-ms": "100"}).status in (200, 504)
    for script in (refuse(503), healthy) * 3:  # never two in a row
        upstream.play(script)
        response = gateway.call(headers=key)
    gateway.stop()
    assert model_of(response) == "a" and "has opened" not in gateway.log


def test_open_breakers_never_remove_the_last_candidate(serve_two, upstream, backup):
    upstream.play(refuse(503))
    backup.play(refuse(503))
    gateway = serve_two(NO_RETRIES, breaker(1, "1h"))
    assert gateway.call().status == 503
    gateway.wait_for_log("has opened\n.*has opened")
    backup.play(healthy)
    assert model_of(gateway.call()) == model_of(gateway.call()) == "b"
    assert stories(gateway)[1:] == [["a first server_error", "b failover ok"], ["b first ok"]]


def test_a_reload_keeps_a_breaker_open(start_gateway, upstream, backup):
    upstream.play(refuse(503))
    config = several_models({"a": upstream, "b": backup}, NO_RETRIES, breaker(1, "1h"))
    gateway = start_gateway(config)
    gateway.call()
    gateway.reload(config)
    gateway.wait_for_log("reloaded")
    assert model_of(gateway.call()) == "b" and len(upstream.requests) == 1


def test_calls_go_to_the_replica_with_the_fewest(start_gateway, start_upstream):
    replicas = [start_upstream(partly(1, hang)) for _ in range(3)]
    gateway = start_gateway(several_models({"a": replicas}), "--workers", "2")
    for _ in range(12):
        gateway.send(stream=True).response()
    assert [len(each.requests) for each in replicas] == [4, 4, 4]


@pytest.mark.parametrize(
    ("script", "told"),
    [
        (refuse(503, headers={"retry-after": "20"}), ["a first server_error", "a retry ok"]),
        ([hang], ["a first lost", "a race ok"]),
    ],
    ids=["error", "silence"],
)
def test_a_bad_replica_is_covered_and_rested(start_gateway, start_upstream, script, told):
    bad, good = start_upstream(script), start_upstream()
    config = several_models({"a": [bad, good]}, {"backup_after_ms": 800}, breaker(1, "1h"))
    gateway = start_gateway(config)
    assert {model_of(gateway.call(stream=True)) for _ in range(40)} == {"a"}
    assert (len(bad.requests), len(good.requests)) == (1, 40) and told in stories(gateway)


def test_a_rested_replica_is_probed_back(start_gateway, start_upstream):
    flaky, good = start_upstream(refuse(503), healthy), start_upstream()
    gateway = start_gateway(several_models({"a": [flaky, good]}, {}, breaker(1, "300ms")))
    while not flaky.requests:
        gateway.call()
    time.sleep(0.3)
    assert {model_of(gateway.call()) for _ in range(40)} == {"a"} and len(flaky.requests) > 3
    assert stories(gateway).count(["a probe ok"]) == 1


def crawling(request):
    chat = answer("chat", usage=usage_of("chat", made=3))
    first, *rest = chat.content
    paced = [step for each in rest for step in (pause(0.6), each)]
    return stream(*chat.opening, first, *paced, *chat.closing)


@pytest.mark.parametrize(
    ("script", "target"),
    [(late(1.2), {"max_ttft_ms": 800}), (crawling, {"max_tpot_ms": 300})],
    ids=["ttft", "tpot"],
)
def test_a_slow_model_goes_to_the_back_until_a_probe_is_fast(serve_two, upstream, script, target):
    upstream.play(script)
    usual = {"models": ["a", "b"], "backup_after_ms": "off"}
    workflows = {"default": usual | target, "patient": usual}
    gateway = serve_two(upstream=breaker(cooldown="3s"), workflows=workflows)
    assert [model_of(each) for each in at_once(gateway, 3)] == ["a"] * 3
    upstream.play(healthy)
    assert model_of(gateway.call(stream=True)) == "b"
    assert model_of(gateway.call(stream=True, model="patient")) == "a"
    time.sleep(3)
    assert model_of(gateway.call(stream=True)) == model_of(gateway.call(stream=True)) == "a"
    assert stories(gateway)[-2:] == [["a probe ok"], ["a first ok"]]


def test_a_probe_that_loses_is_left_to_reach_its_first_token(serve_two, upstream):
    gate = threading.Event()
    upstream.play(refuse(503), after(until(gate), partly(1, hang)), healthy)
    gateway = serve_two(NO_RETRIES | {"backup_after_ms": 500}, breaker(1, "300ms"))
    gateway.call(stream=True)
    time.sleep(0.3)
    response = gateway.call(stream=True)
    assert response.body == answer("chat").relayed and model_of(response) == "b"
    assert not upstream.request(1).hung_up.wait(0.3)
    gate.set()
    assert upstream.request(1).hung_up.wait(PATIENCE)
    gateway.wait_for_log("has closed")
    assert stories(gateway)[1] == ["a probe lost", "b race ok"]


def test_an_old_probe_does_not_undo_a_newer_one(serve_two, upstream):
    gate = threading.Event()
    upstream.play(refuse(503), after(until(gate), partly(1, hang)), healthy)
    gateway = serve_two(NO_RETRIES | {"max_ttft_ms": 1000}, breaker(1))
    models = [model_of(gateway.call(stream=True))]
    for _ in range(2):
        time.sleep(COOLDOWN)
        models.append(model_of(gateway.call(stream=True)))
    gate.set()
    assert upstream.request(1).hung_up.wait(PATIENCE)
    assert [*models, model_of(gateway.call(stream=True))] == ["b", "b", "a", "a"]


def test_a_drain_does_not_wait_for_a_probe(start_gateway, upstream, backup):
    upstream.play(refuse(503), [hang])
    budget = NO_RETRIES | {"backup_after_ms": 500}
    gateway = start_gateway(several_models({"a": upstream, "b": backup}, budget, breaker(1, "1ms")))
    gateway.call(stream=True)
    time.sleep(0.01)
    gateway.call(stream=True)
    gateway.reload(several_models({"b": backup}))
    gateway.wait_for_log("reloaded")
    assert stories(gateway)[1] == ["a probe lost", "b race ok"]
