"""The gate for an ASGI app, such as one of Starlette, FastAPI or Django."""

from __future__ import annotations

import asyncio
import hashlib
import json
import re
from typing import TYPE_CHECKING, Any

from .. import _native
from .._driver import Job
from .._exchange import without_boundary
from . import _callers
from ._gate import Gate, GateOptions, passing
from ._response import App, HeldResponse, Receive, Scope, Send, giving_first, send_response, text_response

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["GateMiddleware"]

_KEY_HEADER = "idempotency-key"
_FIRST_SENT_HEADER = "repeatability-first-sent"
_MIB = 1 << 20


class _TooLong(Exception):
    pass


class _CallerLeft(Exception):
    pass


class GateMiddleware:
    """Lets each write of an app take an `Idempotency-Key`: `app.add_middleware(GateMiddleware, ledger="gate.db")`.

    `max_body_bytes` limits the body of a request with a key. A name in `recorded` is a route: "POST /orders/{id}/pay".
    """

    def __init__(self, app: App, *, max_body_bytes: int = 16 * _MIB, **options: Unpack[GateOptions]) -> None:
        self._app = app
        self._gate = Gate("http", options)
        self._recorded = [_route_pattern(route) for route in self._gate.recorded]
        self._max_body_bytes = max_body_bytes
        self._max_kept_bytes = min(
            options.get("max_result_bytes") or _MIB, options.get("max_message_bytes") or 16 * _MIB
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
        elif _callers.header(scope["headers"], _KEY_HEADER) is None:
            await self._serve(scope, None, receive, send)
        else:
            try:
                body = await self._read_body(scope, receive)
            except _TooLong:
                await send_response(self._too_long(), send)
            except _CallerLeft:
                pass
            else:
                await self._serve(scope, body, giving_first(body, receive), send)

    async def _read_body(self, scope: Scope, receive: Receive) -> bytes:
        length = _callers.header(scope["headers"], "content-length") or ""
        if length.isdecimal() and float(length) > self._max_body_bytes:
            raise _TooLong
        body = bytearray()
        while (message := await receive())["type"] == "http.request":
            body += message.get("body", b"")
            if len(body) > self._max_body_bytes:
                raise _TooLong
            if not message.get("more_body"):
                return bytes(body)
        raise _CallerLeft

    def _too_long(self) -> dict[str, Any]:
        detail = f"The body of a request with a key may have {self._max_body_bytes} bytes at most, so it was not sent."
        problem = {"title": "onceguard gate: refused", "status": 413, "detail": detail, "state": "refused"}
        headers = [["content-type", "application/problem+json"], ["onceguard-state", "refused"]]
        return {"status": 413, "headers": headers, "text": json.dumps(problem)}

    async def _serve(self, scope: Scope, body: bytes | None, receive: Receive, send: Send) -> None:
        """`body` is that of a request with a key. Any other is left unread."""
        method, headers = scope["method"], scope["headers"]
        route = f"{method} {_in_app(scope, scope['path'])}"
        # With its escapes, as the `onceguard` command has it.
        args = {"path": _in_app(scope, (scope.get("raw_path") or b"").decode("latin-1") or scope["path"])}
        is_recorded = any(pattern.fullmatch(route) for pattern in self._recorded)
        context: dict[str, object] = {"recorded": is_recorded}
        if body is not None:
            content = without_boundary(body, _callers.header(headers, "content-type") or "")
            args["digest"] = hashlib.sha256(scope.get("query_string", b"") + b"\n" + content).hexdigest()
            given = {name: _callers.header(headers, name) for name in (_KEY_HEADER, _FIRST_SENT_HEADER)}
            context["headers"] = {name: value for name, value in given.items() if value is not None}
            named = await _callers.named(self._gate.caller, scope)
            context |= named or _callers.of_headers(headers) or _callers.of_cookies(headers)
        response = HeldResponse(self._max_kept_bytes)

        def plan(request: _native.Request) -> Job:
            return self._gate.write(
                request,
                route,
                is_recorded,
                lambda: response.run(self._app, scope, body or b""),
                lambda _: response.outcome(),
                HeldResponse.is_success,
            )

        try:
            reply = await asyncio.shield(self._gate.start(method, args, context, plan))
            if reply.code == "pass":
                with passing():
                    await self._app(scope, receive, send)
            elif reply.result is response:
                await response.hand_over(send)
            else:
                response.discard()
                await send_response(reply.result or text_response(503, reply.notice or ""), send)
            # The server waits for the app's background tasks, and hears its exception, as it would with no gate.
            if response.task is not None:
                await asyncio.shield(response.task)
        finally:
            response.discard()


def _in_app(scope: Scope, path: str) -> str:
    root = scope.get("root_path", "")
    return path.removeprefix(root) if path.startswith(f"{root}/") else path


def _route_pattern(route: str) -> re.Pattern[str]:
    if not re.fullmatch(r"[A-Z]+ /\S*", route):
        raise ValueError(f"a route in `recorded` is a method and a path, such as `POST /orders/{{id}}`, not `{route}`")
    return re.compile("[^/]+".join(map(re.escape, re.split(r"\{[^/{}]*\}", route))))
