"""Each allocation of GET /pacer/usage and of the OTLP route fails in turn."""

from harness.gateway import one_model
from harness.runs import PRICED, Run
from harness.spans import Trace, post
from harness.steering import needs_program
from harness.wire import wait_for

pytestmark = needs_program


def sweep(gateway, request, is_right):
    def act():
        with gateway.steering.failing():
            try:
                response = request()
            except (ConnectionError, EOFError):
                response = None
        assert gateway.process.poll() is None, gateway.log
        has_failed = response is None or response.cut or response.status == 503
        assert gateway.steering.has_struck if has_failed else is_right(response), response

    assert gateway.steering.sweep(act, depth=2) > 3


def test_an_answer_is_whole_or_a_503(start_steered, upstream):
    tiers = {"default": {"usd_per_day": 100}}
    gateway, trace = start_steered(one_model(upstream, model=PRICED, tiers=tiers)), Trace()
    run = Run(gateway)
    run.headers |= trace.header
    assert run.call().status == 200

    def usage():
        return gateway.request("GET", "/pacer/usage?tenant=default&by=day,model")

    right = wait_for(lambda: (page := usage().json)["rows"] and page, "the ledger", every=0.1)
    sweep(gateway, usage, lambda response: response.json == right)
    span = trace.tool('look "up"')
    sweep(
        gateway,
        lambda: post(gateway, [span], form="json gzip"),
        lambda response: (response.status, response.json) == (200, {}),
    )
    wait_for(lambda: [s["name"] for s in run.get()["steps"]].count('look "up"') == 1, "one step")
