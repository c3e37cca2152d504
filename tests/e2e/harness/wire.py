"""Reads HTTP/1.1 strictly, for the client and the mock upstream alike."""

import time

# How long to wait for something that should happen. Only a failing test ever waits this long.
PATIENCE = 30


def wait_for(probe, what, every=0.02):
    """Polls until `probe` gives something true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(every)
    return found


def encode_head(first_line, headers):
    """Leaves out headers whose value is None."""
    lines = [f"{name}: {value}" for name, value in headers.items() if value is not None]
    return "\r\n".join([first_line, *lines, "", ""]).encode()


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def read_line(reader):
    line = reader.readline()
    if not line.endswith(b"\n"):
        raise EOFError("the peer closed the connection")
    assert line.endswith(b"\r\n"), line
    return line[:-2].decode()


def read_head(reader):
    """The first line, and the headers by lower-case name. Repeats are joined with commas."""
    first_line, headers = read_line(reader), {}
    while line := read_line(reader):
        name, _, value = line.partition(":")
        name, value = name.lower(), value.strip()
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    assert not ("content-length" in headers and "transfer-encoding" in headers)
    return first_line, headers


def read_exactly(reader, count):
    while count:
        piece = reader.read1(min(count, 1 << 20))
        if not piece:
            raise EOFError("the body was cut short")
        count -= len(piece)
        yield piece


def read_body(reader, headers, until_close=False):
    """Yields the body as it arrives."""
    if "transfer-encoding" in headers:
        assert headers["transfer-encoding"] == "chunked"
        while size := int(read_line(reader), 16):
            yield from read_exactly(reader, size)
            assert read_line(reader) == ""
        assert read_line(reader) == ""
    elif "content-length" in headers:
        yield from read_exactly(reader, int(headers["content-length"]))
    elif until_close:
        yield from iter(reader.read1, b"")
