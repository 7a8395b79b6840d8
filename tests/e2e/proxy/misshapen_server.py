"""misshapen_server.py FILE: a server whose one tool appends to FILE, and then breaks its own `outputSchema`.

The SDKs check a result before they send it, so this one is written without them.
"""

import json
import sys

SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
TOOL = {"name": "create_order", "inputSchema": {"type": "object"}, "outputSchema": SCHEMA}

for request in map(json.loads, sys.stdin):
    match request["method"]:
        case "initialize":
            about = {"name": "orders", "version": "1"}
            reply = {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}}
        case "tools/list":
            reply = {"result": {"tools": [TOOL]}}
        case "tools/call":
            with open(sys.argv[1], "a") as orders:
                orders.write("order\n")
            reply = {"result": request["params"]["arguments"]["answer"]}
        case _:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
