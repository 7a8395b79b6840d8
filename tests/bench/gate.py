"""The gate's cost to a keyed write, beside nginx as a plain reverse proxy and beside no proxy at all.

The service is another nginx that answers with a constant, and the callers are the compiled load.rs. Both do next to
nothing, as the direct figures show. Each write has a new key, and the ledger is a file.
"""

import os
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import proxy

ROUNDS = 9
TURN_MS = 1000
MCP_WRITES_A_TURN = 200

NGINX = """
daemon off;
master_process off;
pid {name}.pid;
{user}
events {{}}
http {{
    access_log off;
    keepalive_requests 1000000000;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    upstream service {{ server 127.0.0.1:{service}; keepalive 64; keepalive_requests 1000000000; }}
    server {{ listen 127.0.0.1:{port}; location / {{ {action} }} }}
}}
"""
ANSWER = """default_type application/json; return 201 '{"id":"or_1","status":"placed"}';"""
RELAY = 'proxy_pass http://service; proxy_http_version 1.1; proxy_set_header Connection "";'


class Speed(NamedTuple):
    median_us: float
    writes_a_second: float


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def serving(command: Sequence[str | Path], port: int) -> Iterator[None]:
    with subprocess.Popen(command) as process:
        try:
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                assert process.poll() is None, f"`{command[0]}` has ended"
                time.sleep(0.05)
            yield
        finally:
            process.terminate()


def over_http(onceguard: Path, folder: Path, callers: int) -> dict[str, Speed]:
    """For "direct", "nginx" and "gate", taking turns."""
    load, ports = proxy.build(folder, "load"), {name: free_port() for name in ("direct", "nginx", "gate")}
    service = ports["direct"]

    def nginx(name: str, action: str) -> list[str | Path]:
        settings = folder / f"{name}.conf"
        # Under root, nginx looks for the group `nobody`, which Debian lacks.
        user = "user root;" if os.getuid() == 0 else ""
        settings.write_text(NGINX.format(name=name, user=user, port=ports[name], service=service, action=action))
        return ["nginx", "-e", "stderr", "-p", folder, "-c", settings]

    gate: list[str | Path] = [onceguard, "gate", "--log-level", "warn", "--ledger", folder / f"gate-{callers}.db"]
    gate += ["--listen", str(ports["gate"]), "--upstream", f"http://127.0.0.1:{service}"]
    commands = {"direct": nginx("direct", ANSWER), "nginx": nginx("nginx", RELAY), "gate": gate}
    turns: dict[str, list[Speed]] = {name: [] for name in commands}
    with ExitStack() as stack:
        for name, command in commands.items():
            stack.enter_context(serving(command, ports[name]))
        for turn in range(ROUNDS):
            for name, port in ports.items():
                printed = subprocess.check_output([load, *map(str, (port, callers, TURN_MS, turn))])
                turns[name].append(Speed(*map(float, printed.split())))
    return {name: Speed(*map(statistics.median, zip(*speeds, strict=True))) for name, speeds in turns.items()}


def over_stdio(onceguard: Path, folder: Path) -> dict[str, float]:
    """The median microseconds of one MCP write: "direct", through the "relay" and through the "gate", taking turns."""
    server = proxy.server(folder)
    commands: dict[str, list[str | Path]] = {
        "direct": server,
        "relay": [proxy.build(folder, "peers"), "relay", *server],
        "gate": [onceguard, "gate", "--log-level", "warn", "--ledger", folder / "gate-mcp.db", "--", *server],
    }
    samples: dict[str, list[float]] = {name: [] for name in commands}
    with ExitStack() as stack:
        clients = {name: stack.enter_context(proxy.connect(command)) for name, command in commands.items()}
        for first in range(1, ROUNDS * MCP_WRITES_A_TURN, MCP_WRITES_A_TURN):
            for name, client in clients.items():
                for number in range(first, first + MCP_WRITES_A_TURN):
                    line = proxy.call(number, "create_charge", idempotency_key=f"key-{number}")
                    samples[name].append(client.time_call(number, line))
    return {name: statistics.median(times) for name, times in samples.items()}
