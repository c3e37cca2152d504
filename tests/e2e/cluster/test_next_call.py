"""A client's next call, through another node, finds all that its last one left in the store."""

import time

import pytest
from harness.agents import Agent, looping
from harness.dialects import healthy, usage_of
from harness.failover import refuse, several_models
from harness.gateway import one_model
from harness.runs import PRICED, Run
from harness.upstream import SlowLink, whole
from harness.wire import wait_for
from test_affinity import ACME, KEYS, begin, go_on, keeping_state


@pytest.fixture
def start_pair(valkey, start_gateway, cleanup):
    """Starts a node that is far from Valkey, and one that is near."""
    link = SlowLink(valkey.port)
    cleanup.callback(link.stop)

    def start(config, **delays):
        url = valkey.url.replace(f":{valkey.port}", f":{link.port}")
        far = valkey.start_node(start_gateway, config | {"cluster": {"redis": url}})
        near = valkey.start_node(start_gateway, config)
        vars(link).update(delays)
        cleanup.callback(vars(link).update, dict.fromkeys(delays, 0))
        return far, near

    return start


@pytest.mark.threads
def test_ids_are_known_once_the_client_has_them(start_pair, upstream):
    upstream.play(keeping_state())
    far, near = start_pair(one_model(upstream, keys=KEYS), delay_out=0.1)
    for streamed in (False, True):
        assert go_on(near, begin(far, ACME, streamed), ACME).status == 200


def test_runs_keys_and_entries_are_up_to_date(start_pair, upstream):
    workflows = {"agent": {"run": {"max_calls": 9}}, "cached": {"cache": {"ttl": "1h"}}}
    workflows["default"] = {"max_retries": 0}
    far, near = start_pair(one_model(upstream, model=PRICED, workflows=workflows), delay_out=0.1)

    run = Run(far)
    assert run.call().status == 200
    assert [step["status"] for step in run.at(near).get()["steps"]] == ["ok"]

    upstream.play(looping())
    for streamed in (False, True):
        agent = Agent("agent", stream=streamed)
        assert agent.steps(far, 1) == agent.steps(near, 1)

    upstream.play(refuse(400), healthy)
    once = {"idempotency-key": "k"}
    assert far.call(headers=once).status == 400
    assert near.call(headers=once, prompt="corrected").status == 200

    cached = {"x-pacer-workflow": "cached", "x-pacer-user": "u"}
    assert far.call(headers=cached | {"cache-control": "no-cache"}).status == 200
    assert near.call(headers=cached).headers["x-pacer-cache"] == "hit"


def test_an_invalidation_covers_similar_answers_at_once(start_pair, upstream, start_upstream):
    vector = whole({"data": [{"index": 0, "embedding": [1, 0]}], "usage": usage_of("embeddings")})
    similar = {"model": "e", "threshold": 0.9, "timeout_ms": 10000}
    budget = {"models": ["a"], "cache": {"ttl": "1h", "scope": "tenant", "similar": similar}}
    config = several_models({"a": upstream, "e": start_upstream(vector)}, budget)
    far, near = start_pair(config, delay_pushed=0.3)

    def result(prompt):
        return far.call(prompt=prompt).headers["x-pacer-cache"]

    # The node drops what it has as its subscription takes hold.
    prompts = iter(["red", "green", "blue", "pink", "grey", "black"])
    assert any(result(prompt) == "similar" for prompt in prompts)
    assert near.request("DELETE", "/pacer/cache?tenant=default").status == 200
    assert result("white") == "miss"


def test_without_valkey_an_id_waits_a_while_for_postgresql(start_gateway, upstream, postgres):
    upstream.play(keeping_state())
    gateway = start_gateway(one_model(upstream, cluster={"postgres": postgres.url}))
    begin(gateway)
    stored = "SELECT count(*) FROM pg_tables WHERE schemaname = 'pacer' AND tablename = 'registry'"
    wait_for(
        lambda: postgres.number(stored) and postgres.number("SELECT count(*) FROM registry"),
        "the ids",
    )
    postgres.server.freeze()
    began = time.monotonic()
    made = begin(gateway)
    waited = time.monotonic() - began
    postgres.server.thaw()
    assert waited > 0.9 and go_on(gateway, made).status == 200
