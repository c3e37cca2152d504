"""The three proxies: how each is set up, started, weighed and stopped."""

import json
import os
import re
import resource
import signal
import socket
import subprocess
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .bodies import SERVED_MODEL, WORKFLOW
from .process import PACER, PATIENCE_S, Json, Spoiled, family, free_port, wait_until

OUTPUT_CAP = 700
KEY = "sk-not-a-real-key".ljust(57, "0")  # as long as one that pacer makes
TENANT = "acme"
# A stream takes two files, and a proxy has a few of its own.
OPEN_STREAMS = min(10_000, (resource.getrlimit(resource.RLIMIT_NOFILE)[1] - 64) // 2)

PACER_CONFIG = """\
listen: 127.0.0.1:{port}
data_dir: data
workers: {workers}
keys: [{{name: app, key: {key}, admin: true, manage: true}}]
tiers:
  default: {{requests_per_minute: 100000000, tokens_per_minute: 100000000000, usd_per_day: 1000000}}
upstreams:
  origin:
    url: {scheme}://127.0.0.1:{origin}/v1
    {tls}
    provider: anthropic
    api_key: not-a-real-key
models:
  careful:
    upstream: origin
    name: {model}
workflows:
  {workflow}:
    models: [careful]
    max_ttft_ms: 2500
    max_tpot_ms: 50
    max_first_answer_ms: 4000
    max_total_ms: 90000
    max_stall_ms: 60000
    max_input_tokens: 64000
    max_output_tokens: {cap}
"""

NGINX_CONFIG = """\
daemon off;
worker_processes {workers};
pid nginx.pid;
events {{ worker_connections {sockets}; }}
http {{
  access_log off;
  client_body_temp_path temp;
  proxy_temp_path temp;
  fastcgi_temp_path temp;
  uwsgi_temp_path temp;
  scgi_temp_path temp;
  client_body_buffer_size 1m;
  keepalive_requests 10000000;
  upstream origin {{
    {servers}
    keepalive 256;
    keepalive_requests 10000000;
  }}
  server {{
    listen 127.0.0.1:{port} backlog=4096 reuseport;
    location / {{
      proxy_pass {scheme}://origin;
      {tls}
      proxy_http_version 1.1;
      proxy_set_header Connection "";
      proxy_buffering off;
      proxy_read_timeout 10m;
    }}
  }}
}}
"""

HAPROXY_CONFIG = """\
global
  nbthread {workers}
  maxconn {clients}
defaults
  mode http
  option http-no-delay
  http-reuse always
  timeout connect 5s
  timeout client 60s
  timeout server 60s
listen proxy
  bind 127.0.0.1:{port}
  server origin 127.0.0.1:{origin} {tls}
"""


@dataclass(frozen=True)
class Setup:
    workers: int = 1
    certificate: Path | None = None  # of the upstream, which then speaks TLS


PLAIN = Setup()


class Proxy:
    """One run of a proxy, in a folder of its own."""

    name: str
    template: str
    version_command: tuple[str, ...]
    tls_template = ""
    key = KEY  # that the load sends
    caches = False
    streams = True
    start_s = PATIENCE_S
    load_flags: dict[str, object] = {}

    def __init__(self, folder: Path, *origin_ports: int, setup: Setup = PLAIN) -> None:
        self.folder = folder
        self.origin_port = origin_ports[0]
        self.port = free_port()
        self.config = folder / f"{self.name}.conf"
        self.log = folder / "log"
        self.config.write_text(
            self.template.format(
                port=self.port,
                origin=origin_ports[0],
                servers=" ".join(f"server 127.0.0.1:{port};" for port in origin_ports),
                workers=setup.workers,
                scheme="https" if setup.certificate else "http",
                tls=self.tls_template.format(setup.certificate) if setup.certificate else "",
                key=KEY,
                clients=OPEN_STREAMS + 4,
                # nginx starts closing idle connections before it has used all of them.
                sockets=OPEN_STREAMS * 9 // 4,
                model=SERVED_MODEL,
                workflow=WORKFLOW,
                cap=OUTPUT_CAP,
            )
        )
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                self.command(),
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def command(self) -> list[str | Path]:
        raise NotImplementedError

    def prepare(self) -> None:
        """Runs once it listens, before any load."""

    def check_live(self, calls: int) -> None:
        """The same as check_work, for what must be asked before it stops."""

    def check_work(self, calls: int, sent: bytes, forwarded: bytes) -> None:
        """Once it has stopped, makes sure that it did what it was measured for."""
        if forwarded != sent:
            raise Spoiled(f"{self.name} changed the request body")

    @classmethod
    def version(cls) -> str:
        output = subprocess.check_output(cls.version_command, stderr=subprocess.STDOUT, text=True)
        match = re.search(r"\d+\.\d+\.\d+", output)
        return match[0] if match else "unknown"

    @classmethod
    @contextmanager
    def running(cls, folder: Path, *origin_ports: int, setup: Setup = PLAIN) -> Iterator["Proxy"]:
        proxy = cls(folder, *origin_ports, setup=setup)
        try:
            wait_until(proxy.is_listening, f"{cls.name} to listen", cls.start_s)
            proxy.prepare()
            yield proxy
        except Spoiled as error:
            raise Spoiled(f"{cls.name}: {error}\n{proxy.log.read_text()[-2000:]}") from None
        finally:
            if proxy.process.returncode is None:
                os.killpg(proxy.process.pid, signal.SIGKILL)
                proxy.process.wait()

    def is_listening(self) -> bool:
        if self.process.poll() is not None:
            raise Spoiled(f"exit status {self.process.returncode} at start")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def resident_bytes(self) -> int:
        files = (Path(f"/proc/{pid}/smaps_rollup") for pid in family(self.process.pid))
        return sum(int(file.read_text().split("Rss:")[1].split()[0]) * 1024 for file in files)

    def cpu_so_far(self) -> float:
        stats = (Path(f"/proc/{pid}/stat").read_bytes() for pid in family(self.process.pid))
        ticks = sum(sum(map(int, stat.rpartition(b")")[2].split()[11:13])) for stat in stats)
        return ticks / os.sysconf("SC_CLK_TCK")

    def stop(self) -> float:
        """Returns the CPU seconds of its whole life, with its threads and children."""
        pid = self.process.pid
        os.kill(pid, signal.SIGTERM)
        peek = os.WEXITED | os.WNOHANG | os.WNOWAIT
        wait_until(lambda: os.waitid(os.P_PID, pid, peek) is not None, "it to stop")
        _, status, usage = os.wait4(pid, 0)
        self.process.returncode = os.waitstatus_to_exitcode(status)
        if not self.stopped_well():
            raise Spoiled(f"exit status {self.process.returncode}")
        return usage.ru_utime + usage.ru_stime

    def stopped_well(self) -> bool:
        return self.process.returncode == 0


class Pacer(Proxy):
    name = "pacer"
    template = PACER_CONFIG
    tls_template = "ca_file: {}"
    binary = PACER
    version_command = (PACER, "--version")

    def command(self) -> list[str | Path]:
        return [self.binary, "serve", "-c", self.config]

    def ask(self, path: str, body: Json | None = None) -> str:
        url, data = f"http://127.0.0.1:{self.port}{path}", body and json.dumps(body).encode()
        asked = urllib.request.Request(url, data or None, {"authorization": f"Bearer {KEY}"})
        with urllib.request.urlopen(asked, timeout=PATIENCE_S) as page:
            return str(page.read().decode())

    def prepare(self) -> None:
        self.key = json.loads(self.ask("/pacer/keys", {"name": "load", "tenant": TENANT}))["key"]

    def check_live(self, calls: int) -> None:
        counts = re.findall(r"^pacer_calls_total\S* (\d+)", self.ask("/metrics"), re.M)
        if sum(map(int, counts)) != calls:
            raise Spoiled(f"{calls} calls were made, but /metrics counts {counts}")

    def check_work(self, calls: int, sent: bytes, forwarded: bytes) -> None:
        edits = {"model": SERVED_MODEL, "max_tokens": OUTPUT_CAP}
        if json.loads(forwarded) != json.loads(sent) | edits:
            raise Spoiled("the forwarded body lacks the workflow's model or cap")
        traced = {row["status"]: row["calls"] for row in self.rows("report", "status")}
        if traced != {"ok": calls}:
            raise Spoiled(f"{calls} calls were made, but the traces are {traced}")
        # Only the stored key names this tenant, and only the catalogue has a price.
        billed = self.rows("usage", "tenant")
        if not any(row["tenant"] == TENANT and row["cost_usd"] > 0 for row in billed):
            raise Spoiled(f"the ledger has no cost for the key's tenant: {billed}")

    def rows(self, command: str, by: str) -> list[Json]:
        asked = [self.binary, command, "--by", by, "--format", "json", "-c", str(self.config)]
        return list(json.loads(subprocess.check_output(asked))["rows"])


class CachingPacer(Pacer):
    template = PACER_CONFIG + "    cache: {{ttl: 1h, scope: tenant}}\n"
    caches = True


class CountingPacer(Pacer):
    """A prompt of more bytes than max_input_tokens is then counted exactly."""

    template = PACER_CONFIG.replace("workflows:", "    tokenizer: o200k_base\nworkflows:")


def other_pacer(path: Path) -> type[Pacer]:
    class OtherPacer(Pacer):
        name = "baseline"
        binary = str(path.resolve())
        version_command = (binary, "--version")

    return OtherPacer


class Nginx(Proxy):
    name = "nginx"
    template = NGINX_CONFIG
    tls_template = (
        "proxy_ssl_verify on; proxy_ssl_trusted_certificate {}; proxy_ssl_name localhost;"
        "proxy_ssl_protocols TLSv1.3;"
    )
    version_command = ("nginx", "-v")

    def command(self) -> list[str | Path]:
        return ["nginx", "-e", "stderr", "-p", self.folder, "-c", self.config]


class Haproxy(Proxy):
    name = "haproxy"
    template = HAPROXY_CONFIG
    tls_template = "ssl verify required ca-file {}"
    version_command = ("haproxy", "-v")

    def command(self) -> list[str | Path]:
        return ["haproxy", "-db", "-f", self.config]

    def stopped_well(self) -> bool:
        return self.process.returncode in (0, -signal.SIGTERM)


PROXIES: list[type[Proxy]] = [Pacer, Nginx, Haproxy]
