"""The pages on which things are changed, and those about customers and capacity."""

import csv
import json
import re
from datetime import UTC, datetime
from urllib.parse import quote

import pytest
from harness.batches import Script, line
from harness.browser import everywhere
from harness.dialects import PATHS
from harness.failover import refuse
from harness.gateway import one_model
from harness.jobs import ask, bearer, items, submit
from harness.upstream import whole
from harness.wire import wait_for
from playwright.sync_api import expect

from .office import APPROVER, AS_ADMIN, CHAT, LONG, MANAGER, REFUND, REPLAYED, TRIED, start_office


@pytest.fixture
def office(once, store):
    return once(start_office, store)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def dialog_of(user):
    return user.page.get_by_role("dialog")


def confirm(user, verb, told):
    user.press(button(dialog_of(user), verb))
    expect(user.told).to_contain_text(told)


def saved(user, locator):
    with user.page.expect_download() as download:
        user.press(locator)
    expect(user.told).to_contain_text(f"Saved {download.value.suggested_filename}")
    return download.value.path().read_text().splitlines()


def check(user, name):
    user.settled()
    user.look(name)
    user.assert_fits()


def replayed(user, figure):
    """Without the change, and with it."""
    cells = user.row("Actual and predicted", figure).locator("data")
    expect(cells).to_have_count(3)
    return cells.evaluate_all("all => all.slice(1).map(each => Number(each.value))")


@everywhere
def test_a_findings_fix_is_tried_edited_and_tried_again(user, office):
    # The app's own time hides how the machine's varies, which could put the self-check far off.
    tenants = ["eager", "eager", "modest"] * 40
    for tenant in tenants:
        headers = office.speaking(REPLAYED, tenant) | {"x-pacer-elapsed-ms": 60000}
        office.call(headers=headers, stream=True)
    stored = f"report?workflow={REPLAYED}"
    wait_for(lambda: office.get(stored)["total"]["calls"] == len(tenants), "calls", every=0.2)
    page = user.visit(office, page="findings", workflow=REPLAYED, live="off")
    fix = page.locator(".fix")
    expect(fix).to_contain_text("Raise the limits of tier trial")
    change = fix.locator("pre").text_content()
    user.press(fix.get_by_role("link", name="Try this change"))
    editor = page.get_by_label("Configuration")
    expect(editor).to_have_value(change)
    unchanged, predicted = replayed(user, "Refused")
    assert predicted < unchanged
    expect(page.get_by_text(re.compile(r"Replayed \d+ calls, from .* GMT\+9"))).to_be_visible()
    check(user, "whatif")

    change = "models: {large: {price: {input: 75000, output: 15000}}}"
    user.fill(editor, change.replace("price", "prize"))
    expect(page.get_by_text("This edit has not been replayed yet")).to_be_visible()
    user.press(button(page, "Replay"))
    expect(page.get_by_role("alert")).to_contain_text("prize")
    expect(user.card("Actual and predicted")).to_have_count(0)

    user.fill(editor, change)
    user.press(button(page, "Replay"))
    expect(user.row("Actual and predicted", "Cost")).to_contain_text("worse")
    unchanged, predicted = replayed(user, "Cost")
    assert predicted == pytest.approx(3 * unchanged, rel=0.05)
    assert "75000" in user.query["change"]


@everywhere
def test_an_experiment_shows_its_evidence_and_is_stopped(user, office):
    def sides(count):
        calls = [office.call(headers=office.speaking(TRIED, "tried")) for _ in range(count)]
        return {each.headers.get("x-pacer-rules") for each in calls}

    wait_for(lambda: sides(8) == {"experiment", None}, "both sides")
    page = user.visit(office, page="experiments")
    shown = page.get_by_role("article", name=TRIED)
    expect(shown).to_contain_text("UndecidedRunning")
    expect(shown.locator("tr", has_text="Cost per success")).to_contain_text("$0.31$0.031−$0.279")
    check(user, "experiments")

    user.press(button(shown, "Stop"))
    confirm(user, "Stop the experiment", "Stopped the experiment")
    expect(shown).to_contain_text("An admin stopped it")
    expect(button(shown, "Stop")).to_have_count(0)
    wait_for(lambda: sides(12) == {None}, "the baseline alone")
    again = office.request("POST", f"/pacer/experiments/{quote(TRIED, '')}/stop", None, AS_ADMIN)
    assert (again.status, again.headers["x-pacer-changed"]) == (200, "false")


@everywhere
def test_a_key_is_made_rotated_and_revoked(user, office):
    tenant = f"{user.device}-keys{LONG}"
    page, dialog = user.visit(office, page="keys", tenant=tenant), dialog_of(user)

    def status_with(secret):
        return office.call(headers={"authorization": f"Bearer {secret}"}, model=CHAT).status

    def take_secret():
        secret = dialog.locator(".secret").inner_text()
        user.look("secret")
        user.press(button(dialog, "Done"))
        expect(page.locator("dialog")).to_have_count(0)  # a closed one loses its role earlier
        assert secret not in page.content()
        return secret

    user.press(button(page, "Make a key"))
    user.fill(dialog.get_by_label("Name"), f"production{LONG}")
    user.fill(dialog.get_by_label("Expires"), "90d")
    page.keyboard.press("Enter")
    expect(dialog.get_by_role("alert")).to_contain_text("Nothing was changed")  # an admin may not
    user.fill(dialog.get_by_label("A key with manage"), MANAGER)
    check(user, "make-key")
    confirm(user, "Make the key", "Made the key production")
    first = take_secret()
    assert status_with(first) == 200

    row = user.row("Keys", "production")
    user.press(button(row, "Rotate"))
    dialog.get_by_label("The old secret").select_option("0s")
    confirm(user, "Rotate the key", "The old one no longer works")
    second = take_secret()
    assert (status_with(first), status_with(second)) == (401, 200)
    check(user, "keys")

    user.press(button(row, "Revoke"))
    confirm(user, "Revoke the key", "Revoked production")
    assert status_with(second) == 401
    actions = user.card("Audit log").locator("td:first-child")
    expect(actions).to_have_text(["key.revoke", "key.rotate", "key.create"])


@everywhere
def test_a_blocked_tenant_gets_a_plan_and_a_bill(user, office):
    tenant = f"{user.device}{LONG}"

    def call():
        return office.call(headers=office.speaking(CHAT, tenant), max_tokens=7).status

    office.manage("PUT", f"tenants/{tenant}", {"tier": "pro", "usd_per_day": "unlimited"})
    assert [call(), call()] == [200, 200]
    office.manage("PUT", f"tenants/{tenant}", {"usd_per_day": None})
    assert call() == 429
    billed = f"usage?tenant={tenant}"
    wait_for(lambda: [row["calls"] for row in office.get(billed)["rows"]] == [2], "the ledger")
    page, dialog = user.visit(office, page="tenants"), dialog_of(user)
    limits = user.row("Limits", tenant)
    expect(limits).to_contain_text("Blocked")
    expect(limits.locator("[data-limit=usd_per_day]")).to_contain_text("$0.62 of $0.50 a day")
    expect(limits.locator("[data-limit=requests_per_minute]")).to_contain_text("of 600 requests")
    expect(user.row("Tenants", tenant)).to_contain_text("Blocked")
    check(user, "tenants")

    user.press(limits.get_by_role("link"))
    user.press(button(user.settled(), "Change plan"))
    user.fill(dialog.get_by_label("USD a day", exact=True), "5")
    page.keyboard.press("Enter")
    expect(dialog.get_by_role("alert")).to_be_in_viewport(ratio=0.9)
    user.fill(dialog.get_by_label("A key with manage"), MANAGER)
    check(user, "plan")
    confirm(user, "Save the plan", "on the tier pro, with $5.00 a day")
    expect(limits).to_contain_text("Active")
    user.press(button(page, "Change plan"))
    confirm(user, "Save the plan", "Nothing was changed")

    user.press(button(page, "Suspend"))
    confirm(user, "Suspend", "is suspended")
    expect(limits).to_contain_text("Suspended")
    assert call() == 403
    check(user, "tenant")
    user.press(button(page, "Resume"))
    confirm(user, "Resume", "is active again")

    user.open("Usage")
    page.get_by_label("Group by").select_option("tenant,model")
    expect(user.row("Bill", tenant)).to_contain_text("large$0.62")
    check(user, "usage")
    bill = csv.DictReader(saved(user, button(page, "Download CSV")))
    [own] = [row for row in bill if row["tenant"] == tenant]
    assert (own["model"], own["calls"], own["cost_usd"]) == ("large", "2", "0.62")
    expect(user.told).to_contain_text(f"pacer-bill-{datetime.now(UTC):%Y-%m}")
    page.get_by_label("Month").select_option(index=2)
    expect(user.card("Bill")).to_contain_text("No use in this month")
    assert call() == 200


def test_no_tenant_is_left_out_in_silence(user, start_gateway, upstream):
    gateway = start_gateway(one_model(upstream, model={"price": {"input": 100, "output": 100}}))
    with gateway.connect() as connection:
        for tenant in ["top", "top", *(f"t{n:03}" for n in range(204))]:
            connection.request("POST", PATHS["chat"], ask(1), {"x-pacer-tenant": tenant})
    total = "/pacer/report?columns=calls"
    wait_for(lambda: gateway.request("GET", total).json["total"]["calls"] == 206, "the traces")
    user.visit(gateway, key=None, page="tenants")
    expect(user.card("Tenants")).to_contain_text("Showing 200 of 205 tenants")
    for title in ("Limits", "Tenants"):
        expect(user.card(title).locator("td").first).to_have_text("top")
    user.press(user.card("Limits").get_by_role("link", name="Next page"))
    expect(user.card("Limits")).to_contain_text("21 to 40 of 205 tenants")


def job_row(user, job):
    return user.card("All jobs").locator("tr", has=user.page.locator(f"[title='{job.id}']"))


@everywhere
def test_jobs_are_read_decided_and_fetched(user, office):
    tenant = f"{user.device}-jobs{LONG}"
    refund, chat = (office.speaking(workflow, tenant) for workflow in (REFUND, CHAT))
    wrong = [each | {"body": ask(n, user="wrong")} for n, each in enumerate(items(20))]
    failing = submit(office, items(1) + wrong[1:], chat)
    raced, reviewed = submit(office, items(1), refund), submit(office, items(25), refund)
    failing.ended(), raced.reaches("awaiting_approval"), reviewed.reaches("awaiting_approval")
    page, dialog = user.visit(office, page="jobs"), dialog_of(user)
    check(user, "jobs")

    user.press(button(job_row(user, raced), "Cancel"))
    assert raced.request("POST", "/approve", headers=bearer("approver")).status == 200
    confirm(user, "Cancel the job", "Nothing was cancelled: the job was approved by approver")

    user.press(button(job_row(user, reviewed), "Review"))
    user.fill(dialog.get_by_label("An approver's key"), APPROVER)
    page.keyboard.press("Enter")
    expect(dialog.locator(".said")).to_have_text([f"answer-{n}" for n in range(25)])
    user.fill(dialog.get_by_label("Reason"), "<b>checked</b>")
    check(user, "review")
    confirm(user, "Approve", "25 answers released")
    expect(job_row(user, reviewed)).to_contain_text("approved by approver · <b>checked</b>")
    results = saved(user, button(job_row(user, reviewed), "Download the results"))
    assert [json.loads(each) for each in results] == reviewed.results()

    expect(job_row(user, failing)).to_contain_text(re.compile("Mostly failed.*19 failed: "))
    user.press(job_row(user, failing).get_by_role("link"))
    expect(user.row("Failures", "No such parameter.")).to_have_count(19)
    check(user, "job")
    assert len(saved(user, button(page, "Download the failures"))) == 19


def test_a_job_that_is_decided_meanwhile_offers_nothing(user, office):
    refund, chat = (office.speaking(workflow, "default") for workflow in (REFUND, CHAT))
    rejected, taken = submit(office, items(1), refund), submit(office, items(1), refund)
    hanging = submit(office, [{"body": ask(1, user="hang")}], chat)
    lines = [line(0), line(1, user="wrong")]
    batch = Script(office, "app", **{"x-pacer-workflow": CHAT}).run(lines)
    rejected.reaches("awaiting_approval"), taken.reaches("awaiting_approval")
    page, dialog = user.visit(office, page="jobs"), dialog_of(user)

    def review(job):
        user.press(button(job_row(user, job), "Review"))
        user.fill(dialog.get_by_label("An approver's key"), APPROVER)
        page.keyboard.press("Enter")
        expect(button(dialog, "Approve")).to_be_visible()

    review(taken)
    taken.request("POST", "/cancel")
    expect(dialog).to_contain_text("There is nothing to decide: it was cancelled")
    expect(dialog.get_by_role("button")).to_have_text(["Close"])
    user.press(button(dialog, "Close"))
    review(rejected)
    confirm(user, "Reject", "The job is rejected, and 1 answer dropped")

    user.press(button(job_row(user, hanging), "Cancel"))
    page.keyboard.press("Enter")  # which keeps it
    expect(dialog).to_have_count(0)
    assert not hanging.get()["ended_at"]
    user.press(button(job_row(user, hanging), "Cancel"))
    confirm(user, "Cancel the job", "Cancelled the job, with 1 item not run")

    user.visit(office, page="jobs", id=batch.pacer_job)
    expect(user.row("Failures", "No such parameter.")).to_contain_text("c1")
    [result] = saved(user, button(page, "Download the results"))
    assert json.loads(result)["custom_id"] == "c0"


def test_capacity_names_what_holds_calls(user, start_gateway, start_upstream):
    metrics = b"vllm:num_requests_running 1\nvllm:num_requests_waiting 7\n"
    upstream, engine = start_upstream(), start_upstream(whole(metrics))
    watched = {"kind": "vllm", "concurrency": "unlimited", "metrics_url": engine.url}
    gateway = start_gateway(one_model(upstream, upstream=watched | {"requests_per_minute": 1}))
    assert gateway.call().status == 200

    def first(path, member):
        return gateway.request("GET", f"/pacer/{path}").json[member][0]

    with gateway.send():
        wait_for(lambda: first("queue", "upstreams")["queued"], "the call to wait")
        wait_for(lambda: first("engines", "engines")["series"], "a sample")
        engine.play(whole(b"", 503))
        wait_for(lambda: not first("engines", "engines")["up"], "the engine to be down")
        user.visit(gateway, key=None, page="capacity")
        expect(user.row("Upstreams", "vllm")).to_contain_text("Held by 1 request a minute")
    expect(user.card("Requests").get_by_role("application")).to_be_visible()
    check(user, "capacity")


def test_capacity_shows_an_open_breaker_without_a_file(user, start_gateway, start_upstream):
    gateway = start_gateway(None, "--upstream", start_upstream(refuse(503)).url)
    wait_for(lambda: gateway.call().status and "has opened" in gateway.log, "the breaker")
    user.visit(gateway, key=None, page="capacity")
    expect(user.row("Upstreams", "1 replica")).to_contain_text(re.compile("Down.*any model down"))
