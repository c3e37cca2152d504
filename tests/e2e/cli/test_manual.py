"""The manual's examples, taken from its pages. test_schema.py loads the YAML ones.

A block is known by its page, its language and, where that is not enough, a few of its words. Each
needs a test here, or a line in NOT_RUN.
"""
# A test claims its blocks in default arguments, so that all claims are known before any test runs.
# ruff: noqa: B008

import csv
import json
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.dialects import healthy
from harness.gateway import ROOT, run_pacer
from harness.manual import BLOCKS, Reader, assert_shaped_like, commands, fill, find, text_of
from harness.postgres import Session
from harness.prometheus import program
from harness.runs import Run
from harness.upstream import pause, whole
from harness.wire import wait_for

NOT_RUN = {
    ("README", "sh", "scripts/demo"): "builds, and runs these tests",
    ("architecture", "", "identify"): "a drawing",
    ("benchmarks", "sh", "benchmarks/"): "minutes on a quiet machine",
    ("clients", "sh", "pip install"): "needs registries; test_clients.py installs both offline",
    ("context", "sh", "examples/packing"): "builds; test_packing_example.py runs the example",
    ("deployment", "nginx", "proxy_pass"): "test_deployment.py runs it",
    ("development", "sh", "scripts/"): "runs these tests",
    ("install", "", "yaml-language-server"): "for an editor",
    ("install", "sh", "cmake --install"): "needs root; tests/install has the same steps",
    ("install", "sh", "docker"): "needs Docker",
    ("install", "sh", "systemctl"): "needs root and systemd; tests/install unpacks the package",
    ("jobs", "sh", "jobs resume"): "needs a paused job; the tests of jobs run these commands",
    ("kubernetes", "sh", "helm upgrade"): "needs a cluster; tests/chart renders these commands",
    ("opentelemetry", "sh", "opentelemetry-instrument"): "test_otlp_in.py runs it",
    ("simulator", "", "step_ms"): "a formula",
    ("stress", "sh", "scripts/test"): "runs these tests",
    ("translation", "", "Passed over"): "an error's message",
    ("usage", "json", "tenant"): "test_own_usage.py compares both with real ones",
    ("whatif", "json", "window"): "output, abridged",
    ("whatif", "sh", "pacer whatif"): "needs a week of calls; test_whatif.py runs these flags",
    ("why", "", "usual"): "output of a benchmark",
}
RUN = []

KEY = "pk-manual-0123456789"
MESSAGES = [{"role": "user", "content": "Can I return it?"}]
# What the Python excerpts take for granted.
PYTHON = f"""
import uuid
from openai import OpenAI
client, messages = OpenAI(api_key="unused"), {MESSAGES}
"""
SUPPORT = {"x-pacer-workflow": "support_answer", "x-pacer-tenant": "acme"}


def example(*key):
    """Claims a block, and returns its text."""
    RUN.append(key)
    found = find(*key)
    return found[0].text if len(found) == 1 else None


@pytest.fixture
def reader(tmp_path, cleanup):
    return Reader(tmp_path, cleanup)


@pytest.fixture
def simulated(reader):
    return f"http://{reader.simulate('--profile', 'instant', '--output-tokens', '8')}/v1"


@pytest.fixture
def serve(reader, simulated):
    """Serves the workflows that the manual names. `budget` goes into each."""

    def start(budget=None, upstream=None, **top_level):
        names = ("default", "support_answer", "agent", "bulk_report")
        config = {
            "upstreams": {"u": {"url": simulated} | (upstream or {})},
            "models": {"m": {"price": {"input": 100, "output": 100}}},
            "workflows": {name: {"models": ["m"]} | (budget or {}) for name in names},
        }
        reader.write("pacer.yaml", config | top_level)
        return reader.serve()

    return start


@pytest.fixture
def receiver(start_upstream):
    return start_upstream(whole({}))


def webhooks(receiver):
    return {"ops": {"url": receiver.url, "secret": KEY}}


def test_every_block_is_run_or_listed():
    assert [key for key in RUN if len(find(*key)) != 1] == [], "each must name one block"
    assert [key for key in NOT_RUN if not find(*key)] == []
    known = {block for key in [*RUN, *NOT_RUN] for block in find(*key)}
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
        assert not used - set(re.findall(r"--?[a-z][\w-]*", done.stdout)), name


def test_the_readme(reader, simulated, code=example("README", "python")):
    reader.env["OPENAI_API_KEY"] = KEY
    reader.write("pacer.yaml", reader.as_openai(text_of("README", "yaml")))
    gateway = reader.serve()
    assert reader.python(PYTHON, code).strip()
    [trace] = gateway.traces(1)
    assert (trace["workflow"], trace["model"], trace["status"]) == ("support_answer", "large", "ok")


def test_a_first_budget(
    reader,
    simulated,
    measure=example("budgets", "sh", "--upstream"),
    code=example("budgets", "python"),
    look=example("budgets", "sh", "pacer report"),
    enforce=example("budgets", "sh", "pacer check"),
):
    reader.env["OPENAI_API_KEY"] = "any"
    reader.shell(reader.as_openai(measure))
    assert reader.python(code).strip()
    [trace] = reader.gateway.traces(1)
    assert trace["status"] == "ok"
    assert ["support_answer" in printed for printed in reader.shell(look)] == [True, True]

    reader.write("pacer.yaml", reader.as_openai(text_of("budgets", "yaml")))
    reader.shell(enforce)
    reader.shell("curl -X PUT -d 503,model=gpt-4.1 127.0.0.1:8000/sim/faults")
    assert reader.python(code).strip()
    trace = reader.gateway.traces(2)[1]
    assert (trace["model"], trace["status"], trace["degraded"]) == ("small", "ok", ["failover"])
    assert reader.gateway.call(headers={"x-pacer-workflow": "unlisted"}).status == 400


def test_no_file(reader, simulated, script=example("no-file", "sh")):
    reader.env |= {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": simulated}
    serve, call, look = commands(script)
    reader.shell(f"{serve}\n{call}")
    assert reader.gateway.traces(1)[0]["cost_usd"] > 0
    assert "greeting" in reader.shell(look)[0]


def test_moving_from_litellm(
    reader, config=example("litellm", "yml"), script=example("litellm", "sh")
):
    reader.env |= dict.fromkeys(re.findall(r"os.environ/(\w+)", config), KEY)
    reader.write("litellm.yaml", config)
    assert "support has a fallback for chat" in reader.shell(script)[1]


def test_the_catalogue(reader, look=example("models", "sh"), newer=example("models", "json")):
    assert ["gpt-4.1" in printed for printed in reader.shell(look)] == [True, True]
    reader.write("prices.json", newer)
    upstreams = {"u": {"url": "http://127.0.0.1:1", "provider": "openai"}}
    reader.write("pacer.yaml", {"catalogue": "prices.json", "upstreams": upstreams})
    assert "prices.json" in reader.shell("pacer models gpt-next")[0]


def test_suggesting_budgets(reader, simulated, script=example("suggest", "sh")):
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


def test_the_data_api(reader, serve, script=example("dashboard", "sh")):
    gateway = serve({"max_input_tokens": 1})
    response = gateway.call(messages=MESSAGES)
    gateway.trace(response)
    series, traces = reader.shell(script)
    assert json.loads(series)["points"] and response.id in traces


def test_use_and_spend(reader, serve, script=example("access", "sh"), query=example("usage", "sh")):
    limit = {"usd_per_day": 100}
    keys = [{"name": "backend", "key": KEY, "admin": True}]
    gateway = serve(keys=keys, tiers={"default": limit | {"per_user": limit}})
    response = gateway.call(headers=SUPPORT | {"x-api-key": KEY, "x-pacer-user": "ann"})
    cost = pytest.approx(gateway.trace(response)["cost_usd"])
    reader.env["BACKEND_KEY"] = KEY
    everyone, ann = map(json.loads, reader.shell(script))
    assert everyone["tenants_tracked"] == 1 and ann["usd_this_month"] == cost

    gateway.stop()
    command = shlex.split(query.replace("2026-04-01", "2099-01-01"))[1:]
    [line] = csv.DictReader(run_pacer(*command, *gateway.source).stdout.splitlines())
    assert (line["tenant"], float(line["cost_usd"])) == ("acme", cost)


def test_customers(
    reader,
    simulated,
    sign_up=example("tenants", "sh", "/pacer/keys"),
    upgrade=example("tenants", "sh", "/pacer/tenants"),
    manage=example("tenants", "sh", "pacer keys"),
    leave=example("tenants", "sh", "tenants delete"),
):
    reader.env |= dict.fromkeys(["OPENAI_API_KEY", "BACKEND_KEY", "PACER_KEY"], KEY)
    reader.write("pacer.yaml", reader.as_openai(text_of("tenants", "yaml")))
    gateway = reader.serve()

    def status(secret):
        return gateway.call(headers={"x-api-key": secret.strip()}, model="rewrite").status

    first, plan = map(json.loads, reader.shell(sign_up + upgrade))
    assert status(first["key"]) == 200 and plan["limits"]["usd_per_month"] == 250
    reader.env["KEY_ID"] = first["id"]
    second, rotated, *_, log = reader.shell(manage)
    assert [status(each) for each in (first["key"], rotated, second)] == [401, 401, 200]
    assert "key.revoke" in log
    reader.shell(leave)
    assert status(second) == 401


def test_memos(
    reader,
    serve,
    put=example("caching", "sh", "/pacer/memo"),
    invalidate=example("caching", "sh", "/pacer/cache"),
):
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


def test_runs(
    reader,
    serve,
    code=example("runs", "python"),
    look=example("runs", "sh", "pacer trace"),
    span=example("runs", "sh", "/spans"),
    feedback=example("runs", "sh", "/feedback"),
):
    gateway = serve()
    reader.python(PYTHON, code)
    [trace] = gateway.traces(1)
    look = re.sub(r"[0-9a-f-]{36}", trace["run"], look)
    wait_for(lambda: all("agent" in each for each in reader.shell(look)), "the run", every=0.5)
    reader.shell(span + feedback)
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


def test_batch(reader, serve, script=example("batch", "python")):
    serve()
    result = json.loads(reader.python('import os; os.environ["OPENAI_API_KEY"] = "unused"', script))
    assert (result["custom_id"], result["response"]["status_code"]) == ("march", 200)


def test_jobs(
    reader,
    serve,
    receiver,
    request=example("jobs", "http"),
    follow=example("jobs", "js"),
    result=example("jobs", "json", '"index"'),
    message=example("jobs", "json", '"timestamp"'),
    script=example("jobs", "sh", "jobs submit"),
):
    gateway = serve({"job": {"notify": "ops"}}, webhooks=webhooks(receiver))
    line, body = fill(request, {"[...]": json.dumps(MESSAGES)}).split("\n\n")
    response = gateway.request(*line.split(), body.encode())
    assert response.status == 202, response
    before = f'const gateway = "{gateway.url}", job = {response.body.decode()}, show = console.log;'
    assert reader.node(before, follow).splitlines()[-1].startswith("2 2 ")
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
    causes=example("why", "json"),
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


def test_a_rejected_answer(reader, serve, reason=example("accept", "")):
    schema = {"properties": {"urgency": {"enum": ["low", "high"]}}}
    asked = {"type": "object", "properties": {"urgency": {"const": "medium"}}}
    response = serve({"accept": {"schema": schema}}).call(
        response_format={"type": "json_schema", "json_schema": {"name": "t", "schema": asked}}
    )
    assert reason.strip() in response.json["error"]["message"]


def test_a_misspelt_key(reader, message=example("configuration", "")):
    config = "upstreams: {u: {url: http://127.0.0.1:1}}" + "\n" * 13
    reader.write("pacer.yaml", config + "workflows: {support_answer: {max_ttf_ms: 1}}")
    assert run_pacer("check", cwd=reader.folder).stderr == message


def test_the_simulator(
    reader,
    start=example("simulator", "sh", "pacer sim"),
    brownout=example("simulator", "sh", "/sim/faults"),
):
    reader.shell(start)
    reader.shell(brownout)
    assert reader.gateway.call(max_tokens=2).status == 200
    assert json.loads(reader.shell("curl 127.0.0.1:8000/sim/stats")[0])["faults"] == 0


def test_a_benchmark(reader, script=example("bench", "sh", "pacer sim")):
    reader.shell(fill(script, {"30s": "500ms"}))
    assert json.loads((reader.folder / "before.json").read_text())["completed"] > 0
    assert "<svg" in (reader.folder / "before.html").read_text()


def test_real_prompts_and_a_comparison(
    reader, simulated, prompts=example("bench", "json"), script=example("compare", "sh")
):
    reader.write("prompts.jsonl", prompts)
    bench = f"pacer bench --url {simulated} --model sim --prompts prompts.jsonl --out before.json"
    reader.shell(bench)
    result = json.loads((reader.folder / "before.json").read_text())
    assert result["graded"] == result["completed"] == len(prompts.splitlines())
    many = result["records"] * 100  # enough to show that the gates hold
    reader.write("before.json", result | {"records": many})
    reader.write("after.json", result | {"records": [each | {"ttft_ms": 0} for each in many]})
    assert "accuracy" in reader.shell(script)[0]


def test_recorded_traffic(reader, serve, script=example("bench", "sh", "--recorded")):
    gateway = serve()
    gateway.trace(gateway.call(headers=SUPPORT))
    values = {":4101": ":4100", "2026-03-02T12:00": "1h", "2026-03-02T12:10": "now"}
    reader.shell(fill(script, values))
    replayed = gateway.traces(2)[1]
    assert (replayed["workflow"], replayed["tenant"]) == ("support_answer", "acme")


def test_counting_tokens(reader, script=example("tokens", "sh")):
    reader.write("prompt.txt", "Returns are free.")
    assert [printed.split()[0] for printed in reader.shell(script)] == ["4", "5"]


def test_the_scrape_configuration(reader, config=example("export", "yml")):
    reader.write("prometheus.yml", config)
    reader.write("pacer-admin-key", KEY)
    assert "SUCCESS" in reader.run(program("promtool"), "check", "config", "prometheus.yml")


def test_moving_to_postgres(
    reader,
    serve,
    postgres,
    prepare=example("cluster", "sql"),
    migrate=example("cluster", "sh", "pacer migrate"),
):
    server = postgres.server
    with Session(postgres.url) as session:  # the test server's own role is already "pacer"
        for statement in fill(prepare, {"pacer": "manual", "...": KEY}).split(";")[:-1]:
            session.query(statement)
    gateway = serve()
    response = gateway.call()
    gateway.stop()
    serve(cluster={"postgres": f"postgres://manual:{KEY}@127.0.0.1:{server.port}/manual"})
    reader.shell(fill(migrate, {"/backup/other-node": "data"}))
    assert reader.shell("pacer trace --format json")[0].count(response.id) == 1
