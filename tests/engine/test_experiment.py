"""Two lower output caps are tried on a real model, with no judge and no feedback."""

from harness.experiments import await_entry, call, entry, is_candidate
from harness.gateway import Gateway

COUNTRIES = ("France", "Spain", "Italy", "Japan", "Egypt", "Peru", "Kenya", "Norway")
USERS = 40


def workflow(cap):
    experiment = {"set": {"max_output_tokens": cap}, "mode": "Canary", "share": "50%"}
    return {"models": ["small"], "max_output_tokens": 200, "experiment": experiment}


def ask(gateway, name, number):
    prompt = f"What is the capital of {COUNTRIES[number % len(COUNTRIES)]}? Answer in one sentence."
    response = call(gateway, name, f"user-{number}", prompt=prompt, temperature=0)
    assert response.status == 200, response
    return is_candidate(response), response.json["choices"][0]["finish_reason"]


def test_the_cap_that_cuts_answers_short_is_stopped(engine, tmp_path):
    config = {
        "upstreams": {"local": {"url": f"{engine}/v1", "kind": "llamacpp"}},
        "models": {"small": {"name": "smollm2"}},
        "workflows": {"tight": workflow(4), "roomy": workflow(100)},
    }
    gateway = Gateway(tmp_path, config).wait_until_listening()
    try:
        roomy, tight = [], []
        while len(tight) < USERS and entry(gateway, "tight")["state"] == "running":
            tight.append(ask(gateway, "tight", len(tight)))
            roomy.append(ask(gateway, "roomy", len(roomy)))
        stopped = await_entry(gateway, "tight", state="stopped", result="worse", share=0)
        print(f"The cap of 4 was stopped after {stopped['calls']} calls: {stopped['quality']}")
        assert (True, "length") in tight and (True, "stop") in roomy
        served = [number for number, (was_candidate, _) in enumerate(tight) if was_candidate]
        assert ask(gateway, "tight", served[-1]) == (False, "stop")
        assert entry(gateway, "roomy")["state"] == "running"
    finally:
        gateway.finish()
