"""The shell pack through the installed hook, with real programs over a mock. Effects are counted at the mock."""

import itertools
import json
import os
import subprocess
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

import pytest

WRITES = {
    "curl": "curl -fsS -d title=Lamp {url}/issues",
    "silent curl": "curl -s -d title=Lamp {url}/issues",
    "gh": "gh api {url}/issues -f title=Lamp",
    "gh in a pipe": "gh api {url}/issues -f title=Lamp 2>&1 | tail -3",
    "kubectl": "kubectl --server {url} create --raw /api/v1/namespaces/shop/pods -f package.json",
    "npm": "npm publish --registry {url} --fetch-retries 0",
}
Answer = tuple[int, Any] | None


class Service:
    """Its first write meets the fault."""

    def __init__(self, fault: str) -> None:
        self.faults, self.effects = [fault], 0

    def respond(self, request: BaseHTTPRequestHandler, _body: bytes) -> Answer:
        if request.command == "GET":
            return 404, {}
        fault = self.faults.pop() if self.faults else "none"
        if fault == "refuses":
            return 403, {"message": "No"}
        self.effects += 1
        return {"hangs up": None, "502": (502, b"<h1>Bad Gateway</h1>"), "none": (201, {"id": 1})}[fault]


class Shell:
    """A scripted Claude Code with nobody to ask. It runs each command that the hook lets go."""

    def __init__(self, folder: Path, url: str, *flags: str) -> None:
        self.folder, self.ids = folder, itertools.count(1)
        # No setting of the user's may point a program anywhere but at the mock.
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "GH_TOKEN": "test", "GH_TELEMETRY": "false"}
        self.env |= {"GH_NO_UPDATE_NOTIFIER": "1", "npm_config_update_notifier": "false"}
        (folder / "package.json").write_text('{"name": "lamp", "version": "1.0.0", "files": []}')
        (folder / ".npmrc").write_text(f"{url.removeprefix('http:')}/:_authToken=test\n")
        install = ["hook", "install", "--settings", "settings.json", "--ledger", "ledger.db", *flags]
        subprocess.run([os.environ["ONCEGUARD"], *install], cwd=folder, check=True)
        self.hooks = json.loads((folder / "settings.json").read_text())["hooks"]

    def fire(self, name: str, **event: Any) -> dict[str, Any]:
        [entry] = self.hooks[name]
        if "Bash" not in entry["matcher"].split("|"):
            return {}
        event |= {"hook_event_name": name, "session_id": "one", "permission_mode": "dontAsk", "tool_name": "Bash"}
        said = subprocess.check_output(entry["hooks"][0]["command"], shell=True, input=json.dumps(event), text=True)
        return json.loads(said)["hookSpecificOutput"] if said else {}

    def run(self, command: str) -> str:
        number = next(self.ids)
        call = {"tool_use_id": f"call-{number}", "tool_input": {"command": command, "description": f"Try {number}"}}
        if self.fire("PreToolUse", **call).get("permissionDecision"):
            return "held"
        ran = subprocess.run(["bash", "-c", command], cwd=self.folder, env=self.env, capture_output=True, text=True)
        assert ran.returncode != 127, ran.stderr
        if ran.returncode:
            said = self.fire(
                "PostToolUseFailure", **call, error=f"Exit code {ran.returncode}\n{ran.stderr}{ran.stdout}"
            )
        else:
            said = self.fire("PostToolUse", **call, tool_response={"stdout": ran.stdout, "stderr": ran.stderr})
        return "in doubt" if "is unknown" in said.get("additionalContext", "") else "ran"


@pytest.mark.parametrize("fault", ["hangs up", "502"])
@pytest.mark.parametrize("program", WRITES)
def test_a_write_in_doubt_is_not_made_again(program: str, fault: str, serve: Callable, tmp_path: Path) -> None:
    url = serve((service := Service(fault)).respond)
    shell, write = Shell(tmp_path, url, "--shell"), WRITES[program].format(url=url)
    assert [shell.run(command) for command in (write, write, f"timeout 90 {write}")] == ["in doubt", "held", "held"]
    assert [shell.run(command) for command in (f"curl -s {url}/issues", "mkdir -p out", "mkdir -p out")] == ["ran"] * 3
    assert service.effects == 1


@pytest.mark.parametrize("program", ["curl", "gh", "gh in a pipe", "kubectl", "npm"])
def test_a_refused_write_is_made_again_but_only_once(program: str, serve: Callable, tmp_path: Path) -> None:
    url = serve((service := Service("refuses")).respond)
    shell = Shell(tmp_path, url, "--shell")
    assert [shell.run(WRITES[program].format(url=url)) for _ in range(3)] == ["ran", "ran", "held"]
    assert service.effects == 1


def test_without_the_flag_a_retry_writes_twice(serve: Callable, tmp_path: Path) -> None:
    url = serve((service := Service("502")).respond)
    shell = Shell(tmp_path, url)
    assert [shell.run(WRITES["gh"].format(url=url)) for _ in range(2)] == ["ran", "ran"]
    assert service.effects == 2
