"""pacer's time to first token against the client's, which runs from just before the request is
written to the first content that the client has parsed."""

import http.client
import json
from contextlib import closing
from statistics import median
from time import perf_counter
from typing import NamedTuple

import openai
import pytest
from sdk_calls import openai_client, request_id, user_turn

CALLS = 21
TOLERANCE_MS = 5


class Call(NamedTuple):
    id: str
    ttft_s: float


def requests():
    for number in range(1 + CALLS):
        question = user_turn(f"What comes after {number}?")
        yield {"model": "answer", "messages": question, "max_tokens": 3, "stream": True}


def has_content(line):
    return line.startswith(b"data: {") and json.loads(line[6:])["choices"][0]["delta"].get(
        "content"
    )


def raw_client(pacer):
    with closing(http.client.HTTPConnection("127.0.0.1", pacer.port, timeout=60)) as connection:
        for request in requests():
            body = json.dumps(request).encode()
            written = perf_counter()
            connection.request(
                "POST", "/v1/chat/completions", body, {"content-type": "application/json"}
            )
            reply = connection.getresponse()
            assert reply.status == 200, reply.read()
            arrivals = [perf_counter() for line in reply if has_content(line)]
            yield Call(request_id(reply), arrivals[0] - written)


def openai_sdk(pacer):
    writes = []

    def note_write(event, _):
        if event.endswith("send_request_headers.started"):
            writes.append(perf_counter())

    hooks = {"request": [lambda request: request.extensions.update(trace=note_write)]}
    with openai_client(pacer.url, http_client=openai.DefaultHttpxClient(event_hooks=hooks)) as sdk:
        for request in requests():
            stream = sdk.chat.completions.create(**request)
            arrivals = [perf_counter() for chunk in stream if chunk.choices[0].delta.content]
            yield Call(request_id(stream.response), arrivals[0] - writes.pop())


@pytest.mark.parametrize("client", [raw_client, openai_sdk])
def test_ttft_agrees_with_the_clients(pacer, client):
    _warm_up, *calls = client(pacer)
    theirs = [call.ttft_s * 1000 for call in calls]
    ours = [pacer.trace(call)["ttft_ms"] for call in calls]
    gaps = [abs(a - b) for a, b in zip(theirs, ours, strict=True)]
    print(
        f"\nTTFT over {len(calls)} calls, {client.__name__}: median {median(theirs):.2f} ms at the "
        f"client and {median(ours):.2f} ms in pacer; they differ by {median(gaps):.2f} ms at the "
        f"median and {max(gaps):.2f} ms at most"
    )
    assert median(gaps) <= TOLERANCE_MS
