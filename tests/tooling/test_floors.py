import subprocess
import sys

import floors
import pytest

HEADERS = ["base/span.h", "net/url.h", "json/scan.h", "cli/flags.h"]


def check(src, name, line):
    for path, text in {**dict.fromkeys(HEADERS, ""), name: f"/* a */\n{line}\n"}.items():
        (src / path).parent.mkdir(exist_ok=True)
        (src / path).write_text(text)
    return subprocess.run([sys.executable, floors.__file__, src], capture_output=True, text=True)


@pytest.mark.parametrize("header", ['"base/span.h"', '"net/url.h"', '"url.h"', "<net/if.h>"])
def test_lower_own_and_system_headers_pass(tmp_path, header):
    assert check(tmp_path, "net/a.c", f"#include {header}").returncode == 0


@pytest.mark.parametrize(
    ("line", "folder"),
    [
        ('#include "cli/flags.h"', "cli"),
        ('#include "json/scan.h"', "json"),
        ('#include "../cli/flags.h"', "cli"),
        (" #  include <cli/flags.h>", "cli"),
    ],
)
def test_the_same_or_a_higher_floor_fails(tmp_path, line, folder):
    done = check(tmp_path, "net/a.h", line)
    assert done.returncode == 1
    assert f"net/a.h:2: net includes {folder}" in done.stderr


def test_a_folder_without_a_floor_fails(tmp_path):
    done = check(tmp_path, "attic/a.c", "")
    assert done.returncode == 1
    assert "attic has no floor" in done.stderr


def test_an_empty_tree_fails(tmp_path):
    assert list(floors.faults(tmp_path)) == [f"{tmp_path}: no C files"]
