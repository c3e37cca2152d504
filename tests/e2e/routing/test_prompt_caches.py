"""Salts, affinity and prompt_cache: auto."""

import re

from harness.dialects import healthy
from harness.failover import partly, several_models
from harness.gateway import one_model
from harness.upstream import hang

EPHEMERAL = {"type": "ephemeral"}
AUTO = {"prompt_cache": "auto"}


def sent(gateway, upstream, route="chat", tenant="a", **members):
    response = gateway.call(route, headers={"x-pacer-tenant": tenant}, **members)
    assert response.status == 200, response
    return upstream.requests[-1].json


def turn(role, text):
    return {"role": role, "content": text}


def test_a_salt_belongs_to_one_tenant(serve, upstream):
    gateway = serve(upstream={"kind": "vllm"})
    own = sent(gateway, upstream)["cache_salt"]
    assert re.fullmatch("[0-9a-f]{64}", own)
    assert sent(gateway, upstream, "responses", stream=True)["cache_salt"] == own
    others = [
        sent(gateway, upstream, tenant="b")["cache_salt"],
        sent(gateway, upstream, tenant="b", cache_salt=own)["cache_salt"],
        sent(gateway, upstream, cache_salt="mine")["cache_salt"],
    ]
    assert len({own, *others}) == 4
    twice = b'{"model":"m","messages":[],"cache_salt":"x","cache_salt":"y"}'
    assert gateway.call(body=twice).status == 400


def test_a_salt_outlasts_a_restart_and_differs_between_gateways(start_gateway, upstream, tmp_path):
    def salt(folder):
        config = one_model(upstream, upstream={"kind": "sglang"})
        gateway = start_gateway(config, "--data-dir", str(tmp_path / folder))
        found = sent(gateway, upstream)["cache_salt"]
        gateway.stop()
        return found

    assert salt("one") == salt("one") != salt("two")
    assert (tmp_path / "one" / "secret").stat().st_mode & 0o777 == 0o600


def test_other_kinds_get_no_hints_unless_asked(serve, upstream):
    body = sent(serve(upstream={"kind": "openai"}), upstream)
    assert not {"cache_salt", "prompt_cache_key"} & body.keys()


def test_openais_key_follows_the_tenant_and_the_system_prompt(serve, upstream):
    gateway = serve(AUTO, upstream={"kind": "openai"})

    def key(system, question, **more):
        messages = [turn("system", system), turn("user", question)]
        return sent(gateway, upstream, messages=messages, **more)["prompt_cache_key"]

    assert key("Be brief.", "One?") == key("Be brief.", "Two?") != key("Be kind.", "One?")
    assert key("Be brief.", "One?") != key("Be brief.", "One?", tenant="b")
    assert key("Be brief.", "One?", prompt_cache_key="mine") == "mine"


def test_anthropics_breakpoints(serve, upstream):
    gateway = serve(AUTO | {"instructions": "Cite."}, upstream={"kind": "anthropic"})
    marked = [{"type": "text", "text": "Be brief.\n\nCite.", "cache_control": EPHEMERAL}]
    first = sent(gateway, upstream, "messages", system="Be brief.")
    assert first["system"] == marked and "cache_control" not in first
    talk = [turn("user", "One?"), turn("assistant", "Yes."), turn("user", "Two?")]
    later = sent(gateway, upstream, "messages", messages=talk, system="Be brief.")
    assert later["system"] == marked and later["cache_control"] == EPHEMERAL
    translated = sent(gateway, upstream, messages=[turn("system", "Be brief."), *talk])
    assert translated["system"][-1]["cache_control"] == translated["cache_control"] == EPHEMERAL
    own = [{"type": "text", "text": "Be brief.", "cache_control": EPHEMERAL | {"ttl": "1h"}}]
    untouched = sent(gateway, upstream, "messages", messages=talk, system=own)
    assert untouched["system"][0] == own[0] and "cache_control" not in untouched


def conversation(topic, turns):
    said = [turn("user", f"{topic} {i} " * 150) for i in range(turns + 2)]
    return [turn("system", "You help. " * 30), *said]


def test_conversations_stay_on_their_replicas(start_gateway, start_upstream):
    replicas = [start_upstream(healthy) for _ in range(4)]
    gateway = start_gateway(several_models({"a": replicas}))
    topics = [f"topic{i:02}" for i in range(16)]
    for turns in range(4):
        for topic in topics:
            assert gateway.call(messages=conversation(topic, turns)).status == 200
    homes = [
        [i for i, each in enumerate(replicas) if any(t.encode() in r.body for r in each.requests)]
        for t in topics
    ]
    assert all(len(home) == 1 for home in homes), homes
    assert len({home[0] for home in homes}) > 1


def test_a_busy_replica_loses_its_prefix(start_gateway, start_upstream):
    replicas = [start_upstream(partly(1, hang)) for _ in range(2)]
    gateway = start_gateway(several_models({"a": replicas}))
    messages = conversation("same", 1)
    streams = [gateway.send(stream=True, messages=messages).response() for _ in range(8)]
    assert sorted(len(each.requests) for each in replicas) == [3, 5]
    for stream in streams:
        stream.connection.close()
