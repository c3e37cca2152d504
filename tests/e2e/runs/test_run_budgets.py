"""Run budgets, against looping agents on the official SDKs and against parallel calls."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
from harness.dialects import (
    CALLER_KEY,
    CANARY,
    answer,
    error_body,
    healthy,
    route_of,
    usage_of,
)
from harness.failover import model_of, several_models
from harness.gateway import Gateway, one_model
from harness.jobs import ask, echo, submit, submit_call
from harness.runs import CALL_USD, PRICED, TOOLS, Run, limit_of, on_one_model, row_once
from harness.upstream import Upstream, hang, pause, whole
from harness.wire import wait_for
from pytest import approx

LIMITS = {"max_calls": 3, "max_cost_usd": 0.35, "max_repeats": 2}
WORKFLOWS = {
    f"{name}_{on_limit}": {"max_output_tokens": 16, "run": {name: value, "on_limit": on_limit}}
    for name, value in LIMITS.items()
    for on_limit in ("fail", "wrap_up")
} | {
    "max_total_ms_fail": {"run": {"max_total_ms": 1500}},
    "max_tool_failures_fail": {"run": {"max_tool_failures": 2}},
    "uncapped": {"run": {"max_cost_usd": 10000}},
    "free": {},
    "brisk": {"run": {"max_calls": 1, "idle": "1m"}},
    "packed": {
        "max_input_tokens": 200,
        "max_output_tokens": 16,
        "on_oversize": "pack",
        "run": {"max_cost_usd": 0.35},
    },
    "refund": {"approval": {"expires": "1h"}, "run": {"idle": "300ms", "max_total_ms": 60000}},
}


def insatiable(request):
    """Asks for a tool whenever it may."""
    asked = request.json
    may = "tools" in asked and asked.get("tool_choice") not in ("none", {"type": "none"})
    return answer(route_of(request), tool=may).script(request)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    upstream = Upstream(insatiable)
    config = one_model(upstream, model=PRICED, workflows=on_one_model(WORKFLOWS))
    gateway = Gateway(tmp_path_factory.mktemp("budgets"), config, "--workers", "3")
    yield gateway.wait_until_listening(), upstream
    gateway.finish()
    upstream.stop()


@pytest.fixture
def upstream(shared):
    shared[1].play(insatiable)
    shared[1].requests.clear()
    return shared[1]


@pytest.fixture
def gateway(shared, upstream):
    return shared[0]


def chat_agent(run, use_tool, **more):
    turns = [{"role": "user", "content": CANARY}]
    with openai.OpenAI(base_url=f"{run.gateway.url}/v1", api_key=CALLER_KEY) as client:
        for _ in range(20):
            reply = client.chat.completions.create(
                model="m", messages=turns, tools=TOOLS, extra_headers=run.headers, **more
            )
            if not (calls := (message := reply.choices[0].message).tool_calls):
                return
            turns += [message, {"role": "tool", "tool_call_id": calls[0].id, "content": use_tool()}]
    pytest.fail("nothing stopped the agent")


def responses_agent(run, use_tool):
    items = [{"role": "user", "content": CANARY}]
    tools = [{"type": "function", "name": "weather", "parameters": {}}]
    with openai.OpenAI(base_url=f"{run.gateway.url}/v1", api_key=CALLER_KEY) as client:
        for _ in range(20):
            [item] = client.responses.create(
                model="m", input=items, tools=tools, extra_headers=run.headers
            ).output
            if item.type != "function_call":
                return
            result = {"type": "function_call_output", "call_id": item.call_id, "output": use_tool()}
            items += [item, result]
    pytest.fail("nothing stopped the agent")


def messages_agent(run, use_tool):
    turns = [{"role": "user", "content": CANARY}]
    tools = [{"name": "weather", "input_schema": {"type": "object"}}]
    with anthropic.Anthropic(base_url=run.gateway.url, api_key=CALLER_KEY) as client:
        for _ in range(20):
            [block] = client.messages.create(
                model="m", max_tokens=16, messages=turns, tools=tools, extra_headers=run.headers
            ).content
            if block.type != "tool_use":
                return
            result = {"type": "tool_result", "tool_use_id": block.id, "content": use_tool()}
            turns += [{"role": "assistant", "content": [block]}]
            turns += [{"role": "user", "content": [result]}]
    pytest.fail("nothing stopped the agent")


AGENTS = [chat_agent, responses_agent, messages_agent]
REFUSALS = (openai.BadRequestError, anthropic.BadRequestError)


@pytest.mark.parametrize(
    ("agent", "limit"),
    [(chat_agent, limit) for limit in LIMITS] + [(agent, "max_repeats") for agent in AGENTS[1:]],
)
def test_each_limit_stops_a_looping_agent(gateway, upstream, agent, limit):
    run = Run(gateway, f"{limit}_fail")
    with pytest.raises(REFUSALS, match=rf"run\.{limit} \(\$?{LIMITS[limit]}\)") as refusal:
        agent(run, lambda: f"the {CANARY} is out")
    assert refusal.value.response.json()["error"]["code"] == "run_budget_exceeded"
    assert len(upstream.requests) == 3
    wanted = {"calls": 3, "run_limit": limit, "cost_usd": approx(3 * CALL_USD)}
    wanted |= {"tool_ms_inferred": True}
    assert {name: run.get()[name] for name in wanted} == wanted


@pytest.mark.parametrize(("agent", "limit"), list(zip(AGENTS, LIMITS, strict=True)))
def test_wrap_up_grants_one_last_call_without_tools(gateway, upstream, agent, limit):
    run = Run(gateway, f"{limit}_wrap_up")
    agent(run, lambda: "the same")
    assert ["tool_choice" in request.json for request in upstream.requests] == [False] * 3 + [True]
    assert limit_of(run.call()) == limit


def test_results_that_differ_are_no_repeats(gateway, upstream):
    results = itertools.chain("abcdefg", itertools.repeat("z"))
    with pytest.raises(REFUSALS, match="max_repeats"):
        chat_agent(Run(gateway, "max_repeats_fail"), lambda: next(results))
    assert len(upstream.requests) == 1 + 7 + 2


def test_a_call_that_failed_may_be_sent_again(gateway, upstream):
    upstream.play(*[whole(error_body("chat"), 400)] * 3, healthy)
    call = {"id": "c", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    turns = [{"role": "assistant", "tool_calls": [call]}]
    turns += [{"role": "tool", "tool_call_id": "c", "content": "ok"}]
    run = Run(gateway, "max_repeats_fail")
    assert [run.call(messages=turns).status for _ in range(5)] == [400] * 3 + [200] * 2
    assert limit_of(run.call(messages=turns)) == "max_repeats"


def test_the_deadline_stops_an_agent_between_calls(gateway):
    with pytest.raises(REFUSALS, match=r"run\.max_total_ms \(1500\)"):
        chat_agent(Run(gateway, "max_total_ms_fail"), lambda: time.sleep(1.5) or "late")


def test_a_call_ends_at_the_deadline_of_its_run_whatever_its_workflow(gateway, upstream):
    run = Run(gateway, "max_total_ms_fail")
    run.span("retrieval", 500)
    upstream.play([hang])
    response = Run(gateway, "free", run.id).call()
    assert response.status == 504 and "run.max_total_ms" in response.json["error"]["message"]
    assert gateway.trace(response)["run_limit"] == "max_total_ms"
    assert run.get()["end_to_end_ms"] >= 1499


def test_a_tool_that_keeps_failing_is_withdrawn(gateway, upstream):
    run, names = Run(gateway, "max_tool_failures_fail"), iter(["weather"] * 2 + ["clock"] * 2)
    chat_agent(run, lambda: run.span("tool", 1, name=next(names), status="error")["id"])
    offered = [
        [tool["function"]["name"] for tool in request.json.get("tools", [])]
        for request in upstream.requests
    ]
    assert offered == [["weather", "clock"]] * 2 + [["clock"]] * 2 + [[]]
    assert run.get()["withdrawn_tools"] == ["weather", "clock"]
    with pytest.raises(REFUSALS, match=r"run\.max_tool_failures"):
        chat_agent(run, str, tool_choice={"type": "function", "function": {"name": "weather"}})
    assert limit_of(run.call(tools=TOOLS, tool_choice="required")) == "max_tool_failures"


@pytest.mark.parametrize("limit", ["max_calls", "max_cost_usd"])
@pytest.mark.parametrize("on_limit", ["fail", "wrap_up"])
def test_limits_are_exact_for_parallel_calls(gateway, upstream, limit, on_limit):
    upstream.play(lambda request: [pause(0.05), *insatiable(request)])
    run = Run(gateway, f"{limit}_{on_limit}")
    with ThreadPoolExecutor(16) as pool:
        responses = list(pool.map(lambda _: run.call(tools=TOOLS), range(16)))
    granted = 3 + (on_limit == "wrap_up")
    assert [limit_of(r) for r in responses if r.status != 200] == [limit] * (16 - granted)
    assert sum("tool_choice" in request.json for request in upstream.requests) == granted - 3
    assert len(upstream.requests) == granted


def test_the_money_that_is_left_lowers_the_cap(gateway, upstream):
    upstream.play(whole(answer("chat", usage=usage_of("chat", made=1)).body))
    run = Run(gateway, "uncapped")
    run.call()
    for spent in (9500, 499):
        run.span("tool", 1, cost_usd=spent)
        run.call()
    plenty, short, scarce = (request.json.get("max_tokens") for request in upstream.requests)
    assert plenty is None and short == 16384 and 90 < scarce < 99


def test_a_long_history_is_judged_by_what_packing_leaves_of_it(gateway):
    turns = [{"role": role, "content": "word " * 100} for role in ("user", "assistant")] * 40
    turns += [{"role": "user", "content": "hello"}]
    response = Run(gateway, "packed").call(messages=turns)
    assert response.status == 200, response


@pytest.mark.parametrize("dear", ["b", "judge"])
def test_money_is_set_aside_for_a_classifier_and_what_it_picks(start_gateway, start_upstream, dear):
    servers = {"a": start_upstream(), "b": start_upstream(), "judge": start_upstream()}
    budget = {"models": ["a"], "max_output_tokens": 16, "run": {"max_cost_usd": 100}}
    budget["rules"] = [{"when": {"difficulty": "medium"}, "set": {"models": ["b"]}}]
    budget["classify"] = {"model": "judge", "timeout_ms": 10000}
    config = several_models(servers, budget)
    for name, model in config["models"].items():
        model |= PRICED if name == dear else {"price": {"input": 1, "output": 1}}
    assert model_of(Run(start_gateway(config)).call()) == "b"
    assert servers["b"].request().json["max_tokens"] == 16 and len(servers["judge"].requests) == 1


def test_a_span_from_a_fast_clock_neither_restarts_nor_prolongs_its_run(gateway):
    run = Run(gateway, "brisk")
    run.call()
    run.span("tool", 10, start=time.time() * 1000 + 120_000)
    assert limit_of(run.call()) == "max_calls"
    assert run.get()["end_to_end_ms"] < 60_000


def test_the_items_of_a_job_are_held_to_the_budget_of_their_run(gateway, upstream):
    upstream.play(echo)
    run = Run(gateway, "max_calls_fail")
    job = submit(gateway, [ask(1)] * 6, run.headers, parallel=6)
    assert job.ended()["summary"]["errors"] == {"run_budget_exceeded": 3}
    upstream.play([hang])
    job = submit_call(gateway, ask(1), Run(gateway, "max_total_ms_fail").headers)
    assert job.ended()["state"] == "failed"
    assert "run.max_total_ms" in job.results()[0]["body"]["error"]["message"]


def test_a_wait_for_approval_keeps_the_run_open_and_is_timed(gateway, upstream):
    upstream.play(echo)
    run = Run(gateway, "refund")
    job = submit_call(gateway, ask(1), run.headers)
    job.reaches("awaiting_approval")
    time.sleep(0.6)
    assert run.get()["state"] == "open"
    assert job.request("POST", "/approve").status == 200
    waited = wait_for(lambda: run.get()["approval_ms"], "the approval")
    run.finish()
    row = row_once(gateway, "feature", "refund", runs=1, finished=1)
    assert 600 <= waited == row["approval_ms"]["mean"] < row["end_to_end_ms"]["mean"]


def test_an_idempotent_repeat_is_no_call_of_the_run(gateway):
    run = Run(gateway, "max_calls_fail")
    for key in "abcabc":
        run.headers["idempotency-key"] = run.id + key
        assert run.call().status == 200
    assert run.get()["calls"] == 3


def test_a_budget_outlives_a_reload_and_a_restart(start_gateway, upstream):
    gateway = start_gateway(one_model(upstream, {"run": {"max_calls": 3}}))
    run = Run(gateway)
    run.call()
    gateway.reload(one_model(upstream, {"run": {"max_calls": 30}}))
    gateway.wait_for_log("reloaded")
    run.call()
    gateway.restart()
    assert run.call().status == 200
    assert limit_of(run.call()) == "max_calls"
    row_once(gateway, "feature", "default", runs=1, calls=3, limited_rate=1)


def test_a_flood_of_runs_leaves_the_budget_of_another_tenant(start_gateway, upstream):
    gateway = start_gateway(one_model(upstream, {"run": {"max_calls": 1}}, limits={"runs": 20}))
    quiet = Run(gateway, tenant="quiet")
    quiet.call()
    flood = [Run(gateway, tenant="loud") for _ in range(60)]
    for run in flood:
        run.call()
    assert limit_of(quiet.call()) == "max_calls"
    gateway.wait_for_log("limits.runs")
    row_once(gateway, "feature", "default", runs=61, calls=61)
    assert flood[0].get()["calls"] == 1
