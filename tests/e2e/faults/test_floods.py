"""Each limit, just under and far over, and peers that stall, all in capped memory."""

import contextlib
import json
import os
import re
import select
import socket
from pathlib import Path

import pytest
from harness.checks import assert_broken, assert_error
from harness.dialects import PATHS, answer, healthy, request_body
from harness.gateway import one_model
from harness.upstream import hang, head, stream, whole
from harness.wire import PATIENCE, chunk, wait_for

MIB = 1 << 20
CAP_MIB = 160  # the sanitizers' own memory included
FLOOD_MIB = CAP_MIB + 40
CHAT, PATH = answer("chat"), PATHS["chat"]
LIMITS = {"body": "2MiB", "event": "1MiB", "reply": "2MiB", "held_bodies": "8MiB", "queue": 8}
LIMITS |= {"cache": "8MiB", "idempotency": "8MiB"}


@pytest.fixture
def capped(start_gateway, upstream):
    started = []

    def start(budget=None, at_upstream=None, **limits):
        options = f"{os.environ.get('ASAN_OPTIONS', '')}:hard_rss_limit_mb={CAP_MIB}"
        config = one_model(upstream, budget, at_upstream, limits=LIMITS | limits, passthrough="u")
        env = {"ASAN_OPTIONS": f"{options}:quarantine_size_mb=4"}
        started.append(start_gateway(config, env=env))
        return started[0]

    yield start
    [gateway] = started
    upstream.play(healthy)
    assert gateway.call().status == 200
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) < CAP_MIB * 1024


def padded(size):
    return json.dumps(request_body("chat")).encode().ljust(size)


def pour(connection, start, piece):
    """Writes a flood, or as much of it as pacer takes."""
    connection.socket.settimeout(1)
    with contextlib.suppress(OSError):
        connection.write(start)
        for _ in range(FLOOD_MIB * MIB // len(piece)):
            connection.write(piece)
    connection.socket.settimeout(PATIENCE)
    return connection


def test_endless_requests(capped):
    gateway = capped()
    start = f"POST {PATH} HTTP/1.1\r\nhost: localhost\r\n".encode()
    chunked = start + b"transfer-encoding: chunked\r\n\r\n"
    for opening, piece in [
        (b"POST /", b"a" * MIB),
        (start + b"x-long: ", b"a" * MIB),
        (start, b"a: b\r\n" * 100_000),
        (start + b"content-length: 9999999999\r\n\r\n", b" " * MIB),
        (chunked, chunk(b" " * MIB)),
        (chunked + b"1;", b"a" * MIB),
        (chunked + b"0\r\n", b"a: b\r\n" * 100_000),
    ]:
        response = pour(gateway.connect(), opening, piece).response().read()
        assert response.status in (400, 413) and response.json["error"]["code"], opening
    assert gateway.call(body=padded(2 * MIB)).status == 200
    assert gateway.call(headers={"x-long": "a" * 65000}).status == 200


def test_a_body_of_the_smallest_values(capped):
    body = padded(0)[:-1] + b',"x":[' + b'[],"",' * (2 * MIB // 6 - 100) + b"0]}"
    assert capped().call(body=body).status == 200


def test_many_uploads_that_stall(capped):
    gateway = capped()
    connections = [gateway.connect() for _ in range(FLOOD_MIB // 2)]
    request = connections[0].encode("POST", PATH, padded(2 * MIB))
    for connection in connections:
        with contextlib.suppress(ConnectionError):
            connection.write(request[:-1])
    statuses = []
    for connection in connections:
        with contextlib.suppress(ConnectionError):
            connection.write(request[-1:])
        statuses.append(connection.response().read().status)
    assert set(statuses) == {200, 503}


def test_a_drip_does_not_outlast_the_timeout(capped):
    connection = capped(head_timeout="500ms").connect()
    connection.write(f"POST {PATH} HTTP/1.1\r\nx-slow: ".encode())

    def drip_until_answered():
        with contextlib.suppress(ConnectionError):
            connection.write(b"a")
        return select.select([connection.socket], [], [], 0)[0]

    wait_for(drip_until_answered, "an answer while the drip goes on", every=0.05)
    connection.socket.settimeout(PATIENCE)
    assert_error(connection.response().read(), 408, "invalid_request", "head_timeout")


def test_endless_replies(capped, upstream):
    gateway, flood = capped(), [b"a" * MIB] * FLOOD_MIB
    upstream.play(stream(*CHAT.events[:2], b"data: ", *flood))
    assert_broken(gateway.call(stream=True), "upstream_broken")
    for script in [head(200), b'{"a":"', *flood], [b"HTTP/1.1 200 OK\r\nx: ", *flood]:
        upstream.play(script)
        assert_error(gateway.call(), 502, "upstream_broken")
    large = answer("chat", ["a" * (MIB - 1000)])
    upstream.play(large.script)
    assert gateway.call(stream=True).body == large.relayed


def test_readers_that_stall_hold_their_upstreams_back_until_the_deadline(capped, upstream):
    gateway = capped({"max_total_ms": 2000})
    upstream.play(stream(*[answer("chat", ["a" * 60000]).content[0]] * (FLOOD_MIB * 18)))
    for _ in range(3):
        gateway.send(stream=True)
    gateway.connect().send("GET", "/v1/files/f/content")
    assert all(upstream.request(n).hung_up.wait(PATIENCE) for n in range(4))
    assert [trace["error_code"] for trace in gateway.traces(3)] == ["deadline_exceeded"] * 3


def test_a_client_that_pipelines_and_never_reads(capped):
    gateway = capped()
    with gateway.connect() as connection:
        pour(connection, b"", connection.encode("GET", "/") * 20000)


def test_an_upstream_that_never_reads(capped, cleanup):
    deaf = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    gateway = capped()
    config = json.loads(gateway.config_file.read_text())
    config["upstreams"]["deaf"] = {"url": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
    config["models"]["deaf"] = {"upstream": "deaf"}
    config["workflows"]["deaf"] = {"models": ["deaf"], "max_total_ms": 300}
    gateway.reload(config)
    gateway.wait_for_log("reloaded")
    for _ in range(5):  # more than held_bodies, if they were kept
        response = gateway.call(body=padded(2 * MIB), headers={"x-pacer-workflow": "deaf"})
        assert_error(response, 504, "deadline_exceeded")


def test_the_queue(capped, upstream):
    gateway = capped(None, {"concurrency": 1})
    upstream.play([hang])
    connections = [gateway.send() for _ in range(100)]
    assert {trace["error_code"] for trace in gateway.traces(91)} == {"overloaded"}
    assert gateway.request("GET", "/pacer/queue").json["upstreams"][0]["queued"] == 8
    for connection in connections:
        connection.close()
    gateway.traces(100)


def test_the_cache_and_idempotent_answers(capped, upstream):
    gateway = capped({"cache": {"ttl": "1h", "scope": "tenant"}})
    upstream.play(whole(answer("chat", ["a" * MIB]).body))

    def call(number):
        return gateway.call(prompt=f"{number}", headers={"idempotency-key": number})

    for number in range(FLOOD_MIB // 2):
        assert call(number).status == 200
        assert gateway.request("PUT", f"/pacer/memo/{number}", b"a" * MIB).status == 204
    asked = len(upstream.requests)
    assert call(number).status == 200 and len(upstream.requests) == asked
    assert gateway.request("GET", f"/pacer/memo/{number}").status == 200
    assert gateway.request("GET", "/pacer/memo/0").status == 404
    assert call(0).status == 409
    assert gateway.call(prompt="0").status == 200
    wait_for(lambda: len(upstream.requests) == asked + 1, "a new answer")
