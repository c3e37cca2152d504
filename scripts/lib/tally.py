"""Turns what test programs report into counts. A run that proves nothing counts as a failure."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree


@dataclass
class Tally:
    passed: int = 0
    failed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        self.passed += other.passed
        self.failed += other.failed
        self.skipped += other.skipped

    def __str__(self) -> str:
        counts = f"{self.passed} passed, {len(self.failed)} failed"
        return f"{counts}, {len(self.skipped)} skipped" if self.skipped else counts


def from_status(name: str, status: int) -> Tally:
    return Tally(passed=1) if status == 0 else Tally(failed=[name])


def from_tap(name: str, output: str, status: int) -> Tally:
    """The cases of one cmocka program. A leak shows only in its exit status."""
    tally = Tally()
    cases = re.findall(r"^(ok|not ok) \d+ (-|# SKIP) (.*)$", output, re.MULTILINE)
    for verdict, mark, case in cases:
        if mark == "# SKIP":
            tally.skipped.append(f"{name}: {case}")
        else:
            tally.add(from_status(f"{name}: {case}", verdict != "ok"))
    planned = sum(int(count) for count in re.findall(r"^1\.\.(\d+)$", output, re.MULTILINE))
    if len(cases) < planned:
        tally.failed.append(f"{name}: stopped after {len(cases)} of {planned} cases")
    elif status != 0 and not tally.failed:
        tally.failed.append(f"{name}: exit status {status}")
    elif not cases:
        tally.failed.append(f"{name}: no cases")
    return tally


def from_junit(name: str, report: Path, status: int) -> Tally:
    """The cases of one pytest run."""
    try:
        cases = list(ElementTree.parse(report).iter("testcase"))
    except (OSError, ElementTree.ParseError):
        return Tally(failed=[f"{name}: pytest left no report (exit status {status})"])
    tally = Tally()
    for case in cases:
        label = f"{case.get('classname')}::{case.get('name')}"
        if case.find("failure") is not None or case.find("error") is not None:
            tally.failed.append(label)
        elif (skip := case.find("skipped")) is not None:
            tally.skipped.append(f"{label} ({skip.get('message')})")
        else:
            tally.passed += 1
    if not tally.failed and not tally.passed:
        tally.failed.append(f"{name}: no case ran")
    elif not tally.failed and status != 0:
        tally.failed.append(f"{name}: exit status {status}")
    return tally
