"""An MCP server with the tools in tools.json. It keeps each order in orders.jsonl, and honours keys if told to.

With `races` or `refuses-overlap`, it waits for the first two orders and takes them together. It then makes both,
or refuses the first. With `bad-gateway`, it answers each order with an error.
"""

import json
import sys
from pathlib import Path

STORE = Path("orders.jsonl")
orders = [json.loads(line) for line in STORE.read_text().splitlines()] if STORE.exists() else []
waiting = []


def place(args, honours_key):
    key = args.get("idempotency_key")
    if not honours_key or all(order.get("idempotency_key") != key for order in orders):
        orders.append({**args, "id": len(orders)})
        STORE.write_text("".join(json.dumps(order) + "\n" for order in orders))
    return orders[-1] if "ids" in sys.argv else {"ok": True}


def respond(message, result):
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)


def answer(message, value, is_error=False):
    respond(
        message, {"content": [{"type": "text", "text": json.dumps(value)}], **({"isError": True} if is_error else {})}
    )


def call(message):
    args = message["params"]["arguments"]
    if message["params"]["name"] == "list_orders":
        answer(message, {"orders": orders, "query": args})
    elif "bad-gateway" in sys.argv:
        place(args, honours_key=False)
        answer(message, "502 Bad Gateway", is_error=True)
    elif orders or not {"races", "refuses-overlap"} & set(sys.argv):
        answer(message, place(args, "honours" in sys.argv))
    elif not waiting:
        waiting.append(message)
    else:
        first = place(args, honours_key=False) if "races" in sys.argv else "409 Conflict: this key is in use"
        answer(waiting.pop(), first, is_error="races" not in sys.argv)
        answer(message, place(args, honours_key=False))


for line in sys.stdin:
    message = json.loads(line)
    if message["method"] == "initialize":
        respond(message, {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}})
    elif message["method"] == "tools/list":
        respond(message, {"tools": json.loads(Path("tools.json").read_text())})
    elif message["method"] == "tools/call":
        call(message)
