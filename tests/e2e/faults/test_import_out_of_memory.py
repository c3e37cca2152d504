"""Allocations of an import fail in turn. The output is then whole, or there is none."""

import subprocess

from harness.gateway import ROOT, SANITIZER_OUTPUT, run_pacer
from harness.steering import PROGRAM, Steering, needs_program
from harness.wire import PATIENCE

pytestmark = needs_program


def test_an_import(tmp_path):
    arguments = ["import", "litellm", ROOT / "tests/e2e/cli/litellm.yaml"]
    steering, right = Steering.create(tmp_path), run_pacer(*arguments).stdout

    def act():
        with steering.failing():
            done = subprocess.run(
                [PROGRAM, *arguments],
                env=steering.env,
                capture_output=True,
                text=True,
                timeout=PATIENCE,
            )
        assert not SANITIZER_OUTPUT.search(done.stderr), done.stderr
        assert done.stdout == right if done.returncode == 0 else "memory" in done.stderr, (
            done.stderr
        )

    assert steering.sweep(act, depth=2) > 2
