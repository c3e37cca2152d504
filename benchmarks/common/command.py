"""What the benchmarks share as commands: flags, a folder to work in, tables, and the exit."""

import argparse
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .process import Json, Spoiled

Columns = dict[str, tuple[str, str]]  # a figure's heading and format


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


@contextmanager
def workspace(keep: Path | None) -> Iterator[Path]:
    if keep:
        keep.mkdir(parents=True)
        yield keep.resolve()
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder)


def grid(rows: list[list[str]], style: str) -> str:
    if style == "markdown":
        lines = [f"| {' | '.join(row)} |" for row in rows]
        return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def figures_grid(figures: list[Json], columns: Columns, style: str) -> str:
    used = [name for name in columns if any(row.get(name) is not None for row in figures)]
    rows = [
        ["-" if row.get(name) is None else columns[name][1].format(row[name]) for name in used]
        for row in figures
    ]
    return grid([[columns[name][0] for name in used], *rows], style)


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    return (
        f"{cores} cores of {model[1] if model else platform.machine()}, Linux {platform.release()}"
    )


def exit_with(main: Callable[[], int]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except (Spoiled, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
