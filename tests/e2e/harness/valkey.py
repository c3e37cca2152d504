"""A real Valkey, or else Redis, on loopback, from Debian's programs. It keeps nothing on disk.

Tests take the fixture `valkey` and configure `cluster: valkey.cluster`, or call `start_nodes`.
"""

import itertools
import shutil
import signal
import socket
import subprocess

import pytest

from .dialects import CANARY
from .gateway import Gateway
from .processes import freeze
from .wire import PATIENCE, wait_for

# Gateway.finish then fails a test whose log or data directory holds the password.
PASSWORD = f"pw{CANARY}"
# Debian's server is a link to the checker, which goes by the name that it is run under.
PROGRAMS = ["valkey-server", "valkey-check-rdb", "redis-server", "redis-check-rdb"]


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _read_reply(stream):
    line = stream.readline()
    kind, rest = line[:1], line[1:-2]
    if kind in (b"", b"-"):
        raise ConnectionError(rest.decode())
    if kind == b"+":
        return rest
    if kind == b":":
        return int(rest)
    if int(rest) < 0:
        return None
    if kind == b"$":
        return stream.read(int(rest) + 2)[:-2]
    return [_read_reply(stream) for _ in range(int(rest))]


class Valkey:
    """`tls` is the paths of a certificate and its key; TLS is then served at `tls_port`."""

    def __init__(self, folder, tls=None):
        self._folder, self._tls, self._process = folder, tls, None
        for _ in range(5):  # another test may take the port first
            self.port, self.tls_port = _free_port(), _free_port()
            if self._launch():
                break
        else:
            pytest.fail((folder / "valkey.log").read_text())
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}"
        # On a busy machine the server can be kept waiting for longer than the usual timeout.
        self.cluster = {"redis": self.url, "timeout_ms": 5000}

    def _launch(self):
        program = next(filter(None, map(shutil.which, PROGRAMS)), None)
        assert program, "neither Valkey nor Redis is installed; scripts/test installs one"
        settings = {"bind": "127.0.0.1", "port": self.port, "save": "", "requirepass": PASSWORD}
        if self._tls:
            settings |= {"tls-port": self.tls_port, "tls-auth-clients": "no"}
            settings |= {"tls-cert-file": self._tls[0], "tls-key-file": self._tls[1]}
        options = [word for name, value in settings.items() for word in (f"--{name}", str(value))]
        log = self._folder / "valkey.log"
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                ["server", *options], executable=program, cwd=self._folder, stdout=output
            )
        wait_for(
            lambda: self._process.poll() is not None or b"Ready to accept" in log.read_bytes(),
            "Valkey to start",
        )
        return self._process.poll() is None

    def command(self, *words):
        """The reply, with text as bytes. An error raises ConnectionError."""
        request = b""
        for command in (("AUTH", PASSWORD), words):
            parts = [word if isinstance(word, bytes) else str(word).encode() for word in command]
            request += b"*%d\r\n" % len(parts)
            request += b"".join(b"$%d\r\n%s\r\n" % (len(part), part) for part in parts)
        with socket.create_connection(("127.0.0.1", self.port), PATIENCE) as connection:
            connection.sendall(request)
            with connection.makefile("rb") as stream:
                _read_reply(stream)
                return _read_reply(stream)

    def start(self):
        """After `stop`: on the same port, and empty unless the test has sent SAVE."""
        wait_for(self._launch, "Valkey's port", every=0.2)

    def stop(self):
        self._process.kill()
        self._process.wait(PATIENCE)

    def restart(self):
        self.stop()
        self.start()

    def freeze(self):
        freeze(self._process)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def start_node(self, start_gateway, config, *arguments):
        shared = config | {"cluster": self.cluster | config.get("cluster", {})}
        return start_gateway(shared, *arguments)


class Fleet(Gateway):
    """Several nodes that pass for one gateway, as behind a load balancer: each new connection goes
    to the next."""

    def __init__(self, nodes, cluster):
        self.nodes, self._cluster, self._turns = nodes, cluster, itertools.cycle(nodes)

    @property
    def url(self):
        return next(self._turns).url

    def connect(self):
        return next(self._turns).connect()

    def _read_traces(self, *arguments):
        return [trace for node in self.nodes for trace in node._read_traces(*arguments)]

    def _stored_ids(self):
        each = [node._stored_ids() for node in self.nodes]
        return None if None in each else set().union(*each)

    def wait_for_log(self, pattern):
        return [node.wait_for_log(pattern) for node in self.nodes][0]

    def reload(self, config):
        for node in self.nodes:
            node.reload(config | {"cluster": self._cluster})

    def restart(self, kill=False):
        for node in self.nodes:
            node.restart(kill)
        return self

    def terminate(self):
        for node in self.nodes:
            node.terminate()

    def stop(self):
        for node in self.nodes:
            node.stop()


@pytest.fixture
def valkey(cleanup, tmp_path_factory):
    server = Valkey(tmp_path_factory.mktemp("valkey"))
    cleanup.callback(server.stop)
    return server


@pytest.fixture
def start_nodes(valkey, start_gateway):
    """Starts gateways on one configuration, which share `valkey`. The configuration's own
    `cluster` keys are kept."""

    def start(config, *arguments, count=3):
        return [valkey.start_node(start_gateway, config, *arguments) for _ in range(count)]

    return start
