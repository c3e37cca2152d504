"""The chat requests and replies that cross the proxies. They are the same on every run."""

import itertools
import json
import random

WORKFLOW = "support_answer"
SERVED_MODEL = "claude-sonnet-4-5-20250929"
SENTENCES = [
    "My order was marked as delivered on Tuesday, but nothing has arrived at the address.",
    'The tracking page says "left with a neighbour" and gives no name or house number.',
    "I can see two charges of $48.90 on the card, although I only checked out once.",
    "Refunds go back to the original payment method and usually take three to five days.",
    'Open Settings, choose "Billing", and look for the invoice dated 14 March.',
    "If the parcel turns up later, you are welcome to keep it or send it back for free.",
    "The courier’s office in Malmö confirmed the scan, so the label itself was readable.",
    "Could you tell me whether the replacement will ship before the end of the week?",
    "We keep a copy of each receipt for seven years, and can send one to any address on file.",
    "Thank you for waiting while I checked this with the warehouse.",
]


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def prose(length: int) -> str:
    """Paragraphs of one to five sentences."""
    chance = random.Random(length)
    text = ""
    while len(text) < length:
        text += " ".join(chance.sample(SENTENCES, chance.randint(1, 5))) + "\n\n"
    return text[:length]


def request(size: int, stream: bool = False) -> bytes:
    """A conversation of exactly `size` bytes: 4 messages at 1 KB, and 52 at 100 KB."""
    roles = ["system", *["user", "assistant"] * (1 + size // 4200), "user"]
    share = (size - 160) * 97 // 100 // len(roles) - 34  # leaves room for keys and escapes
    messages = [{"role": role, "content": prose(share - i)} for i, role in enumerate(roles)]
    body: dict[str, object] = {"messages": messages, "model": WORKFLOW, "temperature": 0.2}
    if stream:
        # With usage asked for, every proxy owes the client the same bytes.
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    for letter in itertools.islice(itertools.cycle(SENTENCES[0]), size - len(compact(body))):
        messages[-1]["content"] += letter
    return compact(body)


def envelope(kind: str, choices: list[object], output_tokens: int | None) -> bytes:
    usage = output_tokens and {
        "prompt_tokens": 230,
        "completion_tokens": output_tokens,
        "total_tokens": 230 + output_tokens,
        "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": 0, "audio_tokens": 0},
    }
    return compact(
        {
            "id": "chatcmpl-Bq7xK2mVd9RfT4wLz8NcY1pHs6Ja3",
            "object": kind,
            "created": 1780315200,
            "model": SERVED_MODEL,
            "service_tier": "default",
            "system_fingerprint": "fp_3c91e07b52",
            "choices": choices,
            "usage": usage,
        }
    )


def choice(finish_reason: str | None, **content: object) -> object:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}


def whole_reply() -> bytes:
    message = {"role": "assistant", "content": prose(480), "refusal": None}
    return envelope("chat.completion", [choice("stop", message=message)], 110)


def stream_reply(count: int) -> list[bytes]:
    """`count` events: the role, a word each, the finish reason, the usage and [DONE]."""
    kind = "chat.completion.chunk"
    words = prose(count * 10).split(" ")[: count - 4]
    deltas = [{"role": "assistant", "content": ""}, *({"content": f" {word}"} for word in words)]
    payloads = [
        *(envelope(kind, [choice(None, delta=delta)], None) for delta in deltas),
        envelope(kind, [choice("stop", delta={})], None),
        envelope(kind, [], len(words)),
        b"[DONE]",
    ]
    return [b"data: " + payload + b"\n\n" for payload in payloads]
