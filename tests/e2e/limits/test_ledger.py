"""The ledger, and the bills that come from it."""

import contextlib
import csv
import random
import shutil
import sqlite3
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime

import pytest
from harness.checks import assert_error, assert_has
from harness.dialects import answer, healthy, usage_of
from harness.gateway import Gateway, one_model, run_pacer
from harness.ledger import await_total, bill, rows
from harness.steering import needs_program
from harness.upstream import hang, whole
from harness.wire import wait_for
from test_quotas import PRICE, away_from_midnight, use, who  # noqa: F401
from test_released_data import RELEASED, config_for, unpack

DAY = 86400
PRICED = {"price": {"input": 2, "cached_input": 1, "output": 8}}


def test_each_attempt_counts_under_its_own_model(start_gateway, start_upstream):
    slow, wrong = start_upstream([hang]), start_upstream()
    right = start_upstream(answer("chat", ['{"canary": 1}'], usage_of("chat", 100, 20, 40)).script)
    silent = start_upstream(answer("chat", usage=None).script)
    servers = {"slow": slow, "wrong": wrong, "right": right, "silent": silent, "gratis": wrong}
    config = {
        "upstreams": {name: {"url": server.url} for name, server in servers.items()},
        "models": {name: {"upstream": name} | PRICED for name in servers},
        "workflows": {
            "hedged": {"models": ["slow", "right"], "backup_after_ms": 200},
            "checked": {"models": ["wrong", "right"], "accept": {"json": True}, "max_retries": 0},
        },
        "keys": [{"name": "app", "key": "k" * 32}],
    }
    del config["models"]["gratis"]["price"]
    gateway = start_gateway(config)
    tenant = '=a,"b"'
    headers = who(tenant, "ann") | {"x-api-key": "k" * 32}
    for name in ("hedged", "checked", "silent", "gratis"):
        assert gateway.call(model=name, headers=headers).status == 200
    assert gateway.call(model="hedged").status == 401
    gateway.stop()
    found = rows(gateway.source, "workflow,model")
    exact = {"calls": 1, "input_tokens": 100, "cached_tokens": 40, "output_tokens": 20}
    for workflow in ("hedged", "checked"):
        assert_has(found[workflow, "right"], **exact, cost_usd=0.00032, estimated_attempts=0)
    assert_has(found["checked", "wrong"], calls=0, attempts=1, cost_usd=0.000078)
    for key in (("hedged", "slow"), ("default", "silent")):
        assert found[key]["estimated_cost_usd"] == found[key]["cost_usd"] > 0
    assert_has(found["default", "gratis"], cost_usd=0, unpriced_attempts=1, output_tokens=7)
    [total] = bill(gateway.source, "tenant,user,key")["rows"]
    assert_has(total, tenant=tenant, user="ann", key="app", calls=4, attempts=6, incomplete=False)
    traced = sum(a["cost_usd"] or 0 for trace in gateway.traces() for a in trace["attempts"])
    assert total["cost_usd"] == pytest.approx(traced)

    [line] = csv.DictReader(run_pacer("usage", "--format", "csv", *gateway.source).stdout.split())
    assert line["tenant"] == f"'{tenant}" and float(line["cost_usd"]) == total["cost_usd"]
    assert tenant in run_pacer("usage", *gateway.source).stdout
    for wrong_flags in (("--by", "colour"), ("--by", "day,day"), ("--from", "2026-03-01T09:00")):
        done = run_pacer("usage", *wrong_flags, *gateway.source)
        assert done.returncode == 2 and wrong_flags[0] in done.stderr


def test_spend_counts_under_no_limit_and_toward_one_that_is_added(start_gateway, upstream):
    config = one_model(upstream, model=PRICE)
    gateway = start_gateway(config, "--workers", "2")
    for caller in (who("a", "ann"), who("a"), who("b", "bo")):
        assert gateway.call(headers=caller).status == 200
    assert_has(use(gateway, "?tenant=a"), usd_today=2, usd_this_month=2)
    tier = {"usd_per_day": 2, "per_user": {"usd_per_month": 1}}
    gateway.reload(config | {"tiers": {"default": tier}})
    gateway.wait_for_log("reloaded")
    for _ in ("reloaded", "restarted"):
        assert_error(gateway.call(headers=who("a")), 429, "spend_limit_reached", "usd_per_day")
        assert_error(gateway.call(headers=who("b", "bo")), 429, "spend_limit_reached", "per_user")
        gateway.restart()


def test_a_flood_of_names_is_folded_and_hides_no_spend_from_a_limit(start_gateway, upstream):
    config = one_model(upstream, model=PRICE, limits={"accounts": 5}, tenants={"late": {}})
    gateway = start_gateway(config | {"tiers": {"default": {}, "capped": {"usd_per_day": 1}}})
    for tenant in [*range(40), "late"]:
        assert gateway.call(headers=who(str(tenant), f"user-{tenant}")).status == 200
    assert use(gateway)["tenants_tracked"] == 5
    refused = gateway.call(headers=who("late") | {"x-pacer-tier": "capped"})
    assert_error(refused, 429, "spend_limit_reached")
    found = rows(gateway.source)
    assert len(found) == 12 and found["(other)"]["cost_usd"] == 30 and found["late"]["calls"] == 1


def test_a_kill_keeps_what_was_booked_and_loses_open_calls(serve, upstream):
    gateway = serve(model=PRICE)
    upstream.play([hang], healthy)
    gateway.send()
    upstream.request()
    assert [gateway.call().status for _ in range(5)] == [200] * 5
    await_total(gateway.source, "calls", 5)
    gateway.restart(kill=True)
    assert_has(rows(gateway.source)["default"], calls=5, cost_usd=5)
    assert use(gateway, "?tenant=default")["usd_today"] == 5


class Provider:
    """Keeps its own count, by month and tenant, of what it reported."""

    def __init__(self):
        self.random, self.month = random.Random(15), None
        self.counts, self.silent = defaultdict(Counter), Counter()

    def __call__(self, request):
        given, made = self.random.randrange(1, 9000), self.random.randrange(3, 900)
        fate, key = self.random.random(), (self.month, request.json["user"])
        if fate < 0.1:
            return whole({}, 500)
        if fate < 0.2:
            self.silent[key] += 1
            return answer("chat", usage=None).script(request)
        self.counts[key].update(
            input_tokens=given, output_tokens=made, nanos=2000 * given + 8000 * made
        )
        return answer("chat", usage=usage_of("chat", given, made)).script(request)


@needs_program
def test_three_months_and_a_migration_give_the_providers_own_bill(
    start_steered, upstream, postgres
):
    provider = Provider()
    upstream.play(provider)
    config = one_model(upstream, {"max_retries": 0}, model=PRICED)
    gateway = start_steered(config | {"tiers": {"default": {"usd_per_month": 100}}})
    for day in range(92):
        gateway.steering.uptime_shift_s = day * DAY
        provider.month = datetime.fromtimestamp(time.time() + day * DAY, UTC).strftime("%Y-%m")
        for tenant in "ab":
            gateway.call(headers=who(tenant), user=tenant, stream=day % 2 == 0)
        if day == 45:
            gateway.stop()
            gateway.write_config(config | {"cluster": {"postgres": postgres.url}})
            done = run_pacer("migrate", "-c", gateway.config_file, "--data-dir", gateway.data_dir)
            assert done.returncode == 0, done.stderr
            shutil.rmtree(gateway.data_dir)
            gateway.restart()
    this_month = provider.counts[provider.month, "a"]["nanos"] / 1e9
    assert this_month <= use(gateway, "?tenant=a")["usd_this_month"] < this_month + 0.001
    gateway.stop()
    found, estimated = defaultdict(Counter), Counter()
    for (day, tenant), row in rows(gateway.source, "day,tenant").items():
        assert not row["incomplete"]
        estimated[day[:7], tenant] += row["estimated_attempts"]
        found[day[:7], tenant].update(
            input_tokens=row["input_tokens"] - row["estimated_input_tokens"],
            output_tokens=row["output_tokens"] - row["estimated_output_tokens"],
            nanos=round((row["cost_usd"] - row["estimated_cost_usd"]) * 1e9),
        )
    assert {key: count for key, count in found.items() if +count} == {
        key: count for key, count in provider.counts.items() if count
    }
    assert len(found) >= 6 and estimated == provider.silent and provider.silent


@needs_program
def test_days_go_after_400_and_are_then_marked(start_steered, upstream):
    gateway = start_steered(one_model(upstream, model=PRICE))
    for count, day in enumerate((0, 400), 1):
        gateway.steering.uptime_shift_s = day * DAY
        gateway.call()
        await_total(gateway.source, "calls", count)
    [first, _] = rows(gateway.source, "day")
    gateway.steering.uptime_shift_s = 401 * DAY
    gateway.call()
    gateway.stop()
    assert first not in rows(gateway.source, "day")
    assert bill(gateway.source)["incomplete_days"] == [first]


@needs_program
def test_a_report_by_tenant_is_whole_after_its_traces_or_else_fails(start_steered, upstream):
    gateway = start_steered(one_model(upstream, model=PRICE))
    first = gateway.call(headers=who("a", "ann"))
    gateway.trace(first)
    gateway.steering.uptime_shift_s = 20 * DAY
    gateway.call(headers=who("a"))
    wait_for(lambda: not gateway._read_traces(first.id), "the trace to expire", every=0.2)
    gateway.stop()
    whole_month = run_pacer(
        "report", "--by", "tenant", "--since", "30d", "--format", "csv", *gateway.source
    )
    [line] = csv.DictReader(whole_month.stdout.splitlines())
    assert (line["tenant"], line["calls"], line["cost_usd"]) == ("a", "2", "2")
    partial = run_pacer("report", "--by", "user", "--since", "30d", *gateway.source)
    assert (partial.returncode, partial.stdout) == (1, "") and "pacer usage" in partial.stderr


def test_new_nodes_with_empty_directories_know_what_was_spent(
    start_gateway, upstream, postgres, valkey
):
    cluster = valkey.cluster | {"postgres": postgres.url}
    config = one_model(
        upstream, model=PRICE, tiers={"default": {"usd_per_day": 3}}, cluster=cluster
    )
    for node in [start_gateway(config) for _ in range(2)]:
        assert node.call().status == 200
        node.stop()
    valkey.restart()
    nodes = [start_gateway(config) for _ in range(2)]
    assert [node.call().status for node in nodes] == [200, 429]
    await_total(nodes[0].source, "cost_usd", 3)


def test_the_ledger_waits_on_disk_for_postgres(start_gateway, upstream, postgres):
    gateway = start_gateway(one_model(upstream, model=PRICE, cluster={"postgres": postgres.url}))
    gateway.call()
    await_total(gateway.source, "calls", 1)
    postgres.server.stop()
    gateway.call()
    await_total(["--data-dir", gateway.data_dir], "calls", 2)
    gateway.restart(kill=True).call()
    postgres.server.start()
    await_total(gateway.source, "calls", 3)


def test_postgres_alone_lets_one_node_enforce_limits(
    start_gateway, upstream, postgres, cleanup, tmp_path
):
    free = one_model(upstream, model=PRICE, cluster={"postgres": postgres.url})
    limited = free | {"tiers": {"default": {"usd_per_day": 2}}}
    first = start_gateway(limited)
    assert first.call().status == 200
    refused = Gateway(tmp_path, limited)
    cleanup.callback(refused.process.kill)
    assert refused.process.wait(30) == 1 and "cluster.redis" in refused.log
    second = start_gateway(free)
    second.reload(limited)
    wait_for(lambda: second.call(headers=who("probe")).status == 503, "the refusal", every=0.1)
    assert_error(second.call(), 503, "overloaded", "cluster.redis")
    first.stop()
    wait_for(lambda: second.call().status == 200, "its turn", every=0.1)
    assert_error(second.call(), 429, "spend_limit_reached")


def add_old_spend(data_dir, *added):
    with contextlib.closing(sqlite3.connect(data_dir / "spend.db")) as db, db:
        db.executemany("INSERT INTO spend VALUES (?, ?, ?, ?, 1)", added)


@pytest.mark.parametrize("way", ["0.1.0", "0.1.0-postgres", "migrated"])
def test_an_upgrade_counts_old_spend_and_traces_once(way, upstream, cleanup, tmp_path, postgres):
    then = unpack(RELEASED / f"{way.replace('migrated', '0.1.0')}.tar.gz", tmp_path)["files"]
    if way == "0.1.0-postgres":
        postgres.query((tmp_path / "tables.sql").read_text())
    [day] = {int(account.split()[0]) for account in then["spend"]}
    add_old_spend(
        tmp_path / "data", (day - 20, "gone", "", 5 * 10**9), (day - 20, "gone", "u", 10**9)
    )
    upstream.play(whole({}, 503))
    gateway = Gateway(tmp_path, config_for(upstream, None if way == "0.1.0" else postgres))
    cleanup.callback(gateway.finish)
    gateway.wait_until_listening().restart().stop()
    for _ in range(2 if way == "migrated" else 0):
        done = run_pacer("migrate", "-c", gateway.config_file, "--data-dir", gateway.data_dir)
        assert done.returncode == 0, done.stderr
    found = rows(gateway.source, "tenant,user")
    assert_has(found["gone", None], cost_usd=4, calls=0)
    assert_has(found["gone", "u"], cost_usd=1)
    traces = [trace for trace in then["traces"] if trace["tenant"] == "회사"]
    assert found["회사", None]["cost_usd"] == pytest.approx(then["spend"][f"{day} 회사"] / 1e9)
    assert found["회사", None]["output_tokens"] == sum(t["output_tokens"] or 0 for t in traces) > 0
    marked = datetime.fromtimestamp((day - 20) * DAY, UTC).strftime("%Y-%m-%d")
    assert bill(gateway.source)["incomplete_days"] == [marked]
    assert [key for key, row in rows(gateway.source, "day").items() if row["incomplete"]] == [
        marked
    ]
