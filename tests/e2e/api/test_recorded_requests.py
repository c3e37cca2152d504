"""Real clients' requests, translated to each upstream API and judged as its provider would."""

import collections
import functools
import json
import re

from harness import validators
from harness.clouds import cloud, says_hello
from harness.dialects import PATHS, healthy
from harness.recordings import TAKES_ALL, needs_recordings, recordings, sample

pytestmark = needs_recordings

OLDER_GEMINI = functools.partial(validators.check_gemini, mixes_tools_and_json=False)
# Each model, with its upstream and its judge.
TARGETS = {
    "gpt-5": ("chat", validators.check_chat),
    "gpt-5-mini": ("responses", validators.check_responses),
    "claude-sonnet-4-5": ("messages", validators.check_messages),
    "gemini-3-flash-preview": ("gemini", validators.check_gemini),
    "gemini-2.5-flash": ("vertex", OLDER_GEMINI),
    "us.amazon.nova-2-lite-v1:0": ("bedrock", validators.check_converse),
    "qwen.qwen3-32b-v1:0": ("bedrock", validators.check_converse),
    "us.anthropic.claude-sonnet-4-6": ("converse", validators.check_converse),
}
CLIENTS_TOOLS = ("function", "custom", "namespace")
STATE = ("previous_response_id", "conversation", "prompt", "container", "mcp_servers", "background")


def needs_its_provider(request):
    """Whether it has a hosted tool, or refers to stored state."""
    return (
        any(tool.get("type", "custom") not in CLIENTS_TOOLS for tool in request.get("tools") or [])
        or "web_search_options" in request
        or any(request.get(name) for name in STATE)
        or re.search(r'"file_id": "|"item_reference"|"id": "cmp_', json.dumps(request))
    )


def strings_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    return (
        [s for each in value for s in strings_in(each)] if isinstance(value, list) else [str(value)]
    )


def texts_of(request):
    """What the system, the user and the tools say."""
    turns = request.get("messages") or request.get("input") or []
    turns = [{"content": turns}] if isinstance(turns, str) else turns
    contents = [request.get("system"), request.get("instructions")]
    contents += [t.get("content") or t.get("output") for t in turns if t.get("type") != "reasoning"]
    for content in contents:
        for part in content if isinstance(content, list) else [{"text": content}]:
            if isinstance(part.get("text"), str):
                yield part["text"].strip()


def judge(request, sent, check):
    check(sent)
    strings = "\n".join(strings_in(sent))
    for text in texts_of(request):
        assert text in strings, f"{text[:60]!r} is lost"


def config_for(own, clouds):
    openai = {"kind": "openai", "url": own.url, "api_key": "sk-test"}
    upstreams = {kind: cloud(kind, clouds) for kind in ("gemini", "vertex", "bedrock")}
    upstreams |= {api: openai | {"routes": [api]} for api in ("chat", "responses")}
    upstreams["converse"] = upstreams["bedrock"] | {"routes": ["converse"]}
    upstreams["messages"] = openai | {"kind": "anthropic"}
    models = {name: {"upstream": upstream} for name, (upstream, _) in TARGETS.items()}
    return {"upstreams": upstreams, "models": models, "workflows": {"default": {"max_retries": 0}}}


def test_a_request_translates_validly_or_is_passed_over_by_name(start_gateway, start_upstream):
    own, clouds = start_upstream(healthy), start_upstream(says_hello)
    gateway = start_gateway(config_for(own, clouds))
    cases = sample(
        c for c in recordings("chat", "responses", "messages") if not c.get("reply_only")
    )
    faults, reasons = [], collections.Counter()
    shares = collections.defaultdict(list)
    connection = gateway.connect()
    for case in cases:
        api, request = case["api"], case["request"]
        for model, (upstream, check) in TARGETS.items():
            if upstream == api:
                continue
            server = own if upstream in PATHS else clouds
            server.requests.clear()
            response = connection.request("POST", PATHS[api], request | {"model": model})
            if not needs_its_provider(request):
                shares[api, model].append(response.status == 200)
            if response.status != 200:
                message = response.json["error"]["message"]
                reasons[message, bool(needs_its_provider(request))] += 1
                is_named = model in message and re.search(
                    r'"[\w.:]+"', message.replace(f'"{model}"', "")
                )
                if (
                    server.requests
                    or response.status != 400
                    or not (is_named or case["status"] != 200)
                ):
                    faults.append(f"{case['id']} to {model}: {response.status} {message}")
            elif case["status"] == 200:  # what its own provider refused may stay invalid
                try:
                    judge(request, server.requests[0].json, check)
                except Exception as fault:  # each SDK has errors of its own
                    faults.append(f"{case['id']} to {model}: {fault!r}"[:400])
    for (api, model), results in shares.items():
        print(f"{api} to {model}: {sum(results)} of {len(results)}")
    print(
        *(f"{n} {why}" for (why, is_bound), n in sorted(reasons.items()) if not is_bound), sep="\n"
    )
    assert not faults, "\n".join(faults)
    for models in [[model] for model in TARGETS] if TAKES_ALL else [TARGETS]:
        results = [r for (_, model), each in shares.items() if model in models for r in each]
        assert len(results) > 150 and sum(results) >= 0.9 * len(results), models
