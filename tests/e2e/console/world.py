"""Simulated services, which know what really happened, and scripted agents that reach them through the real proxy."""

import itertools
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

POLICY = """
version = 1

[defaults]
max_wait = "0s"

[[tool]]
name = ["send", "pay"]

[[tool]]
name = "slow"
max_wait = "3s"

[[tool]]
name = "ship"
in_flight = "1h"

[[tool]]
name = "add_rows"
items = "rows"

[[tool]]
name = "charge"
key = { arg = "idempotency_key" }

[[tool]]
name = "post"
max_wait = "1s"
marker = { arg = "text" }
read_back = { tool = "list_posts", matches = "result.json.filter(it, it.text.contains(marker))" }

[[rule]]
name = "payments"
when = "tool == 'pay'"
then = "ask"
"""

# What befalls a request, by how many records it leaves. Each is answered with the same gateway's timeout.
REQUEST_LOST, ANSWER_LOST, DOUBLED = 0, 1, 2
NEVER_ANSWERED = "never answered"
TIMEOUT = {"content": [{"type": "text", "text": "504 Gateway Timeout"}], "isError": True}


def serving(handler):
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    return server


class Quiet(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def body(self):
        return self.rfile.read(int(self.headers["content-length"]))

    def reply(self, status, body=b""):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Service:
    """An MCP server over HTTP. Every write appends its arguments to `records`."""

    def __init__(self):
        self.records, self.fate, self.stuck, self.closed = [], None, threading.Event(), threading.Event()
        service = self

        class Handler(Quiet):
            def do_POST(self):
                request = json.loads(self.body())
                if "id" not in request:
                    self.reply(202)
                elif result := service.answer(request["method"], request.get("params")):
                    self.reply(200, json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}).encode())

            def do_GET(self):
                self.reply(405)

        self.server = serving(Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}/mcp"

    def answer(self, method, params):
        if method == "initialize":
            return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "service"}}
        if method == "tools/list":
            return {"tools": []}
        if params["name"] == "list_posts":
            return {"content": [{"type": "text", "text": json.dumps([it for it in self.records if "text" in it])}]}
        fate, self.fate = self.fate, None
        if fate == NEVER_ANSWERED:
            self.stuck.set()
            self.closed.wait()
            return None
        self.records += [params["arguments"]] * (1 if fate is None else fate)
        return {"content": [{"type": "text", "text": '{"done": true}'}]} if fate is None else TIMEOUT

    def close(self):
        self.closed.set()
        self.server.shutdown()
        self.server.server_close()


class Agent:
    """A client of `onceguard proxy`, in front of a service of its own."""

    def __init__(self, command, server, env):
        self.service, self.ids = Service(), itertools.count()
        command = [*command, "--no-learn", "--log-level", "warn", "--server", server, "--url", self.service.url]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env)
        self.begin("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}})
        self.result()

    def begin(self, method, params):
        request = {"jsonrpc": "2.0", "id": next(self.ids), "method": method, "params": params}
        print(json.dumps(request), file=self.process.stdin, flush=True)

    def result(self):
        return json.loads(self.process.stdout.readline())["result"]

    def begin_call(self, tool, args, fate=None, scope="job"):
        self.service.fate = fate
        self.begin("tools/call", {"name": tool, "arguments": args, "_meta": {"threadId": scope}})

    def call(self, tool, args, fate=None, scope="job"):
        """Gives whether the agent heard of success. What it heard is left in `heard`."""
        self.begin_call(tool, args, fate, scope)
        result = self.result()
        self.heard = "\n".join(part["text"] for part in result["content"])
        return not result.get("isError")

    def close(self):
        self.process.kill()
        self.process.wait()
        self.service.close()
