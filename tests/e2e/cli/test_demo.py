"""`pacer demo`: the gateway, simulated engines and their traffic in one process."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.client import Connection
from harness.failover import story
from harness.gateway import PACER, ROOT, SANITIZER_OUTPUT, check_trace, run_pacer
from harness.wire import PATIENCE, wait_for

ANY_PORT = ("--listen", "127.0.0.1:0")
WORKFLOWS = {"autocomplete", "rewrite", "support_answer", "ticket_summary", "search_index"}
WORKFLOWS |= {"order_agent", "bulk_report", "help_chat"}


def traces_in(data_dir):
    done = run_pacer("trace", "--last", 10000, "--format", "json", "--data-dir", data_dir)
    return [check_trace(json.loads(line)) for line in done.stdout.splitlines()]


class Demo:
    def __init__(self, folder, *arguments):
        self.temporary, self.log_file = folder / "temporary", folder / "log"
        self.temporary.mkdir()
        with self.log_file.open("wb") as log:
            self.process = subprocess.Popen(
                [PACER, "demo", *map(str, arguments)],
                env=os.environ | {"TMPDIR": str(self.temporary)},
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def printed(self, pattern):
        return wait_for(lambda: re.search(pattern, self.log_file.read_text()), pattern)[1]

    @property
    def port(self):
        return int(self.printed(r"curl -N http://127\.0\.0\.1:(\d+)/"))

    def interrupt(self):
        """Returns the report."""
        self.process.send_signal(signal.SIGINT)
        report = self.process.communicate(timeout=6 * PATIENCE)[0]  # it replays fixes
        log = self.log_file.read_text()
        assert self.process.returncode == 0 and not SANITIZER_OUTPUT.search(log), log
        return report


@pytest.fixture
def start_demo(cleanup, tmp_path):
    def start(*arguments):
        demo = Demo(tmp_path, *arguments)
        cleanup.callback(demo.process.kill)
        return demo

    return start


def assert_fixes_were_replayed(report):
    """A starved machine may change what a replay finds, but not which changes are tried."""
    told = " ".join(report.partition("$ pacer why --workflow help_chat")[2].split())
    if "The replay cannot reproduce what happened" not in told:
        assert re.search(r"(Fix|Dropped) Add sim-\w+ as a second candidate", told), report
        assert re.search(r"(Fix|Dropped) Ask sim-\w+ first", told), report


def test_it_shows_every_workflow_and_incident(start_demo, tmp_path):
    demo = start_demo(*ANY_PORT, "--data-dir", tmp_path / "data")
    demo.printed("(Ctrl-C)")
    demo.printed("(order_agent turns slow)")
    why = ("why", "--data-dir", tmp_path / "data", "--fixes", "off", "--format", "json")
    wanted, seen = {("order_agent", "slow_tool"), ("help_chat", "provider_slow")}, []

    def is_steady():  # with only a few slow calls, a finding may come and go
        findings = json.loads(run_pacer(*why).stdout)["findings"]
        seen.append(wanted <= {(each["workflow"], each["cause"]) for each in findings})
        return seen[-2:] == [True, True]

    wait_for(is_steady, "the cause", every=2)
    report, traces = demo.interrupt(), traces_in(tmp_path / "data")
    bulk = [trace["status"] for trace in traces if trace["workflow"] == "bulk_report"]
    assert f"Simulated traffic: {len(traces) - len(bulk)} users' calls" in report
    assert set(bulk) <= {"ok", "cancelled"} and "slow_tool" in report
    assert re.search(r"(?s)why --workflow help_chat.*provider_slow", report)
    assert_fixes_were_replayed(report)
    assert re.search(r"(?s)\$ pacer experiments.*ticket_summary: .*cost per success", report)
    assert all(name in report for name in WORKFLOWS) and "slow to start" in report
    assert {trace["workflow"] for trace in traces} == WORKFLOWS
    assert len({trace["route"] for trace in traces}) == 5
    assert len({trace["tenant"] for trace in traces}) == 3
    codes = {trace["error_code"] for trace in traces}
    assert codes >= {"stream_stalled", "upstream_broken", "input_too_large"}
    assert {trace["status"] for trace in traces} >= {"ok", "truncated", "cancelled"}
    told = [story(trace) for trace in traces]
    assert ["sim-large first lost", "sim-small race ok"] in told
    failed = ["sim-large first server_error", "sim-large retry server_error"]
    assert [*failed, "sim-small failover ok"] in told


def test_its_suggestions_work_and_it_leaves_nothing_behind(start_demo):
    demo = start_demo(*ANY_PORT)
    body, data_dir = demo.printed(r"-d '(.*)'"), demo.printed(r"trace --data-dir '(.*)'")
    with Connection(demo.port) as connection:
        response = connection.request("POST", "/v1/chat/completions", body.encode())
    assert response.events[-1] == (None, "[DONE]")
    wait_for(lambda: response.id in str(traces_in(data_dir)), "its trace", every=0.5)
    assert list(demo.temporary.iterdir())
    demo.interrupt()
    assert not list(demo.temporary.iterdir())


def test_the_examples_run_against_it(start_demo, tmp_path):
    """The demo's own traffic costs more than they do, so it runs as briefly as it can."""
    project = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    package = project / "node_modules/pacer-client"
    package.mkdir(parents=True)
    shutil.copy(ROOT / "clients/typescript/package.json", package)
    tsc = [ROOT / "node_modules/.bin/tsc", "--noCheck", "-p", ROOT / "clients/typescript"]
    subprocess.run([*tsc, "--outDir", package / "dist"], check=True)
    (project / "node_modules/openai").symlink_to(ROOT / "node_modules/openai")
    demo = start_demo(*ANY_PORT)
    env = os.environ | {"PACER_URL": f"http://127.0.0.1:{demo.port}"}
    env["PYTHONPATH"] = str(ROOT / "clients/python/src")
    examples = [
        (sys.executable, "refund.py", "(?s)awaiting_approval, and the app has 0.*Refunding: .*usd"),
        ("node", "agent.mjs", r"(lookup_order.*\n.*){3}Wrapped up by max_repeats"),
        (sys.executable, "bulk_report.py", "100 summaries, 0 failures"),
        (sys.executable, "support_answer.py", "(?s)presses Continue.*pacer trace"),
    ]

    def run(program, example, shown):
        command = [program, project / example]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0 and re.search(shown, done.stdout), done.stdout + done.stderr

    with ThreadPoolExecutor(len(examples)) as pool:
        for running in [pool.submit(run, *each) for each in examples]:
            running.result()
    assert demo.process.poll() is None and not SANITIZER_OUTPUT.search(demo.log_file.read_text())


def test_a_duration_ends_it_with_a_report():
    done = run_pacer("demo", *ANY_PORT, "--duration", "200ms")
    assert done.returncode == 0 and "support_answer" in done.stdout, done.stderr


def test_it_moves_to_a_free_port_only_if_none_was_named(start_demo, cleanup):
    with contextlib.suppress(OSError):  # then something else holds the port, which does as well
        cleanup.enter_context(socket.create_server(("127.0.0.1", 4100)))
    demo = start_demo()
    assert demo.port != 4100
    refused = run_pacer("demo", "--listen", f"127.0.0.1:{demo.port}")
    assert refused.returncode == 1 and "cannot listen" in refused.stderr
    demo.interrupt()


def test_it_listens_only_on_loopback():
    done = run_pacer("demo", "--listen", "0.0.0.0:0", "--duration", "1s")
    assert done.returncode == 2 and "loopback" in done.stderr
