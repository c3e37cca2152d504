"""A cost that rests on an estimate is never shown as exact."""

from harness.dialects import answer, healthy
from harness.gateway import run_pacer
from harness.upstream import whole


def test_the_report_and_the_waterfall_mark_an_estimate(serve, upstream):
    upstream.play(whole(answer("chat").body | {"usage": None}), healthy)
    gateway = serve(model={"price": {"input": 2, "output": 8}})
    estimated, exact = gateway.call(), gateway.call()
    gateway.traces(2)
    assert gateway.request("GET", "/pacer/report").json["total"]["cost_estimated_calls"] == 1
    assert "Cost is an estimate for 1 of 2 calls." in run_pacer("report", *gateway.source).stdout
    assert "(estimated)" in run_pacer("trace", estimated.id, *gateway.source).stdout
    assert "(estimated)" not in run_pacer("trace", exact.id, *gateway.source).stdout
