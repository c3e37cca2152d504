"""`pacer serve` with only the providers' variables. Every base URL is a server of the test's."""

import pytest
from harness.clouds import says_hello
from harness.dialects import CANARY, healthy
from harness.gateway import Gateway, run_pacer
from harness.nginx import reserve_port
from harness.upstream import SlowLink


def root(server):
    return server.url.removesuffix("/v1")


def test_each_name_reaches_its_provider_with_its_key_and_price(start_gateway, start_upstream):
    openai, anthropic, groq, together = (start_upstream() for _ in range(4))
    gemini = start_upstream(says_hello)
    env = {
        f"{name}_API_KEY": f"{CANARY}-{name}" for name in ("OPENAI", "ANTHROPIC", "GROQ", "GOOGLE")
    }
    env |= {
        "OPENAI_BASE_URL": f"{openai.url}/",
        "ANTHROPIC_BASE_URL": f"{root(anthropic)}/claude",
        "GROQ_API_BASE": groq.url,
        "TOGETHER_API_KEY": CANARY,
        "TOGETHER_BASE_URL": f"{root(together)}/.",
        "GOOGLE_GEMINI_BASE_URL": root(gemini),
        "AZURE_OPENAI_API_KEY": CANARY,
        "MISTRAL_API_KEY": " ",
    }
    gateway = start_gateway(None, env=env)
    assert "found OPENAI_API_KEY and OPENAI_BASE_URL, so serving openai at 127." in gateway.log
    assert gateway.log.count("so serving") == 5
    assert "AZURE_OPENAI_API_KEY is set, but azure is not served" in gateway.log

    def speak(request):
        request.target = request.target.removeprefix("/claude")
        return healthy(request)

    anthropic.play(speak)
    cases = [  # asked for, the server, its name there, and whether it has a price
        ("gpt-4.1-mini", openai, "gpt-4.1-mini", True),
        ("claude-sonnet-5", anthropic, "claude-sonnet-5", True),
        ("anthropic/claude-sonnet-5", anthropic, "claude-sonnet-5", True),
        ("claude-of-next-year", anthropic, "claude-of-next-year", False),
        ("openai/gpt-oss-120b", groq, "openai/gpt-oss-120b", True),
        ("groq/my-tuning", groq, "my-tuning", False),
        ("my-own-model", openai, "my-own-model", False),
    ]
    for asked, server, name, _ in cases:
        server.requests.clear()
        response = gateway.call(model=asked, headers={"authorization": "Bearer the-apps"})
        assert response.status == 200, (asked, response)
        assert server.request().json["model"] == name
    assert openai.request().headers["authorization"] == f"Bearer {CANARY}-OPENAI"
    assert anthropic.request().headers["x-api-key"] == f"{CANARY}-ANTHROPIC"
    assert gateway.call("messages", model="gemini-2.5-flash").status == 200
    assert gemini.request().target == "/v1beta/models/gemini-2.5-flash:generateContent"
    assert gemini.request().headers["x-goog-api-key"] == f"{CANARY}-GOOGLE"

    seen = [(trace["model"], bool(trace["cost_usd"])) for trace in gateway.traces(len(cases) + 1)]
    assert seen == [(case[0], case[3]) for case in cases] + [("gemini-2.5-flash", True)]
    listed = [each["id"] for each in gateway.request("GET", "/v1/models").json["data"]]
    assert {"gpt-4.1-mini", "claude-sonnet-5", "openai/gpt-oss-120b"} <= set(listed)
    assert len(set(listed)) == len(listed) and "*" not in "".join(listed)

    # A host tells names apart by case, may have no /v1, and gets the Messages API translated.
    def at_root(request):
        assert request.target == "/chat/completions"
        request.target = f"/v1{request.target}"
        return healthy(request)

    together.play(at_root)
    name = next(each for each in listed if each.startswith("meta-llama/Llama-"))
    assert gateway.call("messages", model=name).status == 200
    assert together.request().json["model"] == name


def test_what_cannot_start_says_why(tmp_path, cleanup, upstream):
    port = reserve_port(cleanup)

    def refusal(url, listen=f"127.0.0.1:{port}"):
        env = {"OPENAI_API_KEY": CANARY, "OPENAI_BASE_URL": url}
        done = run_pacer("serve", "--listen", listen, cwd=tmp_path, env=env)
        assert done.returncode == 2 and CANARY not in done.stderr
        return done.stderr

    hosts = (
        "127.0.0.1 LocalHost. app.localhost 127.1 2130706433 0x7f.1 0.0.0.0 [::1] [::ffff:7f00:1]"
    )
    for host in hosts.split():
        assert "OPENAI_BASE_URL is pacer itself" in refusal(f"http://{host}:{port}/v1"), host
    assert "is pacer itself" in refusal(f"http://127.0.0.1:{port}", f"localhost:{port}")
    assert "not a loopback address" in refusal(upstream.url, f"0.0.0.0:{port}")
    assert "OPENAI_BASE_URL: a URL must start with" in refusal(f"{CANARY}:1")
    assert "OPENAI_API_KEY" in run_pacer("serve", cwd=tmp_path).stderr
    assert run_pacer("check", cwd=tmp_path, env={"OPENAI_API_KEY": CANARY}).returncode == 2
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("through", ["a proxy", "another pacer"])
def test_a_loop_ends_at_its_first_turn(through, cleanup, tmp_path, start_gateway):
    port = reserve_port(cleanup)
    if through == "a proxy":
        cleanup.callback((other := SlowLink(port)).stop)
    else:
        other = start_gateway(None, env={"OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1"})
    env = {"OPENAI_BASE_URL": f"http://127.0.0.1:{other.port}/v1"}
    gateway = Gateway(tmp_path, None, env=env, listen=f"127.0.0.1:{port}")
    cleanup.callback(gateway.finish)
    gateway.wait_until_listening()
    for response in (gateway.call(), gateway.request("POST", "/v1/images/generations", b"{}")):
        assert response.status == 400 and "loop" in response.json["error"]["message"]
    [trace] = gateway.traces(1)
    assert len(trace["attempts"]) == 1
