"""The reference's examples, taken from its pages. test_guides.py has those of the guides, and
test_schema.py loads the YAML ones.

A block is known by its page, its language and, where that is not enough, a few of its words. Each
needs a test in one of the two files, or a line in NOT_RUN.
"""
# A test claims its blocks in default arguments, so that all claims are known before any test runs.
# ruff: noqa: B008, F811

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.dialects import healthy
from harness.gateway import ROOT, run_pacer
from harness.manual import (
    BLOCKS,
    CLAIMED,
    KEY,
    MESSAGES,
    assert_shaped_like,
    commands,
    example,
    fill,
    find,
)
from harness.prometheus import program
from harness.runs import Run
from harness.upstream import pause, whole
from harness.wire import wait_for
from test_guides import reader, serve, simulated  # noqa: F401

NOT_RUN = {
    ("README", "sh", "scripts/demo"): "builds, and runs these tests",
    ("architecture", "", "identify"): "a drawing",
    ("deployment", "nginx", "proxy_pass"): "test_deployment.py runs it",
    ("development", "sh", "scripts/"): "runs these tests",
    ("install", "sh", "cmake --install"): "needs root; tests/install has the same steps",
    ("install", "sh", "docker"): "needs Docker",
    ("install", "sh", "systemctl"): "needs root and systemd; tests/install unpacks the package",
    ("kubernetes", "sh", "helm upgrade"): "needs a cluster; tests/chart renders these commands",
    ("langchain", "python", ""): "test_run_frameworks.py runs it",
    ("openai-agents", "python", ""): "test_run_frameworks.py runs it",
    ("opentelemetry", "sh", "opentelemetry-instrument"): "test_otlp_in.py runs it",
    ("pydantic-ai", "python", ""): "test_run_frameworks.py runs it",
    ("simulator", "", "step_ms"): "a formula",
    ("stress", "sh", "scripts/test"): "runs these tests",
    ("usage", "json", "tenant"): "test_own_usage.py compares both with real ones",
    ("vercel-ai", "js", ""): "test_run_frameworks.py runs it",
}

SUPPORT = {"x-pacer-workflow": "support_answer", "x-pacer-tenant": "acme"}


# What the Python excerpts take for granted.
PYTHON = f"""
from openai import OpenAI
client, messages = OpenAI(api_key="unused"), {MESSAGES}
"""


@pytest.fixture
def receiver(start_upstream):
    return start_upstream(whole({}))


def webhooks(receiver):
    return {"ops": {"url": receiver.url, "secret": KEY}}


def test_every_block_is_run_or_listed():
    assert [key for key in CLAIMED if len(find(*key)) != 1] == [], "each must name one block"
    assert [key for key in NOT_RUN if not find(*key)] == []
    known = {block for key in [*CLAIMED, *NOT_RUN] for block in find(*key)}
    assert [str(b) for b in BLOCKS if b not in known and b.language != "yaml"] == []


def test_every_command_and_flag_exists():
    """In blocks that do not run, and in the running text too."""
    lines = [line for b in BLOCKS if b.language == "sh" for line in commands(b.text)]
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        lines += re.findall(r"`((?:pacer |scripts/|benchmarks/)[^`]+)`", page.read_text())
    flags = {}
    for line in lines:
        for script in re.findall(r"\b(?:scripts|benchmarks|examples)/[\w./-]+", line):
            assert (ROOT / script).exists(), line
        pattern = r"(?:sudo -u pacer )?(pacer [a-z]+|benchmarks/run [a-z]+)(.*)"
        if found := re.fullmatch(pattern, line, re.DOTALL):
            flags.setdefault(found[1], set()).update(re.findall(r"[ \[](--?[a-z][\w-]*)", found[2]))
    assert {"pacer serve", "benchmarks/run overhead"} <= flags.keys()
    for name, used in flags.items():
        if name.startswith("pacer "):
            done = run_pacer(name.split()[1], "--help")
        else:
            command = [ROOT / "benchmarks/run", name.split()[1], "--help"]
            done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, (name, done.stderr)
        assert not used - {"--help"} - set(re.findall(r"--?[a-z][\w-]*", done.stdout)), name


def test_the_catalogue(reader, look=example("models", "sh"), newer=example("models", "json")):
    assert ["gpt-4.1" in printed for printed in reader.shell(look)] == [True, True]
    reader.write("prices.json", newer)
    upstreams = {"u": {"url": "http://127.0.0.1:1", "provider": "openai"}}
    reader.write("pacer.yaml", {"catalogue": "prices.json", "upstreams": upstreams})
    assert "prices.json" in reader.shell("pacer models gpt-next")[0]


def test_suggesting_budgets(reader, simulated, script=example("analysis", "sh")):
    gateway = reader.serve("--upstream", simulated)
    for _ in range(30):
        gateway.call(headers=SUPPORT, stream=True)
    gateway.traces(30)
    reader.shell(fill(script, {"URL": simulated}))
    long = [{"role": "user", "content": "word " * 1000}]
    assert reader.gateway.call(headers=SUPPORT).status == 200
    refused = reader.gateway.call(headers=SUPPORT, messages=long)
    assert refused.json["error"]["code"] == "input_too_large"


def test_reports_and_traces(reader, serve, script=example("metrics", "sh")):
    gateway = serve()
    response = Run(gateway, "support_answer").call(stream=True)
    trace = gateway.trace(response)
    script = re.sub(r"req_\w+", response.id, script)
    wait_for(lambda: all(reader.shell(script)), "every report to have a row", every=0.5)

    [report] = reader.shell("pacer report --format json")
    names = [*trace, *trace["stages"], *trace["attempts"][0], *json.loads(report)["rows"][0]]
    page = (ROOT / "docs/reference/metrics.md").read_text()
    assert [name for name in names if f"`{name}`" not in page] == []


def test_the_data_api(reader, serve, script=example("http", "sh")):
    gateway = serve({"max_input_tokens": 1})
    response = gateway.call(messages=MESSAGES)
    gateway.trace(response)
    series, traces = reader.shell(script)
    assert json.loads(series)["points"] and response.id in traces


def test_memos(reader, serve, script=example("caching", "sh")):
    put, invalidate = commands(script)
    gateway = serve({"cache": {"ttl": "10m", "scope": "tenant"}})
    reader.shell(put)
    path = re.search(r"/pacer/memo/\S+", put)[0]
    assert json.dumps(gateway.request("GET", path, headers=SUPPORT).json) in put
    assert json.loads(reader.shell(invalidate)[0]) == {"removed": 1}


def test_context_items(
    reader, serve, upstream, code=example("context", "python"), sent=example("context", "text")
):
    serve(upstream={"url": upstream.url})
    reader.python(PYTHON, code)
    assert upstream.request().json["messages"][-1]["content"] == sent.strip()


def test_spans_and_feedback(reader, serve, script=example("runs", "sh")):
    gateway = serve()
    reader.shell(script)
    run = Run(gateway, name="r1").get()
    assert run["tool_ms"] == pytest.approx(8000, abs=1) and run["correct"] is False


def test_a_page_shows_a_runs_status(reader, serve, code=example("runs", "js")):
    gateway = serve()
    run = Run(gateway, "agent")
    before = f"""
        const gatewayUrl = "{gateway.url}", run = {json.dumps(run.status("Searching"))};
        const statusLine = {{ set textContent(text) {{
          console.log(text);
          fetch(gatewayUrl + "{run.path}/finish", {{ method: "POST", body: '{{"success":true}}' }});
        }} }};"""
    assert reader.node(before, code) == "Searching\n"


def test_the_client_packages(
    reader, serve, python=example("clients", "python"), js=example("clients", "js")
):
    gateway = serve()
    request = json.dumps({"model": "support_answer", "messages": MESSAGES})
    before = f"""
from pacer_client import Pacer, context
key, question, request = "unused", "", {request}
def search(question): return [{{"text": "Returns are free."}}]
"""
    reader.python(PYTHON, before, python, "pacer.flush()")
    reader.install_node_packages()
    before = f"""
        import OpenAI from "openai";
        import {{ Pacer, context }} from "pacer-client";
        const url = "{gateway.url}", apiKey = "unused", question = "", request = {request};
        const client = new OpenAI({{ apiKey }});
        const search = async () => [{{ text: "Returns are free." }}];"""
    reader.node(before, js, "await pacer.flush();")
    for trace in gateway.traces(2):
        run = Run(gateway, name=trace["run"], tenant="acme").get()
        assert run["success"] and {step["kind"] for step in run["steps"]} == {"retrieval", "model"}


def test_jobs(
    reader,
    serve,
    receiver,
    request=example("jobs", "http"),
    result=example("jobs", "json", '"index"'),
    message=example("jobs", "json", '"timestamp"'),
    script=example("batch", "sh"),
):
    gateway = serve({"job": {"notify": "ops"}}, webhooks=webhooks(receiver))
    line, body = fill(request, {"[...]": json.dumps(MESSAGES)}).split("\n\n")
    response = gateway.request(*line.split(), body.encode())
    assert response.status == 202, response

    assert_shaped_like(json.loads(message), receiver.request().json)

    reader.write("requests.jsonl", "\n".join(map(json.dumps, json.loads(body)["requests"])))
    submit, fetch = commands(script)
    job = re.search(r"job_\w+", reader.shell(submit)[0])[0]
    reader.shell(fill(fetch, {"job_…": job}))
    first, _ = map(json.loads, (reader.folder / "results.jsonl").read_text().splitlines())
    assert_shaped_like(json.loads(result), first)
    assert first["status"] == 200


def test_a_cause_and_its_alert(
    reader,
    serve,
    upstream,
    receiver,
    causes=example("analysis", "json"),
    states=example("alerts", "json", '"alerts"'),
    message=example("alerts", "json", '"timestamp"'),
):
    alert = {"name": "a", "metric": "queue_ms.p95", "above": 1, "by": "workflow", "notify": "ops"}
    alert |= {"window": "30s", "min_calls": 48}
    upstream.play(lambda request: [pause(0.04), *healthy(request)])
    narrow = {"url": upstream.url, "concurrency": 1}
    gateway = serve(upstream=narrow, alerts=[alert], webhooks=webhooks(receiver))
    with ThreadPoolExecutor(12) as clients:
        assert set(clients.map(lambda _: gateway.call().status, range(48))) == {200}
    assert_shaped_like(json.loads(message), receiver.request().json)
    assert_shaped_like(json.loads(states), gateway.request("GET", "/pacer/alerts").json)
    assert_shaped_like(json.loads(causes), json.loads(reader.shell("pacer why --format json")[0]))


def test_failures(
    serve,
    receiver,
    message=example("failures", "json"),
    frame=example("http", "", "event: error"),
    events=example("http", "", ": pacer"),
):
    budget = {"fallback_reply": {"text": "Sorry.", "notify": "ops"}, "max_retries": 0}
    upstream = {"forward_headers": "x-sim-fault", "concurrency": 1}
    gateway = serve(budget, upstream, webhooks=webhooks(receiver))
    gateway.call(headers={"x-sim-fault": "500"})
    assert_shaped_like(json.loads(message), receiver.request().json)

    name, data = gateway.call(stream=True, headers={"x-sim-fault": "unfinished"}).events[-1]
    assert frame.startswith(f"event: {name}\n") and data["error"]["code"] in frame
    assert_shaped_like(json.loads(frame.partition("data:")[2]), data)

    with gateway.send(stream=True, headers={"x-sim-fault": "stall"}) as ahead:
        ahead.response()
        waiter = gateway.send(stream=True, headers={"x-pacer-status": "1"}).response()
        waiter.read_until(b"queued")
    shown, real = (
        [json.loads(each) for each in re.findall(r"^: pacer (.*)", text, re.MULTILINE)]
        for text in (events.replace(",…", ""), waiter.read().body.decode())
    )
    by_stage = {event["stage"]: event for event in real}
    assert shown
    for event in shown:
        assert_shaped_like(event, by_stage[event["stage"]])
        assert event["message"] == by_stage[event["stage"]]["message"]


def test_a_misspelt_key(reader, message=example("configuration", "")):
    config = "upstreams: {u: {url: http://127.0.0.1:1}}" + "\n" * 13
    reader.write("pacer.yaml", config + "workflows: {support_answer: {max_ttf_ms: 1}}")
    assert run_pacer("check", cwd=reader.folder).stderr == message


def test_the_scrape_configuration(reader, config=example("export", "yml")):
    reader.write("prometheus.yml", config)
    reader.write("pacer-admin-key", KEY)
    assert "SUCCESS" in reader.run(program("promtool"), "check", "config", "prometheus.yml")


def test_real_prompts(reader, simulated, prompts=example("load-tests", "json")):
    reader.write("prompts.jsonl", prompts)
    bench = f"pacer bench --url {simulated} --model sim --prompts prompts.jsonl --format json"
    result = json.loads(reader.shell(bench)[0])
    assert result["graded"] == result["completed"] == len(prompts.splitlines())
