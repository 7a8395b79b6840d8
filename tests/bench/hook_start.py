"""Times a warm start of `onceguard hook` against `onceguard --version`.

Each event is a new process, as under Claude Code, with a policy, a ledger on disk and a transcript of 2 MB.
"""

import json
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
POLICY = ROOT / "host/cli/src/commands/demo/policy.toml"
ROUNDS = 200


def events(number: int, transcript: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    session = {"session_id": "bench", "transcript_path": str(transcript), "permission_mode": "default"}
    for kind, tool in [("read", "list_charges"), ("write", "create_charge")]:
        call = {
            **session,
            "tool_name": f"mcp__pay__{tool}",
            "tool_use_id": f"{kind}-{number}",
            "tool_input": {"customer": f"c{number}", "description": "tea"},
        }
        yield f"before a {kind}", {**call, "hook_event_name": "PreToolUse"}
        result = [{"type": "text", "text": "{}"}]
        yield f"after a {kind}", {**call, "hook_event_name": "PostToolUse", "tool_response": result}
    yield "stop", {**session, "hook_event_name": "Stop", "stop_hook_active": False}


def median_ms(binary: Path, home: Path) -> dict[str, float]:
    def run(*args: str | Path, stdin: bytes = b"") -> tuple[float, bytes]:
        began = time.perf_counter()
        done = subprocess.run([binary, *args], input=stdin, env={"HOME": str(home)}, capture_output=True, check=True)
        return (time.perf_counter() - began) * 1000, done.stdout

    transcript = home / "transcript.jsonl"
    transcript.write_text((json.dumps({"message": "x" * 1000}) + "\n") * 2000)
    times = defaultdict(list)
    for number in range(ROUNDS + 1):
        times["--version"].append(run("--version")[0])
        for name, event in events(number, transcript):
            times[name].append(run("hook", "--policy", POLICY, stdin=json.dumps(event).encode())[0])
    states = [json.loads(line)["state"] for line in run("list", "--json")[1].splitlines()]
    assert states == ["applied"] * (ROUNDS + 1), "the hook did not record every write"
    # The first start compiles the component.
    return {name: statistics.median(samples[1:]) for name, samples in times.items()}


def first_ms(binary: Path, folder: Path) -> float:
    """Until the hook has answered for a write, in a home folder that has neither a cache nor a ledger."""
    event = json.dumps(dict(events(0, folder / "transcript.jsonl"))["before a write"]).encode()
    times = []
    for number in range(9):
        home, began = {"HOME": str(folder / str(number))}, time.perf_counter()
        subprocess.run([binary, "hook"], input=event, env=home, capture_output=True, check=True)
        times.append((time.perf_counter() - began) * 1000)
        assert b"create_charge" in subprocess.check_output([binary, "list"], env=home), "the write was not recorded"
    return statistics.median(times)
