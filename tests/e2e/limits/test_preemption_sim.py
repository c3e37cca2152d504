"""Chat takes a simulated engine back from other work, whose answers must stay as they were."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from harness.checks import assert_has
from harness.engine_replies import USAGE, chunks_of, text_of
from harness.gateway import one_model
from harness.prometheus import Page
from harness.wire import wait_for
from test_sim import start_sim  # noqa: F401

LENGTH = 100
OTHER_WORK = {
    "bulk": (2, {"x-pacer-workflow": "bulk"}),
    "flood": (8, {"x-pacer-tenant": "flood"}),
}


def answer_of(response, streams):
    assert response.status == 200, response
    if not streams:
        return response.json["choices"][0]["message"]["content"], response.json["usage"]
    assert len({each["id"] for each in chunks_of(response)}) == 1
    return text_of(response), chunks_of(response)[-1]["usage"]


@pytest.mark.parametrize("work", OTHER_WORK)
def test_preempted_answers_equal_direct_ones(start_sim, start_gateway, work):  # noqa: F811
    sim = start_sim("--max-batch", 2, "--output-tokens", 10 * LENGTH, "--prefix-cache-tokens", 0)
    engine = SimpleNamespace(url=f"http://127.0.0.1:{sim.port}/v1")
    config = one_model(engine, {"max_ttft_ms": 300}, {"kind": "vllm"})
    config["workflows"]["bulk"] = {"class": "background"}
    gateway = start_gateway(config)
    count, headers = OTHER_WORK[work]
    text, usage = answer_of(sim.call(model="real-m", max_tokens=LENGTH), False)

    def ask(streams):
        members = {"stream": True} | USAGE if streams else {}
        got = answer_of(gateway.call(headers=headers, max_tokens=LENGTH, **members), streams)
        assert got[0] == text
        assert_has(got[1], prompt_tokens=usage["prompt_tokens"], completion_tokens=LENGTH)

    def chat(user):
        assert gateway.call(stream=True, max_tokens=40, user=user).status == 200

    def has_preempted(streams):
        before = Page(gateway).total("preemptions_total") or 0
        with ThreadPoolExecutor(count + 2) as pool:
            others = [pool.submit(ask, streams) for _ in range(count)]
            while not all(each.done() for each in others):
                time.sleep(0.1)  # for them to get some way
                if sim.stats["cancelled"] == cancelled:
                    list(pool.map(chat, ["ann", "bob"]))
            assert [each.result() for each in others] == [None] * count
        return (Page(gateway).total("preemptions_total") or 0) > before

    for streams in (True, False):
        cancelled = sim.stats["cancelled"]
        wait_for(lambda streams=streams: has_preempted(streams), "a preemption")
    assert Page(gateway).total("attempt_reasons_total", reason="continue") > 0


def test_a_flood_that_cannot_be_streamed_gives_way(start_sim, start_gateway):  # noqa: F811
    """The engine tells nothing of its slots, and no answer of the flood would ever end."""
    sim = start_sim("--max-batch", 2, "--output-tokens", 20000, "--prefix-cache-tokens", 0)
    engine = SimpleNamespace(url=f"http://127.0.0.1:{sim.port}/v1")
    upstream = {"kind": "vllm", "metrics_url": "off"}
    gateway = start_gateway(one_model(engine, {"max_ttft_ms": 300}, upstream))
    tool = {"type": "function", "function": {"name": "note", "parameters": {"type": "object"}}}
    body = {"max_tokens": 20000, "tools": [tool], "tool_choice": "none"}
    flood = [gateway.send(headers={"x-pacer-tenant": "flood"}, **body) for _ in range(8)]
    wait_for(lambda: sim.stats["requests"] == len(flood), "the flood to reach the engine")

    assert gateway.call(stream=True, max_tokens=5).status == 200

    assert sim.stats["cancelled"] > 6
    for each in flood:
        each.close()
