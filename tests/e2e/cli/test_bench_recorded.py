"""`pacer bench --recorded` against the gateway that recorded the calls."""

import itertools
import json
import os
import random
import string

import pytest
from harness.bench import bench
from harness.checks import assert_error, assert_has
from harness.dialects import answer, usage_of
from harness.gateway import run_pacer

ADMIN, APP = "admin-" + "k" * 20, "app-" + "k" * 20
KEYS = [{"name": "ops", "key": ADMIN, "admin": True}, {"name": "app", "key": APP}]
ACME = {"x-api-key": APP, "x-pacer-tenant": "acme"}
PRICED = {"price": {"input": 2, "output": 8}}


def replay(gateway, folder, key, status=0):
    flags = ("--recorded", *gateway.source, "--header", f"x-api-key: {key}")
    return bench(f"{gateway.url}/v1", folder, *flags, status=status)


def printed(gateway, command, *flags):
    return json.loads(run_pacer(command, *gateway.source, *flags, "--format", "json").stdout)


def test_a_replay_is_marked_and_is_not_replayed_again(serve, tmp_path):
    gateway = serve({"models": ["m"]}, model=PRICED, keys=KEYS)
    cost = gateway.trace(gateway.call(headers=ACME))["cost_usd"]
    for stored in (2, 3):
        assert_has(replay(gateway, tmp_path, ADMIN), calls=1, completed=1)
        traces = gateway.traces(stored)
    assert [trace["replayed"] for trace in traces] == [False, True, True]
    [row] = printed(gateway, "report", "--by", "tenant")["rows"]
    assert_has(row, tenant="acme", calls=3, replayed=2, cost_usd=pytest.approx(cost))
    assert_has(row, replayed_usd=pytest.approx(2 * cost), cost_per_success=pytest.approx(cost))
    assert printed(gateway, "why")["replayed"] == 2


def test_a_replay_is_charged_to_the_whole_bill_and_to_no_tenant(serve, tmp_path):
    tiers = {"default": {"requests_per_minute": 1, "usd_per_day": 5}}
    gateway = serve(
        {"models": ["m"]}, model=PRICED, keys=KEYS, tiers=tiers, spend={"usd_per_day": 5}
    )
    cost = pytest.approx(gateway.trace(gateway.call(headers=ACME))["cost_usd"])
    assert replay(gateway, tmp_path, ADMIN)["completed"] == 1
    gateway.traces(2)
    limits = gateway.request("GET", "/pacer/limits", headers={"x-api-key": ADMIN}).json
    assert limits["spend"]["usd_today"] / 2 == cost
    assert [(row["tenant"], row["usd_today"]) for row in limits["tenants"]] == [("acme", cost)]
    gateway.stop()
    days = ("--from", "2020-01-01", "--to", "2200-01-01")
    rows = printed(gateway, "usage", *days, "--by", "tenant")["rows"]
    assert {row["tenant"]: row["cost_usd"] for row in rows} == {"acme": cost, None: cost}


def test_only_an_admin_may_mark_a_call(serve, upstream, tmp_path):
    gateway = serve(keys=KEYS)
    gateway.trace(gateway.call(headers=ACME | {"x-pacer-replay": "0"}))
    response = gateway.call(headers=ACME | {"x-pacer-replay": "1"})
    assert_error(response, 403, "forbidden", "x-pacer-replay", "admin")
    assert not gateway.trace(response)["replayed"]
    result = replay(gateway, tmp_path, APP, status=1)
    assert any("admin: true" in warning for warning in result["warnings"])
    assert len(upstream.requests) == 1


def test_calls_that_shared_a_prefix_share_one_again(serve, upstream, tmp_path):
    def text(seed, tokens):
        return "".join(random.Random(seed).choices(string.ascii_lowercase + " ", k=4 * tokens))

    def shared(one, other):
        return len(os.path.commonprefix([one, other])) / len(one)

    gateway = serve({"models": ["m"]})
    prompts = [text("rules", 1800) + text(i, 200) for i in range(3)]
    prompts += [text("rules", 600) + text(3, 1400), text(4, 2000), text(4, 2000)]
    upstream.play(answer("chat", usage=usage_of("chat", 2000)).script)
    for prompt in prompts:
        gateway.call(messages=[{"role": "user", "content": prompt}])
    assert "prompt_marks" not in gateway.traces(len(prompts))[0]

    flags = ("--recorded", *gateway.source)
    assert bench(f"{gateway.url}/v1", tmp_path, *flags)["completed"] == len(prompts)
    sent = [request.json["messages"][0]["content"] for request in upstream.requests[len(prompts) :]]
    assert len(set(sent)) == len(prompts) and {len(each) for each in sent} == {8000}
    assert max(shared(each, prompt) for each in sent for prompt in prompts) < 0.01
    shares = sorted(shared(*pair) for pair in itertools.combinations(sent, 2))
    assert shares == pytest.approx([0] * 8 + [0.3] * 3 + [0.9] * 3 + [1], abs=0.06)
