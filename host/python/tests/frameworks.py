"""One scripted agent in each framework of the main environment."""

import asyncio
import functools
import json
import sqlite3
from dataclasses import dataclass
from pathlib import Path

import agents
import pydantic_ai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ToolRetryMiddleware
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command
from onceguard.langchain import GuardMiddleware
from onceguard.openai_agents import guard_agent
from onceguard.pydantic_ai import GuardCapability
from pydantic_ai import messages as pydantic_messages
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.function import FunctionModel
from scripted import MAX_TURNS, Scripted


class Shown(AgentMiddleware):
    """Shows the model a tool's error or its timeout, as most agents do."""

    def __init__(self, timeout):
        self.timeout = timeout

    def wrap_tool_call(self, request, handler):
        try:
            return handler(request)
        except (OSError, ValueError) as error:
            return ToolMessage(repr(error), tool_call_id=request.tool_call["id"], status="error")

    async def awrap_tool_call(self, request, handler):
        try:
            return await asyncio.wait_for(handler(request), self.timeout)
        except (OSError, ValueError) as error:
            return ToolMessage(repr(error), tool_call_id=request.tool_call["id"], status="error")


class LangChain(Scripted):
    def build(self):
        scripted = self

        class Model(GenericFakeChatModel):
            def bind_tools(self, tools, **_):
                scripted.offered = [tool.name for tool in tools]
                return self

            def _generate(self, messages, *_, **__):
                seen = [message.text for message in messages if isinstance(message, ToolMessage)]
                turn = scripted.turn(sum(isinstance(message, AIMessage) for message in messages), seen)
                calls = [{"id": id, "name": name, "args": args} for id, name, args in turn]
                return ChatResult(
                    generations=[ChatGeneration(message=AIMessage("" if calls else "Done.", tool_calls=calls))]
                )

        saver = InMemorySaver()
        if self.checkpoint:
            saver = SqliteSaver(sqlite3.connect(self.checkpoint, check_same_thread=False))
        tools = [
            StructuredTool.from_function(tool, description=tool.__doc__ or "A tool.")
            if not isinstance(tool, StructuredTool)
            else tool
            for tool in self.tools
        ]
        self.agent = create_agent(Model(messages=iter(())), tools, middleware=self.middleware(), checkpointer=saver)

    def middleware(self):
        retry = [ToolRetryMiddleware(initial_delay=0)] if self.retries else []
        return [Shown(self.timeout), *retry, *([GuardMiddleware(self.guard)] if self.guard else [])]

    def invoke(self, *args, **kwargs):
        if self.timeout:
            return asyncio.run(self.agent.ainvoke(*args, **kwargs))
        return self.agent.invoke(*args, **kwargs)

    def go(self, given):
        if not hasattr(self, "agent"):
            self.build()
        config = {"configurable": {"thread_id": "chat"}, "recursion_limit": MAX_TURNS}
        self.state = self.invoke(given, config, durability="sync")
        return None if "__interrupt__" in self.state else self.state["messages"][-1].text

    def run(self):
        return self.go({"messages": [("user", "Go.")]})

    def resume(self, answer):
        return self.go(Command(resume=answer))

    def resume_from_checkpoint(self):
        return self.go(None)


class AsyncLangChain(LangChain):
    def invoke(self, *args, **kwargs):
        if self.checkpoint:  # Its saver is not async.
            return super().invoke(*args, **kwargs)
        return asyncio.run(self.agent.ainvoke(*args, **kwargs))


class OpenAIAgents(Scripted):
    def build(self, **options):
        def respond(call):
            seen = [json.dumps(item["output"]) for item in call.input if item.get("type") == "function_call_output"]
            self.offered = [tool.name for tool in call.tools]
            made = [item["id"] for item in call.input if item.get("type") == "function_call"]
            number = len({id.split(":")[0] for id in made})
            turn = self.turn(number, [json.loads(text) if text[0] == '"' else text for text in seen])
            calls = [function_call(name, args, call_id=id, item_id=f"{number}:{id}") for id, name, args in turn]
            return calls or [assistant_message("Done.")]

        # The SDK can save a run only where it stops for approval.
        settings = {"needs_approval": True} if self.checkpoint else {}
        if self.retries:
            settings["failure_error_function"] = None
        functions = map(awaiting_a_thread, self.tools) if self.timeout else self.tools
        tools = [agents.function_tool(tool, **(settings if tool.__name__ == "charge" else {})) for tool in functions]
        for tool in tools:
            tool.timeout_seconds = self.timeout
        model = ScriptedModel([ModelStep.respond(respond)] * MAX_TURNS)
        agent = agents.Agent(name="scripted", model=model, tools=tools, **options)
        if self.guard:
            guard_agent(self.guard, agent)
        if self.retries:
            agent.tools[0].on_invoke_tool = retrying(agent.tools[0].on_invoke_tool)
        return agent

    def go(self, agent, given):
        self.result = asyncio.run(agents.Runner.run(agent, given, max_turns=MAX_TURNS))
        if self.result.interruptions:
            self.saved = self.result.to_state().to_string()
        return self.result.final_output

    def run(self):
        answer = self.go(self.build(), "Go.")
        if self.checkpoint:
            self.checkpoint.write_text(self.saved)
            return self.resume(True)
        return answer

    def resume(self, answer):
        agent = self.build()
        state = asyncio.run(agents.RunState.from_string(agent, self.saved))
        for asked in state.get_interruptions():
            (state.approve if answer else state.reject)(asked)
        return self.go(agent, state)

    def resume_from_checkpoint(self):
        self.saved = self.checkpoint.read_text()
        return self.resume(True)


def awaiting_a_thread(function):
    """The SDK takes a timeout only for an async tool."""

    @functools.wraps(function)
    async def tool(*args, **kwargs):
        return await asyncio.to_thread(function, *args, **kwargs)

    return tool


def retrying(function):
    async def retried(*args):
        for _ in range(3):
            try:
                return await function(*args)
            except OSError as error:
                last = error
        return repr(last)

    return retried


@dataclass
class Retrying(AbstractCapability):
    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        return await retrying(handler)(args)


@dataclass
class ShownErrors(AbstractCapability):
    async def on_tool_execute_error(self, ctx, *, call, tool_def, args, error):
        raise pydantic_ai.ModelRetry(repr(error))


@dataclass
class Saving(AbstractCapability):
    path: Path

    async def before_tool_execute(self, ctx, *, call, tool_def, args):
        self.path.write_bytes(pydantic_messages.ModelMessagesTypeAdapter.dump_json(ctx.messages))
        return args


class PydanticAI(Scripted):
    def toolsets(self):
        return [pydantic_ai.FunctionToolset(self.tools, timeout=self.timeout, max_retries=MAX_TURNS)]

    def go(self, *args, **kwargs):
        def respond(messages, info):
            self.offered = [tool.name for tool in info.function_tools]
            seen = []
            for part in (part for message in messages[1:] if message.kind == "request" for part in message.parts):
                if part.part_kind == "user-prompt":
                    seen[-1] += f"\n{part.content}"
                else:
                    seen.append(str(part.content))
            turn = self.turn(sum(message.kind == "response" for message in messages), seen)
            calls = [pydantic_messages.ToolCallPart(name, args, id) for id, name, args in turn]
            return pydantic_messages.ModelResponse(parts=calls or [pydantic_messages.TextPart("Done.")])

        capabilities = [GuardCapability(self.guard)] if self.guard else []
        capabilities.append(Retrying() if self.retries else ShownErrors())
        capabilities += [Saving(self.checkpoint)] if self.checkpoint else []
        agent = pydantic_ai.Agent(
            FunctionModel(respond),
            toolsets=self.toolsets(),
            capabilities=capabilities,
            output_type=[str, pydantic_ai.DeferredToolRequests],
        )
        self.result = asyncio.run(agent.run(*args, **kwargs))
        return self.result.output if isinstance(self.result.output, str) else None

    def run(self):
        return self.go("Go.")

    def resume(self, answer):
        answers = {call.tool_call_id: answer for call in self.result.output.approvals}
        results = pydantic_ai.DeferredToolResults(approvals=answers)
        return self.go(message_history=self.result.all_messages(), deferred_tool_results=results)

    def resume_from_checkpoint(self):
        history = pydantic_messages.ModelMessagesTypeAdapter.validate_json(self.checkpoint.read_bytes())
        return self.go(message_history=history)
