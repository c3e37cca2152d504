"""An app's OpenTelemetry spans become steps of its runs, and runs go out as spans."""

import gzip
import json
import os
import subprocess
import time
from pathlib import Path

import pytest
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from harness.agents import Agent, looping
from harness.dialects import ANSWER, answer, healthy
from harness.gateway import ROOT, Gateway, one_model
from harness.manual import fill, text_of
from harness.runs import CALL_USD, PRICED, TOOLS, Run, on_one_model, read_data, row_once
from harness.spans import PATH, PROTOBUF, Trace, export_request, post, send
from harness.upstream import Upstream, whole
from harness.wire import wait_for
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from pytest import approx

WORKFLOWS = {name: {} for name in ("plain", "other", "late")} | {
    "agent": {"run": {"target_ms": 600000}},
    "limited": {"run": {"max_calls": 20, "max_tool_failures": 2}},
}
KEYS = [
    {"name": "backend", "key": "canary-backend-key", "admin": True},
    {"name": "acme", "key": "canary-key-of-acme", "tenant": "acme"},
    {"name": "flood", "key": "canary-key-of-flood", "tenant": "flood"},
    {"name": "beta", "key": "canary-key-of-beta", "tenant": "beta"},
    {"name": "narrow", "key": "canary-narrow-key", "workflows": ["other"]},
]
BACKEND, ACME, FLOOD, BETA, NARROW = ({"x-api-key": key["key"]} for key in KEYS)


def config_for(upstream, **top_level):
    workflows = on_one_model(WORKFLOWS)
    return one_model(upstream, model=PRICED, workflows=workflows, **top_level)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    server = Upstream(healthy)
    config = config_for(server, limits={"body": "1MiB"})
    node = Gateway(tmp_path_factory.mktemp("otlp"), config)
    yield node.wait_until_listening(), server
    node.finish()
    server.stop()


@pytest.fixture
def model(shared):
    shared[1].play(healthy)
    return shared[1]


@pytest.fixture
def gateway(shared, model):
    return shared[0]


def traced_run(gateway, trace, workflow="plain", headers=None):
    run = Run(gateway, workflow)
    run.headers |= trace.header | (headers or {})
    return run


def work_in(run):
    return [(step["kind"], step["name"]) for step in run["steps"] if step["kind"] != "model"]


def stored(gateway, name):
    done = read_data(gateway, "trace", name, "--format", "json")
    return [json.loads(line) for line in done.stdout.splitlines()]


def runs_in(gateway, name):
    return [(run["id"], work_in(run)) for run in stored(gateway, name) if "steps" in run]


def await_stored(gateway, name, work, calls=None):
    def probe():
        runs = [run for run in stored(gateway, name) if "steps" in run]
        return [r for r in runs if work_in(r) == work and calls in (None, r["calls"])]

    return wait_for(probe, f"{work} in the run {name}", every=0.6)[0]


TOOL, SEARCH = ("tool", "lookup"), ("retrieval", "retrieval")
CONVENTIONS = [
    ("x", {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "lookup"}, TOOL),
    ("execute_tool lookup", {"gen_ai.operation.name": "execute_tool"}, TOOL),
    ("running tool", {"gen_ai.tool.name": 'Read "é"'}, ("tool", 'Read "é"')),
    ("retrieval of canary", {"gen_ai.operation.name": "retrieval"}, SEARCH),
    (
        "retrieval",
        {"gen_ai.operation.name": "retrieval", "gen_ai.data_source.id": "docs"},
        ("retrieval", "docs"),
    ),
    ("x", {"openinference.span.kind": "TOOL", "tool.name": "lookup"}, TOOL),
    ("lookup", {"openinference.span.kind": "TOOL", "input.value": "canary"}, TOOL),
    ("Index.find", {"openinference.span.kind": "RETRIEVER"}, ("retrieval", "Index.find")),
    ("check", {"openinference.span.kind": "GUARDRAIL"}, ("validation", "check")),
    ("x.tool", {"traceloop.span.kind": "tool", "traceloop.entity.name": "lookup"}, TOOL),
    ("chroma.query", {"db.system": "chroma"}, ("retrieval", "chroma.query")),
    ("ai.toolCall", {"ai.toolCall.name": "lookup", "ai.toolCall.args": "canary"}, TOOL),
    ("lookup", {"langsmith.span.kind": "tool"}, TOOL),
    ("x", {"gen_ai.tool.name": "canary\n"}, ("tool", "x")),
    ("execute_tool lookup", {}, TOOL),
    ("retrieval of canary", {}, SEARCH),
    ("find the canary", {"gen_ai.data_source.id": "docs"}, ("retrieval", "docs")),
    ("agent", {"gen_ai.operation.name": "invoke_agent", "gen_ai.data_source.id": "docs"}, None),
    ("retrieval", {"gen_ai.tool.name": "lookup"}, TOOL),
    ("chroma.add", {"db.system": "chroma"}, None),
    ("query", {"db.system": "postgresql"}, None),
    ("chat m", {"gen_ai.operation.name": "chat", "gen_ai.tool.name": "offered"}, None),
    ("chain", {"openinference.span.kind": "CHAIN"}, None),
    ("POST", {}, None),
]


@pytest.mark.parametrize("form", ["protobuf", "protobuf gzip", "json", "json gzip", "mapped"])
def test_each_convention_in_each_encoding(gateway, form):
    trace = Trace()
    run = traced_run(gateway, trace)
    assert run.call().status == 200
    spans = [
        trace.span(name, attributes, ms=100 - i, failed=i == 1)
        for i, (name, attributes, _) in enumerate(CONVENTIONS)
    ]
    send(gateway, *spans, form=form)
    shown = run.get()
    assert work_in(shown) == [step for _, _, step in CONVENTIONS if step]
    first, second, *_ = (step for step in shown["steps"] if step["kind"] == "tool")
    assert (first["duration_ms"], first["status"], second["status"]) == (100, "ok", "error")


def test_spans_come_early_late_twice_and_nested(gateway):
    trace = Trace()
    run = traced_run(gateway, trace, "late")
    early = trace.span("search", {"gen_ai.operation.name": "retrieval"}, 30)
    send(gateway, early)
    assert run.call().status == 200
    inner, outer = trace.tool("lookup", 1), trace.tool("lookup", 20)
    inner.parent_span_id = outer.span_id
    assert run.call().status == 200
    run.finish()
    finished = time.monotonic()
    await_stored(gateway, run.id, [("retrieval", "search")])
    time.sleep(max(finished + 2.5 - time.monotonic(), 0))  # past what the spans of its API get
    for batch in ([inner], [outer, outer], [early, inner, outer]):
        send(gateway, *batch)
    work = [("retrieval", "search"), TOOL]
    wait_for(lambda: sorted(work_in(run.get())) == work, "both steps")
    await_stored(gateway, run.id, work)
    row = row_once(gateway, "feature", "late", runs=1)
    assert (row["tool_ms"]["mean"], row["retrieval_ms"]["mean"]) == approx((20, 30), rel=0.02)


def test_a_span_takes_the_place_of_inferred_time_and_counts_for_the_budget(gateway, model):
    model.play(looping())
    trace, agent = Trace(), Agent("limited", tools=("weather", "clock"))
    agent.headers |= trace.header
    [name] = agent.steps(gateway, 1)
    first = trace.tool("weather", 0, failed=True)
    inner = trace.tool("weather", 0, failed=True, parent_span_id=first.span_id)
    assert agent.steps(gateway, 1) == [name]
    run = Run(gateway, name=name)
    assert run.get()["tool_ms_inferred"] and work_in(run.get()) == [("tool", "weather")]
    send(gateway, inner, first, first)
    assert not run.get()["tool_ms_inferred"] and work_in(run.get()) == [("tool", "weather")]
    assert run.get()["withdrawn_tools"] == []
    send(gateway, trace.tool("weather", 0, failed=True))
    agent.steps(gateway, 1)
    assert [tool["function"]["name"] for tool in model.requests[-1].json["tools"]] == ["clock"]


def test_each_run_of_a_trace_gets_its_own_spans(gateway):
    trace = Trace()
    runs, spans = [traced_run(gateway, trace) for _ in range(2)], []
    for run, name in zip(runs, "ab", strict=True):
        assert run.call().status == 200
        spans.append(trace.tool(name, 0))
    assert {runs[1].call().status for _ in range(20)} == {200}  # as many as a list has
    await_stored(gateway, runs[1].id, [], calls=21)
    send(gateway, *spans)
    wanted = [(run.id, [("tool", name)]) for run, name in zip(runs, "ab", strict=True)]
    assert [(run.id, work_in(run.get())) for run in runs] == wanted
    wait_for(lambda: runs_in(gateway, trace.id.upper()) == wanted, "both runs", every=0.5)


def test_calls_with_only_a_traceparent_become_a_run_once_a_span_comes(start_gateway, upstream):
    gateway, trace = start_gateway(config_for(upstream)), Trace()
    first = gateway.call(model="agent", headers=trace.header)
    assert gateway.trace(first)["run"] is None and "x-pacer-run" not in first.headers
    assert [call["request_id"] for call in stored(gateway, trace.id)] == [first.id]
    send(gateway, trace.tool("lookup", 0))
    await_stored(gateway, trace.id, [TOOL], calls=1)
    gateway.restart()
    last = gateway.call(model="agent", headers=trace.header)
    run = await_stored(gateway, trace.header["traceparent"], [TOOL], calls=2)
    assert (run["id"], run["workflow"], run["target_ms"]) == (trace.id, "agent", 600000)
    assert run["cost_usd"] == approx(2 * CALL_USD) and gateway.trace(last)["run"] == trace.id
    assert Run(gateway, name=trace.id).get()["calls"] == 2
    row_once(gateway, "feature", "agent", runs=1, calls=2)
    row_once(gateway, "model", "agent", calls=2, cost_per_success=approx(2 * CALL_USD))

    named = traced_run(gateway, trace)
    assert named.call().status == 200
    gateway.stop()
    assert runs_in(gateway, trace.id) == [(trace.id, [TOOL]), (named.id, [])]
    assert len(read_data(gateway, "trace", trace.id, "--format", "csv").stdout.splitlines()) == 4


def test_a_sender_is_kept_to_its_tenant_workflows_and_pace(start_gateway, upstream):
    with_keys, trace = start_gateway(config_for(upstream, keys=KEYS)), Trace()
    ours, theirs = (traced_run(with_keys, trace, headers=key) for key in (BACKEND, ACME))
    assert ours.call().status == theirs.call().status == 200
    claim = {"pacer.tenant": "acme"}
    send(with_keys, trace.tool("stranger"), headers=BETA)
    send(with_keys, trace.tool("barred"), headers=NARROW)
    assert post(with_keys, [trace.tool("x")], BETA | {"x-pacer-tenant": "acme"}).status == 403
    assert post(with_keys, [trace.tool("x")]).status == 401
    refused = post(with_keys, [trace.tool("x", more=claim)], BETA, "json").json["partialSuccess"]
    assert refused["rejectedSpans"] == "1" and "another tenant" in refused["errorMessage"]
    send(with_keys, trace.tool("a", 0), headers=ACME)
    send(with_keys, trace.tool("b", 0), headers=BACKEND | {"x-pacer-tenant": "acme"})
    send(with_keys, trace.tool("c", 0), headers=BACKEND, resource=claim)
    send(with_keys, trace.tool("own", 0), headers=BACKEND)
    for run, names in [(theirs, "abc"), (ours, ["own"])]:
        await_stored(with_keys, run.id, [("tool", name) for name in names])
        assert work_in(run.get()) == [("tool", name) for name in names]

    spans = [Trace().tool("x")] * 1001
    reply = ExportTraceServiceResponse.FromString(bytes(post(with_keys, spans, FLOOD).body))
    assert reply.partial_success.rejected_spans == 1

    def refusal():  # a bad list uses up the pace as well, and costs the store nothing
        with_keys.request("POST", "/pacer/runs/r/spans", [0] * 1000, FLOOD)
        response = post(with_keys, spans[:1000], FLOOD)
        return response.status != 200 and response

    refused = wait_for(refusal, "a refusal")
    assert refused.status == 429 and int(refused.headers["retry-after"]) >= 1


def message_of(response):
    """That of a google.rpc.Status."""
    if response.headers["content-type"] == "application/json":
        return response.json["message"]
    [field] = UnknownFieldSet(Empty.FromString(bytes(response.body)))
    assert field.field_number == 2
    return field.data.decode()


def test_bad_requests_get_otlps_own_replies(gateway):
    trace = Trace()
    run = traced_run(gateway, trace)
    assert run.call().status == 200
    good = export_request([trace.tool("never")]).SerializeToString()
    packed = PROTOBUF | {"content-encoding": "gzip"}
    for body, headers, status, words in [
        (good + good[:-1], PROTOBUF, 400, "cut short"),
        (b"{", {}, 400, "not valid JSON"),
        (b"[]", {}, 400, "a JSON object"),
        (b'{"resourceSpans": [{"scopeSpans": 1}]}', {}, 400, '"scopeSpans" must be a list'),
        (good, packed, 400, "gzip"),
        (gzip.compress(good)[:-4], packed, 400, "gzip"),
        (gzip.compress(bytes(50 << 20)), packed, 413, "limits.body"),
        (good, {"content-type": "text/plain"}, 415, "Content-Type"),
        (good, PROTOBUF | {"content-encoding": "zstd"}, 415, "Content-Encoding"),
    ]:
        response = gateway.request("POST", PATH, body, headers)
        assert response.status == status and words in message_of(response), response
    assert gateway.request("POST", PATH, b"", PROTOBUF).status == 200

    wrong = [{"span_id": b"short"}, {"trace_id": bytes(16)}, {"end_time_unix_nano": 1}]
    wrong += [{"start_time_unix_nano": 1, "end_time_unix_nano": 2}]
    response = post(
        gateway, [*(trace.tool("x", **fields) for fields in wrong), trace.tool("lookup")]
    )
    partial = ExportTraceServiceResponse.FromString(bytes(response.body)).partial_success
    assert partial.rejected_spans == 4 and "span id of 8" in partial.error_message
    assert work_in(run.get()) == [TOOL]


def listeners_for_spans(valkey):
    channels = valkey.command("PUBSUB", "CHANNELS", "*spans")
    return channels and valkey.command("PUBSUB", "NUMSUB", *channels)[1]


@pytest.mark.parametrize("shares", ["postgres", "valkey"])
def test_spans_may_go_to_another_node(start_gateway, upstream, request, shares):
    store = request.getfixturevalue(shares)
    cluster = {"postgres": store.url} if shares == "postgres" else store.cluster
    one, two = (start_gateway(config_for(upstream, cluster=cluster)) for _ in range(2))
    trace, bare = Trace(), Trace()
    run, lookup = traced_run(one, trace), trace.tool("lookup")
    assert run.call().status == 200
    if shares == "valkey":  # a node hears nothing from before it has subscribed
        wait_for(lambda: listeners_for_spans(store) == 2, "both nodes to listen")
    send(two, lookup)
    wait_for(lambda: work_in(run.get()) == [TOOL], "the step")
    send(two, bare.tool("lookup"))
    assert [node.call(headers=bare.header).status for node in (one, two)] == [200] * 2
    await_stored(one, bare.id, [TOOL], calls=2 if shares == "postgres" else 1)
    await_stored(one, run.id, [TOOL])


def attributes_of(span):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}


def test_runs_are_exported_once_and_make_no_loop(start_gateway, start_upstream, upstream):
    collector = start_upstream(whole(b""))
    export = {"otlp": {"url": f"http://127.0.0.1:{collector.port}"}}
    gateway, trace = start_gateway(config_for(upstream, export=export)), Trace()

    def exported():
        messages = [ExportTraceServiceRequest.FromString(r.body) for r in list(collector.requests)]
        return [s for message in messages for s in message.resource_spans[0].scope_spans[0].spans]

    plain, traced = Run(gateway, "plain"), traced_run(gateway, trace, "agent")
    for run in (plain, traced):
        assert run.call(tools=TOOLS).status == run.call().status == 200
        run.span("tool", 1, name="own")
    send(gateway, trace.tool("lookup", 0))
    plain.finish(False)
    gateway.restart()  # before the run is over
    traced.finish()
    names = ["invoke_workflow plain", "invoke_workflow agent"]
    wait_for(lambda: set(names) <= {span.name for span in exported()}, "the runs' spans")
    first, second = (next(span for span in exported() if span.name == name) for name in names)
    children = [span for span in exported() if span.parent_span_id == first.span_id]
    assert sorted(span.name for span in children) == ["chat plain"] * 2 + ["execute_tool own"]
    assert {span.trace_id for span in children} == {first.trace_id} and not first.parent_span_id
    assert (first.status.code, second.status.code) == (2, 0) and second.trace_id.hex() == trace.id
    figures = attributes_of(first)
    assert (figures["pacer.run"], figures["pacer.run_figures.calls"]) == (plain.id, 2)

    for request in list(collector.requests):  # as a collector that sends pacer everything
        assert gateway.request("POST", PATH, request.body, PROTOBUF).status == 200
    send(gateway, trace.tool("last", 0))
    assert traced.judge(True).status == 200
    gateway.stop()
    assert [name for _, name in work_in(stored(gateway, traced.id)[0])] in (
        ["own", "lookup", "last"],
        ["own", "lookup"],  # it began too long after the finish
    )
    assert runs_in(gateway, first.trace_id.hex()) == [(plain.id, [("tool", "own")])]
    steps = [span.name for span in exported() if not span.name.startswith("chat")]
    assert sorted(steps) == sorted([*names, "execute_tool own", "execute_tool own"])


def test_a_real_agent_shows_its_tools_by_the_guides_recipe(start_gateway, upstream):
    asks = looping(arguments=lambda: {"city": "canary wharf"})
    upstream.play(asks, asks, answer("chat").script)
    gateway = start_gateway(config_for(upstream, keys=KEYS))
    agent = Path(__file__).parents[1] / "sdk/traced_agent.py"
    values = {"http://127.0.0.1:4100": gateway.url, "agent.py": f"-P {agent}"}
    recipe = fill(text_of("opentelemetry", "sh"), values)
    env = {"PATH": f"{ROOT}/.cache/agents/bin:{os.environ['PATH']}", "PACER_KEY": ACME["x-api-key"]}
    env["PYDANTIC_AI_NO_BANNER"] = "1"
    done = subprocess.run(
        ["bash", "-euc", recipe], env=env, capture_output=True, text=True, timeout=240
    )
    assert done.stdout.strip() == ANSWER and "export" not in done.stderr, done.stderr

    [name] = {call["trace_id"] for call in gateway.traces(3)}
    run = await_stored(gateway, name, [("tool", "weather")] * 2, calls=3)
    assert run["tenant"] == "acme" and run["tool_ms"] >= 100 and not run["tool_ms_inferred"]
    row = row_once(gateway, "feature", "agent", runs=1, calls=3)
    assert row["tool_ms"]["mean"] == approx(run["tool_ms"], rel=0.02)
    assert "weather" in read_data(gateway, "trace", name).stdout
