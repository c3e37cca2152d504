"""OpenAI's Files API: uploads, limits, expiry, who sees what, and the passthrough beside it."""

import contextlib
import random
import sqlite3

import openai
import pytest
from harness.batches import FORM, Script, form, line
from harness.checks import assert_error
from harness.gateway import one_model
from harness.jobs import bearer, echo, key
from harness.upstream import whole
from harness.wire import wait_for

CHUNKED = FORM | {"transfer-encoding": "chunked"}
NO_LENGTH = {"content-length": None}
PURPOSE = ("purpose", b"batch")
# Over two of pacer's parts, with what looks like a boundary all through it.
LARGE = b"\r\n--edg!".join(random.Random(n).randbytes(997) for n in range(1200))


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def parts_kept(gateway):
    with contextlib.closing(sqlite3.connect(gateway.data_dir / "jobs.db")) as database:
        return database.execute("SELECT count(*) FROM job_file_parts").fetchone()[0]


def test_uploads_in_every_framing(serve, kept_in):
    gateway = serve(limits={"body": "16KiB"}, **kept_in)
    script, body = Script(gateway), form(("file", LARGE), ("other", b"x"), PURPOSE)
    with gateway.connect() as connection:
        responses = [connection.request("POST", "/v1/files", body, FORM)]
        connection.send("POST", "/v1/files", None, CHUNKED | {"expect": "100-continue"})
        assert connection.response().status == 100
        for start in range(0, len(body), 70_001):
            connection.write(chunk(body[start : start + 70_001]))
        connection.write(chunk(b"") + connection.encode("GET", "/v1/files?order=asc"))
        responses.append(connection.response().read())
        listed = connection.response().read().json["data"]
    assert listed == [response.json for response in responses]
    file = script.upload(LARGE, expires_after={"anchor": "created_at", "seconds": 3600})
    assert (file.filename, file.expires_at - file.created_at) == ("in.jsonl", 3600)
    assert listed[0]["expires_at"] - listed[0]["created_at"] == 7 * 86400
    assert script.client.files.wait_for_processing(file.id).to_dict() == file.to_dict()
    ids = [file.id, listed[1]["id"], listed[0]["id"]]
    assert [each.id for each in script.client.files.list(limit=2, purpose="batch")] == ids
    assert not script.client.files.list(purpose="batch_output").data
    for each in ids:
        assert script.client.files.content(each).content == LARGE
        assert script.client.files.delete(each).deleted
        for method, path in ("GET", each), ("GET", f"{each}/content"), ("DELETE", each):
            assert_error(gateway.request(method, f"/v1/files/{path}"), 404, "not_found")
    assert not script.client.files.list().data


def test_what_is_refused_or_left_unfinished_is_not_kept(serve, upstream):
    gateway = serve()
    file, good = ("file", LARGE), form(PURPOSE, ("file", LARGE))
    for body, headers, words in [
        (b"{}", {}, "multipart/form-data"),
        (form(PURPOSE), FORM, '"file"'),
        (form(file), FORM, "purpose"),
        (form(file, ("purpose", b"vision")), FORM, "purpose"),
        (form(PURPOSE, file, file), FORM, 'one "file"'),
        (form(PURPOSE, ("data", LARGE)), FORM, "outside"),
        (form(PURPOSE, file, ("expires_after[seconds]", b"3600")), FORM, "expires_after"),
        (good[:-8], FORM, "last boundary"),
        (form(PURPOSE, ("file", b"a\r\n--edges\r\n\r\n")), FORM, "inside a part"),
    ]:
        response = gateway.request("POST", "/v1/files", body, headers)
        assert_error(response, 400, "invalid_request", words)
    too_long = FORM | {"content-length": 201 << 20, "expect": "100-continue"}
    assert_error(gateway.request("POST", "/v1/files", None, too_long), 413, "body_too_large")
    with gateway.connect() as connection:
        connection.send("POST", "/v1/files", None, CHUNKED).write(chunk(good[:-9]) + b"zz\r\n")
        assert_error(connection.response().read(), 400, "invalid_request", "HTTP")
    wait_for(lambda: parts_kept(gateway) == 0, "the sweep")
    for kills in False, True:
        with gateway.connect() as connection:
            connection.send("POST", "/v1/files", None, CHUNKED).write(chunk(good[:-9]))
            wait_for(lambda: parts_kept(gateway) > 0, "a part")
            assert gateway.request("GET", "/v1/files").json["data"] == []
            if kills:
                gateway.write_config(one_model(upstream, limits={"head_timeout": "500ms"}))
                gateway.restart(kill=True)
        wait_for(lambda: parts_kept(gateway) == 0, "the sweep")
    slow = gateway.connect().send("POST", "/v1/files", chunk(good[:99]), CHUNKED | NO_LENGTH)
    assert "limits.head_timeout" in slow.response().read().json["error"]["message"]


def test_storage_is_bounded_for_each_tenant(serve):
    gateway = serve(limits={"job_storage": "4MiB"})

    def upload(tenant, content=LARGE):
        headers = FORM | {"x-pacer-tenant": tenant}
        return gateway.request("POST", "/v1/files", form(PURPOSE, ("file", content)), headers)

    assert_error(upload("a", 2 * LARGE), 413, "body_too_large", "limits.job_storage")
    first = upload("a").json["id"]
    assert_error(upload("a"), 429, "rate_limited", "limits.job_storage")
    assert (upload("b").status, upload("c").status) == (200, 200)
    assert_error(upload("d"), 503, "overloaded", "limits.job_storage")
    assert gateway.request("DELETE", f"/v1/files/{first}").status == 200
    assert upload("a").status == 200


def test_files_and_batches_pass_retention(serve, upstream, kept_in, request):
    upstream.play(echo)
    script = Script(gateway := serve(**kept_in))
    batch = script.run([line(0)])
    gateway.reload(gateway.config_file.read_text().replace("{", '{"retention": {"jobs": "1s"},', 1))
    wait_for(lambda: not script.client.files.list().data, "the files' end")
    wait_for(lambda: gateway.request("GET", f"/v1/batches/{batch.id}").status == 404, "its end")
    if kept_in:
        left = (
            "SELECT count(*) FROM (SELECT file FROM job_file_parts UNION SELECT id FROM job_files"
        )
        left += " UNION SELECT job FROM job_batches) AS kept"
        wait_for(lambda: request.getfixturevalue("postgres").number(left) == 0, "the deletion")
        return
    files = list(gateway.data_dir.glob("jobs.db*"))
    for text in b"question-0", b"answer-0":
        wait_for(lambda: not any(text in file.read_bytes() for file in files), "the deletion")  # noqa: B023


def test_who_sees_what(serve, upstream):
    upstream.play(echo)
    keys = [key(name, tenant=name) for name in ("acme", "rival")]
    keys += [key(name, tenant="acme", workflows=[name[0]]) for name in ("a1", "a2", "b")]
    keys += [key("app"), key("admin", admin=True), key("desk", approver=True)]
    gateway = serve(keys=keys, workflows={name: {"models": ["m"]} for name in "ab"})
    owner = Script(gateway, "a1")
    batch = owner.run([line(0, model="a")])
    files = [f"/v1/files/{each}" for each in (batch.input_file_id, batch.output_file_id)]
    reads = [*files, *(f"{each}/content" for each in files), f"/v1/batches/{batch.id}"]
    writes = [*(("DELETE", each) for each in files), ("POST", f"{reads[-1]}/cancel")]
    for name, sees, lists in [
        *((name, True, True) for name in ("acme", "a2")),
        *((name, False, False) for name in ("rival", "b", "app", "desk")),
        ("admin", True, False),
    ]:
        for method, path in [("GET", each) for each in reads] + ([] if sees else writes):
            response = gateway.request(method, path, headers=bearer(name))
            assert response.status == (200 if sees else 404), (name, path)
        for path, count in ("/v1/files", 2), ("/v1/batches", 1):
            listed = gateway.request("GET", path, headers=bearer(name)).json["data"]
            assert len(listed) == count * lists, (name, path)
    for name in "rival", "b", "admin":
        with pytest.raises(openai.NotFoundError):
            Script(gateway, name).create(batch.input_file_id)
    with pytest.raises(openai.PermissionDeniedError):
        owner.start([line(0, model="b")])
    assert owner.run(b"not JSON").status == "failed"
    assert_error(gateway.request("POST", "/v1/files", b"x", FORM), 401, "unauthorized")


def test_the_passthrough_keeps_its_requests(serve, upstream):
    upstream.play(lambda r: echo(r) if "chat" in r.target else whole({"id": "theirs"}))
    gateway = serve(passthrough="u", keys=[key("app"), key("acme", tenant="acme")])
    body = form(PURPOSE, ("file", LARGE))
    for method, path, sent in [
        ("POST", "/v1/files", body),
        ("GET", "/v1/files/file-a/content", None),
        ("POST", "/v1/batches", b'{"input_file_id": "file-a"}'),
        ("GET", "/v1/batches", None),
    ]:
        assert gateway.request(method, path, sent, FORM | bearer("app")).json == {"id": "theirs"}
        assert (upstream.requests[-1].target, upstream.requests[-1].body) == (path, sent or b"")
    bound, plain = Script(gateway, "acme"), Script(gateway, "app")
    bound.assert_answered(bound.start([line(0)]), 1)
    file = plain.upload([line(0)], extra_headers={"x-pacer-workflow": "default"})
    plain.assert_answered(plain.create(file.id), 1)  # pacer's own ids need no header
    assert len(upstream.requests) == 6
