"""Real providers' replies, replayed through the gateway in pieces of odd sizes."""

import pytest
from harness.recordings import faults_of_trace, needs_recordings, recordings, right_cost, script_for

PATHS = {
    "chat": "/chat/completions",
    "completions": "/completions",
    "responses": "/responses",
    "messages": "/messages",
    "embeddings": "/embeddings",
}
# What each failure is, by the words that only it has. The rest go by their status.
OUTCOMES = {
    "Incorrect API key": "auth_error",
    "model_not_found": "not_found",
    "insufficient_quota": "out_of_quota",
    "too long": "context_too_long",
    "context length": "context_too_long",
    "context window": "context_too_long",
}
BY_STATUS = {
    200: "refused",
    400: "refused",
    401: "auth_error",
    404: "not_found",
    429: "rate_limited",
}
# The models whose price at the recording was not the catalogue's: it has changed since, the name
# has come to mean a newer model, or the hour matters. The two lists differ on the last three.
REPRICED = (
    "deepseek-",
    "openai/gpt-oss-120b",
    "mistral-large-latest",
    "magistral-",
    "Mixtral-8x7B",
    "text-embedding-3-large",
    "grok-4-1-fast",
)

pytestmark = needs_recordings


def replay(start_gateway, upstream, typed):
    """Returns each recording with its response and its trace."""
    cases, upstreams, models = recordings(*PATHS), {}, {}
    for case in cases:
        provider = case["provider"]
        upstreams[provider] = {"url": upstream.url, "api_key": "sk-test", "provider": provider}
        models[case["id"]] = {"upstream": provider, "name": case["request"].get("model", "none")}
        if typed and "price" in case:
            models[case["id"]]["price"] = case["price"]
    workflows = {"default": {"max_retries": 0}}
    gateway = start_gateway({"upstreams": upstreams, "models": models, "workflows": workflows})
    responses = []
    for case in cases:
        upstream.play(script_for(case))
        body = case["request"] | {"model": case["id"]}
        if case["stream"] and case["api"] in ("chat", "completions"):
            body["stream_options"] = {"include_usage": True}  # or pacer keeps that chunk to itself
        responses.append(gateway.request("POST", "/v1" + PATHS[case["api"]], body))
    traces = {trace["request_id"]: trace for trace in gateway.traces(len(cases))}
    return [(case, got, traces[got.id]) for case, got in zip(cases, responses, strict=True)]


def data_of(body):
    lines = body.replace(b"\r", b"").split(b"\n")
    return [line[5:].strip() for line in lines if line.startswith(b"data:")]


def disagreements(case, response, trace):
    body = case["body"].encode()
    if "expect" not in case:
        known = (outcome for words, outcome in OUTCOMES.items() if words in case["body"])
        wanted = next(known, BY_STATUS[case["status"]])
        outcomes = [attempt["outcome"] for attempt in trace["attempts"]]
        if outcomes != [wanted] or trace["status"] == "ok":
            yield f"{outcomes}, not {wanted}"
        if case["status"] != 200 and wanted != "auth_error" and response.body != body:
            yield "the error was changed"
        return
    if (response.status, trace["status"]) != (200, "ok"):
        yield f"{response.status} {trace['status']} {response.body[-300:]}"
        return
    relayed, sent = data_of(response.body), data_of(body)
    if (
        relayed not in (sent, [*sent, b"[DONE]"], sent[:-1])
        if case["stream"]
        else response.body != body
    ):
        yield "the reply was changed"
    if case["stream"] and trace["ttft_ms"] is None and case["expect"]["output_tokens"]:
        yield "no first token"
    yield from faults_of_trace(case, trace)


def test_every_recording_agrees_on_reply_outcome_tokens_and_cost(start_gateway, upstream):
    results = replay(start_gateway, upstream, typed=True)
    assert len(results) > 600
    faults = [f"{each[0]['id']}: {fault}" for each in results for fault in disagreements(*each)]
    assert not faults, "\n".join(faults)


def test_the_catalogue_prices_the_recordings_with_nothing_typed(start_gateway, upstream):
    results = replay(start_gateway, upstream, typed=False)
    priced = [(case, trace) for case, _, trace in results if "price" in case]
    costed = [(case, trace) for case, trace in priced if trace["cost_usd"] is not None]
    differing = [
        f"{case['id']} {trace['served_model']}: {trace['cost_usd']}, not {right_cost(case)}"
        for case, trace in costed
        if right_cost(case) is not None
        and trace["cost_usd"] != pytest.approx(right_cost(case), rel=0.01)
    ]
    print(f"{len(costed)} of {len(priced)} got a cost. These differ:", *differing, sep="\n")
    assert len(costed) >= 0.9 * len(priced)
    assert [line for line in differing if not any(name in line for name in REPRICED)] == []
    hosted_here = ("ollama", "lmstudio", "gpustack")
    assert {t["cost_usd"] for case, _, t in results if case["provider"] in hosted_here} == {None}
