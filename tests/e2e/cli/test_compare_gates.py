"""A gate of `pacer compare` passes only if it is shown to hold."""

import json

import pytest
from harness.gateway import run_pacer


def save(file, answers):
    records = [
        {"status": "ok", "start_ms": n, "end_ms": n + 9, "line": n + 1, "correct": correct}
        for n, correct in enumerate(answers)
    ]
    file.write_text(json.dumps({"format": "pacer-bench", "version": 1, "records": records}))
    return file


SORTED = [True] * 300 + [False] * 100


@pytest.mark.parametrize("gate", ["accuracy<-2%", "worse>2%"])
@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        ([True] * 50, [n % 13 != 0 for n in range(50)], "undecided"),
        ([True] * 50, [True] * 50, "undecided"),
        (SORTED, SORTED, "passed"),
        (SORTED, [right and n % 12 != 0 for n, right in enumerate(SORTED)], "tripped"),
        (SORTED, [None] * 400, "undecided"),
    ],
)
def test_a_gate_on_accuracy(tmp_path, gate, before, after, outcome):
    files = save(tmp_path / "a", before), save(tmp_path / "b", after)
    done = run_pacer("compare", *files, "--fail-if", gate, "--format", "json")
    result = json.loads(done.stdout)
    assert result["gates"] == [{"gate": gate, "outcome": outcome}], done.stderr
    assert (done.returncode, result["paired_calls"]) == (outcome != "passed", len(before))
    assert ("is not shown to hold" in done.stderr) == (outcome == "undecided")
