"""Runs the cmocka programs that store data a second time, against PostgreSQL."""

import os
import subprocess
from pathlib import Path

import pytest
from harness.postgres import postgres, postgres_server  # noqa: F401

SOURCES = Path(__file__).resolve().parents[1] / "unit"
BUILT = Path(os.environ.get("PACER_UNIT", SOURCES.parents[1] / "build/sanitize/tests/unit"))
# These read a data directory by its name, or keep what is never in PostgreSQL.
EMBEDDED_ONLY = {"data_commands_test", "ledger_test", "monitor_test"}
PROGRAMS = sorted(
    source.stem
    for source in SOURCES.rglob("*_test.c")
    if '"stored.h"' in source.read_text() and source.stem not in EMBEDDED_ONLY
)


@pytest.mark.parametrize("program", PROGRAMS)
def test_passes_against_postgres(program, postgres):  # noqa: F811
    commits = "SELECT pg_current_xact_id()"
    before = postgres.number(commits)
    done = subprocess.run(
        [BUILT / program],
        env=os.environ | {"PACER_TEST_POSTGRES": postgres.url},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout
    assert postgres.number(commits) > before + 1, "it wrote nothing to PostgreSQL"
