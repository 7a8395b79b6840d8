"""An MCP server on standard input. It adds a line to the file that it is given for each charge, and then fails once."""

import json
import sys
from pathlib import Path

log, fault = Path(sys.argv[1]), sys.argv[2]
CHARGE = {"customer": {"type": "string"}, "amount": {"type": "integer"}, "note": {"type": "string"}}
TOOLS = [
    {"name": name, "description": "A tool.", "inputSchema": {"type": "object", "properties": CHARGE}}
    for name in ("charge", "list_charges", "get_page")
]
FAULTS = {
    "gateway": {"result": {"content": [{"type": "text", "text": "502 Bad Gateway"}], "isError": True}},
    "terminated": {"error": {"code": -32600, "message": "Session terminated"}},
    "silence": None,
}


def text(value):
    return {"content": [{"type": "text", "text": json.dumps(value, ensure_ascii=False)}]}


def charges():
    return list(map(json.loads, log.read_text().splitlines())) if log.exists() else []


def answer(method, params):
    if method == "initialize":
        server = {"name": "bank", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "no such method"}}
    if params["name"] == "list_charges":
        return {"result": text(charges())}
    if params["name"] == "get_page":
        page = {"body": params["arguments"]["note"]}
        return {"result": text(page) | {"structuredContent": page}}
    made = {"id": f"ch_{len(charges()) + 1}", "note": params["arguments"].get("note", "")}
    with log.open("a") as file:
        print(json.dumps(made), file=file)
    return FAULTS[fault] if made["id"] == "ch_1" else {"result": text(made)}


for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" in request and (response := answer(request["method"], request.get("params"))):
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
