"""Checks that each folder under src/ includes only itself and folders on lower floors."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the ground up. Folders that share a floor may not include each other.
FLOORS = [
    ["base"],
    ["net", "json", "tokens"],
    ["dialect"],
    ["config", "trace", "answer"],
    ["policy", "context", "store"],
    ["state", "cache"],
    ["gateway", "bench", "sim"],
    ["jobs", "insight"],
    ["server", "demo"],
    ["cli"],
]
FLOOR_OF = {folder: floor for floor, folders in enumerate(FLOORS) for folder in folders}
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')


def included_folder(src: Path, file: Path, line: str) -> str | None:
    """The folder under `src` that a line includes from, searching as the compiler does."""
    match = INCLUDE.match(line)
    if not match:
        return None
    for start in [file.parent, src] if match[1] == '"' else [src]:
        if (start / match[2]).is_file():
            return Path(os.path.relpath(start / match[2], src)).parts[0]
    return None


def faults(src: Path) -> Iterator[str]:
    files = sorted(file for file in src.rglob("*") if file.suffix in (".c", ".h", ".inc"))
    if not files:
        yield f"{src}: no C files"
    for file in files:
        folder = file.relative_to(src).parts[0]
        if folder not in FLOOR_OF:
            yield f"{file}: {folder} has no floor; give it one in scripts/lib/floors.py"
            continue
        for number, line in enumerate(file.read_text("utf-8").split("\n"), 1):
            other = included_folder(src, file, line)
            if other and other != folder and FLOOR_OF.get(other, len(FLOORS)) >= FLOOR_OF[folder]:
                yield f"{file}:{number}: {folder} includes {other}, which is not on a lower floor"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or 0)
