"""An MCP server with the tools in tools.json, which keeps what they write in records.jsonl.

It makes a write whose `customer` is "unlucky", and then answers with a 502.
"""

import json
import sys
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

RECORDS = Path("records.jsonl")


def call(tool: str, args: dict[str, Any]) -> Any:
    RECORDS.touch()
    records = [json.loads(line) for line in RECORDS.read_text().splitlines()]
    if tool.startswith("list_"):
        return {"data": [it for it in records if it["customer"] == args["customer"]], "has_more": False}
    record = {**args, "id": len(records) + 1, "created_at": datetime.now(timezone.utc).isoformat()}
    RECORDS.write_text("".join(json.dumps(it) + "\n" for it in [*records, record]))
    return None if args["customer"] == "unlucky" else record


for line in sys.stdin:
    message = json.loads(line)
    result: dict[str, Any]
    if message["method"] == "initialize":
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
    elif message["method"] == "tools/list":
        result = {"tools": json.loads(Path("tools.json").read_text())}
    elif message["method"] == "tools/call":
        answer = call(message["params"]["name"], message["params"]["arguments"])
        text = json.dumps(answer) if answer else "502 Bad Gateway"
        result = {"content": [{"type": "text", "text": text}], "isError": not answer}
    else:
        continue
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
