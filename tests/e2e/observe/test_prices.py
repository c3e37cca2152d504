"""The catalogue, and what a call costs in each dimension of a bill. The rates are those of a list
that the test writes, but where the built-in one is the subject."""

import json
import time

import pytest
from harness.checks import assert_error, assert_has
from harness.failover import model_of
from harness.gateway import one_model, run_pacer
from harness.providers import PRICE, billed, models_at, traces_of
from harness.upstream import Proxy, whole

M = 1_000_000


def listed(provider, **rates):
    """Rates are USD a million tokens here."""
    per_token = {
        name: rate / M if "token" in name and "cost" in name else rate
        for name, rate in rates.items()
    }
    return {"litellm_provider": provider, "mode": "chat"} | per_token


SEARCH = {"search_context_size_medium": 0.025}
CATALOGUE = {
    "gpt-x": listed(
        "openai",
        input_cost_per_token=2,
        output_cost_per_token=8,
        cache_read_input_token_cost=0.5,
        cache_creation_input_token_cost=2.5,
        cache_creation_input_token_cost_above_12hr=5,
        input_cost_per_token_priority=4,
        output_cost_per_token_priority=16,
        input_cost_per_token_flex=1,
        output_cost_per_token_flex=4,
        input_cost_per_token_above_272k_tokens=4,
        output_cost_per_token_above_272k_tokens=12,
        input_cost_per_token_above_272k_tokens_priority=9,
        input_cost_per_audio_token=32,
        output_cost_per_audio_token=64,
        search_context_cost_per_query=SEARCH,
        file_search_cost_per_1k_calls=2.5,
        regional_processing_uplift_multiplier_eu=1.1,
        max_input_tokens=1000,
        max_output_tokens=500,
    ),
    "gpt-x-big": listed(
        "openai", input_cost_per_token=20, output_cost_per_token=80, max_input_tokens=9000
    ),
    "paint-1": listed("openai", input_cost_per_token=5, output_cost_per_image_token=40),
    "claude-x": listed(
        "anthropic",
        input_cost_per_token=2,
        output_cost_per_token=10,
        cache_read_input_token_cost=0.2,
        cache_creation_input_token_cost=2.5,
        cache_creation_input_token_cost_above_1hr=4,
        search_context_cost_per_query={"search_context_size_medium": 0.01},
        provider_specific_entry={"us": 1.1, "fast": 2},
    ),
    "claude-y": listed("anthropic", input_cost_per_token=10, output_cost_per_token=50),
    "deepseek/always-off": listed("deepseek", input_cost_per_token=2, output_cost_per_token=8)
    | {"off_peak_pricing": {"hours_utc": "00:00-00:00", "input_cost_per_token": 1e-6}},
    "deepseek/never-off": listed("deepseek", input_cost_per_token=2, output_cost_per_token=8)
    | {
        "off_peak_pricing": {
            "windows": [{"hours_utc": "00:00-00:00", "weekdays": []}],
            "input_cost_per_token": 1e-6,
        }
    },
    "deepseek/changed": listed("deepseek", input_cost_per_token=2, output_cost_per_token=8)
    | {
        "scheduled_pricing": [
            {"effective_at": "2001-01-01T00:00:00Z", "input_cost_per_token": 3e-6},
            {"effective_at": "2999-01-01T00:00:00Z", "input_cost_per_token": 9e-6},
        ]
    },
}
MODELS = {
    "gpt": ("openai", "gpt-x"),
    "half": ("openai", "gpt-x", {"price": {"input": 1}}),
    "claude": ("anthropic", "claude-x-20260101"),
    "typed": ("anthropic", "claude-x", {"price": PRICE}),
    "proxied": ({}, "claude-x", {"price": PRICE}),
    "own": ({}, "nobody-knows", {"price": PRICE}),
    "engine": ({"kind": "vllm"}, "gpt-x", {"price": PRICE}),
    "deployment": ("openai", "my-deployment"),
    **{name: ("deepseek", name) for name in ("always-off", "never-off", "changed")},
}


def chat(given=1000, made=100, **more):
    return {"prompt_tokens": given, "completion_tokens": made, "total_tokens": given + made} | more


def tokens(given=1000, made=100, **more):
    return {"input_tokens": given, "output_tokens": made} | more


def writes(short=0, long=0):
    split = {"ephemeral_5m_input_tokens": short, "ephemeral_1h_input_tokens": long}
    return tokens(0, 0, cache_creation_input_tokens=short + long, cache_creation=split)


def items(*kinds):
    return [{"type": kind, "action": {"type": action}} for kind, action in kinds]


def case(model, route, usage, millionths, estimated=False, **members):
    return model, route, billed(route, usage, **members), millionths / M, estimated


AUDIO = {
    "prompt_tokens_details": {"audio_tokens": 600},
    "completion_tokens_details": {"audio_tokens": 50},
}
KEPT_LONG = {"cache_write_tokens": 1000, "cache_write_tokens_details": {"ttl_12h_tokens": 400}}
SEARCHES = items(
    ("web_search_call", "search"), ("web_search_call", "open_page"), ("file_search_call", None)
)
PAINTED = {
    "tools": [{"type": "image_generation", "model": "paint-1"}],
    "output": items(("image_generation_call", None)),
    "tool_usage": {"image_gen": tokens(10, 1000, output_tokens_details={"image_tokens": 1000})},
}
PASSES = [tokens(60000, 500, type="compaction"), tokens(type="message")]
ADVISED = [tokens(type="message"), tokens(2000, 10, type="advisor_message", model="claude-y")]
BYOK = {"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}
CASES = {
    "plain": case("gpt", "chat", chat(), 2800),
    "priority": case("gpt", "chat", chat(), 5600, service_tier="priority"),
    "flex": case("gpt", "responses", tokens(), 1400, service_tier="flex"),
    "flex with no price": case("own", "chat", chat(), 1400, True, service_tier="flex"),
    "a tier with no price": case("gpt", "chat", chat(), 2800, True, service_tier="scale"),
    "at the bound": case("gpt", "chat", chat(272000), 544800),
    "long": case("gpt", "chat", chat(272001), 4 * 272001 + 1200),
    "long, by its cache": case(
        "gpt", "chat", chat(300000, prompt_tokens_details={"cached_tokens": 200000}), 601200
    ),
    "long priority": case("gpt", "chat", chat(300000), 2702400, service_tier="priority"),
    "audio": case("gpt", "chat", chat(**AUDIO), 800 + 19200 + 400 + 3200),
    "audio with no price": case("own", "chat", chat(**AUDIO), 2800, True),
    "12 hours": case("gpt", "responses", tokens(input_tokens_details=KEPT_LONG), 1500 + 2000 + 800),
    "searches": case("gpt", "responses", tokens(), 2800 + 25000 + 2500, output=SEARCHES),
    "a container": case(
        "gpt", "responses", tokens(), 2800, True, output=items(("code_interpreter_call", None))
    ),
    "an image": case("gpt", "responses", tokens(), 2800 + 50 + 40000, **PAINTED),
    "a discount": case("half", "chat", chat(), 2800, service_tier="priority"),
    "a deployment": case("deployment", "chat", chat(), 2800, served="gpt-x-2026-01-01"),
    "an alias": case("gpt", "chat", chat(), 28000, served="gpt-x-big"),
    "fast in the US": case("claude", "messages", tokens(speed="fast", inference_geo="us"), 6600),
    "a search": case(
        "typed", "messages", tokens(server_tool_use={"web_search_requests": 2}), 22800
    ),
    "its usual fee": case(
        "own", "messages", tokens(server_tool_use={"web_search_requests": 1}), 12800, True
    ),
    "writes": case("typed", "messages", writes(100000), 250000),
    "writes through a proxy": case("proxied", "messages", writes(100000, 1000), 254000),
    "writes with no price": case("own", "messages", writes(0, 1000), 2000, True),
    "an engine's cache": case(
        "engine", "chat", chat(prompt_tokens_details={"cached_tokens": 900}), 2800
    ),
    "a compaction": case("claude", "messages", tokens(iterations=PASSES), 122000 + 6000),
    "an advisor": case("claude", "messages", tokens(iterations=ADVISED), 3000 + 20500),
    "off peak": case("always-off", "chat", chat(), 1800),
    "at peak": case("never-off", "chat", chat(), 2800),
    "announced": case("changed", "chat", chat(), 3800),
    "stated": case("own", "chat", chat(cost=0.016), 16000),
    "stated in parts": case("own", "chat", chat(cost={"total_cost": 0.00501}), 5010),
    "stated in ticks": case("own", "responses", tokens(cost_in_usd_ticks=1777000), 177.7),
    "stated beside a key's own bill": case("own", "chat", chat(**BYOK), 21000),
    "stated absurdly": case("own", "chat", chat(cost=-1), 2800),
}


@pytest.fixture
def catalogue(tmp_path):
    (tmp_path / "prices.json").write_text(json.dumps(CATALOGUE))
    return str(tmp_path / "prices.json")


def test_each_dimension_of_a_bill(start_gateway, upstream, catalogue):
    gateway, responses = start_gateway(models_at(upstream, MODELS, catalogue=catalogue)), []
    for model, route, script, *_ in CASES.values():
        upstream.play(script)
        responses.append(gateway.call(route, model=model))
    traces = zip(CASES, traces_of(gateway, responses), strict=True)
    found = {name: (trace["cost_usd"], trace["cost_estimated"]) for name, trace in traces}
    assert found == {name: (pytest.approx(row[3]), row[4]) for name, row in CASES.items()}


def test_tokens_under_each_providers_names(serve, upstream):
    cases = [
        (
            "messages",
            tokens(682, 1320, iterations=[tokens(60385, 592), tokens(682, 1320)]),
            (61067, None, 1912),
        ),
        ("chat", chat(35, 12) | {"total_tokens": 109}, (35, None, 74)),
        ("chat", chat(100, 29, num_cached_tokens=99), (100, 99, 29)),
        ("chat", chat(100, 29, prompt_cache_hit_tokens=64), (100, 64, 29)),
        ("chat", chat(100, 29, cached_tokens=32), (100, 32, 29)),
        ("chat", chat(5, 29, cache_read_input_tokens=95) | {"total_tokens": 129}, (100, 95, 29)),
        ("embeddings", {"total_tokens": 8}, (8, None, None)),
    ]
    gateway, responses = serve(), []
    for route, usage, _ in cases:
        upstream.play(billed(route, usage))
        responses.append(gateway.call(route))
    traces = traces_of(gateway, responses)
    assert [(t["input_tokens"], t["cached_tokens"], t["output_tokens"]) for t in traces] == [
        wanted for *_, wanted in cases
    ]
    assert not any(trace["usage_estimated"] for trace in traces)


def test_a_cap_on_cost_allows_for_what_the_request_asks_for(start_gateway, upstream, catalogue):
    budgets = {"default": {"max_cost_usd": 0.002}}
    gateway = start_gateway(
        models_at(upstream, MODELS, budgets, catalogue=catalogue)
        | {"models": {"gpt": {"upstream": "gpt", "name": "gpt-x"}}}
    )

    def cap(**members):
        assert gateway.call(model="gpt", **members).status == 200
        return upstream.requests[-1].json["max_tokens"]

    plain = cap()
    assert 240 < plain < 250 and cap(service_tier="flex") == plain
    assert cap(service_tier="priority") == pytest.approx(plain / 2, abs=3)
    assert cap(audio={"voice": "a"}) == pytest.approx(plain / 8, abs=1)
    assert_error(gateway.call(model="gpt", web_search_options={}), 400, "cost_budget_exceeded")


def test_listed_limits_steer_a_call_but_refuse_none(start_gateway, upstream, catalogue):
    models = {"gpt": MODELS["gpt"], "big": ("openai", "gpt-x-big")}
    budgets = {"both": {"models": ["gpt", "big"], "max_output_tokens": 700}}
    gateway = start_gateway(models_at(upstream, models, budgets, catalogue=catalogue))
    assert model_of(gateway.call(model="both")) == "gpt"
    assert upstream.requests[-1].json["max_tokens"] == 500
    assert model_of(gateway.call(model="both", prompt="word " * 2000)) == "big"
    assert model_of(gateway.call(model="both", prompt="word " * 20000)) == "gpt"
    assert model_of(gateway.call(model="gpt", prompt="word " * 2000, max_tokens=600)) == "gpt"
    assert upstream.requests[-1].json["max_tokens"] == 600


def test_a_listed_limit_neither_cuts_a_callers_cap_nor_stands_in_for_one(
    start_gateway, upstream, catalogue
):
    models = {"gpt": MODELS["gpt"], "claude": ({"kind": "anthropic"}, "claude-sonnet-4-5")}
    budgets = {
        "free": {"models": ["gpt"]},
        "paid": {"models": ["gpt"], "max_cost_usd": 0.01},
        "both": {"models": ["gpt", "claude"]},
    }
    gateway = start_gateway(models_at(upstream, models, budgets, catalogue=catalogue))

    def cap(workflow, **asked):
        assert gateway.call(model=workflow, **asked).status == 200
        return upstream.requests[-1].json.get("max_tokens")

    assert (cap("free"), cap("free", max_tokens=30000), cap("paid")) == (None, 30000, 500)
    assert 1200 < cap("paid", max_tokens=100000) < 1250
    assert gateway.call("responses", model="both", prompt="word " * 2000).status == 200


def test_a_cost_that_lacks_a_part_or_a_listed_release_is_estimated(start_gateway, upstream):
    models = {
        "routed": ("openrouter", "openai/gpt-4o"),
        "azure": ({"kind": "azure"}, "gpt-4o"),
        "mistral": ("mistral", "mistral-large-2799"),
    }
    gateway = start_gateway(models_at(upstream, models))

    def cost(model, served, **more):
        upstream.play(
            billed("chat", {"prompt_tokens": 1000, "completion_tokens": 0} | more, served)
        )
        trace = gateway.trace(gateway.call(model=model))
        return round(trace["cost_usd"], 6), trace["cost_estimated"]

    own_key = {"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": None}}
    assert cost("routed", "openai/gpt-4o", **own_key) == (0.0025, True)
    assert cost("azure", "gpt-4o", num_sources_used=0) == (0.0025, False)
    assert cost("azure", "gpt-4o", num_sources_used=20) == (0.0025, True)
    assert cost("azure", "gpt-4o", prompt_audio_seconds=600) == (0.0025, True)
    assert cost("azure", "o1-2099-01-01")[0] == 0.015
    assert cost("mistral", "mistral-large-2799")[1]


@pytest.fixture
def at_host(start_gateway, start_upstream, authority, cleanup):
    """Runs "pacer serve --upstream" for a provider's host, which a proxy leads to a script."""

    def start(host, script, config=None):
        server = start_upstream(script, tls=authority.server_context(f"DNS:{host}"))
        proxy = Proxy(server.port)
        cleanup.callback(proxy.stop)
        env = {
            "HTTPS_PROXY": f"http://127.0.0.1:{proxy.port}",
            "SSL_CERT_FILE": str(authority.file),
        }
        return start_gateway(config, "--upstream", f"https://{host}/v1", env=env), server

    return start


def test_a_real_name_gets_its_cost_with_no_file(at_host):
    gateway, _ = at_host("api.openai.com", billed("chat", chat(), "gpt-4.1-2025-04-14"))
    assert_has(
        gateway.trace(gateway.call(model="gpt-4.1")),
        cost_usd=pytest.approx(0.0028),
        cost_estimated=False,
    )


def test_a_regional_host_costs_more(at_host, catalogue):
    gateway, _ = at_host("eu.api.openai.com", billed("chat", chat()), {"catalogue": catalogue})
    assert gateway.trace(gateway.call(model="gpt-x"))["cost_usd"] == pytest.approx(0.00308)


def test_foundry_hosts_are_azure(at_host):
    config = {"models": {"m": {"name": "gpt-4.1", "max_output_tokens": 9}}}
    gateway, server = at_host("team.services.ai.azure.com", billed("chat", chat()), config)
    response = gateway.call(max_tokens=50)
    assert server.request().json["max_completion_tokens"] == 9
    assert gateway.trace(response)["cost_usd"] == pytest.approx(0.0028)


def test_a_self_hosted_model_never_gets_a_hosted_price(start_gateway, upstream):
    hosts = [{"kind": "vllm"}, {"kind": "ollama"}, {}, {"kind": "openai", "provider": "none"}]
    models = {f"m{at}": (keys, "gpt-4.1") for at, keys in enumerate(hosts)}
    upstream.play(billed("chat", chat(), "gpt-4.1"))
    gateway = start_gateway(models_at(upstream, models))
    traces = traces_of(gateway, [gateway.call(model=name) for name in models])
    assert [trace["cost_usd"] for trace in traces] == [None] * len(hosts)


def test_a_spend_limit_needs_no_models_at_a_provider(start_gateway, upstream):
    upstreams = {"u": {"url": upstream.url, "kind": "openai"}}
    gateway = start_gateway({"upstreams": upstreams, "spend": {"usd_per_day": 5}})
    assert gateway.call(model="gpt-4.1").status == 200
    assert_error(gateway.call(model="nobody-knows"), 403, "forbidden", "price")


def check(tmp_path, config, *command):
    (tmp_path / "pacer.yaml").write_text(json.dumps(config))
    return run_pacer(*(command or ["check"]), cwd=tmp_path)


def test_output_is_never_free_by_omission(tmp_path, upstream, serve):
    partial, limit = {"price": {"input": 2}}, {"usd_per_day": 1}
    refused = check(tmp_path, one_model(upstream, model=partial, spend=limit))
    assert refused.returncode == 2 and "an output price" in refused.stderr
    known = one_model(
        upstream, None, {"kind": "openai"}, partial | {"name": "gpt-4.1"}, spend=limit
    )
    shown = check(tmp_path, known, "models", "m", "--format", "json")
    assert json.loads(shown.stdout)["models"][0]["price"]["output"] == 8

    embedder = serve(model=partial | {"name": "my-embedder"}, spend=limit)
    assert embedder.call("embeddings").status == 200
    assert_error(embedder.call(), 400, "invalid_request", "no output")
    unlimited = serve(model=partial)
    assert_has(
        unlimited.trace(unlimited.call()), cost_usd=pytest.approx(22e-6), cost_estimated=True
    )


def test_an_hours_write_never_costs_less_than_five_minutes(serve, upstream):
    upstream.play(billed("messages", writes(0, 1000)))
    gateway = serve(model={"price": PRICE | {"cache_write": 3}})
    assert gateway.trace(gateway.call("messages"))["cost_usd"] == pytest.approx(0.003)


def test_the_starter_file_knows_its_models_by_their_real_names(tmp_path, start_gateway, upstream):
    assert run_pacer("init", cwd=tmp_path).returncode == 0
    text = (tmp_path / "pacer.yaml").read_text()
    second = f"upstreams:\n  other: {{url: {upstream.url}}}\n"
    text = text.replace("https://api.openai.com/v1", f"{upstream.url}\n    kind: openai")
    upstream.play(billed("chat", chat()))
    gateway = start_gateway(text.replace("upstreams:\n", second), env={"OPENAI_API_KEY": "sk-x"})
    response = gateway.call(model="gpt-4.1")
    assert model_of(response) == "careful"
    assert gateway.trace(response)["cost_usd"] == pytest.approx(0.0028)


def test_a_compaction_is_metered(serve, upstream):
    compacted = {"id": "cmp_1", "object": "response.compaction", "output": [], "usage": tokens()}
    upstream.play(whole(compacted))
    budget = {"max_output_tokens": 50, "stream_upstream": True, "accept": {"json": True}}
    gateway = serve(budget, model={"price": PRICE}, spend={"usd_per_day": 0.002})
    body = {"model": "m", "input": "canary"}
    response = gateway.request("POST", "/v1/responses/compact", body)
    assert response.json == compacted
    assert (upstream.request().target, upstream.request().json) == (
        "/v1/responses/compact",
        body | {"model": "real-m"},
    )
    assert gateway.trace(response)["cost_usd"] == pytest.approx(0.0028)
    assert gateway.request("POST", "/v1/responses/compact", body).status == 429


def test_models_shows_what_is_believed_and_on_whose_word(tmp_path, upstream, catalogue):
    built_in = run_pacer("models", "openai/gpt-5.1", "--format", "json", cwd=tmp_path)
    [model] = json.loads(built_in.stdout)["models"]
    assert_has(
        model, provider="openai", tokenizer="o200k_base", efforts=["none", "low", "medium", "high"]
    )
    assert model["source"].startswith("litellm") and time.strptime(model["date"], "%Y-%m-%d")
    assert "temperature" in run_pacer("models", "anthropic/claude-opus-5-5", cwd=tmp_path).stdout
    assert len(run_pacer("models", cwd=tmp_path).stdout.splitlines()) > 3000
    assert run_pacer("models", "nobody-knows", cwd=tmp_path).returncode == 1

    config = models_at(upstream, MODELS, catalogue=catalogue)
    rows = {line.split()[0]: line for line in check(tmp_path, config, "models").stdout.splitlines()}
    assert "prices.json" in rows["gpt"] and "typed" in rows["half"]
    assert "priority tier, input over 272000" in check(tmp_path, config, "models", "gpt").stdout


def test_a_reload_takes_a_newer_catalogue(start_gateway, upstream, tmp_path):
    file = tmp_path / "newer.json"
    config = models_at(upstream, {"m": ("openai", "gpt-4.1")}, catalogue=str(file))
    file.write_text("\ufeff" + json.dumps({"gpt-x": CATALOGUE["gpt-x"]}))
    upstream.play(billed("chat", chat()))
    gateway = start_gateway(config)
    before = gateway.call()
    file.write_text(json.dumps({"gpt-4.1": CATALOGUE["gpt-x-big"]}))
    gateway.reload(config)
    gateway.wait_for_log("reloaded")
    costs = [trace["cost_usd"] for trace in traces_of(gateway, [before, gateway.call()])]
    assert costs == pytest.approx([0.0028, 0.028])


def test_mistakes_in_naming_a_catalogue_or_provider_are_explained(tmp_path, upstream):
    def complaint(text=None, provider="openai"):
        config = models_at(upstream, {"m": (provider, "gpt-x")})
        if text is not None:
            (tmp_path / "bad.json").write_text(text)
        done = check(tmp_path, config | ({} if text is None else {"catalogue": "bad.json"}))
        assert done.returncode == 2
        return done.stderr

    assert 'did you mean "groq"' in complaint(provider="grok")
    assert "not JSON" in complaint("gpt-x,2,8")
    assert "litellm_provider" in complaint('[{"id": "openai"}]')
    as_text = CATALOGUE["gpt-x"] | {"input_cost_per_token": "$2"}
    assert '"input_cost_per_token" of "gpt-x"' in complaint(json.dumps({"gpt-x": as_text}))
