"""`pacer bench` and `pacer compare`, against scripted upstreams and the gateway."""

import json
import os
import pty
import signal
import socket
import subprocess
import threading
import time
from html.parser import HTMLParser

import pytest
from harness import dialects
from harness.bench import bench, prompt_of, refusal
from harness.dialects import CALLER_KEY, ROUTES, answer, error_body, error_event, healthy
from harness.gateway import PACER, run_pacer
from harness.processes import freeze
from harness.upstream import hang, pause, reset, stream, until, whole
from harness.wire import PATIENCE

CHAT = answer("chat")
ONCE = ("--model", "m", "--num-prompts", 1)


def slow(seconds):
    return stream(*CHAT.opening, pause(seconds), *CHAT.content, *CHAT.closing)


@pytest.mark.parametrize("streams", [True, False])
@pytest.mark.parametrize("route", ROUTES)
def test_every_route_is_sent_measured_and_priced(upstream, tmp_path, monkeypatch, route, streams):
    monkeypatch.setenv("KEY", CALLER_KEY)
    result = bench(
        upstream.url,
        tmp_path,
        *("--model", "m", "--route", route, "--num-prompts", 3, "--warmup", 2),
        *("--api-key-env", "KEY", "--price", "input:1000,output:0"),
        *([] if streams else ["--no-stream"]),
    )
    assert (len(upstream.requests), result["offered"], result["completed"]) == (5, 3, 3)
    assert result["ttft_ms"]["n"] == (3 if streams and route != "embeddings" else 0)
    assert result["cost_usd"] == pytest.approx(3 * dialects.INPUT_TOKENS / 1000)
    request = upstream.requests[0]
    assert request.target == dialects.PATHS[route]
    assert CALLER_KEY in request.headers["x-api-key" if route == "messages" else "authorization"]


def test_the_result_names_its_conditions_but_no_secret(upstream, tmp_path):
    result = bench(
        f"{upstream.url}?key=canary",
        tmp_path,
        *(*ONCE, "--header", "x-token: canary", "--label", "gpu=h100", "--seed", 5),
        *("--extra-body", '{"temperature": 0, "user": "canary", "stream_options": null}'),
    )
    [request] = upstream.requests
    assert request.target.endswith("?key=canary") and request.headers["x-token"] == "canary"
    assert request.json["user"] == "canary" and "stream_options" not in request.json
    conditions = result["conditions"]
    assert (conditions["labels"], conditions["seed"]) == ({"gpu": "h100"}, 5)
    assert conditions["groups"]["default"]["extra_body"]["temperature"] == 0
    assert (result["format"], result["version"], result["cost_usd"]) == ("pacer-bench", 1, None)
    assert "ttft_ms" in result["definitions"]
    assert any("too small" in warning for warning in result["warnings"])


def test_events_are_no_reply_for_embeddings(upstream, tmp_path):
    upstream.play(healthy, stream(*CHAT.events))
    result = bench(
        upstream.url, tmp_path, "--model", "m", "--route", "embeddings", "--num-prompts", 2
    )
    assert [record["error_code"] for record in result["records"]] == [None, "broken_reply"]


def test_failures_and_refusals_are_misses(upstream, tmp_path):
    upstream.play(
        healthy,
        whole(error_body("chat", "rate_limit_exceeded"), 429),
        whole(b"<html>canary</html>", 502),
        stream(*CHAT.opening, *CHAT.content),
        stream(error_event("chat")),
        stream(*CHAT.opening, CHAT.content[0], pause(0.1), end=reset),
        stream(*CHAT.events, headers={"x-pacer-degraded": "fallback_reply"}),
        [hang],
    )
    result = bench(upstream.url, tmp_path, "--model", "m", "--num-prompts", 8, "--timeout", "2s")
    assert [record["error_code"] for record in result["records"]] == [
        *(None, "rate_limit_exceeded", "http_502", "broken_reply", "server_error"),
        *("connection_lost", None, "timeout"),
    ]
    assert (result["offered"], result["completed"], result["attainment"]) == (8, 2, 1 / 8)
    assert result["http_statuses"] == {"200": 5, "429": 1, "502": 1}
    assert result["goodput"] == pytest.approx(1 / result["duration_s"])
    assert result["records"][-1]["ttft_ms"] >= 2000


def test_an_open_loop_counts_the_wait_behind_its_cap(upstream, tmp_path):
    upstream.play(slow(0.3))
    result = bench(
        upstream.url,
        tmp_path,
        *("--model", "m", "--request-rate", 100, "--burstiness", "inf", "--num-prompts", 4),
        *("--concurrency", 1, "--goodput", "ttft:200", "tpot:5000"),
    )
    assert [record["start_ms"] for record in result["records"]] == [0, 10, 20, 30]
    assert result["records"][-1]["ttft_ms"] >= 4 * 300 - 30
    assert (result["attainment"], result["generator"]["peak_open"]) == (0, 1)
    assert result["conditions"]["groups"]["default"]["goodput"] == {"ttft": 200, "tpot": 5000}


def test_a_closed_loop_keeps_that_many_open(upstream, tmp_path):
    together = threading.Barrier(3)
    upstream.play([lambda request: together.wait(PATIENCE), *stream(*CHAT.events)])
    result = bench(upstream.url, tmp_path, "--model", "m", "--concurrency", 3, "--num-prompts", 9)
    assert (result["completed"], result["generator"]["peak_open"]) == (9, 3)


def test_prompts_share_only_the_prefix_asked_for(upstream, tmp_path):
    flags = ("--model", "m", "--num-prompts", 20, "--isl", 50, "--osl", 7)
    for extra in ([], [], ["--prefix-tokens", 30, "--lang", "ko", "--ignore-eos"]):
        bench(upstream.url, tmp_path, *flags, *extra)
    words = [prompt_of(request).split() for request in upstream.requests]
    assert {len(each) for each in words} == {50}
    assert len({each[0] for each in words[:20]}) == 20
    assert len({tuple(each[:4]) for each in words[:40]}) == 40
    assert len({tuple(each[:30]) for each in words[40:]}) == 1
    assert len({each[30] for each in words[40:]}) == 20
    assert all("가" <= word <= "힣" for word in words[-1])
    assert "ignore_eos" not in upstream.requests[0].json
    assert upstream.requests[-1].json.items() >= {"ignore_eos": True, "max_tokens": 7}.items()


@pytest.fixture
def start_bench(cleanup, upstream, tmp_path):
    def start(*flags, stderr=subprocess.DEVNULL):
        command = [PACER, "bench", "--url", upstream.url, "--model", "m", *map(str, flags)]
        command += ["--out", tmp_path / "result.json"]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=stderr)
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)
        return process

    return start


@pytest.mark.parametrize("sweep", [[], ["--sweep", "concurrency"]])
def test_ctrl_c_keeps_what_was_measured(start_bench, upstream, tmp_path, sweep):
    upstream.play(healthy, healthy, [hang])
    process = start_bench(*sweep)
    upstream.request(2)
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 0
    result = json.loads((tmp_path / "result.json").read_text())
    assert [record["status"] for record in result["records"]] == ["ok", "ok", "cancelled"]
    assert (result["interrupted"], result["offered"], result["attainment"]) == (True, 2, 1)


def test_it_says_when_it_fell_behind(start_bench, upstream, tmp_path):
    process = start_bench("--request-rate", 20, "--burstiness", "inf", "--num-prompts", 40)
    upstream.request(0)
    freeze(process)
    time.sleep(0.6)
    process.send_signal(signal.SIGCONT)
    assert process.wait(PATIENCE) == 0
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["generator"]["fell_behind"]
    assert any("fell behind" in warning for warning in result["warnings"])
    assert len(result["records"]) == 40
    assert all(record["ttft_ms"] >= record["lag_ms"] for record in result["records"])
    assert result["lag_ms"]["p99"] > 300


def test_a_terminal_gets_live_percentiles(start_bench, upstream):
    seen = threading.Event()
    upstream.play(healthy, [until(seen), *stream(*CHAT.events)])
    ours, theirs = pty.openpty()
    process = start_bench("--num-prompts", 2, stderr=theirs)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        shown = b""
        while b"TPOT" not in shown:
            shown += terminal.read(4096)
        seen.set()
        assert process.wait(PATIENCE) == 0
    assert b"[######      ] 1 done, 1 open" in shown


def test_it_gives_up_on_an_endpoint_that_is_not_there(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        result = bench(url, tmp_path, "--model", "m", "--duration", "1h", status=1)
    assert result["errors"] == {"unreachable": 10}
    assert any("connection refused" in warning for warning in result["warnings"])


def test_a_scenario_mixes_groups(upstream, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", CALLER_KEY)
    (tmp_path / "sizes.csv").write_text("input_tokens,output_tokens\n5,1\n9,2\n")
    (tmp_path / "mix.yaml").write_text(
        """
model: from-file
headers: {x-all: 1}
goodput: {ttft: 0}
labels: {engine: scripted}
groups:
  chat: {tenant: shop, workflow: help, request_rate: 50, num_prompts: 3}
  bulk:
    model: own
    headers: {authorization: Bearer ${KEY}}
    goodput: {total: 60000}
    start: 500ms
    request_rate: inf
    lengths: sizes.csv
    osl: 256
    stream: false
"""
    )
    result = bench(upstream.url, tmp_path, "--scenario", tmp_path / "mix.yaml", "--model", "flag")
    chat, bulk = result["groups"]["chat"], result["groups"]["bulk"]
    assert (chat["offered"], chat["attainment"], bulk["attainment"]) == (3, 0, 1)
    assert bulk["started_s"] == 0.5 < bulk["finished_s"]
    assert bulk["output_tokens_served"] == 2 * dialects.OUTPUT_TOKENS
    assert result["conditions"]["labels"] == {"engine": "scripted"}
    own = [request for request in upstream.requests if request.json["model"] == "own"]
    assert sorted(len(prompt_of(request).split()) for request in own) == [5, 9]
    assert own[0].json["max_tokens"] == 256 and "stream" not in own[0].json
    assert own[0].headers.items() >= {"x-all": "1", "authorization": f"Bearer {CALLER_KEY}"}.items()
    first = next(request for request in upstream.requests if request.json["model"] == "flag")
    assert first.headers.items() >= {"x-pacer-tenant": "shop", "x-pacer-workflow": "help"}.items()
    assert "authorization" not in first.headers


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "groups:\n  a:\n    request_rat: 5",
            ":3: request_rat: unknown key; did you mean request_",
        ),
        ("groups:\n  a:\n    duration: 60", ":3: duration: expected a duration with a unit"),
        ("groups:\n  a:\n    goodput: {ttft: 1s}", ":3: ttft: expected ttft"),
        ("groups:\n  a: {ramp_to: 5}", ":2: a: ramp_to needs"),
        ("groups:\n  a: {trace: gone.csv}", "gone.csv: No such file"),
        ("groups:\n  a:\n    headers: {x: ${NOT_SET_ANYWHERE}}", "NOT_SET_ANYWHERE"),
        ("groups: [a]", ":1: expected `groups`"),
        ("url: x\ngroups: {a: }", "give it with --url"),
    ],
)
def test_a_mistake_in_a_scenario_names_its_line(upstream, tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(text)
    assert message in refusal(upstream, "--model", "m", "--scenario", tmp_path / "s.yaml")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--header", "x: canary\r\ny: 1"], "control character"),
        (["--header", "content-length: 1"], "itself"),
        (["--header", "authorization:", "canary"], "belongs to no flag"),
        (["--api-key-env", CALLER_KEY], "environment variable"),
        (["--goodput", "speed:1"], "expected ttft"),
        (["--price", "input:1"], "both input and output"),
        (["--request-rate", "0"], "from 0.001"),
        (["--request-rate", "inf", "--duration", "1s"], "at once"),
        (["--trace-speed", "2"], "need a trace"),
        (["--since", "1h"], "--recorded"),
        (["--sweep", "rate"], "needs a budget"),
        (["--extra-body", "[canary]"], "JSON object"),
        (["--out", "no/such/folder/result.json"], "cannot write"),
    ],
)
def test_a_bad_flag_is_refused(upstream, flags, message):
    assert message in refusal(upstream, "--model", "m", *flags)


def test_there_is_no_default_endpoint():
    done = run_pacer("bench", "--model", "m")
    assert done.returncode == 2 and "--url" in done.stderr


@pytest.mark.parametrize("flags", [[], ["--no-stream"], ["--route", "messages"]])
def test_answers_are_graded(upstream, tmp_path, flags):
    rows = [
        {"prompt": 'a "canary"\n', "expect": "one canary-two", "system": "canary", "max_tokens": 9},
        {"messages": [{"role": "user", "content": "canary"}], "expect": {"regex": "three$"}},
        {"prompt": "canary", "expect": {"json": {"a": 1}}},
        {"prompt": "canary"},
    ]
    file = tmp_path / "prompts.jsonl"
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = ("--model", "m", "--prompts", file, "--price", "input:0,output:1000", *flags)
    result = bench(upstream.url, tmp_path, *flags)
    assert [record["correct"] for record in result["records"]] == [True, True, False, None]
    assert result["accuracy"] == pytest.approx(2 / 3)
    assert result["cost_per_correct"] == pytest.approx(3 * dialects.OUTPUT_TOKENS / 1000 / 2)
    first = upstream.requests[0]
    assert (prompt_of(first), first.json["max_tokens"]) == ('a "canary"\n', 9)
    assert (first.json.get("system") or first.json["messages"][0]["content"]) == "canary"


def test_recorded_shapes_are_replayed(start_gateway, start_upstream, upstream, tmp_path):
    gateway = start_gateway(
        {
            "upstreams": {"u": {"url": start_upstream().url}},
            "workflows": {"help": {"max_ttft_ms": 4000}, "search": {}},
        }
    )
    labels = {"x-pacer-workflow": "help", "x-pacer-tenant": "acme", "x-pacer-elapsed-ms": "5000"}
    gateway.call("chat", headers=labels, stream=True)
    time.sleep(0.3)
    gateway.call("embeddings", headers={"x-pacer-workflow": "search"})
    gateway.call("chat", body=b"not JSON")
    gateway.stop()
    where = ("--recorded", "-c", gateway.config_file, "--data-dir", gateway.data_dir)
    result = bench(upstream.url, tmp_path, *where)
    first, second = result["records"]
    assert (first["group"], first["tenant"], second["group"]) == ("help", "acme", "search")
    assert first["ttft_ms"] >= 5000 and not first["within_budget"] and second["within_budget"]
    assert second["start_ms"] >= 300
    chat, embeddings = sorted(upstream.requests, key=lambda request: request.target)
    assert chat.headers.items() >= (labels | {"x-pacer-elapsed-ms": "5000.000"}).items()
    assert len(prompt_of(chat).split()) == dialects.INPUT_TOKENS
    assert (chat.json["max_tokens"], chat.json["stream"]) == (dialects.OUTPUT_TOKENS, True)
    assert embeddings.target == "/v1/embeddings"


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(file.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data


def test_a_rate_sweep_shows_the_highest_step_that_held(upstream, tmp_path):
    refused = whole(error_body("chat"), 503)
    upstream.play(*[healthy] * 4, refused, refused, healthy, healthy, refused)
    result = bench(
        upstream.url,
        tmp_path,
        *("--model", "m", "--sweep", "rate", "--request-rate", 100, "--num-prompts", 2),
        *("--goodput", "total:60000", "--html", tmp_path / "report.html"),
    )
    sweep = result["sweep"]
    assert [step["load"] for step in sweep["steps"]] == [100, 200, 400, 300, 350, 325, 312.5]
    assert (sweep["best"], sweep["shown_step"], result["attainment"]) == (300, 3, 1)
    assert result["conditions"]["groups"]["default"]["request_rate"] == 300
    assert len(result["records"]) == 14
    assert "within budget: 300." in Page(tmp_path / "report.html").text
    same = run_pacer("compare", tmp_path / "result.json", tmp_path / "result.json")
    assert "Over 2 and 2 calls" in same.stdout


def test_a_concurrency_sweep_prints_system_and_user_speed(upstream):
    flags = ("--model", "m", "--sweep", "concurrency", "--sweep-max", 3, "--num-prompts", 4)
    done = run_pacer("bench", "--url", upstream.url, *flags)
    lines = done.stdout.splitlines()
    assert done.returncode == 0 and lines[1].split()[-3:] == ["Tokens/s", "Per", "user"]
    assert [line.split()[:2] for line in lines[2:5]] == [["1", "4"], ["2", "4"], ["3", "4"]]


def test_names_stay_text_in_the_report_and_the_terminal(upstream, tmp_path):
    name = "<script>\u202e&"
    scenario = {"num_prompts": 5, "groups": {name: {"model": name}, "b": {"model": "m"}}}
    (tmp_path / "s.yaml").write_text(json.dumps(scenario))
    flags = ("--scenario", tmp_path / "s.yaml", "--html", tmp_path / "report.html")
    done = run_pacer("bench", "--url", upstream.url, *flags, "--label", f"{name}={name}")
    assert done.returncode == 0 and "\u202e" not in done.stdout + done.stderr
    page = Page(tmp_path / "report.html")
    assert name in page.text and "script" not in page.tags
    assert {"rect", "circle", "table"} <= set(page.tags)
    assert not page.attributes & {"src", "href"}


def test_compare_finds_a_regression_and_names_what_differed(upstream, tmp_path):
    flags = ("--model", "m", "--num-prompts", 30, "--concurrency", 10)
    bench(upstream.url, tmp_path, *flags, "--label", "build=old", name="a.json")
    upstream.play(slow(1))
    bench(upstream.url, tmp_path, *flags, "--label", "build=new", "--isl", 9, name="b.json")
    before, after = tmp_path / "a.json", tmp_path / "b.json"
    done = run_pacer("compare", before, after, "--fail-if", "ttft_ms.p50>+10%", "--format", "json")
    assert done.returncode == 1 and "ttft_ms.p50>+10% tripped" in done.stderr
    assert 'labels.build differs: "old", then "new"' in done.stderr
    assert "groups.default.isl differs: not set, then 9" in done.stderr
    median = json.loads(done.stdout)["figures"]["ttft_ms.p50"]
    assert median["verdict"] == "worse"
    assert 0 < median["low"] <= median["difference"] <= median["high"]
    assert median["after"] == pytest.approx(json.loads(after.read_text())["ttft_ms"]["p50"])
    same = run_pacer("compare", before, before, "--fail-if", "worse", "--group", "default")
    assert same.returncode == 0 and "differs" not in same.stderr and "unclear" in same.stdout


# As version 1 wrote it, with only what a reader needs. It must stay readable.
RECORD = {"status": "ok", "start_ms": 0, "end_ms": 9.5, "ttft_ms": 4.25, "within_budget": True}
VERSION_1 = {"format": "pacer-bench", "version": 1, "records": [RECORD], "added_later": 1}


@pytest.mark.parametrize(
    ("content", "status", "message"),
    [
        (json.dumps(VERSION_1), 0, "4.25ms"),
        ("\ufeff" + json.dumps(VERSION_1, indent=1).replace("\n", "\r\n"), 0, "4.25ms"),
        (json.dumps(VERSION_1 | {"version": 2}), 2, "use a newer one"),
        (json.dumps(VERSION_1 | {"records": None}), 2, "--out"),
        (json.dumps(VERSION_1 | {"records": [RECORD, 7]}), 2, "record 2"),
        (json.dumps(VERSION_1)[:-9], 2, "not whole JSON"),
        ("{}", 2, "not a result"),
        ("", 2, "not whole JSON"),
        (json.dumps({"a": {"records": [7]}, "b": "records", "c": [7]} | VERSION_1), 0, "4.25ms"),
        (json.dumps(VERSION_1 | {"records": [RECORD | {"tenant": '"],\\'}] * 2}), 0, "2 and 2"),
        (json.dumps(VERSION_1 | {"records": []}), 2, "no call"),
        (json.dumps(VERSION_1).replace("}]", "},]"), 2, "not whole JSON"),
        (json.dumps(VERSION_1, indent=1).replace("9.5", "9,5"), 2, "saved.json:8: "),
        (json.dumps(VERSION_1, indent=1).replace('"added_later"', "?"), 2, "saved.json:13: "),
    ],
)
def test_compare_reads_saved_results(tmp_path, content, status, message):
    file = tmp_path / "saved.json"
    file.write_bytes(content.encode())
    done = run_pacer("compare", file, file)
    assert done.returncode == status and message in done.stdout + done.stderr


@pytest.mark.parametrize("output", ["--out", "--html"])
@pytest.mark.parametrize("flag", ["--prompts", "--lengths", "--trace", "--scenario"])
def test_an_output_never_replaces_an_input(upstream, tmp_path, flag, output):
    text = "timestamp,input_length,output_length,prompt\n0,5,5,hi\n"
    if flag == "--scenario":
        text = "groups: {g: {num_prompts: 1}}\n"
    (tmp_path / "input").write_text(text)
    (tmp_path / "link").symlink_to("input")
    message = refusal(upstream, *ONCE, flag, tmp_path / "input", output, tmp_path / "link")
    assert "an input of this run" in message and (tmp_path / "input").read_text() == text


def test_the_page_never_replaces_the_saved_result(upstream, tmp_path):
    both = ("--out", tmp_path / "result", "--html", tmp_path / "result")
    assert "a file each" in refusal(upstream, *ONCE, *both)


@pytest.mark.parametrize(
    ("flags", "member", "values"),
    [
        (["--prompts"], "expect", ["yes", "no"]),
        (["--prompts"], "pacer", [{"context": []}, {}]),
        (["--trace-block-tokens", 4, "--trace"], "hash_ids", [[1, 2], [1, 3]]),
    ],
)
def test_compare_sees_any_change_to_an_input_file(upstream, tmp_path, flags, member, values):
    row = {"prompt": "hi", "timestamp": 0, "input_length": 8, "output_length": 5}
    for name, value in zip("ab", values, strict=True):
        (tmp_path / "rows").write_text(json.dumps(row | {member: value}))
        bench(upstream.url, tmp_path, *ONCE, *flags, tmp_path / "rows", name=name)
    assert "data differs" in run_pacer("compare", tmp_path / "a", tmp_path / "b").stderr


def test_a_warmup_comes_on_top_of_the_recorded_calls_asked_for(serve, upstream, tmp_path):
    gateway = serve()
    gateway.call("chat")
    time.sleep(0.2)
    for _ in range(5):
        gateway.call("chat")
    gateway.stop()
    where = ("--recorded", "--data-dir", gateway.data_dir, "--num-prompts", 3)
    for warmup in (2, "100ms"):
        assert bench(upstream.url, tmp_path, *where, "--warmup", warmup)["calls"] == 3
    done = run_pacer("bench", "--url", upstream.url, *where, "--warmup", 6)
    assert done.returncode == 1 and "no call was measured" in done.stderr


def test_compare_does_not_let_a_speed_up_hide_a_likely_loss(tmp_path):
    def save(name, ttft_ms, misses):
        records = [RECORD | {"ttft_ms": ttft_ms, "within_budget": i >= misses} for i in range(100)]
        (tmp_path / name).write_text(json.dumps(VERSION_1 | {"records": records}))
        return tmp_path / name

    before = save("before", 8, 0)
    assert "likely worse; more calls" in run_pacer("compare", before, save("after", 4, 6)).stdout
    assert "likely worse" not in run_pacer("compare", before, save("after", 4, 0)).stdout
