"""Real servers and clients for the tests of the gate."""

import asyncio
import json
import socket
import threading
from contextlib import asynccontextmanager, contextmanager

import httpx2
import uvicorn
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from world import PATIENCE


def listener():
    """It takes connections from now on, so nobody has to wait for the server to start."""
    listening = socket.create_server(("127.0.0.1", 0))
    return listening, f"http://127.0.0.1:{listening.getsockname()[1]}"


def server_of(app):
    return uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=5))


@contextmanager
def serving(app):
    listening, url = listener()
    server = server_of(app)
    thread = threading.Thread(target=server.run, args=[[listening]], daemon=True)
    thread.start()
    try:
        yield url
    finally:
        server.should_exit = True
        thread.join(PATIENCE)


async def reached(event):
    """Waits for another thread's event, on any loop."""
    async with asyncio.timeout(PATIENCE):
        while not event.is_set():
            await asyncio.sleep(0.01)


@asynccontextmanager
async def connected(url, headers=None, **options):
    async with (
        httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False, verify=False) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http), **options) as client,
    ):
        yield client


def call(url, tool, args, meta=None, **options):
    """One call on a connection of its own. An error of the protocol's is given like a result."""

    async def run():
        async with connected(url, **options) as client:
            return (await asyncio.gather(client.call_tool(tool, args, meta=meta), return_exceptions=True))[0]

    return asyncio.run(run())


def text_of(result):
    return result.content[0].text


def look_up(url, key, **more):
    return json.loads(text_of(call(url, "onceguard_lookup", {"key": key, **more})))
