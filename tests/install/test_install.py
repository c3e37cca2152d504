"""The release build, installed away from the checkout, as a user who is not root."""

import gzip
import json
import os
import re
import subprocess
import tempfile
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NOBODY = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def roots():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        run("cmake", "--install", ROOT / "build", "--prefix", f"{folder}/source/usr")
        package = ROOT / run(ROOT / "scripts/package").stdout.strip()
        run("dpkg-deb", "--raw-extract", package, f"{folder}/package")
        yield Path(folder)


@pytest.mark.parametrize("way", ["source", "package"])
def test_the_demo_runs_with_its_dashboard_and_tokenizers(roots, way):
    pacer = roots / way / "usr/bin/pacer"
    alone = {"cwd": "/", "env": {}, **NOBODY}
    counted = run(pacer, "tokens", "--tokenizer", "o200k_base", input="hello world", **alone)
    assert counted.stdout.split()[0] == "2"
    command = [pacer, "demo", "--listen", "127.0.0.1:0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, **alone) as demo:
        try:
            addresses = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in demo.stderr)
            url = next(filter(None, addresses))[0]
            with urllib.request.urlopen(f"{url}/", timeout=30) as page:
                html = page.read()
            html = gzip.decompress(html) if page.headers["content-encoding"] else html
            assert b"<script" in html and len(html) > 50_000
        finally:
            demo.terminate()
            demo.communicate(timeout=60)
    assert demo.returncode == 0


def test_the_package_has_a_service_whose_configuration_loads(roots):
    root = roots / "package"
    run(root / "usr/bin/pacer", "check", "-c", root / "etc/pacer/pacer.yaml")
    assert "User=pacer" in (root / "lib/systemd/system/pacer.service").read_text()
    assert re.search(r"Depends:.*libuv1", (root / "DEBIAN/control").read_text())
    assert json.loads((root / "usr/share/pacer/pacer.schema.json").read_text())["definitions"]


def test_the_man_page_has_every_command_and_flag(roots):
    pacer = roots / "source/usr/bin/pacer"
    source = gzip.decompress((roots / "source/usr/share/man/man1/pacer.1.gz").read_bytes()).decode()
    page = run("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=500n", input=source)
    assert page.stderr == ""
    commands = re.findall(r"^  ([a-z]+)", run(pacer, "--help").stdout, re.M)
    assert "serve" in commands
    for command in commands:
        assert f"pacer {command} " in page.stdout
        for flag in re.findall(r"--[a-z-]+", run(pacer, command, "--help").stdout):
            assert flag in page.stdout


@pytest.mark.parametrize(
    ("line", "offers"),
    [("rep", "report"), ("serve --w", "--workers"), ("report --format ''", "table json csv")],
)
def test_bash_completes(roots, line, offers):
    usr = roots / "source/usr"
    script = f"""source {usr}/share/bash-completion/completions/pacer
        COMP_WORDS=(pacer {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _pacer {usr}/bin/pacer; echo "${{COMPREPLY[@]}}" """
    assert run("bash", "-c", script).stdout.strip() == offers
