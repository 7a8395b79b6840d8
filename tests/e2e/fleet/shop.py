"""The service: an MCP server with injected faults, which counts what really happened to each order."""

import asyncio
import json
import random
from collections import Counter, defaultdict
from typing import Any

Json = dict[str, Any]

# Past the policy's `timeout`, and well within its `in_flight`.
LATE_S = 1.5
FAULTS = ["lost request", "lost answer", "late commit", "error after commit"]
FAULT_RATE = 0.16
KEYED = {"type": "object", "properties": {"order": {}, "note": {}, "idempotency_key": {"type": "string"}}}
TOOLS = [
    {"name": "charge", "inputSchema": KEYED},
    {"name": "ship", "inputSchema": {"type": "object"}},
    {"name": "list_shipments", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
]


def text_result(value: object, *, is_error: bool = False) -> Json:
    return {"content": [{"type": "text", "text": json.dumps(value)}], "isError": is_error}


class Shop:
    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.effects: defaultdict[int, list[Json]] = defaultdict(list)
        self.faults: Counter[str] = Counter()
        self._requests: Counter[int] = Counter()
        self._keys: dict[str, Json] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.WriteTransport) -> None:
        """Serves one connection. A request that has arrived is carried out even if its sender dies."""
        while (line := await reader.readline()).endswith(b"\n"):
            if "id" in (request := json.loads(line)):
                self._tasks.add(task := asyncio.create_task(self._respond(request, writer)))
                task.add_done_callback(self._tasks.discard)
        writer.close()

    async def settle(self) -> None:
        await asyncio.gather(*self._tasks)

    async def _respond(self, request: Json, writer: asyncio.WriteTransport) -> None:
        result = await self._answer(request["method"], request.get("params", {}))
        if result is not None and not writer.is_closing():
            writer.write(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}).encode() + b"\n")

    async def _answer(self, method: str, params: Json) -> Json | None:
        if method == "initialize":
            return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "shop"}}
        if method == "tools/list":
            return {"tools": TOOLS}
        tool, args = params["name"], params["arguments"]
        if tool == "list_shipments":
            return text_result({"data": self.effects[args["order"]]})
        fault = self._draw_fault(args["order"])
        if fault == "lost request":
            return None
        if fault == "late commit":
            await asyncio.sleep(LATE_S)
        effect = self._commit(args, args.get("idempotency_key") if tool == "charge" else None)
        if fault == "error after commit":
            return text_result("502 Bad Gateway", is_error=True)
        return text_result(effect) if fault is None else None

    def _draw_fault(self, order: int) -> str | None:
        """The nth request for an order meets the same fault in every run with this seed."""
        self._requests[order] += 1
        dice = random.Random(f"{self.seed} {order} {self._requests[order]}")
        if dice.random() >= FAULT_RATE:
            return None
        self.faults[fault := dice.choice(FAULTS)] += 1
        return fault

    def _commit(self, args: Json, key: str | None) -> Json:
        if key in self._keys:
            return self._keys[key]
        self.effects[args["order"]].append(effect := {"order": args["order"], "note": args["note"]})
        if key is not None:
            self._keys[key] = effect
        return effect
