"""LangGraph interrupts for a write in doubt, and their answers.

`interrupt()` hands out a node's answers by position, and a node is run again from its start. Once the write is settled
this question is no longer asked, so its answer would go to the next one, which may be a request for approval. So these
interrupts have ids of their own, and an answer names its write and attempt, and never enters that list.
"""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Mapping
from typing import Any

from langgraph._internal._constants import CONFIG_KEY_RESUME_MAP, CONFIG_KEY_SCRATCHPAD, CONFIG_KEY_TASK_ID, INTERRUPT
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt

from ._errors import CommandError
from ._guard import Guard
from ._reply import Reply
from .adapter import ModelCall

_MARK = "onceguard"
_COMMANDS = ("resolve", "approve", "reject")
_ANSWERER = "LangGraph resume"
# Not "unknown", which says that the write is safe to make again, and so needs no settling.
_IN_DOUBT = ("needs-person", "needs-release", "needs-read", "ask-later")


def _is_marked(value: object) -> bool:
    return isinstance(value, Mapping) and _MARK in value


class Interrupts:
    """Those of one tool call. Its methods but the first use the ledger, and so may block."""

    def __init__(self, call: ModelCall, config: Mapping[str, Any]) -> None:
        self._call = call
        self._guard: Guard = call.guard
        self._refusals: dict[str, str] = {}
        given = config.get("configurable", {})
        scratchpad = given.get(CONFIG_KEY_SCRATCHPAD)
        self._has_stopped = scratchpad is not None and _has_stopped(scratchpad, given[CONFIG_KEY_TASK_ID])
        self.answers = _take_answers(scratchpad, given.get(CONFIG_KEY_RESUME_MAP) or {}, self._has_stopped)

    def record_answers(self) -> None:
        """Before the call is made again, which might otherwise presume the write lost against a person's word."""
        for answer in self.answers:
            try:
                self._record(answer)
            except CommandError as refusal:
                self._refusals[str(answer.get("write"))] = str(refusal)

    def _record(self, answer: Mapping[str, Any]) -> None:
        command, attempt = answer[_MARK], answer.get("attempt")
        if command not in _COMMANDS or not isinstance(attempt, int):
            raise CommandError("the answer is not the `resume` of one of the choices")
        write = self._guard.review("show", id=answer.get("write"))
        if not self._is_this_thread_s(write):
            raise CommandError("the write is another conversation's")
        if (write["attempts"], write["state"]) != (attempt, answer.get("state")):
            raise CommandError(f"the latest answer was about attempt {attempt}, and the write has changed since")
        members = {"attempt": attempt, "by": answer.get("by", _ANSWERER)}
        if "settled" in write:  # A 0.1.0 guard, which has neither member, cannot check it again as it decides.
            members["state"] = write["state"]
        if command == "resolve":
            members |= {name: answer.get(name) for name in ("outcome", "note")}
        self._guard.review(command, id=write["id"], **members)

    def _is_this_thread_s(self, write: Mapping[str, Any]) -> bool:
        scope = self._guard._current()
        return bool(write["scope"] == scope.name and write.get("tenant", "") == (scope.context.get("tenant") or ""))

    def is_needed(self, reply: Reply) -> bool:
        if self._call.tool in self._guard._own_names or "write" not in reply.details:
            return False
        # LangGraph gives a node its earlier answers again, and a plain True among them must approve nothing new.
        may_have_answers = self._has_stopped or reply.details.get("attempts", 0) > 0
        return reply.code in _IN_DOUBT or ("ask" in reply.details and may_have_answers)

    def make(self, reply: Reply) -> GraphInterrupt:
        write = self._guard.review("show", id=reply.details["write"])
        is_approval = "ask" in reply.details
        seen = {"write": write["id"], "attempt": write["attempts"], "state": write["state"]}
        decisions = write.get("guide", {}).get("decisions", ()) if self._is_this_thread_s(write) else ()
        commands = ("approve", "reject") if is_approval else ("resolve",)
        choices = [
            {
                "label": each["label"],
                "effect": each["effect"],
                "resume": {_MARK: each["command"], **seen, "outcome": each["outcome"]},
            }
            for each in decisions
            if each["command"] in commands and not each["needs_items"] and each["not_before"] is None
        ]
        asked = reply.details.get("ask") or reply.details.get("question", {}).get("text")
        value = {
            _MARK: "approval" if is_approval else "unknown",
            "write": write["id"],
            "attempt": write["attempts"],
            "tool": self._call.tool,
            "args": self._call.args,
            "question": asked or f"Did write {write['id']} (`{write['tool']}`) happen? Look for it at the service.",
            "look": write.get("guide", {}).get("look", {}).get("text", []),
            "choices": choices,
            "retry_at": reply.details.get("retry_at"),
            "refused": self._refusals.get(write["id"]),
        }
        name = f"{self._call.id}/{value[_MARK]}/{write['id']}/{write['attempts']}"
        # LangGraph knows an id by its form, which is 32 hexadecimal digits.
        return GraphInterrupt([Interrupt(value, hashlib.sha256(name.encode()).hexdigest()[:32])])


def _take_answers(scratchpad: Any, by_id: Mapping[str, Any], has_stopped: bool) -> list[Mapping[str, Any]]:
    """Every call of a node gets them all, since its calls run side by side and only one's interrupt is shown."""
    bare = scratchpad.get_null_resume(False) if scratchpad else None
    if has_stopped or _is_marked(bare):
        scratchpad.get_null_resume(True)
    given: list[Any] = [*by_id.values(), bare]
    return [each for each in given if _is_marked(each)]


def _has_stopped(scratchpad: Any, task: str) -> bool:
    """Whether the task's last run ended in one of these interrupts. LangGraph tells a node nothing of that."""
    writes = inspect.getclosurevars(scratchpad.get_null_resume).nonlocals["pending_writes"]
    raised = (value for owner, channel, value in list(writes) if (owner, channel) == (task, INTERRUPT))
    return any(_is_marked(each.value) for value in raised for each in value)
