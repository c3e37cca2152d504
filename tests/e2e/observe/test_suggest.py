"""pacer suggest, on calls that went through a gateway with no configuration."""

import contextlib
import csv
import io
import json
import re

import pytest
import yaml
from harness.dialects import PATHS, healthy, request_body
from harness.failover import refuse
from harness.gateway import Gateway, run_pacer
from harness.prometheus import HOSTILE
from harness.upstream import Upstream

NAMES = [*HOSTILE, "models", "null", "$HOME #: {x: [*y]}", "a\u202e\x85\x9b\ufeff\uffff\u2028😀"]
UNFIT = ["{x: ${HOME}}", "<<"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The app's own time stands in for slow calls."""
    with contextlib.ExitStack() as stack:
        upstream = Upstream(healthy)
        stack.callback(upstream.stop)
        gateway = Gateway(tmp_path_factory.mktemp("suggest"), None, "--upstream", upstream.url)
        stack.callback(gateway.finish)
        connection = gateway.wait_until_listening().connect()

        def call(workflow, times, elapsed_ms=0, route="chat", **members):
            headers = {"x-pacer-workflow": workflow, "x-pacer-elapsed-ms": elapsed_ms}
            for _ in range(times):
                connection.request("POST", PATHS[route], request_body(route, **members), headers)

        call("chat", 36, 10000, stream=True)
        call("chat", 2, 25000, stream=True)
        call("report", 30, 45000)
        call("index", 30, route="embeddings")
        call("seldom", 29)
        for name in NAMES + UNFIT:
            call(name, 30)
        upstream.play(refuse(500))
        call("chat", 2, stream=True)
    return gateway.source


def suggest(source, *arguments):
    done = run_pacer("suggest", *source, *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def by_name(source, *arguments):
    found = json.loads(suggest(source, "--format", "json", *arguments))["workflows"]
    return {each["workflow"]: each for each in found}


def test_check_accepts_it_and_serve_finds_each_name(source, tmp_path, start_gateway, upstream):
    text = suggest(source)
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\u2028]", text)
    budgets = {name: each["budget"] for name, each in by_name(source).items() if each["budget"]}
    for name in UNFIT:
        assert budgets.pop(name) and f'# "{name}" cannot be the name' in text
    assert budgets.keys() == {"chat", "report", "index", *NAMES}
    budgets["seldom"] = {}
    assert yaml.safe_load(text) == {"workflows": budgets}
    assert "# too few successful calls: 29" in text
    (tmp_path / "pacer.yaml").write_text(text)
    checked = run_pacer("check", "--upstream", upstream.url, cwd=tmp_path)
    assert (checked.returncode, checked.stderr) == (0, "")
    gateway = start_gateway(f"upstreams: {{u: {{url: '{upstream.url}'}}}}\n{text}")
    listed = json.loads(gateway.request("GET", "/v1/models").body)["data"]
    assert {each["id"] for each in listed} == budgets.keys()


def test_the_attainment_is_that_of_the_traces(source):
    done = run_pacer("trace", "--workflow", "chat", "--last", 99, "--format", "json", *source)
    offered = [t for t in map(json.loads, done.stdout.splitlines()) if not t["counted_apart"]]
    attainments = []
    for percentile in (90, 100):
        [chat] = by_name(source, "--workflow", "chat", "--percentile", percentile).values()
        limits = {key.removeprefix("max_"): value for key, value in chat["budget"].items()}
        # There is a pace to limit only if the chunks did not all come in one read.
        assert limits.keys() - {"tpot_ms"} == {
            "ttft_ms",
            "total_ms",
            "input_tokens",
            "output_tokens",
        }
        fit = [t["status"] == "ok" and all(t[k] <= v for k, v in limits.items()) for t in offered]
        assert chat["attainment"] == pytest.approx(sum(fit) / len(fit), abs=1e-6)
        assert (chat["offered"], chat["attainment_basis"]) == (len(offered), "exact")
        attainments.append(chat["attainment"])
    assert attainments[0] < attainments[1] == chat["attainment_before"] == 38 / 40


def test_it_names_what_should_be_async_and_only_keys_that_apply(source):
    found = by_name(source)
    assert [name for name, each in found.items() if each["async"]] == ["report"]
    assert suggest(source, "--format", "yaml").count("# async: true") == 1
    assert found["report"]["budget"].keys() == {
        "max_total_ms",
        "max_input_tokens",
        "max_output_tokens",
    }
    assert found["index"]["budget"].keys() == {"max_total_ms", "max_input_tokens"}
    rows = list(csv.DictReader(io.StringIO(suggest(source, "--format", "csv"))))
    assert len(rows) == len(found) and all(None not in (*row, *row.values()) for row in rows)
    assert "'=1+1" in [row["workflow"] for row in rows]


def test_an_empty_window_and_a_bad_flag(source):
    done = run_pacer("suggest", "--to", "2001-01-01", *source)
    assert (done.returncode, yaml.safe_load(done.stdout)) == (0, {"workflows": None})
    assert "no calls in the window" in done.stderr
    assert run_pacer("suggest", "--percentile", "0.99", *source).returncode == 2


def test_an_incident_is_named_and_moves_no_target(serve):
    gateway = serve(workflows={"set": {"max_ttft_ms": 15000}, "unset": {}})
    connection = gateway.connect()
    for workflow in ("set", "unset"):
        for elapsed_ms in [10_000] * 60 + [200_000] * 25:
            headers = {"x-pacer-workflow": workflow, "x-pacer-elapsed-ms": elapsed_ms}
            body = request_body("chat", stream=True, model="m")
            connection.request("POST", PATHS["chat"], body, headers)
    gateway.traces(170)
    found = by_name(gateway.source)
    assert found["set"]["budget"]["max_ttft_ms"] == 15000
    assert found["unset"]["budget"].get("max_ttft_ms", 0) < 100_000
    assert found["set"]["incidents"] and found["unset"]["incidents"]
    assert suggest(gateway.source).count("# The times leave out an incident") >= 2
