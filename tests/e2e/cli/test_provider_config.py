"""What `pacer check` and `pacer models` say of clouds, credentials and fallbacks."""

import json

import pytest
from harness.dialects import CANARY
from harness.gateway import run_pacer

URL = "http://127.0.0.1:1"
BEDROCK = {"kind": "bedrock", "region": "us-east-1"}
VERTEX = {"kind": "vertex", "project": "p"}
FILES = {
    "env": f"KEY={CANARY}\n",
    "two": f"{CANARY}\n{CANARY}\n",
    "half.json": json.dumps({"client_email": "a", "private_key": CANARY}),
    "torn.json": f'{{\n"private_key": "{CANARY}',
}
MISTAKES = [
    ({"kind": "bedrock"}, 'the key "region" is missing'),
    ({"kind": "bedrock", "region": "evil.test/"}, "region: expected only letters"),
    ({"kind": "vertex", "token_command": ["x"]}, 'the key "project" is missing'),
    ({"kind": "azure", "url": URL, "region": "eastus"}, "the url decides"),
    ({"url": URL, "routes": "converse"}, "kind generic cannot serve converse"),
    ({"url": URL, "api_key": CANARY, "token_command": ["x"]}, "keep one of them"),
    ({"url": URL, "token_command": f"echo {CANARY}"}, "write a list"),
    ({"url": URL, "api_key_file": CANARY}, "api_key_file: cannot read the file"),
    ({"url": URL, "api_key_file": "."}, "not a regular file"),
    ({"url": URL, "api_key_file": "env"}, "no name, quotes or spaces"),
    ({"url": URL, "api_key_file": "two"}, "several lines"),
    ({"url": URL, "entra": {"tenant_id": "t", "client_id": "c"}}, "give client_secret"),
    (BEDROCK | {"aws": {"secret_access_key": CANARY}}, 'aws: the key "access_key_id" is missing'),
    (BEDROCK | {"aws": {"role_arn": "r"}}, "role_arn needs web_identity_token_file"),
    (BEDROCK | {"replicas": [{"weight": 1}, {"weight": 0}]}, "replicas.2.weight: expected"),
    (VERTEX | {"google": {"credentials_file": "half.json"}}, "not an RSA key"),
    (VERTEX | {"google": {"credentials_file": "torn.json"}}, "not JSON: see its line 2"),
]


@pytest.fixture
def run(tmp_path):
    def run_on(config, *arguments):
        (tmp_path / "pacer.yaml").write_text(json.dumps(config))
        return run_pacer(*arguments, cwd=tmp_path)

    return run_on


def test_a_mistake_is_named_and_no_secret_shown(run, tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    for upstream, message in MISTAKES:
        done = run({"upstreams": {"u": upstream}}, "check")
        assert done.returncode == 2 and message in done.stderr and CANARY not in done.stderr, done


def test_it_shows_which_apis_have_a_fallback(run):
    price = {"price": {"input": 1, "output": 1}}
    kinds = {"gpt": "openai", "claude": "anthropic", "flash": "gemini"}
    models = {name: {"upstream": name} | price for name in kinds}
    models["base"] = {"upstream": "gpt", "routes": ["chat", "completions"]} | price
    models["e1"] = models["e2"] = {"upstream": "flash", "name": "gemini-embedding-001"}
    budget = {"max_ttft_ms": 9, "max_total_ms": 99, "max_input_tokens": 99, "max_output_tokens": 99}
    lists = {
        "a": ["gpt", "flash"],
        "b": ["base", "claude"],
        "c": ["claude", "e1"],
        "d": ["e1", "e2"],
    }
    config = {
        "upstreams": {name: {"kind": kind, "url": URL} for name, kind in kinds.items()},
        "models": models,
        "workflows": {name: {"models": each} | budget for name, each in lists.items()},
        "alerts": [{"name": "x", "metric": "ttft_ms.p95", "above": 9}],
    }
    assert run(config, "check").stdout.splitlines()[:-1] == [
        "a has a fallback for chat, responses and messages; none for completions",
        "b has a fallback for chat, responses and messages; none for completions",
        "c has no fallback for chat, responses, embeddings and messages",
        "d has a fallback for embeddings",
    ]
    launch = run(config, "check", "--launch")
    assert launch.returncode == 1
    assert launch.stdout.splitlines()[1:-1] == [
        "a is ready",
        "b lacks",
        "  a fallback for completions: a second model, a replica or fallback_reply",
        "c lacks",
        "  a fallback: a second model, a replica or fallback_reply",
        "d is ready",
    ]


def test_the_clouds_names_find_their_prices(run):
    sonnet = "anthropic.claude-sonnet-4-5-20250929-v1:0"
    prices = {
        ("bedrock", f"global.{sonnet}"): 3,
        ("bedrock", f"ca.{sonnet}"): 3.3,
        ("bedrock", f"arn:aws:bedrock:us-east-1:1:inference-profile/us.{sonnet}"): 3.3,
        ("vertex", "claude-sonnet-4-5@20250929"): 3,
        ("regional", "claude-sonnet-4-5@20250929"): 3.3,
        ("regional", "publishers/google/models/gemini-2.5-flash"): 0.3,
        ("gemini", "models/gemini-2.5-flash"): 0.3,
    }
    upstreams = {"bedrock": BEDROCK, "vertex": VERTEX, "gemini": {"kind": "gemini"}}
    upstreams["regional"] = VERTEX | {"region": "us-east5"}
    models = {f"m{n}": {"upstream": at, "name": name} for n, (at, name) in enumerate(prices)}
    listed = json.loads(
        run({"upstreams": upstreams, "models": models}, "models", "--format", "json").stdout
    )["models"]
    assert [each["price"]["input"] for each in listed] == pytest.approx(list(prices.values()))
    assert all(each["context_tokens"] for each in listed)
