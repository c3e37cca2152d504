import contextlib
import gc
import os

import pytest

gc.set_threshold(50_000)  # at 700, a tenth of Python's time goes on it
pytest.register_assert_rewrite("harness")

from harness.certificates import Authority  # noqa: E402
from harness.dialects import healthy  # noqa: E402
from harness.failover import several_models  # noqa: E402
from harness.gateway import Gateway, one_model  # noqa: E402
from harness.jobs import kept_in  # noqa: E402, F401
from harness.postgres import postgres, postgres_server  # noqa: E402, F401
from harness.steering import start_steered  # noqa: E402, F401
from harness.upstream import Upstream  # noqa: E402
from harness.valkey import start_nodes, valkey  # noqa: E402, F401

# Neither pacer nor an SDK may take a proxy, an address or a key from the developer's shell.
PROVIDERS = ("OPENAI_", "ANTHROPIC_", "AWS_", "GOOGLE_", "AZURE_", "LITELLM_")
for name in list(os.environ):
    is_providers = name.startswith(PROVIDERS) or name.endswith(
        ("_API_KEY", "_BASE_URL", "_API_BASE")
    )
    if name.lower().endswith("_proxy") or is_providers:
        del os.environ[name]


def pytest_collection_finish():
    """The SDKs' modules hold many objects, which each full collection would visit."""
    gc.freeze()


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start_upstream(cleanup):
    """Starts an Upstream, which is healthy unless given scripts."""

    def start(*scripts, tls=None):
        server = Upstream(*(scripts or [healthy]), tls=tls)
        cleanup.callback(server.stop)
        return server

    return start


@pytest.fixture
def start_gateway(cleanup, tmp_path_factory):
    """Starts a Gateway on any configuration. The test fails unless it then ends cleanly."""

    def start(config, *arguments, env=None):
        gateway = Gateway(tmp_path_factory.mktemp("gateway"), config, *arguments, env=env)
        cleanup.callback(gateway.finish_and_remove)
        return gateway.wait_until_listening()

    return start


@pytest.fixture
def upstream(start_upstream):
    return start_upstream()


@pytest.fixture
def serve(start_gateway, upstream):
    """Starts a Gateway in front of `upstream`. It takes the arguments of `one_model`."""
    return lambda *arguments, **named: start_gateway(one_model(upstream, *arguments, **named))


@pytest.fixture
def backup(start_upstream):
    return start_upstream()


@pytest.fixture
def serve_two(start_gateway, upstream, backup):
    """Starts a Gateway with the model "a" at `upstream`, and then "b" at `backup`. It takes the
    further arguments of `several_models`."""
    servers = {"a": upstream, "b": backup}
    return lambda *arguments, **named: start_gateway(several_models(servers, *arguments, **named))


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)
