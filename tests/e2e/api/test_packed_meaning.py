"""Packing never changes what a text says."""

from harness.checks import assert_error

TABLE = "<table><tr><th>Item<th>Credit<th>Debit<tr><td>Rent<td><td>900</table>"
TANGLED = "<div hidden>" + "<div>" * 5000 + "secret"


def page(text, **more):
    return {"id": "p", "format": "html", "text": text} | more


def test_a_page_keeps_its_meaning_or_is_left_out(serve, upstream):
    gateway = serve()
    gateway.call(prompt="?", pacer={"context": [page(TABLE + "<del>$50</del><ins>$40</ins>")]})
    assert upstream.request(0).json["messages"][-1]["content"] == (
        "[p] Item | Credit | Debit\nRent |  | 900\n[deleted: $50][inserted: $40]\n\n?"
    )
    response = gateway.call(prompt="?", pacer={"context": [page(TANGLED)]})
    assert response.headers["x-pacer-context-dropped"] == "p"
    assert upstream.request(1).json["messages"][-1]["content"] == "?"
    response = gateway.call(pacer={"context": [page(TANGLED, required=True)]})
    assert_error(response, 400, "invalid_request", "pacer.context[0]", "Send it as text")


def test_a_document_is_never_dropped_from_its_question(serve, upstream):
    gateway = serve({"max_input_tokens": 100, "on_oversize": "pack"})
    old = [{"role": "user", "content": "old " * 200}, {"role": "assistant", "content": "Yes"}]

    def asking(words):
        return [{"role": "user", "content": text} for text in ("word " * words, "Sum it up")]

    assert_error(gateway.call(messages=asking(200)), 400, "input_too_large", "newest turn")
    assert gateway.call(messages=old + asking(20)).status == 200
    assert upstream.request(0).json["messages"] == asking(20)
