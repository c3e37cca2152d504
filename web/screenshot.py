"""Takes docs/dashboard.png: the overview, once `pacer demo` has run for a while."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parents[1]
PACER = os.environ.get("PACER_BIN", str(ROOT / "build/pacer"))
TRAFFIC_S = 70
FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


def photograph(url: str) -> bytes:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page(viewport={"width": 1280, "height": 600}, device_scale_factor=1.5)
        page.goto(url)
        page.wait_for_selector("main:has(canvas):not(:has([aria-busy=true]))")
        return page.screenshot(full_page=True)


def main() -> None:
    command = [PACER, "demo", "--listen", "127.0.0.1:0", "--duration", "5m"]
    with (
        tempfile.NamedTemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as demo,
    ):
        try:
            time.sleep(TRAFFIC_S)
            said = Path(log.name).read_text()
            address = re.search(r"http://127\.0\.0\.1:\d+", said)
            if not address or demo.poll() is not None:
                sys.exit(f"pacer demo is not running:\n{said}")
            picture = photograph(address[0])
        finally:
            demo.terminate()
    shrink = ["pngquant", "--nofs", "--strip", "--speed=1", "-"]
    (ROOT / "docs/dashboard.png").write_bytes(subprocess.check_output(shrink, input=picture))


if __name__ == "__main__":
    main()
