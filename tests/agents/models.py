"""A reasoning model in each upstream API, which uses a tool twice and then says what it was told.
Like its original, it refuses a signature that is not its own, and the lack of one that is due."""

import base64
import json
import re
import socket
import traceback
import uuid

from harness import validators
from harness.clouds import EVENT_STREAM, aws_event, converse_body, gemini_body, gemini_event
from harness.dialects import DONE, event, typed, usage_of
from harness.upstream import Upstream, close, stream, whole

CITIES, THOUGHT, COMMENT = ("oslo", "lima"), "I should look.", "Looking."
FINAL = "It is sunny in oslo and sunny in lima."
TOOLS = {
    "weather": lambda city: {"city": city},
    "Read": lambda city: {"file_path": f"{city}.txt"},
    "exec_command": lambda city: {"cmd": f"cat {city}.txt", "login": False},
    "exec": lambda city: {"input": f'text(await tools.exec_command({{cmd: "cat {city}.txt"}}))'},
}
TOOLS["functions__exec"] = TOOLS["exec"]  # where the API has no namespaces


def found(value, *names):
    """The values of all members of these names, at any depth."""
    if isinstance(value, dict):
        yield from (value[name] for name in names if value.get(name))
        value = list(value.values())
    for inner in value if isinstance(value, list) else []:
        yield from found(inner, *names)


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def chat(body, text, call, signature):
    arguments = call and {"name": call[0], "arguments": json.dumps(call[1])}
    calls = call and [{"index": 0, "id": new_id("call"), "type": "function", "function": arguments}]
    message = {"role": "assistant", "content": text} | ({"tool_calls": calls} if call else {})
    usual = {"id": new_id("chatcmpl"), "created": 1, "model": body["model"]}
    end = {"index": 0, "finish_reason": "tool_calls" if call else "stop"}
    if not body.get("stream"):
        choices = [end | {"message": message}]
        return whole(
            usual | {"object": "chat.completion", "choices": choices, "usage": usage_of("chat")}
        )
    usual["object"] = "chat.completion.chunk"
    return stream(
        event(usual | {"choices": [{"index": 0, "delta": message}]}),
        event(usual | {"choices": [end | {"delta": {}}]}),
        event(usual | {"choices": [], "usage": usage_of("chat")}),
        DONE,
    )


def responses(body, text, call, signature):
    part = {"type": "output_text", "text": text, "annotations": []}
    done = {"status": "completed"}
    items = [
        {"type": "reasoning", "id": new_id("rs"), "summary": []},
        {"type": "message", "id": new_id("msg"), "role": "assistant", "content": [part]} | done,
    ]
    if "reasoning.encrypted_content" in body.get("include", []):
        items[0]["encrypted_content"] = signature
    if call:
        named = {"call_id": new_id("call"), "name": call[0], "arguments": json.dumps(call[1])}
        if call[0] == "exec":  # Codex's, which takes free text
            named = {
                "type": "custom_tool_call",
                "call_id": named["call_id"],
                "name": "exec",
            } | call[1]
        items.append({"type": "function_call", "id": new_id("fc")} | named | done)
    reply = {"id": new_id("resp"), "object": "response", "created_at": 1, "model": body["model"]}
    final = reply | done | {"output": items, "usage": usage_of("responses")}
    if not body.get("stream"):
        return whole(final)
    events = [("created", {"response": reply | {"status": "in_progress", "output": []}})]
    for index, item in enumerate(items):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(
            item["type"], {}
        )
        events.append(("output_item.added", {"output_index": index, "item": item | empty}))
        if "content" in item:
            at["content_index"] = 0
            events.append(("content_part.added", at | {"part": part | {"text": ""}}))
            events.append(("output_text.delta", at | {"delta": text, "logprobs": []}))
        elif "arguments" in item:
            events.append(("function_call_arguments.delta", at | {"delta": item["arguments"]}))
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append(("completed", {"response": final}))
    return stream(
        *(
            typed(f"response.{name}", sequence_number=n, **more)
            for n, (name, more) in enumerate(events)
        )
    )


def thinks(body):
    return body.get("thinking", {}).get("type") in ("enabled", "adaptive")


def messages(body, text, call, signature):
    blocks = [{"type": "thinking", "thinking": THOUGHT, "signature": signature}] * thinks(body)
    blocks.append({"type": "text", "text": text})
    if call:
        blocks.append(
            {"type": "tool_use", "id": new_id("toolu"), "name": call[0], "input": call[1]}
        )
    reply = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": body["model"]}
    reply["usage"] = usage_of("messages")
    end = {"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None}
    if not body.get("stream"):
        return whole(reply | end | {"content": blocks})
    events = [typed("message_start", message=reply | {"content": []})]
    for index, block in enumerate(blocks):
        texts = [name for name in ("thinking", "signature", "text") if name in block]
        deltas = [{"type": f"{name}_delta", name: block[name]} for name in texts]
        deltas = deltas or [{"type": "input_json_delta", "partial_json": json.dumps(call[1])}]
        empty = block | (dict.fromkeys(texts, "") or {"input": {}})
        events.append(typed("content_block_start", index=index, content_block=empty))
        events += [typed("content_block_delta", index=index, delta=delta) for delta in deltas]
        events.append(typed("content_block_stop", index=index))
    return stream(
        *events, typed("message_delta", delta=end, usage=reply["usage"]), typed("message_stop")
    )


def gemini(body, text, call, signature):
    parts = [{"text": text}]
    if call:
        parts.append(
            {"functionCall": {"name": call[0], "args": call[1]}, "thoughtSignature": signature}
        )
    if not body["stream"]:
        return whole(gemini_body(*parts))
    return stream(*map(gemini_event, parts), gemini_event({"text": ""}, finish="STOP"))


def converse(body, text, call, signature):
    use, finish = (
        call and {"toolUseId": new_id("tooluse"), "name": call[0]},
        "tool_use" if call else "end_turn",
    )
    if not body["stream"]:
        blocks = [{"toolUse": use | {"input": call[1]}}] if call else []
        return whole(converse_body({"text": text}, *blocks, finish=finish))
    first, second = {"contentBlockIndex": 0}, {"contentBlockIndex": 1}
    events = [
        ("messageStart", {"role": "assistant"}),
        ("contentBlockDelta", first | {"delta": {"text": text}}),
        ("contentBlockStop", first),
    ]
    if call:
        events.append(("contentBlockStart", second | {"start": {"toolUse": use}}))
        events.append(
            ("contentBlockDelta", second | {"delta": {"toolUse": {"input": json.dumps(call[1])}}})
        )
        events.append(("contentBlockStop", second))
    events += [
        ("messageStop", {"stopReason": finish}),
        ("metadata", {"usage": {"inputTokens": 10, "outputTokens": 4}}),
    ]
    return stream(*(aws_event(*each) for each in events), headers=EVENT_STREAM)


WRITERS = {each.__name__: each for each in (chat, responses, messages, gemini, converse)}
NO_SIGNATURE = {
    "skip_thought_signature_validator",
    base64.b64encode(b"skip_thought_signature_validator").decode(),
}


class Model(Upstream):
    """`is_translated` has its requests judged by the provider's own types, which lack some agents'
    betas. One that `dies` does so as it gives its first answer. `turns` lists the number of tool
    results in each request that it answered, and `refusals` why it refused any."""

    def __init__(self, api, is_translated, dies, expects_signatures):
        self.expects_signatures = expects_signatures
        self.api, self.is_translated, self.dies = api, is_translated, dies
        self.turns, self.refusals, self.signatures = [], [], []
        super().__init__(self.reply)

    def check(self, body, history):
        if self.is_translated:
            getattr(validators, f"check_{self.api}")(body)
        sent = (
            set(found(history, "signature", "encrypted_content", "thoughtSignature")) - NO_SIGNATURE
        )
        assert sent <= set(self.signatures), "a signature that it did not make"
        if self.api == "gemini" and self.expects_signatures:
            assert sent == set(self.signatures), "its signature has not come back"
        if self.api == "messages" and body.get("thinking", {}).get("type") == "enabled":
            last = [turn["content"] for turn in history if turn["role"] == "assistant"][-1:]
            assert all("thinking" in blocks[0]["type"] for blocks in last), (
                "a tool use without its thinking"
            )
        if self.api == "responses" and self.is_translated:
            unstored = [
                item for item in history if item.get("type") in ("reasoning", "item_reference")
            ]
            assert all(item.get("encrypted_content") for item in unstored), (
                "an item that is not stored"
            )

    def reply(self, request):
        body = request.json
        history = next(body[name] for name in ("messages", "input", "contents") if name in body)
        try:
            self.check(body, history)
        except Exception:
            self.refusals.append(traceback.format_exc(limit=-2))
            return whole({"error": {"type": "invalid_request_error", "message": "Refused."}}, 400)
        offered = set(
            map(
                str,
                found(
                    [body.get("tools"), body.get("toolConfig"), list(found(history, "tools"))],
                    "name",
                ),
            )
        )
        tool = next((name for name in TOOLS if name in offered), None)
        told = len(set(re.findall(r"sunny in (oslo|lima)", json.dumps(history))))
        call = (tool, TOOLS[tool](CITIES[told])) if tool and told < len(CITIES) else None
        self.signatures.append(base64.b64encode(uuid.uuid4().bytes * 8).decode())
        body.setdefault("stream", request.target.endswith(("alt=sse", "-stream")))
        text = COMMENT if call else FINAL if told == len(CITIES) else "I have no tool."
        script = WRITERS[self.api](body, text, call, self.signatures[-1])
        self.turns.append(told)
        if len(self.turns) > 4:
            self.refusals.append(f"it is going round in circles: {json.dumps(history)[-1500:]}")
            return whole({"error": {"type": "invalid_request_error", "message": "Refused."}}, 400)
        if self.dies:
            self._listener.shutdown(socket.SHUT_RDWR)
        return [*script, close] if self.dies else script
