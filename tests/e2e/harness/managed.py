"""A gateway whose keys and tenants are managed by API."""

from .gateway import one_model
from .jobs import bearer, key

ROOT_KEY = bearer("root")
FILE_KEYS = [key("root", admin=True, approver=True, manage=True)]


def managed_config(upstream, keys=(), **top_level):
    """The workflows "chat" and "other" choose their model, and "free" takes the request's."""
    config = one_model(upstream, model={"price": {"input": 1, "output": 1}}, **top_level)
    config["workflows"] |= {"chat": {"models": ["m"]}, "other": {"models": ["m"]}, "free": {}}
    return config | {"keys": [*FILE_KEYS, *keys]}


def presenting(issued):
    return {"authorization": f"Bearer {issued['key']}"}


def ask(gateway, method, path, body=None, by=ROOT_KEY, status=200):
    response = gateway.request(method, path, body, by)
    assert response.status == status, response
    return response.json


def issue(gateway, by=ROOT_KEY, **members):
    return ask(gateway, "POST", "/pacer/keys", {"name": "app"} | members, by, 201)


def set_tenant(gateway, name, **settings):
    return ask(gateway, "PUT", f"/pacer/tenants/{name}", settings)


def status_with(gateway, issued, model="chat", headers=None):
    """Of a call with that key."""
    return gateway.call(headers=presenting(issued) | (headers or {}), model=model).status
