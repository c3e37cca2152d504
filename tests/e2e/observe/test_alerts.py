"""Alerts, from a call's trace to a webhook's message."""

import base64
import hmac
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.dialects import healthy
from harness.failover import STEADY, late, refuse
from harness.gateway import one_model, run_pacer
from harness.prometheus import HOSTILE, Page, page_with
from harness.upstream import close, hang, until, whole
from harness.wire import wait_for

SIGNING_KEY = b"canary-0123456789abcdef01234567"
SECRET = "whsec_" + base64.b64encode(SIGNING_KEY).decode()
TAKEN = whole(b"")
ERRORS = {"name": "errors", "metric": "error_rate", "above": "50%", "min_calls": 2}
# Short enough to be judged three times a second, and long enough to outlast a test's first steps.
ERRORS |= {"window": "10s", "notify": "hook"}


@pytest.fixture
def hook(start_upstream):
    return start_upstream(TAKEN)


def watched(upstream, hook, *alerts, **more):
    webhooks = {"hook": {"url": hook.url, "secret": SECRET}}
    webhooks["slack"] = {"url": f"{hook.url}/slack", "format": "slack"}
    return one_model(upstream, {"max_retries": 0}, STEADY, alerts=alerts, webhooks=webhooks) | more


def alerts_of(gateway):
    return json.loads(gateway.request("GET", "/pacer/alerts").body)["alerts"]


def in_state(gateway, state, name="errors", meanwhile=lambda: None):
    """Waits for the entries of that alert in that state."""

    def probe():
        meanwhile()
        return [a for a in alerts_of(gateway) if (a["name"], a["state"]) == (name, state)]

    return wait_for(probe, f"{name} to be {state}", every=0.1)


def test_it_fires_and_resolves_with_one_signed_message_each(start_gateway, upstream, hook):
    alert = ERRORS | {"window": "3s", "for": "500ms"}
    gateway = start_gateway(
        watched(upstream, hook, alert, alert | {"name": "patient", "for": "1h"})
    )
    [idle] = in_state(gateway, "ok")
    assert (idle["value"], idle["threshold"], idle["labels"], idle["calls"]) == (None, 0.5, {}, 0)
    upstream.play(refuse(500))
    [firing] = in_state(gateway, "firing", meanwhile=gateway.call)
    assert (firing["metric"], firing["value"]) == ("error_rate", 1)
    in_state(gateway, "pending", "patient", meanwhile=gateway.call)
    assert Page(gateway).check().total("alert_firing", alert="errors") == 1
    upstream.play(healthy)
    in_state(gateway, "resolved", meanwhile=gateway.call)
    page_with(gateway, 2, "alert_messages_total", outcome="delivered")

    fired, resolved = hook.requests
    assert (fired.json["type"], resolved.json["type"]) == ("alert.firing", "alert.resolved")
    assert fired.json["timestamp"] == fired.json["data"]["since"] == firing["since"]
    assert fired.headers["webhook-id"] != resolved.headers["webhook-id"]
    for request in hook.requests:
        signed = f"{request.headers['webhook-id']}.{request.headers['webhook-timestamp']}."
        digest = hmac.digest(SIGNING_KEY, signed.encode() + request.body, "sha256")
        assert request.headers["webhook-signature"] == f"v1,{base64.b64encode(digest).decode()}"
    assert '"errors" is firing: error_rate is 100% over the last 3s, above 50%' in gateway.log


def test_states_and_unsent_messages_survive_restarts(start_gateway, upstream, hook):
    alert = ERRORS | {"window": "2m"}
    gateway = start_gateway(watched(upstream, hook))
    hook.play(whole(b"", 503))
    upstream.play(refuse(500))
    assert [gateway.call().status for _ in range(2)] == [500, 500]
    page_with(gateway, 2, "traces_written_total", to="store")  # so that the first judgement fires
    gateway.reload(watched(upstream, hook, alert, alert | {"name": "patient", "for": "1h"}))
    before = in_state(gateway, "firing") + in_state(gateway, "pending", "patient")
    hook.request()
    gateway.restart()
    hook.play([close])
    wait_for(lambda: Page(gateway).total("alert_messages_total", outcome="failed"), "a failed try")
    gateway.restart(kill=True)
    hook.play(TAKEN)
    assert in_state(gateway, "firing") + in_state(gateway, "pending", "patient") == before
    page_with(gateway, 1, "alert_messages_total", outcome="delivered")
    assert len({(each.headers["webhook-id"], each.body) for each in hook.requests}) == 1
    assert "is firing" not in gateway.log


def test_each_group_fires_by_itself_and_its_name_stays_text(start_gateway, upstream, hook):
    alert = ERRORS | {"name": HOSTILE[3], "by": "tenant", "tier": ["pro"], "notify": "slack"}
    gateway = start_gateway(watched(upstream, hook, alert | {"window": "30s"}))
    names = [*HOSTILE, "a\u202eb\x9b2J\u2028"]

    def call_twice(tenant, tier):
        for _ in range(2):
            gateway.call(headers={"x-pacer-tenant": tenant, "x-pacer-tier": tier})

    call_twice("well", "pro")
    upstream.play(refuse(500))
    call_twice("unpaid", "free")
    for name in names:
        call_twice(name, "pro")
    page = page_with(gateway, len(names), "alert_messages_total", outcome="delivered").check()
    assert page.total("alert_firing", alert=HOSTILE[3]) == len(names)
    states = {each["labels"]["tenant"]: each["state"] for each in alerts_of(gateway)}
    assert states == {"well": "ok"} | dict.fromkeys(names, "firing")
    texts = [request.json["text"] for request in hook.requests]
    assert all(request.json["mrkdwn"] is False for request in hook.requests)
    assert not re.search("[<>\u202e\x9b\u2028]", "".join(texts))
    assert not re.search("[\u202e\x9b\u2028]", gateway.log)
    for name in HOSTILE:
        escaped = name.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        assert sum(f"for tenant {escaped}:" in text for text in texts) == 1


@pytest.mark.threads
def test_a_silent_webhook_holds_up_neither_calls_nor_other_alerts(
    start_gateway, start_upstream, upstream, hook
):
    silent = start_upstream([hang])
    quiet = {"name": "quiet", "metric": "calls", "below": 1, "min_calls": 0, "notify": "silent"}
    config = watched(upstream, hook, quiet, ERRORS)
    config["webhooks"]["silent"] = {"url": silent.url, "secret": SECRET}
    gateway = start_gateway(config, "--workers", "2")
    stuck = silent.request()
    assert stuck.json["data"]["direction"] == "below"
    upstream.play(refuse(500))
    in_state(gateway, "firing", meanwhile=gateway.call)
    assert hook.request().json["data"]["name"] == "errors"

    # A reload mends its address, and the message goes there.
    config["webhooks"]["silent"]["url"] = hook.url
    gateway.reload(config)
    assert hook.request(1).headers["webhook-id"] == stuck.headers["webhook-id"]


def test_a_message_that_is_refused_does_not_block_the_next(start_gateway, upstream, hook):
    quiet = {"metric": "calls", "below": 1, "min_calls": 0, "notify": "hook"}
    hook.play(*[whole(b"", 400)] * 3, TAKEN)
    gateway = start_gateway(watched(upstream, hook, quiet | {"name": "a"}, quiet | {"name": "b"}))
    page = page_with(gateway, 1, "alert_messages_total", outcome="delivered")
    assert page.total("alert_messages_total", outcome="lost") == 1
    assert [request.json["data"]["name"] for request in hook.requests] == ["a", "a", "a", "b"]


def test_a_stop_waits_for_a_message_that_is_under_way(start_gateway, upstream, hook):
    go = threading.Event()
    hook.play([until(go), *TAKEN])
    quiet = {"name": "quiet", "metric": "calls", "below": 1, "min_calls": 0, "notify": "hook"}
    gateway = start_gateway(watched(upstream, hook, quiet))
    hook.request()
    gateway.terminate()
    gateway.wait_for_log("draining")
    go.set()
    gateway.restart()
    in_state(gateway, "firing", "quiet")
    gateway.stop()
    assert len(hook.requests) == 1


def test_reloads_add_refuse_and_remove_alerts(start_gateway, upstream, hook):
    gateway = start_gateway(watched(upstream, hook))
    assert alerts_of(gateway) == []
    gateway.reload(watched(upstream, hook, ERRORS))
    in_state(gateway, "ok")
    gateway.reload(watched(upstream, hook, ERRORS | {"metric": "eror_rate"}))
    gateway.wait_for_log(r'refused.*config.yaml:\d+: .*did you mean "error_rate"')
    assert [each["metric"] for each in alerts_of(gateway)] == ["error_rate"]
    keys = [{"name": "app", "key": "canary-0123456789abcdef0123"}]
    gateway.reload(watched(upstream, hook))
    wait_for(lambda: alerts_of(gateway) == [], "no alerts")
    gateway.reload(watched(upstream, hook, keys=keys))
    headers = {"x-api-key": keys[0]["key"]}
    wait_for(lambda: gateway.request("GET", "/pacer/alerts", None, headers).status == 403, "403")


def test_the_message_names_the_cause(start_gateway, upstream, hook):
    alert = {"name": "retries", "metric": "retry_rate", "above": "50%", "window": "1m"}
    alert |= {"by": "workflow", "min_calls": 60}
    config = watched(
        upstream, hook, alert | {"notify": "hook"}, alert | {"name": "too", "notify": "slack"}
    )
    config["models"]["spare"] = {"upstream": "u"}
    config["workflows"] = {HOSTILE[0]: {"models": ["m", "spare"], "max_retries": 0}}
    gateway = start_gateway(config)
    failing = late(0.3, refuse(500))
    upstream.play(
        lambda request: (failing if request.json["model"] == "real-m" else healthy)(request)
    )
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda _: gateway.call(model=HOSTILE[0], stream=True), range(60)))
    hook.request(1)
    signed, slack = sorted(hook.requests, key=lambda request: request.target)
    finding = signed.json["data"]["finding"]
    assert (finding["cause"], finding["workflow"]) == ("retry_loop", HOSTILE[0])
    assert finding["advice"] in signed.json["data"]["text"]
    assert "Likely cause: retry_loop, in workflow &lt;img" in slack.json["text"]
    assert "<" not in slack.json["text"]


def test_a_metric_of_the_feature_view(start_gateway, upstream, hook):
    alert = {"name": "slow", "metric": "end_to_end_ms.p95", "above": 5000, "min_calls": 1}
    gateway = start_gateway(watched(upstream, hook, alert | {"window": "30s", "notify": "hook"}))
    gateway.call(headers={"x-pacer-run": "r"})
    done = gateway.request("POST", "/pacer/runs/r/finish", {"success": True, "end_to_end_ms": 9000})
    assert done.status == 200
    assert hook.request().json["data"]["value"] == pytest.approx(9000, rel=0.01)


def test_the_starter_file_watches_timeouts_in_the_paid_tiers(start_gateway, upstream, tmp_path):
    run_pacer("init", cwd=tmp_path)
    text = (tmp_path / "pacer.yaml").read_text().replace("https://api.openai.com/v1", upstream.url)
    text = text.replace("window: 30m", "window: 30s").replace("min_calls: 50", "min_calls: 1")
    gateway = start_gateway(text, env={"OPENAI_API_KEY": "k"})
    upstream.play([hang])
    for tier in ("free", "enterprise"):
        headers = {"x-pacer-tier": tier, "x-pacer-deadline-ms": 20}
        assert gateway.call(model="rewrite", headers=headers).status == 504
    firing = in_state(gateway, "firing", "timeouts")
    assert [each["labels"] for each in firing] == [{"tier": "enterprise"}]


def test_three_nodes_fire_once_and_outlive_each_other_and_the_database(
    start_gateway, upstream, hook, postgres
):
    alert = ERRORS | {"window": "4s", "min_calls": 3}
    config = watched(upstream, hook, alert, cluster={"postgres": postgres.url})
    nodes = [start_gateway(config) for _ in range(3)]
    upstream.play(refuse(500))

    def traffic():
        for node in nodes:
            node.call()

    firing = [in_state(node, "firing", meanwhile=traffic)[0] for node in nodes]
    assert len({each["since"] for each in firing}) == 1
    wait_for(lambda: postgres.number("SELECT count(*) FROM alert_messages") == 0, "the delivery")
    [announcer] = [node for node in nodes if "is firing" in node.log]
    announcer.stop()
    nodes.remove(announcer)

    postgres.server.stop()
    for node in nodes:
        page_with(node, 1, "alerts_failing")
        assert json.loads(node.request("GET", "/pacer/alerts").body)["stale"]
    upstream.play(healthy)
    postgres.server.start()
    for node in nodes:
        in_state(node, "resolved", meanwhile=traffic)
    hook.request(1)
    for node in nodes:
        node.stop()
    assert [request.json["type"] for request in hook.requests] == ["alert.firing", "alert.resolved"]


def test_a_firing_alert_does_not_fire_again_when_its_node_joins_a_cluster(
    start_gateway, upstream, hook, postgres
):
    quiet = {"name": "quiet", "metric": "calls", "below": 1, "min_calls": 0, "notify": "hook"}
    config = watched(upstream, hook, quiet | {"window": "5s"})
    hook.play(whole(b"", 503))
    gateway = start_gateway(config)
    [before] = in_state(gateway, "firing", "quiet")
    hook.request()
    gateway.stop()
    refused = len(hook.requests)
    hook.play(TAKEN)
    gateway.write_config(config | {"cluster": {"postgres": postgres.url}})
    assert in_state(gateway.restart(), "firing", "quiet") == [before]
    in_state(gateway, "resolved", "quiet", meanwhile=gateway.call)
    hook.request(refused + 1)
    fired, resolved = hook.requests[refused:][:2]
    assert (fired.body, resolved.json["type"]) == (hook.requests[0].body, "alert.resolved")

    # From then on the cluster's rows count, and not the old file's.
    gateway.restart()
    assert wait_for(lambda: [a["since"] for a in alerts_of(gateway) if a["since"]], "it") != [
        before["since"]
    ]
    gateway.stop()
    assert sum(each.body == fired.body for each in hook.requests) == refused + 1


def checked(tmp_path, command, alert):
    (tmp_path / "pacer.yaml").write_text(
        "upstreams: {u: {url: http://127.0.0.1:1}}\n"
        "workflows: {w: {max_total_ms: 400000}}\n"
        f"alerts:\n  - {{name: a, {alert}}}\n"
    )
    return run_pacer(command, cwd=tmp_path)


@pytest.mark.parametrize(
    ("command", "alert", "message"),
    [
        ("check", "metric: ttft.p95", 'did you mean "ttft_ms.p95"?'),
        ("serve", "metric: ttft_ms", 'did you mean "ttft_ms.p95"?'),
        ("check", "metric: end_to_end_ms.p96", 'did you mean "end_to_end_ms.p9'),
        ("check", "metric: feature.atainment", 'did you mean "feature.attainment"?'),
        ("check", "metric: happiness", "give a column of"),
        ("check", "metric: calls, by: tennant", 'by: unknown label "tennant"; did you mean'),
        ("check", "metric: runs, by: route", 'by: a run has no "route"'),
        ("check", "metric: calls, by: ['tier,model']", "as a list"),
    ],
)
def test_a_wrong_name_is_refused_with_its_line(tmp_path, command, alert, message):
    done = checked(tmp_path, command, f"above: 1, {alert}")
    assert done.returncode == 2
    assert 'pacer.yaml:4: alert "a": ' in done.stderr and message in done.stderr


@pytest.mark.parametrize(
    ("alert", "warning"),
    [
        ("metric: error_rate, above: 2", "write 2%"),
        ("metric: total_ms.p50, above: 5, below: 9", "always fires"),
        ("metric: calls, below: 1", "set min_calls: 0"),
        ("metric: burn_rate, above: 2", "has an error_budget"),
        ("metric: timeout_rate, above: 2%", "make the window longer"),
    ],
)
def test_check_warns_of_an_alert_that_cannot_work(tmp_path, alert, warning):
    done = checked(tmp_path, "check", alert)
    assert done.returncode == 0 and warning in done.stderr
