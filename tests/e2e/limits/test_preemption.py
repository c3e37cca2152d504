"""What becomes of a background call whose place is taken back.

The engine has two slots. A bulk call holds one, and two chat calls that get no first token make the
scheduler want it.
"""

import contextlib
import threading

import pytest
from harness.checks import assert_has
from harness.dialects import error_body, event, healthy
from harness.engine_replies import USAGE, chunk, chunks_of, counts, goes_on, text_of
from harness.failover import after, story
from harness.gateway import one_model
from harness.jobs import items, submit
from harness.ledger import rows
from harness.prometheus import page_with
from harness.upstream import Upstream, hang, stream, until, whole
from harness.wire import wait_for

BULK = {"x-pacer-workflow": "bulk", "x-pacer-tenant": "acme"}
BEGUN = [
    chunk("one", text, timings={"cache_n": 0, "prompt_n": 10, "predicted_n": count})
    for text, count in (("Once", 1), (" upon", 2))
]


class Engine(Upstream):
    """A llama.cpp without --metrics. Its scripts are for bulk calls; chat waits for `lets_chat`."""

    def __init__(self):
        self.lets_chat, self.asked, self.chats = threading.Event(), set(), Upstream(healthy)
        super().__init__(healthy)

    def _answer(self, request):
        pages = {
            "/metrics": whole({}, 501),
            "/props": whole({"total_slots": 2, "default_generation_settings": {"n_ctx": 65536}}),
            "/apply-template": whole({"prompt": "<a>One, two,\n"}),
        }
        if request.target in pages:
            request.socket.sendall(*pages[request.target])
            self.asked.add(request.target)
        elif request.json.get("user") == "chat":
            self.chats._answer(request)
        else:
            super()._answer(request)


@pytest.fixture
def engine(cleanup):
    server = Engine()
    server.chats.play(after(until(server.lets_chat)))
    cleanup.callback(server.chats.stop)
    cleanup.callback(server.stop)
    return server


@pytest.fixture
def serve_engine(start_gateway, engine):
    def start(**bulk):
        price = {"price": {"input": 1000, "output": 2000}}
        config = one_model(engine, {"max_ttft_ms": 50}, {"kind": "llamacpp"}, price)
        config["workflows"]["plain"] = {"class": "background"}
        config["workflows"]["bulk"] = {"class": "background", "max_retries": 0} | bulk
        gateway = start_gateway(config)

        def has_checked_template():
            assert gateway.call(headers={"x-pacer-workflow": "plain"}).status == 200
            return "/apply-template" in engine.asked

        wait_for(has_checked_template, "the check of the template", every=0.1)
        return gateway

    return start


@contextlib.contextmanager
def chat_waiting(gateway, engine):
    engine.lets_chat.clear()
    count = len(engine.chats.requests)
    calls = [gateway.send(stream=True, user="chat") for _ in range(2)]
    engine.chats.request(count + 1)
    yield
    engine.lets_chat.set()
    assert [each.response().read().status for each in calls] == [200, 200]


def preempted(gateway, engine, first, *later, **members):
    """Makes a bulk call that is preempted once `first` has been sent. Returns its response."""
    sent, count = threading.Event(), len(engine.requests)
    engine.play(stream(*first, lambda _: sent.set(), hang), *later)
    call = gateway.send(headers=BULK, **members)
    wait_for(sent.is_set, "the start of the answer")
    with chat_waiting(gateway, engine):
        wait_for(engine.requests[count].hung_up.is_set, "the preemption")
    return call.response().read()


def test_an_answer_goes_on_and_the_lost_work_is_the_operators(serve_engine, engine):
    gateway = serve_engine()
    rest = goes_on(" a", " time", finish="length")
    streamed = preempted(gateway, engine, BEGUN, rest, stream=True, max_tokens=4, **USAGE)
    assert text_of(streamed) == "Once upon a time"
    assert {each["id"] for each in chunks_of(streamed)} == {"one"}
    assert chunks_of(streamed)[-1]["usage"] == counts(10, 4)
    assert engine.requests[-1].json["messages"][-1]["content"] == "Once upon"
    assert engine.requests[-1].json["max_tokens"] == 2

    held = preempted(gateway, engine, BEGUN, rest, max_tokens=4)
    assert_has(held.json, id="one", usage=counts(10, 4))
    assert_has(held.json["choices"][0], finish_reason="length")
    assert_has(held.json["choices"][0]["message"], role="assistant", content="Once upon a time")

    count = len(engine.requests)
    engine.play(stream(*BEGUN, hang), rest)
    job = submit(gateway, items(1), {"x-pacer-workflow": "bulk"})
    item = engine.request(count)
    wait_for(lambda: len(item.sent_at) > len(BEGUN), "the start of the item's answer")
    with chat_waiting(gateway, engine):
        wait_for(item.hung_up.is_set, "the preemption")
    assert_has(job.ended(), state="succeeded", failed=0)
    assert job.results()[0]["body"]["choices"][0]["message"]["content"] == "Once upon a time"

    for response in (streamed, held):
        trace = gateway.trace(response)
        assert story(trace) == ["m first preempted", "m continue ok"]
        assert_has(trace, preemptions=1, wasted_input_tokens=12, wasted_output_tokens=0)
        assert_has(trace, input_tokens=10, output_tokens=4, within_budget=True)
        assert [trace["cost_usd"], trace["wasted_usd"]] == pytest.approx([0.030, 0.012])
    page = page_with(gateway, 3, "preemptions_total")
    assert page.total("wasted_input_tokens_total") == 36
    assert page.total("calls_retried_total") == 0
    gateway.stop()
    ledger = rows(gateway.source)
    assert_has(ledger["acme"], calls=2, input_tokens=20, output_tokens=8)
    assert ledger["acme"]["cost_usd"] == pytest.approx(0.036)
    assert ledger[None]["cost_usd"] == pytest.approx(0.036)


def test_what_cannot_go_on_starts_again_unless_its_client_has_seen_it(serve_engine, engine):
    gateway = serve_engine()
    anew, schema = goes_on("{", "}", given=10), {"response_format": {"type": "json_object"}}
    response = preempted(gateway, engine, BEGUN, anew, **schema)
    assert response.json["choices"][0]["message"]["content"] == "{}"
    trace = gateway.trace(response)
    assert story(trace) == ["m first preempted", "m restart ok"]
    assert_has(trace, wasted_input_tokens=10, output_tokens=2)
    assert trace["wasted_output_tokens"] >= 2  # an estimate

    refusal = whole(error_body("chat", message="Prefill is not supported"), 400)
    response = preempted(gateway, engine, BEGUN, refusal, anew)
    assert response.json["choices"][0]["message"]["content"] == "{}"

    thought = event({"id": "one", "choices": [{"index": 0, "delta": {"reasoning": "Hm"}}]})
    may_end = threading.Event()
    engine.play([*stream(thought, until(may_end))[:-1], *goes_on("done")[1:]])
    response = gateway.send(headers=BULK, stream=True).response()
    response.read_until(b"Hm")
    with chat_waiting(gateway, engine):
        assert not engine.requests[-1].hung_up.wait(0.3)
    may_end.set()
    assert text_of(response.read()) == "done"


def test_a_waiting_stream_keeps_its_deadline(serve_engine, engine):
    gateway = serve_engine(max_total_ms=4000, on_deadline="truncate")
    engine.play(stream(*BEGUN, hang), [hang])
    response = gateway.send(headers=BULK, stream=True).response()
    response.read_until(b"upon")
    with chat_waiting(gateway, engine):
        assert text_of(response.read()) == "Once upon"
    assert chunks_of(response)[-1]["choices"][0]["finish_reason"] == "length"
    assert_has(gateway.trace(response), status="truncated", output_tokens=2)


def test_a_client_that_leaves_while_it_waits_pays_for_what_it_got(serve_engine, engine):
    gateway = serve_engine()
    engine.play(stream(*BEGUN, hang), [hang])
    response = gateway.send(headers=BULK, stream=True).response()
    response.read_until(b"upon")
    bulk = engine.requests[-1]
    with chat_waiting(gateway, engine):
        wait_for(bulk.hung_up.is_set, "the preemption")
        response.connection.close()
        trace = gateway.trace(response)
    assert_has(trace, status="cancelled", preemptions=1, output_tokens=2)
    gateway.stop()
    assert_has(rows(gateway.source)["acme"], input_tokens=10, output_tokens=2)


def test_an_answer_that_is_held_for_accept_is_judged_whole(serve_engine, engine):
    gateway = serve_engine(accept={"json": True})
    response = preempted(gateway, engine, [chunk("one", '{"a"')], goes_on(":", "1}"), stream=True)
    assert text_of(response) == '{"a":1}'
    assert story(gateway.trace(response)) == ["m first preempted", "m continue ok"]
