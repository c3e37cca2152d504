import json

import pytest

from benchmarks.common import bodies
from benchmarks.overhead.verdicts import all_met, judge, table


@pytest.mark.parametrize(("size", "stream"), [(1024, False), (1024, True), (102400, False)])
def test_a_request_has_its_size_and_needs_escapes(size, stream):
    body = bodies.request(size, stream)
    assert len(body) == size
    assert json.loads(body).get("stream", False) == stream
    assert b"\\n" in body


@pytest.mark.parametrize(
    ("figure", "pacer", "verdict"),
    [
        ("cpu_1kb_us", [1, 11, 900], "met"),
        ("cpu_1kb_us", [1, 12, 12], "missed"),
        ("cpu_100kb_us", [13], "missed"),
        ("cpu_chunk_us", [10], "met"),
        ("cpu_chunk_us", [10.1], "missed"),
        ("stream_kb", [6], "met"),
        ("stream_kb", [6.1], "missed"),
        ("long_stream_kb", [13], "missed"),
        ("idle_mb", [20], "missed"),
        ("added_p99_us", [900], None),
    ],
)
def test_the_median_is_held_against_the_target(figure, pacer, verdict):
    rows = judge({figure: {"pacer": pacer, "nginx": [10]}})
    assert rows[0].verdict == verdict
    assert all_met(rows) == (verdict != "missed")


def test_batched_chunks_meet_no_target():
    cpu, reads = {"pacer": [1], "nginx": [10]}, {"pacer": [0.5], "nginx": [1]}
    rows = judge({"cpu_chunk_us": cpu, "reads_per_chunk": reads})
    assert not all_met(rows)
    assert "invalid" in table(rows)
