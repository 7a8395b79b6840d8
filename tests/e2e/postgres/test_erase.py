"""`onceguard erase`, judged by the bytes of the server's data files."""

import base64
import random
import subprocess
from pathlib import Path

import pytest
from user import onceguard

SECRET = "Quillfeather"
# The server would compress plainer text, and a search would then miss it.
LARGE = SECRET.join(base64.b64encode(random.Random(seed).randbytes(600)).decode() for seed in range(50))


@pytest.fixture
def proxy(bench, url):
    bench.ledger = url
    return bench.proxy()


def charge(proxy, call, note):
    meta = {"threadId": "s", "callId": call}
    proxy.ask("tools/call", {"name": "charge", "arguments": {"amount": call, "note": note}, "_meta": meta})
    assert not proxy.result().get("isError")
    return next(write["id"] for write in proxy.bench.writes() if write["call_id"] == call)


@pytest.fixture
def holders(server, database):
    """Gives the tables whose files have the secret. A file that belongs to none goes by its own name."""

    def search():
        server.order("sql", database, "CHECKPOINT")
        oid = server.order("sql", database, "SELECT oid FROM pg_database WHERE datname = current_database()")
        folder = Path(server.folder, "data/base", oid)
        files = [file for file in folder.iterdir() if SECRET.encode() in file.read_bytes()]
        name = "SELECT coalesce(pg_filenode_relation(0, {0})::text, '{0}')"
        return {server.order("sql", database, name.format(file.name)).split("_toast_")[0] for file in files}

    return search


def test_no_table_keeps_a_dead_row_or_a_toasted_value(bench, proxy, server, database, holders):
    writes = [charge(proxy, "small", SECRET), charge(proxy, "large", LARGE)]
    charge(proxy, "other", "Bystander")
    server.order("sql", database, "ANALYZE")
    assert holders() == {"onceguard.kv", "onceguard.log", "pg_toast.pg"}
    numbers = server.order("sql", database, "SELECT seq FROM onceguard.log ORDER BY seq")

    assert "write-ahead log, its replicas and backups" in onceguard("erase", *writes, "--ledger", bench.ledger)
    assert holders() == set()
    assert server.order("sql", database, "SELECT seq FROM onceguard.log ORDER BY seq").startswith(numbers)
    assert "Bystander" in bench.output("log", "--json")
    charge(proxy, "small", SECRET)
    charge(proxy, "new", "tea")
    assert [made["amount"] for made in bench.shop.charges] == ["small", "large", "other", "new"]
    assert holders() == set()


def test_the_planners_samples_of_an_older_ledger_go_too(bench, proxy, server, database, holders):
    write = charge(proxy, "small", SECRET)
    as_in_0_1_0 = "ALTER TABLE onceguard.kv ALTER value SET STATISTICS -1"
    # Stored plainly, the samples can be searched for.
    plainly = "SET allow_system_table_mods = on; ALTER TABLE pg_statistic ALTER stavalues1 SET STORAGE EXTERNAL"
    for statement in as_in_0_1_0, plainly, plainly.replace("values1", "values2"), "ANALYZE onceguard.kv":
        server.order("sql", database, statement)
    assert SECRET in server.order("sql", database, "SELECT pg_stats::text FROM pg_stats WHERE tablename = 'kv'")
    assert holders() - {"onceguard.kv", "onceguard.log"}
    onceguard("erase", write, "--ledger", bench.ledger)
    assert holders() == set()


def test_a_role_that_may_not_rewrite_the_tables_is_told_so(bench, proxy, server, database, holders):
    write = charge(proxy, "small", SECRET)
    rights = "CREATE ROLE clerk LOGIN PASSWORD 'hunter2' IN ROLE pg_read_all_data, pg_write_all_data"
    server.order("sql", database, rights)
    complaint = onceguard("erase", write, "--ledger", bench.ledger.replace("ledger:", "clerk:"), code=3)
    assert "this role may not rewrite `onceguard.kv`" in complaint
    assert SECRET not in bench.output("log", "--json")
    assert holders()
    onceguard("erase", write, "--ledger", bench.ledger)
    assert holders() == set()


def test_a_backup_that_still_sees_the_rows_is_named(bench, proxy, server, database, holders):
    write = charge(proxy, "small", SECRET)
    psql = ["psql", "-XAtq", server.url(database)]
    with subprocess.Popen(psql, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as backup:
        print("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_backend_pid();", file=backup.stdin, flush=True)
        pid = backup.stdout.readline().strip()
        complaint = onceguard("erase", write, "--ledger", bench.ledger.replace("timeout=60", "timeout=5"), code=3)
        assert f"the session with pid {pid} may still read them" in complaint
    onceguard("erase", write, "--ledger", bench.ledger)
    assert holders() == set()
