"""The semantic cache, with made-up vectors. tests/similar has a real embedding model."""

import pytest
from harness.checks import assert_has
from harness.dialects import ANSWER, STREAM_ROUTES, usage_of
from harness.failover import refuse, saying, several_models, story, text_of
from harness.upstream import hang, whole

VECTORS = {"near": [0.99, 0.05], "up": [0.97, 0.26], "nearly up": [0.97, 0.2], "far": [0.6, 0.8]}


def embedding(vector):
    return whole({"data": [{"index": 0, "embedding": vector}], "usage": usage_of("embeddings")})


@pytest.fixture
def embedder(start_upstream):
    return start_upstream(lambda request: embedding(VECTORS.get(request.json["input"], [7, 0])))


@pytest.fixture
def similar(start_gateway, upstream, embedder):
    def start(**settings):
        settings = {"model": "e", "threshold": 0.98, "timeout_ms": 10000} | settings
        budget = {"models": ["a"], "cache": {"ttl": "1h", "scope": "tenant", "similar": settings}}
        return start_gateway(several_models({"a": upstream, "e": embedder}, budget))

    return start


def result(gateway, *arguments, **members):
    response = gateway.call(*arguments, **members)
    assert response.status == 200, response
    return response.headers["x-pacer-cache"]


def test_a_near_question_gets_the_answer(similar, embedder):
    gateway = similar()
    for route in STREAM_ROUTES:
        prompts = ["first one", "first one", "The first one", "far"]
        results = [result(gateway, route, prompt=prompt, store=False) for prompt in prompts]
        assert results == ["miss", "hit", "similar", "miss"]
    assert embedder.request().json == {"model": "real-e", "input": "first one"}
    gateway.call()
    paid, again = [gateway.call(prompt="near", stream=True) for _ in range(2)]
    assert text_of(paid) == text_of(again) == ANSWER and paid.headers["x-pacer-attempts"] == "0"
    trace = gateway.trace(paid)
    assert_has(trace, cache="similar", model="a", wasted_usd=0)
    assert story(trace) == ["e embed ok"] and trace["cost_usd"] == pytest.approx(11e-6)
    assert_has(gateway.trace(again), cache="similar", attempts=[], cost_usd=0)


def test_the_nearest_wins(similar, upstream):
    upstream.play(saying("A"), saying("B"))
    gateway = similar(threshold=0.97)
    assert [result(gateway, prompt=prompt) for prompt in ("level", "up")] == ["miss", "miss"]
    answers = [text_of(gateway.call(prompt=each, stream=True)) for each in ("near", "nearly up")]
    assert answers == ["A", "B"]


def test_all_but_the_question_must_be_equal(similar):
    gateway, asked = similar(), {"role": "user", "content": "near"}
    gateway.call()
    for members in [
        {"messages": [{"role": "system", "content": "Answer in French."}, asked]},
        {"messages": [asked, {"role": "assistant", "content": "A"}, asked]},
        {"messages": [asked | {"role": "assistant"}]},
        {"tools": [{"type": "function"}]},
        {"response_format": {"type": "json_object"}},
        {"headers": {"x-pacer-tenant": "other"}},
    ]:
        assert result(gateway, prompt="near", **members) == "miss", members
    assert result(gateway, prompt="near") == "similar"
    gateway.request("DELETE", "/pacer/cache")
    assert result(gateway, prompt="near") == "miss"


def test_numbers_and_negations_must_agree(similar, embedder):
    gateway = similar()  # all of these have the same vector
    for prompt in [
        "5 by 2",
        "2 by 5",
        "-5 by 2",
        "5.2",
        "five",
        "six",
        "5 by 2, not",
        "it",
        "isn't",
    ]:
        assert result(gateway, prompt=prompt) == "miss", prompt
    for prompt in ["Divide 5 by 2.", "FIVE!", "It isn\u2019t", "It is not"]:
        assert result(gateway, prompt=prompt) == "similar", prompt
    asked = len(embedder.requests)
    assert result(gateway, prompt="long " * 200) == "miss" and len(embedder.requests) == asked


def test_a_failing_embedder_makes_a_miss(similar, embedder):
    gateway = similar(timeout_ms=1000)
    gateway.call()
    vectors = [[], [0, 0], [1], "AAAA", [[1, 0]], [1e300, 0], [1] * 5000, None]
    for number, script in enumerate([refuse(500), [hang], *map(embedding, vectors)]):
        embedder.play(script)
        results = [result(gateway, prompt="x" * (number + 1)) for _ in range(2)]
        assert results == ["miss", "hit"], number


def test_a_client_may_leave_while_its_question_is_embedded(similar, embedder):
    embedder.play([hang])
    gateway = similar()
    with gateway.send():
        asked = embedder.request()
    assert asked.hung_up.wait(5)
    assert story(gateway.traces(1)[0]) == ["e embed cancelled"]
