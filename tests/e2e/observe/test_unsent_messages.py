"""Webhook messages that were left unsent are delivered after a restart or an upgrade.

Each archive in released/unsent/ holds what a release stored while its webhook was down. Never
change one. To add a pair, run this file with PACER_RELEASE set to the version, and pg_dump on PATH.
"""

import json
import os
import re
import sqlite3
import subprocess
import tarfile
import time
from contextlib import closing
from pathlib import Path

import pytest
from harness.gateway import Gateway, one_model
from harness.jobs import echo, items
from harness.upstream import hang, whole
from harness.wire import wait_for

ARCHIVES = Path(__file__).parents[1] / "released" / "unsent"
SECRET = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3"
QUIET = {"metric": "timeout_rate", "above": "50%", "name": "never"}
ID_TIME_SHIFT = 10  # an alert's message is numbered by its time in microseconds, shifted by this


def config_for(upstream, hook, postgres, alerts):
    webhooks = {name: {"url": f"{hook.url}/{name}", "secret": SECRET} for name in ("ops", "jobs")}
    config = one_model(upstream, {"job": {"notify": "jobs"}}, alerts=alerts, webhooks=webhooks)
    config["retention"] = {"jobs": "36500d"}
    return config | ({"cluster": {"postgres": postgres.url}} if postgres else {})


def query(folder, postgres, file, sql):
    if postgres:
        return postgres.query(sql)
    with closing(sqlite3.connect(folder / "data" / file)) as db, db:
        return db.execute(sql).fetchall()


def sent_to(hook, name):
    return [each for each in hook.requests if each.target.endswith(name)]


def write_archive(name, start_upstream, folder, postgres=None):
    hook = start_upstream(whole(b"", 503))
    idle = {"metric": "calls", "below": 1, "min_calls": 0, "window": "2s", "notify": "ops"}
    alerts = [idle | {"name": each} for each in "ab"]
    gateway = Gateway(folder, config_for(start_upstream(echo), hook, postgres, alerts))
    gateway.wait_until_listening().wait_for_log('"b" is firing')
    job = gateway.request("POST", "/pacer/jobs", {"requests": items(1)})
    assert job.status == 202
    gateway.wait_for_log('"b" is resolved')
    wait_for(lambda: sent_to(hook, "jobs"), "a try at the job's message")
    gateway.stop()
    news = re.findall(r'alert "(\w)" is (firing|resolved)', gateway.log)
    tried = {name: sent_to(hook, name)[0] for name in ("ops", "jobs")}
    then = {"news": news}
    then |= {key: [each.headers["webhook-id"], each.json] for key, each in tried.items()}
    (folder / "then.json").write_text(json.dumps(then))
    with tarfile.open(ARCHIVES / f"{name}.tar.gz", "x:gz") as archive:
        if postgres:
            flags = ["--schema=pacer", "--inserts", "--no-owner", "--no-privileges"]
            dump = subprocess.check_output(["pg_dump", *flags, postgres.url], text=True)
            (folder / "tables.sql").write_text(re.sub(r"(?m)^\\(un)?restrict .*\n", "", dump))
        for member in ["data", "then.json"] + ["tables.sql"] * bool(postgres):
            archive.add(folder / member, member)


if version := os.environ.get("PACER_RELEASE"):

    def test_write(start_upstream, tmp_path):
        write_archive(version, start_upstream, tmp_path)

    def test_write_postgres(start_upstream, tmp_path, postgres):
        write_archive(f"{version}-postgres", start_upstream, tmp_path, postgres)


def test_there_are_archives():
    assert list(ARCHIVES.glob("*[0-9].tar.gz")) and list(ARCHIVES.glob("*-postgres.tar.gz"))


@pytest.mark.parametrize("archive", sorted(ARCHIVES.glob("*.tar.gz")), ids=lambda path: path.name)
def test_each_is_delivered_once_and_in_order(archive, start_upstream, cleanup, tmp_path, request):
    with tarfile.open(archive) as opened:
        opened.extractall(tmp_path)
    then, postgres = json.loads((tmp_path / "then.json").read_text()), None
    if (tmp_path / "tables.sql").exists():
        postgres = request.getfixturevalue("postgres")
        postgres.query((tmp_path / "tables.sql").read_text())
    # An alert's message is given up after a day, so they are moved on by whole hours.
    first = int(then["ops"][0].removeprefix("alert_"), 16)
    hours = (time.time_ns() // 1000 - (first >> ID_TIME_SHIFT)) // 3_600_000_000
    moved = hours * 3_600_000_000 << ID_TIME_SHIFT
    query(tmp_path, postgres, "alerts.db", f"UPDATE alert_messages SET id = id + {moved}")

    hook = start_upstream(whole(b""))
    gateway = Gateway(tmp_path, config_for(start_upstream(echo), hook, postgres, [QUIET]))
    cleanup.callback(gateway.finish)
    gateway.wait_until_listening()
    hook.request(len(then["news"]))
    gateway.stop()

    alerts, [job] = sent_to(hook, "ops"), sent_to(hook, "jobs")
    news = [[each.json["data"]["name"], each.json["type"].split(".")[1]] for each in alerts]
    assert news == then["news"] and len(news) >= 4
    assert alerts[0].headers["webhook-id"] == f"alert_{first + moved:016x}"
    assert alerts[0].json == then["ops"][1]
    assert [job.headers["webhook-id"], job.json] == then["jobs"]
    for file, table in (("alerts.db", "alert_messages"), ("jobs.db", "job_notices")):
        assert not query(tmp_path, postgres, file, f"SELECT id FROM {table}")


def test_a_stop_leaves_a_jobs_message_for_the_next_start(start_gateway, start_upstream):
    hook = start_upstream([hang])
    gateway = start_gateway(config_for(start_upstream(echo), hook, None, []))
    assert gateway.request("POST", "/pacer/jobs", {"requests": items(1)}).status == 202
    cut_off = hook.request()
    hook.play(whole(b""))
    gateway.restart()
    assert hook.request(1).headers["webhook-id"] == cut_off.headers["webhook-id"]
    gateway.stop()
    assert len(hook.requests) == 2
