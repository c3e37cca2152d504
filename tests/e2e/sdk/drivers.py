"""Makes a list of calls, each [route, mode, model, tools], through one family of SDKs."""

import json
import subprocess
from pathlib import Path


def in_python(url, key, calls, headers=None):
    from .calls import run_all  # here, as importing the SDKs takes seconds

    return run_all(url, key, calls, headers)


def run_script(name, url, key, calls, headers):
    arguments = [url, key, json.dumps(calls), json.dumps(headers or {})]
    command = ["node", Path(__file__).with_name(name), *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=60)
    return json.loads(done.stdout)


def in_node(url, key, calls, headers=None):
    return run_script("calls.mjs", url, key, calls, headers)


def in_vercel(url, key, calls, headers=None):
    return run_script("vercel.mjs", url, key, calls, headers)
