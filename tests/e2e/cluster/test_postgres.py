"""Several nodes on one PostgreSQL, which is stopped, frozen and restarted under them."""

import contextlib
import select
import signal
import socket
import threading

import pytest
from harness.checks import assert_error
from harness.dialects import SERVED_MODEL
from harness.gateway import Gateway, one_model, run_pacer
from harness.jobs import ask, submit_call
from harness.nginx import reserve_port
from harness.nodes import Load, assert_stored_once, health, node_config, report, wait_for_health
from harness.postgres import PASSWORD, Session
from harness.postgres import Server as Postgres
from harness.processes import freeze
from harness.runs import Run
from harness.upstream import Server
from harness.wire import PATIENCE, wait_for


@pytest.fixture
def start_node(postgres, start_gateway, upstream):
    def start(name="a", url=None, *arguments):
        return start_gateway(node_config(upstream, url or postgres.url, name), *arguments)

    return start


def secret_of(node):
    return (node.data_dir / "secret").read_bytes()


def series_of(request_id):
    return int(request_id.removeprefix("req_"), 16) % 1024 // 4


@pytest.mark.threads
def test_three_nodes_lose_no_call_and_no_trace_whatever_the_server_does(postgres, start_node):
    nodes, server = [start_node(name) for name in "abc"], postgres.server
    with Load(nodes) as load:
        for fail in (server.stop, server.freeze, lambda: server.stop(crash=True)):
            load.go_on()
            wait_for_health(nodes, status="ok", postgres="up")
            fail()
            wait_for_health(nodes, status="degraded", postgres="down")
            load.go_on()
            assert all(health(node)["traces_waiting"] > 0 for node in nodes)
            server.start()
        load.go_on()
    wait_for_health(nodes, status="ok", traces_waiting=0, traces_dropped=0)
    assert_stored_once(nodes[0], load.ids)
    wait_for(lambda: sum(health(n)["traces_written"] for n in nodes) == len(load.ids), "the counts")

    # Any node shows all of them.
    rows = report(nodes[1].source, "--by", "node")
    assert [row["node"] for row in rows] == ["a", "b", "c"]
    served = nodes[2].request("GET", "/pacer/report?by=node").json["rows"]
    assert [row["calls"] for row in served] == [row["calls"] for row in rows]
    assert run_pacer("why", *nodes[0].source).returncode == 0
    assert len({series_of(each) for each in load.ids}) == 3
    assert len({secret_of(node) for node in nodes}) == 1
    assert not list(nodes[0].data_dir.glob("pacer.db*"))


def test_no_call_fails_while_both_stores_fail_in_turn_and_together(
    postgres, valkey, start_nodes, upstream
):
    tier = {"requests_per_minute": 10**6, "max_concurrency": 100}
    config = one_model(upstream, tiers={"default": tier})
    start_nodes(config, count=1)[0].stop()  # so Valkey has a secret of its own already
    shared = {"postgres": postgres.url, "timeout_ms": 700}
    nodes, server = start_nodes(config | {"cluster": shared}), postgres.server
    steps = [
        (valkey.stop, "down", "up"),
        (server.freeze, "down", "down"),
        (valkey.start, "up", "down"),
        (server.restart, "up", "up"),
        (server.stop, "up", "down"),
        (valkey.freeze, "down", "down"),
        (server.start, "down", "up"),
        (valkey.thaw, "up", "up"),
    ]
    with Load(nodes) as load:
        for step, of_valkey, of_postgres in steps:
            step()
            wait_for_health(nodes, valkey=of_valkey, postgres=of_postgres)
            load.go_on(15)
    wait_for_health(nodes, status="ok", traces_waiting=0, traces_dropped=0)
    assert_stored_once(nodes[0], load.ids)
    assert {trace["node"] for trace in nodes[0].traces()} == {socket.gethostname()}

    # A link that one node signs holds on another, even one that starts without PostgreSQL.
    url = Run(nodes[0]).open()["events_url"]
    server.stop()
    assert nodes[1].restart().connect().send("GET", url).response().status == 200
    server.start()


def test_a_node_starts_without_the_server_and_traces_and_runs_outlive_a_kill(postgres, start_node):
    first = start_node("a")
    first.stop()
    postgres.server.stop()
    node = start_node("b")
    assert secret_of(node) != secret_of(first)
    assert_error(node.request("GET", "/pacer/report"), 503, "overloaded", "PostgreSQL at 127.0.0.1")
    done = run_pacer("report", *node.source)
    assert done.returncode == 1 and "Connection refused" in done.stderr
    ids = []
    for kill in (True, False):
        run = Run(node)
        ids += [run.call().id for _ in range(9)]
        run.finish()
        ids.append(node.call().id)  # notes that came before it reach the disk no later
        wait_for_health([node], postgres="down", traces_waiting=len(ids))
        node.restart(kill)
    ids.append(node.call().id)

    postgres.server.start()
    assert_stored_once(node, ids)
    assert secret_of(node) == secret_of(first)
    [runs] = wait_for(
        lambda: [r for r in report(node.source, "--view", "feature") if r["runs"] == 2], "the runs"
    )
    assert runs["calls"] == 18
    series = series_of(node.call().id)
    postgres.server.stop()
    assert series_of(node.restart().call().id) == series


def test_a_frozen_server_does_not_keep_a_node_from_stopping(postgres, start_gateway, upstream):
    # So many that a wait for each would outlast the test's patience.
    hooks = {f"h{n}": {"url": upstream.url, "format": "slack"} for n in range(20)}
    alert = {"name": "a", "metric": "calls", "above": 100, "window": "5s"}
    node = start_gateway(node_config(upstream, postgres.url, "a", alerts=[alert], webhooks=hooks))
    wait_for(lambda: b'"ok"' in node.request("GET", "/pacer/alerts").body, "the first judgement")
    postgres.server.freeze()
    ids = [node.call().id for _ in range(5)]
    wait_for_health([node], traces_waiting=5)
    node.terminate()
    node.process.wait(2 * PATIENCE)  # it takes about 25 s
    node.stop()
    assert "5 traces stay in" in node.log
    postgres.server.thaw()
    done = run_pacer("migrate", "-c", node.config_file, "--data-dir", node.data_dir)
    assert done.stdout.split()[:3] == ["spooled_traces", "5", "ledger"], done.stderr
    assert_stored_once(node, ids)


class Relay(Server):
    """Passes a connection on to PostgreSQL. `on_delivery` is called in place of passing on the
    COMMIT of a transaction that has inserted traces, and is then forgotten."""

    def __init__(self, database):
        self._server_port, self.on_delivery = database.server.port, None
        super().__init__()
        self.url = database.url.replace(f":{self._server_port}/", f":{self.port}/")

    def serve(self, node, _):
        with socket.create_connection(("127.0.0.1", self._server_port)) as server:
            has_traces = False
            while True:
                source = select.select([node, server], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                has_traces |= SERVED_MODEL.encode() in data  # the ledger has no such name
                if source is node and b"COMMIT\0" in data:
                    if has_traces and self.on_delivery:
                        interfere, self.on_delivery = self.on_delivery, None
                        return interfere(server, data)
                    has_traces = False
                (server if source is node else node).sendall(data)


@pytest.fixture
def relay(postgres, cleanup):
    server = Relay(postgres)
    cleanup.callback(server.stop)
    return server


def test_a_commit_whose_answer_is_lost_is_not_repeated(postgres, relay, start_node):
    node, ids, answers = start_node("a", relay.url), [], []

    def swallow_the_answer(server, commit):
        server.sendall(commit)
        answers.append(server.recv(65536))

    def swallow_it_and_kill(server, commit):
        swallow_the_answer(server, commit)
        node.process.kill()

    for interfere in (swallow_the_answer, lambda *_: None, swallow_it_and_kill):
        relay.on_delivery = interfere
        ids.append(node.call().id)
        wait_for(lambda: relay.on_delivery is None, "a delivery")
        if interfere is swallow_it_and_kill:
            wait_for(lambda: node.process.poll() is not None, "the kill")
            node.restart(kill=True)
        wait_for_health([node], status="ok", traces_waiting=0)
    assert len(answers) == 2 and all(b"COMMIT" in answer for answer in answers)
    assert_stored_once(node, ids)


def test_a_node_frozen_in_its_turn_does_not_hold_up_the_others(postgres, relay, start_node):
    frozen, other = start_node("a", relay.url), start_node("b")
    is_over, logged = threading.Event(), len(postgres.server.log)

    def freeze_the_node(*_):
        freeze(frozen.process)
        is_over.wait(60)

    with contextlib.ExitStack() as stack:
        stack.callback(frozen.process.send_signal, signal.SIGCONT)
        stack.callback(is_over.set)
        relay.on_delivery = freeze_the_node
        ids = [frozen.call().id]
        wait_for(lambda: relay.on_delivery is None, "a delivery")
        ids.append(other.call().id)
        assert [trace["node"] for trace in other.traces(1)] == ["b"]
        assert "idle-in-transaction timeout" in postgres.server.log[logged:]
    assert_stored_once(other, ids)


def test_the_manuals_role_works_with_tls_and_scram(
    cleanup, start_gateway, upstream, authority, tmp_path
):
    server = Postgres(tmp_path, {"password_encryption": "scram-sha-256"})
    cleanup.callback(server.close)
    server.offer_tls(*authority.issue("IP:127.0.0.1"))
    with Session(server.start().url_of("postgres")) as session:
        session.query(f"CREATE ROLE gate LOGIN PASSWORD '{PASSWORD}/@'")
        session.query("CREATE DATABASE gate OWNER gate ENCODING 'UTF8' TEMPLATE template0")
    # Only SCRAM over TLS can bind the channel.
    url = f"postgres://gate:{PASSWORD}%2F%40@127.0.0.1:{server.port}/gate"
    url += f"?sslmode=verify-full&channel_binding=require&sslrootcert={authority.file}"

    node = start_gateway(node_config(upstream, url, "a"))
    ids = [node.call().id]
    assert_stored_once(node, ids)
    server.restart(crash=True)
    ids.append(node.call().id)
    assert_stored_once(node, ids)
    # Jobs have a connection of their own, which may come back later.
    wait_for(lambda: node.request("GET", "/pacer/jobs").status == 200, "jobs to go on")
    submit_call(node, ask(0)).reaches("succeeded")

    # The server does not listen at the first address, which is not the cause to tell.
    hosts = f"localhost:{reserve_port(cleanup)},localhost"
    url = url.replace("127.0.0.1", hosts) + "&hostaddr=127.0.0.1,127.0.0.1"
    stranger = start_gateway(node_config(upstream, url, "b"))
    stranger.wait_for_log("does not match host name")
    assert stranger.call().status == 200


def test_a_wrong_password_is_said_but_not_shown(postgres, start_node):
    node = start_node("a", postgres.url.replace(PASSWORD, PASSWORD + "x"))
    assert node.call().status == 200
    assert "password authentication failed" in node.log
    assert health(node)["postgres"] == "down"


@pytest.mark.parametrize("password", [f"a/{PASSWORD}", f"a@{PASSWORD}", f"%zz{PASSWORD}"])
def test_a_url_that_cannot_be_read_is_refused_and_not_shown(postgres, upstream, tmp_path, password):
    node = Gateway(tmp_path, node_config(upstream, postgres.url.replace(PASSWORD, password), "a"))
    assert node.process.wait(30) != 0
    for said in (node.log, run_pacer("report", *node.source).stderr):
        assert "%40" in said and PASSWORD not in said


def test_a_database_of_a_newer_pacer_is_left_alone(postgres, start_node):
    node = start_node()
    postgres.query("UPDATE layouts SET version = version + 1")
    response = node.restart().call()
    wait_for_health([node], postgres="down", traces_waiting=1)
    assert "newer pacer" in node.log and postgres.number("SELECT count(*) FROM traces") == 0
    postgres.query("UPDATE layouts SET version = version - 1")
    assert_stored_once(node, [response.id])
