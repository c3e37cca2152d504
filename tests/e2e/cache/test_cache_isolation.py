"""Who shares an entry: keys, scopes, reloads, invalidation and memos."""

import copy
import itertools
import json
import random
import threading
import time

import pytest
from harness.checks import assert_error
from harness.dialects import healthy, request_body
from harness.failover import after, saying, several_models
from harness.gateway import one_model
from harness.upstream import until

SHARED = {"ttl": "1h", "scope": "tenant"}
QUESTION = {"role": "user", "content": "And the second one?"}

# Each list starts with the usual value. None leaves the header or member out.
HEADERS = {
    "x-pacer-tenant": ["a", "ab", None],
    "x-pacer-workflow": ["user", "role", "tenant"],
    "x-pacer-role": ["b", "bc"],
    "x-pacer-user": ["c", "bc"],
    "x-pacer-difficulty": [None, "low", "high"],
    "authorization": ["Bearer one", "Bearer two", None],
    "openai-project": [None, "p"],
    "anthropic-beta": [None, "b"],
    "x-region": [None, "eu", ""],
}
MEMBERS = {
    "model": ["m", "other"],
    "messages": [
        [QUESTION],
        [{"role": "system", "content": "Answer in French."}, QUESTION],
        [{"role": "user", "content": "Name two."}, {"role": "assistant", "content": "A"}, QUESTION],
        [QUESTION | {"name": "ann"}],
    ],
    "tools": [None, [{"type": "custom", "name": "f"}]],
    "response_format": [None, {"type": "json_object"}],
    "pacer": [None, *[{"context": [{"id": "1", "text": text}]} for text in "ab"]],
    "max_tokens": [10, 11],
    "temperature": [None, 0],
    "novel": [None, [1, 2], [12], [[1], 2], {"user": 1}, {"user": 2}],
}
PATHS = ["/v1/chat/completions", "/v1/chat/completions?v=2", "/v1/messages"]
UNSCOPED = {"user": [], "role": ["x-pacer-user"], "tenant": ["x-pacer-user", "x-pacer-role"]}


def shuffled(value, rng):
    if isinstance(value, dict):
        return {key: shuffled(value[key], rng) for key in rng.sample(list(value), len(value))}
    return [shuffled(each, rng) for each in value] if isinstance(value, list) else value


def test_calls_share_an_answer_exactly_when_all_that_matters_is_equal(serve, upstream):
    rng, numbers = random.Random(6), itertools.count()
    upstream.play(lambda request: saying(f"<{next(numbers)}>")(request))
    rules = [
        {"when": {"difficulty": "low"}, "set": {"max_output_tokens": 5}},
        {"when": {"difficulty": "high"}, "set": {"instructions": "Think."}},
    ]
    workflows = {scope: {"cache": SHARED | {"scope": scope}, "rules": rules} for scope in UNSCOPED}
    forwarding = {"api_key": None, "forward_auth": True, "forward_headers": ["x-region"]}
    connection = serve(upstream=forwarding, workflows=workflows).connect()

    def pick(values):
        return rng.choice(values) if rng.random() < 0.2 else values[0]

    known = {}
    for _ in range(800):
        path, headers = pick(PATHS), {name: pick(values) for name, values in HEADERS.items()}
        body = {name: pick(values) for name, values in MEMBERS.items()}
        body = {name: value for name, value in body.items() if value is not None}
        unscoped = UNSCOPED[headers["x-pacer-workflow"]]
        identity = repr([path, body, [headers[name] for name in headers if name not in unscoped]])
        body |= {"stream": rng.random() < 0.5, "user": rng.choice("xy"), "metadata": {"n": "1"}}
        headers |= {"user-agent": rng.choice("xy"), "x-pacer-deadline-ms": rng.randint(9**5, 9**6)}
        text = json.dumps(shuffled(body, rng), indent=rng.choice([None, 1]))
        asked = len(upstream.requests)
        response = connection.request("POST", path, text.encode(), headers)
        assert len(upstream.requests) == asked + (identity not in known), identity
        assert f"<{known.setdefault(identity, asked)}>".encode() in response.body, identity
    assert 200 < len(known) < 700


def test_a_reload_keeps_entries_unless_it_could_change_their_answers(start_gateway, upstream):
    config = one_model(upstream, {"models": ["m"], "cache": SHARED})
    gateway, budget = start_gateway(config), ("workflows", "default")
    gateway.call()
    changes = [
        (budget, {"max_total_ms": 9999, "cache": SHARED | {"ttl": "2h"}}, "hit"),
        (budget, {"cache": SHARED | {"ttl": "1ms", "version": "1"}}, "miss"),
        (budget, {"cache": SHARED | {"version": "2"}}, "miss"),
        (budget, {"instructions": "One."}, "miss"),
        (budget, {"instructions": "Two."}, "miss"),
        (budget, {"context": {"max_items": 1}}, "miss"),
        (budget, {"thinking": {"effort": "low"}}, "miss"),
        (budget, {"accept": {"regex": "one"}}, "miss"),
        (budget, {"accept": {"regex": "two"}}, "miss"),
        (("models", "m"), {"name": "newer"}, "miss"),
        (("models", "m"), {"max_output_tokens": 50}, "miss"),
        (("upstreams", "u"), {"url": upstream.url + "/other"}, "miss"),
        (("upstreams", "u"), {"headers": {"x-adapter": "b"}}, "miss"),
        (("upstreams", "u"), {"connect_timeout_ms": 9999}, "hit"),
        (budget, {"cache": SHARED | {"ttl": "1ms"}}, "miss"),
    ]
    for (section, name), change, wanted in changes:
        changed, seen = copy.deepcopy(config), len(gateway.log)
        changed[section][name] |= change
        gateway.reload(changed)
        gateway.wait_for_log("reloaded", seen)
        assert gateway.call().headers["x-pacer-cache"] == wanted, change


KEYS = [
    {"name": "backend", "key": "backend-0123456789abcdef"},
    {"name": "bound", "key": "bound-0123456789abcdef", "tenant": "a"},
    {"name": "narrow", "key": "narrow-0123456789abcdef", "workflows": ["two"]},
]
BACKEND, BOUND, NARROW = [{"x-api-key": each["key"]} for each in KEYS]


@pytest.fixture
def gateway(start_gateway, upstream):
    config = several_models({"a": upstream}, keys=KEYS, limits={"cache": "64KiB"})
    config["workflows"] |= {
        "one": {"models": ["a"], "cache": SHARED},
        "two": {"cache": SHARED},
        "own": {"models": ["a"], "cache": {"ttl": "1h"}},
        "brief": {"models": ["a"], "cache": SHARED | {"ttl": "50ms", "stale_if_error": "1h"}},
    }
    return start_gateway(config, "--workers", "2")


def within(workflow, tenant="a", key=BACKEND, **more):
    named = {"workflow": workflow, "tenant": tenant} | more
    return key | {f"x-pacer-{name}": value for name, value in named.items()}


def test_invalidation_reaches_what_it_names_and_the_key_allows(gateway):
    places = ["one a", "one b+c", "two a", "two b+c"]

    def misses():
        calls = {place: gateway.call(headers=within(*place.split()), model="a") for place in places}
        return [place for place in places if calls[place].headers["x-pacer-cache"] == "miss"]

    misses()
    for query, key, wanted in [
        ("?workflow=one&tenant=b%2Bc", BACKEND, ["one b+c"]),
        ("?workflow=one", BACKEND, ["one a", "one b+c"]),
        ("?tenant=a", BACKEND, ["one a", "two a"]),
        ("", BOUND, ["one a", "two a"]),
        ("", NARROW, ["two a", "two b+c"]),
        ("", BACKEND, places),
    ]:
        done = gateway.request("DELETE", "/pacer/cache" + query, None, key)
        assert (done.json, misses()) == ({"removed": len(wanted)}, wanted)
    for query, key, status, code in [
        ("?tenant=b", BOUND, 403, "forbidden"),
        ("?workflow=one", NARROW, 403, "forbidden"),
        ("?workflow=three", BACKEND, 400, "unknown_workflow"),
        ("?tennant=a", BACKEND, 400, "invalid_request"),
        ("?tenant=", BACKEND, 400, "invalid_request"),
        ("", {}, 401, "unauthorized"),
    ]:
        assert_error(gateway.request("DELETE", "/pacer/cache" + query, None, key), status, code)
    assert misses() == []


@pytest.mark.parametrize("route", ["chat", "embeddings"])
def test_an_answer_begun_before_an_invalidation_is_not_stored(gateway, upstream, route):
    gate = threading.Event()
    upstream.play(after(until(gate)), healthy)
    early = gateway.send(route, headers=within("one"))
    upstream.request()
    gateway.request("DELETE", "/pacer/cache?tenant=a", None, BACKEND)
    gate.set()
    assert early.response().read().status == 200
    assert gateway.call(route, headers=within("one")).headers["x-pacer-cache"] == "miss"


def test_a_bound_key_cannot_reach_an_unlisted_model_through_the_cache(gateway):
    body = request_body("chat", model="unlisted")
    assert gateway.call("chat", body, within("two")).status == 200
    assert gateway.call("chat", body, within("two", key=BOUND)).status == 403


def test_a_memo_stays_in_its_scope(gateway):
    ann, path = within("own", user="ann"), "/pacer/memo/plan%201"
    stored = gateway.request("PUT", path, b"canary \xff", ann | {"content-type": "text/html"})
    assert stored.status == 204
    for headers in (ann, ann | BOUND):
        found = gateway.request("GET", path, None, headers)
        assert (found.body, found.headers["content-type"]) == (b"canary \xff", "text/html")
        assert found.headers["content-security-policy"] == "sandbox"
    strangers = [within("own", user="bo"), within("own", "b", user="ann")]
    strangers += [within("own", user="ann", role="boss"), within("one", user="ann")]
    for method, headers in itertools.product(["GET", "DELETE"], strangers):
        assert_error(gateway.request(method, path, None, headers), 404, "not_found")
    assert [gateway.request(each, path, None, ann).status for each in ("DELETE", "GET")] == [
        204,
        404,
    ]


def test_a_memo_expires_and_is_invalidated(gateway):
    for workflow in ("one", "brief"):
        assert gateway.request("PUT", "/pacer/memo/k", b"", within(workflow)).status == 204
    assert gateway.request("GET", "/pacer/memo/k?workflow=one", None, BOUND).status == 200
    assert gateway.request("DELETE", "/pacer/cache?workflow=one", None, BACKEND).status == 200
    time.sleep(0.1)  # past the ttl of "brief"
    for workflow in ("one", "brief"):
        assert gateway.request("GET", "/pacer/memo/k", None, within(workflow)).status == 404


def test_a_memo_that_cannot_be_kept_is_refused(gateway):
    for key, body, headers, *error in [
        ("k", b"1", within("own"), 400, "invalid_request", "x-pacer-user"),
        ("k", b"1", within("default"), 400, "invalid_request", "no cache"),
        ("", b"1", within("one"), 400, "invalid_request", "key"),
        ("k", b"1", within("one", usr="a"), 400, "invalid_request", "x-pacer-usr"),
        ("k", b"1", within("one", "b", BOUND), 403, "forbidden"),
        ("k", b"1", within("one", key=BOUND, role="boss"), 403, "forbidden"),
        ("k", b"1", within("one", key=NARROW), 403, "forbidden"),
        ("k", b"1" * 70_000, within("one"), 413, "body_too_large", "limits.cache"),
    ]:
        assert_error(gateway.request("PUT", f"/pacer/memo/{key}", body, headers), *error)
