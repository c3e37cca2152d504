"""Experiments without memory, and on several loops."""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.experiments import await_entry, call, config_of, entry, models_scoring, trying
from harness.steering import needs_program
from harness.wire import wait_for

equal = models_scoring(lambda model, request: 1)
JUDGED = {"judge": {"model": "judge"}, "max_usd": 100, "margin": "0%"}


@needs_program
def test_a_failed_allocation_counts_against_no_side(start_steered, upstream):
    upstream.play(equal)
    config = config_of(upstream, {"w": trying(**JUDGED)})
    config["upstreams"]["u"]["breaker"] = {"failures": 1000}
    gateway, users = start_steered(config), itertools.count()
    gateway.steering.haste = True

    def act():
        asked = len(upstream.requests)
        with gateway.steering.failing(), contextlib.suppress(ConnectionError, EOFError):
            call(gateway, "w", f"user-{next(users)}", stream=True)
            wait_for(
                lambda: gateway.steering.has_struck or len(upstream.requests) >= asked + 4, "a pair"
            )
        assert gateway.process.poll() is None, gateway.log

    assert gateway.steering.sweep(act, depth=2) > 10
    before = entry(gateway, "w")["pairs"]
    call(gateway, "w")
    found = await_entry(gateway, "w", lambda found: found["pairs"] > before)
    assert found["result"] == "undecided" and found["quality"]["difference"] == 0


@pytest.mark.threads
def test_busy_loops_count_each_call_once(start_gateway, upstream):
    upstream.play(equal)
    workflows = {"shadow": trying(**JUDGED), "live": trying(mode="Canary", share="50%", **JUDGED)}
    config = config_of(upstream, workflows)
    gateway = start_gateway(config, "--workers", "3")
    with ThreadPoolExecutor(6) as pool:
        sent = [
            pool.submit(call, gateway, name, f"u{n % 9}") for n in range(24) for name in workflows
        ]
        gateway.reload(config)
    assert [one.result().status for one in sent] == 48 * [200]
    for name in workflows:
        await_entry(gateway, name, calls=24)
