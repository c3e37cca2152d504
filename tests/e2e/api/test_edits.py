"""The changes that a budget makes to a request. None raises a cap or turns thinking on."""

import json

import pytest
from harness.checks import assert_error
from harness.dialects import PROMPT, ROUTES, answer, request_body

CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def forwarded(gateway, upstream, route, **members):
    response = gateway.call(route, **members)
    assert response.status == 200, response
    return json.loads(upstream.requests[-1].body, object_pairs_hook=without_repeats)


def without_repeats(pairs):
    assert len(dict(pairs)) == len(pairs), pairs
    return dict(pairs)


def test_edits_leave_the_bytes_around_them(serve, upstream):
    body = b'{ "max_tokens" :\t9e2 , "t": 1.0,"mod\\u0065l":"\\u006d" ,"messages":[ ]\n}'
    assert serve({"max_output_tokens": 100}).call(body=body).status == 200
    assert upstream.request().body == body.replace(b"9e2", b"100").replace(b"\\u006d", b"real-m")


def test_a_model_is_added_where_the_workflow_names_one(serve, upstream):
    gateway = serve({"models": ["m"]}, model={"name": 'a"b\\é'})
    assert forwarded(gateway, upstream, "chat", body={"messages": []})["model"] == 'a"b\\é'


@pytest.mark.parametrize(
    ("kind", "route", "rows"),
    [
        (
            "generic",
            "chat",
            [
                ({}, {"max_tokens": 100}),
                ({"max_tokens": None}, {"max_tokens": 100}),
                ({"max_tokens": 101}, {"max_tokens": 100}),
                ({"max_tokens": 99}, {"max_tokens": 99}),
                ({"max_tokens": 10**30}, {"max_tokens": 100}),
                ({"max_completion_tokens": 500}, {"max_completion_tokens": 100}),
                ({"max_completion_tokens": 5}, {"max_completion_tokens": 5}),
            ],
        ),
        (
            "openai",
            "chat",
            [
                ({}, {"max_completion_tokens": 100}),
                ({"max_completion_tokens": 500}, {"max_completion_tokens": 100}),
            ],
        ),
        ("azure", "chat", [({}, {"max_completion_tokens": 100})]),
        (
            "ollama",
            "chat",
            [
                ({}, {"max_tokens": 100}),
                ({"max_completion_tokens": 500}, {"max_tokens": 100}),
                ({"max_completion_tokens": 5}, {"max_tokens": 5}),
            ],
        ),
        (
            "openai",
            "completions",
            [
                ({"max_tokens": 500}, {"max_tokens": 100}),
                ({"max_tokens": 5}, {"max_tokens": 5}),
            ],
        ),
        (
            "openai",
            "responses",
            [
                ({}, {"max_output_tokens": 100}),
                ({"max_output_tokens": 500}, {"max_output_tokens": 100}),
                ({"max_output_tokens": 20}, {"max_output_tokens": 20}),
            ],
        ),
        (
            "anthropic",
            "messages",
            [
                ({"max_tokens": 500}, {"max_tokens": 100}),
                ({"max_tokens": 0}, {"max_tokens": 0}),
            ],
        ),
        ("generic", "embeddings", [({}, {})]),
    ],
)
def test_the_output_cap(serve, upstream, kind, route, rows):
    gateway = serve({"max_output_tokens": 100}, {"kind": kind})
    for sent, wanted in rows:
        seen = forwarded(gateway, upstream, route, **sent)
        assert {name: seen[name] for name in CAPS if name in seen} == wanted, sent


@pytest.mark.parametrize("kind", ["generic", "openai", "ollama", "tgi"])
def test_neither_of_two_caps_gets_past_the_budget(serve, upstream, kind):
    gateway = serve({"max_output_tokens": 100}, {"kind": kind})
    for old, new in (500, 600), (50, 600), (500, 60), (None, 600):
        seen = forwarded(gateway, upstream, "chat", max_tokens=old, max_completion_tokens=new)
        caps = [seen[name] for name in CAPS if seen.get(name) is not None]
        assert caps and max(caps) <= 100, seen
        assert kind != "tgi" or len(set(CAPS) & set(seen)) == 1, seen


@pytest.mark.parametrize("cap", [-1, "500", 500.5, [500]])
def test_an_odd_cap_does_not_get_past_the_budget(serve, upstream, cap):
    """llama.cpp reads -1 as no limit, and some engines read a string as a number."""
    response = serve({"max_output_tokens": 100}).call(max_tokens=cap)
    assert response.status == 400 or upstream.request().json["max_tokens"] == 100


def test_a_budget_does_not_raise_the_default_cap_of_completions(serve, upstream):
    gateway = serve({"max_output_tokens": 100}, {"kind": "openai"})
    assert forwarded(gateway, upstream, "completions").get("max_tokens", 16) <= 16


def test_a_models_own_cap_applies(serve, upstream):
    gateway = serve({"max_output_tokens": 100}, model={"max_output_tokens": 50})
    assert forwarded(gateway, upstream, "chat", max_tokens=70)["max_tokens"] == 50


def test_a_cap_below_the_apis_minimum_is_refused(serve, upstream):
    response = serve({"max_output_tokens": 15}, {"kind": "openai"}).call("responses")
    assert_error(response, 400, "invalid_request", 15, 16)
    assert not upstream.requests


def manual_thinking(tokens):
    return {"type": "enabled", "budget_tokens": tokens}


def test_the_thinking_budget_follows_the_cap_down(serve, upstream):
    gateway = serve({"max_output_tokens": 2000}, {"kind": "anthropic"})
    seen = forwarded(gateway, upstream, "messages", thinking=manual_thinking(3000))
    assert 1024 <= seen["thinking"]["budget_tokens"] < seen["max_tokens"] == 2000


def test_no_request_goes_out_with_impossible_thinking(serve, upstream):
    gateway = serve({"max_output_tokens": 1024}, {"kind": "anthropic"})
    response = gateway.call("messages", thinking=manual_thinking(3000))
    assert_error(response, 400, "invalid_request", 1024, route="messages")
    assert not upstream.requests


def test_thinking_max_tokens(serve, upstream):
    gateway = serve({"thinking": {"max_tokens": 1500}})
    for sent, wanted in (3000, 1500), (1100, 1100):
        seen = forwarded(gateway, upstream, "messages", thinking=manual_thinking(sent))
        assert seen["thinking"] == manual_thinking(wanted)
    off = {"type": "disabled"}
    assert forwarded(gateway, upstream, "messages", thinking=off)["thinking"] == off


def test_thinking_max_tokens_at_vllm(serve, upstream):
    gateway = serve({"thinking": {"max_tokens": 200}}, {"kind": "vllm"})
    for sent, wanted in (3000, 200), (100, 100):
        seen = forwarded(gateway, upstream, "chat", thinking_token_budget=sent)
        assert seen["thinking_token_budget"] == wanted


@pytest.mark.parametrize(
    ("route", "members"),
    [
        ("chat", lambda effort: {"reasoning_effort": effort}),
        ("responses", lambda effort: {"reasoning": {"summary": "auto", "effort": effort}}),
        ("messages", lambda effort: {"output_config": {"effort": effort}}),
    ],
)
def test_thinking_effort_is_a_ceiling(serve, upstream, route, members):
    gateway = serve({"thinking": {"effort": "medium"}})
    for sent, wanted in ("max", "medium"), ("high", "medium"), ("low", "low"):
        seen = forwarded(gateway, upstream, route, **members(sent))
        assert seen == request_body(route, model="real-m", **members(wanted))


def test_thinking_is_never_turned_on(serve, upstream):
    gateway = serve({"thinking": {"effort": "low", "max_tokens": 2000}})
    for route in ROUTES:
        assert forwarded(gateway, upstream, route) == request_body(route, model="real-m")


INSTRUCTIONS = 'Be "brief", canary.\nÉ\\'
USER = {"role": "user", "content": PROMPT}


def text_of(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def test_instructions_in_chat(serve, upstream):
    gateway = serve({"instructions": INSTRUCTIONS})
    parts = [{"type": "text", "text": "Own."}]
    for role, own in (None, ""), ("system", "Own."), ("developer", "Own."), ("system", parts):
        first = [{"role": role, "content": own}] if role else []
        *system, last = forwarded(gateway, upstream, "chat", messages=[*first, USER])["messages"]
        assert last == USER and all(turn["role"] in ("system", "developer") for turn in system)
        text = "".join(text_of(turn["content"]) for turn in system)
        assert text.count(INSTRUCTIONS) == 1 and text_of(own) in text
    [only] = forwarded(gateway, upstream, "chat", messages=[])["messages"]
    assert text_of(only["content"]) == INSTRUCTIONS


@pytest.mark.parametrize(
    ("route", "member"), [("responses", "instructions"), ("messages", "system")]
)
def test_instructions_beside_the_turns(serve, upstream, route, member):
    gateway = serve({"instructions": INSTRUCTIONS})
    assert text_of(forwarded(gateway, upstream, route)[member]) == INSTRUCTIONS
    for own in None, "", "Own.\\":
        text = text_of(forwarded(gateway, upstream, route, **{member: own})[member])
        assert text.count(INSTRUCTIONS) == 1 and (own or "") in text


def test_instructions_keep_cached_system_blocks(serve, upstream):
    gateway = serve({"instructions": INSTRUCTIONS})
    block = {"type": "text", "text": "Own.", "cache_control": {"type": "ephemeral"}}
    for own in [], [block]:
        system = forwarded(gateway, upstream, "messages", system=own)["system"]
        assert INSTRUCTIONS in text_of(system) and all(each in system for each in own)


def test_instructions_never_change_what_is_embedded(serve, upstream):
    seen = forwarded(serve({"instructions": INSTRUCTIONS}), upstream, "embeddings")
    assert seen == request_body("embeddings", model="real-m")


@pytest.mark.parametrize("route", ["chat", "completions"])
def test_usage_is_asked_for_and_shown_only_to_who_asked(serve, upstream, route):
    gateway, reply = serve(), answer(route)
    for options in None, {}, {"include_usage": False}, {"other": 1}, {"include_usage": True}:
        response = gateway.call(route, stream=True, stream_options=options)
        sent = upstream.requests[-1].json["stream_options"]
        assert sent == (options or {}) | {"include_usage": True}
        asked = options == {"include_usage": True}
        assert response.body == (b"".join(reply.events) if asked else reply.relayed)
    assert forwarded(gateway, upstream, route, stream=True)["stream_options"]["include_usage"]


def test_where_usage_is_not_asked_for(serve, upstream):
    gateway = serve()
    for route, streamed in ("chat", False), ("responses", True), ("messages", True):
        assert "stream_options" not in forwarded(gateway, upstream, route, stream=streamed)
    gateway = serve(upstream={"stream_usage": False})
    assert "stream_options" not in forwarded(gateway, upstream, "chat", stream=True)
