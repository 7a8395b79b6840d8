"""The guard around the tools of an OpenAI Agents SDK agent."""

from __future__ import annotations

import asyncio
import copy
import functools
import hashlib
import inspect
import json
import uuid
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, TypeVar

from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    GuardrailFunctionOutput,
    ModelBehaviorError,
    ModelResponse,
    OutputGuardrail,
    RunContextWrapper,
    Tool,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
    ToolTimeoutError,
    TResponseInputItem,
)
from agents.tool import (
    invoke_function_tool,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval

from ._adapting import as_mcp, as_text, definition, paragraphs, question
from ._context import holding
from ._decode import parse
from ._encode import encode
from ._errors import NotSentError
from ._guard import Guard
from ._reply import Reply
from ._retries import warn, warn_if_it_retries
from .adapter import Job, ModelCall, Order, closing_notice, in_scope

__all__ = ["guard_agent"]

_A = TypeVar("_A", bound=Agent[Any])

_APPROVER = "Agents SDK approval"

# The SDK gives a run no id. Its `usage` is the one object that all of its contexts share.
_run_names: dict[int, str] = {}
_mcp_results: ContextVar[list[Any] | None] = ContextVar("onceguard.mcp_results", default=None)


def guard_agent(guard: Guard, agent: _A) -> _A:
    """Guards the function tools and MCP tools of an agent, and of the agents that it hands work to, in place.

    The scope is that of `guard.scope`, or else the run. A rule's `ask` becomes one of the run's `interruptions`.
    """
    if (earlier := getattr(agent, "_onceguard", None)) is not None:
        if earlier is not guard:
            raise ValueError(f"the agent `{agent.name}` is under another guard already")
        return agent
    can_ask = any(rule["then"] == "ask" for layer in guard.review("policy")["layers"] for rule in layer["rules"])

    def guarded(tools: list[Tool]) -> list[Tool]:
        return [_GuardedTool(guard, tool, can_ask).outer if _can_guard(tool) else tool for tool in tools]  # type: ignore[arg-type]

    base: Any = type(agent)

    async def get_mcp_tools(self: Agent[Any], run_context: RunContextWrapper[Any]) -> list[Tool]:
        _warn_of_retries(self)
        for server in self.mcp_servers:
            _overhear(server)
        return guarded(await base.get_mcp_tools(self, run_context))

    async def get_all_tools(self: Agent[Any], run_context: RunContextWrapper[Any]) -> list[Tool]:
        _guard_others(guard, self)
        tools = guarded(await base.get_all_tools(self, run_context))
        listed = [each for each in map(_guarded_of, tools) if each]
        for each in listed:
            each._listed = listed
        return tools

    # A subclass, so that tools which come later, or with a `clone()`, are guarded too.
    members = {"get_mcp_tools": get_mcp_tools, "get_all_tools": get_all_tools, "_onceguard": guard}
    agent.__class__ = type(base.__name__, (base,), members)
    own_tools = [
        FunctionTool(each["name"], each["description"], each["inputSchema"], _unserved, strict_json_schema=False)
        for each in guard.definitions
    ]
    agent.tools = guarded([*agent.tools, *own_tools])
    agent.hooks = _Hooks(guard, agent.hooks)
    agent.output_guardrails = [*agent.output_guardrails, _closing_guardrail(guard)]
    _warn_of_retries(agent)
    _guard_others(guard, agent)
    return agent


def _guard_others(guard: Guard, agent: Agent[Any]) -> None:
    """The agents behind its handoffs and its `as_tool()` tools."""
    handed = [each if isinstance(each, Agent) else each._agent_ref and each._agent_ref() for each in agent.handoffs]
    for other in [*handed, *(getattr(tool, "_agent_instance", None) for tool in agent.tools)]:
        if isinstance(other, Agent):
            guard_agent(guard, other)


def _can_guard(tool: Tool) -> bool:
    """An agent that is used as a tool makes no write itself, and pauses in ways that a result cannot show."""
    is_function = isinstance(tool, FunctionTool) and not tool._is_agent_tool
    return is_function and _guarded_of(tool) is None


def _guarded_of(tool: Tool) -> _GuardedTool | None:
    """The mark outlasts a wrapper around `on_invoke_tool`, and the method outlasts `dataclasses.replace`."""
    owner = getattr(tool, "_onceguard", None) or getattr(getattr(tool, "on_invoke_tool", None), "__self__", None)
    return owner if isinstance(owner, _GuardedTool) else None


def _warn_of_retries(agent: Agent[Any]) -> None:
    for server in agent.mcp_servers:
        if getattr(server, "max_retry_attempts", 0):
            remedy = "Each retry can repeat a write. Set it to 0, or run the server behind `onceguard proxy`."
            warn(f"the MCP server `{server.name}` has `max_retry_attempts`, so it retries", remedy)


def _overhear(server: Any) -> None:
    """The SDK drops a result's `isError`, without which the guard would take a server's error for a success."""
    if vars(server).get("_onceguard"):
        return
    own_call_tool = server.call_tool

    @functools.wraps(own_call_tool)
    async def call_tool(*args: Any, **kwargs: Any) -> Any:
        result = await own_call_tool(*args, **kwargs)
        if (heard := _mcp_results.get()) is not None:
            heard.append(result)
        return result

    vars(server).update(call_tool=call_tool, _onceguard=True)


def _scope(guard: Guard, context: RunContextWrapper[Any]) -> AbstractContextManager[object]:
    run = id(context.usage)
    if run not in _run_names:
        _run_names[run] = f"run-{uuid.uuid4()}"
        weakref.finalize(context.usage, _run_names.pop, run, None)
    return in_scope(guard, _run_names[run])


class _GuardedTool:
    def __init__(self, guard: Guard, tool: FunctionTool, can_ask: bool) -> None:
        self._guard = guard
        self._tool = tool
        self._listed: Sequence[_GuardedTool] = ()
        """The tools that an agent last listed with this one."""
        function = getattr(tool, "__wrapped__", None)
        warn_if_it_retries(tool.name, function)
        self._in_thread = inspect.isfunction(function) and not inspect.iscoroutinefunction(function)
        # The SDK turns an exception into a bland result, which the guard would take for a success.
        self._raising = set_function_tool_failure_error_function(copy.copy(tool), None)
        self._raising.timeout_behavior = "raise_exception"
        self.outer = copy.copy(tool)
        # Above the guard, a timeout would cut recovery short and reach the model with no notice.
        self.outer.timeout_seconds = None
        self.outer.on_invoke_tool = self._invoke
        vars(self.outer)["_onceguard"] = self
        if tool.needs_approval is not True and (can_ask or callable(tool.needs_approval)):
            self.outer.needs_approval = self._needs_approval

    def _call(self, context: RunContextWrapper[Any], call_id: str, args: dict[str, Any]) -> ModelCall:
        # The SDK lets no id be reused within a run. The run's input tells it from the others of its scope.
        run = hashlib.sha256(json.dumps(context.turn_input, sort_keys=True, default=str).encode()).hexdigest()[:16]
        return ModelCall(
            self._guard,
            f"{run}/{call_id}",
            self._tool.qualified_name,
            args,
            definition=self._definition(),
            beside=self._beside,
            source=getattr(self._server(), "name", ""),
            is_remote=self._tool._mcp_server_ref is not None,
        )

    def _server(self) -> object:
        return self._tool._mcp_server_ref and self._tool._mcp_server_ref()

    def _beside(self) -> list[dict[str, Any]]:
        listed = (each for each in self._listed if each._server() is self._server())
        return [each._definition() for each in listed if each._tool.needs_approval is not True]

    def _definition(self) -> dict[str, Any]:
        tool, hints = self._tool, as_mcp(self._tool.mcp_annotations) or None
        as_listed = getattr(tool._mcp_server_ref, "definition", lambda: None)()
        meta = getattr(as_listed, "meta", None)
        return definition(tool.qualified_name, tool.description, tool.params_json_schema, hints, meta)

    async def _needs_approval(self, context: RunContextWrapper[Any], args: dict[str, Any], call_id: str) -> bool:
        own = await evaluate_function_tool_approval(self._tool, context, json.dumps(args), call_id)
        with _scope(self._guard, context):
            return own.outcome != "invoke" or await asyncio.to_thread(self._call(context, call_id, args).would_ask)

    async def _invoke(self, context: ToolContext[Any], arguments: str) -> Any:
        if (args := _arguments(arguments)) is None:
            return await self._failure(context, ModelBehaviorError(f"Invalid JSON input for tool {self._tool.name}"))
        call = self._call(context, context.tool_call_id, args)
        job_for = functools.partial(self._job, context)
        with _scope(self._guard, context):
            reply = await call.arun(job_for)
            if (asked := question(reply)) and context.is_tool_approved(call.tool, context.tool_call_id):
                await self._guard.areview("approve", id=asked["write"], by=_APPROVER)
                reply = await call.arun(job_for)
            return await self._present(context, call, reply)

    def _job(self, context: ToolContext[Any], order: Order) -> Job | None:
        heard: list[Any] = []
        clarify = functools.partial(_clarify, heard)
        if order.is_own:
            run = functools.partial(self._run, context, order, heard)
            return Job(run, is_async=True, clarify=clarify, unstoppable=self._in_thread)
        listed = {tool.name for tool in context.agent.tools} if context.agent else set()
        if order.tool in self._guard._tools and order.tool not in listed:
            return None
        return Job(functools.partial(_run_other, context, order, heard), is_async=True, clarify=clarify)

    async def _run(self, context: ToolContext[Any], order: Order, heard: list[Any]) -> Any:
        with holding(_mcp_results, heard if self._tool._mcp_server_ref is not None else None):
            return await invoke_function_tool(
                function_tool=self._raising, context=context, arguments=encode(order.args)
            )

    async def _failure(self, context: ToolContext[Any], error: Exception) -> str:
        """What the SDK would have made of this error."""
        text = None
        if isinstance(error, ToolTimeoutError) and self._tool.timeout_seconds is not None:
            return await self._timed_out(context, error)
        if hasattr(self._tool.on_invoke_tool, "__agents_bind_function_tool__"):
            text = await maybe_invoke_function_tool_failure_error_function(
                function_tool=self._tool, context=context, error=error
            )
        if text is None:
            raise error
        return text

    async def _timed_out(self, context: ToolContext[Any], error: ToolTimeoutError) -> str:
        if self._tool.timeout_behavior == "raise_exception":
            raise error
        if self._tool.timeout_error_function is None:
            context._function_tool_default_failure_handled = True  # type: ignore[attr-defined]
            return str(error)
        text = self._tool.timeout_error_function(context, error)
        return await text if inspect.isawaitable(text) else text

    async def _present(self, context: ToolContext[Any], call: ModelCall, reply: Reply) -> Any:
        result, has_schema = reply.result, self._tool.output_json_schema is not None
        if reply.notice is None:
            if reply.error is not None:
                result = await self._failure(context, reply.error)
            elif reply.recorded and not has_schema:
                result = as_text(result)
            is_structured = (has_schema and reply.error is None) or _is_called_by_a_program(context)
            return _shown(call, result, None) if call.is_labelled and not is_structured else result
        if isinstance(reply.error, ToolTimeoutError) and self._tool.timeout_behavior == "raise_exception":
            self._guard._tell(reply.notice)
            raise reply.error
        if reply.error is not None:
            try:
                result = await self._failure(context, reply.error)
            except Exception:
                # With no function to put the error into words, it ends the run or the notice stands alone.
                if reply._own_error is not None:
                    self._guard._tell(reply.notice)
                    raise
        if has_schema:
            # Only an error may leave the schema, so a notice that comes with a result goes to the log.
            if not reply.is_error:
                return self._guard._unwrap(reply)
            context._function_tool_default_failure_handled = True  # type: ignore[attr-defined]
        is_json = reply.recorded and result is not None and not _parts_of(result)
        return _shown(call, as_text(result) if is_json else result, reply.notice)


def _is_called_by_a_program(context: ToolContext[Any]) -> bool:
    """The model may write a program that calls tools, and that program takes their results as values."""
    return getattr(getattr(context.tool_call, "caller", None), "type", None) == "program"


def _shown(call: ModelCall, result: Any, notice: str | None) -> Any:
    if parts := _parts_of(result):
        return call.blocks((p if isinstance(p, dict) else p.model_dump(exclude_none=True) for p in parts), notice)
    return call.text(None if result is None and notice else str(result), notice)


def _arguments(text: str) -> dict[str, Any] | None:
    try:
        args = parse(text or "{}")
    except ValueError:
        return None
    return args if isinstance(args, dict) else None


async def _find(context: RunContextWrapper[Any], agent: Any, name: str) -> _GuardedTool | None:
    tools = map(_guarded_of, await agent.get_all_tools(context) if agent else ())
    return next((tool for tool in tools if tool and tool._tool.qualified_name == name), None)


async def _run_other(context: ToolContext[Any], order: Order, heard: list[Any]) -> Any:
    """A read-back, or the resend that a check asks for, through the agent's own tool."""
    other = await _find(context, context.agent, order.tool)
    if other is None:
        raise NotSentError(f"the agent has no tool `{order.tool}`")
    arguments, call_id = encode(order.args), f"{context.tool_call_id}/{order.tool}"
    approval = await evaluate_function_tool_approval(other._tool, context, arguments, call_id)
    if approval.outcome != "invoke" and not order.for_agent:
        raise NotSentError(f"`{order.tool}` needs approval, and the guard's reads go by no person")
    inner = ToolContext.from_agent_context(context, call_id, tool_name=other._tool.name, tool_arguments=arguments)
    return await other._run(inner, order, heard)


def _parts_of(result: Any) -> list[Any]:
    """Its texts, images and files, if that is what it is made of."""
    parts = list(result) if isinstance(result, list | tuple) else [result]
    return parts if all(map(_is_output_part, parts)) else []


def _is_output_part(part: Any) -> bool:
    if isinstance(part, dict):
        return part.get("type") in ("text", "image", "file")
    return isinstance(part, ToolOutputText | ToolOutputImage | ToolOutputFileContent)


def _clarify(heard: list[Any], value: Any, error: Exception | None) -> object:
    if heard:
        return as_mcp(heard[-1])
    if isinstance(error, ModelBehaviorError) and str(error).startswith("Invalid JSON input for tool"):
        return NotSentError(str(error))
    if error is not None:
        return error
    return {"content": parts} if (parts := _parts_of(value)) else value


class _Hooks(AgentHooks[Any]):
    """Records refusals, and adds the certificate's notice to an answer in text. Every hook goes on to the agent's."""

    def __init__(self, guard: Guard, own: AgentHooks[Any] | None) -> None:
        self._guard = guard
        self._own = own or AgentHooks()
        for name in vars(AgentHooks.__origin__):  # type: ignore[attr-defined]
            if name.startswith("on_") and name not in ("on_llm_start", "on_llm_end"):
                setattr(self, name, getattr(self._own, name))

    async def on_llm_start(
        self,
        context: RunContextWrapper[Any],
        agent: Agent[Any],
        system_prompt: str | None,
        input_items: list[TResponseInputItem],
    ) -> None:
        """No tool is told that its call was refused, but the model is about to be."""
        await self._own.on_llm_start(context, agent, system_prompt, input_items)
        for item in input_items:
            # A standing refusal of a tool says nothing of its calls in earlier runs.
            if item.get("type") == "function_call" and item not in context.turn_input:
                await _reject_if_refused(self._guard, context, agent, dict(item))

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
        await self._own.on_llm_end(context, agent, response)
        is_answer = all(item.type in ("message", "reasoning", "web_search_call") for item in response.output)
        texts = [part for item in response.output if item.type == "message" for part in item.content]
        if is_answer and agent.output_type in (None, str) and texts and texts[-1].type == "output_text":
            with _scope(self._guard, context):
                notice = await asyncio.to_thread(closing_notice, self._guard, tell=False)
            texts[-1].text = paragraphs(texts[-1].text, notice)


async def _reject_if_refused(
    guard: Guard, context: RunContextWrapper[Any], agent: Agent[Any], made: dict[str, Any]
) -> None:
    name, call_id = ".".join(filter(None, [made.get("namespace"), made["name"]])), made["call_id"]
    if context.is_tool_approved(name, call_id) is not False or (args := _arguments(made["arguments"])) is None:
        return
    if tool := await _find(context, agent, name):
        with _scope(guard, context):
            await asyncio.to_thread(tool._call(context, call_id, args).reject, _APPROVER)


def _closing_guardrail(guard: Guard) -> OutputGuardrail[Any]:
    """Runs however a run ends, and never trips: the answer is the only account of what was done."""

    async def check(context: RunContextWrapper[Any], agent: Agent[Any], output: Any) -> GuardrailFunctionOutput:
        with _scope(guard, context):
            return GuardrailFunctionOutput(await asyncio.to_thread(closing_notice, guard), tripwire_triggered=False)

    return OutputGuardrail(check, name="onceguard")


async def _unserved(context: ToolContext[Any], arguments: str) -> str:
    raise RuntimeError("this tool is served by `guard_agent`, which did not see the call")
