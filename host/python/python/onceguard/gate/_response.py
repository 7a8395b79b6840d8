"""Runs an ASGI app on a request that has been read, and holds its response until the gate has recorded it."""

from __future__ import annotations

import asyncio
import base64
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from typing import Any

from .._driver import keep
from .._encode import encode
from .._outcome import Outcome

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

_PLAIN_TEXT = [["content-type", "text/plain; charset=utf-8"]]


def text_response(status: int, text: str) -> dict[str, Any]:
    return {"status": status, "headers": _PLAIN_TEXT, "text": text}


async def send_response(response: dict[str, Any], send: Send) -> None:
    """Takes a response in the guard's form."""
    headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in response["headers"]]
    body = base64.b64decode(response["base64"]) if "base64" in response else response["text"].encode()
    await send({"type": "http.response.start", "status": response["status"], "headers": headers})
    await send({"type": "http.response.body", "body": body})


def giving_first(body: bytes, then: Receive) -> Receive:
    unread = [{"type": "http.request", "body": body, "more_body": False}]

    async def receive() -> Message:
        return unread.pop() if unread else await then()

    return receive


class HeldResponse:
    """The app runs in a task of its own, and never learns that the caller has gone."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._start: Message | None = None
        self._body = bytearray()
        self._is_ready = asyncio.Event()
        self._is_complete = asyncio.Event()
        self._is_released = asyncio.Event()
        self._outlet: Send | None = None
        self.task: asyncio.Task[None] | None = None

    async def run(self, app: App, scope: Scope, body: bytes) -> HeldResponse:
        """Returns once the response is complete or too long to keep, or the app has ended without one."""
        extensions = scope.get("extensions") or {}
        # These would let the app answer with something other than bytes, such as the name of a file.
        plain = {name: value for name, value in extensions.items() if not name.startswith("http.response.")}
        scope = scope if plain == extensions else {**scope, "extensions": plain}

        async def run_app() -> None:
            await app(scope, giving_first(body, self._disconnect), self._take)

        self.task = keep(asyncio.create_task(run_app(), name="onceguard gate app"))
        self.task.add_done_callback(lambda _: self._is_ready.set())
        await self._is_ready.wait()
        return self

    def is_success(self) -> bool:
        """A 307 or a 308 only asks for the same request at another address."""
        return self._head is not None and self._head["status"] < 400 and self._head["status"] not in (307, 308)

    def outcome(self) -> Outcome:
        if (head := self._head) is None:
            return Outcome("returned", encode(text_response(500, "Internal Server Error")))
        if len(self._body) <= self._max_bytes:
            headers = [[name.decode("latin-1"), value.decode("latin-1")] for name, value in head["headers"]]
            try:
                body = {"text": self._body.decode()}
            except UnicodeDecodeError:
                body = {"base64": base64.b64encode(self._body).decode()}
            value = encode({"status": head["status"], "headers": headers, **body})
            if len(value.encode()) <= self._max_bytes:
                return Outcome("returned", value)
        return Outcome("returned", encode({"status": head["status"]}), lossy=True)

    async def hand_over(self, send: Send) -> None:
        """Sends what is held, and lets the rest follow. Of a broken response it sends nothing, which makes a 500."""
        if (head := self._head) is not None:
            self._outlet = send
            await self._pass_on(head)
            more = not self._is_complete.is_set()
            await self._pass_on({"type": "http.response.body", "body": bytes(self._body), "more_body": more})
        self._is_released.set()

    def discard(self) -> None:
        """Nobody takes the rest of the response."""
        self._outlet = None
        self._is_released.set()

    @property
    def _head(self) -> Message | None:
        """The response's start, unless the app broke off while the response was held."""
        return self._start if self._is_complete.is_set() or len(self._body) > self._max_bytes else None

    async def _disconnect(self) -> Message:
        await self._is_complete.wait()
        return {"type": "http.disconnect"}

    async def _take(self, message: Message) -> None:
        is_last = message["type"] == "http.response.body" and not message.get("more_body")
        if self._is_ready.is_set():
            await self._is_released.wait()
            await self._pass_on(message)
        elif message["type"] == "http.response.start":
            self._start = {**message, "headers": list(message.get("headers", ()))}
        else:
            self._body += message.get("body", b"")
            if is_last or len(self._body) > self._max_bytes:
                self._is_ready.set()
        if is_last:
            self._is_complete.set()

    async def _pass_on(self, message: Message) -> None:
        if self._outlet is not None:
            with suppress(OSError):  # How a server says that the caller has gone.
                await self._outlet(message)
