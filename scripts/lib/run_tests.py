"""Runs the parts of scripts/test from the project's root, once that has installed their tools."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import line_coverage
from tally import Tally, from_junit, from_status, from_tap

CORES = len(os.sched_getaffinity(0))
# More than a small machine has cores, as most tests wait.
E2E_WORKERS, OTHER_WORKERS = 6, 3
PROGRAM_TIMEOUT_S = 600
TIDY_BATCH = 8  # files for each clang-tidy, whose start costs a sixth of a file
# These start first, slowest first, so that no core waits for one at the end.
SLOW_UNIT_TESTS = ["sweep_test", "admission_test", "sharing_test"]
NOT_SOURCES = {".git", ".venv", ".cache", "build", "node_modules", "pacer-data", "__pycache__"}
PYTHON = sys.executable
STARTED = time.monotonic()
# The preset and targets that each part needs.
BUILDS = {
    "unit": ("sanitize", "all"),
    "threads": ("threads", "pacer"),
    "fuzz": ("fuzz", "fuzzers"),
    "install": ("release", "all", "overhead_tools", "history_fill"),
}

Command = Sequence[str | Path]


def announce(title: str) -> None:
    print(f"== {title} (at {time.monotonic() - STARTED:.0f} s)", flush=True)


def capture(command: Command, **env: str) -> tuple[int, str]:
    try:
        done = subprocess.run(
            command,
            env=os.environ | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=PROGRAM_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired as late:
        return 1, f"{(late.output or b'').decode(errors='replace')}\n{late}\n"
    except OSError as error:
        return 1, f"{error}\n"
    return done.returncode, done.stdout.decode(errors="replace")


def check(name: str, *commands: Command) -> Tally:
    """Runs commands side by side as one check, and shows the output of those that fail."""
    started = time.monotonic()
    with ThreadPoolExecutor(CORES) as pool:
        complaints = [output for status, output in pool.map(capture, commands) if status != 0]
    failed = bool(complaints) or not commands
    print(*complaints, sep="", end="")
    verdict = "FAILED" if failed else "ok"
    print(f"{name}: {verdict} ({time.monotonic() - started:.0f} s)", flush=True)
    return from_status(name, failed)


def build(preset: str, *targets: str) -> bool:
    announce(f"build {preset}")
    return not check(f"{preset} build", ["scripts/build", preset, *targets]).failed


def project_files() -> Iterator[Path]:
    for folder, subfolders, names in os.walk("."):
        subfolders[:] = sorted(
            name for name in subfolders if name not in NOT_SOURCES and not name.endswith("_cache")
        )
        yield from (Path(folder, name) for name in sorted(names))


def is_shell(file: Path) -> bool:
    if file.suffix or not os.access(file, os.X_OK):
        return file.suffix == ".sh"
    with file.open("rb") as opened:
        return opened.readline(80).rstrip().endswith((b"/sh", b"bash"))


def llvm(tool: str) -> str:
    return shutil.which(f"{tool}-14") or tool


def pytest(name: str, arguments: Sequence[str], **env: str) -> Tally:
    """Runs tests/NAME, or the paths among `arguments`."""
    announce(name)
    # Without its folder, pytest would collect from the whole project.
    if not Path("tests", name).is_dir():
        return Tally(failed=[f"{name}: tests/{name} is missing"])
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        options = ["-q", "-o", f"testpaths=tests/{name}", f"--junitxml={report}"]
        done = subprocess.run([PYTHON, "-m", "pytest", *options, *arguments], env=os.environ | env)
        return from_junit(name, report, done.returncode)


def run_linters() -> Tally:
    files = list(project_files())
    c_files = [file for file in files if file.suffix in (".c", ".h")]
    typed = [file for file in files if file.suffix == ".py" and "tests" not in file.parts]
    units = [file for file in c_files if file.suffix == ".c"]
    batches = [units[at : at + TIDY_BATCH] for at in range(0, len(units), TIDY_BATCH)]
    tidy = [llvm("clang-tidy"), "-p", "build/lint", "--quiet"]
    checks: dict[str, list[Command]] = {
        "clang-format": [[llvm("clang-format"), "--dry-run", "--Werror", *c_files]],
        "floors": [[PYTHON, "scripts/lib/floors.py", "src"]],
        "ruff check": [[PYTHON, "-m", "ruff", "check"]],
        "ruff format": [[PYTHON, "-m", "ruff", "format", "--diff"]],
        "mypy": [[PYTHON, "-m", "mypy", "--strict", *typed]],
        "eslint": [["node_modules/.bin/eslint", "--max-warnings=0", "."]],
        "tsc": [["node_modules/.bin/tsc", "--noEmit", "-p", "clients/typescript"]],
        "web": [["npm", "--prefix", "web", "run", "--silent", "check"]],
        "shellcheck": [["shellcheck", "--external-sources", *filter(is_shell, files)]],
        "clang-tidy's flags": [["cmake", "--preset", "lint"]],
        "clang-tidy": [[*tidy, *batch] for batch in batches],
    }
    tally = Tally()
    for name, commands in checks.items():
        tally.add(check(name, *commands))
    return tally


def lint(_: Sequence[str]) -> Tally:
    announce("lint")
    tally = run_linters()
    tally.add(pytest("tooling", []))
    return tally


def run_cmocka(preset: str, name: str) -> tuple[Tally, str]:
    status, output = capture([f"build/{preset}/tests/unit/{name}"], CMOCKA_MESSAGE_OUTPUT="TAP")
    return from_tap(name, output, status), output


def unit(wanted: Sequence[str], preset: str = "sanitize") -> Tally:
    names = sorted(source.stem for source in Path("tests/unit").rglob("*_test.c"))
    names = SLOW_UNIT_TESTS + [name for name in names if name not in SLOW_UNIT_TESTS]
    names = [name for name in names if not wanted or any(part in name for part in wanted)]
    if not names:
        return Tally(failed=["unit: no test programs"])
    if not build(preset, "pacer", *names):
        return Tally(failed=["unit: the build failed"])
    announce("unit")
    tally = Tally()
    with ThreadPoolExecutor(CORES) as pool:
        results = pool.map(lambda name: run_cmocka(preset, name), names)
        for name, (cases, output) in zip(names, results, strict=True):
            print(f"{output if cases.failed else ''}{name}: {cases}")
            tally.add(cases)
    if not wanted:
        programs = os.path.abspath(f"build/{preset}/tests/unit")
        tally.add(pytest("storage", ["-n", str(OTHER_WORKERS)], PACER_UNIT=programs))
    return tally


def e2e(arguments: Sequence[str], preset: str = "sanitize") -> Tally:
    if not build(preset, "pacer", "pacer_faults"):
        return Tally(failed=["e2e: the build failed"])
    return run_e2e(arguments, preset)


def run_e2e(arguments: Sequence[str], preset: str) -> Tally:
    binary = os.path.abspath(f"build/{preset}/pacer")
    return pytest("e2e", ["-n", str(E2E_WORKERS), "--dist=worksteal", *arguments], PACER_BIN=binary)


def threads(arguments: Sequence[str]) -> Tally:
    if not build(*BUILDS["threads"]):
        return Tally(failed=["threads: the build failed"])
    binary = os.path.abspath("build/threads/pacer")
    return pytest("e2e", ["-n", str(OTHER_WORKERS), "-m", "threads", *arguments], PACER_BIN=binary)


def engine(arguments: Sequence[str]) -> Tally:
    if not build("release"):
        return Tally(failed=["engine: the build failed"])
    return pytest("engine", ["-s", *arguments], PACER_BIN=os.path.abspath("build/pacer"))


def recorded(arguments: Sequence[str]) -> Tally:
    os.environ["RECORDINGS"] = "all"
    return e2e([*map(str, sorted(Path("tests/e2e/api").glob("test_recorded*.py"))), *arguments])


def agents(arguments: Sequence[str]) -> Tally:
    if not build("sanitize", "pacer"):
        return Tally(failed=["agents: the build failed"])
    return pytest("agents", arguments, PACER_BIN=os.path.abspath("build/sanitize/pacer"))


def similar(arguments: Sequence[str]) -> Tally:
    if not build("sanitize", "pacer"):
        return Tally(failed=["similar: the build failed"])
    return pytest("similar", ["-s", *arguments], PACER_BIN=os.path.abspath("build/sanitize/pacer"))


def chart(arguments: Sequence[str]) -> Tally:
    if not build("sanitize", "pacer"):
        return Tally(failed=["chart: the build failed"])
    return run_chart(arguments)


def run_chart(arguments: Sequence[str]) -> Tally:
    if not shutil.which("helm") and not Path(".cache/helm/bin/helm").exists():
        return Tally(skipped=["chart (needs helm, or micromamba to fetch it)"])
    return pytest("chart", arguments, PACER_BIN=os.path.abspath("build/sanitize/pacer"))


def fuzz(arguments: Sequence[str]) -> Tally:
    if not build(*BUILDS["fuzz"]):
        return Tally(failed=["fuzz: the build failed"])
    return pytest("fuzz", ["-n", str(CORES), "-rP", *arguments])


def install(arguments: Sequence[str]) -> Tally:
    if not build(*BUILDS["install"]):
        return Tally(failed=["install: the build failed"])
    return pytest("install", arguments)


def coverage(arguments: Sequence[str]) -> Tally:
    folder = Path("build/coverage")
    for counts in folder.rglob("*.gcda"):
        counts.unlink()
    tally = unit([], "coverage")
    tally.add(e2e(arguments, "coverage"))
    announce("coverage")
    tally.add(from_status("coverage", not line_coverage.report(folder)))
    return tally


def behind(niceness: int) -> ThreadPoolExecutor:
    """A thread that runs at a lower priority, as does what it starts."""
    return ThreadPoolExecutor(
        1, initializer=lambda: os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), niceness)
    )


def everything(_: Sequence[str]) -> Tally:
    """Tests often wait, so the builds run behind them, and the linters behind those."""
    if not build("sanitize", "pacer", "pacer_faults"):
        return Tally(failed=["the build failed"])
    with behind(12) as builder, behind(19) as linter:
        builds = {
            part: builder.submit(capture, ["scripts/build", *BUILDS[part]]) for part in BUILDS
        }
        linters = linter.submit(run_linters)
        # Or each worker would compile the SDKs' modules for itself.
        capture([PYTHON, "-m", "pytest", "--collect-only"])
        tally = run_e2e([], "sanitize")
        tally.add(pytest("tooling", []))
        tally.add(run_chart([]))
        for part, built in builds.items():
            built.result()  # after a failure the part builds again, and reports it
            tally.add(PARTS[part]([]))
        tally.add(linters.result())
    return tally


PARTS: dict[str, Callable[[Sequence[str]], Tally]] = {
    "all": everything,
    "lint": lint,
    "unit": unit,
    "e2e": e2e,
    "threads": threads,
    "fuzz": fuzz,
    "install": install,
    "chart": chart,
    "coverage": coverage,
    "recorded": recorded,
    "agents": agents,
    "engine": engine,
    "similar": similar,
}


def main(part: str, *arguments: str) -> int:
    if arguments and part in ("all", "lint"):
        print(f"error: {part} takes no arguments", file=sys.stderr)
        return 2
    tally = PARTS[part](arguments)
    announce("result")
    for name in tally.skipped:
        print(f"SKIPPED {name}")
    for name in tally.failed:
        print(f"FAILED {name}")
    print(Tally(tally.passed, tally.failed))  # the skipped are named above
    return 1 if tally.failed or not tally.passed else 0


if __name__ == "__main__":
    os.environ.setdefault("UBSAN_OPTIONS", "print_stacktrace=1")
    sys.exit(main(*sys.argv[1:]))
