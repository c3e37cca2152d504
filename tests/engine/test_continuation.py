"""A real engine's stream is cut again and again, and the client must not be able to tell."""

import contextlib
import select
import shutil
import socket

import openai
import pytest
from harness.gateway import Gateway
from harness.upstream import Server
from model_file import model_file

from benchmarks.common.llama import MODEL, llama_server, ollama_server

CAP, CUTS = 30, 3
PROMPTS = (
    "Write a Python function that adds two numbers, then explain it.",
    "Repeat this five times: 你好世界 😀",
)


class CuttingLink(Server):
    """Leads to the engine, and breaks each stream after four events, while `cuts` are left."""

    def __init__(self, to_port):
        self._to_port, self.cuts = to_port, 0
        super().__init__()

    def serve(self, peer, number):
        with socket.create_connection(("127.0.0.1", self._to_port)) as engine:
            events = 0
            while True:
                source = select.select([peer, engine], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                (engine if source is peer else peer).sendall(data)
                events = 0 if source is peer else events + data.count(b"data: ")
                if self.cuts and events >= 4 and b'"finish_reason":"' not in data:
                    self.cuts -= 1
                    return


@pytest.fixture(scope="module", params=["llamacpp", "ollama"])
def cut_engine(request, tmp_path_factory):
    """The link, and a gateway behind it."""
    kind, folder = request.param, tmp_path_factory.mktemp("continuation")
    if kind == "ollama" and not shutil.which("ollama"):
        pytest.skip("ollama is not on PATH")
    start = ollama_server if kind == "ollama" else llama_server
    with contextlib.ExitStack() as stack:
        link = CuttingLink(stack.enter_context(start(folder / "engine.log", model_file(), 1)))
        stack.callback(link.stop)
        upstream = {"url": f"http://127.0.0.1:{link.port}", "kind": kind}
        config = {
            "upstreams": {"u": upstream | {"breaker": {"failures": 1000}}},
            "models": {"m": {"upstream": "u", "name": MODEL}},
            "workflows": {"default": {"resume": True, "max_retries": 10}},
            "retry_budget": {"per_second": 100},
        }
        gateway = Gateway(folder, config)
        stack.callback(gateway.finish)
        yield link, gateway.wait_until_listening()


def ask(gateway, prompt, temperature):
    with (
        openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="none", max_retries=0) as client,
        client.chat.completions.stream(
            model="m",
            messages=[{"role": "user", "content": prompt}],
            max_tokens=CAP,
            temperature=temperature,
            stream_options={"include_usage": True},
        ) as events,
    ):
        chunks = [each.chunk for each in events if each.type == "chunk"]
        assert len({each.id for each in chunks}) == 1
        return events.current_completion_snapshot


@pytest.mark.parametrize("prompt", PROMPTS, ids=["code", "wide characters"])
def test_a_greedy_answer_is_the_same_however_it_is_cut(cut_engine, prompt):
    link, gateway = cut_engine
    link.cuts = 0
    whole = ask(gateway, prompt, 0)
    link.cuts = CUTS
    cut = ask(gateway, prompt, 0)
    assert cut.choices[0].message.content == whole.choices[0].message.content
    assert cut.choices[0].finish_reason == whole.choices[0].finish_reason
    assert cut.usage.prompt_tokens == whole.usage.prompt_tokens
    assert cut.usage.completion_tokens == whole.usage.completion_tokens
    assert link.cuts < CUTS


def test_a_sampled_answer_is_mended_too(cut_engine):
    link, gateway = cut_engine
    link.cuts = CUTS
    answer = ask(gateway, "Tell a long story about a lighthouse.", 1)
    assert answer.choices[0].message.content
    assert answer.usage.completion_tokens <= CAP
