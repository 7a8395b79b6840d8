"""LangGraph stops on an unknown write. The model is scripted, and effects are counted at the service."""

import asyncio
import json
import multiprocessing
import re
import time

import pytest
from frameworks import AsyncLangChain, LangChain
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from onceguard import Guard
from onceguard.langchain import GuardMiddleware
from world import ASK, DECLARED, PATIENCE, READ_BACK, ROOT, SEALED_0_1_0, states

CONFIG = {"configurable": {"thread_id": "chat"}}


class Stopping:
    def middleware(self):
        return [GuardMiddleware(self.guard, interrupt_on_unknown=True)]

    @property
    def asked(self):
        return {each.id: each.value for each in self.state.get("__interrupt__", ())}

    @property
    def question(self):
        (value,) = self.asked.values()
        return value


class Sync(Stopping, LangChain):
    pass


class Async(Stopping, AsyncLangChain):
    pass


both = pytest.mark.parametrize("framework", [Sync, Async])


class Bank:
    """One fault for each of a customer's requests in turn: "lose-request", "lose-answer" or none."""

    def __init__(self, **faults):
        self.requests, self.charges = [], []

        def charge(customer: str, amount: int = 1, note: str = "") -> str:
            fault = next(iter(faults.get(customer, [])[self.requests.count(customer) :]), None)
            self.requests.append(customer)
            if fault != "lose-request":
                self.charges.append(customer)
            if fault:
                raise TimeoutError("no answer")
            return f"charged {customer}"

        self.charge = charge


def calls(*customers, **args):
    return [[(customer, "charge", {"customer": customer, **args}) for customer in customers]]


def choose(question, outcome):
    (choice,) = (each for each in question["choices"] if outcome in (each["resume"]["outcome"], each["label"]))
    return choice["resume"]


@both
def test_it_stops_until_the_write_is_settled_and_sends_nothing_twice(guard_with, framework):
    guard, bank = guard_with(DECLARED), Bank(c1=["lose-answer"])
    agent = framework(guard, [bank.charge], calls("c1"))
    assert agent.run() is None
    first = agent.question
    assert (first["onceguard"], first["tool"], first["args"]) == ("unknown", "charge", {"customer": "c1"})
    assert first["write"] in first["question"] and first["look"] and json.dumps(first)
    for again in (agent.resume_from_checkpoint, lambda: agent.resume(True), lambda: agent.resume({"outcome": "x"})):
        assert (again(), agent.question["write"], agent.seen) == (None, first["write"], [])
    guard.hear(key=guard.review("show", id=first["write"])["key"], result="charged, says the bank")
    assert agent.resume_from_checkpoint() == "Done."
    assert (bank.requests, agent.seen[0].splitlines()[0]) == (["c1"], "charged, says the bank")


@both
def test_an_answer_counts_only_for_its_own_attempt(guard_with, framework):
    guard, bank = guard_with(DECLARED), Bank(c1=["lose-request", "lose-answer"])
    agent = framework(guard, [bank.charge], calls("c1"))
    agent.run()
    did_not_happen = choose(agent.question, "not-applied")
    assert (agent.resume(did_not_happen), agent.question["attempt"], agent.question["refused"]) == (None, 2, None)
    assert (agent.resume_from_checkpoint(), agent.resume(did_not_happen)) == (None, None)
    assert "has changed" in agent.question["refused"]
    assert agent.resume({**choose(agent.question, "applied"), "by": "ann"}) == "Done."
    assert (bank.requests, bank.charges) == (["c1", "c1"], ["c1"])
    assert guard.review("list")["writes"][0]["evidence"]["by"] == "ann"


def test_an_answer_does_not_overrule_a_settlement_or_reach_another_thread(guard_with):
    guard, bank = guard_with(DECLARED), Bank(c1=["lose-answer"], c2=["lose-answer"])
    guard.tool(bank.charge)
    with guard.scope("another"):
        another_s = guard.call("charge", {"customer": "c2"}).details["write"]
    agent = Sync(guard, [bank.charge], calls("c1"))
    agent.run()
    did_not_happen = choose(agent.question, "not-applied")
    assert agent.resume({**did_not_happen, "write": another_s}) is None
    guard.review("resolve", id=agent.question["write"], outcome="applied")
    assert agent.resume(did_not_happen) == "Done."
    assert (bank.requests, sorted(states(guard))) == (["c2", "c1"], ["applied", "unknown"])


def test_an_answer_is_recorded_before_the_write_can_be_presumed_lost(guard_with):
    policy = DECLARED + 'max_wait = "0s"\npresume_lost_after = "5s"\nclock_skew = "0s"\n' + READ_BACK
    guard, bank = guard_with(policy), Bank(c1=["lose-answer"])
    guard.tool(lambda customer: [], name="list_charges")
    agent = Sync(guard, [bank.charge], calls("c1"))
    agent.run()
    time.sleep(max(0, agent.question["retry_at"] / 1000 - time.time()) + 0.05)
    assert (agent.resume(choose(agent.question, "applied")), bank.requests) == ("Done.", ["c1"])


@both
def test_parallel_calls_are_answered_one_by_one(guard_with, framework):
    guard, bank = guard_with(DECLARED), Bank(c1=["lose-answer"], c2=["lose-request"])
    agent = framework(guard, [bank.charge], calls("c1", "c2", "c3"))
    agent.run()
    asked = {value["args"]["customer"]: (id, value) for id, value in agent.asked.items()}
    assert sorted(asked) == ["c1", "c2"]
    assert agent.resume({asked["c2"][0]: choose(asked["c2"][1], "not-applied")}) is None
    assert list(agent.asked) == [asked["c1"][0]]
    assert agent.resume({asked["c1"][0]: choose(asked["c1"][1], "applied")}) == "Done."
    assert (sorted(bank.charges), len(bank.requests)) == (["c1", "c2", "c3"], 4)


def test_in_one_tool_node_a_resume_does_not_approve_the_call_beside_it(guard_with):
    guard, bank = guard_with(DECLARED + ASK), Bank(c1=["lose-answer"])
    middleware = GuardMiddleware(guard, interrupt_on_unknown=True)
    node = ToolNode(
        [StructuredTool.from_function(bank.charge, description="A tool.")], wrap_tool_call=middleware.wrap_tool_call
    )
    graph = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile(InMemorySaver())
    made = [("c1", 1), ("c2", 500), ("c3", 1)]
    message = AIMessage(
        "", tool_calls=[{"id": c, "name": "charge", "args": {"customer": c, "amount": n}} for c, n in made]
    )

    (unknown,) = graph.invoke({"messages": [message]}, CONFIG)["__interrupt__"]
    guard.review("resolve", id=unknown.value["write"], outcome="applied")
    (approval,) = graph.invoke(Command(resume=True), CONFIG)["__interrupt__"]
    assert (approval.value["args"]["customer"], "c2" in bank.requests) == ("c2", False)
    (approval,) = graph.invoke(None, CONFIG)["__interrupt__"]
    assert "c2" not in bank.requests
    assert "__interrupt__" not in graph.invoke(Command(resume=choose(approval.value, "Approve")), CONFIG)
    assert sorted(bank.requests) == ["c1", "c2", "c3"]


@both
def test_the_tool_s_own_interrupt_gets_neither_the_approval_nor_the_answer(guard_with, framework):
    guard, bank, got = guard_with(DECLARED + ASK), Bank(c1=["lose-request"]), []

    def charge(customer: str, amount: int) -> str:
        if bank.requests:
            got.append(interrupt("Which card?"))
        return bank.charge(customer)

    agent = framework(guard, [charge], calls("c1", amount=500))
    assert (agent.run(), agent.resume(True), agent.question["onceguard"]) == (None, None, "unknown")
    assert (agent.resume(choose(agent.question, "not-applied")), agent.question) == (None, "Which card?")
    assert (agent.resume("Visa"), got, bank.charges) == ("Done.", ["Visa"], ["c1"])


def test_an_approval_that_ran_out_during_the_wait_is_asked_for_again(guard_with):
    guard, bank = guard_with(DECLARED + ASK + 'expires = "4s"'), Bank(c1=["lose-request"])
    agent = Sync(guard, [bank.charge], calls("c1", amount=500))
    assert (agent.run(), agent.resume(True)) == (None, None)
    time.sleep(4.05)
    assert agent.resume(choose(agent.question, "not-applied")) is None
    assert (agent.question["onceguard"], bank.charges) == ("approval", [])
    assert (agent.resume(choose(agent.question, "Approve")), bank.charges) == ("Done.", ["c1"])


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_another_process_resumes_from_a_durable_checkpoint(guard_with, tmp_path):
    guard, bank = guard_with(DECLARED), Bank(c1=["lose-request"])
    agent = Sync(guard, [bank.charge], calls("c1"), checkpoint=tmp_path / "graph.db")
    agent.run()
    agent.agent.checkpointer.conn.close()

    def resume():
        bank = Bank()
        agent = Sync(guard_with(DECLARED), [bank.charge], calls("c1"), checkpoint=tmp_path / "graph.db")
        agent.build()
        (asked,) = agent.agent.get_state(CONFIG).interrupts
        assert (agent.resume_from_checkpoint(), bank.requests) == (None, [])
        assert (agent.resume(choose(asked.value, "not-applied")), bank.charges) == ("Done.", ["c1"])

    other = multiprocessing.get_context("fork").Process(target=resume, daemon=True)
    other.start()
    other.join(PATIENCE)
    assert (other.exitcode, bank.charges, states(guard)) == (0, [], ["applied"])


def test_a_graph_inside_another_stops_and_is_answered(guard_with):
    guard, bank = guard_with(DECLARED), Bank(c1=["lose-request", "lose-answer"])
    agent = Sync(guard, [bank.charge], calls("c1"))
    agent.build()
    inner = agent.agent.copy({"checkpointer": None})
    agent.agent = StateGraph(MessagesState).add_node("inner", inner).add_edge(START, "inner").compile(InMemorySaver())
    assert (agent.run(), agent.resume(choose(agent.question, "not-applied"))) == (None, None)
    assert agent.resume(dict.fromkeys(agent.asked, choose(agent.question, "applied"))) == "Done."
    assert (bank.requests, bank.charges) == (["c1", "c1"], ["c1"])


def test_the_documented_program_awaits_the_background_and_resumes(guard_with):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "examples/recipes/python.md").read_text(), re.DOTALL)
    (example,) = (block for block in blocks if "async def run_to_end" in block)
    notes = []

    async def charge(customer: str, note: str = "") -> str:
        notes.append({"note": note})
        raise TimeoutError("no answer")

    async def list_charges(customer: str) -> list:
        return notes if "graph" in stopped else []

    async def main():
        guard.read_in_background()
        settle = guard.asettlement
        guard.asettlement = lambda *args, **options: stopped.add("graph") or settle(*args, **options)
        return await names["run_to_end"](agent.agent, {"messages": [("user", "Go.")]}, CONFIG)

    with guard_with(DECLARED + 'max_wait = "0s"\n' + READ_BACK) as guard:
        stopped, names = set(), {"guard": guard}
        exec(example, names)
        tools = [StructuredTool.from_function(coroutine=each, description="A tool.") for each in (charge, list_charges)]
        agent = Async(guard, tools, calls("c1"))
        agent.build()
        assert asyncio.run(main())["messages"][-1].text == "Done."
    assert (len(notes), stopped) == (1, {"graph"})


def test_a_sealed_0_1_0_guard_stops_too_and_offers_no_choice():
    guard, requests = Guard(ledger=":memory:", guard=SEALED_0_1_0), []

    def add_note(text: str) -> str:
        requests.append(text)
        raise TimeoutError("no answer")

    agent = Sync(guard, [add_note], [[("1", "add_note", {"text": "Tea"})]])
    assert (agent.run(), agent.question["choices"]) == (None, [])
    guard.review("resolve", id=agent.question["write"], outcome="applied")
    assert (agent.resume_from_checkpoint(), requests) == ("Done.", ["Tea"])
