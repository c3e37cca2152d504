"""/metrics, and the Grafana dashboard that reads it."""

import json
import math
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.dialects import INPUT_TOKENS, OUTPUT_TOKENS, healthy
from harness.failover import STEADY, after, refuse, saying, several_models
from harness.gateway import ROOT, one_model, run_pacer
from harness.prometheus import HOSTILE, Page, Prometheus, page_with
from harness.upstream import hang, until, whole
from harness.wire import wait_for

ADMIN_KEY, APP_KEY = "canary-admin-0123456789abcdef", "canary-app-0123456789abcdef00"
KEYS = [{"name": "ops", "key": ADMIN_KEY, "admin": True}, {"name": "app", "key": APP_KEY}]
ADMIN = {"authorization": f"Bearer {ADMIN_KEY}"}


def test_the_figures_equal_the_reports(serve_two, upstream):
    gateway = serve_two({"max_ttft_ms": 20000, "max_retries": 0, "error_budget": "10%"})
    upstream.play(healthy, healthy, refuse(500), refuse(400, "invalid_request_error"), [hang])
    statuses = [gateway.call(stream=True).status for _ in range(4)]
    statuses.append(gateway.call(stream=True, headers={"x-pacer-deadline-ms": 50}).status)
    assert statuses == [200, 200, 200, 400, 504]
    gateway.traces(5)
    page = page_with(gateway, 5, "traces_written_total", to="store").check()
    [row] = json.loads(run_pacer("report", "--format", "json", *gateway.source).stdout)["rows"]

    offered = page.total("calls_offered_total")
    assert (page.total("calls_total"), offered) == (row["calls"], row["offered"]) == (5, 4)
    assert page.total("calls_within_budget_total") / offered == row["attainment"]
    assert page.total("calls_timed_out_total") / offered == row["timeout_rate"]
    assert page.total("calls_retried_total") / 5 == row["retry_rate"]
    assert page.total("error_budget_burn_total") / offered == pytest.approx(row["burn_rate"])
    assert page.total("cost_usd_total") == pytest.approx(row["cost_usd"])
    for column in ("ttft", "first_answer", "tpot", "icl", "queue", "total"):
        name = "call_duration_seconds" if column == "total" else f"{column}_seconds"
        figures = row[f"{column}_ms"]
        assert page.total(f"{name}_count") == figures["n"] > 0
        mean_ms = 1000 * page.total(f"{name}_sum") / figures["n"]
        assert mean_ms == pytest.approx(figures["mean"], abs=0.001)
    assert page.total("stage_seconds_total") == pytest.approx(
        page.total("call_duration_seconds_sum")
    )
    assert page.total("calls_total", model="b", status="ok") == 1
    assert page.total("input_tokens_total", model="b") == INPUT_TOKENS
    assert page.total("output_tokens_total", model="b") == OUTPUT_TOKENS
    assert page.total("attempts_total", model="a", outcome="server_error") == 1
    assert page.total("attempt_reasons_total", model="b", reason="failover") == 1
    assert page.total("attempts_total", outcome="other") is None
    assert page.total("calls_degraded_total", how="failover") == 1
    assert page.total("errors_total", code="deadline_exceeded") == 1
    assert page.total("budget_misses_total", key="max_total_ms") == 1
    assert page.total("budget_seconds", key="max_ttft_ms") == 20


def test_gauges_follow_the_queue_and_the_breaker(serve, upstream):
    gateway = serve(
        {"models": ["m"], "max_retries": 0}, {"concurrency": 1, "breaker": {"failures": 1}}
    )
    upstream.play([hang])
    with gateway.send(), gateway.send():
        page = page_with(gateway, 1, "queued_calls", upstream="u")
        assert page.total("attempts_in_flight", upstream="u", replica="1") == 1
        assert page.total("breaker_open", model="m") == 0
    page_with(gateway, 2)
    upstream.play(refuse(500))
    gateway.call()
    page = page_with(gateway, 1, "breaker_open", model="m")
    assert page.total("queued_calls") == 0
    assert page.total("calls_unpriced_total") > 0


def test_gauges_follow_a_job(serve, upstream):
    gateway, go = serve(), threading.Event()
    upstream.play(after(until(go), saying("kept")))
    assert gateway.call(prompt="kept", headers={"prefer": "respond-async"}).status == 202
    assert page_with(gateway, 1, "job_items_in_flight").check().total("jobs", state="running") == 1
    go.set()
    assert page_with(gateway, 0, "jobs").total("calls_total") == 1


def test_totals_outlive_a_reload_and_an_unknown_cost_is_not_zero(serve, upstream):
    gateway = serve()
    gateway.call()
    gateway.reload(one_model(upstream, {"max_ttft_ms": 1500}))
    gateway.wait_for_log("reloaded")
    gateway.call()
    page = page_with(gateway, 2)
    assert page.total("budget_seconds", key="max_ttft_ms") == 1.5
    assert page.total("cost_usd_total") is None
    head = gateway.request("HEAD", "/metrics")
    assert (head.status, head.body) == (200, b"")


def test_names_stay_text_and_callers_cannot_grow_the_page(start_gateway, upstream):
    gateway = start_gateway(None, "--upstream", upstream.url)
    unseen = {"a\u202eb": "a\\u202eb", "a\\u202eb": "a\\u005cu202eb", "a\x9bb": "a\\u009bb"}
    names = [*HOSTILE, *unseen, *(f"{'long' * 50}{i}" for i in range(200))]
    for name in names:
        assert gateway.call(headers={"x-pacer-workflow": name}).status == 200
    page = page_with(gateway, len(names)).check()
    assert page.values_of("workflow") >= {*HOSTILE, *unseen.values(), "(other)"}
    assert len(page.values_of("workflow")) == 128 + 1
    assert page.total("calls_total", workflow="(other)") == len(names) - 128
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", page.text)

    # A scraper that leaves in mid-page, or never reads, holds up nobody.
    gateway.connect().send("GET", "/metrics").close()
    gateway.connect().send("GET", "/metrics")
    assert gateway.call().status == 200


@pytest.mark.threads
def test_loops_count_exactly_while_they_are_scraped(start_gateway, upstream):
    gateway = start_gateway(one_model(upstream), "--workers", "3")

    def work(number):
        gateway.call(stream=True, headers={"x-pacer-tier": f"t{number % 5}"})
        return number % 6 == 0 and Page(gateway)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(60)))
    assert page_with(gateway, 60).total("output_tokens_total") == 60 * OUTPUT_TOKENS


def test_prometheus_answers_every_query_of_the_dashboard(
    start_gateway, start_upstream, upstream, backup, cleanup, tmp_path
):
    budget = {"max_ttft_ms": 20000, "max_tpot_ms": 1000, "max_retries": 0, "error_budget": "5%"}
    budget["cache"] = {"ttl": "1h", "scope": "tenant"}
    config = several_models({"a": upstream, "b": backup}, budget, STEADY, keys=KEYS)
    config["workflows"][HOSTILE[2]] = config["workflows"]["default"]
    figures = (
        b"vllm:num_requests_waiting 3\nvllm:num_requests_running 2\nvllm:kv_cache_usage_perc 0.5\n"
    )
    engine = start_upstream(whole(figures))
    config["upstreams"]["gpu"] = {"url": engine.url, "metrics_url": f"{engine.url}/figures"}
    gateway = start_gateway(config)
    assert gateway.request("GET", "/metrics").status == 401
    as_app = {"authorization": f"Bearer {APP_KEY}"}
    assert gateway.request("GET", "/metrics", headers=as_app).status == 403

    prometheus = Prometheus(tmp_path, gateway, ADMIN_KEY)
    cleanup.callback(prometheus.stop)
    prometheus.wait_until_ready()
    headers = as_app | {"x-pacer-workflow": HOSTILE[2], "x-pacer-tenant": "acme"}
    for batch in (1, 2):
        upstream.play(refuse(500), healthy, [hang])
        for _ in ("a failover", "a miss", "a hit"):
            gateway.call(stream=True, prompt=f"new {batch}", headers=headers)
        gateway.call(stream=True, headers=headers | {"x-pacer-deadline-ms": 200})
        done = [({"workflow": HOSTILE[2]}, 4 * batch)]
        wait_for(
            lambda done=done: prometheus.query("sum by (workflow) (pacer_calls_total)") == done,
            "Prometheus to scrape",
            every=0.25,
        )

    [(labels, waiting)] = wait_for(lambda: prometheus.query("pacer_engine_waiting"), "the engine")
    assert (labels["upstream"], labels["replica"], waiting) == ("gpu", "1", 3)

    dashboard = json.loads((ROOT / "packaging/grafana.json").read_text())
    queries = [each["expr"] for panel in dashboard["panels"] for each in panel.get("targets", [])]
    assert len(queries) > 20
    for query in queries:
        filled = query.replace("$__rate_interval", "5m").replace("$workflow", ".*")
        assert any(math.isfinite(value) for _, value in prometheus.query(filled)), query

    manual = (ROOT / "docs/reference/export.md").read_text()
    families = re.findall(r"^# TYPE (\w+)", Page(gateway, ADMIN).check().text, re.MULTILINE)
    assert [name for name in families if f"`{name}`" not in manual] == []
