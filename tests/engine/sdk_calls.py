"""Asks one question on each route with the official SDKs, and puts the answers in one shape."""

from dataclasses import dataclass

import anthropic
import openai

NOT_FOUND = (openai.NotFoundError, anthropic.NotFoundError)


@dataclass
class Answer:
    id: str | None  # of the request, as pacer names it
    text: str
    stop: str
    tokens: tuple[int, int] | None  # input with its cached part, and output


def openai_client(url, **options):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, timeout=90, **options)


def request_id(raw):
    return raw.headers.get("x-pacer-request-id")


def user_turn(question):
    return [{"role": "user", "content": question}]


def from_choices(raw, stream, text_of):
    """Streams do not ask for usage, so pacer has to."""
    parts = list(raw.parse()) if stream else [raw.parse()]
    choices = [part.choices[0] for part in parts]
    usage = parts[-1].usage
    text = "".join(text_of(choice) or "" for choice in choices)
    tokens = usage and (usage.prompt_tokens, usage.completion_tokens)
    return Answer(request_id(raw), text, choices[-1].finish_reason, tokens)


def chat(url, model, question, stream, cap=None, **extra):
    with openai_client(url) as client:
        raw = client.chat.completions.with_raw_response.create(
            model=model,
            messages=user_turn(question),
            stream=stream,
            max_completion_tokens=cap or openai.omit,
            extra_body=extra,
        )
        return from_choices(raw, stream, lambda it: (it.delta if stream else it.message).content)


def completions(url, model, question, stream, cap=None, **extra):
    with openai_client(url) as client:
        raw = client.completions.with_raw_response.create(
            model=model,
            prompt=f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n",
            stream=stream,
            max_tokens=cap or openai.omit,
            extra_body=extra,
        )
        return from_choices(raw, stream, lambda choice: choice.text)


def responses(url, model, question, stream, cap=None, **extra):
    with openai_client(url) as client:
        raw = client.responses.with_raw_response.create(
            model=model,
            input=user_turn(question),
            stream=stream,
            max_output_tokens=cap or openai.omit,
            extra_body=extra,
        )
        if stream:
            events = list(raw.parse())
            text = "".join(it.delta for it in events if it.type == "response.output_text.delta")
            final = events[-1].response
        else:
            final = raw.parse()
            text = final.output_text
    tokens = final.usage and (final.usage.input_tokens, final.usage.output_tokens)
    return Answer(request_id(raw), text, final.status, tokens)


def messages(url, model, question, stream, cap=None, **extra):
    request = {
        "model": model,
        "messages": user_turn(question),
        "max_tokens": cap or 8000,
        "extra_body": extra,
    }
    with anthropic.Anthropic(base_url=url, api_key="none", max_retries=0, timeout=90) as client:
        if stream:
            with client.messages.stream(**request) as events:
                raw, final = events.response, events.get_final_message()
        else:
            raw = client.messages.with_raw_response.create(**request)
            final = raw.parse()
    usage = final.usage
    tokens = (usage.input_tokens + (usage.cache_read_input_tokens or 0), usage.output_tokens)
    return Answer(request_id(raw), final.content[0].text, final.stop_reason, tokens)
