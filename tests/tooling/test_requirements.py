"""The optional parts install on top of test.txt, and the default run never tries them."""

import re
from pathlib import Path

OWN_ENVIRONMENTS = {"agents.txt", "gateways.txt"}


def test_no_package_is_pinned_to_two_versions():
    lists = (Path(__file__).parents[2] / "requirements").glob("*.txt")
    lists = [path for path in lists if path.name not in OWN_ENVIRONMENTS]
    pins = {pin for path in lists for pin in re.findall(r"(?m)^([\w.-]+)==(\S+)", path.read_text())}
    names = [name.lower().replace("_", "-") for name, _ in pins]
    assert names and [name for name in names if names.count(name) > 1] == []
