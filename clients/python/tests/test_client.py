"""Run by tests/e2e/api/test_clients.py, which installs the wheel and starts the gateway."""

import asyncio
import json
import os
import socket
import time
import urllib.request

import anthropic
import openai
import pytest
from pacer_client import AsyncPacer, Pacer, PacerError, context, on_status

URL, KEY, APPROVER = (os.environ[f"PACER_{name}"] for name in ("URL", "KEY", "APPROVER_KEY"))
HELLO = [{"role": "user", "content": "Hello"}]
REFUND = {"type": "function", "function": {"name": "refund", "parameters": {"type": "object"}}}

pacer = Pacer(URL, api_key=KEY, tenant="acme", memo_timeout=30)
chat = openai.OpenAI(base_url=f"{URL}/v1", api_key=KEY).chat.completions
messages = anthropic.Anthropic(base_url=URL, api_key=KEY).messages


def read(run):
    assert pacer.flush(30)
    headers = {"authorization": f"Bearer {KEY}", "x-pacer-tenant": "acme"}
    with urllib.request.urlopen(urllib.request.Request(URL + run.path, headers=headers)) as page:
        return json.load(page)


def test_a_feature_with_a_slow_tool():
    with pacer.run("feature", user="u1") as run:
        with run.call() as headers:
            chat.create(model="m", messages=HELLO, extra_headers=headers)
        with run.span("search", "tool") as span:
            span.cost_usd = 0.5
            time.sleep(0.8)
        with run.call() as headers:
            assert float(headers["x-pacer-elapsed-ms"]) >= 800
            with run.call() as beside:
                assert "x-pacer-elapsed-ms" not in beside
            messages.create(model="m", max_tokens=50, messages=HELLO, extra_headers=headers)
        run.mark_visible()
    pacer.feedback(True, run=run.id)
    seen = read(run)
    assert (seen["calls"], seen["success"], seen["user"]) == (2, True, "u1")
    assert seen["tool_ms"] >= 800 and seen["model_ms"] >= 200 and seen["cost_usd"] > 0.5
    assert seen["end_to_end_ms"] >= seen["first_visible_ms"] >= 1000
    assert pacer.dropped == 0


def test_an_exception_fails_the_span_and_the_run():
    run = pacer.run("other", id="a/b ?#%")
    with pytest.raises(KeyError), run, run.span("lookup", "tool"):
        raise KeyError
    seen = read(run)
    assert (seen["id"], seen["success"], seen["steps"][0]["status"]) == (run.id, False, "error")


def test_status_events_reach_a_listener_and_a_browser():
    with pacer.run("other") as run, urllib.request.urlopen(pacer.events_url(run)) as browser:
        run.status("검색 중")
        assert (
            json.loads(next(line for line in browser if line[:5] == b"data:")[5:])["message"]
            == "검색 중"
        )
        for create in (chat.create, messages.create):
            heard = []
            with run.call(status=True) as headers:
                call = {"model": "m", "max_tokens": 50, "messages": HELLO, "stream": True}
                assert list(on_status(create(**call, extra_headers=headers), heard.append))
            assert {"waiting", "done"} <= {event["stage"] for event in heard}


def test_context_items_are_packed():
    items = [{"id": "a", "text": "One", "priority": 2}, {"id": "b", "text": "Two"}]
    reply = chat.with_raw_response.create(model="other", messages=HELLO, extra_body=context(items))
    assert reply.headers["x-pacer-context-dropped"] == "b"


def test_a_memo_is_computed_once_for_each_user():
    mine, theirs = (pacer.run("other", user=user) for user in ("py-1", "py-2"))
    assert pacer.memo(mine, "a/b", lambda: None) is None
    pacer.flush(30)
    assert pacer.memo(mine, "a/b", lambda: "again") is None
    assert pacer.memo(theirs, "a/b", lambda: "theirs") == "theirs"
    assert pacer.memo(mine, "half an emoji: \ud83d", lambda: "computed") == "computed"


def test_a_batch():
    items = [{"custom_id": str(n), "body": {"messages": HELLO}} for n in range(5)]
    job, told = pacer.submit("other", items, parallel=2, idempotency_key="py"), []
    assert pacer.submit("other", items, parallel=2, idempotency_key="py").id == job.id
    assert job.wait(told.append, timeout=60)["state"] == "succeeded" and told[-1]["done"] == 5
    assert [(each["custom_id"], each["status"]) for each in job.results()] == [
        (str(n), 200) for n in range(5)
    ]
    with pytest.raises(PacerError) as refused:
        pacer.job(job.id, tenant="rival")
    assert (refused.value.status, refused.value.code) == (404, "not_found")
    long = pacer.submit("other", items * 100, parallel=1)
    with pytest.raises(PacerError, match="admin: true"):
        long.resume()
    assert long.cancel()["state"] == "cancelled"


def test_a_call_that_needs_approval_becomes_a_job():
    desk = Pacer(URL, api_key=APPROVER)
    with pytest.raises(openai.BadRequestError) as refused:
        chat.create(model="refund", messages=HELLO, tools=[REFUND])
    job = pacer.resubmit(refused.value)
    assert job.wait(timeout=60)["state"] == "awaiting_approval" and not list(job.results())
    desk.job(job.id).approve("fine")
    assert next(job.results())["body"]["choices"][0]["message"]["tool_calls"]

    with pytest.raises(anthropic.BadRequestError) as refused:
        messages.create(model="refund", max_tokens=50, messages=HELLO)
    job = pacer.resubmit(refused.value)
    job.wait(timeout=60)
    assert next(job.results())["body"]["type"] == "message"
    with pytest.raises(KeyError):
        pacer.resubmit(KeyError())


def test_with_asyncio():
    async def feature():
        pacer = AsyncPacer(URL, api_key=KEY, tenant="acme")
        chat, heard = openai.AsyncOpenAI(base_url=f"{URL}/v1", api_key=KEY).chat.completions, []
        with pacer.run("other", user="py-3") as run:
            assert "/events?" in await pacer.events_url(run)
            assert await pacer.memo(run, "k", lambda: asyncio.sleep(0, [1])) == [1]
            with run.call(status=True) as headers:
                stream = await chat.create(
                    model="m", messages=HELLO, stream=True, extra_headers=headers
                )
                assert [chunk async for chunk in on_status(stream, heard.append)]
            with (
                pytest.raises(openai.BadRequestError) as refused,
                run.call(workflow="refund") as headers,
            ):
                await chat.create(model="m", messages=HELLO, tools=[REFUND], extra_headers=headers)
            job = await pacer.resubmit(refused.value)
            await job.wait(timeout=60)
            await (await AsyncPacer(URL, api_key=APPROVER).job(job.id)).reject("no")
            assert [result["status"] async for result in job.results()] == [403]
        assert await pacer.flush(30) and heard[-1]["stage"] == "done"
        return run

    assert read(asyncio.run(feature()))["calls"] == 2


def test_a_silent_gateway_neither_fails_nor_holds_the_application():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        lost = Pacer(f"http://127.0.0.1:{silent.getsockname()[1]}")
        with lost.run("other") as run:
            for _ in range(1100):  # each would take 2 s if it were waited for
                with run.span("step") as span:
                    span.cost_usd = 0
            assert lost.memo(run, "k", lambda: {"a set", "is not JSON"})
        assert lost.dropped > 50 and not lost.flush(0)
    assert lost.flush(60) and lost.dropped == 1102
