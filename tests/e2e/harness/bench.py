"""Runs the real `pacer bench`."""

import json

from .dialects import CANARY
from .gateway import run_pacer


def bench(url, folder, *flags, name="result.json", status=0):
    """The saved result, which must be the printed one with records, and must hold no secret."""
    saved = folder / name
    done = run_pacer("bench", "--url", url, *flags, "--out", saved, "--format", "json")
    assert done.returncode == status, done.stderr
    text = saved.read_text()
    assert CANARY not in text + done.stderr
    result = json.loads(text)
    assert json.loads(done.stdout) | {"records": result["records"]} == result
    return result


def refusal(upstream, *flags):
    """The message for a mistake, which must be found before anything is sent."""
    done = run_pacer("bench", "--url", upstream.url, *flags)
    assert (done.returncode, done.stdout, upstream.connections) == (2, "", 0), done.stderr
    assert CANARY not in done.stderr
    return done.stderr


def prompt_of(request):
    return request.json["messages"][-1]["content"]
