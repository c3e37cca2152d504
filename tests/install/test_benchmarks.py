"""The benchmarks that need the release build still reach their figures. Speed is not judged."""

import subprocess
from pathlib import Path

import pytest

RUN = Path(__file__).parents[2] / "benchmarks/run"


@pytest.mark.parametrize(
    ("command", "figure"),
    [
        ("overhead --quick --only 1kb", "CPU per 1 KB request"),
        ("cluster --rounds 1 --calls 20000", "CPU of PostgreSQL"),
        ("history --traces 20000 --periods 1h 7d", "pacer report --view feature"),
    ],
)
def test_a_short_run(command, figure):
    done = subprocess.run([RUN, *command.split()], capture_output=True, text=True)
    assert figure in done.stdout, done.stderr
