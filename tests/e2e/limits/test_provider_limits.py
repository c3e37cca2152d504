"""Providers' rate limits and engines' signals, each in its own terms."""

import threading

import pytest
from harness.dialects import answer
from harness.upstream import until, whole

STATUS = {"x-pacer-status": "1"}
LONG_SYSTEM = [{"type": "text", "text": "word " * 40000, "cache_control": {"type": "ephemeral"}}]


def anthropic_limits(given, made, most_given=96000, most_made=600):
    limits = {"input-tokens": (most_given, given), "output-tokens": (most_made, made)}
    limits["tokens"] = (most_given + most_made, given + made)
    headers = {f"anthropic-ratelimit-{unit}-limit": most for unit, (most, _) in limits.items()}
    return headers | {
        f"anthropic-ratelimit-{unit}-remaining": left for unit, (_, left) in limits.items()
    }


def test_cache_reads_do_not_count_at_anthropic(serve, upstream):
    usage = {"input_tokens": 10, "output_tokens": 7, "cache_creation_input_tokens": 50000}
    reply = whole(
        answer("messages", usage=usage).body, 200, anthropic_limits(46000, 8000, most_made=8000)
    )
    all_arrived = threading.Event()
    upstream.play(reply, [until(all_arrived), *reply])
    gateway = serve(upstream={"kind": "anthropic"})
    assert gateway.call("messages", system=LONG_SYSTEM).status == 200
    calls = [gateway.send("messages", system=LONG_SYSTEM) for _ in range(6)]
    upstream.request(6)
    other = gateway.send("messages", None, STATUS, system="other " * 40000, stream=True)
    other.response().read_until(b'"queued"')
    all_arrived.set()
    assert [call.response().read().status for call in calls] == [200] * 6


def assert_waits(gateway, route, upstream):
    waiting = gateway.send(route, None, STATUS, stream=True)
    waiting.response().read_until(b'"queued"')
    assert len(upstream.requests) == 1
    waiting.close()


def test_input_and_output_are_limited_apart(serve, upstream):
    upstream.play(whole(answer("messages").body, 200, anthropic_limits(80000, 0)))
    gateway = serve({"class": "background"}, {"kind": "anthropic"})
    assert gateway.call("messages").status == 200
    assert_waits(gateway, "messages", upstream)


def test_mistrals_names_for_its_limits(serve, upstream):
    spent = {"x-ratelimit-limit-req-minute": 1, "x-ratelimit-remaining-req-minute": 0}
    upstream.play(whole(answer("chat").body, 200, spent))
    gateway = serve()
    assert gateway.call().status == 200
    assert_waits(gateway, "chat", upstream)


@pytest.mark.parametrize(("seconds", "waits"), [(1, False), (60, True)])
def test_azures_limit_is_for_its_renewal_period(serve, upstream, seconds, waits):
    spent = {"x-ratelimit-limit-requests": 1, "x-ratelimit-remaining-requests": 0}
    upstream.play(
        whole(answer("chat").body, 200, spent | {"x-ratelimit-renewalperiod-requests": seconds})
    )
    gateway = serve({"max_total_ms": 20000})
    assert [gateway.call().status for _ in range(2)] == [200, 503 if waits else 200]


@pytest.mark.parametrize("system", [None, "", "Rules.", [], [{"type": "text", "text": "Rules."}]])
def test_tenants_share_no_prefix_on_an_engine_that_ignores_the_salt(serve, upstream, system):
    gateway = serve({"instructions": "Be brief."}, {"kind": "vllm"})

    def opening(tenant):
        members = {} if system is None else {"system": system}
        assert gateway.call("messages", None, {"x-pacer-tenant": tenant}, **members).status == 200
        sent = upstream.requests[-1].json["system"]
        text = sent if isinstance(sent, str) else "".join(block["text"] for block in sent)
        assert text.endswith("Be brief.") and ("Rules." in text) == bool(system)
        return text[:18]

    assert opening("a") == opening("a") != opening("b")
    assert not opening("default").startswith("[")
