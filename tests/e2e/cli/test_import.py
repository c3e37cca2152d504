"""`pacer import litellm`, and what its output does. Only files with loopback URLs are served."""

import re
from pathlib import Path

import pytest
import yaml
from harness.dialects import CANARY, error_body, healthy
from harness.gateway import run_pacer
from harness.upstream import hang, whole

SAMPLE = Path(__file__).with_name("litellm.yaml")
MASTER = {"authorization": "Bearer sk-canary-master-0123456789"}


def run_import(path, env=None):
    done = run_pacer("import", "litellm", path, env=env)
    assert done.returncode == 0, done.stderr
    assert CANARY not in done.stdout + done.stderr
    return done


def losses(done):
    return dict(re.findall(r"(?m)^  \S+:\d+: (\S+): (.*)", done.stderr))


@pytest.fixture
def convert(tmp_path):
    """Imports a file, sets the variables that it asks for, and checks it."""

    def run(config, env=None):
        text = config if isinstance(config, str) else yaml.safe_dump(config, sort_keys=False)
        (tmp_path / "litellm.yaml").write_text(text)
        done = run_import(tmp_path / "litellm.yaml", env)
        (tmp_path / "pacer.yaml").write_text(done.stdout)
        names = re.findall(r"(?m)^  (\w+)(?:$|: the value)", done.stderr)
        values = {
            n: "http://127.0.0.1:1" if re.search("BASE|URL", n) else "some-value" for n in names
        }
        checked = run_pacer("check", cwd=tmp_path, env=values)
        assert checked.returncode == 0, checked.stderr + done.stdout
        return yaml.safe_load(done.stdout), losses(done)

    return run


def entry(name, model, **params):
    return {"model_name": name, "litellm_params": {"model": model} | params}


def test_each_setting_is_carried_over_or_listed():
    done = run_import(SAMPLE)
    assert set(losses(done)) == {
        "x-east",
        "x-quick",
        "model_list.1.litellm_params.temperature",
        "model_list.4.litellm_params.api_version",
        "model_list.8",
        "router_settings.fallbacks.1.chat.2",
        "router_settings.redis_password",
        "litellm_settings",
        "litellm_settings.budget_duration",
        "litellm_settings.callbacks",
        "litellm_settings.slip",
        "litellm_settings.api_key",
        "general_settings.database_url",
    }
    assert all(f": {path}: " in done.stdout for path in losses(done))
    config = yaml.safe_load(done.stdout)
    assert config["spend"] == {"usd_per_day": 100}
    odd = config["models"]['yes: "no" #é']
    assert (odd["price"], odd["max_output_tokens"]) == ({"input": 1, "output": 2}, 99)
    limited = config["upstreams"][odd["upstream"]]
    assert (limited["requests_per_minute"], limited["tokens_per_minute"]) == (1000, "${TPM}")
    assert limited["breaker"] == {"failures": 1000, "cooldown": "30s"}
    assert config["models"]["007"]["price"] == {"input": 2.5, "output": 10}


def test_the_apps_names_keep_working(start_gateway, start_upstream):
    def any_base(request):
        request.target = request.target.removeprefix("/openai")
        return healthy(request)

    east, west, claude = (start_upstream(any_base) for _ in range(3))
    done, lines = run_import(SAMPLE), SAMPLE.read_text().splitlines()
    env = {  # as a person would, from the list
        name: re.search(r"[\w-]*canary[\w-]*", lines[int(line) - 1])[0]
        for name, line in re.findall(r"(\w+): the value at \S+:(\d+)", done.stderr)
    }
    env |= {"EAST": east.url, "TPM": "1000000", "ANTHROPIC_API_KEY": "canary-claude"}
    env |= {"WEST": west.url.removesuffix("/v1"), "CLAUDE": f"{claude.url}/"}
    bound = "\nkeys:\n  - {name: bound, key: canary-bound, tenant: acme}\n"
    gateway = start_gateway(done.stdout.replace("\nkeys:\n", bound), env=env)
    assert gateway.call(model="chat").status == 401

    def ask(model, server, **members):
        server.requests.clear()
        response = gateway.call(model=model, headers=MASTER, **members)
        assert response.status == 200, (model, response)
        return server.requests[-1]

    assert ask('yes: "no" #é', east).json["model"] == "${odd}: name"
    assert ask("team-4o-x", east, stream=True).json["model"] == "gpt-4o"
    assert east.request().headers["authorization"] == "Bearer sk-canary-east"
    assert ask("007", west).headers["api-key"] == "canary-azure"
    for name in ("anthropic/claude-haiku-4-5", "claude-haiku-4-5"):
        assert ask(name, claude).json["model"] == "claude-haiku-4-5"
    assert gateway.call(model="nobody", headers=MASTER).status == 400

    def listed(headers):
        return {m["id"] for m in gateway.request("GET", "/v1/models", headers=headers).json["data"]}

    assert {"chat", "gpt-4", "team-4o-x", "anthropic/claude-haiku-4-5"} <= listed(MASTER)
    names = listed({"x-api-key": "canary-bound"})  # such a key cannot use a wildcard
    assert "chat" in names and "team-4o-x" not in names
    assert gateway.call(model="anthropic/unpriced", headers=MASTER).status == 403

    east.requests.clear(), west.requests.clear()
    for name in ["chat", "gpt-4"] * 100:
        response = gateway.call(model=name, headers=MASTER)
        assert response.status == 200 and "x-pacer-degraded" not in response.headers
    assert len(east.requests) + len(west.requests) == 200
    assert 20 <= len(west.requests) <= 85  # 50, give or take five standard deviations
    sent = west.request()
    assert sent.json["model"] == "meta-llama/Llama-3.1-8B"
    shown = [sent.headers[name] for name in ("authorization", "x-title", "x-token")]
    assert shown == ["Bearer canary-west", 'a: "b" ${c}', "canary-header"]

    east.play([hang])
    assert ask("slow", west).json["model"] == "prod"
    for server in (east, west):
        server.play(whole(error_body("chat"), 500))
    assert ask("gpt-4", claude).json["model"] == "claude-sonnet-5"


def test_providers(convert):
    aws = {"aws_access_key_id": CANARY, "aws_secret_access_key": f"{CANARY}2"}
    entra = {"tenant_id": "t", "client_id": "c", "client_secret": CANARY}
    cases = {  # the model and its parameters; its name, and some keys of its upstream
        "gpt-4o": ({}, "gpt-4o", {"kind": "openai", "api_key": "${OPENAI_API_KEY}"}),
        "claude-sonnet-5": ({}, "claude-sonnet-5", {"kind": "anthropic"}),
        "gemini/gemini-2.5-pro": ({}, "gemini-2.5-pro", {"api_key": "${GEMINI_API_KEY}"}),
        "groq/openai/x": ({}, "openai/x", {"url": "https://api.groq.com/openai/v1"}),
        "ollama_chat/q:7b": ({"api_base": "http://o:1/api/"}, "q:7b", {"url": "http://o:1"}),
        "bedrock/converse/m": (
            aws | {"aws_region_name": "eu-west-1"},
            "m",
            {"region": "eu-west-1"},
        ),
        "vertex_ai/v": ({"vertex_project": "p"}, "v", {"region": "us-central1", "project": "p"}),
        "azure/d": (
            entra | {"api_base": "https://a.openai.azure.com/openai/deployments/d?api-version=1"},
            "d",
            {"url": "https://a.openai.azure.com/openai/v1", "kind": "azure"},
        ),
        "azure/e": (
            {"api_base": "https://gw.test/ai/", "api_version": "2024-10-21"},
            "e",
            {"url": "https://gw.test/ai/openai/deployments/e?api-version=2024-10-21"},
        ),
        "anthropic/g": ({"api_base": "https://z.test/a/"}, "g", {"url": "https://z.test/a/v1"}),
        "openai/r": ({"api_base": "http://h/v2/chat/completions"}, "r", {"url": "http://h/v2"}),
        "openai/s": ({"api_base": f"https://u:{CANARY}@h.test/1"}, "s", {"url": "${PACER_H_URL}"}),
        "openai/t": ({"api_base": f"http://h.test/sk-{CANARY}"}, "t", {"url": "${PACER_H_URL_2}"}),
        "openai/u": ({"api_key": f"${{K:-{CANARY}}}"}, "u", {"api_key": "${PACER_OPENAI_API_KEY}"}),
        "a/b": ({"custom_llm_provider": "deepseek"}, "a/b", {"provider": "deepseek"}),
        "watsonx/w": ({}, "w", {"url": "${WATSONX_API_BASE}"}),
        "azure/x": ({"api_base": "https://a.openai.azure.com/openai/deployments/y/"}, "y", {}),
        "openai/v": ({"api_base": "https://root.test"}, "v", {"url": "https://root.test/."}),
        "perplexity/sonar": ({}, "sonar", {"url": "https://api.perplexity.ai/."}),
    }
    entries = [entry(f"m{i}", model, **case[0]) for i, (model, case) in enumerate(cases.items())]
    config, lost = convert({"model_list": entries})
    for i, (_, name, keys) in enumerate(cases.values()):
        model = config["models"][f"m{i}"]
        assert model["name"] == name
        assert keys.items() <= config["upstreams"][model["upstream"]].items()
    assert set(lost) == {
        "model_list.14.litellm_params.api_key",
        "model_list.16.litellm_params.model",
    }


def test_no_secret_is_printed_wherever_it_stands(convert):
    pasted = f"gsk_{CANARY}0123456789abcdefghij"
    params = [
        {"api_key": f"os.environ/{pasted}"},
        {"api_base": f"https://{CANARY}:1234/{CANARY}@h.test/v1"},
        {"api_base": f"https://h.test/key={CANARY}"},
        {"api_base": f"https://h.test/v1?key={CANARY}"},
        {"api_base": f"{CANARY}@h.test"},
        {"extra_headers": {"Referer": f"https://u:{CANARY}@h.test", "Cookie": CANARY}},
        {"extra_headers": [CANARY], "extra_body": {CANARY: CANARY}, "api_key": [CANARY]},
        {pasted: 1, "timeout": CANARY, "rpm": CANARY},
    ]
    entries = [entry(f"m{i}", "openai/m", **each) for i, each in enumerate(params)]
    entries.append(entry("url", f"huggingface/https://u:{CANARY}@h.test"))
    variables = {"OPENAI_API_KEY": CANARY, "OPENAI_BASE_URL": CANARY, "OTHER": CANARY}
    config, lost = convert(
        {"model_list": entries, "environment_variables": variables, f"sk-{CANARY}": "a team"}
    )
    assert {"(hidden)", "model_list.9", "environment_variables.OTHER"} <= set(lost)
    assert config["upstreams"]["openai"]["url"] == "${OPENAI_BASE_URL}"


@pytest.mark.parametrize(
    "general", [{"master_key": "os.environ/KEY"}, {"master_key": [1]}, {"custom_auth": "a.b"}]
)
def test_a_proxy_that_checked_its_callers_does_not_start_without_a_key(convert, tmp_path, general):
    local = entry("a", "hosted_vllm/m", api_base="http://127.0.0.1:1/v1")
    config, _ = convert({"model_list": [local], "general_settings": general})
    name = config["keys"][0]["key"].strip("${}")
    for env in ({}, {name: " "}):
        done = run_pacer("serve", "--listen", "127.0.0.1:0", cwd=tmp_path, env=env)
        assert done.returncode == 2 and name in done.stderr


def test_groups_fallbacks_and_timeouts(convert):
    keys = [entry("pool", "gemini/g", api_key=f"os.environ/K{n}", rpm=10) for n in range(20)]
    keys += [entry("groq/*", "groq/*", api_key=f"os.environ/K{n}", weight=n + 1) for n in range(2)]
    others = [
        entry("a", "openai/late", order=2),
        entry("a", "openai/a1", order=1, rpm=30, timeout=5),
        entry("a", "openai/a2", order=1, rpm=10, timeout=5),
        entry("b", "openai/b", timeout=900, stream_timeout=4),
        entry("c", "openai/c"),
        entry("e", "openai/e", timeout=0),
        *(entry("f", f"openai/f{n}", weight=n) for n in (1, 2)),
        entry("default", "openai/d"),
    ]
    router = {"fallbacks": [{"a": ["b", "pool"]}, {"b": ["c", "a"]}, {"groq/*": ["c"]}]}
    router["fallbacks"].append({"e": ["f"]})
    router |= {"timeout": 60, "num_retries": 50}
    library = {"cache": True, "cache_params": {"ttl": 90}, "max_end_user_budget": 5}
    config, lost = convert(
        {"model_list": keys + others, "router_settings": router, "litellm_settings": library}
    )
    workflows, models, upstreams = config["workflows"], config["models"], config["upstreams"]
    chain = [models[each].get("name", each) for each in workflows["a"]["models"]]
    assert chain == ["a1", "a2", "late", "b", "c", "g"]
    assert list(workflows["a"]["weights"].values()) == [30, 10]
    assert (workflows["a"]["max_attempt_ms"], workflows["a"]["backup_after_ms"]) == (900000, 5000)
    assert workflows["b"]["max_ttft_ms"] == 4000 and workflows["b"]["max_total_ms"] > 900000
    cache = {"ttl": "90s", "scope": "tenant"}
    usual = {"max_attempt_ms": 60000, "max_stall_ms": 60000, "max_retries": 10, "cache": cache}
    assert workflows["c"] == usual | {"models": ["c"]} and workflows["default"] == usual
    pool = upstreams[models["pool"]["upstream"]]
    assert (len(pool["replicas"]), pool["requests_per_minute"]) == (20, 200)
    assert [each.get("weight") for each in upstreams["groq"]["replicas"]] == [None, 2]
    assert config["tiers"] == {"default": {"per_user": {"usd_per_month": 5}}}
    assert "no fallbacks" in lost["router_settings.fallbacks.3.groq/*"]
    assert "10" in lost["router_settings.num_retries"] and "no price" in lost["model_list.27"]
    assert "above 0" in lost["model_list.28.litellm_params.timeout"]
    assert "not by weight" in lost["model_list.30.litellm_params.weight"]


def test_includes_and_the_environment(convert, tmp_path):
    more = [entry("*", "*"), entry("xai/*", "xai/*", rpm=5)]
    (tmp_path / "more.yaml").write_text(yaml.safe_dump({"model_list": more}))
    env = {"MODEL": "mistral/m", "GROQ_API_KEY": CANARY, "LITELLM_MASTER_KEY": CANARY}
    env["XAI_API_KEY"] = CANARY
    first = {"include": ["more.yaml"], "model_list": [entry("a", "os.environ/MODEL")]}
    config, _ = convert({"proxy_config": first}, env)
    assert {name: model["name"] for name, model in config["models"].items()} == {
        "a": "m",
        "xai/*": "*",
        "groq/*": "*",
    }
    assert config["upstreams"]["xai"]["requests_per_minute"] == 5
    assert config["keys"][0]["key"] == "${LITELLM_MASTER_KEY}"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "has no model_list"),
        (f"- {CANARY}", "expected a map"),
        ("model_list: [{model_name: a}]", "model_list.1: it has no litellm_params.model"),
        (f"model_list:\n  - api_key: '{CANARY}\n", "not valid YAML"),
        ("include: [gone.yaml]", "gone.yaml"),
    ],
)
def test_a_file_that_gives_nothing_says_why(tmp_path, text, said):
    (tmp_path / "litellm.yaml").write_text(text)
    done = run_pacer("import", "litellm", tmp_path / "litellm.yaml")
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr and CANARY not in done.stderr


@pytest.mark.parametrize(
    ("workflow", "said"),
    [
        ({"models": ["a/*"]}, "stands for many models"),
        ({"models": ["b"], "weights": {"c": 1}}, "is not among its"),
        ({"models": ["b"], "weights": {"b": 0}}, "above 0"),
    ],
)
def test_wildcards_and_weights_are_checked(tmp_path, workflow, said):
    config = {"upstreams": {"u": {"url": "http://127.0.0.1:1"}}, "workflows": {"w": workflow}}
    config["models"] = dict.fromkeys(["a/*", "b", "c"])
    (tmp_path / "pacer.yaml").write_text(yaml.safe_dump(config))
    assert said in run_pacer("check", cwd=tmp_path).stderr
