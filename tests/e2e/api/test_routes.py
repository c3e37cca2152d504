"""The routes beside the budgeted ones, and who may reach them."""

import threading

import pytest
from harness.checks import assert_error, assert_has
from harness.dialects import CALLER_KEY, PATHS, ROUTES, UPSTREAM_KEY, error_body, request_body
from harness.upstream import close, hang, head, stream, until, whole
from harness.wire import PATIENCE


def assert_no_trace(gateway):
    gateway.stop()
    assert gateway.traces() == []


def test_health(serve):
    gateway = serve()
    with gateway.connect() as connection:
        for path in "/healthz", "/readyz":
            assert connection.request("HEAD", path).status == 200
            assert connection.request("GET", path + "?a=1").status == 200
    assert_no_trace(gateway)


def test_the_list_of_models(serve, upstream):
    listing = serve(workflows={"support": {"models": ["m"]}}).request("GET", "/v1/models").json
    assert listing["object"] == "list"
    assert {"support", "m"} <= {entry["id"] for entry in listing["data"]}
    assert all(entry["object"] == "model" for entry in listing["data"])
    assert not upstream.requests


@pytest.mark.parametrize(
    ("route", "path"),
    [("messages", "/v1/messages/count_tokens"), ("responses", "/v1/responses/input_tokens")],
)
def test_counting_resolves_the_model_and_stays_out_of_the_figures(serve, upstream, route, path):
    upstream.play(whole(b'{"input_tokens": 12}'))
    budget = {"models": ["m"], "max_input_tokens": 1, "max_output_tokens": 100}
    gateway = serve(workflows={"support": budget})
    body = {"model": "support", "messages" if route == "messages" else "input": []}
    response = gateway.request("POST", path, body)
    assert (response.status, response.body) == (200, b'{"input_tokens": 12}')
    assert (upstream.request().target, upstream.request().json) == (
        path,
        body | {"model": "real-m"},
    )
    assert_no_trace(gateway)


def test_other_paths_are_not_found(serve, upstream):
    gateway = serve()
    for path in "/v1/uploads", "/nowhere", "/v1/chat/completions/x":
        assert_error(gateway.request("POST", path, {}), 404, "not_found")
    assert gateway.request("GET", PATHS["chat"]).status in (404, 405)
    assert not upstream.requests


def test_passthrough(serve, upstream):
    gateway, data = serve(passthrough="u"), b"canary" + bytes(range(256)) * 1000
    upstream.play(whole(data, 201, {"content-type": "audio/mpeg", "set-cookie": "a=b"}))
    form = "multipart/form-data; boundary=x"
    headers = {"content-type": form, "authorization": f"Bearer {CALLER_KEY}"}
    response = gateway.request("POST", "/v1/files?purpose=a", data, headers)
    assert (response.status, response.body, response.cut) == (201, data, False)
    assert response.headers["content-type"] == "audio/mpeg" and "set-cookie" not in response.headers
    seen = upstream.request()
    assert (seen.method, seen.target, seen.body) == ("POST", "/v1/files?purpose=a", data)
    assert_has(seen.headers, authorization=f"Bearer {UPSTREAM_KEY}", **{"content-type": form})

    with gateway.connect() as connection:
        for method, script, status in [
            ("DELETE", [head(204)], 204),
            ("HEAD", [head(200, {"content-length": 9})], 200),
            ("GET", whole(error_body("chat"), 404), 404),
        ]:
            upstream.play(script)
            assert connection.request(method, "/v1/files/f").status == status
            assert upstream.requests[-1].method == method
    assert_error(gateway.request("GET", "/other"), 404, "not_found")
    assert_no_trace(gateway)


def test_passthrough_streams_and_shows_a_break(serve, upstream):
    gate = threading.Event()
    upstream.play(stream(b"first", until(gate), end=close), stream(b"first", hang))
    gateway = serve(passthrough="u")
    response = gateway.connect().send("GET", "/v1/things").response()
    response.read_until(b"first")
    gate.set()
    assert response.read().cut
    with gateway.connect() as connection:
        connection.send("GET", "/v1/things").response()
    assert upstream.request(1).hung_up.wait(PATIENCE)


def test_passthrough_is_no_way_out_of_v1_or_around_a_budget(serve, upstream):
    upstream.play(whole({}))
    gateway = serve({"max_output_tokens": 100}, passthrough="u")
    for path in "/v1/../admin", "/v1/%2e%2E/admin", "/v1/x/../chat/completions":
        assert gateway.request("POST", path, request_body("chat")).status in (400, 404), path
    assert not upstream.requests
    for path in "/v1/chat/completions/", "/v1//chat/completions", "/v1/chat/%63ompletions":
        response = gateway.request("POST", path, request_body("chat"))
        assert response.status in (400, 404) or "max_tokens" in upstream.requests[-1].json, path


def test_without_a_file(start_gateway, upstream):
    gateway = start_gateway(None, "--upstream", upstream.url)
    headers = {"authorization": f"Bearer {CALLER_KEY}", "x-pacer-workflow": "anything"}
    for route in ROUTES:
        assert gateway.call(route, headers=headers, model="theirs").status == 200
        assert upstream.requests[-1].json == request_body(route, model="theirs")
        assert upstream.requests[-1].headers["authorization"] == headers["authorization"]
    for trace in gateway.traces(len(ROUTES)):
        assert_has(trace, status="ok", workflow="anything", model="theirs", cost_usd=None)

    refusal = error_body("chat", "invalid_api_key")
    upstream.play(whole(refusal, 401))
    for response in gateway.call(headers=headers), gateway.request("GET", "/v1/files"):
        assert (response.status, response.json) == (401, refusal)


def test_a_foreign_host_or_origin_is_refused(serve, upstream):
    gateway = serve(passthrough="u")
    for headers in [
        {"host": "other.test"},
        {"host": f"127.0.0.1.other.test:{gateway.port}"},
        {"origin": "https://other.test"},
        {"origin": "http://localhost.other.test"},
        {"origin": "null"},
    ]:
        assert_error(gateway.call(headers=headers), 403, "forbidden")
        for path in "/v1/models", "/v1/files":
            response = gateway.request("GET", path, headers=headers)
            assert response.status == 403 and "access-control-allow-origin" not in response.headers
    assert not upstream.requests
    for headers in (
        {"host": f"localhost:{gateway.port}"},
        {"host": "[::1]"},
        {"origin": gateway.url},
    ):
        assert gateway.call(headers=headers).status == 200


def test_cors(serve, upstream):
    origin = "https://app.test"
    gateway = serve(cors={"origins": [origin]})
    asking = {
        "origin": origin,
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization,x-pacer-workflow",
    }
    preflight = gateway.request("OPTIONS", PATHS["chat"], headers=asking)
    assert preflight.status in (200, 204) and not upstream.requests
    assert "POST" in preflight.headers["access-control-allow-methods"]
    allowed = preflight.headers["access-control-allow-headers"].lower()
    assert "authorization" in allowed and "x-pacer-workflow" in allowed

    calls = [
        gateway.call(headers={"origin": origin}, **members)
        for members in ({}, {"stream": True}, {"pacer": 1})
    ]
    assert [response.status for response in calls] == [200, 200, 400]
    for response in (
        preflight,
        *calls,
        gateway.request("GET", "/v1/models", headers={"origin": origin}),
    ):
        assert response.headers["access-control-allow-origin"] == origin
        assert "origin" in response.headers["vary"].lower()
    exposed = calls[0].headers["access-control-expose-headers"]
    assert exposed == "*" or "x-pacer-request-id" in exposed

    other = gateway.request("OPTIONS", PATHS["chat"], headers=asking | {"origin": origin + ".test"})
    assert other.status == 403 and "access-control-allow-origin" not in other.headers
