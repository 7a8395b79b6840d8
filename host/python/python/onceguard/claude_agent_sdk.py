"""The guard around the tools of a Claude Agent SDK agent.

A tool of `create_sdk_mcp_server` runs in this process, so the guard can read back and resend. Claude Code runs any
other tool itself, and the guard only sees it go by, as `onceguard hook`.
"""

from __future__ import annotations

import asyncio
import functools
import inspect
import re
import secrets
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from claude_agent_sdk import (
    ClaudeAgentOptions,
    HookMatcher,
    McpSdkServerConfig,
    SdkMcpTool,
    ToolPermissionContext,
    create_sdk_mcp_server,
)

from ._adapting import as_mcp, as_text, definition, question
from ._context import holding
from ._guard import Guard
from ._hook import Hook, decision
from ._labels import text_block
from ._reply import Reply
from ._retries import warn_if_it_retries
from .adapter import Job, ModelCall, Order, closing_notice, in_scope

__all__ = ["guard_options"]

_APPROVER = "Claude Agent SDK can_use_tool"
_TOOL_USE_ID = "claudecode/toolUseId"

_tool_use_id: ContextVar[str | None] = ContextVar("onceguard.tool_use_id", default=None)


def guard_options(guard: Guard, options: ClaudeAgentOptions, *, matcher: str = "mcp__.*") -> ClaudeAgentOptions:
    """Gives a copy of the options that guards their in-process tools, and watches the other tools of `matcher`.

    The scope is that of `guard.scope`, or else the session. A rule's `ask` goes to `can_use_tool`.
    """
    return _Agent(guard, options).options(matcher)


@dataclass(frozen=True)
class _Tool:
    server: str
    own: SdkMcpTool[Any]
    definition: dict[str, Any]

    @property
    def full_name(self) -> str:
        return f"mcp__{self.server}__{_spelled(self.own.name)}"


class _Agent:
    def __init__(self, guard: Guard, options: ClaudeAgentOptions) -> None:
        self._guard = guard
        self._given = options
        self._hook = Hook(guard)
        self._tools: dict[str, _Tool] = {}
        """By the names that Claude Code gives them."""
        self._announced: dict[str | None, Mapping[str, Any]] = {}
        """The `PreToolUse` event of each call that has yet to reach its tool, which is told nothing of its session."""

    def options(self, matcher: str) -> ClaudeAgentOptions:
        servers, hooks = self._given.mcp_servers, self._given.hooks or {}
        if any(
            isinstance(getattr(hook, "__self__", None), _Agent) for each in hooks.get("Stop", ()) for hook in each.hooks
        ):
            raise ValueError("these options are guarded already")
        if isinstance(servers, dict):
            servers = {name: self._guarded(_spelled(name), server) or server for name, server in servers.items()}
        on_failure: Any = "continue" if self._guard._is_shadow else "block"
        added: dict[Any, list[HookMatcher]] = {
            "PreToolUse": [HookMatcher(matcher, [self._watch], on_failure=on_failure)],
            "PostToolUse": [HookMatcher(matcher, [self._watch])],
            "PostToolUseFailure": [HookMatcher(matcher, [self._watch])],
            "Stop": [HookMatcher(None, [self._stop])],
        }
        if self._tools:
            added["PreToolUse"].append(HookMatcher("|".join(self._tools), [self._announce], on_failure=on_failure))
        joined = {event: [*hooks.get(event, ()), *added.get(event, ())] for event in {*hooks, *added}}
        return replace(self._given, mcp_servers=servers, hooks=joined)

    def _guarded(self, name: str, given: Any) -> McpSdkServerConfig | None:
        """None for a server that is left to the hook."""
        tools = _tools_of(given["instance"]) if given.get("type") == "sdk" else []
        if not tools:
            return None
        if taken := next((tool.name for tool in tools if tool.name in self._guard._own_names), None):
            raise ValueError(f"the server `{name}` has a tool `{taken}`, which is the name of the guard's own")

        def guarded(own: SdkMcpTool[Any]) -> SdkMcpTool[Any]:
            warn_if_it_retries(own.name, own.handler)
            tool = _Tool(name, own, _definition_of(own))
            self._tools[tool.full_name] = tool
            return replace(own, handler=functools.partial(self._call, tool))

        tools = list(map(guarded, [*tools, *map(_own_tool, self._guard.definitions)]))
        server = create_sdk_mcp_server(given["name"], given["instance"].version, tools)
        entry: Any = server["instance"].get_request_handler("tools/call")

        async def call_tool(context: Any, params: Any) -> Any:
            with holding(_tool_use_id, (params.meta or {}).get(_TOOL_USE_ID)):
                return await entry.handler(context, params)

        server["instance"].add_request_handler("tools/call", entry.params_type, call_tool)
        return {**given, **server}

    async def _announce(self, event: Any, *_: object) -> Any:
        if (tool := self._tools.get(event["tool_name"])) is None:
            return {}
        self._announced[event["tool_use_id"]] = event
        # Any other tool is left to the user's permission rules, which an "allow" would skip.
        return decision("allow", "This is the guard's own tool.") if tool.own.name in self._guard._own_names else {}

    async def _call(self, tool: _Tool, args: dict[str, Any]) -> dict[str, Any]:
        event = self._announced.pop(_tool_use_id.get(), None)
        if event is None and not self._guard._is_shadow:
            raise RuntimeError(f"`{tool.own.name}` was not run: no `PreToolUse` event told onceguard its session")
        event = event or {"session_id": "default", "tool_use_id": ""}
        with in_scope(self._guard, event["session_id"]):
            call = ModelCall(
                self._guard,
                # Claude Code never makes a call again, and a gateway in front of a model may give many calls one id.
                f"{secrets.token_hex(4)}/{event['tool_use_id']}",
                tool.own.name,
                args,
                definition=tool.definition,
                beside=lambda: [each.definition for each in self._beside(tool).values()],
                server=tool.server,
            )
            job_for = functools.partial(self._job, tool)
            reply = await call.arun(job_for)
            if (asked := question(reply)) and self._given.can_use_tool:
                context = ToolPermissionContext(tool_use_id=event["tool_use_id"], decision_reason=asked["question"])
                answer = await self._given.can_use_tool(tool.full_name, dict(args), context)
                # An answer that changes the arguments is about another write than the one that waits.
                is_approved = answer.behavior == "allow" and answer.updated_input in (None, args)
                await self._guard.areview("approve" if is_approved else "reject", id=asked["write"], by=_APPROVER)
                reply = await call.arun(job_for)
            return _present(call, reply)

    def _beside(self, called: _Tool) -> dict[str, _Tool]:
        """The guard's requests do not pass Claude Code, which would refuse a tool that is disallowed."""
        barred = self._given.disallowed_tools
        near = (tool for tool in self._tools.values() if tool.server == called.server)
        return {
            tool.own.name: tool
            for tool in near
            if tool.own.name not in self._guard._own_names
            and not any(fnmatchcase(tool.full_name, rule) for rule in barred)
        }

    def _job(self, called: _Tool, order: Order) -> Job | None:
        tool = called if order.is_own else self._beside(called).get(order.tool)
        return Job(functools.partial(tool.own.handler, order.args), is_async=True, clarify=_clarify) if tool else None

    async def _watch(self, event: Any, *_: object) -> Any:
        if event["tool_name"] in self._tools:
            return {}
        answer = await self._hand_over(event)
        if event["hook_event_name"] == "PostToolUse" and (shown := self._labelled(event)) is not None:
            output = answer.setdefault("hookSpecificOutput", {"hookEventName": "PostToolUse"})
            output["updatedMCPToolOutput"] = shown
        return answer

    def _labelled(self, event: Mapping[str, Any]) -> str | list[Any] | None:
        """Only an MCP tool's result can be replaced by text. A built-in tool's must keep its shape."""
        kind, _, name = event["tool_name"].partition("__")
        server, _, tool = name.partition("__")
        call, said = ModelCall(self._guard, event["tool_use_id"], tool, {}, server=server), event.get("tool_response")
        if kind != "mcp" or not self._guard._native.label_sources:
            return None
        return call.blocks(said) if isinstance(said, list) else call.text(said)

    async def _stop(self, event: Any, *_: object) -> Any:
        # A call that was refused its permission never came for its event.
        for id, announced in list(self._announced.items()):
            if announced["session_id"] == event["session_id"] and not announced.get("agent_id"):
                del self._announced[id]
        answer = await self._hand_over(event)
        if answer.get("decision") != "block":
            with in_scope(self._guard, event["session_id"]):
                await asyncio.to_thread(closing_notice, self._guard)
        return answer

    async def _hand_over(self, event: Mapping[str, Any]) -> dict[str, Any]:
        with in_scope(self._guard, event["session_id"]) as scope:
            return await self._hook.answer({**event, "session_id": scope.name})


def _kept_by(server: Any, method: str) -> Mapping[str, Any]:
    """The variables that a server's handler closes over."""
    handler = getattr(server.get_request_handler(method), "handler", None)
    is_the_sdks = inspect.isfunction(handler) and handler.__module__.startswith("claude_agent_sdk.")
    return inspect.getclosurevars(handler).nonlocals if handler and is_the_sdks else {}


def _tools_of(server: Any) -> list[SdkMcpTool[Any]]:
    """Those that `create_sdk_mcp_server` was given. The server makes a bare text of an exception, which is empty for a
    `TimeoutError()`, so the guard must stand below it."""
    run_tool = _kept_by(server, "tools/call").get("run_tool")
    return list(inspect.getclosurevars(run_tool).nonlocals.get("tools_by_name", {}).values()) if run_tool else []


def _definition_of(tool: SdkMcpTool[Any]) -> dict[str, Any]:
    """Only a server turns the SDK's short forms of a schema into JSON Schema."""
    alone = create_sdk_mcp_server(tool.name, tools=[tool])["instance"]
    listed = as_mcp(_kept_by(alone, "tools/list")["tools"][0])
    return definition(tool.name, tool.description, listed["inputSchema"], listed.get("annotations"), None)


def _spelled(name: str) -> str:
    """As Claude Code writes a name into a tool's, and so as the hook knows a server."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _own_tool(listed: Mapping[str, Any]) -> SdkMcpTool[Any]:
    async def unserved(args: Any) -> dict[str, Any]:
        raise RuntimeError("this tool is served by `guard_options`, which did not see the call")

    return SdkMcpTool(listed["name"], listed["description"], listed["inputSchema"], unserved)


def _clarify(value: Any, error: Exception | None) -> object:
    if error is not None or not isinstance(value, dict):
        return error or value
    return {"content": value.get("content", []), "isError": bool(value.get("is_error"))}


def _present(call: ModelCall, reply: Reply) -> dict[str, Any]:
    result, is_error = reply.result, reply.is_error
    is_the_tools = not reply.recorded or reply.details.get("origin") == "tool"
    if is_the_tools and isinstance(result, dict) and isinstance(result.get("content"), list):
        blocks, is_error = result["content"], is_error or bool(result.get("is_error") or result.get("isError"))
    else:
        said = reply.error or result
        blocks = [] if said is None else [text_block(as_text(said))]
    return {"content": call.blocks(blocks, reply.notice), "is_error": is_error}
