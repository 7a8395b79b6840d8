"""A scripted agent in Google's ADK."""

import asyncio
import functools
import inspect
import json

from google.adk.agents import LlmAgent
from google.adk.apps import App, ResumabilityConfig
from google.adk.models import BaseLlm, LlmResponse
from google.adk.plugins import ReflectAndRetryToolPlugin
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai import types
from onceguard.google_adk import GuardPlugin
from scripted import Scripted

CONFIRMATION = "adk_request_confirmation"


def text_of(response):
    if isinstance(response.get("content"), list):
        response = {"content": "\n".join(block["text"] for block in response["content"]), **notice_of(response)}
    return "\n".join(part if isinstance(part, str) else json.dumps(part) for part in response.values())


def notice_of(response):
    return {name: part for name, part in response.items() if name == "onceguard"}


def show_error(tool, args, tool_context, error):
    return {"error": repr(error)}


def with_timeout(function, seconds):
    """ADK gives an agent's tool no timeout, so a tool has its own."""

    @functools.wraps(function)
    async def tool(**kwargs):
        return await asyncio.wait_for(asyncio.to_thread(function, **kwargs), seconds)

    return tool


class GoogleADK(Scripted):
    user, sessions = "ann", None

    def agent(self, **options):
        scripted = self

        class Model(BaseLlm):
            async def generate_content_async(self, llm_request, stream=False):
                scripted.offered = list(llm_request.tools_dict)
                parts = [part for content in llm_request.contents for part in content.parts]
                scripted.responses = [part.function_response.response for part in parts if part.function_response]
                number = sum(content.role == "model" for content in llm_request.contents)
                turn = scripted.turn(number, list(map(text_of, scripted.responses)))
                if scripted.retries and number == 1 and "retry_count" in scripted.responses[-1]:
                    turn = scripted.script[0]  # As the plugin asks it to.
                calls = [types.FunctionCall(id=id, name=name, args=args) for id, name, args in turn]
                parts = [types.Part(function_call=call) for call in calls] or [types.Part(text="Done.")]
                yield LlmResponse(content=types.Content(role="model", parts=parts))

        # On the loop, where ADK runs a plain function, one that waits for its siblings would wait for ever.
        tools = [with_timeout(tool, self.timeout) if self.needs_thread(tool) else tool for tool in self.tools]
        options = {"name": "scripted", "on_tool_error_callback": show_error, **options}
        return LlmAgent(model=Model(model="scripted"), tools=tools, **options)

    def needs_thread(self, tool):
        is_plain = inspect.isfunction(tool) and not inspect.iscoroutinefunction(tool)
        return is_plain and (self.timeout or any(isinstance(turn, list) and len(turn) > 1 for turn in self.script))

    async def arun(self, parts=None, root=None, **options):
        plugins = [GuardPlugin(self.guard)] if self.guard else []
        plugins += [ReflectAndRetryToolPlugin()] if self.retries else []
        resumable = ResumabilityConfig(is_resumable=bool(self.checkpoint))
        app = App(name="app", root_agent=root or self.agent(), plugins=plugins, resumability_config=resumable)
        self.sessions = self.sessions or InMemorySessionService()
        sessions = SqliteSessionService(str(self.checkpoint)) if self.checkpoint else self.sessions
        if parts is None:
            session = await sessions.get_session(app_name="app", user_id=self.user, session_id="chat")
            options["invocation_id"] = session.events[-1].invocation_id
        message = parts and types.Content(role="user", parts=parts)
        async with Runner(app=app, session_service=sessions, auto_create_session=True) as runner:
            run = runner.run_async(user_id=self.user, session_id="chat", new_message=message, **options)
            self.events = [event async for event in run]
        self.asked = [call for event in self.events for call in event.get_function_calls() if call.name == CONFIRMATION]
        texts = [part.text for event in self.events if event.content for part in event.content.parts if part.text]
        return texts[-1] if texts and not self.asked else None

    def run(self, root=None, **options):
        return asyncio.run(self.arun([types.Part(text="Go.")], root, **options))

    def resume(self, answer):
        answers = [
            types.FunctionResponse(id=call.id, name=call.name, response={"confirmed": answer}) for call in self.asked
        ]
        return asyncio.run(self.arun([types.Part(function_response=each) for each in answers]))

    def resume_from_checkpoint(self):
        return asyncio.run(self.arun())
