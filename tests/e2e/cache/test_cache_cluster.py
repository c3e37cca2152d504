"""Single-flight across nodes, where the leaders fail."""

import threading

from harness.failover import after, refuse, several_models
from harness.upstream import until
from harness.waiters import join


def test_nobody_waits_for_a_third_leader(start_nodes, upstream):
    gates = [threading.Event() for _ in range(3)]
    upstream.play(*[after(until(gate), refuse(400)) for gate in gates])
    budget = {"cache": {"ttl": "1h", "scope": "tenant"}}
    first, *others = start_nodes(several_models({"a": upstream}, budget), count=4)
    connections = [first.send()]
    upstream.request(0)
    connections += [join(node, 1)[0] for node in others]
    gates[0].set()
    upstream.request(1)
    gates[1].set()
    upstream.request(3)  # while the one before it is still open
    gates[2].set()
    assert [each.response().read().status for each in connections] == [400] * 4
