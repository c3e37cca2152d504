"""Each route with each feature, also where the two make no sense together, and upstreams that
answer in the wrong form. A codec has only the hooks that its API needs, and none may be missed."""

import itertools

from harness.dialects import PATHS, ROUTES, answer, request_body
from harness.gateway import one_model
from harness.runs import on_one_model
from harness.upstream import stream, whole

CLASSIFIED = [{"name": "hard", "when": {"difficulty": "high"}, "set": {"max_output_tokens": 9}}]
FEATURES = {
    "cache": {"cache": {"ttl": "1h", "stale_if_error": "1h"}},
    "similar": {"cache": {"ttl": "1h", "similar": {"model": "m"}}},
    "accept": {"accept": {"json": True}},
    "resume": {"resume": True, "on_deadline": "truncate", "stream_upstream": True},
    "fallback": {"fallback_reply": {"text": "Sorry."}},
    "pack": {"max_input_tokens": 12, "on_oversize": "pack", "instructions": "Be brief."},
    "classify": {"classify": {"model": "m"}, "rules": CLASSIFIED, "thinking": {"effort": "low"}},
    "run": {"run": {"max_calls": 1, "on_limit": "wrap_up"}},
}
TWINS = {"/v1/messages/count_tokens": "messages", "/v1/responses/input_tokens": "responses"}
TARGETS = {PATHS[route]: route for route in ROUTES} | TWINS | {"/v1/responses/compact": "responses"}


def test_no_pairing_ends_the_process(start_gateway, upstream):
    budgets = {name: budget | {"max_retries": 0} for name, budget in FEATURES.items()}
    gateway = start_gateway(one_model(upstream, workflows=on_one_model(budgets)))
    answered, calls = set(), itertools.count()
    for path, route in TARGETS.items():
        events = answer("chat" if route == "embeddings" else route).relayed
        for script in (whole(answer(route).body), stream(events), whole({}, status=503)):
            upstream.play(script)
            for workflow, streams in itertools.product(FEATURES, (False, True)):
                body = request_body(route, f"question {next(calls)}", stream=streams)
                for _ in range(2):  # the second may come from the cache, or wrap the run up
                    headers = {
                        "x-pacer-workflow": workflow,
                        "x-pacer-run": f"run-{hash(str(body))}",
                    }
                    response = gateway.request("POST", path, body, headers)
                    assert response.status in (200, 400, 422, 502, 503), (path, workflow, response)
                    answered |= {(path, workflow)} if response.status == 200 else set()
    assert {path for path, _ in answered} == set(TARGETS)
    assert {workflow for _, workflow in answered} == set(FEATURES)
