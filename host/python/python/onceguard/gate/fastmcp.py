"""The gate for a FastMCP server."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._gate import GateOptions
from .mcp import GateMiddleware

if TYPE_CHECKING:
    from fastmcp import FastMCP
    from typing_extensions import Unpack

__all__ = ["add_gate"]


def add_gate(app: FastMCP[Any], /, **options: Unpack[GateOptions]) -> None:
    """Lets each write of a server, and of the servers that are mounted on it, take a key."""
    # FastMCP's own middleware sees an error before it is worded for the caller, and also sees the calls that one tool
    # makes to another. The SDK's server inside it sees only the caller's requests, and just what they are answered.
    layers = app._mcp_server.middleware
    if any(isinstance(layer, GateMiddleware) for layer in layers):
        raise ValueError(f"the server `{app.name}` has a gate already")
    layers.append(GateMiddleware(**options))
