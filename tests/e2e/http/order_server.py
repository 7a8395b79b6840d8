"""order_server.py TRANSPORT FILE: a server on the official Python SDK that keeps its orders in FILE, one a line.

An order of "slow..." is answered a second after it is placed, and one of "lost..." with an error. With TOKEN in the
environment a request needs it, and with CERTIFICATE the server speaks TLS.
"""

import asyncio
import os
import sys
from pathlib import Path

from mcp import types
from mcp.server.mcpserver import MCPServer
from serving import serve
from starlette.responses import Response

server, orders = MCPServer("orders", log_level="CRITICAL"), Path(sys.argv[2])


def append(line):
    with orders.open("a") as file:
        file.write(f"{line}\n")


@server.tool()
async def order(item: str) -> str:
    append(item)
    if item.startswith("lost"):
        raise TimeoutError("timed out")
    if item.startswith("slow"):
        orders.with_name(item).touch()
        await asyncio.sleep(1)
    return "ordered"


@server.tool()
def cancel_order(item: str) -> str:
    append(f"cancel {item}")
    return "cancelled"


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def list_orders() -> list[str]:
    return orders.read_text().splitlines()


def with_token(app):
    async def checked(scope, receive, send):
        token = os.environ.get("TOKEN")
        if scope["type"] == "http" and token and (b"authorization", token.encode()) not in scope["headers"]:
            return await Response(status_code=401, headers={"www-authenticate": "Bearer"})(scope, receive, send)
        return await app(scope, receive, send)

    return checked


serve(server, sys.argv[1], with_token, ssl_certfile=os.environ.get("CERTIFICATE"))
