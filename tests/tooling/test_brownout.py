from dataclasses import replace

import pytest

from benchmarks.brownout.verdicts import by_phase, judge, table
from benchmarks.common.open_loop import Call


def perfect(seconds):
    return [Call(tenth / 10, 0, 200, True, "primary", 1) for tenth in range(seconds * 10)]


def spoil(calls, start, count, **change):
    calls[start : start + count] = [replace(each, **change) for each in calls[start:][:count]]


@pytest.mark.parametrize(
    ("scenario", "start", "most", "change", "figure"),
    [
        (0, 700, 14, {"ttft_ms": 1001}, "within_budget"),
        (0, 700, 14, {"whole": False}, "within_budget"),
        (0, 700, 14, {"ttft_ms": None}, "within_budget"),
        (0, 0, 59, {"attempts": 2}, "extra_requests"),
        (0, 600, 401, {"model": "backup"}, "recovery_s"),
        (1, 0, 5, {"attempts": 2}, "needless_races"),
    ],
)
def test_one_call_more_misses_the_target(scenario, start, most, change, figure):
    for count, missed in ((most, []), (most + 1, [figure])):
        calls = perfect(140), perfect(60)
        spoil(calls[scenario], start, count, **change)
        rows = judge(*calls)
        assert [row.figure for row in rows if row.verdict != "met"] == missed
        assert ("missed" in table(list(by_phase(*calls)), rows)) == bool(missed)
