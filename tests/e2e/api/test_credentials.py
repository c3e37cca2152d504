"""Every source of credentials, against token servers that check what they are sent."""

import json
import os
import random
import threading
from urllib.parse import quote

import pytest
from harness.clouds import converse_body
from harness.dialects import CANARY, UPSTREAM_KEY, healthy
from harness.failover import STEADY, model_of, refuse, stories, story
from harness.identities import CLIENT, REGION, ROLE, SECRET, TENANT, Issuer, botocore_authorization
from harness.upstream import hang, until, whole
from harness.wire import wait_for

KEYS = {"access_key_id": "AKID", "secret_access_key": SECRET}


@pytest.fixture
def issuer(cleanup, tmp_path):
    server = Issuer(tmp_path)
    cleanup.callback(server.stop)
    return server


def each_at(server, upstreams, **top_level):
    """An upstream and a model of each name, which speak chat."""
    usual = {"url": server.url, "routes": ["chat"]}
    return {
        "upstreams": {name: usual | keys for name, keys in upstreams.items()},
        "models": {name: {"upstream": name} for name in upstreams},
    } | top_level


def bedrock(**aws):
    return {"kind": "bedrock", "region": REGION, "aws": aws}


def entra(issuer, **keys):
    usual = {"tenant_id": TENANT, "client_id": CLIENT, "authority_host": issuer.base + "/"}
    return {"kind": "azure", "entra": usual | keys}


def sent(gateway, upstream, model):
    assert model_of(gateway.call(model=model)) == model
    return upstream.requests[-1]


def test_each_source_gets_one_token_and_keeps_it_over_a_reload(start_gateway, upstream, issuer):
    identity, user = str(issuer.identity_file), issuer.folder / "user.json"
    of_user = {"type": "authorized_user", "client_id": CLIENT, "client_secret": SECRET}
    user.write_text(json.dumps(of_user | {"refresh_token": SECRET}), encoding="utf-16")
    vertex = {"kind": "vertex", "project": "p"}
    sources = {
        "web": bedrock(web_identity_token_file=identity, role_arn=ROLE, sts_url=issuer.base),
        "container": bedrock(
            container_url=f"{issuer.base}/container", container_token_file=identity
        ),
        "robot": {"kind": "vertex", "google": {"credentials_file": str(issuer.service_account())}},
        "user": vertex | {"google": {"credentials_file": str(user), "token_url": issuer.base}},
        "compute": vertex | {"google": {"metadata_url": issuer.base}},
        "secret": entra(issuer, client_secret=SECRET),
        "workload": entra(issuer, federated_token_file=identity),
        "managed": {"kind": "azure", "entra": {"metadata_url": issuer.base}},
    }
    config = each_at(upstream, sources | {"twin": sources["secret"]}, passthrough="web")
    gateway = start_gateway(config)
    tokens = {name: issuer.token_in(sent(gateway, upstream, name)) for name in config["models"]}
    assert len(set(tokens.values())) == len(sources) and tokens["twin"] == tokens["secret"]
    assert "/projects/a-project/" in sent(gateway, upstream, "robot").target

    config["models"]["added"] = {"upstream": "web"}
    gateway.reload(config)
    wait_for(lambda: gateway.call(model="added").status == 200, "the reload")
    assert tokens == {name: issuer.token_in(sent(gateway, upstream, name)) for name in tokens}
    upstream.play(whole({}))
    assert gateway.request("POST", "/v1/files?b=2&a=%2F", b"x").status == 200
    assert issuer.token_in(upstream.requests[-1]) == tokens["web"]
    assert len(issuer.asked) == len(sources)
    for page in ("/metrics", "/v1/models"):
        assert CANARY.encode() not in gateway.request("GET", page).body


def test_the_environment_gives_credentials_but_no_metadata_address(start_gateway, upstream, issuer):
    identity = str(issuer.identity_file)
    env = {
        "AWS_REGION": REGION,
        "AWS_ROLE_ARN": ROLE,
        "AWS_WEB_IDENTITY_TOKEN_FILE": identity,
        "AWS_ENDPOINT_URL_STS": issuer.base,
        "GOOGLE_APPLICATION_CREDENTIALS": str(issuer.service_account()),
        "AZURE_TENANT_ID": TENANT,
        "AZURE_CLIENT_ID": CLIENT,
        "AZURE_FEDERATED_TOKEN_FILE": identity,
        "AZURE_AUTHORITY_HOST": issuer.base + "/",
    }
    config = each_at(
        upstream, {kind: {"kind": kind} for kind in ("bedrock", "vertex", "azure", "openai")}
    )
    gateway = start_gateway(config, env=env)
    assert (
        len({issuer.token_in(sent(gateway, upstream, n)) for n in ("bedrock", "vertex", "azure")})
        == 3
    )
    assert "authorization" not in sent(gateway, upstream, "openai").headers

    env = {
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{issuer.base}/container",
        "GCE_METADATA_HOST": f"127.0.0.1:{issuer.port}",
        "IDENTITY_ENDPOINT": issuer.base,
        "AWS_REGION": REGION,
        "GOOGLE_CLOUD_PROJECT": "p",
    }
    gateway = start_gateway(config, env=env)
    assert not any(
        "authorization" in sent(gateway, upstream, name).headers for name in config["models"]
    )
    assert len(issuer.requests) == 3


@pytest.mark.threads
def test_waiting_calls_share_a_token_which_is_renewed_without_them(start_gateway, upstream, issuer):
    first, second = threading.Event(), threading.Event()

    def held(event):
        return lambda request: [until(event), *issuer.issue(request)]

    issuer.play(held(first))
    source = entra(issuer, federated_token_file=str(issuer.identity_file)) | {
        "token_timeout_ms": 600000
    }
    gateway = start_gateway(each_at(upstream, {"m": source, "other": {}}), "--workers", "2")
    waiting = [gateway.send() for _ in range(8)]
    waiting.pop().close()
    assert model_of(gateway.call(model="other")) == "other"
    first.set()
    assert [each.response().read().status for each in waiting] == [200] * 7
    assert (
        len({issuer.token_in(request) for request in upstream.requests[1:]})
        == len(issuer.requests)
        == 1
    )

    # A refusal renews it at once, with the file as it now is; this one soon needs renewing too.
    issuer.identity_file.write_text(f"{CANARY}.identity.2")
    issuer.lifetime = 1
    issuer.play(issuer.issue, held(second))
    upstream.play(refuse(401), healthy)
    assert story(gateway.trace(gateway.call())) == ["m first auth_error", "m retry ok"]
    assert len({each.headers["authorization"] for each in upstream.requests[-2:]}) == 2
    issuer.request(2)
    issuer.lifetime = 3600
    second.set()
    wait_for(
        lambda: (
            gateway.call().status == 200
            and issuer.token_in(upstream.requests[-1]) != f"{CANARY}/+0"
        ),
        "a new token",
    )


def test_a_call_tries_only_one_new_token(start_gateway, upstream, issuer):
    upstream.play(refuse(401))
    gateway = start_gateway(each_at(upstream, {"m": entra(issuer, client_secret=SECRET)}))
    refused = gateway.call()
    assert refused.json["error"]["message"].endswith("Check its entra."), refused
    assert story(gateway.trace(refused)) == ["m first auth_error", "m retry auth_error"]


def test_a_failure_names_its_cause_and_fails_over(start_gateway, start_upstream, upstream, issuer):
    def answering(script):
        return entra(issuer, client_secret=SECRET, authority_host=start_upstream(script).url)

    sts = start_upstream(
        whole(f"<Error><Code>AccessDenied</Code><Message>{SECRET}</Message></Error>".encode(), 403)
    )
    refusal = {"error": "invalid_client", "error_description": SECRET, "error_codes": [7000215]}
    pid_file = issuer.folder / "pid"
    causes = {
        "401, invalid_client, AADSTS7000215": answering(whole(refusal, 401)),
        "answered 400.": answering(whole({"error": f"not {SECRET}"}, 400)),
        "403, AccessDenied": bedrock(
            web_identity_token_file=str(issuer.identity_file), role_arn=ROLE, sts_url=sts.url
        ),
        "the token server 127.0.0.1: ": answering([hang]) | {"token_timeout_ms": 100},
        "no token in what it gave": answering(whole(b"<html>canary</html>")),
        "expired already": answering(whole({"access_token": CANARY, "expires_in": 0})),
        "cannot go in a header": answering(whole({"access_token": f"{CANARY}\r\nx: y"})),
        "No such file": {"token_command": ["./absent"]},
        "exited with status 3": {
            "token_command": ["sh", "-c", f"echo {CANARY}; echo {CANARY} >&2; exit 3"]
        },
        "more than 64 KiB": {"token_command": ["yes", CANARY]},
        "it is empty": {"token_command": ["true"]},
        "several lines": {"token_command": ["printf", f"Welcome\\n{CANARY}"]},
        "within token_timeout_ms (200)": {
            "token_command": ["sh", "-c", f"echo $$ >> {pid_file}; exec sleep 60"],
            "token_timeout_ms": 200,
        },
    }
    upstreams = {f"m{number}": keys | STEADY for number, keys in enumerate(causes.values())}
    workflows = {f"w-{name}": {"models": [name, "backup"]} for name in upstreams}
    gateway = start_gateway(each_at(upstream, upstreams | {"backup": {}}, workflows=workflows))
    for name, cause in zip(upstreams, causes, strict=True):
        response = gateway.call(model=name)
        assert (
            response.json["error"]["code"] == "upstream_auth"
            and cause in response.json["error"]["message"]
        ), response
        assert CANARY.encode() not in response.body
        gateway.wait_for_log(f"credential of upstream {name} cannot be renewed")
    assert not upstream.requests
    assert [model_of(gateway.call(model=name)) for name in workflows] == ["backup"] * len(causes)
    assert stories(gateway)[len(causes) :] == [
        [f"{name} first auth_error", "backup failover ok"] for name in upstreams
    ]
    assert not any(
        os.path.exists(f"/proc/{pid}")
        for pid in (pid_file.read_text().split() if pid_file.exists() else [])
    )


def test_a_command_gets_its_arguments_as_they_are(start_gateway, upstream):
    process = {"Version": 1, "AccessKeyId": "AKID", "SecretAccessKey": SECRET}
    commands = {
        "plain": {"token_command": ["printf", "%s%s%s\\r\\n", "$HOME;", "$HOME;", "*"]},
        "here": {"kind": "azure", "token_command": ["find", "config.yaml"]},
        "az": {"token_command": ["echo", json.dumps({"accessToken": CANARY, "expires_on": 2**33})]},
        "aws": {
            "kind": "bedrock",
            "region": REGION,
            "token_command": ["echo", json.dumps(process)],
        },
    }
    gateway = start_gateway(each_at(upstream, commands))
    for name, token in {"plain": "$HOME;$HOME;*", "here": "config.yaml", "az": CANARY}.items():
        assert sent(gateway, upstream, name).headers["authorization"] == f"Bearer {token}"
    request = sent(gateway, upstream, "aws")
    assert request.headers["authorization"] == botocore_authorization(request, "AKID", SECRET)


def test_a_key_file_is_followed_as_it_is_replaced(start_gateway, upstream, tmp_path):
    link = tmp_path / "key"

    def save(name, data):
        """As Kubernetes does."""
        (tmp_path / name).write_bytes(data)
        (tmp_path / "draft").symlink_to(name)
        (tmp_path / "draft").replace(link)

    def key():
        return sent(gateway, upstream, "m").headers["api-key"]

    save("1", f"\ufeff{UPSTREAM_KEY}-1 \r\n\r\n".encode())
    gateway = start_gateway(each_at(upstream, {"m": {"kind": "azure", "api_key_file": str(link)}}))
    assert key() == f"{UPSTREAM_KEY}-1"
    save("2", b"")
    gateway.wait_for_log("cannot be renewed: .*it is empty")
    assert key() == f"{UPSTREAM_KEY}-1"
    save("3", f"{UPSTREAM_KEY}-3==\r\n".encode("utf-16"))
    gateway.wait_for_log("works again")
    assert key() == f"{UPSTREAM_KEY}-3=="


def generated(rng):
    def word(most=12):
        return "".join(rng.choices("abXY09-._~:/@+=&%?# é漢", k=rng.randint(1, most)))

    path = "".join(
        "/" + quote("a" + word(), safe=rng.choice(["", ":@+=&"])).replace("%2F", "_")
        for _ in range(rng.randint(1, 3))
    )
    names = [word(3) for _ in range(3)]
    pairs = [
        f"{quote(rng.choice(names), safe='')}={quote(word()[1:], safe='')}"
        for _ in range(rng.randint(0, 5))
    ]
    headers = {
        name: f"a{rng.choice([' ', '   ', chr(9), ', '])}b"
        for name in rng.sample(FORWARDED, rng.randint(0, 3))
    }
    body = rng.choice([None, b"", rng.randbytes(rng.randint(1, 2000))])
    method = "GET" if body is None else rng.choice(["POST", "PUT"])
    return (
        method,
        f"/v1/files{path}{rng.choice(['', '/'])}{'?' * bool(pairs)}{'&'.join(pairs)}",
        body,
        headers,
    )


FORWARDED = ["x-amzn-bedrock-trace", "x-amz-meta-a", "x-amz-meta", "x-other"]


def test_signatures_equal_botocores(start_gateway, upstream):
    rng = random.Random(18)
    keys = bedrock(**KEYS, session_token=f"{CANARY}/token=") | {
        "url": f"http://127.0.0.1:{upstream.port}"
    }
    keys |= {"forward_headers": FORWARDED, "headers": {"X-Amzn-Bedrock-GuardrailVersion": "1  2"}}
    gateway = start_gateway(
        {
            "upstreams": {"u": keys},
            "passthrough": "u",
            "workflows": {"default": {"instructions": "Be brief."}},
        }
    )
    upstream.play(whole({}))
    for _ in range(150):
        assert gateway.request(*generated(rng)).status == 200
    upstream.play(whole({"message": "No."}, 400))
    for name in [
        "anthropic.claude-v1:0",
        f"arn:aws:bedrock:{REGION}:1:inference-profile/us.anthropic.claude",
        "claude é%2F",
    ]:
        for size, stream in [(10, True), (700000, False)]:
            gateway.call("messages", model=name, prompt="x" * size, stream=stream)
            assert upstream.requests[-1].target.startswith(f"/model/{quote(name, safe='')}/invoke")
            assert b"Be brief." in upstream.requests[-1].body
    assert len(upstream.requests) >= 156
    for request in upstream.requests:
        assert request.headers["authorization"] == botocore_authorization(
            request, "AKID", SECRET
        ), request.target
        assert request.headers["x-amz-security-token"] == f"{CANARY}/token="


def test_pacers_own_requests_are_translated_and_signed(start_gateway, upstream, backup):
    backup.play(whole(converse_body({"text": "high"})))
    config = each_at(upstream, {"small": {}, "large": {}})
    config["upstreams"]["aws"] = bedrock(**KEYS) | {"url": f"http://127.0.0.1:{backup.port}"}
    config["models"]["rater"] = {"upstream": "aws", "name": "amazon.nova-micro-v1:0"}
    rule = {"when": {"difficulty": "high"}, "set": {"models": ["large"]}}
    classify = {"model": "rater", "timeout_ms": 60000}
    config["workflows"] = {"default": {"models": ["small"], "classify": classify, "rules": [rule]}}
    assert model_of(start_gateway(config).call("messages")) == "large"
    [request] = backup.requests
    assert request.target == "/model/amazon.nova-micro-v1%3A0/converse"
    assert request.headers["authorization"] == botocore_authorization(request, "AKID", SECRET)
