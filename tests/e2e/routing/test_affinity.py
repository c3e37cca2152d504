"""Session affinity: ids and signatures return to their issuer and stay with their tenant."""

import json
import uuid

import pytest
from harness.checks import assert_error
from harness.dialects import CANARY, answer, healthy, typed
from harness.failover import model_of, refuse, several_models
from harness.gateway import run_pacer
from harness.upstream import stream, whole

KEYS = [
    {"name": name, "key": f"pk-{CANARY}-{name}-0123456789"} | more
    for name, more in [("app", {}), ("acme", {"tenant": "acme"}), ("beta", {"tenant": "beta"})]
]
APP, ACME, BETA = ({"authorization": f"Bearer {each['key']}"} for each in KEYS)


def keeping_state():
    """A Responses server that knows only the ids that it made. Each holds the canary."""
    known = set()

    def script(request):
        earlier = request.json.get("previous_response_id")
        if earlier and earlier not in known:
            return refuse(400, "invalid_request_error")(request)
        name, *items = [f"{kind}_{CANARY}/{uuid.uuid4().hex}" for kind in ["resp", *["msg"] * 6]]
        known.add(name)
        body = answer("responses").body
        body = body | {"id": name, "output": [body["output"][0] | {"id": each} for each in items]}
        if request.json.get("stream"):
            return stream(typed("response.completed", sequence_number=0, response=body))
        return whole(body)

    return script


@pytest.fixture
def replicas(start_upstream):
    return [start_upstream(keeping_state()) for _ in range(2)]


def cluster_of(request, store):
    """The top-level keys for nodes that share that store."""
    if store == "postgres":
        return {"cluster": {"postgres": request.getfixturevalue("postgres").url}}
    return {"cluster": request.getfixturevalue("valkey").cluster} if store == "valkey" else {}


def begin(gateway, headers=None, streamed=False):
    response = gateway.call("responses", headers=headers, stream=streamed)
    assert response.status == 200, response
    return response.events[-1][1]["response"] if streamed else response.json


def go_on(gateway, earlier, headers=None, **members):
    return gateway.call("responses", headers=headers, previous_response_id=earlier["id"], **members)


def one_from_each(gateway, replicas, headers=None):
    made = {}
    for _ in range(60):
        before = len(replicas[0].requests)
        response = begin(gateway, headers, streamed=bool(made))
        made[len(replicas[0].requests) - before] = response
        if len(made) == 2:
            return list(made.values())
    pytest.fail("one replica got every call")


def test_an_id_finds_its_replica_after_restarts_and_reordering(start_gateway, replicas):
    gateway = start_gateway(several_models({"a": replicas}), "--workers", "2")
    made = one_from_each(gateway, replicas)
    gateway.reload(several_models({"a": replicas[::-1]}))
    gateway.wait_for_log("reloaded")
    assert [go_on(gateway, each).status for each in made] == [200, 200]
    gateway.write_config(several_models({"renamed": replicas}))
    gateway.restart()
    assert [go_on(gateway, each).status for each in made] == [200, 200]
    made = one_from_each(gateway, replicas)
    gateway.traces(len(replicas[0].requests + replicas[1].requests))  # ids are stored sooner
    gateway.restart(kill=True)
    assert [go_on(gateway, each).status for each in made] == [200, 200]


@pytest.mark.threads
@pytest.mark.parametrize("store", ["postgres", "valkey"])
def test_the_very_next_call_finds_an_id_on_any_node(request, start_gateway, replicas, store):
    config = several_models({"a": replicas}, keys=KEYS, **cluster_of(request, store))
    first = start_gateway(config, "--workers", "2")
    made = one_from_each(first, replicas, ACME)
    nodes = [start_gateway(config, "--workers", "2"), first]
    assert_error(go_on(nodes[0], made[0], BETA), 403, "forbidden")
    for earlier, headers in zip(made, (ACME, APP), strict=True):
        for turn in range(10):
            response = go_on(nodes[turn % 2], earlier, headers)
            assert response.status == 200, response
            earlier = response.json


def test_a_bound_key_uses_its_own_ids_and_no_others(start_gateway, replicas, start_upstream):
    other = start_upstream()
    config = several_models({"a": replicas[0], "b": other}, {"models": ["a"]}, keys=KEYS)
    config["workflows"]["elsewhere"] = {"models": ["b"]}
    gateway = start_gateway(config)
    own, foreign = begin(gateway, ACME), begin(gateway, BETA)
    by_the_app = begin(gateway, APP | {"x-pacer-tenant": "acme"})
    items = [{"type": "item_reference", "id": each["id"]} for each in own["output"]]
    stolen = {"type": "item_reference", "id": foreign["output"][0]["id"]}
    for _ in range(2):
        assert go_on(gateway, own, ACME, input=items).status == 200
        assert go_on(gateway, by_the_app, ACME).status == 200
        respelled = json.dumps({"model": "m", "previous_response_id": own["id"]})
        assert gateway.call("responses", respelled.replace("/", "\\/").encode(), ACME).status == 200
        sent = len(replicas[0].requests)
        for refused in [
            go_on(gateway, foreign, ACME),
            go_on(gateway, {"id": own["id"] + "0"}, ACME),
            go_on(gateway, own, ACME, input=[stolen, *items]),
            go_on(gateway, own, ACME, input=[stolen, *items * 1500]),
            go_on(gateway, own, ACME, conversation={"id": "conv_1"}),
            go_on(gateway, own, ACME, input=[{"type": "input_file", "file_id": own["id"]}]),
            go_on(gateway, own, ACME, background=True),
            go_on(gateway, own, ACME, model="elsewhere"),
        ]:
            assert_error(refused, 403, "forbidden", "shared_state")
        assert len(replicas[0].requests) == sent and not other.requests
        gateway.restart()


def test_while_the_store_is_down_only_known_ids_pass(start_gateway, replicas, postgres):
    config = several_models({"a": replicas[0]}, keys=KEYS, cluster={"postgres": postgres.url})
    gateway = start_gateway(config)
    forgotten = begin(gateway, ACME)
    gateway.restart()
    postgres.server.stop()
    known = begin(gateway, ACME)
    assert go_on(gateway, known, ACME).status == 200
    assert_error(go_on(gateway, known, BETA), 403, "forbidden")
    assert_error(go_on(gateway, forgotten, ACME), 503, "overloaded", "cannot reach its store")
    assert go_on(gateway, forgotten, APP).status == 200
    postgres.server.start()
    assert go_on(gateway, forgotten, ACME).status == 200
    assert go_on(start_gateway(config), known, ACME).status == 200


def test_migrate_carries_ids_and_keys_from_every_directory(start_gateway, replicas, postgres):
    config = several_models({"a": replicas}, keys=KEYS)
    node = start_gateway(config | {"cluster": {"postgres": postgres.url}})
    for number in range(2):
        alone, once = start_gateway(config), ACME | {"idempotency-key": str(number)}
        made = begin(alone, once)
        alone.stop()
        done = run_pacer("migrate", "-c", node.config_file, "--data-dir", alone.data_dir)
        assert done.returncode == 0, done.stderr
        assert go_on(node, made, ACME).status == 200
        assert_error(node.call("responses", headers=once, stream=False), 409, "answer_gone")


def two_models_on(upstream):
    models = {name: {"upstream": "u", "name": name} for name in ("m0", "m1")}
    workflows = {"default": {"models": list(models), "max_retries": 0}}
    return {"upstreams": {"u": {"url": upstream.url}}, "models": models, "workflows": workflows}


def test_a_signature_returns_to_the_model_that_wrote_it(start_gateway, upstream):
    signed = {"type": "thinking", "thinking": "hm", "signature": f"{CANARY}-by-m1"}
    overloaded = refuse(529, "overloaded_error")
    upstream.play(overloaded, whole(answer("messages").body | {"content": [signed]}), healthy)
    gateway = start_gateway(two_models_on(upstream))
    assert model_of(gateway.call("messages")) == "m1"
    turns = [{"role": "assistant", "content": [signed]}, {"role": "user", "content": "and?"}]
    for _ in range(2):
        response = gateway.call("messages", messages=turns)
        assert (model_of(response), response.headers["x-pacer-degraded"]) == ("m1", "failover")
        gateway.restart()
    assert [each.json["model"] for each in upstream.requests] == ["m0", "m1", "m1", "m1"]


def test_any_model_at_its_issuer_can_use_an_id(start_gateway, upstream):
    upstream.play(refuse(503), healthy, refuse(503), healthy)
    gateway = start_gateway(two_models_on(upstream))
    made = begin(gateway)
    assert [model_of(go_on(gateway, made)) for _ in range(2)] == ["m1", "m0"]


def test_calls_without_ids_or_keys_never_open_the_store(start_gateway, upstream, backup):
    gateway = start_gateway(several_models({"a": [upstream, backup]}))
    assert [gateway.call(route).status for route in ("chat", "messages")] == [200, 200]
    gateway.stop()
    assert not (gateway.data_dir / "registry.db").exists()


def test_the_passthrough_fetches_a_response_from_its_issuer(start_gateway, replicas):
    gateway = start_gateway(several_models({"a": replicas}, passthrough="a"))
    for replica in replicas:
        replica.play(
            lambda request, r=replica: whole(answer("responses").body | {"id": str(r.port)})
        )
    made = {begin(gateway)["id"] for _ in range(30)}
    assert len(made) == 2
    for _ in range(2):
        for name in made:
            assert gateway.request("POST", f"/v1/responses/{name}/cancel", b"").json["id"] == name
        assert gateway.request("GET", "/v1/responses/other").json["id"] == str(replicas[0].port)
        gateway.restart()
