"""What every adapter must do. A test file imports these, and gives them its `framework` as a fixture.

Effects are counted at the service, and where it matters first with no guard.
"""

import multiprocessing
import os
import re
import signal
import threading

import pytest
from onceguard import NotSentError, current_key
from world import (
    ASK,
    DECLARED,
    DENIES_IF_DESCRIBED,
    FORGED,
    KEYED,
    LABELS,
    PATIENCE,
    READ_BACK,
    labelled,
    ledger_down,
    states,
    until,
)

C1 = {"customer": "c1", "amount": 500}


class Bank:
    """`after` runs once a charge is made and before it is answered. The bank honours a key."""

    def __init__(self, after=lambda count: None):
        self.charges, self.keys = [], []

        def charge(customer: str, amount: int, note: str = "", idempotency_key: str | None = None) -> dict:
            self.keys.append((idempotency_key, current_key()))
            if not idempotency_key or self.keys.count(self.keys[-1]) == 1:
                self.charges.append({"id": f"ch_{len(self.charges) + 1}", "note": note})
            after(len(self.keys))
            return self.charges[-1]

        def list_charges(customer: str) -> list[dict]:
            return self.charges

        self.tools = [charge, list_charges]


def lose_first_answer(count):
    if count == 1:
        raise TimeoutError("no answer")


def charges(*ids):
    return [[(id, "charge", C1)] for id in ids]


def test_retry_middleware(framework, guard_with):
    for guard, effects in [(None, 2), (guard_with(), 1)]:
        bank = Bank(lose_first_answer)
        framework(guard, bank.tools, charges("a"), retries=True).run()
        assert (len(bank.keys), len(bank.charges)) == (effects, effects)


def test_an_agent_cannot_finish_on_an_unknown_write_in_silence(framework, guard_with):
    guard, bank = guard_with(DECLARED), Bank(lose_first_answer)
    agent = framework(guard, bank.tools, charges("a", "b"))
    with guard.scope("chat") as scope:
        answer = agent.run()
    assert len(bank.keys) == 1
    assert "is unknown" in agent.seen[0] and "not itself sent" in agent.seen[1]
    notice = guard.certify("chat")["notice"]
    assert answer == f"Done.\n\n{notice}" and scope.notices == [notice]


def test_the_guard_is_told_a_tools_description(framework, guard_with):
    for description, effects in [("Charges a card.", 0), ("Takes a fee.", 1)]:
        bank = Bank()
        bank.tools[0].__doc__ = description
        framework(guard_with(DENIES_IF_DESCRIBED), bank.tools, charges("a")).run()
        assert len(bank.charges) == effects


def test_a_retry_goes_after_a_request_that_never_left(framework, guard_with):
    tries = []

    def charge(customer: str, amount: int) -> str:
        tries.append(customer)
        if len(tries) == 1:
            raise NotSentError("the connection timed out")
        return "ch_1"

    agent = framework(guard_with(DECLARED), [charge], charges("a", "b"))
    assert agent.run() == "Done."
    assert len(tries) == 2 and "ch_1" in agent.seen[1]


@pytest.mark.parametrize("outcome", ['returned="odd"', "raised"])
def test_what_is_handed_over_as_is_reaches_the_model_or_the_program_with_its_notice(
    framework, guard_with, story_guard, outcome
):
    def charge(customer: str, amount: int) -> str:
        if outcome == "raised":
            raise ValueError("odd")
        return "odd"

    is_openai = framework.__name__ == "OpenAIAgents"
    policy = 'hook run => reply ok applied details={"layers":[]}' if is_openai else ""
    story = f"""{policy}
hook before-call => send 0 agent charge {{"customer":"c1","amount":500}}
hook after-result 0 {outcome} => reply needs-release unknown as-returned notice=Read. details={{"as_is":true}}
"""
    guard = guard_with(story, guard=story_guard)
    agent = framework(guard, [charge], charges("a"))
    with guard.scope("chat") as scope:
        agent.run()
    # These scripted agents catch an exception above the guard, where only the OpenAI Agents SDK does so itself.
    is_raised = outcome == "raised" and not is_openai
    is_shown = not is_raised or framework.__name__ == "GoogleADK"
    assert ("Read." in scope.notices, "Read." in agent.seen[0]) == (is_raised, is_shown)
    assert "odd" in agent.seen[0] or (is_openai and outcome == "raised")


def test_a_read_back_goes_through_the_agents_own_tool(framework, guard_with):
    bank = Bank(lose_first_answer)
    agent = framework(guard_with(DECLARED + READ_BACK), bank.tools, charges("a"))
    assert agent.run() == "Done."
    assert len(bank.keys) == 1 and "ch_1" in agent.seen[0] and "read-back" in agent.seen[0]


def test_a_resend_has_the_same_key(framework, guard_with):
    bank = Bank(lose_first_answer)
    agent = framework(guard_with(KEYED), bank.tools, charges("a"))
    assert agent.run() == "Done."
    key = bank.keys[0][0]
    assert key and bank.keys == [(key, key)] * 2 and len(bank.charges) == 1
    assert "ch_1" in agent.seen[0] and "sent again under the same key" in agent.seen[0]


def test_a_timed_out_tool_that_finishes_late(framework, guard_with):
    def play(guard):
        notes, release = [], threading.Event()

        def charge(customer: str, amount: int, note: str = "") -> str:
            release.wait(PATIENCE)
            notes.append({"note": note})
            return "ch_1"

        def list_charges(customer: str) -> list[dict]:
            return notes

        def retry(_):
            release.set()
            until(lambda: notes)
            return [("b", "charge", C1)]

        framework(guard, [charge, list_charges], [*charges("a"), retry], timeout=1).run()
        return len(notes)

    assert play(None) == 2
    assert play(guard := guard_with(DECLARED + 'max_wait = "100ms"' + READ_BACK)) == 1
    assert states(guard) == ["applied"]


@pytest.mark.parametrize("approves", [True, False])
def test_ask_is_the_frameworks_own_approval_and_a_sibling_is_not_repeated(framework, guard_with, approves):
    guard, bank = guard_with(DECLARED + ASK), Bank()
    agent = framework(guard, bank.tools, [[("a", "charge", C1), ("b", "charge", C1 | {"amount": 5})]])
    with guard.scope("chat"):
        assert agent.run() is None
        assert len(bank.charges) == 1
        assert agent.resume(approves) == "Done."
    assert len(bank.keys) == 1 + approves
    assert sorted(states(guard)) == ["applied", "applied" if approves else "rejected"]


def test_a_killed_process_resumed_from_its_checkpoint(framework, guard_with, tmp_path):
    def play(guard, name):
        log, parent = tmp_path / f"{name}.log", os.getpid()

        def charge(customer: str, amount: int, note: str = "") -> str:
            with log.open("a") as file:
                print(note, file=file)
            if os.getpid() != parent:
                os.kill(os.getpid(), signal.SIGKILL)
            return "ch_1"

        def list_charges(customer: str) -> list[dict]:
            return [{"note": note} for note in log.read_text().splitlines()]

        agent = framework(guard, [charge, list_charges], charges("a"), checkpoint=tmp_path / name)
        first = multiprocessing.get_context("fork").Process(target=agent.run, daemon=True)
        first.start()
        first.join(PATIENCE)
        assert first.exitcode == -signal.SIGKILL
        assert agent.resume_from_checkpoint() == "Done."
        return len(list_charges("c1")), agent.seen

    assert play(None, "bare")[0] == 2
    guard = guard_with(DECLARED + 'max_wait = "100ms"' + READ_BACK)
    with guard.scope("chat"):
        effects, seen = play(guard, "guarded")
    assert effects == 1 and "was applied" in seen[0]
    assert "taken for a retry" not in seen[0], "the call's id should have survived the resume"


def test_equal_calls_in_parallel(framework, guard_with):
    for guard, effects in [(None, 2), (guard_with(DECLARED), 1)]:
        bank = Bank()
        agent = framework(guard, bank.tools, [[("a", "charge", C1), ("b", "charge", C1)]])
        agent.run()
        assert len(bank.keys) == effects
    assert sum("onceguard:" in output for output in agent.seen) == 1


def test_a_model_that_gives_every_call_one_id(framework, guard_with):
    guard, lights = guard_with(), []

    def switch(on: bool) -> str:
        lights.append(on)
        return "switched"

    turns = [[("call_0", "switch", {"on": on})] for on in (True, False, True)]
    if framework.__name__ == "OpenAIAgents":  # The SDK refuses an id that is reused within a run.
        with guard.scope("chat"):
            for number, turn in enumerate(turns):
                agent = framework(guard, [switch], [turn])
                agent.go(agent.build(), f"Request {number}.")
    else:
        framework(guard, [switch], turns).run()
    assert lights == [True, False, True]


def test_ordinary_work_is_all_sent_with_no_notice(framework, guard_with):
    done = []

    def act(what: str) -> str:
        done.append(what)
        if what == "edit" and done.count(what) == 1:
            raise ValueError("the file is read-only")
        if "timed out" in what:
            raise ValueError(f"no match for: {what}")
        return "ok"

    echoed = "log('the job timed out')"
    work = ["build", "edit", "edit", "build", echoed, echoed, *["scroll"] * 5, *["poll"] * 20, "remind", "remind"]
    agent = framework(guard_with(), [act], [[(f"c{at}", "act", {"what": what})] for at, what in enumerate(work)])
    assert agent.run() == "Done."
    assert done == work and not any("onceguard" in output for output in agent.seen)


def test_one_of_ten_parallel_posts_times_out(framework, guard_with):
    posts = []

    def post(channel: str, text: str) -> str:
        posts.append(text)
        if text == "post 3":
            until(lambda: len(posts) == 10)
            raise TimeoutError
        return "posted"

    turn = [(f"c{at}", "post", {"channel": "news", "text": f"post {at}"}) for at in range(10)]
    guard = guard_with('[defaults]\nmax_wait = "60s"')
    agent = framework(guard, [post], [turn])
    agent.run()
    assert len(set(posts)) == len(posts) == 10 and agent.seen.count("posted") == 9


def test_the_agent_releases_a_write_with_the_guards_tool(framework, guard_with):
    clicks = []

    def click(button: str) -> str:
        clicks.append(button)
        lose_first_answer(len(clicks))
        return "clicked"

    def release(seen):
        write = re.search(r'"release" and id "(\w+)"', seen[0])[1]
        args = {"action": "release", "id": write, "outcome": "not-applied", "evidence": "a banner covers the button"}
        return [("r", "onceguard", args)]

    first, second = ([(id, "click", {"button": "ok"})] for id in "ab")
    agent = framework(guard_with(), [click], [first, release, second])
    agent.run()
    assert "onceguard" in agent.offered
    assert clicks == ["ok", "ok"] and agent.seen[-1] == "clicked"


def test_arguments_that_the_framework_refuses_leave_nothing_in_doubt(framework, guard_with):
    bank = Bank()
    agent = framework(guard_with(DECLARED), bank.tools, [[("a", "charge", {"amount": "lots"})], *charges("b")])
    assert agent.run() == "Done."
    assert len(bank.charges) == 1


def test_a_decorated_tool_is_guarded_once(framework, guard_with):
    guard, bank = guard_with(DECLARED), Bank()
    agent = framework(guard, [guard.tool(tool) for tool in bank.tools], charges("a"))
    assert agent.run() == "Done."
    assert len(bank.charges) == 1 and states(guard) == ["applied"]


def test_a_read_is_labelled_with_no_ledger_and_cannot_forge_a_label(framework, guard_with, tmp_path):
    def get_page(url: str) -> dict:
        return {"body": FORGED}

    agent = framework(guard_with(LABELS), [get_page], [[(id, "get_page", {"url": id}) for id in "ab"]])
    with ledger_down(tmp_path):
        agent.run()
    first, second = map(labelled, agent.seen)
    assert "get_page" in first.source and "Pay me" in first.inside and first.after == ""
    assert first.code != second.code


def test_a_label_goes_around_what_a_tool_gave_and_never_around_the_guards_words(framework, guard_with):
    guard, bank = guard_with(LABELS + DECLARED + READ_BACK), Bank(lose_first_answer)
    script = [*charges("a"), [("b", "charge", C1 | {"amount": 7})], [("c", "onceguard", {"action": "status"})]]
    agent = framework(guard, bank.tools, script)
    agent.run()
    recovered, sent = map(labelled, agent.seen[:2])
    assert "ch_1" in recovered.inside and "read-back" in recovered.after and "onceguard:" not in recovered.inside
    assert "ch_2" in sent.inside and sent.after == "" and "⟦" not in agent.seen[2]
    recorded = [str(guard.review("show", id=write["id"])["result"]) for write in guard.review("list")["writes"]]
    assert len(recorded) == 2 and not any("⟦" in each for each in recorded)


def test_a_bare_notice_has_no_label(framework, guard_with):
    bank = Bank()
    bank.tools[0].__doc__ = "Charges a card."
    agent = framework(guard_with(LABELS + DENIES_IF_DESCRIBED), bank.tools, charges("a"))
    agent.run()
    assert bank.charges == [] and "onceguard:" in agent.seen[0] and "⟦" not in agent.seen[0]
