"""How often `similar` is right and wrong with a real embedding model, through the real gateway."""

from collections import namedtuple
from pathlib import Path

import pytest
from embedder import Embedder
from harness.dialects import healthy
from harness.failover import several_models
from harness.gateway import Gateway
from harness.upstream import Upstream

Pair = namedtuple("Pair", "kind stored asked")
KINDS = ("paraphrase", "negation", "number", "other")
THRESHOLDS = [hundredths / 100 for hundredths in range(80, 100)]
FALSE_HITS_ALLOWED = 0.05


def read_pairs():
    pairs = []
    for line in Path(__file__).with_name("pairs.txt").read_text().splitlines():
        if line.startswith("["):
            kind = line.strip("[]")
        elif " | " in line:
            pairs.append(Pair(kind, *line.split(" | ")))
    return pairs


TUNING, HELD_OUT = read_pairs()[::2], read_pairs()[1::2]


@pytest.fixture(scope="module")
def embedder():
    return Embedder()


@pytest.fixture(scope="module")
def hits(embedder, tmp_path_factory):
    """Gives the pairs whose second question gets the first one's answer, each in its own tenant."""
    servers = {"a": Upstream(healthy), "e": Upstream(embedder.script)}
    config = several_models(servers)
    for threshold in [None, *THRESHOLDS]:
        similar = {"model": "e", "threshold": threshold, "timeout_ms": 30000}
        cache = {"ttl": "1h", "scope": "tenant", "similar": similar}
        config["workflows"][str(threshold)] = {"models": ["a"], "cache": cache}
    gateway = Gateway(tmp_path_factory.mktemp("gateway"), config)

    def is_hit(pair, threshold):
        headers = {"x-pacer-workflow": str(threshold), "x-pacer-tenant": str(hash(pair))}
        gateway.call(headers=headers, prompt=pair.stored)
        response = gateway.call(headers=headers, prompt=pair.asked)
        assert response.status == 200, response
        return response.headers["x-pacer-cache"] == "similar"

    try:
        gateway.wait_until_listening()
        yield lambda pairs, threshold=None: [pair for pair in pairs if is_hit(pair, threshold)]
    finally:
        gateway.finish()
        for server in servers.values():
            server.stop()


@pytest.fixture(scope="module")
def chosen(hits):
    """The lowest threshold at which few enough of the tuning part's pairs are false hits."""
    wrong = [pair for pair in TUNING if pair.kind != "paraphrase"]
    allowed = FALSE_HITS_ALLOWED * len(wrong)
    for threshold in THRESHOLDS:
        if len(wrong := hits(wrong, threshold)) <= allowed:
            return threshold
    pytest.fail("no threshold is safe enough")


def counts(pairs):
    return {kind: sum(pair.kind == kind for pair in pairs) for kind in KINDS}


def test_the_default_is_the_threshold_that_the_tuning_part_gives(hits, embedder, chosen):
    near = [p for p in HELD_OUT if embedder.vector(p.stored) @ embedder.vector(p.asked) >= chosen]
    served = hits(HELD_OUT)
    print(f"\nthreshold {chosen}\nheld-out pairs {counts(HELD_OUT)}")
    print(f"served         {counts(served)}\ncosine alone   {counts(near)}")
    print(*[f"false hit: {pair}" for pair in served if pair.kind != "paraphrase"], sep="\n")
    assert set(served) <= set(near)
    assert counts(served)["paraphrase"] > len(served) / 2
    assert served + hits(TUNING) == hits(HELD_OUT + TUNING, chosen)
