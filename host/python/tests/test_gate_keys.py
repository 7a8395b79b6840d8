"""The table of keys, with each driver, behind the ASGI gate. Orders are counted in the service's database."""

import asyncio
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import asyncpg
import httpx
import psycopg
import pytest
import sqlalchemy.orm
from onceguard import LedgerError
from onceguard.gate import KeyTable, RecordError
from onceguard.gate.asgi import GateMiddleware
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
from world import PATIENCE, until

INSERT = "INSERT INTO orders VALUES ('tea')"
RESULT = {"note": "'); DROP TABLE orders; -- \0 ß", "count": 2**60}


def with_sqlite3(shop):
    with closing(shop.connect()) as connection, connection:
        shop.step("begun")
        connection.execute(INSERT)
        shop.keys.record(connection, RESULT)
        shop.step("recorded")


def with_psycopg(shop):
    with psycopg.connect(shop.database) as connection:
        connection.execute(INSERT)
        shop.step("begun")
        shop.keys.record(connection, RESULT)
        shop.step("recorded")


def with_sqlalchemy(shop):
    url = shop.database.replace("postgres:", "postgresql+psycopg:")
    with (
        sqlalchemy.orm.Session(sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)) as session,
        session.begin(),
    ):
        session.execute(sqlalchemy.text(INSERT))
        shop.step("begun")
        shop.keys.record(session.connection().connection.driver_connection, RESULT)
        shop.step("recorded")


async def with_async_psycopg(shop):
    async with await psycopg.AsyncConnection.connect(shop.database) as connection:
        await connection.execute(INSERT)
        await asyncio.to_thread(shop.step, "begun")
        await shop.keys.arecord(connection, RESULT)
        await asyncio.to_thread(shop.step, "recorded")


async def with_asyncpg(shop):
    pool = asyncpg.create_pool(shop.database, min_size=1, max_size=1)
    async with pool, pool.acquire() as connection, connection.transaction():
        await connection.execute(INSERT)
        await asyncio.to_thread(shop.step, "begun")
        await shop.keys.arecord(connection, RESULT)
        await asyncio.to_thread(shop.step, "recorded")


class Shop:
    def __init__(self, folder, database, write):
        self.database, self.write, self.ledger = database, write, folder / "gate.db"
        self.policy = folder / "policy.toml"
        self.policy.write_text('version = 1\ndefaults.max_wait = "0s"')
        self.keys = KeyTable(database)
        self.keys.create()
        self.sql("CREATE TABLE orders (item TEXT)")
        self.once_at = {}

    def connect(self):
        return psycopg.connect(self.database) if isinstance(self.database, str) else sqlite3.connect(self.database)

    def sql(self, statement):
        with closing(self.connect()) as connection:
            cursor = connection.execute(statement)
            rows = cursor.fetchall() if cursor.description else None
            connection.commit()
        return rows

    def orders(self):
        return len(self.sql("SELECT * FROM orders"))

    def step(self, name):
        self.once_at.pop(name, lambda: None)()

    def pause_at(self, name):
        may_go = threading.Event()
        self.once_at[name] = lambda: may_go.wait(PATIENCE)
        return may_go

    def worker(self, recorded="POST /shops/{id}/orders"):
        """Gives a function that makes a request."""

        def in_thread(request):
            self.write(self)
            self.step("committed")
            return JSONResponse("as answered", 201)

        async def on_loop(request):
            await self.write(self)
            self.step("committed")
            return JSONResponse("as answered", 201)

        handler = on_loop if asyncio.iscoroutinefunction(self.write) else in_thread
        app = Starlette(routes=[Route("/shops/{id}/orders", handler, methods=["POST"])])
        gate = GateMiddleware(app, ledger=self.ledger, policy=self.policy, keys=self.keys, recorded=[recorded])

        async def request(key, path):
            async with httpx.AsyncClient(transport=httpx.ASGITransport(gate, raise_app_exceptions=False)) as client:
                return await client.post(f"http://shop{path}", headers={"Idempotency-Key": key} if key else {})

        return lambda key="k1", path="/shops/7/orders": asyncio.run(request(key, path))


@pytest.fixture
def shop(request, tmp_path):
    write = request.param
    return Shop(
        tmp_path, tmp_path / "a shop?.db" if write is with_sqlite3 else request.getfixturevalue("postgres"), write
    )


def shops(*writes):
    return pytest.mark.parametrize("shop", writes, indirect=True)


every_driver = shops(with_sqlite3, with_psycopg, with_sqlalchemy, with_async_psycopg, with_asyncpg)
every_database = shops(with_sqlite3, with_psycopg)


def fail():
    raise RuntimeError("broken")


@every_driver
def test_the_row_says_whether_a_request_that_failed_had_committed(shop, caplog):
    post = shop.worker()
    shop.once_at["recorded"] = fail
    assert (post().status_code, shop.orders()) == (500, 0)
    assert (post().json(), post().json(), shop.orders()) == ("as answered", "as answered", 1)

    shop.once_at["committed"] = fail
    assert (post("k2").json(), post("k2").json(), shop.orders()) == (RESULT, RESULT, 2)

    assert (post(None).status_code, shop.orders()) == (201, 3)
    assert sorted(shop.sql("SELECT version, state FROM onceguard_keys")) == [(1, "applied")] * 2 + [(1, "fenced")]
    assert [record for record in caplog.records if record.name == "onceguard"] == []


@every_driver
def test_a_slow_attempt_in_another_worker_cannot_commit_after_the_fence(shop):
    may_go = shop.pause_at("begun")
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(shop.worker())
        until(lambda: not shop.once_at)
        assert shop.worker()().status_code == 201
        may_go.set()
        assert slow.result().json() == "as answered"
    assert shop.orders() == 1


@every_database
def test_a_fence_loses_to_a_transaction_that_has_recorded(shop):
    may_go, other = shop.pause_at("recorded"), shop.worker()
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(shop.worker())
        until(lambda: not shop.once_at)
        assert other().status_code == 409
        may_go.set()
        assert slow.result().status_code == 201
    assert (other().json(), shop.orders()) == ("as answered", 1)


@shops(with_psycopg)
def test_a_fence_that_waits_is_given_the_row_whatever_the_default_isolation(shop, monkeypatch):
    monkeypatch.setattr("onceguard.gate._sql.LOCK_WAIT_SECONDS", PATIENCE)
    monkeypatch.setenv("PGOPTIONS", "-c default_transaction_isolation=serializable")
    may_commit, may_answer = shop.pause_at("recorded"), shop.pause_at("committed")
    with ThreadPoolExecutor() as pool:
        pool.submit(shop.worker())
        until(lambda: "recorded" not in shop.once_at)
        retry = pool.submit(shop.worker())
        until(lambda: shop.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        may_commit.set()
        assert retry.result().json() == RESULT
        may_answer.set()
    assert shop.orders() == 1


@shops(with_sqlite3)
def test_a_worker_does_not_fence_what_it_is_running_itself(shop):
    may_go, post = shop.pause_at("begun"), shop.worker()
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(post)
        until(lambda: not shop.once_at)
        assert post().status_code == 409
        assert post(path="/.well-known/onceguard/key").json()["state"] == "running"
        may_go.set()
        assert slow.result().status_code == 201
    assert shop.sql("SELECT state FROM onceguard_keys") == [("applied",)]


@every_database
def test_a_tool_that_swallows_the_conflict_still_commits_nothing(shop):
    errors = []

    def write(shop):
        with closing(shop.connect()) as connection:
            shop.step("begun")
            connection.execute(INSERT)
            try:
                shop.keys.record(connection)
            except RecordError as error:
                errors.append(str(error))
            connection.commit()

    shop.write, other = write, shop.worker()
    shop.once_at["begun"] = lambda: errors.append(other(path="/.well-known/onceguard/key").json()["state"])
    shop.worker()()
    assert errors == ["fenced", "this attempt's key has been fenced, or was recorded before"]
    assert shop.orders() == 0


@every_database
def test_a_record_that_could_not_be_atomic_is_refused(shop, caplog):
    def write(shop):
        with closing(shop.connect()) as connection:
            connection.execute(INSERT)
            connection.commit()
            with pytest.raises(RecordError, match="needs an open transaction"):
                shop.keys.record(connection)
            with pytest.raises(TypeError, match=r"use `keys\.record"):
                asyncio.run(shop.keys.arecord(connection))
            with pytest.raises(TypeError, match="psycopg 3, asyncpg or sqlite3, not a"):
                shop.keys.record(connection.cursor())

    shop.write = write
    assert shop.worker()().status_code == 201
    (record,) = [record for record in caplog.records if record.levelname == "ERROR"]
    assert "'POST /shops/7/orders' is named in `recorded`, but succeeded without" in record.message


@shops(with_sqlite3)
def test_an_absent_row_proves_nothing_for_a_route_that_is_not_named(shop, caplog):
    post = shop.worker(recorded="POST /shops/{id}")
    shop.once_at["committed"] = fail
    assert (post().status_code, post().status_code, shop.orders()) == (500, 500, 1)
    assert "does nothing until the gate's `recorded` names it" in caplog.text


def leave_in_doubt(shop, post, key):
    """The order is committed, and the gate cannot read its row."""

    def hide_table():
        shop.sql("ALTER TABLE onceguard_keys RENAME TO hidden")
        fail()

    shop.once_at["committed"] = hide_table
    assert (post(key).status_code, post(key).status_code) == (500, 500)
    shop.sql("ALTER TABLE hidden RENAME TO onceguard_keys")


@every_database
def test_a_table_that_cannot_be_read_proves_nothing(shop, caplog):
    post = shop.worker()
    leave_in_doubt(shop, post, "k1")
    shop.sql("UPDATE onceguard_keys SET version = 2")
    assert post().status_code == 500
    assert "has version 2, which needs a later onceguard" in caplog.text
    shop.sql("UPDATE onceguard_keys SET version = 1")
    assert (post().json(), shop.orders()) == (RESULT, 1)


@every_database
def test_pruning_keeps_young_rows_and_those_that_an_open_write_needs(shop, tmp_path):
    post = shop.worker()
    post("closed")
    leave_in_doubt(shop, post, "open")
    shop.sql("UPDATE onceguard_keys SET created_at = '2001-01-01 00:00:00'")
    post("young")
    with pytest.raises(LedgerError, match="no ledger at"):
        shop.keys.prune(tmp_path / "mistyped.db")
    assert shop.keys.prune(shop.ledger, timedelta(days=1)) == 1
    assert (post("open").json(), post("closed").json(), shop.orders()) == (RESULT, "as answered", 3)
    assert shop.keys.prune(shop.ledger) == 1


def test_workers_may_create_the_table_together_and_need_no_right_to_once_it_is_there(postgres):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(KeyTable.create, [KeyTable(postgres)] * 6))
    with psycopg.connect(postgres) as connection:
        assert connection.execute("SELECT count(*) FROM onceguard_keys").fetchone() == (0,)
        connection.execute("CREATE ROLE clerk LOGIN PASSWORD 'hunter2'")
    KeyTable(postgres.replace("ledger:", "clerk:")).create()


@pytest.mark.parametrize("place", [":memory:", "", "postgresql+psycopg://ann:hunter2@127.0.0.1/shop"])
def test_a_place_that_cannot_hold_the_table_is_refused(place):
    with pytest.raises(ValueError, match="a SQLite file, or at a URL") as raised:
        KeyTable(place)
    assert "hunter2" not in str(raised.value)
