"""What the dashboard's pages ask for. A test in Chromium checks that they do."""

SERIES_COLUMNS = "calls,offered,attainment,error_rate,timeout_rate,ttft_ms.p95,total_ms.p95"

# Each page's requests in waves: a wave goes out together, when the one before it is answered.
Waves = list[list[str]]
OVERVIEW: Waves = [
    ["workflows"],
    [
        "report?since={since}",
        f"series?since={{since}}&by=workflow&columns={SERIES_COLUMNS}",
        "why?since={since}&fixes=off",
        "alerts",
    ],
]
TENANTS: Waves = [
    ["workflows"],
    ["report?since={since}&by=tier", "limits"],
    ["report?since={since}&by=tenant,tier"],
]
CALLS: Waves = [["workflows"], ["traces?since={since}"]]
