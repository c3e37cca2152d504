"""Runs: their figures, status messages, feedback and reports."""

import json
import threading
import time

import pytest
from harness.dialects import CANARY, answer, healthy
from harness.gateway import Gateway, one_model
from harness.jobs import bearer, key
from harness.runs import CALL_USD, PRICED, TOOLS, Run, read_data, row_once, rows
from harness.upstream import Upstream, pause, stream, until
from harness.wire import wait_for
from pytest import approx

WORKFLOWS = {
    "bare": {"run": {"target_ms": 500}},
    "spanned": {"run": {"target_ms": 600000}},
    "left": {"run": {"idle": "300ms"}},
    "judged": {"error_budget": "10%"},
    "judged_calls": {"error_budget": "10%"},
    "reused": {},
    "tenants": {},
}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    upstream = Upstream(healthy)
    config = one_model(upstream, model=PRICED, workflows=WORKFLOWS)
    gateway = Gateway(tmp_path_factory.mktemp("runs"), config, "--workers", "2")
    yield gateway.wait_until_listening(), upstream
    gateway.finish()
    upstream.stop()


@pytest.fixture
def gateway(shared):
    shared[1].play(healthy)
    return shared[0]


def tool_turn(result=f"{CANARY} is sunny"):
    call = {"id": "c", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    return [
        {"role": "user", "content": "hello"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": result},
    ]


def timed(work):
    start = time.monotonic()
    work()
    return (time.monotonic() - start) * 1000


@pytest.mark.parametrize("workflow", ["bare", "spanned"])
def test_a_slow_tool_shows_beside_the_model(gateway, shared, workflow):
    shared[1].play(lambda request: [pause(0.1), *healthy(request)])
    run, started = Run(gateway, workflow), time.monotonic()
    in_calls = timed(lambda: run.call(tools=TOOLS, stream=True))
    in_tool = timed(lambda: time.sleep(0.8))
    if workflow == "spanned":
        run.span("tool", in_tool, name="weather")
    in_calls += timed(lambda: run.call(messages=tool_turn()))
    if workflow == "spanned":
        run.finish(first_visible_ms=120)
    in_all = (time.monotonic() - started) * 1000

    row = row_once(gateway, "feature", workflow, runs=1, calls=2)
    model, tool, whole = (row[f"{name}_ms"]["mean"] for name in ("model", "tool", "end_to_end"))
    assert 200 <= model <= in_calls and tool >= 800 and model + tool <= whole <= in_all
    assert row["retrieval_ms"]["p50"] is None
    assert row["attainment"] == (workflow == "spanned")
    assert row["cost_per_success"] == approx(2 * CALL_USD)
    row_once(gateway, "model", workflow, calls=2, cost_per_success=approx(2 * CALL_USD))
    table = read_data(gateway, "report", "--view", "feature", "--workflow", workflow).stdout
    assert table.startswith("1 run from") and " tool " in table

    stored = json.loads(read_data(gateway, "trace", run.id, "--format", "json").stdout)
    steps = [(step["kind"], step["name"], step["inferred"]) for step in stored["steps"]]
    call = ("model", "m", False)
    assert steps == [call, ("tool", "weather", workflow == "bare"), call]
    assert [trace["run"] for trace in stored["traces"]] == [run.id, run.id]
    assert stored["steps"] == run.get()["steps"]
    drawn = read_data(gateway, "trace", run.id).stdout
    bars = {line.split()[0]: line.count("█") for line in drawn.splitlines() if "█" in line}
    assert 0 < bars["tool"] < bars["end"] and stored["steps"][0]["request_id"] in drawn
    assert len(read_data(gateway, "trace", run.id, "--format", "csv").stdout.splitlines()) == 3


def test_parallel_spans_count_once_and_may_come_first(gateway):
    run, now = Run(gateway, name="a b/é?%"), time.time() // 1 * 1000
    spans = [
        {"kind": "retrieval", "start": now - 5000, "duration_ms": 1000, "cost_usd": 0.25},
        {"kind": "retrieval", "start": now - 4500, "duration_ms": 1000, "status": None},
        {"kind": "persistence", "start": now - 2000, "duration_ms": 40.5},
    ]
    assert run.request("POST", "/spans", spans).json["state"] == "open"
    run.call()
    done = run.finish(success=False, end_to_end_ms=7000, first_visible_ms=300)
    assert done.items() >= {"id": run.id, "state": "finished", "success": False}.items()
    times = [done[f"{name}_ms"] for name in ("retrieval", "persistence", "tool", "end_to_end")]
    assert times == [1500, 40.5, None, 7000]
    assert done["cost_usd"] == approx(0.25 + CALL_USD)
    assert run.finish(success=True)["success"] is False
    assert run.listen(done["events_url"]).read().events[-1][1]["success"] is False


@pytest.mark.parametrize(
    ("tail", "body", "cause"),
    [
        ("/spans", {"kind": "tool"}, "duration_ms"),
        ("/spans", {"kind": "model", "duration_ms": 1}, "kind"),
        ("/spans", {"duration_ms": -1}, "duration_ms"),
        ("/spans", {"duration_ms": 1, "start": 1700000000}, "milliseconds"),
        ("/spans", {"duration_ms": 1, "cost_usd": "1"}, "cost_usd"),
        ("/spans", {"duration_ms": 1, "name": "a\x1b[2J"}, "name"),
        ("/spans", [{"duration_ms": 1}, {"duration": 1}], "index 1"),
        ("/spans", b'{"duration_ms": 1', "not valid JSON"),
        ("/status", {"message": "x" * 1025}, "1024"),
        ("/status", {"message": 1}, "message"),
        ("/finish", {"success": "yes"}, "true or false"),
        ("/status?tenent=a", {"message": "x"}, "query"),
    ],
)
def test_a_bad_request_names_its_fault_and_records_nothing(gateway, tail, body, cause):
    run = Run(gateway)
    refusal = run.request("POST", tail, body)
    assert refusal.status == 400 and cause in refusal.json["error"]["message"], refusal
    assert run.request("GET").status == 404


def test_status_messages_reach_listeners_and_open_streams(gateway, shared):
    go, reply = threading.Event(), answer("chat")
    shared[1].play(stream(*reply.opening, reply.content[0], until(go), *reply.events[2:]))
    run = Run(gateway, status="1")
    url = run.open()["events_url"]
    early = run.listen(url)
    run.status(f"Reading the {CANARY}")
    early.read_until(b"Reading")
    late, call = run.listen(url), run.send(stream=True).response()
    call.read_until(b"canary-one")
    tricky = 'two\n\ndata: {"lines"}'
    run.status(tricky)
    call.read_until(b'"stage":"app"')
    go.set()
    assert [data for _, data in call.read().events][-1] == "[DONE]"
    run.finish()
    for listener in (early, late):
        seen = [(data["stage"], data["message"]) for _, data in listener.read().events]
        assert seen == [("app", f"Reading the {CANARY}"), ("app", tricky), ("done", "Done.")]


def test_an_abandoned_run_closes_by_itself(gateway):
    run = Run(gateway, "left")
    run.call(tools=TOOLS)
    [(_, last)] = run.listen(run.get()["events_url"]).read().events
    assert (last["stage"], last["success"]) == ("done", None)
    assert run.get()["state"] == "abandoned"
    row = row_once(gateway, "feature", "left", runs=1, finished=0)
    assert row["end_to_end_ms"]["mean"] == run.get()["end_to_end_ms"]
    run.finish(success=False)
    late = row_once(gateway, "feature", "left", runs=1, finished=1, error_rate=1)
    assert late["end_to_end_ms"] == row["end_to_end_ms"]


def test_an_id_that_is_used_again_starts_a_new_run(gateway):
    run = Run(gateway, "reused")
    for calls in (2, 1, 3):
        for _ in range(calls):
            run.call()
        run.span("validation", 0)
        assert run.finish()["calls"] == calls
    row = row_once(gateway, "feature", "reused", runs=3, finished=3, calls=6)
    assert row["validation_ms"]["n"] == 3


def test_a_verdict_on_a_call_counts_once(gateway):
    caller = Run(gateway, "judged_calls")
    del caller.headers["x-pacer-run"]
    first, second = caller.call(), caller.call()
    for call, correct in [(first, True), (first, True), (second, True), (second, False)]:
        assert caller.judge(correct, call).json == {"request_id": call.id, "correct": correct}
    wanted = {"judged": 2, "accuracy": 0.5, "burn_rate": 5}
    row = row_once(gateway, "model", "judged_calls", **wanted, cost_per_success=approx(0.1422))
    [from_traces] = rows(gateway, "model", "--workflow", "judged_calls", "--by", "tenant")
    assert from_traces.items() >= wanted.items() and row["attainment"] == 1
    assert gateway.trace(second)["verdict"] == "wrong"


def test_verdicts_on_runs_count_once_in_both_views_after_a_restart(serve):
    gateway = serve(model=PRICED, workflows=WORKFLOWS)
    good, bad = Run(gateway, "judged"), Run(gateway, "judged")
    good.call()
    first = bad.call()
    bad.call()
    good.finish()
    bad.finish()
    row_once(gateway, "feature", "judged", runs=2)  # both are in the rollups
    gateway.restart()
    assert good.get()["success"] is True
    for correct in (False, True, True):
        assert good.judge(correct).status == 200
    assert good.get()["correct"] is True
    bad.judge(False, first)
    wanted = {"judged": 2, "accuracy": 0.5, "cost_per_success": approx(3 * CALL_USD)}
    row_once(gateway, "feature", "judged", **wanted, runs=2, burn_rate=5)
    row_once(gateway, "model", "judged", **wanted, burn_rate=approx(10 / 3))
    [from_runs] = rows(gateway, "feature", "--by", "tenant")
    assert {name: from_runs[name] for name in wanted} == wanted
    bad.judge(True)
    row_once(gateway, "feature", "judged", runs=2, judged=2, accuracy=1, burn_rate=0)


def test_a_report_on_one_tenant_has_only_its_runs(gateway):
    for tenant in ("t1", "t1", "t10"):
        run = Run(gateway, "tenants", tenant=tenant)
        run.call()
        run.finish()
    row_once(gateway, "feature", "tenants", finished=3)
    for tenant, count in (("t1", 2), ("t10", 1), ("t", 0)):
        query = f"view=feature&tenant={tenant}&columns=runs"
        assert gateway.request("GET", f"/pacer/report?{query}").json["total"]["runs"] == count
        points = gateway.request("GET", f"/pacer/series?{query}").json["points"]
        assert sum(point["total"]["runs"] for point in points) == count


def test_no_tenant_reads_or_affects_the_run_of_another(serve):
    keys = [key(name, tenant=name) for name in "ab"]
    gateway = serve({"run": {"max_calls": 2}}, keys=keys, cors={"origins": ["https://app.test"]})
    ours, theirs = Run(gateway, name="same"), Run(gateway, name="same")
    ours.headers |= bearer("a")
    theirs.headers |= bearer("b")
    call = ours.call()
    url = ours.status("ours")["events_url"]
    gateway.trace(call)

    refusals = [theirs.request("GET"), theirs.request("GET", "/events"), theirs.judge(False)]
    refusals += [theirs.request("POST", "/finish", {"success": False}), theirs.judge(False, call)]
    assert [refusal.json["error"]["code"] for refusal in refusals] == ["not_found"] * 5
    assert theirs.request("GET", "?tenant=a").status == 403
    theirs.status("theirs")
    theirs.span("tool", 5)
    assert [theirs.call().status for _ in range(3)] == [200, 200, 400]
    theirs.finish()
    assert ours.get().items() >= {"calls": 1, "tool_ms": None, "state": "open"}.items()
    assert ours.call().status == 200

    token = url.partition("?")[2]
    for method, path in [
        ("GET", "/pacer/runs/same/events"),
        ("GET", f"/pacer/runs/other/events?{token}"),
        ("GET", url.replace(".61.", ".62.")),
        ("GET", f"/pacer/runs/same?{token}"),
        ("POST", f"/pacer/runs/same/finish?{token}"),
    ]:
        assert gateway.request(method, path).status == 401, path
    browser = gateway.connect().send("GET", url, None, {"origin": "https://app.test"}).response()
    assert browser.headers["access-control-allow-origin"] == "https://app.test"
    browser.read_until(b"ours")
    gateway.terminate()  # a listener must not hold up the drain
    assert [data["message"] for _, data in browser.read().events] == ["ours"] and not browser.cut


def test_a_bound_key_cannot_swamp_the_store_with_spans(serve):
    gateway = serve(keys=[key("bound", tenant="a"), key("backend")])
    spans = [{"duration_ms": 1}] * 1000
    replies = [
        gateway.request("POST", f"/pacer/runs/{n}/spans", spans, bearer("bound")) for n in range(6)
    ]
    assert [each.status for each in replies[:2]] == [200, 200]
    assert any(each.status == 429 and "retry-after" in each.headers for each in replies)
    backend = bearer("backend") | {"x-pacer-tenant": "a"}
    assert gateway.request("POST", "/pacer/runs/b/spans", spans, backend).status == 200


def test_retention_removes_runs_but_keeps_their_rollups(serve):
    gateway = serve(retention={"traces": "1s"})
    run = Run(gateway)
    run.call()
    run.finish()
    row_once(gateway, "feature", "default", runs=1)
    time.sleep(2.1)
    gateway.restart()
    wait_for(lambda: run.request("GET").status == 404, "the run to go", every=0.25)
    row_once(gateway, "feature", "default", runs=1, calls=1)


def test_the_feature_view_refuses_a_label_that_runs_lack(gateway):
    done = read_data(gateway, "report", "--view", "feature", "--by", "cache")
    assert done.returncode == 2 and 'a run has no "cache"' in done.stderr
