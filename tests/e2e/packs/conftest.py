"""A scripted agent that talks to a real server, through the real proxy or without it."""

import contextlib
import fnmatch
import itertools
import json
import os
import queue
import re
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import tomllib

PATIENCE_S = 180
PACKS = Path(__file__).parents[3] / "policies" / "packs"
DROP_ANSWER = Path(__file__).parent.parent / "proxy" / "drop_answer.py"


def text_of(result):
    return "\n".join(block.get("text", "") for block in result["content"])


def has_notice(result):
    return any(block.get("text", "").startswith("onceguard") for block in result["content"])


class Agent:
    def __init__(self, command, folder, env):
        self.folder, self.ids, self.answers = folder, itertools.count(1), {}
        with (folder / "stderr").open("ab") as stderr:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
            self.process = subprocess.Popen(
                command, cwd=folder, env={**os.environ, "FASTMCP_CHECK_FOR_UPDATES": "off", **env}, **pipes
            )
        self.writing = threading.Lock()
        threading.Thread(target=self.listen, daemon=True).start()
        client = {"name": "scripted", "version": "1"}
        self.answer(self.ask("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client))
        self.send(method="notifications/initialized")
        self.tools = {tool["name"]: tool for tool in self.answer(self.ask("tools/list"))["tools"]}

    def listen(self):
        for line in self.process.stdout:
            message = json.loads(line)
            if "method" not in message:
                self.answers[message["id"]].put(message)
        for waiting in list(self.answers.values()):
            waiting.put(None)

    def send(self, **message):
        with self.writing:
            self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            self.process.stdin.flush()

    def ask(self, method, **params):
        self.answers[sent := next(self.ids)] = queue.Queue()
        self.send(id=sent, method=method, params=params)
        return sent

    def answer(self, sent):
        message = self.answers[sent].get(timeout=PATIENCE_S)
        assert message, "the server has ended"
        if "error" in message:
            return {"isError": True, "content": [{"type": "text", "text": message["error"]["message"]}]}
        return message["result"]

    def call(self, tool, /, **arguments):
        return self.answer(self.ask("tools/call", name=tool, arguments=arguments))

    def give_up_and_retry(self, tool, /, **arguments):
        """For a server that was started with `loses`."""
        sent = self.ask("tools/call", name=tool, arguments=arguments)
        for _ in range(PATIENCE_S * 20):
            if (self.folder / "lost").exists():
                self.send(method="notifications/cancelled", params={"requestId": sent})
                return self.call(tool, **arguments)
            time.sleep(0.05)
        raise AssertionError("the server never answered")

    def review(self, *arguments):
        command = [os.environ["ONCEGUARD"], *arguments, "--ledger", self.folder / "ledger.db", "--json"]
        return [json.loads(line) for line in subprocess.check_output(command, text=True).splitlines()]

    def states(self):
        return sorted(write["state"] for write in self.review("list"))

    def packs(self):
        """The packs that gave the writes so far their contracts."""
        shown = json.dumps([self.review("show", write["id"]) for write in self.review("list")])
        return set(re.findall(r'"pack ([\w-]+)"', shown))

    def assert_has_the_tools_of(self, pack):
        """A pack's entry for a tool that the server lacks would guard nothing."""
        entries = tomllib.loads((PACKS / f"{pack}.toml").read_text())["tool"]
        named = [entry["name"] if isinstance(entry["name"], list) else [entry["name"]] for entry in entries]
        assert [name for names in named for name in names if not fnmatch.filter(self.tools, name)] == []

    def close(self):
        self.process.stdin.close()
        try:
            self.process.wait(20)
        finally:
            self.process.kill()


@pytest.fixture
def start(tmp_path_factory):
    """Starts a server. `guard` is "none", "recognised", or the lines of a policy."""
    agents = []

    def start(server, guard, *, env=None, loses=None, files=None):
        folder = tmp_path_factory.mktemp("agent")
        for name, text in (files or {}).items():
            (folder / name).write_text(text)
        command = [sys.executable, DROP_ANSWER, loses, folder / "lost", *server] if loses else server
        flags = {"none": None, "recognised": []}.get(guard, ["--policy", "policy.toml"])
        if flags is not None:
            (folder / "policy.toml").write_text(f"version = 1\n{guard}\n")
            command = [os.environ["ONCEGUARD"], "proxy", "--ledger", folder / "ledger.db", *flags, "--", *command]
        agents.append(Agent(command, folder, env or {}))
        return agents[-1]

    yield start
    for agent in agents:
        agent.close()
        sys.stderr.write((agent.folder / "stderr").read_text()[-4000:])


@pytest.fixture
def serve():
    """Serves HTTP on loopback. `respond(request, body)` gives a status and a body, or None to hang up."""
    servers = []

    def serve(respond):
        class Handler(BaseHTTPRequestHandler):
            def handle_any(self):
                if answer := respond(self, self.rfile.read(int(self.headers.get("Content-Length", 0)))):
                    status, body = answer
                    body = body if isinstance(body, bytes) else json.dumps(body).encode()
                    with contextlib.suppress(ConnectionError):
                        self.send_response(status)
                        self.send_header("Content-Type", "application/json")
                        self.send_header("Content-Length", str(len(body)))
                        self.end_headers()
                        self.wfile.write(body)

            do_GET = do_POST = do_PUT = do_PATCH = handle_any

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

        servers.append(server := Server(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield serve
    for server in servers:
        server.shutdown()
