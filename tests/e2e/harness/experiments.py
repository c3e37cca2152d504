"""Models of known quality, a judge that reads it off their answers, and the experiments' page."""

import json

from .dialects import answer, route_of, usage_of
from .upstream import whole
from .wire import wait_for

SECRET = "whsec_" + "A" * 32
# A call of 11 tokens in and 7 out costs $0.0018 at "large", and a tenth of that at "small".
PRICES = {"large": 100, "small": 10, "judge": 100}


def config_of(upstream, workflows, hook=None, **top_level):
    models = {
        name: {"name": f"real-{name}", "price": {"input": price, "output": price}}
        for name, price in PRICES.items()
    }
    hooks = {"webhooks": {"ops": {"url": hook.url, "secret": SECRET}}} if hook else {}
    upstreams = {"u": {"url": upstream.url, "kind": "openai"}}
    return {"upstreams": upstreams, "models": models, "workflows": workflows} | hooks | top_level


def trying(budget=None, **keys):
    """A workflow on "large" that tries "small"."""
    experiment = {"set": {"models": ["small"]}, "share": "100%", "margin": "20%"} | keys
    return {"models": ["large"], "experiment": experiment} | (budget or {})


def model_of(request):
    return request.json["model"].removeprefix("real-")


def shown_to_judge(request):
    return json.loads(request.json["messages"][-1]["content"])


def say(request, text):
    return answer(route_of(request), [text]).script(request)


def cut_short(text):
    body = answer("chat", [text], usage_of("chat")).body
    body["choices"][0]["finish_reason"] = "length"
    return whole(body)


def models_scoring(score):
    """Each answer ends in `score(model, request)`. The judge adds 1 to the one it sees first."""

    def script(request):
        if (model := model_of(request)) != "judge":
            return say(request, f"{model} scores {score(model, request)}")
        shown = shown_to_judge(request)
        first, second = (9 * float(shown[f"answer_{place}"].split()[-1]) for place in "ab")
        return say(
            request, f"My scores:\n```json\n{json.dumps({'a': first + 1, 'b': second})}\n```"
        )

    return script


def asked(upstream, model):
    return [request for request in upstream.requests if model_of(request) == model]


def entry(gateway, workflow):
    page = gateway.request("GET", "/pacer/experiments")
    assert page.status == 200, page
    [found] = [one for one in page.json["experiments"] if one["workflow"] == workflow]
    return found


def await_entry(gateway, workflow, condition=None, **wanted):
    """Waits until it has those members, and meets the condition."""
    seen = {}

    def holds():
        seen.update(entry(gateway, workflow))
        return seen.items() >= wanted.items() and (not condition or condition(seen))

    try:
        wait_for(holds, f"{wanted} of {workflow}", every=0.1)
    except BaseException as failure:
        failure.add_note(json.dumps(seen, indent=1) + gateway.log)
        raise
    return seen


def call(gateway, workflow, user=None, tenant=None, headers=None, **members):
    named = {"x-pacer-workflow": workflow, "x-pacer-user": user, "x-pacer-tenant": tenant}
    return gateway.call(headers=named | (headers or {}), **members)


def is_candidate(response):
    return "experiment" in response.headers.get("x-pacer-rules", "").split(",")


def rate(gateway, response, **verdict):
    rated = gateway.request("POST", "/pacer/feedback", {"request_id": response.id} | verdict)
    assert rated.status == 200, rated
    return rated.json
