"""The guard as a program sees it."""

from __future__ import annotations

import asyncio
import functools
import json
import os
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeVar, overload

from . import _native
from ._background import Background, hook_lock
from ._context import Scope, holding, running, scopes
from ._decode import parse, plain
from ._driver import Driver, Job, Planner, log, off_loop
from ._encode import Encoded, encode
from ._errors import CommandError, command_error, native_errors
from ._function import FunctionTool
from ._learning import Surveyor
from ._reply import Reply
from ._retries import warn_if_it_retries
from ._settlement import Settlement
from ._setup import Setup

F = TypeVar("F", bound=Callable[..., Any])
File = str | os.PathLike[str]

DEFAULT_SCOPE = "default"
_DROPS = Encoded(["meta", "unread-headers"])

_guards: weakref.WeakSet[Guard] = weakref.WeakSet()


def _before_fork() -> None:
    hook_lock.acquire()
    for guard in list(_guards):
        guard._ledger.disconnect()


def _in_child() -> None:
    hook_lock.release()
    for guard in list(_guards):
        guard._background.forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=hook_lock.release, after_in_child=_in_child)


def _paths(files: File | Iterable[File] | None) -> list[Path]:
    return [Path(files)] if isinstance(files, str | os.PathLike) else [Path(file) for file in files or ()]


class Guard:
    """A policy and a ledger. One guard serves any number of threads and tasks.

    `policy` is a file, or several with the most authoritative first. `ledger` is a file, a `postgres://` URL or
    ":memory:"; by default it is the one that the `onceguard` command uses. `guard` is a component to run instead of the
    built-in one. With `trust`, one or more public key files, it is refused unless one of those keys signed it.
    `repeat="auto"` holds the repeat of a delivered write for confirmation if doing it twice makes two of something.
    With `learn`, reads follow a successful write in the background, to learn how to find one whose answer is lost.
    """

    def __init__(
        self,
        policy: File | Iterable[File] | None = None,
        ledger: File | None = None,
        *,
        guard: File | None = None,
        trust: File | Iterable[File] | None = None,
        shadow: bool = False,
        repeat: Literal["auto"] | None = None,
        learn: bool = False,
        max_message_bytes: int | None = None,
        max_depth: int | None = None,
        max_policy_bytes: int | None = None,
        max_result_bytes: int | None = None,
    ) -> None:
        options = {
            "shadow": shadow or None,
            "repeat": repeat,
            "max-message-bytes": max_message_bytes,
            "max-depth": max_depth,
            "max-policy-bytes": max_policy_bytes,
            "max-result-bytes": max_result_bytes,
        }
        self._open(policy, ledger, options, guard, trust)
        self._is_shadow = shadow
        # In shadow the guard makes no request of its own.
        self._surveyor = Surveyor(self._native, learns=learn and not shadow)

    def _open(
        self,
        policy: File | Iterable[File] | None,
        ledger: File | None,
        options: Mapping[str, object],
        guard: File | None = None,
        trust: File | Iterable[File] | None = None,
    ) -> None:
        given = json.dumps({name: value for name, value in options.items() if value is not None})
        keys = _paths(trust)
        if trust is not None and not keys:
            raise ValueError("`trust` names no key, so it would check nothing; give a `.pub` file, or leave it out")
        place = os.environ.get("ONCEGUARD_LEDGER") or None if ledger is None else os.fspath(ledger)
        # As the command reads it, so that one setting names one ledger.
        place = os.path.expanduser(place) if place and place.startswith("~/") else place
        component = None if guard is None else Path(guard)
        with native_errors(keys if component is None else [component, *keys]):
            self._ledger = _native.Ledger.in_memory() if place == ":memory:" else _native.Ledger.open(place)
            self._native = _native.Guard(self._ledger, _paths(policy), component, keys, given)
        for warning in self._native.warnings:
            log.warning("%s", warning)
        self._setup = Setup.of(_paths(policy), place, component, keys, options)
        self._tools: dict[str, FunctionTool] = {}
        self._own_names = frozenset(definition["name"] for definition in self.definitions)
        self._closed = threading.Event()
        self._background = Background(self._native, self._closed)
        _guards.add(self)

    def close(self) -> None:
        """Closes the ledger. Later writes are refused, and a result that is still out is not recorded."""
        self._closed.set()
        self._background.close()
        self._ledger.close()

    def __enter__(self) -> Guard:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def definitions(self) -> list[dict[str, Any]]:
        """The guard's own tools, as MCP lists them. Offer them to the model, and pass their calls to `call`."""
        return [json.loads(tool) for tool in self._native.tools]

    @contextmanager
    def scope(self, name: str, /, **context: Any) -> Iterator[Scope]:
        """Puts the calls of this thread or task in a task or conversation. Outside any, the scope is "default".

        Keywords become the calls' `context`: `actor`, `tenant`, `deadline`, or anything that the policy reads.
        They are added to those of any scope around this one.
        """
        if not isinstance(name, str) or not name:
            raise ValueError(f"a scope's name is a string that is not empty, not `{name!r}`")
        encode(context)
        with self._entering(Scope(name, {**self._current().context, **context})) as scope:
            yield scope

    @overload
    def tool(self, function: F, /, *, name: str | None = None, ignore: Collection[str] = ()) -> F: ...
    @overload
    def tool(self, /, *, name: str | None = None, ignore: Collection[str] = ()) -> Callable[[F], F]: ...
    def tool(self, function: F | None = None, /, *, name: str | None = None, ignore: Collection[str] = ()) -> Any:
        """Guards a function, sync or async, and lets contracts name it as a read-back or an undo.

        The guard never sees the parameters in `ignore`, such as `self`, a client or a credential.
        """
        if function is None:
            return functools.partial(self.tool, name=name, ignore=ignore)
        tool = FunctionTool(function, name, ignore)
        if tool.name in self._own_names:
            raise ValueError(f"`{tool.name}` is the name of the guard's own tool; give another with `name=`")
        warn_if_it_retries(tool.name, function)
        self._tools[tool.name] = tool

        @functools.wraps(function)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            if self._is_covered(tool):
                with _uncovered():
                    return function(*args, **kwargs)
            return self._unwrap(self._driver_for(tool, tool.name_arguments(args, kwargs)).drive())

        @functools.wraps(function)
        async def guarded_async(*args: Any, **kwargs: Any) -> Any:
            if self._is_covered(tool):
                with _uncovered():
                    return await function(*args, **kwargs)
            return self._unwrap(await self._driver_for(tool, tool.name_arguments(args, kwargs)).adrive())

        return guarded_async if tool.is_async else guarded

    def call(self, tool: str, args: Mapping[str, Any], *, id: str | None = None) -> Reply:
        """Makes a model's call to a registered tool, or to the guard's own, for an agent loop of your own.

        `id` names one decision of the model: the same on a replay, and never reused.
        """
        return self._driver_by_name(tool, args, id).drive()

    async def acall(self, tool: str, args: Mapping[str, Any], *, id: str | None = None) -> Reply:
        """`call`, for asyncio."""
        return await self._driver_by_name(tool, args, id).adrive()

    def review(self, command: str, /, **members: Any) -> dict[str, Any]:
        """Runs a review command, such as "list", "resolve", "approve", "halt" or "undo", and gives its details."""
        driver = self._reviewer(command, members)
        return _details(command, driver.drive(), driver.failure)

    async def areview(self, command: str, /, **members: Any) -> dict[str, Any]:
        """`review`, for asyncio."""
        driver = self._reviewer(command, members)
        return _details(command, await driver.adrive(), driver.failure)

    def read_in_background(self) -> None:
        """From now until `close`, reads back writes that are in doubt, with no agent asking. It never sends a write.

        A write that this guard's calls leave in doubt is read with the tools and in the context of its call. Those of
        other processes are read with the registered functions, in this caller's context and on its loop, and only if
        they are of the current scope's `tenant`. So call it once the tools can run, and again for each tenant.
        """
        tenant = self._current().context.get("tenant")
        if not isinstance(tenant, str | None):
            raise TypeError(f"a tenant is a string, not `{tenant!r}`")
        self._background.start(self._current(), self._background_tools, self._plan)

    def hear(
        self,
        *,
        key: str | None = None,
        marker: str | None = None,
        outcome: Literal["applied", "not-applied"] = "applied",
        result: Any = None,
        record: str | None = None,
        **members: str | None,
    ) -> dict[str, Any] | None:
        """Settles the write that had this key or marker, on the service's own word. Verify that word first.

        A retry gets `result`. `record` is the service's id of what it made. The other keywords are `by` and `note`, and
        `server`, `tenant` and `scope` to narrow the search. Gives the write, or None if no write needs the news.
        """
        try:
            return self.review("hear", key=key, marker=marker, outcome=outcome, result=result, record=record, **members)
        except CommandError as refusal:
            if refusal.code != "not-found":
                raise
            return None

    async def ahear(
        self,
        *,
        key: str | None = None,
        marker: str | None = None,
        outcome: Literal["applied", "not-applied"] = "applied",
        result: Any = None,
        record: str | None = None,
        **members: str | None,
    ) -> dict[str, Any] | None:
        """`hear`, for asyncio."""
        return await off_loop(
            lambda: self.hear(key=key, marker=marker, outcome=outcome, result=result, record=record, **members)
        )

    def settlement(
        self, write: str, *, timeout: float | None = None, cancel: threading.Event | None = None
    ) -> dict[str, Any]:
        """Waits until a write is settled, or known to be applied in part, and gives it. Then make its call again.

        Raises `NotSettledError` after `timeout` seconds, and `concurrent.futures.CancelledError` once `cancel` is set.
        """
        waiting = Settlement(self._native, self._closed, write, timeout)
        while (settled := waiting.look()) is None:
            if cancel is None:
                time.sleep(waiting.pause)
            elif cancel.wait(waiting.pause):
                raise CancelledError(f"the wait for write {write} was cancelled")
        return settled

    async def asettlement(self, write: str, *, timeout: float | None = None) -> dict[str, Any]:
        """`settlement`, for asyncio. Cancel its task to stop waiting."""
        waiting = Settlement(self._native, self._closed, write, timeout)
        while (settled := await off_loop(waiting.look)) is None:
            await asyncio.sleep(waiting.pause)
        return settled

    def begin(self, task: File | Mapping[str, Any], scope: str | None = None) -> dict[str, Any]:
        """Starts a task in a scope, by default the current one. The task is a TOML file, or the same as a mapping."""
        scope = scope or self._current().name
        if isinstance(task, Mapping):
            return self.review("begin", scope=scope, spec=task)
        with native_errors():
            name, text = _native.Guard.read_document(Path(task))
        return self.review("begin", scope=scope, task={"name": name, "text": text})

    def certify(self, scope: str | None = None) -> dict[str, Any]:
        """The certificate of a scope, by default the current one. See its `verdict` and its `notice`."""
        return self.review("certify", scope=scope or self._current().name)

    def _entered(self) -> Scope | None:
        return scopes.get().get(self)

    def _current(self) -> Scope:
        return self._entered() or Scope(DEFAULT_SCOPE)

    @contextmanager
    def _entering(self, scope: Scope) -> Iterator[Scope]:
        with holding(scopes, {**scopes.get(), self: scope}):
            yield scope

    def _is_covered(self, tool: FunctionTool) -> bool:
        """Whether an adapter is guarding this very call."""
        request = running.get()
        return request is not None and request.covered == (self, tool.name)

    def _unwrap(self, reply: Reply) -> Any:
        if reply.notice is not None and (not reply.is_error or reply._own_error is not None):
            self._tell(reply.notice)
        return reply.unwrap()

    def _tell(self, notice: str) -> None:
        self._current().notices.append(notice)
        log.warning("%s", notice)

    def _driver(
        self,
        tool: str,
        args: str,
        id: str | None,
        context: Mapping[str, Any],
        plan: Planner,
        read_recorded: Callable[[Any], Any] = plain,
        reads: Callable[[], Iterable[str]] = tuple,
        server: str = "",
    ) -> Driver:
        """`reads` names the tools that `plan` can run beside the registered ones."""
        scope = self._current()

        def follow(write: str | None) -> None:
            if self._background.is_on and isinstance(scope.context.get("tenant"), str | None):
                registered = () if server else self._background_tools()
                self._background.follow(scope, server, [*registered, *reads()], plan, write)

        run = self._native.call(self._call(tool, args, id, context, server))
        return Driver(run, plan, read_recorded, self._native.review, follow)

    def _background_tools(self) -> list[str]:
        """An ignored parameter may be a client or a credential, and the ledger does not say which one a write had."""
        return [tool.name for tool in list(self._tools.values()) if not tool.ignored]

    def _definitions_of_tools(self) -> list[dict[str, Any]]:
        return [tool.definition for tool in list(self._tools.values())]

    def _call(
        self, tool: str, args: str, id: str | None, context: Mapping[str, Any], server: str
    ) -> tuple[str, str, str, str, str, str]:
        scope = self._current()
        return scope.name, id or "", server, tool, args, encode({**scope.context, "drops": _DROPS, **context})

    def _driver_for(self, tool: FunctionTool, named: Mapping[str, Any], id: str | None = None) -> Driver:
        def plan(request: _native.Request) -> Job:
            if request.passed:
                return tool.job_with(named)
            if request.for_agent and request.tool == tool.name:
                return tool.job(parse(request.args), named, named)
            return self._plan(request, {name: named[name] for name in tool.ignored & named.keys()})

        args = tool.encode_arguments(named)
        context = tool.context | self._surveyor.context(tool.definition, self._definitions_of_tools)
        return self._driver(tool.name, args, id, context, plan, tool.read_recorded)

    def _driver_by_name(self, name: str, args: Mapping[str, Any], id: str | None) -> Driver:
        if name in self._own_names:
            return self._driver(name, encode(args), id, {}, self._plan)
        tool = self._registered(name)
        named = {name: value for name, value in args.items() if name in tool.ignored}
        named |= tool.rebuild_arguments(parse(tool.encode_arguments(args)), {})
        return self._driver_for(tool, tool.name_arguments(*tool.spread(named)), id)

    def _reviewer(self, command: str, members: dict[str, Any]) -> Driver:
        if command == "undo":
            members = {"definitions": self._definitions_of_tools(), "drops": _DROPS, **members}
        return Driver(self._native.review(encode({**members, "command": command})), self._plan)

    def _registered(self, name: str) -> FunctionTool:
        if name not in self._tools:
            raise LookupError(f"there is no tool `{name}`; register it with `@guard.tool`")
        return self._tools[name]

    def _plan(self, request: _native.Request, unseen: Mapping[str, Any] | None = None) -> Job:
        """For a request whose arguments are not the caller's: a read-back, an undo, or a resend for a check."""
        if request.server:
            raise LookupError(f"the tool `{request.tool}` is on the server `{request.server}`, which is not here")
        return self._registered(request.tool).job(parse(request.args), {}, unseen or {})


def _uncovered() -> AbstractContextManager[None]:
    """An adapter does not guard the calls that its tool makes in turn."""
    request = running.get()
    return holding(running, request and replace(request, covered=None))


def _details(command: str, reply: Reply, failure: str | None) -> dict[str, Any]:
    if command == "undo":
        reply.unwrap()
    elif reply.code != "ok":
        raise command_error(reply.code, failure or reply.notice or reply.code)
    return reply.details
