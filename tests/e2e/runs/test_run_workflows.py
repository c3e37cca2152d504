"""Runs that cross workflows, keys that are kept to some, and the call that wraps a run up."""

import time

import pytest
from harness.agents import Agent, agent_fixtures, name_of
from harness.gateway import one_model
from harness.jobs import bearer, key
from harness.runs import CALL_USD, PRICED, TOOLS, Run, limit_of, on_one_model, row_once, rows
from harness.upstream import hang
from harness.wire import wait_for

WORKFLOWS = {
    "free": {},
    "two": {"run": {"max_calls": 2}},
    "five": {"run": {"max_calls": 5}},
    "cost": {"max_output_tokens": 16, "run": {"max_cost_usd": 0.35}},
    "repeats": {"run": {"max_repeats": 2}},
    "timed": {"run": {"max_total_ms": 2000}},
    "tools": {"run": {"max_tool_failures": 1}},
    "wrap": {"run": {"max_calls": 1, "on_limit": "wrap_up"}},
    "reported": {"run": {"max_calls": 1, "on_limit": "wrap_up"}},
    "brief": {"run": {"idle": "100ms"}},
}


def configure(upstream, **more):
    return one_model(upstream, model=PRICED, workflows=on_one_model(WORKFLOWS), **more)


shared, upstream, gateway = agent_fixtures(configure)


def begun_in(gateway, first, then):
    run = Run(gateway, first)
    assert run.call().status == 200
    return run, Run(gateway, then, run.id)


@pytest.mark.parametrize(
    ("workflow", "granted", "limit"),
    [("two", 2, "max_calls"), ("cost", 3, "max_cost_usd"), ("repeats", 3, "max_repeats")],
)
def test_a_workflow_holds_its_calls_to_its_limits(gateway, workflow, granted, limit):
    first, _ = begun_in(gateway, "free", workflow)
    agent = Agent(workflow, run=first.id)
    agent.steps(gateway, granted)
    refusal = agent.step(gateway)
    assert limit_of(refusal) == limit and f'"{workflow}"' in refusal.json["error"]["message"]
    assert first.call().status == 200


def test_a_later_workflow_has_its_deadline_and_withdraws_tools(gateway, upstream):
    first, later = begun_in(gateway, "free", "tools")
    first.span("tool", 1, name="weather", status="error")
    for run in (first, later):
        run.call(tools=TOOLS)
    assert [request.json["tools"] for request in upstream.requests[1:]] == [TOOLS, TOOLS[1:]]
    assert first.get()["withdrawn_tools"] == ["weather"]

    first.span("retrieval", 2500)
    assert limit_of(Run(gateway, "timed", first.id).call()) == "max_total_ms"
    first = Run(gateway, "free")
    first.span("retrieval", 500)
    upstream.play([hang])
    message = Run(gateway, "timed", first.id).call().json["error"]["message"]
    assert 'run.max_total_ms (2000) of the workflow "timed"' in message


def test_the_limits_of_the_first_workflow_hold_for_all_calls(gateway):
    _, later = begun_in(gateway, "two", "five")
    assert later.call().status == 200
    assert '"two"' in later.call().json["error"]["message"]


def test_a_later_workflow_wraps_up_only_its_own_calls(gateway):
    first, later = begun_in(gateway, "five", "wrap")
    assert [later.call().status for _ in range(3)] == [200, 200, 400]
    assert first.call().status == 200


@pytest.mark.parametrize("form", ["previous", "item_reference", "conversation"])
def test_repeats_are_seen_where_the_provider_holds_the_call(gateway, form):
    agent = Agent("repeats", form, run=Run(gateway).id)
    assert [agent.step(gateway, result).status for result in "abbcbd"] == [200] * 5 + [400]


def named(form, name):
    if form == "chat":
        return {"type": "function", "function": {"name": name}}
    return {"type": "tool" if form == "messages" else "function", "name": name}


@pytest.mark.parametrize("form", ["chat", "messages", "responses", "previous"])
@pytest.mark.parametrize(
    ("tools", "choice", "left", "last_choice"),
    [
        (["weather", "clock", "final_result"], "required", ["final_result"], "required"),
        (["weather", "final_answer"], "auto", ["final_answer"], "auto"),
        (["weather", "Forecast"], "required", ["Forecast"], "auto"),
        (["weather"], "required", ["weather"], "none"),
        (["weather", "clock"], "auto", ["weather", "clock"], "none"),
        (["weather", "clock"], "weather", ["weather", "clock"], "none"),
        (["weather", "Forecast"], "Forecast", ["weather", "Forecast"], "Forecast"),
    ],
)
def test_the_last_call_can_answer(gateway, upstream, form, tools, choice, left, last_choice):
    def spelled(mode):
        if mode not in ("required", "auto", "none"):
            return named(form, mode)
        return {"type": mode.replace("required", "any")} if form == "messages" else mode

    agent = Agent("wrap", form, tools=tools)
    agent.step(gateway)
    agent.members["tool_choice"] = spelled(choice)
    headers = agent.step(gateway).headers
    assert (headers["x-pacer-run-limit"], headers["x-pacer-degraded"]) == ("max_calls", "wrap_up")
    last = upstream.requests[1].json
    assert [name_of(tool) for tool in last["tools"]] == left
    assert last["tool_choice"] == spelled(last_choice)


def test_a_wrapped_up_run_is_no_plain_success(gateway):
    plain, finished = Run(gateway, "reported"), Run(gateway, "reported")
    for run in (plain, finished, finished):
        run.call()
    Agent("reported", tools=["weather", "final_result"]).steps(gateway, 2)
    assert [
        (run["wrapped_up"], run["within_budget"]) for run in (plain.finish(), finished.finish())
    ] == [(False, True), (True, False)]
    row = row_once(gateway, "feature", "reported", runs=3, finished=2, successes=1, error_rate=0)
    assert row["attainment"] == pytest.approx(1 / 3, abs=0.001)
    by_status = rows(gateway, "feature", "--workflow", "reported", "--by", "status")
    assert {row["status"]: row["runs"] for row in by_status} == {"ok": 1, "truncated": 2}


KEYS = [key("wide", tenant="a"), key("narrow", tenant="a", workflows=["two"])]


def with_key(run, name):
    run.headers |= bearer(name)
    return run


def check_is_out_of_reach(run, call):
    """Through the key that is kept to "two"."""
    for workflow in (None, "two"):
        narrow = with_key(Run(run.gateway, workflow, run.id), "narrow")
        refusals = [narrow.request("GET"), narrow.request("GET", "/events"), narrow.request("POST")]
        refusals += [narrow.request("POST", "/spans", {"duration_ms": 1, "cost_usd": 9})]
        refusals += [narrow.request("POST", "/status", {"message": "ours"})]
        refusals += [narrow.request("POST", "/finish", {"success": False}), narrow.judge(False)]
        refusals += [narrow.judge(False, call)] if call else []
        assert [each.status for each in refusals] == [404] * len(refusals), refusals


def test_a_key_reaches_only_the_runs_of_its_workflows(start_gateway, upstream):
    gateway = start_gateway(configure(upstream, keys=KEYS))
    theirs, stored = (with_key(Run(gateway, name), "wide") for name in ("five", "free"))
    call = theirs.call()
    stored.call()
    stored.finish()
    gateway.trace(call)
    before = theirs.get()
    check_is_out_of_reach(theirs, call)
    assert with_key(Run(gateway, "two", theirs.id), "narrow").call().status == 404
    assert theirs.get() | {"events_url": ""} == before | {"events_url": ""}

    gateway.restart()  # a finished run is then only in the database
    check_is_out_of_reach(stored, None)

    ours = with_key(Run(gateway), "narrow")
    ours.status("starting")
    ours.span("retrieval", 1)
    ours.headers["x-pacer-workflow"] = "two"
    assert ours.judge(True, ours.call()).status == 200
    assert ours.finish()["calls"] == ours.get()["calls"] == 1

    closed = with_key(Run(gateway, "brief"), "wide")
    began = time.time() * 1000
    closed.call()
    row_once(gateway, "feature", "brief", runs=1)
    wait_for(lambda: closed.get()["state"] == "abandoned", "its idle time")
    anew = with_key(Run(gateway, "two", closed.id), "narrow")
    assert anew.call().status == 200
    anew.span("tool", 1, start=began, cost_usd=9)
    anew.finish()
    row_once(gateway, "feature", "two", finished=2)
    row_once(gateway, "feature", "brief", runs=1, cost_usd=pytest.approx(CALL_USD))

    wide, narrow = Agent("five"), Agent("two")
    wide.headers |= bearer("wide")
    narrow.headers |= bearer("narrow")
    [run] = wide.steps(gateway, 1)
    narrow.turns = wide.turns
    assert len(set(narrow.steps(gateway, 2)) - {run}) == 1


def test_it_is_so_on_every_node(start_nodes, upstream):
    one, two = start_nodes(configure(upstream, keys=KEYS), count=2)
    theirs = with_key(Run(one, "five"), "wide")
    theirs.call()
    assert with_key(Run(two, "two", theirs.id), "narrow").call().status == 404
    check_is_out_of_reach(theirs.at(two), None)
    assert len(theirs.get()["steps"]) == 1
