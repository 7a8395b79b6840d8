"""Tells each driver story to the sync and the async loop, as tests/contract/driver-stories/README.md says."""

import asyncio
import json
import threading
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue

import pytest
from onceguard import CallError, Guard, NotSentError, OutcomeUnknownError, _driver
from world import PATIENCE, ROOT, until

ARGS = {"amount": 500}


def stories():
    for path in sorted((ROOT / "tests/contract/driver-stories").glob("*.txt")):
        head, *told = path.read_text().split("\nstory ")
        assert head.splitlines()[0] == "driver-stories 1"
        yield from (pytest.param(story, id=story.splitlines()[0]) for story in told)


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def end_as(word, stop):
    """`stop` is how such a tool ends with no result."""
    kind, _, value = word.partition("=")
    if kind == "returned":
        return json.loads(value)
    raise {"raised": ValueError(value), "not-sent": NotSentError("no connection"), "silence": stop}[kind]


def words_of(value, error):
    if error is None:
        return [value is not None and f"returned={compact(value)}", "function=returns"]
    if not isinstance(error, CallError):
        return [f"raised={error}", "function=raises-own"] if isinstance(error, Exception) else ["cancelled"]
    cause = None if isinstance(error.__cause__, NotSentError) else error.__cause__
    manner = "function=raises-unknown" if isinstance(error, OutcomeUnknownError) else "function=raises-other"
    return [error.result and f"returned={compact(error.result)}", cause and f"raised={cause}", manner]


class Caller:
    """Makes the call in a thread of its own. Each request waits until the story says how it ends."""

    def __init__(self, guard):
        self.guard, self.started, self.answer = guard, [], Future()
        self.thread = threading.Thread(target=self.run, daemon=True)
        self.charge, _ = (guard.tool(self.tool(name), name=name) for name in ("charge", "list_charges"))

    def start_request(self, name, args):
        self.started.append((f"{name} {compact(args)}", ending := Future(), threading.current_thread()))
        return ending

    def tool(self, name):
        return lambda **args: end_as(self.start_request(name, args).result(PATIENCE), KeyboardInterrupt())

    def answered(self, scope, value=None, error=None):
        notices = [*scope.notices, error.notice] if isinstance(error, CallError) else scope.notices
        self.answer.set_result([*filter(None, words_of(value, error)), *(f"notice={each}" for each in notices)])

    def wind_up(self):
        """Waits until everything that the story set off has happened."""
        for _, ending, thread in self.started:
            if ending.done() and thread is not self.thread:
                thread.join(PATIENCE)


class Sync(Caller):
    """A `KeyboardInterrupt` is its cancellation. It is raised where the caller waits, as a signal would raise it."""

    def __init__(self, guard, monkeypatch):
        super().__init__(guard)
        self.woken = woken = SimpleQueue()

        class Interruptible:
            put = woken.put

            def get(self, timeout):
                if woken.get(timeout=timeout):
                    raise KeyboardInterrupt

        monkeypatch.setattr(_driver, "SimpleQueue", Interruptible)

    def run(self):
        with self.guard.scope("chat") as scope:
            try:
                self.answered(scope, self.charge(**ARGS))
            except BaseException as error:
                self.answered(scope, error=error)

    def cancel(self):
        if threading.current_thread() is self.thread:
            raise KeyboardInterrupt
        self.woken.put("interrupt")
        for _, ending, thread in self.started:
            if thread is self.thread and not ending.done():
                ending.set_result("silence")


class AsyncWithSyncTools(Caller):
    def __init__(self, guard, _):
        super().__init__(guard)
        self.loop, self.over = asyncio.new_event_loop(), Future()

    def run(self):
        self.task = self.loop.create_task(self.call())
        self.loop.run_until_complete(asyncio.wrap_future(self.over, loop=self.loop))
        self.loop.run_until_complete(asyncio.sleep(0))
        # Left for good, with any tool that the story never ended.
        for task in asyncio.all_tasks(self.loop):
            task._log_destroy_pending = False
        self.loop.close()

    async def call(self):
        with self.guard.scope("chat") as scope:
            try:
                self.answered(scope, self.guard._unwrap(await self.guard.acall("charge", ARGS)))
            except BaseException as error:
                self.answered(scope, error=error)

    def cancel(self):
        self.loop.call_soon_threadsafe(self.task.cancel)

    def wind_up(self):
        super().wind_up()
        self.over.set_result(None)
        self.thread.join(PATIENCE)


class Async(AsyncWithSyncTools):
    def tool(self, name):
        async def run(**args):
            ending = asyncio.wrap_future(self.start_request(name, args))
            # In a task of its own, a tool can outlive its cancellation. In the caller's it would swallow it.
            while not ending.done():
                with suppress(() if asyncio.current_task() is self.task else asyncio.CancelledError):
                    await asyncio.shield(ending)
            return end_as(ending.result(), asyncio.CancelledError())

        return run


def cancel_in_first_hook(caller, monkeypatch):
    class Run:
        def __init__(self, run):
            self.run, self.take_request, self.deliver, self.cancel = run, run.take_request, run.deliver, run.cancel

        def advance(self):
            advanced = self.run.advance()
            caller.cancel()
            return advanced

    init = _driver.Driver.__init__
    monkeypatch.setattr(_driver.Driver, "__init__", lambda self, run, *rest: init(self, Run(run), *rest))


@pytest.mark.parametrize("kind", [Sync, Async, AsyncWithSyncTools])
@pytest.mark.parametrize("story", list(stories()))
def test_story(story, kind, story_guard, tmp_path, monkeypatch):
    (tmp_path / "story.txt").write_text(story)
    guard = Guard(tmp_path / "story.txt", ":memory:", guard=story_guard)
    caller, running, expected_hooks = kind(guard, monkeypatch), {}, []

    def hooks():
        return [json.loads(event)["hook"] for _, event in guard._ledger.read_log(0, 1000)]

    if "\ncancel-in-first-hook\n" in story:
        cancel_in_first_hook(caller, monkeypatch)
    caller.thread.start()
    for line in story.splitlines()[1:]:
        match line.split(" "):
            case ["cancel"]:
                caller.cancel()
            case ["end", name, word]:
                if not running[name].done():  # The cancellation may have stopped it.
                    running[name].set_result(word)
            case ["run", name, *request]:
                until(lambda: len(caller.started) > len(running))
                started, running[name], _ = caller.started[len(running)]
                assert started == " ".join(request)
            case ["hook", *_, "trap" | "stray-pass"]:
                pass
            case ["hook", *words]:
                expected_hooks.append(" ".join(words).split(" => ")[0])
                until(lambda: len(hooks()) >= len(expected_hooks))
                assert hooks()[: len(expected_hooks)] == expected_hooks
            case ["answer", *words]:
                assert sorted(caller.answer.result(PATIENCE)) == sorted({*words} - {"error", "in-doubt"})
            case [verb, *_]:
                assert verb in ("", "#", "needs", "cancel-in-first-hook"), f"there is no such line: {line}"
    caller.wind_up()
    assert (hooks(), len(caller.started)) == (expected_hooks, len(running))
