"""The response cache: hits, what is never stored, expiry, single-flight and embeddings."""

import json
import threading
import time

import pytest
from harness.checks import assert_error, assert_has
from harness.dialects import ANSWER, CALLER_KEY, STREAM_ROUTES, answer, healthy, usage_of
from harness.failover import (
    STATUS_ON,
    after,
    final_traces,
    model_of,
    partly,
    refuse,
    saying,
    several_models,
    statuses,
    text_of,
)
from harness.gateway import run_pacer
from harness.upstream import hang, stream, until, whole
from harness.waiters import join, wait_for_waiters, waiters
from sdk.drivers import in_node, in_python

SHARED = {"ttl": "1h", "scope": "tenant"}
COST = 18e-6


@pytest.fixture
def cached(start_gateway, upstream):
    def start(cache=None, budget=None, **more):
        budget = {"cache": SHARED | (cache or {}), "max_retries": 0} | (budget or {})
        return start_gateway(several_models({"a": upstream}, budget, **more), "--workers", "2")

    return start


def result(response):
    assert response.status == 200, response
    return response.headers["x-pacer-cache"]


def unstored(route):
    return {"store": False} if route == "responses" else {}


@pytest.mark.parametrize("first_streams", [False, True])
def test_a_hit_comes_streamed_or_whole_on_every_route(cached, upstream, first_streams):
    gateway = cached()
    for route in STREAM_ROUTES:
        miss, as_whole, as_stream = [
            gateway.call(route, stream=streams, **unstored(route))
            for streams in (first_streams, False, True)
        ]
        assert [result(each) for each in (miss, as_whole, as_stream)] == ["miss", "hit", "hit"]
        assert ANSWER.encode() in as_whole.body and text_of(as_stream) == ANSWER
        assert as_whole.json["usage"] == usage_of(route) and model_of(as_stream) == "a"
        assert first_streams or as_whole.body == miss.body
    assert len(upstream.requests) == len(STREAM_ROUTES)
    hits = [trace for trace in final_traces(gateway) if trace["cache"] == "hit"]
    assert len(hits) == 2 * len(STREAM_ROUTES)
    for trace in hits:
        assert_has(trace, cost_usd=0, attempts=[], within_budget=True, served_model="served-1")
        assert trace["saved_usd"] == pytest.approx(COST)
    report = ["report", "--data-dir", gateway.data_dir]
    [row] = json.loads(run_pacer(*report, "--format", "json").stdout)["rows"]
    assert (row["cache_hit_rate"], row["saved_usd"]) == pytest.approx((2 / 3, 8 * COST))
    assert "cache saved" in run_pacer(*report).stdout


@pytest.mark.filterwarnings("ignore::DeprecationWarning:sdk.calls")
@pytest.mark.parametrize("sdk", [in_python, in_node])
def test_the_sdks_read_a_hit_as_they_read_the_answer(cached, upstream, sdk):
    gateway = cached()
    calls = [[route, "whole", "a", False] for route in STREAM_ROUTES]
    answers = dict(zip(STREAM_ROUTES, sdk(gateway.url, CALLER_KEY, calls), strict=True))
    calls = [[route, mode, "a", False] for route in answers for mode in ("stream", "helper")]
    calls.remove(["completions", "helper", "a", False])
    assert sdk(gateway.url, CALLER_KEY, calls) == [answers[call[0]] for call in calls]
    assert {each["text"] for each in answers.values()} == {ANSWER}
    assert len(upstream.requests) == len(answers)


def test_the_usage_chunk_and_status_events_come_only_on_request(cached):
    gateway = cached()
    gateway.call(stream=True)
    assert b"usage" not in gateway.call(stream=True).body
    hit = gateway.call(headers=STATUS_ON, stream=True, stream_options={"include_usage": True})
    assert_has(hit.events[-2][1], choices=[], usage=usage_of("chat"))
    assert statuses(hit)[-1]["headers"]["x-pacer-cache"] == "hit"


def test_a_miss_streams_as_it_comes(cached, upstream):
    reply, gate = answer("chat"), threading.Event()
    upstream.play(stream(*reply.events[:2], until(gate), *reply.events[2:]))
    response = cached().send(stream=True).response()
    response.read_until(reply.content[0])
    gate.set()
    assert response.read().body == reply.relayed


def test_a_response_does_not_echo_another_callers_details(cached, upstream):
    upstream.play(whole(answer("responses").body | {"user": "ann", "metadata": {"of": "ann"}}))
    gateway = cached()
    gateway.call("responses", store=False, user="ann", metadata={"of": "ann"})
    hit = gateway.call("responses", store=False, user="bo")
    assert result(hit) == "hit"
    assert_has(hit.json, user="bo", metadata={})
    assert b'ann"' not in gateway.call("responses", store=False, stream=True).body


def test_the_trace_says_why_the_cache_was_off(cached, upstream):
    rules = [{"when": {"tier": "staff"}, "set": {"cache": {"ttl": "1h", "scope": "role"}}}]
    gateway, ann = cached({"scope": "user"}, {"rules": rules}), {"x-pacer-user": "ann"}
    cases = [
        ("no_user", "chat", {}, {}),
        ("no_role", "chat", ann | {"x-pacer-tier": "staff"}, {}),
        ("high_risk", "chat", ann | {"x-pacer-risk": "HIGH"}, {}),
        ("no_store", "chat", ann | {"cache-control": "max-age=0, No-Store"}, {}),
        ("stored_response", "responses", ann, {}),
        ("pinned", "responses", ann, {"store": False, "previous_response_id": "resp_1"}),
        ("hosted_tools", "responses", ann, {"store": False, "tools": [{"type": "web_search"}]}),
        ("hosted_tools", "chat", ann, {"web_search_options": {}}),
        ("too_large", "chat", ann, {"padding": "x" * 2**22}),
    ]
    for _, route, headers, members in cases * 2:
        assert result(gateway.call(route, None, headers, **members)) == "off"
    reasons = [trace["cache_off_reason"] for trace in final_traces(gateway)]
    assert reasons == [case[0] for case in cases * 2]


@pytest.mark.parametrize("streams", [False, True])
def test_tool_calls_are_not_stored(cached, streams):
    gateway = cached()
    for route in ("chat", "responses", "messages") * 2:
        tools = [{"type": "function", "name": "weather"}] if route != "messages" else [{}]
        assert result(gateway.call(route, stream=streams, tools=tools, **unstored(route))) == "miss"


def test_failed_cut_rejected_and_degraded_answers_are_not_stored(serve_two, upstream, backup):
    budget = {"cache": SHARED, "max_retries": 0, "on_deadline": "truncate"}
    budget["rules"] = [{"when": {"risk": "low"}, "set": {"accept": {"not_regex": "bad"}}}]
    gateway = serve_two(budget | {"backup_after_ms": "off"}, {"breaker": {"failures": 100}})
    upstream.play(partly(2), partly(2, hang), refuse(400), refuse(500), healthy)
    gateway.call(stream=True)
    gateway.call(stream=True, headers={"x-pacer-deadline-ms": 1000})
    gateway.call()
    assert model_of(gateway.call()) == "b"
    assert result(gateway.call()) == "miss"
    upstream.play(saying("bad"))
    for wanted in ("miss", "hit"):
        checked = gateway.call(headers={"x-pacer-risk": "low"}, stream=True)
        assert (result(checked), text_of(checked), model_of(checked)) == (wanted, ANSWER, "b")


def test_no_cache_refreshes_the_entry(cached, upstream):
    upstream.play(saying("old"), saying("new"))
    gateway = cached()
    gateway.call()
    assert result(gateway.call(headers={"cache-control": "no-cache"})) == "miss"
    assert text_of(gateway.call(stream=True)) == "new" and len(upstream.requests) == 2


def test_hits_do_not_extend_an_entrys_life(cached):
    gateway, started = cached({"ttl": "500ms"}), time.monotonic()
    gateway.call()
    while result(gateway.call()) == "hit":
        assert time.monotonic() - started < 10
        time.sleep(0.05)
    assert time.monotonic() - started >= 0.5


def test_a_stale_answer_goes_before_the_fallback_but_hides_no_mistake(cached, upstream):
    gateway = cached({"ttl": "1ms", "stale_if_error": "1h"}, {"fallback_reply": {"text": "Sorry"}})
    upstream.play(healthy, healthy, refuse(400), refuse(500))
    gateway.call()
    gateway.call("embeddings")
    time.sleep(0.05)
    assert gateway.call().status == 400
    stale = gateway.call(stream=True)
    assert (text_of(stale), stale.headers["x-pacer-degraded"]) == (ANSWER, "stale")
    assert result(stale) == result(gateway.call("embeddings")) == "stale"
    assert model_of(gateway.call(prompt="another")) == "pacer-fallback"
    assert model_of(gateway.call(headers={"cache-control": "no-cache"})) == "pacer-fallback"
    trace = gateway.trace(stale)
    assert_has(trace, status="ok", within_budget=False, error_code="server_error", saved_usd=None)


def test_the_stale_window_ends(cached, upstream):
    upstream.play(healthy, refuse(500))
    gateway = cached({"ttl": "1ms", "stale_if_error": "1ms"})
    gateway.call()
    time.sleep(0.05)
    assert gateway.call().status == 500


def test_a_hundred_identical_calls_make_one_request(cached, upstream):
    gate = threading.Event()
    upstream.play(after(until(gate)))
    gateway = cached()
    connections = join(gateway, 50, leaders=1, stream=True) + join(gateway, 50)
    gate.set()
    responses = [each.response().read() for each in connections]
    assert sorted(map(result, responses)) == ["hit"] * 99 + ["miss"]
    assert {text_of(each) for each in responses[:50]} == {ANSWER}
    assert all(ANSWER.encode() in each.body for each in responses[50:])
    assert (len(upstream.requests), waiters(gateway)) == (1, 0)


@pytest.mark.parametrize("leaves", [True, False], ids=["leaves", "fails"])
def test_a_follower_takes_over_from_its_leader(cached, upstream, leaves):
    gate = threading.Event()
    upstream.play(after(until(gate), refuse(500)), healthy)
    gateway = cached()
    leader = gateway.send()
    upstream.request()
    quitter, *followers = join(gateway, 10)
    quitter.close()
    wait_for_waiters(gateway, 9)
    (leader.close if leaves else gate.set)()
    assert sorted(result(each.response().read()) for each in followers) == ["hit"] * 8 + ["miss"]
    assert len(upstream.requests) == 2


def test_followers_ask_side_by_side_if_the_answer_cannot_be_shared(cached, upstream):
    gates = [threading.Event(), threading.Event()]
    upstream.play(*[after(until(gate)) for gate in gates])
    connections = join(cached(), 5, leaders=1, tools=[{"type": "function"}])
    gates[0].set()
    upstream.request(4)
    gates[1].set()
    assert [result(each.response().read()) for each in connections] == ["miss"] * 5


def test_a_follower_keeps_its_own_time_limits(cached, upstream):
    upstream.play([hang], healthy)
    gateway = cached(budget={"max_ttft_ms": 3000, "on_late": "fail"})
    gateway.send()
    upstream.request()
    assert_error(gateway.call(headers={"x-pacer-deadline-ms": 100}), 504, "deadline_exceeded")
    assert text_of(gateway.call(stream=True)) == ANSWER


def test_a_slow_client_does_not_hold_up_its_followers(cached, upstream):
    upstream.play(saying(*["x" * 50_000] * 400), healthy)
    gateway = cached()
    gateway.send(stream=True)  # and never reads
    upstream.request()
    assert ANSWER.encode() in gateway.call().body


def test_a_hit_under_an_idempotency_key_is_repeated(cached, upstream):
    gateway, key = cached(), {"idempotency-key": "1"}
    gateway.call()
    gateway.call(headers=key)
    gateway.request("DELETE", "/pacer/cache")
    assert result(gateway.call(headers=key)) == "hit" and len(upstream.requests) == 1


def test_one_tenant_cannot_evict_another(cached):
    gateway, quiet = cached(limits={"cache": "16KiB"}), {"x-pacer-tenant": "quiet"}
    gateway.call(headers=quiet)
    for number in range(100):
        gateway.call(prompt=str(number))
    assert result(gateway.call(headers=quiet)) == result(gateway.call(prompt="99")) == "hit"
    assert result(gateway.call(prompt="0")) == "miss"


def embed(request):
    """Each text's vector is its length. They come in reverse order."""
    texts = request.json["input"]
    texts = [texts] if isinstance(texts, str) else texts
    data = [{"index": index, "embedding": [len(str(text))]} for index, text in enumerate(texts)]
    usage = usage_of("embeddings", len(texts))
    return whole({"object": "list", "data": data[::-1], "model": "served-1", "usage": usage})


def vectors(response):
    return [(each["index"], *each["embedding"]) for each in response.json["data"]]


def test_only_new_inputs_are_embedded(cached, upstream):
    upstream.play(embed)
    gateway = cached()
    gateway.call("embeddings", input=["a", "b"])
    mixed = gateway.call("embeddings", input=["ccc", "b", "dddd", "a"])
    assert vectors(mixed) == [(0, 3), (1, 1), (2, 4), (3, 1)] and result(mixed) == "miss"
    assert upstream.request(1).json == {"model": "real-a", "input": ["ccc", "dddd"]}
    hit = gateway.call("embeddings", input="dddd")
    assert (vectors(hit), result(hit), hit.json["model"]) == ([(0, 4)], "hit", "served-1")
    assert result(gateway.call("embeddings", input="dddd", dimensions=2)) == "miss"
    for tokens in ([1, 2], [1, 3], [[1], [2]], ["a", 1], [1, "a"]):
        results = [result(gateway.call("embeddings", input=tokens)) for _ in range(2)]
        assert results == ["miss", "hit"]
    trace = gateway.trace(mixed)
    assert (trace["cost_usd"], trace["saved_usd"]) == pytest.approx((2e-6, 2e-6))


def test_identical_embeddings_share_one_request(cached, upstream):
    gate = threading.Event()
    upstream.play(after(until(gate), embed))
    connections = join(cached(), 10, leaders=1, route="embeddings", input=["a", "bb"])
    gate.set()
    assert all(sorted(vectors(each.response().read())) == [(0, 1), (1, 2)] for each in connections)
    assert len(upstream.requests) == 1


def test_a_reply_that_lacks_a_vector_is_not_patched_together(cached):
    gateway = cached()
    gateway.call("embeddings", input="a")
    assert_error(gateway.call("embeddings", input=["a", "b", "c"]), 502, "upstream_broken")
