"""pacer whatif, where a call's settings come from a canary or a wildcard."""

import contextlib
import json
from types import SimpleNamespace

import pytest
from harness.dialects import healthy
from harness.experiments import config_of, is_candidate, trying
from harness.gateway import Gateway, run_pacer
from harness.upstream import Upstream

USERS = 40
LARGE, SMALL = 0.0018, 0.00018  # dollars a call
# The harness takes "canary" in stored data for a leaked prompt.
HALF = {"mode": "Canary", "share": "50%"}


def config_for(upstream, **workflows):
    usual = {"tried": trying(**HALF), "free": {}}
    config = config_of(upstream, usual | workflows)
    config["models"]["acme/*"] = {"name": "real-*", "price": {"input": 100, "output": 100}}
    config["models"]["listed"] = {"name": "real-new", "price": {"input": 10, "output": 10}}
    return config


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        upstream = Upstream(healthy)
        stack.callback(upstream.stop)
        gateway = Gateway(tmp_path_factory.mktemp("whatif"), config_for(upstream))
        stack.callback(gateway.finish)
        gateway.wait_until_listening()

        def call(workflow, model="m", **labels):
            labels |= {"workflow": workflow}
            headers = {f"x-pacer-{name}": value for name, value in labels.items()}
            return gateway.call(headers=headers, model=model)

        candidates = sum(is_candidate(call("tried", user=f"u{n}")) for n in range(USERS))
        assert all(call("free", "acme/new").status == 200 for _ in range(12))

    def predict(workflow, **workflows):
        path = gateway.folder / "new.yaml"
        path.write_text(json.dumps(config_for(upstream, **workflows) | {"data_dir": "data"}))
        done = run_pacer("whatif", "-c", path, "--format", "json")
        assert done.returncode == 0, done.stderr
        answer = json.loads(done.stdout)
        [row] = [row for row in answer["workflows"] if row["workflow"] == workflow]
        return SimpleNamespace(**row, notes=answer["notes"])

    return SimpleNamespace(predict=predict, candidates=candidates)


def test_each_call_stays_on_its_side_of_a_canary(run):
    row = run.predict("tried", tried=trying({"max_retries": 1}, **HALF))
    cost = run.candidates * SMALL + (USERS - run.candidates) * LARGE
    assert 0 < run.candidates < USERS
    for figures in (row.actual, row.self_check, row.predicted):
        assert figures["cost_usd"] == pytest.approx(cost)


def test_another_share_has_the_users_that_the_gateway_would_choose(run):
    nearly = run.predict("tried", tried=trying(**HALF | {"share": "50.0001%"}))
    assert nearly.predicted["cost_usd"] == pytest.approx(nearly.actual["cost_usd"])
    whole = run.predict("tried", tried=trying(**HALF | {"share": "100%"}))
    assert whole.predicted["cost_usd"] == pytest.approx(USERS * SMALL)


def test_a_shadow_serves_no_call(run):
    row = run.predict("tried", tried=trying())
    assert row.predicted["cost_usd"] == pytest.approx(USERS * LARGE)
    assert any("shadow" in note for note in row.notes)


def test_a_canary_that_traces_cannot_judge_gets_no_figure(run):
    row = run.predict("tried", tried=trying(**HALF, set={"instructions": "Be brief."}))
    assert row.predicted is None and '"instructions"' in row.reason


def test_calls_through_a_wildcard_are_the_history_of_that_model_once_it_is_listed(run):
    row = run.predict("free", free={"models": ["listed"]})
    assert row.self_check["cost_usd"] == pytest.approx(12 * LARGE)
    assert row.predicted["cost_usd"] == pytest.approx(12 * SMALL)
