"""The rules by which the benchmark on real engines scales its load, stops a trial and judges."""

import time
from pathlib import Path

import pytest

from benchmarks.engine.client import Call
from benchmarks.engine.shape import Shape
from benchmarks.engine.trial import Engine, Load, Trial
from benchmarks.engine.verdicts import judge

SHAPE = Shape(340, 22, 8)


def answer(call, events, counted, finish="length", after_s=0.1):
    call.token_times = [call.due_at + after_s] * events
    call.usage, call.finish, call.done = {"completion_tokens": counted}, finish, True
    call.ended_at = call.due_at + after_s
    return call


def load(order="chat-first", best_cap=None):
    return Load(Trial(Engine("ollama", Path(), 0), SHAPE, order, "cap-1", 100, True, best_cap))


def test_an_engine_at_half_the_speed_gets_twice_the_time():
    assert (SHAPE.max_ttft_ms, SHAPE.max_tpot_ms, round(SHAPE.gap_s, 3)) == (2000, 200, 2.5)


@pytest.mark.parametrize("order", ["chat-first", "bulk-first"])
def test_only_chat_that_comes_after_the_bulk_work_counts(order):
    each = load(order)
    assert len(each.counted) == 100 and each.counted[0].due_at > each.bulk_at
    assert (each.chat[0].due_at < each.bulk_at) == (order == "chat-first")
    assert len({call.prompt for call in each.bulk}) == len(each.bulk) == 25


@pytest.mark.parametrize(
    ("events", "counted", "finish", "whole"),
    [
        (200, 200, "length", True),
        (149, 150, "stop", True),
        (150, 150, "length", False),
        (230, 200, "length", False),
        (150, 200, "length", False),
        (200, 200, None, False),
    ],
)
def test_a_cut_a_gap_or_a_repeat_is_not_whole(events, counted, finish, whole):
    assert (answer(Call("", 200), events, counted, finish).flaw is None) == whole


def test_a_trial_stops_at_the_sixth_miss_of_a_hundred():
    each = load()
    for call in each.counted[:6]:
        assert each.reason_to_stop() is None
        answer(call, 16, 16, after_s=2.1)
    assert "cannot reach" in each.reason_to_stop()


def test_a_cap_goes_on_only_if_it_is_ahead_of_the_best():
    each = load(best_cap={"way": "cap-2", "bulk_s": 4, "checkpoint_tokens": 200})
    each.bulk_at = each.bulk[0].due_at = each.bulk[1].due_at = time.monotonic() - 2
    answer(each.bulk[0], 200, 200)
    assert "no quicker than cap-2" in each.reason_to_stop()
    answer(each.bulk[1], 20, 20)
    assert each.reason_to_stop() is None


@pytest.mark.parametrize(
    ("change", "missed"),
    [
        ({}, []),
        ({"chat_within_budget": 0.94}, ["Chat in budget"]),
        ({"bulk_failed": 1}, ["Chat in budget"]),
        ({"bulk_s": 111}, ["Bulk's time over cap-2"]),
        ({"bulk_length": 0.9}, ["Bulk's time over cap-2"]),
        ({"wasted": 0.05}, ["Work thrown away"]),
    ],
)
def test_pacer_is_held_against_the_quickest_cap_that_keeps_chat(change, missed):
    good = {"case": "", "chat_within_budget": 0.95, "bulk_failed": 0, "bulk_length": 1}
    figures = [
        good | {"way": "cap-3", "bulk_s": 80, "chat_within_budget": 0.9},
        good | {"way": "cap-2", "bulk_s": 100},
        good | {"way": "cap-1", "bulk_s": 120},
        good | {"way": "pacer", "bulk_s": 109, "wasted": 0.04} | change,
    ]
    assert [each.figure for each in judge(figures) if each.verdict != "met"] == missed
