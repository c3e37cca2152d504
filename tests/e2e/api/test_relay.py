"""What pacer has no reason to change stays byte for byte, and every call is recorded."""

import json

import pytest
from harness.checks import assert_error, assert_has
from harness.dialects import (
    CALLER_KEY,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    PATHS,
    ROUTES,
    SERVED_MODEL,
    STREAM_ROUTES,
    UPSTREAM_KEY,
    answer,
    error_body,
    request_body,
)
from harness.gateway import one_model
from harness.upstream import close, head, stream, whole

# What a parser and a writer would respell, reorder or refuse.
ODDITIES = (
    rb' "z" : [1.0, 1E2, -0, 12345678901234567890123, "\ud800\u00e9\/"],' + b"\r\n\t"
    b'"z": {"model": "m", "pacer": 1, "stream": true},'
)


def odd(value):
    return b" {" + ODDITIES + json.dumps(value).encode()[1:] + b"\n"


@pytest.mark.parametrize("route", ROUTES)
def test_a_whole_call(serve, upstream, route):
    gateway, reply = serve(), odd(answer(route).body)
    upstream.play(whole(reply))
    response = gateway.call(route, odd(request_body(route)))
    assert (response.status, response.body) == (200, reply)
    assert response.headers["content-type"] == "application/json"
    [seen] = upstream.requests
    assert (seen.method, seen.target) == ("POST", PATHS[route])
    assert seen.body == odd(request_body(route, model="real-m"))

    trace = gateway.trace(response)
    assert_has(trace, status="ok", http_status=200, error_code=None, failed_stage=None)
    assert_has(trace, route=route, stream=False, workflow="default", tenant="default", run=None)
    assert_has(trace, model="m", served_model=SERVED_MODEL, upstream="u", cache="off")
    assert_has(trace, input_tokens=INPUT_TOKENS, usage_estimated=False, within_budget=True)
    assert_has(trace, ttft_ms=None, first_answer_ms=None, model_ttft_ms=None, tpot_ms=None)
    assert_has(trace, generation_ms=None, icl_max_ms=None, cost_usd=None, missed=[])
    assert route == "embeddings" or trace["output_tokens"] == OUTPUT_TOKENS
    assert trace["stages"]["app_ms"] is None
    [attempt] = trace["attempts"]
    assert_has(attempt, model="m", outcome="ok", http_status=200, cost_usd=None)


@pytest.mark.parametrize("route", STREAM_ROUTES)
def test_a_stream(serve, route):
    gateway = serve()
    response = gateway.call(route, stream=True)
    assert (response.status, response.body, response.cut) == (200, answer(route).relayed, False)
    assert response.headers["content-type"].startswith("text/event-stream")
    assert response.headers["x-accel-buffering"] == "no"
    trace = gateway.trace(response)
    assert_has(trace, status="ok", stream=True, content_sent=True, chunks=3, within_budget=True)
    assert_has(trace, input_tokens=INPUT_TOKENS, output_tokens=OUTPUT_TOKENS)
    assert_has(trace, usage_estimated=False, served_model=SERVED_MODEL)
    assert trace["ttft_ms"] == trace["first_answer_ms"] > 0


def test_a_large_call(serve, upstream):
    text = 'canary é中😀 "\\\n' * 200_000
    reply = answer("chat", [text]).body
    upstream.play(whole(reply))
    assert serve().call(prompt=text).json == reply
    assert upstream.request().json == request_body("chat", text, model="real-m")


def test_response_headers(serve, upstream):
    passed = {
        "x-request-id": "req_up",
        "x-ratelimit-remaining-tokens": "99",
        "anthropic-ratelimit-requests-limit": "50",
    }
    dropped = {"set-cookie": "a=canary", "keep-alive": "timeout=5", "x-pacer-model": "forged"}
    reply = answer("chat")
    upstream.play(
        whole(reply.body, 200, passed | dropped), stream(*reply.events, headers=passed | dropped)
    )
    gateway = serve()
    for response in gateway.call(), gateway.call(stream=True):
        assert_has(response.headers, **passed, **{"x-pacer-model": "m", "x-pacer-attempts": "1"})
        assert response.headers["x-pacer-cache"] == "off"
        assert "dur=" in response.headers["server-timing"]
        assert not {"set-cookie", "keep-alive"} & set(response.headers)
        assert gateway.trace(response)["upstream_request_id"] == "req_up"


def test_request_headers(serve, upstream):
    passed = {
        "accept": "application/json",
        "content-type": "application/json; charset=utf-8",
        "user-agent": "app/1",
        "anthropic-version": "2023-06-01",
        "anthropic-beta": "a,b",
        "openai-beta": "c",
        "x-named": "yes",
    }
    dropped = {
        "cookie": "a=canary",
        "x-api-key": CALLER_KEY,
        "api-key": CALLER_KEY,
        "proxy-authorization": CALLER_KEY,
        "openai-organization": "org",
        "openai-project": "project",
        "x-unnamed": "no",
        "x-pacer-tenant": "acme",
    }
    gateway = serve(upstream={"forward_headers": ["X-Named"], "headers": {"x-fixed": "1"}})
    headers = passed | dropped | {"authorization": f"Bearer {CALLER_KEY}", "x-fixed": "2"}
    response = gateway.request("POST", PATHS["chat"] + "?a=1&b=%20", request_body("chat"), headers)
    assert response.status == 200
    seen = upstream.request()
    assert seen.target == PATHS["chat"] + "?a=1&b=%20"
    assert_has(seen.headers, **passed, host=f"127.0.0.1:{upstream.port}", **{"x-fixed": "1"})
    assert seen.headers["authorization"] == f"Bearer {UPSTREAM_KEY}"
    assert not set(dropped) & set(seen.headers)


def credentials(request):
    names = ("authorization", "x-api-key", "api-key")
    return {name: request.headers[name] for name in names if name in request.headers}


@pytest.mark.parametrize(
    ("kind", "route", "sent"),
    [
        ("generic", "chat", {"authorization": f"Bearer {UPSTREAM_KEY}"}),
        ("openai", "responses", {"authorization": f"Bearer {UPSTREAM_KEY}"}),
        ("vllm", "chat", {"authorization": f"Bearer {UPSTREAM_KEY}"}),
        ("azure", "chat", {"api-key": UPSTREAM_KEY}),
        ("anthropic", "messages", {"x-api-key": UPSTREAM_KEY}),
    ],
)
def test_each_kind_gets_its_key_its_own_way(serve, upstream, kind, route, sent):
    headers = {"authorization": f"Bearer {CALLER_KEY}", "x-api-key": CALLER_KEY}
    assert serve(upstream={"kind": kind}).call(route, headers=headers).status == 200
    assert credentials(upstream.request()) == sent


@pytest.mark.parametrize("forward", [True, False])
def test_only_forward_auth_sends_the_callers_credential(start_gateway, upstream, forward):
    gateway = start_gateway({"upstreams": {"u": {"url": upstream.url, "forward_auth": forward}}})
    for sent in {"authorization": f"Bearer {CALLER_KEY}"}, {"x-api-key": CALLER_KEY}:
        account = {"openai-organization": "org", "openai-project": "project"}
        assert gateway.call(headers=sent | account).status == 200
        assert credentials(upstream.requests[-1]) == (sent if forward else {})
        assert all((name in upstream.requests[-1].headers) == forward for name in account)


def test_an_upstream_url_keeps_its_path_and_query(serve, upstream):
    url = f"http://127.0.0.1:{upstream.port}/openai/deployments/d?api-version=1"
    gateway = serve(upstream={"url": url})
    assert gateway.request("POST", PATHS["chat"] + "?a=b", request_body("chat")).status == 200
    path, _, query = upstream.request().target.partition("?")
    assert path == "/openai/deployments/d/chat/completions"
    assert sorted(query.split("&")) == ["a=b", "api-version=1"]


def test_labels_reach_the_trace(serve):
    gateway = serve()
    labels = {"tenant": "acmé", "tier": "pro", "user": 'a"b', "role": "admin", "run": "r-1"}
    headers = {f"X-Pacer-{name}": value for name, value in labels.items()}
    headers |= {"x-pacer-risk": "HIGH", "x-pacer-difficulty": "Low", "x-request-id": "mine"}
    headers |= {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
    trace = gateway.trace(gateway.call(headers=headers, user="ignored"))
    assert_has(trace, **labels, risk="high", difficulty="low", client_request_id="mine")
    assert trace["trace_id"] == "ab" * 16


def test_the_user_may_come_from_the_body(serve):
    gateway = serve()
    gateway.call("chat", user="a")
    gateway.call("responses", safety_identifier="b")
    gateway.call("messages", metadata={"user_id": "c"})
    assert [trace["user"] for trace in gateway.traces(3)] == ["a", "b", "c"]


def test_how_the_workflow_and_model_are_chosen(start_gateway, upstream):
    config = one_model(upstream)
    config["models"]["other"] = {"upstream": "u", "name": "real-other"}
    config["workflows"] = {"a": {"models": ["other", "m"]}, "b": {"models": ["m"]}, "open": {}}
    gateway = start_gateway(config)
    rows = [
        (None, "m", "default", "real-m"),
        (None, "unlisted", "default", "unlisted"),
        (None, "a", "a", "real-other"),
        ("b", "a", "b", "real-m"),
        ("a", "m", "a", "real-other"),
        ("open", "other", "open", "real-other"),
    ]
    for header, model, _, _ in rows:
        assert gateway.call(headers={"x-pacer-workflow": header}, model=model).status == 200
    workflows = [trace["workflow"] for trace in gateway.traces(len(rows))]
    sent = [request.json["model"] for request in upstream.requests]
    assert list(zip(workflows, sent, strict=True)) == [row[2:] for row in rows]
    unknown = gateway.call(headers={"x-pacer-workflow": "nowhere"})
    assert_error(unknown, 400, "unknown_workflow", "nowhere")


def test_a_candidate_that_lacks_the_route_is_passed_over(start_gateway, start_upstream):
    first, second = start_upstream(), start_upstream()
    config = one_model(first, {"models": ["m", "n"]}, {"kind": "anthropic"})
    config["upstreams"]["v"] = {"url": second.url, "kind": "openai"}
    config["models"]["n"] = {"upstream": "v"}
    config["workflows"] |= {"narrow": {"models": ["m"]}, "open": {}}
    gateway = start_gateway(config)
    assert gateway.call("embeddings").headers["x-pacer-model"] == "n"
    assert gateway.call("embeddings", model="narrow").status == 400
    assert gateway.call(headers={"x-pacer-workflow": "open"}, model="unlisted").status in (400, 404)
    assert (len(first.requests), len(second.requests)) == (0, 1)


@pytest.mark.parametrize("route", ["chat", "messages"])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_permanent_error_passes_through(serve, upstream, route, streamed):
    body = odd(error_body(route))
    upstream.play(whole(body, 400, {"request-id": "req_up"}))
    gateway = serve(model={"price": {"input": 1, "output": 1}})
    response = gateway.call(route, stream=streamed)
    assert (response.status, response.body, len(upstream.requests)) == (400, body, 1)
    assert_has(response.headers, **{"x-should-retry": "false", "request-id": "req_up"})
    trace = gateway.trace(response)
    assert_has(trace, status="error", http_status=400, content_sent=False, ttft_ms=None, cost_usd=0)


@pytest.mark.parametrize(
    ("status", "body"), [(429, b'{"error":"canary"}'), (502, b"<p>canary"), (529, b"")]
)
def test_a_passing_error_keeps_its_status_body_and_retry_after(serve, upstream, status, body):
    upstream.play(whole(body, status, {"retry-after": "120"}))
    response = serve({"max_total_ms": 20000}).call()
    assert (response.status, response.body, response.headers["retry-after"]) == (
        status,
        body,
        "120",
    )


def test_an_exhausted_account_is_not_worth_a_retry(serve, upstream):
    upstream.play(whole(error_body("chat", "insufficient_quota"), 429))
    response = serve().call()
    assert (response.status, response.headers["x-should-retry"]) == (429, "false")
    assert len(upstream.requests) == 1


def test_a_refusal_of_pacers_own_key_hides_the_body(serve, upstream):
    upstream.play(whole(error_body("chat", message=f"wrong key {UPSTREAM_KEY}"), 401))
    assert_error(serve().call(), 502, "upstream_auth")


def test_a_redirect_is_not_followed(serve, upstream, start_upstream):
    elsewhere = start_upstream()
    upstream.play(whole(b"", 307, {"location": elsewhere.url + "/chat/completions"}))
    response = serve().call()
    assert response.status >= 400 or "location" not in response.headers
    assert response.status != 200 and elsewhere.connections == 0


def test_replies_in_every_framing(serve, upstream):
    reply, gateway = answer("chat"), serve()
    data, json_type = json.dumps(reply.body).encode(), {"content-type": "application/json"}
    for script in (
        stream(data[:9], data[9:], headers=json_type),
        [head(200, json_type), data, close],
        [head(100), head(103, {"link": "</a>"}), *whole(data)],
    ):
        upstream.play(script)
        response = gateway.call()
        assert (response.status, response.body) == (200, data)
    upstream.play(
        [head(200, {"content-type": "Text/Event-Stream; charset=utf-8"}), *reply.events, close]
    )
    response = gateway.call(stream=True)
    assert (response.body, response.cut) == (reply.relayed, False)
