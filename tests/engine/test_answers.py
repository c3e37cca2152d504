import pytest
from sdk_calls import NOT_FOUND, chat, completions, messages, responses

QUESTION = "What is the capital of France?"
LONG_TASK = "Write a long story about a lighthouse keeper."
CUT_SHORT = {chat: "length", completions: "length", responses: "incomplete", messages: "max_tokens"}

# The SDK marks the completions route as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
streamed_and_whole = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


@pytest.fixture(scope="module", params=[chat, completions, responses, messages])
def ask(request, engine):
    try:
        request.param(engine, "smollm2", QUESTION, False, cap=2)
    except NOT_FOUND:
        if request.param is chat:
            raise
        pytest.skip(f"this llama-server has no {request.param.__name__} route")
    return request.param


@streamed_and_whole
def test_the_answer_and_its_token_counts_are_the_engines(engine, pacer, ask, stream):
    direct = ask(engine, "smollm2", QUESTION, False)
    answer = ask(pacer.url, "answer", QUESTION, stream)
    assert "Paris" in answer.text
    assert (answer.text, answer.stop) == (direct.text, direct.stop)
    trace = pacer.trace(answer)
    assert (trace["status"], trace["model"], trace["stream"]) == ("ok", "small", stream)
    assert trace["usage_estimated"] is False
    assert (trace["input_tokens"], trace["output_tokens"]) == direct.tokens
    assert (trace["ttft_ms"] is not None) == stream


@pytest.fixture(scope="module")
def longer_answer(engine, ask):
    answer = ask(engine, "smollm2", LONG_TASK, False, cap=24)
    assert answer.tokens[1] >= 24, "the model stopped by itself, so no cap can be seen"
    return answer


@streamed_and_whole
@pytest.mark.parametrize("callers_cap", [None, 100])
def test_max_output_tokens_stops_the_engine(pacer, ask, longer_answer, stream, callers_cap):
    answer = ask(pacer.url, "capped", LONG_TASK, stream, cap=callers_cap)
    assert 0 < len(answer.text) < len(longer_answer.text)
    trace = pacer.trace(answer)
    assert (trace["output_tokens"], trace["usage_estimated"]) == (16, False)


def test_truncate_ends_a_stream_cleanly_at_the_deadline(pacer, ask):
    # ignore_eos keeps even a fast machine writing.
    answer = ask(pacer.url, "hurried", LONG_TASK, True, ignore_eos=True)
    assert answer.text
    assert answer.stop == CUT_SHORT[ask]
    trace = pacer.trace(answer)
    assert trace["status"] == "truncated"
    assert 3000 <= trace["total_ms"] < 6000
    # The engine has one slot, so this is answered only if the cut stream gave it up.
    assert "Paris" in ask(pacer.url, "answer", QUESTION, False).text
