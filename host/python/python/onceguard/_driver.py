"""Runs the requests of one call. The loop itself is the Rust host's; this gives it threads, tasks and time."""

from __future__ import annotations

import asyncio
import contextvars
import json
import logging
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from . import _native, _outcome
from ._context import Running, running
from ._decode import parse, plain
from ._errors import ToolError
from ._outcome import Ending, Outcome
from ._reply import Reply
from ._witness import Witness

T = TypeVar("T")

log = logging.getLogger("onceguard")


@dataclass(slots=True)
class Job:
    """One request, ready to run."""

    run: Callable[[], Any]
    is_async: bool
    describe: Callable[[Ending], Outcome] = _outcome.describe
    unstoppable: bool = False
    """It awaits a thread. Cancelling would only lose the result, so it is heard out."""
    covered: tuple[object, str] | None = None


Planner = Callable[[_native.Request], Job]
"""Raises if the request cannot be run here."""

# Hooks may wait for the disk. They have threads of their own, since tools may fill the loop's default executor.
_hooks = ThreadPoolExecutor(thread_name_prefix="onceguard")
# A loop holds its tasks weakly, and these outlive their calls.
_tasks: set[asyncio.Task[Any]] = set()


def _after_fork() -> None:
    global _hooks
    _hooks = ThreadPoolExecutor(thread_name_prefix="onceguard")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


async def off_loop(hook: Callable[[], T]) -> T:
    try:
        running_hook = asyncio.get_running_loop().run_in_executor(_hooks, hook)
    except RuntimeError:
        # Executors refuse work once the main thread has ended, though a loop in another thread goes on.
        return hook()
    return await running_hook


def _run_soon(hook: Callable[[], None]) -> None:
    """For a caller that cannot await: on a thread of the hooks if this one runs a loop, and otherwise at once."""
    try:
        asyncio.get_running_loop()
        _hooks.submit(hook)
    except RuntimeError:
        hook()


def _start_daemon(work: Callable[[], object], name: str) -> None:
    """A daemon, so that a tool that hangs cannot keep the process alive. Its write stays unknown."""
    threading.Thread(target=contextvars.copy_context().run, args=[work], name=name, daemon=True).start()


def keep(task: asyncio.Task[T]) -> asyncio.Task[T]:
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


class Driver:
    _failure_level = logging.ERROR

    def __init__(
        self,
        run: _native.Run,
        plan: Planner,
        read_recorded: Callable[[Any], Any] = plain,
        review: Callable[[str], _native.Run] | None = None,
        follow: Callable[[str | None], None] | None = None,
    ) -> None:
        """`review` starts a command, if a delivered write asks for one to learn from it.

        `follow` is given a write that is to be read back later, or None if the call ended without learning its write.
        """
        self._follow = follow
        self._is_read = False
        self._run = run
        self._review = review
        self._plan = plan
        self._read_recorded = read_recorded
        self._own: dict[int, Ending] = {}
        self._latest_own = 0
        self.failure: str | None = None
        """Why the guard or its ledger broke, if it did."""
        self._ended = False
        self._stoppable: list[asyncio.Task[None]] = []

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_class: type[BaseException] | None, *_: object) -> None:
        if error_class is not None:
            self._cancel()
        self._ended = True

    def drive(self) -> Reply:
        woken: SimpleQueue[None] = SimpleQueue()
        with self:
            while True:
                answer, seconds = self._run.advance()
                if answer:
                    reply = self._reply(answer)
                    self._run.deliver()
                    if learning := self._learning(answer):
                        _start_daemon(learning.drive, "onceguard learning")
                    return reply
                if (request := self._run.take_request()) is None:
                    with suppress(Empty):
                        woken.get(timeout=seconds)
                elif (job := self._prepare(request)) is None:
                    continue
                elif seconds is None and not job.is_async:
                    self._attempt(request, job, in_caller=True)
                else:
                    self._start_thread(request, job, lambda: woken.put(None))

    async def adrive(self) -> Reply:
        loop = asyncio.get_running_loop()
        woken = asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # The loop closed while the tool went on.
                loop.call_soon_threadsafe(woken.set)

        with self:
            while True:
                woken.clear()
                answer, seconds = await off_loop(self._run.advance)
                if answer:
                    reply = self._reply(answer)
                    if answer.is_delivered_early:
                        self._run.deliver()
                    elif answer.code != "pass":
                        await off_loop(self._run.deliver)
                    if learning := self._learning(answer):
                        # On this loop, to which the tools' clients may be bound.
                        keep(asyncio.create_task(learning.adrive(), name="onceguard learning"))
                    return reply
                if (request := self._run.take_request()) is None:
                    with suppress(asyncio.TimeoutError):
                        await asyncio.wait_for(woken.wait(), seconds)
                elif (job := self._prepare(request)) is None:
                    continue
                elif not job.is_async:
                    self._start_thread(request, job, wake)
                elif seconds is None and (request.passed or not job.unstoppable):
                    await self._attempt_async(request, job, in_caller=True)
                else:
                    self._start_task(request, job, wake)

    def _learning(self, answer: _native.Answer) -> Driver | None:
        command = answer.learn_command
        return _Learning(self._review(command), self._plan) if command and self._review else None

    def _cancel(self) -> None:
        """Blocks for one hook, since a retry that overtook it would find the first caller still waiting."""
        if not self._ended:
            self._ended = True
            self._run.cancel()
            for task in self._stoppable:
                task.cancel()
            if self._follow and not self._is_read:
                self._follow(None)

    def _prepare(self, request: _native.Request) -> Job | None:
        self._is_read = request.passed
        if request.for_agent:
            self._latest_own = request.number
        try:
            return self._plan(request)
        except Exception as error:
            log.warning("`%s` could not be run: %s", request.tool, error)
            if request.for_agent:
                self._own[request.number] = Ending(error=error)
            request.report(_outcome.not_sent(str(error)))
            return None

    def _start_thread(self, request: _native.Request, job: Job, wake: Callable[[], None]) -> None:
        def work() -> None:
            try:
                with suppress(SystemExit, KeyboardInterrupt, asyncio.CancelledError):
                    if job.is_async:
                        asyncio.run(self._attempt_async(request, job))
                    else:
                        self._attempt(request, job)
            finally:
                wake()

        _start_daemon(work, f"onceguard {request.tool}")

    def _start_task(self, request: _native.Request, job: Job, wake: Callable[[], None]) -> None:
        task = asyncio.create_task(self._attempt_async(request, job), name=f"onceguard {request.tool}")
        keep(task)
        task.add_done_callback(lambda _: wake())
        if not job.unstoppable:
            self._stoppable.append(task)

    def _attempt(self, request: _native.Request, job: Job, in_caller: bool = False) -> None:
        if self._is_in_time(request):
            with _Attempt(self, request, job, in_caller) as attempt:
                attempt.value = job.run()

    async def _attempt_async(self, request: _native.Request, job: Job, in_caller: bool = False) -> None:
        if self._is_in_time(request):
            with _Attempt(self, request, job, in_caller) as attempt:
                attempt.value = await job.run()

    def _is_in_time(self, request: _native.Request) -> bool:
        late = request.too_late()
        if late is not None:
            request.report(Outcome("not-sent", late))
        return late is None

    def _stopped(self, request: _native.Request, stop: BaseException, in_caller: bool) -> None:
        reason = "cancelled" if isinstance(stop, asyncio.CancelledError) else "interrupted"
        if in_caller:
            self._cancel()
        request.report_silence(reason)

    def _heard(self, request: _native.Request, job: Job, ending: Ending) -> None:
        if request.for_agent:
            self._own[request.number] = ending
        # The guard never sees the result of a read that it passed.
        request.report(Outcome("returned", "null") if request.passed else job.describe(ending))

    def _reply(self, answer: _native.Answer) -> Reply:
        if answer.failure:
            self.failure = answer.failure
            log.log(self._failure_level, "%s", answer.failure)
        if answer.recorded is None:
            ending = self._own_ending(answer)
        elif answer.kind == "returned":
            ending = Ending(self._read_recorded(parse(answer.recorded)))
        else:
            ending = Ending(error=self._recorded_error(json.loads(answer.recorded)))
        details, recorded = json.loads(answer.details), answer.recorded is not None
        if self._follow and (details.get("sweep_at") is not None or answer.failure):
            self._follow(details.get("write"))
        if answer.is_error or answer.kind is None:
            lacks_result = answer.is_error
        else:
            # A value that comes with a notice that its write is not applied must not pass for a success.
            lacks_result = answer.notice is not None and answer.effect != "applied" and not details.get("as_is")
        # The effect means nothing for a command or the guard's own tool, whose code is "ok".
        is_error = ending.error is not None or (lacks_result and answer.code != "ok")
        return Reply(answer.code, answer.effect, ending.value, ending.error, answer.notice, details, recorded, is_error)

    def _recorded_error(self, facts: dict[str, Any]) -> Exception:
        return ToolError(str(facts.get("message", "")), str(facts.get("type", "")))

    def _own_ending(self, answer: _native.Answer) -> Ending:
        if answer.request is not None:
            return self._own.get(answer.request, Ending())
        # Where the notice says that a request never left, only the tool's own error says why.
        return Ending(error=self._own.get(self._latest_own, Ending()).error if answer.is_error else None)


class _Learning(Driver):
    """Nobody waits for it, so closing the guard under it is no fault."""

    _failure_level = logging.INFO


class _Attempt:
    """Stands around a tool while it runs. An exception is its ending; a cancellation or an interrupt goes through."""

    __slots__ = ("_driver", "_handled", "_in_caller", "_job", "_request", "_token", "_witness", "value")

    def __init__(self, driver: Driver, request: _native.Request, job: Job, in_caller: bool) -> None:
        self._driver, self._request, self._job, self._in_caller = driver, request, job, in_caller
        self.value: Any = None

    def __enter__(self) -> _Attempt:
        self._handled = sys.exc_info()[1]
        self._witness = Witness(self._request, _run_soon)
        self._token = running.set(Running(self._witness, self._job.covered))
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        # A coroutine that is collected unfinished is closed in another context.
        try:
            running.reset(self._token)
        except ValueError:
            if not isinstance(error, GeneratorExit):
                raise
        if error is not None and not isinstance(error, Exception):
            self._driver._stopped(self._request, error, self._in_caller)
            return False
        self._witness.close()
        ending = Ending(self.value) if error is None else Ending(error=error, handled=self._handled)
        self._driver._heard(self._request, self._job, ending)
        return True
