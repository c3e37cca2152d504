"""Usage: catalogue.py WHEELS_DIR OUTPUT.c

Makes the built-in catalogue from two pinned packages. LiteLLM's list has the most dimensions, and
sets the layout. genai-prices adds OpenRouter, retired models, fees and announced changes. Only data
is read: neither package is installed or run.
"""

import ast
import hashlib
import json
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

Entry = dict[str, Any]
Models = dict[str, dict[str, Entry]]  # by provider, then by name


class Package(NamedTuple):
    name: str
    version: str
    date: str
    wheel: str
    sha256: str
    member: str


LITELLM = Package(
    "litellm",
    "1.115.1",
    "2026-12-25",
    "litellm-1.115.1-cp310-abi3-manylinux_2_28_x86_64.whl",
    "60e029d15a939c1452995e5687f6ef4fbf0bc526e47724ccc4623ff1d83dda8e",
    "litellm/model_prices_and_context_window_backup.json",
)
GENAI_PRICES = Package(
    "genai-prices",
    "0.4.2",
    "2026-12-28",
    "genai_prices-0.4.2-py3-none-any.whl",
    "f859cb2fe83e05a666184e5c513d5aee32ba73fa47dc8c38ec256549194b05f8",
    "genai_prices/data.py",
)

# The members that src/core/config/catalogue_entry.c reads.
KEPT = re.compile(
    r"mode|max_(in|out)put_tokens|(in|out)put_cost_per_(\w+_)?token.*|cache_\w+_input_token_cost.*"
    r"|(tiered|off_peak|scheduled)_pricing|(file_)?search_\w*cost_per_(query|1k_calls)"
    r"|provider_specific_entry|regional_processing_uplift_multiplier_\w+|thinking_\w+"
    r"|regional_endpoint_uplift_multiplier"
    r"|\w*reasoning_effort\w*|supports_(reasoning|output_config|between_tools_thinking"
    r"|sampling_params|assistant_prefill|forced_tool_use)"
)
# Names with a region or a contract in them, which no request has.
UNSENT = re.compile(r"(bedrock\w*|azure)/.+/")
# LiteLLM's names for the providers of genai-prices, where they differ.
PROVIDERS = {
    "aws": "bedrock",
    "fireworks": "fireworks_ai",
    "google": "gemini",
    "moonshotai": "moonshot",
    "together": "together_ai",
    "voyageai": "voyage",
    "x-ai": "xai",
}
RATES = {
    "input_mtok": "input_cost_per_token",
    "output_mtok": "output_cost_per_token",
    "cache_read_mtok": "cache_read_input_token_cost",
    "cache_write_mtok": "cache_creation_input_token_cost",
    "cache_write_1h_mtok": "cache_creation_input_token_cost_above_1hr",
    "input_audio_mtok": "input_cost_per_audio_token",
    "output_audio_mtok": "output_cost_per_audio_token",
    "input_image_mtok": "input_cost_per_image_token",
    "output_image_mtok": "output_cost_per_image_token",
    "output_reasoning_mtok": "output_cost_per_reasoning_token",
}
FEES = ("search_context_cost_per_query", "file_search_cost_per_1k_calls")


def read_member(package: Package, folder: Path) -> bytes:
    wheel = folder / package.wheel
    if not wheel.exists():
        folder.mkdir(parents=True, exist_ok=True)
        # The same file on any machine. Two builds may fetch at once, so it is moved in whole.
        same = ["--platform=manylinux_2_28_x86_64", "--python-version=3.11", "--only-binary=:all:"]
        wanted = f"{package.name}=={package.version}"
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "-d", scratch]
            if subprocess.run([*pip, "--disable-pip-version-check", *same, wanted]).returncode:
                sys.exit(
                    f'"pip download {wanted}" failed. Install pip, or put {package.wheel} in '
                    f"{folder}, or build without the catalogue: -DPACER_CATALOGUE=OFF"
                )
            Path(scratch, package.wheel).replace(wheel)
    if hashlib.sha256(wheel.read_bytes()).hexdigest() != package.sha256:
        sys.exit(f"{wheel} has the wrong SHA-256. Delete it, and it is fetched again.")
    with zipfile.ZipFile(wheel) as archive:
        return archive.read(package.member)


def from_litellm(text: bytes) -> Models:
    listed = json.loads(text)
    models: Models = {}
    for name, entry in listed.items():
        entry = listed.get(entry.get("alias_of"), {}) | entry
        is_served = entry.get("mode") in ("chat", "responses", "completion", "embedding")
        draws = "output_cost_per_image_token" in entry
        provider = entry.get("litellm_provider", "")
        if (is_served or draws) and re.fullmatch(r"[\w-]+", provider) and not UNSENT.match(name):
            kept = {key: value for key, value in entry.items() if KEPT.fullmatch(key)}
            models.setdefault(provider, {})[name] = kept
    return models


def literal(node: ast.expr) -> Any:
    """The package's data is Python source, made of calls of its own types."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "Decimal":
        return float(literal(node.args[0]))
    if isinstance(node, ast.Call) and node.args:
        return [literal(argument) for argument in node.args]
    if isinstance(node, ast.Call):
        return {keyword.arg: literal(keyword.value) for keyword in node.keywords}
    if isinstance(node, ast.List | ast.Tuple):
        return [literal(item) for item in node.elts]
    return node.value if isinstance(node, ast.Constant) else None


def names_in(clause: Entry) -> Iterator[str]:
    for inner in clause.get("or_", []) + clause.get("and_", []):
        yield from names_in(inner)
    for kind in ("equals", "starts_with"):
        if kind in clause:
            yield clause[kind].rstrip("-@")


def rates_of(prices: Entry) -> Entry:
    entry: Entry = {}
    for theirs, ours in RATES.items():
        rate = prices.get(theirs)
        if isinstance(rate, dict):
            for tier in rate["tiers"]:
                entry[f"{ours}_above_{round(tier['start'] / 1000)}k_tokens"] = tier["price"] / 1e6
            rate = rate["base"]
        if rate is not None:
            entry[ours] = rate / 1e6
    if "web_searches_kcount" in prices:
        each = prices["web_searches_kcount"] / 1000
        entry[FEES[0]] = {f"search_context_size_{size}": each for size in ("low", "medium")}
    if "storage_searches_kcount" in prices:
        entry[FEES[1]] = prices["storage_searches_kcount"]
    return entry


def entry_of(model: Entry) -> Entry:
    """Empty for a price that depends on the hour, which only LiteLLM's list is trusted with."""
    prices = model["prices"] if isinstance(model["prices"], list) else [model]
    entry: Entry = {}
    for price in prices:
        constraint = price.get("constraint") or {"start_date": [1970, 1, 1]}
        if "start_date" not in constraint:
            return {}
        start = "{:04}-{:02}-{:02}".format(*constraint["start_date"])
        if start <= GENAI_PRICES.date:
            entry = rates_of(price["prices"])
        else:
            change = rates_of(price["prices"]) | {"effective_at": f"{start}T00:00:00Z"}
            entry.setdefault("scheduled_pricing", []).append(change)
    if "input_cost_per_token" not in entry:
        return {}
    if "output_cost_per_token" not in entry and "embed" in model["id"]:
        entry["mode"] = "embedding"
    if model.get("context_window"):
        entry["max_input_tokens"] = model["context_window"]
    return entry


def from_genai_prices(text: bytes) -> Models:
    statement = ast.parse(text).body[-1]
    assert isinstance(statement, ast.AnnAssign) and statement.value
    models: Models = {}
    for provider in literal(statement.value):
        names = models.setdefault(PROVIDERS.get(provider["id"], provider["id"]), {})
        spelled = {name.lower(): name for name in names}
        for model in provider["models"]:
            entry = entry_of(model)
            for name in [model["id"], *names_in(model["match"])] if entry else []:
                names.setdefault(spelled.setdefault(name.lower(), name), entry)
    return models


def merge(first: Models, second: Models) -> None:
    """Leaves in `second` only the models that `first` has no price for."""
    for provider, models in first.items():
        others = second.get(provider, {})
        spelled = {name.lower(): name for name in others}
        for name, entry in list(models.items()):
            short = spelled.get(name.removeprefix(f"{provider}/").lower(), "")
            if short not in others:
                continue
            if "input_cost_per_token" not in entry and "tiered_pricing" not in entry:
                others[short] = models.pop(name) | others[short]
                continue
            other = others.pop(short)
            now, theirs = entry.get("input_cost_per_token", 0), other["input_cost_per_token"]
            # An announced change is to a price that both must agree on.
            for key in [*FEES, *(["scheduled_pricing"] if abs(now - theirs) < 1e-12 else [])]:
                if key in other:
                    entry.setdefault(key, other[key])


def without_repeats(entries: dict[str, Entry]) -> Iterator[tuple[str, Entry | None]]:
    """Puts equal entries together, with null for all but the first."""
    names: dict[str, list[str]] = {}
    for name, entry in entries.items():
        names.setdefault(json.dumps(entry, sort_keys=True), []).append(name)
    for first, *others in names.values():
        yield first, entries[first]
        yield from ((name, None) for name in others)


def as_c(sources: list[tuple[Package, Models]]) -> Iterator[str]:
    yield '#include "core/config/catalogue.h"'
    yield "static const struct catalogue_source sources[] = {"
    yield from (f'{{"{source.name} {source.version}", "{source.date}"}},' for source, _ in sources)
    yield "};"
    yield "const struct catalogue_part catalogue_built_in[] = {"
    for index, (_, models) in enumerate(sources):
        for provider, entries in sorted(models.items()):
            text = json.dumps(dict(without_repeats(entries)), separators=(",", ":"))
            quoted = json.dumps(text).replace("?", r"\?")
            yield f'{{&sources[{index}], "{provider}", {quoted}, {len(text)}, {len(entries)}}},'
    yield "{0}};"


def main(folder: str, output: str) -> None:
    first = from_litellm(read_member(LITELLM, Path(folder)))
    second = from_genai_prices(read_member(GENAI_PRICES, Path(folder)))
    merge(first, second)
    Path(output).write_text("\n".join(as_c([(LITELLM, first), (GENAI_PRICES, second)])) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
