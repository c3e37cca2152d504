"""A plain HTTP client that shows exactly what arrived, and when."""

import json
import re
import socket
import time

from .wire import PATIENCE, encode_head, read_body, read_head


def parse_events(data):
    """The (name, data) of each event. Data is parsed as JSON, but for "[DONE]"."""
    events = []
    for block in re.sub(r"\r\n?", "\n", data.decode()).split("\n\n")[:-1]:
        fields = [line.partition(":") for line in block.split("\n")]
        name = next((value.strip() for key, _, value in fields if key == "event"), None)
        text = "\n".join(value.strip() for key, _, value in fields if key == "data")
        if text:
            events.append((name, text if text == "[DONE]" else json.loads(text)))
    return events


class Response:
    """Made once the head has come. `body` grows as it is read."""

    def __init__(self, connection, reader, has_body):
        first_line, self.headers = read_head(reader)
        self.connection = connection
        self.started_at, self.head_at = connection.sent_at, time.monotonic()
        self.status = int(first_line.split(" ")[1])
        self.body = bytearray()
        self.cut = False  # the connection ended before the body did
        has_body = has_body and self.status >= 200 and self.status not in (204, 304)
        self._pieces = read_body(reader, self.headers, until_close=True) if has_body else iter(())

    def __repr__(self):
        return f"<{self.status} {self.headers} {bytes(self.body[:2000])}>"

    def read_until(self, marker):
        """Returns the time by which `marker` had arrived."""
        while marker not in self.body:
            piece = next(self._pieces, None)
            assert piece is not None, f"{marker} is not in {self}"
            self.body += piece
        return time.monotonic()

    def read(self):
        try:
            for piece in self._pieces:
                self.body += piece
        except (EOFError, ConnectionError):
            self.cut = True
        self.seconds = time.monotonic() - self.started_at
        return self

    @property
    def id(self):
        return self.headers["x-pacer-request-id"]

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def events(self):
        return parse_events(self.body)


class Connection:
    def __init__(self, port, tls=None):
        self.host = f"127.0.0.1:{port}"
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self._reader = self.socket.makefile("rb")
        self.sent_at = time.monotonic()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._reader.close()
        self.socket.close()

    def encode(self, method, path, body=None, headers=None):
        """`body` is bytes, or a value to send as JSON. A header set to None is left out."""
        usual = {"host": self.host}
        if body is not None:
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            usual |= {"content-type": "application/json", "content-length": len(body)}
        return encode_head(f"{method} {path} HTTP/1.1", usual | (headers or {})) + (body or b"")

    def write(self, data):
        self.sent_at = time.monotonic()
        self.socket.sendall(data)
        return self

    def send(self, method, path, body=None, headers=None):
        return self.write(self.encode(method, path, body, headers))

    def response(self, has_body=True):
        return Response(self, self._reader, has_body)

    def request(self, method, path, body=None, headers=None):
        return self.send(method, path, body, headers).response(method != "HEAD").read()

    def is_closed_by_peer(self):
        """Waits for the next byte or the end."""
        try:
            return self._reader.read(1) == b""
        except ConnectionError:
            return True
