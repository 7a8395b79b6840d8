"""What the adapters share."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from . import _native
from ._context import Scope
from ._decode import parse, plain, rebuild
from ._driver import Driver, Job, log
from ._encode import encode
from ._errors import OnceguardError
from ._guard import Guard
from ._learning import PUBLISHED, Definition
from ._reply import Reply


@dataclass(frozen=True)
class Order:
    """A request, as an adapter needs it."""

    tool: str
    args: dict[str, Any]
    is_own: bool
    """It is for the tool that the model called."""
    passed: bool
    for_agent: bool
    purpose: str | None


@dataclass(frozen=True)
class ModelCall:
    guard: Guard
    id: str | None
    tool: str
    args: Mapping[str, Any]
    definition: Definition
    beside: Callable[[], Iterable[Definition]]
    """The tools that the guard may run, of the same MCP server or of none. No other may see this call's data."""
    is_remote: bool = False
    """The tool is on an MCP server, where it cannot read its key to pass on as a header."""

    def driver(self, job_for: Callable[[Order], Job | None]) -> Driver:
        """`job_for` gives None if the agent has no such tool. Then one that is registered with the guard will do."""

        def plan(request: _native.Request) -> Job:
            is_own = request.for_agent and request.tool == self.tool
            sent = parse(request.args)
            args = rebuild(sent, self.args) if is_own else plain(sent)
            purpose = json.loads(request.envelope).get("purpose")
            order = Order(request.tool, args, is_own, request.passed, request.for_agent, purpose)
            job = None if request.server else job_for(order)
            return replace(job, covered=(self.guard, request.tool)) if job else self.guard._plan(request)

        def reads() -> list[str]:
            return [each["name"] for each in self.beside()]

        return self.guard._driver(self.tool, encode(self.args), self.id, self._context(), plan, reads=reads)

    def would_ask(self) -> bool:
        """Whether this call would be held for approval. Nothing is recorded."""
        try:
            call = self.guard._call(self.tool, encode(self.args), self.id, self._context())
            step = json.loads(self.guard._native.rehearse(call))
        except _native.Failure:
            return False  # The call itself will meet the same fault, and report it.
        return step["step"] == "reply" and "ask" in json.loads(step["details"])

    def reject(self, by: str) -> None:
        """Records that a person refused this call, if it was the guard that asked. Nothing is sent."""
        if self.would_ask() and (asked := question(self.driver(_never_run).drive())):
            with _logging_failure():
                self.guard.review("reject", id=asked["write"], by=by)

    def _context(self) -> dict[str, Any]:
        def beside() -> list[Definition]:
            return [*(() if self.is_remote else self.guard._definitions_of_tools()), *self.beside()]

        context = {"definition": self.definition, **self.guard._surveyor.context(self.definition, beside)}
        return {**context, "drops": ["headers", "meta"]} if self.is_remote else context


def definition(
    name: str, description: str | None, schema: Mapping[str, Any] | None, hints: Mapping[str, Any] | None, meta: object
) -> dict[str, Any]:
    """A tool as MCP would list it. Of its `_meta`, only a published contract is kept."""
    published = {PUBLISHED: meta[PUBLISHED]} if isinstance(meta, Mapping) and PUBLISHED in meta else None
    parts = {"name": name, "description": description, "inputSchema": schema, "annotations": hints, "_meta": published}
    return {name: part for name, part in parts.items() if part is not None}


def _never_run(order: Order) -> Job:
    raise PermissionError("a person refused the call")


def reject_waiting(guard: Guard, call_ids: Collection[str | None], by: str) -> None:
    """Records that a person refused the writes of this scope that these calls left waiting."""
    page: dict[str, Any] = {}
    with _logging_failure():
        while page.get("next", True):
            page = guard.review("list", scope=guard._current().name, open=True, after=page.get("next"))
            for write in page["writes"]:
                if write["state"] == "waiting" and write["call_id"] in call_ids:
                    guard.review("reject", id=write["id"], by=by)


@contextmanager
def _logging_failure() -> Iterator[None]:
    """A write that could not be rejected still waits, which is no reason to end the run."""
    try:
        yield
    except OnceguardError as error:
        log.warning("%s", error)


@contextmanager
def in_scope(guard: Guard, name: str) -> Iterator[None]:
    """Keeps the context and the notices of any scope that the program has entered."""
    with guard._entering(replace(guard._entered() or Scope(name), name=name)):
        yield


def scope_name(guard: Guard, otherwise: str) -> str:
    entered = guard._entered()
    return entered.name if entered else otherwise


def question(reply: Reply) -> dict[str, Any] | None:
    """What to put to a person, if the call is held for approval."""
    return {"question": reply.details["ask"], "write": reply.details["write"]} if "ask" in reply.details else None


def closing_notice(guard: Guard, tell: bool = True) -> str | None:
    """What a run must not end without saying. A guard that cannot certify says that, and the run keeps its answer."""
    try:
        notice: str | None = guard.certify().get("notice")
    except OnceguardError as error:
        notice = str(error)
    if notice and tell:
        guard._tell(notice)
    return notice


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else encode(value)


def paragraphs(*texts: str | None) -> str:
    return "\n\n".join(filter(None, texts))
