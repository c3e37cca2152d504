"""Reads /metrics: by itself, with Prometheus's promtool, and with a real Prometheus on loopback."""

import json
import re
import shutil
import subprocess
from urllib.parse import urlencode
from urllib.request import urlopen

from .gateway import ROOT
from .wire import PATIENCE, wait_for

HOSTILE = [
    '<img src=x onerror="alert(1)">',
    "=1+1",
    'a"} 1 \\ b{c="\\n',
    "<!channel> & *bold* <http://127.0.0.1|x>",
    "고객 응대",
]


def program(name):
    found = shutil.which(name) or shutil.which(name, path=ROOT / ".cache/prometheus/usr/bin")
    assert found, f"{name} is missing: scripts/test fetches it"
    return found


def unescape(value):
    return re.sub(r"\\(.)", lambda found: "\n" if found[1] == "n" else found[1], value)


class Page:
    """One scrape. `samples` is a list of (name, labels, value)."""

    def __init__(self, gateway, headers=None):
        response = gateway.request("GET", "/metrics", headers=headers)
        assert response.status == 200 and not response.cut, response
        assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
        self.text, self.samples = response.body.decode(), []
        for line in self.text.split("\n")[:-1]:
            if not line.startswith("#"):
                name, labels, value = re.fullmatch(r"pacer_(\w+)(?:\{(.*)\})? (\S+)", line).groups()
                pairs = re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels or "")
                self.samples.append((name, {k: unescape(v) for k, v in pairs}, float(value)))
        series = {(name, *labels.items()) for name, labels, _ in self.samples}
        assert len(series) == len(self.samples), "a series stands twice"

    def total(self, metric, **wanted):
        """The sum of the samples with those labels, or None if there are none."""
        values = [
            value
            for name, labels, value in self.samples
            if name == metric and wanted.items() <= labels.items()
        ]
        return sum(values) if values else None

    def values_of(self, label, metric="calls_total"):
        return {labels.get(label) for name, labels, _ in self.samples if name == metric}

    def check(self):
        command = [program("promtool"), "check", "metrics"]
        done = subprocess.run(
            command, input=self.text, capture_output=True, text=True, timeout=PATIENCE
        )
        assert (done.returncode, done.stdout + done.stderr) == (0, "")
        return self


def page_with(gateway, value, metric="calls_total", **labels):
    """Waits for a page on which that total stands."""

    def probe():
        page = Page(gateway)
        return page.total(metric, **labels) == value and page

    return wait_for(probe, f"{metric} {labels} to be {value}", every=0.1)


class Prometheus:
    def __init__(self, folder, gateway, key):
        job = {
            "job_name": "pacer",
            "scrape_interval": "500ms",
            "authorization": {"credentials": key},
            "static_configs": [{"targets": [f"127.0.0.1:{gateway.port}"]}],
        }
        (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        command = [program("prometheus"), "--config.file=prometheus.yml"]
        command += ["--storage.tsdb.path=tsdb", "--web.listen-address=127.0.0.1:0"]
        self._log = folder / "prometheus.log"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(command, cwd=folder, stderr=log)

    def wait_until_ready(self):
        def ready():
            assert self._process.poll() is None, self._log.read_text()
            log = self._log.read_text()
            found = re.search(r'"Listening on" address=(127\.0\.0\.1:\d+)', log)
            return "ready to receive" in log and found

        self._address = wait_for(ready, "Prometheus to start", every=0.1)[1]

    def query(self, expression):
        """A list of (labels, value)."""
        url = f"http://{self._address}/api/v1/query?{urlencode({'query': expression})}"
        with urlopen(url, timeout=PATIENCE) as answer:
            results = json.load(answer)["data"]["result"]
        return [(each["metric"], float(each["value"][1])) for each in results]

    def stop(self):
        self._process.kill()
        self._process.wait()
