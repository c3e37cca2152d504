"""What the dashboard's pages ask for. A test in Chromium checks that they do."""

from dataclasses import dataclass

PERIODS = ["5m", "15m", "1h", "6h", "24h", "7d", "30d"]
# tenant-1 makes 8% of the calls. tenant-120 is about the largest whose traces are read one by one.
FILTERS = [
    "",
    "&workflow=support_answer",
    "&tenant=tenant-1",
    "&tenant=tenant-120&model=large",
]
TENANT_FILTERS = ["", "&tier=free", "&tenant=tenant-1"]
RARE = ["&status=timeout&workflow=technical_plan", "&tenant=tenant-4000&within_budget=false"]


@dataclass(frozen=True)
class Page:
    """Its requests go out together, once `workflows` is answered."""

    paths: list[str]
    filters: list[str]

    def requests(self, since: str, filters: str = "") -> list[str]:
        # Findings are filtered by workflow alone.
        workflow = "".join(f"&{f}" for f in filters.split("&") if f.startswith("workflow="))
        names = {"since": f"since={since}", "scope": f"since={since}{filters}"}
        return [path.format(**names, workflow=workflow) for path in self.paths]


def percentiles(*columns: str) -> str:
    return ",".join(f"{name}.{part}" for name in columns for part in ("p50", "p95", "p99"))


OUTCOMES = "calls,offered,attainment,error_rate,timeout_rate"
AMOUNTS = (
    "input_tokens.mean,output_tokens.mean,output_tokens_per_s,cost_usd,cache_hit_rate,retry_rate"
)
TENANT_COLUMNS = (
    "calls,cost_usd,attainment,refusal_rate,error_rate,timeout_rate,"
    "ttft_ms.p95,queue_ms.p95,total_ms.p95"
)
CAUSES = "why?{since}{workflow}&fixes=off"
MODELS = [
    f"series?{{scope}}&columns={percentiles('ttft_ms', 'tpot_ms', 'total_ms', 'queue_ms')}",
    f"series?{{scope}}&columns={OUTCOMES},{AMOUNTS}",
    "distribution?{scope}",
]

PAGES = {
    "Overview": Page(
        [
            CAUSES,
            f"report?{{scope}}&columns={OUTCOMES},burn_rate,refused,refusal_rate,replayed,ttft_ms,"
            "tpot_ms,total_ms,stages,cost_usd,cost_per_success,cost_estimated_calls",
            "report?{scope}&view=feature"
            "&columns=runs,calls,offered,attainment,burn_rate,end_to_end_ms",
            f"series?{{scope}}&by=workflow&columns={OUTCOMES}",
            "series?{scope}&view=feature&by=workflow&columns=offered,attainment",
            "alerts",
        ],
        FILTERS,
    ),
    "Findings": Page([CAUSES], FILTERS[:2]),
    "Features": Page(
        [
            "report?{scope}&view=feature",
            "series?{scope}&view=feature"
            f"&columns={percentiles('end_to_end_ms', 'first_visible_ms')},cost_per_success",
        ],
        FILTERS,
    ),
    "Calls": Page(["traces?{scope}"], FILTERS + RARE),
    "Calls, slowest": Page(["traces?{scope}&order=slowest"], FILTERS + RARE),
    "Calls of one id": Page(["traces?{since}&id=app-unknown"], [""]),
    "Runs": Page(["traces?{scope}&view=feature"], FILTERS),
    "Runs, slowest": Page(["traces?{scope}&view=feature&order=slowest"], FILTERS[:2]),
    "Models": Page(["report?{scope}&by=model", *MODELS], FILTERS),
    "Models, by upstream": Page(["report?{scope}&by=model,upstream", *MODELS], FILTERS[:1]),
    "Tenants": Page(
        [
            f"report?{{scope}}&by=tier&columns={TENANT_COLUMNS}",
            f"report?{{scope}}&by=tenant,tier&order=cost_usd&limit=200&columns={TENANT_COLUMNS}",
            "limits?limit=20",
            "limits?limit=200",
        ],
        TENANT_FILTERS,
    ),
    "Usage": Page(["limits?limit=20", "usage?by=tenant"], [""]),
    "Capacity": Page(
        [
            "queue",
            "engines?{since}",
            f"series?{{since}}&columns={percentiles('queue_ms')},arrival_rate,goodput",
        ],
        [""],
    ),
    "Engines": Page(["engines?{since}"], [""]),
}
