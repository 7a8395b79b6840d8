"""The gate for a server of the official MCP SDK."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import anyio
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp.shared.jsonrpc_dispatcher import handler_exception_to_error_data
from mcp_types import INTERNAL_ERROR, URL_ELICITATION_REQUIRED, ErrorData
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel

from .. import _native, _outcome
from .._decode import parse, plain
from .._driver import Job, log
from .._encode import Encoded, encode
from .._outcome import Ending, Outcome
from .._reply import Reply
from . import _callers
from ._gate import Gate, GateOptions, RecordedError, passing

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["GateMiddleware"]

_Context = ServerRequestContext[Any, Any]
_Json = dict[str, Any]

_MAX_PAGES = 1000


class GateMiddleware:
    """Lets each write of a server take a key: `MCPServer("shop", middleware=[GateMiddleware(ledger="gate.db")])`.

    It sees requests and results as they are on the wire, so it stores just what the first caller was told.
    """

    def __init__(self, **options: Unpack[GateOptions]) -> None:
        self._gate = Gate("mcp", options)
        self._own_tools = {tool["name"]: tool for tool in self._gate.definitions}
        # By protocol version too, since a server words its output schemas to suit that.
        self._definitions: dict[tuple[str, str], Encoded] = {}

    async def __call__(self, ctx: _Context, call_next: CallNext) -> HandlerResult:
        params = ctx.params or {}
        name, args = params.get("name"), params.get("arguments")
        if ctx.request_id is not None and ctx.method == "tools/list":
            return await self._publish(await self._list(ctx, call_next))
        # The SDK refuses a malformed call in its own words.
        is_well_formed = isinstance(args, Mapping | None) and isinstance(params.get("_meta"), Mapping | None)
        if ctx.request_id is not None and ctx.method == "tools/call" and isinstance(name, str) and is_well_formed:
            return await self._call(ctx, call_next, name, args or {})
        return await call_next(ctx)

    async def _list(self, ctx: _Context, call_next: CallNext) -> _Json:
        page = _as_json(await call_next(ctx))
        self._definitions |= {(ctx.protocol_version, tool["name"]): Encoded(tool) for tool in page["tools"]}
        return page

    async def _publish(self, page: _Json) -> _Json:
        tools = [tool for tool in page["tools"] if tool["name"] not in self._own_tools]
        added = (await self._gate.areview("publish", server=self._gate.server, definitions=tools))["tools"]
        tools = [_with(tool, added[tool["name"]]) if tool["name"] in added else tool for tool in tools]
        return {**page, "tools": tools if page.get("nextCursor") else [*tools, *self._own_tools.values()]}

    async def _definition(self, ctx: _Context, call_next: CallNext, name: str) -> Encoded | None:
        """The caller may have listed the tools at another worker, or before a restart."""
        wanted, params = (ctx.protocol_version, name), _only_meta(ctx)
        for _ in range(_MAX_PAGES):
            if wanted in self._definitions or name in self._own_tools:
                break
            try:
                page = await self._list(replace(ctx, method="tools/list", params=params), call_next)
            except Exception as error:
                log.warning("the gate cannot list the server's tools to find %r: %r", name, error)
                break
            if not page.get("nextCursor"):
                break
            params = {**params, "cursor": page["nextCursor"]}
        return self._definitions.get(wanted)

    async def _call(self, ctx: _Context, call_next: CallNext, name: str, args: Mapping[str, Any]) -> HandlerResult:
        params, is_recorded = ctx.params or {}, name in self._gate.recorded
        context: _Json = {"meta": params.get("_meta") or {}, "recorded": is_recorded}
        context |= await _callers.named(self._gate.caller, ctx) or _caller_of(ctx)
        if definition := await self._definition(ctx, call_next, name):
            context["definition"] = definition

        async def send(params: _Json) -> _Json:
            return _as_json(await call_next(replace(ctx, params=params)))

        def plan(request: _native.Request) -> Job:
            sent = plain(parse(request.args))
            if not request.for_agent:
                read = {**_only_meta(ctx), "name": request.tool, "arguments": sent}
                return Job(lambda: send(read), is_async=True, describe=_describe)
            own = {**params, "arguments": {member: args.get(member, value) for member, value in sent.items()}}
            return self._gate.write(request, name, is_recorded, lambda: send(own), _describe, _is_success)

        reply = await _hear_out(self._gate.start(name, args, context, plan))
        if reply.code == "pass":
            with passing():
                return await call_next(ctx)
        return _answer(reply, ctx.protocol_version)


async def _hear_out(call: asyncio.Task[Reply]) -> Reply:
    """A cancelled request stays until its write ends, or the server would close what the tool is using, or exit."""
    try:
        return await asyncio.shield(call)
    except asyncio.CancelledError:
        with anyio.CancelScope(shield=True):
            await asyncio.wait([call])
        raise


def _caller_of(ctx: _Context) -> dict[str, str]:
    scope = getattr(ctx.request, "scope", {})
    if not isinstance(user := scope.get("user"), AuthenticatedUser):
        return _callers.of_headers(scope.get("headers", ()))
    token, claims = user.access_token, user.access_token.claims or {}
    return _callers.of_verified(token.token, token.client_id, {**claims, "sub": token.subject or claims.get("sub")})


def _only_meta(ctx: _Context) -> _Json:
    """The start of the params of a request of the gate's own, which reports no progress to the caller."""
    meta = (ctx.params or {}).get("_meta") or {}
    return {"_meta": {name: value for name, value in meta.items() if name != "progressToken"}}


def _as_json(result: HandlerResult) -> _Json:
    """Other middleware may answer with a model."""
    if isinstance(result, ErrorData):
        raise MCPError.from_error_data(result)
    if isinstance(result, BaseModel):
        return result.model_dump(by_alias=True, mode="json", exclude_none=True)
    return result or {}


def _with(tool: _Json, added: _Json) -> _Json:
    schema = tool["inputSchema"]
    schema = {**schema, "properties": {**schema.get("properties", {}), **added["properties"]}}
    return {**tool, "inputSchema": schema, "_meta": {**(tool.get("_meta") or {}), **added["meta"]}}


def _asks_for_input(result: _Json) -> bool:
    return result.get("resultType") == "input_required"


def _is_success(result: _Json) -> bool:
    return not result.get("isError") and not _asks_for_input(result)


def _describe(ending: Ending) -> Outcome:
    if ending.error is None:
        return _outcome.suspended() if _asks_for_input(ending.value) else _outcome.returned(ending.value)
    # The SDK tells a caller nothing of any other exception, so neither may a repeat.
    hidden = ErrorData(code=INTERNAL_ERROR, message="Internal server error")
    error = handler_exception_to_error_data(ending.error) or hidden
    if error.code == URL_ELICITATION_REQUIRED:
        return _outcome.suspended()
    return Outcome("raised", encode({"type": "jsonrpc", **error.model_dump(mode="json", exclude_none=True)}))


def _answer(reply: Reply, version: str) -> _Json:
    if isinstance(reply.error, RecordedError):
        facts = reply.error.facts
        raise MCPError(facts.get("code", INTERNAL_ERROR), facts.get("message", ""), facts.get("data"))
    if reply.error is not None:
        raise reply.error
    result: _Json | None = reply.result
    if result is None:
        result = {"content": [{"type": "text", "text": reply.notice}], "isError": True}
    return {"resultType": "complete", **result} if version in MODERN_PROTOCOL_VERSIONS else result
