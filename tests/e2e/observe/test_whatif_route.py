"""POST /pacer/whatif."""

import json
import os
import select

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


@pytest.fixture
def held_up(start_gateway, upstream, tmp_path):
    """A gateway with two replays under way, their connections, and what lets them go on. They are
    reading its catalogue, which has become a pipe."""
    catalogue, spare = tmp_path / "prices.json", tmp_path / "spare"
    for path in (catalogue, spare):
        path.write_text(json.dumps({"x": {"litellm_provider": "openai"}}))
    upstream.play(healthy)
    config = one_model(upstream, catalogue=str(catalogue))
    gateway = start_gateway(config)
    gateway.trace(gateway.call())
    catalogue.unlink()
    os.mkfifo(catalogue)
    with open(os.open(catalogue, os.O_RDWR), "wb") as pipe:
        connections = {each.socket: each for each in (gateway.connect() for _ in range(3))}
        for connection in connections.values():
            connection.send("POST", "/pacer/whatif", {})
        [third] = wait_for(lambda: select.select(connections, [], [], 0)[0], "a refusal")
        refusal = connections.pop(third).response().read()
        assert_error(refusal, 503, "overloaded", "2 replays")
        assert refusal.headers["retry-after"] == "1"
        wait_for(lambda: readers(gateway, catalogue) == 2, "both replays")
        spare.replace(catalogue)
        yield gateway, config, list(connections.values()), pipe.close


def readers(gateway, path):
    folder = f"/proc/{gateway.process.pid}/fd"
    return sum(os.path.realpath(f"{folder}/{fd}") == str(path) for fd in os.listdir(folder))


def test_two_replays_run_at_once_and_outlast_a_client_a_reload_and_a_stop(held_up):
    gateway, config, (leaving, staying), go_on = held_up
    leaving.close()
    gateway.reload(config)
    gateway.wait_for_log("reloaded the")
    assert replay(gateway).status == 503  # a thread still works for the one that left
    gateway.terminate()
    go_on()
    assert staying.response().read().status == 200


@pytest.mark.skipif("PACER_FAULT_REPEATS" not in os.environ, reason="it waits for 30 s")
def test_a_replay_that_takes_too_long_is_given_up(held_up):
    gateway, _, connections, go_on = held_up
    for connection in connections:
        connection.socket.settimeout(90)
        assert_error(connection.response().read(), 503, "overloaded", "too long")
    go_on()
    wait_for(lambda: replay(gateway).status == 200, "a place")
