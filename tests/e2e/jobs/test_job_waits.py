"""Items wait out what is not their own fault, and a job whose key is removed waits for an admin."""

import contextlib
import copy
import json
import sqlite3
import threading

import pytest
from harness.checks import assert_error, assert_has
from harness.dialects import error_body
from harness.failover import STEADY, several_models
from harness.gateway import one_model, run_pacer
from harness.jobs import ask, bearer, echo, items, key, number_of, submit
from harness.showcase import ADMIN
from harness.upstream import close, hang, until, whole
from harness.wire import wait_for

ONCE = {"max_retries": 0}
DAY_US = 86_400_000_000


def failing(status, kind, **headers):
    return whole(error_body("chat", kind, "no"), status, headers)


def reload(gateway, config):
    seen = len(gateway.log)
    gateway.reload(config)
    gateway.wait_for_log("reloaded", seen)


def waits_on(job):
    found = job.until(lambda job: job["waiting_on"] or job["ended_at"], "its wait")
    assert_has(found, state="running", failed=0)
    return found["waiting_on"]


def wait_for_tries(server, number, tries):
    wait_for(lambda: [*map(number_of, server.requests)].count(number) >= tries, "its tries")


def held_from(first, gate):
    return lambda request: [*([until(gate)] if number_of(request) >= first else []), *echo(request)]


def change_stored(gateway, sql):
    """In place of waiting for days."""
    gateway.stop()
    with contextlib.closing(sqlite3.connect(gateway.data_dir / "jobs.db")) as db, db:
        db.execute(sql)
    gateway.restart()


def test_no_item_is_lost_to_the_provider(start_gateway, start_upstream):
    final = {"x-should-retry": "false"}
    faults = [
        ("upstream_auth", failing(401, "invalid_api_key", **final)),
        ("upstream_auth", failing(403, "permission_error")),
        ("model_not_found", failing(404, "model_not_found", **final)),
        ("insufficient_quota", failing(429, "insufficient_quota")),
        ("billing_error", failing(402, "billing_error")),
        ("model_not_found", failing(400, "model_not_found")),
        ("server_error", failing(500, "server_error", **final)),
        ("upstream_broken", [close]),
        ("deadline_exceeded", [hang]),
    ]
    # Each begins while others of the first eight items are answered.
    servers = {
        f"m{n}": start_upstream(lambda r, fault=fault: echo(r) if number_of(r) < 2 else fault)
        for n, (_, fault) in enumerate(faults)
    }
    config = several_models(servers, upstream=STEADY)
    config["workflows"] = {f"w{name}": {"models": [name]} | ONCE for name in servers}
    config["workflows"]["wm8"]["max_total_ms"] = 500
    gateway = start_gateway(config)
    jobs = [submit(gateway, items(30), workflow=f"w{name}") for name in servers]
    for job, server, (code, _) in zip(jobs, servers.values(), faults, strict=True):
        wait_for_tries(server, 2, 2 if code == "deadline_exceeded" else 4)
        assert waits_on(job) == code
        assert max(map(number_of, server.requests)) < 10
        server.play(echo)
    reload(gateway, config | {"workflows": {f"w{name}": {"models": [name]} for name in servers}})
    for job in jobs:
        assert job.assert_answered(30)["waiting_on"] is None


def test_an_item_with_a_hosted_tool_waits_if_it_was_turned_away(serve, upstream):
    upstream.play(failing(401, "invalid_api_key"), failing(429, "rate_limit_exceeded"), echo)
    job = submit(serve(ONCE, STEADY), [ask(0, "chat", web_search_options={})])
    assert_has(job.ended(), state="succeeded", failed=0)
    assert len(upstream.requests) == 3


def test_a_backup_that_cannot_serve_an_item_does_not_decide_it(serve_two, upstream, backup):
    upstream.play(failing(503, "server_error"))
    backup.play(failing(400, "context_length_exceeded"))
    job = submit(serve_two(ONCE, STEADY), items(2))
    assert waits_on(job)
    upstream.play(echo)
    job.assert_answered(2)


def test_flagged_content_is_the_items_own_fault(serve, upstream):
    upstream.play(failing(400, "content_policy_violation"))
    assert submit(serve(), items(3)).ended()["error"]["code"] == "content_policy_violation"
    assert len(upstream.requests) == 3


def test_a_backups_answer_is_marked(serve_two, upstream, backup, kept_in):
    upstream.play(
        lambda request: failing(503, "server_error") if number_of(request) else echo(request)
    )
    backup.play(echo)
    job = submit(serve_two(ONCE, STEADY, **kept_in), items(2), parallel=1)
    job.assert_answered(2)
    assert [result.get("degraded") for result in job.results()] == [None, ["failover"]]


def test_items_wait_out_a_reload_that_breaks_them(start_gateway, start_upstream):
    gate = threading.Event()
    usual = held_from(1, gate)
    upstream = start_upstream(
        lambda r: usual(r) if r.json["model"] == "real-m" else failing(400, "invalid_model")
    )
    names = ["gone", "small", "cheap", "barred", "tier", "named", "renamed"]
    good = one_model(upstream, upstream=STEADY, model={"price": {"input": 2, "output": 8}})
    good["models"] |= {name: dict(good["models"]["m"]) for name in ("n", "o")}
    good["workflows"] = {name: {"models": ["m"]} for name in names}
    good["workflows"] |= {"named": {}, "renamed": {"models": ["o"]}}
    good |= {"tiers": {"default": {}, "gold": {}}, "keys": [key("app"), key("reader")]}
    bad = copy.deepcopy(good)
    del bad["workflows"]["gone"], bad["tiers"]["gold"], bad["models"]["n"]
    bad["workflows"]["small"]["max_input_tokens"] = 1
    bad["workflows"]["cheap"]["max_cost_usd"] = 0.000001
    bad["models"]["o"]["name"] = "a-typing-error"
    bad["keys"][0]["workflows"] = [name for name in bad["workflows"] if name != "barred"]
    gateway = start_gateway(good)
    batch = [item | {"body": item["body"] | {"model": "n"}} for item in items(5)]
    tier = {"tier": {"x-pacer-tier": "gold"}}
    jobs = [
        submit(gateway, batch, bearer("app") | tier.get(name, {}), workflow=name, parallel=1)
        for name in names
    ]
    for job in jobs:
        job.headers = bearer("reader")
    upstream.request(2 * len(names) - 1)
    reload(gateway, bad)
    gate.set()
    assert [waits_on(job) for job in jobs] == [
        *("unknown_workflow", "input_too_large", "cost_budget_exceeded", "forbidden"),
        *("invalid_request", "not_found", "invalid_model"),
    ]
    reload(gateway, good)
    for job in jobs:
        job.assert_answered(5)


def test_an_items_own_fault_is_its_result_after_a_reload_too(serve, upstream):
    gate = threading.Event()
    usual = held_from(0, gate)
    upstream.play(lambda r: failing(400, "bad_prompt") if number_of(r) == 2 else usual(r))
    gateway = serve()
    long = ask(3) | {"messages": [{"role": "user", "content": "word " * 500}]}
    job = submit(gateway, [*items(3), long, ask(4, max_tokens="many")], parallel=1)
    upstream.request()
    reload(gateway, one_model(upstream, {"max_input_tokens": 100}))
    gate.set()
    errors = {"bad_prompt": 1, "input_too_large": 1, "invalid_request": 1}
    assert job.ended()["summary"]["errors"] == errors
    assert len(upstream.requests) == 3 and len(gateway.traces(5)) == 5
    shown = run_pacer("jobs", "list", "--url", gateway.url).stdout
    assert "partly failed" in shown and "succeeded" not in shown


def test_items_wait_for_a_spend_limit(start_gateway, upstream):
    def config(usd):
        price = {"price": {"input": 1000, "output": 2000}}  # $0.025 for a usual answer
        tiers = {"default": {"usd_per_month": usd}}
        return one_model(upstream, {"max_output_tokens": 7}, model=price, tiers=tiers)

    upstream.play(echo)
    gateway = start_gateway(config(0.06))
    job = submit(gateway, items(6), parallel=1)
    assert waits_on(job) == "spend_limit_reached"
    # Three weeks of that leave the whole of another wait.
    change_stored(gateway, f"UPDATE jobs SET spent_us = {21 * DAY_US}")
    assert_has(job.get(), state="running", eta_s=None)
    upstream.play(failing(503, "server_error"), failing(500, "server_error"), echo)
    reload(gateway, config(10))
    job.assert_answered(6)


def test_a_job_fails_when_its_wait_runs_out(serve, upstream):
    upstream.play(echo, failing(401, "invalid_api_key"))
    gateway = serve(ONCE, STEADY)
    job = submit(gateway, items(3), parallel=2)
    job.until(lambda job: job["done"] == 1 and job["waiting_on"])
    change_stored(gateway, f"UPDATE jobs SET outage_us = {DAY_US}")
    ended = job.ended()
    assert_has(ended, state="failed", done=3, failed=2)
    assert ended["error"]["code"] == "upstream_auth" and "again" in ended["error"]["message"]


@pytest.fixture
def rotate(start_gateway, upstream, start_upstream):
    """Submits jobs with the key "old", and removes that once each has had one item answered."""

    def run(batches, old, **top_level):
        gate, receiver = threading.Event(), start_upstream(whole({}))
        upstream.play(held_from(0, gate))
        keys = [key("new", tenant="acme"), key("desk", approver=True), key("boss", admin=True)]
        keys.append({"name": "viewer", "key": ADMIN, "admin": True})
        hooks = {"ops": {"url": receiver.url, "secret": "whsec_" + "c2VjcmV0" * 4}}
        config = one_model(upstream, {"job": {"notify": "ops"}}, webhooks=hooks, **top_level)
        gateway = start_gateway(config | {"keys": [old, *keys]})
        headers = bearer("old") | {"x-pacer-tenant": "acme"}
        jobs = [submit(gateway, batch, headers, parallel=1) for batch in batches]
        upstream.request(len(jobs) - 1)
        reload(gateway, config | {"keys": keys})
        gate.set()
        for job in jobs:
            job.headers = bearer("new")
            assert_has(job.reaches("paused"), done=1, failed=0, waiting_on="key_removed")
        return jobs, receiver, config | {"keys": [old, *keys]}

    return run


def test_a_removed_key_pauses_its_jobs_until_an_admin_decides(rotate, upstream, kept_in):
    unlisted = [*items(2), ask(2, model="unlisted")]
    batches = [items(20), items(20), unlisted]
    (resumed, cancelled, bound), receiver, _ = rotate(batches, key("old", tenant="acme"), **kept_in)
    gateway = resumed.gateway
    told = [receiver.request(n).json for n in range(3)]
    assert {each["type"] for each in told} == {"job.paused"} and told[0]["data"]["expires_at"]
    gateway.restart()
    listed = gateway.request("GET", "/pacer/jobs?state=paused", None, bearer("new")).json["jobs"]
    assert len(listed) == 3 == len(upstream.requests)
    gauge, boss = b'pacer_jobs{state="paused"} 3', bearer("boss")
    wait_for(lambda: gauge in gateway.request("GET", "/metrics", None, boss).body, "it", 0.2)
    for name in ("new", "desk"):
        assert_error(resumed.request("POST", "/resume", None, bearer(name)), 403, "forbidden")

    flags = ["--url", gateway.url, "--key", key("boss")["key"], "--format", "json"]
    assert json.loads(run_pacer("jobs", "resume", resumed.id, *flags).stdout)["state"] == "running"
    assert resumed.assert_answered(20)["expires_at"] is None
    assert cancelled.request("POST", "/cancel").json["summary"]["not_run"] == 19
    assert_error(cancelled.request("POST", "/resume", None, bearer("boss")), 409, "job_conflict")
    # It gains none of the admin's rights, and stays its tenant's.
    bound.request("POST", "/resume", None, bearer("boss"))
    assert bound.ended()["summary"]["errors"] == {"forbidden": 1}
    gateway.stop()
    answered = [trace for trace in gateway.traces() if trace["status"] == "ok"]
    assert {(trace["tenant"], trace["key"]) for trace in answered} == {("acme", "old")}


def test_a_job_that_is_resumed_with_its_key_pauses_again_and_a_pause_ends(rotate, upstream):
    [job], receiver, with_key = rotate([items(9)], key("old"))
    gateway, gate = job.gateway, threading.Event()
    upstream.play(held_from(0, gate))
    reload(gateway, with_key)
    assert job.get()["state"] == "paused"
    job.request("POST", "/resume", None, bearer("boss"))
    upstream.request(1)
    reload(gateway, with_key | {"keys": with_key["keys"][1:]})
    gate.set()
    assert job.reaches("paused")["done"] == 2
    assert len({receiver.request(n).headers["webhook-id"] for n in range(2)}) == 2
    change_stored(gateway, f"UPDATE jobs SET expires_us = expires_us - {30 * DAY_US}")
    ended = job.reaches("expired")
    assert (ended["error"]["code"], ended["summary"]["not_run"]) == ("pause_expired", 7)
    files = list(gateway.data_dir.glob("jobs.db*"))
    wait_for(lambda: not any(b"question-8" in file.read_bytes() for file in files), "erasing", 0.2)
