"""The rule by which benchmarks/why judges a piece of advice."""

import pytest

from benchmarks.why.verdict import HELPS, MEAN, NO_EFFECT, WORSE, Effect, Figures, verdict_on


def figures(calls=200, good=1.0, cut=0.0, usd=1.0, ms=1000):
    return Figures(calls, good, cut, usd, {MEAN: ms})


@pytest.mark.parametrize(
    ("own", "other", "verdict"),
    [
        ({}, {}, NO_EFFECT),
        ({"ms": 500}, {}, HELPS),
        ({"ms": 500}, {"ms": 1200}, HELPS),
        ({"ms": 500}, {"ms": 1300}, WORSE),
        ({"ms": 500}, {"good": 0.95}, WORSE),
        ({"ms": 500, "cut": 0.2}, {}, HELPS),
        ({"ms": 500, "cut": 0.4}, {}, WORSE),
        ({"cut": 0.1}, {}, WORSE),
        ({"ms": 500, "usd": 1.5}, {}, HELPS),
        ({"ms": 500, "usd": 2}, {}, WORSE),
        ({"usd": 1.5}, {}, WORSE),
    ],
)
def test_a_price_must_be_told_and_must_buy_something(own, other, verdict):
    effects = [Effect(figures(), figures(**own), True, 1.5)]
    assert verdict_on([*effects, Effect(figures(), figures(**other), False, 1)]) == verdict


def test_a_loss_that_may_be_chance_is_a_doubt_and_no_verdict():
    effects = [Effect(figures(32, 0.88), figures(32, 0.75), False, 1)]
    assert (verdict_on(effects, 0), verdict_on(effects)) == (WORSE, NO_EFFECT)
