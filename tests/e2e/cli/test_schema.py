"""`pacer schema`, with a real validator; and every configuration that the manual shows."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml
from harness.gateway import run_pacer

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(run_pacer("schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def parsed(text):
    # Plain YAML refuses ${VAR} inside braces, and reads off as false.
    text = re.sub(r'(?<!["\w])(\$\{\w+\})(?=\s*[,}\]])', r'"\1"', text)
    return yaml.safe_load(re.sub(r": off\b", ': "off"', text))


def manual_examples():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]:
        for number, text in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)):
            if "groups" not in parsed(text):  # a scenario of pacer bench
                yield pytest.param(text, id=f"{page.name}-{number}")


PRICE = {"input": 1, "output": 1}


def completed(config):
    """Adds what an excerpt refers to, and leaves to the reader."""
    config.setdefault("upstreams", {"u": {"url": "http://127.0.0.1:1"}})
    return config


@pytest.mark.parametrize("text", list(manual_examples()))
def test_an_example_in_the_manual_fits_the_schema_and_loads(validator, text, tmp_path):
    config = parsed(re.sub(r"[\w./-]+(\.tiktoken|tokenizer\.json)", "o200k_base", text))
    validator.validate(config)
    config, file = completed(config), tmp_path / "pacer.yaml"
    values = {"URL": "http://127.0.0.1:1", "POSTGRES": "postgres://h/d", "REDIS": "redis://h"}
    variables = {
        name: next((value for word, value in reversed(values.items()) if word in name), name * 4)
        for name in re.findall(r"\$\{(\w+)\}", text)
    }
    for _ in range(12):
        file.write_text(json.dumps(config))
        done = run_pacer("check", "-c", file, env=variables)
        missing = re.search(r'unknown (model|webhook|tier|workflow|upstream) "(.*?)"', done.stderr)
        if not missing:
            break
        config.setdefault(f"{missing[1]}s", {})[missing[2]] = {
            "model": {"upstream": next(iter(config["upstreams"])), "price": PRICE},
            "webhook": {"url": "http://127.0.0.1:1", "secret": "s" * 32},
            "upstream": {"url": "http://127.0.0.1:1"},
        }.get(missing[1], {})
    assert done.returncode == 0, done.stderr
    assert "upstreams:" not in text or not done.stderr, "a whole file should need no warning"


def test_the_starter_file_fits(validator, tmp_path):
    run_pacer("init", "-c", tmp_path / "pacer.yaml")
    validator.validate(parsed((tmp_path / "pacer.yaml").read_text()))


@pytest.mark.parametrize(
    "text",
    [
        "upstream: {}",
        "upstreams: {u: {kind: vllm}}",
        "upstreams: {u: {url: x, concurrency: many}}",
        "workflows: {w: {max_ttf_ms: 1}}",
        "workflows: {w: {max_ttft_ms: 2s}}",
        "workflows: {w: {max_retries: 11}}",
        "workflows: {w: {cache: {ttl: 10}}}",
        "workflows: {w: {error_budget: 0.01}}",
        "workflows: {w: {rules: [{when: {risk: huge}, set: {max_retries: 1}}]}}",
        "workflows: {w: {rules: [{when: {risk: low}, set: {run: {max_calls: 1}}}]}}",
        "limits: {body: 32}",
    ],
)
def test_the_schema_and_pacer_refuse_the_same_mistake(validator, text, tmp_path):
    assert not validator.is_valid(parsed(text))
    (tmp_path / "pacer.yaml").write_text(json.dumps(completed(parsed(text))))
    assert run_pacer("check", "-c", tmp_path / "pacer.yaml").returncode == 2
