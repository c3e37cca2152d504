"""POST /pacer/whatif."""

import json

import pytest
from harness.checks import assert_error
from harness.dialects import healthy
from harness.gateway import Gateway, one_model, run_pacer
from harness.upstream import Upstream
from harness.wire import wait_for

SECRET = "only-the-gateway-knows"
PRICE = {"price": {"input": 2, "output": 8}}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    upstream, folder = Upstream(healthy), tmp_path_factory.mktemp("whatif")
    (folder / "private").write_text(SECRET)
    config = one_model(upstream, {"models": ["m"]}, model=PRICE)
    gateway = Gateway(folder, config, env={"PRIVATE": SECRET}).wait_until_listening()
    late = {"x-pacer-elapsed-ms": 60000}  # which hides how the machine's speed varies
    assert [gateway.call(stream=True, headers=late).status for _ in range(12)] == [200] * 12
    gateway.traces(12)
    yield gateway
    gateway.finish()
    upstream.stop()


def replay(gateway, query="", **change):
    return gateway.request("POST", f"/pacer/whatif{query}", change)


def test_it_answers_as_the_command_does(gateway):
    answer = replay(gateway, traffic=2, replicas={"u": 2}).json
    flags = ("--traffic", "2x", "--replicas", "u=2", "--since", "1d", "--format", "json")
    assert answer.pop("calls_limit") == 50000
    assert answer == json.loads(run_pacer("whatif", *flags, *gateway.source).stdout)
    [down] = replay(gateway, outages=["m"]).json["workflows"]
    assert (down["actual"]["error_rate"], down["predicted"]["error_rate"]) == (0, 1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"config": "workflows: {default: {max_ttft_ms: ${PRIVATE}}}"}, "VARIABLE"),
        ({"config": "workflows: {default: {max_ttft_ms: ${PRIVATT}}}"}, "VARIABLE"),
        ({"config": r'workflows: {default: {models: ["\x24{PRIVATE}"]}}'}, "VARIABLE"),
        ({"config": r'workflows: {default: {models: ["$\uFDD0PRIVATE\uFDD1"]}}'}, "VARIABLE"),
        ({"config": "catalogue: private"}, "catalogue"),
        ({"config": "<<: {catalogue: private}"}, "catalogue"),
        ({"config": "keys: []"}, "keys"),
        ({"config": "[1]"}, "map"),
        ({"config": "workflows: {default: {max_ttft: 1}}"}, "max_ttft_ms"),
        ({"config": {"workflows": {}}}, "string"),
        ({"traffic": 101}, "traffic"),
        ({"replicas": {"u": 0}}, "replicas"),
        ({"replicas": {"v": 1}}, "no upstream"),
        ({"outages": "m"}, "outages"),
        ({"trafic": 2}, "traffic"),
    ],
)
def test_a_bad_change_is_refused_with_its_cause(gateway, change, cause):
    response = replay(gateway, **change)
    assert_error(response, 400, "invalid_request", cause)
    assert SECRET not in response.body.decode()


def test_a_change_opens_no_file(gateway):
    """Each would be refused for what the file holds, if it were read."""
    path = str(gateway.folder / "private")
    files = {"ca_file": path, "api_key_file": path, "google": {"credentials_file": path}}
    change = {"upstreams": {"u": files}, "models": {"m": {"tokenizer": path}}}
    response = replay(gateway, config=json.dumps(change))
    assert response.status == 200 and SECRET not in response.body.decode()


def test_a_period_without_calls_is_told(gateway):
    assert_error(replay(gateway, "?from=2020-01-01&to=2020-01-02"), 400, "invalid_request", "calls")


def test_replays_that_are_left_give_their_places_back(gateway):
    for _ in range(6):
        with gateway.connect() as connection:
            connection.send("POST", "/pacer/whatif", {"traffic": 100})
    wait_for(lambda: replay(gateway).status == 200, "a place")
