"""Starts servers and proxies on free loopback ports, and ends them."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PATIENCE_S = 180


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


class Listening:
    """A process that says on stderr where it listens."""

    def __init__(self, command, stderr):
        self.stderr = stderr
        with stderr.open("wb") as file:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=file, cwd=stderr.parent)

    @property
    def url(self):
        def said():
            found = re.search(r"listening at (\S+/mcp)", self.stderr.read_text())
            assert found or self.process.poll() is None, self.stderr.read_text()
            return found

        return wait_until(said)[1]


class Site:
    def __init__(self, folder, sockets):
        self.folder, self.sockets, self.started = folder, sockets, []
        self.policy, self.ledger = folder / "policy.toml", folder / "ledger.db"
        self.policy.write_text("version = 1\n")
        self.browser, self.links = folder / "browser", folder / "browser.links"
        self.browser.write_text('#!/bin/sh\nprintf "%s\\n" "$1" >>"$0.links"\n')
        self.browser.chmod(0o700)
        self.links.touch()

    def start(self, *command):
        self.started.append(Listening(command, self.folder / f"stderr-{len(self.started)}"))
        return self.started[-1]

    def script(self, name, *arguments):
        return [sys.executable, str(HERE / name), *map(str, arguments)]

    def stdio_server(self, name, *arguments):
        """A command that runs this script's server on stdio, and starts at once."""
        path = self.start(*self.script(name, f"{self.sockets}/mcp", *arguments)).url
        return [sys.executable, "-S", str(HERE.parent / "proxy" / "hand_over.py"), path]

    def command(self, name, *arguments):
        return [os.environ["ONCEGUARD"], name, "--ledger", str(self.ledger), *map(str, arguments)]

    def proxy(self, *arguments):
        return self.command("proxy", "--policy", self.policy, *arguments)

    def listen(self, *arguments):
        return self.start(*self.proxy("--listen", "0", *arguments))

    def writes(self):
        listed = subprocess.run(self.command("list", "--json"), stdout=subprocess.PIPE, check=True)
        return [json.loads(line) for line in listed.stdout.splitlines()]


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    # A socket's path must be short, and pytest's folders are named after the test.
    with tempfile.TemporaryDirectory() as sockets:
        site = Site(tmp_path, sockets)
        monkeypatch.setenv("ONCEGUARD_STATE", str(tmp_path / "state"))
        monkeypatch.setenv("BROWSER", str(site.browser))
        yield site
    for started in site.started:
        started.process.kill()
        started.process.wait()
        sys.stderr.write(started.stderr.read_text())
