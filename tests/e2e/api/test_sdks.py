"""The official openai and anthropic SDKs, in Python and Node, with nothing changed but the URL."""

import pytest
from harness.dialects import (
    ANSWER,
    CALLER_KEY,
    TOOL_PIECES,
    answer,
    error_body,
    error_event,
    route_of,
)
from harness.upstream import hang, stream, whole
from sdk.drivers import in_node, in_python

# The Python SDK warns of the Completions route itself.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:sdk.calls")

WHOLE_CALLS = [(route, "whole") for route in ("chat", "completions", "responses", "messages")]
STREAMS = [("completions", "stream")]
STREAMS += [
    (route, mode) for route in ("chat", "responses", "messages") for mode in ("stream", "helper")
]
ALL_CALLS = [*WHOLE_CALLS, *STREAMS, ("embeddings", "whole")]


@pytest.fixture(params=[in_python, in_node], ids=["python", "node"])
def outcomes(request, serve):
    """Makes each (route, mode) call in the workflow "support", which the SDK gives as its model."""

    def make(calls, budget=None, tools=False):
        gateway = serve(workflows={"support": {"models": ["m"]} | (budget or {})})
        arguments = [[*call, "support", tools] for call in calls]
        results = request.param(gateway.url, CALLER_KEY, arguments)
        gateway.stop()
        assert len(gateway.traces()) == len(calls), "an SDK retried"
        return dict(zip(calls, results, strict=True))

    return make


def saying(calls, text, **endings):
    return {call: {"text": text, "ending": endings[call[0]]} for call in calls}


def unfinished(*last):
    def script(request):
        reply = answer(route_of(request))
        return stream(*reply.opening, *reply.content, *[step(route_of(request)) for step in last])

    return script


def test_answers(outcomes):
    calls = WHOLE_CALLS + STREAMS
    wanted = saying(
        calls, ANSWER, chat="stop", completions="stop", responses="completed", messages="end_turn"
    )
    wanted["embeddings", "whole"] = {"text": "[0.5,-0.25]", "ending": None}
    assert outcomes(ALL_CALLS, {"max_output_tokens": 100, "instructions": "Be brief."}) == wanted


def test_tool_calls(outcomes):
    calls = [call for call in WHOLE_CALLS + STREAMS if call[0] != "completions"]
    wanted = saying(
        calls, "".join(TOOL_PIECES), chat="tool_calls", responses="completed", messages="tool_use"
    )
    assert outcomes(calls, tools=True) == wanted


def test_truncation(outcomes, upstream):
    upstream.play(unfinished(lambda route: hang))
    wanted = saying(
        STREAMS,
        ANSWER,
        chat="length",
        completions="length",
        responses="incomplete",
        messages="max_tokens",
    )
    assert outcomes(STREAMS, {"max_total_ms": 3000, "on_deadline": "truncate"}) == wanted


@pytest.mark.parametrize("script", [unfinished(), unfinished(error_event)], ids=["cut", "error"])
def test_a_broken_stream_raises(outcomes, upstream, script):
    upstream.play(script)
    assert outcomes(STREAMS) == dict.fromkeys(STREAMS, {"status": 200, "error": "upstream_broken"})


def test_pacers_own_error_raises_and_is_not_retried(outcomes, upstream):
    upstream.play([hang])
    wanted = dict.fromkeys(ALL_CALLS, {"status": 504, "error": "deadline_exceeded"})
    assert outcomes(ALL_CALLS, {"max_total_ms": 200}) == wanted


def test_an_upstreams_error_raises(outcomes, upstream):
    upstream.play(lambda request: whole(error_body(route_of(request)), 400))
    wanted = dict.fromkeys(ALL_CALLS, {"status": 400, "error": "invalid_request_error"})
    assert outcomes(ALL_CALLS) == wanted
