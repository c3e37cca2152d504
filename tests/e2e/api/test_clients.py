"""Both client packages, built, installed into an empty project and run against the gateway."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest
from harness.gateway import ROOT, run_pacer
from harness.wire import wait_for
from test_sim import start_sim  # noqa: F401

KEYS = {"PACER_KEY": "app-key-0123456789", "PACER_APPROVER_KEY": "desk-key-0123456789"}


def run(*command, cwd, env=None):
    env = os.environ | (env or {})
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def gateway(start_gateway, start_sim):  # noqa: F811
    sim = start_sim("--ttft-ms", 100, "--tpot-ms", 0)
    models = {"models": ["m"]}
    return start_gateway(
        {
            "upstreams": {"u": {"url": f"http://127.0.0.1:{sim.port}/v1"}},
            "models": {"m": {"price": {"input": 1, "output": 1}}},
            "keys": [
                {"name": "app", "key": KEYS["PACER_KEY"]},
                {"name": "desk", "key": KEYS["PACER_APPROVER_KEY"], "approver": True},
            ],
            "workflows": {
                "feature": models,
                "other": models | {"cache": {"ttl": "1h"}, "context": {"max_items": 1}},
                "refund": models | {"approval": {"tools": ["refund"]}},
            },
        }
    )


def check_feature_view(gateway):
    """Each package's tests time one feature, with 0.2 s of model time and a tool of 0.8 s."""

    def judged_row():
        flags = ["--view", "feature", "--workflow", "feature", "--format", "json"]
        rows = json.loads(run_pacer("report", *flags, *gateway.source).stdout)["rows"]
        return rows and rows[0]["accuracy"] == 1 and rows[0]

    row = wait_for(judged_row, "the run and its feedback", every=0.5)
    tool, model, whole = (row[name]["mean"] for name in ("tool_ms", "model_ms", "end_to_end_ms"))
    assert row["runs"] == 1 and tool >= 800 and model >= 200 and tool + model <= whole + 20


def test_python(gateway, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    source = shutil.copytree(ROOT / "clients/python", tmp_path / "source")
    run(*pip, "wheel", "--no-build-isolation", "--no-index", source, cwd=tmp_path)
    project = shutil.copytree(source / "tests", tmp_path / "project")
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=project)
    python = project / "venv/bin/python"
    [packages] = project.glob("venv/lib/*/site-packages")
    run(*pip, "install", "--no-index", "--target", packages, *tmp_path.glob("*.whl"), cwd=project)
    run(python, "-c", "import pacer_client", cwd=project)  # with nothing else installed
    assert (packages / "pacer_client/py.typed").exists()
    (packages / "tools.pth").write_text(sysconfig.get_path("purelib"))  # pytest and the SDKs
    env = KEYS | {"PACER_URL": gateway.url, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run(python, "-m", "pytest", "-q", "test_client.py", cwd=project, env=env)
    check_feature_view(gateway)


def test_typescript(gateway, tmp_path):
    tools = {"PATH": f"{ROOT}/node_modules/.bin:{os.environ['PATH']}"}
    source = shutil.copytree(ROOT / "clients/typescript", tmp_path / "source")
    tools |= {"npm_config_update_notifier": "false", "npm_config_offline": "true"}
    run("npm", "pack", "--silent", cwd=source, env=tools)
    project = shutil.copytree(source / "tests", tmp_path / "project")
    (project / "package.json").write_text("{}")
    run("npm", "install", "--no-audit", *source.glob("*.tgz"), cwd=project, env=tools)
    assert (project / "node_modules/pacer-client/dist/index.d.ts").exists()
    for sdk in ("openai", "@anthropic-ai"):
        (project / "node_modules" / sdk).symlink_to(ROOT / "node_modules" / sdk)
    run("node", "client.test.mjs", cwd=project, env=KEYS | {"PACER_URL": gateway.url})
    check_feature_view(gateway)
