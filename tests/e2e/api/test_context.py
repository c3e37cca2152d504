"""The packer: context items, tools, tool results, history and summaries."""

import json
import threading

import pytest
from harness.checks import assert_error, assert_has
from harness.dialects import CANARY, request_body
from harness.failover import TALK_ROUTES, final_traces, refuse, saying, story
from harness.gateway import run_pacer
from harness.upstream import hang, until, whole

PACK = {"on_oversize": "pack", "max_input_tokens": 1000}
SUMMED = PACK | {"models": ["a"], "context": {"summarize_with": "b"}}


def words(tokens, word="abc "):
    return word * tokens


def with_turns(route, turns, **members):
    return request_body(route, **{"input" if route == "responses" else "messages": turns} | members)


def turns_in(request):
    return request.json.get("messages") or request.json["input"]


def newest_text(request):
    turns = turns_in(request)
    return turns if isinstance(turns, str) else turns[-1]["content"]


def talk(count):
    """That many turns of about 60 tokens, and then a question."""
    turns = []
    for n in range(count):
        turns.append({"role": "user", "content": f"question {n} {CANARY}"})
        turns.append({"role": "assistant", "content": words(45)})
    return [*turns, {"role": "user", "content": "newest"}]


def tool_round(route, result):
    if route == "chat":
        call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
        answer = {"role": "tool", "tool_call_id": "c", "content": result}
        return [{"role": "assistant", "tool_calls": [call]}, answer]
    if route == "responses":
        call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
        return [call, {"type": "function_call_output", "call_id": "c", "output": result}]
    call = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
    answer = {"type": "tool_result", "tool_use_id": "c", "content": result}
    return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [answer]}]


def tool(route, name):
    if route == "chat":
        return {"type": "function", "function": {"name": name}}
    return {"type": "function" if route == "responses" else "custom", "name": name}


@pytest.mark.parametrize("route", TALK_ROUTES)
def test_items_are_cleaned_ranked_and_placed_before_the_question(serve, upstream, route):
    gateway = serve({"max_input_tokens": 200, "context": {"max_items": 3}})
    items = [
        {"id": "low", "text": "least", "priority": -1},
        {"id": "copy", "text": " Same\n"},
        {"id": 7, "text": "<script>x()</script><p>Same</p>", "format": "html", "priority": 2},
        {"id": "big, 한", "text": words(300, f"{CANARY} "), "priority": 9},
        {"id": "must", "text": 'say "é"', "priority": -5, "required": True},
        {"text": "unnamed"},
    ]
    response = gateway.call(route, prompt="Why?", pacer={"context": items}, stream=True)
    assert response.status == 200 and "pacer" not in upstream.request().json
    assert newest_text(upstream.request()) == '[7] Same\n\n[must] say "é"\n\n[6] unnamed\n\nWhy?'
    dropped = ["low", "copy", "big%2C%20%ED%95%9C"]
    assert response.headers["x-pacer-context-dropped"] == ",".join(dropped)
    trimmed = int(response.headers["x-pacer-trimmed-tokens"])
    assert_has(gateway.trace(response), context_dropped=dropped, trimmed_tokens=trimmed)
    report = run_pacer("report", "--format", "json", "--data-dir", gateway.data_dir)
    assert json.loads(report.stdout)["rows"][0]["trimmed_tokens"] == trimmed > 300


def test_all_else_stays_byte_for_byte(serve, upstream):
    gateway = serve(
        PACK | {"context": {"tools": ["f"], "max_tool_result_tokens": 16}}, model={"name": "m"}
    )
    start = b'{ "model":"m", "x":[1.50,"\\u00e9"],\n "messages":[ {"role":"user","content":"'
    end = b'\\/hi"} ] , "seed":1e2}'
    untouched = gateway.call(body=start + end)
    assert upstream.request(0).body == start + end
    assert "x-pacer-trimmed-tokens" not in untouched.headers
    gateway.call(body=start + end[:-1] + b',"pacer":{"context":[{"id":"a","text":"t"}]}}')
    assert upstream.request(1).body == start + b"[a] t\\n\\n" + end


def test_items_stay_behind_tool_results(serve, upstream):
    turns = [{"role": "user", "content": "go"}, *tool_round("messages", "done")]
    gateway, pacer = serve(), {"context": [{"id": "a", "text": "t"}]}
    gateway.call("messages", with_turns("messages", turns, pacer=pacer))
    assert turns_in(upstream.request(0)) == [{"role": "user", "content": "[a] t\n\ngo"}, *turns[1:]]
    turns[-1]["content"].append({"type": "text", "text": "and?"})
    gateway.call("messages", with_turns("messages", turns, pacer=pacer))
    turns[-1]["content"].insert(1, {"type": "text", "text": "[a] t\n\n"})
    assert turns_in(upstream.request(1)) == turns


def test_bad_members_are_refused_by_name(serve, upstream):
    gateway = serve({"max_input_tokens": 100})
    for pacer, named in [
        ({"contxt": []}, 'did you mean "context"'),
        ({"context": "text"}, "pacer.context must be a list"),
        ({"context": [1]}, "pacer.context must be a list"),
        ({"context": [{"text": "a"}] * 4097}, "4096"),
        ({"context": [{"text": "a"}, CANARY]}, "pacer.context[1] must be an object"),
        ({"context": [{"id": "a"}]}, "[0].text"),
        ({"context": [{"text": "a", "score": 1}]}, "[0].score"),
        ({"context": [{"text": "a", "id": "a\r\nx: y"}]}, "[0].id"),
        ({"context": [{"text": "a", "priority": "high"}]}, "[0].priority"),
        ({"context": [{"text": "a", "required": 1}]}, "[0].required"),
        ({"context": [{"text": "a", "format": "pdf"}]}, "[0].format"),
        ({"tools": ["a", 1, "b"]}, "pacer.tools"),
        ({"tools": [{}]}, "pacer.tools"),
    ]:
        assert_error(gateway.call(pacer=pacer), 400, "invalid_request", named)
    pacer = {"context": [{"text": words(200), "required": True}]}
    assert_error(gateway.call("embeddings", pacer=pacer), 400, "invalid_request", "/v1/embeddings")
    assert_error(gateway.call(messages=[], pacer=pacer), 400, "invalid_request", "user message")
    assert_error(gateway.call(pacer=pacer), 400, "input_too_large", "required items", 100)
    assert not upstream.requests


def test_large_html_and_many_ids_are_handled_within_bounds(serve, upstream):
    gateway = serve({"context": {"max_items": 1}})
    page = {"id": "page", "format": "html", "text": "<div>" * 100_000 + "core", "priority": 1}
    rest = [{"id": f"chunk-{n}", "text": str(n)} for n in range(4000)]
    gateway.send(pacer={"context": [page]}, prompt="left").close()
    response = gateway.call(pacer={"context": [page, *rest]}, prompt="?")
    assert "[page] core\n\n?" in map(newest_text, upstream.requests)
    *listed, more = response.headers["x-pacer-context-dropped"].split(",")
    assert len(response.headers["x-pacer-context-dropped"]) <= 1024
    assert more.startswith("+") and len(listed) + int(more) == 4000


@pytest.mark.parametrize("route", TALK_ROUTES)
def test_a_tool_must_be_on_both_lists(serve, upstream, route):
    gateway = serve({"context": {"tools": ["a", "b"]}})
    tools = [tool(route, name) for name in "abc"]
    auto, required = (
        ({"type": "auto"}, {"type": "any"}) if route == "messages" else ("auto", "required")
    )
    gateway.call(route, tools=[*tools, {"type": "web_search"}, tools[2] | {"server_label": "a"}])
    assert upstream.request(0).json["tools"] == tools[:2]
    gateway.call(route, tools=tools, tool_choice=tools[1], pacer={"tools": ["b", "c"]})
    assert upstream.request(1).json["tools"] == [tools[1]]
    gateway.call(route, tools=tools, tool_choice=auto, pacer={"tools": []})
    assert not {"tools", "tool_choice"} & set(upstream.request(2).json)
    forced = gateway.call(route, tools=tools, tool_choice=tools[2])
    assert_error(forced, 400, "invalid_request", 'forces the tool "c"', route=route)
    forced = gateway.call(route, tools=tools[2:], tool_choice=required)
    assert_error(forced, 400, "invalid_request", "context.tools", route=route)


@pytest.mark.parametrize(("listed", "stays"), [("a", False), ("web_search", True)])
def test_chats_web_search_is_a_tool_like_any_other(serve, upstream, listed, stays):
    serve({"context": {"tools": [listed]}}).call(web_search_options={})
    assert ("web_search_options" in upstream.request().json) == stays
    serve().call(web_search_options={}, pacer={"tools": [listed]})
    assert ("web_search_options" in upstream.request(1).json) == stays


def test_a_rule_that_sets_context_keeps_the_list_of_tools(serve, upstream):
    short = {"context": {"max_tool_result_tokens": 50}}
    rules = [{"name": "short", "when": {"has_tools": True}, "set": short}]
    tools = [tool("chat", name) for name in "ab"]
    response = serve({"context": {"tools": ["b"]}, "rules": rules}).call(tools=tools)
    assert response.headers["x-pacer-rules"] == "short"
    assert upstream.request().json["tools"] == tools[1:]


def test_a_choice_among_tools_is_narrowed_too(serve, upstream):
    tools = [tool("responses", name) for name in "ab"]
    choice = {"type": "allowed_tools", "mode": "auto", "tools": tools}
    serve().call("responses", tools=tools, tool_choice=choice, pacer={"tools": ["b"]})
    assert upstream.request().json["tool_choice"] == choice | {"tools": tools[1:]}


@pytest.mark.parametrize("route", TALK_ROUTES)
def test_long_tool_results_are_cut(serve, upstream, route):
    gateway = serve({"context": {"max_tool_result_tokens": 50}})
    start = [{"role": "user", "content": words(200)}, *tool_round(route, "short")]
    long = words(500, '한"😀 ')
    gateway.call(route, with_turns(route, start + tool_round(route, long)))
    *same, last = turns_in(upstream.request())
    result = last["content"][0] if route == "messages" else last
    kept, mark = (result.get("content") or result["output"]).split("\n")
    assert same[:3] == start and mark == "[truncated]"
    assert long.startswith(kept) and 20 < len(kept) < 200


@pytest.mark.parametrize("route", TALK_ROUTES)
def test_history_is_cut_only_with_pack_and_only_when_too_large(serve, upstream, route):
    gateway = serve(workflows={"default": PACK, "strict": {"max_input_tokens": 1000}})
    gateway.call(route, with_turns(route, talk(5)))
    assert turns_in(upstream.request(0)) == talk(5)
    response = gateway.call(route, with_turns(route, talk(40)))
    kept = turns_in(upstream.request(1))
    assert 10 < len(kept) < 40 and kept == talk(40)[-len(kept) :] and kept[0]["role"] == "user"
    assert int(response.headers["x-pacer-trimmed-tokens"]) > 1000
    strict = gateway.call(route, with_turns(route, talk(40)), {"x-pacer-workflow": "strict"})
    assert_error(strict, 400, "input_too_large", route=route)
    assert_error(
        gateway.call(route, prompt=words(2000)), 400, "input_too_large", "newest turn", route=route
    )


def test_counting_sees_the_packed_request(serve, upstream):
    gateway = serve(PACK)
    body = with_turns("messages", talk(40), pacer={"context": [{"text": "t"}]})
    gateway.call("messages", body)
    upstream.play(whole({"input_tokens": 1}))
    gateway.request("POST", "/v1/messages/count_tokens", body)
    assert turns_in(upstream.request(1)) == turns_in(upstream.request(0)) != talk(40)
    assert "pacer" not in upstream.request(1).json


def test_without_a_cap_it_fits_the_smallest_context_that_can_hold_it(serve_two, upstream, backup):
    models = {"a": {"context_tokens": 1000}, "b": {"context_tokens": 3000}}
    gateway = serve_two({"on_oversize": "pack", "max_output_tokens": 500}, models=models)
    gateway.call(messages=talk(40))
    assert 1 < len(turns_in(upstream.request())) < 20
    gateway.call(messages=[*talk(40)[:-1], {"role": "user", "content": words(1200)}])
    assert 20 < len(turns_in(backup.request())) < 60


@pytest.mark.parametrize("route", TALK_ROUTES)
def test_dropped_turns_are_summarized_once_for_each_tenant(serve_two, upstream, backup, route):
    backup.play(saying(f'They said "{CANARY}".'))
    gateway = serve_two(SUMMED)
    for turns, tenant in [(40, "x"), (41, "x"), (40, "y")]:
        response = gateway.call(route, with_turns(route, talk(turns)), {"x-pacer-tenant": tenant})
        assert response.headers["x-pacer-attempts"] == "1"
    first, second = turns_in(upstream.request(0)), turns_in(upstream.request(1))
    summary, oldest_kept = first[0]["content"].split("\n\n")
    assert summary == f'Summary of the earlier conversation: They said "{CANARY}".'
    assert second[: len(first) - 1] == first[:-1]
    transcript = newest_text(backup.request())
    assert transcript.startswith("user: question 0") and oldest_kept not in transcript
    traces, both = final_traces(gateway), ["b summary ok", "a first ok"]
    assert [story(trace) for trace in traces] == [both, both[1:], both]
    assert_has(traces[0], cost_usd=pytest.approx(2 * traces[1]["cost_usd"]), wasted_usd=0)


@pytest.mark.parametrize(
    ("more", "script", "outcome"),
    [
        ({"context": {"summarize_with": "b", "summary_timeout_ms": 300}}, [hang], "timeout"),
        ({}, refuse(500), "server_error"),
        ({"max_cost_usd": 0.002}, [hang], None),
    ],
    ids=["slow", "failing", "too dear"],
)
def test_without_a_summary_the_plain_cut_goes(serve_two, upstream, backup, more, script, outcome):
    backup.play(script)
    gateway = serve_two(SUMMED | more)
    for index in range(2):
        assert gateway.call(messages=talk(40)).status == 200
        kept = turns_in(upstream.request(index))
        assert len(kept) < 40 and kept == talk(40)[-len(kept) :]
    tried = [f"b summary {outcome}"] if outcome else []
    assert list(map(story, final_traces(gateway))) == [[*tried, "a first ok"], ["a first ok"]]


@pytest.mark.parametrize("headers", [{"x-pacer-risk": "high"}, {"cache-control": "no-store"}])
def test_a_call_that_must_not_be_cached_leaves_and_takes_no_summary(serve_two, backup, headers):
    gateway = serve_two(SUMMED)
    for each in (headers, None, headers):
        gateway.call(messages=talk(40), headers=each)
    assert len(backup.requests) == 3


def test_a_summary_begun_before_an_invalidation_is_not_kept(serve_two, backup):
    release = threading.Event()
    backup.play(lambda request: [until(release), *saying("short")(request)])
    gateway = serve_two(SUMMED | {"context": {"summarize_with": "b", "summary_timeout_ms": 20000}})
    with gateway.send(messages=talk(40)) as first:
        backup.request()
        gateway.request("DELETE", "/pacer/cache")
        release.set()
        assert first.response().read().status == 200
    gateway.call(messages=talk(40))
    assert len(backup.requests) == 2


def test_a_client_that_leaves_ends_the_summary(serve_two, upstream, backup):
    backup.play([hang])
    gateway = serve_two(SUMMED)
    with gateway.send(messages=talk(40)):
        backup.request()
    [trace] = final_traces(gateway)
    assert story(trace) == ["b summary cancelled"] and not upstream.requests


def test_a_tokenizer_decides_what_fits(serve, upstream):
    budget = {"max_input_tokens": 500, "instructions": words(100, " the")}
    gateway = serve(budget, model={"tokenizer": "o200k_base"})
    # One token a word, where the estimate would make it over three.
    items = [{"text": words(n, " international")} for n in (170, 171, 172)]
    response = gateway.call(pacer={"context": items})
    assert response.status == 200 and response.headers["x-pacer-context-dropped"] == "3"


def test_the_callers_own_output_cap_leaves_less_room_for_the_exact_count(serve, upstream):
    model = {"tokenizer": "o200k_base", "context_tokens": 4000}
    # One token a byte, where the estimate would make it a quarter.
    turns = [{"role": "user", "content": "1 " * 1000}, *talk(1)[1:]]
    serve({"on_oversize": "pack"}, model=model).call(messages=turns, max_tokens=3000)
    assert turns_in(upstream.request()) == turns[-1:]


def test_the_cache_tells_items_apart_and_a_hit_is_not_packed(serve_two, upstream, backup):
    gateway = serve_two(SUMMED | {"cache": {"ttl": "1h", "scope": "tenant"}})
    backup.play(saying("short"))
    calls = [gateway.call(messages=talk(40), pacer={"context": [{"text": t}]}) for t in "aab"]
    assert [each.headers["x-pacer-cache"] for each in calls] == ["miss", "hit", "miss"]
    assert calls[1].headers["x-pacer-trimmed-tokens"] == calls[0].headers["x-pacer-trimmed-tokens"]
    assert (len(upstream.requests), len(backup.requests)) == (2, 1)
