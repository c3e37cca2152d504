"""Each way that a provider fails, as the official Python SDKs see it with their own retries on.

A test runs its fault in several lanes at once: a route, streamed or whole, with its own upstreams.
"""

import socket
import time
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from harness.checks import assert_error, assert_has
from harness.dialects import ANSWER, CALLER_KEY, answer, error_event, healthy, route_of
from harness.failover import (
    ENDINGS,
    STEADY,
    TALK_ROUTES,
    final_traces,
    model_of,
    partly,
    refuse,
    several_models,
    stories,
    story,
)
from harness.upstream import hang, pause, reset, stream, whole
from harness.wire import PATIENCE
from sdk.drivers import in_python

STREAMS = [(route, "stream") for route in TALK_ROUTES]
BOTH = STREAMS + [(route, "whole") for route in TALK_ROUTES]
AMPLE = {"max_ttft_ms": 20000, "max_total_ms": 25000}
LATENESS_MS = 1000  # what a busy machine may add to a deadline


def through_sdks(gateway, calls):
    return in_python(gateway.url, CALLER_KEY, [[*call, False] for call in calls])


@dataclass
class Lane:
    route: str
    primary: object
    backup: object
    seen: dict = None
    traces: list = None

    @property
    def trace(self):
        [trace] = self.traces  # or else the SDK has retried
        return trace

    @property
    def story(self):
        return [line[0] + line[line.index(" ") :] for line in story(self.trace)]

    @property
    def requests(self):
        return len(self.primary.requests), len(self.backup.requests)

    def assert_answered(self):
        assert self.seen == {"text": ANSWER, "ending": ENDINGS[self.route]}
        assert_has(self.traces[-1], status="ok", http_status=200, error_code=None)


@pytest.fixture
def strike(start_gateway, start_upstream):
    """Makes one SDK call in each lane, whose model "a" plays `scripts`, and returns the lanes."""

    def run(*scripts, calls=BOTH, budget=None, alone=False, primary=None):
        lanes, servers, workflows = {}, {}, {}
        budget = AMPLE | (budget or {})
        for route, mode in calls:
            name = f"{route}-{mode}"
            lanes[name] = Lane(route, primary or start_upstream(*scripts), start_upstream())
            servers |= {f"a-{name}": lanes[name].primary, f"b-{name}": lanes[name].backup}
            workflows[name] = {"models": [f"a-{name}", f"b-{name}"][: 1 if alone else 2]} | budget
        gateway = start_gateway(several_models(servers, workflows=workflows))
        seen = through_sdks(gateway, [(*call, "-".join(call)) for call in calls])
        traces = final_traces(gateway)
        assert all(each["total_ms"] < budget["max_total_ms"] + LATENESS_MS for each in traces)
        for (name, lane), outcome in zip(lanes.items(), seen, strict=True):
            lane.seen, lane.traces = outcome, [each for each in traces if each["workflow"] == name]
            assert lane.traces, name
        return lanes.values()

    return run


def by_api(openai, messages):
    return lambda request: (messages if route_of(request) == "messages" else openai)(request)


def error_inside(kind):
    def script(request):
        route = route_of(request)
        if request.json.get("stream"):
            return stream(*answer(route).opening, error_event(route, kind))
        return refuse(200, kind)(request)

    return script


def rate_limited(headers=None):
    return by_api(
        refuse(429, "rate_limit_exceeded", headers), refuse(429, "rate_limit_error", headers)
    )


OUT_OF_QUOTA = by_api(
    refuse(429, "insufficient_quota"),
    refuse(400, "invalid_request_error", message="Your credit balance is too low."),
)
TOO_LONG = by_api(
    refuse(400, "context_length_exceeded"),
    refuse(400, "invalid_request_error", message="prompt is too long: 9 tokens > 8 maximum"),
)


@pytest.mark.parametrize(
    ("script", "outcome", "least_pause"),
    [
        (rate_limited({"retry-after": "1"}), "rate_limited", 1),
        (rate_limited({"retry-after-ms": "600"}), "rate_limited", 0.6),
        (rate_limited(), "rate_limited", 0.1),
        (refuse(500), "server_error", 0.1),
        (refuse(408), "server_error", 0.1),
        ([reset], "broken", 0.1),
        (error_inside("server_error"), "server_error", 0.1),
    ],
    ids=["429 with Retry-After", "429 with ms", "429", "500", "408", "reset", "error in a 200"],
)
def test_a_passing_fault_is_retried_after_a_pause(strike, script, outcome, least_pause):
    for lane in strike(script, healthy):
        lane.assert_answered()
        assert lane.requests == (2, 0)
        assert lane.story == [f"a first {outcome}", "a retry ok"]
        first, second = lane.primary.requests
        assert second.received_at - first.received_at >= least_pause and first.body == second.body
        assert lane.trace["stages"]["retry_ms"] >= least_pause * 1000
        assert_has(lane.trace, degraded=[], within_budget=True)


@pytest.mark.parametrize(
    ("script", "outcomes"),
    [
        (refuse(503), ["server_error"] * 2),
        (refuse(529, "overloaded_error"), ["server_error"] * 2),
        (rate_limited(), ["rate_limited"] * 2),
        ([reset], ["broken"] * 2),
        (error_inside("overloaded_error"), ["server_error"] * 2),
        (rate_limited({"retry-after": "30"}), ["rate_limited"]),
        (refuse(503, headers={"x-should-retry": "false"}), ["server_error"]),
        (OUT_OF_QUOTA, ["out_of_quota"]),
        (error_inside("insufficient_quota"), ["out_of_quota"]),
        (TOO_LONG, ["context_too_long"]),
        (refuse(401, "invalid_api_key"), ["auth_error"]),
        (refuse(403, "permission_error"), ["auth_error"]),
        (refuse(404, "model_not_found"), ["not_found"]),
    ],
    ids=["503", "529", "429", "reset", "error in a 200", "429 for long", "no retry", "quota"]
    + ["quota in a 200", "too long", "401", "403", "404"],
)
def test_a_lasting_fault_goes_to_the_next_model(strike, script, outcomes):
    for lane in strike(script):
        lane.assert_answered()
        assert lane.requests == (len(outcomes), 1)
        failed = [f"a {why} {end}" for why, end in zip(("first", "retry"), outcomes, strict=False)]
        assert lane.story == [*failed, "b failover ok"]
        assert_has(lane.trace, degraded=["failover"], within_budget=True)
        assert (lane.trace["wasted_usd"] > 0) == (outcomes[0] == "broken")
        assert lane.backup.request().json["model"] == "real-" + lane.trace["model"]


@pytest.fixture(params=["refused", "bad certificate"])
def unreachable(request, cleanup, start_upstream, authority):
    if request.param == "bad certificate":
        return start_upstream(tls=authority.server_context())
    closed = cleanup.enter_context(socket.socket())
    closed.bind(("127.0.0.1", 0))
    return SimpleNamespace(url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1", requests=[])


def test_an_unreachable_model_is_passed_over(strike, unreachable):
    for lane in strike(primary=unreachable):
        lane.assert_answered()
        assert lane.requests == (0, 1) and lane.trace["wasted_usd"] == 0
        assert lane.story == ["a first unreachable", "a retry unreachable", "b failover ok"]


@pytest.mark.parametrize(
    ("script", "calls", "budget"),
    [
        ([hang], STREAMS, {"max_ttft_ms": 1000}),
        (partly(0, b": ping\n\n", hang), STREAMS, {"max_ttft_ms": 1000}),
        ([hang], BOTH, {"max_ttft_ms": None, "max_total_ms": 4000}),
    ],
    ids=["silence", "a role chunk, then silence", "no first-token target"],
)
def test_silence_is_hedged(strike, script, calls, budget):
    for lane in strike(script, calls=calls, budget=budget):
        lane.assert_answered()
        assert lane.requests == (1, 1) and lane.primary.request().hung_up.wait(PATIENCE)
        assert lane.story == ["a first lost", "b race ok"]
        lost, won = lane.trace["attempts"]
        assert won["start_ms"] >= (800 if budget["max_ttft_ms"] else 2000)
        assert lane.trace["wasted_usd"] == lost["cost_usd"] > 0
        assert lane.trace["cost_usd"] == pytest.approx(lost["cost_usd"] + won["cost_usd"])


def test_a_lone_silent_model_is_asked_once(strike):
    for lane in strike([hang], alone=True, budget={"max_ttft_ms": 300, "max_total_ms": 1000}):
        assert lane.seen == {"status": 504, "error": "deadline_exceeded"}
        assert lane.requests == (1, 0) and lane.story == ["a first timeout"]


def error_in_mid_answer(request):
    return partly(2, error_event(route_of(request)))(request)


def malformed(request):
    return partly(2, b"data: {canary\n\n", *answer(route_of(request)).closing)(request)


def crawl(request):
    return partly(1, *[pause(0.2), answer(route_of(request)).content[1]] * 200)(request)


@pytest.mark.parametrize(
    ("script", "budget", "code", "outcome"),
    [
        (partly(2), {}, "upstream_broken", "broken"),
        (partly(2, end=b"0\r\n\r\n"), {}, "upstream_broken", "broken"),
        (malformed, {}, "upstream_broken", "broken"),
        (error_in_mid_answer, {}, "upstream_broken", "server_error"),
        (partly(2, hang), {"max_stall_ms": 500}, "stream_stalled", "stalled"),
        (crawl, {"max_total_ms": 2000}, "deadline_exceeded", "timeout"),
    ],
    ids=["cut", "no finish", "malformed", "error", "stall", "crawl"],
)
def test_a_fault_in_mid_answer_raises_and_nothing_is_spliced(strike, script, budget, code, outcome):
    for lane in strike(script, calls=STREAMS, budget=budget):
        assert lane.seen == {"status": 200, "error": code}
        assert lane.requests == (1, 0) and lane.story == [f"a first {outcome}"]
        assert_has(lane.trace, error_code=code, content_sent=True, within_budget=False)
        assert lane.trace["wasted_usd"] == lane.trace["cost_usd"] > 0


def test_half_a_whole_reply_is_asked_for_again(strike):
    def half(request):
        return [whole(answer(route_of(request)).body)[0][:-20], pause(0.1), reset]

    for lane in strike(half, healthy, calls=BOTH[3:]):
        lane.assert_answered()
        assert lane.requests == (2, 0) and lane.story == ["a first broken", "a retry ok"]


def test_without_its_last_event_only_chat_is_whole(strike):
    for lane in strike(lambda it: stream(*answer(route_of(it)).events[:-1]), calls=STREAMS):
        assert lane.requests == (1, 0)
        if lane.route == "chat":
            lane.assert_answered()
        else:
            assert lane.seen == {"status": 200, "error": "upstream_broken"}
            assert lane.story == ["a first broken"]


@pytest.mark.parametrize(
    ("script", "status", "code"),
    [
        (refuse(400, "content_policy_violation"), 400, "content_policy_violation"),
        (error_inside("content_policy_violation"), 400, "content_policy_violation"),
        (refuse(400, "invalid_value"), 400, "invalid_value"),
    ],
    ids=["policy", "policy in a 200", "invalid"],
)
def test_a_refusal_goes_to_the_caller_with_no_way_around(strike, script, status, code):
    for lane in strike(script, budget={"fallback_reply": {"text": "Sorry."}}):
        assert lane.seen == {"status": status, "error": code}
        assert lane.requests == (1, 0) and lane.story == ["a first refused"]
        assert_has(lane.trace, status="error", counted_apart=True, cost_usd=0)


@pytest.mark.parametrize(
    ("script", "status", "code", "requests"),
    [
        (refuse(503), 503, "server_error", 2),
        (refuse(429, "slow_down"), 429, "slow_down", 2),
        (error_inside("overloaded_error"), 529, "overloaded_error", 2),
        (refuse(429, "insufficient_quota"), 429, "insufficient_quota", 1),
        (refuse(400, "context_length_exceeded"), 400, "context_length_exceeded", 1),
        (refuse(401, "invalid_api_key"), 502, "upstream_auth", 1),
        ([reset], 502, "upstream_broken", 2),
    ],
    ids=["503", "429", "error in a 200", "quota", "too long", "401", "reset"],
)
def test_with_no_backup_the_sdk_raises_and_does_not_retry(strike, script, status, code, requests):
    for lane in strike(script, alone=True):
        assert lane.seen == {"status": status, "error": code}
        assert lane.requests == (requests, 0) and len(lane.story) == requests
        assert_has(lane.trace, status="error", http_status=status, content_sent=False)


def test_the_sdk_may_retry_what_pacer_has_not(strike):
    script = rate_limited({"retry-after-ms": "300"})
    for lane in strike(script, healthy, alone=True, budget={"max_retries": 0}):
        lane.assert_answered()
        first, second = lane.primary.requests
        assert second.received_at - first.received_at >= 0.3
        assert [trace["http_status"] for trace in lane.traces] == [429, 200]


def test_a_provider_that_flaps_is_never_seen(serve_two, upstream, backup):
    gateway = serve_two(AMPLE, upstream={"breaker": {"failures": 3, "cooldown": "300ms"}})
    calls = [(*call, "default") for call in BOTH]
    wanted = [{"text": ANSWER, "ending": ENDINGS[route]} for route, *_ in calls]
    for script in (refuse(503), healthy) * 2:
        upstream.play(script)
        for _ in range(2):
            time.sleep(0.35)
            assert through_sdks(gateway, calls) == wanted
    told = stories(gateway)
    assert len(told) == 8 * len(calls) and told[-len(calls) :] == [["a first ok"]] * len(calls)
    attempts = [line[0] for each in told for line in each]
    assert (len(upstream.requests), len(backup.requests)) == tuple(map(attempts.count, "ab"))
    assert told.count(["a probe ok"]) >= 2 and ["b first ok"] in told
    assert gateway.log.count("has opened") == gateway.log.count("has closed") == 2


@pytest.mark.parametrize("models", [["a"], ["a", "b"]], ids=["one model", "two models"])
def test_a_total_outage_stays_within_the_retry_budget(serve_two, upstream, backup, models):
    upstream.play(refuse(503))
    backup.play(refuse(503))
    gateway = serve_two(
        AMPLE | {"models": models, "max_retries": 5},
        upstream=STEADY,
        retry_budget={"share": "20%", "per_second": 0},
    )
    calls = [(*call, "default") for call in BOTH] * 10
    assert through_sdks(gateway, calls) == [{"status": 503, "error": "server_error"}] * len(calls)
    told = stories(gateway)
    assert len(told) == len(calls), "an SDK retried"
    retries = len(upstream.requests) + len(backup.requests) - len(calls) * len(models)
    assert 0 < retries <= 0.2 * len(calls)
    assert retries == sum(" retry " in line for each in told for line in each)


def test_a_long_outage_of_the_only_model_is_not_multiplied(serve_two, upstream):
    upstream.play(refuse(503))
    gateway = serve_two({"models": ["a"]}, retry_budget={"share": "20%", "per_second": 0})
    calls = [(*call, "default") for call in BOTH]
    for _ in range(5):
        assert through_sdks(gateway, calls) == [{"status": 503, "error": "server_error"}] * 6
    gateway.wait_for_log("has opened")
    assert len(stories(gateway)) == 30 and 30 < len(upstream.requests) <= 36


def test_an_error_after_the_opening_event_leaves_no_mark_on_the_stream(serve_two, upstream, backup):
    upstream.play(error_inside("insufficient_quota"))
    gateway = serve_two()
    assert gateway.call("responses", stream=True).body == answer("responses").relayed
    backup.play(error_inside("insufficient_quota"))
    response = gateway.call("responses", stream=True)
    assert (response.status, response.headers["x-should-retry"]) == (429, "false")


def test_on_late_fail_ends_every_racer_at_the_target(serve_two, upstream, backup):
    upstream.play(partly(0, b": ping\n\n", hang))
    backup.play([hang])
    gateway = serve_two({"max_ttft_ms": 1000, "on_late": "fail", "backup_after_ms": 100})
    assert_error(gateway.call(stream=True), 504, "ttft_exceeded")
    assert all(each.request().hung_up.wait(PATIENCE) for each in (upstream, backup))
    [trace] = final_traces(gateway)
    assert story(trace) == ["a first timeout", "b race timeout"]
    assert 1000 <= trace["total_ms"] < 1000 + LATENESS_MS


@pytest.mark.parametrize("budget", [{"max_retries": 0}, {"max_total_ms": 4000}])
def test_a_wait_that_is_not_allowed_is_not_begun(serve_two, upstream, budget):
    upstream.play(rate_limited({"retry-after": "5"}))
    gateway = serve_two(budget)
    response = gateway.call()
    assert model_of(response) == "b" and "retry-after" not in response.headers
    assert_has(response.headers, **{"x-pacer-attempts": "2", "x-pacer-degraded": "failover"})
    [trace] = final_traces(gateway)
    assert story(trace) == ["a first rate_limited", "b failover ok"] and trace["total_ms"] < 3000


def test_too_long_goes_only_to_a_model_that_may_hold_it(start_gateway, start_upstream):
    servers = {"a": start_upstream(TOO_LONG), "b": start_upstream(), "c": start_upstream()}
    sizes = {"a": 8000, "b": 8000, "c": 9000}
    models = {name: {"context_tokens": size} for name, size in sizes.items()}
    gateway = start_gateway(several_models(servers, models=models))
    assert model_of(gateway.call()) == "c" and not servers["b"].requests


@pytest.mark.parametrize("streamed", [False, True])
def test_a_client_that_leaves_starts_nothing_more(serve_two, upstream, backup, streamed):
    upstream.play([hang], rate_limited({"retry-after": "2"}))
    gateway = serve_two({"backup_after_ms": 2000})
    with gateway.send(stream=streamed):
        upstream.request()
    with gateway.send(stream=streamed):
        assert upstream.request(1).finished.wait(PATIENCE)
        gateway.request("GET", "/healthz")  # its one loop has then read the refusal
    assert upstream.request().hung_up.wait(PATIENCE)
    time.sleep(2)
    traces = final_traces(gateway)
    assert [story(each) for each in traces] == [["a first cancelled"], ["a first rate_limited"]]
    assert {each["status"] for each in traces} == {"cancelled"}
    assert (len(upstream.requests), len(backup.requests)) == (2, 0)
