"""The guard as a plugin of Google's Agent Development Kit.

A plugin that ran the tool from its own callback would skip the agent's callbacks and ADK's confirmations. So the
callback only marks the call, and the guard stands around the tool's `run_async`, below both.
"""

from __future__ import annotations

import asyncio
import functools
import inspect
import weakref
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from google.adk.agents import InvocationContext, LlmAgent
from google.adk.agents.callback_context import CallbackContext
from google.adk.events import Event
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.sessions import Session
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.function_tool import FunctionTool
from google.adk.tools.tool_context import ToolContext
from google.genai import types

from ._adapting import as_mcp, as_text, definition, paragraphs, question
from ._context import holding
from ._errors import NotSentError, ToolError
from ._guard import Guard
from ._reply import Reply
from ._retries import Once, warn_if_it_retries
from .adapter import SUSPENDED, Job, ModelCall, Order, closing_notice, in_scope

__all__ = ["GuardPlugin"]

_APPROVER = "ADK confirmation"
_NOTICE = "onceguard"
"""The member of a tool's response that holds the notice."""

# These steer the run or fill its context. They write nothing, and ADK itself reads their responses.
_STEERING = tuple(
    f"google.adk.{module}"
    for module in (
        "agents.",
        "tools._node_tool",
        "tools.agent_tool",
        "tools.exit_loop_tool",
        "tools.load_artifacts_tool",
        "tools.load_mcp_resource_tool",
        "tools.model_consult",
        "tools.set_model_response_tool",
        "tools.transfer_to_agent_tool",
    )
)
_SKILL_LOADERS = ("LoadSkillTool", "LoadSkillResourceTool")

_CallKey = tuple[str | None, str | None, str | None]
"""A branch, a tool and the model's id for the call."""


class GuardPlugin(BasePlugin):
    """Guards the tools of every agent of an app. List it first, since a plugin that answers silences those after it.

    The scope is that of `guard.scope`, or else the session. A rule's `ask` becomes a tool confirmation.
    """

    def __init__(self, guard: Guard) -> None:
        super().__init__(name="onceguard")
        self._guard = guard
        self._own_tools: list[BaseTool] = [_OwnTool(each) for each in guard.definitions]
        self._answered: dict[int, dict[_CallKey, _Answered]] = {}
        """The calls whose responses are on their way to a session, by the identity of that session's object."""

    async def before_model_callback(self, *, callback_context: CallbackContext, llm_request: LlmRequest) -> None:
        # Some models refuse functions beside their built-in tools, and an agent with none has no write to ask about.
        if llm_request.tools_dict:
            llm_request.append_tools([tool for tool in self._own_tools if tool.name not in llm_request.tools_dict])

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext
    ) -> None:
        _intercept(tool)
        vars(tool_context)["_onceguard"] = _Call(self, tool, tool_context)

    async def on_event_callback(self, *, invocation_context: InvocationContext, event: Event) -> None:
        """Labels a response as it enters the session, so that the callbacks before this get the tool's own value."""
        answered = self._answered.get(id(invocation_context.session), {})
        responses = [((event.branch, each.name, each.id), each) for each in event.get_function_responses()]
        for key, response in responses:
            if key in answered:
                response.response = answered[key].for_model(response.response or {})
        for key, _ in responses:
            answered.pop(key, None)

    async def after_model_callback(self, *, callback_context: CallbackContext, llm_response: LlmResponse) -> None:
        """Adds the certificate's notice, if it has one, to an answer in text."""
        parts = (llm_response.content and llm_response.content.parts) or []
        texts = [part for part in parts if part.text and not part.thought]
        is_structured = getattr(callback_context._invocation_context.agent, "output_schema", None)
        if texts and not (llm_response.partial or is_structured or any(part.function_call for part in parts)):
            with self._scope(callback_context.session):
                notice = await asyncio.to_thread(closing_notice, self._guard, tell=False)
            texts[-1].text = paragraphs(texts[-1].text, notice)

    async def after_run_callback(self, *, invocation_context: InvocationContext) -> None:
        with self._scope(invocation_context.session):
            await asyncio.to_thread(closing_notice, self._guard)

    def _scope(self, session: Session) -> AbstractContextManager[object]:
        # A session's id is unique only among one user's sessions of one app.
        return in_scope(self._guard, f"{session.app_name}/{session.user_id}/{session.id}")

    def _expect_response(self, context: ToolContext, answered: _Answered) -> None:
        session = id(context.session)
        if session not in self._answered:
            self._answered[session] = {}
            weakref.finalize(context.session, self._answered.pop, session, None)
        key = (context._invocation_context.branch, answered.call.tool, context.function_call_id)
        self._answered[session][key] = answered


@dataclass(frozen=True)
class _Answered:
    call: ModelCall
    notice: str | None

    def for_model(self, response: dict[str, Any]) -> dict[str, Any]:
        """The notice is put back, since a callback may have replaced the response, or made one of an exception."""
        said = {name: part for name, part in response.items() if (name, part) != (_NOTICE, self.notice)}
        return dict(_with_notice(self._labelled(said) if self.call.is_labelled else said, self.notice))

    def _labelled(self, said: dict[str, Any]) -> dict[str, Any]:
        if self.call.is_remote and isinstance(said.get("content"), list) and _NOTICE not in said:
            return {**said, "content": self.call.blocks(said["content"])}
        if said.keys() in ({"result"}, {"error"}):
            return {name: self.call.text(as_text(part)) for name, part in said.items()}
        return {"result": self.call.text(said)}


def _with_notice(result: Any, notice: str | None) -> Any:
    if notice is None:
        return result
    is_whole = isinstance(result, dict) and _NOTICE not in result
    return {**(result if is_whole else {"result": result}), _NOTICE: notice}


class _Call:
    def __init__(self, plugin: GuardPlugin, tool: BaseTool, context: ToolContext) -> None:
        self.tool = tool
        self._plugin = plugin
        self._guard = plugin._guard
        self._context = context
        self._tools: dict[str, BaseTool] = {}
        self._refusal: Any = None
        """What ADK answered in the tool's place, when the request never left."""

    async def run(self, args: dict[str, Any]) -> Any:
        tool, context = self.tool, self._context
        # An agent that is used as a tool gets a new session each time, so it takes its scope from here.
        with self._plugin._scope(context.session):
            if _is_steering(tool):
                return await _unguarded(tool, args, context)
            self._tools = {each.name: each for each in await _tools_beside(tool, context)}
            event = _event_of(context)
            call = ModelCall(
                self._guard,
                _call_id(event, context),
                tool.name,
                args,
                definition=_definition_of(tool),
                beside=self._beside,
                is_remote=_server_of(tool) is not None,
            )
            reply = await call.arun(self._job)
            if asked := question(reply):
                if context.tool_confirmation is None:
                    context.request_confirmation(hint=asked["question"])
                    context.actions.skip_summarization = True
                    return {"error": asked["question"]}
                verdict = "approve" if context.tool_confirmation.confirmed else "reject"
                await self._guard.areview(verdict, id=asked["write"], by=_APPROVER)
                reply = await call.arun(self._job)
            if _is_waiting(context) and reply.error is None:
                return reply.result
            # With no model's call behind it, this is a node of a workflow, whose value goes to a program.
            return self._present(call, reply) if event else self._guard._unwrap(reply)

    def _present(self, call: ModelCall, reply: Reply) -> Any:
        # ADK shows a model the text of no exception, so neither does this.
        said = {"error": str(reply.error)} if isinstance(reply.error, ToolError) and reply.recorded else reply.result
        said = self._refusal if said is None and reply.effect == "not-applied" else said
        if said is None and reply.notice and reply._own_error is None:
            return {"error" if reply.is_error else _NOTICE: reply.notice}
        if call.is_labelled or reply.notice:
            # Without `beside`, which would keep the session alive.
            self._plugin._expect_response(self._context, _Answered(replace(call, beside=None), reply.notice))
        if said is None and reply._own_error is not None:
            self._guard._unwrap(reply)
        return _with_notice(said, reply.notice)

    def _beside(self) -> list[dict[str, Any]]:
        near = (each for each in self._tools.values() if _server_of(each) is _server_of(self.tool))
        return [_definition_of(each) for each in near if getattr(each, "_require_confirmation", False) is not True]

    def _job(self, order: Order) -> Job | None:
        tool = self.tool if order.is_own else self._tools.get(order.tool)
        if tool is None:
            return None
        context, watch = self._context, _Watch(tool, None if order.passed else Once(order.tool))
        if not order.is_own:
            context = ToolContext(context._invocation_context, function_call_id=f"{context.function_call_id}/other")
        function = tool.func if isinstance(tool, FunctionTool) else None
        if not order.passed:
            warn_if_it_retries(order.tool, function)

        async def run() -> Any:
            if not order.is_own and await tool.check_require_confirmation(order.args, context):
                raise NotSentError(f"`{order.tool}` needs confirmation, and the guard's requests go by no person")
            _intercept(tool)
            with holding(_watch, watch):
                return await _unguarded(tool, order.args, context)

        def clarify(value: Any, error: Exception | None) -> object:
            if error is None and _is_waiting(context):
                return SUSPENDED if order.is_own else NotSentError(f"`{order.tool}` stopped to ask a person")
            if unsent := watch.why_unsent(value):
                self._refusal = value if order.is_own else self._refusal
                return NotSentError(unsent)
            return (watch.once and watch.once.error) or error or value

        may_be_in_thread = function is not None and not inspect.iscoroutinefunction(function)
        return Job(run, is_async=True, clarify=clarify, unstoppable=may_be_in_thread)


@dataclass
class _Watch:
    """What happens inside one `run_async`, which turns some failures into ordinary results."""

    tool: BaseTool
    once: Once | None
    no_session: Exception | None = None

    def why_unsent(self, value: Any) -> str | None:
        if self.no_session and not (self.once and self.once.has_begun):
            return f"no connection to the MCP server: {self.no_session}"
        is_error = isinstance(self.tool, FunctionTool) and isinstance(value, dict) and value.keys() == {"error"}
        is_invalid = is_error and str(value["error"]).startswith(f"Invoking `{self.tool.name}()` failed")
        return value["error"] if is_invalid else None


_watch: ContextVar[_Watch | None] = ContextVar("onceguard.adk_watch", default=None)


def _intercept(tool: BaseTool) -> None:
    """By its class, since toolsets copy their tools. In an app without the plugin, the tool runs as before."""
    if "_unguarded" not in vars(type(tool)):
        tool.__class__ = _intercepting(type(tool))
        if "run_async" in vars(tool):  # A wrapper on the object would hide the class's method, and never call it.
            vars(tool)["_unguarded"] = vars(tool).pop("run_async")


@functools.cache
def _intercepting(base: Any) -> Any:
    async def run_async(self: BaseTool, *, args: dict[str, Any], tool_context: ToolContext) -> Any:
        call = vars(tool_context).get("_onceguard")
        if call is None or call.tool is not self:
            return await _unguarded(self, args, tool_context)
        return await call.run(args)

    async def _create_session(self: BaseTool, **options: Any) -> Any:
        try:
            return await base._create_session(self, **options)
        except Exception as error:
            if (watch := _watch.get()) and watch.tool is self:
                watch.no_session = error
            raise

    async def _call_tool_on_session(self: BaseTool, *args: Any) -> Any:
        """ADK sends a call again if the answer is that its session has ended, which may be said after the effect."""
        send, watch = functools.partial(base._call_tool_on_session, self), _watch.get()
        return await (watch.once.arun(send, *args) if watch and watch.once and watch.tool is self else send(*args))

    members = {"run_async": run_async, "_unguarded": base.run_async, "__module__": base.__module__}
    if hasattr(base, "_call_tool_on_session"):
        members |= {"_create_session": _create_session, "_call_tool_on_session": _call_tool_on_session}
    return type(base)(base.__name__, (base,), members)


async def _unguarded(tool: Any, args: dict[str, Any], context: ToolContext) -> Any:
    return await tool._unguarded(args=args, tool_context=context)


class _OwnTool(BaseTool):
    def __init__(self, listed: dict[str, Any]) -> None:
        super().__init__(name=listed["name"], description=listed["description"])
        self._schema = listed["inputSchema"]

    def _get_declaration(self) -> types.FunctionDeclaration:
        schema = self._schema
        return types.FunctionDeclaration(name=self.name, description=self.description, parameters_json_schema=schema)


async def _tools_beside(tool: BaseTool, context: ToolContext) -> list[BaseTool]:
    """ADK keeps the tools that it last offered, but has not listed them yet when it resumes a confirmation."""
    invocation = context._invocation_context
    listed = invocation.canonical_tools_cache or []
    if tool not in listed and isinstance(invocation.agent, LlmAgent):
        listed = await invocation.agent.canonical_tools(context)
    return [each for each in listed if not _is_steering(each)]


def _event_of(context: ToolContext) -> Event | None:
    """The model's response that holds this call."""
    own = (each for each in reversed(context.session.events) if each.branch == context._invocation_context.branch)
    return next((each for each in own if _count_calls(each, context)), None)


def _count_calls(event: Event, context: ToolContext) -> int:
    return sum(call.id == context.function_call_id for call in event.get_function_calls())


def _call_id(event: Event | None, context: ToolContext) -> str | None:
    """The event's id survives a resume, and tells apart calls to which a model gave one id in different responses."""
    return f"{event.id}/{context.function_call_id}" if event and _count_calls(event, context) == 1 else None


def _is_waiting(context: ToolContext) -> bool:
    asked = (context.actions.requested_tool_confirmations, context.actions.requested_auth_configs)
    return any(context.function_call_id in each for each in asked)


def _is_steering(tool: BaseTool) -> bool:
    homes = [kind.__module__ for kind in type(tool).__mro__] + [getattr(getattr(tool, "func", 0), "__module__", "")]
    return type(tool).__name__ in _SKILL_LOADERS or any(str(home).startswith(_STEERING) for home in homes)


def _server_of(tool: BaseTool) -> object:
    """None for any tool but an MCP server's."""
    return getattr(tool, "_mcp_session_manager", None)


def _definition_of(tool: BaseTool) -> dict[str, Any]:
    if listed := as_mcp(getattr(tool, "raw_mcp_tool", None)):
        schema, hints = listed.get("inputSchema"), listed.get("annotations")
        return definition(tool.name, tool.description, schema, hints, listed.get("_meta"))
    declared = tool._get_declaration() or types.FunctionDeclaration()
    schema = as_mcp(declared.parameters.json_schema) if declared.parameters else declared.parameters_json_schema
    return definition(tool.name, tool.description, schema, None, None)
