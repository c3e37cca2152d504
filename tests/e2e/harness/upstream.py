"""A scripted upstream on a raw socket.

A script is a list of steps: bytes, which go out in one write, or one of the steps below. In its
place may stand a function that makes the list from the request.
"""

import contextlib
import json
import select
import socket
import struct
import threading
import time
from dataclasses import dataclass, field

from .wire import PATIENCE, chunk, encode_head, read_body, read_head, wait_for


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes
    connection: int  # counts the upstream's connections from 0
    socket: socket.socket
    received_at: float = field(default_factory=time.monotonic)
    sent_at: list = field(default_factory=list)  # when each write of the reply began
    finished: threading.Event = field(default_factory=threading.Event)  # the script ran to its end
    hung_up: threading.Event = field(default_factory=threading.Event)  # the peer left before that
    hung_up_at: float | None = None

    @property
    def json(self):
        return json.loads(self.body)


class Closing(Exception):
    """The script ends the connection."""


def watch(request, seconds):
    if select.select([request.socket], [], [], seconds)[0]:
        assert not request.socket.recv(1), "a request came before the last one was answered"
        raise EOFError


def pause(seconds):
    return lambda request: watch(request, seconds)


def until(event):
    """Waits for a threading.Event."""

    def step(request):
        while not event.wait(0.005):
            watch(request, 0)

    return step


def hang(request):
    """Says nothing more until the peer leaves."""
    watch(request, None)


def close(request):
    raise Closing


def reset(request):
    request.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    raise Closing


def head(status=200, headers=None):
    return encode_head(f"HTTP/1.1 {status} Scripted", headers or {})


def whole(body, status=200, headers=None):
    """The script for a reply in one piece. `body` is bytes, or a value to send as JSON."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    usual = {"content-type": "application/json", "content-length": len(data)}
    return [head(status, usual | (headers or {})) + data]


def stream(*steps, headers=None, end=b"0\r\n\r\n"):
    """The script for an event stream, in which each bytes step is one chunk. `end` is a step."""
    usual = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
    framed = [chunk(step) if isinstance(step, bytes) else step for step in steps]
    return [head(200, usual | (headers or {})), *framed, end]


class Server:
    """Gives each loopback connection a thread. Stopping it raises what went wrong in those."""

    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.port = self._listener.getsockname()[1]
        self.connections = 0
        self._sockets, self._threads, self._faults = [], [], []
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                peer, _ = self._listener.accept()
                self._sockets.append(peer)
                self.connections += 1
                arguments = (peer, self.connections - 1)
                self._threads.append(
                    threading.Thread(target=self._run, args=arguments, daemon=True)
                )
                self._threads[-1].start()

    def _run(self, peer, number):
        try:
            with peer, contextlib.suppress(OSError, EOFError, Closing):
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.serve(peer, number)
        except Exception as fault:
            self._faults.append(fault)

    def drop_connections(self):
        for peer in list(self._sockets):
            with contextlib.suppress(OSError):
                peer.shutdown(socket.SHUT_RDWR)

    def stop(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        self.drop_connections()
        for thread in self._threads:
            thread.join(PATIENCE)
        if self._faults:
            raise self._faults[0]


class Upstream(Server):
    """Plays its scripts in order, one for each request, and repeats the last."""

    def __init__(self, *scripts, tls=None):
        self.requests = []
        self._tls = tls
        self._lock = threading.Lock()
        self.play(*scripts)
        super().__init__()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/v1"

    def play(self, *scripts):
        with self._lock:
            self._scripts = list(scripts)

    def request(self, index=0):
        """Waits for that request."""
        wait_for(lambda: len(self.requests) > index, f"request {index} at the upstream")
        return self.requests[index]

    def serve(self, peer, number):
        if self._tls:
            peer = self._tls.wrap_socket(peer, server_side=True)
            self._sockets.append(peer)
        with peer, peer.makefile("rb") as reader:
            while True:
                first_line, headers = read_head(reader)
                method, target, _ = first_line.split(" ")
                body = b"".join(read_body(reader, headers))
                self._answer(Request(method, target, headers, body, number, peer))

    def _answer(self, request):
        if (request.method, request.target) == ("GET", "/metrics"):  # pacer asks engines by itself
            request.socket.sendall(b"HTTP/1.1 404 Not Found\r\nconnection: close\r\n\r\n")
            raise EOFError
        with self._lock:
            script = self._scripts.pop(0) if len(self._scripts) > 1 else self._scripts[0]
            self.requests.append(request)
        try:
            for step in script(request) if callable(script) else script:
                if callable(step):
                    step(request)
                else:
                    request.sent_at.append(time.monotonic())
                    request.socket.sendall(step)
        except (OSError, EOFError):
            request.hung_up_at = time.monotonic()
            request.hung_up.set()
            raise
        request.finished.set()


class Proxy(Server):
    """A CONNECT proxy that leads to one loopback port, whatever host it is asked for."""

    def __init__(self, to_port, status=200):
        self.requests = []  # first lines and headers
        self._to_port, self._status = to_port, status
        super().__init__()

    def serve(self, peer, number):
        with peer.makefile("rb") as reader:
            self.requests.append(read_head(reader))
        peer.sendall(head(self._status))
        if self._status != 200:
            return
        with socket.create_connection(("127.0.0.1", self._to_port)) as other:
            while True:
                source = select.select([peer, other], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                (other if source is peer else peer).sendall(data)


class SlowLink(Server):
    """Leads to one loopback port. Each piece waits `delay_out` seconds on its way there, and
    `delay_pushed` on its way back over a connection that has subscribed."""

    def __init__(self, to_port):
        self._to_port, self.delay_out, self.delay_pushed = to_port, 0, 0
        super().__init__()

    def serve(self, peer, number):
        with socket.create_connection(("127.0.0.1", self._to_port)) as other:
            listens = False
            while True:
                source = select.select([peer, other], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                listens |= source is peer and b"\r\nSUBSCRIBE\r\n" in data
                time.sleep(self.delay_out if source is peer else self.delay_pushed * listens)
                (other if source is peer else peer).sendall(data)
