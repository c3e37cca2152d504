"""A catalogue entry keeps its price however its provider's name is cased or padded. One with a
misspelled provider is refused."""

import json
import subprocess

import pytest
from harness.gateway import PACER

CONFIG = """
catalogue: prices.json
upstreams: {u: {url: http://127.0.0.1:1, provider: acme}}
models: {m-1: {}}
"""


@pytest.mark.parametrize("provider", ["acme", "ACME", " acme "])
def test_the_price_is_found(tmp_path, provider):
    prices = {"input_cost_per_token": 2e-6, "output_cost_per_token": 4e-6}
    entries = {"acme/m-1": {"litellm_provider": provider, **prices}}
    (tmp_path / "prices.json").write_text(json.dumps(entries))
    (tmp_path / "p.yaml").write_text(CONFIG)
    command = [PACER, "models", "-c", "p.yaml", "--format", "json"]
    [model] = json.loads(subprocess.check_output(command, cwd=tmp_path))["models"]
    assert (model["price"]["input"], model["price"]["output"]) == (2, 4)


@pytest.mark.parametrize(
    ("provider", "meant"),
    [("opneai", "openai"), ("acne", "acme"), ("gemni", "gemini"), ("oci", None), ("grok", None)],
)
def test_a_misspelled_provider_in_use_is_refused(tmp_path, provider, meant):
    entries = {"m-1": {"litellm_provider": "acme"}, "m-2": {"litellm_provider": provider}}
    (tmp_path / "prices.json").write_text(json.dumps(entries))
    (tmp_path / "p.yaml").write_text(CONFIG)
    command = [PACER, "models", "-c", "p.yaml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode == 0) == (meant is None), done.stderr
    assert not meant or ('"m-2"' in done.stderr and f'did you mean "{meant}"' in done.stderr)
