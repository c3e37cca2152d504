"""Stops a process in its tracks."""

import contextlib
import signal
from pathlib import Path

from .wire import wait_for


def _thread_states(pid):
    for stat in Path(f"/proc/{pid}/task").glob("*/stat"):
        with contextlib.suppress(OSError):  # the thread has ended
            yield stat.read_text().rpartition(")")[2].split()[0]


def freeze(process):
    """Until SIGCONT. One thread takes the signal, and the others run on until it is scheduled."""
    process.send_signal(signal.SIGSTOP)
    wait_for(lambda: set(_thread_states(process.pid)) == {"T"}, "every thread to stop")
