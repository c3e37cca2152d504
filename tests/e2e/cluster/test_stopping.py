"""What a balancer sees between SIGTERM and the closing of the listener."""

import signal

import pytest
from harness.gateway import Gateway, one_model
from harness.wire import PATIENCE

GRACE_PERIOD = "no longer ready"


def test_after_sigterm_it_is_not_ready_and_still_serves(start_gateway, upstream):
    gateway = start_gateway(one_model(upstream), "--workers", "2")
    pooled = gateway.connect()
    assert pooled.request("GET", "/readyz").status == 200
    gateway.terminate()
    gateway.wait_for_log(GRACE_PERIOD)
    ready = gateway.request("GET", "/readyz")
    assert (ready.status, ready.json) == (503, {"status": "draining"})
    assert gateway.call().status == 200
    assert pooled.request("GET", "/healthz").headers["connection"] == "close"
    assert gateway.process.wait(PATIENCE) == 0
    assert [trace["status"] for trace in gateway.traces()] == ["ok"]


def test_beyond_loopback_it_has_a_grace_period_unasked_and_a_second_signal_ends_that(
    upstream, tmp_path, cleanup
):
    """pacer does not know this spelling of 127.0.0.1 as loopback, so nothing is really exposed."""
    keys = [{"name": "app", "key": "k" * 20}]
    gateway = Gateway(tmp_path, one_model(upstream, keys=keys, listen="127.1:0"), listen=None)
    cleanup.callback(gateway.finish)
    gateway.port = int(gateway.wait_for_log(r"listening on http://127\.1:(\d+)\D")[1])
    gateway.terminate()
    gateway.wait_for_log(GRACE_PERIOD)
    assert gateway.request("GET", "/readyz").status == 503
    gateway.process.send_signal(signal.SIGTERM)
    assert gateway.process.wait(PATIENCE) == 0


@pytest.mark.parametrize(("asks", "how"), [(False, signal.SIGTERM), (True, signal.SIGINT)])
def test_with_no_balancer_or_on_ctrl_c_it_stops_at_once(serve, asks, how):
    gateway = serve()
    assert gateway.request("GET", "/readyz" if asks else "/healthz").status == 200
    gateway.process.send_signal(how)
    assert gateway.process.wait(PATIENCE) == 0
    assert GRACE_PERIOD not in gateway.log
