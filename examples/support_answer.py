"""A support answer: retrieval, packed context, and a "continue" after the output cap."""

import os
import time

from openai import OpenAI
from openai.types.chat import ChatCompletionMessageParam
from pacer_client import ContextItem, Pacer, Run, context, on_status

URL = os.environ.get("PACER_URL", "http://127.0.0.1:4100")
client, pacer = OpenAI(base_url=f"{URL}/v1", api_key="unused"), Pacer(URL, tenant="shop")


def search_handbook() -> list[ContextItem]:
    time.sleep(0.15)  # stands for a vector search
    return [
        {"id": "returns", "text": "Returns are free for 30 days.", "required": True},
        {"id": "faq", "text": "<h1>Refunds</h1><p>They take a week.", "format": "html"},
    ]


def answer(run: Run, messages: list[ChatCompletionMessageParam], extra: dict[str, object]) -> bool:
    """Streams one answer, and returns whether it was cut short."""
    text, finish = "", None
    with run.call(status=True) as headers:
        stream = client.chat.completions.create(
            model="support_answer",
            messages=messages,
            stream=True,
            extra_headers=headers,
            extra_body=extra,
        )
        for chunk in on_status(stream, lambda event: print(f"\n[{event['message']}]")):
            for choice in chunk.choices:
                if choice.delta.content:
                    run.mark_visible()
                    print(choice.delta.content, end="", flush=True)
                    text += choice.delta.content
                finish = choice.finish_reason or finish
    messages.append({"role": "assistant", "content": text})
    return finish == "length"


with pacer.run("support_answer", user="customer-1") as run:
    with run.span("handbook", "retrieval"):
        items = context(pacer.memo(run, "handbook:returns", search_handbook))
    messages: list[ChatCompletionMessageParam] = [{"role": "user", "content": "Can I return it?"}]
    # min_tokens makes the demo's simulated model wordy enough to reach the cap.
    if answer(run, messages, items | {"min_tokens": 400}):
        print("The answer was cut short. The user presses Continue.")
        messages.append({"role": "user", "content": "Continue."})
        answer(run, messages, items)

print(f"See where the time went: pacer trace {run.id}")
