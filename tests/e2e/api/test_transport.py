"""Connections on both sides: reuse, framing, gzip, TLS and proxies."""

import base64
import gzip
import json
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.checks import assert_broken, assert_error, assert_has
from harness.dialects import (
    OUTPUT_TOKENS,
    PATHS,
    STREAM_ROUTES,
    answer,
    error_body,
    healthy,
    request_body,
    route_of,
)
from harness.gateway import one_model
from harness.upstream import Proxy, Server, close, pause, stream, until, whole
from harness.wire import chunk

CHAT, PATH = answer("chat"), PATHS["chat"]
GZIP = {"content-encoding": "gzip"}


@pytest.mark.parametrize("route", STREAM_ROUTES)
def test_both_connections_are_kept(serve, upstream, route):
    reply, refusal = answer(route), whole(error_body(route), 400)
    upstream.play(healthy, [b"".join(stream(*reply.events))], refusal, healthy)
    with serve().connect() as connection:
        for members, status in (
            ({}, 200),
            ({"stream": True}, 200),
            ({}, 400),
            ({"pacer": 1}, 400),
            ({}, 200),
        ):
            body = request_body(route, **members)
            assert connection.request("POST", PATHS[route], body).status == status
    assert (len(upstream.requests), upstream.connections) == (4, 1)


def test_an_upstream_is_kept_when_its_last_chunk_comes_a_little_later(serve, upstream):
    upstream.play(stream(*CHAT.events, pause(0.005)))
    gateway = serve()
    for index in range(10):
        gateway.call(stream=True)
        request = upstream.request(index)
        while not (request.finished.wait(0.01) or request.hung_up.is_set()):
            pass
    assert upstream.connections <= 5


def test_a_closed_or_dirty_upstream_connection_is_not_reused(serve, upstream):
    gateway, [good] = serve(), whole(CHAT.body)
    [stale] = whole(answer("chat", ["stale"]).body)
    for script in whole(CHAT.body, 200, {"connection": "close"}), [good + stale], [good]:
        upstream.play(script)
        assert gateway.call().json == CHAT.body
    upstream.drop_connections()
    assert gateway.call().json == CHAT.body
    assert [request.connection for request in upstream.requests] == [0, 1, 2, 3]


def echo(request):
    return answer(route_of(request), [request.json["tag"]]).script(request)


def test_pipelined_requests_are_answered_in_order(serve, upstream):
    upstream.play(echo)
    with serve().connect() as connection:
        bodies = [request_body("chat", tag=f"tag-{i}", stream=i % 2 == 0) for i in range(6)]
        connection.write(b"".join(connection.encode("POST", PATH, body) for body in bodies))
        for body in bodies:
            assert body["tag"].encode() in connection.response().read().body


def test_a_chunked_request_is_reframed(serve, upstream):
    data = json.dumps(request_body("chat")).encode()
    body = chunk(data[:1]) + b"%x;a=b\r\n%s\r\n" % (len(data) - 1, data[1:]) + b"0\r\nt: v\r\n\r\n"
    with serve().connect() as connection:
        headers = {"transfer-encoding": "Chunked", "content-length": None}
        for byte in connection.encode("POST", PATH, body, headers):
            connection.write(bytes([byte]))
        assert connection.response().read().json == CHAT.body
    assert upstream.request().json == request_body("chat", model="real-m")
    assert not {"transfer-encoding", "t"} & set(upstream.request().headers)


def test_expect_100_continue(serve, upstream):
    with serve().connect() as connection:
        request = connection.encode("POST", PATH, request_body("chat"), {"expect": "100-continue"})
        head, blank, body = request.partition(b"\r\n\r\n")
        assert connection.write(head + blank).response().status == 100
        assert connection.write(body).response().read().json == CHAT.body
    assert "expect" not in upstream.request().headers


def test_an_old_client_gets_a_stream_without_chunks(serve):
    with serve().connect() as connection:
        request = connection.encode("POST", PATH, request_body("chat", stream=True))
        response = connection.write(request.replace(b"HTTP/1.1", b"HTTP/1.0")).response().read()
    assert "transfer-encoding" not in response.headers and response.body == CHAT.relayed


def test_connection_close_is_honoured(serve):
    response = serve().send(headers={"connection": "close"}).response().read()
    assert response.json == CHAT.body and response.connection.is_closed_by_peer()


def test_an_upstream_may_refuse_before_it_has_read_the_body(serve, cleanup):
    class Hasty(Server):
        def serve(self, peer, number):
            peer.recv(100)
            peer.sendall(*whole(error_body("chat"), 413))
            answered.wait()

    answered, server = threading.Event(), Hasty()
    cleanup.callback(server.stop)
    cleanup.callback(answered.set)
    gateway = serve(upstream={"url": f"http://127.0.0.1:{server.port}/v1"})
    assert gateway.call(prompt="x" * 16_000_000).status == 413


def test_only_what_pacer_can_decode_is_offered(serve, upstream):
    gateway = serve()
    for streamed in False, True:
        gateway.call(headers={"accept-encoding": "gzip, br"}, stream=streamed)
    assert [request.headers["accept-encoding"] for request in upstream.requests] == [
        "gzip",
        "identity",
    ]


@pytest.mark.parametrize(
    ("status", "body"),
    [(200, answer("chat", ["canary" * 99999]).body), (400, error_body("chat"))],
    ids=["answer", "error"],
)
def test_a_gzip_reply(serve, upstream, status, body):
    upstream.play(whole(gzip.compress(json.dumps(body).encode()), status, GZIP))
    response = serve().call(headers={"accept-encoding": "gzip"})
    assert (response.status, response.json) == (status, body)
    assert "content-encoding" not in response.headers


def gzip_pieces(events):
    packer = zlib.compressobj(wbits=31)
    return [packer.compress(each) + packer.flush(zlib.Z_SYNC_FLUSH) for each in events] + [
        packer.flush()
    ]


def test_a_gzip_stream_arrives_event_by_event(serve, upstream):
    pieces, gates = gzip_pieces(CHAT.events), [threading.Event() for _ in CHAT.content]
    paced = [step for pair in zip(pieces[1:4], map(until, gates), strict=True) for step in pair]
    upstream.play(stream(pieces[0], *paced, *pieces[4:], headers=GZIP))
    gateway = serve()
    response = gateway.send(stream=True).response()
    for content, gate in zip(CHAT.content, gates, strict=True):
        response.read_until(content)
        gate.set()
    assert response.read().body == CHAT.relayed and "content-encoding" not in response.headers
    assert_has(gateway.trace(response), output_tokens=OUTPUT_TOKENS, usage_estimated=False)


def test_bad_gzip_is_a_clear_error(serve, upstream):
    gateway = serve(limits={"reply": "1MiB"})
    packed = gzip.compress(json.dumps(CHAT.body).encode())
    for data in packed[:-4], packed[:-8] + bytes(8), b"{}", gzip.compress(b" " * 20_000_000):
        upstream.play(whole(data, 200, GZIP))
        assert_error(gateway.call(), 502, "upstream_broken")
    upstream.play(stream(*gzip_pieces(CHAT.events)[:2], b"\xff" * 20, headers=GZIP))
    assert_broken(gateway.call(stream=True), "upstream_broken")


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_tls_to_an_upstream(start_gateway, start_upstream, authority, host):
    context, names = authority.server_context(), []
    context.sni_callback = lambda _socket, name, _context: names.append(name)
    big = answer("chat", ["canary" * 200_000])
    server = start_upstream(big.script, tls=context)
    settings = {"url": f"https://{host}:{server.port}/v1", "ca_file": authority.file}
    gateway = start_gateway(one_model(server, upstream=settings))
    assert gateway.call(prompt="x" * 1_000_000).json == big.body
    assert gateway.call(stream=True).body == big.relayed
    assert names == [host if host == "localhost" else None]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
@pytest.mark.parametrize("fault", ["unknown authority", "wrong name"])
def test_a_bad_certificate_is_refused(start_gateway, start_upstream, authority, host, fault):
    names = ["DNS:other.test,IP:127.0.0.2"] if fault == "wrong name" else []
    server = start_upstream(tls=authority.server_context(*names))
    settings = {"url": f"https://{host}:{server.port}/v1"} | (
        {"ca_file": authority.file} if names else {}
    )
    response = start_gateway(one_model(server, upstream=settings)).call()
    assert_error(response, 502, "upstream_unreachable", "certificate")
    assert not server.requests


def test_the_connect_timeout_covers_the_handshake(serve, cleanup):
    class Mute(Server):
        def serve(self, peer, number):
            while peer.recv(4096):
                pass

    server = Mute()
    cleanup.callback(server.stop)
    settings = {"url": f"https://127.0.0.1:{server.port}/v1", "connect_timeout_ms": 200}
    assert_error(serve(upstream=settings).call(), 502, "upstream_unreachable", "connect_timeout_ms")


@pytest.fixture
def behind_proxy(start_gateway, start_upstream, authority, cleanup):
    def start(status=200, names=(), **env):
        server = start_upstream(tls=authority.server_context(*names))
        proxy = Proxy(server.port, status)
        cleanup.callback(proxy.stop)
        env["HTTPS_PROXY"] = f"http://me:canary%40@127.0.0.1:{proxy.port}"
        settings = {"url": f"https://localhost:{server.port}/v1", "ca_file": authority.file}
        return start_gateway(one_model(server, upstream=settings), env=env), proxy, server

    return start


def test_https_proxy(behind_proxy):
    gateway, proxy, server = behind_proxy(NO_PROXY="other.test")
    assert gateway.call().json == CHAT.body
    assert gateway.call(stream=True).body == CHAT.relayed
    [(first_line, headers)] = proxy.requests
    assert first_line == f"CONNECT localhost:{server.port} HTTP/1.1"
    assert headers["proxy-authorization"] == "Basic " + base64.b64encode(b"me:canary@").decode()
    assert "authorization" not in headers and "proxy-authorization" not in server.request().headers


def test_no_proxy(behind_proxy):
    gateway, proxy, _ = behind_proxy(NO_PROXY="other.test, localhost")
    assert gateway.call().status == 200 and proxy.connections == 0


def test_a_proxy_that_refuses(behind_proxy):
    gateway, _, server = behind_proxy(status=407)
    assert_error(gateway.call(), 502, "upstream_unreachable", "proxy", 407)
    assert server.connections == 0


def test_the_certificate_behind_a_proxy_must_name_the_upstream(behind_proxy):
    gateway, _, _ = behind_proxy(names=["IP:127.0.0.1"])
    assert_error(gateway.call(), 502, "upstream_unreachable", "certificate")


def test_a_tls_listener(serve, upstream, authority):
    cert, key = authority.issue()
    gateway, big = serve(tls={"cert": cert, "key": key}), answer("chat", ["canary" * 200_000] * 8)
    assert gateway.url.startswith("https://")
    with gateway.connect() as plain:
        assert plain.send("GET", "/healthz").socket.recv(4) != b"HTTP"
    gateway.tls = authority.client_context()
    upstream.play(big.script)
    with gateway.connect() as connection:
        assert (
            connection.request("POST", PATH, request_body("chat", "x" * 1_000_000)).json == big.body
        )
        assert (
            connection.request("POST", PATH, request_body("chat", stream=True)).body == big.relayed
        )


def test_several_workers_keep_calls_apart(start_gateway, upstream):
    upstream.play(echo)
    gateway = start_gateway(one_model(upstream), "--workers", "4")

    def call(index):
        route, tag = STREAM_ROUTES[index % 4], f"tag-{index}"
        response = gateway.call(route, headers={"x-request-id": tag}, tag=tag, stream=True)
        assert response.body == answer(route, [tag]).relayed
        return response.id, tag

    with ThreadPoolExecutor(16) as pool:
        tags = dict(pool.map(call, range(200)))
    gateway.stop()
    assert len(tags) == 200
    assert {trace["request_id"]: trace["client_request_id"] for trace in gateway.traces()} == tags


def test_the_passthrough_outlives_a_kept_connection_and_repeats_no_post(serve, upstream):
    gateway, used = serve(passthrough="u"), set()

    def once_on_each_connection(request):
        is_stale = request.connection in used
        used.add(request.connection)
        return [close] if is_stale else whole({"got": request.body.decode()})

    upstream.play(once_on_each_connection)
    for method in "GET", "DELETE", "PUT", "POST", "POST":
        assert gateway.request(method, "/v1/files", b"file").json == {"got": "file"}
    seen = [request.method for request in upstream.requests]
    assert seen == ["GET", "DELETE", "DELETE", "PUT", "PUT", "POST", "POST"]
    upstream.play([close])
    for method in "POST", "GET":
        upstream.requests.clear()
        assert_error(gateway.request(method, "/v1/files"), 502, "upstream_broken")
        assert len(upstream.requests) == 1
