"""Jobs on one gateway: submission, results, progress, cancelling, and who may see what."""

import json
import threading
import time

import anthropic
import openai
import pytest
from harness.checks import assert_error, assert_has
from harness.dialects import CALLER_KEY, PATHS, ROUTES, answer, error_body
from harness.failover import STEADY, after, late
from harness.gateway import one_model
from harness.jobs import (
    PREFER,
    Job,
    ask,
    bearer,
    echo,
    items,
    key,
    number_of,
    submit,
    submit_call,
    text_of,
)
from harness.upstream import close, hang, whole
from harness.wire import PATIENCE, wait_for

PRICE = {"price": {"input": 1000, "output": 2000}}  # $0.025 for a usual answer


def failing(status, kind="server_error", headers=None):
    return whole(error_body("chat", kind, "no"), status, headers)


def test_a_batch_runs_at_its_width_and_sums_itself_up(serve, upstream, kept_in):
    gate = threading.Event()

    def script(request):
        if number_of(request) == 5:
            return failing(400, "bad_prompt")
        if number_of(request) == 6:
            return whole(b"<html>\nno</html>", 400, {"content-type": "text/html"})
        pretty = json.dumps(answer("chat", [f"answer-{number_of(request)}"]).body, indent=1)
        return whole(pretty.replace("\n", "\r\n").encode())

    upstream.play(lambda request: [lambda _: gate.wait(PATIENCE), *script(request)])
    gateway = serve(model=PRICE, **kept_in)
    batch = [*items(10), ask(10, stream=True, stream_options={}), ask(11, max_tokens="many")]
    job = submit(gateway, batch, {"x-pacer-user": "u1"}, parallel=3)
    assert job.accepted.headers["location"] == job.path
    events = gateway.connect().send("GET", job.events_url).response()
    upstream.request(2)
    time.sleep(0.3)
    assert len(upstream.requests) == 3
    assert_has(job.get(), state="running", done=0, total=12, eta_s=None, summary=None)
    gate.set()

    done = job.ended()
    assert_has(done, state="succeeded", done=12, failed=3, eta_s=0, error=None, cost_usd=0.225)
    errors = {"bad_prompt": 1, "upstream_error": 1, "invalid_request": 1}
    assert_has(done["summary"], succeeded=9, not_run=0, output_tokens=63, errors=errors)
    results = job.results()
    assert [r["index"] for r in results] == list(range(12))
    assert [r["status"] for r in results] == [200] * 5 + [400, 400] + [200] * 4 + [400]
    assert_has(results[0], custom_id="c0")
    assert (results[10]["custom_id"], text_of(results[10])) == (None, "answer-10")
    assert not [r for r in upstream.requests if "stream" in r.json or "prefer" in r.headers]
    *earlier, last = [data for _, data in events.read().events]
    assert {event["type"] for event in earlier} == {"progress"} and not events.cut
    assert last == {"type": "done"} | {k: v for k, v in done.items() if k != "events_url"}
    traces = gateway.traces(12)
    assert {(t["job"], t["user"]) for t in traces} == {(job.id, "u1")}
    assert {t["request_id"] for t in traces} == {r["request_id"] for r in results}


def test_any_call_becomes_a_job_on_request(serve, upstream):
    upstream.play(echo)
    gateway = serve()
    for number, route in enumerate(ROUTES):
        job = submit_call(gateway, ask(number, route), {"prefer": "wait=1, Respond-Async"}, route)
        assert job.accepted.headers["preference-applied"] == "respond-async"
        assert job.ended()["cost_usd"] is None
        [result] = job.results()
        assert result["body"] == answer(route, [f"answer-{number}"]).body
    assert [r.target for r in upstream.requests] == list(PATHS.values())
    refused = gateway.call("messages", b"{", PREFER)
    assert_error(refused, 400, "invalid_request", "JSON", route="messages")
    assert gateway.trace(refused)["status"] == "rejected"

    upstream.play(whole(b"<p>\nno</p>", 400, {"content-type": "text/html"}))
    job = submit_call(gateway, ask(0))
    assert job.ended()["error"]["code"] == "upstream_error"
    assert_has(job.results()[0], status=400, body="<p>\nno</p>")


def test_async_workflows_refuse_plain_calls_and_apply_their_job_settings(serve, upstream):
    upstream.play(echo)
    long = {"name": "long", "when": {"input_tokens_over": 200}, "set": {"async": True}}
    budget = {"max_output_tokens": 10, "rules": [long], "cache": {"ttl": "1m", "scope": "tenant"}}
    gateway = serve(budget | {"job": {"set": {"max_output_tokens": 900}}})
    assert gateway.call(body=ask(1)).status == 200
    submit_call(gateway, ask(1)).ended()
    assert [r.json["max_tokens"] for r in upstream.requests] == [10, 900]

    turns = [{"role": "user", "content": "word " * 400}, *ask(2)["messages"]]
    for sdk, base in ((openai.OpenAI, "/v1"), (anthropic.Anthropic, "")):
        with sdk(base_url=gateway.url + base, api_key=CALLER_KEY) as client:
            calls = client.chat.completions if base else client.messages
            with pytest.raises((openai.BadRequestError, anthropic.BadRequestError)) as refusal:
                calls.create(model="m", messages=turns, max_tokens=50)
            assert refusal.value.response.json()["error"]["code"] == "async_required"
            raw = calls.with_raw_response.create(
                model="m", messages=turns, max_tokens=50, extra_headers=PREFER
            )
            assert raw.status_code == 202
    upstream.request(3)


def test_a_bad_batch_is_refused_whole(serve, upstream):
    workflows = {"default": {}, "a": {"models": ["m"]}}
    forwards = {"forward_headers": ["x-team", "x-user-token"]}
    gateway = serve(upstream=forwards, workflows=workflows, limits={"job_items": 3})
    good = items(1)[0]
    mcp = {"type": "mcp", "server_label": "shop"}
    for body, named in [
        (b'{"requests": [', "valid JSON"),
        (b'{"requests": [{"a": "\xff"}]}', "UTF-8"),
        ([good], "an object"),
        ({"requests": []}, "one or more"),
        ({"request": [good]}, 'did you mean "requests"'),
        ({"requests": [good], "parallel": 0}, "parallel"),
        ({"requests": [good], "parallel": 513}, "512"),
        ({"requests": [good, 7, good]}, "requests[1]"),
        ({"requests": [good, 7]}, "requests[1]"),
        ({"requests": [good, "text"]}, "requests[1]"),
        ({"requests": [{"custom_id": "a", "messages": []}]}, '"body"'),
        ({"requests": [good | {"url": "/pacer/jobs"}]}, '"url"'),
        ({"requests": [good | {"url": "/v1/messages?a=1\r\nx-pacer-tier: pro"}]}, '"url"'),
        ({"requests": [good | {"url": "/v1/messages?api%2Dkey=1"}]}, "credential"),
        ({"requests": [ask(0, tools=[mcp | {"authorization": CALLER_KEY}])]}, "credential"),
        ({"requests": [ask(0, tools=[mcp | {"headers": {"X-Key": CALLER_KEY}}])]}, "credential"),
        ({"requests": [ask(0, mcp_servers=[{"authorization_token": CALLER_KEY}])]}, "credential"),
        ({"requests": [good | {"method": "GET"}]}, "POST"),
        ({"requests": [good | {"custom_id": "x" * 257}]}, "custom_id"),
        ({"requests": [good, ask(1, model="a")]}, "one workflow"),
    ]:
        assert_error(gateway.request("POST", "/pacer/jobs", body), 400, "invalid_request", named)
    for members, headers, status, code in [
        ({"requests": items(4)}, {}, 413, "body_too_large"),
        ({"workflow": "b"}, {}, 400, "unknown_workflow"),
        ({"workflow": "a"}, {"x-pacer-workflow": "default"}, 400, "invalid_request"),
        ({}, {"x-pacer-tennant": "a"}, 400, "invalid_request"),
        ({}, {"x-user-token": CALLER_KEY}, 400, "invalid_request"),
        ({}, {"origin": "https://elsewhere.example"}, 403, "forbidden"),
    ]:
        body = {"requests": [good]} | members
        assert_error(gateway.request("POST", "/pacer/jobs", body, headers), status, code)
    assert gateway.request("GET", "/pacer/jobs").json == {"jobs": [], "next": None}

    upstream.play(echo)
    job = submit(gateway, [{"params": ask(0, "messages", model="a")}], {"x-team": "blue"})
    assert_has(job.ended(), workflow="a", state="succeeded")
    assert (upstream.request().target, upstream.request().headers["x-team"]) == (
        "/v1/messages",
        "blue",
    )


def test_a_job_never_needs_the_callers_key(start_gateway, upstream, backup):
    backup.play(echo)
    config = one_model(backup, {"models": ["theirs", "m"]})
    config["upstreams"]["own"] = {"url": upstream.url, "forward_auth": True}
    config["models"]["theirs"] = {"upstream": "own"}
    config["workflows"] |= {"only": {"models": ["theirs"]}, "open": {}}
    gateway, sdk = start_gateway(config), {"authorization": f"Bearer {CALLER_KEY}"}
    for body in (
        {"workflow": "only", "requests": items(1)},
        {"workflow": "open", "requests": [ask(0), ask(1, model="theirs")]},
    ):
        refused = gateway.request("POST", "/pacer/jobs", body, sdk)
        assert_error(refused, 400, "invalid_request", "forward_auth")
    submit(gateway, items(2), sdk).assert_answered(2)
    assert not upstream.requests
    bare = start_gateway(None, "--upstream", upstream.url)
    assert_error(bare.call(headers=PREFER | sdk), 400, "invalid_request", "forward_auth")


def test_an_idempotency_key_makes_one_job(serve, upstream, kept_in):
    upstream.play(echo)
    gateway, once = serve(**kept_in), {"idempotency-key": "k"}
    batch = [*items(3), ask(3, padding="x" * 100_000)]
    sent = [gateway.connect().send("POST", "/pacer/jobs", {"requests": batch}, once) for _ in "abc"]
    [first, *others] = [Job(gateway, each.response().read()) for each in sent]
    assert {job.id for job in others} == {first.id}
    first.ended()
    assert submit(gateway.restart(), batch, once).id == first.id
    conflict = gateway.request("POST", "/pacer/jobs", {"requests": items(2)}, once)
    assert_error(conflict, 422, "idempotency_conflict")
    assert len(upstream.requests) == 4
    assert submit(gateway, items(1), once | {"x-pacer-tenant": "other"}).id != first.id


def test_cancelling_closes_the_upstream_requests(serve, upstream, kept_in):
    upstream.play(echo, echo, [hang])
    gateway = serve(model=PRICE, **kept_in)
    job = submit(gateway, items(50), parallel=4)
    upstream.request(5)
    asked_at = time.monotonic()
    cancelled = job.request("POST", "/cancel").json
    assert_has(cancelled, state="cancelled", done=2)
    assert cancelled["summary"]["not_run"] == 48
    for request in upstream.requests[2:]:
        assert request.hung_up.wait(PATIENCE)
        assert request.hung_up_at - asked_at < 5
    assert job.request("POST", "/cancel").json["ended_at"] == cancelled["ended_at"]
    job.until(lambda job: job["cost_usd"] > 0.05, "the cost of what was cut short")
    assert [r["status"] for r in job.results()] == [200, 200] and len(upstream.requests) == 6
    assert sorted(t["status"] for t in gateway.traces(6)) == ["cancelled"] * 4 + ["ok"] * 2


def test_items_wait_out_outages_and_rate_limits(serve, upstream):
    upstream.play(failing(503))
    budget = {"max_retries": 0, "fallback_reply": {"text": "Sorry."}}
    tiers = {"default": {}, "narrow": {"max_concurrency": 1}}
    gateway = serve(budget, STEADY, tiers=tiers)
    job = submit(gateway, items(20), parallel=2)
    assert_has(job.until(lambda job: job["waiting_on"]), waiting_on="server_error", done=0)
    upstream.request(1)
    assert {number_of(request) for request in upstream.requests} <= {0, 1}
    upstream.play([close], failing(429, "rate_limit_exceeded", {"retry-after": "1"}), echo)
    assert job.assert_answered(20)["waiting_on"] is None

    upstream.play(late(0.1, echo))
    submit(gateway, items(3), {"x-pacer-tier": "narrow"}, parallel=2).assert_answered(3)
    assert "rate_limited" in [trace["error_code"] for trace in gateway.traces(27)]


@pytest.mark.parametrize(("status", "result"), [(500, 500), (403, 502)])
def test_an_item_that_breaks_the_server_fails_alone(serve, upstream, status, result):
    gate = threading.Event()
    broken = [lambda _: gate.wait(PATIENCE), *failing(status)]
    upstream.play(lambda request: broken if number_of(request) == 1 else echo(request))
    job = submit(serve({"max_retries": 0}, STEADY), items(3))
    job.until(lambda job: job["done"] == 2)
    gate.set()
    assert_has(job.ended(), state="succeeded", failed=1)
    assert [each["status"] for each in job.results()] == [200, result, 200]
    assert len(upstream.requests) == 2 + 4


def test_the_deadline_starts_when_an_item_is_sent(serve, upstream):
    upstream.play([hang], [hang], [hang], echo)
    gateway = serve(upstream=STEADY | {"concurrency": 1})
    job = submit(gateway, items(3), {"x-pacer-deadline-ms": "700"})
    assert job.ended()["summary"]["errors"] == {"deadline_exceeded": 3}
    assert len(upstream.requests) == 3
    assert ["to 700 ms" in each["body"]["error"]["message"] for each in job.results()] == [True] * 3
    traces = gateway.traces(3)
    assert max(trace["stages"]["queue_ms"] for trace in traces) > 1300
    assert all(t["total_ms"] - t["stages"]["queue_ms"] > 690 for t in traces)


def test_an_item_keeps_to_its_runs_deadline(serve, upstream):
    upstream.play([hang])
    gateway = serve({"run": {"max_total_ms": 1000}}, {"concurrency": 1})
    job = submit(gateway, items(2), {"x-pacer-run": "r1"})
    assert job.ended()["failed"] == 2
    messages = [each["body"]["error"]["message"] for each in job.results()]
    assert len(messages) == 2 and all("run.max_total_ms" in each for each in messages)


def test_jobs_lapse_with_retention(serve, upstream, kept_in):
    upstream.play(echo)
    gateway, once = serve(retention={"jobs": "1s"}, **kept_in), {"idempotency-key": "k"}
    job = submit(gateway, items(2), once)
    wait_for(lambda: submit(gateway, items(2), once).id != job.id, "the key to be free", 0.2)
    assert_error(job.request("GET", "/results"), 404, "not_found")


def test_large_results_arrive_whole_at_a_slow_reader(serve, upstream, kept_in):
    upstream.play(lambda request: answer("chat", ["x" * 400_000]).script(request))
    job = submit(serve(**kept_in), items(30))
    job.ended()
    leaver = job.gateway.connect()
    leaver.send("GET", job.path + "/results").response()
    response = job.gateway.connect().send("GET", job.path + "/results").response()
    assert response.headers["x-pacer-job-state"] == "succeeded"
    time.sleep(0.3)
    leaver.close()
    lines = [json.loads(line) for line in response.read().body.splitlines()]
    assert [(r["index"], len(text_of(r))) for r in lines] == [(n, 400_000) for n in range(30)]


def test_no_tenant_can_read_or_affect_anothers_job(start_gateway, upstream, kept_in):
    gate = threading.Event()
    upstream.play(after(lambda _: gate.wait(PATIENCE), echo))
    config = one_model(upstream, **kept_in)
    config["workflows"]["other"] = {"models": ["m"]}
    config["keys"] = [
        key("acme", tenant="acme"),
        key("narrow", tenant="acme", workflows=["other"]),
        key("rival", tenant="rival"),
        key("boss", tenant="rival", approver=True, admin=True),
        key("backend"),
        key("admin", admin=True),
    ]
    gateway = start_gateway(config)
    job = submit(gateway, items(2), bearer("acme"), parallel=1)
    theirs = submit(gateway, items(1), bearer("rival"))

    def listed(headers, query=""):
        response = gateway.request("GET", "/pacer/jobs" + query, headers=headers)
        return [each["id"] for each in response.json["jobs"]]

    actions = [("GET", each) for each in ("", "/events", "/results", "/withheld")]
    actions += [("POST", each) for each in ("/cancel", "/approve", "/reject", "/resume")]
    as_rival = {"x-pacer-tenant": "rival"}
    strangers = [bearer(name) for name in ("rival", "boss", "backend", "narrow")]
    for headers in [*strangers, bearer("backend") | as_rival, bearer("admin") | as_rival]:
        for method, action in actions:
            assert_error(job.request(method, action, headers=headers), 404, "not_found")
        assert job.id not in listed(headers)
    for method, action in actions:
        assert gateway.request(method, job.path + action).status == 401
    as_acme = {"x-pacer-tenant": "acme"}
    assert job.request("GET", headers=bearer("rival") | as_acme).status == 403
    assert gateway.request("GET", "/pacer/jobs?tenant=acme", None, bearer("boss")).status == 403
    refused = gateway.request("POST", "/pacer/jobs", {"requests": items(1)}, bearer("narrow"))
    assert_error(refused, 403, "forbidden")

    token = job.events_url.partition("?")[2]
    for path in (theirs.path + "/events", job.path, job.path + "/results", "/pacer/jobs"):
        assert gateway.request("GET", f"{path}?{token}").status == 401
    assert gateway.request("POST", f"{job.path}/cancel?{token}").status == 401
    assert gateway.request("GET", job.events_url + "0").status == 401
    with gateway.connect() as browser:
        browser.send("GET", job.events_url).response().read_until(b'"progress"')

    assert job.get(bearer("backend") | as_acme)["state"] == "running"
    assert listed(bearer("acme")) == listed(bearer("admin"), "?tenant=acme") == [job.id]
    assert listed(bearer("admin"), "?workflow=default&state=") == [theirs.id, job.id]
    page = gateway.request("GET", "/pacer/jobs?limit=1", headers=bearer("admin")).json
    assert listed(bearer("admin"), f"?before={page['next']}") == [job.id]
    assert listed(bearer("admin"), "?state=failed") == []
    assert gateway.request("GET", "/pacer/jobs?state=x", None, bearer("admin")).status == 400

    upstream.request(1)
    gateway.reload(config | {"keys": config["keys"][1:]})
    gateway.wait_for_log("reloaded")
    gate.set()
    job.headers = bearer("admin")
    job.reaches("paused")
    assert [result["status"] for result in job.results()] == [200]


@pytest.mark.threads
def test_jobs_on_several_loops_through_a_reload(start_gateway, upstream):
    upstream.play(echo)
    gateway = start_gateway(one_model(upstream), "--workers", "3")
    kept, dropped = (submit(gateway, items(150), parallel=16) for _ in range(2))
    events = gateway.connect().send("GET", kept.events_url).response()
    upstream.request(40)
    gateway.reload(one_model(upstream, {"max_output_tokens": 50}))
    dropped.request("POST", "/cancel")
    kept.assert_answered(150)
    assert events.read().events[-1][1]["type"] == "done"
    assert len(dropped.results()) == dropped.get()["done"]


def test_one_tenants_jobs_leave_room_for_anothers(serve, upstream):
    upstream.play(lambda request: echo(request) if number_of(request) == 9999 else [hang])
    gateway = serve(upstream={"concurrency": 2})
    hogs = [submit(gateway, items(512), {"x-pacer-tenant": "hog"}, parallel=512) for _ in "abc"]
    hogs[0].reaches("running")
    assert submit(gateway, [ask(9999)]).reaches("running")
    assert [hog.get()["state"] for hog in hogs] == ["running", "queued", "queued"]
    for hog in reversed(hogs):
        hog.request("POST", "/cancel")
    wait_for(lambda: 9999 in map(number_of, upstream.requests), "the other tenant's item")
