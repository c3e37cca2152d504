from collections.abc import Iterator
from dataclasses import replace

from benchmarks.common.command import Columns, exit_with, workspace
from benchmarks.common.process import Json, Spoiled
from benchmarks.common.results import Verdict, identity, parser_for, report
from benchmarks.common.runs import Result, Run, perform_all
from benchmarks.common.traces import MOONCAKE

REPLICAS = 4
TRACE_S = 900
SPEED = 8
# 480 ms and 16 ms, sped up like the trace, so that as many calls overlap as would at its own pace.
TIMING = f"--ttft-ms {480 // SPEED} --tpot-ms {16 // SPEED}"
CACHE_TOKENS = {"400k": 400_000, "2m": 2_000_000}

COLUMNS: Columns = {
    "replicas": ("Replicas", "{}"),
    "cache_tokens": ("Cache of each", "{:,}"),
    "hit_rate": ("Prefix hit rate", "{:.1%}"),
    "busiest_share": ("Calls on the busiest", "{:.1%}"),
}


def runs_for(case: str, groups: Json) -> Iterator[Run]:
    cache = f"{TIMING} --prefix-cache-tokens "
    run = Run(case, "pacer", groups, cache + str(CACHE_TOKENS[case]), replicas=REPLICAS, chat={})
    yield replace(run, way="nginx")
    yield run
    # What routing could reach if the replicas shared their caches.
    yield Run(case, "direct", groups, cache + str(REPLICAS * CACHE_TOKENS[case]))


def figures_of(result: Result) -> Json:
    def total(name: str) -> int:
        return sum(engine[name] for engine in result.engines)

    run, bench = result.run, result.bench
    if bench["completed"] != bench["calls"]:
        raise Spoiled(f"{run.case}, {run.way}: calls failed: {bench['errors']}")
    return identity(result) | {
        "calls": bench["calls"],
        "replicas": run.replicas,
        "cache_tokens": CACHE_TOKENS[run.case] * REPLICAS // run.replicas,
        "hit_rate": total("cached_tokens") / total("input_tokens"),
        "busiest_share": max(engine["requests"] for engine in result.engines) / total("requests"),
    }


def judge(figures: list[Json]) -> Iterator[Verdict]:
    round_robin = {row["case"]: row["hit_rate"] for row in figures if row["way"] == "nginx"}
    for row in figures:
        if row["way"] == "pacer":
            rate, rival = row["hit_rate"], round_robin[row["case"]]
            target, verdict = f"over round robin's {rival:.1%}", "met" if rate > rival else "missed"
            yield Verdict(row["case"], "Prefix hit rate", rate, f"{rate:.1%}", target, verdict)


def main() -> int:
    about = "Measures prefix cache hits on four simulated replicas, beside nginx's round robin."
    arguments = parser_for("affinity", about, list(CACHE_TOKENS)).parse_args()
    replay = {
        "workflow": "chat",
        "stream": False,
        "trace": MOONCAKE.path_in(arguments.traces),
        "trace_to": f"{TRACE_S // 10 if arguments.quick else TRACE_S}s",
        "trace_speed": SPEED,
        "trace_block_tokens": 512,
    }
    cases = [case for case in CACHE_TOKENS if case in (arguments.only or CACHE_TOKENS)]
    runs = [run for case in cases for run in runs_for(case, {"chat": replay})]
    with workspace(arguments.keep) as folder:
        figures = [figures_of(result) for result in perform_all(runs, folder, arguments.jobs)]
    verdicts = [] if arguments.quick else list(judge(figures))
    return report(figures, COLUMNS, verdicts, MOONCAKE.credit, arguments.format)


if __name__ == "__main__":
    exit_with(main)
