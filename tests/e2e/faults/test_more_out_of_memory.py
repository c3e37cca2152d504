"""More allocations that fail in turn. Most take too long for every run, and are swept only when
PACER_FAULT_REPEATS is set, even to 1."""

import json
import os
import re
import signal
import subprocess

import pytest
from harness.clouds import cloud, says_hello
from harness.dialects import healthy
from harness.engine_replies import begins, goes_on, text_of
from harness.experiments import await_entry, config_of, models_scoring, trying
from harness.experiments import call as call_as
from harness.failover import TALK_ROUTES
from harness.gateway import SANITIZER_OUTPUT, one_model, run_pacer
from harness.identities import CLIENT, REGION, ROLE, SECRET, TENANT, Issuer
from harness.managed import ROOT_KEY, issue, managed_config, set_tenant, status_with
from harness.runs import PRICED
from harness.steering import PROGRAM, Steering, needs_program
from harness.upstream import whole
from harness.wire import PATIENCE, wait_for
from test_out_of_memory import attempt, figures, is_plainly_an_error, numbers, sweep_requests
from test_prices import CATALOGUE

pytestmark = needs_program
on_demand = pytest.mark.skipif("PACER_FAULT_REPEATS" not in os.environ, reason="on demand")

APIS = [*TALK_ROUTES, "gemini", "vertex", "bedrock"]
ALWAYS = ("chat", "gemini")
PAIRS = [
    pytest.param(route, api, marks=[] if (route, api) == ALWAYS else on_demand)
    for route in TALK_ROUTES
    for api in APIS
    if api != route
]
UNBREAKABLE = {"breaker": {"failures": 1000}}
EAGER = {"retry_budget": {"per_second": 1000}}
JUDGED = {"judge": {"model": "judge"}, "max_usd": 100, "margin": "0%", "examples": 2}


def sweep_alike(gateway, requests, shape=figures, depth=3):
    """Each is answered as it was the first time, or is plainly an error."""
    right = [request(gateway, {}) for request in requests]
    assert all(each.status == 200 for each in right), right

    def judge(responses, struck):
        for response, wanted in zip(responses, right, strict=True):
            assert (struck and is_plainly_an_error(response)) or shape(response) == shape(wanted)

    sweep_requests(gateway, requests, judge, depth)


def without_ids(response):
    """Without memory to keep the upstream's id and model name, pacer gives its own."""
    return response.status, re.sub(rb'"(id|item_id|model)":"[^"]+"|\d+', b"0", response.body)


@pytest.mark.parametrize(("route", "api"), PAIRS)
def test_each_translation(start_steered, upstream, route, api):
    if api in TALK_ROUTES:
        upstream.play(healthy)
        section = {"url": upstream.url, "routes": [api]}
    else:
        upstream.play(says_hello)
        section = cloud(api, upstream)
    name = "gemini-x" if api in ("gemini", "vertex") else "real-m"
    config = {"upstreams": {"u": section | UNBREAKABLE}, "models": {"m": {"name": name}}}
    config["workflows"] = {"default": {"max_output_tokens": 100}}
    gateway = start_steered(config | EAGER)
    requests = [lambda gateway, _, s=s: gateway.call(route, stream=s) for s in (False, True)]
    sweep_alike(gateway, requests, without_ids)
    assert len({(each.target, each.body) for each in upstream.requests}) <= 2


def test_an_answer_that_is_continued(start_steered, upstream):
    def engine(request):
        return goes_on("\n", "b") if request.json.get("continue_final_message") else begins("a\n")

    upstream.play(engine)
    section = {"kind": "vllm", "metrics_url": "off"} | UNBREAKABLE
    gateway = start_steered(one_model(upstream, {"resume": True}, section, **EAGER))
    sweep_alike(gateway, [lambda gateway, _: gateway.call(stream=True, stop=["END"])], text_of, 4)


def reload(gateway):
    """Whether it was taken."""
    start = len(gateway.log)
    gateway.process.send_signal(signal.SIGHUP)
    outcome = gateway.wait_for_log("reloaded the|reload refused.*", start)[0]
    assert outcome == "reloaded the" or "memory" in outcome, outcome
    return outcome == "reloaded the"


def credential(source, issuer):
    identity, at = str(issuer.identity_file), issuer.base
    if source == "robot":
        return {"kind": "vertex", "google": {"credentials_file": str(issuer.service_account())}}
    if source == "entra":
        entra = {"tenant_id": TENANT, "client_id": CLIENT, "client_secret": SECRET}
        return {"kind": "azure", "entra": entra | {"authority_host": at}}
    web = {"web_identity_token_file": identity, "role_arn": ROLE, "sts_url": at}
    container = {"container_url": f"{at}/container", "container_token_file": identity}
    return {"kind": "bedrock", "region": REGION, "aws": web if source == "web" else container}


@on_demand
@pytest.mark.parametrize("source", ["web", "container", "robot", "entra"])
def test_a_call_has_a_whole_token_or_is_not_sent(
    start_steered, upstream, cleanup, tmp_path, source
):
    issuer = Issuer(tmp_path)
    cleanup.callback(issuer.stop)
    section = {"url": upstream.url, "routes": ["chat"]} | credential(source, issuer)
    plain = one_model(upstream, {"max_retries": 0})
    gateway = start_steered(plain)

    def act():
        gateway.write_config(plain)  # which lets go of the token
        reload(gateway)
        gateway.write_config(plain | {"upstreams": {"u": section | UNBREAKABLE}})
        upstream.requests.clear()
        with gateway.steering.failing():
            if not reload(gateway):
                return
            response = attempt(gateway.call)
        assert (gateway.steering.has_struck and is_plainly_an_error(response)) or (
            response.status == 200
        ), response
        assert all(map(issuer.token_in, upstream.requests))

    assert gateway.steering.sweep(act, depth=3) > 30


@on_demand
def test_stored_keys_and_tenants(start_steered, upstream):
    gateway = start_steered(managed_config(upstream))
    gateway.steering.haste = True

    def try_to(method, path):
        response = attempt(gateway.request, method, path, None, ROOT_KEY)
        if gateway.steering.has_struck and is_plainly_an_error(response):
            return None
        assert response.status == 200, response
        return response.json

    def act():
        tenant = f"t{next(numbers)}"
        set_tenant(gateway, tenant, weight=2)
        kept, lost = issue(gateway, tenant="acme"), issue(gateway, tenant=tenant)
        with gateway.steering.failing():
            rotated = try_to("POST", f"/pacer/keys/{kept['id']}/rotate")
            revoked = try_to("DELETE", f"/pacer/keys/{lost['id']}")
            keys = try_to("GET", "/pacer/keys?limit=1")
            audit = try_to("GET", "/pacer/audit?limit=2")
            tenants = try_to("GET", "/pacer/tenants?limit=1")
            deleted = try_to("DELETE", f"/pacer/tenants/{tenant}")
        assert status_with(gateway, rotated or kept) == 200
        assert not (revoked or deleted) or status_with(gateway, lost) == 401
        assert not keys or len(keys["keys"]) == 1
        assert not audit or len(audit["entries"]) == 2
        assert not tenants or len(tenants["tenants"]) == 1

    assert gateway.steering.sweep(act, depth=3, calm=3) > 20


@on_demand
def test_no_spend_alert_is_told_twice(start_steered, upstream, start_upstream):
    hook, tiers = start_upstream(whole({})), {"default": {"usd_per_day": 100}}
    alerts = {"spend_alerts": [{"at": "0.00001%", "notify": "hook"}]}
    alerts["webhooks"] = {"hook": {"url": hook.url, "secret": "canary-secret"}}
    gateway = start_steered(one_model(upstream, model=PRICED, tiers=tiers, **alerts))
    gateway.steering.haste = True

    def ids_of(tenant):
        told = [each for each in hook.requests if each.json["data"]["tenant"] == tenant]
        return {each.headers["webhook-id"] for each in told}

    def act():
        tenant = f"t{next(numbers)}"
        with gateway.steering.failing():
            attempt(lambda: gateway.call(headers={"x-pacer-tenant": tenant}))
            wait_for(lambda: gateway.steering.has_struck or ids_of(tenant), "the alert")
        gateway.call(headers={"x-pacer-tenant": tenant})
        assert len(wait_for(lambda: ids_of(tenant), "the alert")) == 1

    assert gateway.steering.sweep(act, depth=2) > 10


@on_demand
def test_a_canary_with_feedback(start_steered, upstream):
    upstream.play(models_scoring(lambda model, request: 0.5 if model == "small" else 1))
    config = config_of(upstream, {"w": trying(mode="Canary", share="50%", margin="0%")}, **EAGER)
    config["upstreams"]["u"] |= UNBREAKABLE
    gateway = start_steered(config)
    gateway.steering.haste = True

    def tell():
        response = attempt(call_as, gateway, "w", f"user-{next(numbers)}")
        if is_plainly_an_error(response):
            return response
        feedback = {"request_id": response.id, "score": 1}
        return attempt(gateway.request, "POST", "/pacer/feedback", feedback)

    def act():
        with gateway.steering.failing():
            response = tell()
        has_failed = is_plainly_an_error(response) or response.status == 404  # its trace was lost
        assert gateway.steering.has_struck if has_failed else response.status < 300, response

    assert gateway.steering.sweep(act, depth=3, calm=10) > 20
    await_entry(gateway, "w", state="running", result="undecided")


@pytest.fixture
def judged(start_steered, upstream):
    """A gateway whose shadow has stored a worse pair."""
    upstream.play(models_scoring(lambda model, request: 0.5 if model == "small" else 1))
    gateway = start_steered(config_of(upstream, {"w": trying(**JUDGED)}))
    gateway.trace(call_as(gateway, "w", stream=True, messages=[{"role": "user", "content": "Hi"}]))
    await_entry(gateway, "w", pairs=1)
    return gateway


@on_demand
def test_the_page_of_experiments(judged):
    def page(gateway, _):
        return gateway.request("GET", "/pacer/experiments")

    sweep_alike(judged, [page])


@on_demand
def test_lists_of_runs_and_calls(start_steered, upstream):
    upstream.play(healthy)
    gateway = start_steered(one_model(upstream, model=PRICED))
    for run in ("first", "second"):
        gateway.call(headers={"x-pacer-run": run})
        gateway.request("POST", f"/pacer/runs/{run}/finish", {"success": True})
    paths = ["view=feature&limit=1", "view=feature&step=search", "view=feature&id=first"]
    requests = [lambda g, _, p=p: g.request("GET", f"/pacer/traces?{p}") for p in paths]

    def have_ended():
        runs = gateway.request("GET", "/pacer/traces?view=feature").json["runs"]
        return [run["success"] for run in runs] == [True] * 2

    wait_for(have_ended, "both runs")
    sweep_alike(gateway, requests)


@on_demand
def test_a_csv_of_several_pages_is_whole_or_cut(start_steered, upstream):
    gateway = start_steered(one_model(upstream, {"max_input_tokens": 1}))
    body = {"model": "m", "messages": [{"role": "user", "content": "one two three four five"}]}
    with gateway.connect() as connection:
        for _ in range(2001):
            last = connection.request("POST", "/v1/chat/completions", body)
    gateway.trace(last)
    sweep_alike(
        gateway,
        [lambda gateway, _: gateway.request("GET", "/pacer/traces?format=csv")],
        lambda response: (response.status, response.body),
        depth=2,
    )


@on_demand
def test_a_change_that_is_tried(judged):
    change = {"config": "workflows: {w: {max_output_tokens: 5}}", "traffic": 2}

    def ask(gateway, _):
        return gateway.request("POST", "/pacer/whatif", change)

    right = figures(ask(judged, {}))
    assert right[0] == 200

    def judge(responses, struck):
        [response] = responses
        has_failed = is_plainly_an_error(response) or b"memory" in response.body
        assert struck if has_failed else figures(response) == right, response

    sweep_requests(judged, [ask], judge, depth=2)


@on_demand
@pytest.mark.parametrize("command", ["usage", "experiments", "whatif --traffic 2x", "models"])
@pytest.mark.parametrize("form", ["json", "table"])
def test_a_command(judged, tmp_path, command, form):
    judged.stop()
    steering, source = Steering.create(tmp_path), judged.source
    if command == "models":
        (tmp_path / "prices.json").write_text(json.dumps(CATALOGUE))
        upstreams = {"u": {"url": "http://127.0.0.1:1/v1", "kind": "openai", "api_key": "k"}}
        config = {"upstreams": upstreams, "models": {"gpt-x": {}}, "catalogue": "prices.json"}
        (tmp_path / "pacer.yaml").write_text(json.dumps(config))
        source = ["-c", tmp_path / "pacer.yaml"]
    arguments = [*command.split(), "--format", form, *map(str, source)]

    def words(text):
        return re.sub(r"\d[\d.e+-]*|\s+", "", text)

    right = run_pacer(*arguments)
    assert right.returncode == 0, right.stderr

    def act():
        with steering.failing():
            pipes = {"capture_output": True, "text": True, "timeout": PATIENCE}
            done = subprocess.run([PROGRAM, *arguments], env=steering.env, **pipes)
        assert not SANITIZER_OUTPUT.search(done.stderr), done.stderr
        is_whole = done.returncode == 0 and words(done.stdout) == words(right.stdout)
        assert is_whole or "memory" in done.stdout + done.stderr, done

    assert steering.sweep(act, depth=2) > 5
