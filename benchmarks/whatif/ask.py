"""Runs the commands that read traces."""

import json
import subprocess

from benchmarks.common.process import PACER, Json, Spoiled


def ask(*arguments: object) -> Json:
    command = [PACER, *map(str, arguments), "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Spoiled(f"pacer {arguments[0]} failed: {done.stderr}")
    answer: Json = json.loads(done.stdout)
    return answer


def row_of(rows: list[Json], workflow: str) -> Json:
    return next(row for row in rows if row["workflow"] == workflow)
