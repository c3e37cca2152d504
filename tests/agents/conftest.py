"""These tests run other people's agents, so they first move to a network that has only loopback."""

import ctypes
import fcntl
import os
import socket
import struct
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "models")

CLONE_NEWUSER, CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x10000000, 0x40000000, 0x8914, 1


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # it has inherited the network
        return
    user, group = os.getuid(), os.getgid()
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET | (CLONE_NEWUSER if user else 0)):
        pytest.exit(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}", 1)
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


@pytest.fixture(autouse=True)
def only_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
