"""Whose fault an error is, and whether an answer is whole, in each provider's own words."""

import threading
from typing import get_args

import pytest
from harness.checks import assert_broken, assert_has
from harness.dialects import DONE, answer, chat_chunk, envelope, event, typed, usage_of
from harness.failover import model_of, several_models, story
from harness.providers import anthropic_error, openai_error, traces_of
from harness.upstream import stream, until, whole
from openai.types.responses import ResponseError

NO_RETRY = {"max_retries": 0}
ONE_FAILURE = {"breaker": {"failures": 1, "cooldown": "1h"}}
NEVER_OPENS = {"breaker": {"failures": 1000}}
GEMINI_KEY = {"code": 400, "message": "No.", "details": [{"reason": "API_KEY_INVALID"}]}
GEMINI_LONG = "The input token count (9) exceeds the maximum number of tokens allowed (8)."
MOVES_ON = [
    ("out_of_quota", anthropic_error(400, "You have reached your specified API usage limits.")),
    ("out_of_quota", openai_error(403, "Key limit exceeded (total limit).", 403)),
    ("not_found", openai_error(400, code="model_not_found")),
    ("not_found", openai_error(400, code="model_decommissioned")),
    (
        "auth_error",
        whole({"code": "invalid-argument", "error": "Incorrect API key provided."}, 400),
    ),
    ("auth_error", whole([{"error": GEMINI_KEY}], 400)),
    ("context_too_long", openai_error(400, "prompt too long; exceeded max context length by 9")),
    ("context_too_long", openai_error(400, code=400, kind="too_many_prompt_tokens")),
    ("context_too_long", whole([{"error": {"code": 400, "message": GEMINI_LONG}}], 400)),
    ("context_too_long", anthropic_error(413, "Too big.", "request_too_large")),
    ("rate_limited", openai_error(413, "Request too large.", "rate_limit_exceeded", "tokens")),
    ("rate_limited", whole(b"", 498)),
    ("context_too_long", whole({"message": "Input Tokens Exceeded: try less."}, 400)),
    ("context_too_long", openai_error(400, "Prompt exceeds max length", "1261")),
    ("context_too_long", whole({"message": "too many tokens: at most 128000"}, 400)),
    (
        "context_too_long",
        openai_error(400, "Provider returned error", 400, metadata={"raw": "prompt is too long"}),
    ),
    ("server_error", whole({"choices": [], "x_groq": {"error": "over_capacity"}})),
]


def failed(code):
    response = {"id": "resp_1", "status": "failed", "error": {"code": code, "message": "No."}}
    created = typed("response.created", response={"id": "resp_1"})
    return stream(created, typed("response.failed", response=response))


def test_an_outage_in_any_words_goes_to_the_next_model(serve_two, upstream):
    gateway, responses = serve_two(NO_RETRY, NEVER_OPENS), []
    for _, script in MOVES_ON:
        upstream.play(script)
        responses.append(gateway.call())
    assert [story(trace) for trace in traces_of(gateway, responses)] == [
        [f"a first {outcome}", "b failover ok"] for outcome, _ in MOVES_ON
    ]


def test_no_caller_opens_the_breaker_with_its_own_words_or_size(serve_two, upstream):
    gateway = serve_two(NO_RETRY, ONE_FAILURE)
    for phrase in ("incorrect api key", "credit balance is too low", "model not found"):
        upstream.play(openai_error(400, f"Invalid value: '{phrase}'", param="messages[0].role"))
        assert gateway.call().status == 400
        upstream.play(openai_error(400, f"Invalid value: '{phrase}'"))
        escaped = phrase.upper().replace(" ", r"\u0020")
        body = f'{{"model":"default","messages":[{{"role":"{escaped}","content":"x"}}]}}'
        response = gateway.request("POST", "/v1/chat/completions", body.encode())
        assert story(gateway.trace(response)) == ["a first refused"]
        assert gateway.call(headers={"anthropic-beta": phrase}).status == 400
    upstream.play(openai_error(413, "Request too large.", "rate_limit_exceeded", "tokens"))
    for _ in range(2):
        assert story(gateway.trace(gateway.call())) == ["a first rate_limited", "b failover ok"]
    assert "breaker" not in gateway.log


def test_a_refusal_of_the_callers_part_is_not_put_down_to_an_edit(serve_two, upstream, backup):
    advice = "Invalid value: 'bot'. Supported values are: 'system', 'user'."
    upstream.play(openai_error(400, advice, param="messages[0].role"))
    assert serve_two({"instructions": "Be brief."}).call().status == 400
    upstream.play(anthropic_error(400, "Output blocked by content filtering policy"))
    assert serve_two({"max_output_tokens": 50}, {"kind": "anthropic"}).call().status == 400
    assert (len(upstream.requests), backup.requests) == (2, [])


def test_an_empty_account_counts_in_the_error_rate(serve, upstream):
    upstream.play(MOVES_ON[0][1])
    gateway = serve()
    assert_has(gateway.trace(gateway.call("messages")), status="error", counted_apart=False)


def test_a_long_prompt_skips_models_that_are_no_larger(start_gateway, start_upstream):
    servers = {"a": start_upstream(MOVES_ON[6][1]), "b": start_upstream(), "c": start_upstream()}
    sizes = {"a": 8000, "b": 8000, "c": 9000}
    models = {name: {"context_tokens": size} for name, size in sizes.items()}
    assert model_of(start_gateway(several_models(servers, models=models)).call()) == "c"


def test_what_pacer_does_not_know_moves_on_and_opens_no_breaker(serve_two, upstream):
    gateway, responses = serve_two(None, ONE_FAILURE), []
    scripts = [whole(b"?", status) for status in (405, 409, 418, 451, 499, 501)]
    scripts += [failed("never_heard_of"), openai_error(500, "image input is not supported")]
    for script in scripts:
        upstream.play(script)
        responses.append(gateway.call("responses", stream=True))
    stories = [story(trace) for trace in traces_of(gateway, responses)]
    assert stories == [["a first unknown_error", "b failover ok"]] * len(scripts)


def test_each_failure_that_the_sdk_lists_is_put_down_to_its_cause(serve_two, upstream, backup):
    elsewhere = {"server_error", "rate_limit_exceeded", "vector_store_timeout"}
    elsewhere.add("data_residency_mismatch")
    callers = sorted(set(get_args(ResponseError.model_fields["code"].annotation)) - elsewhere)
    assert "bio_policy" in callers and len(callers) >= 17
    gateway = serve_two(None, ONE_FAILURE)
    for code in callers:
        upstream.play(failed(code))
        response = gateway.call("responses", stream=True)
        assert (response.status, response.json["error"]["code"]) == (400, code)
    assert (len(upstream.requests), backup.requests) == (len(callers), [])
    assert "breaker" not in gateway.log


def test_flagged_input_is_passed_on_as_the_403_that_it_is(serve_two, upstream, backup):
    gateway = serve_two(None, ONE_FAILURE)
    for script in (
        openai_error(403, "Refused.", 403, metadata={"reasons": ["x"], "flagged_input": "…"}),
        openai_error(403, "a/b requires moderation on C.", 403),
    ):
        upstream.play(script)
        response = gateway.call()
        assert (response.status, response.json["error"]["code"]) == (403, 403)
    assert (len(upstream.requests), backup.requests) == (2, [])


def test_a_hosted_tool_stops_a_failover_only_if_it_may_have_run(serve_two, upstream):
    gateway = serve_two(NO_RETRY, NEVER_OPENS)

    def status(script, tool, route="responses"):
        upstream.play(script)
        return gateway.call(route, tools=[tool]).status

    search, limited, broken = {"type": "web_search"}, openai_error(429), whole(b"", 500)
    assert (status(limited, search), status(broken, search)) == (200, 500)
    assert status(broken, {"type": "tool_search", "execution": "client"}) == 200
    assert status(broken, {"type": "tool_search"}) == 500
    assert status(broken, {"type": "shell", "environment": {"type": "local"}}) == 200
    assert status(broken, {"type": "shell", "environment": {"type": "container_auto"}}) == 500
    assert status(broken, {"type": "browser_toolset_20260801"}, "messages") == 200

    searching = typed(
        "response.output_item.added", output_index=0, item={"type": "web_search_call"}
    )
    upstream.play(stream(searching, typed("error", code="rate_limit_exceeded", message="No.")))
    assert gateway.call("responses", tools=[search], stream=True).status == 429


def ending(reason):
    reply = answer("chat")
    return stream(*reply.opening, *reply.content, chat_chunk({}, reason), DONE)


def test_a_provider_that_gives_up_has_broken_its_answer(serve, upstream):
    gateway = serve(NO_RETRY, NEVER_OPENS)
    upstream.play(ending("insufficient_system_resource"))
    assert_broken(gateway.call(stream=True), "upstream_broken")
    cut = answer("chat").body
    cut["choices"][0]["finish_reason"] = "insufficient_system_resource"
    upstream.play(whole(cut))
    assert gateway.call().status == 502
    upstream.play(
        stream(*answer("chat").content, event({"x_groq": {"error": "over_capacity"}}), DONE)
    )
    assert_broken(gateway.call(stream=True), "upstream_broken")


def test_an_unknown_finish_reason_is_never_cached_nor_called_a_stop(serve, upstream):
    cached = serve({"cache": {"ttl": "1h", "scope": "tenant"}})
    upstream.play(ending("out_of_ideas"))
    for _ in range(2):
        response = cached.call(stream=True)
        assert response.headers["x-pacer-cache"] == "miss" and b'"out_of_ideas"' in response.body
    upstream.play(whole(answer("messages").body | {"stop_reason": "out_of_ideas"}))
    translated = serve(upstream={"kind": "anthropic"}).call(max_tokens=9)
    assert translated.json["choices"][0]["finish_reason"] == "out_of_ideas"
    assert serve({"accept": {"finished": True}}).call("messages").status == 422


def test_usage_and_done_end_an_answer_that_has_no_finish_reason(serve, upstream):
    reply, gateway = answer("chat"), serve(NO_RETRY)
    usage = event(envelope("chat.completion.chunk", choices=[], usage=usage_of("chat")))
    upstream.play(stream(*reply.content, usage, DONE))
    response = gateway.call(stream=True)
    assert response.body == b"".join([*reply.content, DONE])
    assert_has(gateway.trace(response), status="ok", usage_estimated=False)
    for events in ([*reply.content, usage], [usage, *reply.content, DONE]):
        upstream.play(stream(*events))
        assert_broken(gateway.call(stream=True), "upstream_broken")


@pytest.mark.parametrize(
    "delta",
    [
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}]},
        {"reasoning_details": [{"type": "reasoning.summary", "summary": "Hm"}]},
    ],
)
def test_thinking_in_any_layout_is_the_first_token(serve, upstream, delta):
    reply, seen = answer("chat"), threading.Event()
    upstream.play(stream(chat_chunk(delta), until(seen), *reply.content, *reply.closing))
    gateway = serve()
    response = gateway.send(stream=True).response()
    response.read_until(b"Hm")
    seen.set()
    trace = gateway.trace(response.read())
    assert b"canary-three" in response.body and trace["ttft_ms"] < trace["first_answer_ms"]


@pytest.mark.parametrize("tool", [True, False])
def test_an_item_without_deltas_is_content(serve, upstream, tool):
    reply = answer("responses", tool=tool)
    upstream.play(stream(*reply.opening, *reply.closing))
    gateway = serve()
    assert gateway.trace(gateway.call("responses", stream=True))["ttft_ms"] is not None
