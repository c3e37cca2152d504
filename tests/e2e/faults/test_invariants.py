"""What must hold when the cache, accept, hedges, cost caps, runs, idempotency keys and jobs meet
faults, reloads and restarts. PACER_SEEDS="2 3 4" tries other seeds."""

import collections
import json
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import mixed_traffic as mix
from harness.failover import story
from harness.gateway import run_pacer
from harness.jobs import ENDED, bearer, submit

SEEDS = [int(seed) for seed in os.environ.get("PACER_SEEDS", "1").split()]
CALLS_IN_A_ROUND, ITEMS = 240, 16
# kill -9 may lose the last second, so the first round's tenants are not held to exact sums.
ROUNDS = ("kill", "reload", "restart", "reload")
CRASHED = ("crashed-a", "crashed-b")
LIMITED = [f"limited-{number}-{name}" for number in range(1, len(ROUNDS)) for name in "ab"]
LIMITED += [f"burst-{number}" for number in range(len(ROUNDS))]
NANO = 1e-9


class Scenario:
    def __init__(self, seed, start_gateway, start_upstream, kept_in):
        self.kept_in = kept_in
        self.chance, self.provider, self.jobs = random.Random(seed), mix.Provider(seed), []
        self.servers = {
            "big": [start_upstream(self.provider) for _ in range(2)],
            "small": [start_upstream(self.provider)],
        }
        self.gateway = start_gateway(self.config(), "--workers", "2")
        self.callers = mix.Callers(self.gateway)

    def config(self):
        return mix.configure(self.servers, LIMITED, self.chance) | self.kept_in

    def reload(self, config):
        seen = len(self.gateway.log)
        self.gateway.reload(config)
        self.gateway.wait_for_log("reloaded", seen)

    def submit_job(self, tenant):
        workflow, name = self.chance.choice(mix.JOB_WORKFLOWS), len(self.jobs)
        questions = [f"job{name}-{n}" for n in range(ITEMS - 3)] + ["q0", "q1", "bad"]
        self.chance.shuffle(questions)
        batch = [mix.request(workflow, tenant, "u", question) for question in questions]
        who = {"x-pacer-tenant": tenant, "x-pacer-user": "u"}
        job = submit(self.gateway, batch, bearer("batch") | who, parallel=4)
        job.headers = bearer("app")
        self.jobs.append((job, batch))

    def disturb(self, how):
        if how != "reload":
            self.gateway.restart(kill=how == "kill")
            return
        broken = self.config()
        del broken["workflows"][self.chance.choice(mix.JOB_WORKFLOWS)]
        broken["keys"] = broken["keys"][: self.chance.randint(1, 2)]
        self.reload(broken)
        time.sleep(0.1)
        self.reload(self.config())

    def play_round(self, number, pool):
        callers, chance = self.callers, self.chance
        self.provider.faults = mix.PASSING_FAULTS + mix.LASTING_FAULTS * (
            ROUNDS[number] == "reload"
        )
        tenants = ["a", "b", *LIMITED[2 * number - 2 : 2 * number]] if number else CRASHED
        for tenant in chance.sample(tenants, 2):
            self.submit_job(tenant)
        busy = [*tenants, *tenants[:2]]
        kinds = [callers.ask, callers.ask_once, callers.ask_in_run, callers.loop]
        calls = [
            pool.submit(kind, random.Random(chance.random()), chance.choice(busy))
            for kind in chance.choices(kinds, [20, 5, 5, 1], k=CALLS_IN_A_ROUND)
        ]
        calls[CALLS_IN_A_ROUND // 4].result()
        self.disturb(ROUNDS[number])
        calls += [pool.submit(callers.ask_at_length, f"burst-{number}", n) for n in range(24)]
        for call in calls:
            call.result()

    def end_job(self, job, batch):
        """One that waits for next month's money is cancelled."""

        def has_stopped(state):
            if state["state"] == "paused":
                job.request("POST", "/resume")
            return state["state"] in ENDED or state["waiting_on"] == "spend_limit_reached"

        job.until(has_stopped)
        return job.request("POST", "/cancel").json, batch, job.results()

    def play(self):
        with ThreadPoolExecutor(16) as pool:
            for number in range(len(ROUNDS)):
                self.play_round(number, pool)
        self.provider.faults = []
        self.ended_jobs = [self.end_job(*each) for each in self.jobs]
        self.gateway.stop()
        self.traces = self.gateway.traces()
        self.received = self.callers.received + [
            mix.Received(batch[r["index"]], mix.said_in(r["body"]), r.get("degraded", []))
            for _, batch, results in self.ended_jobs
            for r in results
            if r["status"] == 200
        ]
        return self


def group(things, key_of):
    groups = collections.defaultdict(list)
    for thing in things:
        groups[key_of(thing)].append(thing)
    return groups


def cost_of(traces):
    return sum(attempt["cost_usd"] or 0 for trace in traces for attempt in trace["attempts"])


def ledger_faults(s):
    """The ledger equals the sum of attempts, and what it calls exact is the provider's count."""
    flags = ["--since", "2d", "--by", "tenant,model", "--format", "json", *s.gateway.source]
    done = run_pacer("usage", *flags)
    if done.returncode:
        yield done.stderr
        return
    rows = {(row["tenant"], row["model"]): row for row in json.loads(done.stdout)["rows"]}
    attempts = [(trace["tenant"], each) for trace in s.traces for each in trace["attempts"]]
    attempts = group(attempts, lambda each: (each[0], each[1]["model"]))
    delivered = {each.facts["serial"] for each in s.received}
    made = group(s.provider.made.items(), lambda each: (each[1].tenant, each[1].model))
    sent = [each.json for servers in s.servers.values() for u in servers for each in u.requests]
    sent = group(sent, lambda body: (body["metadata"]["tenant"], body["model"]))
    for name in rows.keys() | attempts.keys() | sent.keys():
        row = rows.get(name, collections.Counter())
        reported = {serial: each.tokens for serial, each in made[name] if each.has_usage}
        exact = row["output_tokens"] - row["estimated_output_tokens"]
        least = 0 if name[0] in CRASHED else sum(reported[n] for n in reported.keys() & delivered)
        if not least <= exact <= sum(reported.values()):
            yield f"{name}: {exact} exact tokens, not {least} to {sum(reported.values())}"
        costs = [each["cost_usd"] or 0 for _, each in attempts[name]]
        summed = (len(costs), pytest.approx(sum(costs), abs=len(costs) * NANO))
        if name[0] in CRASHED:
            continue
        if (row["attempts"], row["cost_usd"]) != summed:
            yield f"{name}: {row}, against attempts of {summed}"
        if row["attempts"] < len(sent[name]):
            yield f"{name}: {row}, but the provider got {len(sent[name])} requests"


def limit_faults(s):
    """No limit is passed by more than one answer."""
    traces = [trace for trace in s.traces if trace["tenant"] not in CRASHED]
    limited = [trace for trace in traces if trace["tenant"] in LIMITED]
    in_runs = [trace for trace in traces if trace["run"]]
    capped = [trace for trace in traces if trace["workflow"] == "capped"]
    for limit, groups in [
        (mix.TENANT_USD, group(limited, lambda trace: trace["tenant"])),
        (mix.USER_USD, group(limited, lambda trace: (trace["tenant"], trace["user"]))),
        (mix.RUN_USD, group(in_runs, lambda trace: (trace["tenant"], trace["run"]))),
    ]:
        for name, calls in groups.items():
            if cost_of(calls) > limit + max(cost_of([call]) for call in calls) + NANO:
                yield f"{name} spent {cost_of(calls)} of {limit}"
    for trace in capped:
        if cost_of([trace]) > mix.CALL_USD + NANO:
            yield f"a call passed max_cost_usd: {trace}"
    runs = group(s.received, lambda each: (each.asked["metadata"]["tenant"], each.run))
    for (tenant, run), answers in runs.items():
        if run and tenant not in CRASHED and len(answers) > mix.RUN_CALLS:
            yield f"the run {run} of {tenant} got {len(answers)} answers"


def answer_faults(s):
    """No caller gets another's answer, or a lesser one that is not marked."""
    for each in s.received:
        facts, made = each.facts, s.provider.made[each.facts["serial"]]
        wanted = each.asked["metadata"] | {"question": each.asked["messages"][0]["content"]}
        workflow = mix.WORKFLOWS[wanted["workflow"]]
        if not wanted.items() <= facts.items():
            yield f"another's answer: {each}"
        if "accept" in workflow and each.text.startswith("Sure"):
            yield f"an answer that fails accept: {each}"
        is_lesser = made.is_cut or made.model not in (
            "big",
            workflow["models"][0],
        )
        if is_lesser and not each.marks:
            yield f"a lesser answer with no mark: {each}, {made}"
        if is_lesser and each.cache == "hit" and not each.idempotency_key:
            yield f"a lesser answer from the cache: {each}, {made}"
    for trace in s.traces:
        if trace["error_code"] == "answer_rejected" and "big first lost" in story(trace):
            yield f"a good answer was dropped for one that fails accept: {story(trace)}"
    repeats = group(s.received, lambda each: (each.facts["tenant"], each.idempotency_key))
    for (tenant, key), answers in repeats.items():
        if key and len({each.facts["serial"] for each in answers}) > 1:
            yield f"the key {key} of {tenant} got {[each.facts['serial'] for each in answers]}"


def job_faults(s):
    """Each item has one result, which is an error only if the item is at fault."""
    for job, batch, results in s.ended_jobs:
        indexes = [result["index"] for result in results]
        is_cut_short = job["state"] == "cancelled" and job["tenant"] in LIMITED
        wanted = sorted(set(indexes)) if is_cut_short else list(range(ITEMS))
        if indexes != wanted or job["done"] != len(results):
            yield f"{job} has results for {indexes}"
        for result in results:
            is_bad = batch[result["index"]]["messages"][0]["content"] == "bad"
            if result["status"] != (400 if is_bad else 200):
                yield f"an item of {job['id']} ({job['workflow']}) ended as {result}"


def what_happened(s):
    seen = {attempt["reason"] for trace in s.traces for attempt in trace["attempts"]}
    seen |= {mark.strip() for each in s.received for mark in each.marks}
    return seen | {each.cache for each in s.received} | set(s.callers.errors)


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_is_lost_and_no_limit_leaks(start_gateway, start_upstream, kept_in, seed):
    month = time.gmtime().tm_mon
    scenario = Scenario(seed, start_gateway, start_upstream, kept_in).play()
    checks = [ledger_faults, answer_faults, job_faults]
    checks += [limit_faults] if time.gmtime().tm_mon == month else []  # or the limits were reset
    faults = [
        f"{check.__name__} ({len(found)}): {fault}"
        for check in checks
        for found in [list(check(scenario))]
        for fault in found[:4]
    ]
    assert not faults, "\n".join(faults)
    wanted = {"hit", "race", "escalation", "failover", "cost"}
    assert what_happened(scenario) >= wanted | {"spend_limit_reached", "run_budget_exceeded"}
