"""GET /pacer/limits: the list of tenants."""

from harness.gateway import one_model

PRICE = {"price": {"input": 25000, "output": 5000}}  # a call costs $0.31


def test_the_blocked_and_the_top_spenders_come_first_and_none_is_left_out(start_gateway, upstream):
    tiers = {"capped": {"usd_per_day": 0.32}}
    config = one_model(upstream, model=PRICE, tiers=tiers, tenants={"poor": {"tier": "capped"}})
    gateway = start_gateway(config)

    def call(tenant):
        return gateway.call(headers={"x-pacer-tenant": tenant}, prompt="Hi").status

    def listed(query=""):
        return gateway.request("GET", f"/pacer/limits{query}").json

    others = [f"t{n:03}" for n in range(205)]
    assert {call(name) for name in ["rich", "rich", "poor", *others]} == {200}
    assert listed("?tenant=poor")["blocked_by"] is None
    assert call("poor") == 429  # just short of its limit

    first, rest = listed(), listed("?offset=200")
    assert (first["tenants_tracked"], first["tenants_blocked"]) == (207, 1)
    assert [each["tenant"] for each in first["tenants"] + rest["tenants"]] == [
        *("poor", "rich", *others)
    ]
    poor = first["tenants"][0]
    assert (poor["blocked_by"], poor["limits"]["usd_per_day"]["used"]) == ("usd_per_day", 0.31)

    tiers["capped"]["usd_per_day"] = 1
    gateway.reload(config)
    gateway.wait_for_log("reloaded")
    assert listed("?limit=1")["tenants_blocked"] == 0
