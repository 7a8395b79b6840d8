"""Reads writes back with no agent asking. The guard says which and when; this gives it tools, threads and time."""

from __future__ import annotations

import asyncio
import contextvars
import logging
import threading
import time
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, cast

from . import _native
from ._context import Scope
from ._decode import parse
from ._driver import Driver, Job, Planner, log
from ._encode import encode
from ._errors import CommandError, command_error

# A read that hangs holds one thread until its timeout, and the other tenants' reads go on.
_THREADS = 4
# Each holds on to the context of a call.
_MAX_FOLLOWED = 1000
# The guard wants no read sooner than this after a call.
_FIRST_PAUSE = 2.0
_LONGEST_RETRY = 30.0
# A read that has been due for so long, and that no sweep was given, needs a tool that is not here.
_OVERDUE_MS = 10 * 60 * 1000

hook_lock = threading.RLock()
"""Held while the background is inside the guard. A fork waits for it, since no transaction may cross one."""


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


@dataclass(eq=False)
class _Reader:
    """One tenant's tools, with the context variables and the loop that their credentials and clients may be in."""

    tenant: str
    tools: Callable[[], Collection[str]]
    plan: Planner
    scope: str | None = None
    """With a scope, it follows a call, and ends when nothing of that call's is left to read."""
    write: str | None = None
    """A cancelled call was never told its write."""
    server: str = ""
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    loop: asyncio.AbstractEventLoop | None = field(default_factory=_running_loop)
    due: float = 0.0
    after: str | None = None
    retry: float = _FIRST_PAUSE

    def job(self, request: _native.Request) -> Job:
        if request.for_agent or parse(request.envelope).get("purpose") != "read-back":
            raise PermissionError("only reads run in the background")
        job, loop = self.plan(request), self.loop
        if not job.is_async or loop is None or loop.is_closed():
            return job

        async def read() -> Any:
            return await job.run()

        return replace(job, run=lambda: asyncio.run_coroutine_threadsafe(read(), loop).result(), is_async=False)


class Background:
    """It does nothing until `start`, and has no thread before then."""

    def __init__(self, guard: _native.Guard, closed: threading.Event) -> None:
        self._guard = guard
        self._closed = closed
        self.is_on = False
        self.forget()

    def forget(self) -> None:
        """In the child of a fork, which has none of the threads, and must not use its parent's connections."""
        self._changed = threading.Condition()
        self._standing: dict[Hashable, _Reader] = {}
        self._following: dict[Hashable, _Reader] = {}
        self._busy: set[_Reader] = set()
        self._runs: set[_native.Run] = set()
        self._threads = 0
        self._is_failing = False

    def start(self, scope: Scope, tools: Callable[[], Collection[str]], plan: Planner) -> None:
        self.is_on = not self._closed.is_set()
        tenant = scope.context.get("tenant") or ""
        self._add(self._standing, tenant, _Reader(tenant, tools, plan))

    def follow(self, scope: Scope, server: str, tools: Collection[str], plan: Planner, write: str | None) -> None:
        """Goes on reading with the tools and the context of a call that has ended."""
        tenant, names = scope.context.get("tenant") or "", frozenset(tools)
        reader = _Reader(tenant, lambda: names, plan, scope.name, write, server, due=time.monotonic() + _FIRST_PAUSE)
        self._add(self._following, (tenant, scope.name, server, write or names), reader)

    def _add(self, readers: dict[Hashable, _Reader], key: Hashable, reader: _Reader) -> None:
        with self._changed:
            if self._closed.is_set():
                return
            # An agent that keeps retrying must not keep putting the read off.
            reader.due = min(reader.due, readers.pop(key, reader).due)
            readers[key] = reader
            if len(self._following) > _MAX_FOLLOWED:
                del self._following[next(iter(self._following))]
            if self._threads < min(_THREADS, len(self._standing) + len(self._following)):
                try:
                    threading.Thread(target=self._work, name="onceguard background", daemon=True).start()
                    self._threads += 1
                except RuntimeError as error:  # Python is exiting, which must not cost a call its reply.
                    log.info("nothing more is read back in the background: %s", error)
            self._changed.notify_all()

    def close(self) -> None:
        """Finishes the ticket of each read that is out, and waits for none of them."""
        self._stop()
        with hook_lock:
            for run in list(self._runs):
                run.cancel()

    def _stop(self) -> None:
        with self._changed:
            self.is_on = False
            self._standing.clear()
            self._following.clear()
            self._changed.notify_all()

    def _work(self) -> None:
        while taken := self._take():
            readers, key, reader = taken
            pause = reader.context.copy().run(self._turn, reader)
            with self._changed:
                self._busy.discard(reader)
                if pause is not None:
                    reader.due = time.monotonic() + pause
                elif readers.get(key) is reader:
                    del readers[key]
                self._changed.notify()

    def _take(self) -> tuple[dict[Hashable, _Reader], Hashable, _Reader] | None:
        with self._changed:
            while self.is_on:
                every = ((each, *item) for each in (self._standing, self._following) for item in each.items())
                first = min((it for it in every if it[2] not in self._busy), key=lambda it: it[2].due, default=None)
                if first and first[2].due <= time.monotonic():
                    self._busy.add(first[2])
                    return first
                self._changed.wait(first[2].due - time.monotonic() if first else None)
            self._threads -= 1
            return None

    def _turn(self, reader: _Reader) -> float | None:
        """Gives the seconds until the reader's next turn, or None if it has no more."""
        if reader.loop and not reader.loop.is_running() and not reader.loop.is_closed():
            return _FIRST_PAUSE  # Its clients are in use, but cannot run now.
        try:
            at = self._sweep(reader)
            reader.retry, self._is_failing = _FIRST_PAUSE, False
            return None if at is None else max(0, at - self._now()) / 1000
        except CommandError as refusal:
            if refusal.code == "invalid":
                if self.is_on:
                    self._stop()
                    log.warning("nothing is read back in the background: %s", refusal)
                return None
            failure: Exception = refusal
        except Exception as error:  # The thread serves other readers too.
            failure = error
        if self.is_on and not self._is_failing:
            log.warning("reading back in the background failed, and will be tried again: %s", failure)
        pause, reader.retry, self._is_failing = reader.retry, min(2 * reader.retry, _LONGEST_RETRY), True
        return pause

    def _sweep(self, reader: _Reader) -> int | None:
        asked = {"tenant": reader.tenant, "scope": reader.scope, "tools": sorted(reader.tools()), "after": reader.after}
        swept = self._command(reader, "sweep", server=reader.server, **asked)
        reader.after, next_at = swept["after"], int(swept["next_at"])
        if reader.scope is None or swept["write"] is not None:
            return next_at
        overdue = 0 if reader.after else self._now() - _OVERDUE_MS
        due = [at for write in self._followed(reader) if (at := write["sweep_at"]) is not None and at > overdue]
        return max(next_at, min(due)) if due else next_at if reader.after and not reader.write else None

    def _followed(self, reader: _Reader) -> list[dict[str, Any]]:
        if reader.write is not None:
            try:
                return [self._command(reader, "peek", id=reader.write)]
            except CommandError:  # It has been pruned.
                return []
        writes: list[dict[str, Any]] = []
        page: dict[str, Any] = {}
        while page.get("next", True):
            page = self._command(reader, "list", scope=reader.scope, open=True, after=page.get("next"))
            writes += [
                write
                for write in page["writes"]
                if (write["tenant"], write["server"]) == (reader.tenant, reader.server)
            ]
        return writes

    def _now(self) -> int:
        with hook_lock:
            return self._guard.now()

    def _command(self, reader: _Reader, command: str, **members: Any) -> dict[str, Any]:
        run = self._guard.review(encode({**members, "command": command}))
        self._runs.add(run)
        try:
            driver = QuietDriver(cast(_native.Run, _Locked(run, self._closed)), reader.job)
            reply = driver.drive()
        finally:
            self._runs.discard(run)
        if reply.code == "late":
            return {"write": None, "next_at": self._now() + _FIRST_PAUSE * 1000, "after": None}
        if reply.code != "ok":
            raise command_error(reply.code, driver.failure or reply.notice or reply.code)
        return reply.details


class QuietDriver(Driver):
    """For work that is tried again and again, whose owner reports a failure once."""

    _failure_level = logging.DEBUG


class _Locked:
    """Stands for a run, or for one of its requests. Each of their methods may run a hook."""

    def __init__(self, inner: _native.Run | _native.Request, closed: threading.Event) -> None:
        self._inner = inner
        self._closed = closed

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._inner, name)

        def locked(*args: Any) -> Any:
            with hook_lock:
                if name == "advance" and self._closed.is_set():
                    raise command_error("ledger-error", "the ledger is closed")
                result = member(*args)
            return _Locked(result, self._closed) if isinstance(result, _native.Request) else result

        return locked if callable(member) else member
