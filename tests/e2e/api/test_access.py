"""Keys, tenants and tiers. Each key holds the canary, so none may reach a log or the disk."""

import hashlib
import json

import pytest
from harness.checks import assert_error, assert_has
from harness.dialects import CANARY, PATHS, ROUTES, UPSTREAM_KEY, request_body
from harness.gateway import Gateway, one_model, run_pacer
from harness.upstream import whole

SECRETS = {name: f"pk-{CANARY}-{name}-0123456789" for name in ("app", "ops", "acme", "narrow")}
KEYS = [
    {"name": "app", "key": SECRETS["app"]},
    {
        "name": "ops",
        "key_sha256": hashlib.sha256(SECRETS["ops"].encode()).hexdigest(),
        "admin": True,
    },
    {"name": "acme", "key": SECRETS["acme"], "tenant": "acme"},
    {"name": "narrow", "key": SECRETS["narrow"], "tenant": "beta", "workflows": ["rewrite"]},
]
ACCESS = {
    "keys": KEYS,
    "tenants": {"acme": {"tier": "pro"}},
    "tiers": {"pro": {}, "free": {}},
    "workflows": {"rewrite": {"models": ["m"]}, "planning": {"models": ["m"]}},
}


def key(name, **pacer_headers):
    named = {f"x-pacer-{header}": value for header, value in pacer_headers.items()}
    return {"authorization": f"Bearer {SECRETS[name]}"} | named


@pytest.fixture
def gateway(serve):
    return serve(**ACCESS)


def test_a_key_comes_in_any_of_three_headers_and_never_goes_upstream(gateway, upstream):
    secret = SECRETS["app"]
    for headers in (
        {"authorization": f"bearer  {secret}"},
        {"x-api-key": secret},
        {"api-key": secret},
        {"authorization": "Bearer from-the-environment", "x-api-key": secret},
    ):
        response = gateway.call(headers=headers)
        assert response.status == 200
        sent = upstream.requests[-1].headers
        assert sent["authorization"] == f"Bearer {UPSTREAM_KEY}" and secret not in str(sent)
    assert_has(gateway.trace(response), key="app", tenant="default", tier="default")
    assert gateway.trace(gateway.call(headers=key("ops")))["key"] == "ops"


@pytest.mark.parametrize("route", ROUTES)
def test_a_call_without_a_good_key_is_refused(gateway, upstream, route):
    secret = SECRETS["app"]
    for given in (None, "Bearer ", secret, f"Bearer {secret[:-1]}", f"Bearer {secret}x"):
        response = gateway.call(route, headers={"authorization": given, "x-pacer-tenant": "acme"})
        assert_error(response, 401, "unauthorized", route=route)
    digest = gateway.call(route, headers={"x-api-key": KEYS[1]["key_sha256"]})
    assert_error(digest, 401, "unauthorized", "not known", route=route)
    assert response.headers["www-authenticate"] == "Bearer"
    assert_has(
        gateway.trace(response), status="rejected", key=None, tenant=None, counted_apart=True
    )
    assert not upstream.requests
    report = run_pacer("report", "--by", "key,workflow", "--data-dir", gateway.data_dir)
    assert report.returncode == 0, report.stderr


@pytest.mark.parametrize(
    "framing",
    [
        {"content-length": 20_000_000},
        {"content-length": 1 << 40},
        {"content-length": 100, "expect": "100-continue"},
        {"transfer-encoding": "chunked"},
    ],
)
def test_a_stranger_is_refused_before_its_body(gateway, framing):
    response = gateway.connect().send("POST", PATHS["chat"], None, framing).response().read()
    assert_error(response, 401, "unauthorized")
    assert gateway.trace(response)["error_code"] == "unauthorized"
    assert gateway.connect().send("GET", "/healthz", None, framing).response().status == 401


def test_a_large_body_is_taken_with_a_key_and_its_refusal_arrives_without(gateway):
    body = request_body("chat", prompt="word " * 200_000)
    assert gateway.call(body=body, headers=key("app")).status == 200
    assert_error(gateway.call(body=body), 401, "unauthorized")


def test_the_backend_names_tenant_and_tier(gateway):
    for headers, tier in [
        ({"tenant": "acme"}, "pro"),
        ({"tenant": "acme", "tier": "free"}, "free"),
        ({"tenant": "unlisted"}, "default"),
    ]:
        trace = gateway.trace(gateway.call(headers=key("app", **headers)))
        assert_has(trace, status="ok", tenant=headers["tenant"], tier=tier)
    assert_error(gateway.call(headers=key("app", tier="por")), 400, "invalid_request", "por")


def test_a_bound_key_speaks_only_for_its_tenant(gateway, upstream):
    for header in ({"tenant": "beta"}, {"tier": "pro"}, {"role": "boss"}, {"risk": "high"}):
        response = gateway.call(headers=key("acme", **header))
        assert_error(response, 403, "forbidden", f"x-pacer-{next(iter(header))}")
    assert_has(gateway.trace(response), tenant="acme", tier="pro", risk=None, key="acme")
    assert not upstream.requests
    for header in ({}, {"tenant": "acme", "user": "ann"}):
        trace = gateway.trace(gateway.call(headers=key("acme", **header)))
        assert_has(trace, status="ok", tenant="acme", tier="pro")


def test_a_key_reaches_only_its_workflows_and_configured_models(gateway):
    def listed(name):
        page = gateway.request("GET", "/v1/models", headers=key(name)).json
        return [entry["id"] for entry in page["data"]]

    assert listed("acme") == ["rewrite", "planning", "m"] and listed("narrow") == ["rewrite"]
    assert gateway.call(model="rewrite", headers=key("narrow")).status == 200
    for model in ("planning", "m"):
        assert_error(gateway.call(model=model, headers=key("narrow")), 403, "forbidden")
    near = gateway.call(headers=key("narrow", workflow="planing"))
    assert near.status == 400 and "planning" not in near.json["error"]["message"]
    assert_error(gateway.call(model="other", headers=key("acme")), 403, "forbidden", "other")
    assert gateway.call(model="other", headers=key("app")).status == 200
    counting = gateway.request(
        "POST", "/v1/messages/count_tokens", request_body("messages") | {"model": "x"}, key("acme")
    )
    assert counting.status == 403


def said(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


def test_a_bound_key_needs_shared_state_for_a_providers_ids(serve, gateway):
    sealed = {"type": "reasoning", "id": "rs_1", "encrypted_content": "abc"}
    ids = [
        ("responses", {"previous_response_id": "resp_1"}),
        ("responses", {"conversation": {"id": "conv_1"}}),
        ("responses", {"input": [{"type": "item_reference", "id": "msg_1"}]}),
        ("responses", {"input": [sealed | {"type": "item_reference"}]}),
        ("responses", {"input": [sealed | {"encrypted_content": None}]}),
        ("responses", {"tools": [{"type": "file_search", "vector_store_ids": ["vs_1"]}]}),
        ("responses", {"tools": [{"type": "code_interpreter", "container": {"file_ids": ["f"]}}]}),
        ("chat", said({"type": "file", "file": {"file_id": "file-1"}})),
        ("chat", {"messages": [{"role": "assistant", "audio": {"id": "audio_1"}}]}),
        ("messages", said({"type": "document", "source": {"type": "file", "file_id": "f"}})),
    ]
    shared = serve(upstream={"shared_state": True}, **ACCESS)
    for route, members in ids:
        refused = gateway.call(route, headers=key("acme"), **members)
        assert_error(refused, 403, "forbidden", "shared_state", route=route)
        assert gateway.call(route, headers=key("app"), **members).status == 200
        assert shared.call(route, headers=key("acme"), **members).status == 200
    repeated = b'{"model":"m","input":[{"id":null,"id":"msg_1"}]}'
    assert gateway.call("responses", repeated, key("acme")).status == 403
    for route, members in [
        ("responses", {"input": [sealed]}),
        ("messages", said({"type": "thinking", "thinking": "hm", "signature": "abc"})),
        ("messages", said({"type": "redacted_thinking", "data": "abc"})),
    ]:
        assert gateway.call(route, headers=key("acme"), **members).status == 200


def test_the_passthrough_is_for_unbound_keys(serve, upstream):
    upstream.play(whole({"data": []}))
    gateway = serve(passthrough="u", **ACCESS)
    assert_error(gateway.request("GET", "/v1/files"), 401, "unauthorized")
    assert_error(gateway.request("GET", "/v1/things", headers=key("acme")), 403, "forbidden")
    assert gateway.request("GET", "/v1/files", headers=key("app")).status == 200
    [request] = upstream.requests
    assert SECRETS["app"] not in str(request.headers)


def test_health_is_open_and_details_need_an_admin(gateway):
    for headers in ({}, key("app")):
        assert gateway.request("GET", "/healthz", headers=headers).json == {"status": "ok"}
    assert "version" in gateway.request("GET", "/healthz", headers=key("ops")).json
    assert gateway.request("GET", "/readyz", headers={"host": "10.0.0.7"}).status == 200
    for path in ("/pacer/limits", "/v1/models", "/anything"):
        assert_error(gateway.request("GET", path), 401, "unauthorized")
    assert_error(gateway.request("GET", "/pacer/limits", headers=key("app")), 403, "forbidden")
    assert gateway.request("GET", "/pacer/limits", headers=key("ops")).status == 200


def test_a_browser_can_ask_first_and_read_a_refusal(serve):
    origin = {"origin": "https://app.example.com"}
    gateway = serve(cors={"origins": [origin["origin"]]}, **ACCESS)
    assert gateway.request("OPTIONS", PATHS["chat"], headers=origin).status == 204
    refused = gateway.call(headers=origin)
    assert (refused.status, refused.headers["access-control-allow-origin"]) == (
        401,
        origin["origin"],
    )
    assert gateway.call(headers=key("app") | {"host": "llm.example.com"}).status == 200


def test_a_reload_revokes_a_key_on_an_open_connection(gateway, upstream):
    connection = gateway.connect()
    call = ("POST", PATHS["chat"], request_body("chat"), key("app"))
    assert connection.request(*call).status == 200
    gateway.reload(one_model(upstream, **ACCESS | {"keys": KEYS[1:]}))
    gateway.wait_for_log("reloaded")
    assert connection.request(*call).status == 401


def test_listening_beyond_loopback_needs_keys(upstream, tmp_path):
    file = tmp_path / "pacer.yaml"
    for keys, status, message in [([], 2, "not a loopback"), (KEYS, 0, "unencrypted")]:
        config = one_model(upstream, listen="0.0.0.0:4100", **ACCESS | {"keys": keys})
        file.write_text(json.dumps(config))
        done = run_pacer("check", "-c", file)
        assert done.returncode == status and message in done.stderr, done.stderr
        assert CANARY not in done.stdout + done.stderr


def test_a_reload_cannot_drop_the_keys_of_an_exposed_listener(upstream, tmp_path, cleanup):
    """pacer does not know this spelling of 127.0.0.1 as loopback, so nothing is really exposed."""
    config = one_model(upstream, **ACCESS)
    gateway = Gateway(tmp_path, config | {"listen": "127.1:0"}, listen=None)
    cleanup.callback(gateway.finish)
    gateway.port = int(gateway.wait_for_log(r"listening on http://127\.1:(\d+)\D")[1])
    gateway.reload(config | {"listen": "127.0.0.1:0", "keys": []})
    gateway.wait_for_log("reload refused.*keep at least one key")
    assert gateway.call().status == 401
