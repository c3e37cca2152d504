"""Agents of real frameworks, which send no header of pacer's, against a model that loops. The
last agent of each is the example in its guide, under the guide's configuration."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from harness.agents import looping, random_ids
from harness.dialects import ANSWER, CALLER_KEY
from harness.gateway import ROOT, one_model
from harness.manual import config_of, fill, text_of
from harness.runs import Run, on_one_model

SDK = Path(__file__).parents[1] / "sdk"
CITY = "canary wharf"
PLAIN = [(route, mode) for route in ("chat", "responses") for mode in ("whole", "stream")]
FRAMEWORKS = {
    "langchain": [*PLAIN, ("responses", "previous"), ("chat", "typed")],
    "openai_agents": [*PLAIN, ("responses", "previous")],
    "pydantic_ai": [*PLAIN, ("chat", "typed"), ("responses", "typed"), ("chat", "renamed")],
    "vercel": [*PLAIN, ("messages", "whole"), ("messages", "stream")],
}
GUIDES = {
    "langchain": ("langchain", "python"),
    "openai_agents": ("openai-agents", "python"),
    "pydantic_ai": ("pydantic-ai", "python"),
    "vercel": ("vercel-ai", "js"),
}
# Each makes three calls. Those of the second get ids such as call_4, which every agent gets.
RUNS = {"max_calls": {"max_calls": 3}, "max_repeats": {"max_repeats": 2}}
RUNS["wrap_up"] = {"max_calls": 2, "on_limit": "wrap_up"}


def run_agents(framework, url, cases, folder):
    """Returns how each case ended, and what the guide's example printed."""
    example = folder / ("example.mjs" if framework == "vercel" else "example.py")
    example.write_text(fill(text_of(*GUIDES[framework]), {"http://127.0.0.1:4100": url}))
    (folder / "node_modules").symlink_to(ROOT / "node_modules")
    command = [ROOT / ".cache/agents/bin/python", "-P", SDK / "frameworks.py", framework]
    if framework == "vercel":
        command = ["node", SDK / "vercel_agent.mjs"]
    # With no key or switch of theirs in the environment, none of them sends telemetry.
    env = {"PATH": os.environ["PATH"], "LANGSMITH_TRACING": "false", "PYDANTIC_AI_NO_BANNER": "1"}
    command += [url, CALLER_KEY, json.dumps(cases), example]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    endings, printed = done.stdout.splitlines()
    return json.loads(endings), printed


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_its_loop_is_stopped_and_its_tool_time_shown(start_gateway, upstream, framework, tmp_path):
    def model(request):
        number = len(upstream.requests) % 9
        ids = (lambda name: f"{name[:-1]}{number}") if number in (4, 5, 6) else random_ids
        return looping(ids, lambda: {"city": CITY}, comments=True)(request)

    upstream.play(model)
    workflows = on_one_model({name: {"run": run} for name, run in RUNS.items()})
    config = one_model(upstream, workflows=workflows)
    guide, variables = config_of(GUIDES[framework][0], upstream.url)
    guide["models"]["large"]["upstream"] = "openai"
    gateway = start_gateway({key: config[key] | guide[key] for key in guide}, env=variables)
    cases = [(workflow, *way) for way in FRAMEWORKS[framework] for workflow in RUNS]
    endings, printed = run_agents(framework, gateway.url, cases, tmp_path)
    for case, ending in zip(cases, endings, strict=True):
        if case[0] == "wrap_up":
            assert ending == {"text": CITY if case[2] in ("typed", "renamed") else ANSWER}, case
        else:
            assert f"run.{case[0]} " in ending.get("error", ""), (case, ending)
    assert len(upstream.requests) == 3 * len(cases) + 4 and printed == ANSWER
    for case, last in zip(cases, upstream.requests[2:-4:3], strict=True):
        assert bool(last.json.get("previous_response_id")) == (case[2] == "previous"), case
        refers = (framework, *case[1:]) == ("vercel", "responses", "whole")
        assert (b"item_reference" in last.body) == refers, case

    *names, last = dict.fromkeys(trace["run"] for trace in gateway.traces(11 * len(cases) // 3 + 4))
    guided = Run(gateway, name=last).get()
    assert (guided["workflow"], guided["calls"], guided["wrapped_up"]) == ("agent", 4, True)
    for case, name in zip(cases, names, strict=True):
        run = Run(gateway, name=name).get()
        tools = [step for step in run["steps"] if step["kind"] == "tool"]
        assert run["calls"] == 3 and run["wrapped_up"] == (case[0] == "wrap_up"), (case, run)
        assert {step["name"] for step in tools} == {"weather"}, (case, run)
        assert run["tool_ms"] >= 100, (case, run)
