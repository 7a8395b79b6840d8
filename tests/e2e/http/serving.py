"""Runs a server of the official Python SDK: on stdio, or over HTTP on a free loopback port, whose URL it prints."""

import asyncio
import os
import socket
import sys

import uvicorn
from mcp.server.streamable_http import EventMessage, EventStore


class Events(EventStore):
    """Lets a client resume a stream."""

    def __init__(self):
        self.events = []

    async def store_event(self, stream_id, message):
        self.events.append((stream_id, message))
        return str(len(self.events) - 1)

    async def replay_events_after(self, last_event_id, send_callback):
        stream_id, _ = self.events[int(last_event_id)]
        for number, (stream, message) in enumerate(self.events):
            if number > int(last_event_id) and stream == stream_id and message is not None:
                await send_callback(EventMessage(message, str(number)))
        return stream_id


def fork_for_each_session(server, path):
    """The SDK takes seconds to load. A copy of this process serves each proxy/hand_over.py that connects to `path`."""
    listener = socket.create_server(path, family=socket.AF_UNIX)
    print(f"listening at {path}", file=sys.stderr)
    while True:
        line, _ = listener.accept()
        _, pipes, _, _ = socket.recv_fds(line, 16, 2)
        if os.fork() == 0:
            for number, pipe in enumerate(pipes):
                os.dup2(pipe, number)
            sys.stdin, sys.stdout = os.fdopen(0), os.fdopen(1, "w")
            try:
                server.run()
            finally:
                os._exit(0)
        for descriptor in line.detach(), *pipes:
            os.close(descriptor)


def serve(server, transport, wrap=lambda app: app, **tls):
    """`transport` is "http", "stateless" (HTTP with no sessions and no streams) or, for stdio, a socket's path."""
    if transport.endswith("/mcp"):
        fork_for_each_session(server, transport)
        return
    options = {"stateless_http": True, "json_response": True} if transport == "stateless" else {"event_store": Events()}
    app = wrap(server.streamable_http_app(retry_interval=50, **options))
    listener = socket.create_server(("127.0.0.1", 0))
    config = uvicorn.Config(app, log_level="critical", **tls)
    config.load()
    print(f"listening at http{'s' * config.is_ssl}://127.0.0.1:{listener.getsockname()[1]}/mcp", file=sys.stderr)
    asyncio.run(uvicorn.Server(config).serve([listener]))
