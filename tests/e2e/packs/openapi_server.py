"""An MCP server with one tool for each operation of a Swagger document: `openapi_server.py DOCUMENT BASE_URL`."""

import json
import os
import sys
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

PATHS = json.loads(Path(sys.argv[1]).read_text())["paths"]
OPERATIONS = {it["operationId"]: (method, path) for path, item in PATHS.items() for method, it in item.items()}


def call(tool: str, args: dict[str, Any]) -> str:
    method, path = OPERATIONS[tool]
    rest = {name: value for name, value in args.items() if f"{{{name}}}" not in path}
    query, body = (f"?{urllib.parse.urlencode(rest)}", None) if method == "get" else ("", json.dumps(rest).encode())
    headers = {"Authorization": os.environ["AUTHORIZATION"], "Content-Type": "application/json"}
    request = urllib.request.Request(sys.argv[2] + path.format(**args) + query, body, headers, method=method.upper())
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return str(response.read().decode())


for line in sys.stdin:
    message = json.loads(line)
    result: dict[str, Any]
    if message["method"] == "initialize":
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
    elif message["method"] == "tools/list":
        result = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in OPERATIONS]}
    elif message["method"] == "tools/call":
        result = {
            "content": [{"type": "text", "text": call(message["params"]["name"], message["params"]["arguments"])}]
        }
    else:
        continue
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
