"""Sums gcov's counts over the C files under src/."""

import json
import subprocess
from pathlib import Path

TARGET = 0.90
WORST_SHOWN = 15


def lines_run(build: Path) -> dict[Path, dict[int, bool]]:
    """Whether each line that has code was run. A file that was never run counts too."""
    notes = [note for note in build.rglob("*.gcno") if "src" in note.relative_to(build).parts]
    done = subprocess.run(
        ["gcov", "--json-format", "--stdout", *notes], capture_output=True, text=True, check=True
    )
    src = Path("src").resolve()
    files: dict[Path, dict[int, bool]] = {}
    for unit in map(json.loads, done.stdout.splitlines()):
        for file in unit["files"]:
            path = Path(unit["current_working_directory"], file["file"]).resolve()
            if not path.is_relative_to(src):
                continue
            lines = files.setdefault(path.relative_to(src), {})
            for line in file["lines"]:
                number = line["line_number"]
                lines[number] = lines.get(number, False) or line["count"] > 0
    return files


def report(build: Path) -> bool:
    """Prints the figure, and returns whether it meets the target."""
    files = lines_run(build)
    missed = {path: list(lines.values()).count(False) for path, lines in files.items()}
    for path in sorted(missed, key=lambda path: -missed[path])[:WORST_SHOWN]:
        print(f"{missed[path]:5} of {len(files[path]):4} lines not run in src/{path}")
    total = sum(map(len, files.values()))
    share = 1 - sum(missed.values()) / total
    print(f"{share:.1%} of {total} C lines are covered; the target is {TARGET:.0%}")
    return share >= TARGET
