"""The base of every adapter. An adapter says how its framework runs a tool, and the guard says what to run and when."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Final

from . import _driver, _labels, _native, _outcome
from ._adapting import as_text, logging_failure, paragraphs, question
from ._context import Scope
from ._decode import parse, plain, rebuild
from ._encode import encode
from ._errors import OnceguardError
from ._guard import Guard
from ._learning import Definition
from ._reply import Reply

__all__ = ["SUSPENDED", "Job", "ModelCall", "Order", "closing_notice", "in_scope"]

SUSPENDED: Final[object] = _outcome.suspended()
"""What `Job.clarify` gives for a tool that stopped for input. A later call with the same id continues it."""


@dataclass(frozen=True)
class Order:
    """A tool that the guard wants run, once, with exactly these arguments."""

    tool: str
    args: dict[str, Any]
    is_own: bool
    """It is for the tool that the model called."""
    passed: bool
    """It is the model's own read, which the guard does not look at."""
    for_agent: bool
    """It is a call of the model's, first sent or sent again, and not a read that the guard made up."""
    purpose: str | None
    """Such as "write", "resend", "continue" or "read-back". Later versions may add words."""


@dataclass(frozen=True)
class Job:
    """How to carry out an order. `run` calls the tool, and nothing in it may retry."""

    run: Callable[[], Any]
    _: KW_ONLY
    is_async: bool = False
    clarify: Callable[[Any, Exception | None], object] | None = None
    """For a framework that disguises how a tool ended. It is given what `run` returned and what it raised, and gives
    what the guard is to judge: a value, an exception, or `SUSPENDED`. The reply still has what `run` gave."""
    unstoppable: bool = False
    """`run` awaits a thread. Cancelling it would only lose the result, so it is heard out."""

    def _describe(self, ending: _outcome.Ending) -> _outcome.Outcome:
        if self.clarify is None:
            return _outcome.describe(ending)
        truth = self.clarify(ending.value, ending.error)
        if isinstance(truth, Exception):
            return _outcome.raised(truth, ending.handled)
        return truth if isinstance(truth, _outcome.Outcome) else _outcome.returned(truth)


@dataclass(frozen=True)
class ModelCall:
    """One call that a model made, of one of its tools or of the guard's own. It is in the scope of whoever runs it."""

    guard: Guard
    id: str | None
    """The same on a replay, and never reused. None if the framework cannot promise that."""
    tool: str
    args: Mapping[str, Any]
    _: KW_ONLY
    definition: Definition | None = None
    """The tool as MCP would list it. A key licenses a resend only if its `inputSchema` has that argument."""
    beside: Callable[[], Iterable[Definition]] | None = None
    """The tools that the guard may run, of the same MCP server or of none. No other may see this call's data."""
    server: str = ""
    """Part of a write's identity, for an agent whose tools' names are unique only on their servers."""
    source: str = ""
    """A server to name in the label, and nowhere else."""
    is_remote: bool = False
    """The tool is on an MCP server, where it cannot read its key to pass on as a header."""

    def run(self, job_for: Callable[[Order], Job | None]) -> Reply:
        """`job_for` gives None if the agent has no such tool. With no `server`, a registered one will then do."""
        return self._driver(job_for).drive()

    async def arun(self, job_for: Callable[[Order], Job | None]) -> Reply:
        """`run`, for asyncio."""
        return await self._driver(job_for).adrive()

    @property
    def is_labelled(self) -> bool:
        """Whether the policy wants this call's result marked as outside content."""
        return self.guard._native.label_sources and self.tool not in self.guard._own_names

    def text(self, said: object, notice: str | None = None) -> str:
        """What to show the model: the tool's result or error, if any, inside its label, and then the notice."""
        if said is None:
            return notice or ""
        label = self._label()
        return paragraphs(label.around_text(as_text(said)) if label else as_text(said), notice)

    def blocks(self, said: Iterable[Any], notice: str | None = None) -> list[Any]:
        """`text`, for content blocks such as `{"type": "text", "text": ...}`."""
        blocks = list(said)
        label = self._label() if blocks else None
        return [*(label.around_blocks(blocks) if label else blocks), *([_labels.text_block(notice)] if notice else [])]

    def would_ask(self) -> bool:
        """Whether this call would be held for approval. Nothing is recorded."""
        try:
            call = self.guard._call(self.tool, encode(self.args), self.id, self._context(), self.server)
            step = json.loads(self.guard._native.rehearse(call))
        except _native.Failure:
            return False  # The call itself will meet the same fault, and report it.
        return step["step"] == "reply" and "ask" in json.loads(step["details"])

    def reject(self, by: str) -> None:
        """Records that a person refused this call, if it was the guard that asked. Nothing is sent."""
        if self.would_ask() and (asked := question(self.run(_never_run))):
            with logging_failure():
                self.guard.review("reject", id=asked["write"], by=by)

    def _label(self) -> _labels.Label | None:
        return (
            _labels.draw(self.guard._native, self.source or self.server, self.tool, self.id)
            if self.is_labelled
            else None
        )

    def _driver(self, job_for: Callable[[Order], Job | None]) -> _driver.Driver:
        def plan(request: _native.Request) -> _driver.Job:
            is_own = request.for_agent and request.tool == self.tool
            sent = parse(request.args)
            args = rebuild(sent, self.args) if is_own else plain(sent)
            purpose = json.loads(request.envelope).get("purpose")
            order = Order(request.tool, args, is_own, request.passed, request.for_agent, purpose)
            if request.server != self.server or (job := job_for(order)) is None:
                return self.guard._plan(request)
            return _driver.Job(job.run, job.is_async, job._describe, job.unstoppable, (self.guard, request.tool))

        def reads() -> list[str]:
            return [each["name"] for each in self._beside()]

        args, context = encode(self.args), self._context()
        return self.guard._driver(self.tool, args, self.id, context, plan, reads=reads, server=self.server)

    def _beside(self) -> Iterable[Definition]:
        return self.beside() if self.beside else ()

    def _context(self) -> dict[str, Any]:
        def beside() -> list[Definition]:
            return [*(() if self.is_remote or self.server else self.guard._definitions_of_tools()), *self._beside()]

        definition = self.definition or {"name": self.tool}
        context = {"definition": definition, **self.guard._surveyor.context(definition, beside)}
        return {**context, "drops": ["headers", "meta"]} if self.is_remote else context


def _never_run(order: Order) -> Job:
    raise PermissionError("a person refused the call")


@contextmanager
def in_scope(guard: Guard, name: str, *, overrides: bool = False) -> Iterator[Scope]:
    """Enters the framework's own scope, unless the program has entered one.

    With `overrides` it takes the place of the program's, whose context and notices are kept.
    """
    entered = guard._entered() or Scope(name)
    with guard._entering(replace(entered, name=name) if overrides else entered) as scope:
        yield scope


def closing_notice(guard: Guard, *, tell: bool = True) -> str | None:
    """What a run in this scope must not end without saying. With `tell`, it is logged and kept on the scope too.

    A guard that cannot certify says that, and the run keeps its answer.
    """
    try:
        notice: str | None = guard.certify().get("notice")
    except OnceguardError as error:
        notice = str(error)
    if notice and tell:
        guard._tell(notice)
    return notice
