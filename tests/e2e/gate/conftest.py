"""Gates as processes, and a small HTTP service to put behind them."""

import json
import os
import re
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

PATIENCE_S = 120
ONCEGUARD = os.environ["ONCEGUARD"]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def review(ledger, *command):
    printed = subprocess.check_output([ONCEGUARD, *command, "--ledger", ledger, "--json"], text=True)
    return [json.loads(line) for line in printed.splitlines()]


@pytest.fixture(autouse=True)
def _no_settings_of_the_user(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PGPASSFILE", str(tmp_path / "pgpass"))


@pytest.fixture
def listening_gate(tmp_path):
    """Starts a gate with `--listen`. Gives its process and its port."""
    started = []

    def start(*flags, ledger=tmp_path / "gate.db"):
        log = tmp_path / f"gate-{len(started)}.log"
        command = [ONCEGUARD, "gate", "--listen", "0", "--ledger", ledger, *flags]
        with log.open("w") as stderr:
            started.append((process := subprocess.Popen(command, stderr=stderr), log))

        def port():
            assert process.poll() is None, "the gate has ended"
            return re.search(r"listening at http://127.0.0.1:(\d+)\D", log.read_text())

        return process, int(wait_until(port)[1])

    yield start
    for process, log in started:
        process.kill()
        process.wait()
        sys.stderr.write(log.read_text()[-4000:])


@pytest.fixture
def http_gate(listening_gate):
    return lambda upstream, *flags, **ledger: listening_gate("--upstream", upstream, *flags, **ledger)


class Shop(ThreadingHTTPServer):
    """Makes an order of each POST, and answers once `may_answer` is set."""

    request_queue_size = 128

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.server.orders.append(json.loads(body)["title"])
            self.server.hosts.add(self.headers["Host"])
            self.server.may_answer.wait()
            self.send_response(201)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.orders, self.hosts, self.may_answer = [], set(), threading.Event()
        self.may_answer.set()
        self.url = f"http://127.0.0.1:{self.server_port}"


@pytest.fixture
def shop():
    with Shop() as shop:
        threading.Thread(target=shop.serve_forever, daemon=True).start()
        yield shop
        shop.may_answer.set()
        shop.shutdown()
