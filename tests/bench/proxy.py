"""The proxy's cost to a read, and its memory.

Nothing is padded to flatter the proxy. The client sends bytes that it made beforehand and parses nothing while the
clock runs, and the server and the relay are the compiled programs of peers.rs. Real MCP peers cost far more, so this is
the largest share that the proxy can have in a round trip.
"""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

ROUNDS = 100
READS_A_TURN = 200
CALLS_AT_ONCE = 8
CALLS_A_WRITE = 4

SCHEMA = {
    "type": "object",
    "properties": {"customer": {"type": "string", "description": "The customer's id"}, "amount": {"type": "integer"}},
    "required": ["customer"],
}
TOOLS = [
    {
        "name": "list_charges",
        "description": "Lists charges",
        "inputSchema": SCHEMA,
        "annotations": {"readOnlyHint": True},
    },
    {"name": "create_charge", "description": "Charges a customer", "inputSchema": SCHEMA},
]
RESULT = {"content": [{"type": "text", "text": json.dumps([{"id": f"ch_{n}", "amount": 500} for n in range(5)])}]}


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def request(number: int, method: str, params: object) -> bytes:
    return compact({"jsonrpc": "2.0", "id": number, "method": method, "params": params}).encode() + b"\n"


def call(number: int, tool: str, **more: str) -> bytes:
    arguments = {"customer": f"cus_{number}", "amount": 500, **more}
    return request(number, "tools/call", {"name": tool, "arguments": arguments})


def response(number: int) -> bytes:
    return compact({"jsonrpc": "2.0", "id": number, "result": RESULT}).encode() + b"\n"


def build(folder: Path, name: str) -> Path:
    program = folder / name
    if not program.exists():
        source = Path(__file__).with_name(f"{name}.rs")
        subprocess.run(["rustc", "--edition=2024", "-Copt-level=3", "-o", program, source], check=True)
    return program


def server(folder: Path) -> list[str | Path]:
    return [build(folder, "peers"), "serve", compact({"tools": TOOLS}), compact(RESULT)]


def guarded(onceguard: Path, ledger: Path) -> list[str | Path]:
    return [onceguard, "proxy", "--log-level", "warn", "--ledger", ledger, "--", *server(ledger.parent)]


class Client:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self.pid, self.writes, self.reads = process.pid, process.stdin.fileno(), process.stdout.fileno()

    def exchange(self, requests: bytes, count: int = 1) -> bytes:
        os.write(self.writes, requests)
        received = b""
        while received.count(b"\n") < count:
            more = os.read(self.reads, 8192)
            assert more, "the other side has ended"
            received += more
        return received

    def time_read(self, number: int) -> float:
        return self.time_call(number, call(number, "list_charges"))

    def time_call(self, number: int, line: bytes) -> float:
        began = time.perf_counter_ns()
        received = self.exchange(line)
        took = time.perf_counter_ns() - began
        assert received == response(number), received
        return took / 1000

    def resident_mb(self) -> float:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


@contextmanager
def connect(command: Sequence[str | Path], **environment: str) -> Iterator[Client]:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env={**os.environ, **environment}) as process:
        client = Client(process)
        client.exchange(request(0, "initialize", {"protocolVersion": "2025-11-25", "clientInfo": {"name": "bench"}}))
        client.exchange(request(0, "tools/list", {}))
        yield client


def read_round_trip(onceguard: Path, folder: Path) -> dict[str, float]:
    """The median microseconds of one read: "direct", through the "relay" and through the "proxy", taking turns."""
    commands = {
        "direct": server(folder),
        "relay": [build(folder, "peers"), "relay", *server(folder)],
        "proxy": guarded(onceguard, folder / "proxy-reads.db"),
    }
    samples: dict[str, list[float]] = {name: [] for name in commands}
    with ExitStack() as stack:
        clients = {name: stack.enter_context(connect(command)) for name, command in commands.items()}
        for first in range(1, ROUNDS * READS_A_TURN, READS_A_TURN):
            for name, client in clients.items():
                samples[name] += [client.time_read(number) for number in range(first, first + READS_A_TURN)]
    return {name: statistics.median(times) for name, times in samples.items()}


def memory(onceguard: Path, folder: Path, calls: int) -> list[float]:
    """The proxy's resident megabytes after each tenth of the calls, of which every fourth is a write.

    They come eight at a time, and this is a first start: the proxy has had to compile the component.
    """
    ledger, cache = folder / f"proxy-memory-{time.time_ns()}.db", folder / f"proxy-cache-{time.time_ns()}"
    sizes = []
    with connect(guarded(onceguard, ledger), ONCEGUARD_CACHE=str(cache)) as client:
        for tenth in range(10):
            numbers = range(calls * tenth // 10 + 1, calls * (tenth + 1) // 10 + 1)
            for start in range(0, len(numbers), CALLS_AT_ONCE):
                burst = numbers[start : start + CALLS_AT_ONCE]
                lines = [call(n, "list_charges" if n % CALLS_A_WRITE else "create_charge") for n in burst]
                received = client.exchange(b"".join(lines), len(burst))
                assert sorted(received.splitlines(keepends=True)) == sorted(map(response, burst)), received
            sizes.append(client.resident_mb())
    return sizes
