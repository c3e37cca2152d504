"""Runs of agents that send no x-pacer-run."""

import itertools
import json
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.agents import CITY, Agent, agent_fixtures, looping, random_ids, same_ids
from harness.dialects import PROMPT, answer, error_body, healthy
from harness.gateway import one_model
from harness.jobs import ask, echo, submit
from harness.runs import PRICED, Run, limit_of, on_one_model, row_once
from harness.upstream import stream, until, whole

THREE = {"run": {"max_calls": 3}}
WORKFLOWS = {
    "three": THREE,
    "repeats": {"run": {"max_repeats": 2}},
    "cost": {"max_output_tokens": 16, "run": {"max_cost_usd": 0.35}},
    "cached": THREE | {"cache": {"ttl": "1h", "scope": "tenant"}},
    "brief": {"run": {"max_calls": 1, "idle": "100ms"}},
    "timed": {"run": {"target_ms": 1000}},
    "free": {},
}
FORMS = ["chat", "messages", "responses", "item_reference", "previous", "conversation"]


def configure(upstream, **more):
    config = one_model(upstream, model=PRICED, workflows=on_one_model(WORKFLOWS), **more)
    config["upstreams"]["claude"] = config["upstreams"]["u"] | {"kind": "anthropic"}
    config["models"]["claude"] = {"upstream": "claude", "max_output_tokens": 100}
    config["workflows"]["translated"] = THREE | {"models": ["claude"]}
    return config


shared, upstream, gateway = agent_fixtures(configure)


def run_of(response):
    assert response.status == 200, response
    return response.headers["x-pacer-run"]


def is_stopped_after_three(agent, gateways, limit="max_calls"):
    gateways = itertools.cycle(gateways)
    [run] = {run_of(agent.step(next(gateways))) for _ in range(3)}
    for _ in range(2):  # an agent that tries again gets no new budget
        assert limit_of(agent.step(next(gateways))) == limit
    return run


@pytest.mark.parametrize("ids", [random_ids, same_ids])
@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_a_loop_is_stopped(gateway, upstream, form, streams, ids):
    upstream.play(looping(ids))
    for workflow, limit in [("three", "max_calls"), ("repeats", "max_repeats")]:
        name = is_stopped_after_three(Agent(workflow, form, streams), [gateway], limit)
        run = Run(gateway, name=name).get()
        assert (run["calls"], run["run_limit"], run["tool_ms_inferred"]) == (3, limit, True)
        assert {step["name"] for step in run["steps"] if step["kind"] == "tool"} == {"weather"}
    assert len(upstream.requests) == 6


@pytest.mark.parametrize("ids", [random_ids, same_ids])
@pytest.mark.parametrize("streams", [False, True])
def test_a_translated_loop_is_stopped(gateway, upstream, streams, ids):
    upstream.play(looping(ids))
    is_stopped_after_three(Agent("translated", stream=streams), [gateway])
    assert {request.target for request in upstream.requests} == {"/v1/messages"}


def test_a_cost_limit_holds(gateway):
    is_stopped_after_three(Agent("cost"), [gateway], "max_cost_usd")


@pytest.mark.parametrize("form", ["previous", "item_reference"])
def test_stored_calls_that_differ_are_no_repeats(gateway, upstream, form):
    pages = iter([12, 21, 13, 31, 14, 41])
    upstream.play(looping(arguments=lambda: {"page": next(pages)}))
    assert len(set(Agent("repeats", form).steps(gateway, 6))) == 1


def test_a_cache_hit_is_a_call_of_its_run(gateway, upstream):
    upstream.play(looping(same_ids), whole(answer("chat").body), looping(same_ids))
    for cache in ("miss", "hit"):
        agent = Agent("cached", prompt=PROMPT)
        agent.members["temperature"] = 0
        first = agent.step(gateway)
        del agent.members["tools"]
        last = agent.ask(gateway)
        assert last.headers["x-pacer-cache"] == cache and run_of(last) == run_of(first)
        assert Run(gateway, name=run_of(last)).get()["calls"] == 2


@pytest.mark.parametrize("form", ["chat", "messages", "responses", "previous"])
def test_a_new_user_message_starts_a_new_run(gateway, form):
    agent = Agent("three", form)
    first = is_stopped_after_three(agent, [gateway])
    if form == "messages":
        agent.turns[-1]["content"] += [{"type": "text", "text": "Try once more."}]
    else:
        agent.turns += [{"role": "user", "content": "Try once more."}]
    assert is_stopped_after_three(agent, [gateway]) != first


def test_a_response_that_is_continued_without_a_message_stays_in_its_run(gateway):
    headers, members = {"x-pacer-workflow": "three"}, {}
    for _ in range(3):
        reply = gateway.call("responses", headers=headers, **members).json
        members = {"input": [], "previous_response_id": reply["id"]}
    assert limit_of(gateway.call("responses", headers=headers, **members)) == "max_calls"


@pytest.mark.parametrize("other", [{"tenant": "other"}, {"user": "other"}])
def test_an_id_links_only_within_its_tenant_and_user(gateway, other):
    agent, thief = Agent("three"), Agent("three", **other)
    [run] = agent.steps(gateway, 1)
    thief.turns = list(agent.turns)
    assert run not in thief.steps(gateway, 2)
    assert agent.steps(gateway, 2) == [run] * 2


def test_a_shared_traceparent_joins_no_budgets(gateway):
    agents = [Agent("three"), Agent("three")]
    for agent in agents:
        agent.headers["traceparent"] = f"00-{'a' * 32}-{'b' * 16}-01"
    assert len({is_stopped_after_three(agent, [gateway]) for agent in agents}) == 2


def interleave(agents, gateways, turns=3):
    """The runs that each agent was in."""
    gateways = itertools.cycle(gateways)
    steps = [[run_of(agent.step(next(gateways))) for agent in agents] for _ in range(turns)]
    return [set(runs) for runs in zip(*steps, strict=True)]


@pytest.mark.parametrize("differ_in", ["prompt", "arguments", "system"])
def test_agents_that_get_the_same_ids_are_told_apart(gateway, upstream, differ_in):
    days = itertools.cycle([1, 2] if differ_in == "arguments" else [1])
    upstream.play(looping(same_ids, lambda: CITY | {"days": next(days)}))
    prompt = None if differ_in == "prompt" else str(uuid.uuid4())
    agents = [Agent("three", prompt=prompt) for _ in range(2)]
    for number, agent in enumerate(agents if differ_in == "system" else []):
        agent.turns.insert(0, {"role": "system", "content": f"You are agent {number}."})
    one, two = interleave(agents, [gateway])
    assert len(one) == len(two) == 1 and one != two
    assert [limit_of(agent.step(gateway)) for agent in agents] == ["max_calls"] * 2


def check_twins(gateways):
    """Nothing tells them apart while both wait, and one that comes later is not held up by that."""
    prompt = str(uuid.uuid4())
    twins = [Agent("three", prompt=prompt) for _ in range(2)]
    runs = [run_of(twin.step(gateways[0])) for twin in twins]
    runs += [run_of(twin.ask(gateways[-1])) for twin in twins]
    assert len(set(runs)) == 4
    prompt = str(uuid.uuid4())
    one_by_one = [Agent("three", prompt=prompt) for _ in range(2)]
    assert len({is_stopped_after_three(agent, gateways) for agent in one_by_one}) == 2


def test_what_is_ambiguous_is_not_linked(gateway, upstream):
    upstream.play(looping(same_ids))
    check_twins([gateway])


def test_a_repeated_id_alone_links_nothing(gateway, upstream):
    upstream.play(looping(same_ids))
    agent = Agent("three")
    [run] = agent.steps(gateway, 1)
    agent.turns[1]["tool_calls"][0]["function"]["arguments"] = '{"city": "Rome"}'
    assert run_of(agent.ask(gateway)) != run


@pytest.mark.parametrize("ids", [random_ids, same_ids])
def test_an_agent_may_trim_its_history(gateway, upstream, ids):
    upstream.play(looping(ids))
    agent, runs = Agent("three"), set()
    for number in range(3):
        runs.add(run_of(agent.step(gateway)))
        summary = [{"role": "user", "content": f"Summary {number}"}]
        agent.turns = (summary if ids is random_ids else agent.turns[:1]) + agent.turns[-2:]
    assert len(runs) == 1 and limit_of(agent.step(gateway)) == "max_calls"


def test_results_of_parallel_calls_may_come_in_any_order(gateway, upstream):
    reply = answer("responses", tool=True).body | {"id": f"resp_{uuid.uuid4().hex}"}
    reply["output"] = [reply["output"][0] | {"call_id": f"call_{n}"} for n in range(3)]
    upstream.play(whole(reply), healthy)
    headers = {"x-pacer-workflow": "three"}
    run = run_of(gateway.call("responses", headers=headers))
    results = [
        {"type": "function_call_output", "call_id": f"call_{n}", "output": ""} for n in "210"
    ]
    members = {"input": results, "previous_response_id": reply["id"]}
    assert run_of(gateway.call("responses", headers=headers, **members)) == run


def test_a_call_that_failed_is_sent_again_in_its_run(gateway, upstream):
    upstream.play(looping(), whole(error_body("chat"), 400), looping())
    agent = Agent("three")
    assert [agent.step(gateway).status for _ in range(3)] == [200, 400, 200]
    assert limit_of(agent.step(gateway)) == "max_calls"


def test_a_client_may_go_on_at_the_finish_reason(gateway, upstream):
    go, reply = threading.Event(), answer("chat", [json.dumps(CITY)], tool=True)
    upstream.play(stream(*reply.events[:-2], until(go), *reply.events[-2:]), looping())
    agent = Agent("three", stream=True)
    with gateway.send(headers=agent.headers, messages=agent.turns, **agent.members) as connection:
        response = connection.response()
        response.read_until(b'"finish_reason":"tool_calls"}]}\n\n')
        agent.take(response, "sunny")
        assert run_of(agent.ask(gateway)) == run_of(response)
        go.set()


def test_a_run_that_was_left_for_its_idle_time_is_over(gateway):
    agent = Agent("brief")
    first = run_of(agent.step(gateway))
    time.sleep(0.15)
    assert run_of(agent.step(gateway)) != first


def test_calls_that_no_run_limit_covers_are_in_no_run(gateway, upstream):
    responses = [Agent(workflow).step(gateway) for workflow in ("free", "timed")]
    responses += [gateway.call("embeddings", headers={"x-pacer-workflow": "three"})]
    assert [each.headers.get("x-pacer-run") for each in responses] == [None] * 3
    assert gateway.trace(responses[0])["run"] is None
    upstream.play(echo)
    job = submit(gateway, [ask(1)] * 4, {"x-pacer-workflow": "three"})
    assert job.ended()["summary"]["succeeded"] == 4


@pytest.mark.threads
def test_many_agents_at_once_each_get_their_own_budget(gateway, upstream):
    upstream.play(looping(same_ids))
    agents = [Agent("three", form) for form in ("chat", "messages", "responses") * 4]
    with ThreadPoolExecutor(12) as pool:
        runs = set(pool.map(lambda agent: is_stopped_after_three(agent, [gateway]), agents))
    assert len(runs) == 12


def test_a_run_outlives_a_restart(start_gateway, upstream):
    gateway = start_gateway(configure(upstream))
    agents = [Agent("repeats", form) for form in ("chat", "previous")]
    runs = [agent.steps(gateway, 2)[0] for agent in agents]
    gateway.restart()
    assert [run_of(agent.step(gateway)) for agent in agents] == runs
    assert [limit_of(agent.step(gateway)) for agent in agents] == ["max_repeats"] * 2
    row = row_once(gateway, "feature", "repeats", runs=2, calls=6)
    assert row["tool_ms"]["n"] == 2


def test_answered_calls_do_not_push_an_agent_out_of_memory(start_gateway, upstream):
    gateway = start_gateway(configure(upstream, limits={"runs": 5}))
    agent = Agent("three")
    agent.steps(gateway, 3)
    for _ in range(20):
        run_of(gateway.call("responses", headers=agent.headers))
    assert limit_of(agent.step(gateway)) == "max_calls"
    assert "limits.runs" not in gateway.log


@pytest.mark.threads
def test_a_run_is_found_on_any_node(start_nodes, valkey, upstream):
    nodes = start_nodes(configure(upstream), count=2)
    for ids, form in itertools.product([random_ids, same_ids], ["chat", "previous"]):
        upstream.play(looping(ids))
        is_stopped_after_three(Agent("three", form, stream=True), nodes)
        is_stopped_after_three(Agent("repeats", form), nodes, "max_repeats")
    check_twins(nodes)

    agent = Agent("three")
    [run] = set(agent.steps(nodes[0], 2))
    valkey.stop()
    assert agent.steps(nodes[0], 1) == [run]
    assert limit_of(agent.step(nodes[0])) == "max_calls"


def test_a_run_outlives_a_restart_with_postgres(start_gateway, upstream, postgres):
    gateway = start_gateway(configure(upstream, cluster={"postgres": postgres.url}))
    agents = [Agent("three"), Agent("three", run=str(uuid.uuid4()))]
    runs = [agent.steps(gateway, 2)[0] for agent in agents]
    gateway.restart()
    assert [run_of(agent.step(gateway)) for agent in agents] == runs
    assert [limit_of(agent.step(gateway)) for agent in agents] == ["max_calls"] * 2
