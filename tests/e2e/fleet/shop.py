"""The service: an MCP server with injected faults, which counts what really happened to each order."""

import asyncio
import json
import random
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]
Answerer = Callable[[str, Json], Awaitable[Json | None]]

# Past the policy's `timeout`, and well within its `in_flight`.
LATE_S = 1.5
FAULTS = ["lost request", "lost answer", "late commit", "error after commit"]
FAULT_RATE = 0.16
PLAIN = {"type": "object", "properties": {"order": {"type": "integer"}, "note": {"type": "string"}}}
KEYED = {"type": "object", "properties": {**PLAIN["properties"], "idempotency_key": {"type": "string"}}}
BY_ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
READS = [
    {"name": name, "inputSchema": BY_ORDER, "annotations": {"readOnlyHint": True}}
    for name in ("list_shipments", "list_invoices")
]
TOOLS = [
    {"name": "charge", "inputSchema": KEYED},
    {"name": "ship", "inputSchema": PLAIN},
    {"name": "create_invoice", "inputSchema": PLAIN},
    *READS,
]
GATED = [{"name": "book", "inputSchema": PLAIN}]
WRITES = ["charge", "ship", "create_invoice", "book"]
# The fleet makes this order first, with no fault, so that the guard can learn how to find an invoice.
SAMPLE_ORDER = -1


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
        # With gates, the shop is also the faulty link before them: it passes their tools' calls on to this.
        self.ask_gate: Answerer | None = None

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.WriteTransport, answer: Answerer) -> None:
        """Serves one connection. A request that has arrived is carried out even if its sender dies."""

        async def respond(request: Json) -> None:
            result = await answer(request["method"], request.get("params", {}))
            if result is not None and not writer.is_closing():
                writer.write(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}).encode() + b"\n")

        while (line := await reader.readline()).endswith(b"\n"):
            if "id" in (request := json.loads(line)):
                self._tasks.add(task := asyncio.create_task(respond(request)))
                task.add_done_callback(self._tasks.discard)
        writer.close()

    async def settle(self) -> None:
        await asyncio.gather(*self._tasks)

    async def plainly(self, method: str, params: Json) -> Json:
        """Answers with no fault, as it does to a gate."""
        if method == "initialize":
            return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "shop"}}
        if method == "tools/list":
            return {"tools": GATED + READS}
        tool, args = params["name"], params["arguments"]
        if tool not in WRITES:
            return text_result({"data": self.effects[args["order"]]})
        return text_result(self._commit(args, args.get("idempotency_key") if tool == "charge" else None))

    async def with_faults(self, method: str, params: Json) -> Json | None:
        is_gated = method == "tools/list" or params.get("name") in ("book", "onceguard_lookup")
        answer = self.ask_gate if is_gated and self.ask_gate else self.plainly
        if method == "tools/list":
            # A gate may be killed before it answers, and only calls are meant to be lost.
            while (listed := await answer(method, params)) is None:
                await asyncio.sleep(0.1)
            return {"tools": TOOLS + [tool for tool in listed["tools"] if tool not in READS]}
        fault = self._draw_fault(params["arguments"]["order"]) if params.get("name") in WRITES else None
        if fault == "lost request":
            return None
        if fault == "late commit":
            await asyncio.sleep(LATE_S)
        result = await answer(method, params)
        if fault == "error after commit":
            return text_result("502 Bad Gateway", is_error=True)
        return result if fault is None else None

    def _draw_fault(self, order: int) -> str | None:
        """The nth request for an order meets the same fault in every run with this seed."""
        self._requests[order] += 1
        dice = random.Random(f"{self.seed} {order} {self._requests[order]}")
        if order == SAMPLE_ORDER or dice.random() >= FAULT_RATE:
            return None
        self.faults[fault := dice.choice(FAULTS)] += 1
        return fault

    def _commit(self, args: Json, key: str | None) -> Json:
        if key in self._keys:
            return self._keys[key]
        effect = {"order": args["order"], "note": args["note"], "created_at": datetime.now(UTC).isoformat()}
        self.effects[args["order"]].append(effect)
        if key is not None:
            self._keys[key] = effect
        return effect
