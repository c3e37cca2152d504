"""pacer's own edits: in terms that the model takes, and without those that it refuses."""

import hashlib
import json

import pytest
from harness.dialects import answer, healthy
from harness.failover import model_of, story
from harness.gateway import one_model
from harness.providers import anthropic_error, models_at, openai_error
from harness.runs import Run
from harness.upstream import hang, whole

ONE_FAILURE = {"breaker": {"failures": 1, "cooldown": "1h"}}
EXTRA = whole({"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]}, 422)
MODELS = {
    "gpt-5.1": ("openai", "gpt-5.1"),
    "gpt-5": ("openai", "gpt-5"),
    "gpt-4.1": ("openai", "gpt-4.1"),
    "oss": ({"kind": "vllm"}, "openai/gpt-oss-20b"),
    "routed": ("openrouter", "openai/gpt-5"),
    "deepseek": ("deepseek", "deepseek-v4-flash"),
    "azure": ({"kind": "azure"}, "o3"),
    "grok": ("xai", "grok-3-mini"),
    "gemini": ("google", "gemini-2.5-pro"),
    "unknown": ({}, "nobody-knows"),
    "opus-4.6": ({"kind": "anthropic"}, "claude-opus-4-6"),
    "sonnet-5": ({"kind": "anthropic"}, "claude-sonnet-5"),
    "sonnet-5.5": ({"kind": "anthropic"}, "claude-sonnet-5-5"),
    "opus-5.5": ({"kind": "anthropic"}, "claude-opus-5-5"),
}
ADAPTIVE, OFF = {"type": "adaptive"}, {"type": "disabled"}
QWEN_OFF = {"enable_thinking": False, "thinking_budget": None}
CLEAR_THINKING, CLEAR_TOOLS = (
    {"type": "clear_thinking_20251015"},
    {"type": "clear_tool_uses_20250919"},
)


def effort(level):
    return {"reasoning_effort": level}


def reasoning(**members):
    return {"reasoning": members}


def claude(level=None, thinking=ADAPTIVE):
    return ({"thinking": thinking} if thinking else {}) | (
        {"output_config": {"effort": level}} if level else {}
    )


def gemini(budget):
    return {"extra_body": {"google": {"thinking_config": {"thinking_budget": budget}}}}


# The model, the ceiling, the route, what is asked for, and what must be sent.
CEILINGS = [
    ("gpt-5.1", "minimal", "chat", effort("high"), effort("none")),
    ("gpt-5.1", "low", "chat", {}, {}),
    ("gpt-5", "none", "chat", effort("high"), effort("minimal")),
    ("gpt-5", "low", "chat", {}, effort("low")),
    ("gpt-5", "low", "responses", {}, {"reasoning": {"effort": "low"}}),
    ("gpt-5", "high", "responses", {}, {}),
    ("gpt-4.1", "low", "chat", {}, {}),
    ("oss", "none", "chat", effort("high"), effort("low")),
    ("oss", "none", "chat", effort("minimal"), effort("minimal")),
    ("oss", "none", "chat", {}, effort("low")),
    ("routed", "low", "chat", {}, effort("low")),
    ("routed", "low", "chat", {"thinking_budget": None}, {"thinking_budget": None} | effort("low")),
    ("routed", "low", "chat", reasoning(enabled=True), reasoning(enabled=True, effort="low")),
    ("routed", "low", "chat", reasoning(enabled=False), reasoning(enabled=False)),
    ("routed", "low", "chat", reasoning(max_tokens=30000), reasoning(effort="low")),
    ("routed", "low", "chat", reasoning(max_tokens=500), reasoning(max_tokens=500)),
    ("routed", "low", "responses", reasoning(max_tokens=30000), reasoning(effort="low")),
    ("azure", "low", "chat", {}, effort("low")),
    ("grok", "low", "chat", {}, effort("low")),
    ("gemini", 1024, "chat", {}, gemini(1024)),
    ("gemini", 1024, "chat", {"extra_body": {"google": {}}}, gemini(1024)),
    ("gemini", "low", "chat", gemini(30000), gemini(None) | effort("low")),
    ("gemini", "none", "chat", gemini(30000), gemini(0)),
    ("unknown", "none", "chat", {"enable_thinking": True, "thinking_budget": 30000}, QWEN_OFF),
    ("unknown", "none", "chat", {"thinking_budget": 30000}, QWEN_OFF),
    ("deepseek", "none", "chat", {}, {"thinking": OFF}),
    ("unknown", "none", "chat", {"enable_thinking": True}, {"enable_thinking": False}),
    (
        "unknown",
        "none",
        "chat",
        {"reasoning": {"max_tokens": 9}},
        {"reasoning": {"effort": "none"}},
    ),
    (
        "unknown",
        1024,
        "chat",
        {"reasoning": {"max_tokens": 30000}},
        {"reasoning": {"max_tokens": 1024}},
    ),
    ("unknown", 1024, "chat", {"thinking_budget": 30000}, {"thinking_budget": 1024}),
    ("unknown", 1024, "chat", gemini(-1), gemini(1024)),
    ("opus-4.6", "xhigh", "messages", claude("max"), claude("high")),
    ("opus-4.6", "low", "messages", {}, {}),
    ("opus-5.5", "none", "messages", claude("high"), claude("low")),
    ("opus-5.5", "none", "messages", {}, claude("low", None)),
    ("opus-5.5", "medium", "messages", {}, {}),
    ("sonnet-5.5", "none", "messages", {}, claude("low", {"type": "between_tools"})),
    ("sonnet-5", "none", "messages", {}, claude(None, OFF)),
    ("sonnet-5", "medium", "messages", {}, claude("medium", None)),
    ("sonnet-5", "none", "chat", {"max_tokens": 99}, claude(None, OFF)),
    (
        "opus-4.6",
        "none",
        "messages",
        claude() | {"context_management": {"edits": [CLEAR_THINKING, CLEAR_TOOLS]}},
        claude(None, OFF) | {"context_management": {"edits": [CLEAR_TOOLS]}},
    ),
]


def test_a_ceiling_on_thinking_is_put_in_the_models_own_terms(start_gateway, upstream):
    budgets = {
        f"w{at}": {
            "models": [model],
            "thinking": {"max_tokens" if most == 1024 else "effort": most},
        }
        for at, (model, most, *_) in enumerate(CEILINGS)
    }
    gateway, sent = start_gateway(models_at(upstream, MODELS, budgets)), []
    usual = {"model", "messages", "input", "max_tokens", "cache_salt", "stream", "stream_options"}
    for at, (_, _, route, asked, _) in enumerate(CEILINGS):
        assert gateway.call(route, model=f"w{at}", **asked).status == 200
        body = upstream.requests[-1].json
        sent.append({key: value for key, value in body.items() if key not in usual})
    assert sent == [wanted for *_, wanted in CEILINGS]


def refusing(member, script):
    return lambda request: script if member in request.json else healthy(request)


def with_member(upstream, member):
    return [member in request.json for request in upstream.requests]


def test_a_named_edit_is_left_out_and_that_is_remembered(serve, upstream):
    upstream.play(refusing("stream_options", EXTRA))
    gateway = serve({"max_retries": 0, "max_output_tokens": 50}, ONE_FAILURE)
    first, second = gateway.call(stream=True), gateway.call(stream=True)
    assert story(gateway.trace(first)) == ["m first edit_refused", "m retry ok"]
    assert second.status == 200 and with_member(upstream, "stream_options") == [True, False, False]
    assert all(request.json["max_tokens"] == 50 for request in upstream.requests)
    own = gateway.call(stream=True, stream_options={"include_usage": True})
    assert own.status == 422 and gateway.trace(own)["counted_apart"]
    assert "breaker" not in gateway.log


def test_nothing_is_remembered_unless_it_was_named_and_the_resend_worked(serve, upstream):
    gateway = serve()
    upstream.play(refusing("stream_options", openai_error(400, "Bad request")))
    assert [gateway.call(stream=True).status for _ in range(2)] == [200, 200]
    upstream.play(EXTRA, openai_error(400, "temperature is too high", param="temperature"), healthy)
    assert [gateway.call(stream=True).status for _ in range(2)] == [400, 200]
    assert with_member(upstream, "stream_options") == [True, False] * 3 + [True]
    upstream.play(openai_error(400, "Bad request"))  # by now the model has taken the edit
    assert gateway.call(stream=True).status == 400 and len(upstream.requests) == 8


def test_one_models_refusal_is_not_held_against_another(start_gateway, upstream):
    upstream.play(
        lambda r: (
            EXTRA if (r.json["model"], "stream_options" in r.json) == ("old", True) else healthy(r)
        )
    )
    gateway = start_gateway(None, "--upstream", upstream.url)
    assert [gateway.call(model=name, stream=True).status for name in ("old", "new", "old")] == [
        200
    ] * 3
    assert with_member(upstream, "stream_options") == [True, False, True, False]


def test_an_engine_with_no_reasoning_config_is_served(serve, upstream):
    error = openai_error(
        400, "thinking_token_budget is set but reasoning_config is not configured.", 400
    )
    upstream.play(refusing("thinking_token_budget", error))
    gateway = serve({"thinking": {"max_tokens": 1024}}, {"kind": "vllm"})
    assert [gateway.call().status for _ in range(2)] == [200, 200]
    assert with_member(upstream, "thinking_token_budget") == [True, False, False]
    assert with_member(upstream, "cache_salt") == [True] * 3


@pytest.mark.parametrize(
    ("advice", "tried"),
    [
        ("Supported values are: 'low', 'medium', and 'high'.", ["none", "low"]),
        ("", ["none", "minimal", "low"]),
    ],
)
def test_a_refused_effort_gives_way_to_the_nearest(serve, upstream, advice, tried):
    def script(request):
        asked = request.json["reasoning_effort"]
        error = openai_error(400, f"'reasoning_effort' does not support '{asked}'. {advice}")
        return error if asked in ("none", "minimal") else healthy(request)

    upstream.play(script)
    gateway = serve({"thinking": {"effort": "none"}})
    assert [gateway.call(**effort("high")).status for _ in range(2)] == [200, 200]
    assert [request.json["reasoning_effort"] for request in upstream.requests] == tried * 2


def test_one_callers_refusal_lifts_no_ceiling_for_the_next(serve, upstream):
    def script(request):
        is_refused = "seed" in request.json and request.json["reasoning_effort"] == "low"
        return openai_error(400, "Raise reasoning_effort.") if is_refused else healthy(request)

    upstream.play(script)
    gateway = serve({"thinking": {"effort": "low"}})
    assert gateway.call(seed=1, **effort("high")).status == 200
    assert gateway.call(**effort("high")).status == 200
    assert [r.json["reasoning_effort"] for r in upstream.requests] == ["low", "minimal", "low"]


def test_a_cap_moves_to_the_name_that_the_error_asks_for(serve, upstream):
    advice = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    upstream.play(refusing("max_tokens", openai_error(400, advice, param="max_tokens")))
    gateway = serve({"max_output_tokens": 50})
    assert [gateway.call().status for _ in range(2)] == [200, 200]
    assert [request.json.get("max_completion_tokens") for request in upstream.requests] == [
        None,
        50,
        50,
    ]


@pytest.mark.parametrize(
    ("budget", "kind", "member"),
    [
        ({"max_output_tokens": 50}, "generic", "max_tokens"),
        ({}, "vllm", "cache_salt"),
        ({"max_output_tokens": 50}, "anthropic", "messages"),
    ],
)
def test_what_cannot_be_left_out_moves_on_and_opens_no_breaker(
    serve_two, upstream, budget, kind, member
):
    upstream.play(openai_error(400, f"{member} is not supported"))
    gateway = serve_two(budget, ONE_FAILURE | {"kind": kind})
    for _ in range(2):
        response = gateway.call(temperature=0.5)
        assert story(gateway.trace(response)) == ["a first edit_refused", "b failover ok"]
    assert with_member(upstream, member) == [True, True]


def signature(request, upto):
    past = [request.get("system"), request.get("tools"), request["messages"][:upto]]
    return hashlib.sha256(json.dumps(past).encode()).hexdigest()


def claude_that_binds(request):
    """Refuses a thinking block whose past has changed, and an empty message."""
    body = request.json
    for at, message in enumerate(body["messages"]):
        assert message["content"]
        for block in message["content"] if isinstance(message["content"], list) else []:
            if block["type"] == "thinking" and block["signature"] != signature(body, at):
                return anthropic_error(
                    400, f"messages.{at}.content.0: Invalid `signature` in `thinking` block"
                )
    return healthy(request)


def signed_history(turns):
    body = {"model": "m", "max_tokens": 99, "thinking": ADAPTIVE, "messages": []}
    for turn in range(turns):
        body["messages"].append({"role": "user", "content": f"question {turn} " * 40})
        thought = {"type": "thinking", "thinking": "Hm", "signature": signature(body, None)}
        said = [{"type": "text", "text": f"answer {turn}"}] if turn % 2 else []
        body["messages"].append({"role": "assistant", "content": [thought, *said]})
    body["messages"].append({"role": "user", "content": "And now?"})
    return body


@pytest.mark.parametrize(
    ("budget", "requests"),
    [
        ({}, [True]),
        ({"max_input_tokens": 400, "on_oversize": "pack"}, [False]),
        ({"instructions": "Be brief."}, [True, False]),
    ],
)
def test_signed_thinking_goes_when_its_past_has_changed(serve, upstream, budget, requests):
    upstream.play(claude_that_binds)
    assert serve(budget).call("messages", signed_history(6)).status == 200
    assert [b'"signature"' in request.body for request in upstream.requests] == requests
    assert b"answer 5" in upstream.requests[-1].body


def test_signed_thinking_goes_with_a_withdrawn_tool(serve, upstream):
    run = Run(serve({"run": {"max_tool_failures": 1}}), "default")
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in ("weather", "clock")]
    body = signed_history(2) | {"tools": tools}
    for _ in range(2):
        assert run.gateway.call("messages", body, headers={"x-pacer-run": run.id}).status == 200
        run.span("tool", 1, name="weather", status="error")
    sent = [(len(each.json["tools"]), b'"signature"' in each.body) for each in upstream.requests]
    assert sent == [(2, True), (1, False)]


def thinker(request):
    """Spends 200 tokens on reasoning before its verdict."""
    body = request.json
    if body["model"] != "judge" and not body["model"].startswith("gpt-5"):
        return healthy(request)
    if body.get("max_tokens", body.get("max_completion_tokens")) > 200:
        return answer("chat", ["high"]).script(request)
    reply = answer("chat", [""]).body
    reply["choices"][0]["finish_reason"] = "length"
    return whole(reply)


def classifying(upstream, name, kind="generic", timeout_ms=20000):
    rules = [{"name": "hard", "when": {"difficulty": "high"}, "set": {"max_output_tokens": 9}}]
    budget = {"classify": {"model": "judge", "timeout_ms": timeout_ms}, "rules": rules}
    config = one_model(upstream, budget, {"kind": kind})
    config["models"]["judge"] = {"name": name}
    return config


@pytest.mark.parametrize(
    ("name", "kind", "asked"), [("gpt-5-nano", "openai", 2), ("judge", "generic", 3)]
)
def test_a_classifier_that_reasons_gives_a_verdict(start_gateway, upstream, name, kind, asked):
    upstream.play(thinker)
    gateway = start_gateway(classifying(upstream, name, kind))
    assert [gateway.call().headers["x-pacer-rules"] for _ in range(2)] == ["hard", "hard"]
    questions = [request.json for request in upstream.requests if request.json["model"] == name]
    assert len(questions) == asked
    assert questions[0].get("reasoning_effort") == ("minimal" if kind == "openai" else None)


def test_a_silent_classifier_is_rested_but_may_still_answer(start_gateway, upstream):
    upstream.play(lambda request: [hang] if b"Rate how hard" in request.body else healthy(request))
    gateway = start_gateway(classifying(upstream, "judge", timeout_ms=50))
    assert [gateway.call().headers["x-pacer-degraded"] for _ in range(12)] == ["classify"] * 12
    waited = [len(trace["attempts"]) - 1 for trace in gateway.traces(12)]
    assert waited == [1] * 5 + [0] * 7
    assert model_of(gateway.call(model="judge")) == "judge"
    assert "the breaker of" not in gateway.log
