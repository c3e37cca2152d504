"""The exporters: JSON Lines, and OTLP as the official opentelemetry-proto package reads it."""

import fcntl
import json
import os
import signal
import threading
import time

import pytest
from harness.dialects import CANARY, INPUT_TOKENS, OUTPUT_TOKENS, SERVED_MODEL, healthy
from harness.failover import refuse
from harness.gateway import Gateway, one_model, run_pacer
from harness.prometheus import HOSTILE, Page, page_with
from harness.upstream import close, hang, until, whole
from harness.wire import wait_for
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

TRACE_ID, PARENT_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TAKEN = whole(b"")


@pytest.fixture
def collector(start_upstream):
    return start_upstream(TAKEN)


def otlp(collector, **more):
    return {"otlp": {"url": f"http://127.0.0.1:{collector.port}"} | more}


def plain(value):
    held = getattr(value, value.WhichOneof("value"))
    return [plain(each) for each in held.values] if value.HasField("array_value") else held


def attributes(owner):
    found = {pair.key: plain(pair.value) for pair in owner.attributes}
    assert len(found) == len(owner.attributes)
    return found


def spans_in(requests):
    spans = []
    for request in requests:
        assert CANARY.encode() not in request.body
        message = ExportTraceServiceRequest.FromString(request.body)
        size = message.ByteSize()
        message.DiscardUnknownFields()
        assert message.ByteSize() == size
        [resource] = message.resource_spans
        assert attributes(resource.resource)["service.name"] == "pacer"
        spans += resource.scope_spans[0].spans
    return spans


def calls_in(requests):
    """The calls' own spans, by request id."""
    calls = [span for span in spans_in(requests) if span.kind == Span.SPAN_KIND_SERVER]
    by_id = {attributes(span)["pacer.request_id"]: span for span in calls}
    assert len(by_id) == len(calls)
    return by_id


def ids_in(text):
    return [json.loads(line)["request_id"] for line in text.splitlines()]


def test_a_call_and_its_attempts_join_the_callers_trace(serve_two, upstream, collector):
    export = otlp(collector, headers={"x-team-key": "canary-key"})
    gateway = serve_two({"max_retries": 0}, {"kind": "openai"}, export=export)
    upstream.play(refuse(500))
    headers = {"traceparent": f"00-{TRACE_ID}-{PARENT_ID}-01", "x-pacer-tenant": HOSTILE[4]}
    before = time.time_ns()
    response = gateway.call(stream=True, headers=headers | {"x-pacer-elapsed-ms": 5000})
    trace, request = gateway.trace(response), collector.request()

    assert (request.method, request.target) == ("POST", "/v1/traces")
    assert request.headers["content-type"] == "application/x-protobuf"
    assert request.headers["x-team-key"] == "canary-key"
    call, failed, answered = spans = spans_in([request])
    assert [span.name for span in spans] == ["chat default", "chat real-a", "chat real-b"]
    assert {span.trace_id.hex() for span in spans} == {TRACE_ID}
    assert [span.parent_span_id for span in spans] == [
        bytes.fromhex(PARENT_ID),
        *[call.span_id] * 2,
    ]
    assert len({span.span_id for span in spans}) == 3
    assert [span.status.code for span in spans] == [0, Status.STATUS_CODE_ERROR, 0]
    times = [before - 10**6, call.start_time_unix_nano]
    for attempt in (failed, answered):
        assert attempt.kind == Span.SPAN_KIND_CLIENT
        times += [attempt.start_time_unix_nano, attempt.end_time_unix_nano]
    times += [call.end_time_unix_nano, time.time_ns()]
    assert times == sorted(times)
    lasted_ms = (call.end_time_unix_nano - call.start_time_unix_nano) / 1e6
    assert lasted_ms == pytest.approx(trace["total_ms"] - 5000)
    assert [event.name for event in call.events] == ["first_token"]
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "real-b",
        "gen_ai.response.model": SERVED_MODEL,
        "gen_ai.usage.input_tokens": INPUT_TOKENS,
        "gen_ai.usage.output_tokens": OUTPUT_TOKENS,
        "pacer.request_id": response.id,
        "pacer.tenant": HOSTILE[4],
        "pacer.degraded": ["failover"],
        "pacer.within_budget": True,
        "pacer.ttft_ms": trace["ttft_ms"],
        "pacer.stages.model_ms": trace["stages"]["model_ms"],
        "pacer.cost_usd": pytest.approx(trace["cost_usd"]),
    }
    assert {key: attributes(call).get(key) for key in expected} == expected
    expected = {"error.type": "server_error", "http.response.status_code": 500}
    assert attributes(failed).items() >= (expected | {"server.port": upstream.port}).items()
    assert attributes(answered)["pacer.attempt.reason"] == "failover"


def test_a_traceparent_decides_sampling_and_a_malformed_one_is_ignored(serve, upstream, collector):
    gateway = serve(export=otlp(collector, sample="50%"))

    def call(traceparent=None):
        return gateway.call(headers={"traceparent": traceparent}).id

    wanted = [call(f"00-{TRACE_ID}-{PARENT_ID}-{flags}") for flags in ["01", "03"] * 5]
    wanted.append(call(f"01-{TRACE_ID}-{PARENT_ID}-01-later"))
    unwanted = [call(f"00-{TRACE_ID}-{PARENT_ID}-{flags}") for flags in ["00", "02"] * 5]
    malformed = [
        f"00-{'0' * 32}-{PARENT_ID}-01",
        f"00-{TRACE_ID}-{'0' * 16}-01",
        f"ff-{TRACE_ID}-{PARENT_ID}-01",
        f"00-{TRACE_ID}-{PARENT_ID}-01-more",
        f"00-{TRACE_ID}-{PARENT_ID}",
        None,
    ]
    free = [call(text) for text in malformed * 16]
    gateway.stop()
    calls = calls_in(collector.requests)
    assert calls.keys() >= set(wanted) and not calls.keys() & set(unwanted)
    roots = [calls[each] for each in free if each in calls]
    assert 18 <= len(roots) <= 78  # six standard deviations
    assert len({span.trace_id for span in roots} - {bytes.fromhex(TRACE_ID)}) == len(roots)
    assert {span.parent_span_id for span in roots} == {b""}


def test_only_passing_failures_are_retried(serve, upstream, collector):
    partial = ExportTraceServiceResponse(partial_success={"rejected_spans": 1}).SerializeToString()
    collector.play(whole(partial), whole(b"", 503), [close], TAKEN, whole(b"", 400), TAKEN)
    gateway = serve(export={"otlp": {"url": f"{collector.url}/custom?a=b"}})
    gateway.call()
    gateway.wait_for_log("the collector rejected 1 spans")
    upstream.play([hang], healthy)
    kept = gateway.call(headers={"x-pacer-deadline-ms": 20}).id
    page_with(gateway, 2, "traces_written_total", to="otlp")
    assert len({request.body for request in collector.requests[1:]}) == 1
    assert calls_in(collector.requests[3:])[kept].status.message == "deadline_exceeded"
    gateway.call(headers={"x-pacer-deadline-ms": 20})
    page_with(gateway, 1, "traces_dropped_total", to="otlp")
    gateway.stop()
    assert [request.target for request in collector.requests] == ["/v1/custom?a=b"] * 5


def test_calls_pass_a_silent_collector_which_then_gets_them_all(serve, collector):
    awake = threading.Event()
    collector.play([until(awake), *TAKEN])
    gateway = serve(export=otlp(collector))
    ids = {gateway.call().id}
    collector.request()
    ids |= {gateway.call().id for _ in range(20)}
    assert Page(gateway).total("traces_written_total", to="otlp") == 0
    awake.set()
    gateway.stop()
    assert calls_in(r for r in collector.requests if not r.hung_up.is_set()).keys() == ids


def test_a_dead_collector_and_a_full_pipe_cannot_hold_up_a_stop(
    serve, collector, tmp_path, cleanup
):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    cleanup.callback(os.close, reader)
    fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, 4096)
    collector.play([hang])
    gateway = serve(export=otlp(collector) | {"jsonl": str(tmp_path / "pipe")})
    assert [gateway.call().status for _ in range(20)] == [200] * 20
    gateway.stop()
    written = ids_in(os.read(reader, 1 << 20).decode())
    assert "export.otlp: 20 traces were dropped" in gateway.log
    assert f"export.jsonl: {20 - len(written)} traces were dropped" in gateway.log
    assert len(gateway.traces()) == 20


def test_lines_equal_the_stored_traces_across_a_rotation(serve, tmp_path):
    file, old = tmp_path / "calls.jsonl", tmp_path / "calls.jsonl.1"
    file.write_text('{"cut short')
    gateway = serve(export={"jsonl": str(file)})
    gateway.call(stream=True, headers={"x-pacer-tenant": HOSTILE[2]})
    wait_for(lambda: file.read_text().count("\n") == 2, "a line")
    file.rename(old)
    gateway.process.send_signal(signal.SIGHUP)
    gateway.wait_for_log("reloaded")
    gateway.call()
    gateway.call(body=b"not json")
    gateway.stop()
    cut, *lines = old.read_text().splitlines() + file.read_text().splitlines()
    assert cut == '{"cut short' and len(ids_in(file.read_text())) == 2
    assert [json.loads(line) for line in lines] == gateway.traces()


@pytest.mark.threads
def test_a_reload_turns_exporters_on_and_off(start_gateway, upstream, collector, tmp_path):
    gateway = start_gateway(one_model(upstream), "--workers", "2")
    file = tmp_path / "calls.jsonl"

    def reload(word="reloaded", **more):
        start = len(gateway.log)
        gateway.reload(one_model(upstream, **more))
        gateway.wait_for_log(word, start)
        return {gateway.call().id for _ in range(4)}

    reload("refused.*export.jsonl: cannot open", export={"jsonl": str(tmp_path / "no/such")})
    exported = reload(export=otlp(collector) | {"jsonl": str(file)})
    reload()
    gateway.stop()
    assert set(ids_in(file.read_text())) == calls_in(collector.requests).keys() == exported


def test_traces_wait_out_a_full_disk(serve, upstream, tmp_path):
    gateway = serve(export={"jsonl": "/dev/full"})
    response = gateway.call()
    gateway.wait_for_log("export.jsonl: cannot write to /dev/full.*No space left")
    gateway.reload(one_model(upstream, export={"jsonl": str(tmp_path / "roomy")}))
    gateway.wait_for_log("going out again")
    assert ids_in((tmp_path / "roomy").read_text()) == [response.id]


def test_stdout_gets_lines_and_nothing_else(upstream, tmp_path, capfd):
    gateway = Gateway(tmp_path, one_model(upstream, export={"jsonl": "stdout"}))
    try:
        ids = [gateway.wait_until_listening().call().id for _ in range(3)]
    finally:
        gateway.finish()
    assert ids_in(capfd.readouterr().out) == ids


def test_a_file_that_cannot_be_opened_stops_the_start(upstream, tmp_path):
    config = one_model(upstream, listen="127.0.0.1:0", export={"jsonl": "no/such/file"})
    (tmp_path / "pacer.yaml").write_text(json.dumps(config))
    done = run_pacer("serve", cwd=tmp_path)
    assert done.returncode == 1 and "export.jsonl: cannot open" in done.stderr
