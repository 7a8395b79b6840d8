"""The ways to the shop: through a proxy's or a gate's process, or straight there."""

import asyncio
import contextlib
import itertools
import json
import os
import socket
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from shop import Answerer, Json, Shop

HERE = Path(__file__).parent
START_S = 120


async def streams(reads: int, writes: int) -> tuple[asyncio.StreamReader, asyncio.WriteTransport]:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(reads, "rb", 0))
    writer, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(writes, "wb", 0))
    return reader, writer


class Link:
    """An MCP client's connection."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.WriteTransport, shop: asyncio.Task[None]) -> None:
        self._writer, self._shop, self._ids = writer, shop, itertools.count()
        self._waiting: dict[int, asyncio.Future[Json | None]] = {}
        self._listening = asyncio.create_task(self._listen(reader))
        self.on_kill: Callable[[], None] = writer.close

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        while (line := await reader.readline()).endswith(b"\n"):
            message = json.loads(line)
            if (answer := self._waiting.pop(message.get("id"), None)) and not answer.done():
                answer.set_result(message.get("result"))
        self._writer.close()
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_result(None)

    @property
    def has_ended(self) -> bool:
        return self._listening.done()

    async def ask(self, method: str, params: Json, patience_s: float) -> Json | None:
        """The result, or None if none came. Like the official clients, this one cancels what it gives up on."""
        if self._writer.is_closing():
            return None
        self._waiting[number := next(self._ids)] = answer = asyncio.get_running_loop().create_future()
        self._send(id=number, method=method, params=params)
        with contextlib.suppress(asyncio.TimeoutError):
            return await asyncio.wait_for(answer, patience_s)
        self._send(method="notifications/cancelled", params={"requestId": number})
        return None

    def _send(self, **message: object) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def kill(self) -> None:
        self.on_kill()
        await asyncio.gather(self._listening, self._shop)


async def direct(shop: Shop) -> Link:
    (requests, to_shop), (answers, to_agent) = os.pipe(), os.pipe()
    serving = asyncio.create_task(shop.serve(*await streams(requests, to_agent), shop.with_faults))
    return Link(*await streams(answers, to_shop), serving)


async def proxied(shop: Shop, ledger: str, log: BinaryIO) -> Link:
    flags = ["proxy", "--server", "shop", "--policy", str(HERE / "policy.toml")]
    return await through(flags, shop, shop.with_faults, ledger, log)


async def gated(shop: Shop, ledger: str, log: BinaryIO) -> Link:
    flags = ["gate", "--timeout", "2s", "--policy", str(HERE / "gate.toml")]
    return await through(flags, shop, shop.plainly, ledger, log)


async def through(flags: list[str], shop: Shop, answer: Answerer, ledger: str, log: BinaryIO) -> Link:
    """The command's server only hands its pipes to this process, so the shop outlives every command."""
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.create_server(f"{folder}/s", family=socket.AF_UNIX) as listener,
    ):
        (stdin, to_proxy), (answers, stdout) = os.pipe(), os.pipe()
        server = [sys.executable, "-S", str(HERE.parent / "proxy/hand_over.py"), f"{folder}/s"]
        command = [os.environ["ONCEGUARD"], *flags, "--", *server]
        environment = {**os.environ, "ONCEGUARD_LEDGER": ledger}
        process = await asyncio.create_subprocess_exec(
            *command, stdin=stdin, stdout=stdout, stderr=log, env=environment
        )
        os.close(stdin)
        os.close(stdout)
        listener.settimeout(START_S)
        line, _ = await asyncio.to_thread(listener.accept)
    _, pipes, _, _ = await asyncio.to_thread(socket.recv_fds, line, 16, 2)
    link = Link(*await streams(answers, to_proxy), asyncio.create_task(shop.serve(*await streams(*pipes), answer)))

    def kill() -> None:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        line.close()

    link.on_kill = kill
    for method in "initialize", "tools/list":
        if await link.ask(method, {"protocolVersion": "2025-11-25", "capabilities": {}}, START_S) is None:
            raise RuntimeError(f"`onceguard {flags[0]}` did not answer `{method}`")
    return link
