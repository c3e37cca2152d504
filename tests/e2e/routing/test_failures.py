"""Commit at first content; a broken answer never looks whole; a client that leaves."""

import socket
import threading

import pytest
from harness.checks import assert_broken, assert_error, assert_has
from harness.dialects import (
    DONE,
    ROUTES,
    STREAM_ROUTES,
    WORDS,
    answer,
    chat_chunk,
    error_event,
    healthy,
    typed,
    usage_of,
)
from harness.upstream import close, hang, head, pause, reset, stream, until, whole
from harness.wire import PATIENCE

CHAT = answer("chat")
PRICE = {"price": {"input": 1, "output": 1}}


@pytest.mark.parametrize("route", STREAM_ROUTES)
def test_nothing_is_sent_before_first_content_and_nothing_is_held_after(serve, upstream, route):
    reply, gates = answer(route), [threading.Event() for _ in range(4)]
    parts = [*reply.content, b"".join(reply.closing)]
    steps = [step for gate, part in zip(gates, parts, strict=True) for step in (until(gate), part)]
    upstream.play(stream(*reply.opening, b": comment\n\n", *steps))
    connection = serve().send(route, stream=True)
    upstream.request()
    connection.socket.settimeout(0.4)
    with pytest.raises(TimeoutError):
        connection.socket.recv(1)
    connection.socket.settimeout(PATIENCE)
    gates[0].set()
    response = connection.response()
    for gate, content in zip(gates[1:], reply.content, strict=True):
        response.read_until(content)
        gate.set()
    assert response.read().body.replace(b": comment\n\n", b"") == reply.relayed


def test_a_long_silence_sends_the_head_and_a_comment(serve, upstream):
    gate = threading.Event()
    upstream.play(stream(*CHAT.opening, until(gate), error_event("chat", "invalid_request_error")))
    response = serve().send(stream=True).response()
    response.read_until(b"\n\n")
    assert response.body.startswith(b":") and response.head_at - response.started_at >= 15
    gate.set()
    assert_broken(response.read(), "invalid_request_error")


@pytest.mark.parametrize("route", STREAM_ROUTES)
def test_a_clean_end_without_content_is_an_answer(serve, upstream, route):
    reply = answer(route, [""])
    reply.content = []
    upstream.play(reply.script)
    gateway = serve()
    response = gateway.call(route, stream=True)
    assert (response.status, response.body) == (200, reply.relayed)
    assert_has(gateway.trace(response), status="ok", ttft_ms=None, tpot_ms=None)


def breaks(route):
    """Ways for a stream to break, as the script that follows `events`."""
    closing = answer(route).closing
    return {
        "clean end": lambda events: stream(*events),
        "close": lambda events: stream(*events, end=close),
        "reset": lambda events: stream(*events, pause(0.3), end=reset),
        "half an event": lambda events: stream(*events, closing[0][:-9]),
        "only [DONE]": lambda events: stream(*events, DONE),
        "not JSON": lambda events: stream(*events, b"data: {canary\n\n", *closing),
        "bad chunk": lambda events: stream(*events, end=b"zz\r\n"),
        "error": lambda events: stream(*events, error_event(route), DONE),
    }


@pytest.mark.parametrize("route", STREAM_ROUTES)
def test_a_break_after_commit_ends_in_an_error_frame(serve, upstream, route):
    gateway, reply, ways = serve(), answer(route), breaks(route)
    sent = reply.opening + reply.content[:2]
    for name, script in ways.items():
        upstream.play(script(sent))
        response = gateway.call(route, stream=True)
        assert response.body.startswith(b"".join(sent)), name
        assert len(response.events) == len(sent) + 1, name
        assert_broken(response, "upstream_broken")
    for trace in gateway.traces(len(ways)):
        assert_has(trace, status="error", error_code="upstream_broken", failed_stage="model")
        assert_has(trace, content_sent=True, chunks=2, usage_estimated=True, within_budget=False)
    assert len(upstream.requests) == len(ways)


@pytest.mark.parametrize("route", STREAM_ROUTES)
def test_a_break_before_commit_is_an_http_error(serve, upstream, route):
    gateway, ways = serve(), breaks(route)
    for name, script in ways.items():
        upstream.play(script(answer(route).opening))
        response = gateway.call(route, stream=True)
        if name == "error":
            assert response.status >= 500 and response.json["error"]["message"], response
        else:
            assert_error(response, 502, "upstream_broken", route=route)
    for trace in gateway.traces(len(ways)):
        assert_has(trace, status="error", content_sent=False, ttft_ms=None)


def test_a_quota_error_inside_a_200_is_an_http_error(serve, upstream):
    events = answer("responses").opening[0], error_event("responses", "insufficient_quota")
    upstream.play(stream(*events))
    response = serve().call("responses", stream=True)
    assert response.status >= 400 and response.headers["x-should-retry"] == "false"
    assert response.json["error"]["code"] == "insufficient_quota"


def ending_with(route, *events):
    return answer(route).opening + answer(route).content + list(events)


@pytest.mark.parametrize(
    ("route", "events", "members"),
    [
        ("chat", ending_with("chat", chat_chunk({}, "abort"), DONE), {}),
        ("chat", ending_with("chat", chat_chunk({}, "error"), DONE), {}),
        (
            "chat",
            ending_with("chat", chat_chunk({"content": "b"}, index=1), *CHAT.closing),
            {"n": 2},
        ),
        ("chat", CHAT.events[:-1], {"n": 2}),
        ("messages", answer("messages").events[:-1], {}),
        ("responses", answer("responses").events[:-1], {}),
        ("responses", ending_with("responses", typed("response.failed", response={})), {}),
        ("responses", ending_with("responses", typed("error", code="x", message="canary")), {}),
    ],
)
def test_endings_that_are_not_whole(serve, upstream, route, events, members):
    upstream.play(stream(*events))
    gateway = serve()
    response = gateway.call(route, stream=True, **members)
    assert_broken(response, "upstream_broken")
    assert gateway.trace(response)["status"] == "error"


def test_an_engine_may_ignore_n(serve):
    assert serve().call(stream=True, n=2).body == CHAT.relayed


@pytest.mark.parametrize("route", ["chat", "completions"])
@pytest.mark.parametrize("end", [b"0\r\n\r\n", close], ids=["end", "close"])
def test_a_missing_done_is_added(serve, upstream, route, end):
    upstream.play(stream(*answer(route).events[:-1], end=end))
    response = serve().call(route, stream=True)
    assert (response.body, response.cut) == (answer(route).relayed, False)


@pytest.mark.parametrize("route", STREAM_ROUTES)
def test_a_whole_answer_does_not_wait_for_the_upstream_to_close(serve, upstream, route):
    upstream.play(stream(*answer(route).events, hang))
    gateway = serve()
    response = gateway.call(route, stream=True)
    assert (response.body, response.cut) == (answer(route).relayed, False)
    assert gateway.trace(response)["status"] == "ok"


@pytest.mark.parametrize("route", ROUTES)
def test_a_broken_whole_reply_is_an_error(serve, upstream, route):
    gateway, [good] = serve(), whole(answer(route).body)
    for script in (
        [good[:-5], close],
        whole(b"<p>canary</p>", 200, {"content-type": "text/html"}),
        whole(b""),
        [head(200, {"content-type": "application/json"}), b'{"id":"canary', close],
        whole(answer(route).body, 200, {"content-encoding": "br"}),
    ):
        upstream.play(script)
        assert_error(gateway.call(route), 502, "upstream_broken", route=route)


@pytest.mark.parametrize("streamed", [False, True])
def test_an_error_body_under_a_200_is_an_error(serve, upstream, streamed):
    upstream.play(whole({"error": {"message": "canary", "type": "server_error"}}))
    gateway = serve()
    response = gateway.call(stream=streamed)
    assert response.status >= 500 and gateway.trace(response)["status"] == "error"


@pytest.mark.parametrize(
    "script",
    [
        [close],
        [reset],
        [b"canary\r\n\r\n"],
        [head(200, {"content-length": 2, "transfer-encoding": "chunked"})],
    ],
    ids=["close", "reset", "not HTTP", "ambiguous"],
)
def test_an_upstream_that_gives_no_reply(serve, upstream, script):
    upstream.play(script)
    gateway = serve()
    response = gateway.call()
    assert response.status == 502
    assert response.json["error"]["code"] in ("upstream_broken", "upstream_unreachable")
    upstream.play(healthy)
    assert gateway.call().status == 200


def test_an_unreachable_upstream(serve):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        gateway = serve(upstream={"url": url}, model=PRICE)
        response = gateway.call()
    assert_error(response, 502, "upstream_unreachable", "refused")
    trace = gateway.trace(response)
    assert_has(trace, status="error", failed_stage="connect", cost_usd=0, output_tokens=None)
    assert trace["stages"]["model_ms"] is None


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("headers", [{}, {"connection": "close"}], ids=["keep-alive", "close"])
def test_a_client_that_leaves_early_cancels_its_upstream(serve, upstream, streamed, headers):
    upstream.play(stream(*CHAT.opening, hang) if streamed else [hang])
    gateway = serve(model=PRICE)
    with gateway.send(stream=streamed, headers=headers):
        upstream.request()
    assert upstream.request().hung_up.wait(PATIENCE)
    gateway.stop()
    [trace] = gateway.traces()
    assert_has(trace, status="cancelled", content_sent=False, usage_estimated=True)
    assert trace["cost_usd"] > 0 and len(upstream.requests) == len(trace["attempts"]) == 1


def test_a_stream_that_the_client_leaves_is_still_booked(serve, upstream):
    reply = answer("messages", [*[WORDS[0]] * 19, WORDS[1]], usage_of("messages", given=45))
    upstream.play(stream(*reply.opening, *reply.content, hang))
    gateway = serve(model=PRICE)
    with gateway.send("messages", stream=True) as connection:
        response = connection.response()
        response.read_until(reply.content[-1])
    assert upstream.request().hung_up.wait(PATIENCE)
    trace = gateway.trace(response)
    assert_has(trace, status="cancelled", input_tokens=45, usage_estimated=True, chunks=20)
    assert 20 <= trace["output_tokens"] <= 100
    assert trace["cost_usd"] == pytest.approx((45 + trace["output_tokens"]) / 1e6)


@pytest.mark.parametrize("route", STREAM_ROUTES)
def test_a_client_that_leaves_after_the_last_event_has_not_cancelled(serve, upstream, route):
    reply = answer(route)
    upstream.play(stream(*reply.events, hang))
    gateway = serve()
    with gateway.send(route, stream=True) as connection:
        response = connection.response()
        response.read_until(reply.closing[-1])
    assert_has(gateway.trace(response), status="ok", usage_estimated=False)


def test_in_flight_counts_open_calls_only(serve, upstream):
    upstream.play([hang], healthy)
    gateway = serve()
    with gateway.send():
        upstream.request()
        beside = gateway.call()
    assert upstream.request().hung_up.wait(PATIENCE)
    first = gateway.traces(2)[0]
    assert gateway.trace(beside)["in_flight"] == first["in_flight"] + 1
    assert gateway.trace(gateway.call())["in_flight"] == first["in_flight"]
