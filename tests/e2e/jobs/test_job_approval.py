"""Results that wait for a person, and the webhook that tells of a job."""

import base64
import hashlib
import hmac
import json
import time
from datetime import datetime

import pytest
from harness.checks import assert_error, assert_has
from harness.dialects import PATHS, TOOL
from harness.jobs import ask, bearer, echo, items, key, number_of, submit, submit_call, text_of
from harness.upstream import hang, whole
from harness.wire import wait_for

TOOLS = {"tools": [{"type": "function", "name": TOOL, "function": {"name": TOOL}}]}
APP, DESK = bearer("app"), bearer("desk") | {"x-pacer-user": "operator-7"}
SIGNING_KEY = b"canary-signing-key"


@pytest.fixture
def receiver(start_upstream):
    return start_upstream(whole({}))


@pytest.fixture
def gateway(serve, upstream, receiver, kept_in):
    upstream.play(echo)
    secret = "whsec_" + base64.b64encode(SIGNING_KEY).decode()
    usual = {"models": ["m"], "job": {"notify": "ops"}}
    return serve(
        workflows={
            "default": usual,
            "refund": usual | {"approval": {"tools": [TOOL]}},
            "other_tool": usual | {"approval": {"tools": ["delete_all"]}},
            "hasty": usual | {"approval": {"expires": "300ms"}},
        },
        webhooks={"ops": {"url": receiver.url + "/hook", "secret": secret}},
        keys=[key("app", tenant="acme"), key("desk", approver=True), key("admin", admin=True)],
        **kept_in,
    )


def test_a_tool_call_is_withheld_until_it_is_decided(gateway, receiver):
    plain = gateway.call(body=ask(0, model="refund"), headers=APP)
    assert_error(plain, 400, "async_required", "respond-async")
    job = submit(gateway, [ask(0), ask(41, **TOOLS)], APP, workflow="refund")
    waiting = job.reaches("awaiting_approval")
    assert_has(waiting["approval"], withheld=1, decision=None)
    assert "items" not in waiting["approval"]
    assert [text_of(result) for result in job.results()] == ["answer-0"]
    for headers in (APP, bearer("admin")):
        for method, action in (("POST", "/approve"), ("POST", "/reject"), ("GET", "/withheld")):
            assert_error(job.request(method, action, headers=headers), 403, "forbidden", "approver")
    assert receiver.request().json["type"] == "job.awaiting_approval"
    assert b"amount" not in receiver.request().body

    gateway.restart(kill=True)
    [asked] = job.get(DESK)["approval"]["items"]
    assert_has(asked, index=1, tool_calls=[{"name": TOOL, "arguments": '{"amount": 41}'}])
    assert json.loads(job.request("GET", "/withheld", headers=DESK).body) == asked
    assert b"amount" not in job.request("GET", "/results", headers=DESK).body
    assert_error(job.request("POST", "/approve", {"why": 1}, DESK), 400, "invalid_request")
    approved = job.request("POST", "/approve", {"reason": "within policy"}, DESK).json
    assert approved["state"] == "succeeded"
    record = approved["approval"]
    assert_has(record, decision="approved", decided_by="desk", user="operator-7")
    assert record["reason"] == "within policy"
    assert record["requested_at"] < record["decided_at"] < record["expires_at"]
    assert job.results()[1]["body"] == asked["body"]
    assert job.request("POST", "/approve", {"reason": "again"}, DESK).json["approval"] == record
    assert_error(job.request("POST", "/reject", headers=DESK), 409, "job_conflict", "succeeded")
    gateway.wait_for_log(f"{job.id} was approved with the key desk")


def test_what_is_not_approved_never_comes_out(gateway, receiver):
    def withheld(route, workflow="refund"):
        return submit_call(gateway, ask(1, route, model=workflow, **TOOLS), APP, route)

    rejected, cancelled = withheld("messages"), withheld("responses")
    expired, free = submit_call(gateway, ask(1, model="hasty"), APP), withheld("chat", "other_tool")
    assert_has(free.ended(), state="succeeded", approval=None)
    assert_error(free.request("POST", "/approve", headers=DESK), 409, "job_conflict")
    rejected.reaches("awaiting_approval")
    rejected.request("POST", "/reject", {"reason": "no"}, DESK)
    cancelled.reaches("awaiting_approval")
    cancelled.request("POST", "/cancel")
    for job, state in ((rejected, "rejected"), (cancelled, "cancelled"), (expired, "expired")):
        ended = job.ended()
        assert (ended["state"], ended["approval"]["decision"], ended["failed"]) == (state, state, 1)
        assert ended["summary"]["errors"] == {f"approval_{state}": 1}
        assert job.request("POST", "/approve", headers=DESK).status == 409
        [result] = job.results()
        assert (result["status"], result["body"]["error"]["code"]) == (403, f"approval_{state}")
    receiver.request(6)
    told = sorted(request.json["type"].removeprefix("job.") for request in receiver.requests)
    assert told == [*["awaiting_approval"] * 3, "cancelled", "expired", "rejected", "succeeded"]


def test_the_wait_counts_as_approval_time_in_the_jobs_run(serve, upstream):
    upstream.play(echo)
    budget = {"approval": {"tools": [TOOL]}}
    gateway, run = serve(budget), {"x-pacer-run": "r1"}
    job = submit_call(gateway, ask(1, **TOOLS), run)
    job.reaches("awaiting_approval")
    time.sleep(0.5)
    record = job.request("POST", "/approve").json["approval"]
    asked, decided = (datetime.fromisoformat(record[at]) for at in ("requested_at", "decided_at"))
    waited_ms = pytest.approx((decided - asked).total_seconds() * 1000, abs=2)
    wait_for(
        lambda: gateway.request("GET", "/pacer/runs/r1").json["approval_ms"] == waited_ms, "it"
    )
    assert gateway.request("GET", "/pacer/jobs?run=r1").json["jobs"][0]["id"] == job.id


def test_a_rejected_answer_does_not_come_out_of_the_cache(serve, upstream):
    upstream.play(echo)
    rule = {"name": "r", "when": {"risk": "medium"}, "set": {"approval": {"expires": "1h"}}}
    gateway = serve({"rules": [rule], "cache": {"ttl": "1m", "scope": "tenant"}})
    job = submit_call(gateway, ask(1), {"x-pacer-risk": "medium"})
    job.reaches("awaiting_approval")
    job.request("POST", "/reject")
    assert gateway.call(body=ask(1)).status == 200
    assert len(upstream.requests) == 2


def test_every_form_of_tool_call_is_withheld(serve, upstream):
    def says(**message):
        return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}

    def gives(status, *output):
        return {"object": "response", "id": "resp_1", "status": status, "output": output}

    def holds(kind):
        block = {"type": kind, "id": "t", "name": TOOL, "input": {}}
        return {"type": "message", "content": [block], "stop_reason": "end_turn"}

    named = {"name": TOOL, "arguments": "{}"}
    forms = [
        ("chat", says(function_call=named)),
        ("chat", says(tool_calls=[{"type": "custom", "custom": {"name": TOOL, "input": "x"}}])),
        ("responses", gives("completed", {"type": "mcp_call"} | named)),
        ("responses", gives("completed", {"type": "mcp_approval_request"} | named)),
        ("responses", gives("completed", {"type": "shell_call", "action": {}})),
        ("responses", gives("completed", {"type": "computer_call", "action": {}})),
        ("responses", gives("queued")),  # its id would fetch whatever it calls later
        ("messages", holds("mcp_tool_use")),
        ("messages", holds("server_tool_use")),
        ("responses", gives("completed", {"type": "web_search_call"})),
        ("responses", gives("completed", {"type": "mcp_call", "name": "other"})),
    ]
    upstream.play(lambda request: whole(forms[number_of(request)][1]))
    budget = {"approval": {"tools": [TOOL, "shell", "computer_use_preview"]}}
    batch = [{"url": PATHS[route], "body": ask(n, route)} for n, (route, _) in enumerate(forms)]
    job = submit(serve(budget | {"stream_upstream": False}), batch)
    job.reaches("awaiting_approval")
    assert [(result["index"], result["status"]) for result in job.results()] == [
        (9, 200),
        (10, 200),
    ]


@pytest.mark.parametrize("kept_in", ["sqlite"], indirect=True)
def test_the_webhook_is_signed_retried_and_survives_a_crash(gateway, receiver):
    receiver.play(whole({}, 500), [hang], whole({}))
    job = submit(gateway, items(2), APP)
    receiver.request(1)
    gateway.restart(kill=True)
    message = receiver.request(2)
    assert len({(each.headers["webhook-id"], each.body) for each in receiver.requests}) == 1
    signed = "{webhook-id}.{webhook-timestamp}.".format_map(message.headers).encode() + message.body
    signature = base64.b64encode(hmac.digest(SIGNING_KEY, signed, hashlib.sha256)).decode()
    assert message.headers["webhook-signature"] == f"v1,{signature}"
    assert message.json["type"] == "job.succeeded"
    assert message.json["data"] == {k: v for k, v in job.get().items() if k != "events_url"}
    assert message.finished.wait(5)
    gateway.restart()
    later = submit(gateway, items(1), APP)
    assert receiver.request(3).json["data"]["id"] == later.id
