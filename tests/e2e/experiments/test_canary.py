"""Canaries: who is served by the candidate, what stops it, and what promotes it."""

import json

import pytest
from harness.checks import assert_error, assert_has
from harness.experiments import (
    asked,
    await_entry,
    call,
    config_of,
    cut_short,
    entry,
    is_candidate,
    model_of,
    models_scoring,
    rate,
    say,
    trying,
)
from harness.gateway import run_pacer
from harness.upstream import pause, whole
from harness.wire import wait_for

equal = models_scoring(lambda model, request: 1)
USERS = [f"user-{n}" for n in range(40)]


def canary(budget=None, **keys):
    """The mode is spelled so, as the harness takes "canary" in stored data for a leaked prompt."""
    return trying(budget, **{"mode": "Canary", "share": "50%"} | keys)


def candidates(gateway, workflow, users=USERS):
    return {user for user in users if is_candidate(call(gateway, workflow, user))}


def rated_units(found):
    units = found["quality"]["units"]
    return units["baseline"] + units["candidate"] if found["quality"]["source"] != "checks" else 0


def test_feedback_stops_a_canary_for_good(start_gateway, upstream, start_upstream):
    hook = start_upstream(whole({}))
    upstream.play(equal)
    workflows = {"w": canary({"cache": {"ttl": "1h", "scope": "tenant"}})}
    gateway = start_gateway(config_of(upstream, workflows, hook))
    responses = {user: call(gateway, "w", user) for user in USERS}
    chosen = {user for user, response in responses.items() if is_candidate(response)}
    assert 10 <= len(chosen) <= 30 and len(upstream.requests) == 2
    assert all(
        (b"small" in response.body) == (user in chosen) for user, response in responses.items()
    )
    assert candidates(gateway.restart(), "w") == chosen

    one = responses[min(chosen)]
    for _ in range(20):
        assert_has(rate(gateway, one, score=0.25), score=0.25, correct=False)
    rate(gateway, one, score=0.75, correct=False)
    found = await_entry(gateway, "w", lambda found: found["quality"]["candidate"] == 0.75)
    assert found["result"] == "undecided" and rated_units(found) == 1
    for score in (1.5, "1", True):
        refused = gateway.request("POST", "/pacer/feedback", {"request_id": one.id, "score": score})
        assert_error(refused, 400, "invalid_request", "score")

    for user, response in responses.items():
        rate(gateway, response, correct=user not in chosen)
    await_entry(gateway, "w", result="worse", state="stopped", stopped_for="worse", share=0)
    wait_for(lambda: hook.requests, "a message")
    assert hook.requests[0].json["type"] == "experiment.stopped"
    assert_has(hook.requests[0].json["data"], workflow="w", result="worse", share=0)
    workflows["w"] |= {"instructions": "Be brief."}
    workflows["w"]["experiment"] |= {"share": "90%", "margin": "50%"}
    gateway.write_config(config_of(upstream, workflows, hook))
    assert not candidates(gateway.restart(kill=True), "w", chosen)
    assert_has(entry(gateway, "w"), result="worse", share=0)

    workflows["w"]["experiment"]["set"]["max_output_tokens"] = 500
    gateway.reload(config_of(upstream, workflows, hook))
    await_entry(gateway, "w", result="undecided", calls=0, share=0.9)
    wait_for(lambda: candidates(gateway, "w", USERS[:8]), "the new candidate")
    assert len({request.headers["webhook-id"] for request in hook.requests}) == 1


def test_what_leaves_it_undecided(start_gateway, upstream):
    upstream.play(equal)
    gateway = start_gateway(config_of(upstream, {name: canary() for name in ("tenants", "rates")}))
    calls = {
        tenant: [call(gateway, "tenants", user, tenant) for user in USERS] for tenant in ("a", "b")
    }
    for response in calls["a"]:
        rate(gateway, response, correct=not is_candidate(response))
    found = await_entry(gateway, "tenants", lambda found: rated_units(found) == 40)
    assert_has(found, result="undecided", undecided_for="one_tenant")
    for response in calls["b"]:
        rate(gateway, response, correct=not is_candidate(response))
    await_entry(gateway, "tenants", result="worse")

    responses = sorted((call(gateway, "rates") for _ in range(100)), key=is_candidate, reverse=True)
    rated = [response for response in responses if is_candidate(response)] + responses[-8:]
    for response in rated:
        rate(gateway, response, correct=not is_candidate(response))
    found = await_entry(gateway, "rates", lambda found: rated_units(found) == len(rated))
    assert_has(found, result="undecided", undecided_for="unequal_feedback_rates")


def test_cut_answers_failed_runs_a_broken_budget_and_a_judge_each_stop_it(start_gateway, upstream):
    def script(request):
        if model_of(request) == "small" and b"slow" in request.body:
            return [pause(0.06), *equal(request)]
        if model_of(request) == "small" and b"cut" in request.body:
            return cut_short("half an")
        return models_scoring(lambda model, _: int(model == "large"))(request)

    upstream.play(script)
    workflows = {
        "cut": canary(),
        "runs": canary(),
        "slow": canary({"max_ttft_ms": 50, "error_budget": "5%"}, share="100%"),
        "judged": canary(judge={"model": "judge"}),
    }
    gateway = start_gateway(config_of(upstream, workflows))
    for user in USERS:
        call(gateway, "cut", user, prompt="cut")
        call(gateway, "judged", user)
        first, second = (call(gateway, "runs", headers={"x-pacer-run": user}) for _ in range(2))
        assert is_candidate(first) == is_candidate(second) or entry(gateway, "runs")["share"] == 0
        gateway.request("POST", f"/pacer/runs/{user}/finish", {"success": not is_candidate(first)})
    for name, source in (("cut", "checks"), ("runs", "runs"), ("judged", "judge")):
        assert await_entry(gateway, name, stopped_for="worse")["quality"]["source"] == source
    for _ in range(4):
        call(gateway, "slow", prompt="slow", stream=True)
    await_entry(gateway, "slow", stopped_for="budget", result="undecided", share=0)
    assert not is_candidate(call(gateway, "slow"))


def test_promotion_keeps_the_candidates_users(start_gateway, upstream, start_upstream):
    hook = start_upstream(whole({}))
    upstream.play(equal)
    workflow = canary({"accept": {"regex": "scores"}}, share="25%", margin="50%", promote="auto")
    gateway = start_gateway(config_of(upstream, {"w": workflow}, hook))
    users, chosen = [f"user-{n}" for n in range(60)], set()

    def all_have_moved():
        now = candidates(gateway, "w", users)
        assert now >= chosen
        chosen.update(now)
        return len(chosen) == len(users)

    wait_for(all_have_moved, "the last step", every=0.3)
    assert_has(entry(gateway.restart(), "w"), result="no_worse", state="promoted", share=1)
    wait_for(lambda: len(hook.requests) >= 2, "two messages")
    steps = {(one.json["type"], one.json["data"]["share"]) for one in hook.requests}
    assert steps == {("experiment.promoted", 0.5), ("experiment.promoted", 1)}


@pytest.fixture(params=["postgres", "redis"])
def cluster(request):
    return {request.param: request.getfixturevalue(request.param.replace("redis", "valkey")).url}


def test_nodes_share_sides_stops_and_max_usd(cluster, start_gateway, upstream):
    upstream.play(equal)
    workflows = {
        "w": canary(margin="0%"),
        "paid": trying({"max_output_tokens": 7}, max_usd=0.002, examples=1),
    }
    config = config_of(upstream, workflows, cluster=cluster)
    nodes = [start_gateway(config) for _ in range(2)]

    def is_spent():
        for node in 3 * nodes:
            call(node, "paid", prompt="Hello")
        return entry(nodes[0], "paid")["stopped_for"] == "max_usd"

    wait_for(is_spent, "the end of the money", every=0.3)
    found = entry(nodes[0], "paid")
    assert 0.001 < len(asked(upstream, "small")) * 0.00018 <= 0.002
    assert found["examples"] or entry(nodes[1], "paid")["examples"]

    users = USERS[:20]
    responses = [call(nodes[0], "w", user) for user in users]
    chosen = {user for user, one in zip(users, responses, strict=True) if is_candidate(one)}
    assert candidates(nodes[1], "w", users) == chosen
    for response in responses:
        rate(nodes["postgres" in cluster], response, score=int(not is_candidate(response)))
    await_entry(nodes[1], "w", result="worse", calls=40 if "postgres" in cluster else 20)
    for node in nodes:
        wait_for(lambda node=node: not candidates(node, "w", [min(chosen)]), "the stop")
    assert "w: worse" in run_pacer("experiments", *nodes[0].source).stdout
    assert not candidates(start_gateway(config), "w", [min(chosen)])


def test_the_defaults_run_in_both_modes_with_a_judge_that_gives_no_scores(start_gateway, upstream):
    upstream.play(lambda request: say(request, "Not a score."))
    keys = {"share": "10%", "margin": "2%", "judge": {"model": "large"}, "max_usd": 20}
    workflows = {"live": canary(**keys), "unseen": trying(mode="shadow", **keys)}
    gateway = start_gateway(config_of(upstream, workflows))
    for name in workflows:
        wait_for(lambda w=name: call(gateway, w) and entry(gateway, w)["pairs"], "a pair")
        found = entry(gateway, name)
        assert_has(found, result="undecided", share=0.1, undecided_for="no_measure_of_quality")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"set": {"approval": None}}, "experiment.set.approval: an experiment cannot change"),
        ({"set": None}, 'the key "set" is missing'),
        ({"promote": "auto"}, "only a canary can be promoted"),
        ({"when": {"tier": "gold"}}, 'experiment.when: unknown tier "gold"'),
        ({"set": {"models": ["free"]}, "max_usd": 1}, 'max_usd: it needs a price for model "free"'),
    ],
)
def test_bad_experiments_are_refused(tmp_path, upstream, keys, words):
    config = config_of(upstream, {"w": trying({"approval": {}}, **keys)}, tiers={"pro": {}})
    config["models"]["free"] = {}
    (tmp_path / "pacer.yaml").write_text(json.dumps(config))
    done = run_pacer("check", cwd=tmp_path)
    assert done.returncode and words in done.stderr


def test_an_admins_stop_is_told_once(start_gateway, upstream, start_upstream):
    hook = start_upstream(whole({}))
    gateway = start_gateway(config_of(upstream, {"w": trying(mode="Canary", share="50%")}, hook))
    stops = [gateway.request("POST", "/pacer/experiments/w/stop") for _ in range(2)]
    assert [each.headers["x-pacer-changed"] for each in stops] == ["true", "false"]
    message = hook.request().json
    assert message["type"] == "experiment.stopped"
    assert_has(message["data"], workflow="w", state="stopped", stopped_for="admin", share=0)
    gateway.stop()
    assert len(hook.requests) == 1
