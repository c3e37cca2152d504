"""Assertions that many tests share."""

from .dialects import CANARY


def assert_has(found, **wanted):
    assert {name: found[name] for name in wanted} == wanted, found


def assert_error(response, status, code, *named, route="chat"):
    """One of pacer's own errors, in the route's API, whose message holds all of `named`."""
    assert response.status == status, response
    assert response.headers["content-type"].startswith("application/json")
    assert response.id
    error = response.json["error"]
    assert error["code"] == code, error
    assert error["type"] and error["message"]
    assert (response.json.get("type") == "error") == (route == "messages")
    assert all(str(part) in error["message"] for part in named), error
    assert CANARY not in error["message"]
    if code in ("overloaded", "rate_limited"):
        assert "retry-after" in response.headers
    else:
        assert response.headers["x-should-retry"] == "false"


def assert_broken(response, code):
    """A stream that ends in the one error frame that every SDK raises on, and cannot look whole."""
    assert response.status == 200, response
    *earlier, (name, last) = response.events
    assert (name, last["type"], last["error"]["code"]) == ("error", "error", code), response
    assert last["error"]["type"] and last["error"]["message"]
    assert isinstance(last["sequence_number"], int)
    endings = ("error", "message_stop", "response.completed", "response.incomplete")
    assert not [each for each in earlier if each[0] in endings or each[1] == "[DONE]"], response
