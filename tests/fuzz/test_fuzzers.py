"""Runs each fuzzer from its seeds: a fixed number of inputs, or for FUZZ_SECONDS."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from seeds import FUZZERS, ROOT, words

BUILD = ROOT / "build/fuzz"
FINDINGS = Path(__file__).with_name("findings")
QUICK = ["-seed=1", "-runs=8000"]


def test_every_fuzzer_has_seeds():
    sources = Path(__file__).parent.glob("*_fuzz.c")
    assert {source.stem.removesuffix("_fuzz") for source in sources} == set(FUZZERS)


@pytest.mark.parametrize("name", FUZZERS)
def test_fuzzer(name, tmp_path):
    seconds = os.environ.get("FUZZ_SECONDS")
    make_seeds, sources = FUZZERS[name]
    corpus = (BUILD if seconds else tmp_path) / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    past_findings = [file.read_bytes() for file in sorted(FINDINGS.glob(f"{name}-*"))]
    for number, seed in enumerate([*make_seeds(), *past_findings]):
        (corpus / f"seed-{number}").write_bytes(seed)
    dictionary = tmp_path / "words"
    dictionary.write_text(words(*sources))
    done = subprocess.run(
        [
            BUILD / f"tests/fuzz/{name}_fuzz",
            *([f"-max_total_time={seconds}"] if seconds else QUICK),
            *["-max_len=8192", "-timeout=30", f"-dict={dictionary}"],
            f"-artifact_prefix={BUILD}/{name}-",
            corpus,
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert done.returncode == 0, done.stderr[-4000:]
    print(name, re.search(r"Done \d+ runs.*", done.stderr)[0])
