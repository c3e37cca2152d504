"""The nginx configuration of docs/guides/deployment.md, in a real nginx before two nodes."""

import os
import re
import shutil
import socket
import subprocess
import threading
from types import SimpleNamespace

import pytest
from harness.client import Connection
from harness.dialects import PATHS, answer, healthy, request_body
from harness.gateway import ROOT, Gateway, one_model
from harness.nodes import Load
from harness.upstream import stream, until
from harness.wire import PATIENCE, wait_for

KEY = "sk-canary-0123456789abcdef"
AROUND = """\
daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
  access_log off;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
  uwsgi_temp_path temp; scgi_temp_path temp;
  {}
}}
"""


def reserve_port(cleanup):
    """Bound but not listening, so that only a server that reuses addresses can take it."""
    held = cleanup.enter_context(socket.socket())
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(("127.0.0.1", 0))
    return held.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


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
    [text] = re.findall(
        r"```nginx\n(.*?)```", (ROOT / "docs/guides/deployment.md").read_text(), re.S
    )
    port, ports = reserve_port(cleanup), iter(node.port for node in nodes)
    text, listeners = re.subn(r"listen \d+;", f"listen 127.0.0.1:{port};", text)
    text, servers = re.subn(r"server \S+:4100", lambda _: f"server 127.0.0.1:{next(ports)}", text)
    assert (listeners, servers) == (1, 2)
    (tmp_path / "nginx.conf").write_text(AROUND.format(text))
    places = os.pathsep.join([os.environ["PATH"], "/usr/sbin", str(ROOT / ".cache/nginx/usr/sbin")])
    program = shutil.which("nginx", path=places)
    assert program, "nginx is missing: scripts/test fetches it"
    process = subprocess.Popen([program, "-e", "stderr", "-p", tmp_path, "-c", "nginx.conf"])
    cleanup.callback(process.wait, PATIENCE)
    cleanup.callback(process.terminate)
    wait_for(lambda: listens(port), "nginx")

    def send(body, headers=None):
        connection = cleanup.enter_context(Connection(port))
        sent = {"host": "llm.example.com", "authorization": f"Bearer {KEY}"} | (headers or {})
        return connection.send("POST", PATHS["chat"], body, sent).response()

    def call(headers=None):
        response = send(request_body("chat"), headers).read()
        response.connection.close()
        return response

    return SimpleNamespace(send=send, call=call)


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
