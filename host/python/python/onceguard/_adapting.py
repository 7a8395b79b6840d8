"""Small helpers of the adapters in this package. What an adapter elsewhere may use is in `adapter`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ._driver import log
from ._encode import encode
from ._errors import OnceguardError, ToolError
from ._learning import PUBLISHED
from ._reply import Reply


def definition(
    name: str, description: str | None, schema: Mapping[str, Any] | None, hints: Mapping[str, Any] | None, meta: object
) -> dict[str, Any]:
    """A tool as MCP would list it. Of its `_meta`, only a published contract is kept."""
    published = {PUBLISHED: meta[PUBLISHED]} if isinstance(meta, Mapping) and PUBLISHED in meta else None
    parts = {"name": name, "description": description, "inputSchema": schema, "annotations": hints, "_meta": published}
    return {name: part for name, part in parts.items() if part is not None}


def as_mcp(model: Any) -> dict[str, Any]:
    """One of the MCP SDK's objects, as it travels."""
    return dict(model.model_dump(mode="json", by_alias=True, exclude_none=True)) if model else {}


@contextmanager
def logging_failure() -> Iterator[None]:
    """A write that could not be rejected still waits, which is no reason to end the run."""
    try:
        yield
    except OnceguardError as error:
        log.warning("%s", error)


def question(reply: Reply) -> dict[str, Any] | None:
    """What to put to a person, if the call is held for approval."""
    return {"question": reply.details["ask"], "write": reply.details["write"]} if "ask" in reply.details else None


def as_text(value: Any) -> str:
    if isinstance(value, str | ToolError):
        return str(value)
    if isinstance(value, Exception):
        return f"{type(value).__name__}: {value}"
    try:
        return encode(value)
    except Exception:  # The write has happened, so its result is shown in whatever form it has.
        return str(value)


def paragraphs(*texts: str | None) -> str:
    return "\n\n".join(filter(None, texts))
