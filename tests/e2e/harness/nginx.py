"""A real nginx, with the configuration of docs/guides/deployment.md."""

import os
import re
import shutil
import socket
import subprocess

from .client import Connection
from .dialects import PATHS, request_body
from .gateway import ROOT
from .manual import text_of
from .wire import PATIENCE, wait_for

AROUND = """\
daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
  access_log off;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
  uwsgi_temp_path temp; scgi_temp_path temp;
  {}
}}
"""


def reserve_port(cleanup):
    """Bound but not listening, so that only a server that reuses addresses can take it."""
    held = cleanup.enter_context(socket.socket())
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(("127.0.0.1", 0))
    return held.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Nginx:
    """Stands before the nodes at `ports`, and calls them with `key`."""

    def __init__(self, cleanup, folder, ports, key):
        self.port, self._cleanup, self._key = reserve_port(cleanup), cleanup, key
        text = text_of("deployment", "nginx")
        text, listeners = re.subn(r"listen \d+;", f"listen 127.0.0.1:{self.port};", text)
        text, lists = re.subn(
            r"(?:\s*server \S+:4100(.*))+",
            lambda found: "".join(f"\n server 127.0.0.1:{port}{found[1]}" for port in ports),
            text,
        )
        assert (listeners, lists) == (1, 1)
        (folder / "nginx.conf").write_text(AROUND.format(text))
        places = [os.environ["PATH"], "/usr/sbin", str(ROOT / ".cache/nginx/usr/sbin")]
        program = shutil.which("nginx", path=os.pathsep.join(places))
        assert program, "nginx is missing: scripts/test fetches it"
        with (folder / "nginx.log").open("wb") as log:
            command = [program, "-e", "stderr", "-p", folder, "-c", "nginx.conf"]
            process = subprocess.Popen(command, stderr=log)
        cleanup.callback(process.wait, PATIENCE)
        cleanup.callback(process.terminate)
        wait_for(lambda: listens(self.port), "nginx")

    def send(self, body, headers=None):
        connection = self._cleanup.enter_context(Connection(self.port))
        sent = {"host": "llm.example.com", "authorization": f"Bearer {self._key}"} | (headers or {})
        return connection.send("POST", PATHS["chat"], body, sent).response()

    def call(self, headers=None, **members):
        response = self.send(request_body("chat", **members), headers).read()
        response.connection.close()
        return response
