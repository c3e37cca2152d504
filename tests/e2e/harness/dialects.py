"""Valid requests and replies for each route.

Every prompt, answer and key holds CANARY, which must never turn up in a log or on disk.
"""

import json
from dataclasses import dataclass

from .upstream import stream, whole

CANARY = "canary"
PROMPT = "What does the canary say?"
WORDS = ("canary-one ", "canary-two ", "canary-three")
ANSWER = "".join(WORDS)
UPSTREAM_KEY = "sk-canary-upstream"
CALLER_KEY = "sk-canary-caller"
TOOL, TOOL_PIECES = "weather", ('{"city":', '"canary', ' wharf"}')
SERVED_MODEL = "served-1"
INPUT_TOKENS, OUTPUT_TOKENS = 11, 7

PATHS = {
    "chat": "/v1/chat/completions",
    "completions": "/v1/completions",
    "responses": "/v1/responses",
    "embeddings": "/v1/embeddings",
    "messages": "/v1/messages",
}
ROUTES = tuple(PATHS)
STREAM_ROUTES = tuple(route for route in ROUTES if route != "embeddings")
DONE = b"data: [DONE]\n\n"


def request_body(route, prompt=PROMPT, **members):
    turns = [{"role": "user", "content": prompt}]
    usual = {
        "chat": {"messages": turns},
        "completions": {"prompt": prompt},
        "responses": {"input": prompt},
        "embeddings": {"input": prompt},
        "messages": {"messages": turns, "max_tokens": 4000},
    }
    return {"model": "m"} | usual[route] | members


def event(data, name=None):
    text = json.dumps(data, separators=(",", ":"), ensure_ascii=False)
    return (f"event: {name}\n" if name else "").encode() + f"data: {text}\n\n".encode()


def typed(kind, **members):
    return event({"type": kind} | members, kind)


def usage_of(route, given=INPUT_TOKENS, made=OUTPUT_TOKENS, cached=0):
    """`given` includes `cached`."""
    if route == "messages":
        cache = {"cache_read_input_tokens": cached, "cache_creation_input_tokens": 0}
        return {"input_tokens": given - cached, "output_tokens": made} | cache
    if route == "embeddings":
        return {"prompt_tokens": given, "total_tokens": given}
    if route == "responses":
        return {
            "input_tokens": given,
            "input_tokens_details": {"cached_tokens": cached},
            "output_tokens": made,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": given + made,
        }
    return {
        "prompt_tokens": given,
        "prompt_tokens_details": {"cached_tokens": cached},
        "completion_tokens": made,
        "total_tokens": given + made,
    }


@dataclass
class Answer:
    """One answer, as a whole body and as the events of a stream."""

    body: dict
    opening: list  # before any content
    content: list  # one event for each piece
    closing: list
    usage_chunk: bytes | None = None  # among `closing`, on routes where a client must ask for it

    @property
    def events(self):
        return self.opening + self.content + self.closing

    @property
    def relayed(self):
        """What a client that did not ask for the usage chunk should get."""
        return b"".join(each for each in self.events if each != self.usage_chunk)

    def script(self, request):
        return stream(*self.events) if request.json.get("stream") else whole(self.body)


def envelope(kind, **members):
    return {"id": "cmpl-1", "object": kind, "created": 1, "model": SERVED_MODEL} | members


def chat_chunk(delta, finish=None, index=0):
    choice = {"index": index, "delta": delta, "finish_reason": finish}
    return event(envelope("chat.completion.chunk", choices=[choice]))


def chat_answer(pieces, usage, tool):
    text, finish = "".join(pieces), "tool_calls" if tool else "stop"
    message, deltas = {"content": text}, [{"content": piece} for piece in pieces]
    if tool:
        call = {"id": "call_1", "type": "function", "function": {"name": TOOL, "arguments": text}}
        message = {"content": None, "tool_calls": [call]}
        parts = [{"index": 0, "function": {"arguments": piece}} for piece in pieces]
        parts[0] |= call | {"function": {"name": TOOL, "arguments": pieces[0]}}
        deltas = [{"tool_calls": [part]} for part in parts]
    choice = {"index": 0, "message": {"role": "assistant"} | message, "finish_reason": finish}
    usage_chunk = event(envelope("chat.completion.chunk", choices=[], usage=usage))
    return Answer(
        envelope("chat.completion", choices=[choice], usage=usage),
        [chat_chunk({"role": "assistant", "content": ""})],
        [chat_chunk(delta) for delta in deltas],
        [chat_chunk({}, finish), *([usage_chunk] if usage else []), DONE],
        usage_chunk,
    )


def completions_answer(pieces, usage, tool):
    assert not tool

    def piece_of(text, finish=None):
        choice = {"index": 0, "text": text, "logprobs": None, "finish_reason": finish}
        return envelope("text_completion", choices=[choice])

    usage_chunk = event(envelope("text_completion", choices=[], usage=usage))
    return Answer(
        piece_of("".join(pieces), "stop") | {"usage": usage},
        [event(piece_of(""))],
        [event(piece_of(piece)) for piece in pieces],
        [event(piece_of("", "stop")), *([usage_chunk] if usage else []), DONE],
        usage_chunk,
    )


def responses_answer(pieces, usage, tool):
    text, place = "".join(pieces), {"item_id": "item_1", "output_index": 0}
    if tool:
        item = {"id": "item_1", "type": "function_call", "call_id": "call_1", "name": TOOL}
        begun, ended = item | {"arguments": ""}, item | {"arguments": text}
        kind, added = "function_call_arguments", []
        done = [("function_call_arguments.done", place | {"name": TOOL, "arguments": text})]
    else:
        item = {"id": "item_1", "type": "message", "role": "assistant"}
        part = {"type": "output_text", "text": text, "annotations": []}
        begun, ended = item | {"content": []}, item | {"content": [part]}
        place |= {"content_index": 0}
        kind, added = "output_text", [("content_part.added", place | {"part": part | {"text": ""}})]
        done = [("output_text.done", place | {"text": text})]
        done += [("content_part.done", place | {"part": part})]
    shell = {"id": "resp_1", "object": "response", "created_at": 1, "model": SERVED_MODEL}
    body = shell | {"status": "completed", "output": [ended], "usage": usage}
    steps = [
        ("created", {"response": shell | {"status": "in_progress", "output": [], "usage": None}}),
        ("output_item.added", {"output_index": 0, "item": begun}),
        *added,
        *[(f"{kind}.delta", place | {"delta": piece}) for piece in pieces],
        *done,
        ("output_item.done", {"output_index": 0, "item": ended}),
        ("completed", {"response": body}),
    ]
    events = [
        typed(f"response.{name}", sequence_number=number, **members)
        for number, (name, members) in enumerate(steps)
    ]
    first, last = 2 + len(added), 2 + len(added) + len(pieces)
    return Answer(body, events[:first], events[first:last], events[last:])


def messages_answer(pieces, usage, tool):
    text, stop = "".join(pieces), {"stop_reason": "tool_use" if tool else "end_turn"}
    if tool:
        begun = {"type": "tool_use", "id": "toolu_1", "name": TOOL, "input": {}}
        block = begun | {"input": json.loads(text)}
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    else:
        begun, block = {"type": "text", "text": ""}, {"type": "text", "text": text}
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces]
    shell = {"id": "msg_1", "type": "message", "role": "assistant", "model": SERVED_MODEL}
    start = {"content": [], "stop_reason": None, "usage": usage and usage | {"output_tokens": 1}}
    made = usage and {"output_tokens": usage["output_tokens"]}
    return Answer(
        shell | stop | {"content": [block], "usage": usage},
        [
            typed("message_start", message=shell | start),
            typed("content_block_start", index=0, content_block=begun),
            typed("ping"),
        ],
        [typed("content_block_delta", index=0, delta=delta) for delta in deltas],
        [
            typed("content_block_stop", index=0),
            typed("message_delta", delta=stop, usage=made),
            typed("message_stop"),
        ],
    )


def embeddings_answer(pieces, usage, tool):
    vector = {"object": "embedding", "index": 0, "embedding": [0.5, -0.25, 1.0]}
    body = {"object": "list", "data": [vector], "model": SERVED_MODEL, "usage": usage}
    return Answer(body, [], [], [])


def answer(route, pieces=None, usage=..., tool=False):
    """`usage` may be None, for an upstream that reports none."""
    build = {
        "chat": chat_answer,
        "completions": completions_answer,
        "responses": responses_answer,
        "embeddings": embeddings_answer,
        "messages": messages_answer,
    }[route]
    pieces = pieces or (TOOL_PIECES if tool else WORDS)
    return build(pieces, usage_of(route) if usage is ... else usage, tool)


def route_of(request):
    path = request.target.partition("?")[0]
    return next(route for route in ROUTES if path.endswith(PATHS[route].removeprefix("/v1")))


def healthy(request):
    """The script of an upstream that answers any route well, with a tool call if offered tools."""
    return answer(route_of(request), tool="tools" in request.json).script(request)


def error_body(route, kind="invalid_request_error", message="the canary is displeased"):
    if route == "messages":
        return {"type": "error", "error": {"type": kind, "message": message}}
    return {"error": {"message": message, "type": kind, "param": None, "code": kind}}


def error_event(route, kind="server_error"):
    """An error after a 200, as each provider sends it."""
    if route in ("chat", "completions"):
        return event(error_body(route, kind))
    return typed("error", error=error_body(route, kind)["error"])
