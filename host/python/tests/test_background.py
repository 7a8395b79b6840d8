"""Reading back with no agent asking, and awaiting a settlement. Effects and reads are counted at the service."""

import asyncio
import contextvars
import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError

import pytest
from frameworks import AsyncLangChain, LangChain, OpenAIAgents, PydanticAI
from onceguard import CommandError, Guard, LedgerError, NotSettledError, OutcomeUnknownError, _background
from world import DECLARED, PATIENCE, READ_BACK, SEALED_0_1_0, ledger_down, states, until

READS = DECLARED + 'max_wait = "0s"\n' + READ_BACK
account = contextvars.ContextVar("account", default="")


class Bank:
    """The first charge of each customer is held up on its way, until `land`."""

    def __init__(self):
        self.charges, self.held, self.reads, self.known = [], [], [], set()

        def charge(customer: str, note: str = "") -> dict:
            made = {"account": account.get(), "customer": customer, "note": note}
            if customer not in self.known:
                self.known.add(customer)
                self.held.append(made)
                raise TimeoutError("no answer")
            self.charges.append(made)
            return made

        def list_charges(customer: str) -> list[dict]:
            self.reads.append((account.get(), customer))
            return [each for each in self.charges if (each["account"], each["customer"]) == (account.get(), customer)]

        self.charge, self.list_charges = charge, list_charges

    def land(self):
        self.charges += self.held

    def behind(self, guard):
        guard.tool(self.list_charges)
        return guard.tool(self.charge)


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def guard_with(guard_with):
    """Closes its guards, and sees their threads end."""
    guards = []
    yield lambda *args, **options: guards.append(guard_with(*args, **options)) or guards[-1]
    for guard in guards:
        guard.close()
    until(lambda: not threads())


def threads():
    return [thread for thread in threading.enumerate() if thread.name == "onceguard background"]


def lose(charge, customer="c1"):
    with pytest.raises(OutcomeUnknownError) as unknown:
        charge(customer)
    return unknown.value.write


def left_by_another(guard_with, bank, *customers, **context):
    """Its reads are not the background's."""
    with guard_with(READS) as earlier, earlier.scope("earlier", **context):
        writes = [lose(bank.behind(earlier), customer) for customer in customers]
    bank.reads.clear()
    return writes


def test_a_late_landing_is_settled_with_no_agent(guard_with, bank):
    guard = guard_with(READS)
    charge = bank.behind(guard)
    assert not threads()
    guard.read_in_background()
    write = lose(charge)
    bank.land()
    assert guard.settlement(write, timeout=PATIENCE)["evidence"]["kind"] == "read-back"
    assert (charge("c1")["customer"], len(bank.charges)) == ("c1", 1)
    until(lambda: not guard._background._following)


def test_a_late_duplicate_of_a_presumed_resend_is_found(guard_with, bank):
    guard = guard_with(DECLARED + 'max_wait = "0s"\npresume_lost_after = "1s"\nclock_skew = "0s"\n' + READ_BACK)
    bank.behind(guard)
    guard.read_in_background()
    until(lambda: guard.call("charge", {"customer": "c1"}).effect == "applied")
    assert len(bank.charges) == 1
    bank.land()
    until(lambda: [write["concern"] for write in guard.review("list", flagged=True)["writes"]] == ["duplicated"])
    assert len(bank.charges) == 2


def test_two_guards_share_the_reads_of_what_an_earlier_one_left(guard_with, bank):
    customers = [f"c{number}" for number in range(8)]
    left_by_another(guard_with, bank, *customers)
    bank.land()
    # Neither first read ends until the other guard has one too.
    both = threading.Barrier(2, timeout=PATIENCE)
    for guard in [guard_with(READS), guard_with(READS)]:
        waits = iter([both.wait])

        @guard.tool
        def list_charges(customer, waits=waits):
            next(waits, int)()
            return bank.list_charges(customer)

        guard.read_in_background()
    until(lambda: states(guard) == ["applied"] * 8)
    assert (sorted(customer for _, customer in bank.reads), len(bank.charges)) == (customers, 8)


def test_each_tenant_s_writes_are_read_with_its_own_credentials(guard_with, bank):
    guard = guard_with(READS)
    charge = bank.behind(guard)

    def as_tenant(name, work):
        def enter():
            account.set(name)
            with guard.scope("chat", tenant=name):
                return work()

        return contextvars.copy_context().run(enter)

    as_tenant("absent", lambda: left_by_another(guard_with, bank, "absent's", tenant="absent"))
    earlier = as_tenant("named", lambda: left_by_another(guard_with, bank, "named's", tenant="named"))
    guard.read_in_background()
    own = [as_tenant(name, lambda name=name: lose(charge, f"{name}'s")) for name in ("acme", "globex")]
    bank.land()
    as_tenant("named", guard.read_in_background)
    for write in [*earlier, *own]:
        assert guard.settlement(write, timeout=PATIENCE)["state"] == "applied"
    assert set(bank.reads) == {(name, f"{name}'s") for name in ("named", "acme", "globex")}


def test_a_read_with_an_ignored_parameter_is_not_used(guard_with, bank):
    (write,) = left_by_another(guard_with, bank, "c1")
    guard = guard_with(READS)
    guard.tool(lambda customer, client=None: bank.list_charges(customer), name="list_charges", ignore=["client"])
    guard.read_in_background()
    bank.land()
    with pytest.raises(NotSettledError):
        guard.settlement(write, timeout=3)
    assert bank.reads == []


@pytest.mark.parametrize("framework", [LangChain, AsyncLangChain, OpenAIAgents, PydanticAI])
def test_an_agent_s_tools_read_on_after_its_run_and_its_loop_have_ended(guard_with, bank, framework):
    guard = guard_with(READS)
    guard.read_in_background()
    framework(guard, [bank.charge, bank.list_charges], [[("1", "charge", {"customer": "c1"})]]).run()
    bank.land()
    until(lambda: states(guard) == ["applied"])
    assert len(bank.charges) == 1


def test_a_cancelled_call_is_read_back_on_its_own_loop(guard_with, bank):
    guard, loops = guard_with(READS), []

    async def main():
        sent = asyncio.Event()

        @guard.tool
        async def charge(customer, note=""):
            bank.charges.append({"account": "", "customer": customer, "note": note})
            sent.set()
            await asyncio.Event().wait()

        @guard.tool
        async def list_charges(customer):
            loops.append(asyncio.get_running_loop())
            return bank.list_charges(customer)

        guard.read_in_background()
        with guard.scope("chat", tenant="acme"):
            call = asyncio.create_task(charge("c1"))
        await sent.wait()
        call.cancel()
        (write,) = (await guard.areview("list"))["writes"]
        assert (await guard.asettlement(write["id"], timeout=PATIENCE))["state"] == "applied"
        assert loops == [asyncio.get_running_loop()]

    asyncio.run(main())
    assert len(bank.charges) == 1


def test_a_component_that_asks_for_a_write_in_the_background_is_told_that_it_was_not_sent(story_guard, bank, tmp_path):
    (tmp_path / "story.txt").write_text('hook run => send 0 agent charge {"customer":"c1"}\nhook after-result 0')
    with Guard(tmp_path / "story.txt", ":memory:", guard=story_guard) as guard:
        bank.behind(guard)
        guard.read_in_background()
        until(lambda: "after-result 0 not-sent" in str(guard._ledger.read_log(0, 10)))
    assert bank.known == set()


def test_an_idle_guard_asks_once_and_sleeps(guard_with, bank, monkeypatch):
    guard, commands, command = guard_with(READS), [], _background.Background._command
    monkeypatch.setattr(
        _background.Background, "_command", lambda *it, **more: commands.append(1) or command(*it, **more)
    )
    bank.behind(guard)
    guard.read_in_background()
    until(lambda: guard._background._standing[""].due > time.monotonic() + 1)
    assert (commands, bank.reads, len(threads())) == ([1], [], 1)


def test_a_read_that_hangs_holds_up_no_closing(guard_with, bank, caplog):
    left_by_another(guard_with, bank, "c1")
    caplog.clear()
    reading, release = threading.Event(), threading.Event()
    with guard_with(READS) as first:
        first.tool(lambda customer: reading.set() or release.wait(), name="list_charges")
        first.read_in_background()
        assert reading.wait(PATIENCE)
    release.set()
    until(lambda: not threads())
    assert caplog.records == []


def test_a_read_that_hangs_does_not_keep_the_program_alive(guard_with, bank, tmp_path):
    left_by_another(guard_with, bank, "c1")
    program = """
import threading, onceguard
guard, reading = onceguard.Guard("policy.toml", "ledger.db"), threading.Event()
guard.tool(lambda customer: reading.set() or threading.Event().wait(), name="list_charges")
guard.read_in_background()
reading.wait()
"""
    ended = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, timeout=2 * PATIENCE)
    assert (ended.returncode, ended.stderr) == (0, b"")


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_after_a_fork_each_process_reads_for_itself(guard_with, bank):
    guard = guard_with(READS)
    charge = bank.behind(guard)
    guard.read_in_background()
    parent_s = lose(charge, "parent")

    def work():
        assert not threads()
        bank.reads.clear()
        with guard.scope("child", tenant="child"):
            write = lose(charge, "child")
        bank.land()
        assert guard.settlement(write, timeout=PATIENCE)["state"] == "applied"
        assert {customer for _, customer in bank.reads} == {"child"}

    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    bank.land()
    assert guard.settlement(parent_s, timeout=PATIENCE)["state"] == "applied"
    child.join(PATIENCE)
    assert child.exitcode == 0


def test_reading_and_waiting_outlast_an_outage(guard_with, bank, tmp_path, caplog):
    (write,) = left_by_another(guard_with, bank, "c1")
    bank.land()
    guard, settled = guard_with(READS), []
    bank.behind(guard)
    waiter = threading.Thread(target=lambda: settled.append(guard.settlement(write, timeout=PATIENCE)))
    caplog.clear()
    with ledger_down(tmp_path):
        guard.read_in_background()
        waiter.start()
        until(lambda: "will be tried again" in caplog.text and "still waiting" in caplog.text)
    waiter.join()
    assert (settled[0]["state"], len(bank.reads), len(caplog.records)) == ("applied", 1, 2)


def test_a_wait_ends_by_timeout_cancellation_or_closing(guard_with, bank):
    guard, cancel = guard_with(READS), threading.Event()
    write = lose(bank.behind(guard))
    with pytest.raises(TimeoutError, match=f"{write} was not settled"):
        guard.settlement(write, timeout=0.05)
    with pytest.raises(NotSettledError):
        asyncio.run(guard.asettlement(write, timeout=0))
    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(guard.asettlement(write), 0.05))
    threading.Timer(0.05, cancel.set).start()
    with pytest.raises(CancelledError):
        guard.settlement(write, cancel=cancel)
    with pytest.raises(CommandError, match="no write"):
        guard.settlement("0" * 20)
    with pytest.raises(ValueError, match="not negative"):
        guard.settlement(write, timeout=float("nan"))
    threading.Timer(0.05, guard.close).start()
    with pytest.raises(LedgerError, match="closed"):
        guard.settlement(write)


def test_the_list_is_filtered_and_a_secret_is_shown_only_when_asked_for(guard_with, bank):
    guard = guard_with(READS)
    write = lose(bank.behind(guard))
    guard.tool(lambda password: None, name="create_user")("hunter2")

    def listed(**filter):
        return [each["tool"] for each in guard.review("list", **filter)["writes"]]

    assert (listed(states=["unknown"]), listed(tool="create_user"), listed(older_than="1h")) == (
        ["charge"],
        ["create_user"],
        [],
    )
    (other,) = {each["id"] for each in guard.review("list")["writes"]} - {write}
    assert "hunter2" not in str(guard.review("show", id=other))
    assert guard.review("show", id=other, reveal=True, by="ann")["args"] == {"password": "hunter2"}


def test_a_sealed_0_1_0_guard_says_that_it_is_too_old(caplog):
    with Guard(ledger=":memory:", guard=SEALED_0_1_0) as guard:
        guard.read_in_background()
        until(lambda: caplog.records and not threads())
        assert [record.getMessage()[:70] for record in caplog.records] == [
            "nothing is read back in the background: this component is too old for "
        ]
        for newer in (
            lambda: guard.hear(key="k"),
            lambda: guard.settlement("0" * 20),
            lambda: guard.review("list", tool="charge"),
            lambda: guard.review("show", id="0" * 20, reveal=True),
        ):
            with pytest.raises(CommandError, match="too old"):
                newer()
        assert guard.tool(lambda: "added", name="add_note")() == "added"
