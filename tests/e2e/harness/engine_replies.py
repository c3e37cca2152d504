"""Streams as an engine sends them before and after an answer is continued."""

from .dialects import DONE, event
from .upstream import close, stream

USAGE = {"stream_options": {"include_usage": True}}


def chunk(name, text=None, finish=None, route="chat", **members):
    delta = {"role": "assistant"} | ({} if text is None else {"content": text})
    says = {"delta": delta} if route == "chat" else {"text": text or ""}
    choices = [{"index": 0, "finish_reason": finish} | says]
    return event({"id": name, "created": len(name), "model": "x", "choices": choices} | members)


def counts(given, made):
    return {"prompt_tokens": given, "completion_tokens": made, "total_tokens": given + made}


def ending(name, given, made, finish="stop", route="chat"):
    usage = event({"id": name, "created": len(name), "choices": [], "usage": counts(given, made)})
    return [chunk(name, None, finish, route), usage, DONE]


def begins(*pieces, route="chat", **members):
    return stream(*[chunk("one", each, route=route, **members) for each in pieces], end=close)


def goes_on(*pieces, given=12, route="chat", finish="stop"):
    said = [chunk("second", each, route=route) for each in pieces]
    return stream(*said, *ending("second", given, len(pieces), finish, route))


def chunks_of(response):
    assert response.events[-1] == (None, "[DONE]"), response
    return [data for _, data in response.events[:-1]]


def text_of(response):
    choices = [choice for each in chunks_of(response) for choice in each["choices"]]
    return "".join(each.get("delta", {}).get("content") or each.get("text", "") for each in choices)
