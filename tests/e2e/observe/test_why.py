"""`pacer why` on faults that went through the real gateway: the quick part of benchmarks/why."""

import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from harness.dialects import healthy
from harness.gateway import PACER, one_model, run_pacer
from harness.upstream import pause

from benchmarks.why.stage import merged
from benchmarks.why.trials import Trial, ask, record_all, recorded

# At full strength, these stand out however loaded the machine is.
CAUSES = [
    "gateway_queue",
    "kv_pressure",
    "context_bloat",
    "long_outputs",
    "buffered_stream",
    "unstable_prefix",
    "slow_tool",
]
HOSTILE = '=1+1 "<img onerror=x>\u202e'


def why(data_dir, *flags):
    done = run_pacer("why", "--data-dir", data_dir, *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_injected_causes_are_named_and_their_advice_loads(tmp_path):
    trials = [Trial(1, number, cause, strength=2) for number, cause in enumerate(CAUSES)]
    done_trials = list(record_all(PACER, tmp_path, trials, len(trials), half_s=7))
    assert len(done_trials) == len(CAUSES)
    for trial in done_trials:
        folder, (answer, other) = trial.folder(tmp_path), ask(PACER, tmp_path, trial)
        assert trial.cause in [found["cause"] for found in answer.page["findings"]], answer.page
        for finding in answer.page["findings"] + other.page["findings"]:
            suspect = finding["suspect"]
            assert sum(suspect["stages"].values()) == pytest.approx(suspect["total_ms"], abs=1)
            assert finding["examples"]
            for example in finding["examples"]:
                assert finding["from"] <= example["time"] <= finding["to"]
                assert bool(example["run"]) == (finding["view"] == "feature")
            if finding["view"] == "feature":
                assert finding["tool"]["name"] == "lookup"
            config, file = json.loads((folder / "pacer.yaml").read_text()), folder / "advised.yaml"
            for patch in filter(None, (fix["config"] for fix in finding["fixes"])):
                file.write_text(json.dumps(merged(config, yaml.safe_load(patch))))
                done = run_pacer("check", "-c", file)
                assert done.returncode == 0, (finding, done.stderr)


def test_every_form_of_a_finding_keeps_names_as_text(upstream, start_gateway):
    config = one_model(upstream, upstream={"concurrency": 1})
    config["workflows"][HOSTILE] = {"models": ["m"]}
    gateway = start_gateway(config)
    assert why(gateway.data_dir).startswith("Too little data: 0 calls")

    upstream.play(lambda request: [pause(0.04), *healthy(request)])
    headers = {"x-pacer-workflow": HOSTILE}
    with ThreadPoolExecutor(12) as clients:
        assert set(clients.map(lambda _: gateway.call(headers=headers).status, range(60))) == {200}
    gateway.traces(60)

    page = json.loads(why(gateway.data_dir, "--format", "json"))
    served = gateway.request("GET", "/pacer/why").json
    for finding in page["findings"] + served["findings"]:
        del finding["ongoing"]  # which depends on the moment of asking
    assert page == served
    [queue] = [finding for finding in page["findings"] if finding["cause"] == "gateway_queue"]
    assert (page["verdict"], queue["workflow"], queue["upstream"]) == ("found", HOSTILE, "u")
    # On a starved machine the replay may fail its self-check. Then it must say so.
    assert any(fix["config"] for fix in queue["fixes"]) or "no figure" in queue["untried"]
    for fix in queue["fixes"]:
        [figures] = fix["workflows"]
        assert figures["predicted"]["total_ms"]["mean"] < figures["before"]["total_ms"]["mean"]
    assert queue["replayable"] and queue["replay"]["from"] <= queue["from"]
    example = gateway.request("GET", f"/pacer/traces/{queue['examples'][0]['request_id']}").json
    assert example["workflow"] == HOSTILE and example["stages"]["queue_ms"] > 0
    untried = gateway.request("GET", "/pacer/why?fixes=off").json["findings"][0]
    assert (untried["fixes"], untried["config"], untried["advice"]) == ([], None, untried["check"])

    text = why(gateway.data_dir)
    assert "\u202e" not in text and text.startswith(HOSTILE[:-1])
    assert "gateway_queue, adds" in text and (queue["config"] or "Untried") in text
    assert ("Gain   In a replay: " in text) == ("Price  " in text) == bool(queue["fixes"])
    rows = list(csv.DictReader(io.StringIO(why(gateway.data_dir, "--format", "csv"))))
    assert [row["cause"] for row in rows] == [finding["cause"] for finding in page["findings"]]
    assert rows[0]["workflow"].startswith("'=1+1")

    other = gateway.request("GET", "/pacer/why?workflow=default&baseline=off").json
    assert (other["verdict"], other["findings"]) == ("too_little_data", [])


def test_a_bad_baseline_is_bad_usage(tmp_path):
    done = run_pacer("why", "--data-dir", tmp_path, "--baseline", "7")
    assert done.returncode == 2 and "--baseline" in done.stderr and "7d" in done.stderr


def test_a_replay_does_not_leave_out_a_run_that_broke_off(tmp_path):
    (tmp_path / "1-0" / "data").mkdir(parents=True)
    with pytest.raises(OSError, match="1-0"):
        recorded(tmp_path)
