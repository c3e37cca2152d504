"""Three nodes on one Valkey: what they share, and what they do when it or one of them fails."""

import contextlib
import json
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.checks import assert_error, assert_has
from harness.dialects import OUTPUT_TOKENS, PATHS, answer, healthy, request_body
from harness.failover import late, model_of, refuse, several_models
from harness.gateway import Gateway, one_model
from harness.processes import freeze
from harness.upstream import hang, whole
from harness.valkey import PASSWORD, Fleet, Valkey
from harness.wire import wait_for
from test_quotas import PRICE, away_from_midnight, held_until, use, who  # noqa: F401
from test_semantic_cache import embedder, result  # noqa: F401

CACHE = {"cache": {"ttl": "1h", "scope": "tenant"}}
KEY = {"idempotency-key": "order-1"}
IMPATIENT = {"timeout_ms": 700}
ONE_CALL = {"max_tokens": OUTPUT_TOKENS}  # so that the first holds no more than it will cost


def health(node):
    return node.request("GET", "/healthz").json


def await_valkey(nodes, state):
    for node in nodes:
        wait_for(lambda node=node: health(node)["valkey"] == state, f"Valkey to be {state}")


@pytest.fixture
def priced(start_nodes, upstream):
    """Starts nodes on which a call costs a dollar, and waits until they know of each other."""

    def start(tiers, budget=None, count=3, workers=1, **top_level):
        config = one_model(upstream, budget, model=PRICE, tiers=tiers, **top_level)
        nodes = start_nodes(config, "--workers", str(workers), count=count)
        wait_for(lambda: all(health(node)["nodes"] == count for node in nodes), "all nodes")
        return nodes

    return start


def offer(nodes, each, headers=None):
    """Four clients at each node make that many calls in all there. Counts the statuses."""

    def client(node):
        body = request_body("chat", **ONE_CALL)
        with node.connect() as connection:
            return [
                connection.request("POST", PATHS["chat"], body, headers).status
                for _ in range(each // 4)
            ]

    with ThreadPoolExecutor(4 * len(nodes)) as pool:
        return sum(map(Counter, pool.map(client, nodes * 4)), Counter())


def spent(node, tenant="default"):
    return round(use(node, f"?tenant={tenant}")["usd_today"])


def await_spend(nodes, dollars, tenant="default"):
    def known():
        return [spent(node, tenant) for node in nodes]

    with contextlib.suppress(AssertionError):  # the next says more
        wait_for(lambda: min(known()) >= dollars, "the spend")
    assert known() == [dollars] * len(nodes)


@pytest.mark.threads
def test_caps_the_cache_and_an_idempotency_key_hold_across_three_nodes(priced, upstream):
    tiers = {"rate": {"requests_per_minute": 120}, "spend": {"usd_per_day": 100}}
    nodes = priced(tiers, workers=2, workflows={"default": {}, "cached": CACHE})
    began = time.monotonic()
    counts = offer(nodes, 60, who("a") | {"x-pacer-tier": "rate"})
    refilled = 2 * (time.monotonic() - began)
    assert 120 <= counts[200] <= 120 + refilled + 1 and counts.keys() == {200, 429}
    counts = offer(nodes, 48, who("b") | {"x-pacer-tier": "spend"})
    assert 95 <= counts[200] <= 105 and counts.keys() == {200, 429}
    await_spend(nodes, counts[200], "b")

    upstream.requests.clear()
    replies = [node.call(headers={"x-pacer-workflow": "cached"}) for node in nodes]
    assert [each.headers["x-pacer-cache"] for each in replies] == ["miss", "hit", "hit"]
    assert len(upstream.requests) == 1

    release = threading.Event()
    upstream.play(held_until(release))
    calls = [node.send(headers=KEY) for node in nodes * 2]
    upstream.request(1)
    for node in nodes:  # so each knows of the one request while it is in flight
        assert_error(node.call(headers=KEY, prompt="canary?"), 422, "idempotency_conflict")
    release.set()
    replies = [call.response().read() for call in calls] + [n.call(headers=KEY) for n in nodes]
    assert {(each.status, bytes(each.body)) for each in replies} == {(200, bytes(replies[0].body))}
    assert len(upstream.requests) == 2


def test_the_usual_call_waits_for_no_round_trip(start_nodes, valkey, upstream):
    tier = {"requests_per_minute": 6000, "max_concurrency": 100, "usd_per_day": 1000}
    config = one_model(upstream, model=PRICE, tiers={"default": tier})
    [node] = start_nodes(config | {"cluster": {"timeout_ms": 60000}}, count=1)
    assert node.call(**ONE_CALL).status == 200
    valkey.freeze()  # a call that asked would now outlast the client's patience
    assert [node.call(**ONE_CALL).status for _ in range(5)] == [200] * 5
    valkey.thaw()


def test_an_idle_nodes_lease_is_recalled(priced):
    first, second = priced({"default": {"usd_per_day": 40}}, count=2)
    assert first.call(**ONE_CALL).status == 200
    began = time.monotonic()
    statuses = [second.call(**ONE_CALL).status for _ in range(41)]
    assert statuses == [200] * 39 + [429] * 2
    assert time.monotonic() - began < 20  # each of the last few would wait out a timeout


def test_a_dead_nodes_places_and_keys_come_back(priced, upstream):
    upstream.play([hang], healthy)
    first, second = priced({"default": {"max_concurrency": 1}}, count=2, cluster=IMPATIENT)
    first.send(headers=KEY)
    upstream.request()
    follower = second.send(headers=KEY)
    first.restart(kill=True)
    assert follower.response().read().status in (200, 429)  # its place may lapse a moment later
    wait_for(lambda: second.call(headers=KEY).status == 200, "the dead node's place")
    assert first.call(headers=KEY).headers["x-pacer-cache"] == "hit"
    assert len(upstream.requests) == 2


@pytest.mark.parametrize("last_to_report", [1, 2])
def test_an_outage_leaves_each_node_its_share_and_forgets_no_spend(priced, valkey, last_to_report):
    nodes = first, second, third = priced({"default": {"usd_per_day": 100}})
    assert offer([first], 40) == {200: 40}
    await_spend(nodes, 40)
    valkey.stop()
    await_valkey(nodes, "down")
    assert health(first)["status"] == "degraded"
    third.restart()  # it has only its disk to go by
    assert [offer([node], 32)[200] for node in (second, third)] == [20, 20]
    assert_error(second.call(), 429, "spend_limit_reached", "Valkey is down")
    first.stop()  # so its spend must come back from what the others had seen
    third.restart()
    freeze(nodes[last_to_report].process)
    valkey.start()
    wait_for(lambda: valkey.command("KEYS", "*:day:*:default\n"), "the other node's report")
    nodes[last_to_report].process.send_signal(signal.SIGCONT)
    await_spend([second, third], 80)
    first.restart()
    await_valkey(nodes, "up")
    assert offer(nodes, 16)[200] == 20
    await_spend(nodes, 100)
    valkey.command("FLUSHALL")
    wait_for(lambda: valkey.command("KEYS", "*:day:*"), "the spend to be reported again")
    assert offer(nodes, 4) == {429: 12}


@pytest.mark.parametrize("limit", ["usd_per_day", "usd_per_month"])
def test_a_restart_in_an_outage_gives_no_second_share(priced, valkey, limit):
    nodes = priced({"default": {limit: 40}}, count=2)
    valkey.stop()
    await_valkey(nodes, "down")
    assert offer(nodes, 12) == {200: 24}
    for _ in range(2):  # the second time, with nothing new to write
        for node in nodes:
            node.restart()
    assert offer(nodes, 12) == {200: 16, 429: 8}
    valkey.start()
    await_spend(nodes, 40)


def await_refused_report(node):
    """A full server takes heartbeats, so a node keeps finding it up, and being refused."""
    before = node.log.count("Valkey is down")
    wait_for(lambda: node.log.count("Valkey is down") > before, "another refusal")


def test_a_restart_beside_a_full_valkey_gives_no_second_share(priced, valkey):
    first, second = priced({"default": {"usd_per_day": 40}}, count=2)
    valkey.command("CONFIG", "SET", "maxmemory", 1)
    assert offer([first], 12) == {200: 12}
    await_refused_report(first)
    assert offer([first.restart()], 12) == {200: 8, 429: 4}
    valkey.command("CONFIG", "SET", "maxmemory", 0)
    await_spend([first, second], 20)


def test_spend_that_a_full_valkey_refused_is_new_to_an_empty_one(priced, valkey):
    nodes = first, *others = priced({"default": {"usd_per_day": 160}})
    assert offer([first], 40) == {200: 40}
    await_spend(nodes, 40)
    valkey.command("CONFIG", "SET", "maxmemory", 1)
    assert offer(others, 20) == {200: 40}
    for node in others:
        await_refused_report(node)
    first.stop()
    valkey.restart()
    await_spend(others, 80)


def test_spend_from_an_outage_counts_once_after_the_next(priced, valkey):
    nodes = first, second = priced({"default": {"usd_per_day": 40}}, count=2)
    valkey.stop()
    await_valkey(nodes, "down")
    assert offer([first], 12) == {200: 12}
    first.restart()
    valkey.start()
    await_spend(nodes, 12)
    valkey.stop()
    await_valkey(nodes, "down")
    assert offer([first.restart()], 16)[200] == 14
    valkey.start()
    await_spend(nodes, 26)


def test_a_new_node_learns_what_idle_tenants_have_spent(priced, start_gateway, valkey, upstream):
    tiers = {"default": {"usd_per_day": 40}}
    [first] = priced(tiers, count=1)
    assert offer([first], 20, who("a b:*")) == {200: 20}
    first.restart()  # it has reported all, and has no more to say
    valkey.command("EVAL", "for i = 1, 20000 do redis.call('SET', i, '') end", 0)  # many pages
    newcomer = start_gateway(one_model(upstream, model=PRICE, tiers=tiers, cluster=valkey.cluster))
    await_spend([newcomer], 20, "a%20b:*")
    valkey.stop()
    await_valkey([newcomer], "down")
    assert offer([newcomer], 20, who("a b:*"))[200] == 10


def spent_this_month(node, tenant):
    return round(use(node, f"?tenant={tenant}")["usd_this_month"])


def set_accounts_limit(node, limit):
    node.reload(json.loads(node.config_file.read_text()) | {"limits": {"accounts": limit}})
    node.wait_for_log("reloaded")


@pytest.fixture
def crowded_node(priced, start_gateway, valkey, upstream):
    """Starts a node with room for two tenants, after "a" has spent $20 on earlier days."""

    def start(tiers):
        [first] = priced(tiers, count=1)
        assert offer([first], 20, who("a")) == {200: 20}
        first.stop()
        valkey.command("DEL", *valkey.command("KEYS", "*:day:*"))
        settings = {"tiers": tiers, "limits": {"accounts": 2}, "cluster": valkey.cluster}
        node = start_gateway(one_model(upstream, model=PRICE, **settings))
        wait_for(lambda: spent_this_month(node, "a") == 20, "the month's spend")
        return node

    return start


def test_a_new_node_keeps_the_spend_that_a_monthly_limit_counts(crowded_node, valkey):
    node = crowded_node({"default": {"usd_per_month": 40}})
    assert node.call(headers=who("b")).status == 200
    node.stop()  # so that all is stored, and "a" is at rest
    valkey.stop()
    assert node.restart().call(headers=who("c")).status == 503
    assert spent_this_month(node, "a") == 20


def test_spend_that_is_forgotten_and_heard_again_counts_once(crowded_node, valkey):
    node = crowded_node({"default": {"usd_per_day": 40}})
    assert node.call(headers=who("b")).status == 200
    wait_for(lambda: node.call(headers=who("c")).status == 200, "room for another tenant")
    assert spent_this_month(node, "a") == 0
    set_accounts_limit(node, 10)
    assert node.call(headers=who("a")).status == 200
    wait_for(lambda: spent_this_month(node, "a") >= 21, "the month's spend")
    assert spent_this_month(node.restart(), "a") == 21


def test_a_reload_makes_room_for_the_tenants_of_other_nodes(priced):
    first, second = priced({"default": {"usd_per_day": 40}}, count=2, limits={"accounts": 1})
    assert first.call(headers=who("a")).status == 200
    await_spend([second], 1, "a")
    for node in (first, second):
        set_accounts_limit(node, 10)
    assert first.call(headers=who("b")).status == 200
    await_spend([second], 1, "b")


def test_a_node_that_could_not_listen_catches_up(priced, valkey):
    valkey.command("ACL", "SETUSER", "default", "-subscribe")
    first, second = priced({"default": {"usd_per_day": 40}}, count=2)
    second.wait_for_log("Valkey refused a command: NOPERM")
    assert offer([first], 8) == {200: 8}
    first.stop()
    assert spent(second) == 0
    valkey.command("ACL", "SETUSER", "default", "+subscribe")
    await_spend([second], 8)


@pytest.mark.threads
def test_no_call_fails_while_valkey_is_stopped_frozen_and_restarted(priced, valkey):
    tier = {"requests_per_minute": 10**6, "max_concurrency": 100, "usd_per_day": 10**6}
    nodes = priced({"default": tier}, CACHE, workers=2, cluster=IMPATIENT)
    stopping, seen = threading.Event(), []

    def client(node):
        while not stopping.wait(0.01):
            number = len(seen)
            headers = {"idempotency-key": f"{node.port}-{number}" if number % 2 else None}
            response = node.call(headers=headers, prompt=f"{number % 8}", stream=number % 3 == 0)
            seen.append((response.status, response.cut, response.headers["x-pacer-cache"]))

    def results_of_next(count):
        start = len(seen) + len(nodes)  # past those that are under way
        wait_for(lambda: len(seen) >= start + count, "calls to flow")
        return {cache for _, _, cache in seen[start:]}

    with ThreadPoolExecutor(len(nodes)) as pool:
        clients = [pool.submit(client, node) for node in nodes]
        try:
            for fail, recover in [(valkey.stop, valkey.start), (valkey.freeze, valkey.thaw)]:
                wait_for(lambda: "hit" in results_of_next(10), "the cache to work")
                fail()
                await_valkey(nodes, "down")
                wait_for(lambda: results_of_next(20) == {"miss"}, "the cache to miss")
                recover()
                await_valkey(nodes, "up")
            valkey.restart()
            results_of_next(20)
            wait_for(lambda: "hit" in results_of_next(10), "the cache to work")
        finally:
            stopping.set()
        for each in clients:
            each.result()
    assert {(status, cut) for status, cut, _ in seen} == {(200, False)}
    await_spend(nodes, sum(cache == "miss" for _, _, cache in seen))


def test_a_short_budget_does_not_wait_for_a_frozen_valkey(start_nodes, valkey, upstream):
    config = one_model(
        upstream, CACHE | {"max_total_ms": 2000}, tiers={"default": {"max_concurrency": 9}}
    )
    [node] = start_nodes(config | {"cluster": {"timeout_ms": 60000}}, count=1)
    valkey.freeze()
    assert node.call().status == 200
    valkey.thaw()


def test_memos_say_that_valkey_is_down(start_nodes, valkey, upstream):
    [node] = start_nodes(one_model(upstream, CACHE), count=1)
    assert node.request("PUT", "/pacer/memo/plan", b"steps").status == 204
    valkey.stop()
    assert_error(node.request("GET", "/pacer/memo/plan"), 404, "not_found")
    for method, path in [("PUT", "memo/plan"), ("DELETE", "memo/plan"), ("DELETE", "cache")]:
        assert_error(node.request(method, f"/pacer/{path}", b""), 503, "overloaded", "Valkey")
    replies = [node.call(headers=KEY) for _ in range(2)]
    assert replies[0].body == replies[1].body and len(upstream.requests) == 1


def test_an_invalidation_reaches_similar_answers_on_other_nodes(start_nodes, upstream, embedder):  # noqa: F811
    similar = {"similar": {"model": "e", "threshold": 0.98, "timeout_ms": 10000}}
    budget = {"models": ["a"], "cache": CACHE["cache"] | similar}
    first, second = start_nodes(several_models({"a": upstream, "e": embedder}, budget), count=2)
    assert result(first, prompt="first one") == "miss"
    assert result(second, prompt="first one") == "hit"
    assert result(first, prompt="The first one") == "similar"
    assert second.request("DELETE", "/pacer/cache").json == {"removed": 1}
    assert result(first, prompt="The first one") == "miss"


def test_an_upstreams_concurrency_is_shared_by_demand(start_nodes, valkey, upstream):
    release = threading.Event()
    upstream.play(held_until(release))
    nodes = start_nodes(one_model(upstream, upstream={"concurrency": 6}))
    calls = [nodes[0].send() for _ in range(8)]
    upstream.request(5)  # one node gets all of it
    calls += [node.send() for node in nodes[1:] * 4]
    Fleet(nodes, valkey.cluster).reload(one_model(upstream, upstream={"concurrency": 6}))
    time.sleep(0.5)
    assert len(upstream.requests) == 6
    upstream.play(late(0.01))
    release.set()
    assert [call.response().read().status for call in calls] == [200] * 16


def test_rules_count_the_calls_of_all_nodes(start_nodes, upstream, backup):
    upstream.play([hang], [hang], healthy)
    rule = {"when": {"in_flight_over": 1, "tenant": "late"}, "set": {"models": ["b"]}}
    budget = {"models": ["a"], "rules": [rule]}
    first, second = start_nodes(several_models({"a": upstream, "b": backup}, budget), count=2)
    with first.send(), first.send():
        upstream.request(1)
        wait_for(lambda: second.call(headers=who("late")).headers["x-pacer-model"] == "b", "a rule")


def test_session_affinity_holds_through_any_node(start_nodes, upstream, backup):
    upstream.play(refuse(401), whole(answer("responses").body | {"id": "resp_other"}))
    first, second = start_nodes(several_models({"a": upstream, "b": backup}), count=2)
    assert model_of(first.call("responses")) == "b"
    assert model_of(second.call("responses", previous_response_id="resp_1")) == "b"


def test_a_full_valkey_counts_as_down(priced, valkey):
    nodes = priced({"default": {"usd_per_day": 1000}}, CACHE, count=1)
    valkey.command("CONFIG", "SET", "maxmemory", 1)
    assert [nodes[0].call().status for _ in range(3)] == [200] * 3
    nodes[0].wait_for_log("Valkey refused a command: .*OOM")
    nodes[0].wait_for_log("Valkey is down")
    valkey.command("CONFIG", "SET", "maxmemory", 0)
    await_valkey(nodes, "up")


def test_all_nodes_come_to_one_secret_and_keep_it(start_nodes, valkey, upstream):
    def salt(node):
        assert node.call().status == 200
        return upstream.requests[-1].json["cache_salt"]

    config = one_model(upstream, upstream={"kind": "vllm"})
    first, second = start_nodes(config, count=2)
    agreed = salt(first)
    assert salt(second) == agreed
    valkey.stop()
    assert salt(first.restart()) == agreed
    [newcomer] = start_nodes(config, count=1)
    assert salt(newcomer) != agreed
    first.stop()
    second.stop()
    valkey.start()
    await_valkey([newcomer], "up")  # so it is the first to fill the empty server
    assert salt(first.restart()) == agreed
    wait_for(lambda: salt(newcomer) == agreed, "the older secret to win")


def test_tls_users_and_databases(cleanup, start_gateway, upstream, authority, tmp_path):
    server = Valkey(tmp_path, authority.issue("IP:127.0.0.1"))
    cleanup.callback(server.stop)
    rights = ["~pacer:*", "&pacer:*", "+@all", "-@dangerous"]
    server.command("ACL", "SETUSER", "gate", "on", f">{PASSWORD}/@", *rights)

    def start(url, **more):
        cluster = server.cluster | {"redis": url} | more
        return start_gateway(one_model(upstream, CACHE, cluster=cluster))

    url = f"rediss://gate:{PASSWORD}%2F%40@127.0.0.1:{server.tls_port}/3"
    node = start(url, ca_file=authority.file)
    assert_has(health(node), status="ok", valkey="up", nodes=1)
    large = bytes(range(256)) * 8192
    assert node.request("PUT", "/pacer/memo/large", large).status == 204
    assert node.request("GET", "/pacer/memo/large").body == large
    assert b"db3:" in server.command("INFO", "keyspace") and not server.command("KEYS", "*")
    for stranger, complaint in [
        (start(url), "certificate"),
        (start(url.replace("127.0.0.1", "localhost"), ca_file=authority.file), "another host"),
        (start(server.url.replace(PASSWORD, PASSWORD + "x")), "WRONGPASS"),
    ]:
        stranger.wait_for_log(f"Valkey is down.*{complaint}")
        assert stranger.call().status == 200


def test_a_bad_url_stops_the_start_and_is_not_shown(upstream, tmp_path):
    cluster = {"redis": f"redis://:{PASSWORD}@127.0.0.1:1/{PASSWORD}"}
    gateway = Gateway(tmp_path, one_model(upstream, cluster=cluster))
    assert gateway.process.wait(30) != 0
    assert "database number" in gateway.log and PASSWORD not in gateway.log
