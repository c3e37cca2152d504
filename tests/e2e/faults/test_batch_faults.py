"""Each allocation of the Files and Batch API fails in turn."""

from harness.batches import FORM, Script, form, jsonl, line
from harness.gateway import one_model
from harness.jobs import echo
from harness.steering import needs_program

pytestmark = needs_program


def test_a_batch_is_whole_or_plainly_refused(start_steered, upstream):
    upstream.play(echo)
    gateway = start_steered(one_model(upstream))
    steering, script, content = gateway.steering, Script(gateway), jsonl([line(0), line(1)])
    steering.haste = True
    file, batches = script.upload(content), []
    asked = {"input_file_id": file.id, "endpoint": "/v1/chat/completions", "metadata": {"a": "b"}}
    asked["completion_window"] = "24h"

    def sweep(request, check):
        def act():
            with steering.failing():
                try:
                    response = gateway.request(*request)
                except (ConnectionError, EOFError):
                    return
            if response.status < 500 and not response.cut:
                assert response.status == 200, response
                check(response)

        assert steering.sweep(act, depth=2) > 3

    def is_whole(response):
        assert response.body == content

    def has_every_byte(response):
        assert (response.json["bytes"], response.json["filename"]) == (len(content), "a.jsonl")

    upload = form(("purpose", b"batch"), ("file", content))
    sweep(("POST", "/v1/files", upload, FORM), has_every_byte)
    sweep(("GET", f"/v1/files/{file.id}/content"), is_whole)
    sweep(("POST", "/v1/batches", asked), lambda response: batches.append(response.json["id"]))
    listed = list(script.client.batches.list(limit=100))
    assert batches and set(batches) <= {each.id for each in listed}
    for batch in listed:
        assert script.assert_answered(batch, 2).metadata == {"a": "b"}
