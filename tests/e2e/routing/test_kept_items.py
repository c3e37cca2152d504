"""Vercel's SDK refers to earlier items, and can change provider all the same. tests/agents runs the
SDK itself."""

import uuid

from harness.agents import looping
from harness.clouds import cloud, says_hello
from harness.dialects import ANSWER
from harness.failover import STEADY, model_of, refuse, several_models

VERCEL = {"user-agent": "ai/6.0.0 ai-sdk/openai/3.0.0"}
QUESTION = {"role": "user", "content": "And then?"}


def with_long_ids(request):
    return looping(lambda name: f"msg_{uuid.uuid4().hex}")(request)


def turn_after(response, stream):
    reply = response.events[-1][1]["response"] if stream else response.json
    return [QUESTION, {"type": "item_reference", "id": reply["output"][0]["id"]}, QUESTION]


def test_references_are_resolved_for_their_owner_alone(start_gateway, upstream, backup):
    config = several_models({"a": upstream, "b": backup}, {"max_retries": 0}, STEADY)
    config["upstreams"]["b"] = cloud("gemini", backup)
    gateway = start_gateway(config)
    backup.play(says_hello)

    def call(turns, headers=VERCEL, **members):
        return gateway.call("responses", input=turns, headers=headers, **members)

    for stream in (False, True):
        upstream.play(with_long_ids)
        turns = turn_after(call([QUESTION], stream=stream), stream)
        unkept = turn_after(call([QUESTION], VERCEL | {"cache-control": "no-store"}), False)
        upstream.play(refuse(503))
        second = call(turns, stream=stream)
        assert model_of(second) == "b" and ANSWER.encode() in backup.requests[-1].body
        assert model_of(call(turns + turn_after(second, stream)[1:])) == "b"
        assert b"Hello" in backup.requests[-1].body
        for name in ("x-pacer-tenant", "authorization", "api-key"):
            assert call(turns, VERCEL | {name: "other"}).status == 503
        assert call(unkept).status == 503
