"""Rules, difficulty, pressure, and the budgets for money and errors."""

import json

import pytest
from harness.checks import assert_error, assert_has
from harness.dialects import INPUT_TOKENS, OUTPUT_TOKENS, PROMPT, healthy
from harness.failover import (
    final_traces,
    late,
    model_of,
    partly,
    refuse,
    saying,
    several_models,
    story,
)
from harness.gateway import run_pacer
from harness.upstream import hang

ONE_ANSWER_USD = (INPUT_TOKENS + OUTPUT_TOKENS) / 1e6
EASY = {"name": "easy", "when": {"difficulty": "low"}, "set": {"models": ["b", "a"]}}


def report_of(gateway):
    gateway.stop()
    done = run_pacer("report", "--format", "json", "--data-dir", gateway.data_dir)
    [row] = json.loads(done.stdout)["rows"]
    return row


def test_each_condition_routes_and_shows(serve_two):
    tool = {"type": "function", "function": {"name": "weather"}}
    cases = {
        "risk": ("low", {"headers": {"x-pacer-risk": "LOW"}}),
        "difficulty": (["low", "medium"], {"headers": {"x-pacer-difficulty": "medium"}}),
        "tier": ("free", {"headers": {"x-pacer-tier": "free"}}),
        "tenant": (["acme", "zenith"], {"headers": {"x-pacer-tenant": "zenith"}}),
        "has_tools": (True, {"tools": [tool]}),
        "input_tokens_over": (500, {"prompt": "canary " * 1000}),
    }
    rules = [
        {"name": name, "when": {name: value}, "set": {"models": ["b"]}}
        for name, (value, _) in cases.items()
    ]
    gateway = serve_two({"rules": rules})
    for name, (_, request) in cases.items():
        response = gateway.call(**request)
        assert (model_of(response), response.headers["x-pacer-rules"]) == ("b", name)
        assert "x-pacer-degraded" not in response.headers
    response = gateway.call(headers={"x-pacer-risk": "high", "x-pacer-tenant": "other"})
    assert model_of(response) == "a" and "x-pacer-rules" not in response.headers
    assert [each["rules"] for each in final_traces(gateway)] == [[name] for name in cases] + [[]]


def test_rules_apply_in_order_and_need_every_condition(serve_two, backup):
    rules = [
        {"name": "one", "when": {"risk": "low"}, "set": {"models": "b", "max_output_tokens": 9}},
        {"name": "two", "when": {"risk": "low", "tier": "pro"}, "set": {"max_output_tokens": 90}},
    ]
    gateway = serve_two({"rules": rules})
    gateway.call(headers={"x-pacer-risk": "low"})
    response = gateway.call(headers={"x-pacer-risk": "low", "x-pacer-tier": "pro"})
    assert response.headers["x-pacer-rules"] == "one,two"
    assert [each.json["max_tokens"] for each in backup.requests] == [9, 90]


def test_a_light_model_sets_the_difficulty(start_gateway, start_upstream):
    judge = start_upstream(saying("Low."), saying("high"), saying("canary"), refuse(503), [hang])
    servers = {"a": start_upstream(), "b": start_upstream(), "judge": judge}
    budget = {"models": ["a", "b"], "rules": [EASY]}
    budget["classify"] = {"model": "judge", "timeout_ms": 1500}
    gateway = start_gateway(several_models(servers, budget))
    responses = [gateway.call(route, stream=True) for route in ("messages", "responses")]
    responses += [gateway.call() for _ in range(3)]
    responses.append(gateway.call(headers={"x-pacer-difficulty": "low"}))
    assert "".join(map(model_of, responses)) == "baaaab" and len(judge.requests) == 5
    assert {each.headers["x-pacer-attempts"] for each in responses} == {"1"}
    assert all(each.json["messages"][-1]["content"] == PROMPT for each in judge.requests)
    traces = final_traces(gateway)
    assert [each["difficulty"] for each in traces] == ["low", "high", *["medium"] * 3, "low"]
    assert story(traces[0]) == ["judge classify ok", "b first ok"]
    assert_has(traces[0], rules=["easy"], cost_usd=pytest.approx(2 * ONE_ANSWER_USD), wasted_usd=0)
    assert story(traces[4]) == ["judge classify timeout", "a first ok"]


def test_a_client_that_leaves_closes_the_classifier(serve_two, upstream, backup):
    backup.play([hang])
    gateway = serve_two({"rules": [EASY], "classify": {"model": "b", "timeout_ms": 60000}})
    with gateway.send():
        backup.request()
    [trace] = final_traces(gateway)
    assert story(trace) == ["b classify cancelled"] and not upstream.requests


@pytest.mark.parametrize(
    ("when", "script"),
    [
        ({"failure_rate_over": "50%"}, refuse(403)),
        ({"error_budget_spent_over": "100%"}, refuse(403)),
        ({"ttft_p95_ms_over": 100}, late(0.2)),
    ],
    ids=["failures", "error budget", "ttft"],
)
def test_pressure_degrades_all_but_high_risk_calls(serve_two, upstream, when, script):
    rule = {"name": "hard-times", "when": when, "set": {"models": ["b"]}}
    pressed = {"models": ["a"], "error_budget": "1%", "rules": [rule]}
    gateway = serve_two(workflows={"default": pressed, "other": pressed})
    upstream.play(script)
    for each in [gateway.send(stream=True) for _ in range(25)]:
        each.response().read()
    gateway.traces(25)
    upstream.play(healthy)
    response = gateway.call()
    assert model_of(response) == "b"
    assert_has(response.headers, **{"x-pacer-rules": "hard-times", "x-pacer-degraded": "pressure"})
    assert model_of(gateway.call(headers={"x-pacer-risk": "high"})) == "a"
    assert model_of(gateway.call(model="other")) == model_of(gateway.call("embeddings")) == "a"
    assert_has(final_traces(gateway)[25], rules=["hard-times"], degraded=["pressure"])


def test_the_callers_own_mistakes_are_no_pressure(serve_two, upstream):
    rule = {"when": {"failure_rate_over": "10%"}, "set": {"models": ["b"]}}
    gateway = serve_two({"rules": [rule]})
    upstream.play(*[refuse(400, "bad")] * 25, healthy)
    assert {gateway.call().status for _ in range(25)} == {400}
    assert model_of(gateway.call()) == "a"


def test_burn_rate_is_the_share_out_of_budget_over_the_error_budget(serve_two, upstream):
    upstream.play(refuse(403), refuse(403), refuse(400, "bad"), healthy)
    gateway = serve_two({"models": ["a"], "error_budget": "5%"})
    for _ in range(11):
        gateway.call()
    assert_has(report_of(gateway), calls=11, offered=10, burn_rate=pytest.approx(4))


def test_max_cost_lowers_the_cap_for_all_choices(serve_two, upstream):
    gateway = serve_two({"max_cost_usd": 0.001})
    for members in ({}, {"n": 4}, {"max_tokens": 30}):
        assert model_of(gateway.call(**members)) == "a"
    one, four, own = [each.json["max_tokens"] for each in upstream.requests]
    assert 950 < one < 1000 and four == one // 4 and own == 30


def test_max_cost_passes_over_a_dear_model_or_refuses(serve_two, upstream, backup):
    gateway = serve_two({"max_cost_usd": 0.001}, models={"a": {"price": {"input": 1000}}})
    response = gateway.call()
    assert model_of(response) == "b" and "x-pacer-degraded" not in response.headers
    assert_error(gateway.call(prompt="canary " * 2000), 400, "cost_budget_exceeded", "max_cost_usd")
    assert (len(upstream.requests), len(backup.requests)) == (0, 1)
    assert_has(final_traces(gateway)[1], status="rejected", missed=["max_cost_usd"], attempts=[])


def test_max_cost_counts_what_earlier_attempts_spent(serve_two, upstream, backup):
    upstream.play(partly(0))
    gateway = serve_two({"max_cost_usd": 0.001, "max_retries": 0})
    assert model_of(gateway.call(stream=True, prompt="word " * 200)) == "b"
    assert_error(gateway.call(stream=True, prompt="word " * 600), 502, "upstream_broken")
    first, second = final_traces(gateway)
    lowered = upstream.request().json["max_tokens"] - backup.request().json["max_tokens"]
    assert lowered == pytest.approx(first["wasted_usd"] * 1e6, abs=1) and lowered > 100
    assert story(second) == ["a first broken"] and second["cost_usd"] <= 0.001
    assert report_of(gateway)["wasted_usd"] == pytest.approx(
        first["wasted_usd"] + second["cost_usd"]
    )


@pytest.mark.parametrize("streamed", [False, True])
def test_a_hedge_that_could_pass_max_cost_is_not_started(serve_two, upstream, backup, streamed):
    upstream.play(late(0.6), [hang])
    gateway = serve_two({"max_cost_usd": 0.001, "backup_after_ms": 100})
    assert model_of(gateway.call(stream=streamed)) == "a" and not backup.requests
    assert model_of(gateway.call(stream=streamed, max_tokens=100)) == "b"
