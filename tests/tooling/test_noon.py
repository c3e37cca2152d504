import pytest

from benchmarks.affinity.__main__ import judge as judge_affinity
from benchmarks.common.command import figures_grid
from benchmarks.common.process import Spoiled
from benchmarks.common.runs import Result
from benchmarks.common.traces import CODE
from benchmarks.noon.verdicts import (
    COLUMNS,
    judge,
    mark_best_cap,
    overload_figures,
    share_of_spare_tokens,
)

PERFECT = {
    "chat_within_budget": 1,
    "bulk_s": 100,
    "bulk_failed": 0,
    "chat_without_429": 1,
    "spare_tokens_used": 1,
}


def verdicts(case, **figures):
    rows = [PERFECT | {"case": name, "way": "direct"} for name in (case, f"{case}-no-bulk")]
    rows.append(PERFECT | {"case": case, "way": "auto"} | figures)
    return [each.verdict for each in judge(rows)]


@pytest.mark.parametrize(
    ("case", "figure", "good", "bad"),
    [
        ("noon", "chat_within_budget", 0.99, 0.989),
        ("noon", "bulk_s", 115, 116),
        ("from-1200s", "bulk_s", 115, 116),
        ("a100", "chat_within_budget", 0.931, 0.929),
        ("batch-32", "chat_within_budget", 0.931, 0.929),
        ("whole", "chat_within_budget", 0.95, 0.949),
        ("no-tpot", "chat_within_budget", 0.95, 0.949),
        ("hosted", "chat_without_429", 0.99, 0.989),
        ("hosted", "spare_tokens_used", 0.7, 0.69),
        ("alone-far", "bulk_s", 105, 106),
        ("light", "chat_queue_p99_ms", 0.99, 1),
        ("nine", "goodput_kept", 0.81, 0.8),
    ],
)
def test_each_target_can_be_missed(case, figure, good, bad):
    assert set(verdicts(case, **{figure: good})) == {"met"}
    assert verdicts(case, **{figure: bad}).count("missed") == 1


def test_dropping_a_bulk_call_meets_no_target():
    assert verdicts("noon", bulk_failed=1) == ["missed: bulk calls failed"] * 2


def test_the_best_cap_is_the_quickest_that_keeps_chat_in_budget():
    rows = [
        {"way": f"cap-{cap}", "chat_within_budget": kept, "bulk_s": seconds}
        for cap, kept, seconds in ((16, 1, 150), (32, 0.99, 110), (64, 0.9, 90))
    ]
    mark_best_cap(rows)
    assert [row["way"] for row in rows if "note" in row] == ["cap-32"]


def test_spare_tokens_count_only_what_was_served_while_both_ran():
    def call(group, start_s, wait_s, tokens, status="ok"):
        times = {"start_ms": start_s * 1000, "ttft_ms": wait_s * 1000 if status == "ok" else None}
        return {
            "group": group,
            "status": status,
            "input_tokens": tokens,
            "output_tokens": 0,
        } | times

    records = [
        call("chat", 1, 0, 900_000),
        call("chat", 70, 0, 400_000),
        call("bulk", 60, 1, 800_000),
        call("bulk", 60, 61, 500_000),
        call("bulk", 60, 0, 500_000, "error"),
    ]
    assert share_of_spare_tokens(records) == 0.5


def test_a_last_span_without_a_good_call_counts():
    records = [{"start_ms": s * 1000, "within_budget": s < 60} for s in range(90)]
    figures = overload_figures(Result(None, {"records": records}, [], {}))
    assert (figures["goodput_by_span"], figures["goodput_kept"]) == ([1, 1, 0], 0)


def test_affinity_has_to_beat_round_robin():
    for rate, verdict in ((0.11, "met"), (0.1, "missed")):
        rows = [{"way": "nginx", "hit_rate": 0.1}, {"way": "pacer", "hit_rate": rate}]
        judged = judge_affinity([row | {"case": "2m"} for row in rows])
        assert [each.verdict for each in judged] == [verdict]


def test_a_missing_trace_is_named_with_its_source(tmp_path):
    with pytest.raises(Spoiled, match=r"no AzureLLMInferenceTrace_code.csv.*github.com.*--traces"):
        CODE.path_in(tmp_path)


def test_markdown_leaves_out_empty_columns():
    assert figures_grid([{"bulk_s": 2}, {"note": None}], COLUMNS, "markdown").splitlines() == [
        "| Bulk takes |",
        "|---|",
        "| 2.0 s |",
        "| - |",
    ]
