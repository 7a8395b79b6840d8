"""Real Chromium, which reaches nothing but loopback."""

import os
import tempfile
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

DESKTOP, PHONE = {"width": 1280, "height": 860}, {"width": 360, "height": 740}


@contextmanager
def chromium():
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, sync_playwright() as playwright:
        env = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")} | {"HOME": home}
        browser = playwright.chromium.launch(executable_path=os.environ["CHROMIUM"], args=flags, env=env)
        yield browser
        browser.close()
