"""Calls that pacer translates, and the bytes that cross a proxy on them."""

import json

from benchmarks.common import bodies
from benchmarks.common.process import Spoiled
from benchmarks.common.proxies import OUTPUT_CAP, PACER_CONFIG, Pacer

USAGE = {"input_tokens": 230, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
MESSAGE = {"id": "msg_01XFDUDYJgAACzvnptvVoYEL", "type": "message", "role": "assistant"}
MESSAGE |= {"model": bodies.SERVED_MODEL}


def serving_only(route: str) -> str:
    return PACER_CONFIG.replace("{tls}", f"routes: [{route}]")


class ChatOnMessages(Pacer):
    template = serving_only("messages")
    load_flags: dict[str, object] = {"respelled": True}

    def check_work(self, calls: int, sent: bytes, forwarded: bytes) -> None:
        asked, got = json.loads(sent), json.loads(forwarded)
        texts = [turn["content"] for turn in asked.get("messages") or asked["input"]]
        if self.texts_of(got) != texts or got["max_tokens"] != OUTPUT_CAP:
            raise Spoiled("the translated body lacks the conversation or the workflow's cap")
        edited = json.dumps(asked | {"model": got["model"], "max_tokens": OUTPUT_CAP})
        super().check_work(calls, sent, edited.encode())

    def texts_of(self, body: dict[str, list[dict[str, object]]]) -> list[object]:
        blocks = [body["system"], *(turn["content"] for turn in body["messages"])]
        return [each[0]["text"] for each in blocks if isinstance(each, list)]


class ResponsesOnChat(ChatOnMessages):
    template = serving_only("chat")
    load_flags = {"respelled": True, "path": "/v1/responses"}

    def texts_of(self, body: dict[str, list[dict[str, object]]]) -> list[object]:
        return [turn["content"] for turn in body["messages"]]


def responses_request(size: int, stream: bool = False) -> bytes:
    body = json.loads(bodies.request(size, stream))
    body.pop("stream_options", None)
    body["input"] = body.pop("messages")
    return bodies.compact(body)


def messages_reply() -> bytes:
    content = [{"type": "text", "text": bodies.prose(480)}]
    ending = {"stop_reason": "end_turn", "usage": USAGE | {"output_tokens": 110}}
    return bodies.compact({**MESSAGE, "content": content, **ending})


def messages_stream(count: int) -> list[bytes]:
    """`count` events, all but five of them a word each."""
    words = bodies.prose(count * 10).split(" ")[: count - 5]
    begun = {**MESSAGE, "content": [], "usage": USAGE | {"output_tokens": 1}}
    events: list[tuple[str, dict[str, object]]] = [
        ("message_start", {"message": begun}),
        ("content_block_start", {"index": 0, "content_block": {"type": "text", "text": ""}}),
    ]
    for word in words:
        delta = {"type": "text_delta", "text": f" {word}"}
        events.append(("content_block_delta", {"index": 0, "delta": delta}))
    made = {"output_tokens": len(words)}
    events += [
        ("content_block_stop", {"index": 0}),
        ("message_delta", {"delta": {"stop_reason": "end_turn"}, "usage": made}),
        ("message_stop", {}),
    ]
    return [
        b"event: %s\ndata: %s\n\n" % (name.encode(), bodies.compact({"type": name, **members}))
        for name, members in events
    ]
