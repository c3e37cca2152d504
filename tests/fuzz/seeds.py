"""Valid inputs for each fuzzer to start from. Leading bytes are that fuzzer's settings."""

import base64
import json
import re
from pathlib import Path

from harness import clouds, dialects, spans

ROOT = Path(__file__).parents[2]


def text(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def answers():
    for number, route in enumerate(dialects.ROUTES):
        for tool in (False, True) if route in ("chat", "responses", "messages") else (False,):
            yield number, route, dialects.answer(route, tool=tool)


def json_seeds():
    yield b'\x07{"a":1, "c":[1.5e3,true,null],"e":"x\\n\\u00e9\\ud83d\\ude00" ,"b":{"a":2}}'
    yield b'\x00"' + b'a long string, with \\"escapes\\" \\\\ and \xec\x95\x88 ' * 4 + b'"'
    number = {"type": "integer", "minimum": 1, "multipleOf": 2}
    items = {"type": "array", "items": {"anyOf": [number, {"pattern": "^a+$"}]}, "maxItems": 3}
    schema = {"properties": {"a": {"$ref": "#/$defs/x"}}, "required": ["a"], "$defs": {"x": items}}
    yield b"\x00" + text([schema, {"a": [2, "aa"]}])


def sse_seeds():
    yield b"\x02\xef\xbb\xbf: hi\r\nevent: a\r\nid: 1\r\ndata: x\r\ndata: y\r\n\r\ndata\r\r"
    yield b"\x06" + b"".join(dialects.answer("messages").events)


def http_seeds():
    chunks = b"Transfer-Encoding: chunked\r\n\r\n2;x=y\r\nhi\r\n1\r\n!\r\n0\r\nA: b\r\n\r\n"
    for framing in (b"Content-Length: 2\r\nConnection: close\r\n\r\nhi", chunks):
        yield b"\x04POST /v1/x?a=b HTTP/1.1\r\nHost: a\r\n" + framing
        yield b"\x05HTTP/1.1 200 OK\r\n" + framing
    yield b"\x00https://user:word@[::1]:8080/v1/?a=b"


def request_seeds():
    items = [{"id": "a", "text": "<p>One &amp; two</p>", "format": "html", "priority": 2}]
    extra = {"pacer": {"context": [*items, {"id": "b", "text": "x"}], "tools": ["weather"]}}
    first, last = ({"role": "user", "content": words} for words in ("old " * 30, "new"))
    function = {"name": "weather", "parameters": {"type": "object"}}
    asked = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    use = {"type": "tool_use", "id": "1", "name": "weather", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": "sun " * 30}
    rich = {
        "chat": {
            "messages": [
                {"role": "system", "content": "s"},
                first,
                {"role": "assistant", "tool_calls": [asked]},
                {"role": "tool", "tool_call_id": "1", "content": "sun " * 30},
                {"role": "user", "content": [{"type": "text", "text": "new"}, image]},
            ],
            "tools": [{"type": "function", "function": function}],
            "tool_choice": "auto",
            "reasoning_effort": "high",
            "max_tokens": 9000,
        },
        "messages": {
            "system": "s",
            "messages": [
                first,
                {"role": "assistant", "content": [use]},
                {"role": "user", "content": [result]},
                last,
            ],
            "tools": [{"name": "weather"}],
            "thinking": {"type": "enabled", "budget_tokens": 3000},
        },
        "responses": {
            "input": [
                first,
                {"type": "function_call", "call_id": "1", "name": "weather", "arguments": "{}"},
                {"type": "function_call_output", "call_id": "1", "output": "sun " * 30},
                last,
            ],
            "tools": [{"type": "function"} | function],
            "reasoning": {"effort": "high"},
        },
    }
    for number, route in enumerate(dialects.ROUTES):
        yield bytes([number, 15, 0]) + text(dialects.request_body(route))
        if route in rich:
            for members in (rich[route], rich[route] | extra | {"stream": True}):
                yield bytes([number, 31, 95]) + text(dialects.request_body(route, **members))


def reply_seeds():
    for number, route, answer in answers():
        yield bytes([number, 0]) + text(answer.body)
        yield bytes([number, 0]) + text(dialects.error_body(route))
        if route != "embeddings":
            events = answer.events
            yield bytes([number, 255]) + b"".join(events)
            yield bytes([number, 255]) + b"".join(events[:4]) + dialects.error_event(route)
            yield bytes([number, 3]) + b"".join(events[:3] + events)


def event_stream_seeds():
    yield b"\x06" + b"".join(clouds.converse_events({"text": "Hi"}))
    yield b"\x00" + clouds.aws_chunk({"type": "message_stop"})
    yield b"\xf0" + clouds.aws_event("throttlingException", {"message": "Wait"}, "exception")
    yield b"\x10" + clouds.aws_message({":error-code": "a", ":error-message": "b"}, b"")


def translate_request_seeds():
    for seed in request_seeds():
        yield seed[:1] + b"\x21" + seed[3:]
    inner = {"type": "array", "items": {"$ref": "#/$defs/a"}, "minItems": 2}
    schema = {"type": "object", "properties": {"a": inner}, "$defs": {"a": {"const": 1}}}
    form = {"name": "f", "schema": schema, "strict": True}
    mark = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    pdf = {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}
    document = {"type": "document", "source": pdf} | mark
    thought = {"type": "thinking", "thinking": "t", "signature": "s"}
    use = {"type": "tool_use", "id": "a b", "name": "a.b", "input": {"a": 1}}
    result = {"type": "tool_result", "tool_use_id": "a b", "is_error": True, "content": [document]}
    options = {
        "chat": {
            "response_format": {"type": "json_schema", "json_schema": form},
            "stop": ["a"],
            "seed": 1,
            "temperature": 0.5,
            "service_tier": "flex",
        },
        "responses": {
            "text": {"format": {"type": "json_schema"} | form},
            "tools": [
                {"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "c"}]}
            ],
            "input": [
                {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "e"},
                {"type": "custom_tool_call", "call_id": "1", "name": "c", "input": "x"},
                {"type": "custom_tool_call_output", "call_id": "1", "output": ""},
            ],
        },
        "messages": mark
        | {
            "messages": [
                {"role": "assistant", "content": [thought, use]},
                {"role": "user", "content": [result, document]},
            ],
            "tools": [{"name": "a.b", "input_schema": schema, "strict": True} | mark],
            "tool_choice": {"type": "tool", "name": "a.b"},
            "top_k": 5,
        },
        "embeddings": {"input": ["a", "b"], "dimensions": 8, "input_type": "query"},
    }
    for route, members in options.items():
        for choice in (0, 14, 128):
            yield bytes([dialects.ROUTES.index(route), choice]) + text(
                dialects.request_body(route, **members)
            )


def translate_reply_seeds():
    gemini, converse = len(dialects.ROUTES), len(dialects.ROUTES) + 1
    signed = {"functionCall": {"name": "weather", "args": {"input": "a"}}, "thoughtSignature": "s"}
    parts = [{"text": "Hm", "thought": True}, {"text": "Hi"}, signed]
    call = {"toolUseId": "1", "name": "weather"}
    thought = {"text": "Hm", "signature": "s"}
    blocks = [{"reasoningContent": {"reasoningText": thought}}, {"toolUse": call | {"input": {}}}]
    events = [
        {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"reasoningContent": thought}}},
        {"contentBlockDelta": {"contentBlockIndex": 1, "delta": {"text": "Hi"}}},
        {"contentBlockStart": {"contentBlockIndex": 2, "start": {"toolUse": call}}},
        {"contentBlockDelta": {"contentBlockIndex": 2, "delta": {"toolUse": {"input": "{}"}}}},
        {"contentBlockStop": {"contentBlockIndex": 2}},
        {"messageStop": {"stopReason": "tool_use"}},
        {"metadata": {"usage": {"inputTokens": 1, "outputTokens": 2}}},
    ]
    replies = [
        (gemini, text(clouds.gemini_body(*parts))),
        (gemini, b"".join(map(clouds.gemini_event, parts)) + clouds.gemini_event(finish="STOP")),
        (converse, text(clouds.converse_body(*blocks))),
        (converse, b"".join(map(dialects.event, events))),
        (dialects.ROUTES.index("embeddings"), text({"embeddings": [{"values": [0.5, -1e3]}]})),
    ]
    for number, route, answer in answers():
        if route in ("chat", "responses", "messages"):
            replies += [(number, text(answer.body)), (number, b"".join(answer.events))]
    for number, reply in replies:
        for choice, terms in ((3, 0), (20, 1), (3, 22), (35, 11)):
            yield bytes([number, choice, terms]) + reply


def config_seeds():
    base = "upstreams: {u: {url: http://127.0.0.1:1}}\n"
    for page in sorted(ROOT.glob("docs/**/*.md")):
        for example in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S):
            plain = re.sub(r"\$\{\w+\}", "0123456789abcdef", example).replace("https:", "http:")
            yield (plain if "upstreams:" in plain else base + plain).encode()


def litellm_seeds():
    sample = (ROOT / "tests/e2e/cli/litellm.yaml").read_text()
    written = re.sub(r"os.environ/(EAST|WEST|CLAUDE)", "http://127.0.0.1:1/a", sample)
    yield re.sub(r"[\w-]*canary[\w-]*", "os.environ/KEY", written).encode()
    for model in ("openai/*", "bedrock/converse/m", "vertex_ai/m", "ollama/m", "groq/m", "a/b"):
        params = {"model": model, "api_key": "os.environ/KEY", "api_base": "http://127.0.0.1:1"}
        params |= {"aws_region_name": "r", "vertex_project": "p", "rpm": 1, "stream_timeout": 1}
        entries = [{"model_name": name, "litellm_params": params} for name in ("a", "a", "b*")]
        settings = {"default_fallbacks": ["bc"], "cache": True, "max_budget": 1}
        yield text({"model_list": entries, "litellm_settings": settings})


def trace_file_seeds():
    yield b"\x01TIMESTAMP,ContextTokens,GeneratedTokens\r\n2023-11-16 18:15:46.680590,374,44\r\n"
    yield b'\x00\xef\xbb\xbfinput_tokens;output_tokens\n"10";20\n'
    yield b"\x01" + text({"timestamp": 5, "input_length": 600, "output_length": 2, "hash_ids": [1]})
    yield b"\x02" + text({"prompt": "a", "max_tokens": 5, "expect": {"regex": "a+"}}) + b"\n"
    yield b"\x02" + text({"messages": [{"role": "user", "content": "a"}]}) + b"\nplain\n"
    yield b"\x04"


def tokenizer_seeds():
    tokens = [bytes([byte]) for byte in range(256)] + [b"ab", b"abc"]
    yield b"".join(b"%s %d\n" % (base64.b64encode(t), rank) for rank, t in enumerate(tokens))
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    letters = [*map(chr, printable), *(chr(256 + i) for i in range(256 - len(printable))), "ab"]
    model = {"type": "BPE", "vocab": {t: i for i, t in enumerate(letters)}, "merges": ["a b"]}
    split = {"type": "Split", "pattern": {"Regex": r"\p{L}+"}, "behavior": "Isolated"}
    steps = [split, {"type": "ByteLevel", "add_prefix_space": True, "use_regex": False}]
    yield text(
        {
            "added_tokens": [{"id": 300, "content": "<s>", "special": True, "normalized": False}],
            "normalizer": {"type": "NFC"},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
            "model": model,
        }
    )


def engine_metrics_seeds():
    for prefix, name in [("vllm:", "num_requests_waiting"), ("sglang:", "num_queue_reqs")]:
        yield f'\x09# TYPE x gauge\n{prefix}{name}{{a="b\\"}}"}} 3.0 17\r\n'.encode()
    counters = (
        "vllm:request_queue_time_seconds_sum {0}e1\nvllm:request_queue_time_seconds_count {0}\n"
    )
    yield ("\x03" + counters.format(1) + counters.format(2)).encode()
    yield b"\x01tgi_queue_size 2\nllamacpp:prompt_seconds_total 1.5\n"


def app_span_seeds():
    ids = {"trace_id": b"t" * 16, "span_id": b"s" * 8, "parent_span_id": b"p" * 8}
    times = {"start_time_unix_nano": 18 * 10**17 - 5000, "end_time_unix_nano": 18 * 10**17}
    trace = spans.Trace()
    tool = trace.tool('look "up"', failed=True, **ids, **times)
    search = trace.span("chroma.query", {"db.system": "chroma"}, **ids, **times)
    request = spans.export_request([tool, search], {"pacer.tenant": "acme"})
    yield b"\x00" + request.SerializeToString()
    yield b"\x01" + text(spans.as_json(request))


def judging_seeds():
    yield b'Scores: {"a": 7, "b": "9.5"}'
    yield b"Tie."
    yield b'{"choices":[{"message":{"content":"x","tool_calls":[{"function":{"name":"f"}}]}}]}'
    yield b'{"model":"m","input":[{"image_url":"data:;base64,' + b"A" * 1100 + b'"}]}'


def words(*patterns):
    """A libFuzzer dictionary of the short string literals in these sources."""
    sources = " ".join(file.read_text() for p in patterns for file in sorted(ROOT.glob(f"src/{p}")))
    found = sorted(set(re.findall(r'"([\w$.:-]{2,48})"', sources, re.A)))
    return "".join(f'"{word}"\n"\\"{word}\\""\n' for word in found)


def multipart_seeds():
    part = b'--b c\r\nContent-Disposition: form-data; name=%s; filename="a\\"b"\r\n\r\nx\r\n--b\r\n'
    yield (
        b'\x04multipart/form-data; boundary="b c"\n' + part % b"a" + part % b'"b"' + b"--b c--\r\n"
    )


def batch_input_seeds():
    line = {"method": "POST", "url": "/v1/chat/completions"}
    bodies = [dialects.request_body("chat", model=model) for model in "mmw"]
    lines = [text(line | {"custom_id": str(n), "body": body}) for n, body in enumerate(bodies)]
    yield b"\x10\xef\xbb\xbf" + b"\r\n".join(lines)


def credential_seeds():
    claims = base64.urlsafe_b64encode(text({"exp": 1800003600})).rstrip(b"=")
    yield b"eyJhIjoxfQ.%s.c2ln\r\n" % claims
    yield "a-token\r\n".encode("utf-16")
    yield text({"access_token": "a", "expires_in": "3600", "expires_on": 1800003600})
    yield text({"error": "invalid_client", "error_codes": [7000215]})
    key = {"AccessKeyId": "a", "SecretAccessKey": "b", "SessionToken": "c"}
    key |= {"Expiration": "2027-01-15T10:00:00+01:00"}
    yield text(key)
    yield "".join(f"<{name}> {value}</{name}>" for name, value in key.items()).encode()
    yield b"POST /a/../b%3A0/./?b=1+2&a=%7e&a HTTP/1.1\r\nHost: a\r\nX-Amz-A: b  c\r\nx-amz-a: d"


def catalogue_seeds():
    entry = {"litellm_provider": "openai", "mode": "chat", "max_input_tokens": 9, "max_tokens": 9}
    for name in ("input_cost_per_token", "output_cost_per_token", "cache_read_input_token_cost"):
        entry |= {name + ending: 1e-6 for ending in ("", "_flex", "_above_200k_tokens")}
    entry |= {"search_context_cost_per_query": {"search_context_size_medium": 0.02}}
    other = {"litellm_provider": "bedrock", "input_cost_per_token": 0, "supports_vision": True}
    for choice in (0, 34, 127):
        yield bytes([choice]) + text({"gpt-x-2026-01-01": entry, "eu.anthropic.m-v1:0": other})


def continuation_seeds():
    for api, route in ((0, "chat"), (16, "completions")):
        request = dialects.request_body(route, stop=["o t", "\n\n"], max_tokens=50)
        events = dialects.answer(route, ["one ", "two\n", " t", "hree \u00e9", "one "]).events
        for choice in (0, 5, 10, 15):
            yield bytes([api + choice, choice % 3]) + text(request) + b"\n" + b"".join(events)


FUZZERS = {
    "credential": (credential_seeds, ["services/upstream/credentials/token.c"]),
    "catalogue": (catalogue_seeds, ["core/config/catalogue*.c"]),
    "continuation": (continuation_seeds, ["core/api/chat/[cjp]*.c"]),
    "multipart": (multipart_seeds, ["lib/net/http/multipart.c"]),
    "batch_input": (batch_input_seeds, ["features/jobs/batch_input.c", "features/jobs/manifest.c"]),
    "json": (json_seeds, ["lib/json/*.c"]),
    "sse": (sse_seeds, ["lib/net/http/sse.c"]),
    "http": (http_seeds, ["lib/net/http/http_parser.c"]),
    "request": (request_seeds, ["core/api/**/*.[ch]", "core/context/*.c"]),
    "reply": (reply_seeds, ["core/api/**/*.c"]),
    "event_stream": (event_stream_seeds, ["lib/net/http/event_stream.c", "core/api/cloud/bed*.c"]),
    "translate_request": (translate_request_seeds, ["core/api/**/*.c"]),
    "translate_reply": (translate_reply_seeds, ["core/api/**/*.c"]),
    "config": (config_seeds, ["core/config/*.c"]),
    "litellm": (litellm_seeds, ["app/import/*.c"]),
    "trace_file": (trace_file_seeds, ["app/bench/*.c"]),
    "tokenizer": (tokenizer_seeds, ["core/tokens/*.c"]),
    "app_span": (app_span_seeds, ["core/trace/app_span*.c"]),
    "judging": (judging_seeds, ["core/policy/experiment/judging.c"]),
    "engine_metrics": (engine_metrics_seeds, ["features/engines/engine_text.c"]),
}
