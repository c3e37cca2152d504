"""`pacer tokens` against tiktoken and Hugging Face's tokenizers."""

import json
import socket
import subprocess

import huggingface_hub
import pytest
from harness import corpus
from harness.gateway import PACER, run_pacer
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

SAMPLES = corpus.samples()
LLAMA_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_PATTERN = LLAMA_PATTERN.replace("{1,3}", "")


def assert_same_counts(folder, tokenizer, encode):
    files = [folder / f"{number}.txt" for number in range(len(SAMPLES))]
    for file, sample in zip(files, SAMPLES, strict=True):
        file.write_bytes(sample.encode())
    counts = []
    for start in range(0, len(files), 50):
        done = run_pacer("tokens", "--tokenizer", tokenizer, *files[start : start + 50])
        assert done.returncode == 0, done.stderr
        counts += map(int, done.stdout.split())
    assert counts == [len(encode(sample)) for sample in SAMPLES]


def assert_same_as_tokenizers(folder, file):
    theirs = Tokenizer.from_file(str(file))
    assert_same_counts(folder, file, lambda text: theirs.encode(text, add_special_tokens=False).ids)


@pytest.mark.parametrize("name", ["o200k_base", "cl100k_base"])
def test_built_in_tokenizers(tmp_path, name):
    assert_same_counts(tmp_path, name, corpus.reference(name).encode_ordinary)


@pytest.mark.parametrize(("family", "size"), [("r50k_base", 50000), ("cl100k_base", 90000)])
def test_a_tiktoken_file_is_split_as_its_size_suggests(tmp_path, family, size):
    lines = (corpus.RANKS / "cl100k_base.tiktoken").read_bytes().splitlines()
    file = tmp_path / "own.tiktoken"
    file.write_bytes(b"\r\n".join(lines[:size]))
    assert_same_counts(tmp_path, file, corpus.reference(family, file).encode_ordinary)


def byte_level(prefix=False, regex=True):
    return pre_tokenizers.ByteLevel(add_prefix_space=prefix, use_regex=regex)


def split(pattern, behavior="isolated", invert=False):
    return [pre_tokenizers.Split(Regex(pattern), behavior, invert), byte_level(regex=False)]


STYLES = {
    "gpt2": lambda: [byte_level()],
    "prefix": lambda: [pre_tokenizers.Digits(), byte_level(prefix=True)],
    "smollm": lambda: [pre_tokenizers.Digits(individual_digits=True), byte_level()],
    "llama": lambda: split(LLAMA_PATTERN),
    "qwen": lambda: split(QWEN_PATTERN),
    "inverted": lambda: split(r" ?\p{L}+|\p{N}", "removed", invert=True),
}


def train(style):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(STYLES[style]())
    if style == "qwen":
        tokenizer.normalizer = normalizers.NFC()
    trainer = trainers.BpeTrainer(
        vocab_size=1500, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator([sample[:1000] for sample in SAMPLES[::2]], trainer)
    tokenizer.add_special_tokens(["<|im_start|>", AddedToken("<mask>", lstrip=True, rstrip=True)])
    tokenizer.add_tokens(["<think>", "<think>ing"])
    described = json.loads(tokenizer.to_str())
    if style == "llama":  # with tokens that no merge leads to
        described["model"] |= {"ignore_merges": True, "merges": described["model"]["merges"][:600]}
    return described


@pytest.mark.parametrize("style", STYLES)
def test_a_trained_tokenizer_json(tmp_path, style):
    file = tmp_path / "tokenizer.json"
    file.write_text(json.dumps(train(style)))
    assert_same_as_tokenizers(tmp_path, file)


@pytest.mark.parametrize("model", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_published_tokenizer_json(tmp_path, model):
    try:
        file = huggingface_hub.hf_hub_download(model, "tokenizer.json")
    except Exception as problem:
        pytest.skip(f"{model} cannot be fetched: {type(problem).__name__}")
    assert_same_as_tokenizers(tmp_path, file)


def small_json(model=None, **members):
    bpe = {"type": "BPE", "vocab": {"a": 0, "aa": 1}, "merges": ["a a"]} | (model or {})
    return json.dumps({"model": bpe, "pre_tokenizer": {"type": "ByteLevel"}} | members).encode()


def split_json(pattern, behavior="Isolated"):
    step = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior}
    return small_json(pre_tokenizer=step)


REFUSED = {
    "WordPiece": small_json({"type": "WordPiece"}),
    "Unigram": b'{"model": {"vocab": [["a", 0.0]]}}',
    "byte_fallback": small_json({"byte_fallback": True}),
    "dropout": small_json({"dropout": 0.1}),
    "end_of_word_suffix": small_json({"end_of_word_suffix": "</w>"}),
    "unk_token": small_json({"unk_token": "a"}),
    "merge 2": small_json({"merges": ["a a", "a b"]}),
    "valid id": small_json({"vocab": {"a": -1}}),
    "Metaspace": small_json(pre_tokenizer={"type": "Metaspace"}),
    "no ByteLevel": small_json(pre_tokenizer=None),
    "NFKC": small_json(normalizer={"type": "Sequence", "normalizers": [{"type": "NFKC"}]}),
    "single_word": small_json(added_tokens=[{"content": "x", "single_word": True}]),
    "MergedWithNext": split_json("a", "MergedWithNext"),
    "parenthesis": split_json("(a"),
    "nests": split_json("[a[bc]]"),
    "not valid JSON": small_json()[:-1],
    "SentencePiece": b"\n\x0e\n\x05<unk>\x15\x00\x00\x80\xbf",
    "line 2": b"YQ== 0\nYg==\n",
    "byte 0x00": b"",
}


@pytest.mark.parametrize("reason", REFUSED)
def test_other_kinds_are_refused_by_name_at_load(tmp_path, reason):
    (tmp_path / "words").write_bytes(REFUSED[reason])
    config = tmp_path / "config.yaml"
    config.write_text(
        "upstreams: {u: {url: 'http://127.0.0.1:1'}}\nmodels: {m: {tokenizer: words}}\n"
    )
    done = run_pacer("check", "-c", config)
    assert done.returncode == 2
    assert "models.m.tokenizer" in done.stderr
    assert reason in done.stderr.partition("/words: ")[2]


def test_a_misspelled_name_and_bad_text_are_explained(tmp_path):
    file = tmp_path / "latin1.txt"
    file.write_bytes(b"caf\xe9")
    done = run_pacer("tokens", "--tokenizer", "o200k", file)
    assert done.returncode == 2 and "o200k_base" in done.stderr
    done = run_pacer("tokens", file)
    assert done.returncode == 1 and "not UTF-8" in done.stderr


def test_a_standard_input_that_cannot_be_opened_by_name():
    """Such as the socket that Node gives a child, or another user's pipe under sudo."""
    ours, its = socket.socketpair()
    with ours, its:
        ours.sendall(b"hello world")
        ours.shutdown(socket.SHUT_WR)
        command = [PACER, "tokens", "--tokenizer", "o200k_base"]
        assert int(subprocess.check_output(command, stdin=its)) == 2


def test_a_megabyte_of_one_letter(tmp_path):
    """In quadratic time this would take hours. The piece is cut in two as well."""
    file = tmp_path / "run.txt"
    file.write_text("a" * (2**21 + 2**10))
    tokenizer = tmp_path / "tokenizer.json"
    tokenizer.write_bytes(small_json())
    assert int(run_pacer("tokens", "--tokenizer", tokenizer, file).stdout) == 2**20 + 2**9
