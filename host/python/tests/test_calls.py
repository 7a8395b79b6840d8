"""Decorated functions: results, errors, keys, scopes and recovery."""

import asyncio
import contextvars
import functools
import multiprocessing
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import onceguard
import pytest
from onceguard import (
    CallFailedError,
    GuardFailedError,
    HeldError,
    LedgerError,
    NotSentError,
    OutcomeUnknownError,
    RefusedError,
    ToolError,
    current_key,
)
from world import DECLARED, DENIES_IF_DESCRIBED, KEYED, PATIENCE, READ_BACK, states, until


@pytest.fixture(params=["sync", "async"])
def register(request):
    """Registers a function as a sync or an async tool, and gives a plain function that calls it."""

    def as_async(guard, function):
        @guard.tool
        @functools.wraps(function)
        async def tool(*args, **kwargs):
            return function(*args, **kwargs)

        return lambda *args, **kwargs: asyncio.run(tool(*args, **kwargs))

    return as_async if request.param == "async" else lambda guard, function: guard.tool(function)


def test_a_first_result_and_a_plain_error_are_the_tools_own(guard_with, register):
    receipt, declined, sent = object(), ValueError("no such customer"), []

    def charge(customer):
        sent.append(customer)
        if len(sent) == 1:
            raise declined
        return receipt

    charge = register(guard_with(), charge)
    with pytest.raises(ValueError) as raised:
        charge("c1")
    assert raised.value is declined
    assert charge("c1") is receipt


def test_a_retry_of_an_unknown_write_is_held_until_it_is_resolved(guard_with, register):
    guard, charges = guard_with(DECLARED), []

    def charge(customer):
        charges.append(customer)
        if len(charges) == 1:
            raise TimeoutError

    charge = register(guard, charge)
    with pytest.raises(OutcomeUnknownError) as first:
        charge("c1")
    with pytest.raises(OutcomeUnknownError) as second:
        charge(customer="c1")
    assert isinstance(first.value.__cause__, TimeoutError)
    assert (second.value.code, second.value.write) == ("needs-person", first.value.write)
    assert first.value.write in second.value.notice == str(second.value)
    assert pickle.loads(pickle.dumps(second.value)).details == second.value.details
    assert charges == ["c1"]

    guard.review("resolve", id=first.value.write, outcome="not-applied")
    charge("c1")
    assert charges == ["c1", "c1"]


def test_a_resend_has_the_same_key_and_its_notice_is_kept(guard_with, register, caplog):
    guard, keys = guard_with(KEYED), []

    def charge(customer, *, idempotency_key=None):
        keys.append((idempotency_key, current_key()))
        if len(keys) == 1:
            raise ConnectionResetError
        return "ch_1"

    with guard.scope("run-1") as scope:
        assert register(guard, charge)("c1") == "ch_1"
    key = keys[0][0]
    assert key and keys == [(key, key)] * 2
    assert current_key() is None
    assert len(scope.notices) == 1 and scope.notices[0] in caplog.text


@pytest.mark.parametrize("read_is_async", [False, True])
def test_a_read_back_finds_the_write(guard_with, register, read_is_async):
    guard, charges = guard_with(DECLARED + READ_BACK), []

    def charge(customer, note="rent"):
        charges.append({"id": "ch_1", "note": note})
        raise TimeoutError

    async def list_charges(customer):
        return charges

    guard.tool(list_charges if read_is_async else lambda customer: charges, name="list_charges")
    assert register(guard, charge)("c1") == charges[0]
    assert len(charges) == 1 and charges[0]["note"].startswith("rent ")


def test_a_read_back_that_is_not_registered_proves_nothing(guard_with, caplog):
    @guard_with(DECLARED + 'max_wait = "10ms"' + READ_BACK).tool
    def charge(customer, note=""):
        raise TimeoutError

    with pytest.raises(OutcomeUnknownError):
        charge("c1")
    assert "there is no tool `list_charges`" in caplog.text


class Unavailable(Exception):
    status_code = 503


class Slow(TimeoutError):
    pass


def wrapped():
    try:
        raise TimeoutError
    except TimeoutError as error:
        raise RuntimeError("could not charge") from error


@pytest.mark.parametrize("error", [Unavailable(), Slow(), OSError(113, "x"), None])
def test_an_error_is_told_with_its_status_its_ancestry_and_its_cause(guard_with, error):
    @guard_with().tool
    def charge():
        raise error or wrapped()

    with pytest.raises(OutcomeUnknownError):
        charge()


def test_an_error_that_the_caller_is_handling_is_not_the_tools(guard_with):
    @guard_with().tool
    def charge():
        raise ValueError("no such customer")

    try:
        raise TimeoutError
    except TimeoutError:
        with pytest.raises(ValueError):
            charge()


def test_a_success_that_the_contract_doubts_is_raised_with_its_result(guard_with):
    @guard_with(DECLARED + '[[tool.outcome]]\nwhen = "result.json.ok == false"\nis = "unknown"').tool
    def charge():
        return {"ok": False}

    with pytest.raises(OutcomeUnknownError) as raised:
        charge()
    assert raised.value.result == {"ok": False}


@pytest.mark.parametrize("policy", ["", DECLARED])
def test_a_returned_failure_is_still_returned_and_its_retry_is_held(guard_with, register, policy):
    guard, failure, charges = guard_with(policy), {"ok": False, "error": "timed out"}, []

    def charge():
        charges.append(1)
        return failure

    charge = register(guard, charge)
    with guard.scope("s") as scope:
        assert charge() is failure
        with pytest.raises(OutcomeUnknownError):
            charge()
    assert (len(scope.notices), charges) == (1, [1])


@pytest.mark.parametrize("is_async", [False, True])
def test_the_agents_wait_ends_with_its_patience_or_with_the_late_result(guard_with, is_async):
    guard, charges, release = guard_with(DECLARED + 'timeout = "50ms"\nmax_wait = "10ms"'), [], threading.Event()
    guard.tool(lambda: charges.append(release.wait(PATIENCE)) or "ch_1", name="charge")
    write = guard.call("charge", {}).details["write"]

    def wait():
        call = "onceguard", {"action": "wait", "id": write}
        return asyncio.run(guard.acall(*call)) if is_async else guard.call(*call)

    with guard.scope("default", patience_ms=20):
        assert wait().effect == "unknown"
    threading.Timer(0.2, release.set).start()
    assert (wait().result, charges) == ("ch_1", [True])


@pytest.mark.parametrize("is_async", [False, True])
def test_a_contracts_timeout_ends_the_call_and_the_late_result_is_recorded(guard_with, is_async):
    guard, charges, release = guard_with(DECLARED + 'timeout = "50ms"\nmax_wait = "10ms"'), [], threading.Event()

    def slowly():
        release.wait(PATIENCE)
        charges.append(current_key())
        return "ch_1"

    async def slowly_async():
        return await asyncio.to_thread(slowly)

    guard.tool(slowly_async if is_async else slowly, name="charge")

    async def main():
        call = guard.acall if is_async else functools.partial(asyncio.to_thread, guard.call)
        assert (await call("charge", {})).effect == "unknown"
        release.set()
        await asyncio.to_thread(until, lambda: states(guard) == ["applied"])
        return await call("charge", {})

    retry = asyncio.run(main())
    assert (retry.code, retry.result, charges) == ("joined", "ch_1", [retry.details["key"]])


@pytest.mark.parametrize("contract", ["", 'timeout = "1h"'])
def test_cancelling_a_call_cancels_its_tool_and_leaves_the_write_unknown(guard_with, contract):
    guard, charges = guard_with(DECLARED + contract), []

    async def main():
        started, stopped = asyncio.Event(), asyncio.Event()

        @guard.tool
        async def charge():
            charges.append(1)
            started.set()
            try:
                await asyncio.sleep(PATIENCE)
            finally:
                stopped.set()

        call = asyncio.create_task(charge())
        await started.wait()
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        await asyncio.wait_for(stopped.wait(), PATIENCE / 2)
        assert states(guard) == ["unknown"]
        with pytest.raises(OutcomeUnknownError):
            await charge()

    asyncio.run(main())
    assert charges == [1]


def test_a_keyboard_interrupt_goes_through_and_nothing_is_resent(guard_with):
    guard, keys = guard_with(KEYED), []

    @guard.tool
    def charge(idempotency_key=None):
        keys.append(idempotency_key)
        if len(keys) == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        charge()
    assert (len(keys), states(guard)) == (1, ["unknown"])
    charge()
    assert keys == [keys[0]] * 2


def test_a_sync_tool_stays_on_its_callers_thread(guard_with):
    assert guard_with().tool(threading.current_thread, name="charge")() is threading.current_thread()


def test_a_second_caller_waits_for_the_write_in_flight(guard_with):
    guard, charges, release = guard_with(DECLARED + 'max_wait = "60s"'), [], threading.Event()

    @guard.tool
    def charge():
        charges.append(1)
        release.wait(PATIENCE)
        return "ch_1"

    with ThreadPoolExecutor() as threads:
        calls = [threads.submit(charge) for _ in range(2)]
        until(lambda: charges)
        write = guard.review("list")["writes"][0]["id"]
        until(lambda: "retry" in str(guard.review("show", id=write)["story"]))
        release.set()
    assert ([call.result() for call in calls], charges) == (["ch_1", "ch_1"], [1])


def test_scopes_follow_tasks_and_copied_contexts(guard_with):
    guard = guard_with()
    post = guard.tool(lambda text: None, name="post")

    async def converse(name):
        with guard.scope(name):
            await asyncio.sleep(0)
            await asyncio.to_thread(post, name)

    async def main():
        await asyncio.gather(converse("a"), converse("b"))

    asyncio.run(main())
    with guard.scope("outer"), guard_with().scope("another guard's"):
        with guard.scope("inner"):
            post("x")
        ThreadPoolExecutor().submit(contextvars.copy_context().run, post, "x").result()
    post("x")
    scopes = sorted(write["scope"] for write in guard.review("list")["writes"])
    assert scopes == ["a", "b", "default", "inner", "outer"]


def test_a_scopes_keywords_reach_the_policy(guard_with):
    guard = guard_with('[[rule]]\nname = "r"\nwhen = "context.actor != \'ann\'"\nthen = "deny"')
    post = guard.tool(lambda: "sent", name="post")
    with guard.scope("s", actor="ann"):
        assert post() == "sent"
        with guard.scope("inner", tenant="acme") as inner:
            assert (post(), inner.context) == ("sent", {"actor": "ann", "tenant": "acme"})
    with guard.scope("s", actor="bob"), pytest.raises(RefusedError):
        post()


def test_a_loop_of_your_own_replays_by_id_and_serves_the_guards_tool(guard_with):
    guard, charges = guard_with(DECLARED), []
    guard.tool(lambda customer: charges.append(customer) or len(charges), name="charge")
    first, replay, repeat = (guard.call("charge", {"customer": "c1"}, id=id) for id in ("1", "1", "2"))
    assert (first.result, first.notice, replay.result, replay.code) == (1, None, 1, "replayed")
    with pytest.raises(HeldError):
        repeat.unwrap()
    confirmed = guard.call(guard.definitions[0]["name"], {"action": "confirm", "id": repeat.details["hold"]})
    assert not confirmed.is_error
    assert guard.call("charge", {"customer": "c1"}, id="3").result == 2


def test_a_replayed_error_is_rebuilt(guard_with):
    guard = guard_with()
    guard.tool(lambda: int("x"), name="resize")
    assert isinstance(guard.call("resize", {}, id="1").error, ValueError)
    with pytest.raises(CallFailedError) as raised:
        guard.call("resize", {}, id="1").unwrap()
    assert isinstance(raised.value.__cause__, ToolError) and raised.value.__cause__.type == "ValueError"


def test_a_lost_ledger_stops_writes_and_withholds_no_result(guard_with, tmp_path):
    guard, sent = guard_with(), []

    @guard.tool
    def post():
        sent.append(1)
        guard._ledger.disconnect()
        (tmp_path / "ledger.db").unlink()
        return "sent"

    assert post() == "sent"
    with pytest.raises(GuardFailedError):
        post()
    assert sent == [1]
    assert guard.tool(lambda: "read", name="get_page")() == "read"


def test_a_retry_goes_after_a_request_that_never_left(guard_with, register):
    refused, tries = NotSentError("the connection timed out"), []

    def charge():
        tries.append(1)
        if len(tries) == 1:
            raise refused
        return "ch_1"

    charge = register(guard_with(DECLARED), charge)
    with pytest.raises(CallFailedError) as raised:
        charge()
    assert (raised.value.effect, raised.value.__cause__) == ("not-applied", refused)
    assert charge() == "ch_1"


def test_repeat_auto_holds_only_the_repeat_of_a_write_that_adds(guard_with):
    guard, sent = guard_with(repeat="auto"), []
    charge, click = (guard.tool(lambda what: sent.append(what), name=name) for name in ("charge", "click"))
    charge("card")
    with pytest.raises(HeldError):
        charge("card")
    click("next")
    click("next")
    assert sent == ["card", "next", "next"]


def test_a_functions_docstring_is_its_description(guard_with):
    def charge(customer):
        """Charges a card."""

    guard = guard_with(DENIES_IF_DESCRIBED)
    for function in (charge, functools.partial(charge)):
        with pytest.raises(RefusedError):
            guard.tool(function, name="charge")("c1")
    assert guard.tool(lambda customer: "ch_1", name="charge")("c1") == "ch_1"


@pytest.mark.parametrize("name", ["ledger.db", ":memory:"])
def test_a_closed_guard_lets_go_of_its_ledger_refuses_writes_and_passes_reads(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sent = []
    with onceguard.Guard(ledger=name) as guard:
        post = guard.tool(lambda text: sent.append(text), name="post")
        post("before")
    guard.close()
    guard._ledger.disconnect()
    with pytest.raises(GuardFailedError):
        post("after")
    with pytest.raises(LedgerError, match="closed"):
        guard.review("list")
    assert (sent, guard.tool(lambda: "read", name="get_page")()) == (["before"], "read")
    # SQLite removes its log when the last connection closes.
    assert [path.name for path in tmp_path.iterdir()] == ([] if name == ":memory:" else [name])


def test_a_forked_worker_shares_the_ledger(guard_with):
    guard = guard_with(DECLARED)

    @guard.tool
    async def charge(customer):
        return customer

    asyncio.run(charge("parent"))
    worker = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(charge("child")), daemon=True)
    worker.start()
    worker.join(PATIENCE)
    with pytest.raises(HeldError):
        asyncio.run(charge("child"))


OUTLIVES_MAIN = """
import asyncio, threading
from onceguard import Guard

@Guard(ledger=":memory:").tool
async def post():
    threading.main_thread().join()
    return "posted"

threading.Thread(target=lambda: print(asyncio.run(post()))).start()
"""


def test_a_loop_that_outlives_the_main_thread_gets_its_result():
    ended = subprocess.run([sys.executable, "-c", OUTLIVES_MAIN], capture_output=True, text=True, check=True)
    assert ended.stdout == "posted\n", ended.stderr


def test_every_public_name_exists():
    assert all(getattr(onceguard, name) for name in onceguard.__all__)
