"""Calls through the official Python SDKs. calls.mjs makes the same ones in Node.

Each returns what an application would see: the text (or a tool's arguments) and why it ended.
"""

import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai

PROMPT = "What does the canary say?"
TURNS = [{"role": "user", "content": PROMPT}]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
FUNCTION = {"name": "weather", "parameters": SCHEMA}


def chat(client, mode, model, tools):
    request = {"model": model, "messages": TURNS}
    request |= {"tools": [{"type": "function", "function": FUNCTION}]} if tools else {}
    if mode == "stream":
        choices = [
            each.choices[0] for each in client.chat.completions.create(**request, stream=True)
        ]
        calls = [call for choice in choices for call in choice.delta.tool_calls or []]
        pieces = [choice.delta.content or "" for choice in choices]
        pieces += [call.function.arguments for call in calls]
        return "".join(pieces), choices[-1].finish_reason
    if mode == "helper":
        with client.chat.completions.stream(**request) as events:
            try:
                completion = events.get_final_completion()
            except openai.LengthFinishReasonError as error:  # its way to report any token cap
                completion = error.completion
    else:
        completion = client.chat.completions.create(**request)
    [choice] = completion.choices
    message = choice.message
    return message.tool_calls[
        0
    ].function.arguments if tools else message.content, choice.finish_reason


def completions(client, mode, model, tools):
    reply = client.completions.create(model=model, prompt=PROMPT, stream=mode == "stream")
    choices = [each.choices[0] for each in reply] if mode == "stream" else reply.choices
    return "".join(choice.text for choice in choices), choices[-1].finish_reason


def responses(client, mode, model, tools):
    request = {"model": model, "input": PROMPT, "store": False}
    request |= {"tools": [{"type": "function"} | FUNCTION]} if tools else {}
    if mode == "helper":
        with client.responses.stream(**request) as events:
            response = list(events)[-1].response
    elif mode == "stream":
        response = list(client.responses.create(**request, stream=True))[-1].response
    else:
        response = client.responses.create(**request)
    return response.output[0].arguments if tools else response.output_text, response.status


def embeddings(client, mode, model, tools):
    vector = client.embeddings.create(model=model, input=PROMPT, encoding_format="float")
    return json.dumps(vector.data[0].embedding[:2], separators=(",", ":")), None


def messages(client, mode, model, tools):
    request = {"model": model, "messages": TURNS, "max_tokens": 1000}
    request |= {"tools": [{"name": "weather", "input_schema": SCHEMA}]} if tools else {}
    if mode == "stream":
        events = list(client.messages.create(**request, stream=True))
        deltas = [event.delta for event in events if event.type == "content_block_delta"]
        text = "".join(delta.partial_json if tools else delta.text for delta in deltas)
        return text, events[-2].delta.stop_reason
    if mode == "helper":
        with client.messages.stream(**request) as events:
            message = events.get_final_message()
    else:
        message = client.messages.create(**request)
    [block] = message.content
    return json.dumps(
        block.input, separators=(",", ":")
    ) if tools else block.text, message.stop_reason


def run(client, route, mode, model, tools):
    call = {each.__name__: each for each in (chat, completions, responses, embeddings, messages)}
    try:
        text, ending = call[route](client, mode, model, tools)
    except (openai.APIError, anthropic.APIError) as error:
        detail = error.body["error"] if route == "messages" else error.body
        status = getattr(error, "status_code", 200)
        return {"status": status, "error": detail.get("code") or detail["type"]}
    return {"text": text, "ending": ending}


def run_all(url, key, calls, headers=None):
    with (
        openai.OpenAI(base_url=f"{url}/v1", api_key=key, default_headers=headers) as for_openai,
        anthropic.Anthropic(base_url=url, api_key=key, default_headers=headers) as for_messages,
        ThreadPoolExecutor(len(calls)) as pool,
    ):
        clients = [for_messages if route == "messages" else for_openai for route, *_ in calls]
        return list(pool.map(lambda client, call: run(client, *call), clients, calls))
