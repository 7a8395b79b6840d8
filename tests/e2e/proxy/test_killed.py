"""The proxy is killed at each step of a write and of each kind of recovery. Then a new one gets the same call."""

import sqlite3
import time
from contextlib import closing

import pytest

DECLARED = """version = 1
[[tool]]
name = "charge"
effect = "write"
max_wait = "1s"
clock_skew = "100ms"
"""
KEY = 'key = { arg = "idempotency_key", ttl = "24h" }\n'
READ_BACK = """marker = { arg = "note" }
[tool.read_back]
tool = "list_charges"
args = "{}"
matches = "result.json.data.filter(c, c.note.contains(marker))"
complete = "true"
returns = "match"
"""
CONTRACTS = {
    "none": 'version = 1\n[defaults]\nmax_wait = "100ms"\n',
    "key": DECLARED + KEY,
    "read-back": DECLARED + READ_BACK,
    "proof": DECLARED + 'in_flight = "1s"\n' + READ_BACK + 'lag = "0s"\n',
}


def write(bench, run, meta):
    """Takes one call from the client to its reply, and yields the name of each step at which the proxy stands."""
    run.charge(**meta)
    yield "the call is on its way in"
    while run.next_speaker() is run.server:
        request = run.server.receive()
        name = request["params"]["name"]
        yield f"{name} has left"
        result = bench.shop.answer(request)
        yield f"{name} has run"
        if name == "list_charges" and not bench.shop.charges:
            run.server.send(id=request["id"], result=result)
            yield "an empty read is on its way in"
            continue
        run.server.clog(run.client)
        with closing(sqlite3.connect(bench.ledger, timeout=60)) as other:
            other.execute("BEGIN IMMEDIATE")
            run.server.send(id=request["id"], result=result)
            yield f"the result of {name} is not recorded"
        bench.wait_for_state("applied")
        yield "the result is recorded and not delivered"
        return
    # The reply says that the outcome is unknown, and when to ask again.
    assert run.client.receive()["result"]["isError"]
    yield from write(bench, run, meta)


def lose(bench, what, meta):
    run = bench.proxy()
    run.charge(**meta)
    while run.next_speaker() is run.client:
        # A loaded machine can miss the short `send-by` of a bounded write.
        assert run.client.receive()["result"]["isError"]
        run.charge(**meta)
    request = run.server.receive()
    if what == "answer":
        bench.shop.answer(request)
    run.kill()


def retry(bench, must_finish, meta):
    run = bench.proxy(background=True)
    for _ in range(20 if must_finish else 2):
        run.charge(**meta)
        if not run.result().get("isError"):
            run.kill()
            return True
    run.kill()
    return False


def check(bench, contract, meta, step):
    must_finish = contract in ("key", "proof") or (contract == "read-back" and bench.shop.charges)
    succeeded = retry(bench, must_finish, meta)
    charges = len(bench.shop.charges)
    assert charges <= 1, step
    assert succeeded or not must_finish, step
    assert charges == 1 or not succeeded, step
    (state,) = [write["state"] for write in bench.writes() if write["state"] != "not-applied"]
    assert state in (["applied"] if succeeded else ["unknown", "in-flight"]), step


def reset(bench, contract, number):
    bench.ledger = bench.folder / f"ledger-{number}.db"
    bench.policy.write_text(CONTRACTS[contract])
    bench.shop.charges.clear()
    bench.shop.honours_keys = contract == "key"


ARRIVING, UNDELIVERED = "the call is on its way in", "the result is recorded and not delivered"
SEND = ["charge has left", "charge has run", "the result of charge is not recorded"]
READ = ["list_charges has left", "list_charges has run"]


@pytest.mark.parametrize("meta", [{}, {"claudecode/toolUseId": "toolu_1"}], ids=["new id", "same id"])
@pytest.mark.parametrize(
    ("contract", "lost", "steps"),
    [
        *[(contract, None, SEND) for contract in CONTRACTS],
        ("key", "request", SEND),
        ("key", "answer", SEND),
        ("read-back", "answer", [*READ, "the result of list_charges is not recorded"]),
        ("proof", "request", [*READ, "an empty read is on its way in", *SEND]),
    ],
)
def test_killed_at_each_step(bench, contract, lost, steps, meta):
    for number, step in enumerate([ARRIVING, *steps, UNDELIVERED]):
        reset(bench, contract, number)
        if lost:
            lose(bench, lost, meta)
        if contract == "proof" and lost:
            # From here on an empty read proves that the request was lost.
            time.sleep(1.3)
        run = bench.proxy()
        with closing(write(bench, run, meta)) as progress:
            assert step in progress
            run.kill()
        check(bench, contract, meta, step)


@pytest.mark.parametrize("contract", CONTRACTS)
def test_killed_between_the_record_and_the_send(bench, contract):
    reset(bench, contract, 0)
    run = bench.proxy()
    run.client.clog(run.server)
    run.charge()
    bench.wait_until(bench.writes)
    run.kill()
    assert run.server.receive() is None
    check(bench, contract, {}, "recorded")


@pytest.mark.parametrize("contract", CONTRACTS)
def test_killed_after_the_reply_and_before_its_delivery_is_recorded(bench, contract):
    reset(bench, contract, 0)
    run = bench.proxy()
    for _ in write(bench, run, {}):
        pass
    with closing(sqlite3.connect(bench.ledger, timeout=60)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert run.client.receive()["method"] == "notifications/message"
        assert not run.client.receive()["result"].get("isError")
        run.kill()
    assert retry(bench, True, {})
    assert len(bench.shop.charges) == 1
