"""Starting, reloading and stopping."""

import contextlib
import os
import subprocess
import sys
import threading

import pytest
from harness.checks import assert_has
from harness.client import Connection
from harness.dialects import PATHS, answer, healthy, request_body
from harness.gateway import PACER, ROOT, Gateway, one_model, run_pacer
from harness.upstream import stream, until, whole
from harness.wire import PATIENCE, wait_for

CHAT = answer("chat")


def held_stream(gate):
    return stream(*CHAT.events[:2], until(gate), *CHAT.events[2:])


def test_with_no_file_and_no_upstream_it_says_what_to_do(tmp_path):
    done = run_pacer("serve", cwd=tmp_path)
    assert done.returncode == 2 and "--upstream" in done.stderr and "pacer init" in done.stderr


def test_without_keys_it_listens_on_loopback_only(tmp_path, upstream):
    done = run_pacer("serve", "--upstream", upstream.url, "--listen", "0.0.0.0:0", cwd=tmp_path)
    assert done.returncode == 2 and "loopback" in done.stderr


def test_one_gateway_holds_a_data_dir(serve):
    gateway = serve()
    flags = ["--listen", "127.0.0.1:0", "--data-dir", gateway.data_dir]
    done = run_pacer("serve", "-c", gateway.config_file, *flags)
    assert done.returncode == 1 and str(gateway.data_dir) in done.stderr
    assert gateway.trace(gateway.call())["status"] == "ok"


def test_a_second_gateway_cannot_share_the_port(start_gateway, upstream, tmp_path):
    gateway = start_gateway(one_model(upstream), "--workers", "2")
    flags = ["--listen", f"127.0.0.1:{gateway.port}", "--workers", 2, "--data-dir", tmp_path]
    done = run_pacer("serve", "-c", gateway.config_file, *flags)
    assert done.returncode == 1 and "in use" in done.stderr


def test_traces_outlive_a_crash(upstream, tmp_path):
    first = Gateway(tmp_path, one_model(upstream))
    try:
        trace = first.wait_until_listening().trace(first.call())
    finally:
        first.process.kill()
        first.process.wait()
    second = Gateway(tmp_path, one_model(upstream))
    try:
        second.wait_until_listening().call()
        assert second.traces(2)[0] == trace
    finally:
        second.finish()


def test_a_reload_applies_to_new_calls_and_spares_open_ones(start_gateway, start_upstream):
    gate = threading.Event()
    old, new = start_upstream(held_stream(gate), healthy), start_upstream()
    gateway = start_gateway(
        one_model(old, model={"price": {"input": 1, "output": 1}}), "--workers", "3"
    )
    kept = gateway.connect()
    response = gateway.send(stream=True).response()
    gateway.reload(one_model(new, {"max_output_tokens": 50}, limits={"body": "4KiB"}))

    def moved(connection):
        assert connection.request("POST", PATHS["chat"], request_body("chat")).status == 200
        return new.requests

    assert wait_for(lambda: moved(kept), "the new upstream")[0].json["max_tokens"] == 50
    wait_for(
        lambda: all(gateway.call(prompt="x" * 5000).status == 413 for _ in range(20)),
        "the new limit",
    )
    gate.set()
    assert response.read().body == CHAT.relayed
    assert_has(gateway.trace(response), status="ok", model="m", cost_usd=pytest.approx(18e-6))


def test_a_bad_reload_leaves_the_old_file_in_force(serve, upstream):
    gateway = serve({"max_output_tokens": 50})
    gateway.reload(one_model(upstream, {"max_output_tokens": 20, "max_tftt_ms": 1}))
    gateway.wait_for_log("max_tftt_ms")
    assert gateway.call().status == 200 and upstream.request().json["max_tokens"] == 50


def test_reloads_under_traffic_lose_no_call(start_gateway, upstream):
    gateway = start_gateway(one_model(upstream), "--workers", "2")
    for index in range(30):
        connection = gateway.send(stream=True)
        gateway.reload(one_model(upstream, {"max_output_tokens": 50 + index}))
        assert connection.response().read().body == CHAT.relayed
    assert len(gateway.traces(30)) == 30


def is_ready(port):
    with contextlib.suppress(ConnectionError, EOFError), Connection(port) as connection:
        status = connection.request("GET", "/readyz").status
        assert status in (200, 503)
        return status == 200
    return False


def test_a_drain_finishes_open_calls_and_stores_their_traces(start_gateway, upstream):
    gate = threading.Event()
    upstream.play(held_stream(gate), [until(gate), *whole(CHAT.body)])
    gateway = start_gateway(one_model(upstream), "--workers", "2")
    streamed, waiting, idle = (
        gateway.send(stream=True).response(),
        gateway.send(),
        gateway.connect(),
    )
    upstream.request(1)
    assert idle.request("GET", "/readyz").status == 200
    gateway.terminate()
    wait_for(lambda: not is_ready(gateway.port), "the drain")
    assert idle.is_closed_by_peer() and gateway.process.poll() is None
    gate.set()
    assert (streamed.read().body, streamed.cut) == (CHAT.relayed, False)
    response = waiting.response().read()
    assert response.json == CHAT.body
    assert gateway.process.wait(PATIENCE) == 0
    assert [trace["status"] for trace in gateway.traces()] == ["ok", "ok"]


def test_readiness_is_withdrawn_in_a_drain(serve):
    gateway = serve()
    connection = gateway.connect()
    request = connection.encode("GET", "/readyz", b"x", {"expect": "100-continue"})
    assert connection.write(request[:-1]).response().status == 100
    gateway.terminate()
    wait_for(lambda: not is_ready(gateway.port), "the drain")
    assert connection.write(request[-1:]).response().status == 503


def test_a_few_seconds_of_the_soak():
    command = [sys.executable, "-m", "benchmarks.soak", "--seconds", "4", "--rate", "40"]
    env = os.environ | {"PACER_BIN": PACER, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=5 * PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
