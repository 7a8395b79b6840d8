"""What follows a thread or a task: its scope, and the request that it is running."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, TypeVar

from ._witness import Witness

T = TypeVar("T")


@dataclass(frozen=True)
class Scope:
    """A task or conversation, as entered by `Guard.scope`."""

    name: str
    context: Mapping[str, Any] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    """The notices that came with results or with a tool's own errors, oldest first. Any other notice is raised."""


@dataclass(slots=True)
class Running:
    witness: Witness
    covered: tuple[object, str] | None = None
    """The guard and the tool for which an adapter made this request. `@guard.tool` must not guard it again."""


scopes: ContextVar[Mapping[object, Scope]] = ContextVar("onceguard.scopes", default=MappingProxyType({}))
running: ContextVar[Running | None] = ContextVar("onceguard.running", default=None)


@contextmanager
def holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def current_key() -> str | None:
    """The key of the write that this tool is making, to pass on as a header. None in a read, or outside a tool."""
    request = running.get()
    return request.witness.take_key() if request else None
