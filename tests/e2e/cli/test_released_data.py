"""What releases stored must open, whole, in every later one.

Each archive in released/ holds a data directory, with what that release read from it, and a
"-postgres" one also a dump of its tables. Never change one. To add both, run this file with
PACER_RELEASE set to the version, and pg_dump on PATH.
"""

import json
import os
import re
import subprocess
import tarfile
import time
from datetime import date
from pathlib import Path

import pytest
from harness.gateway import Gateway, run_pacer
from harness.jobs import echo, items
from harness.upstream import whole
from harness.wire import wait_for

RELEASED = Path(__file__).parents[1] / "released"
FOREVER = dict.fromkeys(["traces", "rollups", "jobs"], "36500d")
TENANT = {"x-pacer-tenant": "회사"}


def config_for(upstream, postgres):
    return ({"cluster": {"postgres": postgres.url}} if postgres else {}) | {
        "upstreams": {"u": {"url": upstream.url}},
        "models": {"m": {"price": {"input": 2, "output": 8}}},
        "tiers": {"default": {"usd_per_month": 1000}},
        "workflows": {"답변": {"models": ["m"], "max_ttft_ms": 60000, "run": {"target_ms": 60000}}},
        "alerts": [{"name": "any", "metric": "calls", "above": 0, "min_calls": 0, "window": "2s"}],
        "retention": FOREVER,
    }


def read_files(gateway, until):
    data_dir = gateway.data_dir
    period = ["--from", "2020-01-01", "--to", until, "--format", "json", *gateway.source]

    def read(*arguments):
        done = run_pacer(*arguments, *period)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    def report(*arguments):
        return json.loads(run_pacer("report", *arguments, *period).stdout)["rows"]

    bill = run_pacer("usage", "--by", "day,tenant", *period[:2], *period[4:])
    spent = {
        f"{(date.fromisoformat(row['day']) - date(1970, 1, 1)).days} {row['tenant']}": round(
            row["cost_usd"] * 1e9
        )
        for row in json.loads(bill.stdout)["rows"]
    }
    return {
        "traces": read("trace", "--last", 1000),
        "run": read("trace", "r1"),
        "calls": report("--by", "workflow,status"),
        "tenants": report("--by", "tenant"),
        "runs": report("--view", "feature"),
        "spend": spent,
        "secret": (data_dir / "secret").read_bytes().hex(),
    }


def read_job(gateway, name, what=""):
    body = gateway.request("GET", f"/pacer/jobs/{name}{what}", headers=TENANT).body
    lines = [json.loads(line) for line in body.splitlines()]
    return [{key: line[key] for key in line if key != "events_url"} for line in lines]


def holds(now, then):
    """A later release may add members."""
    if isinstance(then, dict):
        return isinstance(now, dict) and all(
            key in now and holds(now[key], then[key]) for key in then
        )
    if isinstance(then, list):
        return isinstance(now, list) and len(now) == len(then) and all(map(holds, now, then))
    return now == (pytest.approx(then) if isinstance(then, float) else then)


def submit(gateway, count):
    batch = {"workflow": "답변", "requests": items(count)}
    return gateway.request("POST", "/pacer/jobs", batch, TENANT).json["id"]


def wait_for_job(gateway, name):
    wait_for(lambda: read_job(gateway, name)[0]["state"] == "succeeded", "the job", every=0.2)


def dump(postgres):
    """Plain statements, without the commands that only psql knows."""
    flags = ["--schema=pacer", "--inserts", "--no-owner", "--no-privileges"]
    text = subprocess.check_output(["pg_dump", *flags, postgres.url], text=True)
    return re.sub(r"(?m)^\\(un)?restrict .*\n", "", text)


def write_release(name, upstream, start_upstream, tmp_path, postgres=None):
    gateway = Gateway(tmp_path, config_for(upstream, postgres)).wait_until_listening()
    in_run = TENANT | {"x-pacer-run": "r1", "x-pacer-workflow": "답변"}
    for route in ("chat", "messages", "responses"):
        gateway.call(route, headers=in_run, stream=True)
    gateway.call("embeddings", headers=TENANT, model="m")
    gateway.call(body=b"{", headers=TENANT)
    gateway.request("POST", "/pacer/runs/r1/spans", {"kind": "tool", "duration_ms": 5}, in_run)
    gateway.request("POST", "/pacer/runs/r1/finish", {"success": True}, in_run)
    gateway.request("POST", "/pacer/feedback", {"run": "r1", "correct": True}, TENANT)
    feature = ("report", "--view", "feature", "--format", "json", *gateway.source)
    wait_for(lambda: json.loads(run_pacer(*feature).stdout)["rows"], "the run", every=0.5)
    gateway.write_config(config_for(start_upstream(echo), postgres))
    ended = submit(gateway.restart(), 3)
    wait_for_job(gateway, ended)
    read = {
        "ended": ended,
        "job": read_job(gateway, ended),
        "results": read_job(gateway, ended, "/results"),
    }
    down = start_upstream(whole({}, 503))
    gateway.write_config(config_for(down, postgres))
    read["unfinished"] = submit(gateway.restart(), 2)
    gateway.finish()
    time.sleep(1)
    read["until"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    read["files"] = read_files(gateway, read["until"])
    (tmp_path / "read.json").write_text(json.dumps(read))
    with tarfile.open(RELEASED / f"{name}.tar.gz", "x:gz") as archive:
        if postgres:
            (tmp_path / "tables.sql").write_text(dump(postgres))
            archive.add(tmp_path / "tables.sql", "tables.sql")
        for member in ("data", "read.json"):
            archive.add(tmp_path / member, member)


if version := os.environ.get("PACER_RELEASE"):

    def test_write(upstream, start_upstream, tmp_path):
        write_release(version, upstream, start_upstream, tmp_path)

    def test_write_postgres(upstream, start_upstream, tmp_path, postgres):
        write_release(f"{version}-postgres", upstream, start_upstream, tmp_path, postgres)


def unpack(archive, folder):
    with tarfile.open(archive) as opened:
        opened.extractall(folder)
    return json.loads((folder / "read.json").read_text())


def test_there_is_a_release_to_open():
    assert list(RELEASED.glob("*[0-9].tar.gz")) and list(RELEASED.glob("*-postgres.tar.gz"))


@pytest.mark.parametrize("archive", sorted(RELEASED.glob("*.tar.gz")), ids=lambda path: path.name)
def test_it_opens_whole_and_its_job_goes_on(archive, start_upstream, cleanup, tmp_path, request):
    then, tables, postgres = unpack(archive, tmp_path), tmp_path / "tables.sql", None
    if tables.exists():
        postgres = request.getfixturevalue("postgres")
        postgres.query(tables.read_text())
    gateway = Gateway(tmp_path, config_for(start_upstream(echo), postgres))
    cleanup.callback(gateway.finish)
    wait_for_job(gateway.wait_until_listening(), then["unfinished"])
    assert len(read_job(gateway, then["unfinished"], "/results")) == 2
    assert holds(read_job(gateway, then["ended"]), then["job"])
    assert holds(read_job(gateway, then["ended"], "/results"), then["results"])
    gateway.stop()
    now = read_files(gateway, then["until"])
    spent = then["files"].pop("spend")  # the job adds to it, if the release is today's
    assert spent and all(now["spend"][account] >= nanos for account, nanos in spent.items())
    for name, value in then["files"].items():
        assert value and holds(now[name], value), name
