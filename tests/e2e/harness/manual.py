"""Finds the manual's fenced blocks, and follows them as a reader would, but on loopback."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass

import yaml

from .gateway import PACER, ROOT, SANITIZER_OUTPUT, Gateway
from .wire import PATIENCE, wait_for

FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.DOTALL | re.MULTILINE)
ADDRESS = re.compile(r"(?<=://)[^/\s'\"]+|\blocalhost\b(?::\d+)?|\b\d+(?:\.\d+){3}(?::\d+)?")
GATEWAY, SIMULATOR = "127.0.0.1:4100", "127.0.0.1:8000"
KEY = "pk-manual-0123456789"
MESSAGES = [{"role": "user", "content": "Can I return it?"}]
CLAIMED = []

# Node 18 and 20 lack the browser's class.
EVENT_SOURCE = """
class EventSource {
  #leave = new AbortController();
  constructor(url) { this.#read(url); }
  close() { this.#leave.abort(); }
  async #read(url) {
    const { body } = await fetch(url);
    let text = "";
    for await (const piece of body.pipeThrough(new TextDecoderStream())) {
      const lines = (text + piece).split("\\n");
      text = lines.pop();
      for (const line of lines.filter((each) => each.startsWith("data: "))) {
        this.onmessage({ data: line.slice(6) });
        if (this.#leave.signal.aborted) return;
      }
    }
    throw new Error("the page never closed the stream, so a browser would connect again");
  }
}
"""


@dataclass(frozen=True)
class Block:
    page: str
    language: str
    text: str

    def __str__(self):
        return f"{self.page}: {self.text.splitlines()[0]}"


BLOCKS = [
    Block(page.stem, language, textwrap.dedent(text))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    for _, language, text in FENCE.findall(page.read_text(encoding="utf-8"))
]


def find(page, language, words=""):
    return [b for b in BLOCKS if (b.page, b.language) == (page, language) and words in b.text]


def text_of(*key):
    [block] = find(*key)
    return block.text


def example(*key):
    """Claims a block for a test, and returns its text."""
    CLAIMED.append(key)
    found = find(*key)
    return found[0].text if len(found) == 1 else None


def config_of(page, url):
    """A guide's file, with every upstream at `url`; and a value for each of its variables."""
    text = text_of(page, "yaml", "upstreams:")
    config = yaml.safe_load(text)
    for upstream in config["upstreams"].values():
        upstream["url"] = url
    return config, dict.fromkeys(re.findall(r"\$\{(\w+)\}", text), KEY)


def commands(script):
    """One a line, without comments."""
    lines = (re.sub(r"(^|\s)#.*", "", line) for line in script.replace("\\\n", " ").splitlines())
    return [line.strip() for line in lines if line.strip()]


def fill(text, values):
    """Replaces what an example leaves to the reader."""
    for placeholder, value in values.items():
        assert placeholder in text, f"the example no longer has {placeholder}"
        text = text.replace(placeholder, value)
    return text


def assert_shaped_like(shown, real, path="$"):
    """Each member that the manual shows is there, with that type. Either may be null."""
    if isinstance(shown, dict):
        assert isinstance(real, dict) and not shown.keys() - real.keys(), (path, real)
        for key, value in shown.items():
            assert_shaped_like(value, real[key], f"{path}.{key}")
    elif isinstance(shown, list):
        assert isinstance(real, list) and (real or not shown), (path, real)
        for value in shown:
            assert_shaped_like(value, real[0], f"{path}[0]")
    elif shown is not None and real is not None:
        kinds = {float if type(each) is int else type(each) for each in (shown, real)}
        assert len(kinds) == 1, (path, real)


class Reader:
    """Works in `folder`. The manual's addresses lead to the servers that it has started, and text
    with any other address is refused. Its shell finds no program but pacer and curl."""

    def __init__(self, folder, cleanup):
        self.folder, self.gateway, self._cleanup, self._addresses = folder, None, cleanup, {}
        (folder / "pacer-data").symlink_to("data")  # where a Gateway keeps it
        programs = folder / "bin"
        programs.mkdir()
        (programs / "pacer").symlink_to(PACER)
        assert (curl := shutil.which("curl")), "curl is missing: scripts/test installs it"
        (programs / "curl").symlink_to(curl)
        (folder / ".curlrc").write_text('silent\nshow-error\nfail-with-body\nwrite-out = "\\n"\n')
        self.env = {"CURL_HOME": str(folder), "PYTHONPATH": str(ROOT / "clients/python/src")}

    def localize(self, text):
        def swap(found):
            address = found[0].replace("localhost", "127.0.0.1")
            known = {own: own for own in self._addresses.values()} | self._addresses
            assert address in known, f"no server of the test stands for {address}"
            return known[address]

        return ADDRESS.sub(swap, text)

    def simulate(self, *arguments):
        command, log = [PACER, "sim", "--listen", "127.0.0.1:0", *arguments], self.folder / "sim"
        with log.open("wb") as file:
            process = subprocess.Popen(command, stderr=file)
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        address = wait_for(lambda: re.search(r"://(\S+)\n", log.read_text()), "the simulator")[1]
        self._addresses[SIMULATOR] = address
        return address

    def as_openai(self, text):
        """For the pages that say to use the simulator when there is no key."""
        return self.localize(fill(text, {"https://api.openai.com": f"http://{SIMULATOR}"}))

    def write(self, name, content):
        text = content if isinstance(content, str) else json.dumps(content)
        (self.folder / name).write_text(text, encoding="utf-8")

    def configure(self, page, url, name="pacer.yaml"):
        config, variables = config_of(page, url)
        self.env |= variables
        self.write(name, config)

    def serve(self, *arguments):
        """Takes the place of the gateway that was running."""
        self._finish()
        self.gateway = Gateway(self.folder, None, *arguments, env=self.env)
        self._cleanup.callback(self._finish)
        url = self.gateway.wait_until_listening().url
        self._addresses[GATEWAY] = url.removeprefix("http://")
        self.env |= {"PACER_URL": url, "OPENAI_BASE_URL": f"{url}/v1"}
        return self.gateway

    def _finish(self):
        gateway, self.gateway = self.gateway, None
        if gateway:
            gateway.finish()

    def run(self, *command, **env):
        """Returns what it printed."""
        env = os.environ | self.env | env
        done = subprocess.run(
            command, cwd=self.folder, env=env, capture_output=True, text=True, timeout=3 * PATIENCE
        )
        assert done.returncode == 0, (command, done.stdout, done.stderr)
        assert not SANITIZER_OUTPUT.search(done.stderr), done.stderr
        return done.stdout

    def shell(self, script):
        """Runs each command in turn, and returns what each printed. Servers are left running."""
        printed, functions = [], ["sleep() { :; }"]
        for line in map(self.localize, commands(script)):
            if re.match(r"\w+\(\)", line):
                functions.append(line)
            elif server := re.fullmatch(r"pacer (serve|sim)\b(.*?)&?", line):
                start = self.serve if server[1] == "serve" else self.simulate
                start(*shlex.split(server[2]))
            else:
                bash = (shutil.which("bash"), "-euo", "pipefail", "-c")
                path = str(self.folder / "bin")
                printed.append(self.run(*bash, "\n".join([*functions, line]), PATH=path))
        return printed

    def python(self, *parts):
        return self.run(sys.executable, "-c", self.localize("\n".join(parts)))

    def node(self, *parts):
        self.write("example.mjs", self.localize("\n".join([EVENT_SOURCE, *parts])))
        return self.run("node", "example.mjs")

    def install_node_packages(self):
        package, source = self.folder / "node_modules/pacer-client", ROOT / "clients/typescript"
        package.mkdir(parents=True)
        shutil.copy(source / "package.json", package)
        tsc = ROOT / "node_modules/.bin/tsc"
        self.run(tsc, "--noCheck", "-p", source, "--outDir", package / "dist")
        (self.folder / "node_modules/openai").symlink_to(ROOT / "node_modules/openai")
