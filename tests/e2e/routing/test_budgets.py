"""Deadlines, targets and the input cap.

Where a limit should strike, the upstream hangs, so that nothing else could end the call. Where it
should not, it is seconds away.
"""

import time

import pytest
from harness.checks import assert_broken, assert_error, assert_has
from harness.dialects import (
    DONE,
    ROUTES,
    STREAM_ROUTES,
    WORDS,
    answer,
    chat_chunk,
    request_body,
    typed,
)
from harness.upstream import hang, pause, stream, whole
from harness.wire import PATIENCE

# Long enough for a loaded machine to relay what the upstream sends at once.
LIMIT_MS = 1500
CHAT = answer("chat")


def assert_cut_off_on_time(response, upstream, limit_ms):
    assert limit_ms <= response.seconds * 1000 < limit_ms + 5000
    upstream.request()
    assert all(request.hung_up.wait(PATIENCE) for request in upstream.requests)


@pytest.mark.parametrize("route", STREAM_ROUTES)
def test_on_late_fail(serve, upstream, route):
    upstream.play(stream(*answer(route).opening, *[pause(0.05), b": busy\n\n"] * 200, hang))
    gateway = serve({"max_ttft_ms": 200, "on_late": "fail"})
    response = gateway.call(route, stream=True)
    assert_error(response, 504, "ttft_exceeded", "max_ttft_ms", 200, route=route)
    assert_cut_off_on_time(response, upstream, 200)
    trace = gateway.trace(response)
    assert_has(trace, status="timeout", error_code="ttft_exceeded", http_status=504, ttft_ms=None)
    assert_has(trace, missed=["max_ttft_ms"], content_sent=False, within_budget=False)


def test_a_prompt_stream_may_outlast_the_first_token_target(serve, upstream):
    upstream.play(stream(*CHAT.events[:2], pause(LIMIT_MS / 1000 + 0.2), *CHAT.events[2:]))
    gateway = serve({"max_ttft_ms": LIMIT_MS, "on_late": "fail"})
    response = gateway.call(stream=True)
    assert response.body == CHAT.relayed
    assert gateway.trace(response)["within_budget"]


THOUGHT = chat_chunk({"reasoning": "canary thought"})


@pytest.mark.parametrize(
    ("key", "steps"),
    [
        ("max_ttft_ms", [pause(0.4), *CHAT.events]),
        ("max_first_answer_ms", [THOUGHT, pause(0.4), *CHAT.content, *CHAT.closing]),
        ("max_tpot_ms", [*CHAT.events[:2], pause(1.5), *CHAT.events[2:]]),
    ],
)
def test_a_missed_target_is_recorded_and_the_answer_still_comes(serve, upstream, key, steps):
    upstream.play(stream(*steps))
    ample = dict.fromkeys(("max_ttft_ms", "max_first_answer_ms", "max_tpot_ms"), 20000)
    gateway = serve(ample | {key: 50})
    response = gateway.call(stream=True)
    assert response.body.endswith(DONE)
    assert_has(gateway.trace(response), status="ok", missed=[key], within_budget=False)


def test_targets_do_not_apply_without_a_stream(serve, upstream):
    upstream.play([pause(0.3), *whole(CHAT.body)])
    keys = ("max_ttft_ms", "max_first_answer_ms", "max_tpot_ms", "max_stall_ms")
    gateway = serve(dict.fromkeys(keys, 10) | {"on_late": "fail"})
    assert_has(gateway.trace(gateway.call()), status="ok", missed=[], within_budget=True)


@pytest.mark.parametrize("route", ROUTES)
def test_the_deadline_before_any_answer(serve, upstream, route):
    upstream.play([whole(answer(route).body)[0][:-5], hang])
    gateway = serve({"max_total_ms": 300, "on_deadline": "truncate"})
    response = gateway.call(route)
    assert_error(response, 504, "deadline_exceeded", "max_total_ms", 300, route=route)
    assert_cut_off_on_time(response, upstream, 300)
    assert_has(gateway.trace(response), status="timeout", missed=["max_total_ms"])


@pytest.mark.parametrize("route", STREAM_ROUTES)
def test_the_deadline_in_mid_answer(serve, upstream, route):
    reply = answer(route)
    upstream.play(stream(*reply.opening, *reply.content, reply.content[0][:30], hang))
    gateway = serve({"max_total_ms": LIMIT_MS})
    response = gateway.call(route, stream=True)
    assert_broken(response, "deadline_exceeded")
    assert response.body.startswith(b"".join(reply.opening + reply.content))
    assert_cut_off_on_time(response, upstream, LIMIT_MS)
    trace = gateway.trace(response)
    assert_has(trace, status="timeout", error_code="deadline_exceeded", content_sent=True)
    assert_has(trace, http_status=200, failed_stage="model", usage_estimated=True)


@pytest.mark.parametrize("route", STREAM_ROUTES)
def test_truncation_ends_as_at_a_token_cap(serve, upstream, route):
    reply = answer(route)
    upstream.play(stream(*reply.opening, *reply.content, hang))
    gateway = serve({"max_total_ms": LIMIT_MS, "on_deadline": "truncate"})
    response = gateway.call(route, stream=True)
    added = [data for _, data in response.events[len(reply.opening + reply.content) :]]
    if route == "messages":
        assert [data["type"] for data in added] == [
            "content_block_stop",
            "message_delta",
            "message_stop",
        ]
        assert added[1]["delta"]["stop_reason"] == "max_tokens"
    elif route == "responses":
        assert added[-1]["type"] == "response.incomplete"
        assert added[-1]["response"]["incomplete_details"] == {"reason": "max_output_tokens"}
        numbers = [data["sequence_number"] for _, data in response.events]
        assert numbers == list(range(len(numbers)))
    else:
        assert added[0]["choices"][0]["finish_reason"] == "length" and added[1:] == ["[DONE]"]
        assert_has(added[0], id="cmpl-1", model="served-1")
    assert not response.cut
    assert_cut_off_on_time(response, upstream, LIMIT_MS)
    trace = gateway.trace(response)
    assert_has(trace, status="truncated", missed=["max_total_ms"], within_budget=False)


def test_truncation_ends_each_open_choice(serve, upstream):
    said = [chat_chunk({"content": WORDS[0]}, index=index) for index in range(3)]
    upstream.play(stream(*said, chat_chunk({}, "stop", index=1), hang))
    response = serve({"max_total_ms": LIMIT_MS, "on_deadline": "truncate"}).call(stream=True, n=3)
    choices = [choice for _, data in response.events[3:-1] for choice in data["choices"]]
    endings = sorted((choice["index"], choice["finish_reason"]) for choice in choices)
    assert endings == [(0, "length"), (1, "stop"), (2, "length")]


def unfinished(route, **options):
    reply = answer(route, **options)
    return reply.opening + reply.content[:2]


SCHEMA = {"type": "json_schema", "schema": {}}


@pytest.mark.parametrize(
    ("route", "events", "members"),
    [
        ("chat", [THOUGHT], {}),
        ("chat", unfinished("chat") + unfinished("chat", tool=True), {}),
        ("responses", unfinished("responses", tool=True), {}),
        ("messages", unfinished("messages", tool=True), {}),
        ("chat", unfinished("chat"), {"response_format": {"type": "json_object"}}),
        ("responses", unfinished("responses"), {"text": {"format": SCHEMA}}),
        ("messages", unfinished("messages"), {"output_config": {"format": SCHEMA}}),
    ],
)
def test_only_plain_answer_text_is_truncated(serve, upstream, route, events, members):
    upstream.play(stream(*events, hang))
    gateway = serve({"max_total_ms": LIMIT_MS, "on_deadline": "truncate"})
    assert_broken(gateway.call(route, stream=True, **members), "deadline_exceeded")


@pytest.mark.parametrize("route", STREAM_ROUTES)
def test_a_stall_is_not_hidden_by_pings(serve, upstream, route):
    ping = typed("ping") if route == "messages" else b": ping\n\n"
    upstream.play(stream(*unfinished(route), *[pause(0.05), ping] * 200, hang))
    gateway = serve({"max_stall_ms": 300})
    response = gateway.call(route, stream=True)
    assert_broken(response, "stream_stalled")
    assert_cut_off_on_time(response, upstream, 300)
    assert_has(gateway.trace(response), status="timeout", missed=["max_stall_ms"])


def test_a_stall_counts_from_the_latest_content(serve, upstream):
    steps = [pause(1.2), *[CHAT.content[0], pause(0.1)] * 13, *CHAT.closing]
    upstream.play(stream(*CHAT.opening, *steps))
    assert serve({"max_stall_ms": 1000}).call(stream=True).body.endswith(DONE)


@pytest.mark.parametrize(
    ("route", "kind"),
    [
        ("responses", "reasoning"),
        ("responses", "web_search_call"),
        ("messages", "thinking"),
        ("messages", "server_tool_use"),
    ],
)
def test_no_stall_while_the_model_reasons_or_uses_a_hosted_tool(serve, upstream, route, kind):
    reply = answer(route)
    if route == "responses":
        item = {"output_index": 1, "item": {"id": "item_2", "type": kind}}
        opened, closed = (typed(f"response.output_item.{how}", **item) for how in ("added", "done"))
    else:
        opened = typed("content_block_start", index=1, content_block={"type": kind})
        closed = typed("content_block_stop", index=1)
        closed += typed("content_block_start", index=2, content_block={"type": "text", "text": ""})
    before = b"".join([*reply.opening, *reply.content, reply.closing[0], opened])
    upstream.play(stream(before, pause(0.8), closed, hang))
    response = serve({"max_stall_ms": 300}).call(route, stream=True)
    assert closed in response.body
    assert_broken(response, "stream_stalled")


def test_a_slow_client_holds_the_upstream_back_and_is_no_stall(serve, upstream):
    piece, count = chat_chunk({"content": "x" * 65536}), 800  # far more than sockets buffer
    upstream.play(stream(*[piece] * count, *CHAT.closing))
    gateway = serve({"max_stall_ms": 2500})
    response = gateway.send(stream=True).response()
    assert not upstream.request().finished.wait(3)
    assert len(upstream.request().sent_at) < count / 2
    assert response.read().body == piece * count + CHAT.closing[0] + DONE
    assert_has(gateway.trace(response), status="ok", chunks=count, missed=[])


def test_the_deadline_frees_an_upstream_that_a_client_holds_back(serve, upstream):
    upstream.play(stream(*[chat_chunk({"content": "x" * 65536})] * 800, hang))
    gateway = serve({"max_total_ms": LIMIT_MS})
    response = gateway.send(stream=True).response()
    assert upstream.request().hung_up.wait(PATIENCE)
    assert not gateway.trace(response)["within_budget"]
    assert DONE not in response.read().body


@pytest.mark.parametrize(("budget_ms", "header_ms"), [(60000, 300), (300, 60000)])
def test_the_deadline_header_only_tightens(serve, upstream, budget_ms, header_ms):
    upstream.play([hang])
    response = serve({"max_total_ms": budget_ms}).call(headers={"x-pacer-deadline-ms": header_ms})
    assert_error(response, 504, "deadline_exceeded", 300)
    assert_cut_off_on_time(response, upstream, 300)


def test_elapsed_time_counts_against_the_budget(serve, upstream):
    gateway = serve({"max_ttft_ms": 50000, "max_total_ms": 120000})
    trace = gateway.trace(gateway.call(headers={"x-pacer-elapsed-ms": 60000}, stream=True))
    assert_has(trace, status="ok", missed=["max_ttft_ms"])
    assert trace["stages"]["app_ms"] == 60000 < trace["ttft_ms"]
    assert trace["model_ttft_ms"] < 30000 and trace["attempts"][0]["start_ms"] >= 60000


def test_elapsed_time_brings_the_deadline_nearer(serve, upstream):
    upstream.play([hang])
    response = serve({"max_total_ms": 120000}).call(headers={"x-pacer-elapsed-ms": 119700})
    assert_error(response, 504, "deadline_exceeded")
    assert_cut_off_on_time(response, upstream, 300)


@pytest.mark.parametrize(
    ("budget", "code"),
    [
        ({"max_total_ms": 5000}, "deadline_exceeded"),
        ({"max_ttft_ms": 5000, "on_late": "fail"}, "ttft_exceeded"),
    ],
)
def test_a_call_that_is_already_late_is_not_sent(serve, upstream, budget, code):
    gateway = serve(budget)
    assert_error(gateway.call(headers={"x-pacer-elapsed-ms": 5001}, stream=True), 504, code)
    gateway.stop()
    assert upstream.connections == 0


def test_a_slow_upload_counts_from_its_first_byte(serve):
    gateway = serve()
    connection = gateway.connect()
    request = connection.encode(
        "POST", "/v1/chat/completions", request_body("chat"), {"expect": "100-continue"}
    )
    assert connection.write(request[:-5]).response().status == 100
    time.sleep(0.3)
    trace = gateway.trace(connection.write(request[-5:]).response())
    assert trace["stages"]["receive_ms"] >= 300


@pytest.mark.parametrize("route", ROUTES)
def test_the_input_cap(serve, upstream, route):
    gateway = serve({"max_input_tokens": 1000})
    response = gateway.call(route, prompt="the canary sings " * 700)
    assert_error(response, 400, "input_too_large", "max_input_tokens", 1000, route=route)
    assert not upstream.requests
    assert gateway.call(route, prompt="the canary sings " * 100).status == 200
    trace = gateway.trace(response)
    assert_has(trace, status="rejected", missed=["max_input_tokens"], attempts=[])


def test_what_counts_as_input(serve):
    gateway, long = serve({"max_input_tokens": 1000}), "the canary sings " * 700
    data = "QUJD" * 50000
    picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    source = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": data},
    }
    tool = {"type": "function", "function": {"name": "f", "description": long}}
    for route, members, status in [
        ("chat", {"prompt": [picture]}, 200),
        ("messages", {"prompt": [source]}, 200),
        ("chat", {"prompt": "中" * 400}, 200),
        ("chat", {"prompt": "中" * 2500}, 400),
        ("chat", {"prompt": [{"type": "text", "text": long}]}, 400),
        ("chat", {"tools": [tool]}, 400),
        ("messages", {"system": long}, 400),
        ("responses", {"instructions": long}, 400),
        ("embeddings", {"input": list(range(2000))}, 400),
    ]:
        assert gateway.call(route, **members).status == status, (route, str(members)[:80])
