"""Replies in the layouts of hosted providers, and one gateway for many cases."""

from .dialects import SERVED_MODEL, answer
from .upstream import whole

PRICE = {"input": 2, "output": 8}


def openai_error(status, message="No.", code=None, kind="invalid_request_error", **more):
    return whole({"error": {"message": message, "type": kind, "code": code} | more}, status)


def anthropic_error(status, message, kind="invalid_request_error"):
    return whole({"type": "error", "error": {"type": kind, "message": message}}, status)


def billed(route, usage, served=SERVED_MODEL, **members):
    """A whole reply with this usage, and these members beside it."""
    return whole(answer(route, usage=usage).body | {"model": served} | members)


def models_at(server, models, budgets=None, **top_level):
    """`models` maps a name to its provider (or its upstream's keys), its name there, and any more
    keys. Each model has an upstream of its own, and `budgets` are workflows."""
    upstreams, listed = {}, {}
    for name, (provider, real, *more) in models.items():
        keys = provider if isinstance(provider, dict) else {"provider": provider}
        upstreams[name] = {"url": server.url, "api_key": "sk-canary"} | keys
        listed[name] = {"upstream": name, "name": real} | (more[0] if more else {})
    return {"upstreams": upstreams, "models": listed, "workflows": budgets or {}} | top_level


def traces_of(gateway, responses):
    found = {trace["request_id"]: trace for trace in gateway.traces(len(responses))}
    return [found[response.id] for response in responses]
