"""Checks the shape of src/: each folder includes only itself and the folders listed before it,
each part of a call has one writer, and no stage of a call includes another."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

GROUPS = {
    "lib": "base json net/io net/http net/valkey db",
    "core": "tokens api config trace context policy engine",
    "services": "store webhook auth quota upstream cache runs experiments runtime cluster",
    "call": ".",
    "features": "jobs engines reports whatif diagnose alerts telemetry experiments",
    "app": "sim bench demo admin server import cli",
}
FOLDERS = [Path(group, name) for group, names in GROUPS.items() for name in names.split()]
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')
# What a folder may not do, so that tests can drive it without sockets or real time.
FORBIDDEN = [
    ("core", "opens a socket", r"\b(socket|connect|pool_\w+|valkey_send|loop_\w+)\("),
    ("core/policy", "takes a lock", r"\b(pthread_\w+|mutex_\w+)\("),
    ("core/policy", "reads a clock", r"\b(clock_(?!after_ms)\w+|time|gettimeofday)\("),
]


def folder_of(file: Path) -> Path | None:
    return next((folder for folder in FOLDERS if file.is_relative_to(folder)), None)


def included(src: Path, file: Path, line: str) -> Path | None:
    """The file under `src` that a line includes, searching as the compiler does."""
    match = INCLUDE.match(line)
    if not match:
        return None
    for start in [file.parent, src] if match[1] == '"' else [src]:
        if (start / match[2]).is_file():
            return Path(os.path.relpath(start / match[2], src))
    return None


def faults_of_line(src: Path, file: Path, folder: Path, line: str) -> Iterator[str]:
    if header := included(src, file, line):
        other = folder_of(header)
        if other not in FOLDERS[: FOLDERS.index(folder) + 1]:
            yield f"{folder} includes {other or header}, which is not listed before it"
    for where, what, pattern in FORBIDDEN:
        if folder.is_relative_to(where) and re.search(pattern, line):
            yield f"{where} {what}"


def faults_of_call(call: Path) -> Iterator[str]:
    writers: dict[str, Path] = {}
    for file in sorted(call.rglob("*.[ch]")):
        text = file.read_text("utf-8")
        for part in sorted(set(re.findall(r"(?<!#define )\bOWN\([^,]+, (\w+)\)", text))):
            if writers.setdefault(part, file) != file:
                yield f"{file}: {writers[part].name} is the writer of the call's `{part}`"
        if file.stem != "call" and re.search(r"(?<!const )struct call \*", text):
            yield f"{file}: take the call as const, and write your own part through OWN"
        if file.stem != "settle" and re.search(r"\bstruct trace\b", text):
            yield f"{file}: only settle.c may use the trace"
        for other in re.findall(r'#include "call/stages/([a-z]+)', text):
            if file.parent.name == "stages" and other not in ("stage", file.stem.split("_")[0]):
                yield f"{file}: includes the stage {other}"


def faults(src: Path) -> Iterator[str]:
    files = sorted(file for file in src.rglob("*") if file.suffix in (".c", ".h", ".inc"))
    if not files:
        yield f"{src}: no C files"
    for file in files:
        folder = folder_of(file.relative_to(src))
        if not folder:
            yield f"{file}: its folder is not listed in scripts/lib/floors.py"
            continue
        for number, line in enumerate(file.read_text("utf-8").split("\n"), 1):
            for fault in faults_of_line(src, file, folder, line):
                yield f"{file}:{number}: {fault}"
    yield from faults_of_call(src / "call")


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or 0)
