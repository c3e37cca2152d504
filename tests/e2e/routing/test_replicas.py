"""Replicas with their own keys, regions, weights and rate limits."""

from collections import Counter

from harness.clouds import cloud, says_hello
from harness.dialects import UPSTREAM_KEY, answer
from harness.upstream import whole


def keyed(server, *weights, **top_level):
    replicas = [{"api_key": f"{UPSTREAM_KEY}-{n}", "weight": w} for n, w in enumerate(weights)]
    upstream = {"kind": "azure", "url": server.url, "replicas": replicas}
    return {"upstreams": {"u": upstream}, "models": {"m": {}}} | top_level


def replica_of(request):
    return int(request.headers["api-key"][-1])


def test_calls_are_shared_by_weight(start_gateway, upstream):
    gateway = start_gateway(keyed(upstream, 4, 1))
    with gateway.connect() as connection:
        for number in range(300):
            body = {"model": "m", "messages": [{"role": "user", "content": str(number)}]}
            assert connection.request("POST", "/v1/chat/completions", body).status == 200
    assert 20 <= Counter(map(replica_of, upstream.requests))[1] <= 105  # six deviations from 60


def test_one_that_has_run_out_holds_no_call_back(start_gateway, upstream):
    def reply(request):
        limits = {"x-ratelimit-limit-requests": 1000, "x-ratelimit-remaining-requests": 999}
        spent = dict(zip(limits, (1, 0), strict=True))
        return whole(answer("chat").body, headers=limits if replica_of(request) else spent)

    upstream.play(reply)
    gateway = start_gateway(
        keyed(upstream, 1000000, 1, workflows={"default": {"max_total_ms": 20000}})
    )
    assert [gateway.call(prompt=str(number)).status for number in range(6)] == [200] * 6
    assert Counter(map(replica_of, upstream.requests))[0] == 1


def test_a_call_moves_to_another_region(start_gateway, upstream):
    regions = [{"region": "us-east5"}, {"region": "europe-west1", "project": "other"}]
    upstream.play(whole({}, 503), says_hello)
    gateway = start_gateway({"upstreams": {"u": cloud("vertex", upstream) | {"replicas": regions}}})
    assert gateway.call(model="gemini-9").status == 200
    assert {request.target.split("/publishers/")[0] for request in upstream.requests} == {
        "/v1beta1/projects/a-project/locations/us-east5",
        "/v1beta1/projects/other/locations/europe-west1",
    }
