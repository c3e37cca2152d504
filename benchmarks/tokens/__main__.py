"""Times `pacer tokens` and tiktoken on the same texts, on one thread each, in CPU time.
Exits 1 if their counts differ, pacer is slower, or a run of one letter is far from linear."""

import argparse
import base64
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from unittest import mock

import tiktoken
from tiktoken_ext import openai_public  # type: ignore[import-untyped]

from benchmarks.common.process import PACER, ROOT

MEGABYTE = 1_000_000
ROUNDS = 5  # the best counts, since other work on the machine only adds time
REPEATS = 3  # in one process, so that loading the ranks is a small part of its time
GROWTH_MAX = 8  # for four times the length; quadratic time would give 16
SCRIPTS = {"Korean": " ?[가-힣]+", "Chinese": "[一-鿿]+|[,。]"}


def read_ranks(name: str) -> dict[bytes, int]:
    lines = (ROOT / f".cache/ranks/{name}.tiktoken").read_bytes().splitlines()
    return {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, lines)}


def reference(name: str) -> tiktoken.Encoding:
    with mock.patch.object(openai_public, "load_tiktoken_bpe", return_value=read_ranks(name)):
        return tiktoken.Encoding(**getattr(openai_public, name)())


def a_megabyte_of(text: str) -> str:
    data = text.encode()
    return (data * (MEGABYTE // len(data) + 1))[:MEGABYTE].decode(errors="ignore")


def texts() -> dict[str, str]:
    chance = random.Random(1)
    made = {
        "English": "".join(file.read_text() for file in sorted(ROOT.glob("docs/**/*.md"))),
        "code": "".join(file.read_text() for file in sorted(ROOT.glob("src/**/*.c"))),
    }
    tokens = [token.decode(errors="replace") for token in read_ranks("o200k_base")]
    for name, pattern in SCRIPTS.items():
        words = [token for token in tokens if re.fullmatch(pattern, token)]
        made[name] = "。".join("".join(chance.choices(words, k=12)) for _ in range(20_000))
    faces = [chr(code) for code in range(0x1F600, 0x1F650)] + [" "] * 30
    made["emoji"] = "".join(chance.choices(faces, k=400_000))
    made["one letter"] = "a"
    return {name: a_megabyte_of(text) for name, text in made.items()}


def run_pacer(name: str, text: str) -> tuple[int, float]:
    """The count, and the seconds for one pass with a share of the start."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(text.encode())
        file.flush()
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        counts = subprocess.check_output(
            [PACER, "tokens", "--tokenizer", name, *[file.name] * REPEATS]
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return int(counts.split()[0]), seconds / REPEATS


def pacer_seconds(name: str, text: str) -> float:
    return min(run_pacer(name, text)[1] for _ in range(ROUNDS))


def tiktoken_seconds(encoding: tiktoken.Encoding, text: str) -> float:
    samples = []
    for _ in range(ROUNDS):
        started = time.process_time()
        encoding.encode_ordinary(text)
        samples.append(time.process_time() - started)
    return min(samples)


def compare(name: str, all_texts: dict[str, str]) -> bool:
    encoding, start, met = reference(name), pacer_seconds(name, "a"), True
    print(f"{name}: starting and loading take {start * REPEATS * 1000:.0f} ms")
    for label, text in all_texts.items():
        same = run_pacer(name, text)[0] == len(encoding.encode_ordinary(text))
        ours, theirs = pacer_seconds(name, text) - start, tiktoken_seconds(encoding, text)
        verdict = "  COUNTS DIFFER" if not same else "  SLOWER" if ours > theirs else ""
        print(
            f"  {label:<11} pacer {1 / ours:5.1f} MB/s   tiktoken {1 / theirs:5.1f} MB/s"
            f"   ratio {theirs / ours:4.1f}{verdict}"
        )
        met &= not verdict
    quarter, whole = (pacer_seconds(name, "a" * n) - start for n in (MEGABYTE // 4, MEGABYTE))
    print(f"  four times as long a run takes {whole / quarter:.1f} times as long")
    return met and whole / quarter <= GROWTH_MAX


def main() -> int:
    argparse.ArgumentParser(prog="benchmarks/run tokens", description=__doc__).parse_args()
    all_texts = texts()
    verdicts = [compare(name, all_texts) for name in ("o200k_base", "cl100k_base")]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
