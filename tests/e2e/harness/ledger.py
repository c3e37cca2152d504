"""Reads the ledger, as `pacer usage` prints it."""

import json

from .gateway import run_pacer
from .wire import wait_for

ALL_DAYS = ("--from", "2020-01-01", "--to", "2099-01-01")


def bill(source, by="tenant", period=ALL_DAYS):
    done = run_pacer("usage", "--by", by, "--format", "json", *period, *source)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def rows(source, by="tenant", period=ALL_DAYS):
    """By their one label, or by a tuple of them."""
    labels = by.split(",")
    return {
        tuple(row[label] for label in labels) if labels[1:] else row[by]: row
        for row in bill(source, by, period)["rows"]
    }


def await_total(source, figure, amount):
    def total():
        return sum(row[figure] for row in rows(source).values())

    wait_for(lambda: total() >= amount, f"{amount} {figure} in the ledger", every=0.2)
    assert total() == amount
