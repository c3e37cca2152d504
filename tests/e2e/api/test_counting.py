"""How the gateway counts a call's input: exactly, or by an estimate that it calibrates."""

import json
import re
import select
import time

import pytest
from harness import corpus
from harness.checks import assert_error
from harness.dialects import ROUTES, answer, request_body, usage_of
from harness.gateway import one_model

O200K = {"tokenizer": "o200k_base"}
AROUND_A_MESSAGE = 4  # with its role
# It takes the tokenizer far longer than the gateway needs for a small call.
SLOW_PROMPT = "a" * 1_000_000


def counted(gateway, body, route="chat", workflow="default"):
    """The count that a refusal names."""
    response = gateway.call(route, body, {"x-pacer-workflow": workflow})
    assert_error(response, 400, "input_too_large", route=route)
    return int(re.search(r"about (\d+) tokens", response.json["error"]["message"])[1])


@pytest.mark.parametrize("route", ROUTES)
def test_short_and_long_prompts_are_counted_exactly(serve, route):
    gateway = serve({"max_input_tokens": 1}, model=O200K)
    around = AROUND_A_MESSAGE if route in ("chat", "messages") else 0
    for language in corpus.LANGUAGES:
        for sentences in (5, 1000):
            prompt = corpus.text(language, 0, sentences)
            for escapes in (True, False):
                body = json.dumps(request_body(route, prompt), ensure_ascii=escapes).encode()
                assert counted(gateway, body, route) == corpus.count("o200k_base", prompt) + around


@pytest.mark.parametrize("limit", ["max_input_tokens", "context_tokens"])
@pytest.mark.parametrize("sentences", [5, 500])
def test_the_last_token_decides_and_instructions_count(serve, limit, sentences):
    prompt, instructions = corpus.text("code", 0, sentences), corpus.text("korean", 0, 3)
    fits = sum(corpus.count("o200k_base", each) for each in (prompt, instructions))
    fits += AROUND_A_MESSAGE
    for most, status in ((fits, 200), (fits - 1, 400)):
        budget, model = {"instructions": instructions}, dict(O200K)
        (model if limit == "context_tokens" else budget)[limit] = most
        assert serve(budget, model=model).call(prompt=prompt).status == status


def test_max_cost_usd_leaves_the_output_what_the_exact_input_does_not_take(serve, upstream):
    prompt = corpus.text("emoji", 0, 50)
    gateway = serve(
        {"max_cost_usd": 0.001, "models": ["m"]}, model=O200K | {"price": {"input": 1, "output": 1}}
    )
    assert gateway.call(prompt=prompt, max_tokens=5000).status == 200
    left = 1000 - corpus.count("o200k_base", prompt) - AROUND_A_MESSAGE
    assert upstream.requests[0].json["max_tokens"] == left


def test_a_request_that_surely_fits_is_not_counted(serve, upstream):
    upstream.play(answer("chat", usage=None).script)
    gateway = serve({"max_input_tokens": 100_000}, model=O200K)
    trace = gateway.trace(gateway.call(prompt="a" * 8000))
    assert trace["input_tokens"] == 8000 // 4 + AROUND_A_MESSAGE  # exactly, it is half of that


def test_a_long_count_holds_up_no_other_stream(serve):
    gateway = serve({"max_input_tokens": 1000}, model=O200K)
    counted(gateway, request_body("chat", "word " * 2000))  # loads the tokenizer
    started, longest, finished = time.monotonic(), 0, 0
    with gateway.send(prompt=SLOW_PROMPT) as slow:
        while not select.select([slow.socket], [], [], 0)[0]:
            response = gateway.call(stream=True)
            assert response.status == 200
            longest, finished = max(longest, response.seconds), finished + 1
        assert_error(slow.response().read(), 400, "input_too_large", 125_000 + AROUND_A_MESSAGE)
    # On the loop, the count would be nearly all of the time, and one stream would wait through it.
    assert finished >= 3 and longest < 0.75 * (time.monotonic() - started)


def test_a_call_may_end_while_it_is_counted(serve, upstream):
    gateway = serve({"max_input_tokens": 500_000}, model=O200K)
    for _ in range(6):  # more than there are threads, so that some have not begun
        gateway.send(prompt=SLOW_PROMPT).close()
    late = gateway.call(headers={"x-pacer-deadline-ms": "50"}, prompt=SLOW_PROMPT)
    assert_error(late, 504, "deadline_exceeded")
    assert not upstream.requests
    assert gateway.call(prompt=SLOW_PROMPT).status == 200


def test_a_reload_reads_a_changed_tokenizer_file(start_gateway, upstream, tmp_path):
    def write(merges):
        model = {"vocab": {"a": 0, "aa": 1}, "merges": merges}
        file.write_text(json.dumps({"model": model, "pre_tokenizer": {"type": "ByteLevel"}}))

    file, body = tmp_path / "tokenizer.json", request_body("embeddings", "a" * 100)
    write([])
    config = one_model(upstream, {"max_input_tokens": 1}, model={"tokenizer": str(file)})
    gateway = start_gateway(config)
    assert counted(gateway, body, "embeddings") == 100
    write(["a a"])
    gateway.reload(config)
    gateway.wait_for_log("reloaded")
    assert counted(gateway, body, "embeddings") == 50


def calibrating(serve, upstream, report):
    """A gateway that learns through "default", and tells its estimate through "ask"."""
    upstream.play(lambda sent: answer("chat", usage=usage_of("chat", report(sent))).script(sent))
    # With a cost limit and no output cap, every call's count matters.
    workflows = {"default": {"max_cost_usd": 100}, "ask": {"max_input_tokens": 1}}
    workflows = {name: budget | {"models": ["m"]} for name, budget in workflows.items()}
    return serve(model={"price": {"input": 1, "output": 1}}, workflows=workflows)


@pytest.mark.parametrize(("name", "template"), [("o200k_base", 3), ("cl100k_base", 120)])
def test_the_calibrated_estimate_is_within_15_percent(serve, upstream, name, template):
    def report(sent):
        content = sent.json["messages"][0]["content"]
        return corpus.count(name, content) + AROUND_A_MESSAGE + template

    gateway = calibrating(serve, upstream, report)
    for seed in range(12):
        for language in corpus.LANGUAGES:
            assert gateway.call(prompt=corpus.text(language, seed, 10 + 8 * seed)).status == 200
    for language in corpus.LANGUAGES:
        for seed, sentences in ((100, 40), (101, 200), (102, 3000)):
            prompt = corpus.text(language, seed, sentences)
            body = json.dumps(request_body("chat", prompt), ensure_ascii=seed % 2).encode()
            exact = corpus.count(name, prompt) + AROUND_A_MESSAGE
            estimate = counted(gateway, body, workflow="ask")
            print(language, sentences, f"{estimate / exact - 1:+.1%}")
            assert estimate == pytest.approx(exact, rel=0.15), language


def test_images_and_wild_reports_teach_nothing(serve, upstream):
    prompt, reports = corpus.text("english", 0, 100), iter([3000, 5, 10**9, 3000])
    gateway = calibrating(serve, upstream, lambda sent: next(reports))
    before = counted(gateway, request_body("chat", prompt), workflow="ask")
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    for content in ([{"type": "text", "text": prompt}, image], prompt, prompt):
        assert gateway.call(prompt=content).status == 200
        assert counted(gateway, request_body("chat", prompt), workflow="ask") == before
    assert gateway.call(prompt=prompt).status == 200
    assert counted(gateway, request_body("chat", prompt), workflow="ask") > 1.3 * before
