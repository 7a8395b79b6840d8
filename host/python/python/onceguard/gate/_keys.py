"""The table in which a service records each write's key, in the transaction of the write's effect."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from .._driver import log
from .._encode import Encoded, encode
from .._errors import LedgerError, OnceguardError
from .._guard import File, Guard
from . import _sql

_VERSION = 1
_INTO = f"INTO {_sql.TABLE} (write_key, version, state, result)"


class RecordError(OnceguardError):
    """The key was not recorded, so the effect must not be committed. Let this error end the tool."""


@dataclass
class KeyedAttempt:
    key: str
    name: str
    is_recorded: bool
    has_recorded: bool = False


current_attempt: ContextVar[KeyedAttempt | None] = ContextVar("onceguard.gate.attempt", default=None)


class KeyTable:
    """The table `onceguard_keys` in the service's own database, which is a `postgres://` URL or a SQLite file.

    The gate connects to it by itself, and only to settle a write that is in doubt.
    """

    def __init__(self, database: File) -> None:
        self._database = _sql.database_at(os.fspath(database))

    def create(self) -> None:
        """Makes the table, unless it is there."""
        self._database.create()

    def record(self, connection: Any, result: object = None) -> None:
        """Records the running write's key in the open transaction of a psycopg or sqlite3 connection.

        `result` is what a repeat is given if the real answer is lost. In a call with no key, this does nothing.
        """
        if attempt := _attempt_to_record():
            with _recording(attempt, _sql.driver_of(connection, is_async=False), connection, result) as statement:
                connection.execute(*statement)

    async def arecord(self, connection: Any, result: object = None) -> None:
        """`record`, for an async connection of psycopg or asyncpg."""
        if attempt := _attempt_to_record():
            with _recording(attempt, _sql.driver_of(connection, is_async=True), connection, result) as statement:
                await connection.execute(*statement)

    def prune(self, ledger: File, older_than: timedelta = timedelta(days=30)) -> int:
        """Deletes old rows, and gives their number. It keeps those of the writes that the gate's `ledger` has open.

        A fence that is deleted stops nothing, so `older_than` must be longer than any tool can run.
        """
        if older_than <= timedelta(0):
            raise ValueError(f"`older_than` must be more than nothing, not `{older_than}`")
        # Opening it would make an empty ledger, in which nothing is open.
        if not _sql.is_url(os.fspath(ledger)) and not os.path.isfile(os.path.expanduser(ledger)):
            raise LedgerError(f"there is no ledger at `{ledger}`")
        with Guard(ledger=ledger) as guard:
            pages = [guard.review("list", open=True)]
            while pages[-1]["next"] is not None:
                pages.append(guard.review("list", open=True, after=pages[-1]["next"]))
        needed = [write["key"] for page in pages for write in page["writes"] if write["key"]]
        return self._database.delete(older_than, needed)

    def _fence(self, key: str) -> dict[str, object]:
        """The guard's `onceguard_record`. The fence waits for a transaction that has recorded, and loses to it."""
        marker = self._database.marker
        try:
            with self._database.transaction() as connection:
                fence = f"INSERT {_INTO} VALUES ({marker}, {_VERSION}, 'fenced', NULL) ON CONFLICT DO NOTHING"
                connection.execute(fence, [key])
                row = f"SELECT version, state, result FROM {_sql.TABLE} WHERE write_key = {marker}"
                version, state, result = connection.execute(row, [key]).fetchone()
        except Exception as error:
            if self._database.is_busy(error):
                return {"state": "running"}
            raise
        if version != _VERSION:
            raise LookupError(f"a row of `{_sql.TABLE}` has version {version}, which needs a later onceguard")
        return {"state": state} if result is None else {"state": state, "result": Encoded.verbatim(result)}


def _attempt_to_record() -> KeyedAttempt | None:
    attempt = current_attempt.get()
    if attempt is not None and not attempt.is_recorded:
        log.warning("%r calls `record`, which does nothing until the gate's `recorded` names it", attempt.name)
        return None
    return attempt


@contextmanager
def _recording(attempt: KeyedAttempt, driver: _sql.Driver, connection: Any, result: object) -> Iterator[list[Any]]:
    """Gives the arguments of `execute`. A conflict ends the transaction, even if the tool catches the error."""
    if not driver.is_in_transaction(connection):
        raise RecordError("`record` needs an open transaction; call it after the effect and before the commit")
    key, text = driver.markers
    statement = f"{driver.insert} {_INTO} VALUES ({key}, {_VERSION}, 'applied', {text})"
    values = [attempt.key, encode(result)]
    try:
        yield [statement, *values] if driver.spreads_values else [statement, values]
    except Exception as error:
        if _sql.is_conflict(error):
            raise RecordError("this attempt's key has been fenced, or was recorded before") from error
        raise
    attempt.has_recorded = True
