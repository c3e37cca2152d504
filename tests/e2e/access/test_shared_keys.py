"""Keys and tenants on PostgreSQL: several nodes, outages, and the move there from SQLite."""

import shutil

from harness.gateway import run_pacer
from harness.managed import ROOT_KEY, ask, issue, managed_config, set_tenant, status_with
from harness.wire import wait_for


def on(postgres, upstream, has_keys=True):
    config = managed_config(upstream, cluster={"postgres": postgres.url})
    return {name: value for name, value in config.items() if has_keys or name != "keys"}


def comes_to(node, issued, status):
    wait_for(lambda: status_with(node, issued) == status, f"status {status}", 0.1)


def test_a_change_is_in_force_at_once_on_its_node_and_then_on_all(
    start_gateway, upstream, postgres
):
    first = start_gateway(on(postgres, upstream))
    second = start_gateway(on(postgres, upstream, has_keys=False))
    issued = issue(first, tenant="acme")
    assert status_with(first, issued) == 200
    wait_for(lambda: second.call().status == 401, "the open node to close", 0.1)
    comes_to(second, issued, 200)
    set_tenant(first, "acme", suspended=True)
    assert status_with(first, issued) == 403
    comes_to(second, issued, 403)
    ask(first, "DELETE", f"/pacer/keys/{issued['id']}")
    assert status_with(first, issued) == 401
    comes_to(second, issued, 401)
    assert issued["key"][-16:] not in str(postgres.query("SELECT * FROM access_keys, audit"))

    kept = issue(first, tenant="other")
    second.stop()
    shutil.rmtree(second.data_dir)  # as a new node, which knows them before its first call
    done = run_pacer("serve", "-c", second.config_file, "--data-dir", second.data_dir)
    assert done.returncode == 1 and 'Keep at least one under "keys"' in done.stderr, done
    shutil.rmtree(second.data_dir)
    second.write_config(on(postgres, upstream))
    second.restart()
    assert [status_with(second, each) for each in (kept, issued)] == [200, 401]
    assert second.call().status == 401
    second.reload(on(postgres, upstream, has_keys=False))
    second.wait_for_log("Keep at least one")


def test_known_keys_work_while_postgres_is_down(start_gateway, upstream, postgres):
    node = start_gateway(on(postgres, upstream))
    good, revoked, held = (issue(node, tenant=name) for name in ("a", "a", "held"))
    set_tenant(node, "held", suspended=True)
    ask(node, "DELETE", f"/pacer/keys/{revoked['id']}")

    def statuses():
        return [status_with(node, each) for each in (good, revoked, held)] + [node.call().status]

    postgres.server.stop()
    ask(node, "DELETE", f"/pacer/keys/{good['id']}", status=503)
    assert statuses() == [200, 401, 403, 401]
    node.restart(kill=True)
    assert statuses() == [200, 401, 403, 401]
    new = start_gateway(on(postgres, upstream))
    assert [status_with(new, revoked), new.call().status] == [401, 401]
    postgres.server.start()
    wait_for(lambda: node.request("GET", "/pacer/keys", None, ROOT_KEY).status == 200, "it", 0.1)
    assert status_with(node, issue(node)) == 200
    comes_to(new, good, 200)

    node.stop()
    postgres.server.empty_database()
    node.restart()
    assert statuses() == [401] * 4


def test_a_node_goes_by_a_database_that_was_restored(start_gateway, upstream, postgres):
    node = start_gateway(on(postgres, upstream))
    kept, lost = issue(node), issue(node)
    # The log has as many entries as before, but another last one.
    postgres.query(
        f"DELETE FROM access_keys WHERE id = '{lost['id']}';"
        "UPDATE audit SET time_us = time_us + 1 WHERE change = 2"
    )
    comes_to(node, lost, 401)
    assert status_with(node, kept) == 200


def test_keys_survive_the_move_to_postgres_and_back(start_gateway, upstream, postgres):
    old, shared = start_gateway(managed_config(upstream)), on(postgres, upstream)
    kept, revoked, later, held = (issue(old, tenant=name) for name in ("a", "a", "a", "held"))
    rotated = ask(old, "POST", f"/pacer/keys/{kept['id']}/rotate")
    ask(old, "DELETE", f"/pacer/keys/{revoked['id']}")
    set_tenant(old, "held", suspended=True)
    node = start_gateway(shared)
    own = issue(node, tenant="held")

    def migrate():
        old.stop()
        done = run_pacer("migrate", "-c", node.config_file, "--data-dir", old.data_dir)
        assert done.returncode == 0 and "access_keys" in done.stdout, done

    migrate()
    comes_to(node, later, 200)
    keys = kept, rotated, revoked, held, own
    assert [status_with(node, each) for each in keys] == [200, 200, 401, 403, 403]
    log = ask(node, "GET", "/pacer/audit")["entries"]
    assert len(log) == 9
    migrate()
    assert ask(node, "GET", "/pacer/audit")["entries"] == log

    # A node that joins brings its own changes, and none of them undoes a revocation.
    ask(node, "DELETE", f"/pacer/keys/{later['id']}")
    undone = ask(old.restart(), "POST", f"/pacer/keys/{later['id']}/rotate")
    newest = issue(old)
    old.write_config(shared)
    old.restart()
    assert [status_with(old, each) for each in (newest, undone, own)] == [200, 401, 403]
    comes_to(node, newest, 200)

    old.write_config(managed_config(upstream))
    old.restart()
    assert [status_with(old, each) for each in (*keys, undone)] == [200, 200, 401, 403, 403, 401]
    ask(old, "DELETE", f"/pacer/keys/{kept['id']}")
    assert status_with(old, kept) == 401


def test_nodes_that_share_only_valkey_refuse_what_one_alone_would_know(start_nodes, upstream):
    node, _ = start_nodes(managed_config(upstream), count=2)
    wait_for(lambda: ask(node, "GET", "/healthz")["nodes"] == 2, "the other node", 0.1)
    refusal = ask(node, "POST", "/pacer/keys", {"name": "n"}, status=400)
    assert "cluster.postgres" in refusal["error"]["message"]
    ask(node, "PUT", "/pacer/tenants/acme", {"suspended": True}, status=400)
