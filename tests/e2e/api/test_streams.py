"""Each stream in tests/fixtures/streams gives the same bytes and trace wherever it is split."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.checks import assert_broken, assert_has
from harness.gateway import ROOT
from harness.upstream import pause, stream

FIXTURES = ROOT / "tests/fixtures/streams"
WHOLE = {"status": "ok", "input_tokens": 10, "output_tokens": 5, "usage_estimated": False}
BROKEN = {"status": "error", "error_code": "upstream_broken", "usage_estimated": True, "chunks": 1}
# What the trace must say. A file's name starts with its route.
TRACES = {
    "chat_text": WHOLE | {"chunks": 2, "cached_tokens": 8},
    "chat_crlf": WHOLE | {"chunks": 2},
    "chat_bom_cr_ids": WHOLE | {"chunks": 1},
    "chat_azure": WHOLE | {"chunks": 1},
    "chat_reasoning": WHOLE | {"chunks": 3, "reasoning_tokens": 3},
    "chat_tools": WHOLE | {"chunks": 2},
    "chat_two_choices": WHOLE | {"chunks": 3},
    "chat_error": BROKEN,
    "chat_cut": BROKEN,
    "completions_text": WHOLE | {"chunks": 2},
    "responses_text": WHOLE | {"chunks": 1, "cached_tokens": 8},
    "responses_reasoning_tools": WHOLE | {"chunks": 2, "reasoning_tokens": 3},
    "responses_error": BROKEN,
    "messages_text": WHOLE | {"chunks": 1, "cached_tokens": 8, "cache_write_tokens": 1},
    "messages_thinking_tools": WHOLE,
    "messages_error": BROKEN | {"input_tokens": 10},
}
VARYING = ("request_id", "time", "in_flight", "queue_depth")


def steady(value):
    """Of a time, keeps only whether it was observed."""
    if isinstance(value, list):
        return [steady(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        name: each is not None if name.endswith("_ms") else steady(each)
        for name, each in value.items()
        if name not in VARYING
    }


def relayed(data):
    """Without a byte order mark, `id:` and `retry:` lines, and the chunk that holds only usage."""
    data = re.sub(rb"^\xef\xbb\xbf|(id|retry): \d+\r", b"", data)
    return re.sub(rb'data: [^\r\n]*"choices":\[\],"usage":[^\r\n]*(\n\n|\r\r)', b"", data)


@pytest.mark.parametrize("name", sorted(file.stem for file in FIXTURES.glob("*.sse")))
def test_every_split(serve, upstream, name):
    data, route = (FIXTURES / f"{name}.sse").read_bytes(), name.partition("_")[0]
    members = {"stream": True, "n": 2} if name == "chat_two_choices" else {"stream": True}

    def script(request):
        offset = int(request.json["offset"])
        first, second = stream(data[:offset], end=pause(0.02)), stream(data[offset:])[1:]
        return [*first, b"".join(second)] if offset else stream(data)

    upstream.play(script)
    gateway = serve(model={"price": {"input": 1, "output": 2}})
    with ThreadPoolExecutor(12) as pool:
        offsets = [f"{offset:05}" for offset in range(len(data))]
        responses = list(pool.map(lambda at: gateway.call(route, offset=at, **members), offsets))
    gateway.stop()

    first = responses[0]
    if TRACES[name]["status"] == "ok":
        assert first.body == relayed(data)
    else:
        assert_broken(first, "upstream_broken")
        assert data.startswith(first.body.partition(b"event: error")[0])
    traces = {trace["request_id"]: trace for trace in gateway.traces()}
    assert_has(traces[first.id], **TRACES[name], served_model="served-1", content_sent=True)
    for offset, response in enumerate(responses):
        body = response.body.replace(response.id.encode(), first.id.encode())
        assert (response.status, body, response.cut) == (200, first.body, False), offset
        assert steady(traces[response.id]) == steady(traces[first.id]), offset
