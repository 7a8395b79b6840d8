"""Bad links between an MCP client and a server, on stdio and over HTTP."""

import asyncio
import contextlib
import json
import os
import re
import socket
import sys
import tempfile
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import http_link
from faults import Faults

HAND_OVER = Path(__file__).parents[1] / "proxy/hand_over.py"
LONGEST_DELAY_S = 0.05


class Link:
    """It says when it has kept an answer from a caller, who then gives up as at a timeout. So nothing depends on how
    fast the machine is."""

    def __init__(self):
        self.timeouts, self.names_by_key = defaultdict(asyncio.Event), {}

    def name_of(self, request):
        """The write that a call is for, or that a lookup asks about."""
        arguments = request["params"].get("arguments", {})
        if named := re.search(r"order \d+", arguments.get("query", "")):
            self.names_by_key[arguments.get("idempotency_key")] = named[0]
            return named[0]
        return self.names_by_key[arguments["key"]]


class OverHttp(Link):
    """What it loses, it loses with a broken connection."""

    def __init__(self, port):
        super().__init__()
        self.port, self.link = port, http_link.Link()

    async def flush(self):
        return await asyncio.to_thread(self.link.flush)

    def carry(self, body, headers):
        def send_copy():
            return http_link.send(self.port, "POST", "/mcp", body, headers)

        if (request := json.loads(body)).get("method") == "tools/call":
            return self.link.carry(self.name_of(request), send_copy)
        return http_link.receive(send_copy())

    @contextlib.asynccontextmanager
    async def open(self):
        """Gives the flag with which a proxy reaches the server."""
        carry = self.carry

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                if answer := carry(self.rfile.read(int(self.headers["Content-Length"])), dict(self.headers)):
                    status, headers, body = answer
                    self.send_response(status)
                    for name, value in headers:
                        if name in ("content-type", "mcp-session-id"):
                            self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(body)

            def do_GET(self):
                self.send_error(405)

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

        with Server(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield ["--url", f"http://127.0.0.1:{server.server_port}/mcp"]
            server.shutdown()


class OnStdio(Link):
    """What it loses, it loses in silence."""

    def __init__(self, command, *, loses_cancellations=False):
        super().__init__()
        self.command, self.loses_cancellations, self.faults = command, loses_cancellations, Faults()
        self.answer_faults, self.very_late, self.delays, self.late_answers = {}, [], [], []

    def later(self, length, action, *arguments):
        async def delayed():
            await asyncio.sleep(length * LONGEST_DELAY_S)
            action(*arguments)

        self.delays.append(asyncio.create_task(delayed()))

    def deliver(self, line):
        self.server.stdin.write(line)

    def take_request(self, line):
        request = json.loads(line)
        if self.loses_cancellations and request.get("method") == "notifications/cancelled":
            return None
        if request.get("method") != "tools/call":
            return self.deliver(line)
        fault, length = self.faults.draw(name := self.name_of(request))
        if fault in ("lost request", "late request", "very late request"):
            self.timeouts[name].set()
        if fault == "late request":
            self.later(length, self.deliver, line)
        elif fault == "very late request":
            self.very_late.append(request)
        elif fault != "lost request":
            self.answer_faults[request["id"]] = fault, length, name
            self.deliver(line * (2 if fault == "doubled" else 1))
        return None

    def take_answer(self, line):
        answer = json.loads(line)
        if str(answer.get("id")).startswith("very late"):
            return self.late_answers.append(answer["result"]["content"][0]["text"])
        fault, length, name = self.answer_faults.pop(answer.get("id"), (None, 0, None))
        if fault in ("lost answer", "late answer"):
            self.timeouts[name].set()
        if fault == "late answer":
            self.later(length, self.to_client.write, line)
        elif fault != "lost answer":
            self.to_client.write(line)
        return None

    async def flush(self):
        """Delivers what is still held back. Gives the answers to the very late requests."""
        await asyncio.gather(*self.delays)
        for number, request in enumerate(self.very_late):
            self.deliver(json.dumps({**request, "id": f"very late {number}"}).encode() + b"\n")
        while len(self.late_answers) < len(self.very_late):
            await asyncio.sleep(0.02)
        self.faults.assert_each_was_met()
        return self.late_answers

    async def carry(self, listener):
        loop, requests = asyncio.get_running_loop(), asyncio.StreamReader()
        line, _ = await asyncio.to_thread(listener.accept)
        with line:
            _, (stdin, stdout), _, _ = await asyncio.to_thread(socket.recv_fds, line, 16, 2)
            await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(requests), os.fdopen(stdin, "rb", 0))
            self.to_client, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(stdout, "wb", 0))

            async def answers():
                async for answer in self.server.stdout:
                    self.take_answer(answer)

            answering = asyncio.create_task(answers())
            async for request in requests:
                self.take_request(request)
            self.server.stdin.close()
            await answering
            self.to_client.close()

    @contextlib.asynccontextmanager
    async def open(self):
        """Starts the command. Gives another, which a client starts in its place."""
        pipe = asyncio.subprocess.PIPE
        self.server = await asyncio.create_subprocess_exec(*self.command, stdin=pipe, stdout=pipe)
        try:
            with (
                tempfile.TemporaryDirectory() as folder,
                socket.create_server(f"{folder}/s", family=socket.AF_UNIX) as listener,
            ):
                listener.settimeout(120)
                carrying = asyncio.create_task(self.carry(listener))
                yield [sys.executable, "-S", str(HAND_OVER), f"{folder}/s"]
                await carrying
        finally:
            self.server.stdin.close()
            await self.server.wait()
