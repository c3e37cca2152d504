"""pacer whatif, on calls that went through a gateway whose configuration was reloaded."""

import contextlib
import csv
import io
import json
import sqlite3
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness.dialects import PATHS, healthy, request_body
from harness.gateway import Gateway, run_pacer
from harness.upstream import Upstream

SECRETS = {"KEY": "key-canary", "PATH_PART": "path-canary", "CALLER": "caller-canary-0123456789"}
ODD_NAME = '=a,"b" 회사'


def config_for(upstream, **chat):
    url = " " + upstream.url + "?token=${PATH_PART}\n"
    headers = {"x-org": "header-canary"}
    return {
        "upstreams": {"u": {"url": url, "api_key": "${KEY}", "headers": headers}},
        "keys": [{"name": "app", "key": "${CALLER}"}],
        "models": {
            "small": {"price": {"input": 1, "output": 1}},
            "large": {"price": {"input": 10, "output": 10}},
            "unseen": {"price": {"input": 0.1, "output": 0.1}},
        },
        "workflows": {
            "chat": {"models": ["large"], "instructions": "prompt-canary"} | chat,
            ODD_NAME: {"models": ["small"]},
        },
    }


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Chat has 20 calls in budget, and after a reload 10 that the app's own time made late."""
    with contextlib.ExitStack() as stack:
        upstream = Upstream(healthy)
        stack.callback(upstream.stop)
        gateway = Gateway(tmp_path_factory.mktemp("whatif"), config_for(upstream), env=SECRETS)
        stack.callback(gateway.finish)
        connection = gateway.wait_until_listening().connect()

        def call(workflow, times):
            headers = {"authorization": f"Bearer {SECRETS['CALLER']}", "x-pacer-elapsed-ms": 60000}
            body = request_body("chat", model=workflow, stream=True)
            for _ in range(times):
                assert connection.request("POST", PATHS["chat"], body, headers).status == 200

        call("chat", 20)
        call(ODD_NAME, 12)
        gateway.reload(config_for(upstream, max_ttft_ms=30000))
        gateway.wait_for_log("reloaded")
        call("chat", 10)

    def write(name, **chat):
        path = gateway.folder / f"{name}.yaml"
        path.write_text(json.dumps(config_for(upstream, **chat) | {"data_dir": "data"}))
        return path

    return SimpleNamespace(write=write, data_dir=gateway.data_dir)


def whatif(*arguments, status=0):
    done = run_pacer("whatif", *arguments, "--format", "json")
    assert done.returncode == status, done.stderr
    answer = json.loads(done.stdout)
    rows = {row["workflow"]: row for row in answer["workflows"]}
    return SimpleNamespace(**answer, rows=rows, chat=rows.get("chat"), stderr=done.stderr)


def test_it_predicts_with_no_secret_at_hand_and_checks_each_configuration(run):
    answer = whatif("-c", run.write("new", models=["small"], max_ttft_ms=300000))
    actual, check, predicted = (answer.chat[key] for key in ("actual", "self_check", "predicted"))
    report = run_pacer(
        "report", "--data-dir", run.data_dir, "--workflow", "chat", "--format", "json"
    )
    [reported] = json.loads(report.stdout)["rows"]
    for name in ("calls", "attainment", "cost_usd", "cut_rate", "refusal_rate", "error_rate"):
        assert actual[name] == pytest.approx(reported[name]) == check[name]
    assert actual["ttft_ms"]["p95"] == pytest.approx(reported["ttft_ms"]["p95"])
    assert (actual["attainment"], predicted["attainment"]) == (pytest.approx(2 / 3), 1)
    assert predicted["cost_usd"] == pytest.approx(actual["cost_usd"] / 10)
    low, high = predicted["intervals"]["attainment"]
    assert 0.5 < low < high == 1
    assert any("quality" in note for note in answer.notes)


def test_what_is_stored_holds_no_secret_and_no_prompt(run):
    with contextlib.closing(sqlite3.connect(run.data_dir / "pacer.db")) as db:
        stored = [outline for [outline] in db.execute("SELECT outline FROM configurations")]
    assert len(stored) == 2
    assert all(b"large" in outline and b"canary" not in outline for outline in stored)


def test_gates_fail_a_worse_change_and_one_with_no_figure(run):
    late, unseen = run.write("late", max_ttft_ms=30000), run.write("unseen", models=["unseen"])
    whatif("-c", run.write("same"), "--fail-if", "attainment<99%", "--fail-if", "cost_usd>+1%")
    failed = whatif("-c", late, "--fail-if", "worse", "--fail-if", "chat:attainment<-5%", status=1)
    assert failed.stderr.count('attainment of "chat" would') == 2
    failed = whatif("-c", unseen, "--fail-if", "worse", status=1)
    assert failed.chat["predicted"] is None and "pacer bench" in failed.chat["reason"]
    assert failed.rows[ODD_NAME]["predicted"]["calls"] == 12


def test_solve_finds_the_cheapest_file_that_keeps_the_budgets(run):
    files = [
        run.write("large"),
        run.write("refusing", models=["small"], max_input_tokens=1),
        run.write("small", models=["small"]),
    ]
    solution = whatif("--solve", *files).solution
    assert solution["config"] == str(files[2])
    assert [each["keeps_budgets"] for each in solution["candidates"]] == [True, False, True]


def test_planning_flags_and_the_other_forms(run):
    flags = [
        "--data-dir",
        run.data_dir,
        "--traffic",
        "3x",
        "--replicas",
        "u=2",
        "--outage",
        "large",
    ]
    rows = list(csv.DictReader(io.StringIO(run_pacer("whatif", *flags, "--format", "csv").stdout)))
    figures = {(row["workflow"], row["figure"]): row["predicted"] for row in rows}
    assert (figures["chat", "calls"], figures["chat", "error_rate"]) == ("90", "1")
    assert figures[f"'{ODD_NAME}", "error_rate"] == "0"
    assert "in budget" in run_pacer("whatif", *flags).stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--traffic", "-1x"], "--traffic: expected"),
        (["--replicas", "nowhere=2"], 'no upstream "nowhere"'),
        (["--outage", "nothing"], 'no model "nothing"'),
        (["--fail-if", "speed>1"], "expected worse, or a figure"),
    ],
)
def test_a_wrong_flag_is_named(run, flags, message):
    done = run_pacer("whatif", "--data-dir", run.data_dir, *flags)
    assert done.returncode == 2 and message in done.stderr


def test_a_mistake_in_the_file_is_named_with_its_line(run, tmp_path):
    (tmp_path / "new.yaml").write_text("upstreams:\n  u:\n    url: http://h\n    concurency: 2\n")
    done = run_pacer("whatif", "-c", tmp_path / "new.yaml", "--data-dir", run.data_dir)
    assert (
        done.returncode == 2 and 'new.yaml:4: upstreams.u: unknown key "concurency"' in done.stderr
    )


def test_traces_of_the_first_release_need_their_configuration(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "released/0.1.0.tar.gz") as archive:
        archive.extractall(tmp_path)
    was = tmp_path / "was.yaml"
    was.write_text(
        "upstreams: {u: {url: http://127.0.0.1:1}}\nmodels: {m: {price: {input: 2, output: 8}}}\n"
        "workflows: {답변: {models: m, max_ttft_ms: 60000}}\n"
    )
    flags = ["--data-dir", tmp_path / "data", "--from", "2020-01-01"]
    assert "--was" in whatif(*flags).rows["답변"]["reason"]
    row = whatif(*flags, "--was", was).rows["답변"]
    for name in ("calls", "attainment", "cost_usd"):
        assert row["predicted"][name] == pytest.approx(row["actual"][name])
