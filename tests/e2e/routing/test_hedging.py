"""Hedges, limits on one attempt, and the requests that must stay where they are."""

import threading

import pytest
from harness.checks import assert_error, assert_has
from harness.dialects import answer, healthy
from harness.failover import (
    after,
    final_traces,
    late,
    model_of,
    partly,
    refuse,
    saying,
    several_models,
    stories,
    story,
)
from harness.upstream import hang, until, whole
from harness.wire import PATIENCE

SOON = {"backup_after_ms": 100}
HOSTED_TOOLS = {"tools": [{"type": "web_search"}]}


def test_the_first_model_can_still_win(serve_two, upstream, backup):
    gate = threading.Event()
    upstream.play(after(until(gate)))
    backup.play(partly(0, hang))
    gateway = serve_two(SOON)
    connection = gateway.send(stream=True)
    backup.request()
    gate.set()
    response = connection.response().read()
    assert response.body == answer("chat").relayed and "x-pacer-degraded" not in response.headers
    assert response.headers["x-pacer-attempts"] == "2" and backup.request().hung_up.wait(PATIENCE)
    [trace] = final_traces(gateway)
    assert story(trace) == ["a first ok", "b race lost"]
    first, second = trace["attempts"]
    assert second["start_ms"] - first["start_ms"] >= 100
    assert trace["wasted_usd"] == second["cost_usd"] > 0


def test_the_loser_is_closed_at_first_content(serve_two, upstream, backup):
    upstream.play([hang])
    backup.play(partly(1, hang))
    response = serve_two(SOON).send(stream=True).response()
    assert model_of(response) == "b" and upstream.request().hung_up.wait(PATIENCE)


def test_a_racer_that_fails_makes_room_for_the_next(start_gateway, start_upstream):
    scripts = {"a": [hang], "b": refuse(503), "c": healthy}
    servers = {name: start_upstream(script) for name, script in scripts.items()}
    gateway = start_gateway(several_models(servers, {"backup_after_ms": 800}))
    assert model_of(gateway.call(stream=True)) == "c"
    assert stories(gateway) == [["a first lost", "b race server_error", "c race ok"]]


def test_a_backup_is_no_way_around_a_refusal(serve_two, upstream, backup):
    gate = threading.Event()
    upstream.play(after(until(gate), refuse(400, "content_policy_violation")))
    backup.play([hang])
    gateway = serve_two(SOON)
    connection = gateway.send(stream=True)
    backup.request()
    gate.set()
    assert connection.response().read().json["error"]["code"] == "content_policy_violation"
    assert stories(gateway) == [["a first refused", "b race cancelled"]]


def test_a_client_that_leaves_closes_both(serve_two, upstream, backup):
    upstream.play([hang])
    backup.play([hang])
    gateway = serve_two(SOON)
    with gateway.send(stream=True):
        backup.request()
    assert all(each.request().hung_up.wait(PATIENCE) for each in (upstream, backup))
    assert stories(gateway) == [["a first cancelled", "b race cancelled"]]


def test_what_is_never_hedged(serve_two, upstream, backup):
    upstream.play(late(0.6))
    usual = {"models": ["a", "b"], "max_ttft_ms": 200}
    workflows = {
        "default": usual,
        "off": usual | {"backup_after_ms": "off"},
        "bulk": usual | {"class": "background"},
    }
    gateway = serve_two(workflows=workflows)
    signed = {"type": "thinking", "thinking": "canary", "signature": "c2lnbmVk"}
    turns = [{"role": "assistant", "content": [signed]}, {"role": "user", "content": "canary"}]
    open_calls = [
        gateway.send(stream=True, model="off"),
        gateway.send(stream=True, model="bulk"),
        gateway.send(stream=True, headers={"x-pacer-risk": "high"}),
        gateway.send("responses", stream=True, **HOSTED_TOOLS),
        gateway.send("responses", stream=True, previous_response_id="resp_0"),
        gateway.send("responses", stream=True, conversation="conv_0"),
        gateway.send("messages", stream=True, messages=turns),
    ]
    assert {model_of(each.response().read()) for each in open_calls} == {"a"}
    assert stories(gateway) == [["a first ok"]] * len(open_calls) and not backup.requests


def test_auto_leaves_a_measured_backup_time_to_answer(serve_two, upstream, backup):
    backup.play(late(1))
    workflows = {"default": {"models": ["a", "b"], "max_ttft_ms": 4000}, "w": {"models": ["b"]}}
    gateway = serve_two(workflows=workflows)
    for each in [gateway.send(stream=True, model=name) for name in ("default", "w") * 3]:
        each.response().read()
    upstream.play([hang])
    assert model_of(gateway.call(stream=True)) == "b"
    assert 1200 <= final_traces(gateway)[-1]["attempts"][1]["start_ms"] < 3200  # 2500, or 80%


def test_auto_waits_for_twice_the_models_median(serve_two, upstream, backup):
    upstream.play(*[late(0.7)] * 3, [hang])
    gateway = serve_two({"max_ttft_ms": 1200})
    unraced = [gateway.send(stream=True, headers={"x-pacer-risk": "high"}) for _ in range(3)]
    assert [model_of(each.response().read()) for each in unraced] == ["a"] * 3
    gateway.call(stream=True)
    last = final_traces(gateway)[-1]["attempts"][-1]
    assert (last["reason"], last["outcome"]) == ("race", "ok") and last["start_ms"] >= 1400


def test_hedges_draw_on_the_retry_budget(serve_two, upstream, backup):
    upstream.play(late(0.6))
    gateway = serve_two(SOON, retry_budget={"share": "0%", "per_second": 0})
    assert model_of(gateway.call(stream=True)) == "a" and not backup.requests
    upstream.play(refuse(503))
    assert model_of(gateway.call(stream=True)) == "b"
    assert stories(gateway)[1] == ["a first server_error", "b failover ok"]


def test_no_hedge_goes_to_a_model_that_has_asked_for_a_pause(serve_two, upstream, backup):
    backup.play(refuse(429, "slow_down", {"retry-after": "100"}))
    upstream.play(late(0.6))
    gateway = serve_two(workflows={"default": {"models": ["a", "b"]} | SOON, "w": {"models": "b"}})
    assert gateway.call(model="w").status == 429
    assert model_of(gateway.call(stream=True)) == "a" and len(backup.requests) == 1


@pytest.mark.parametrize("streamed", [False, True])
def test_max_attempt_ms_moves_on_and_never_back(serve_two, upstream, backup, streamed):
    upstream.play([hang])
    backup.play(healthy, [hang])
    gateway = serve_two({"max_attempt_ms": 800, "backup_after_ms": "off", "max_retries": 3})
    assert model_of(gateway.call(stream=streamed)) == "b"
    assert_error(gateway.call(stream=streamed), 504, "deadline_exceeded", "max_attempt_ms", 800)
    traces = final_traces(gateway)
    assert story(traces[0]) == ["a first timeout", "b failover ok"]
    assert story(traces[1]) == ["a first timeout", "b failover timeout"]
    assert all(800 <= each["duration_ms"] < 1800 for each in traces[1]["attempts"])


def test_max_attempt_ms_ends_at_commit(serve_two, upstream):
    gate, chat = threading.Event(), answer("chat")
    upstream.play(partly(1, until(gate), *chat.content[1:], *chat.closing))
    response = serve_two({"max_attempt_ms": 800}).send(stream=True).response()
    threading.Timer(1, gate.set).start()
    assert response.read().body == chat.relayed


def test_one_deadline_covers_every_attempt(serve_two, upstream, backup):
    upstream.play(late(0.9, refuse(503)))
    backup.play(late(0.9, refuse(503)))
    gateway = serve_two({"max_total_ms": 2200, "max_retries": 10, "backup_after_ms": "off"})
    assert_error(gateway.call(), 504, "deadline_exceeded")
    [trace] = final_traces(gateway)
    assert len(trace["attempts"]) > 1 and 2200 <= trace["total_ms"] < 3200


def test_hosted_tools_are_not_repeated_once_written(serve_two, upstream, backup):
    upstream.play(partly(0))
    gateway = serve_two()
    response = gateway.call("responses", stream=True, **HOSTED_TOOLS)
    assert_error(response, 502, "upstream_broken")
    assert (len(upstream.requests), len(backup.requests)) == (1, 0)


@pytest.mark.parametrize("streamed", [False, True])
def test_session_affinity_holds_through_failures(serve_two, upstream, backup, streamed):
    upstream.play(refuse(401), healthy)
    gateway = serve_two()
    assert model_of(gateway.call("responses", stream=streamed)) == "b"
    assert model_of(gateway.call("responses", previous_response_id="resp_1")) == "b"
    backup.play(refuse(503))
    assert gateway.call("responses", previous_response_id="resp_1").status == 503
    assert model_of(gateway.call("responses", previous_response_id="resp_unknown")) == "a"
    assert stories(gateway)[-2] == ["b first server_error", "b retry server_error"]


def test_session_affinity_picks_the_replica(start_gateway, start_upstream):
    def issuing(name):
        return whole(answer("responses").body | {"id": name})

    replicas = [start_upstream(issuing(f"resp_{number}")) for number in range(3)]
    gateway = start_gateway(several_models({"a": replicas}))
    for _ in range(20):
        issued = gateway.call("responses").json["id"]
        assert gateway.call("responses", previous_response_id=issued).json["id"] == issued
    assert sum(bool(each.requests) for each in replicas) > 1


def test_embeddings_never_change_model(start_gateway, start_upstream):
    servers = {"a": start_upstream(refuse(503)), "b": start_upstream(), "c": start_upstream()}
    budget = SOON | {"max_retries": 0, "fallback_reply": {"text": "Sorry."}}
    gateway = start_gateway(several_models(servers, budget, models={"c": {"name": "real-a"}}))
    assert model_of(gateway.call("embeddings")) == "c"
    servers["a"].play([hang])
    assert model_of(gateway.call("embeddings")) == "c"
    servers["a"].play(refuse(503))
    servers["c"].play(refuse(503))
    assert {gateway.call("embeddings").status for _ in range(8)} == {503}  # breakers open too
    assert not servers["b"].requests


def test_a_reload_spares_a_hedge_and_a_retry(start_gateway, start_upstream, upstream, backup):
    gate, other = threading.Event(), start_upstream(saying("canary"))
    upstream.play([hang], refuse(429, "slow_down", {"retry-after": "1"}), healthy)
    backup.play(after(until(gate)))
    gateway = start_gateway(several_models({"a": upstream, "b": backup}, {"backup_after_ms": 500}))
    hedged = gateway.send(stream=True)
    backup.request()
    retried = gateway.send(stream=True, headers={"x-pacer-risk": "high"})
    upstream.request(1)
    gateway.reload(several_models({"c": other}))
    gateway.wait_for_log("reloaded")
    gate.set()
    for connection, model in ((hedged, "b"), (retried, "a")):
        response = connection.response().read()
        assert (model_of(response), response.body) == (model, answer("chat").relayed)
    assert model_of(gateway.call()) == "c"


def test_a_drain_lets_a_call_retry_and_hedge(serve_two, upstream):
    upstream.play(refuse(429, "slow_down", {"retry-after": "1"}), [hang])
    gateway = serve_two({"backup_after_ms": 800})
    connection = gateway.send(stream=True)
    upstream.request()
    gateway.terminate()
    assert connection.response().read().body == answer("chat").relayed
    [trace] = final_traces(gateway)
    assert story(trace) == ["a first rate_limited", "a retry lost", "b race ok"]
    assert_has(trace, status="ok", degraded=["failover"])


def test_a_hedges_refusal_leaves_the_first_model_its_retry(serve_two, upstream, backup):
    gate = threading.Event()
    upstream.play(after(until(gate), refuse(500)), healthy)
    backup.play(refuse(400, "unsupported_parameter"))
    gateway = serve_two(SOON)
    connection = gateway.send(stream=True)
    assert backup.request().finished.wait(PATIENCE)
    gateway.request("GET", "/healthz")  # its one loop has then read the refusal
    gate.set()
    assert model_of(connection.response().read()) == "a"
    assert stories(gateway) == [["a first server_error", "b race refused", "a retry ok"]]


@pytest.mark.parametrize("streamed", [True, False])
def test_a_hedge_that_fails_its_checks_leaves_the_first_attempt_open(
    serve_two, upstream, backup, streamed
):
    gate = threading.Event()
    upstream.play(after(until(gate), saying("{}")))
    backup.play(saying("no JSON"))
    gateway = serve_two(SOON | {"accept": {"json": True}})
    connection = gateway.send(stream=streamed)
    assert backup.request().finished.wait(PATIENCE)
    gateway.request("GET", "/healthz")
    gate.set()
    assert model_of(connection.response().read()) == "a"
    assert stories(gateway) == [["a first ok", "b race rejected"]]


def test_a_backup_that_passes_its_checks_wins(serve_two, upstream, backup):
    upstream.play([hang])
    backup.play(saying("{", "}"))
    gateway = serve_two(SOON | {"accept": {"json": True}})
    assert model_of(gateway.call(stream=True)) == "b"
    assert stories(gateway) == [["a first lost", "b race ok"]]
