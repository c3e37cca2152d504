"""Follows the README and each guide as its reader would, with the blocks of the page itself.
test_manual.py lists the few that other tests run."""
# A test claims its blocks in default arguments, so that all claims are known before any test runs.
# ruff: noqa: B008

import csv
import json
import re
import shlex
import tomllib

import pytest
from harness.dialects import answer, route_of
from harness.experiments import await_entry
from harness.manual import KEY, Reader, commands, example, fill, text_of
from harness.postgres import Session
from harness.wire import wait_for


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


def follow(reader, page, script):
    """Runs a script that starts the simulator first, with the page's file pointed at that."""
    simulate, *rest = commands(script)
    reader.shell(simulate)
    reader.configure(page, reader.localize("http://127.0.0.1:8000/v1"))
    return reader.shell("\n".join(rest))


def assert_has_its_words(shown, printed):
    """The page's figures are of another run."""
    words = set(re.findall(r"\b[A-Za-z][\w-]+", re.sub(r"\b\d[\w.]*", "", shown)))
    assert words and [word for word in words if word not in printed] == [], printed


def test_the_readme(reader, simulated, code=example("README", "python")):
    reader.env["OPENAI_API_KEY"] = KEY
    reader.write("pacer.yaml", reader.as_openai(text_of("README", "yaml")))
    gateway = reader.serve()
    assert reader.python(code).strip()
    [trace] = gateway.traces(1)
    assert (trace["workflow"], trace["model"], trace["status"]) == ("support_answer", "large", "ok")


def test_a_first_budget(
    reader,
    simulated,
    measure=example("first-budget", "sh", "--upstream"),
    code=example("first-budget", "python"),
    look=example("first-budget", "sh", "pacer report"),
    shown=example("first-budget", "text"),
    enforce=example("first-budget", "sh", "pacer check"),
):
    reader.env["OPENAI_API_KEY"] = "any"
    reader.shell(reader.as_openai(measure))
    assert reader.python(code).strip()
    [trace] = reader.gateway.traces(1)
    assert trace["status"] == "ok"
    report, *others = reader.shell(look)
    assert_has_its_words(shown, report)
    assert ["support_answer" in printed for printed in others] == [True, True]

    reader.write("pacer.yaml", reader.as_openai(text_of("first-budget", "yaml")))
    reader.shell(enforce)
    reader.shell("curl -X PUT -d 503,model=gpt-4.1 127.0.0.1:8000/sim/faults")
    assert reader.python(code).strip()
    trace = reader.gateway.traces(2)[1]
    assert (trace["model"], trace["status"], trace["degraded"]) == ("small", "ok", ["failover"])
    assert reader.gateway.call(headers={"x-pacer-workflow": "unlisted"}).status == 400


def test_moving_from_litellm(
    reader, config=example("litellm", "yml"), script=example("litellm", "sh")
):
    reader.env |= dict.fromkeys(re.findall(r"os.environ/(\w+)", config), KEY)
    reader.write("litellm.yaml", config)
    assert "support has a fallback for chat" in reader.shell(script)[1]


def test_coding_agents(
    reader, simulated, exports=example("coding-agents", "sh"), toml=example("coding-agents", "toml")
):
    """Each agent's kind of request, by the page's settings. tests/agents runs the real agents."""
    reader.configure("coding-agents", simulated)
    gateway = reader.serve()
    env = dict(shlex.split(line)[1].split("=") for line in commands(reader.localize(exports)))
    codex = tomllib.loads(reader.localize(toml))
    provider = codex["model_providers"][codex["model_provider"]]
    assert (env["ANTHROPIC_BASE_URL"], provider["base_url"]) == (gateway.url, f"{gateway.url}/v1")
    claude = dict([env["ANTHROPIC_CUSTOM_HEADERS"].split(": ")])
    claude["x-api-key"] = reader.env[env["ANTHROPIC_API_KEY"].removeprefix("$")]
    bearer = {"authorization": f"Bearer {reader.env[provider['env_key']]}"}

    def models():
        asked = {"messages": claude, "responses": provider["http_headers"] | bearer}
        replies = [gateway.call(route, headers=asked[route], stream=True) for route in asked]
        assert [each.status for each in replies] == [200, 200], replies
        return [each.headers["x-pacer-model"] for each in replies]

    assert models() == ["sonnet", "gpt"]
    for down, backup in (("gpt-5", "sonnet"), ("claude-sonnet-4-5", "gpt")):
        reader.shell(f"curl -X PUT -d 503,model={down} 127.0.0.1:8000/sim/faults")
        assert models() == [backup, backup]
    assert {(t["tenant"], t["cost_usd"] > 0) for t in gateway.traces(6)} == {("ann", True)}


def test_failing_over(reader, script=example("failover", "sh"), head=example("failover", "http")):
    checked, reply = follow(reader, "failover", script)
    assert "support has a fallback for chat" in checked and '"chat.completion"' in reply
    assert set(head.splitlines()) <= set(reply.splitlines())


def test_sharing_an_engine(reader, script=example("shared-engine", "sh")):
    load = text_of("shared-engine", "yaml", "groups:")
    reader.write("load.yaml", fill(load, {"duration: 20s": "num_prompts: 2", "400": "6"}))
    follow(reader, "shared-engine", fill(script, {"pacer sim": "pacer sim --output-tokens 8"}))
    ends = sorted((trace["workflow"], trace["status"]) for trace in reader.gateway.traces(8))
    assert ends == [("bulk", "ok")] * 6 + [("chat", "ok")] * 2


def test_billing_customers(
    reader,
    simulated,
    sign_up=example("billing", "sh", "/pacer/keys"),
    upgrade=example("billing", "sh", "/pacer/tenants"),
    export=example("billing", "sh", "pacer usage"),
    manage=example("billing", "sh", "pacer keys"),
):
    reader.configure("billing", simulated)
    gateway = reader.serve()

    def call(secret):
        return gateway.call(headers={"x-api-key": secret.strip()}, model="rewrite")

    first, plan = map(json.loads, reader.shell(sign_up + upgrade))
    assert plan["limits"]["usd_per_month"] == 250
    cost = gateway.trace(call(first["key"]))["cost_usd"]
    export = fill(export, {"2026-04-01": "2099-01-01"})
    [line] = wait_for(
        lambda: list(csv.DictReader(reader.shell(export)[0].splitlines())), "the bill", every=0.25
    )
    assert (line["tenant"], float(line["cost_usd"])) == ("acme", pytest.approx(cost)) and cost > 0

    reader.env |= {"KEY_ID": first["id"], "PACER_KEY": KEY}
    rotated, *_, log = reader.shell(manage)
    assert [call(each).status for each in (first["key"], rotated)] == [401, 200]
    assert "key.rotate" in log
    reader.shell("pacer tenants delete acme")
    assert call(rotated).status == 401


def test_finding_a_cause_and_trying_a_change(
    reader,
    fault=example("why", "sh", "pacer bench"),
    ask=example("why", "sh", "pacer why"),
    shown=example("why", "text"),
    replays=example("whatif", "sh"),
    table=example("whatif", "text"),
):
    follow(reader, "why", fault)
    reader.gateway.traces(80)
    [printed] = reader.shell(ask)
    cause = re.search(r"1\. (\w+)", shown)[1]
    assert re.search(rf"\d\. {cause}", printed), printed

    reader.configure("whatif", "http://127.0.0.1:1/v1", "new.yaml")
    tables = reader.shell(replays)
    assert len(tables) == 3
    for printed in tables:
        assert_has_its_words(table, printed)


def test_moving_to_a_cheaper_model(
    reader, upstream, look=example("cheaper-model", "sh"), shown=example("cheaper-model", "text")
):
    """Every model gives the same answer, which as the judge's is a tie."""
    upstream.play(lambda request: answer(route_of(request), ["tie"]).script(request))
    reader.configure("cheaper-model", upstream.url)
    file = reader.folder / "pacer.yaml"
    file.write_text(fill(file.read_text(), {'"10%"': '"100%"'}))
    gateway = reader.serve()
    assert gateway.call(model="support_answer").headers["x-pacer-model"] == "large"
    await_entry(gateway, "support_answer", pairs=1)
    asked = [request.json["model"] for request in upstream.requests]
    assert asked[:2] == ["gpt-4.1", "gpt-4.1-mini"]
    wait_for(lambda: "model-labelled" in reader.shell(look)[0], "the judge's score", every=0.25)
    assert_has_its_words(shown, reader.shell(look)[0])


def test_batch(reader, serve, script=example("batch", "python")):
    serve()
    result = json.loads(reader.python('import os; os.environ["OPENAI_API_KEY"] = "unused"', script))
    assert (result["custom_id"], result["response"]["status_code"]) == ("march", 200)


def test_a_benchmark_and_a_comparison(
    reader, run=example("bench", "sh", "pacer sim"), compare=example("bench", "sh", "compare")
):
    reader.shell(fill(run, {"30s": "500ms"}))
    assert "<svg" in (reader.folder / "before.html").read_text()
    result = json.loads((reader.folder / "before.json").read_text())
    many = result["records"] * 100  # enough to show that the gate holds
    reader.write("before.json", result | {"records": many})
    reader.write("after.json", result | {"records": [each | {"ttft_ms": 0} for each in many]})
    assert "better" in reader.shell(compare)[0]


def test_recorded_traffic(reader, serve, script=example("bench", "sh", "--recorded")):
    gateway = serve()
    gateway.trace(
        gateway.call(headers={"x-pacer-workflow": "support_answer", "x-pacer-tenant": "acme"})
    )
    reader.shell(fill(script, {":4101": ":4100"}))
    replayed = gateway.traces(2)[1]
    assert (replayed["workflow"], replayed["tenant"]) == ("support_answer", "acme")


def test_moving_to_postgres(
    reader,
    serve,
    postgres,
    prepare=example("deployment", "sql"),
    migrate=example("deployment", "sh", "pacer migrate"),
):
    server = postgres.server
    with Session(postgres.url) as session:  # the test server's own role is already "pacer"
        for statement in fill(prepare, {"pacer": "manual", "...": KEY}).split(";")[:-1]:
            session.query(statement)
    gateway = serve()
    response = gateway.call()
    gateway.stop()
    serve(cluster={"postgres": f"postgres://manual:{KEY}@127.0.0.1:{server.port}/manual"})
    reader.shell(migrate)
    assert reader.shell("pacer trace --format json")[0].count(response.id) == 1
