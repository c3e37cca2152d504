"""A model that never stops calling tools, and a small agent that names no run."""

import json
import uuid

import pytest

from .dialects import PROMPT, TOOL, Answer, answer, route_of
from .gateway import Gateway
from .upstream import Upstream

CITY = {"city": "canary wharf", "days": 2}
NAMES = ("call_1", "toolu_1", "item_1", "resp_1")


def random_ids(name):
    return f"{name[:-1]}{uuid.uuid4().hex}"


def same_ids(name):
    return name


def name_of(tool):
    return tool.get("function", tool)["name"]


def offered(body):
    """The tools that the model may call."""
    if body.get("tool_choice") in ("none", {"type": "none"}):
        return []
    return [name_of(tool) for tool in body.get("tools", [])]


def looping(ids=random_ids, arguments=lambda: CITY, comments=False):
    """The script of a model that calls the first tool on offer, whenever it may. With
    `comments`, a whole answer on Responses has a message before its call."""

    def script(request):
        tools = offered(request.json)
        text = json.dumps(arguments(), separators=(",", ":"))
        pieces = (text[:5], text[5:]) if tools else None
        made = answer(route_of(request), pieces, tool=bool(tools))
        names = {name: ids(name) for name in NAMES} | {TOOL: tools[0] if tools else TOOL}

        def rename(data):
            for old, new in names.items():
                data = data.replace(f'"{old}"'.encode(), f'"{new}"'.encode())
            done = b'"type":"function_call"'
            return data.replace(done, done + b',"status":"completed"')

        body = json.loads(rename(json.dumps(made.body, separators=(",", ":")).encode()))
        if comments and tools and "output" in body:
            body["output"].insert(0, answer("responses").body["output"][0] | {"id": ids("msg_1")})
        return Answer(body, [rename(each) for each in made.events], [], []).script(request)

    return script


def agent_fixtures(configure):
    """The fixtures `shared`, `upstream` and `gateway`: one gateway for a module, before a model
    that loops."""

    @pytest.fixture(scope="module")
    def shared(tmp_path_factory):
        server = Upstream(looping())
        node = Gateway(tmp_path_factory.mktemp("agents"), configure(server), "--workers", "3")
        yield node.wait_until_listening(), server
        node.finish()
        server.stop()

    @pytest.fixture
    def upstream(shared):
        shared[1].play(looping())
        shared[1].requests.clear()
        return shared[1]

    @pytest.fixture
    def gateway(shared, upstream):
        return shared[0]

    return shared, upstream, gateway


def events_of(response):
    lines = [line[5:].strip() for line in bytes(response.body).splitlines() if line[:5] == b"data:"]
    return [json.loads(line) for line in lines if line != b"[DONE]"]


def call_in(route, response, stream):
    """The id, name and arguments of an answer's call."""
    if route == "chat":
        choices = [each["choices"] for each in (events_of(response) if stream else [response.json])]
        turns = [each[0]["delta" if stream else "message"] for each in choices if each]
        calls = [call for turn in turns for call in turn.get("tool_calls", [])]
        text = "".join(call["function"].get("arguments", "") for call in calls)
        return calls[0]["id"], calls[0]["function"]["name"], json.loads(text)
    if not stream:
        [block] = response.json["content"]
        return block["id"], block["name"], block["input"]
    events = events_of(response)
    [block] = [each["content_block"] for each in events if "content_block" in each]
    text = "".join(each.get("delta", {}).get("partial_json", "") for each in events)
    return block["id"], block["name"], json.loads(text)


class Agent:
    """`form` is chat, messages or responses; or, on Responses, item_reference, previous or
    conversation. As frameworks do, it spells a call's arguments in its own way."""

    def __init__(self, workflow, form="chat", stream=False, prompt=None, tools=(TOOL,), **headers):
        self.form, self.route = form, form if form in ("chat", "messages") else "responses"
        self.headers = {f"x-pacer-{key}": value for key, value in headers.items()}
        self.headers["x-pacer-workflow"] = workflow
        self.turns = [{"role": "user", "content": prompt or f"{PROMPT} {uuid.uuid4()}"}]
        shapes = {
            "chat": lambda name: {"type": "function", "function": {"name": name}},
            "responses": lambda name: {"type": "function", "name": name},
            "messages": lambda name: {"name": name, "input_schema": {"type": "object"}},
        }
        self.members = {"stream": stream, "tools": [shapes[self.route](name) for name in tools]}
        if form == "conversation":
            self.members["conversation"] = f"conv_{uuid.uuid4().hex}"

    def ask(self, gateway):
        history = {"input" if self.route == "responses" else "messages": self.turns}
        return gateway.call(self.route, headers=self.headers, **history, **self.members)

    def step(self, gateway, result="sunny"):
        """Makes a call, and runs the tool that it asks for."""
        response = self.ask(gateway)
        if response.status == 200 and "x-pacer-run-limit" not in response.headers:
            self.take(response, result)
        return response

    def steps(self, gateway, count):
        """The runs that so many steps were in."""
        responses = [self.step(gateway) for _ in range(count)]
        assert [each.status for each in responses] == [200] * count, responses
        return [each.headers["x-pacer-run"] for each in responses]

    def take(self, response, result):
        stream = self.members["stream"]
        if self.route == "responses":
            self._take_items(
                events_of(response)[-1]["response"] if stream else response.json, result
            )
            return
        call, name, arguments = call_in(self.route, response, stream)
        arguments = dict(reversed(arguments.items()))
        if self.route == "chat":
            function = {"name": name, "arguments": json.dumps(arguments, indent=1)}
            calls = [{"id": call, "type": "function", "function": function}]
            self.turns += [{"role": "assistant", "tool_calls": calls}]
            self.turns += [{"role": "tool", "tool_call_id": call, "content": result}]
        else:
            used = {"type": "tool_use", "id": call, "name": name, "input": arguments}
            brought = {"type": "tool_result", "tool_use_id": call, "content": result}
            self.turns += [{"role": "assistant", "content": [used]}]
            self.turns += [{"role": "user", "content": [brought]}]

    def _take_items(self, reply, result):
        [item] = reply["output"]
        output = {"type": "function_call_output", "call_id": item["call_id"], "output": result}
        if self.form == "responses":
            self.turns += [item, output]
        elif self.form == "item_reference":
            self.turns += [{"type": "item_reference", "id": item["id"]}, output]
        else:
            self.turns = [output]
        if self.form == "previous":
            self.members["previous_response_id"] = reply["id"]
