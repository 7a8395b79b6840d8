"""A FastMCP server with its orders and its ledger on PostgreSQL, as real processes that are killed at every step."""

import multiprocessing
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest
from fastmcp import FastMCP
from fastmcp.server.middleware import Middleware
from gates import call, listener, look_up, server_of, text_of
from onceguard import Guard
from onceguard.gate import KeyTable
from onceguard.gate.fastmcp import add_gate
from world import PATIENCE, until

TEA = {"item": "tea", "idempotency_key": "k1"}

BEFORE_THE_COMMIT = [
    "before the ledger",
    "after the ledger",
    "before the insert",
    "before `record`",
    "before the commit",
]
AFTER_THE_COMMIT = ["after the commit", "before the gate's record", "after the gate's record"]
IN_RECOVERY = ["inside the fence", "after the fence"]

# Importing FastMCP takes seconds, so workers are forked from one process that has done it.
processes = multiprocessing.get_context("forkserver")
AT_FIRST_CALL = ["key_value.aio.adapters.pydantic", "key_value.aio.stores.memory", "jsonschema"]
processes.set_forkserver_preload(
    ["fastmcp.server.server", "mcp.client", "psycopg", "pytest", "uvicorn", *AT_FIRST_CALL]
)


def work(listening, database, folder, uses_helper, dies_at, pauses_at):
    def step(name):
        if name == dies_at:
            os.kill(os.getpid(), signal.SIGKILL)
        if name == pauses_at:
            (folder / "paused").touch()
            until((folder / "go").exists)

    class BehindTheGate(Middleware):
        async def on_call_tool(self, context, call_next):
            step("after the ledger")
            result = await call_next(context)
            step("before the gate's record")
            return result

    async def before_the_gate(ctx, call_next):
        if ctx.method != "tools/call":
            return await call_next(ctx)
        step("before the ledger")
        result = await call_next(ctx)
        step("after the gate's record")
        return result

    def commit(connection, real=psycopg.Connection.commit):
        """The tool commits by a statement, so only the fence comes here."""
        step("inside the fence")
        real(connection)
        step("after the fence")

    psycopg.Connection.commit = commit
    keys = KeyTable(database)
    server = FastMCP("shop", middleware=[BehindTheGate()])
    helper = {"keys": keys, "recorded": ["create_order"]} if uses_helper else {}
    add_gate(server, ledger=database, policy=folder / "policy.toml", **helper)
    server._mcp_server.middleware.insert(0, before_the_gate)

    @server.tool
    def create_order(item: str) -> int:
        connection = psycopg.connect(database)
        try:
            step("before the insert")
            (order,) = connection.execute("INSERT INTO orders (item) VALUES (%s) RETURNING id", [item]).fetchone()
            step("before `record`")
            keys.record(connection, order)
            step("before the commit")
            connection.execute("COMMIT")
            step("after the commit")
        finally:
            connection.close()
        return order

    server_of(server.http_app()).run([listening])


class Shop:
    def __init__(self, database, folder):
        self.database, self.folder = database, folder
        (folder / "policy.toml").write_text('version = 1\ndefaults.max_wait = "0s"')
        KeyTable(database).create()
        with psycopg.connect(database) as connection:
            connection.execute("CREATE TABLE orders (id serial, item text)")

    @contextmanager
    def worker(self, dies_at=None, pauses_at=None, uses_helper=True):
        listening, url = listener()
        with listening:
            args = [listening, self.database, self.folder, uses_helper, dies_at, pauses_at]
            process = processes.Process(target=work, args=args, daemon=True)
            process.start()
        try:
            yield url
            if dies_at:
                process.join(PATIENCE)
                assert process.exitcode == -signal.SIGKILL
        finally:
            process.kill()
            process.join()

    def crash(self, step, **options):
        with self.worker(dies_at=step, **options) as url:
            try:
                answer = call(url, "create_order", TEA)
            except Exception as error:
                answer = error
            assert isinstance(answer, Exception)

    def orders(self):
        with psycopg.connect(self.database) as connection:
            return [order for (order,) in connection.execute("SELECT id FROM orders")]


@pytest.fixture
def shop(postgres, tmp_path):
    return Shop(postgres, tmp_path)


def order_patiently(url):
    """A scripted caller, which sends the same call again for as long as the gate says that it is running."""
    deadline = time.monotonic() + PATIENCE
    while text_of(result := call(url, "create_order", TEA)).startswith("onceguard gate (running)"):
        assert time.monotonic() < deadline
    return result


@pytest.mark.parametrize(
    "steps",
    [
        *([step] for step in BEFORE_THE_COMMIT + AFTER_THE_COMMIT),
        *([first, second] for first in ("before the commit", "after the commit") for second in IN_RECOVERY),
        ["before the commit", "before `record`", "after the commit"],
    ],
    ids=", ".join,
)
def test_each_write_is_made_once_with_no_person(shop, steps):
    for step in steps:
        shop.crash(step)
    assert len(shop.orders()) == any(step in AFTER_THE_COMMIT for step in steps)
    with shop.worker() as url:
        result = order_patiently(url)
    assert [result.structured_content["result"]] == shop.orders()
    with Guard(ledger=shop.database) as guard:
        assert guard.review("list", open=True)["writes"] == []


@pytest.mark.parametrize(("step", "orders"), [("before the commit", 0), ("after the commit", 1)])
def test_without_the_helper_a_crash_leaves_the_write_in_doubt_but_never_repeats_it(shop, step, orders):
    shop.crash(step, uses_helper=False)
    with shop.worker(uses_helper=False) as url:
        assert text_of(call(url, "create_order", TEA)).startswith("onceguard gate (running)")
        assert look_up(url, "k1", fence=True)["state"] == "running"
    assert len(shop.orders()) == orders


def test_a_slow_first_attempt_in_another_worker_fails_on_the_fence(shop, tmp_path):
    with shop.worker(pauses_at="before `record`") as slow, shop.worker() as other, ThreadPoolExecutor() as pool:
        first = pool.submit(call, slow, "create_order", TEA)
        until((tmp_path / "paused").exists)
        assert order_patiently(other).structured_content == {"result": 2}
        (tmp_path / "go").touch()
        assert first.result().structured_content == {"result": 2}
    assert shop.orders() == [2]
