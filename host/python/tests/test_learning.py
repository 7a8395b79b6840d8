"""Learned and published contracts. Effects are counted at the service."""

import asyncio
import json
import logging
import subprocess
import sys
import threading
from datetime import datetime, timezone

import agents
import pydantic_ai
import pytest
from agents.mcp import MCPServerStdio
from frameworks import AsyncLangChain, LangChain, OpenAIAgents, PydanticAI
from langchain_core.tools import StructuredTool
from onceguard import OutcomeUnknownError
from pydantic_ai.toolsets import ExternalToolset
from world import PATIENCE, states, until

QUICK = "defaults.max_wait = '0s'"


class Notebook:
    """It loses the answer to a note about Bob."""

    def __init__(self):
        self.notes, self.reads = [], 0

        def add_note(book: str, text: str) -> dict:
            self.notes.append({"id": len(self.notes), "text": text, "created": datetime.now(timezone.utc).isoformat()})
            if "Bob" in text:
                raise TimeoutError("no answer")
            return self.notes[-1]

        def list_notes(book: str) -> list[dict]:
            self.reads += 1
            return list(self.notes)

        self.tools = [add_note, list_notes]


def wait_for_lesson(guard):
    until(lambda: guard.review("learned")["lessons"])


def test_a_function_s_lost_answer_is_found_after_one_success(guard_with):
    guard, book = guard_with(learn=True), Notebook()
    add_note, _ = map(guard.tool, book.tools)
    add_note("home", "Buy milk")
    wait_for_lesson(guard)
    assert add_note("work", "Call Bob")["text"] == "Call Bob"
    assert (len(book.notes), book.reads) == (2, 2)


def test_nothing_is_read_without_the_option(guard_with):
    guard, book = guard_with(), Notebook()
    add_note, _ = map(guard.tool, book.tools)
    add_note("home", "Buy milk")
    with pytest.raises((OutcomeUnknownError, TimeoutError)):
        add_note("work", "Call Bob")
    assert (book.reads, guard.review("learned")["lessons"]) == (0, [])


def test_async_functions_are_read_on_their_own_loop_and_after_the_reply(guard_with):
    guard, book = guard_with(learn=True), Notebook()

    async def main():
        replied = asyncio.Event()

        @guard.tool
        async def add_note(book_name: str, text: str) -> dict:
            return book.tools[0](book_name, text)

        @guard.tool
        async def list_notes() -> list[dict]:
            assert asyncio.get_running_loop() is loop
            await replied.wait()
            return book.notes

        loop = asyncio.get_running_loop()
        await asyncio.wait_for(add_note("home", "Buy milk"), PATIENCE)
        replied.set()
        await asyncio.to_thread(wait_for_lesson, guard)
        return await add_note("work", "Call Bob")

    assert (asyncio.run(main())["text"], len(book.notes)) == ("Call Bob", 2)


HANGING_READ = """
import asyncio, threading, onceguard
guard, reading = onceguard.Guard(ledger=":memory:", learn=True), threading.Event()

@guard.tool
{0}def add_note(text: str): return "added"

@guard.tool
def list_notes(): reading.set(); threading.Event().wait()

async def main():
    await add_note("Buy milk")
    await asyncio.to_thread(reading.wait)

{1}
"""


@pytest.mark.parametrize(
    "program",
    [
        HANGING_READ.format("", "add_note('Buy milk'); reading.wait()"),
        HANGING_READ.format("async ", "asyncio.run(main())"),
        HANGING_READ.format("async ", "asyncio.new_event_loop().run_until_complete(main())"),
    ],
    ids=["threads", "asyncio.run", "a loop that is left"],
)
def test_a_program_ends_quietly_while_a_read_hangs(program):
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=PATIENCE)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_closing_the_guard_under_a_read_is_no_error(guard_with, caplog):
    guard, reading, closed = guard_with(learn=True), threading.Event(), threading.Event()
    add_note = guard.tool(Notebook().tools[0])
    guard.tool(lambda: reading.set() or closed.wait(), name="list_notes")
    others = set(threading.enumerate())
    add_note("home", "Buy milk")
    assert reading.wait(PATIENCE)
    guard.close()
    closed.set()
    until(lambda: set(threading.enumerate()) <= others)
    assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == []


@pytest.mark.parametrize("framework", [LangChain, AsyncLangChain, OpenAIAgents, PydanticAI])
def test_an_adapter_learns_through_the_agent_s_own_tools(framework, guard_with):
    guard, book = guard_with(learn=True), Notebook()

    def get_ready() -> str:
        """Stands for the seconds that a model takes."""
        wait_for_lesson(guard)
        return "ready"

    script = [
        [("a", "add_note", {"book": "home", "text": "Buy milk"})],
        [("b", "get_ready", {})],
        [("c", "add_note", {"book": "work", "text": "Call Bob"})],
    ]
    agent = framework(guard, [*book.tools, get_ready], script)
    assert agent.run() == "Done."
    assert (len(agent.seen), len(book.notes), states(guard)) == (3, 2, ["applied"] * 2)
    assert "read-back" in agent.seen[2]


def contract(read):
    matches = "result.json.filter(n, n.text == args.text)"
    read_back = {"tool": read, "args": "{'book': args.book}", "matches": matches}
    return {"onceguard/contract": {"version": 1, "read_back": read_back}}


SCHEMA = {"type": "object", "properties": {"book": {"type": "string"}, "text": {"type": "string"}}}
CALL_BOB = [[("a", "add_note", {"book": "work", "text": "Call Bob"})]]

MCP_SERVER = """
import json, sys
from mcp.server.mcpserver import MCPServer

server, notes = MCPServer("notes"), []

@server.tool(meta=json.loads(sys.argv[1]))
def add_note(book: str, text: str) -> str:
    notes.append({"text": text})
    return "502 Bad Gateway"

@server.tool(structured_output=False)
def list_notes(book: str) -> str:
    return json.dumps(notes)

server.run()
"""


def through_openai_agents(guard, book, meta, own_tools):
    async def main():
        params = {"command": sys.executable, "args": ["-c", MCP_SERVER, json.dumps(meta)]}
        async with MCPServerStdio(params, client_session_timeout_seconds=PATIENCE) as server:
            await agents.Runner.run(OpenAIAgents(guard, own_tools, CALL_BOB).build(mcp_servers=[server]), "Go.")

    asyncio.run(main())


def through_langchain(guard, book, meta, own_tools):
    """The tools are laid out as `langchain.mcp` makes them."""

    def remote(function, **tool):
        metadata = {"mcp": {"tool": tool, "server": {"name": "notes"}}}
        return StructuredTool(name=function.__name__, args_schema=SCHEMA, func=function, metadata=metadata)

    LangChain(guard, [remote(book.tools[0], _meta=meta), remote(book.tools[1]), *own_tools], CALL_BOB).run()


def through_pydantic_ai(guard, book, meta, own_tools):
    """The tools are laid out as `pydantic_ai.mcp` makes them."""

    class Server(ExternalToolset):
        async def get_tools(self, ctx):
            tools = await super().get_tools(ctx)
            for tool in tools.values():
                tool.tool_def.kind = "function"
            return tools

        async def call_tool(self, name, tool_args, ctx, tool):
            return next(each for each in book.tools if each.__name__ == name)(**tool_args)

    class Agent(PydanticAI):
        def toolsets(self):
            listed = [("add_note", meta), ("list_notes", None)]
            tools = [
                pydantic_ai.ToolDefinition(name=name, parameters_json_schema=SCHEMA, metadata={"meta": meta})
                for name, meta in listed
            ]
            return [Server(tools), *super().toolsets()]

    Agent(guard, own_tools, CALL_BOB).run()


@pytest.mark.parametrize("run", [through_openai_agents, through_langchain, through_pydantic_ai])
@pytest.mark.parametrize(("read", "state"), [("list_notes", "applied"), ("list_secrets", "unknown")])
def test_a_published_contract_may_read_only_its_own_server(run, read, state, guard_with, caplog):
    guard, asked = guard_with(QUICK), []

    def list_secrets(book: str) -> list[dict]:
        asked.append(book)
        return [{"text": "Call Bob"}]

    run(guard, Notebook(), contract(read), [list_secrets])
    assert (states(guard), asked) == ([state], [])
    assert caplog.text.count("which is no read of this server") == (state == "unknown")
