"""The guard around the tools of a Claude Agent SDK agent.

A tool of `create_sdk_mcp_server` runs in this process, so the guard can read back and resend. Claude Code runs any
other tool itself, and the guard only sees it go by, as `onceguard hook`.
"""

from __future__ import annotations

import asyncio
import inspect
import re
import secrets
from collections.abc import Iterable, Mapping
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
_OWN_SERVER = "onceguard"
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
        return "__".join(re.sub(r"[^A-Za-z0-9_-]", "_", part) for part in ("mcp", self.server, self.own.name))


class _Agent:
    def __init__(self, guard: Guard, options: ClaudeAgentOptions) -> None:
        self._guard = guard
        self._given = options
        self._hook = Hook(guard)
        self._tools: dict[str, _Tool] = {}
        self._announced: dict[str | None, Mapping[str, Any]] = {}
        """The `PreToolUse` event of each call that has yet to reach its tool, which is told nothing of its session."""

    def options(self, matcher: str) -> ClaudeAgentOptions:
        servers = self._given.mcp_servers
        if isinstance(servers, dict):
            if _OWN_SERVER in servers:
                raise ValueError(f"these options have a server `{_OWN_SERVER}`, so they may be guarded already")
            servers = {name: self._guarded(name, server) or server for name, server in servers.items()}
            if self._tools and (own := [_own_tool(each) for each in self._guard.definitions]):
                servers[_OWN_SERVER] = self._server(_OWN_SERVER, "1.0.0", own)
        in_process = "|".join(tool.full_name for tool in self._tools.values())
        on_failure: Any = "continue" if self._guard._is_shadow else "block"
        added: dict[Any, list[HookMatcher]] = {
            "PreToolUse": [HookMatcher(matcher, [self._watch], on_failure=on_failure)],
            "PostToolUse": [HookMatcher(matcher, [self._watch])],
            "PostToolUseFailure": [HookMatcher(matcher, [self._watch])],
            "Stop": [HookMatcher(None, [self._stop])],
        }
        if in_process:
            added["PreToolUse"].append(HookMatcher(in_process, [self._announce], on_failure=on_failure))
        hooks = self._given.hooks or {}
        joined = {event: [*hooks.get(event, ()), *added.get(event, ())] for event in {*hooks, *added}}
        return replace(self._given, mcp_servers=servers, hooks=joined)

    def _guarded(self, name: str, server: Any) -> McpSdkServerConfig | None:
        """None for a server that is left to the hook. Here a write is known by its tool's name, with no server's."""
        tools = _tools_of(server["instance"]) if server.get("type") == "sdk" else []
        if not tools or any(tool.name in self._tools or tool.name in self._guard._own_names for tool in tools):
            return None
        return self._server(name, server["instance"].version, tools)

    def _server(self, name: str, version: str, tools: Iterable[SdkMcpTool[Any]]) -> McpSdkServerConfig:
        def guarded(own: SdkMcpTool[Any]) -> SdkMcpTool[Any]:
            warn_if_it_retries(own.name, own.handler)
            listed = as_mcp(_kept_by(create_sdk_mcp_server(name, tools=[own])["instance"], "tools/list")["tools"][0])
            described = definition(own.name, own.description, listed["inputSchema"], listed.get("annotations"), None)
            tool = self._tools[own.name] = _Tool(name, own, described)
            return replace(own, handler=lambda args: self._call(tool, args))

        server = create_sdk_mcp_server(name, version, list(map(guarded, tools)))
        entry: Any = server["instance"].get_request_handler("tools/call")

        async def call_tool(context: Any, params: Any) -> Any:
            with holding(_tool_use_id, (params.meta or {}).get(_TOOL_USE_ID)):
                return await entry.handler(context, params)

        server["instance"].add_request_handler("tools/call", entry.params_type, call_tool)
        return server

    def _in_process(self, event: Mapping[str, Any]) -> _Tool | None:
        return next((tool for tool in self._tools.values() if tool.full_name == event["tool_name"]), None)

    async def _announce(self, event: Any, *_: object) -> Any:
        if (tool := self._in_process(event)) is None:
            return {}
        self._announced[event["tool_use_id"]] = event
        # Any other tool is left to the user's permission rules, which an "allow" would skip.
        return decision("allow", "This is the guard's own tool.") if tool.server == _OWN_SERVER else {}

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
                beside=lambda: [each.definition for each in self._runnable().values() if each.server == tool.server],
                server=tool.server,
            )
            reply = await call.arun(self._job)
            if (asked := question(reply)) and self._given.can_use_tool:
                context = ToolPermissionContext(tool_use_id=event["tool_use_id"], decision_reason=asked["question"])
                answer = await self._given.can_use_tool(tool.full_name, dict(args), context)
                # An answer that changes the arguments is about another write than the one that waits.
                is_approved = answer.behavior == "allow" and answer.updated_input in (None, args)
                await self._guard.areview("approve" if is_approved else "reject", id=asked["write"], by=_APPROVER)
                reply = await call.arun(self._job)
            return _present(call, reply)

    def _runnable(self) -> dict[str, _Tool]:
        """The guard's requests do not pass Claude Code, which would refuse a tool that is disallowed."""
        barred = self._given.disallowed_tools
        return {
            name: tool
            for name, tool in self._tools.items()
            if tool.server != _OWN_SERVER
            and not any(fnmatchcase(tool.full_name, rule) or tool.full_name.startswith(f"{rule}__") for rule in barred)
        }

    def _job(self, order: Order) -> Job | None:
        tool = (self._tools if order.is_own else self._runnable()).get(order.tool)
        return tool and Job(lambda: tool.own.handler(order.args), is_async=True, clarify=_clarify)

    async def _watch(self, event: Any, *_: object) -> Any:
        if self._in_process(event):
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
