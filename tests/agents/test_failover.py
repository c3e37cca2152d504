"""Real agents finish a task of three turns, although their provider dies after the first and the
backup speaks another API. They have dummy keys, an empty home folder and no telemetry."""

import json
import os
import shlex
import subprocess

import pytest
from harness.clouds import cloud
from harness.dialects import CALLER_KEY, UPSTREAM_KEY
from harness.gateway import ROOT, Gateway
from harness.manual import commands, fill, text_of
from models import CITIES, FINAL, WRITERS, Model

SDK, PACKAGES = ROOT / "tests/e2e/sdk", ROOT / ".cache/clis/node_modules"
NAMES = {
    "chat": "gpt-4.1",
    "responses": "gpt-5",
    "messages": "claude-sonnet-4-5",
    "gemini": "gemini-3-flash-preview",
    "converse": "us.amazon.nova-pro-v1:0",
}
MODES = ("whole", "stream")
WAYS = [(route, mode) for route in ("chat", "responses") for mode in MODES]
AGENTS = {
    "langchain": WAYS,
    "openai_agents": WAYS,
    "pydantic_ai": [(route, mode.replace("stream", "events")) for route, mode in WAYS],
    "vercel": [*WAYS, *(("messages", mode) for mode in MODES)],
    "codex": [("responses", "own_model"), ("responses", "other_model")],  # whose tools differ
    "claude_code": [("messages", "stream")],
}
TASK = "What is the weather in the two cities?"


def upstream_of(model):
    if model.api in ("gemini", "converse"):
        return cloud("gemini" if model.api == "gemini" else "bedrock", model)
    kind = "anthropic" if model.api == "messages" else "openai"
    return {"kind": kind, "url": model.url, "api_key": UPSTREAM_KEY, "routes": [model.api]}


def pairs_for(route):
    """From the agent's own API to each other one, and between others."""
    others = [api for api in WRITERS if api != route]
    return [(route, api) for api in others] + list(
        zip(others, others[1:] + others[:1], strict=True)
    )


def run(command, folder, **env):
    home = folder / "home"
    home.mkdir(parents=True)
    for city in CITIES:
        (folder / f"{city}.txt").write_text(f"sunny in {city}\n")
    env |= {"PATH": os.environ["PATH"], "HOME": str(home), "DO_NOT_TRACK": "1"}
    return subprocess.run(
        command,
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )


def ending_of(done):
    return (
        {"text": done.stdout.strip()}
        if done.returncode == 0
        else {"error": (done.stdout + done.stderr)[-1000:]}
    )


def from_the_guide(language, url, *workflows):
    """`workflows` are the guide's, and what takes its place."""
    return fill(
        text_of("coding-agents", language), dict([("http://127.0.0.1:4100", url), workflows])
    )


def codex(url, workflow, folder):
    (folder / "codex").mkdir(parents=True)
    (folder / "codex/config.toml").write_text(
        from_the_guide("toml", url, '"codex"', f'"{workflow}"')
    )
    settings = [
        "model_providers.pacer.request_max_retries=0",
        "model_providers.pacer.stream_max_retries=0",
        "analytics.enabled=false",
        "feedback.enabled=false",
        "check_for_update_on_startup=false",
    ]
    command = ["node", PACKAGES / "@openai/codex/bin/codex.js", "exec", "--skip-git-repo-check"]
    command += [f"--config={each}" for each in settings]
    command += ["--model", workflow] if "other_model" in workflow else []
    env = {"CODEX_HOME": str(folder / "codex"), "PACER_KEY": CALLER_KEY}
    return ending_of(run([*command, TASK], folder, **env))


def claude_code(url, workflow, folder):
    program = sorted(PACKAGES.glob("@anthropic-ai/claude-code-linux-*/claude"))[0]
    exports = fill(from_the_guide("sh", url, "claude_code", workflow), {"$PACER_KEY": CALLER_KEY})
    env = dict(shlex.split(line)[1].split("=") for line in commands(exports))
    env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_TELEMETRY": "1"}
    return ending_of(run([program, "--print", TASK], folder, **env))


def endings_of(agent, url, cases, folder):
    if program := {"codex": codex, "claude_code": claude_code}.get(agent):
        return [program(url, workflow, folder / workflow) for workflow, _, _ in cases]
    command = [ROOT / ".cache/agents/bin/python", "-P", SDK / "frameworks.py", agent]
    if agent == "vercel":
        command = ["node", SDK / "vercel_agent.mjs"]
    env = {"LANGSMITH_TRACING": "false", "PYDANTIC_AI_NO_BANNER": "1"}
    done = run([*command, url, CALLER_KEY, json.dumps(cases)], folder / "agent", **env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("agent", AGENTS)
def test_it_finishes_at_a_backup_of_another_api(agent, tmp_path, request):
    config, cases = {"upstreams": {}, "models": {}, "workflows": {}}, {}
    for route, mode in AGENTS[agent]:
        for apis in pairs_for(route):
            workflow = "-".join([route, mode, *apis])
            # With no profile, PydanticAI returns no reasoning to a model that it does not know.
            forgets = (agent, route, mode) == ("pydantic_ai", "responses", "whole")
            pair = [Model(api, api != route, api == apis[0], not forgets) for api in apis]
            for model in pair:
                name = f"{workflow}.{model.api}"
                config["upstreams"][name] = upstream_of(model)
                config["models"][name] = {"upstream": name, "name": NAMES[model.api]}
                request.addfinalizer(model.stop)
            config["workflows"][workflow] = {"models": [f"{workflow}.{api}" for api in apis]}
            cases[workflow, route, mode] = pair
    gateway = Gateway(tmp_path, config)
    request.addfinalizer(gateway.finish)
    endings = endings_of(agent, gateway.wait_until_listening().url, list(cases), tmp_path)
    failures = [
        f"{case[0]}: {ending}, turns {first.turns} and {backup.turns}, "
        f"{first.refusals + backup.refusals}"
        for (case, (first, backup)), ending in zip(cases.items(), endings, strict=True)
        if (ending, first.turns, backup.turns, first.refusals + backup.refusals)
        != ({"text": FINAL}, [0], [1, 2], [])
    ]
    assert not failures, "\n".join(failures)
