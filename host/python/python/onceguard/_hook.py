"""Hands Claude Code's hook events to `onceguard hook`, which holds all that is known of them."""

from __future__ import annotations

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._driver import log
from ._guard import Guard


class Hook:
    def __init__(self, guard: Guard) -> None:
        if guard._setup.ledger == ":memory:":
            raise ValueError("`onceguard hook` cannot reach a ledger in memory; give the guard a file or a URL")
        self._guard = guard

    async def answer(self, event: Mapping[str, Any]) -> dict[str, Any]:
        """In a thread, so that a callback that is cancelled does not end the command halfway."""
        ran = await asyncio.to_thread(self._run, event)
        said = ran.stderr.decode(errors="replace").strip()
        if said:
            log.warning("%s", said)
        if ran.returncode == 0:
            return dict(json.loads(ran.stdout or "{}"))
        if event["hook_event_name"] != "PreToolUse" or self._guard._is_shadow:
            return {}
        return decision("deny", said or f"`onceguard hook` ended with the status {ran.returncode}")

    def _run(self, event: Mapping[str, Any]) -> subprocess.CompletedProcess[bytes]:
        setup = self._guard._setup
        environment = {name: value for name, value in os.environ.items() if name != "ONCEGUARD_LEDGER"}
        return subprocess.run(
            [sys.executable, "-m", "onceguard", "hook", *setup.flags],
            input=json.dumps(event).encode(),
            capture_output=True,
            env=environment | ({"ONCEGUARD_LEDGER": setup.ledger} if setup.ledger else {}),
            # Python looks for `onceguard` in the current folder first, and the agent may be able to write there.
            cwd=Path(__file__).parents[1],
        )


def decision(word: str, reason: str) -> dict[str, Any]:
    output = {"hookEventName": "PreToolUse", "permissionDecision": word, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": output}
