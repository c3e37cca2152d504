"""`pacer sim`, as the official SDKs and a plain client see it."""

import json
import math
import re
import subprocess

import anthropic
import openai
import pydantic
import pytest
from harness.client import Connection
from harness.dialects import PATHS, ROUTES, STREAM_ROUTES, request_body
from harness.gateway import PACER, run_pacer
from harness.wire import PATIENCE, wait_for

QUESTION = [{"role": "user", "content": "What is the weather like?"}]
CAP_NAMES = dict.fromkeys(STREAM_ROUTES, "max_tokens") | {"responses": "max_output_tokens"}


class Place(pydantic.BaseModel):
    city: str
    날씨: bool


class Trip(pydantic.BaseModel):
    stops: list[Place]
    days: int


class Sim:
    def __init__(self, port, cleanup):
        self.port, self.cleanup = port, cleanup
        # Strict validation holds every reply to the SDK's own types.
        usual = {"api_key": "any", "max_retries": 0, "_strict_response_validation": True}
        self.openai = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", **usual)
        self.anthropic = anthropic.Anthropic(base_url=f"http://127.0.0.1:{port}", **usual)
        cleanup.callback(self.openai.close)
        cleanup.callback(self.anthropic.close)

    def request(self, method, path, body=None, headers=None):
        with Connection(self.port) as connection:
            return connection.request(method, path, body, headers)

    def send(self, route="chat", fault=None, **members):
        connection = self.cleanup.enter_context(Connection(self.port))
        body = request_body(route, **members)
        return connection.send("POST", PATHS[route], body, {"x-sim-fault": fault})

    def call(self, route="chat", fault=None, **members):
        with self.send(route, fault, **members) as connection:
            return connection.response().read()

    @property
    def stats(self):
        return self.request("GET", "/sim/stats").json

    def wait_for_stats(self, **wanted):
        wait_for(lambda: wanted.items() <= self.stats.items(), wanted)

    def metric(self, name):
        text = self.request("GET", "/metrics").body.decode()
        return float(re.search(rf"^vllm:{name}{{.*}} (\S+)$", text, re.MULTILINE)[1])


@pytest.fixture
def start_sim(cleanup):
    def stop(process):
        process.terminate()
        try:
            assert process.communicate(timeout=PATIENCE)[1] == ""
            assert process.returncode == 0
        finally:
            process.kill()

    def start(*arguments):
        command = [PACER, "sim", "--listen", "127.0.0.1:0", *map(str, arguments)]
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        cleanup.callback(stop, process)
        found = re.fullmatch(r"listening on http://127.0.0.1:(\d+)\n", process.stderr.readline())
        return Sim(int(found[1]), cleanup)

    return start


@pytest.fixture
def sim(start_sim):
    return start_sim("--profile", "instant", "--output-tokens", 20)


@pytest.fixture(params=[0, 5], ids=["plain", "reasoning"])
def reasoning(request):
    return request.param


@pytest.fixture
def thinker(start_sim, reasoning):
    return start_sim("--profile", "instant", "--output-tokens", 20, "--reasoning-tokens", reasoning)


def test_chat_is_the_same_streamed_and_whole(thinker, reasoning):
    chat, request = thinker.openai.chat.completions, {"model": "m", "messages": QUESTION, "n": 2}
    whole = chat.create(**request)
    with chat.stream(**request, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    texts = [choice.message.content for choice in whole.choices]
    assert texts == [choice.message.content for choice in streamed.choices]
    assert [len(text.split()) for text in texts] == [20, 20] and texts[0] != texts[1]
    assert {choice.finish_reason for choice in whole.choices + streamed.choices} == {"stop"}
    assert whole.usage == streamed.usage
    assert whole.usage.completion_tokens == 2 * (20 + reasoning)
    assert whole.usage.completion_tokens_details.reasoning_tokens == 2 * reasoning


def test_responses_is_the_same_streamed_and_whole(thinker, reasoning):
    whole = thinker.openai.responses.create(model="m", input="Hello")
    with thinker.openai.responses.stream(model="m", input="Hello") as stream:
        events = list(stream)
        streamed = stream.get_final_response()
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert whole.output_text == streamed.output_text == "".join(deltas) and len(deltas) == 20
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert whole.usage == streamed.usage and whole.usage.output_tokens == 20 + reasoning
    assert len(whole.output) == (2 if reasoning else 1)
    counted = thinker.openai.responses.input_tokens.count(model="m", input="Hello")
    assert counted.input_tokens == whole.usage.input_tokens


def test_messages_is_the_same_streamed_and_whole(thinker, reasoning):
    messages, request = thinker.anthropic.messages, {"model": "m", "messages": QUESTION}
    whole = messages.create(**request, max_tokens=100)
    with messages.stream(**request, max_tokens=100) as stream:
        streamed = stream.get_final_message()
    assert whole.content[-1].text == streamed.content[-1].text
    assert [block.type for block in streamed.content] == ["thinking"] * bool(reasoning) + ["text"]
    assert whole.stop_reason == streamed.stop_reason == "end_turn"
    assert whole.usage.output_tokens == streamed.usage.output_tokens == 20 + reasoning
    assert messages.count_tokens(**request).input_tokens == whole.usage.input_tokens


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_completions_stops_at_its_default_cap(sim):
    whole = sim.openai.completions.create(model="m", prompt=["a", "b"])
    assert [choice.finish_reason for choice in whole.choices] == ["length", "length"]
    assert whole.usage.completion_tokens == 32
    events = sim.call("completions", prompt=["a", "b"], stream=True).events
    choices = [data["choices"][0] for _, data in events[:-1]]
    assert "".join(c["text"] for c in choices if c["index"] == 1) == whole.choices[1].text


def test_embeddings_agree_as_floats_and_base64(sim):
    request = {"model": "m", "input": ["a", "b", "a"], "dimensions": 10}
    floats = [
        v.embedding for v in sim.openai.embeddings.create(**request, encoding_format="float").data
    ]
    lenient = openai.OpenAI(base_url=sim.openai.base_url, api_key="any")
    with lenient:
        packed = [vector.embedding for vector in lenient.embeddings.create(**request).data]
    assert floats[0] == floats[2] != floats[1]
    assert packed == [pytest.approx(vector) for vector in floats]
    assert math.hypot(*floats[0]) == pytest.approx(1)
    assert len(sim.call("embeddings", prompt=[1, 2, 3]).json["data"]) == 1


def test_a_tool_conversation_on_chat(thinker):
    chat = thinker.openai.chat.completions
    request = {"model": "m", "tools": [openai.pydantic_function_tool(Trip)]}
    with chat.stream(**request, messages=QUESTION) as stream:
        [choice] = stream.get_final_completion().choices
    [call] = choice.message.tool_calls
    assert choice.finish_reason == "tool_calls" and call.function.parsed_arguments.stops[0].city
    [whole] = chat.create(**request, messages=QUESTION).choices
    assert whole.message.tool_calls[0].function.arguments == call.function.arguments
    result = {"role": "tool", "tool_call_id": call.id, "content": "booked"}
    [last] = chat.create(**request, messages=[*QUESTION, whole.message, result]).choices
    assert last.finish_reason == "stop" and last.message.content


def test_a_tool_conversation_on_responses(thinker):
    tool = {"type": "function", "name": "plan", "parameters": Trip.model_json_schema()}
    request = {"model": "m", "tools": [tool | {"name": "other"}, tool]}
    choice = {"type": "function", "name": "plan"}
    with thinker.openai.responses.stream(**request, input="Go", tool_choice=choice) as stream:
        call = stream.get_final_response().output[-1]
    assert call.name == "plan" and Trip.model_validate_json(call.arguments)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "booked"}
    assert thinker.openai.responses.create(**request, input=[result]).output_text


def test_a_tool_conversation_on_messages(thinker):
    messages, tool = thinker.anthropic.messages, {"input_schema": Trip.model_json_schema()}
    request = {"model": "m", "max_tokens": 200, "tools": [tool | {"name": "plan"}]}
    with messages.stream(**request, messages=QUESTION) as stream:
        call = stream.get_final_message().content[-1]
    whole = messages.create(**request, messages=QUESTION)
    assert Trip.model_validate(call.input) and whole.content[-1].input == call.input
    assert whole.stop_reason == "tool_use"
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id}]}
    assert messages.create(**request, messages=[*QUESTION, result]).stop_reason == "end_turn"


def test_json_output_fits_its_schema(sim):
    chat = sim.openai.chat.completions.parse(model="m", messages=QUESTION, response_format=Trip)
    assert chat.choices[0].message.parsed.days == 1
    assert sim.openai.responses.parse(model="m", input="Go", text_format=Trip).output_parsed.stops
    free = sim.call(response_format={"type": "json_object"}, max_tokens=50, ignore_eos=True).json
    assert json.loads(free["choices"][0]["message"]["content"])["answer"]


@pytest.mark.parametrize(
    ("members", "tokens", "finish"),
    [
        ({}, 20, "stop"),
        ({"max_tokens": 7}, 7, "length"),
        ({"max_tokens": 20}, 20, "length"),
        ({"max_completion_tokens": 300}, 20, "stop"),
        ({"max_tokens": 300, "ignore_eos": True}, 300, "length"),
        ({"max_tokens": 300, "min_tokens": 300}, 300, "length"),
        ({"max_tokens": 300, "min_tokens": 40}, 40, "stop"),
    ],
)
def test_the_length_rule(sim, members, tokens, finish):
    answer = sim.call(**members).json
    assert len(answer["choices"][0]["message"]["content"].split()) == tokens
    assert answer["usage"]["completion_tokens"] == tokens
    assert answer["choices"][0]["finish_reason"] == finish


def test_continuous_usage_counts_each_chunk(sim):
    options = {"include_usage": True, "continuous_usage_stats": True}
    events = sim.call(stream=True, stream_options=options, max_tokens=3).events
    assert [data["usage"]["completion_tokens"] for _, data in events[:-1]] == [0, 1, 2, 3, 3, 3]
    assert b"usage" not in sim.call(stream=True).body


def test_the_seed_and_the_prompt_decide_the_answer(start_sim):
    def text(sim, prompt):
        return sim.call(prompt=prompt).json["choices"][0]["message"]["content"]

    one, same, other = (start_sim("--profile", "instant", "--seed", seed) for seed in (1, 1, 2))
    assert text(one, "a") == text(same, "a")
    assert text(other, "a") != text(one, "a") != text(one, "b")


def test_the_prefix_cache_keeps_salts_apart(sim):
    def cached(ending, **members):
        usage = sim.call(prompt="word" * 1000 + ending, **members).json["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    assert [cached("a"), cached("a", cache_salt="1"), cached("a", cache_salt="2")] == [0, 0, 0]
    hit = cached("b", cache_salt="1")
    assert 950 < hit < 1010 and sim.metric("prefix_cache_hits_total") == hit


@pytest.mark.parametrize("timing", [("--ttft-ms", 300), ("--ttft-ms", 100, "--delay-ms", 200)])
def test_scripted_tokens_never_come_early(start_sim, timing):
    response = start_sim(*timing, "--tpot-ms", 50).send(stream=True, max_tokens=5).response()
    assert response.read_until(b"content") - response.started_at >= 0.29
    assert response.read().seconds >= 0.49


def test_a_client_that_leaves_frees_its_slot(start_sim):
    sim = start_sim("--max-batch", 1)
    first = sim.send(stream=True, max_tokens=100000, ignore_eos=True)
    first.response().read_until(b"content")
    second = sim.send(max_tokens=2)
    sim.wait_for_stats(running=1, waiting=1)
    assert sim.metric("num_requests_waiting") == 1
    first.close()
    assert second.response().read().status == 200
    sim.wait_for_stats(requests=2, cancelled=1, completed=1, open=0, running=0)


def test_a_slow_client_gets_it_all_and_holds_up_nobody(sim):
    slow = sim.send(stream=True, max_tokens=100000, ignore_eos=True)
    sim.wait_for_stats(output_tokens=100000, open=1)
    assert sim.call().status == 200
    assert slow.response().read().body.count(b'"content"') == 100001


def test_preempted_streams_still_finish(start_sim):
    sim = start_sim("--kv-tokens", 250)
    calls = [sim.send(max_tokens=200, ignore_eos=True) for _ in range(2)]
    assert [c.response().read().json["usage"]["completion_tokens"] for c in calls] == [200, 200]
    assert sim.metric("num_preemptions_total") >= 1
    too_long = sim.call(max_tokens=300, ignore_eos=True)
    assert too_long.json["error"]["code"] == "context_length_exceeded"


def test_rate_limits_speak_each_api(start_sim):
    sim = start_sim("--profile", "instant", "--requests-per-minute", 1, "--tokens-per-minute", 500)
    too_large = sim.call(prompt="word" * 1000)
    assert too_large.status == 429 and "retry-after" not in too_large.headers
    assert sim.call().headers["x-ratelimit-remaining-requests"] == "0"
    with pytest.raises(openai.RateLimitError) as raised:
        sim.openai.responses.create(model="m", input="Hello")
    assert raised.value.code == "rate_limit_exceeded"
    assert 20 < int(raised.value.response.headers["retry-after"]) <= 60
    limited = sim.call("messages")
    assert limited.json["error"]["type"] == "rate_limit_error"
    assert limited.headers["anthropic-ratelimit-tokens-limit"] == "500"


@pytest.mark.parametrize("route", ROUTES)
def test_faults_before_the_answer(sim, route):
    limited = sim.call(route, "429,retry_after=1500ms")
    assert (limited.status, limited.headers["retry-after"]) == (429, "2")
    assert sim.call(route, "529").status == 529
    assert b"quota" in sim.call(route, "quota").body
    assert sim.call(route, "slow_start,wait=200ms").seconds >= 0.19
    with pytest.raises((ConnectionError, EOFError)):
        sim.call(route, "reset")
    inside = sim.call(route, "error")
    assert inside.status == 200 and inside.json["error"]["message"]
    assert sim.call(route, "cut").cut


@pytest.mark.parametrize("route", STREAM_ROUTES)
def test_faults_inside_a_stream(sim, route):
    def call(fault):
        return sim.call(route, fault, stream=True, **{CAP_NAMES[route]: 16})

    whole = len(call(None).events)
    cut, unfinished = call("cut,after=2"), call("unfinished,after=2")
    assert cut.cut and not unfinished.cut and 2 <= len(cut.events) == len(unfinished.events) < whole
    assert call("error,after=2").events[len(cut.events)][1]["error"]["message"]
    with pytest.raises(json.JSONDecodeError):
        _ = call("malformed").events
    for slow in (call("stall,wait=200ms"), call("crawl,after=12,wait=50ms")):
        assert slow.seconds >= 0.19 and len(slow.events) == whole


def test_the_sdks_raise_on_an_error_in_a_stream(sim):
    request = {"model": "m", "stream": True, "extra_headers": {"x-sim-fault": "error,after=2"}}
    with pytest.raises(openai.APIError, match="simulated"):
        list(sim.openai.chat.completions.create(**request, messages=QUESTION))
    with pytest.raises(openai.APIError, match="simulated"):
        list(sim.openai.responses.create(**request, input="Hello"))
    with pytest.raises(anthropic.APIError, match="simulated"):
        list(sim.anthropic.messages.create(**request, messages=QUESTION, max_tokens=50))


def test_faults_change_while_it_runs(start_sim):
    sim = start_sim("--profile", "instant", "--fault", "500,count=1")
    assert [sim.call().status for _ in range(2)] == [500, 200]
    assert sim.request("PUT", "/sim/faults", b"503,model=big; 429,share=50%").status == 200
    assert {sim.call(model="big").status for _ in range(5)} == {503}
    assert {sim.call().status for _ in range(30)} == {200, 429}
    refused = sim.request("PUT", "/sim/faults", b"cut,wait=1s")
    assert refused.status == 400 and "wait=1s" in refused.json["error"]["message"]
    assert (
        sim.call(model="big").status == 503 and sim.call("chat", "none", model="big").status == 200
    )
    sim.request("PUT", "/sim/faults", b"")
    assert sim.call(model="big").status == 200


def test_bad_requests_are_explained(sim):
    def refusal(body, path=PATHS["chat"], **headers):
        response = sim.request("POST", path, body, headers)
        return response.status, response.json["error"]["message"]

    assert refusal(b"{")[1].startswith("the body is not valid JSON")
    assert refusal({"model": "m"}) == (400, 'The request has no "messages".')
    assert refusal(request_body("chat", n=1000))[0] == refusal([])[0] == 400
    assert "unknown fault" in refusal(request_body("chat"), **{"x-sim-fault": "stal"})[1]
    assert refusal({}, "/v1/images")[0] == 404
    assert sim.request("GET", "/health").status == 200
    assert [model.id for model in sim.openai.models.list()] == ["sim"]


def test_it_stops_cleanly_with_calls_open(start_sim, cleanup):
    sim = start_sim()
    connection = Connection(sim.port)
    connection.send("POST", PATHS["chat"], request_body("chat"), {"x-sim-fault": "stall"})
    sim.wait_for_stats(open=1)
    cleanup.close()
    with connection:
        assert connection.is_closed_by_peer()


@pytest.mark.parametrize(
    "arguments",
    [("--fault", "cut,share=200%"), ("--listen", "8000"), ("--ttft-ms", 1, "--max-batch", 2)],
)
def test_bad_flags_are_refused(arguments):
    done = run_pacer("sim", *arguments)
    assert done.returncode == 2 and arguments[0] in done.stderr


CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}


def test_a_continued_answer_is_the_uninterrupted_one(start_sim):
    sim = start_sim("--output-tokens", "12")

    def ask(*said, extra=CONTINUE, **members):
        messages = QUESTION + [{"role": "assistant", "content": text} for text in said]
        return sim.openai.chat.completions.create(
            model="sim", messages=messages, extra_body=extra if said else {}, **members
        )

    whole = ask().choices[0].message.content
    for tokens in (0, 1, 5, 12):
        start = " ".join(whole.split()[:tokens])
        rest = ask(start).choices[0]
        assert (start + rest.message.content, rest.finish_reason) == (whole, "stop")
    start = " ".join(whole.split()[:5])
    chunks = list(ask([{"type": "text", "text": start}], stream=True, max_tokens=3))
    assert start + "".join(each.choices[0].delta.content or "" for each in chunks) == whole[:31]
    assert chunks[-1].choices[0].finish_reason == "length"
    assert len(ask(start, extra={}).choices[0].message.content.split()) == 12
    with pytest.raises(openai.BadRequestError, match="add_generation_prompt"):
        ask(start, extra={"continue_final_message": True})


def test_the_size_of_the_kv_cache_is_told_as_vllm_does(start_sim):
    page = start_sim("--kv-tokens", "100000").request("GET", "/metrics").body.decode()
    assert re.search(r'vllm:cache_config_info{block_size="16",.*num_gpu_blocks="6250"', page)


@pytest.mark.parametrize("policy", ["fcfs", "priority"])
def test_priority_counts_only_under_its_policy(start_sim, policy):
    sim = start_sim("--max-batch", 1, "--scheduling-policy", policy)
    endless = {"stream": True, "max_tokens": 100000, "ignore_eos": True}
    calls = []
    for waiting, (priority, words) in enumerate([(0, 1), (100, 1), (-1, 2000)]):
        messages = [{"role": "user", "content": "the " * words}]
        calls.append(sim.send(messages=messages, priority=priority, **endless))
        sim.wait_for_stats(running=1, waiting=waiting)
    calls[0].close()
    sim.wait_for_stats(cancelled=1, running=1, waiting=1)
    assert (sim.stats["input_tokens"] > 2000) == (policy == "priority")
