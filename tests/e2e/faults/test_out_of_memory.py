"""Each allocation fails in turn. An answer is then right or plainly an error, and pacer goes on."""

import itertools
import json
import re
import signal
import subprocess

import pytest
from harness.checks import assert_has
from harness.dialects import ROUTES, UPSTREAM_KEY, answer, error_body, healthy, request_body
from harness.failover import TALK_ROUTES
from harness.gateway import SANITIZER_OUTPUT, run_pacer
from harness.jobs import Job, echo, items
from harness.steering import PROGRAM, Steering, needs_program
from harness.upstream import whole
from harness.wire import PATIENCE, wait_for

pytestmark = needs_program

KEY, BOUND_KEY = "canary-backend-key", "canary-tenant-key"
AUTH = {"authorization": f"Bearer {KEY}"}
BOUND = {"authorization": f"Bearer {BOUND_KEY}"}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
HISTORY = [
    {"role": role, "content": f"{n} " + "word\n" * 60}
    for n, role in enumerate(["system", *["user", "assistant"] * 4, "user"])
]
ITEMS = [{"id": "a", "text": "<p>one &amp; two</p>", "format": "html"}, {"id": "b", "text": "x\ny"}]
STATUS = {"message": "Looking it up"}
numbers = itertools.count()


def everything_on(upstream, counts_exactly=False):
    at = {"url": upstream.url, "api_key": UPSTREAM_KEY, "breaker": {"failures": 1000}}
    priced = {"upstream": "u", "price": {"input": 1, "output": 2}}
    priced |= {"tokenizer": "cl100k_base"} if counts_exactly else {}
    packed = {"models": ["m"], "on_oversize": "pack", "max_input_tokens": 600}
    checked = {"stream_upstream": True, "accept": {"regex": "one"}, "max_retries": 0}
    checked |= {"models": ["m"]}
    limits = {"requests_per_minute": 10**6, "max_concurrency": 50, "usd_per_day": 1000}
    return {
        "upstreams": {"u": at | {"kind": "vllm", "metrics_url": "off", "concurrency": 50}}
        | {"claude": at | {"kind": "anthropic"}},
        "models": dict.fromkeys(["m", "gone"], priced) | {"c": priced | {"upstream": "claude"}},
        "workflows": {
            "default": {"max_output_tokens": 100, "instructions": "Be brief."},
            "failover": {"models": ["gone", "m"]},
            "fallback": {"models": ["gone"], "fallback_reply": {"text": "Sorry."}},
            "translated": {"models": ["c"], "max_output_tokens": 100},
            "cached": {"models": ["m"], "cache": {"ttl": "1h"}},
            "packed": packed,
            "agent": {"models": ["m"], "run": {"max_calls": 5, "max_repeats": 2}},
            "checked": checked,
        },
        "keys": [
            {"name": "backend", "key": KEY, "admin": True},
            {"name": "bound", "key": BOUND_KEY, "tenant": "acme"},
        ],
        "tiers": {"default": limits | {"per_user": limits}},
        "retry_budget": {"per_second": 1000},
        "passthrough": "u",
    }


def play(request):
    if request.target.endswith("/files"):
        return whole({"data": []}, 200, {"connection": "close"})
    if request.json["model"] == "gone":
        return whole(error_body("chat"), 404, {"connection": "close"})
    return healthy(request)


def call(route="chat", headers=None, **members):
    return lambda gateway, new: gateway.call(route, None, AUTH | new | (headers or {}), **members)


def ask(method, path, body=None, headers=None):
    return lambda gateway, new: gateway.request(method, path, body, AUTH | new | (headers or {}))


def once(gateway, new):
    return call(headers={"idempotency-key": new["x-pacer-user"]})(gateway, new)


MEMO = {"x-pacer-workflow": "cached"}
# The requests of each come from a user who is new.
SCENES = {
    "whole": [call(route) for route in ROUTES],
    "stream": [call(route, stream=True) for route in ("chat", "responses", "messages")],
    "status events": [call(headers={"x-pacer-status": 1}, stream=True)],
    "failover": [call(model="failover", stream=True), call(model="fallback")],
    "translation": [call(model="translated", tools=TOOLS, stream=s) for s in (False, True)],
    "cache": [call(model="cached"), call(model="cached"), call(model="cached", stream=True)],
    "cached stream": [call(model="cached", stream=True), call(model="cached")],
    "cached vectors": [call("embeddings", model="cached")] * 2,
    "idempotency": [once, once],
    "packing": [call(model="packed", messages=HISTORY, pacer={"context": ITEMS})],
    **{f"assembled {route}": [call(route, model="checked")] for route in TALK_ROUTES},
    "keys": [call(headers={"authorization": f"Bearer {key}"}) for key in (BOUND_KEY, "wrong")],
    "keys and ids": [call("responses", BOUND, previous_response_id="unknown"), call("responses")],
    "passthrough": [ask("POST", "/v1/files", b"file")],
    "memo": [ask("PUT", "/pacer/memo/a%20b", b"plan", MEMO)],
    "models": [ask("GET", "/v1/models"), ask("GET", "/pacer/workflows")],
}


def drop_nulls(members):
    return {name: value for name, value in members.items() if value is not None}


def shape(response):
    """What must be the same each time, whether the model or the cache has answered."""
    text = re.sub(r'req_[0-9a-f]{16}|(?<="created":)\d+', "0", response.body.decode())
    kind = response.headers.get("content-type")
    if kind and kind.startswith("text/event-stream"):
        pieces = re.findall(r'"(?:content|text|delta|arguments)":"((?:[^"\\]|\\.)+)"', text)
        name, last = response.events[-1]
        return response.status, "".join(pieces), name or last
    body = json.loads(text) if text.startswith("{") else {}
    choices = [
        (drop_nulls(c.get("message", c)), c["finish_reason"]) for c in body.get("choices", [])
    ]
    return response.status, kind, choices or body.get("data") or body or text


def is_plainly_an_error(response):
    """One that does not blame the caller."""
    if response is None or response.cut:
        return True
    if response.status == 200 and response.headers["content-type"].startswith("text/event-stream"):
        return response.events[-1][0] == "error"
    if response.status == 409:  # there was no memory to keep the first call's answer
        return response.json["error"]["code"] == "answer_gone"
    return response.status >= 500 and response.json["error"]["code"]


def attempt(request, *arguments):
    try:
        return request(*arguments)
    except (ConnectionError, EOFError):
        return None


def sent(upstream):
    """What the upstream has been asked since the last look."""
    requests, upstream.requests = upstream.requests, []
    salt = rb'"cache_salt":"[^"]+"'  # its secret is the gateway's own
    return {(r.target, str(r.headers), re.sub(salt, b"salt", r.body)) for r in requests}


@pytest.fixture
def gateway(start_steered, upstream):
    upstream.play(play)
    return start_steered(everything_on(upstream))


def sweep_requests(gateway, requests, judge, depth=5):
    def run():
        new = {"x-pacer-user": f"user-{next(numbers)}"}
        return [attempt(request, gateway, new) for request in requests]

    def act():
        with gateway.steering.failing():
            responses = run()
        assert gateway.process.poll() is None, gateway.log
        judge(responses, gateway.steering.has_struck)

    assert gateway.steering.sweep(act, depth=depth) > 3
    assert gateway.steering.sweep(act, lasting=True, depth=3) > 3


@pytest.mark.parametrize("scene", SCENES)
def test_calls(start_steered, start_gateway, upstream, scene):
    upstream.play(play)
    config = everything_on(upstream, counts_exactly=scene == "packing")
    gateway, unharmed = start_steered(config), start_gateway(config)
    right = [request(unharmed, {"x-pacer-user": "first"}) for request in SCENES[scene]]
    assert all(each.status < 300 or scene.startswith("keys") for each in right), right
    for index, request in enumerate(SCENES[scene]):  # as when an earlier one has failed
        request(unharmed, {"x-pacer-user": f"alone-{index}"})
    rightly_sent = sent(upstream)

    def judge(responses, struck):
        assert not (unusual := sent(upstream) - rightly_sent), unusual
        for response, wanted in zip(responses, right, strict=True):
            if not (struck and is_plainly_an_error(response)):
                assert shape(response) == shape(wanted), response
                assert response.id

    sweep_requests(gateway, SCENES[scene], judge)


def test_calls_in_a_cluster(start_steered, upstream, valkey, postgres):
    upstream.play(play)
    cluster = valkey.cluster | {"postgres": postgres.url}
    gateway = start_steered(everything_on(upstream) | {"cluster": cluster})
    gateway.steering.haste = True
    requests = [call(model="cached"), call(model="cached"), once]
    right = shape(call()(gateway, {}))

    def judge(responses, struck):
        for response in responses:
            assert (struck and is_plainly_an_error(response)) or shape(response) == right, response

    sweep_requests(gateway, requests, judge, depth=3)
    assert gateway.trace(call()(gateway, {}))["status"] == "ok"


def figures(response):
    """A page, less the numbers and times that move by themselves."""
    return response.status, re.sub(rb"\d[\d.e+-]*", b"0", response.body)


PAGES = [
    "/metrics",
    "/healthz",
    "/pacer/limits",
    "/pacer/queue",
    "/pacer/report?by=workflow",
    "/pacer/traces",
    "/pacer/traces?view=feature",
    "/pacer/why",
    "/pacer/series?columns=calls&step=1d&since=1h",
]


@pytest.mark.parametrize("path", PAGES)
def test_pages(gateway, path):
    gateway.trace(gateway.call(headers=AUTH, stream=True))
    right = gateway.request("GET", path, None, AUTH)
    assert right.status == 200

    def judge(responses, struck):
        if not (struck and is_plainly_an_error(responses[0])):
            assert figures(responses[0]) == figures(right)

    sweep_requests(gateway, [ask("GET", path)], judge, depth=3)


def test_a_run(gateway):
    def in_run(method, action, body=None):
        def request(gateway, new):
            run = new["x-pacer-user"]
            if not method:
                return gateway.call(headers=AUTH | {"x-pacer-run": run}, model="agent")
            return gateway.request(method, f"/pacer/runs/{run}{action}", body, AUTH)

        return request

    span = {"name": "search", "kind": "tool", "duration_ms": 5, "cost_usd": 0.25}
    steps = [in_run(None, ""), in_run("POST", "/spans", span), in_run("POST", "/status", STATUS)]
    steps += [in_run("POST", "/finish", {"success": True}), in_run("GET", "")]

    def judge(responses, struck):
        failures = [is_plainly_an_error(each) for each in responses]
        assert struck or not any(failures), responses
        if not any(failures):
            assert all(each.status < 300 for each in responses), responses
            assert_has(responses[-1].json, calls=1, success=True, tool_ms=5)
            cost = responses[-1].json["cost_usd"]  # a call's end can be lost, as its trace can
            assert cost > 0.25 or (struck and cost == 0.25)

    sweep_requests(gateway, steps, judge, depth=3)


def test_a_job_that_is_accepted_gets_done(gateway, upstream):
    upstream.play(echo)
    steering, accepted = gateway.steering, []
    steering.haste = True

    def is_over(job):
        response = attempt(job.request, "GET")
        return steering.has_struck or response.json["state"] == "succeeded"

    def submit():
        """False for a refusal that is due to an earlier round, which would end the sweep."""
        response = attempt(ask("POST", "/pacer/jobs", {"requests": items(1)}), gateway, {})
        if is_plainly_an_error(response):
            return steering.has_struck
        accepted.append(Job(gateway, response, AUTH))
        return wait_for(lambda: is_over(accepted[-1]), "a failure or the job's end")

    def act():
        with steering.failing():
            wait_for(submit, "a job to be accepted")

    assert steering.sweep(act, depth=3, calm=5) > 30
    assert accepted
    for job in accepted:
        assert job.ended()["state"] == "succeeded", job.results()
        job.assert_answered(1)


def test_reloads(gateway, upstream, start_upstream):
    sink = start_upstream(whole({})).url
    config = everything_on(upstream)
    config["workflows"]["checked"] = {
        "models": ["m"],
        "accept": {"schema": {"type": "object", "properties": {"a": {"pattern": "b"}}}},
        "rules": [{"name": "easy", "when": {"risk": "low"}, "set": {"models": ["c"]}}],
    }
    config["webhooks"] = {"hook": {"url": sink, "secret": "canary-secret"}}
    config["alerts"] = [{"name": "slow", "metric": "ttft_ms.p95", "above": 9000, "notify": "hook"}]
    gateway.write_config(config | {"export": {"jsonl": "out", "otlp": {"url": sink}}})

    def act():
        start = len(gateway.log)
        with gateway.steering.failing():
            gateway.process.send_signal(signal.SIGHUP)
            outcome = gateway.wait_for_log("reloaded the|reload refused.*", start)[0]
        assert outcome == "reloaded the" or "memory" in outcome, outcome
        assert gateway.call(headers=AUTH).json == answer("chat").body
        assert upstream.requests[-1].json["max_tokens"] == 100

    assert gateway.steering.sweep(act, depth=4) > 30
    assert gateway.steering.sweep(act, lasting=True, depth=2) > 10


def test_commits_lose_nothing(gateway):
    """Only the writers allocate here: the disk is full until the calls are over."""
    steering, calls = gateway.steering, []
    steering.haste = True

    def act():
        steering.disk_full = True
        calls.append(gateway.call(headers=AUTH))
        gateway.request("GET", "/readyz")
        size = written()
        with steering.failing():
            steering.disk_full = False
            wait_for(lambda: written() != size or steering.has_struck, "a commit", every=0.005)

    def written():
        return (gateway.data_dir / "pacer.db-wal").stat().st_mtime_ns

    assert steering.sweep(act, depth=4) > 10
    assert steering.sweep(act, lasting=True, depth=4) > 10
    gateway.stop()
    assert [trace["request_id"] for trace in gateway.traces()] == [each.id for each in calls]
    [row] = json.loads(run_pacer("report", "--format", "json", *gateway.source).stdout)["rows"]
    assert row["calls"] == row["total_ms"]["n"] == row["input_tokens"]["n"] == len(calls)


def start(steering, *arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([PROGRAM, *map(str, arguments)], env=steering.env, **pipes)


def test_start_up(upstream, tmp_path):
    steering, file = Steering.create(tmp_path), tmp_path / "pacer.yaml"
    file.write_text(f"upstreams: {{u: {{url: '{upstream.url}'}}}}\nexport: {{jsonl: out}}")

    def act():
        with steering.failing():
            process = start(
                steering, "serve", "-c", file, "--listen", "127.0.0.1:0", "--workers", 2
            )
            log = "".join(itertools.takewhile(lambda line: "listening" not in line, process.stderr))
        process.terminate()
        log += process.communicate(timeout=PATIENCE)[1]
        assert not SANITIZER_OUTPUT.search(log), log
        assert process.returncode in (0, 1, 2) and ("stopped" in log or "memory" in log), log

    assert steering.sweep(act, depth=2, calm=5) > 30


@pytest.mark.parametrize("form", ["json", "table"])
def test_a_report(serve, tmp_path, form):
    gateway, steering = serve(), Steering.create(tmp_path)
    gateway.trace(gateway.call(body=request_body("chat", stream=True)))
    arguments = ["report", "--format", form, "--by", "workflow", *gateway.source]

    def words(text):
        return re.sub(r"\d[\d.e+-]*|\s+", "", text)

    right = words(run_pacer(*arguments).stdout)

    def act():
        with steering.failing():
            process = start(steering, *arguments)
            output, log = process.communicate(timeout=PATIENCE)
        assert not SANITIZER_OUTPUT.search(log), log
        assert words(output) == right if process.returncode == 0 else "memory" in log, log

    assert steering.sweep(act, depth=2) > 10
