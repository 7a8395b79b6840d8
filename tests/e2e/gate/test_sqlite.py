"""The unmodified SQLite MCP server, which knows no keys, and the official Python client."""

import asyncio
import contextlib
import json
import os
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ONCEGUARD, PATIENCE_S, review, wait_until
from faults import names
from mcp import Client, StdioServerParameters
from mcp_link import OnStdio, OverHttp

CALLERS = 20
INSERTED = "[{'affected_rows': 1}]"
DROP_ANSWER = Path(__file__).parents[1] / "proxy/drop_answer.py"


class Site:
    def __init__(self, folder):
        self.folder, self.database = folder, folder / "shop.db"
        self.sql("PRAGMA journal_mode = WAL")
        self.sql("CREATE TABLE orders (name TEXT)")
        program = Path(os.environ["TOOLS"], "python/e2e-sqlite/bin/mcp-server-sqlite")
        self.server = [program, "--db-path", self.database]

    def sql(self, statement):
        with contextlib.closing(sqlite3.connect(self.database)) as database:
            return database.execute(statement).fetchall()

    def orders(self):
        return sorted(name for (name,) in self.sql("SELECT name FROM orders"))

    def onceguard(self, command, *flags):
        return [ONCEGUARD, command, "--ledger", str(self.folder / f"{command}.db"), *flags]


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def insert(name):
    return {"query": f"INSERT INTO orders VALUES ('{name}')"}


def write_all(link, names, *, with_keys=False, through=()):
    """A scripted agent makes each call again until it succeeds. Gives the answers to the very late requests."""
    left = iter(names)

    async def write(client, name):
        arguments = insert(name) | ({"idempotency_key": f"key of {name}"} if with_keys else {})
        for _ in range(50):
            link.timeouts[name].clear()
            call = asyncio.create_task(client.call_tool("write_query", arguments))
            timeout = asyncio.create_task(link.timeouts[name].wait())
            await asyncio.wait([call, timeout], return_when=asyncio.FIRST_COMPLETED)
            timeout.cancel()
            if call.cancel():
                await asyncio.wait([call])
            if not call.cancelled():
                text = "\n".join(block.text for block in call.result().content)
                if not call.result().is_error:
                    assert text.startswith(INSERTED), text
                    return
        raise AssertionError(f"{name} never succeeded")

    async def caller(client):
        for name in left:
            await write(client, name)

    async def main():
        async with asyncio.timeout(PATIENCE_S * 5), link.open() as near_end:
            program, *arguments = [*through, *near_end]
            async with Client(StdioServerParameters(command=program, args=arguments, env=dict(os.environ))) as client:
                await client.list_tools()
                await asyncio.gather(*(caller(client) for _ in range(CALLERS)))
                return await link.flush()

    return asyncio.run(main())


def test_with_no_gate_rows_are_inserted_twice(site):
    # This server can crash when a call that it is running is cancelled. A gate passes on no such cancellation.
    write_all(OnStdio(site.server, loses_cancellations=True), names(40))
    assert len(site.orders()) > len(set(site.orders())) == 40


def test_a_client_with_its_own_keys_inserts_each_of_500_rows_once(site):
    late = write_all(OnStdio([*site.onceguard("gate"), "--", *site.server]), names(500), with_keys=True)
    assert site.orders() == sorted(names(500))
    assert set(late) == {INSERTED}


def assert_nobody_was_asked(site):
    decisions = {line["decision"] for line in review(site.folder / "proxy.db", "log")}
    assert "recovered" in decisions and not any(it.startswith("needs-") for it in decisions), decisions
    assert review(site.folder / "proxy.db", "list", "--open") == []


def test_a_proxy_with_no_policy_inserts_each_of_500_rows_once_and_fences_what_is_late(site, listening_gate):
    _, port = listening_gate("--", *site.server)
    late = write_all(OverHttp(port), names(500), through=site.onceguard("proxy"))
    assert site.orders() == sorted(names(500))
    assert_nobody_was_asked(site)
    assert any("onceguard gate (fenced)" in text for text in late)


def test_a_proxy_with_no_policy_inserts_each_row_once_when_its_agent_times_out(site):
    link = OnStdio([*site.onceguard("gate"), "--", *site.server])
    write_all(link, names(CALLERS), through=[*site.onceguard("proxy"), "--"])
    assert site.orders() == sorted(names(CALLERS))
    assert_nobody_was_asked(site)


class Session:
    def __init__(self, command):
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        client = {"name": "scripted", "version": "1"}
        self.send(
            "initialize", id=0, params={"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
        )
        self.process.stdout.readline()
        self.send("notifications/initialized")

    def send(self, method, **members):
        print(json.dumps({"jsonrpc": "2.0", "method": method, **members}), file=self.process.stdin, flush=True)

    def order(self):
        arguments = insert("tea") | {"idempotency_key": "k"}
        self.send("tools/call", id=1, params={"name": "write_query", "arguments": arguments})

    def text(self):
        return json.loads(self.process.stdout.readline())["result"]["content"][0]["text"]


@pytest.mark.parametrize("end", ["kill", "terminate"])
def test_a_gate_that_ends_after_the_commit_leaves_the_write_unknown(site, end):
    committed = site.folder / "committed"
    server = [sys.executable, DROP_ANSWER, "write_query", committed, *site.server]
    first = Session([*site.onceguard("gate", "--timeout", "2s" if end == "kill" else "1h"), "--", *server])
    with first.process:
        first.order()
        wait_until(committed.exists)
        getattr(first.process, end)()
        first.process.wait(PATIENCE_S)

    second = Session([*site.onceguard("gate"), "--", *site.server])
    with second.process:
        for _ in range(2):
            wait_until(lambda: second.order() or second.text().startswith("onceguard gate (unknown)"))
    assert site.orders() == ["tea"]
