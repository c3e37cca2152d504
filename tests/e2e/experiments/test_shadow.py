"""Shadow calls, the judge, and what they may cost."""

import csv
import functools
import json
import random
import threading

import pytest
from harness import ledger
from harness.checks import assert_has
from harness.dialects import PROMPT, STREAM_ROUTES
from harness.experiments import (
    asked,
    await_entry,
    call,
    config_of,
    cut_short,
    entry,
    model_of,
    models_scoring,
    shown_to_judge,
    trying,
)
from harness.gateway import ROOT, run_pacer
from harness.upstream import until, whole
from harness.wire import wait_for

JUDGE = {"model": "judge", "rubric": "Be polite."}
SCORES = ROOT.parent / "shared/data/model-quality/scores.csv"
equal = models_scoring(lambda model, request: 1)


def test_a_judged_shadow_is_unseen_unbilled_and_decides(start_gateway, upstream, start_upstream):
    hook, released = start_upstream(whole({})), threading.Event()
    upstream.play(
        lambda request: [until(released)] * (model_of(request) != "large") + equal(request)
    )
    workflow = trying({"cache": {"ttl": "1h"}}, judge=JUDGE, margin="30%")
    gateway = start_gateway(config_of(upstream, {"w": workflow}, hook))
    bodies = [{"route": route, "stream": stream} for route in STREAM_ROUTES for stream in (0, 1)]
    for n, body in enumerate(3 * bodies):
        members = {"route": body["route"], "stream": bool(body["stream"])}
        response = call(gateway, "w", f"user-{n}", "acme", **members)
        assert response.headers["x-pacer-model"] == "large" and b"small" not in response.body
    released.set()

    found = await_entry(gateway, "w", calls=24, spent_usd=round(24 * 0.00378, 9))
    assert_has(found, result="no_worse", mode="shadow", share=1, calls_needed=0, examples=[])
    assert_has(found["quality"], source="judge", model_labelled=True, difference=0)
    assert -0.3 < found["quality"]["low"] < 0 < found["quality"]["high"]
    assert_has(found["cost_per_success_usd"], baseline=0.0018, candidate=0.00018)
    assert found["p95_ms"]["low"] <= found["p95_ms"]["difference"] <= found["p95_ms"]["high"]
    orders = [shown_to_judge(request)["answer_a"] for request in asked(upstream, "judge")]
    assert sorted(orders) == 24 * ["large scores 1"] + 24 * ["small scores 1"]
    for request in asked(upstream, "judge"):
        assert PROMPT in shown_to_judge(request)["request"]
        assert request.json["messages"][0]["content"].endswith("Be polite.")
    stored = [r.json["store"] for r in asked(upstream, "small") if r.target.endswith("responses")]
    assert stored == 6 * [False]
    wait_for(lambda: hook.requests, "a message")
    assert hook.requests[0].json["type"] == "experiment.decided"

    gateway.stop()
    assert [trace["model"] for trace in gateway.traces()] == 24 * ["large"]
    bill = ledger.rows(gateway.source)
    assert bill["acme"]["cost_usd"] == pytest.approx(24 * 0.0018) and set(bill) == {"acme", None}
    assert bill[None]["cost_usd"] == pytest.approx(found["spent_usd"])
    assert set(ledger.rows(gateway.source, "workflow")) == {"w", "w (shadow)", "w (judge)"}
    printed = run_pacer("experiments", *gateway.source).stdout
    assert "w: no_worse" in printed and "model-labelled" in printed
    assert printed.endswith('workflows:\n  "w":\n    models: ["small"]\n'.replace('"w"', "w"))
    page = json.loads(run_pacer("experiments", "--format", "json", *gateway.source).stdout)
    assert page == {"experiments": [found]}


def test_which_calls_are_shadowed_and_what_counts(start_gateway, upstream):
    never = threading.Event()

    def script(request):
        is_cut = b"cut" in request.body and model_of(request) == "small"
        if b"hang" in request.body and model_of(request) == "small":
            return [until(never)]
        return cut_short("half an") if is_cut else equal(request)

    upstream.play(script)
    best = {"when": {"risk": "high"}, "set": {"models": ["large"]}}
    workflows = {
        "skips": trying({"rules": [best]}),
        "low": trying(when={"risk": "low"}),
        "approved": trying({"approval": {}}),
        "cut": trying(),
        "slow": trying(set={"models": ["small"], "max_total_ms": 300}),
    }
    gateway = start_gateway(config_of(upstream, workflows))
    for headers in ({"cache-control": "no-store"}, {"x-pacer-risk": "high"}):
        assert call(gateway, "skips", headers=headers).status == 200
    stateful = [{"tools": [{"type": "web_search"}]}, {"previous_response_id": "r"}, {"store": True}]
    for members in stateful:
        assert call(gateway, "skips", route="responses", **members).status == 200
    assert call(gateway, "skips", route="embeddings").status == 200
    assert call(gateway, "approved", headers={"prefer": "respond-async"}).status == 202
    call(gateway, "low")
    wait_for(lambda: len(asked(upstream, "large")) == 8, "the job's call")
    call(gateway, "skips")
    call(gateway, "low", headers={"x-pacer-risk": "low"})
    await_entry(gateway, "skips", calls=1, undecided_for="no_measure_of_quality")
    assert "rules:\n      - when: {risk: " in await_entry(gateway, "low", calls=1)["yaml"]
    assert len(asked(upstream, "small")) == 2

    for _ in range(15):
        call(gateway, "cut", prompt="cut")
    found = await_entry(gateway, "cut", result="worse", stopped_for="worse", share=0)
    assert_has(found["quality"], source="checks", baseline=1, candidate=0)

    def has_timed_out():
        call(gateway, "slow", prompt="hang")
        return entry(gateway, "slow")["calls"]

    wait_for(has_timed_out, "a pair", every=0.6)
    assert_has(entry(gateway, "slow")["quality"], baseline=1, candidate=0)
    never.set()


def test_a_worse_shadow_stops_spending_until_it_is_tested_anew(
    start_gateway, upstream, start_upstream
):
    hook, workflows = start_upstream(whole({})), {"w": trying()}
    upstream.play(lambda one: cut_short("half an") if model_of(one) == "small" else equal(one))
    gateway = start_gateway(config_of(upstream, workflows, hook))
    for _ in range(15):
        call(gateway, "w")
    assert hook.request().json["type"] == "experiment.stopped"
    call(gateway.restart(), "w", prompt="while stopped")
    assert_has(entry(gateway, "w"), result="worse", state="stopped", stopped_for="worse")

    workflows["w"]["instructions"] = "Be brief."  # another baseline
    gateway.reload(config_of(upstream, workflows, hook))
    await_entry(gateway, "w", state="running", result="undecided")
    wait_for(lambda: call(gateway, "w") and entry(gateway, "w")["calls"], "a pair", every=0.1)
    assert not any(b"while stopped" in one.body for one in asked(upstream, "small"))


def test_shadows_leave_places_for_users_and_press_no_rule(start_gateway, upstream):
    released = threading.Event()
    upstream.play(lambda one: [until(released)] * (model_of(one) == "small") + equal(one))
    busy = {"when": {"in_flight_over": 0}, "set": {"models": ["judge"]}}
    config = config_of(upstream, {"w": trying(), "other": {"models": ["large"], "rules": [busy]}})
    config["upstreams"]["u"]["concurrency"] = 2
    gateway = start_gateway(config)
    for _ in range(3):
        call(gateway, "w")
    wait_for(lambda: asked(upstream, "small"), "a shadow call")
    assert call(gateway, "other").headers["x-pacer-model"] == "large"
    assert len(asked(upstream, "small")) == 1
    released.set()
    gateway.stop()
    assert [one["in_flight"] for one in gateway.traces() if one["workflow"] == "other"] == [1]


def test_the_worst_pairs_are_kept_only_while_asked_for(start_gateway, upstream):
    upstream.play(
        models_scoring(lambda model, one: 1 if model == "large" else one.body.count(b"!") / 10)
    )
    workflows, key = {"kept": trying(judge=JUDGE, examples=2)}, {"x-api-key": "k" * 32}
    keys = [{"name": "root", "key": key["x-api-key"], "admin": True, "manage": True}]
    config = config_of(upstream, workflows, keys=keys)
    gateway = start_gateway(config)
    gateway.request = functools.partial(gateway.request, headers=key)
    for marks in (5, 2, 9, 3):
        call(gateway, "kept", headers=key, prompt="mind" + "!" * marks)
    examples = await_entry(gateway, "kept", calls=4)["examples"]
    assert [one["candidate"] for one in examples] == ["small scores 0.2", "small scores 0.3"]
    assert "mind!!" in examples[0]["request"] and examples[0]["baseline"] == "large scores 1"
    call(gateway, "kept", tenant="gone", headers=key, prompt="mind this")
    assert await_entry(gateway, "kept", calls=5)["examples"][0]["tenant"] == "gone"
    assert gateway.request("DELETE", "/pacer/tenants/gone/data").status < 300
    await_entry(gateway, "kept", calls=4, examples=examples[:1])
    del workflows["kept"]["experiment"]["examples"]
    gateway.reload(config)
    await_entry(gateway, "kept", calls=4, examples=[])
    gateway.stop()
    assert not any(b"mind" in file.read_bytes() for file in gateway.data_dir.iterdir())


def test_max_usd_holds_with_calls_in_flight_and_after_a_crash(start_gateway, upstream):
    """Each shadow call bills its whole cap of 100 tokens, $0.00111, and is held until released."""
    released = threading.Event()

    def script(request):
        if model_of(request) == "large":
            return equal(request)
        cap = min(
            request.json.get("max_completion_tokens", 100), request.json.get("max_tokens", 100)
        )
        usage = {"prompt_tokens": 11, "completion_tokens": cap}
        choice = {"message": {"content": "x"}, "finish_reason": "stop" if cap == 100 else "length"}
        return [until(released), *whole({"choices": [choice], "usage": usage})]

    def spent_upstream():
        shadows = [request.json for request in asked(upstream, "small")]
        return sum(11 + body.get("max_completion_tokens", 100) for body in shadows) * 1e-5

    upstream.play(script)
    workflows = {"w": trying({"max_output_tokens": 100}, max_usd=0.012)}
    gateway = start_gateway(config_of(upstream, workflows), "--workers", "2")
    released.set()
    call(gateway, "w")
    await_entry(gateway, "w", calls=1, spent_usd=0.00111)
    released.clear()
    for _ in range(3):
        call(gateway, "w")
    wait_for(lambda: len(asked(upstream, "small")) == 4, "three shadow calls in flight")
    gateway.restart(kill=True)
    released.set()
    for _ in range(30):
        assert call(gateway, "w").status == 200
    found = await_entry(gateway, "w", state="stopped", stopped_for="max_usd", share=0)
    assert 0.00444 <= spent_upstream() <= 0.012 and found["result"] == "undecided"

    sent = len(asked(upstream, "small"))
    call(gateway.restart(), "w")
    workflows["w"]["experiment"]["max_usd"] = 1
    gateway.reload(config_of(upstream, workflows))
    await_entry(gateway, "w", state="running")
    assert len(asked(upstream, "small")) == sent


@pytest.mark.skipif(not SCORES.exists(), reason="../shared/data/model-quality is missing")
def test_real_models_scores_through_the_gateway(start_gateway, upstream):
    with SCORES.open() as file:
        scores = {(row["model"], row["item"]): row["score"] for row in csv.DictReader(file)}
    names = {"large": "gemini-2.5-pro", "small": "llama-3.1-8b-instruct"}

    def script(request):
        if (model := model_of(request)) != "judge":
            text = scores[names[model], request.json["messages"][0]["content"]]
        else:
            shown = shown_to_judge(request)
            text = json.dumps({place: 10 * float(shown[f"answer_{place}"]) for place in "ab"})
        return whole({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]})

    upstream.play(script)
    gateway = start_gateway(config_of(upstream, {"w": trying(judge=JUDGE, margin="3%")}))
    items = random.Random(1).sample(sorted({item for _, item in scores}), 150)

    def result_after(calls):
        """A shadow that is found worse stops, so it may not reach that count."""
        seen = await_entry(gateway, "w", lambda e: e["calls"] == calls or e["result"] == "worse")
        return seen["result"]

    for count, item in enumerate(items, 1):
        call(gateway, "w", prompt=item)
        if count % 25 == 0 and result_after(count) != "undecided":
            break
    found = entry(gateway, "w")
    assert found["result"] == "worse" and found["quality"]["source"] == "judge"
