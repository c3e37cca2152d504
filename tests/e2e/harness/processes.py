"""Freezes a process, and finds its children."""

import contextlib
import signal
from pathlib import Path

from .wire import wait_for


def _tasks(folder):
    """The id, state and parent of each process or thread in a folder of /proc."""
    for stat in Path(folder).glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # it has ended
            state, parent, *_ = stat.read_text().rpartition(")")[2].split()
            yield int(stat.parent.name), state, int(parent)


def children_of(process):
    return [pid for pid, _, parent in _tasks("/proc") if parent == process.pid]


def freeze(process):
    """Until SIGCONT. One thread takes the signal, and the others run on until it is scheduled."""
    process.send_signal(signal.SIGSTOP)
    threads = f"/proc/{process.pid}/task"
    wait_for(lambda: {state for _, state, _ in _tasks(threads)} == {"T"}, "every thread to stop")
