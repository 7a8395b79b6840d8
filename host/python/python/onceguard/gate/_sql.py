"""What differs between the databases and the drivers that a table of keys works with."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

TABLE = "onceguard_keys"
LOCK_WAIT_SECONDS = 2

_CREATE = f"""CREATE TABLE IF NOT EXISTS {TABLE} (
    write_key TEXT PRIMARY KEY,
    version INTEGER NOT NULL,
    state TEXT NOT NULL,
    result TEXT,
    created_at {{time}} NOT NULL DEFAULT CURRENT_TIMESTAMP
)"""


class Driver(NamedTuple):
    """How to record on a connection of the tool's."""

    is_async: bool
    markers: tuple[str, str]
    is_in_transaction: Callable[[Any], bool]
    insert: str = "INSERT"
    spreads_values: bool = False


def _psycopg_is_in_transaction(connection: Any) -> bool:
    return bool(connection.info.transaction_status.name != "IDLE")


_ASYNCPG = Driver(True, ("$1", "$2"), lambda connection: connection.is_in_transaction(), spreads_values=True)

# By name, so that no driver has to be installed for the sake of another.
_DRIVERS = {
    "sqlite3.Connection": Driver(False, ("?", "?"), lambda connection: connection.in_transaction, "INSERT OR ROLLBACK"),
    "psycopg.Connection": Driver(False, ("%s", "%s"), _psycopg_is_in_transaction),
    "psycopg.AsyncConnection": Driver(True, ("%s", "%s"), _psycopg_is_in_transaction),
    "asyncpg.connection.Connection": _ASYNCPG,
    "asyncpg.pool.PoolConnectionProxy": _ASYNCPG,
}


def driver_of(connection: object, is_async: bool) -> Driver:
    names = [f"{kind.__module__}.{kind.__name__}" for kind in type(connection).__mro__]
    driver = next((_DRIVERS[name] for name in names if name in _DRIVERS), None)
    if driver is None:
        raise TypeError(f"a key is recorded on a connection of psycopg 3, asyncpg or sqlite3, not a `{names[0]}`")
    if driver.is_async != is_async:
        raise TypeError(f"for a `{names[0]}`, use `{'await keys.arecord' if driver.is_async else 'keys.record'}(...)`")
    return driver


def is_conflict(error: Exception) -> bool:
    return isinstance(error, sqlite3.IntegrityError) or getattr(error, "sqlstate", None) == "23505"


def is_url(place: str) -> bool:
    return place.startswith(("postgres://", "postgresql://"))


def database_at(place: str) -> Postgres | Sqlite:
    if is_url(place):
        return Postgres(place)
    # The place is not repeated, since it may hold a password.
    if place in ("", ":memory:") or "://" in place:
        raise ValueError("a table of keys is in a SQLite file, or at a URL that starts with `postgres://`")
    return Sqlite(Path(place).expanduser().absolute())


class Postgres:
    marker = "%s"

    def __init__(self, url: str) -> None:
        import psycopg  # Now, so that its absence does not first show after a crash.

        self._connect: Callable[[], Any] = lambda: psycopg.connect(url)

    @contextmanager
    def transaction(self) -> Iterator[Any]:
        with self._connect() as connection:
            # At a higher level, the row that a fence has waited for would be out of its sight.
            connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            connection.execute(f"SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s'")
            # A fence that a crash of the database lost would stop nothing.
            if connection.execute("SHOW synchronous_commit").fetchone() == ("off",):
                connection.execute("SET LOCAL synchronous_commit = on")
            yield connection

    def is_busy(self, error: Exception) -> bool:
        return getattr(error, "sqlstate", None) == "55P03"

    def create(self) -> None:
        with self._connect() as connection:
            # Workers start together, and `IF NOT EXISTS` does not allow for that.
            connection.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [TABLE])
            # A role that may not create tables is refused even if this one exists.
            if connection.execute("SELECT to_regclass(%s)", [TABLE]).fetchone() == (None,):
                connection.execute(_CREATE.format(time="TIMESTAMPTZ"))

    def delete(self, older_than: timedelta, but: list[str]) -> int:
        with self.transaction() as connection:
            statement = f"DELETE FROM {TABLE} WHERE created_at < now() - %s AND write_key <> ALL(%s)"
            return int(connection.execute(statement, [older_than, but]).rowcount)


class Sqlite:
    marker = "?"

    def __init__(self, file: Path) -> None:
        self._file = file

    @contextmanager
    def transaction(self, mode: str = "rw") -> Iterator[Any]:
        connection = sqlite3.connect(f"{self._file.as_uri()}?mode={mode}", uri=True, timeout=LOCK_WAIT_SECONDS)
        with closing(connection), connection:
            yield connection

    def is_busy(self, error: Exception) -> bool:
        return isinstance(error, sqlite3.OperationalError) and "locked" in str(error)

    def create(self) -> None:
        with self.transaction("rwc") as connection:
            connection.execute(_CREATE.format(time="TEXT"))

    def delete(self, older_than: timedelta, but: list[str]) -> int:
        with self.transaction() as connection:
            statement = (
                f"DELETE FROM {TABLE} WHERE julianday(created_at) < julianday('now') - ? "
                "AND write_key NOT IN (SELECT value FROM json_each(?))"
            )
            return int(connection.execute(statement, [older_than / timedelta(days=1), json.dumps(but)]).rowcount)
