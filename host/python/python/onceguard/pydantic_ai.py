"""The guard as a capability of a Pydantic AI agent."""

from __future__ import annotations

import asyncio
import functools
import itertools
import json
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_ai import AgentRunResult, DeferredToolRequests, RunContext, Tool, ToolReturn
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed
from pydantic_ai.messages import ModelResponse, TextContent, ToolCallPart, ToolReturnPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset

from . import _outcome
from ._adapting import as_text, definition, logging_failure, paragraphs, question
from ._context import holding
from ._encode import encode
from ._errors import ToolError
from ._guard import DEFAULT_SCOPE, Guard
from ._labels import text_block
from ._reply import Reply
from ._retries import Once
from .adapter import SUSPENDED, Job, ModelCall, Order, closing_notice, in_scope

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
            with _scope(self.guard, ctx):
                await asyncio.to_thread(_reject_waiting, self.guard, denied)
        return request_context

    async def after_run(self, ctx: RunContext[Any], *, result: AgentRunResult[Any]) -> AgentRunResult[Any]:
        if not isinstance(result.output, DeferredToolRequests):
            with _scope(self.guard, ctx):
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
        call = ModelCall(
            self.guard,
            _call_id(ctx, ctx.tool_call_id),
            name,
            args,
            definition=_definition_of(name, tool),
            beside=lambda: self._runnable(server),
            source=getattr(server, "id", None) or "",
            is_remote=server is not None,
        )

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
            return await call.arun(job_for)

        with _scope(self.guard, ctx):
            reply = await drive()
            if asked := question(reply):
                if not ctx.tool_call_approved:
                    raise ApprovalRequired(metadata=asked)
                await self.guard.areview("approve", id=asked["write"], by=_APPROVER)
                reply = await drive()
        # Pydantic AI reads the results of its own kinds of tool, such as the search for tools.
        is_labelled = call.is_labelled and not getattr(tool.tool_def, "tool_kind", None)
        return _present(call, _labelled(call, reply) if is_labelled else reply)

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

        return Job(run, is_async=True, clarify=functools.partial(_clarify, once), unstoppable=_runs_in_thread(tool))


async def _drive_past_timeout(call: ModelCall, job_for: Callable[..., Job | None]) -> Reply:
    """A timeout that leaves a thread running is no result. The call is cancelled, so that the guard listens on, and
    made again, so that the model is told how its write stands."""
    abandoned = asyncio.Event()

    def abandon() -> None:
        abandoned.set()
        first.cancel()

    first = asyncio.ensure_future(call.arun(functools.partial(job_for, abandon=abandon)))
    try:
        await asyncio.wait([first])
    except asyncio.CancelledError:
        first.cancel()
        await asyncio.wait([first])
        raise
    return await call.arun(job_for) if first.cancelled() and abandoned.is_set() else first.result()


def _definition_of(name: str, tool: ToolsetTool[Any]) -> dict[str, Any]:
    listed, metadata = tool.tool_def, tool.tool_def.metadata or {}
    # Earlier versions have hints only for an MCP server's tool, as the server gave them.
    hints = metadata.get("annotations")
    if typed := getattr(listed, "annotations", None):
        hints = {"readOnlyHint": typed.read_only, "idempotentHint": typed.idempotent}
    hints = hints if isinstance(hints, dict) else None
    return definition(name, listed.description, listed.parameters_json_schema, hints, metadata.get("meta"))


def _server_of(tool: ToolsetTool[Any]) -> object:
    """None for a function."""
    source = _source(tool)
    return None if hasattr(source, "call_func") else source.toolset


def _scope(guard: Guard, ctx: RunContext[Any]) -> AbstractContextManager[object]:
    return in_scope(guard, ctx.conversation_id or ctx.run_id or DEFAULT_SCOPE)


def _reject_waiting(guard: Guard, call_ids: Collection[str | None]) -> None:
    """Records that a person refused the writes of this scope that these calls left waiting."""
    page: dict[str, Any] = {}
    with logging_failure():
        while page.get("next", True):
            page = guard.review("list", scope=guard._current().name, open=True, after=page.get("next"))
            for write in page["writes"]:
                if write["state"] == "waiting" and write["call_id"] in call_ids:
                    guard.review("reject", id=write["id"], by=_APPROVER)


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
    return dict(tool.args_validator.validate_json(encode(args), context=ctx.validation_context))


def _carried_over(
    tool: ToolsetTool[Any], sent: dict[str, Any], made: dict[str, Any], own: dict[str, Any], ctx: RunContext[Any]
) -> dict[str, Any]:
    """The arguments that the framework prepared, but for those that the guard changed."""
    if sent is made:
        return own
    before, after = _validated(tool, made, ctx), _validated(tool, sent, ctx)
    changed = {name: value for name, value in after.items() if name not in before or before[name] != value}
    return {name: value for name, value in own.items() if name in after or name not in before} | changed


def _clarify(once: Once, value: Any, error: Exception | None) -> object:
    error = once.error or error
    if error is not None:
        return SUSPENDED if isinstance(error, ApprovalRequired | CallDeferred) else error
    return value.return_value if isinstance(value, ToolReturn) else value


def _labelled(call: ModelCall, reply: Reply) -> Reply:
    if isinstance(reply.error, ModelRetry | ToolFailed | ToolError):
        kind = next(kind for kind in (ModelRetry, ToolFailed, ToolError) if isinstance(reply.error, kind))
        error = kind(call.text(str(reply.error)))
        error.__cause__ = reply.error
        return replace(reply, error=error)
    if reply.error is not None or (reply.result is None and reply.notice):
        return reply
    whole = reply.result if isinstance(reply.result, ToolReturn) else ToolReturn(reply.result)
    part = ToolReturnPart(call.tool, whole.return_value)
    text, more = part.model_response_str(), [whole.content] if isinstance(whole.content, str) else whole.content
    value = _labelled_items(call, [text, *part.files]) if part.files else call.text(text)
    return replace(reply, result=replace(whole, return_value=value, content=more and _labelled_items(call, more)))


def _labelled_items(call: ModelCall, items: Collection[Any]) -> list[Any]:
    """Each item is a text or a file."""
    texts = (item.content if isinstance(item, TextContent) else item for item in items)
    blocks = call.blocks(text_block(item) if isinstance(item, str) else item for item in texts)
    return [block["text"] if isinstance(block, dict) else block for block in blocks]


def _present(call: ModelCall, reply: Reply) -> Any:
    error, result = reply.error, reply.result
    if reply.notice is None or isinstance(error, ApprovalRequired | CallDeferred):
        return reply.unwrap()
    if reply.is_error:
        # Pydantic AI shows a model the text of these errors only. `ToolFailed` does not invite it to try again.
        said = str(error) if isinstance(error, ModelRetry | ToolFailed | ToolError) else None
        if said is None and reply._own_error is not None:
            return call.guard._unwrap(reply)
        value = result.return_value if isinstance(result, ToolReturn) else result
        shown = None if value is None else json.loads(_outcome.returned(value).value)
        raise ToolFailed(paragraphs(said, shown and as_text(shown), reply.notice)) from error
    if not isinstance(result, ToolReturn):
        return ToolReturn(result, content=reply.notice)
    content = [result.content] if isinstance(result.content, str) else list(result.content or ())
    return replace(result, content=[*content, reply.notice])


def _unserved(**_: Any) -> str:
    raise RuntimeError("this tool is served by `GuardCapability`, which did not see the call")
