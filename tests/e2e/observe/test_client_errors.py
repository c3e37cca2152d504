"""Calls that are refused as their caller's doing show in the report, the data API and why."""

import json

from harness.checks import assert_has
from harness.gateway import run_pacer

LONG = "word " * 200


def printed(gateway, command, *flags):
    done = run_pacer(command, *gateway.source, *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) if "json" in flags else done.stdout


def test_refusals_are_plain_to_see_and_are_a_finding(serve):
    names = ("tight", "burst", "rare", "default")
    gateway = serve(workflows={name: {"max_input_tokens": 50, "models": ["m"]} for name in names})
    prompts = {
        "tight": [LONG] * 6,
        "rare": ["hi"] * 20 + [LONG] * 4,
        "burst": ["hi"] * 400 + [LONG] * 20,
    }
    for name, each in prompts.items():
        for prompt in each:
            gateway.call(model=name, prompt=prompt, headers={"x-pacer-tenant": "acme"})
    gateway.traces(450)

    report = printed(gateway, "report", "--format", "json")
    rows = {row["workflow"]: row for row in report["rows"]}
    assert_has(rows["tight"], calls=6, offered=0, refused=6, refusal_rate=1)
    assert_has(rows["rare"], refused=4, error_rate=0)
    assert gateway.request("GET", "/pacer/report").json["total"]["refused"] == 30
    table = printed(gateway, "report", "--workflow", "tight")
    assert "refused" in table and "100%" in table and "Refused: 6" in table

    why = printed(gateway, "why", "--format", "json")
    assert_has(why, verdict="found", refused=30)
    found = {each["workflow"]: each for each in why["findings"] if each["cause"] == "refused"}
    assert found.keys() == {"tight", "burst"}
    assert_has(found["tight"], tenant="acme", config=None)
    assert "6 of 6 calls" in found["tight"]["evidence"]
    assert "20 of 20 calls" in found["burst"]["evidence"]
    assert "all as input_too_large" in found["burst"]["evidence"]
    assert "max_input_tokens" in found["tight"]["advice"]
    served = gateway.request("GET", "/pacer/why").json["findings"]
    for finding in served + why["findings"]:
        del finding["ongoing"]  # which depends on the moment of asking
    assert served == why["findings"]
    assert "tight: 100% of calls are refused." in printed(gateway, "why", "--workflow", "tight")


def test_callers_without_a_key_are_a_finding(serve):
    gateway = serve(keys=[{"name": "app", "key": "k" * 20}])
    gateway.trace(gateway.call())
    assert "Refused besides: 1." in printed(gateway, "why")
    for _ in range(4):
        gateway.call()
    gateway.stop()
    [finding] = printed(gateway, "why", "--format", "json")["findings"]
    assert_has(finding, cause="refused", workflow="(none)", tenant=None)
    assert "all as unauthorized" in finding["evidence"]
