"""The files that `pacer bench` reads, as people save them."""

import json

import pytest
from harness.bench import bench, prompt_of, refusal
from harness.gateway import ROOT

TRACES = ROOT.parent / "shared/data/traces"
AZURE = """TIMESTAMP,ContextTokens,GeneratedTokens
2026-02-28 23:59:59.9500000,30,3
2026-03-01 00:00:00.0000000,10,1
2026-03-01 00:00:00.0125000,20,2
"""
HEADER, *ROWS = AZURE.splitlines()
SENT = [(0, 30, 3), (50, 10, 1), (62.5, 20, 2)]


def lines(*parts):
    return "\n".join(parts) + "\n"


def json_lines(*rows):
    return lines(*map(json.dumps, rows))


def mooncake(time, given, made, **more):
    return {"timestamp": time, "input_length": given, "output_length": made} | more


@pytest.fixture
def file_of(tmp_path):
    def write(content):
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "file"

    return write


@pytest.fixture
def replay(upstream, tmp_path):
    """When each call of a trace was due, with its input and output lengths."""

    def run(file, *flags):
        flags = ("--model", "m", "--concurrency", 1, "--trace", file, *flags)
        records = bench(upstream.url, tmp_path, *flags)["records"]
        return [
            (record["start_ms"], len(prompt_of(request).split()), request.json["max_tokens"])
            for record, request in zip(records, upstream.requests, strict=True)
        ]

    return run


SAME_TRACE = {
    "plain": AZURE,
    "bom, crlf, no last newline": "\ufeff" + AZURE.strip().replace("\n", "\r\n"),
    "fenced": lines("```csv", HEADER, *ROWS, "```"),
    "cr": AZURE.replace("\n", "\r"),
    "utf-16 tabs": AZURE.replace(",", "\t").encode("utf-16"),
    "semicolons": "sep=;\n" + AZURE.replace(",", ";").replace(".", ","),
    "other case": lines(" timestamp , Context Tokens,generated_tokens", *ROWS),
    "titles, blanks": lines('"Q1" trace, by timestamp', ",,", HEADER, "", ROWS[0], ",,", *ROWS[1:]),
    "quotes": lines(*('"' + line.replace(",", '","') + '"' for line in [HEADER, *ROWS])),
    "more columns": lines(f",{HEADER},note", *(f'1,{row},"a,\nb"' for row in ROWS)),
    "newest first": lines(HEADER, *reversed(ROWS)),
    "zones": lines(HEADER, "2026-03-01T08:59:59.95+09:00,30.0,3", *ROWS[1:]),
    "burstgpt": lines(
        "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type",
        *("5,A,30,3,33,API log", "5.01,A,7,0,7,API log"),
        *("5.05,A,10,1,11,API log", "5.0625,A,20,2,22,API log"),
    ),
}


@pytest.mark.parametrize("form", SAME_TRACE)
def test_a_trace_reads_the_same_however_it_was_saved(replay, file_of, form):
    assert replay(file_of(SAME_TRACE[form])) == SENT


@pytest.mark.parametrize(
    ("flags", "sent"),
    [
        (["--trace-from", "40ms", "--trace-to", "60ms"], [(10, 10, 1)]),
        (["--trace-speed", 2, "--duration", "30ms"], [(0, 30, 3), (25, 10, 1)]),
        (["--num-prompts", 1, "--osl", 99], [(0, 30, 99)]),
    ],
)
def test_a_window_of_a_trace(replay, file_of, flags, sent):
    assert replay(file_of(lines(HEADER, *reversed(ROWS))), *flags) == sent


@pytest.mark.parametrize(
    ("flags", "starts"),
    [([], [0, 1.5, 3, 4.5]), (["--trace-literal"], [0, 0, 3, 3])],
)
def test_a_coarse_clock_is_spread(replay, file_of, flags, starts):
    file = file_of(json_lines(*(mooncake(i // 2 * 3000, 5, 5) for i in range(12))))
    assert [sent[0] for sent in replay(file, "--trace-speed", 1000, *flags)][:4] == starts


def test_equal_hash_ids_give_equal_text(replay, file_of, upstream):
    ids = ([1, 2], [1, 3], [4, 2])
    file = file_of(json_lines(*(mooncake(0, 15, 1, hash_ids=each) for each in ids)))
    assert replay(file, "--trace-block-tokens", 10) == [(0, 15, 1)] * 3
    a, b, c = (prompt_of(request).split() for request in upstream.requests)
    assert a[:10] == b[:10] != c[:10] and a[10:] != b[10:]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (AZURE.replace(",10,", ",1.000,"), ":3: the input length must be a whole number"),
        (AZURE.replace(",10,", ",1,000,"), ":3: the row has 4 cells and the header 3"),
        (AZURE.replace(",10,1", ",10,"), ":3: the output length is missing"),
        (AZURE.replace(",10,", ",-1,"), ":3: the input length must"),
        (AZURE.replace("2026-02-28", "28/02/2026"), ':2: the timestamp "28/02/2026'),
        (AZURE.replace("02-28", "02-30"), ":2: the timestamp"),
        (AZURE + '"5,1,1\n', ":5: a quote is never closed"),
        (lines("timestamp,input_tokens,output_tokens", "5,1,1"), ":2: the unit of the timestamps"),
        (json_lines(mooncake(0, 1, 1), mooncake(0.5, 1, 1)), ":2: the unit of the timestamps"),
        (json_lines(mooncake(0, 1, 1)) + '{"timestamp": 1,', ":2: expected one whole JSON object"),
        (json.dumps([mooncake(0, 1, 1)]), ":1: this is a JSON array"),
        (lines(f"{HEADER},input_length"), ":1: column 4 means the same"),
        (lines(*ROWS), ":1: expected one JSON object a line, or a CSV header"),
        ("", ":1: expected"),
        (lines(HEADER), "no call to send"),
        (b"PK\x03\x04", "workbook"),
        (AZURE.encode("utf-16-le"), ":1: this is not text"),
    ],
)
def test_what_is_unclear_in_a_trace_is_named(upstream, file_of, content, message):
    assert message in refusal(upstream, "--model", "m", "--trace", file_of(content))


@pytest.mark.parametrize(
    "content",
    [
        'Prompt,Expect\r\n"a, ""b""\r\n한글",one\r\nc; d,four\r\n',
        'prompt;expect_regex\n"a, ""b""\n한글";o.e\n"c; d";f.ur\n'.encode("utf-16"),
        json_lines({"text": 'a, "b"\n한글', "expect": ["one"]}, {"prompt": "c; d", "expect": 4}),
    ],
)
def test_prompts_keep_their_text(upstream, tmp_path, file_of, content):
    result = bench(upstream.url, tmp_path, "--model", "m", "--prompts", file_of(content))
    assert list(map(prompt_of, upstream.requests)) == ['a, "b"\n한글', "c; d"]
    assert result["accuracy"] == 0.5


def test_one_column_of_prompts_needs_no_quotes(upstream, tmp_path, file_of):
    file = file_of("prompt\nWell, why; not?\n")
    result = bench(upstream.url, tmp_path, "--model", "m", "--prompts", file, "--num-prompts", 2)
    assert list(map(prompt_of, upstream.requests)) == ["Well, why; not?"] * 2
    assert any("repeated a prompt" in warning for warning in result["warnings"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("prompt\ncanary\n한글\n".encode("cp949"), ":3: the text is not UTF-8"),
        ("prompt,expect_regex\ncanary,canary(\n", ":2: expect: regex:"),
        (
            "prompt,max_tokens\ncanary,5\nTotal,7\ncanary,1\nTotal:,13\n,\n",
            ":5: this is a row of totals",
        ),
        (json_lines({"question": "canary"}), ":1: the prompt is missing"),
        (json_lines({"messages": "canary"}), ":1: messages must be"),
        (json_lines({"prompt": "canary", "expect": {"is": "canary"}}), ":1: expect takes"),
    ],
)
def test_a_bad_prompt_is_named_but_not_quoted(upstream, file_of, content, message):
    assert message in refusal(upstream, "--model", "m", "--prompts", file_of(content))


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("AzureLLMInferenceTrace_conv.csv", (0, 374, 44)),
        ("AzureLLMInferenceTrace_code.csv", (0, 4808, 10)),
        ("mooncake_conversation_first30min.jsonl", (0, 6758, 500)),
    ],
)
def test_the_public_traces_replay(replay, name, first):
    if not (TRACES / name).exists():
        pytest.skip(f"{TRACES / name} is not there")
    sent = replay(TRACES / name, "--num-prompts", 60, "--trace-speed", 1000)
    assert len(sent) == 60 and sent[0] == first
