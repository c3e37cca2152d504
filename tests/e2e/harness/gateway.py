"""Runs the real `pacer serve`, and reads what it recorded."""

import contextlib
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest

from .client import Connection
from .dialects import CANARY, PATHS, UPSTREAM_KEY, request_body
from .wire import PATIENCE, wait_for

ROOT = Path(__file__).resolve().parents[3]
PACER = str(Path(os.environ.get("PACER_BIN", ROOT / "build/sanitize/pacer")).resolve())
# For a command that runs thousands of times. Its own tests look for leaks.
QUICK_EXIT = {"ASAN_OPTIONS": "detect_leaks=0:detect_odr_violation=0:malloc_context_size=0"}
SANITIZER_OUTPUT = re.compile(r"Sanitizer|runtime error:")


def run_pacer(*arguments, cwd=None, env=None):
    command, env = [PACER, *map(str, arguments)], os.environ | (env or {})
    done = subprocess.run(
        command, cwd=cwd, env=env, capture_output=True, text=True, timeout=PATIENCE
    )
    assert not SANITIZER_OUTPUT.search(done.stderr), done.stderr
    return done


def one_model(server, budget=None, upstream=None, model=None, **top_level):
    """A configuration whose model "m" is "real-m" at `server`, and whose default workflow has
    `budget`. `upstream` and `model` add keys to those sections."""
    return {
        "upstreams": {"u": {"url": server.url, "api_key": UPSTREAM_KEY} | (upstream or {})},
        "models": {"m": {"upstream": "u", "name": "real-m"} | (model or {})},
        "workflows": {"default": budget or {}},
    } | top_level


def check_trace(trace):
    """What holds for every trace."""
    stages = [ms for ms in trace["stages"].values() if ms is not None]
    assert all(ms >= 0 for ms in stages), trace
    assert sum(stages) == pytest.approx(trace["total_ms"], abs=0.0001), trace
    firsts = [trace[name] for name in ("model_ttft_ms", "ttft_ms", "first_answer_ms", "total_ms")]
    seen = [ms for ms in firsts if ms is not None]
    assert seen == sorted(seen), trace
    if trace["within_budget"]:
        assert trace["status"] == "ok" and not trace["missed"], trace
    return trace


class Gateway:
    """`config` is a dict, the file's text, or None for no file. Set `tls` to speak TLS to it."""

    _checked = frozenset()  # the ids of the traces that have been read

    def __init__(self, folder, config, *arguments, env=None, listen="127.0.0.1:0"):
        self.folder, self.tls = folder, None
        self.config_file, self.data_dir = folder / "config.yaml", folder / "data"
        command = [PACER, "serve", "--data-dir", str(self.data_dir)]
        command += ["--listen", listen] if listen else []
        if config is not None:
            self.write_config(config)
            command += ["-c", str(self.config_file)]
        if "--workers" not in arguments:
            command += ["--workers", "1"]
        self._command, self._env = [*command, *arguments], os.environ | (env or {})
        self._start()

    def _start(self):
        self._connections, self._terminated = [], False
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                self._command, cwd=self.folder, stderr=log, env=self._env
            )

    def wait_until_listening(self):
        found = self.wait_for_log(r"listening on (https?://127\.0\.0\.1:(\d+))\D")
        self.url, self.port = found[1], int(found[2])
        return self

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def wait_for_log(self, pattern, start=0):
        def search():
            running = self.process.poll() is None
            found = re.search(pattern, self.log[start:])
            assert found or running, f"pacer has ended:\n{self.log}"
            return found

        return wait_for(search, f"{pattern} in the log")

    def write_config(self, config):
        text = (
            config if isinstance(config, str) else json.dumps(config, indent=1, ensure_ascii=False)
        )
        draft = self.folder / "draft"  # so that a reload never reads half a file
        draft.write_text(text)
        draft.replace(self.config_file)

    def reload(self, config):
        self.write_config(config)
        self.process.send_signal(signal.SIGHUP)

    def connect(self):
        self._connections.append(Connection(self.port, self.tls))
        return self._connections[-1]

    def request(self, method, path, body=None, headers=None):
        with self.connect() as connection:
            return connection.request(method, path, body, headers)

    def send(self, route="chat", body=None, headers=None, **members):
        """Starts a call and returns its connection. The body is `body`, or else the route's usual
        one with `members`."""
        body = request_body(route, **members) if body is None else body
        return self.connect().send("POST", PATHS[route], body, headers)

    def call(self, route="chat", body=None, headers=None, **members):
        """The same, read to its end."""
        with self.send(route, body, headers, **members) as connection:
            return connection.response().read()

    @property
    def source(self):
        """The flags with which a command reads what it recorded."""
        shared = self.config_file.exists() and b'"postgres":' in self.config_file.read_bytes()
        return ["-c", self.config_file] if shared else ["--data-dir", self.data_dir]

    def _read_traces(self, *arguments):
        done = run_pacer("trace", *arguments, "--format", "json", *self.source, env=QUICK_EXIT)
        assert done.returncode in (0, 1), done.stderr
        traces = [check_trace(json.loads(line)) for line in done.stdout.splitlines()]
        self._checked |= {trace["request_id"] for trace in traces}
        return traces

    def _stored_ids(self):
        """Those of the traces in SQLite, or None if that cannot be told. It spares a process."""
        if self.source[0] != "--data-dir":
            return None
        address = f"{(self.data_dir / 'pacer.db').as_uri()}?mode=ro"
        try:
            with contextlib.closing(sqlite3.connect(address, timeout=0, uri=True)) as database:
                tables = database.execute(
                    "SELECT name FROM sqlite_master WHERE sql LIKE '%PRIMARY KEY, record BLOB)'"
                )
                return {
                    f"req_{number:016x}"
                    for [table] in tables.fetchall()
                    for [number] in database.execute(f"SELECT id FROM {table}")
                }
        except sqlite3.Error:
            return None

    def _wait_for_stored(self, condition, what):
        wait_for(lambda: (ids := self._stored_ids()) is None or condition(ids), what, every=0.04)

    def trace(self, response):
        """Waits for the trace of a response."""
        self._wait_for_stored(lambda ids: response.id in ids, "a trace")
        [trace] = wait_for(lambda: self._read_traces(response.id), "a trace", every=0.25)
        assert trace["request_id"] == response.id
        return trace

    def traces(self, at_least=0):
        """All traces, oldest first, once there are that many."""
        found = []

        def enough():
            found[:] = self._read_traces("--last", 10000)
            return len(found) >= at_least

        if at_least:
            self._wait_for_stored(lambda ids: len(ids) >= at_least, f"{at_least} traces")
        wait_for(enough, f"{at_least} traces", every=0.25)
        return sorted(found, key=lambda trace: trace["request_id"])

    def terminate(self):
        """Sends SIGTERM, unless it has been sent."""
        if not self._terminated:
            self._terminated = True
            self.process.terminate()

    def restart(self, kill=False):
        """Ends it by SIGTERM or SIGKILL, and starts it again on the same data."""
        if kill:
            self.process.kill()
            self.process.wait(PATIENCE)
        else:
            self.stop()
        assert not SANITIZER_OUTPUT.search(self.log), self.log
        self._start()
        return self.wait_until_listening()

    def stop(self):
        """Drains it, after which `traces` gives all there will ever be."""
        for connection in self._connections:
            connection.close()
        self.terminate()
        try:
            self.process.wait(PATIENCE)
        finally:
            self.process.kill()
        assert self.process.returncode == 0, self.log

    def finish(self):
        """Stops it, and checks what holds after every test."""
        self.stop()
        assert not SANITIZER_OUTPUT.search(self.log), self.log
        assert CANARY not in self.log, self.log
        for file in self.data_dir.rglob("*"):
            assert not file.is_file() or CANARY.encode() not in file.read_bytes(), file
        stored = self._stored_ids()
        if stored is None or stored - self._checked:
            self.traces()

    def finish_and_remove(self):
        """Or else a later run of pytest would wait a minute to remove all tests' data."""
        self.finish()
        shutil.rmtree(self.data_dir, ignore_errors=True)
