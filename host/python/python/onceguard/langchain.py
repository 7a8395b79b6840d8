"""The guard as LangChain middleware, for `create_agent` and for a LangGraph `ToolNode`."""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import AgentMiddleware, AgentState, ToolCallRequest, ToolRetryMiddleware
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.runtime import Runtime
from langgraph.types import Command, interrupt
from pydantic import BaseModel, ValidationError

from . import _outcome
from ._adapting import definition, paragraphs, question
from ._errors import NotSentError, ToolError
from ._guard import DEFAULT_SCOPE, Guard
from ._interrupts import Interrupts
from ._reply import Reply
from ._retries import Once, warn, warn_if_it_retries
from .adapter import SUSPENDED, Job, ModelCall, Order, closing_notice, in_scope

__all__ = ["GuardMiddleware"]

_Result = ToolMessage | Command[Any]
_APPROVER = "LangGraph interrupt"
_MAX_LAYERS = 64
_HINTS = {
    "read_only_hint": "readOnlyHint",
    "idempotent_hint": "idempotentHint",
    "readOnlyHint": "readOnlyHint",
    "idempotentHint": "idempotentHint",
}


class GuardMiddleware(AgentMiddleware[AgentState[Any], Any]):
    """List it last, so that any retry middleware is above it. The thread is the scope.

    A rule's `ask` becomes an `interrupt()`: resume it with True to approve, or False to reject.

    With `interrupt_on_unknown`, a write whose outcome is unknown stops the graph, and the model is not told. Await
    `guard.settlement(value["write"])` and resume with None, or resume with the `resume` of one of `value["choices"]`.
    """

    def __init__(self, guard: Guard, *, interrupt_on_unknown: bool = False) -> None:
        super().__init__()
        self._interrupts_on_unknown = interrupt_on_unknown
        self._guard = guard
        self.tools = [
            StructuredTool(
                name=each["name"], description=each["description"], args_schema=each["inputSchema"], func=_unserved
            )
            for each in guard.definitions
        ]

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]) -> _Result:
        with self._scope(request.runtime, request.state):
            call = _Call(self._guard, request, handler, is_async=False)
            interrupts = call.interrupts() if self._interrupts_on_unknown else None
            if interrupts:
                interrupts.record_answers()
            reply = call.run()
            if (asked := question(reply)) and not (interrupts and interrupts.is_needed(reply)):
                self._guard.review(call.ask(asked), id=asked["write"], by=_APPROVER)
                reply = call.run()
            if interrupts and interrupts.is_needed(reply):
                raise interrupts.make(reply)
            return call.present(reply)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        with self._scope(request.runtime, request.state):
            call = _Call(self._guard, request, handler, is_async=True)
            interrupts = call.interrupts() if self._interrupts_on_unknown else None
            if interrupts and interrupts.answers:
                await asyncio.to_thread(interrupts.record_answers)
            reply = await call.arun()
            if (asked := question(reply)) and not (interrupts and interrupts.is_needed(reply)):
                await self._guard.areview(call.ask(asked), id=asked["write"], by=_APPROVER)
                reply = await call.arun()
            if interrupts and interrupts.is_needed(reply):
                raise await asyncio.to_thread(interrupts.make, reply)
            return call.present(reply)

    def after_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> dict[str, Any] | None:
        """Adds the certificate's notice, if it has one, to the agent's answer."""
        with self._scope(runtime, state):
            notice = closing_notice(self._guard)
        if not notice:
            return None
        last = state["messages"][-1]
        is_answer = isinstance(last, AIMessage) and not last.tool_calls and not state.get("structured_response")
        return {"messages": [_with_notice(last, notice) if is_answer else AIMessage(notice)]}

    async def aafter_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> dict[str, Any] | None:
        return await asyncio.to_thread(self.after_agent, state, runtime)

    def _scope(self, runtime: Any, state: Any) -> AbstractContextManager[object]:
        if runtime.execution_info and runtime.execution_info.thread_id is not None:
            return in_scope(self._guard, str(runtime.execution_info.thread_id), overrides=True)
        # With no thread, a conversation is known by its first message.
        messages = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
        first = getattr(messages[0], "id", None) if isinstance(messages, list) and messages else None
        return in_scope(self._guard, first or DEFAULT_SCOPE)


class _Call:
    def __init__(self, guard: Guard, request: ToolCallRequest, handler: Callable[..., Any], is_async: bool) -> None:
        self._guard = guard
        self._request = request
        self._handler = handler
        self._is_async = is_async
        self._has_asked = False
        tool, call, step = request.tool, request.tool_call, request.runtime.execution_info
        # The checkpoint and the task are the same on a resume, and tell apart calls to which a model gave one id.
        id = f"{step.checkpoint_id}/{step.task_id}/{call['id']}" if step else None
        server = _server_of(tool)
        self._call = ModelCall(
            guard,
            id,
            call["name"],
            call["args"],
            definition=_definition_of(call["name"], tool),
            beside=self._beside,
            source=server or "",
            is_remote=server is not None,
        )

    def _beside(self) -> list[dict[str, Any]]:
        server = _server_of(self._request.tool)
        return [_definition_of(tool.name, tool) for tool in self._request.runtime.tools if _server_of(tool) == server]

    def run(self) -> Reply:
        return self._call.run(self._job)

    async def arun(self) -> Reply:
        return await self._call.arun(self._job)

    def interrupts(self) -> Interrupts:
        return Interrupts(self._call, self._request.runtime.config)

    def ask(self, asked: dict[str, Any]) -> str:
        """Gives the review command that the person chose."""
        self._has_asked = True
        shown = {**asked, "tool": self._call.tool, "args": self._call.args}
        return "approve" if interrupt(shown, response_schema=bool) else "reject"

    def present(self, reply: Reply) -> _Result:
        if isinstance(reply.error, GraphBubbleUp):
            raise reply.error
        if reply._own_error is not None:
            self._guard._unwrap(reply)
        result = reply.result
        if not reply.recorded and result is not None and not isinstance(result, ToolMessage):
            # A command has no text to put a notice beside.
            if not reply.is_error:
                return self._with_labelled_update(self._guard._unwrap(reply))  # type: ignore[no-any-return]
            result = None
        if isinstance(result, ToolMessage):
            result = self._shown(result, reply.notice)
        else:
            # LangChain does not show a model the text of an exception, so neither does this.
            text = self._call.text(reply.error if isinstance(reply.error, ToolError) else result, reply.notice)
            result = ToolMessage(text, name=self._call.tool, tool_call_id=self._request.tool_call["id"])
        return result.model_copy(update={"status": "error"}) if reply.is_error else result

    def _shown(self, message: ToolMessage, notice: str | None = None) -> ToolMessage:
        show = self._call.text if isinstance(message.content, str) else self._call.blocks
        return message.model_copy(update={"content": show(message.content, notice)})

    def _with_labelled_update(self, result: Any) -> Any:
        """A tool that returns commands puts its own message into one of their updates."""
        if not self._call.is_labelled:
            return result
        if isinstance(result, ToolMessage) and result.tool_call_id == self._request.tool_call["id"]:
            return self._shown(result)
        if isinstance(result, Command):
            return replace(result, update=self._with_labelled_update(result.update))
        if type(result) is dict:
            return {name: self._with_labelled_update(value) for name, value in result.items()}
        return list(map(self._with_labelled_update, result)) if type(result) is list else result

    def _job(self, order: Order) -> Job | None:
        request = self._request
        tool = request.tool if order.is_own else next((t for t in request.runtime.tools if t.name == order.tool), None)
        if tool is None and not order.is_own:
            return None
        once = Once(order.tool)
        if not order.passed:
            self._warn_of_retries(order.tool, tool)
            call = {**request.tool_call, "name": order.tool, "args": order.args}
            request = request.override(tool_call=call, tool=tool and _watched(tool, once))  # type: ignore[arg-type]
        if order.purpose in ("continue", "resend"):
            self._use_up_approval()
        in_thread = tool is not None and _is_sync(tool)
        run, clarify = functools.partial(self._handler, request), functools.partial(_clarify, tool, order.args, once)
        return Job(run, is_async=self._is_async, clarify=clarify, unstoppable=in_thread)

    def _use_up_approval(self) -> None:
        """LangGraph hands out answers in order, so the tool's own `interrupt()` would get the one that approved it."""
        if self._has_asked:
            return
        writes = self._guard.review("list", scope=self._guard._current().name, open=True, limit=1000)["writes"]
        if any(each["call_id"] == self._call.id and (each["approval"] or {}).get("by") == _APPROVER for each in writes):
            self.ask({})

    def _warn_of_retries(self, name: str, tool: BaseTool | None) -> None:
        warn_if_it_retries(name, getattr(tool, "func", None) or getattr(tool, "coroutine", None))
        if any(isinstance(layer, ToolRetryMiddleware) for layer in _layers_in(self._handler)):
            warn("`ToolRetryMiddleware` is listed after `GuardMiddleware`, so it runs", "List `GuardMiddleware` last.")


def _layers_in(handler: Callable[..., Any]) -> Iterator[object]:
    """The middleware below. LangChain tells a middleware nothing of the others, but the handler closes over them."""
    pending = [handler]
    for _ in range(_MAX_LAYERS):
        if not pending:
            return
        function = inspect.unwrap(pending.pop())
        yield getattr(function, "__self__", None)
        if inspect.isfunction(function) and function.__module__.startswith("langchain.agents"):
            pending.extend(filter(callable, inspect.getclosurevars(function).nonlocals.values()))


def _watched(tool: BaseTool, once: Once) -> BaseTool:
    twin = tool.model_copy()
    vars(twin).update(
        invoke=functools.partial(once.run, tool.invoke), ainvoke=functools.partial(once.arun, tool.ainvoke)
    )
    return twin


def _is_sync(tool: BaseTool) -> bool:
    if hasattr(tool, "coroutine"):
        return tool.coroutine is None
    return type(tool)._arun is BaseTool._arun


def _definition_of(name: str, tool: BaseTool | None) -> dict[str, Any]:
    metadata = (tool.metadata if tool else None) or {}
    # `langchain.mcp` nests what `langchain-mcp-adapters` keeps at the top, and spells the hints as Python does.
    nested = _mcp_metadata(tool, "tool")
    given = {**nested.get("annotations", {}), **metadata}
    hints = {hint: given[spelling] for spelling, hint in _HINTS.items() if spelling in given}
    meta = metadata.get("_meta") or nested.get("_meta")
    return definition(name, tool.description if tool else None, _schema_of(tool), hints, meta)


def _server_of(tool: BaseTool | None) -> str | None:
    """None for a function. Only a tool that was built from a JSON schema can be an MCP server's."""
    is_remote = tool is None or isinstance(tool.args_schema, dict)
    return str(_mcp_metadata(tool, "server").get("name", "")) if is_remote else None


def _mcp_metadata(tool: BaseTool | None, part: str) -> dict[str, Any]:
    match tool.metadata if tool else None:
        case {"mcp": dict(parts)} if isinstance(parts.get(part), dict):
            return dict(parts[part])
    return {}


def _schema_of(tool: BaseTool | None) -> dict[str, Any] | None:
    schema: Any = tool.tool_call_schema if tool else None
    if schema is None or isinstance(schema, dict):
        return schema
    return dict(schema.model_json_schema() if issubclass(schema, BaseModel) else schema.schema())


def _clarify(tool: BaseTool | None, args: dict[str, Any], once: Once, value: Any, error: Exception | None) -> object:
    # A layer between may have turned the tool's exception into a message, or into another exception.
    error = once.error or error
    if isinstance(error, ParentCommand):
        return _outcome.opaque(error)
    if isinstance(error, GraphBubbleUp):
        return SUSPENDED
    if isinstance(error, ValidationError) and tool and _is_invalid(tool, args):
        return NotSentError(str(error))
    if error is not None:
        return error
    if not isinstance(value, ToolMessage):
        return _outcome.opaque(value)
    if value.status == "error":
        return ToolError(value.text)
    content = value.content
    is_blocks = isinstance(content, list) and content and all(isinstance(b, dict) and "type" in b for b in content)
    return {"content": content} if is_blocks else content


def _is_invalid(tool: BaseTool, args: dict[str, Any]) -> bool:
    """Tells arguments that never got as far as the tool from a `ValidationError` raised inside it."""
    schema = tool.tool_call_schema
    try:
        if isinstance(schema, type) and issubclass(schema, BaseModel):
            schema.model_validate(args)
    except ValidationError:
        return True
    return False


def _with_notice(message: Any, notice: str) -> Any:
    old = message.content
    content = paragraphs(old, notice) if isinstance(old, str) else [*old, {"type": "text", "text": notice}]
    return message.model_copy(update={"content": content})


def _unserved(**_: Any) -> str:
    raise RuntimeError("this tool is served by `GuardMiddleware.wrap_tool_call`; pass that to the `ToolNode` too")
