"""Bad input gets a clear error and a trace, and disturbs no other call."""

import gzip
import json
import threading
import time

import pytest
from harness.checks import assert_broken, assert_error, assert_has
from harness.dialects import PATHS, ROUTES, answer, healthy, request_body
from harness.upstream import hang, stream, until, whole
from harness.wire import PATIENCE, chunk

CHAT, PATH = answer("chat"), PATHS["chat"]


@pytest.fixture
def serve_beside_a_stream(serve, upstream):
    """Starts a gateway with a stream under way, which must still end whole after the test."""
    gate, streams = threading.Event(), []

    def start(**limits):
        upstream.play(stream(*CHAT.events[:2], until(gate), *CHAT.events[2:]), healthy)
        gateway = serve(limits=limits)
        streams.append(gateway.send(stream=True).response())
        return gateway

    yield start
    gate.set()
    assert all(response.read().body == CHAT.relayed for response in streams)


def assert_rejected(gateway, upstream, *responses):
    gateway.trace(responses[-1])
    traces = {trace["request_id"]: trace for trace in gateway.traces()}
    for response in responses:
        code = response.json["error"]["code"]
        trace = traces[response.id]
        assert_has(trace, status="rejected", http_status=response.status, error_code=code)
        assert_has(trace, attempts=[], model=None, ttft_ms=None, output_tokens=None)
    assert len(upstream.requests) == 1
    assert gateway.call().status == 200


def padded(size, route="chat"):
    return json.dumps(request_body(route)).encode().ljust(size)


@pytest.mark.parametrize("route", ["chat", "messages"])
def test_the_body_limit(serve_beside_a_stream, upstream, route):
    gateway = serve_beside_a_stream(body="4KiB")
    chunked = {"content-length": None, "transfer-encoding": "chunked"}
    responses = [
        gateway.call(route, padded(4097)),
        gateway.call(route, padded(3_000_000)),
        gateway.call(route, chunk(padded(4000)) * 2, chunked),
        gateway.call(route, b"", {"content-length": 2**62, "expect": "100-continue"}),
    ]
    for response in responses:
        assert_error(response, 413, "body_too_large", "limits.body", route=route)
    assert_rejected(gateway, upstream, *responses)
    assert gateway.call(route, padded(4096, route)).status == 200


def test_a_compressed_request_is_refused(serve, upstream):
    response = serve().call(body=gzip.compress(padded(0)), headers={"content-encoding": "gzip"})
    assert_error(response, 400, "invalid_request", "compressed")


def test_the_header_limit(serve_beside_a_stream, upstream):
    gateway = serve_beside_a_stream(headers="4KiB")
    long = gateway.call(headers={"x-long": "canary" * 700})
    many = gateway.call(headers={f"h{index}": "" for index in range(400)})
    for response in long, many:
        assert_error(response, 413, "body_too_large", "limits.headers")
    assert_rejected(gateway, upstream, long, many)


def nested(depth):
    return padded(0)[:-1] + b',"x":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


def test_the_depth_limit(serve_beside_a_stream, upstream):
    gateway = serve_beside_a_stream(json_depth=16)
    responses = [gateway.call(body=nested(depth)) for depth in (17, 500_000)]
    for response in responses:
        assert_error(response, 400, "invalid_request", "json_depth", 16)
    assert_rejected(gateway, upstream, *responses)
    assert gateway.call(body=nested(16)).status == 200


def test_the_event_limit(serve_beside_a_stream, upstream):
    gateway, endless = serve_beside_a_stream(event="4KiB"), b"data: " + b"canary" * 1000
    upstream.play(stream(*CHAT.events[:2], endless, hang))
    response = gateway.call(stream=True)
    assert_broken(response, "upstream_broken")
    assert "limits.event" in response.events[-1][1]["error"]["message"]
    assert upstream.request(1).hung_up.wait(PATIENCE)
    assert gateway.trace(response)["status"] == "error"
    upstream.play(stream(endless, hang))
    assert_error(gateway.call(stream=True), 502, "upstream_broken", "limits.event")


def test_the_reply_limit(serve_beside_a_stream, upstream):
    gateway = serve_beside_a_stream(reply="64KiB")
    upstream.play(whole(answer("chat", ["canary" * 20000]).body))
    assert_error(gateway.call(), 502, "upstream_broken", "limits.reply")


def test_a_request_that_comes_too_slowly(serve_beside_a_stream, upstream):
    gateway = serve_beside_a_stream(head_timeout="1s")
    silent, in_head, in_body = (gateway.connect() for _ in range(3))
    request = silent.encode("POST", PATH, request_body("chat"))
    in_head.write(request[:50])
    in_body.write(request[:-5])
    responses = [connection.response().read() for connection in (in_head, in_body)]
    for response in responses:
        assert_error(response, 408, "invalid_request", "head_timeout")
        assert response.seconds >= 1 and response.connection.is_closed_by_peer()
    assert silent.is_closed_by_peer()
    gateway.traces(2)
    assert_rejected(gateway, upstream, *responses)


def test_blank_lines_do_not_keep_a_connection_open(serve):
    connection = serve(limits={"head_timeout": "300ms"}).connect()
    with pytest.raises(ConnectionError):
        for _ in range(200):
            connection.write(b"\r\n")
            time.sleep(0.05)


def test_the_limit_on_held_bodies(serve_beside_a_stream, upstream):
    gateway, body = serve_beside_a_stream(body="200KiB", held_bodies="300KiB"), padded(200_000)
    holder = gateway.connect()
    request = holder.encode("POST", PATH, body, {"expect": "100-continue"})
    assert holder.write(request[:-1]).response().status == 100
    response = gateway.call(body=body)
    assert_error(response, 503, "overloaded", "held_bodies")
    assert_rejected(gateway, upstream, response)
    assert holder.write(request[-1:]).response().read().status == 200
    assert [gateway.call(body=body).status for _ in range(5)] == [200] * 5


def test_a_body_is_freed_at_commit(serve, upstream):
    upstream.play(stream(*CHAT.events[:2], hang))
    gateway = serve(limits={"body": "200KiB", "held_bodies": "300KiB"})
    for _ in range(4):
        assert gateway.send(prompt="x" * 200_000, stream=True).response().status == 200


def test_identifiers_are_bounded(serve_beside_a_stream, upstream):
    gateway = serve_beside_a_stream()
    names = [f"x-pacer-{name}" for name in ("tenant", "tier", "user", "role", "run", "workflow")]
    responses = [gateway.call(headers={name: "x" * 257}) for name in names]
    for name, response in zip(names, responses, strict=True):
        assert_error(response, 400, "invalid_request", name, 256)
    responses.append(gateway.call(model="x" * 257))
    assert_error(responses[-1], 400, "invalid_request", "model", 256)
    assert_rejected(gateway, upstream, *responses)
    trace = gateway.trace(gateway.call(headers={"x-pacer-tenant": "é" * 128}))
    assert trace["tenant"] == "é" * 128


def test_long_names_from_elsewhere_stay_out_of_the_trace(serve, upstream):
    upstream.play(whole(CHAT.body | {"model": "x" * 5000}, 200, {"x-request-id": "x" * 5000}))
    gateway = serve()
    gateway.call()
    gateway.call(user="x" * 5000)
    gateway.call(headers={"x-request-id": "x" * 5000})
    assert "x" * 257 not in json.dumps(gateway.traces(3))


def test_bad_pacer_headers(serve_beside_a_stream, upstream):
    gateway, responses = serve_beside_a_stream(), []
    for name, value in [
        ("x-pacer-tennant", "a"),
        ("x-pacer-", "a"),
        ("x-pacer-status", "loud"),
        ("x-pacer-risk", "extreme"),
        ("x-pacer-difficulty", ""),
        ("x-pacer-elapsed-ms", "-1"),
        ("x-pacer-elapsed-ms", "soon"),
        ("x-pacer-elapsed-ms", "9" * 18),
        ("x-pacer-deadline-ms", "1s"),
        ("x-pacer-deadline-ms", "9" * 30),
        ("x-pacer-tenant", "a\tb"),
        ("x-pacer-tenant", "a\r\nx-pacer-tenant: b"),
    ]:
        responses.append(gateway.call(headers={name: value}))
        assert_error(responses[-1], 400, "invalid_request", name)
    assert_rejected(gateway, upstream, *responses)


@pytest.mark.parametrize("route", ROUTES)
def test_bad_bodies(serve_beside_a_stream, upstream, route):
    gateway, start, responses = serve_beside_a_stream(), padded(0, route)[:-1], []
    for body, named in [
        (b"", ""),
        (b'["canary"]', "object"),
        (b"canary", "JSON"),
        (start, "JSON"),
        (start + b"} canary", "JSON"),
        (start.replace(b"canary", b"canary\xff") + b"}", "UTF-8"),
        (start + b',"mod\\u0065l":"n"}', "model"),
        (start + b',"pacer":{"contexts":[]}}', "pacer"),
        (start + b',"p\\u0061cer":{"x":1}}', "pacer"),
        (request_body(route, model=7), "model"),
    ]:
        responses.append(gateway.call(route, body))
        assert_error(responses[-1], 400, "invalid_request", named, route=route)
    assert_rejected(gateway, upstream, *responses)


def test_members_that_could_be_read_two_ways(serve, upstream):
    gateway = serve({"max_output_tokens": 100, "thinking": {"effort": "low", "max_tokens": 2000}})
    for route, members in [
        ("chat", b'"stream":false,"stream":true'),
        ("chat", b'"stream":"true"'),
        ("chat", b'"max_tokens":1,"max_tokens":900'),
        ("chat", b'"messages":[]'),
        ("chat", b'"stream":true,"stream_options":{"include_usage":true,"include_usage":false}'),
        ("responses", b'"reasoning":{"effort":"low","effort":"high"}'),
        ("messages", b'"thinking":{"type":"enabled","budget_tokens":1024,"budget_tokens":9000}'),
    ]:
        response = gateway.call(route, padded(0, route)[:-1] + b"," + members + b"}")
        assert_error(response, 400, "invalid_request", route=route)
    assert not upstream.requests


@pytest.mark.parametrize("member", ['"data":0', '"result":0', '"type":"redacted_thinking"'])
def test_a_key_repeated_in_a_message_holds_nothing_up(serve, upstream, member):
    part = "{" + ",".join([member] * 200_000) + "}"
    body = json.dumps(request_body("chat", ["PART"])).replace('"PART"', part)
    upstream.play(whole(CHAT.body))
    assert serve().call(body=body.encode()).status == 200


def test_ambiguous_framing(serve_beside_a_stream, upstream):
    gateway, responses = serve_beside_a_stream(), []
    for headers in [
        {"transfer-encoding": "chunked"},
        {"transfer-encoding": ""},
        {"transfer-encoding": "gzip, chunked", "content-length": None},
        {"transfer-encoding": "chunked", "content-length": None},
        {"Content-Length": 1},
        {"x-folded": "a\r\n b"},
        {"x-bare": "a\nb: c"},
        {"host": None},
    ]:
        responses.append(gateway.send(headers=headers).response().read())
        assert_error(responses[-1], 400, "invalid_request")
        assert responses[-1].connection.is_closed_by_peer()
    assert_rejected(gateway, upstream, *responses)


def test_a_client_that_leaves_in_mid_upload(serve_beside_a_stream, upstream):
    gateway = serve_beside_a_stream()
    with gateway.connect() as connection:
        connection.write(connection.encode("POST", PATH, request_body("chat"))[:-5])
    [trace] = gateway.traces(1)
    assert_has(trace, status="cancelled", failed_stage="receive", attempts=[])


@pytest.mark.parametrize(
    ("method", "path"),
    [("POST", "/v1/messages/count_tokens"), ("GET", "/v1/files"), ("PUT", "/pacer/memo/plan")],
)
def test_requests_that_are_not_calls_count_toward_the_request_limit(serve, upstream, method, path):
    tier = {"requests_per_minute": 3, "usd_per_day": 1, "per_user": {"requests_per_minute": 1}}
    gateway = serve(
        {"cache": {"ttl": "1m", "scope": "tenant"}},
        model={"price": {"input": 1000, "output": 1000}},
        tiers={"default": tier, "open": {}},
        tenants={"big": {"tier": "open"}},
        passthrough="u",
    )
    upstream.play(whole({"input_tokens": 5}))

    def ask(**names):
        headers = {f"x-pacer-{name}": value for name, value in names.items()}
        return gateway.request(method, path, request_body("messages"), headers)

    assert ask(user="ann").status < 300
    refused, named = [ask(user="ann")], ["ann", "default"]
    assert ask().status < 300 and ask().status < 300
    for response, name in zip([*refused, ask()], named, strict=True):
        assert response.status == 429 and int(response.headers["retry-after"]) > 1
        assert f'"{name}"' in response.json["error"]["message"]
    assert_error(gateway.call(), 429, "rate_limited", "requests_per_minute")
    assert ask(tenant="other").status < 300 and ask(tier="open").status < 300
    assert all(ask(tenant="big").status < 300 for _ in range(5))
    assert ask(tenant="x" * 257).status == 400
    tenants = gateway.request("GET", "/pacer/limits").json["tenants"]
    assert {(each["in_flight"], each["usd_today"]) for each in tenants} == {(0, 0)}


def test_requests_as_people_write_them(serve, upstream):
    gateway = serve(workflows={"고객응대": {"models": ["m"], "max_output_tokens": 9}})
    text = json.dumps(request_body("chat", "안녕 canary"), indent="\t", ensure_ascii=False)
    body = (text + "\n").replace("\n", "\r\n").encode("utf-8-sig")
    for spell in str.upper, str.title:
        headers = {"x-pacer-workflow": "고객응대", "x-pacer-tenant": "한빛", "x-pacer-risk": "LOW"}
        headers |= {"host": "LOCALHOST", "content-length": len(body)}
        spelled = {spell(name): value for name, value in headers.items()}
        response = gateway.call(body=body, headers=dict.fromkeys(headers) | spelled)
        assert_has(gateway.trace(response), status="ok", workflow="고객응대", tenant="한빛")
        assert upstream.requests[-1].json == json.loads(text) | {"model": "real-m", "max_tokens": 9}


@pytest.mark.parametrize("budget", [{}, {"cache": {"ttl": "1h"}}], ids=["plain", "cached"])
def test_embeddings_never_stream(serve, upstream, budget):
    upstream.play(whole(answer("embeddings").body))
    gateway = serve(budget | {"max_retries": 0})
    for value in (True, True, "false", 0):
        response = gateway.call("embeddings", stream=value)
        assert (response.status, response.headers["content-type"]) == (200, "application/json")
        assert response.json["data"]
    upstream.play(stream(b'data: {"data": []}\n\n'))
    refused = gateway.call("embeddings", stream=True, input="other")
    assert_error(refused, 502, "upstream_broken")
