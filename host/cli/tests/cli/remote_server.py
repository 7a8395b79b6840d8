"""An MCP server on loopback that wants a token. It notes each charge in records.jsonl, and then answers with a 502.

It prints its port, and ends when its standard input does.
"""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

RESULTS = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
    "tools/list": {"tools": [{"name": "create_charge", "inputSchema": {}}]},
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(405)

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != "Bearer hunter2":
            self.answer(403)
        elif message["method"] == "tools/call":
            with open("records.jsonl", "a") as records:
                records.write(json.dumps(message["params"]) + "\n")
            self.answer(502)
        elif message["method"] in RESULTS:
            self.answer(200, json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": RESULTS[message["method"]]}))
        else:
            self.answer(202)

    def answer(self, status, body=""):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
sys.stdin.read()
