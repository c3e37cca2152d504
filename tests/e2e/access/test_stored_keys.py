"""Keys and tenants that are made by API, on one node."""

import contextlib
import hashlib
import json
import sqlite3
import time

import pytest
from harness.dialects import healthy
from harness.gateway import Gateway, run_pacer
from harness.jobs import bearer, echo, items, key, submit
from harness.managed import (
    ROOT_KEY,
    ask,
    issue,
    managed_config,
    presenting,
    set_tenant,
    status_with,
)
from harness.upstream import Upstream
from harness.wire import wait_for

TIERS = {"pro": {"requests_per_minute": 1000}, "tiny": {"requests_per_minute": 1}}
ACME_IN_FILE = key("acme-file", tenant="acme")
CHAT = {"x-pacer-workflow": "chat"}


@pytest.fixture
def config(upstream):
    return managed_config(upstream, [ACME_IN_FILE], tiers=TIERS, passthrough="u")


@pytest.fixture
def gateway(start_gateway, config):
    return start_gateway(config, "--workers", "2")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """For the tests that need no gateway of their own."""
    with contextlib.ExitStack() as stack:
        upstream = Upstream(healthy)
        stack.callback(upstream.stop)
        gateway = Gateway(tmp_path_factory.mktemp("gateway"), managed_config(upstream, tiers=TIERS))
        stack.callback(gateway.finish_and_remove)
        yield gateway.wait_until_listening()


def refusal(gateway, method, path, body=None, by=ROOT_KEY, status=400):
    return ask(gateway, method, path, body, by, status)["error"]["message"]


def test_a_key_from_its_making_to_its_revocation(start_gateway, upstream, kept_in):
    gateway = start_gateway(managed_config(upstream, **kept_in))
    assert not (gateway.data_dir / "keys.db").exists()
    first = issue(gateway, name="prod", tenant="acme")
    call = gateway.call(headers={"x-api-key": first["key"]}, model="chat")
    path = f"/pacer/keys/{first['id']}"
    assert call.status == 200
    assert ask(gateway, "GET", path) | {"key": first["key"]} == first

    second = ask(gateway, "POST", f"{path}/rotate")
    assert second["id"] == first["id"] and second["overlap_ends_at"]
    gateway.restart(kill=True)
    assert [status_with(gateway, each) for each in (first, second)] == [200, 200]
    third = ask(gateway, "POST", f"{path}/rotate", {"overlap": 0.2})
    assert [status_with(gateway, each) for each in (first, third)] == [401, 200]
    wait_for(lambda: status_with(gateway, second) == 401, "the overlap's end", 0.1)
    fourth = ask(gateway, "POST", f"{path}/rotate", {"overlap": "0s"})
    assert status_with(gateway, third) == 401
    fifth = ask(gateway, "POST", f"{path}/rotate")

    revoked = ask(gateway, "DELETE", path)
    assert revoked["state"] == "revoked" and ask(gateway, "DELETE", path) == revoked
    assert [status_with(gateway, each) for each in (fourth, fifth)] == [401, 401]
    assert "revoked" in refusal(gateway, "POST", f"{path}/rotate")
    assert ask(gateway, "GET", "/pacer/keys") == {"keys": [], "next": None}

    log = ask(gateway, "GET", f"/pacer/audit?key={first['id']}")["entries"]
    assert [e["action"] for e in log] == ["key.revoke", *["key.rotate"] * 4, "key.create"]
    assert {(e["by"], e["tenant"]) for e in log} == {("root", "acme")}
    traces = gateway.traces(8)  # the kill may have taken that of the first call
    assert {(t["key"], t["tenant"]) for t in traces if t["status"] == "ok"} == {("prod", "acme")}
    stored = b"".join(file.read_bytes() for file in gateway.data_dir.iterdir())
    assert hashlib.sha256(fifth["key"].encode()).digest() in stored
    for issued in (first, second, third, fourth, fifth):
        assert issued["key"][-16:] not in stored.decode("latin1") + gateway.log + json.dumps(log)


def test_lists_come_in_pages(start_gateway, upstream, kept_in):
    gateway = start_gateway(managed_config(upstream, **kept_in))
    tenants = ["a", "b c/é", "a", "d'--", "a"]
    ids = [issue(gateway, tenant=tenant)["id"] for tenant in tenants]

    def read(path, cursor, name, member):
        found, page = [], {"next": ""}
        while page["next"] is not None:
            after = str(page["next"]).replace(" ", "+").replace("é", "%C3%A9")
            page = ask(gateway, "GET", f"{path}limit=2&{cursor}={after}")
            assert len(page[name]) <= 2
            found += [each[member] for each in page[name]]
        return found

    assert read("/pacer/keys?", "before", "keys", "id") == ids[::-1]
    assert read("/pacer/keys?tenant=a&", "before", "keys", "id") == ids[::-2]
    assert read("/pacer/audit?", "before", "entries", "key_id") == ids[::-1]
    assert read("/pacer/tenants?", "after", "tenants", "name") == sorted(set(tenants))
    assert ask(gateway, "GET", "/pacer/tenants/b%20c%2F%C3%A9")["name"] == tenants[1]


def test_expiry(shared):
    times = "2200-01-31T00:00:00Z", "2200-01-31 01:00:00.000000+01:00", "2200-01-31"
    for expires in (*times, 7260710400, 7260710400.0, "7260710400"):
        assert issue(shared, expires=expires)["expires"] == "2200-01-31T00:00:00.000Z"
    assert issue(shared, expires="9999-12-31T23:59:59Z")["expires"].startswith("9999-12-31")
    assert issue(shared, expires="never")["expires"] is None
    assert status_with(shared, issue(shared, expires="90d")) == 200
    brief = issue(shared, expires="200ms")
    path = f"/pacer/keys/{brief['id']}"
    wait_for(lambda: status_with(shared, brief) == 401, "its expiry", 0.1)
    assert ask(shared, "GET", path)["state"] == "expired"
    assert "expired" in refusal(shared, "POST", f"{path}/rotate")
    renewed = ask(shared, "POST", f"{path}/rotate", {"expires": None})
    assert [status_with(shared, each) for each in (brief, renewed)] == [401, 200]


def test_bad_requests_name_their_cause(shared):
    named, log = {"name": "n"}, ask(shared, "GET", "/pacer/audit")
    for body, words in [
        (b"{", "not valid JSON"),
        (b'{"name": "a", "name": "b"}', "twice"),
        ([], "object"),
        ({}, "name must be"),
        ({"name": "a\nb"}, "name must be"),
        (named | {"tenant": ""}, "tenant must be"),
        (named | {"tenant": 7}, "tenant must be"),
        (named | {"tennant": "a"}, 'did you mean "tenant"'),
        (named | {"workflows": []}, "workflows must list"),
        (named | {"workflows": "chat"}, "workflows must list"),
        (named | {"workflows": ["*", "chat"]}, "workflows must list"),
        (named | {"workflows": ["nope"]}, 'no workflow "nope"'),
        *[(named | {"expires": e}, "expires must") for e in (3600, 1e300, "2020-01-01", "x", True)],
        (named | {"expires": time.time() * 1000}, "expires must"),
        (named | {"admin": "yes"}, "true or false"),
        (named | {"admin": True, "tenant": "a"}, "all tenants"),
    ]:
        assert words in refusal(shared, "POST", "/pacer/keys", body), body
    for body, words in [
        ({"tier": "gold"}, '"pro"'),
        ({"tier": "pro", "usd_per_dya": 1}, "usd_per_day"),
        ({"usd_per_day": -1}, "from 0"),
        ({"requests_per_minute": 1.5}, "whole"),
        ({"weight": "unlimited"}, "weight must"),
        ({"per_user": {"weight": 1}}, "per_user.weight"),
        ({"per_user": 1}, "object"),
        ({"limits": {"suspended": True}}, "no setting"),
        ({"suspended": "yes"}, "true or false"),
    ]:
        assert words in refusal(shared, "PUT", "/pacer/tenants/t", body), body
    assert "limit must" in refusal(shared, "GET", "/pacer/keys?limit=0")
    assert "tenant" in refusal(shared, "GET", "/pacer/keys?tenat=a")
    assert "configuration" in refusal(shared, "DELETE", "/pacer/keys/root", status=404)
    assert ask(shared, "GET", "/pacer/audit") == log


def test_a_tenants_key_names_only_workflows_unless_it_is_allowed_more(gateway, config):
    def reach(issued):
        free = status_with(gateway, issued, "m", {"x-pacer-workflow": "free"})
        return [status_with(gateway, issued, name) for name in ("chat", "other", "m")] + [free]

    def listed(issued):
        return [m["id"] for m in ask(gateway, "GET", "/v1/models", by=presenting(issued))["data"]]

    plain, narrow = issue(gateway, tenant="t"), issue(gateway, tenant="t", workflows=["chat"])
    assert reach(plain) == [200, 200, 403, 403] and listed(plain) == ["chat", "other"]
    assert reach(narrow) == [200, 403, 403, 403]
    assert reach(issue(gateway, tenant="t", workflows=["default"])) == [403, 403, 200, 403]
    assert reach(issue(gateway, tenant="t", workflows=["*"])) == [200] * 4
    assert reach(issue(gateway)) == [200] * 4
    job = {"requests": items(1)}
    assert gateway.request("POST", "/pacer/jobs", job, presenting(plain)).status == 403

    del config["workflows"]["chat"]
    gateway.reload(config)
    gateway.wait_for_log("reloaded")
    assert reach(narrow) == [403] * 4 and listed(narrow) == []


def test_a_manage_key_gives_no_more_than_it_has(shared):
    def may(manager, **members):
        body = {"name": "n"} | members
        status = shared.request("POST", "/pacer/keys", body, presenting(manager)).status
        assert status in (201, 403)
        return status == 201

    plain, admin = issue(shared, manage=True), issue(shared, admin=True)
    assert may(plain, manage=True) and not may(plain, admin=True) and not may(plain, approver=True)
    for method, action in (("POST", "/rotate"), ("DELETE", "")):
        ask(shared, method, f"/pacer/keys/{admin['id']}{action}", None, presenting(plain), 403)

    narrow = issue(shared, manage=True, workflows=["chat"])
    assert may(narrow, workflows=["chat"]) and not may(narrow) and not may(narrow, tenant="t")
    assert not may(narrow, workflows=["chat", "other"]) and not may(narrow, workflows=["*"])

    bound = issue(shared, manage=True, tenant="t")
    assert issue(shared, presenting(bound))["tenant"] == "t" and may(bound, workflows=["chat"])
    assert not any(may(bound, workflows=[name]) for name in ("default", "free", "*"))
    assert not may(bound, tenant="other")
    wider = issue(shared, tenant="t", workflows=["*"])
    ask(shared, "POST", f"/pacer/keys/{wider['id']}/rotate", None, presenting(bound), 403)
    for manager in (narrow, bound):
        ask(shared, "PUT", "/pacer/tenants/t", {"tier": "pro"}, presenting(manager), 403)

    brief = issue(shared, manage=True, expires="1h")
    assert may(brief, tenant="t") and may(brief, manage=True, expires="1m")
    assert not may(brief) and not may(brief, tenant="t", manage=True, expires="2h")
    own = f"/pacer/keys/{brief['id']}/rotate"
    ask(shared, "POST", own, {"expires": None}, presenting(brief), 403)
    assert ask(shared, "POST", own, None, presenting(brief))["expires"] == brief["expires"]


def test_a_tenants_own_key_cannot_flood_the_log_but_can_always_revoke(gateway):
    manager = issue(gateway, tenant="t", manage=True)
    with contextlib.closing(sqlite3.connect(gateway.data_dir / "keys.db")) as database, database:
        copy = "INSERT INTO audit SELECT ?, time_us, '', '', '', '', 't', '{}' FROM audit LIMIT 1"
        database.executemany(copy, [(number,) for number in range(2, 1000)])
    last = issue(gateway, presenting(manager))
    ask(gateway, "POST", "/pacer/keys", {"name": "n"}, presenting(manager), 429)
    ask(gateway, "DELETE", f"/pacer/keys/{last['id']}", None, presenting(manager))
    assert status_with(gateway, issue(gateway, tenant="t")) == 200


def test_a_plan_reaches_all_of_a_tenants_keys(gateway, config):
    stored = issue(gateway, tenant="acme")

    def statuses():
        ways = presenting(stored), bearer("acme-file"), ROOT_KEY | {"x-pacer-tenant": "acme"}
        return [gateway.call(headers=headers, model="chat").status for headers in ways]

    assert set_tenant(gateway, "acme", tier="tiny")["limits"]["requests_per_minute"] == 1
    assert statuses() == [200, 429, 429]
    plan = set_tenant(gateway, "acme", requests_per_minute="unlimited")
    assert (plan["tier"], plan["limits"]["requests_per_minute"]) == ("tiny", None)
    assert statuses() == [200] * 3
    set_tenant(gateway, "acme", tier="pro", limits={"usd_per_day": 0.000001})  # spent already
    assert statuses() == [429] * 3
    set_tenant(gateway, "acme", usd_per_day=None, per_user={"requests_per_minute": 1})
    ann = {"x-pacer-user": "ann"}
    assert [status_with(gateway, stored, headers=h) for h in (ann, ann, None)] == [200, 429, 200]

    set_tenant(gateway, "acme", suspended=True)
    plan = set_tenant(gateway, "acme", per_user=None, requests_per_minute=None)
    assert plan["settings"] == {"tier": "pro", "suspended": True}
    gateway.restart()
    assert statuses() == [403] * 3 and status_with(gateway, issue(gateway, tenant="b")) == 200
    relayed = ROOT_KEY | {"x-pacer-tenant": "acme"}
    assert "suspended" in refusal(gateway, "GET", "/v1/vector_stores", None, relayed, 403)
    set_tenant(gateway, "acme", suspended=False)
    call = gateway.call(headers=presenting(stored), model="chat")
    assert (call.status, gateway.trace(call)["tier"]) == (200, "pro")

    # Without its tier it would have "default", which has no limits.
    lacking = config | {"tiers": {"tiny": TIERS["tiny"]}}
    gateway.reload(lacking)
    gateway.wait_for_log('lacks the tier "pro", which stored tenants such as "acme"')
    assert ask(gateway, "GET", "/pacer/tenants/acme")["limits"]["requests_per_minute"] == 1000
    gateway.restart().wait_for_log("some tenants are suspended")
    assert statuses() == [403] * 3 and ask(gateway, "GET", "/pacer/tenants/acme")["suspended"]
    gateway.reload(lacking)
    gateway.wait_for_log("reloaded")
    set_tenant(gateway, "acme", tier=None)
    assert statuses() == [200] * 3


def test_nothing_that_a_key_began_outlasts_it(start_gateway, start_upstream):
    config = managed_config(start_upstream(echo))
    config["workflows"]["chat"]["approval"] = {}  # so that its jobs do not end
    gateway = start_gateway(config)
    issued = issue(gateway, tenant="acme")
    headers = presenting(issued) | CHAT
    job = submit(gateway, items(1), headers)
    run = ask(gateway, "POST", "/pacer/runs/r", by=headers)
    ways = [(job.events_url, None), (run["events_url"], None)]
    ways += [(f"{job.path}/events", headers), ("/pacer/runs/r/events", headers)]

    def ends_with(change, status):
        with contextlib.ExitStack() as stack:
            idle, *listening = (stack.enter_context(gateway.connect()) for _ in range(5))
            assert idle.request("GET", "/v1/models", None, headers).status == 200
            streams = [
                connection.send("GET", path, None, by).response()
                for connection, (path, by) in zip(listening, ways, strict=True)
            ]
            assert [stream.status for stream in streams] == [200] * 4
            change()
            assert all(stream.read().cut for stream in streams)
            assert idle.request("GET", "/v1/models", None, headers).status == status
        assert [gateway.request("GET", path, None, by).status for path, by in ways] == [status] * 4

    ends_with(lambda: set_tenant(gateway, "acme", suspended=True), 403)
    set_tenant(gateway, "acme", suspended=False)
    ends_with(lambda: ask(gateway, "DELETE", f"/pacer/keys/{issued['id']}"), 401)
    assert gateway.request("GET", job.events_url.rpartition(".")[0]).status == 401


def test_a_replay_goes_by_a_stored_tenants_own_limits(start_gateway, upstream, kept_in):
    gateway = start_gateway(managed_config(upstream, tiers=TIERS, **kept_in))
    set_tenant(gateway, "acme", tier="tiny", requests_per_minute=12)
    issued = issue(gateway, tenant="acme")
    assert {status_with(gateway, issued) for _ in range(12)} == {200}
    gateway.traces(12)
    source = ("-c", gateway.config_file) if kept_in else ("--data-dir", gateway.data_dir)
    done = run_pacer("whatif", *source, "--format", "json")
    assert done.returncode == 0, done.stderr
    [row] = json.loads(done.stdout)["workflows"]
    assert (row["self_check"]["calls"], row["self_check"]["refused"]) == (12, 0)


def test_jobs_follow_their_key_and_their_tenant(start_gateway, start_upstream):
    sent, stages = [], []

    def script(request):
        sent.append(request)
        while stages:
            stages.pop()()
        return echo(request)

    gateway = start_gateway(managed_config(start_upstream(script)))
    issued = issue(gateway, tenant="acme")
    path = f"/pacer/keys/{issued['id']}"
    issue(gateway, tenant="acme")  # of the same name

    def start(while_its_first_item_runs):
        sent.clear()
        stages.append(while_its_first_item_runs)
        job = submit(gateway, items(3), presenting(issued) | CHAT, parallel=1)
        job.headers = ROOT_KEY
        return job

    job = start(lambda: set_tenant(gateway, "acme", suspended=True))
    assert job.until(lambda shown: shown["waiting_on"], "its wait")["done"] == len(sent) == 1
    issued = ask(gateway, "POST", f"{path}/rotate", {"overlap": "0s"})
    set_tenant(gateway, "acme", suspended=False)
    job.assert_answered(3)

    job = start(lambda: ask(gateway, "DELETE", path))
    assert job.reaches("paused")["done"] == len(sent) == 1
    assert job.request("POST", "/resume").status == 200
    job.assert_answered(3)


def test_losing_its_keys_never_opens_a_gateway(start_gateway, upstream):
    config = managed_config(upstream)
    keyless = {name: value for name, value in config.items() if name != "keys"}
    gateway = start_gateway(keyless)

    def assert_closed():
        assert gateway.call().status == gateway.request("GET", "/metrics").status == 401
        assert gateway.request("GET", "/healthz").json == {"status": "ok"}

    assert gateway.call().status == 200
    assert "manage: true" in refusal(gateway, "POST", "/pacer/keys", {"name": "n"}, None, 403)
    gateway.reload(config)
    gateway.wait_for_log("reloaded")
    gateway.write_config(keyless)
    gateway.restart().wait_for_log("has had some")
    assert_closed()

    gateway.write_config(config)
    last = issue(gateway.restart(), manage=True)
    gateway.reload(keyless)
    gateway.wait_for_log("reloaded")
    assert_closed()
    assert gateway.call(headers=ROOT_KEY).status == 401 and status_with(gateway, last) == 200

    forwarding = keyless | {"upstreams": {"u": {"url": upstream.url, "forward_auth": True}}}
    gateway.write_config(forwarding)
    assert status_with(gateway.restart(), last) == 401
    gateway.write_config(keyless)
    ask(gateway.restart(), "DELETE", f"/pacer/keys/{last['id']}", by=presenting(last))
    assert_closed()
    for lost in ("had-keys", "keys.db*"):
        gateway.stop()
        for file in gateway.data_dir.glob(lost):
            file.unlink()
        gateway.restart()
        assert_closed()


def test_the_commands(shared):
    env = {"PACER_URL": shared.url, "PACER_KEY": ROOT_KEY["authorization"].split()[1]}

    def run(*arguments, status=0):
        done = run_pacer(*arguments, env=env)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    def read(*arguments):
        return [json.loads(line) for line in run(*arguments, "--format", "json").splitlines()]

    name = "a b/\u202ec"
    made = run("keys", "create", "k", "--tenant", name, "--workflow", "chat", "--expires", "9d")
    assert status_with(shared, {"key": made.strip()}) == 200
    [listed] = read("keys", "list", "--tenant", name)
    assert (listed["tenant"], listed["workflows"]) == (name, ["chat"]) and listed["expires"]
    table = run("keys", "list")
    assert listed["id"] in table and "\u202e" not in table
    [rotated] = read("keys", "rotate", listed["id"], "--overlap", "0s", "--expires", "never")
    assert rotated["expires"] is None and status_with(shared, {"key": made.strip()}) == 401

    limits = "usd_per_day=2.5", "per_user.max_concurrency=3", "requests_per_minute=unlimited"
    assert "usd_per_day=2.5" in run("tenants", "set", name, "--tier", "pro", *limits)
    run("tenants", "suspend", name)
    assert read("tenants", "set", name, "usd_per_day=")[0]["settings"] == {
        "tier": "pro",
        "per_user": {"max_concurrency": 3},
        "requests_per_minute": "unlimited",
        "suspended": True,
    }
    run("tenants", "resume", name)
    assert status_with(shared, rotated) == 200
    assert "revoked" in run("keys", "revoke", listed["id"])
    actions = [entry["action"] for entry in read("tenants", "audit", name, "--limit", "2")]
    assert actions == ["key.revoke", "tenant.set"]
    assert "no such key" in run("keys", "show", "key_0", status=1)
    assert "does not go with" in run("keys", "revoke", "x", "--tenant", "t", status=2)
