"""Lists of keys that are empty, gone or very long."""

import json

import pytest
from harness.gateway import one_model, run_pacer

KEYS = [{"name": "shop", "key": "shop-" + "k" * 20, "tenant": "acme"}]
SHOP = {"authorization": f"Bearer {KEYS[0]['key']}"}


@pytest.mark.parametrize("starts_open", [False, True])
def test_a_gateway_that_has_had_keys_is_never_opened_by_a_reload(serve, upstream, starts_open):
    gateway = serve() if starts_open else serve(keys=KEYS)
    gateway.reload(one_model(upstream, keys=KEYS))
    gateway.wait_for_log("reloaded")
    for without in ({"keys": []}, {"keys": None}, {}):
        start = len(gateway.log)
        gateway.reload(one_model(upstream, **without))
        gateway.wait_for_log("reload refused.*keys", start)
        assert gateway.call().status == 401
        assert gateway.request("GET", "/pacer/limits").status == 401
        assert gateway.request("GET", "/pacer/limits", headers=SHOP).status == 403


def test_an_empty_list_does_not_start_an_open_gateway(upstream, tmp_path):
    (tmp_path / "pacer.yaml").write_text(json.dumps(one_model(upstream, keys=[])))
    done = run_pacer("serve", "--listen", "127.0.0.1:0", cwd=tmp_path)
    assert done.returncode == 2 and "keep at least one key" in done.stderr


def test_leaving_keys_out_is_for_loopback_alone(upstream, tmp_path):
    (tmp_path / "pacer.yaml").write_text(json.dumps(one_model(upstream, listen="0.0.0.0:4100")))
    done = run_pacer("check", cwd=tmp_path)
    assert done.returncode == 2 and "listen: " in done.stderr and "not a loopback" in done.stderr


def many(upstream, count, workflows):
    lines = [f"upstreams: {{u: {{url: '{upstream.url}'}}}}", "models: {m: {}}", "tiers: {pro: {}}"]
    lines += ["workflows:", *(f"  w{n}: {{models: [m]}}" for n in range(8)), "tenants:"]
    lines += [f"  t{n}: {{tier: pro}}" for n in range(count)]
    lines += ["keys:", f"- {{name: ops, key: {'a' * 20}, admin: true}}"]
    lines += [f"- {{name: all, key: {'b' * 20}, workflows: &all [w0, w1, w2, w3, w4, w5, w6, w7]}}"]
    lines += [f"- {{name: k{n}, key: k{n:019}, tenant: t{n}{workflows}}}" for n in range(count)]
    return "\n".join(lines)


@pytest.mark.parametrize(("count", "workflows"), [(50_000, ""), (15_000, ", workflows: *all")])
def test_a_file_within_its_limit_loads(start_gateway, upstream, count, workflows):
    gateway = start_gateway(many(upstream, count, workflows))
    assert gateway.config_file.stat().st_size > count * 75
    response = gateway.call(model="w7", headers={"authorization": f"Bearer k{count - 1:019}"})
    assert gateway.trace(response)["tenant"] == f"t{count - 1}"
    for page in ("limits", "workflows"):
        assert (
            gateway.request("GET", f"/pacer/{page}", headers={"x-api-key": "a" * 20}).status == 200
        )
