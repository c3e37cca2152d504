"""Deleting a tenant takes all that is kept of it, on every node, and nothing of another's."""

from harness.batches import Script, line
from harness.dialects import request_body
from harness.jobs import bearer, echo, items, key, submit
from harness.managed import ROOT_KEY, ask, issue, managed_config, presenting, status_with
from harness.wire import wait_for

# One name is inside the other, and each is the other's user.
GONE, KEPT = "acme", "acme-2"
BODY = request_body("chat", "question-1", model="chat")


def speaking_for(tenant):
    return ROOT_KEY | {"x-pacer-tenant": tenant, "x-pacer-workflow": "chat"}


def config_for(upstream, keys=(), **top_level):
    config = managed_config(upstream, keys, **top_level)
    config["workflows"]["chat"]["cache"] = {"ttl": "1h", "scope": "tenant"}
    return config


def leave_things(gateway, tenant):
    """Gives the paths at which they can be read."""
    headers = speaking_for(tenant) | {"x-pacer-user": KEPT if tenant == GONE else GONE}
    job = submit(gateway, items(1), headers)
    job.assert_answered(1)
    call = gateway.call(body=BODY, headers=headers | {"x-pacer-run": "run-1"})
    assert gateway.request("PUT", "/pacer/memo/note", b"plan", headers).status == 204
    paths = [f"/pacer/traces/{call.id}", "/pacer/runs/run-1", "/pacer/memo/note"]
    batch = Script(gateway, "root", **{"x-pacer-tenant": tenant}).run([line(1, model="chat")])
    paths += [job.path, f"{job.path}/results", f"/v1/batches/{batch.id}"]
    paths += [f"/v1/files/{file}/content" for file in (batch.input_file_id, batch.output_file_id)]
    wait_for(lambda: set(statuses(gateway, tenant, paths).values()) == {200}, "all of it", 0.1)
    return paths


def statuses(gateway, tenant, paths):
    return {path: gateway.request("GET", path, None, speaking_for(tenant)).status for path in paths}


def cache_result(gateway, tenant):
    return gateway.call(body=BODY, headers=speaking_for(tenant)).headers["x-pacer-cache"]


def delete(gateway, path):
    response = gateway.request("DELETE", path, None, ROOT_KEY)
    assert (response.status, response.json["data"]) in [(200, "deleted"), (202, "deleting")]
    return response.json


def comes_to_be_gone(gateway, paths):
    wait_for(lambda: set(statuses(gateway, GONE, paths).values()) == {404}, "it to go", 0.1)


def test_a_tenant_is_deleted(start_gateway, start_upstream):
    gateway = start_gateway(config_for(start_upstream(echo), [key("file", tenant=KEPT)]))
    gone, kept = (leave_things(gateway, tenant) for tenant in (GONE, KEPT))
    issued = issue(gateway, tenant=GONE)
    assert delete(gateway, f"/pacer/tenants/{GONE}")["keys_revoked"] == 1
    assert status_with(gateway, issued) == 401
    comes_to_be_gone(gateway, gone)
    assert set(statuses(gateway, KEPT, kept).values()) == {200}
    assert ask(gateway, "GET", f"/pacer/traces?tenant={GONE}")["traces"] == []
    ask(gateway, "GET", f"/pacer/tenants/{GONE}", status=404)
    assert ask(gateway, "GET", f"/pacer/limits?tenant={GONE}")["usd_this_month"] > 0
    assert [cache_result(gateway, tenant) for tenant in (GONE, KEPT)] == ["miss", "hit"]
    again = presenting(issue(gateway, tenant=GONE))
    assert gateway.call(body=BODY, headers=again).status == 200

    # A key in the file cannot be revoked, and a crash does not end the work.
    with gateway.connect() as connection:
        connection.send("DELETE", f"/pacer/tenants/{KEPT}", None, ROOT_KEY)
        wait_for(lambda: gateway.call(body=BODY, headers=bearer("file")).status == 403, "it", 0.05)
        gateway.restart(kill=True)
    wait_for(lambda: set(statuses(gateway, KEPT, kept).values()) == {404}, "it to go", 0.1)


def test_its_data_alone_is_deleted_on_all_nodes(start_nodes, start_upstream, postgres):
    config = config_for(start_upstream(echo), cluster={"postgres": postgres.url})
    first, second = start_nodes(config, count=2)
    gone, kept = (leave_things(first, tenant) for tenant in (GONE, KEPT))
    issued = issue(second, tenant=GONE)
    assert delete(second, f"/pacer/tenants/{GONE}/data")["keys_revoked"] == 0
    for node in (first, second):
        comes_to_be_gone(node, gone)
        assert set(statuses(node, KEPT, kept).values()) == {200}
    call = second.call(body=BODY, headers=presenting(issued))
    assert (call.status, call.headers["x-pacer-cache"]) == (200, "miss")
    assert cache_result(second, KEPT) == "hit"
