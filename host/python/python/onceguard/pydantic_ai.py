"""The guard as a capability of a Pydantic AI agent."""

from __future__ import annotations

import asyncio
import functools
import itertools
import json
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_ai import AgentRunResult, DeferredToolRequests, RunContext, Tool, ToolReturn
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed
from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturnPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset

from . import _outcome
from ._adapter import (
    ModelCall,
    Order,
    as_text,
    closing_notice,
    definition,
    in_scope,
    paragraphs,
    question,
    reject_waiting,
    scope_name,
)
from ._context import holding
from ._driver import Job
from ._errors import ToolError
from ._guard import DEFAULT_SCOPE, Guard
from ._outcome import Ending, Outcome
from ._reply import Reply
from ._retries import Once

__all__ = ["GuardCapability"]

_APPROVER = "Pydantic AI approval"

_model_call: ContextVar[ToolCallPart | None] = ContextVar("onceguard.model_call", default=None)


@dataclass
class GuardCapability(AbstractCapability[Any]):
    """Guards every tool of an agent. The scope is that of `guard.scope`, or else the conversation.

    A rule's `ask` ends the run with `DeferredToolRequests`, like a tool that requires approval.
    """

    guard: Guard

    @classmethod
    def get_serialization_name(cls) -> None:
        """A guard holds an open ledger, so no agent spec can describe one."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_toolset(self) -> AbstractToolset[Any]:
        return FunctionToolset(
            [
                Tool.from_schema(_unserved, each["name"], each["description"], each["inputSchema"])
                for each in self.guard.definitions
            ]
        )

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _GuardedToolset(toolset, self.guard)

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: dict[str, Any], handler: Any
    ) -> Any:
        # A toolset is given only the validated arguments, and a policy is written for those that the model sends.
        with holding(_model_call, call):
            return await handler(args)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """No tool is told that its call was refused, but the model is about to be."""
        requests = itertools.takewhile(lambda each: not isinstance(each, ModelResponse), reversed(ctx.messages))
        returns = [part for each in requests for part in each.parts if isinstance(part, ToolReturnPart)]
        if denied := [_call_id(ctx, part.tool_call_id) for part in returns if part.outcome == "denied"]:
            with in_scope(self.guard, _scope(self.guard, ctx)):
                await asyncio.to_thread(reject_waiting, self.guard, denied, _APPROVER)
        return request_context

    async def after_run(self, ctx: RunContext[Any], *, result: AgentRunResult[Any]) -> AgentRunResult[Any]:
        if not isinstance(result.output, DeferredToolRequests):
            with in_scope(self.guard, _scope(self.guard, ctx)):
                notice = await asyncio.to_thread(closing_notice, self.guard)
            if notice and type(result.output) is str:
                result.output = paragraphs(result.output, notice)
        return result


@dataclass
class _GuardedToolset(WrapperToolset[Any]):
    guard: Guard
    listed: dict[str, ToolsetTool[Any]] = field(default_factory=dict)

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        self.listed = await super().get_tools(ctx)
        return self.listed

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        made = _model_call.get()
        args = made.args_as_dict() if made and made.tool_call_id == ctx.tool_call_id else tool_args
        server = _server_of(tool)
        id, own = _call_id(ctx, ctx.tool_call_id), _definition_of(name, tool)
        call = ModelCall(self.guard, id, name, args, own, lambda: self._runnable(server), server is not None)

        def job_for(order: Order, abandon: Callable[[], object] | None = None) -> Job | None:
            if order.is_own:
                return self._job(order, _carried_over(tool, order.args, args, tool_args, ctx), ctx, tool, abandon)
            other = self.listed.get(order.tool)
            # The guard's reads go by no person, so they may not use a tool that needs one.
            if other is None or (other.tool_def.defer and not order.for_agent):
                return None
            return self._job(order, _validated(other, order.args, ctx), replace(ctx, tool_name=order.tool), other)

        async def drive() -> Reply:
            # In shadow, a call that is made again is sent again.
            if _runs_in_thread(tool) and not self.guard._is_shadow:
                return await _drive_past_timeout(call, job_for)
            return await call.driver(job_for).adrive()

        with in_scope(self.guard, _scope(self.guard, ctx)):
            reply = await drive()
            if asked := question(reply):
                if not ctx.tool_call_approved:
                    raise ApprovalRequired(metadata=asked)
                await self.guard.areview("approve", id=asked["write"], by=_APPROVER)
                reply = await drive()
        return _present(self.guard, reply)

    def _runnable(self, server: object) -> list[dict[str, Any]]:
        listed = ((name, tool) for name, tool in self.listed.items() if _server_of(tool) is server)
        return [_definition_of(name, tool) for name, tool in listed if not tool.tool_def.defer]

    def _job(
        self,
        order: Order,
        args: dict[str, Any],
        ctx: RunContext[Any],
        tool: ToolsetTool[Any],
        abandon: Callable[[], object] | None = None,
    ) -> Job:
        once = Once(order.tool)
        threads: list[asyncio.Future[Any]] = []

        async def watch(function: Callable[..., Any], *args: Any) -> Any:
            if not abandon:
                return await once.arun(function, *args)
            threads.append(asyncio.ensure_future(once.arun(function, *args)))
            return await asyncio.shield(threads[-1])

        async def run() -> Any:
            try:
                return await self.wrapped.call_tool(
                    order.tool, args, ctx, tool if order.passed else _watched(tool, watch)
                )
            except Exception:
                if not (abandon and threads) or threads[0].done():
                    raise
            # The toolset's timeout has passed, and the thread goes on.
            abandon()
            return await threads[0]

        return Job(run, True, functools.partial(_describe, once), _runs_in_thread(tool))


async def _drive_past_timeout(call: ModelCall, job_for: Callable[..., Job | None]) -> Reply:
    """A timeout that leaves a thread running is no result. The call is cancelled, so that the guard listens on, and
    made again, so that the model is told how its write stands."""
    abandoned = asyncio.Event()

    def abandon() -> None:
        abandoned.set()
        first.cancel()

    first = asyncio.ensure_future(call.driver(functools.partial(job_for, abandon=abandon)).adrive())
    try:
        await asyncio.wait([first])
    except asyncio.CancelledError:
        first.cancel()
        await asyncio.wait([first])
        raise
    return await call.driver(job_for).adrive() if first.cancelled() and abandoned.is_set() else first.result()


def _definition_of(name: str, tool: ToolsetTool[Any]) -> dict[str, Any]:
    hints = tool.tool_def.annotations
    hinted = {"readOnlyHint": hints.read_only, "idempotentHint": hints.idempotent} if hints else None
    meta = (tool.tool_def.metadata or {}).get("meta")
    return definition(name, tool.tool_def.description, tool.tool_def.parameters_json_schema, hinted, meta)


def _server_of(tool: ToolsetTool[Any]) -> object:
    """None for a function."""
    source = _source(tool)
    return None if hasattr(source, "call_func") else source.toolset


def _scope(guard: Guard, ctx: RunContext[Any]) -> str:
    return scope_name(guard, ctx.conversation_id or ctx.run_id or DEFAULT_SCOPE)


def _call_id(ctx: RunContext[Any], tool_call_id: str | None) -> str | None:
    """The time of the model's response is stored with it, so unlike the run and the step it survives a resume."""
    response = next((each for each in reversed(ctx.messages) if isinstance(each, ModelResponse)), None)
    return f"{response.timestamp.timestamp():.6f}/{tool_call_id}" if response else None


def _source(tool: Any) -> Any:
    return _source(tool.source_tool) if hasattr(tool, "source_tool") else tool


def _runs_in_thread(tool: Any) -> bool:
    return getattr(_source(tool), "is_async", True) is False


def _watched(tool: Any, watch: Callable[..., Any]) -> Any:
    if hasattr(tool, "source_tool"):
        return replace(tool, source_tool=_watched(tool.source_tool, watch))
    return replace(tool, call_func=functools.partial(watch, tool.call_func)) if hasattr(tool, "call_func") else tool


def _validated(tool: ToolsetTool[Any], args: dict[str, Any], ctx: RunContext[Any]) -> dict[str, Any]:
    return dict(tool.args_validator.validate_json(as_text(args), context=ctx.validation_context))


def _carried_over(
    tool: ToolsetTool[Any], sent: dict[str, Any], made: dict[str, Any], own: dict[str, Any], ctx: RunContext[Any]
) -> dict[str, Any]:
    """The arguments that the framework prepared, but for those that the guard changed."""
    if sent is made:
        return own
    before, after = _validated(tool, made, ctx), _validated(tool, sent, ctx)
    changed = {name: value for name, value in after.items() if name not in before or before[name] != value}
    return {name: value for name, value in own.items() if name in after or name not in before} | changed


def _describe(once: Once, ending: Ending) -> Outcome:
    error = once.error or ending.error
    if isinstance(error, ApprovalRequired | CallDeferred):
        return _outcome.suspended()
    if error is not None:
        return _outcome.raised(error, ending.handled)
    return _outcome.returned(ending.value.return_value if isinstance(ending.value, ToolReturn) else ending.value)


def _present(guard: Guard, reply: Reply) -> Any:
    error, result = reply.error, reply.result
    if reply.notice is None or isinstance(error, ApprovalRequired | CallDeferred):
        return reply.unwrap()
    if reply.is_error:
        # Pydantic AI shows a model the text of these errors only. `ToolFailed` does not invite it to try again.
        said = str(error) if isinstance(error, ModelRetry | ToolFailed | ToolError) else None
        if said is None and reply._own_error is not None:
            return guard._unwrap(reply)
        value = result.return_value if isinstance(result, ToolReturn) else result
        shown = None if value is None else json.loads(_outcome.returned(value).value)
        raise ToolFailed(paragraphs(said, shown and as_text(shown), reply.notice)) from error
    if not isinstance(result, ToolReturn):
        return ToolReturn(result, content=reply.notice)
    content = [result.content] if isinstance(result.content, str) else list(result.content or ())
    return replace(result, content=[*content, reply.notice])


def _unserved(**_: Any) -> str:
    raise RuntimeError("this tool is served by `GuardCapability`, which did not see the call")
