"""What the gates of all protocols share: their options, and the way of one call through the guard."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypedDict

from .. import _native, _outcome
from .._context import holding
from .._decode import parse
from .._driver import Driver, Job, Planner, keep, log
from .._encode import encode
from .._guard import File, Guard
from .._reply import Reply
from ._callers import Caller
from ._keys import KeyedAttempt, KeyTable, current_attempt

_RECORD_TOOL = "onceguard_record"
_LIMITS = ("max_message_bytes", "max_depth", "max_policy_bytes", "max_result_bytes")


class GateOptions(TypedDict, total=False):
    """The keywords that every gate takes."""

    ledger: File | None
    """A file or a `postgres://` URL. All workers of a service must share it."""
    policy: File | Iterable[File] | None
    server: str
    """The service's name in the ledger and in policies. Services with different names share no key."""
    retention: str | None
    """How long a key is kept, as in "30d"."""
    timeout: str | None
    """How long the first caller waits for a write, as in "5m". The write goes on after that."""
    require_key: bool
    caller: Caller | None
    """Names the owner of a request's key. It is given the SDK's request context, or the ASGI scope."""
    keys: KeyTable | None
    recorded: Collection[str]
    """The tools or routes that call `keys.record` in the transaction of their effect."""
    max_message_bytes: int | None
    max_depth: int | None
    max_policy_bytes: int | None
    max_result_bytes: int | None


class RecordedError(Exception):
    """An error that the first request under a key ended in."""

    def __init__(self, facts: dict[str, Any]) -> None:
        self.facts = facts


class _GateDriver(Driver):
    def _recorded_error(self, facts: dict[str, Any]) -> Exception:
        return RecordedError(facts)


class Gate(Guard):
    def __init__(self, protocol: str, options: GateOptions) -> None:
        if unknown := sorted(options.keys() - GateOptions.__optional_keys__):
            raise TypeError(f"a gate has no option `{unknown[0]}`")
        recorded, self._keys = options.get("recorded", ()), options.get("keys")
        if isinstance(recorded, str):
            raise TypeError(f"`recorded` is a list of names, such as `[{recorded!r}]`")
        if bool(recorded) != (self._keys is not None):
            raise ValueError("`keys` and `recorded` go together: give the table, and name what records its keys there")
        self.recorded = frozenset(recorded)
        self.server = options.get("server", "gate")
        self.caller = options.get("caller")
        self._running_keys: set[str] = set()
        gate = {
            "protocol": protocol,
            "require-key": options.get("require_key", False),
            "retention": options.get("retention"),
            "timeout": options.get("timeout"),
        }
        limits = {name.replace("_", "-"): options.get(name) for name in _LIMITS}
        self._open(options.get("policy"), options.get("ledger"), {"gate": gate, **limits})

    def start(self, tool: str, args: object, context: Mapping[str, object], plan: Planner) -> asyncio.Task[Reply]:
        """Takes a call to its reply in a task of its own, which no cancellation of the caller's reaches.

        If the reply's code is "pass", nothing has been run, and the caller runs the call inside `passing`.
        """

        def plan_any(request: _native.Request) -> Job:
            if request.passed:
                return Job(lambda: asyncio.sleep(0), is_async=True)
            if request.tool == _RECORD_TOOL and not request.for_agent:
                return self._read_of_record(parse(request.args)["key"])
            return plan(request)

        run = self._native.call(("", "", self.server, tool, encode(args), encode(context)))
        return keep(asyncio.create_task(_GateDriver(run, plan_any).adrive(), name="onceguard gate"))

    def write(
        self,
        request: _native.Request,
        name: str,
        is_recorded: bool,
        run: Callable[[], Awaitable[Any]],
        describe: Callable[[_outcome.Ending], _outcome.Outcome],
        is_success: Callable[[Any], bool],
    ) -> Job:
        """The job for the caller's own request, to the tool or route `name`."""
        attempt = KeyedAttempt(parse(request.envelope)["key"], name, is_recorded)

        async def run_under_key() -> Any:
            self._running_keys.add(attempt.key)
            try:
                with holding(current_attempt, attempt):
                    result = await run()
            finally:
                self._running_keys.discard(attempt.key)
            if is_recorded and not attempt.has_recorded and is_success(result):
                log.error(
                    "%r is named in `recorded`, but succeeded without calling `record`. After a crash the gate would "
                    "take its write for one that never happened, and make it again",
                    name,
                )
            return result

        return Job(run_under_key, is_async=True, describe=describe, unstoppable=True)

    def _read_of_record(self, key: str) -> Job:
        keys = self._keys
        if keys is None:
            raise LookupError("the write was recorded in a table, and this gate has no `keys`")

        def read() -> object:
            try:
                return {"state": "running"} if key in self._running_keys else keys._fence(key)
            except Exception as error:
                log.error("the gate cannot read its table of keys, so a write stays unknown for now: %s", error)
                raise

        return Job(read, is_async=False)


@contextmanager
def passing() -> Iterator[None]:
    """A call with no key may come from inside one that has a key, and must not record that."""
    with holding(current_attempt, None):
        yield
