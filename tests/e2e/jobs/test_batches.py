"""OpenAI's Batch API, through the official SDK."""

import codecs
import collections
import contextlib
import json
import sqlite3
import threading

import openai
import pytest
from harness.batches import Script, jsonl, line
from harness.checks import assert_error, assert_has
from harness.clouds import cloud, says_hello
from harness.dialects import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    UPSTREAM_KEY,
    answer,
    error_body,
    usage_of,
)
from harness.gateway import one_model
from harness.jobs import bearer, echo, key, number_of, submit
from harness.upstream import hang, until, whole
from harness.wire import wait_for

CLOUDS = "gemini", "bedrock"


@pytest.fixture
def change(kept_in, request):
    """Runs SQL on the tables of a gateway's jobs."""

    def run(gateway, sql):
        if kept_in:
            request.getfixturevalue("postgres").query(sql)
            return
        with contextlib.closing(sqlite3.connect(gateway.data_dir / "jobs.db")) as database:
            database.executescript(sql)

    return run


def lines(count, **members):
    return [line(n, **members) for n in range(count)]


def test_the_sdk_s_flow_passes_through_a_crash(serve, upstream, kept_in, change):
    crashed = threading.Event()
    upstream.play(lambda r: echo(r) if crashed.is_set() or number_of(r) < 10 else [hang])
    script = Script(serve(**kept_in))
    file = script.upload(lines(30))
    script.gateway.restart(kill=True)
    batch = script.create(file.id, metadata={"night": "é" * 512})
    assert_has(batch.to_dict(), status="validating", input_file_id=file.id, model="m")
    assert batch.expires_at - batch.created_at == 86400
    script.client.files.delete(file.id)
    upstream.request(17)
    running = script.until(batch, lambda found: found.request_counts.completed == 10)
    assert (running.status, running.output_file_id) == ("in_progress", None)
    script.gateway.process.kill()
    crashed.set()
    script.gateway.process.wait()
    change(script.gateway, "DELETE FROM job_nodes; UPDATE job_claims SET node = 0, was_lost = 1")
    script.gateway.restart(kill=True)
    batch = script.assert_answered(batch, 30)
    sent = collections.Counter(map(number_of, upstream.requests))
    assert sent == {n: 2 if 10 <= n < 18 else 1 for n in range(30)}
    assert batch.metadata == {"night": "é" * 512}
    assert batch.usage.total_tokens == 30 * (INPUT_TOKENS + OUTPUT_TOKENS)
    assert batch.created_at <= batch.in_progress_at <= batch.finalizing_at <= batch.completed_at
    job = script.gateway.request("GET", f"/pacer/jobs/{batch.pacer_job}").json
    assert_has(job, state="succeeded", batch=batch.id)
    with pytest.raises(openai.ConflictError):
        script.client.batches.cancel(batch.id)


def test_a_large_output_is_written_once_through_a_crash(serve, upstream):
    upstream.play(answer("chat", ["word " * 20_000]).script)
    script = Script(serve())
    batch = script.start(lines(24))
    script.until(batch, lambda found: found.request_counts.completed == 24)
    script.gateway.restart(kill=True)
    output = script.lines(script.ended(batch).output_file_id)
    assert [each["custom_id"] for each in output] == [f"c{n}" for n in range(24)]
    assert len({each["id"] for each in output}) == len(upstream.requests) == 24


def test_any_node_serves_and_finishes_a_batch(start_gateway, upstream, postgres):
    upstream.play(echo)
    config = one_model(upstream, cluster={"postgres": postgres.url})
    one, two = start_gateway(config), start_gateway(config)
    script = Script(one)
    file = script.upload(lines(12, padding="x" * 50_000))
    script.gateway = two
    batch = script.create(file.id)
    two.stop()
    script.gateway = one
    done = script.assert_answered(batch, 12)
    assert [each.to_dict() for each in script.client.batches.list()] == [done.to_dict()]
    assert len(upstream.requests) == 12


def test_a_client_that_leaves_gets_no_batch_behind_its_back(serve, upstream, postgres):
    """A lock holds the making at its first slice, and then at its last."""
    upstream.play([hang])
    script = Script(gateway := serve(cluster={"postgres": postgres.url}))
    asked = {"input_file_id": script.upload(lines(501)).id, "endpoint": "/v1/chat/completions"}
    asked["completion_window"] = "24h"

    def leave(table, headers=None):
        with postgres.connect() as session:
            session.query(f"BEGIN; LOCK {table} IN SHARE MODE")
            with gateway.connect() as connection:
                connection.send("POST", "/v1/batches", asked, headers or {})
                waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
                wait_for(lambda: session.query(waiting), "the lock", 0.02)
            gateway.request("GET", "/healthz")

    def statuses():
        return [batch.status for batch in script.client.batches.list()]

    leave("job_requests")
    leave("job_batches")
    wait_for(lambda: statuses() == ["cancelled"], "the cancellation", 0.05)
    key = {"idempotency-key": "a"}
    leave("job_batches", key)
    wait_for(lambda: statuses() == ["in_progress", "cancelled"], "the batch", 0.05)
    again = gateway.request("POST", "/v1/batches", asked, key).json
    assert script.client.batches.cancel(again["id"]) and len(statuses()) == 2


def test_files_and_batches_move_to_postgres(serve, upstream, postgres):
    upstream.play(echo)
    script = Script(serve())
    batch = script.run(lines(2))
    script.gateway.write_config(one_model(upstream, cluster={"postgres": postgres.url}))
    script.gateway.restart().wait_for_log("moved 1 jobs")
    script.assert_answered(batch, 2)
    script.assert_answered(script.create(batch.input_file_id), 2)


def test_every_endpoint_and_translation(start_gateway, upstream):
    upstream.play(echo)
    config = one_model(upstream)
    config["upstreams"]["a"] = config["upstreams"]["u"] | {"kind": "anthropic"}
    config["models"]["c"] = {"upstream": "a"}
    config["workflows"]["summary"] = {"models": ["c"], "max_output_tokens": 50}
    script = Script(start_gateway(config))
    for route, model, path, kind in [
        ("chat", "summary", "/v1/messages", "chat.completion"),
        ("responses", "c", "/v1/messages", "response"),
        ("responses", "m", "/v1/responses", "response"),
        ("completions", "m", "/v1/completions", "text_completion"),
        ("embeddings", "m", "/v1/embeddings", "list"),
    ]:
        [result] = script.lines(script.run([line(0, route, model=model)], route).output_file_id)
        assert (result["error"], result["response"]["status_code"]) == (None, 200)
        assert (upstream.requests[-1].target, result["response"]["body"]["object"]) == (path, kind)
    assert upstream.request(0).json["max_tokens"] == 50
    assert_has(script.gateway.traces(5)[0], workflow="summary", model="c")

    usage = usage_of("chat", 100, 20, cached=64)
    usage["completion_tokens_details"] = {"reasoning_tokens": 7}
    good = answer("chat", ["Yes."], usage).script
    refusal = error_body("chat", message="No.")
    upstream.play(lambda request: whole(refusal, 400) if number_of(request) else good(request))
    batch = script.run([line(0, stream=True), line(1)])
    assert batch.status == "completed"
    assert batch.request_counts.to_dict() == {"total": 2, "completed": 1, "failed": 1}
    assert batch.usage.input_tokens_details.cached_tokens == 64
    assert batch.usage.output_tokens_details.reasoning_tokens == 7
    [failure] = script.lines(batch.error_file_id)
    assert_has(failure["response"], status_code=400, body=refusal)


def test_cancel_and_expiry_account_for_every_line(serve, upstream, kept_in, change):
    upstream.play(lambda request: echo(request) if number_of(request) < 3 else [hang])
    script = Script(serve({"job": {"parallel": 2}}, **kept_in))
    for status in "cancelled", "expired":
        seen = len(upstream.requests)
        batch = script.start(lines(260))
        upstream.request(seen + 4)
        script.until(batch, lambda found: found.request_counts.completed == 3)
        if status == "cancelled":
            assert script.client.batches.cancel(batch.id).status == "cancelling"
        else:
            change(script.gateway, "UPDATE job_batches SET expires_us = 1 WHERE stage = 0")
        batch = script.ended(batch)
        assert batch.status == status and getattr(batch, f"{status}_at") and not batch.completed_at
        assert batch.request_counts.to_dict() == {"total": 260, "completed": 3, "failed": 257}
        output, errors = script.lines(batch.output_file_id), script.lines(batch.error_file_id)
        assert [each["custom_id"] for each in output + errors] == [f"c{n}" for n in range(260)]
        assert {(e["response"], e["error"]["code"]) for e in errors} == {(None, f"batch_{status}")}
        assert len(upstream.requests) == seen + 5


def test_input_files_as_they_are_saved(serve, upstream):
    upstream.play(echo)
    workflows = {"other": {"models": ["m"]}}
    script = Script(serve(workflows=workflows, limits={"job_items": 150, "body": "2KiB"}))
    text = jsonl(lines(2))
    for content in (
        codecs.BOM_UTF8 + text.replace(b"\n", b"\r\n\r\n \t\r\n"),
        b"\n" + text.rstrip().replace(b"/", b"\\/"),
        text.replace(b"\n", b"\n" + codecs.BOM_UTF8),
    ):
        script.assert_answered(script.start(content), 2)
    sent = len(upstream.requests)

    def errors_of(content):
        batch = script.run(content)
        assert (batch.status, batch.output_file_id, batch.error_file_id) == ("failed", None, None)
        assert batch.failed_at and batch.request_counts.total == 0
        return batch.errors.data

    faulty = [
        (line(1) | {"custom_id": "c0"}, "duplicate_custom_id", "custom_id"),
        (line(2) | {"custom_id": 2}, "invalid_custom_id", "custom_id"),
        (line(3) | {"method": "GET"}, "invalid_method", "method"),
        (line(4, "embeddings"), "url_mismatch", "url"),
        (line(5) | {"body": None}, "missing_required_parameter", "body"),
        (line(6, model="other"), "mismatched_model", "body.model"),
        (line(7, mcp_servers=[{"authorization_token": "t"}]), "invalid_request", "body"),
        ([line(8)], "invalid_json_line", None),
    ]
    content = jsonl([line(0)]) + b"\n" + jsonl(each[0] for each in faulty) + b'"caf\xe9"\n{"cut'
    wanted = [each[1:] for each in faulty] + [
        ("invalid_encoding", None),
        ("invalid_json_line", None),
    ]
    assert [(e.line, e.code, e.param) for e in errors_of(content)] == [
        (number, *each) for number, each in enumerate(wanted, 3)
    ]
    for content, number, words in [
        (text.decode().encode("utf-16"), 1, "UTF-16"),
        (text.decode().encode("utf-16-be"), 1, "UTF-16"),
        (b"", None, "no requests"),
        (b"\r\n\n", None, "no requests"),
        (jsonl(lines(152)), 151, "limits.job_items"),
        (jsonl([line(0), line(1, padding="x" * 600_000)]), 2, "limits.body"),
    ]:
        [error] = errors_of(content)
        assert error.line == number and words in error.message
    assert len(errors_of(b"{\n" * 200)) == 100
    assert len(upstream.requests) == sent


def test_bad_requests_lists_and_repeats(serve, upstream):
    upstream.play(echo)
    script = Script(gateway := serve())
    good = {"input_file_id": script.upload(lines(1)).id, "endpoint": "/v1/chat/completions"}
    good |= {"completion_window": "24h"}
    for members in [
        {"input_file_id": 1},
        {"endpoint": "/v1/moderations"},
        {"completion_window": "48h"},
        {"metadata": {"a": 1}},
        {"metadata": dict.fromkeys("abcdefghijklmnopq", "")},
        {"output_expires_after": {"anchor": "created_at", "seconds": 59}},
    ]:
        response = gateway.request("POST", "/v1/batches", good | members)
        assert_error(response, 400, "invalid_request", *members)
    response = gateway.request("POST", "/v1/batches", good | {"input_file_id": "file-abc"})
    assert_error(response, 404, "not_found")
    for query in "limit=101", "after=x":
        assert_error(gateway.request("GET", f"/v1/batches?{query}"), 400, "invalid_request")

    job = submit(gateway, [line(0)])
    response = gateway.request("GET", "/v1/batches/" + job.id.replace("job_", "batch_pacer"))
    assert_error(response, 404, "not_found")
    headers = [{"idempotency-key": name} for name in "abcdee"]
    ids = [gateway.request("POST", "/v1/batches", good, each).json["id"] for each in headers]
    assert ids.pop() == ids[-1]
    page = script.client.batches.list(limit=2)
    assert (page.has_more, page.first_id, page.last_id) == (True, ids[4], ids[3])
    assert [each.id for each in page] == ids[::-1]

    expiry = {"anchor": "created_at", "seconds": 7200}
    output = script.run(lines(1), output_expires_after=expiry).output_file_id
    file = script.client.files.retrieve(output)
    assert (file.purpose, file.expires_at - file.created_at) == ("batch_output", 7200)
    with pytest.raises(openai.BadRequestError, match="purpose"):
        script.create(output)


@pytest.mark.parametrize("cap", [{"max_tokens": 10}, {}], ids=["capped", "uncapped"])
def test_a_batch_stops_at_a_spend_limit(serve, upstream, cap):
    """Each line costs $0.002, so all of them would cost $0.28."""
    upstream.play(answer("chat", ["Yes."], usage_of("chat", 10, 10)).script)
    gateway = serve(
        {"job": {"parallel": 140}},
        model={"price": {"input": 100, "output": 100}},
        keys=[key("acme", tenant="acme"), key("app")],
        tiers={"default": {"usd_per_day": 0.01}},
        passthrough="u",
    )
    script = Script(gateway, "acme")
    batch = script.run(lines(140, **cap))
    paid = len(upstream.requests)
    assert 1 <= paid <= 5 and batch.status == "completed"
    assert [error.code for error in batch.errors.data] == ["spend_limit_reached"]
    assert len(script.lines(batch.output_file_id)) == batch.request_counts.completed == paid
    refused = [each["response"] for each in script.lines(batch.error_file_id)]
    assert [(r["status_code"], r["body"]["error"]["code"]) for r in refused] == [
        (429, "spend_limit_reached")
    ] * (140 - paid)
    response = gateway.request("POST", "/v1/batches", {"input_file_id": "file-a"}, bearer("app"))
    assert_error(response, 403, "forbidden", "x-pacer-workflow")
    assert len(upstream.requests) == paid


def test_a_batch_waits_out_a_tenant_s_limit(serve, upstream):
    gate = threading.Event()
    upstream.play(lambda request: [until(gate), *echo(request)])
    script = Script(serve(tiers={"default": {"max_concurrency": 1}}))
    batch = script.start(lines(2))
    job = f"/pacer/jobs/{batch.pacer_job}"
    wait_for(lambda: script.gateway.request("GET", job).json["waiting_on"], "the limit")
    assert upstream.request() and len(upstream.requests) == 1
    gate.set()
    script.assert_answered(batch, 2)


def test_a_rejected_answer_stays_out_of_the_files(serve, upstream):
    upstream.play(echo)
    script = Script(serve({"approval": {}}))
    batch = script.start(lines(1))
    job = f"/pacer/jobs/{batch.pacer_job}"
    wait_for(lambda: script.gateway.request("POST", f"{job}/reject").status == 200, "a decision")
    batch = script.ended(batch)
    [result] = script.lines(batch.error_file_id)
    assert (batch.output_file_id, result["response"]["status_code"]) == (None, 403)
    assert "answer-0" not in json.dumps(result)


def test_the_flex_tier(start_gateway, upstream):
    def play(request):
        if "model" not in request.json:
            return says_hello(request)
        tier = request.json.get("service_tier")
        if tier == "flex" and request.json["model"] == "gpt-4o":
            return whole(error_body("chat", message="Invalid service_tier argument"), 400)
        if request.target.endswith("/messages"):
            return echo(request)
        return whole(
            answer("chat", ["Yes."]).body | {"model": request.json["model"], "service_tier": tier}
        )

    upstream.play(play)
    at = {"url": upstream.url, "api_key": UPSTREAM_KEY}
    config = {
        "upstreams": {"o": at | {"kind": "openai", "provider": "openai", "concurrency": 4}}
        | {"a": at | {"kind": "anthropic"}}
        | {kind: cloud(kind, upstream) for kind in CLOUDS},
        "models": {name: {"upstream": "o"} for name in ("gpt-5", "gpt-4o")}
        | {"c": {"upstream": "a"}}
        | {kind: {"upstream": kind} for kind in CLOUDS},
        "workflows": {"default": {"job": {"service_tier": "flex", "parallel": 1}}},
    }
    gateway = start_gateway(config)
    assert gateway.call(model="gpt-5").status == 200
    asked = [{"model": name} for name in ("gpt-5", "gpt-4o", "gpt-4o", "c")]
    asked.append({"model": "gpt-5", "service_tier": "default"})
    asked += [{"model": kind} for kind in CLOUDS]
    batch = Script(gateway).run([line(n, **members) for n, members in enumerate(asked)])
    assert batch.request_counts.completed == 7
    *others, gemini, bedrock = (request.json for request in upstream.requests)
    assert (gemini["serviceTier"], bedrock["serviceTier"]) == ("flex", {"type": "flex"})
    tiers = [body.get("service_tier") for body in others]
    assert tiers == [None, "flex", "flex", None, None, None, "default"]
    plain, flex = gateway.traces(8)[:2]
    assert flex["cost_usd"] == pytest.approx(plain["cost_usd"] / 2) and flex["cost_usd"] > 0

    full = whole(error_body("chat", "resource_unavailable", "No room."), 429, {"retry-after": 60})
    upstream.play(lambda request: full if "service_tier" in request.json else play(request))
    seen = len(upstream.requests)
    job = submit(gateway, [line(0, model="gpt-5")])
    upstream.request(seen)
    for _ in range(2):  # a full flex tier holds up no plain call
        assert gateway.call(model="gpt-5").status == 200
    assert job.request("POST", "/cancel").json["done"] == 0
