"""An MCP server with the tools in tools.json. It keeps each order in orders.jsonl, and honours keys if told to."""

import json
import sys
from pathlib import Path

orders = []


def call(tool, args):
    if tool == "list_orders":
        return {"orders": orders}
    key = args.get("idempotency_key")
    if "honours" not in sys.argv or all(order["idempotency_key"] != key for order in orders):
        orders.append({**args, "id": len(orders)})
        Path("orders.jsonl").write_text("".join(json.dumps(order) + "\n" for order in orders))
    return orders[-1] if "ids" in sys.argv else {"ok": True}


for line in sys.stdin:
    message = json.loads(line)
    if message["method"] == "initialize":
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
    elif message["method"] == "tools/list":
        result = {"tools": json.loads(Path("tools.json").read_text())}
    elif message["method"] == "tools/call":
        answer = call(message["params"]["name"], message["params"]["arguments"])
        result = {"content": [{"type": "text", "text": json.dumps(answer)}]}
    else:
        continue
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
