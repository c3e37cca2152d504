"""For tests with several models: their configuration, their faults, and the story in a trace."""

import json
import re

from .dialects import UPSTREAM_KEY, answer, error_body, healthy, route_of
from .upstream import close, pause, stream, whole

PRICE = {"input": 1, "output": 1}
TALK_ROUTES = ("chat", "responses", "messages")
ENDINGS = {"chat": "stop", "responses": "completed", "messages": "end_turn"}
STEADY = {"breaker": {"failures": 1000}}  # for an upstream whose breaker must not open
STATUS_ON = {"x-pacer-status": "1"}


def several_models(servers, budget=None, upstream=None, models=None, **top_level):
    """A model and an upstream for each name in `servers`, whose values are servers or lists of
    replicas. The default workflow has `budget`, and tries them in order. `upstream` adds keys to
    every upstream, and `models` to the models that it names."""
    upstreams, listed = {}, {}
    for name, replicas in servers.items():
        urls = [each.url for each in replicas] if isinstance(replicas, list) else replicas.url
        upstreams[name] = {"url": urls, "api_key": UPSTREAM_KEY} | (upstream or {})
        usual = {"upstream": name, "name": f"real-{name}", "price": PRICE}
        listed[name] = usual | (models or {}).get(name, {})
    workflows = {"default": {"models": list(servers)} | (budget or {})}
    return {"upstreams": upstreams, "models": listed, "workflows": workflows} | top_level


def refuse(status, kind="server_error", headers=None, message="the canary is displeased"):
    return lambda request: whole(error_body(route_of(request), kind, message), status, headers)


def late(seconds, script=healthy):
    return lambda request: [pause(seconds), *script(request)]


def after(step, script=healthy):
    return lambda request: [step, *script(request)]


def saying(*pieces, **more):
    return lambda request: answer(route_of(request), pieces, **more).script(request)


def partly(count, *steps, end=close):
    """A stream that has sent `count` pieces of its answer when `steps` follow."""

    def script(request):
        reply = answer(route_of(request))
        return stream(*reply.opening, *reply.content[:count], *steps, end=end)

    return script


def story(trace):
    """Each attempt, as "model reason outcome"."""
    return [f"{each['model']} {each['reason']} {each['outcome']}" for each in trace["attempts"]]


def stories(gateway):
    """Stops the gateway, and tells the story of each call."""
    return [story(trace) for trace in final_traces(gateway)]


def final_traces(gateway, count=None):
    """Stops the gateway, which must have left `count` traces, or else at least one."""
    gateway.stop()
    traces = gateway.traces()
    assert traces if count is None else len(traces) == count, traces
    return traces


def model_of(response):
    assert response.status == 200, response
    return response.headers["x-pacer-model"]


def statuses(response):
    return [json.loads(text) for text in re.findall(rb"(?m)^: pacer (.*)$", response.body)]


def text_of(response):
    """The text that a stream has carried, on any route."""
    text = ""
    for _, data in response.events:
        if data == "[DONE]":
            continue
        for choice in data.get("choices", []):
            text += choice.get("text") or choice.get("delta", {}).get("content") or ""
        if data.get("type") == "response.output_text.delta":
            text += data["delta"]
        if data.get("type") == "content_block_delta":
            text += data["delta"].get("text", "")
    return text
