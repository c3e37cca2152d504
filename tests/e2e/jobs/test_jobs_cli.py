"""The command `pacer jobs`."""

import csv
import json
import os
import pty
import subprocess
import threading

import pytest
from harness.dialects import TOOL, answer
from harness.failover import after
from harness.gateway import PACER, one_model, run_pacer
from harness.jobs import ask, echo, items, key, submit, text_of
from harness.upstream import hang, until
from harness.wire import PATIENCE

LINES = [json.dumps(item | {"method": "POST"}) for item in items(3)]


def jobs(gateway, *arguments, status=0):
    done = run_pacer("jobs", *arguments, "--url", gateway.url + "/v1")
    assert done.returncode == status, done.stderr
    return done


def test_submit_reads_files_as_people_save_them(serve, upstream, tmp_path):
    upstream.play(echo)
    gateway, file = serve(), tmp_path / "requests"
    for content in [
        "\n".join(LINES).encode(),
        ("\r\n\r\n".join(LINES) + "\r\n \r\n").encode("utf-8-sig"),
        "\r\n".join(LINES).encode("utf-16"),
        b"".join((line + "\n").encode("utf-8-sig") for line in LINES),
        json.dumps(items(3), indent=2).encode(),
        json.dumps({"parallel": 7, "requests": items(3)}, indent=2).encode(),
    ]:
        file.write_bytes(content)
        done = jobs(gateway, "submit", file, "--parallel", 2, "--watch", "--format", "json")
        job = json.loads(done.stdout)
        assert (job["state"], job["done"], job["parallel"]) == ("succeeded", 3, 2)
    results = map(json.loads, jobs(gateway, "results", job["id"]).stdout.splitlines())
    assert [(r["custom_id"], text_of(r)) for r in results] == [
        (f"c{n}", f"answer-{n}") for n in range(3)
    ]

    for content, named in [
        (f"{LINES[0]}\n\n{LINES[1][:-1]}\n".encode(), ":3: this is not valid JSON"),
        (b'[\n{"messages": []},\n{messages}\n]', ":3: this is not valid JSON"),
        (f'{LINES[0]}\n\n{{"url": "/v2", "body": {{}}}}'.encode(), ':3: "url" must be'),
        ('{"messages": "caf\xe9"}'.encode("latin-1"), ":1: this is not UTF-8"),
        (b"\n \n", "has no requests"),
    ]:
        file.write_bytes(content)
        assert named in jobs(gateway, "submit", file, status=1).stderr
    assert len(json.loads(jobs(gateway, "list", "--format", "json").stdout)["jobs"]) == 6


def test_an_approver_sees_the_arguments_as_text_and_decides(serve, upstream, monkeypatch):
    upstream.play(lambda r: answer("chat", ['{"to": "\x1b[2Jme"}'], tool=True).script(r))
    keys = [key("app"), key("desk", approver=True)]
    gateway = serve({"approval": {"tools": [TOOL]}}, keys=keys)
    assert "PACER_KEY" in jobs(gateway, "list", status=1).stderr
    monkeypatch.setenv("PACER_KEY", keys[0]["key"])
    command = [PACER, "jobs", "submit", "-", "--url", gateway.url, "--tenant", "=acme"]
    first, second = (
        subprocess.check_output(command, input=LINES[0], text=True).strip() for _ in range(2)
    )
    monkeypatch.setenv("PACER_KEY", keys[1]["key"])
    for each in (first, second):
        path, headers = f"/pacer/jobs/{each}/events", {"x-api-key": keys[1]["key"]}
        gateway.connect().send("GET", path, None, headers).response().read_until(b"awaiting")
    table = jobs(gateway, "list", "--state", "awaiting_approval").stdout.splitlines()
    assert [line.split()[0] for line in table] == ["job", second, first]
    rows = list(csv.DictReader(jobs(gateway, "list", "--format", "csv").stdout.splitlines()))
    assert [row["tenant"] for row in rows] == ["'=acme"] * 2
    shown = jobs(gateway, "show", first).stdout
    assert f"calls {TOOL} with" in shown and "[2Jme" in shown and "\x1b" not in shown
    assert "answers {" in shown
    assert json.loads(jobs(gateway, "results", first, "--withheld").stdout)["tool_calls"]
    assert "not ended" in jobs(gateway, "results", first).stderr
    approved = jobs(gateway, "approve", first, "--reason", 'a "fair" sum', "--user", "u7").stdout
    assert "approved by desk for u7" in approved and 'a "fair" sum' in approved
    jobs(gateway, "reject", second)
    assert "1 approval_rejected" in jobs(gateway, "watch", second, status=1).stdout
    assert "its state is rejected" in jobs(gateway, "approve", second, status=1).stderr


def test_watch_draws_a_bar_and_outlasts_a_restart(start_gateway, upstream):
    gate = threading.Event()
    upstream.play(echo, after(until(gate), echo))
    gateway = start_gateway(one_model(upstream))
    gateway.write_config(one_model(upstream, listen=f"127.0.0.1:{gateway.port}"))
    job = submit(gateway, items(2), parallel=1)
    ours, theirs = pty.openpty()
    command = [PACER, "jobs", "watch", job.id, "-c", gateway.config_file]
    with open(ours, "rb", 0) as terminal:
        watcher = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, text=True)
        os.close(theirs)
        drawn = b""
        while b"\r[##########..........] 1/2, about " not in drawn:
            drawn += terminal.read(1)
        gateway._command += ["--listen", f"127.0.0.1:{gateway.port}"]
        gateway.restart(kill=True)
        gate.set()
        assert "2 succeeded, 0 failed" in watcher.communicate(timeout=PATIENCE)[0]
    assert watcher.returncode == 0

    upstream.play([hang])
    stuck = submit(gateway, [ask(0)])
    assert "1 not run" in jobs(gateway, "cancel", stuck.id).stdout
    assert "no such job" in jobs(gateway, "watch", "../x y", status=1).stderr
    gateway.stop()
    assert "Is it running?" in jobs(gateway, "show", job.id, status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["aprove", "x"], 'did you mean "approve"'),
        (["show"], "one job's ID"),
        (["list", "--watch"], "does not go with"),
    ],
)
def test_bad_usage_is_explained(arguments, named):
    done = run_pacer("jobs", *arguments)
    assert done.returncode == 2 and named in done.stderr
