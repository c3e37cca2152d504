"""Changes to keys beside calls on several workers, and with each allocation failing in turn."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.managed import ROOT_KEY, ask, issue, managed_config, presenting, set_tenant
from harness.steering import needs_program


def status_of(connection, issued):
    return connection.request("GET", "/v1/models", None, presenting(issued)).status


@pytest.mark.threads
def test_a_key_never_fails_while_others_come_and_go(start_gateway, upstream):
    gateway = start_gateway(managed_config(upstream), "--workers", "3")
    steady, over = [issue(gateway, tenant="acme")], threading.Event()

    def read():
        seen = set()
        with gateway.connect() as connection:
            for _ in range(2000):
                with rotating:
                    seen.add(status_of(connection, steady[-1]))
                if over.wait(0.002):
                    break
        return seen

    def change(number):
        issued = issue(gateway, tenant=f"t{number}")
        set_tenant(gateway, "acme", weight=number + 1)
        with gateway.connect() as connection:
            assert status_of(connection, issued) == 200
            if number % 2:
                ask(gateway, "DELETE", f"/pacer/keys/{issued['id']}")
                assert status_of(connection, issued) == 401

    rotating = threading.Lock()  # so that no reader holds a secret across two rotations
    with ThreadPoolExecutor(6) as pool:
        readers = [pool.submit(read) for _ in range(2)]
        try:
            for start in range(0, 80, 20):  # enough for the tables to grow
                changes = pool.map(change, range(start, start + 20))
                rotated = ask(gateway, "POST", f"/pacer/keys/{steady[0]['id']}/rotate")
                with rotating:
                    steady.append(rotated)
                list(changes)
        finally:
            over.set()
    assert [reader.result() for reader in readers] == [{200}, {200}]


@needs_program
def test_a_change_is_made_whole_or_is_plainly_an_error(start_steered, upstream):
    gateway = start_steered(managed_config(upstream))
    first = issue(gateway, tenant="acme", workflows=["chat"])
    gateway.steering.haste = True

    def attempt(method, path, body=None, headers=ROOT_KEY):
        try:
            response = gateway.request(method, path, body, headers)
        except (ConnectionError, EOFError):
            response = None
        if response and not response.cut and response.status < 500:
            assert response.status < 300, response
            return response.json
        assert gateway.steering.has_struck, response
        return None

    def act():
        asked = {"name": "n", "tenant": "acme", "workflows": ["chat"], "expires": "1d"}
        limit = gateway.steering.rounds + 1000
        with gateway.steering.failing():
            issued = attempt("POST", "/pacer/keys", asked)
            plan = attempt("PUT", "/pacer/tenants/acme", {"per_user": {"max_concurrency": limit}})
            models = attempt("GET", "/v1/models", None, presenting(first))
        assert not models or [model["id"] for model in models["data"]] == ["chat"]
        assert not plan or plan["limits"]["per_user"]["max_concurrency"] == limit
        if issued:
            assert issued.keys() == first.keys() and issued["workflows"] == ["chat"]
            assert ask(gateway, "GET", "/v1/models", by=presenting(issued))["first_id"] == "chat"

    assert gateway.steering.sweep(act, depth=3, calm=3) > 20
