"""`pacer init` and `pacer check`, as a user runs them."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
PACER = Path(os.environ.get("PACER_BIN", ROOT / "build/sanitize/pacer")).resolve()
UPSTREAM = "upstreams: {u: {url: http://127.0.0.1:1}}\n"


@pytest.fixture
def run(tmp_path):
    def run(*arguments, config=None, **variables):
        if config is not None:
            data = config.encode() if isinstance(config, str) else config
            (tmp_path / "pacer.yaml").write_bytes(data)
        inherited = {k: v for k, v in os.environ.items() if k != "OPENAI_API_KEY"}
        return subprocess.run(
            [PACER, *arguments],
            cwd=tmp_path,
            env=inherited | variables,
            capture_output=True,
            encoding="utf-8",
            timeout=60,
            check=False,
        )

    return run


def test_the_starter_file_lacks_only_fallbacks_once_its_key_is_set(run):
    written = run("init")
    assert (written.returncode, written.stdout) == (0, "")
    assert "pacer check\n" in written.stderr
    unset = run("check")
    assert unset.returncode == 2
    assert re.search(r"pacer.yaml:\d+: .*\$\{OPENAI_API_KEY\} is not set", unset.stderr)
    checked = run("check", "--launch", OPENAI_API_KEY="k")
    assert (checked.returncode, checked.stderr) == (1, "")
    assert re.findall(r"^  (.*?):", checked.stdout, re.MULTILINE) == ["a fallback"] * 5


def test_the_starter_files_comments_make_it_ready(run, tmp_path):
    run("init")
    config = re.sub(r"(?m)^( +)# ", r"\1", (tmp_path / "pacer.yaml").read_text())
    config = re.sub(r"models: \[(\w+)\]", r"models: [\1, spare]", config)
    checked = run("check", "--launch", config=config, OPENAI_API_KEY="k", ANTHROPIC_API_KEY="k")
    assert (checked.returncode, checked.stderr) == (0, "")
    assert checked.stdout.count("is ready") == 5


def test_init_overwrites_only_by_force(run, tmp_path):
    refused = run("init", config="mine")
    assert refused.returncode == 1
    assert "--force" in refused.stderr
    assert (tmp_path / "pacer.yaml").read_text() == "mine"
    assert run("init", "--force").returncode == 0
    assert "support_answer" in (tmp_path / "pacer.yaml").read_text()


def test_init_names_the_file_in_its_advice(run):
    assert "pacer check -c 'it'\\''s.yaml'" in run("init", "-c", "it's.yaml").stderr
    assert run("check", "-c", "it's.yaml", OPENAI_API_KEY="k").returncode == 0
    failed = run("init", "-c", "missing/p.yaml")
    assert failed.returncode == 1
    assert "cannot write missing/p.yaml" in failed.stderr


@pytest.mark.parametrize(
    ("arguments", "config", "message"),
    [
        ([], None, "pacer init"),
        (["-c", "gone.yaml"], None, "cannot read gone.yaml"),
        (["-c", "."], None, "Is a directory"),
        ([], "", "defines no upstreams"),
        pytest.param([], "#" * 5_000_000, "larger than 4 MiB", id="huge"),
        ([], UPSTREAM + '"\\e[2J": 1', 'unknown key "\\x1b[2J"'),
        (["--upstream", "http://127.0.0.1:2"], UPSTREAM, "this file defines upstreams"),
        (["--upstream", "127.0.0.1:2"], None, "--upstream: a URL must start with"),
    ],
)
def test_errors_exit_2(run, arguments, config, message):
    result = run("check", *arguments, config=config)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_flag_supplies_the_upstream_that_a_file_lacks(run):
    result = run("check", "--upstream", "http://127.0.0.1:2", config="workflows: {a: , b: }")
    assert "1 upstream, 0 models, 2 workflows" in result.stdout


def test_warnings_exit_0(run):
    result = run("check", config=UPSTREAM + "workflows: {w: {on_late: fail}}")
    assert result.returncode == 0
    assert result.stderr.startswith('pacer: warning: workflow "w": on_late')
    assert result.stdout.endswith("1 warning\n")


def test_launch_lists_what_is_lacking(run):
    config = """
upstreams:
  chat: {url: http://127.0.0.1:1}
  vectors: {url: [http://127.0.0.1:2, http://127.0.0.1:3], routes: embeddings}
  lone: {url: http://127.0.0.1:4, routes: embeddings}
models:
  free: {upstream: chat}
  embed: {upstream: vectors, price: {input: 0.02, output: 0}}
  other: {upstream: lone, price: {input: 0.02, output: 0}}
workflows:
  draft: {models: free, max_ttft_ms: 900, max_input_tokens: 100}
  index: {models: embed, max_total_ms: 600000, max_input_tokens: 100}
  mixed: {models: [other, embed], max_total_ms: 600000, max_input_tokens: 100}
alerts: [{name: errors, metric: error_rate, above: 1%, workflow: [index, mixed]}]
"""
    result = run("check", "--launch", config=config)
    assert result.returncode == 1
    assert result.stdout.splitlines()[1:] == [
        "draft lacks",
        "  a deadline of its own: max_total_ms",
        "  an output cap: max_output_tokens",
        "  a price for the model free",
        "  a fallback: a second model, a replica or fallback_reply",
        "  an alert that watches it: alerts",
        "index is ready",
        "mixed lacks",
        "  a fallback: a replica, or a second model of the same name",
        'No alert has "notify", so they show only in the log and on the dashboard.',
    ]


NAME = "고객응대😀"
AS_YAML = f"{UPSTREAM}workflows:\n  {NAME}:\n    max_ttft_ms: ${{LATE}}\n    max_total_ms: 5\n"
AS_DATA = {
    "upstreams": {"u": {"url": "http://127.0.0.1:1"}},
    "workflows": {NAME: {"max_ttft_ms": "${LATE}", "max_total_ms": 5}},
}
SAVED_AS = {
    "bom": AS_YAML.encode("utf-8-sig"),
    "utf-16": AS_YAML.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": ("\ufeff" + AS_YAML).encode("utf-16-be"),
    "crlf": AS_YAML.replace("\n", "\r\n"),
    "cr": AS_YAML.replace("\n", "\r"),
    "markers": f"---\n{AS_YAML}---\n",
    "json": json.dumps(AS_DATA, separators=(",", ":")),
    "json-with-tabs": json.dumps(AS_DATA, indent="\t", ensure_ascii=False),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them(run, form):
    result = run("check", config=SAVED_AS[form], LATE="7")
    assert result.returncode == 0, result.stderr
    assert f'"{NAME}": max_ttft_ms (7) is beyond max_total_ms (5)' in result.stderr
