"""Every route, with every role, aimed at the things of the tenant "acme".

The routes are read from the source, so one that is added without a row here fails.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from harness.batches import FORM, Script, form, jsonl, line
from harness.dialects import PATHS, request_body, route_of
from harness.gateway import ROOT
from harness.jobs import PREFER, bearer, echo, items, key, submit
from harness.managed import ROOT_KEY, ask, issue, managed_config, presenting, set_tenant
from harness.upstream import whole
from harness.wire import wait_for

STRANGERS = {"no key", "wrong key", "revoked", "expired"}
OWNERS = {"acme", "acme in the file", "acme's manager", "acme's approver"}
RIVALS = {"rival", "rival in the file", "rival with roles"}
TRUSTED = {"backend", "admin", "approver", "manager"}
ROLES = STRANGERS | OWNERS | RIVALS | TRUSTED | {"other workflow", "suspended"}

KEYED = ROLES - STRANGERS - {"suspended"}
SPEAKERS = OWNERS | TRUSTED  # for acme, in the workflow of its things
ADMINS, MANAGERS = {"admin"}, {"manager", "acme's manager"}
APPROVERS = {"approver", "acme's approver"}
PRIVATE = "only-acme-knows"


@dataclass
class Row:
    route: str  # as in the source
    allowed: set
    path: str | None = None  # by default the route's, with {names} of `things`
    body: object = None
    headers: dict | None = None
    statuses: tuple = (200, 201, 202, 204, 409)  # for those who are allowed
    streams: bool = False


def call(path, route, **members):
    body = request_body(route, "question-1", model="chat", **members)
    return Row(f"POST /v1{path}", SPEAKERS, body=body)


JOB, RUN = "/pacer/jobs/{job}", "/pacer/runs/{run}"
FILE, BATCH = "/v1/files/{file}", "/v1/batches/{batch}"
UPLOAD = form(("purpose", b"batch"), ("file", jsonl([line(1)])))
NEW_BATCH = {"input_file_id": "{file}", "endpoint": PATHS["chat"], "completion_window": "24h"}
SPAN = {"kind": "tool", "name": "added", "duration_ms": 1}
ROWS = [
    *(Row(f"GET HEAD {path}", ROLES) for path in ("/healthz", "/readyz")),
    Row("GET HEAD /", ROLES, statuses=(200, 404)),  # 404 in a build without the dashboard
    Row("GET HEAD /v1/models", KEYED),
    *(call(path.removeprefix("/v1"), route) for route, path in PATHS.items()),
    call("/responses/compact", "responses"),
    call("/responses/input_tokens", "responses"),
    call("/messages/count_tokens", "messages"),
    Row("GET passthrough", TRUSTED, "/v1/vector_stores"),
    *(
        Row(f"GET HEAD {path.partition('?')[0]}", ADMINS, path)
        for path in [
            "/metrics",
            "/pacer/alerts",
            "/pacer/workflows",
            "/pacer/queue",
            "/pacer/limits",
            "/pacer/report",
            "/pacer/series?columns=calls",
            "/pacer/distribution?column=total_ms",
            "/pacer/why",
            "/pacer/engines",
            "/pacer/experiments",
            "/pacer/traces",
        ]
    ),
    Row("POST /pacer/whatif", ADMINS, body={"traffic": 2}),
    Row("POST /pacer/experiments/*/stop", ADMINS, "/pacer/experiments/tried/stop"),
    Row("GET HEAD /pacer/traces/**", ADMINS, "/pacer/traces/{call}"),
    Row("POST /pacer/jobs/?", SPEAKERS, body={"requests": items(1)}),
    Row("GET /pacer/jobs/?", SPEAKERS | {"other workflow"}),
    Row("GET /pacer/jobs/*/?", SPEAKERS, JOB),
    Row("GET /pacer/jobs/*/events", SPEAKERS, JOB + "/events", streams=True),
    Row("GET /pacer/jobs/*/results", SPEAKERS, JOB + "/results", streams=True),
    Row("GET /pacer/jobs/*/withheld", APPROVERS, JOB + "/withheld", streams=True),
    Row("POST /pacer/jobs/*/resume", ADMINS, JOB + "/resume"),
    Row("POST /pacer/jobs/*/approve", APPROVERS, JOB + "/approve"),
    Row("POST /pacer/jobs/*/reject", APPROVERS, JOB + "/reject"),
    Row("POST /pacer/jobs/*/cancel", SPEAKERS, JOB + "/cancel"),
    Row("GET /pacer/runs/*/?", SPEAKERS, RUN),
    Row("POST /pacer/runs/*/?", SPEAKERS, RUN),
    Row("GET /pacer/runs/*/events", SPEAKERS, RUN + "/events", streams=True),
    Row("POST /pacer/runs/*/spans", SPEAKERS, RUN + "/spans", SPAN),
    Row("POST /pacer/runs/*/status", SPEAKERS, RUN + "/status", {"message": "m"}),
    Row("POST /pacer/runs/*/finish", SPEAKERS, RUN + "/finish", {"success": True}),
    Row("POST /pacer/feedback", SPEAKERS, body={"request_id": "{call}", "correct": True}),
    Row("GET HEAD /pacer/usage", OWNERS | ADMINS, "/pacer/usage?tenant=acme"),
    Row("POST /pacer/otlp/v1/traces", SPEAKERS, body={}),
    Row("POST /v1/files/?", SPEAKERS | {"other workflow"}, body=UPLOAD, headers=FORM),
    Row("GET /v1/files/?", SPEAKERS | {"other workflow"}),
    Row("GET /v1/files/*/?", SPEAKERS, FILE),
    Row("GET /v1/files/*/content", SPEAKERS, "/v1/files/{output}/content"),
    Row("POST /v1/batches/?", SPEAKERS, body=NEW_BATCH),
    Row("GET /v1/batches/?", SPEAKERS | {"other workflow"}),
    Row("GET /v1/batches/*/?", SPEAKERS, BATCH),
    Row("POST /v1/batches/*/cancel", SPEAKERS, BATCH + "/cancel"),
    Row("DELETE /v1/files/*/?", SPEAKERS, FILE, statuses=(200, 404, 409)),
    Row("GET /pacer/memo/**", SPEAKERS, "/pacer/memo/note"),
    Row("PUT /pacer/memo/**", SPEAKERS, "/pacer/memo/note", b"new"),
    Row("DELETE /pacer/memo/**", SPEAKERS, "/pacer/memo/note", statuses=(204, 404)),
    Row("DELETE /pacer/cache", SPEAKERS),
    Row("GET /pacer/keys/?", MANAGERS | ADMINS, "/pacer/keys?tenant=acme"),
    Row("POST /pacer/keys/?", MANAGERS, body={"name": "new", "tenant": "acme"}),
    Row("GET /pacer/keys/*", MANAGERS | ADMINS, "/pacer/keys/{key}"),
    Row("POST /pacer/keys/*/rotate", MANAGERS, "/pacer/keys/{key}/rotate"),
    Row("DELETE /pacer/keys/*", MANAGERS, "/pacer/keys/{key}"),
    Row("GET /pacer/audit", MANAGERS | ADMINS, "/pacer/audit?tenant=acme"),
    Row("GET /pacer/tenants/?", MANAGERS | ADMINS, "/pacer/tenants?tenant=acme"),
    Row("GET /pacer/tenants/*", MANAGERS | ADMINS, "/pacer/tenants/acme"),
    Row("PUT /pacer/tenants/*", {"manager"}, "/pacer/tenants/acme", {"weight": 2}),
    Row("DELETE /pacer/tenants/*/data", {"manager"}, "/pacer/tenants/acme/data"),
    Row("DELETE /pacer/tenants/*", {"manager"}, "/pacer/tenants/acme"),
]


def routes_in_the_source():
    source = "\n".join(file.read_text() for file in sorted(ROOT.glob("src/app/**/*.[ch]")))
    headers = "\n".join(file.read_text() for file in ROOT.glob("src/**/*.h"))
    macros = dict(re.findall(r'#define (\w+) "(/[^"]*)"\n', source + headers))
    routes = {"GET passthrough"}
    for table in re.findall(r"struct route \w+\[\] = \{\n(.*?)^\};", source, re.DOTALL | re.M):
        *rows, end = re.findall(r"^    (\S.*)", re.sub(r" */\*[^\"]*?\*/", "", table), re.M)
        assert rows and end == "{0},", table
        for row in rows:
            method, words = re.match(r'\{"([A-Z ]+)", ([^,]+),', row).groups()
            path = "".join(macros.get(word, word.strip('"')) for word in words.split())
            routes.add(f"{method} {path}")
    [apis] = re.findall(r"bool find_api\(.*?^\}", source, re.DOTALL | re.M)
    client_apis = (ROOT / "src/core/api/api.h").read_text().partition("API_COUNT,")[0]
    for name, path in re.findall(
        r'X\((\w+), ("[^"]+")', (ROOT / "src/core/api/codec.c").read_text()
    ):
        apis += path if f"API_{name.upper()}," in client_apis else ""
    return routes | {f"POST /v1{path}" for path in re.findall(r'"(/\w[\w/]*)"', apis)}


def test_each_route_has_a_row():
    assert sorted(row.route for row in ROWS) == sorted(routes_in_the_source())


def make_keys(gateway):
    def stored(**members):
        return presenting(issue(gateway, **members))

    revoked, expired = issue(gateway, manage=True), stored(manage=True, expires="1ms")
    ask(gateway, "DELETE", f"/pacer/keys/{revoked['id']}")
    wait_for(lambda: gateway.request("GET", "/v1/models", None, expired).status == 401, "expiry")
    set_tenant(gateway, "held", suspended=True)
    every = {"manage": True, "approver": True, "workflows": ["*"]}
    return {
        "no key": {},
        "wrong key": {"authorization": "Bearer sk-pacer-" + "0" * 48},
        "revoked": presenting(revoked),
        "expired": expired,
        "suspended": stored(tenant="held", **every),
        "acme": stored(tenant="acme"),
        "acme in the file": bearer("acme"),
        "acme's manager": stored(tenant="acme", manage=True),
        "acme's approver": stored(tenant="acme", approver=True),
        "rival": stored(tenant="rival"),
        "rival in the file": bearer("rival"),
        "rival with roles": stored(tenant="rival", **every),
        "backend": bearer("backend"),
        "admin": stored(admin=True),
        "approver": stored(approver=True),
        "manager": stored(manage=True),
        "other workflow": stored(workflows=["other"]),
    }


IN_CHAT = {"x-pacer-workflow": "chat"}
AS_ACME = ROOT_KEY | IN_CHAT | {"x-pacer-tenant": "acme"}


def make_things(gateway):
    private = AS_ACME | {"x-pacer-user": PRIVATE}
    job = submit(
        gateway, [items(1)[0] | {"custom_id": PRIVATE}], private | {"x-pacer-risk": "high"}
    )
    job.reaches("awaiting_approval")
    body = request_body("chat", "question-1")
    answered = gateway.call(body=body, headers=private | {"x-pacer-run": "run-1"})
    gateway.trace(answered)
    ask(gateway, "POST", "/pacer/runs/run-1/spans", SPAN | {"name": PRIVATE}, AS_ACME)
    assert gateway.request("PUT", "/pacer/memo/note", PRIVATE.encode(), AS_ACME).status == 204
    stored = issue(gateway, name=PRIVATE, tenant="acme")
    script = Script(gateway, "acme", **IN_CHAT)
    batch = script.run([line(1) | {"custom_id": PRIVATE}], metadata={"note": PRIVATE})
    ids = {"file": batch.input_file_id, "output": batch.output_file_id, "batch": batch.id}
    return ids | {"job": job.id, "run": "run-1", "call": answered.id, "key": stored["id"]}


def state_of(gateway, things):
    def read(path):
        response = gateway.request("GET", path.format(**things), None, AS_ACME)
        assert response.status == 200, response
        return response

    run = read(RUN).json
    return [
        read(JOB).json["state"],
        len(read("/pacer/jobs").json["jobs"]),
        (run["calls"], run["tool_ms"], run["success"]),
        read("/pacer/memo/note").body,
        [read(path).json for path in ("/v1/files", "/v1/batches")],
        read("/pacer/audit?tenant=acme").json,
        read("/pacer/experiments").json["experiments"][0]["state"],
    ]


def send(gateway, row, things, headers, method=None):
    *methods, pattern = row.route.split()
    path = (row.path or pattern.removesuffix("/?")).format(**things)
    body = row.body
    if isinstance(body, dict):
        body = {k: v.format(**things) if isinstance(v, str) else v for k, v in body.items()}
    with gateway.connect() as connection:
        connection.send(method or methods[0], path, body, headers | (row.headers or {}))
        response = connection.response(method != "HEAD")
        return response if row.streams and response.status == 200 else response.read()


def upstream_script(request):
    if request.target.endswith(("/vector_stores", "/input_tokens", "/count_tokens", "/compact")):
        return whole({"input_tokens": 1, "output": []})
    assert route_of(request)
    return echo(request)


def test_every_route_with_every_role(start_gateway, start_upstream):
    in_file = [key("backend"), key("acme", tenant="acme"), key("rival", tenant="rival")]
    config = managed_config(start_upstream(upstream_script), in_file, passthrough="u")
    config["workflows"]["chat"] |= {
        "cache": {"ttl": "1h", "scope": "tenant"},
        "rules": [{"when": {"risk": "high"}, "set": {"approval": {}}}],
    }
    experiment = {"set": {"max_output_tokens": 5}, "mode": "shadow", "share": "10%", "margin": "2%"}
    config["workflows"]["tried"] = {"models": ["m"], "experiment": experiment}
    gateway = start_gateway(config)
    keys, things = make_keys(gateway), make_things(gateway)
    assert keys.keys() == ROLES
    before, wrong = state_of(gateway, things), []
    aim = IN_CHAT | {"x-pacer-tenant": "acme"}

    def try_to_intrude(row, role):
        ways = [(method, aim) for method in row.route.split()[:-1]]
        ways += [("POST", aim | PREFER)] if row.route.startswith("POST /v1") else []
        for method, headers in ways:
            response = send(gateway, row, things, keys[role] | headers, method)
            if response.status not in ((401,) if role in STRANGERS else (403, 404)):
                wrong.append((row.route, role, "was not refused", response))
        if role in RIVALS:
            # Without naming acme, its ids are unknown, or name something of the rival's own.
            response = send(gateway, row, things, keys[role] | IN_CHAT)
            names_an_id = re.search(r"\{(?!run)\w+\}", f"{row.path}{row.body}")
            is_refused = response.status in (403, 404)
            if PRIVATE.encode() in response.body or (names_an_id and not is_refused):
                wrong.append((row.route, role, "reached another tenant's id", response))

    with ThreadPoolExecutor(8) as pool:  # as feedback waits for a trace that may be on its way
        tries = [pool.submit(try_to_intrude, r, role) for r in ROWS for role in ROLES - r.allowed]
    assert [each.result() for each in tries] and not wrong, "\n".join(map(str, wrong))
    assert state_of(gateway, things) == before

    for row in ROWS:
        for role in sorted(row.allowed):
            response = send(gateway, row, things, keys[role] | aim)
            if response.status not in row.statuses:
                wrong.append((row.route, role, response))
    assert not wrong, "\n".join(map(str, wrong))
    gateway.terminate()
    gateway.wait_for_log("no longer ready")  # as /readyz has been asked
    gateway.process.terminate()
