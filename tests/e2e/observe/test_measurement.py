"""Times, tokens and cost in the trace.

pacer sees an event after the upstream sends it and before the client has it. Times are checked
against those two, so the checks are tight on an idle machine and still hold on a busy one.
"""

import threading
import time
from itertools import pairwise

import pytest
from harness.checks import assert_has
from harness.dialects import (
    DONE,
    ROUTES,
    STREAM_ROUTES,
    answer,
    chat_chunk,
    usage_of,
)
from harness.upstream import pause, stream, until

SLACK_MS = 2


class Paced:
    """Plays `content` one event at a time, each `gaps_ms` after the one before (or the request)."""

    def __init__(self, gateway, upstream, opening, content, closing, gaps_ms, route="chat"):
        gates = [threading.Event() for _ in range(len(content) + 1)]
        parts = [*content, b"".join(closing)]
        steps = [step for pair in zip(map(until, gates), parts, strict=True) for step in pair]
        upstream.play(stream(*opening, *steps))
        connection = gateway.send(route, stream=True)
        request, response, self.windows = upstream.request(), None, []
        self.zero = connection.sent_at, request.received_at
        for gate, event, gap_ms in zip(gates, content, gaps_ms, strict=False):
            time.sleep(gap_ms / 1000)
            gate.set()
            response = response or connection.response()
            arrived_at = response.read_until(event)
            self.windows.append((request.sent_at[-1], arrived_at))
        time.sleep(0.1)  # the end of a stream is not content
        gates[-1].set()
        self.trace = gateway.trace(response.read())

    def assert_span(self, field, start, end):
        least, most = end[0] - start[1], end[1] - start[0]
        assert least * 1000 - SLACK_MS <= self.trace[field] <= most * 1000 + SLACK_MS, self.trace

    def assert_times(self):
        self.assert_span("ttft_ms", self.zero, self.windows[0])
        self.assert_span("model_ttft_ms", self.zero, self.windows[0])
        self.assert_span("generation_ms", self.windows[0], self.windows[-1])
        least = max(end[0] - start[1] for start, end in pairwise(self.windows))
        most = max(end[1] - start[0] for start, end in pairwise(self.windows))
        assert least * 1000 - SLACK_MS <= self.trace["icl_max_ms"] <= most * 1000 + SLACK_MS
        assert self.trace["chunks"] == len(self.windows)

    def assert_tpot(self, tokens):
        wanted = self.trace["generation_ms"] / (tokens - 1)
        assert self.trace["tpot_ms"] == pytest.approx(wanted, abs=0.002)


def paced_answer(gateway, upstream, gaps_ms, usage, route="chat"):
    reply = answer(route, [f"canary {index}" for index in range(len(gaps_ms))], usage)
    return Paced(gateway, upstream, reply.opening, reply.content, reply.closing, gaps_ms, route)


@pytest.mark.parametrize("route", STREAM_ROUTES)
def test_five_tokens_at_an_uneven_pace(serve, upstream, route):
    gaps_ms = [800, 100, 300, 100, 100]
    paced = paced_answer(serve(), upstream, gaps_ms, usage_of(route, made=5), route)
    paced.assert_times()
    paced.assert_tpot(5)
    trace = paced.trace
    assert trace["ttft_ms"] >= 800 and trace["icl_max_ms"] >= 300 and trace["tpot_ms"] >= 150
    assert trace["total_ms"] >= trace["stages"]["model_ms"] >= 1400


def test_role_and_empty_deltas_are_not_content(serve, upstream):
    opening = [chat_chunk(delta) for delta in ({"role": "assistant"}, {"content": ""}, {})]
    opening += [chat_chunk({"content": None, "refusal": "", "tool_calls": []})]
    content = [chat_chunk({"content": word}) for word in ("canary", " sings")]
    Paced(serve(), upstream, opening, content, answer("chat").closing, [200, 10]).assert_times()


@pytest.mark.parametrize("member", ["reasoning", "reasoning_content"])
def test_reasoning_is_a_first_token_but_not_a_first_answer(serve, upstream, member):
    content = [chat_chunk({member: "canary"}), chat_chunk({"content": "canary"})]
    paced = Paced(serve(), upstream, [], content, answer("chat").closing, [100, 400])
    paced.assert_times()
    paced.assert_span("first_answer_ms", paced.zero, paced.windows[1])


def test_a_stream_capped_while_reasoning_has_no_first_answer(serve, upstream):
    content, closing = [chat_chunk({"reasoning": "canary"})], [chat_chunk({}, "length"), DONE]
    paced = Paced(serve(), upstream, [], content, closing, [100])
    paced.assert_span("ttft_ms", paced.zero, paced.windows[0])
    assert_has(paced.trace, status="ok", first_answer_ms=None)


def test_a_chunk_is_not_a_token(serve, upstream):
    paced = paced_answer(serve(), upstream, [100, *[40] * 5], usage_of("chat", made=21))
    paced.assert_times()
    paced.assert_tpot(21)


def test_hidden_reasoning_is_left_out_of_the_pace(serve, upstream):
    usage = usage_of("chat", made=503) | {"completion_tokens_details": {"reasoning_tokens": 500}}
    paced = paced_answer(serve(), upstream, [10, 50, 50], usage)
    paced.assert_tpot(3)
    assert_has(paced.trace, output_tokens=503, reasoning_tokens=500)


def test_one_token_has_no_pace(serve, upstream):
    trace = paced_answer(serve(), upstream, [10], usage_of("chat", made=1)).trace
    assert_has(trace, chunks=1, tpot_ms=None, icl_max_ms=None)


PRICE = {"input": 2.0, "cached_input": 0.5, "output": 8.0}


@pytest.mark.parametrize("route", STREAM_ROUTES)
def test_cached_input_costs_less(serve, upstream, route):
    upstream.play(answer(route, usage=usage_of(route, 1000, 10, cached=800)).script)
    gateway = serve(model={"price": PRICE})
    gateway.call(route)
    gateway.call(route, stream=True)
    for trace in gateway.traces(2):
        assert_has(trace, input_tokens=1000, cached_tokens=800, output_tokens=10, wasted_usd=0)
        assert trace["cost_usd"] == trace["attempts"][0]["cost_usd"] == pytest.approx(0.00088)


@pytest.mark.parametrize(
    ("prices", "write_cost"),
    [({}, 300 * 2), ({"cache_write": 2.5, "cache_write_1h": 4}, 200 * 2.5 + 100 * 4)],
)
def test_cache_writes_have_their_own_prices(serve, upstream, prices, write_cost):
    split = {"ephemeral_5m_input_tokens": 200, "ephemeral_1h_input_tokens": 100}
    usage = usage_of("messages", 1000, 10, cached=800)
    usage |= {"cache_creation_input_tokens": 300, "cache_creation": split}
    upstream.play(answer("messages", usage=usage).script)
    gateway = serve(model={"price": PRICE | prices})
    trace = gateway.trace(gateway.call("messages", stream=True))
    assert_has(trace, input_tokens=1300, cached_tokens=800, cache_write_tokens=300)
    assert trace["cost_usd"] == pytest.approx(0.00088 + write_cost / 1e6)


def test_embeddings_cost_their_input(serve):
    gateway = serve(model={"price": PRICE})
    assert gateway.trace(gateway.call("embeddings"))["cost_usd"] == pytest.approx(22e-6)


def test_output_includes_reasoning_whatever_the_providers_habit(serve, upstream):
    usage = {"prompt_tokens": 12, "completion_tokens": 2, "total_tokens": 354}
    usage |= {"completion_tokens_details": {"reasoning_tokens": 340}}
    upstream.play(answer("chat", usage=usage).script)
    gateway = serve()
    trace = gateway.trace(gateway.call())
    assert_has(trace, output_tokens=342, reasoning_tokens=340, cached_tokens=None)


@pytest.mark.parametrize("route", ROUTES)
def test_missing_usage_is_estimated_and_marked(serve, upstream, route):
    upstream.play(answer(route, ["the canary sings " * 50] * 2, usage=None).script)
    gateway = serve(model={"price": PRICE})
    modes = [False] if route == "embeddings" else [False, True]
    for streamed in modes:
        gateway.call(route, prompt="the canary sings " * 200, stream=streamed)
    for trace in gateway.traces(len(modes)):
        assert_has(trace, status="ok", usage_estimated=True, cached_tokens=None)
        assert 500 < trace["input_tokens"] < 1200 and trace["cost_usd"] > 0
        assert route == "embeddings" or 250 < trace["output_tokens"] < 600


def test_usage_is_awaited_after_a_late_finish_reason(serve, upstream):
    reply = answer("chat")
    finish, *rest = reply.closing
    upstream.play(stream(*reply.opening, *reply.content, pause(2.2), finish, pause(0.1), *rest))
    gateway = serve()
    response = gateway.call(stream=True, stream_options={"include_usage": True})
    assert response.body == b"".join(reply.events)
    assert_has(gateway.trace(response), usage_estimated=False)


def test_absurd_usage_does_no_harm(serve, upstream):
    gateway, values = serve(model={"price": PRICE}), [-5, 10**30, "7", 1.5, {}]
    for value in values:
        usage = {"prompt_tokens": value, "completion_tokens": value, "total_tokens": value}
        usage |= {"prompt_tokens_details": {"cached_tokens": 10**9}}
        upstream.play(answer("chat", usage=usage).script)
        assert gateway.call(stream=True).status == 200
    assert all(0 <= trace["cost_usd"] < 0.01 for trace in gateway.traces(len(values)))


@pytest.mark.parametrize("route", ROUTES)
def test_a_count_that_no_call_could_reach_is_estimated_instead(serve, upstream, route):
    upstream.play(answer(route, usage=usage_of(route, 2**63 - 1, 2**63 - 1)).script)
    gateway = serve(model={"price": PRICE})
    trace = gateway.trace(gateway.call(route))
    assert trace["usage_estimated"] and trace["cost_usd"] < 0.01


def test_an_empty_answer_ends_though_its_connection_stays_open(serve, upstream):
    reply = answer("chat")
    upstream.play(stream(*reply.opening, reply.closing[0], pause(60)))
    gateway = serve({"max_total_ms": 20000})
    response = gateway.call(stream=True)
    assert response.status == 200 and response.events[-1][1] == "[DONE]"
    assert_has(gateway.trace(response), status="ok", ttft_ms=None)
