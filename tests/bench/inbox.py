"""Times the console's inbox in Chromium, on a ledger of a million writes with 10,000 open, while an agent writes.

A million writes through the proxy would take too long. So 10,000 closed ones are made that way, and SQL copies
each of their rows and log lines 98 times under other keys. The tables then have the rows, bytes and depth of 990,000
writes. The 10,000 open writes, the only ones that the inbox loads, are all real, and their rows lie among the others.
"""

import sqlite3
import statistics
import threading
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from browsing import chromium
from desk import Desk, wait_for
from e2e.postgres.server import Server
from world import ANSWER_LOST

CLOSED, COPIES, OPEN = 10_000, 98, 10_000
ROUNDS = 11
COPY = """
    CREATE TEMPORARY TABLE copies AS
        WITH RECURSIVE counted (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counted WHERE n < {copies})
        SELECT n FROM counted;
    INSERT INTO {schema}kv SELECT key || '~' || (100 + n), value
        FROM (SELECT * FROM {schema}kv WHERE substr(key, 1, 2) NOT IN ('p/', 'q/') ORDER BY key) AS made
        CROSS JOIN copies;
    INSERT INTO {schema}log (event) SELECT event FROM copies CROSS JOIN {schema}log;
"""
# The time from the start of the navigation to the first frame that shows a page of rows.
WHEN_SHOWN = """() => new Promise((resolve) => {
    const look = () => document.querySelectorAll("main li").length === 50
        ? setTimeout(() => resolve(performance.now())) : requestAnimationFrame(look);
    requestAnimationFrame(look);
})"""


class Figures(NamedTuple):
    # From another page of the console, and from a blank tab, for which Chromium must also start a process.
    opening_ms: float
    in_blank_tab_ms: float
    # The part of either that the server takes to list the writes.
    listing_ms: float
    loaded_s: float
    # The 99th percentile of a write's time, with no console, and while one starts and is viewed.
    write_alone_ms: float
    write_beside_ms: float


def write_many(desk: Any, kind: str, count: int, fate: int | None) -> None:
    agents = [desk.agent(f"server-{number}") for number in range(5)]
    for number in range(count):
        args = {"to": f"{kind}-{number}@example.com", "order": number, "note": "tea for two " * 12}
        assert agents[number % 5].call("send", args, fate, scope=f"{kind}-{number // 10}") == (fate is None)
    for agent in agents:
        agent.process.stdin.close()
        agent.process.wait()


def fill(desk: Any, run_sql: Callable[[str], object], schema: str) -> None:
    write_many(desk, "closed", CLOSED, None)
    run_sql(COPY.format(copies=COPIES, schema=schema))
    write_many(desk, "open", OPEN, ANSWER_LOST)


@contextmanager
def writing(agent: Any) -> Iterator[list[float]]:
    """Fifty writes a second, whose times are gathered."""
    times: list[float] = []
    done = threading.Event()

    def work() -> None:
        while not done.wait(0.02):
            began = time.perf_counter()
            assert agent.call("send", {"to": began}, scope="beside")
            times.append((time.perf_counter() - began) * 1000)

    (thread := threading.Thread(target=work)).start()
    try:
        yield times
    finally:
        assert thread.is_alive(), "a write failed"
        done.set()
        thread.join()


def measure(desk: Any) -> Figures:
    agent = desk.agent()
    with writing(agent) as alone:
        time.sleep(20)
    with chromium() as browser, writing(agent) as beside:
        began = time.perf_counter()
        console = desk.console()
        loaded_s = time.perf_counter() - began
        assert console.get("writes")["counts"]["unknown"] == OPEN
        page = browser.new_page()

        def open_from(start: str) -> float:
            page.goto(start)
            time.sleep(0.3)
            page.goto(f"{console.url}#token={console.token}", wait_until="commit")
            return float(page.evaluate(WHEN_SHOWN))

        def list_writes() -> float:
            return timeit.timeit(lambda: console.get("writes"), number=1) * 1000

        rounds = [
            (open_from("about:blank"), open_from(f"{console.url}?page=scopes"), list_writes()) for _ in range(ROUNDS)
        ]
        in_blank_tab_ms, opening_ms, listing_ms = map(statistics.median, zip(*rounds, strict=True))
        wait_for(lambda: len(beside) >= len(alone))
    write_alone_ms, write_beside_ms = (statistics.quantiles(times, n=100)[98] for times in (alone, beside))
    return Figures(opening_ms, in_blank_tab_ms, listing_ms, loaded_s, write_alone_ms, write_beside_ms)


def on_sqlite(binary: Path, folder: Path) -> Figures:
    def run_sql(script: str) -> None:
        with closing(sqlite3.connect(folder / "ledger.db", timeout=60)) as ledger:
            ledger.executescript(f"PRAGMA journal_mode = OFF; {script} PRAGMA journal_mode = WAL")

    with Desk(folder, binary=binary) as desk:
        fill(desk, run_sql, "")
        return measure(desk)


def on_postgres(binary: Path, folder: Path) -> Figures:
    with Server("-c", "max_wal_size=8GB") as server, Desk(folder, server.url(), binary) as desk:

        def run_sql(script: str) -> None:
            for statements in " ".join(script.split()), "VACUUM ANALYZE", "CHECKPOINT":
                server.order("sql postgres", statements)

        fill(desk, run_sql, "onceguard.")
        return measure(desk)
