"""Runs pacer_faults (tests/faults), and tells it what goes wrong."""

import contextlib
import ctypes
import mmap
import os
import subprocess
from pathlib import Path

import pytest

from .gateway import PACER, Gateway

PROGRAM = str(Path(PACER).parent / "tests/faults/pacer_faults")
# How many allocations with the same call stack fail in turn. More make a sweep longer.
REPEATS = int(os.environ.get("PACER_FAULT_REPEATS", 1))
FRAMES, SITES = 12, 1 << 14
KNOBS = """round struck lasting depth repeats io_bytes io_cuts disk_full wall_shift_s
    uptime_shift_s haste"""

needs_program = pytest.mark.skipif(not Path(PROGRAM).exists(), reason=f"{PROGRAM} is not built")


class Steering(ctypes.Structure):
    """As in tests/faults/steering.h."""

    _fields_ = [
        *((name, ctypes.c_int64) for name in KNOBS.split()),
        ("frames", ctypes.c_int64 * FRAMES),
        ("sites", ctypes.c_int64 * (4 * SITES)),
    ]

    @classmethod
    def create(cls, folder):
        path = folder / "steering"
        path.write_bytes(bytes(ctypes.sizeof(cls)))
        with path.open("r+b") as file:
            steering = cls.from_buffer(mmap.mmap(file.fileno(), 0))
        steering.env, steering.rounds = {"PACER_STEERING": str(path)}, 0
        return steering

    def where(self):
        """The call stack of the allocation that failed last."""
        command = ["addr2line", "-fps", "-e", PROGRAM, *(hex(at) for at in self.frames if at)]
        lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
        return " < ".join(line.split()[2] for line in lines)

    @contextlib.contextmanager
    def failing(self):
        """Inside, the next allocation in turn fails."""
        self.rounds += 1
        self.round = self.rounds
        try:
            yield
        finally:
            self.round = 0

    @property
    def has_struck(self):
        return self.struck == self.rounds

    def sweep(self, act, lasting=False, depth=4, calm=1):
        """Calls `act`, which uses `failing` once, until every allocation in there has failed.
        If `lasting`, all that follow it fail too. It ends after `calm` rounds in a row without one,
        as another thread may miss a round. Gives the number of rounds with a failure."""
        ctypes.memset(self.sites, 0, ctypes.sizeof(self.sites))
        self.lasting, self.repeats = lasting, REPEATS
        self.depth = depth if REPEATS == 1 else FRAMES
        struck, unstruck, findings = 0, 0, []
        while len(findings) < 20 and unstruck < calm:
            try:
                act()
            except Exception as error:
                findings.append(f"{error!r}\nafter a failure at {self.where()}")
            struck += self.has_struck
            unstruck = 0 if self.has_struck else unstruck + 1
        assert not findings, "\n".join(findings)
        return struck


class SteeredGateway(Gateway):
    def __init__(self, folder, config, *arguments):
        self.steering = Steering.create(folder)
        super().__init__(folder, config, *arguments, env=self.steering.env)

    def _start(self):
        self._command[0] = PROGRAM
        super()._start()


@pytest.fixture
def start_steered(cleanup, tmp_path_factory):
    """As start_gateway."""

    def start(config, *arguments):
        gateway = SteeredGateway(tmp_path_factory.mktemp("gateway"), config, *arguments)
        cleanup.callback(gateway.finish_and_remove)
        return gateway.wait_until_listening()

    return start
