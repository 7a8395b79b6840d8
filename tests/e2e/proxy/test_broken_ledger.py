"""G6 through the proxy: a ledger that is locked or has no room stops writes, and withholds no result."""

import json
import resource
import sqlite3
from contextlib import closing, contextmanager

import pytest


@contextmanager
def locked(bench, _):
    with closing(sqlite3.connect(bench.ledger, timeout=60)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield "stayed locked"


@contextmanager
def full(bench, run):
    """The system refuses to let the ledger grow, as on a full disk, which a test cannot make without privileges."""
    size = bench.ledger.with_suffix(".db-wal").stat().st_size
    before = resource.prlimit(run.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(run.process.pid, resource.RLIMIT_FSIZE, (size, before[1]))
    yield "`ulimit -f`"
    resource.prlimit(run.process.pid, resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("broken", [locked, full])
def test_g6_writes_stop_while_reads_and_results_go_on(bench, broken):
    run = bench.proxy()
    run.charge(1)
    request = run.server.receive()
    with broken(bench, run) as reason:
        run.serve(request)
        assert json.loads(run.result()["content"][0]["text"])["amount"] == 1
        run.charge(2)
        assert run.result()["isError"]
        bench.wait_for_stderr(reason)
        run.ask("tools/call", {"name": "list_charges", "arguments": {}})
        assert not run.result().get("isError")
        assert bench.shop.calls == ["charge", "list_charges"]
    run.charge(2)
    assert not run.result().get("isError")
    assert [charge["amount"] for charge in bench.shop.charges] == [1, 2]
    # The first result is recorded too, now that it can be.
    bench.wait_until(lambda: [write["state"] for write in bench.writes()] == ["applied", "applied"])
