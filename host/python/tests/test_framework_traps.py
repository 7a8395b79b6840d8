"""What is peculiar to one framework."""

import asyncio
import sys
import threading
from dataclasses import dataclass

import agents
import pydantic_ai
import pytest
import tenacity
from agents.mcp import MCPServerStdio
from frameworks import AsyncLangChain, LangChain, OpenAIAgents, PydanticAI, retrying
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from onceguard import RetryBelowGuardWarning
from onceguard.langchain import GuardMiddleware
from pydantic import BaseModel
from stories import C1, Bank, charges, lose_first_answer
from world import ASK, DECLARED, PATIENCE, READ_BACK, states, until


@pytest.mark.parametrize("base", [LangChain, AsyncLangChain])
@pytest.mark.parametrize("fault", [lose_first_answer, lambda count: None])
def test_langchain_retry_middleware_below_the_guard(guard_with, base, fault):
    class WrongOrder(base):
        def middleware(self):
            return [GuardMiddleware(self.guard), ToolRetryMiddleware(initial_delay=0)]

    guard, bank = guard_with(), Bank(fault)
    with pytest.warns(RetryBelowGuardWarning) as warned:
        WrongOrder(guard, bank.tools, charges("a")).run()
    assert "List `GuardMiddleware` last" in str(warned[0].message)
    assert len(bank.keys) == 1 and states(guard) == ["unknown" if fault is lose_first_answer else "applied"]


def test_pydantic_ai_retrying_toolset_below_the_guard(guard_with):
    @dataclass
    class RetryingToolset(pydantic_ai.WrapperToolset):
        async def call_tool(self, *args):
            return await retrying(super().call_tool)(*args)

    class WrongOrder(PydanticAI):
        def toolsets(self):
            return [RetryingToolset(toolset) for toolset in super().toolsets()]

    guard, bank = guard_with(), Bank(lose_first_answer)
    with pytest.warns(RetryBelowGuardWarning, match="was not sent"):
        WrongOrder(guard, bank.tools, charges("a")).run()
    assert len(bank.keys) == 1 and states(guard) == ["unknown"]


def test_tenacity_below_the_guard(guard_with):
    with pytest.warns(RetryBelowGuardWarning, match="`charge` retries by itself"):
        guard_with().tool(tenacity.retry(Bank().tools[0]))


def test_langgraph_replays_the_sibling_of_an_interrupt_and_continues_the_other(guard_with):
    def play(guard):
        bank, answers = Bank(), []

        def confirm() -> str:
            answers.append(interrupt("sure?"))
            return "confirmed"

        tools = [StructuredTool.from_function(tool, description="A tool.") for tool in (bank.tools[0], confirm)]
        middleware = guard and GuardMiddleware(guard)
        node = (
            ToolNode([*tools, *middleware.tools], wrap_tool_call=middleware.wrap_tool_call)
            if guard
            else ToolNode(tools)
        )
        graph = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile(InMemorySaver())
        calls = [{"id": "a", "name": "charge", "args": C1}, {"id": "b", "name": "confirm", "args": {}}]
        config = {"configurable": {"thread_id": "chat"}}
        graph.invoke({"messages": [AIMessage("", tool_calls=calls)]}, config)
        outputs = graph.invoke(Command(resume="yes"), config)["messages"][1:]
        assert answers == ["yes"] and "ch_" in outputs[0].text and outputs[1].text == "confirmed"
        return len(bank.keys)

    assert (play(None), play(guard_with())) == (2, 1)


@pytest.mark.parametrize("framework", [LangChain, AsyncLangChain])
def test_a_tools_own_interrupt_does_not_get_the_approvals_answer(guard_with, framework):
    answers = []

    def charge(customer: str, amount: int) -> str:
        answers.append(interrupt("which card?"))
        return "ch_1"

    agent = framework(guard_with(ASK), [charge], charges("a"))
    assert agent.run() is None
    assert "allow `charge`" in agent.state["__interrupt__"][0].value["question"]
    assert agent.resume(True) is None
    assert agent.resume("visa") == "Done."
    assert answers == ["visa"]


@pytest.mark.parametrize("framework", [AsyncLangChain, PydanticAI])
def test_the_late_result_of_a_thread_is_heard_with_no_contract(guard_with, framework):
    guard, release, sent = guard_with('[defaults]\nmax_wait = "100ms"'), threading.Event(), []

    def charge(customer: str, amount: int) -> str:
        sent.append(customer)
        release.wait(PATIENCE)
        return "ch_1"

    def retry(_):
        release.set()
        until(lambda: states(guard) == ["applied"])
        return [("b", "charge", C1)]

    agent = framework(guard, [charge], [*charges("a"), retry], timeout=1)
    assert agent.run() == "Done."
    assert sent == ["c1"] and "ch_1" in agent.seen[1]


@pytest.mark.parametrize("shadow", [False, True])
@pytest.mark.parametrize("framework", [OpenAIAgents, PydanticAI])
def test_a_tools_own_timeout_reaches_the_model_with_the_notice(guard_with, framework, shadow):
    release = threading.Event()
    bank = Bank(lambda count: release.wait(PATIENCE))
    script = [*charges("a"), lambda seen: release.set() or []]
    agent = framework(guard_with('[defaults]\nmax_wait = "100ms"', shadow=shadow), bank.tools, script, timeout=1)
    agent.run()
    assert len(bank.keys) == 1 and ("imed out" if shadow else "is unknown") in agent.seen[0]


@pytest.mark.parametrize("framework", [OpenAIAgents, PydanticAI])
def test_a_tools_own_timeout_leaves_time_for_a_read_back(guard_with, framework):
    release = threading.Event()
    bank = Bank(lambda count: release.wait(PATIENCE))
    script = [*charges("a"), lambda seen: release.set() or []]
    agent = framework(guard_with(DECLARED + READ_BACK), bank.tools, script, timeout=2)
    assert agent.run() == "Done."
    assert len(bank.keys) == 1 and "ch_1" in agent.seen[0] and "read-back" in agent.seen[0]


@pytest.mark.parametrize("route", ["handoff", "as_tool", "clone"])
def test_openai_agents_guards_tools_by_whatever_route_they_come(guard_with, route):
    for guard, effects in [(None, 2), (guard_with(), 1)]:
        bank = Bank(lose_first_answer)
        inner = OpenAIAgents(None, bank.tools, [[], *charges("a", "b")][route != "handoff" :]).build()
        if route == "clone":
            agent = OpenAIAgents(guard, [], charges("a", "b")).build().clone(tools=inner.tools)
        elif route == "handoff":
            outer = OpenAIAgents(guard, [], [[("h", "transfer_to_scripted", {})]])
            agent = outer.build(handoffs=[agents.handoff(inner)])
        else:
            agent = OpenAIAgents(guard, [], [[("t", "bill", {"input": "Go."})]]).build()
            agent.tools.append(inner.as_tool("bill", "Bills."))
        asyncio.run(agents.Runner.run(agent, "Go."))
        assert len(bank.keys) == effects


def test_pydantic_ai_policy_sees_the_models_arguments_and_the_tool_gets_its_model(guard_with):
    class Charge(BaseModel):
        customer: str
        amount: int
        note: str = ""

    got = []

    def charge(order: Charge) -> str:
        got.append(order)
        return "ch_1"

    agent = PydanticAI(guard_with(DECLARED + READ_BACK + ASK), [charge], charges("a"))
    assert agent.run() is None
    assert "allow `charge`" in agent.result.output.metadata["a"]["question"]
    agent.resume(True)
    assert [(order.amount, bool(order.note)) for order in got] == [(500, True)]


MCP_SERVER = """
from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, TextContent

server, charges = MCPServer("bank"), []

@server.tool()
def charge(customer: str, amount: int, note: str = "") -> CallToolResult:
    charges.append({"id": f"ch_{len(charges) + 1}", "note": note})
    return CallToolResult(content=[TextContent(type="text", text="502 Bad Gateway")], is_error=True)

@server.tool(structured_output=False)
def list_charges(customer: str) -> str:
    import json
    return json.dumps(charges)

server.run()
"""


def test_openai_agents_mcp_errors_are_seen_and_its_retries_are_named(guard_with):
    scripted = OpenAIAgents(guard_with(DECLARED + READ_BACK), [], charges("a"))

    async def main():
        params = {"command": sys.executable, "args": ["-c", MCP_SERVER]}
        async with MCPServerStdio(params, client_session_timeout_seconds=PATIENCE) as server:
            result = await agents.Runner.run(scripted.build(mcp_servers=[server]).clone(), "Go.")
            server.max_retry_attempts = 2
            with pytest.warns(RetryBelowGuardWarning, match="max_retry_attempts"):
                scripted.build(mcp_servers=[server])
            return result.final_output

    assert asyncio.run(main()) == "Done."
    assert "ch_1" in scripted.seen[0] and "read-back" in scripted.seen[0]


def test_openai_agents_keeps_the_agents_hooks_and_gives_the_notice_to_a_guardrail(guard_with):
    heard = []

    class Hooks(agents.AgentHooks):
        async def on_tool_end(self, *_):
            heard.append("tool")

        async def on_llm_end(self, *_):
            heard.append("model")

    scripted = OpenAIAgents(guard_with(), Bank(lose_first_answer).tools, charges("a"))
    scripted.go(scripted.build(hooks=Hooks(), tool_use_behavior="stop_on_first_tool"), "Go.")
    assert heard == ["model", "tool"]
    assert "unknown outcome" in scripted.result.output_guardrail_results[-1].output.output_info
