"""UTF-16 is known by its byte order mark alone, and a fault in it is refused by its line."""

import subprocess

import pytest
from harness.bench import refusal
from harness.gateway import PACER

CONFIG = "upstreams: {u: {url: http://127.0.0.1:1}}\n# @\n"
TRACE = "input_length,output_length\n1,1 @\n"


def with_half_a_pair(text):
    return text.encode("utf-16").replace(b"@\0", b"\x3d\xd8")


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (CONFIG.encode("utf-16-le"), 1),
        (CONFIG.encode("utf-16-be"), 1),
        (with_half_a_pair(CONFIG), 2),
    ],
    ids=["unmarked little-endian", "unmarked big-endian", "half a pair"],
)
def test_a_configuration_is_refused_with_advice(tmp_path, content, line):
    (tmp_path / "p.yaml").write_bytes(content)
    result = subprocess.run(
        [PACER, "check", "-c", "p.yaml"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert result.returncode == 2
    assert f"p.yaml:{line}: this is not UTF-8, or UTF-16 with a byte order mark" in result.stderr
    assert "save the file as UTF-8" in result.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [(with_half_a_pair(TRACE), ":2: this is not text"), (b"\xff\xfe", ":1: expected")],
    ids=["half a pair", "only a mark"],
)
def test_a_trace_is_refused_by_its_line(upstream, tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    assert message in refusal(upstream, "--model", "m", "--lengths", tmp_path / "t.csv")
