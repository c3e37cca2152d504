"""Judges a request as its provider would: by its SDK's types, and by its documented rules.
Each function raises an AssertionError, or its SDK's own error. The SDKs load on first use."""

import base64
import functools
import itertools
import json
import re
import types
import typing
from collections import abc

import typing_extensions as extensions

NAME = re.compile(r"[\w-]{1,64}", re.A)
WRAPPERS = (typing.Annotated, typing.Required, typing.NotRequired)


@functools.cache
def members_of(kind):
    hints = extensions.get_type_hints(kind, include_extras=True)
    return hints, {n for n, h in hints.items() if typing.get_origin(h) is typing.Required}


def misfit(value, kind, path="body"):
    """Where a value departs from an SDK's type for a request, or None. Pydantic would pass
    over unknown members, and look into no Iterable."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if isinstance(kind, extensions.TypeAliasType):
        return misfit(value, kind.__value__, path)
    if origin in WRAPPERS:
        return misfit(value, inner[0], path)
    if origin in (typing.Union, types.UnionType):
        found = []
        for each in inner:
            found.append(misfit(value, each, path))
            if not found[-1]:
                return None
        return max(found, key=lambda place: (not place.endswith((".type", ".role")), len(place)))
    if origin is typing.Literal:
        return None if value in inner else path
    if extensions.is_typeddict(kind):
        hints, required = members_of(kind)
        if not isinstance(value, dict):
            return path
        tags = [name for name in ("type", "role") if name in hints and name in value]
        for name in itertools.chain(tags, required - set(value), value):
            if name not in value or name not in hints:
                return f"{path}.{name}"
            if found := misfit(value[name], hints[name], f"{path}.{name}"):
                return found
        return None
    if origin in (dict, abc.Mapping):
        return None if isinstance(value, dict) else path
    if origin:
        if not isinstance(value, list):
            return path
        return next(filter(None, (misfit(each, inner[0], path + "[]") for each in value)), None)
    return None if isinstance(value, (int, float) if kind is float else kind) else path


def check_types(body, params):
    found = misfit({name: value for name, value in body.items() if name != "stream"}, params)
    assert not found, f"the SDK's types refuse {found}"


def subschemas(schema):
    if not isinstance(schema, dict):
        return
    yield schema
    groups = [schema.get(name, {}).values() for name in ("properties", "$defs", "definitions")]
    groups += [schema.get(name, []) for name in ("anyOf", "oneOf", "allOf", "prefixItems")]
    for each in itertools.chain(*groups, [schema.get("items")]):
        yield from subschemas(each)


def check_strict_schema(schema, requires_all):
    """OpenAI's wants every property. Anthropic's and Bedrock's take no bounds."""
    for each in subschemas(schema):
        if each.get("type") == "object":
            assert each.get("additionalProperties") is False, "an open object"
            assert not requires_all or set(each.get("properties", [])) == set(
                each.get("required", [])
            ), "an optional property"
        bounds = {"minimum", "maximum", "multipleOf", "maxItems"} & set(each)
        assert requires_all or not (bounds or each.get("minItems", 0) > 1), "a bound"


def check_pairs(turns):
    """Each turn is its role, the ids that it calls and those that it answers."""
    called = [id for _, calls, _ in turns for id in calls]
    assert len(called) == len(set(called)), "an id stands twice"
    asked = []
    for _, calls, results in [*turns, (None, [], [])]:
        assert sorted(results) == sorted(asked), "results do not follow their calls"
        asked = calls


def check_alternation(roles):
    assert roles[0] == "user", "the first turn is not the user's"
    assert all(a != b for a, b in itertools.pairwise(roles)), "roles do not alternate"


def check_chat(body):
    from openai.types.chat.completion_create_params import CompletionCreateParamsBase

    check_types(body, CompletionCreateParamsBase)
    turns = []
    for message in body["messages"]:
        if message["role"] == "tool" and turns and turns[-1][0] == "tool":
            turns[-1][2].append(message["tool_call_id"])
            continue
        calls = [call["id"] for call in message.get("tool_calls", [])]
        assert all(len(id) <= 40 for id in calls), "a long id"
        turns.append(
            (message["role"], calls, [message["tool_call_id"]] if "tool_call_id" in message else [])
        )
    check_pairs(turns)
    functions = [tool["function"] for tool in body.get("tools", [])]
    assert functions or not {"tools", "tool_choice", "parallel_tool_calls"} & set(body), "no tools"
    check_openai_schemas([*functions, body.get("response_format", {}).get("json_schema")])


def check_openai_schemas(holders):
    for holder in filter(None, holders):
        assert NAME.fullmatch(holder["name"]), "a bad name"
        if holder.get("strict"):
            check_strict_schema(holder.get("schema") or holder["parameters"], requires_all=True)


def check_responses(body):
    from openai.types.responses.response_create_params import ResponseCreateParamsBase

    check_types(body, ResponseCreateParamsBase)
    assert body["store"] is False
    assert body.get("max_output_tokens", 16) >= 16
    calls, results = (
        [item["call_id"] for item in body["input"] if item.get("type") == kind]
        for kind in ("function_call", "function_call_output")
    )
    check_pairs([("assistant", calls, []), ("tool", [], results)])
    assert all(len(id) <= 64 for id in calls), "a long id"
    form = body.get("text", {}).get("format", {})
    check_openai_schemas([*body.get("tools", []), form if "schema" in form else None])


def check_messages(body):
    from anthropic.types.message_create_params import MessageCreateParamsBase

    sampling = {name: body[name] for name in ("temperature", "top_p", "top_k") if name in body}
    check_types({n: v for n, v in body.items() if n not in sampling}, MessageCreateParamsBase)
    assert 0 <= sampling.get("temperature", 1) <= 1
    turns = []
    for message in body["messages"]:
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        assert blocks and all(block.get("text", "x").strip() for block in blocks), "empty text"
        calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        assert all("tool_use_id" in block for block in blocks[: len(results)]), "results come late"
        assert all(re.fullmatch(r"[\w-]+", id, re.A) for id in calls), "a bad id"
        turns.append((message["role"], calls, results))
    check_pairs(turns)
    assert json.dumps(body).count('"cache_control"') <= 4
    thinking = body.get("thinking", {})
    if thinking.get("type") == "enabled":
        assert 1024 <= thinking["budget_tokens"] < body["max_tokens"]
        assert body.get("tool_choice", {}).get("type") not in ("any", "tool"), (
            "thinking and a forced tool"
        )
        assert sampling.get("temperature", 1) == 1 and "top_k" not in sampling
    for tool in body.get("tools", []):
        assert tool["input_schema"]["type"] == "object"
        check_strict_schema(tool.get("strict") and tool["input_schema"], requires_all=False)
    check_strict_schema(body.get("output_config", {}).get("format", {}).get("schema"), False)


GEMINI_KEYWORDS = set(
    "$id $defs $ref $anchor type format title description enum items prefixItems minItems maxItems "  # noqa: SIM905
    "minimum maximum anyOf oneOf properties additionalProperties required".split()
)


def check_gemini(body, mixes_tools_and_json=True):
    from google.genai import types as genai

    kinds = {
        "contents": genai.Content,
        "systemInstruction": genai.Content,
        "tools": genai.Tool,
        "toolConfig": genai.ToolConfig,
        "generationConfig": genai.GenerationConfig,
    }
    assert body.get("serviceTier", "flex") in list(genai.ServiceTier)
    for name in set(body) - {"serviceTier"}:
        for each in body[name] if isinstance(body[name], list) else [body[name]]:
            kinds[name].model_validate_json(json.dumps(each))
    check_alternation([turn["role"] for turn in body["contents"]])
    asked = []
    for turn in [*body["contents"], {"parts": [{}]}]:
        parts = turn["parts"]
        assert parts and all(part.get("text") != "" for part in parts), "empty text"
        assert [p["functionResponse"]["name"] for p in parts if "functionResponse" in p] == asked
        calls = [part for part in parts if "functionCall" in part]
        assert not calls or calls[0].get("thoughtSignature"), "a first call without a signature"
        asked = [part["functionCall"]["name"] for part in calls]
    config = body["generationConfig"]
    mode = body.get("toolConfig", {}).get("functionCallingConfig", {}).get("mode")
    if "responseMimeType" in config:
        assert mode != "ANY" and (mixes_tools_and_json or "tools" not in body), "tools and JSON"
    assert not {"thinkingBudget", "thinkingLevel"} <= set(config.get("thinkingConfig", {}))
    for each in subschemas(config.get("responseJsonSchema")):
        assert set(each) <= GEMINI_KEYWORDS, set(each) - GEMINI_KEYWORDS
        assert "$ref" not in each or all(key[0] == "$" for key in each), "$ref is not alone"


@functools.cache
def bedrock_shape(operation):
    from botocore.loaders import Loader
    from botocore.model import ServiceModel

    service = ServiceModel(Loader().load_service_model("bedrock-runtime", "service-2"))
    return service.operation_model(operation).input_shape


def check_constraints(value, shape):
    """Those that botocore lists, and leaves to the server."""
    rules = shape.metadata
    if shape.type_name == "structure" and not shape.is_document_type:
        for name, member in value.items():
            check_constraints(member, shape.members[name])
    elif shape.type_name == "list":
        for each in value:
            check_constraints(each, shape.member)
    elif shape.type_name == "blob":
        base64.b64decode(value, validate=True)
    elif rules.keys() & {"enum", "pattern", "max"}:
        size = len(value) if isinstance(value, str) else value
        assert size <= rules.get("max", size) and value in rules.get("enum", [value]), shape.name
        assert re.fullmatch(rules.get("pattern", "(?s).*"), str(value)), shape.name


def check_bedrock(body, operation):
    from botocore.validate import validate_parameters

    validate_parameters(body | {"modelId": "m"}, bedrock_shape(operation))
    check_constraints(body, bedrock_shape(operation))


def check_converse(body):
    check_bedrock(body, "Converse")
    check_alternation([message["role"] for message in body["messages"]])
    turns, names = [], []
    for message in body["messages"]:
        blocks = message["content"]
        results = [block["toolResult"] for block in blocks if "toolResult" in block]
        for group in [blocks, *(result["content"] for result in results)]:
            assert group and all(block.get("text", "x").strip() for block in group), "empty text"
            names += [block["document"]["name"] for block in group if "document" in block]
        kinds = {name for block in blocks for name in block}
        assert "text" in kinds or "document" not in kinds, "a document without a text"
        assert "toolConfig" in body or not kinds & {"toolUse", "toolResult"}, "no toolConfig"
        calls = [block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block]
        turns.append((message["role"], calls, [result["toolUseId"] for result in results]))
    check_pairs(turns)
    assert len(names) == len(set(names)), "two documents of one name"
    assert json.dumps(body).count('"cachePoint"') <= 4
    if form := body.get("outputConfig", {}).get("textFormat"):
        check_strict_schema(json.loads(form["structure"]["jsonSchema"]["schema"]), False)
