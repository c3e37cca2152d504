"""Engines' metrics pages: what pacer reads from them, and that a bad one hurts nothing."""

import pytest
from harness.gateway import one_model
from harness.upstream import chunk, hang, head, whole
from harness.wire import wait_for

VLLM = """\
# HELP vllm:num_requests_waiting Number of requests waiting to be processed.
vllm:num_requests_waiting{{engine="0",model_name="a b}}"}} 3.0
vllm:num_requests_waiting{{engine="1",model_name="a b}}"}} 4.0
vllm:num_requests_running{{engine="0"}} 8.0
vllm:kv_cache_usage_perc{{engine="0"}} 0.93
vllm:prefix_cache_queries_total {queries}
vllm:prefix_cache_hits_total {hits}
vllm:request_queue_time_seconds_sum {seconds}
vllm:request_queue_time_seconds_count {count}
"""


def vllm_page(request, counts=iter(range(1, 10**6))):  # noqa: B008
    n = next(counts)
    return whole(VLLM.format(queries=100 * n, hits=25 * n, seconds=2 * n, count=10 * n).encode())


def endless(request):
    yield head(200, {"transfer-encoding": "chunked"})
    for _ in range(200):
        yield chunk(b"some_other_metric 1\n" * 5000)


def page_of(server):
    return server.url.replace("/v1", "/stats")


def replicas(upstream, pages):
    return {"url": [f"{upstream.url}?replica={i}" for i in range(len(pages))], "metrics_url": pages}


def engines(gateway, headers=None, query=""):
    page = gateway.request("GET", f"/pacer/engines{query}", headers=headers)
    assert page.status == 200, page.body
    return page.json["engines"]


@pytest.mark.threads
def test_each_replica_is_read_stored_and_followed_over_a_reload(
    start_upstream, upstream, start_gateway
):
    first = start_upstream(vllm_page)
    second = start_upstream(whole(b"tgi_queue_size 2\ntgi_batch_current_size 5"))
    settings = replicas(upstream, [page_of(first), page_of(second)])
    gateway = start_gateway(one_model(upstream, upstream=settings), "--workers", "2")

    def measured():
        found = engines(gateway)
        return found if found[0]["queue_ms"] and all(one["series"] for one in found) else None

    vllm, tgi = wait_for(measured, "two scrapes, and a stored series", every=0.2)
    assert (vllm["upstream"], vllm["replica"], vllm["up"], vllm["problem"]) == ("u", 1, True, None)
    assert (vllm["waiting"], vllm["running"], vllm["kv_use"]) == (7, 8, 0.93)
    assert (vllm["prefix_hit_rate"], vllm["queue_ms"], vllm["decode_ms"]) == (0.25, 200, None)
    assert (tgi["replica"], tgi["waiting"], tgi["running"], tgi["kv_use"]) == (2, 2, 5, None)
    assert {point["waiting"] for point in vllm["series"]} == {7}
    assert {point["waiting"] for point in tgi["series"]} == {2}
    assert "authorization" not in first.request().headers  # another server than the engine
    assert engines(gateway, query="?to=2020-01-01")[0]["series"] == []

    gateway.reload(one_model(upstream, upstream={"metrics_url": page_of(first)}))
    [kept] = wait_for(lambda: len(found := engines(gateway)) == 1 and found, "the reload")
    assert kept["waiting"] == 7 and kept["series"]
    gateway.reload(one_model(upstream, upstream={"kind": "vllm", "metrics_url": "off"}))
    wait_for(lambda: engines(gateway) == [], "the second reload")


def test_the_engine_gets_its_own_key(upstream, serve):
    upstream.play(vllm_page)
    serve(upstream={"metrics_url": page_of(upstream)})
    assert upstream.request().headers["authorization"].startswith("Bearer ")


def test_bad_pages_are_reported_and_hold_up_no_call(start_upstream, upstream, start_gateway):
    scripts = [endless, whole(b"", 404), whole(b"<html>\xff\x00"), [hang]]
    pages = [page_of(start_upstream(script)) for script in scripts]
    settings = replicas(upstream, pages)
    gateway = start_gateway(one_model(upstream, upstream=settings))

    def problems():
        assert gateway.call().status == 200
        found = [engine["problem"] for engine in engines(gateway)]
        return found if all(found) else None

    huge, missing, foreign, silent = wait_for(problems, "each page to fail", every=0.25)
    assert "larger than" in huge or "in time" in huge
    assert "404" in missing and "no metric" in foreign and "in time" in silent
    assert all(not engine["up"] and engine["waiting"] is None for engine in engines(gateway))
    assert gateway.log.count("replica 2, cannot be read") == 1


@pytest.mark.parametrize("path", ["/pacer/engines", "/pacer/why"])
def test_the_pages_need_an_admin_and_a_good_query(serve, path):
    keys = [{"name": "app", "key": "a" * 32}, {"name": "ops", "key": "o" * 32, "admin": True}]
    gateway = serve(keys=keys)

    def status(key, query=""):
        return gateway.request("GET", path + query, headers={"x-api-key": key * 32}).status

    assert [status("x"), status("a"), status("o")] == [401, 403, 200]
    assert [status("o", query) for query in ("?since=soon", "?x=1", "?baseline=x")] == [400] * 3


def test_samples_and_causes_come_from_postgres_too(
    postgres, start_upstream, upstream, start_gateway
):
    settings = {"metrics_url": page_of(start_upstream(vllm_page))}
    config = one_model(upstream, upstream=settings, cluster={"postgres": postgres.url})
    gateway = start_gateway(config)
    for _ in range(3):
        assert gateway.call().status == 200
    series = wait_for(lambda: engines(gateway)[0]["series"], "a stored series", every=0.25)
    assert series[0]["waiting"] == 7

    def has_read_all():
        return "3 calls" in gateway.request("GET", "/pacer/why").json["summary"]

    wait_for(has_read_all, "the calls to be read", every=0.25)
