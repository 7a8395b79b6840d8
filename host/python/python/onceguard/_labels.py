"""Source labels. The words are the guard's, and this puts them around a result."""

from __future__ import annotations

import json
import secrets
from typing import Any, NamedTuple

from . import _native
from ._driver import log
from ._encode import encode


class Label(NamedTuple):
    open: str
    close: str
    escapes: list[list[str]]

    def around_text(self, text: str) -> str:
        return f"{self.open}\n{self._escaped(text)}\n{self.close}"

    def around_blocks(self, blocks: list[Any]) -> list[Any]:
        return [text_block(self.open), *self._escaped(blocks), text_block(self.close)]

    def _escaped(self, value: Any) -> Any:
        """A block has texts in many members, such as a link's title."""
        if isinstance(value, str):
            for forbidden, stand_in in self.escapes:
                value = value.replace(forbidden, stand_in)
        elif isinstance(value, dict):
            return {self._escaped(name): self._escaped(member) for name, member in value.items()}
        elif isinstance(value, list | tuple):
            return [self._escaped(item) for item in value]
        return value


def draw(guard: _native.Guard, server: str, tool: str, call_id: str | None) -> Label | None:
    """A new label. Without one the result is still handed over, since a write may have been made."""
    command = encode({"command": "label", "server": server, "tool": tool, "call_id": call_id})
    try:
        # One bare hook, since a driver would ask the ledger for the time. The label's code comes from the ticket.
        step = json.loads(guard.run(secrets.token_hex(16), command, 0))
        failure = None if step["code"] == "ok" else step["notice"]
    except _native.Failure as error:
        failure = error.args[1]
    if failure:
        log.warning("the result of `%s` has no label: %s", tool, failure)
        return None
    details = json.loads(step["details"])
    return Label(details["open"], details["close"], details["escapes"])


def text_block(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}
