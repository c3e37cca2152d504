"""The three measures of pacer whatif."""

import argparse
from pathlib import Path

from benchmarks.common.command import exit_with, positive, workspace
from benchmarks.common.traces import USUAL_FOLDER

from . import changes, engine_runs, scale
from .cases import CASES

# Seeds below 100 are for working on `pacer whatif`. This one is for judging it.
SEED = 58211
PARTS = {"changes": changes, "engine-runs": engine_runs, "scale": scale}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="benchmarks/run whatif",
        description=" ".join(f"{name}: {part.__doc__}" for name, part in PARTS.items()),
        epilog="Exits 1 if a target is missed.",
    )
    add = parser.add_argument
    add("part", nargs="?", choices=PARTS, default="changes")
    add("--only", nargs="+", choices=[case.name for case in CASES], metavar="CASE")
    add("--seed", type=int, default=SEED)
    add("--seconds", type=positive, default=180, help="of traffic in a run; default: %(default)s")
    add(
        "--jobs",
        type=positive,
        default=17,
        help="runs side by side, apart from llama.cpp's; default: %(default)s",
    )
    add("--gguf", type=Path, metavar="FILE", help="add the cases on llama-server, with this model")
    add("--millions", type=float, nargs="+", default=[1, 10], help="of calls, for scale")
    add(
        "--data",
        type=Path,
        default=USUAL_FOLDER.parent,
        metavar="DIR",
        help="has hosted-latency and engine-runs; default: %(default)s",
    )
    add("--keep", type=Path, metavar="DIR", help="a new folder for each run's files and traces")
    add("--replay", type=Path, metavar="DIR", help="use the runs kept there, and add the rest")
    add("--format", choices=["table", "markdown"], default="table")
    options = parser.parse_args()
    with workspace(options.keep) as root:
        return 0 if PARTS[options.part].measure(options, options.replay or root) else 1


if __name__ == "__main__":
    exit_with(main)
