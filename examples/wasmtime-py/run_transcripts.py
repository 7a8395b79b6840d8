"""Tells transcripts to host.py. tests/contract/transcripts/README.md specifies them.

Usage: python run_transcripts.py GUARD.wasm FOLDER
"""

import json
import re
import sqlite3
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from wasmtime.component import Component

from host import ENGINE, Guard, Record

START_MS = 1_767_225_600_000
UNITS_MS = (3_600_000, 60_000, 1000, 1)


def clock(instant: int) -> str:
    ms = instant - START_MS
    return f"{ms // 3_600_000}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}.{ms % 1000:03}".removesuffix(".000")


def find(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = value[int(name)] if isinstance(value, list) else (value or {}).get(name)
    return value


def printed(step: Any) -> list[str]:
    it = step.payload
    if step.tag == "send":
        whose, timeout = "agent" if getattr(it, "for-agent") else "guard", getattr(it, "timeout-ms")
        limits = f"by {clock(getattr(it, 'send-by'))}" + ("" if timeout is None else f" timeout {timeout}")
        tool = f"{it.server}/{it.tool}" if it.server else it.tool
        return [f"send {tool} {it.args}", f"request {it.number} {whose} {limits} {it.envelope}"]
    if step.tag == "reply":
        body = f"{it.body.payload.kind} {it.body.payload.value}" if it.body.tag == "recorded" else it.body.tag
        notice = [] if it.notice is None else [f"notice {it.notice}"]
        return [f"reply {it.code} {it.effect} {body}", f"details {it.details}", *notice]
    return [f"wait {clock(it)}" if step.tag == "wait" else "pass"]


class Story:
    def __init__(self, component: Component) -> None:
        self.component, self.db = component, sqlite3.connect(":memory:")
        self.now, self.set = START_MS, {"scope": "chat", "context": "{}", "host": "", "honour": ""}
        self.hosts: dict[str, Guard] = {}
        self.latest: dict[str, Any] = {}
        self.requests: dict[str, Any] = {}
        self.effects: dict[str, list[str]] = defaultdict(list)
        self.keys: set[tuple[str, int]] = set()

    def value(self, name: str, document: str) -> str:
        head, _, path = name.partition(".")
        if head in ("document", "effects"):
            return json.dumps(document) if head == "document" else f"[{','.join(self.effects[path])}]"
        step = self.latest[head]
        return str(find(json.loads(step.payload.details if step.tag == "reply" else step.payload.envelope), path))

    def step(self, hook: str, ticket: str, *args: Any) -> Any:
        step = self.hosts[self.set["host"]].hook(hook, ticket, *args, self.now)
        if step.tag == "send":
            self.requests[f"{ticket}/{step.payload.number}"] = step.payload
        elif step.tag == "pass":
            self.requests[f"{ticket}/0"] = Record(**vars(args[0]), envelope="{}")
        if step.tag != "reply" or step.payload.code != "late":
            self.latest[ticket] = step
        return step

    def hook(self, verb: str, subject: str, rest: str) -> list[str]:
        ticket, _, number = subject.partition("/")
        if verb == "wait":
            while self.latest[ticket].tag == "wait":
                self.now = max(self.now, self.latest[ticket].payload)
                self.step("resume", ticket)
            return [*printed(self.latest[ticket]), f"at {clock(self.now)}"]
        if verb == "call":
            call_id, name, args = rest.split(" ", 2)
            server, _, tool = name.rpartition("/")
            scope, context = self.set["scope"], self.set["context"]
            call = Record(scope=scope, id=call_id, server=server, tool=tool, args=args, context=context)
            return printed(self.step("before-call", ticket, call))
        if verb in ("resume", "review"):
            return printed(self.step("resume", ticket) if verb == "resume" else self.step("run", ticket, rest))
        if verb == "timeout":
            return printed(self.step("on-timeout", ticket, int(number), "timed-out"))
        outcome = Record(kind="returned" if verb == "lossy" else verb, value=rest, lossy=verb == "lossy")
        return printed(self.step("after-result", ticket, int(number), outcome))

    def apply(self, request: Any, batch: list[str]) -> None:
        whole = {"args": json.loads(request.args), "envelope": json.loads(request.envelope)}
        key = find(whole, self.set["honour"])
        items = [json.dumps(item, separators=(",", ":")) for item in whole["args"][batch[0]]] if batch else []
        for index, effect in enumerate(items if batch else [request.args]):
            if (not batch[1:] or str(index) in batch[1:]) and (key is None or (key, index) not in self.keys):
                self.keys.add((key, index))
                self.effects[request.tool].append(effect)

    def run(self, command: str, document: str) -> list[str]:
        command = re.sub(r"\$(\w+(?:\.\w+)*)", lambda name: self.value(name[1], document), command)
        command, *words = command.rsplit(" => ", 1)
        verb, subject, rest = [*command.split(" ", 2), ""][:3]
        if words:
            lines = self.hook(verb, subject, rest)
            check(f"{lines[0]} ".startswith(f"{words[0]} "), f"the step is {lines[0]}")
            return lines
        if verb == "configure":
            policies = {f"{subject}.toml": document} if document else {}
            self.hosts[subject], self.set["host"] = Guard(self.component, self.db, policies, rest or "{}"), subject
        elif verb in self.set:
            self.set[verb] = command.partition(" ")[2]
            self.keys = set() if verb == "honour" else self.keys
        elif verb == "at":
            self.now = START_MS + sum(int(n) * ms for n, ms in zip(re.split("[:.]", subject), UNITS_MS, strict=False))
        elif verb in ("finish", "cancel"):
            self.hosts[self.set["host"]].hook("finish", subject, verb == "finish", self.now)
        elif verb == "apply":
            self.apply(self.requests[subject], rest.split())
        elif verb == "effects":
            check(len(self.effects[subject]) == int(rest), f"the effects are {self.effects[subject]}")
        else:
            check(verb in ("has", "lacks"), "no such command")
            log = [event for (event,) in self.db.execute("SELECT event FROM events")]
            text = "\n".join(log if subject == "log" else printed(self.latest[subject]))
            check((rest in text) == (verb == "has"), f"the text is {text}")
        return []


def check(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def play(component: Component, path: Path) -> None:
    version, _, text = path.read_text(encoding="utf-8").replace("\n    ", "").partition("\n")
    check(version == "transcript 1", f"{path}: unknown version")
    story = Story(component)
    for bars, command, expected in re.findall(r"^((?:\|.*\n)*)([^|#\s].*)\n((?:  .*\n)*)", text, re.MULTILINE):
        try:
            got = "".join(f"  {line}\n" for line in story.run(command, re.sub(r"(?m)^\| ?", "", bars)))
            check(got == expected, f"expected\n{expected}got\n{got}")
        except ValueError as failure:
            sys.exit(f"{path}: {command}\n{failure}")


if __name__ == "__main__":
    guard, paths = Component.from_file(ENGINE, sys.argv[1]), sorted(Path(sys.argv[2]).rglob("*.txt"))
    check(bool(paths), "found no transcript")
    for transcript in paths:
        play(guard, transcript)
    print(f"{len(paths)} transcripts passed")
