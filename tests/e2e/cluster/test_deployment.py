"""The nginx configuration of docs/guides/deployment.md, in a real nginx before two nodes."""

import threading

import pytest
from harness.dialects import answer, healthy, request_body
from harness.gateway import Gateway, one_model
from harness.nginx import Nginx, reserve_port
from harness.nodes import Load
from harness.upstream import stream, until

KEY = "sk-canary-0123456789abcdef"


@pytest.fixture
def nodes(cleanup, upstream, tmp_path_factory):
    config, started = one_model(upstream, keys=[{"name": "app", "key": KEY}]), []
    for _ in range(2):
        address = f"127.0.0.1:{reserve_port(cleanup)}"
        started.append(Gateway(tmp_path_factory.mktemp("node"), config, listen=address))
        cleanup.callback(started[-1].finish)
    return [node.wait_until_listening() for node in started]


@pytest.fixture
def front(cleanup, nodes, tmp_path):
    return Nginx(cleanup, tmp_path, [node.port for node in nodes], KEY)


def test_streams_flow_large_bodies_pass_and_a_rolling_restart_loses_no_call(front, nodes, upstream):
    assert front.send(request_body("chat", "long " * 500_000)).read().status == 200

    go, reply = threading.Event(), answer("chat")
    upstream.play(stream(*reply.opening, reply.content[0], until(go), *reply.events[2:]), healthy)
    held = front.send(request_body("chat", stream=True))
    held.read_until(b"canary-one")  # while the upstream still holds the rest back

    with Load([front] * 3) as load:
        for node in nodes:
            load.go_on(10)
            node.terminate()
            node.wait_for_log("draining")
            load.go_on(10)
            go.set()
            node.restart()
        load.go_on(10)
    assert held.read().events[-1][1] == "[DONE]"
    assert len(upstream.requests) == len(load.ids) + 2  # none was made twice
    assert all(node.traces(1) for node in nodes)
