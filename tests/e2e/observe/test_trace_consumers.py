"""Alerts and exporters miss no call, and repeat none."""

import threading

from harness.gateway import one_model
from harness.upstream import hang, until, whole
from harness.wire import wait_for


def test_an_alert_sees_a_call_that_outlasts_its_window(serve, upstream):
    upstream.play([hang])
    alert = {"name": "late", "metric": "timeout_rate", "above": "50%", "window": "2s"}
    gateway = serve({"max_total_ms": 2200}, alerts=[alert | {"min_calls": 1, "by": "tenant"}])
    assert gateway.call(headers={"x-pacer-tenant": "acme"}).status == 504
    gateway.wait_for_log("late.*acme")


def test_a_refused_reload_still_reopens_a_rotated_file(serve, upstream, tmp_path):
    file = tmp_path / "calls.jsonl"
    gateway = serve(export={"jsonl": str(file)})
    gateway.call()
    wait_for(file.read_text, "a line")
    file.rename(tmp_path / "old")
    gateway.reload(one_model(upstream, typo=1))
    gateway.wait_for_log("reload refused")
    response = gateway.call()
    gateway.stop()
    assert response.id in file.read_text()


def test_a_reload_does_not_send_spans_twice(serve, upstream, start_upstream):
    gate = threading.Event()
    collector = start_upstream([until(gate), *whole(b"")])
    export = {"otlp": {"url": f"http://127.0.0.1:{collector.port}"}}
    gateway = serve(export=export)
    first = gateway.call()
    collector.request(0)
    gateway.reload(one_model(upstream, export=export))
    gateway.wait_for_log("reloaded")
    second = gateway.call()
    gate.set()
    gateway.stop()
    sent = b"".join(request.body for request in collector.requests)
    assert (sent.count(first.id.encode()), sent.count(second.id.encode())) == (1, 1)
