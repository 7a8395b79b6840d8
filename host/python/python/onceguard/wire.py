"""Lets the guard see the HTTP requests that a guarded write makes, and stops a client's own retries of them.

Each client is met below its retries, and at a function that OpenTelemetry does not wrap, so that either can be
installed or removed first.
"""

from __future__ import annotations

import copy
import functools
import inspect
import socket
import ssl
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ._context import running
from ._exchange import Exchange
from ._retries import warn
from ._witness import Witness

__all__ = ["install"]

_STREAM = object()

_installing = threading.Lock()
_installed: set[str] = set()


def install() -> None:
    """Watches urllib, and urllib3, httpx and aiohttp where they are installed. Calling it again does no harm.

    A request that is made outside a guarded write is left as it is.
    """
    clients = {
        "urllib.request": _watch_urllib,
        "urllib3": _watch_urllib3,
        "httpcore": _watch_httpcore,
        "httpcore2": _watch_httpcore,
        "aiohttp": _watch_aiohttp,
    }
    with _installing:
        for name, watch in clients.items():
            if name not in _installed and find_spec(name):
                watch(import_module(name))
                _installed.add(name)


def _wrap(owner: type, name: str, watched: Callable[..., Any]) -> None:
    """While a guarded write runs, `watched` is called in the method's place, with the witness and the method."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        request = running.get()
        if request is None or not request.witness.is_watching:
            return original(*args, **kwargs)
        return watched(request.witness, original, *args, **kwargs)

    @functools.wraps(original)
    async def async_method(*args: Any, **kwargs: Any) -> Any:
        return await method(*args, **kwargs)

    setattr(owner, name, async_method if inspect.iscoroutinefunction(original) else method)


def _warn_of_age(client: str, oldest: str) -> None:
    warn(f"this version of {client} cannot be watched, and may retry", f"Upgrade it to {oldest} or later.")


def _watch_urllib(module: Any) -> None:
    def never_connected(error: BaseException) -> bool:
        # urllib gives one error for a timeout while it connects and while it sends, so that counts as a silence.
        reasons = (ConnectionRefusedError, socket.gaierror, ssl.SSLCertVerificationError)
        return isinstance(getattr(error, "reason", None), reasons)

    def do_open(witness: Witness, send: Any, handler: Any, http_class: Any, req: Any, **options: Any) -> Any:
        exchange = witness.begin(req.get_method(), req.full_url, req.header_items(), req.data)
        if exchange is None:
            return send(handler, http_class, req, **options)
        # The program may use its request again, for another write.
        req = copy.copy(req)
        req.unredirected_hdrs = {**req.unredirected_hdrs, **exchange.added_header}
        with exchange.sending(never_connected):
            response = send(handler, http_class, req, **options)
        exchange.answered(response.status)
        for name in ("read", "read1", "readinto"):
            setattr(response, name, exchange.reading()(getattr(response, name)))
        return response

    _wrap(module.AbstractHTTPHandler, "do_open", do_open)


def _watch_urllib3(module: Any) -> None:
    if module.__version__.startswith("1."):
        return _warn_of_age("urllib3", "2.0")

    def never_connected(error: BaseException) -> bool:
        return isinstance(error, module.exceptions.ConnectTimeoutError | ssl.SSLCertVerificationError)

    def make_request(witness: Witness, send: Any, pool: Any, conn: Any, method: str, url: str, **options: Any) -> Any:
        headers = options.get("headers") or {}
        exchange = witness.begin(method, f"{pool.host}:{pool.port}{url}", headers.items(), options.get("body"))
        if exchange is None:
            return send(pool, conn, method, url, **options)
        if exchange.added_header:
            options["headers"] = module.HTTPHeaderDict(headers, **exchange.added_header)
        with exchange.sending(never_connected):
            response = send(pool, conn, method, url, **options)
        exchange.answered(response.status)
        error_catcher = response._error_catcher

        @contextmanager
        def watched_error_catcher() -> Iterator[None]:
            with exchange.reading(), error_catcher():
                yield

        # Every way to read the body passes through it.
        response._error_catcher = watched_error_catcher
        return response

    return _wrap(module.HTTPConnectionPool, "_make_request", make_request)


class _Body:
    """The body of a response of httpcore's, which httpx sends its requests through."""

    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._stream, self._exchange = stream, exchange

    def __iter__(self) -> Iterator[bytes]:
        with self._exchange.reading():
            yield from self._stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self._exchange.reading():
            async for chunk in self._stream:
                yield chunk

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _watch_httpcore(module: Any) -> None:
    def never_connected(error: BaseException) -> bool:
        return isinstance(error, module.ConnectError | module.ConnectTimeout | module.PoolTimeout)

    def begin(witness: Witness, request: Any) -> tuple[Exchange | None, Any]:
        # httpx and httpcore each have a class of this name for a body that is in memory.
        body = b"".join(request.stream) if type(request.stream).__name__ == "ByteStream" else _STREAM
        exchange = witness.begin(request.method.decode(), bytes(request.url).decode("latin-1"), request.headers, body)
        if exchange is not None:
            request = copy.copy(request)
            added = [(name.encode(), key.encode()) for name, key in exchange.added_header.items()]
            request.headers = [*request.headers, *added]
        return exchange, request

    def answered(exchange: Exchange, response: Any) -> Any:
        exchange.answered(response.status)
        response.stream = _Body(response.stream, exchange)
        return response

    def handle(witness: Witness, send: Any, pool: Any, request: Any) -> Any:
        exchange, request = begin(witness, request)
        if exchange is None:
            return send(pool, request)
        with exchange.sending(never_connected):
            return answered(exchange, send(pool, request))

    async def handle_async(witness: Witness, send: Any, pool: Any, request: Any) -> Any:
        exchange, request = begin(witness, request)
        if exchange is None:
            return await send(pool, request)
        with exchange.sending(never_connected):
            return answered(exchange, await send(pool, request))

    _wrap(module.ConnectionPool, "handle_request", handle)
    _wrap(module.AsyncConnectionPool, "handle_async_request", handle_async)


def _watch_aiohttp(module: Any) -> None:
    if not hasattr(module, "ClientMiddlewareType"):
        return _warn_of_age("aiohttp", "3.12")

    def never_connected(error: BaseException) -> bool:
        return isinstance(error, module.ClientConnectorError | module.ConnectionTimeoutError)

    async def middleware(witness: Witness, request: Any, send: Any) -> Any:
        body = await request.body.as_bytes() if isinstance(request.body, module.BytesPayload) else request.body
        exchange = witness.begin(request.method, str(request.url), request.headers.items(), body)
        if exchange is None:
            return await send(request)
        request.headers.update(exchange.added_header)
        with exchange.sending(never_connected):
            response = await send(request)
        exchange.answered(response.status)
        witness.streams[response.content] = exchange
        return response

    async def read(witness: Witness, original: Any, stream: Any, *args: Any, **options: Any) -> Any:
        exchange = witness.streams.get(stream)
        with exchange.reading() if exchange else nullcontext():
            return await original(stream, *args, **options)

    async def request(witness: Witness, send: Any, session: Any, *args: Any, **options: Any) -> Any:
        given = options.get("middlewares")
        others = session._middlewares if given is None else given
        # The last is the innermost, so it is below a middleware that retries or signs.
        options["middlewares"] = (*(others or ()), functools.partial(middleware, witness))
        return await send(session, *args, **options)

    # Every way to read the body passes through one of these.
    for name in ("read", "readany", "readchunk", "readuntil"):
        _wrap(module.StreamReader, name, read)
    return _wrap(module.ClientSession, "_request", request)
