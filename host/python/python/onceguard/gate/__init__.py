"""Gives a service of your own idempotency keys. The middleware is in the modules `mcp`, `fastmcp` and `asgi`."""

from ._gate import GateOptions
from ._keys import KeyTable, RecordError

__all__ = ["GateOptions", "KeyTable", "RecordError"]
