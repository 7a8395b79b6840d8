"""asking_server.py FILE: a server on the official Python SDK whose one tool stops for input, then appends to FILE."""

import sys

from mcp import types
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("asking")


@server.tool()
def order(item: str, context: Context) -> str | types.InputRequiredResult:
    if not context.input_responses:
        schema = {"type": "object", "properties": {"wrap": {"type": "boolean"}}}
        form = types.ElicitRequestFormParams(message="Wrap it?", requested_schema=schema)
        return types.InputRequiredResult(input_requests={"wrap": types.ElicitRequest(params=form)}, request_state="1")
    with open(sys.argv[1], "a") as orders:
        orders.write(f"{item}\n")
    return "ordered"


server.run()
