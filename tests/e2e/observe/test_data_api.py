"""The routes behind the dashboard give what the commands give."""

import csv
import gzip
import io
import json
import re
import threading
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import pytest
from harness.checks import assert_error, assert_has
from harness.failover import after
from harness.showcase import APP, FORMULA, MARKUP, STEERING, showcase
from harness.upstream import until
from harness.wire import wait_for

ROUTES = ("report", "series", "distribution", "traces", "traces/x", "workflows", "queue")


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with showcase(tmp_path_factory.mktemp("showcase")) as running:
        yield running


def test_the_page_needs_no_key_and_the_data_an_admins(gateway):
    for route in ROUTES:
        assert_error(gateway.get(route, key=None), 401, "unauthorized")
        assert_error(gateway.get(route, key=APP), 403, "forbidden", "admin")

    def page(**headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return gateway.request("GET", "/?page=calls", headers=named).read()

    plain, packed = page(), page(accept_encoding="br, gzip;q=0.5")
    assert plain.status == 200 and plain.body.startswith(b"<!doctype html>")
    assert packed.headers["content-encoding"] == "gzip"
    assert gzip.decompress(packed.body) == plain.body == page(accept_encoding="gzip;q=0").body
    assert page(if_none_match=plain.headers["etag"]).status == 304
    policy = plain.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy and "*" not in policy


def test_reports_equal_the_commands(gateway):
    now = datetime.now(UTC)
    window = {
        "from": f"{now - timedelta(hours=1):%FT%TZ}",
        "to": f"{now + timedelta(hours=1):%FT%TZ}",
    }
    for query in (
        {},
        {"by": "tenant,status"},
        {"workflow": MARKUP, "by": "tier"},
        {"view": "feature"},
    ):
        flags = [word for name, value in (query | window).items() for word in (f"--{name}", value)]
        for form in ("json", "csv"):
            printed = gateway.command("report", *flags, "--format", form)
            assert gateway.get("report", format=form, **query, **window).body.decode() == printed
    assert gateway.get("report").json["total"]["calls"] == 13


def test_filters_pick_the_same_calls_everywhere(gateway):
    for query, calls in (
        ({"tier": "pro"}, 6),
        ({"tenant": "globex", "status": "ok"}, 3),
        ({"tenant": STEERING, "model": "m"}, 1),
        ({"missed": "max_ttft_ms"}, 3),
        ({"within_budget": "false", "http_status": 500}, 1),
        ({"has": "client_request_id,tenant"}, 6),
        ({"tenant": "nobody"}, 0),
    ):
        points = gateway.get("series", columns="calls", **query).json["points"]
        assert gateway.get("report", **query).json["total"]["calls"] == calls, query
        assert sum(point["total"]["calls"] for point in points) == calls, query
        assert len(gateway.get("traces", **query).json["traces"]) == calls, query


def test_each_point_is_the_report_of_its_step(gateway):
    series = gateway.get("series", by="workflow", columns="calls,ttft_ms.p95", step="1m").json
    busy = [point for point in series["points"] if point["rows"]]
    assert series["step_s"] == 60 and busy
    for point in busy:
        end = datetime.fromisoformat(point["time"]) + timedelta(minutes=1)
        rows = gateway.report("--from", point["time"], "--to", end.isoformat())["rows"]
        assert point["rows"] == [
            {
                "workflow": row["workflow"],
                "calls": row["calls"],
                "ttft_ms.p95": row["ttft_ms"]["p95"],
            }
            for row in rows
        ]


def test_a_distribution_holds_every_value(gateway):
    total = gateway.report()["total"]
    for column in ("icl_ms", "total_ms", "output_tokens"):
        found = gateway.get("distribution", column=column).json
        assert_has(found, **total[column])
        bins = found["bins"]
        assert sum(each["count"] for each in bins) == found["n"] > 0
        assert [each["to"] for each in bins[:-1]] == [each["from"] for each in bins[1:]]
        assert bins[0]["from"] <= found["p50"] <= found["p99"] <= bins[-1]["to"]
    assert_has(gateway.get("distribution", tenant="nobody").json, n=0, p50=None, bins=[])


def test_traces_come_in_pages_and_one_by_one(gateway):
    stored, listed, before = gateway.traces(), [], ""
    while before is not None:
        page = gateway.get("traces", limit=5, before=before).json
        listed, before = listed + page["traces"], page["next"]
    assert listed == stored[::-1]
    printed = gateway.command("trace", "--slowest", 4, "--format", "json").splitlines()
    slowest = gateway.get("traces", order="slowest", limit=4).json["traces"]
    assert slowest == [json.loads(line) for line in printed]
    assert gateway.get(f"traces/{stored[3]['request_id']}").json == stored[3]
    assert gateway.get(f"traces/{quote('own/2', safe='')}").json == stored[2]
    assert_error(gateway.get("traces/req_0000000000000001"), 404, "not_found", "retention")
    assert_error(gateway.get("traces/none", view="feature"), 404, "not_found", "run")


def test_hostile_names_stay_text_in_csv_and_the_terminal(gateway):
    escaped = {MARKUP, f"'{FORMULA}", r"a\u202eb\u009b31m", "acme", "globex"}
    for response in (
        gateway.get("report", by="tenant", format="csv"),
        gateway.get("traces", format="csv"),
    ):
        assert response.headers["content-disposition"].startswith("attachment")
        rows = csv.DictReader(io.StringIO(response.body.decode()))
        assert {row["tenant"] for row in rows} == escaped
    [steering] = gateway.get("traces", tenant=STEERING).json["traces"]
    for arguments in (("report", "--by", "tenant"), ("trace", steering["request_id"])):
        printed = gateway.command(*arguments)
        assert r"a\u202eb" in printed and not re.search("[\u202e\u009b\x1b]", printed)


def test_a_bad_question_is_told_what_is_wrong(gateway):
    for path, query, named in (
        ("report", {"by": "tennant"}, '"tenant"'),
        ("report", {"workflw": "x"}, "workflow?"),
        ("report", {"status": "fine"}, "truncated"),
        ("report", {"http_status": "4xx"}, "whole number"),
        ("report", {"has": "nothing"}, "no label"),
        ("report", {"view": "user"}, "model or feature"),
        ("report", {"view": "feature", "by": "route"}, "a run has no"),
        ("report", {"view": "feature", "route": "chat"}, "a run has no"),
        ("report", {"since": "soon"}, "duration"),
        ("report", {"format": "xml"}, "json or csv"),
        ("report", {"tenant": "a\nb"}, "control"),
        ("series", {"columns": "ttft_ms"}, "no column"),
        ("series", {"columns": ",".join(["calls"] * 25)}, "at most 24"),
        ("series", {"step": "0s"}, "whole seconds"),
        ("distribution", {"column": "calls"}, "percentiles"),
        ("traces", {"limit": 10001}, "10000"),
        ("traces", {"before": "yesterday"}, "request id"),
        ("traces/%00", {}, "request id"),
    ):
        assert_error(gateway.get(path, **query), 400, "invalid_request", named)


def test_budgets_and_the_queue_are_those_of_the_moment(serve, upstream):
    gate = threading.Event()
    upstream.play(after(until(gate)))
    gateway = serve({"max_ttft_ms": 9000, "error_budget": "2%"}, upstream={"concurrency": 1})

    def get(route):
        return gateway.request("GET", f"/pacer/{route}").read().json

    def load():
        [found] = get("queue")["upstreams"]
        return found["in_flight"], found["queued"]

    [workflow] = get("workflows")["workflows"]
    assert_has(workflow, name="default", max_ttft_ms=9000, max_total_ms=None, error_budget=0.02)
    calls = [gateway.send() for _ in range(3)]
    wait_for(lambda: load() == (1, 2), "one call in flight and two waiting")
    gate.set()
    assert [call.response().read().status for call in calls] == [200] * 3
    wait_for(lambda: load() == (0, 0), "an empty queue")
    foreign = gateway.request("GET", "/pacer/report", headers={"host": "rebound.example"}).read()
    assert_error(foreign, 403, "forbidden", "loopback")
