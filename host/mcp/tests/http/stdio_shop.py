"""stdio_shop.py FILE: a scripted server on stdio. It appends to FILE each charge, each cancellation and its own end.

A call of `slow_charge` or `slow_read` reports progress, and is answered when `release` is called, or else
once FILE.release exists if it has the argument `by_file`.
"""

import json
import os
import sys
import time

READ = {"readOnlyHint": True}
REGION = {"properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
TOOLS = [{"name": name, "inputSchema": REGION} for name in ("charge", "slow_charge", "fatal_charge")]
TOOLS += [
    {"name": name, "inputSchema": {}, "annotations": READ} for name in ("pid", "release", "slow_read", "announce")
]
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
held, subscriptions = [], []


def note(text):
    with open(sys.argv[1], "a") as file:
        file.write(f"{text}\n")


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def answer(request, text):
    send(id=request["id"], result={"content": [{"type": "text", "text": str(text)}]})


def call(request, name, meta):
    if name.endswith("charge"):
        note("charge")
    if name == "fatal_charge":
        os._exit(1)
    if request["params"]["arguments"].get("by_file"):
        while not os.path.exists(f"{sys.argv[1]}.release"):
            time.sleep(0.01)
    elif name.startswith("slow"):
        held.append(request)
        return send(method="notifications/progress", params={"progressToken": meta["progressToken"], "progress": 1})
    while name == "release" and held:
        answer(held[-1], held.pop()["params"]["arguments"].get("amount"))
    for tag in subscriptions or [{}] if name == "announce" else []:
        send(method="notifications/resources/list_changed", params={"_meta": tag})
    return answer(request, os.getpid())


print("a line that is not JSON", flush=True)
for message in map(json.loads, sys.stdin):
    method, params = message.get("method"), message.get("params", {})
    if method == "initialize":
        send(id=message["id"], result={"protocolVersion": params["protocolVersion"]})
    elif method == "tools/list":
        send(id=message["id"], result={"tools": TOOLS})
    elif method == "tools/call":
        call(message, params["name"], params.get("_meta", {}))
    elif method == "subscriptions/listen":
        subscriptions.append({SUBSCRIPTION: message["id"]})
        send(method="notifications/subscriptions/acknowledged", params={"_meta": subscriptions[-1]})
    elif method == "notifications/cancelled":
        note(f"cancelled {[it['params']['name'] for it in held if it['id'] == params['requestId']]}")
    elif "id" in message:
        send(id=message["id"], error={"code": -32601, "message": "Method not found"})
note("end")
