"""What engines are asked for, and how a broken stream goes on from its partial answer there."""

import pytest
from harness.checks import assert_broken, assert_has
from harness.dialects import PROMPT, UPSTREAM_KEY, answer, error_body, event, healthy
from harness.engine_replies import USAGE, begins, chunk, chunks_of, counts, goes_on, text_of
from harness.failover import STEADY, refuse, story
from harness.ledger import rows
from harness.upstream import close, stream, whole
from harness.wire import wait_for

KINDS = ("vllm", "sglang", "llamacpp", "ollama", "generic")


@pytest.fixture
def gateway(start_gateway, upstream):
    """Has a model for each kind of engine, named for it. All are `upstream`."""
    usual = {"url": upstream.url, "api_key": UPSTREAM_KEY} | STEADY
    return start_gateway(
        {
            "upstreams": {kind: usual | {"kind": kind} for kind in KINDS},
            "models": {
                kind: {"upstream": kind, "price": {"input": 1, "output": 2}} for kind in KINDS
            },
            "workflows": {
                "default": {"resume": True, "max_retries": 3},
                "bulk": {"class": "background"},
            },
            "retry_budget": {"per_second": 1000},
        }
    )


def test_a_broken_stream_goes_on_as_one_answer(gateway, upstream):
    upstream.play(
        stream(
            chunk("one", "Once upon", usage=counts(10, 2)),
            chunk("one", " a time\n", usage=counts(10, 5)),
            end=close,
        ),
        goes_on("\n", "there", given=15, finish="length"),
    )
    response = gateway.call(model="vllm", stream=True, max_tokens=7, **USAGE)
    assert text_of(response) == "Once upon a time\nthere"
    chunks = chunks_of(response)
    assert {(each["id"], each["created"]) for each in chunks} == {("one", 3)}
    assert [each["usage"] for each in chunks if "usage" in each] == [counts(10, 7)]
    assert [each["choices"][0]["finish_reason"] for each in chunks[:-1]] == [*[None] * 3, "length"]
    again = upstream.request(1).json
    assert again["messages"][1:] == [{"role": "assistant", "content": "Once upon a time"}]
    assert_has(again, continue_final_message=True, add_generation_prompt=False, max_tokens=2)
    trace = gateway.trace(response)
    assert story(trace) == ["vllm first broken", "vllm resume ok"]
    assert_has(trace, input_tokens=10, output_tokens=7, usage_estimated=False, preemptions=None)
    gateway.stop()
    assert_has(rows(gateway.source)["default"], input_tokens=10, output_tokens=7)


def test_each_engine_is_asked_in_its_own_way(gateway, upstream):
    upstream.play(begins("a", "\n"), goes_on("\n", "b"))
    response = gateway.call(model="sglang", stream=True, **USAGE)
    assert text_of(response) == "a\n\nb"
    assert upstream.requests[-1].json["messages"][-1]["content"] == "a\n"
    assert chunks_of(response)[-1]["usage"] == counts(10, 4)

    timings = {"cache_n": 4, "prompt_n": 5, "predicted_n": 3}
    upstream.play(begins("😀", timings=timings), goes_on("😀 b", " c"))
    response = gateway.call(model="llamacpp", stream=True, n_predict=9, **USAGE)
    assert text_of(response) == "😀 b c"
    assert b"timings" not in response.body
    assert_has(upstream.requests[-1].json, n_predict=6, timings_per_token=True)
    assert chunks_of(response)[-1]["usage"] == counts(9, 5)

    route = "completions"
    upstream.play(begins(" a", " ", route=route), goes_on("1", route=route))
    assert text_of(gateway.call(route, model="vllm", stream=True)) == " a 1"
    assert_has(upstream.requests[-1].json, prompt=PROMPT + " a ", max_tokens=14)

    upstream.play(begins("a", " E"), goes_on("N", "D", " more"))
    response = gateway.call(model="vllm", stream=True, stop=["END"], **USAGE)
    assert text_of(response) == "a E"
    assert chunks_of(response)[-2]["choices"][0]["finish_reason"] == "stop"

    upstream.play(begins("a"), refuse(503), begins(" b"), goes_on(" c"))
    response = gateway.call(model="vllm", stream=True, **USAGE)
    assert text_of(response) == "a b c"
    assert chunks_of(response)[-1]["usage"] == counts(10, 3)


def test_a_translated_stream_goes_on_too(serve, upstream):
    gateway = serve({"resume": True}, {"kind": "vllm", "routes": ["chat"]})
    upstream.play(begins("Once", " upon"), goes_on(" a", " time"))
    events = [data for _, data in gateway.call("messages", stream=True).events]
    assert "".join(each.get("delta", {}).get("text", "") for each in events) == "Once upon a time"
    kinds = [each["type"] for each in events if each["type"] != "content_block_delta"]
    assert kinds == [
        "message_start",
        "content_block_start",
        "content_block_stop",
        "message_delta",
        "message_stop",
    ]
    assert_has(events[-2]["usage"], output_tokens=4)


def test_what_may_not_be_continued_is_asked_again_whole_or_fails(gateway, upstream):
    thought = event({"id": "one", "choices": [{"index": 0, "delta": {"reasoning": "so"}}]})
    cases = [
        ("generic", begins("a"), {}),
        ("ollama", begins("a"), {}),  # nothing shows that its template leaves the turn open
        ("vllm", begins("{"), {"response_format": {"type": "json_object"}}),
        ("vllm", begins("a"), {"guided_regex": "a+"}),
        ("vllm", stream(thought, chunk("one", "a"), end=close), {}),
    ]
    for model, script, members in cases:
        upstream.play(script, goes_on("different"))
        response = gateway.call(model=model, stream=True, **members)
        assert_broken(response, "upstream_broken")
        assert b"different" not in response.body
        assert len(upstream.requests[-1].json["messages"]) == 1


@pytest.mark.parametrize(
    ("prompt", "continues"),
    [("<a>One, two,\n", True), ("<a>One, two,\n<end><a>", False)],
    ids=["open", "closed"],
)
def test_ollama_continues_only_if_its_template_leaves_the_turn_open(
    gateway, upstream, prompt, continues
):
    def engine(request):
        if request.json.get("_debug_render_only"):
            return whole({"_debug_info": {"rendered_template": prompt}})
        if len(request.json["messages"]) > 1:
            return goes_on(" b")
        pieces = [chunk("one", "a", system_fingerprint="fp_ollama")]
        return stream(*pieces, lambda _: wait_for(is_checked, "the check"), end=close)

    def is_checked():
        return any(b"_debug" in r.body and r.finished.is_set() for r in upstream.requests)

    upstream.play(engine)
    gateway.call(model="ollama", stream=True)
    response = gateway.call(model="ollama", stream=True)
    if continues:
        assert text_of(response) == "a b"
    else:
        assert_broken(response, "upstream_broken")
        assert all(len(r.json["messages"]) == 1 or b"_debug" in r.body for r in upstream.requests)


def test_a_whole_call_is_streamed_where_that_loses_nothing(gateway, upstream):
    response = gateway.call(model="vllm")
    assert upstream.requests[-1].json["stream"] is True
    want = answer("chat").body
    assert response.json["usage"] == want["usage"]
    assert_has(response.json["choices"][0]["message"], **want["choices"][0]["message"])
    assert_has(gateway.trace(response), ttft_ms=None, tpot_ms=None, stream=False)

    upstream.play(whole(want))  # an engine that sends no stream all the same
    assert gateway.call(model="vllm").json == want

    upstream.play(healthy)
    tools = [{"type": "function", "function": {"name": "weather"}}]
    for model, members in [("generic", {}), ("vllm", {"tools": tools}), ("vllm", {"n": 2})]:
        assert gateway.call(model=model, **members).status == 200
        assert "stream" not in upstream.requests[-1].json


def test_engines_that_have_priorities_get_them(gateway, upstream):
    def sent(model, workflow, **members):
        response = gateway.call(model=model, headers={"x-pacer-workflow": workflow}, **members)
        assert response.status == 200, response
        return upstream.requests[-1].json.get("priority")

    assert [sent("vllm", "default"), sent("vllm", "bulk")] == [None, 100]
    assert [sent("vllm", "bulk", priority=own) for own in (-5, "-5", 500)] == [100, 100, 500]
    assert [sent("sglang", "default"), sent("sglang", "bulk")] == [100, 0]
    assert [sent("sglang", "bulk", priority=own) for own in (999, -3)] == [0, -3]
    assert [sent("llamacpp", "bulk"), sent("generic", "bulk")] == [None, None]

    twice = b'{"model":"vllm","messages":[],"priority":500,"priority":-5}'
    assert sent("vllm", "bulk", body=twice) == 100

    refusals = {
        "vllm": (400, "Got priority 100 but Priority scheduling is not enabled."),
        "sglang": (503, "Using priority is disabled for this server."),
    }
    for model, (status, message) in refusals.items():
        upstream.play(whole(error_body("chat", "error", message), status), healthy)
        assert sent(model, "bulk") is None
        assert sent(model, "bulk") is None
