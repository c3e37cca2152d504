import subprocess
import sys

import floors
import pytest

HEADERS = ["lib/base/span.h", "lib/json/scan.h", "lib/db/sqlite.h", "app/cli/flags.h"]


def check(src, name, line):
    for path, text in {**dict.fromkeys(HEADERS, ""), name: f"/* a */\n{line}\n"}.items():
        (src / path).parent.mkdir(exist_ok=True, parents=True)
        (src / path).write_text(text)
    return subprocess.run([sys.executable, floors.__file__, src], capture_output=True, text=True)


@pytest.mark.parametrize(
    "header", ['"lib/base/span.h"', '"lib/json/scan.h"', '"scan.h"', "<net/if.h>"]
)
def test_earlier_own_and_system_headers_pass(tmp_path, header):
    assert check(tmp_path, "lib/json/a.c", f"#include {header}").returncode == 0


@pytest.mark.parametrize(
    ("line", "folder"),
    [
        ('#include "app/cli/flags.h"', "app/cli"),
        ('#include "lib/db/sqlite.h"', "lib/db"),
        ('#include "../../app/cli/flags.h"', "app/cli"),
        (" #  include <app/cli/flags.h>", "app/cli"),
    ],
)
def test_a_later_folder_fails(tmp_path, line, folder):
    done = check(tmp_path, "lib/json/a.h", line)
    assert done.returncode == 1
    assert f"lib/json/a.h:2: lib/json includes {folder}" in done.stderr


@pytest.mark.parametrize(
    ("name", "line", "fault"),
    [
        ("core/api/a.c", "fd = socket(family, type, 0);", "core opens a socket"),
        ("core/policy/routing/a.c", "pthread_mutex_lock(&m);", "core/policy takes a lock"),
        ("core/policy/routing/a.c", "now = clock_now();", "core/policy reads a clock"),
    ],
)
def test_only_core_is_kept_pure(tmp_path, name, line, fault):
    assert check(tmp_path, "call/a.c", line).returncode == 0
    assert f"{name}:2: {fault}" in check(tmp_path, name, line).stderr


@pytest.mark.parametrize(
    ("name", "line", "fault"),
    [
        ("call/b.c", "OWN(call, cache)->result = 1;", "a.c is the writer of the call's `cache`"),
        ("call/b.c", "void f(struct call *call);", "take the call as const"),
        ("call/b.c", "struct trace trace;", "only settle.c may use the trace"),
        ("call/stages/run.c", '#include "call/stages/cache.h"', "includes the stage cache"),
    ],
)
def test_the_parts_and_stages_of_a_call_are_kept_apart(tmp_path, name, line, fault):
    assert check(tmp_path, "call/a.c", "*OWN(call, cache) = *OWN(call, cache);").returncode == 0
    assert check(tmp_path, "call/stages/run_x.c", '#include "call/stages/run.h"').returncode == 0
    assert f"{name}: {fault}" in check(tmp_path, name, line).stderr


def test_an_unlisted_folder_fails(tmp_path):
    done = check(tmp_path, "lib/attic/a.c", "")
    assert done.returncode == 1
    assert "lib/attic/a.c: its folder is not listed" in done.stderr


def test_an_empty_tree_fails(tmp_path):
    assert list(floors.faults(tmp_path)) == [f"{tmp_path}: no C files"]
