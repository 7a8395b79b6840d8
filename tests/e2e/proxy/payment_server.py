"""payment_server.py URL: an ordinary FastMCP server, whose one tool posts a charge to URL with httpx."""

import sys

import httpx
from mcp.server.fastmcp import FastMCP

server = FastMCP("payments", log_level="CRITICAL")


@server.tool()
async def charge(customer: str, amount: int) -> str:
    """Charge a customer's card."""
    async with httpx.AsyncClient(timeout=httpx.Timeout(None, read=0.2), trust_env=False) as client:
        response = await client.post(sys.argv[1], json={"customer": customer, "amount": amount})
    return response.text


server.run()
