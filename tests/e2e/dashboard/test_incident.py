"""From what is over budget to what to change, while one tool of an agent is slow."""

import contextlib
import re
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from harness.browser import everywhere
from harness.showcase import APP, bearer, showcase
from harness.wire import wait_for
from playwright.sync_api import expect

HEALTHY, SLOW = 30, 24
NO_RUNS = {"window": {}, "total": {}, "rows": []}


def play_run(gateway, name, tool_ms, workflow="order_agent"):
    """Its times are those that the application reports, so the machine's speed plays no part."""
    call = gateway.ask(workflow, "acme", {"x-pacer-run": name, "x-request-id": f"of-{name}"})
    headers = bearer(APP) | {"x-pacer-tenant": "acme"}
    span = {"name": "lookup_order", "kind": "tool", "duration_ms": tool_ms}
    for action, body in (("spans", span), ("finish", {"success": True})):
        assert gateway.request("POST", f"/pacer/runs/{name}/{action}", body, headers).status < 300
    return call


def with_agent(config):
    config["workflows"]["order_agent"] = {"models": ["m"], "run": {"target_ms": 30000}}
    slow = {"metric": "end_to_end_ms.p95", "above": 30000, "window": "1h", "min_calls": 1}
    config["alerts"] = [{"name": "slow feature", "workflow": "order_agent"} | slow]
    return config


@contextlib.contextmanager
def start_incident(folder, settings):
    with showcase(folder, lambda config: with_agent(config) | settings) as gateway:
        for i in range(HEALTHY):
            play_run(gateway, f"quick-{i}", 1)
        for i in range(SLOW):
            play_run(gateway, f"slow-{i}", 60000)

        def is_seen():
            finished = gateway.get("report", view="feature").json["total"]["finished"]
            [alert] = gateway.get("alerts").json["alerts"]
            return finished == HEALTHY + SLOW and alert["state"] == "firing"

        wait_for(is_seen, "the runs and their alert", every=0.3)
        yield gateway


@pytest.fixture
def incident(once, store):
    return once(start_incident, store)


def in_seoul(time):
    return datetime.fromisoformat(time).astimezone(ZoneInfo("Asia/Seoul")).strftime("%H:%M:%S")


@everywhere
def test_each_step_is_one_click_and_keeps_the_scope(user, incident):
    scope = {"workflow": "order_agent", "tier": "pro", "since": "6h"}
    page = user.visit(incident, **scope)
    expect(user.row("Workflows", "order_agent")).to_contain_text("Over budget55.6%of 54 runs")
    trouble = user.card("Needs attention").get_by_role("listitem")
    for words in ("55.6% of 54 runs", "slow feature", re.compile(r"Since \S"), "Slow tool."):
        expect(trouble).to_contain_text(words)
    user.assert_fits()
    user.look("overview")

    user.press(trouble.get_by_role("link", name="See why"))
    found = incident.get("why", since="6h", workflow="order_agent", fixes="off").json["findings"]
    [finding] = [each for each in found if each["cause"] == "slow_tool"]
    card = page.get_by_role("article", name="Slow tool in order_agent")
    expect(card).to_contain_text(
        re.compile(rf"(From|Since) .*{in_seoul(finding['from'])}.* GMT\+9")
    )
    expect(card.get_by_role("region", name="What to change")).to_contain_text(finding["check"])
    assert user.query == scope | {"page": "findings"}
    user.assert_fits()
    user.look("findings")

    user.press(card.get_by_role("link", name="Run slow-").first)
    expect(page.get_by_role("heading", name="Run slow-")).to_contain_text("over budget")
    expect(user.card("Waterfall")).to_contain_text("lookup_order tool60.0s")
    assert scope.items() <= user.query.items()
    user.assert_fits()
    user.look("run")

    user.press(page.get_by_role("link", name="Why, and what to change"))
    assert user.query == scope | {"page": "findings"}
    user.press(card.get_by_role("link", name="All runs that it delayed"))
    expect(user.row("Runs", "slow-").first).to_be_visible()
    names = user.card("Runs").locator("td:first-child").all_inner_texts()
    assert len(names) >= SLOW - 1 and all(name.startswith("slow-") for name in names)
    assert (user.query["from"], user.query["tier"]) == (finding["from"], "pro")
    user.assert_fits()
    user.look("runs")


def test_an_alert_shows_with_its_own_workflow_only(user, incident):
    page = user.visit(incident, workflow="quick")
    expect(user.card("Needs attention")).to_contain_text("quick")
    expect(page.locator("main")).not_to_contain_text("slow feature")
    expect(user.open("Alerts").get_by_text("No alert watches this workflow")).to_be_visible()

    page.get_by_label("Filter by workflow").select_option("")
    [alert] = incident.get("alerts").json["alerts"]
    row = user.row("All alerts", "slow feature")
    for words in ("Firing", "workflow order_agent", in_seoul(alert["began"]), "Slow tool"):
        expect(row).to_contain_text(words)
    user.look("alerts")
    row.get_by_role("link", name="Slow tool").click()
    expect(page.get_by_role("article", name="Slow tool in order_agent")).to_be_visible()

    # Here no call of it misses, as in a long range that hides the last minutes.
    page.route("**/report?*view=feature*", lambda route: route.fulfill(json=NO_RUNS))
    user.open("Overview")
    expect(user.row("Workflows", "order_agent")).to_contain_text("Alert firing100%")


def test_a_fix_carries_its_lines_and_replicas_and_times_are_local(user, incident):
    found = incident.get("why", since="1h", fixes="off").json["findings"][0]
    lines = "tiers: {capped: {max_concurrency: 2}}\ntenants: {acme: {tier: capped}}"
    fix = {"change": "Limit acme.", "config": lines, "gain": "Faster.", "price": "Refusals."}
    fix["replicas"] = {"upstream": "u", "count": 2}
    replay = {"from": found["from"], "to": found["to"]}
    found |= {"replayable": True, "replay": replay, "evidence": "From 2020-01-01T00:00:07Z."}

    def answer(route):
        fixes = [fix] if "fixes=on" in route.request.url else []
        route.fulfill(json={"findings": [found | {"fixes": fixes}]})

    user.page.route("**/pacer/why*", answer)
    card = user.visit(incident, page="findings").get_by_role("article")
    expect(card).to_contain_text("From Jan 1, 09:00:07.")
    expect(card).to_contain_text("GainFaster.PriceRefusals.")
    assert card.locator("pre").text_content() == lines
    card.get_by_role("link", name="Try this change").click()
    change = {"page": "whatif", "workflow": found["workflow"], "change": lines, "replicas": "u=2"}
    assert user.query == change | replay


@everywhere
def test_runs_are_listed_paged_and_searched(user, incident):
    page = user.visit(incident, page="runs")
    names = user.card("Runs").locator("td:first-child")
    expect(names).to_have_count(50)
    user.fill(page.get_by_label("Run id or user"), "ck-2")
    page.keyboard.press("Enter")
    expect(names).to_have_text([f"quick-{i}" for i in (*range(29, 19, -1), 2)])
    page.go_back()
    user.press(page.get_by_role("link", name="Older runs"))
    expect(names).to_have_text([f"quick-{i}" for i in (3, 2, 1, 0)])


@pytest.mark.parametrize("store", ["embedded", "postgres"], indirect=True)
def test_the_route_filters_orders_and_pages_runs(incident):
    def names(**query):
        found, before = [], ""
        while before is not None:
            answer = incident.get("traces", view="feature", before=before, **query).json
            found, before = found + [run["id"] for run in answer["runs"]], answer["next"]
        return found

    slow = [f"slow-{i}" for i in reversed(range(SLOW))]
    assert names(limit=20) == slow + [f"quick-{i}" for i in reversed(range(HEALTHY))]
    assert names(limit=12, within_budget="false") == slow
    assert names(limit=10, step="lookup_order", step_over_ms=59000) == slow
    assert sorted(names(limit=SLOW, order="slowest")) == sorted(slow)
    assert names(id="slow-3") == ["slow-3"]
    assert names(step="another") == names(tenant="globex") == names(to="2020-01-01") == []
    for wrong in ({"before": "x"}, {"step_over_ms": 1}, {"upstream": "u"}, {"limit": 0}):
        refusal = incident.get("traces", view="feature", **wrong)
        assert refusal.status == 400 and next(iter(wrong)) in refusal.json["error"]["message"]


def test_an_id_that_was_used_twice_leads_to_both(user, tmp_path):
    with showcase(tmp_path, with_agent) as gateway:

        def stored(count):
            runs = gateway.get("traces", view="feature", id="twice").json["runs"]
            return [run["state"] for run in runs] == ["finished"] * count

        older = play_run(gateway, "twice", 60000)
        wait_for(lambda: stored(1), "the first run", every=0.1)
        play_run(gateway, "twice", 1)
        wait_for(lambda: stored(2), "the second run", every=0.1)

        page = user.visit(gateway, page="calls", id=older.id)
        user.card("Trace").get_by_role("link", name="twice").click()
        expect(user.card("Waterfall")).to_contain_text("lookup_order tool60.0s")
        for text, title in (("twice", "Runs with this id"), ("of-twice", "Calls with this id")):
            user.open("Calls").get_by_label("Request or run id").fill(text)
            page.keyboard.press("Enter")
            expect(user.card(title).locator("tbody tr")).to_have_count(2)
