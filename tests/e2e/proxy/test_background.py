"""The reads that a running proxy makes with no agent asking. Effects and reads are counted at the shop."""

import select
import sqlite3
from contextlib import closing
from pathlib import Path

from test_killed import CONTRACTS, DECLARED, READ_BACK, lose
from test_operations import locked, metered, scrape

SEALED = Path(__file__).parents[2] / "contract/fixtures/0.1.0/sealed.wasm"


def serve_until(bench, runs, condition):
    def has_happened():
        for run in runs:
            while b"\n" in run.server.buffer or select.select([run.server], [], [], 0)[0]:
                run.serve(run.server.receive())
        return condition()

    bench.wait_until(has_happened)


def held_up(run):
    """Gives a call's request, which has not reached the shop by the time that the client gives up on it."""
    sent = run.charge()
    request = run.server.receive()
    run.client.send(method="notifications/cancelled", params={"requestId": sent})
    assert run.server.receive()["method"] == "notifications/cancelled"
    return request


def is_quiet(*peers, seconds):
    return not any(peer.buffer for peer in peers) and not select.select(peers, [], [], seconds)[0]


def test_a_killed_proxy_s_write_is_settled_by_the_next_and_counted(bench):
    bench.policy.write_text(CONTRACTS["read-back"])
    lose(bench, "answer", {})
    bench.wait_for_state("unknown")
    without = bench.proxy()
    assert is_quiet(without.server, seconds=3)

    run, url = metered(bench, background=True)
    run.serve(run.server.receive())
    bench.wait_for_state("applied")
    assert scrape(url)["background_reads_total"] == 1
    run.charge()
    assert not run.result().get("isError")
    assert bench.shop.calls == ["charge", "list_charges"]


def test_the_late_duplicate_of_a_presumed_resend_is_found(bench):
    bench.policy.write_text(DECLARED + 'presume_lost_after = "200ms"\n' + READ_BACK + 'lag = "0s"\n')
    run = bench.proxy(background=True)
    first = held_up(run)
    while not bench.shop.charges:
        run.charge()
        run.result()
    bench.shop.answer(first)
    serve_until(bench, [run], lambda: bench.writes()[0]["duplicates"] == 1)
    assert bench.shop.calls.count("charge") == 2


def test_two_proxies_do_not_repeat_each_other_s_reads(bench):
    bench.policy.write_text(CONTRACTS["read-back"])
    earlier = bench.proxy()
    bench.shop.answer(held_up(earlier))
    runs = [bench.proxy(background=True) for _ in range(2)]
    (reading, *_), _, _ = select.select([run.server for run in runs], [], [], 60)
    read = reading.receive()
    # Both look within this time, while the first one's read is still out.
    assert is_quiet(*[run.server for run in runs], seconds=3)
    reading.send(id=read["id"], result=bench.shop.answer(read))
    serve_until(bench, runs, lambda: bench.writes()[0]["state"] == "applied")
    assert bench.shop.calls == ["charge", "list_charges"]


def test_an_idle_proxy_sends_and_stores_nothing_and_an_old_guard_draws_one_line(bench):
    bench.policy.write_text(CONTRACTS["read-back"])
    earlier = bench.proxy()
    earlier.charge()
    earlier.result()
    bench.wait_until(lambda: not bench.writes()[0]["open"])
    bench.policy.write_text("version = 1\n")
    runs = [bench.proxy(*flags, background=True) for flags in ([], ["--guard", SEALED])]
    with closing(sqlite3.connect(bench.ledger)) as ledger:
        before = ledger.execute("PRAGMA data_version").fetchone()
        bench.wait_for_stderr("going on without reads in the background")
        assert is_quiet(*[peer for run in runs for peer in (run.server, run.client)], seconds=2)
        assert ledger.execute("PRAGMA data_version").fetchone() == before
    assert bench.stderr.read_text().count("background") == 1


def test_the_reads_go_on_after_the_ledger_was_locked(bench):
    bench.policy.write_text(CONTRACTS["read-back"])
    run = bench.proxy(background=True)
    request = held_up(run)
    bench.wait_for_state("unknown")
    with locked(bench):
        bench.shop.answer(request)
        serve_until(bench, [run], lambda: "cannot read back in the background" in bench.stderr.read_text())
    serve_until(bench, [run], lambda: bench.writes()[0]["state"] == "applied")
    assert len(bench.shop.charges) == 1
