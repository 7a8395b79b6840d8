"""A scripted agent in the Claude Agent SDK: its own Claude Code, and a scripted Messages API on loopback."""

import asyncio
import inspect
import json
import os
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

from claude_agent_sdk import (
    ClaudeAgentOptions,
    ClaudeSDKClient,
    PermissionResultAllow,
    PermissionResultDeny,
    ResultMessage,
    SdkMcpTool,
    create_sdk_mcp_server,
)
from onceguard.claude_agent_sdk import guard_options
from pydantic import TypeAdapter
from scripted import Scripted

# Claude Code would take a key, a proxy or a provider from any other variable.
KEPT = ("PATH", "PYTHONPATH", "PYTHONPYCACHEPREFIX", "ONCEGUARD_CACHE")
QUIET = dict.fromkeys(
    ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING", "DISABLE_AUTOUPDATER"],
    "1",
)


def as_tool(function):
    async def handler(args):
        value = await asyncio.to_thread(function, **args)
        return {
            "content": [
                {"type": "text", "text": value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}
            ]
        }

    return SdkMcpTool(function.__name__, function.__doc__ or "A tool.", TypeAdapter(function).json_schema(), handler)


def text_of(content):
    return content if isinstance(content, str) else "\n".join(block.get("text", "") for block in content)


def events_of(blocks):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{os.urandom(8).hex()}", "type": "message", "role": "assistant", "model": "scripted"}
    yield "message_start", {"message": {**message, "content": [], "usage": usage}}
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            start, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            start, delta = (
                {**block, "input": {}},
                {"type": "input_json_delta", "partial_json": json.dumps(block["input"])},
            )
        yield "content_block_start", {"index": index, "content_block": start}
        yield "content_block_delta", {"index": index, "delta": delta}
        yield "content_block_stop", {"index": index}
    reason = "end_turn" if blocks[0]["type"] == "text" else "tool_use"
    yield "message_delta", {"delta": {"stop_reason": reason}, "usage": usage}
    yield "message_stop", {}


@contextmanager
def messages_api(respond):
    """It is the proxy for every other host too, so that a request to one ends here, and fails the test."""
    strays = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path.partition("?")[0] != "/v1/messages":
                return self.send_error(404)
            events = events_of(respond(request))
            body = "".join(f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n" for kind, data in events)
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            return self.wfile.write(body.encode())

        def do_CONNECT(self):
            strays.append(self.path)
            self.send_error(403)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
    assert strays == []


class ClaudeAgent(Scripted):
    """`approves` is a person's answer to the guard's question. Claude Code's own prompts are all answered with yes."""

    approves, home, matcher = True, None, "mcp__.*"

    def respond(self, request):
        self.offered = [tool["name"].rpartition("__")[2] for tool in request["tools"]]
        full_names = {name: tool["name"] for name, tool in zip(self.offered, request["tools"], strict=True)}
        self.heard = json.dumps(request["messages"], ensure_ascii=False)
        blocks = [
            block for each in request["messages"] if isinstance(each["content"], list) for block in each["content"]
        ]
        seen = [text_of(block["content"]) for block in blocks if block["type"] == "tool_result"]
        self.turns += 1
        turn = self.turn(self.turns - 1, [text.partition("<system-reminder>")[0].strip() for text in seen])
        calls = [
            {"type": "tool_use", "id": id, "name": full_names.get(name, name), "input": args} for id, name, args in turn
        ]
        return calls or [{"type": "text", "text": "Done."}]

    async def can_use_tool(self, name, args, context):
        if "allow `" not in (context.decision_reason or ""):
            return PermissionResultAllow()
        self.questions.append(context.decision_reason)
        return PermissionResultAllow() if self.approves else PermissionResultDeny(message="No.")

    def run(self, servers=None, env=None, during=None, **options):
        self.turns, self.questions = 0, []
        self.home = self.home or tempfile.TemporaryDirectory()
        tools = [as_tool(tool) if inspect.isfunction(tool) else tool for tool in self.tools]
        servers = servers or {"bank": create_sdk_mcp_server("bank", tools=tools)}
        options = {"tools": [], "can_use_tool": self.can_use_tool, "system_prompt": "Follow the script.", **options}
        options = ClaudeAgentOptions(mcp_servers=servers, setting_sources=[], cwd=self.home.name, **options)

        async def main():
            async with ClaudeSDKClient(
                guard_options(self.guard, options, matcher=self.matcher) if self.guard else options
            ) as client:
                await client.query("Go.")
                if during:
                    await during(client)
                return [message async for message in client.receive_response() if isinstance(message, ResultMessage)]

        with messages_api(self.respond) as url:
            own = {
                "HOME": self.home.name,
                "TMPDIR": self.home.name,
                "ANTHROPIC_API_KEY": "none",
                "ANTHROPIC_BASE_URL": url,
            }
            own |= {
                "HTTPS_PROXY": url,
                "HTTP_PROXY": url,
                "NO_PROXY": "127.0.0.1",
                "CLAUDE_AGENT_SDK_SKIP_VERSION_CHECK": "1",
            }
            kept = {name: os.environ[name] for name in KEPT if name in os.environ}
            with mock.patch.dict(os.environ, kept | QUIET | own | (env or {}), clear=True):
                (result,) = asyncio.run(main())
        self.session = result.session_id
        return result.result
