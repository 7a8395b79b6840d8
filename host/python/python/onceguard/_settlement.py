"""Waiting for a write to be settled, by whoever and in whichever process."""

from __future__ import annotations

import math
import threading
import time
from typing import Any

from . import _native
from ._background import QuietDriver
from ._driver import Job, log
from ._encode import encode
from ._errors import LedgerError, NotSettledError, command_error

_RETRY = 1.0


class Settlement:
    """One wait. Its owner calls `look` and sleeps for `pause`, until `look` gives the write."""

    def __init__(self, guard: _native.Guard, closed: threading.Event, write: str, timeout: float | None) -> None:
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"a timeout is a number of seconds that is not negative, not `{timeout!r}`")
        self._guard, self._closed, self._write, self._timeout = guard, closed, write, timeout
        self._deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        self._outage: LedgerError | None = None
        self.pause = 0.0

    def look(self) -> dict[str, Any] | None:
        try:
            write = self._peek()
        except LedgerError as error:
            # A wait may last for hours, and the write is no less worth waiting for after a failover.
            if self._closed.is_set():
                raise
            if self._outage is None:
                log.warning("still waiting for write %s: %s", self._write, error)
            self._outage, pause = error, _RETRY
        else:
            if write["settled"] or write["state"] == "partial":
                return write
            self._outage, pause = None, (write["peek_at"] - self._guard.now()) / 1000
        if (left := self._deadline - time.monotonic()) <= 0:
            message = f"write {self._write} was not settled within {self._timeout} seconds"
            raise NotSettledError(message) from self._outage
        self.pause = max(0, min(pause, left))
        return None

    def _peek(self) -> dict[str, Any]:
        driver = QuietDriver(self._guard.review(encode({"command": "peek", "id": self._write})), _no_tool)
        reply = driver.drive()
        if reply.code != "ok":
            raise command_error(reply.code, driver.failure or reply.notice or reply.code)
        return reply.details


def _no_tool(request: _native.Request) -> Job:
    raise PermissionError("waiting runs no tool")
