"""Submits jobs and follows them. Their text is free of the canary, since a job does store it."""

import json

import pytest

from .dialects import answer, request_body, route_of
from .wire import wait_for

ENDED = ("succeeded", "failed", "cancelled", "rejected", "expired")
PREFER = {"prefer": "respond-async"}


@pytest.fixture(params=["sqlite", "postgres"])
def kept_in(request):
    """The top-level keys that choose where jobs are kept."""
    if request.param == "sqlite":
        return {}
    return {"cluster": {"postgres": request.getfixturevalue("postgres").url}}


def bearer(name):
    return {"authorization": f"Bearer sk-canary-{name}-0123456789abcdef"}


def key(name, **more):
    return {"name": name, "key": bearer(name)["authorization"].split()[1]} | more


def ask(number, route="chat", **members):
    return request_body(route, f"question-{number}", **members)


def items(count):
    return [
        {"custom_id": f"c{n}", "url": "/v1/chat/completions", "body": ask(n)} for n in range(count)
    ]


def number_of(request):
    return int(request.body.split(b"question-")[1].split(b'"')[0])


def echo(request):
    """Answers question N with "answer-N", or calls the tool with N if it is offered one."""
    number, tool = number_of(request), "tools" in request.json
    text = json.dumps({"amount": number}) if tool else f"answer-{number}"
    return answer(route_of(request), [text], tool=tool).script(request)


def text_of(result):
    return result["body"]["choices"][0]["message"]["content"]


class Job:
    """`gateway` may be set to another node."""

    def __init__(self, gateway, response, headers=None):
        assert response.status == 202, response
        self.gateway, self.headers, self.accepted = gateway, headers, response
        self.id, self.events_url = response.json["id"], response.json["events_url"]
        self.path = f"/pacer/jobs/{self.id}"

    def request(self, method, action="", body=None, headers=None):
        return self.gateway.request(method, self.path + action, body, headers or self.headers)

    def get(self, headers=None):
        response = self.request("GET", headers=headers)
        assert response.status == 200, response
        return response.json

    def until(self, holds, what="the job"):
        def probe():
            response = self.request("GET")
            assert response.status in (200, 503), response
            return response.status == 200 and holds(response.json) and response.json

        return wait_for(probe, what, 0.05)

    def reaches(self, state):
        return self.until(lambda job: job["state"] == state, state)

    def ended(self):
        return self.until(lambda job: job["state"] in ENDED, "the job's end")

    def results(self):
        response = self.request("GET", "/results")
        assert response.status == 200 and not response.cut, response
        return [json.loads(line) for line in response.body.splitlines()]

    def assert_answered(self, count):
        """It succeeds, and each item has its own answer, once."""
        job = self.ended()
        assert (job["state"], job["done"], job["failed"]) == ("succeeded", count, 0), job
        assert [(r["index"], r["custom_id"], r["status"], text_of(r)) for r in self.results()] == [
            (n, f"c{n}", 200, f"answer-{n}") for n in range(count)
        ]
        return job


def submit(gateway, requests, headers=None, **members):
    body = {"requests": requests} | members
    return Job(gateway, gateway.request("POST", "/pacer/jobs", body, headers), headers)


def submit_call(gateway, body, headers=None, route="chat"):
    return Job(gateway, gateway.call(route, body, PREFER | (headers or {})), headers)
