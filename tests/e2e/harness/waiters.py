"""Calls that wait for another's answer, by the gauge that counts them."""

from .prometheus import Page
from .wire import wait_for


def waiters(gateway):
    return sum(Page(node).total("cache_waiters") for node in getattr(gateway, "nodes", [gateway]))


def wait_for_waiters(gateway, count):
    wait_for(lambda: waiters(gateway) == count, f"{count} calls to wait")


def join(gateway, count, leaders=0, **call):
    """Starts identical calls, and gives their connections once all but `leaders` of them wait."""
    before = waiters(gateway)
    connections = [gateway.send(**call) for _ in range(count)]
    wait_for_waiters(gateway, before + count - leaders)
    return connections
