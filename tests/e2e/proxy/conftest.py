"""A bench on which a test plays both the client and the server of the real binary, one message at a time."""

import itertools
import json
import os
import select
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

PATIENCE_S = 60
CHARGE_SCHEMA = {"type": "object", "properties": {"amount": {}, "note": {}, "idempotency_key": {"type": "string"}}}
TOOLS = [
    {"name": "charge", "inputSchema": CHARGE_SCHEMA},
    {"name": "refund", "inputSchema": {"type": "object"}},
    {"name": "list_charges", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
]


class Shop:
    """The service, which outlives every proxy. It knows what really happened."""

    def __init__(self):
        self.charges, self.refunds, self.calls = [], [], []
        self.honours_keys = False

    def answer(self, request):
        if request["method"] == "initialize":
            return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "shop"}}
        if request["method"] == "tools/list":
            return {"tools": TOOLS}
        self.calls.append(request["params"]["name"])
        value = getattr(self, request["params"]["name"])(**request["params"]["arguments"])
        return {"content": [{"type": "text", "text": json.dumps(value)}]}

    def charge(self, amount, note, idempotency_key=None):
        for charge in self.charges:
            if self.honours_keys and idempotency_key and charge["key"] == idempotency_key:
                return charge
        self.charges.append({"id": len(self.charges) + 1, "amount": amount, "note": note, "key": idempotency_key})
        return self.charges[-1]

    def refund(self, charge):
        self.refunds.append(charge)
        return {"refunded": charge}

    def list_charges(self):
        return {"data": self.charges}


class Peer:
    """One end of a stdio connection."""

    def __init__(self, reads, writes):
        self.reads, self.writes, self.buffer = reads, writes, b""

    def fileno(self):
        return self.reads.fileno()

    def send(self, **message):
        self.writes.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.writes.flush()

    def receive(self):
        """The next message, or None once the other end has closed."""
        while b"\n" not in self.buffer:
            assert select.select([self], [], [], PATIENCE_S)[0], "nothing came"
            if not (more := os.read(self.fileno(), 1 << 20)):
                return None
            self.buffer += more
        line, self.buffer = self.buffer.split(b"\n", 1)
        return json.loads(line)

    def clog(self, other):
        """Sends more than a pipe holds. Until `other` reads it, whatever follows stays inside the proxy."""
        self.send(method="notifications/message", params={"data": "x" * (2 << 20)})
        assert select.select([other], [], [], PATIENCE_S)[0]


class Run:
    """One run of `onceguard ARGUMENTS -- SERVER`."""

    def __init__(self, bench, arguments):
        self.bench, self.ids = bench, itertools.count(next(bench.runs) * 100)
        server = [sys.executable, "-S", Path(__file__).with_name("hand_over.py"), bench.listener.getsockname()]
        with bench.stderr.open("ab") as stderr:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
            self.process = subprocess.Popen([*bench.command(*arguments), "--", *server], cwd=bench.folder, **pipes)
        bench.started.append(self)
        self.client = Peer(self.process.stdout, self.process.stdin)
        self.line, _ = bench.listener.accept()
        pid, (stdin, stdout), _, _ = socket.recv_fds(self.line, 16, 2)
        self.server, self.server_pid = Peer(os.fdopen(stdin, "rb"), os.fdopen(stdout, "wb")), int(pid)

    def ask(self, method, params):
        self.client.send(id=(sent := next(self.ids)), method=method, params=params)
        return sent

    def charge(self, amount=5, **meta):
        return self.ask("tools/call", {"name": "charge", "arguments": {"amount": amount, "note": "tea"}, "_meta": meta})

    def next_speaker(self):
        peers = [self.server, self.client]
        ready = [peer for peer in peers if b"\n" in peer.buffer] or select.select(peers, [], [], PATIENCE_S)[0]
        assert ready, "nothing came"
        return ready[0]

    def serve(self, request):
        if "id" in request:
            self.server.send(id=request["id"], result=self.bench.shop.answer(request))

    def result(self):
        """Serves until the client has a reply."""
        while self.next_speaker() is self.server:
            self.serve(self.server.receive())
        return self.client.receive()["result"]

    def serve_to_the_end(self):
        """Gives the exit code and the output of a command that is not the proxy."""
        while request := self.server.receive():
            self.serve(request)
        self.line.close()
        output, _ = self.process.communicate(timeout=PATIENCE_S)
        return self.process.returncode, output.decode()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.line.close()


class Bench:
    def __init__(self, folder, listener):
        self.folder, self.listener, self.shop = folder, listener, Shop()
        self.policy, self.ledger, self.stderr = folder / "policy.toml", folder / "ledger.db", folder / "stderr"
        self.policy.write_text("version = 1\n")
        self.stderr.touch()
        self.runs, self.started = itertools.count(1), []

    def command(self, name, *arguments):
        return [os.environ["ONCEGUARD"], name, "--ledger", self.ledger, *arguments]

    def start(self, name, *arguments):
        return Run(self, [name, "--policy", self.policy, *arguments])

    def proxy(self, *flags, background=False):
        # These reads would come at no fixed moment among the requests and lines that a test counts.
        run = self.start("proxy", "--no-learn", *([] if background else ["--no-background"]), *flags)
        for method in "initialize", "tools/list":
            run.ask(method, {"protocolVersion": "2025-11-25", "capabilities": {}})
            run.result()
        return run

    def output(self, *arguments):
        return subprocess.run(self.command(*arguments), stdout=subprocess.PIPE, text=True, check=False).stdout

    def writes(self):
        return [json.loads(line) for line in self.output("list", "--json").splitlines()]

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.05)

    def wait_for_state(self, *states):
        self.wait_until(lambda: any(write["state"] in states for write in self.writes()))

    def wait_for_stderr(self, text):
        self.wait_until(lambda: text in self.stderr.read_text())


@pytest.fixture
def bench(tmp_path):
    # A socket's path must be short, and pytest's folders are named after the test.
    with tempfile.TemporaryDirectory() as short, socket.create_server(f"{short}/s", family=socket.AF_UNIX) as listener:
        listener.settimeout(PATIENCE_S)
        bench = Bench(tmp_path, listener)
        yield bench
        for run in bench.started:
            run.process.kill()
        sys.stderr.write(bench.stderr.read_text())
