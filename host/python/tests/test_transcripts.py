"""Runs every transcript through the native module. tests/contract/transcripts/README.md gives the format."""

import json
import re
from pathlib import Path

import pytest
from onceguard import _native

FOLDER = Path(__file__).parents[3] / "tests" / "contract" / "transcripts"
EPOCH = 1_767_225_600_000


def show_time(instant):
    seconds, ms = divmod(instant - EPOCH, 1000)
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}" + (f".{ms:03}" if ms else "")


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def at_path(value, path):
    for name in path:
        value = value[int(name)] if isinstance(value, list) else value[name]
    return value


def show(step):
    if step["step"] == "pass":
        return ["pass"]
    if step["step"] == "wait":
        return [f"wait {show_time(step['until'])}"]
    if step["step"] == "send":
        server = f"{step['server']}/" if step["server"] else ""
        sender = "agent" if step["for-agent"] else "guard"
        timeout = "" if step["timeout-ms"] is None else f" timeout {step['timeout-ms']}"
        return [
            f"send {server}{step['tool']} {step['args']}",
            f"request {step['number']} {sender} by {show_time(step['send-by'])}{timeout} {step['envelope']}",
        ]
    value = f" {step['value']}" if step["value"] else ""
    notice = [f"notice {step['notice']}"] if step["notice"] else []
    return [f"reply {step['code']} {step['effect']} {step['body']}{value}", f"details {step['details']}", *notice]


def commands(text):
    """Each command with its document and its expected lines."""
    first, *lines = text.replace("\n    ", "").split("\n")
    assert first == "transcript 1"
    found, document = [], None
    for line in lines:
        if line.startswith("|"):
            document = (document or "") + line[1:].removeprefix(" ") + "\n"
        elif line.startswith("  "):
            found[-1][2].append(line[2:])
        elif line and not line.startswith("#"):
            found.append((line, document, []))
            document = None
    return found


class Story:
    def __init__(self):
        self.ledger = _native.Ledger.in_memory()
        self.hosts, self.steps, self.requests, self.effects = {}, {}, {}, {}
        self.host, self.now, self.scope, self.context = None, EPOCH, "chat", "{}"
        self.key_path, self.keys = None, set()

    def play(self, line, document):
        self.document = document
        line = re.sub(r"\$\w+(\.\w+)*", self.substitute, line)
        command, arrow, words = line.rpartition(" => ") if " => " in line else (line, "", "")
        verb, _, rest = command.partition(" ")
        if verb in ("returned", "raised", "not-sent", "suspended", "accepted", "lossy"):
            printed = self.result(verb, rest)
        else:
            printed = getattr(self, f"do_{verb}")(rest) or []
        assert bool(arrow) == bool(printed), line
        assert not arrow or f"{printed[0]} ".startswith(f"{words} "), line
        return printed

    def substitute(self, match):
        name, *path = match[0][1:].split(".")
        if name == "document":
            return compact(self.document)
        if name == "effects":
            return f"[{','.join(self.effects.get(path[0], []))}]"
        step = self.steps[name]
        return at_path(json.loads(step["details" if step["step"] == "reply" else "envelope"]), path)

    def took(self, ticket, text):
        step = json.loads(text)
        if step.get("code") != "late":
            self.steps[ticket] = step
        if step["step"] == "send":
            self.requests[f"{ticket}/{step['number']}"] = step
        return show(step)

    def do_configure(self, rest):
        name, _, options = rest.partition(" ")
        policies = [] if self.document is None else [(f"{name}.toml", self.document)]
        self.host = self.hosts[name] = _native.Guard(self.ledger, policies, None, [], options or "{}")

    def do_host(self, name):
        self.host = self.hosts[name]

    def do_at(self, time):
        hours, minutes, seconds = time.split(":")
        self.now = EPOCH + (int(hours) * 60 + int(minutes)) * 60_000 + round(float(seconds) * 1000)

    def do_scope(self, scope):
        self.scope = scope

    def do_context(self, context):
        self.context = context

    def do_call(self, rest):
        ticket, id, name, args = rest.split(" ", 3)
        server, _, tool = name.rpartition("/")
        call = (self.scope, id, server, tool, args, self.context)
        printed = self.took(ticket, self.host.before_call(ticket, call, self.now))
        if printed == ["pass"]:
            self.requests[f"{ticket}/0"] = {"tool": tool, "args": args, "envelope": "{}"}
        return printed

    def result(self, kind, rest):
        request, value = rest.split(" ", 1)
        ticket, number = request.split("/")
        outcome = ("returned", value, True) if kind == "lossy" else (kind, value, False)
        return self.took(ticket, self.host.after_result(ticket, int(number), outcome, self.now))

    def do_timeout(self, request):
        ticket, number = request.split("/")
        return self.took(ticket, self.host.on_timeout(ticket, int(number), "timed-out", self.now))

    def do_resume(self, ticket):
        return self.took(ticket, self.host.resume(ticket, self.now))

    def do_wait(self, ticket):
        for _ in range(10_000):
            if self.steps[ticket]["step"] != "wait":
                return [*show(self.steps[ticket]), f"at {show_time(self.now)}"]
            self.now = max(self.now, self.steps[ticket]["until"])
            self.do_resume(ticket)
        raise AssertionError(f"{ticket} never stops waiting")

    def do_finish(self, ticket):
        self.host.finish(ticket, True, self.now)

    def do_cancel(self, ticket):
        self.host.finish(ticket, False, self.now)

    def do_review(self, rest):
        ticket, command = rest.split(" ", 1)
        return self.took(ticket, self.host.run(ticket, command, self.now))

    def do_apply(self, rest):
        name, *batch = rest.split(" ")
        request = self.requests[name]
        effects = {None: request["args"]}
        if batch:
            elements = json.loads(request["args"])[batch[0]]
            effects = {at: compact(elements[at]) for at in list(map(int, batch[1:])) or range(len(elements))}
        key = self.key_of(request)
        for at, effect in effects.items():
            if key is None or (key, at) not in self.keys:
                self.keys.add((key, at))
                self.effects.setdefault(request["tool"], []).append(effect)

    def key_of(self, request):
        sent = {part: json.loads(request[part]) for part in ("args", "envelope")} if self.key_path else None
        try:
            return sent and at_path(sent, self.key_path)
        except LookupError:
            return None

    def do_honour(self, path):
        self.key_path, self.keys = path.split("."), set()

    def do_effects(self, rest):
        tool, count = rest.split(" ")
        assert len(self.effects.get(tool, [])) == int(count), f"effects {rest}"

    def text_of(self, subject):
        if subject == "log":
            return "\n".join(event for _, event in self.ledger.read_log(0, 1_000_000))
        return "\n".join(show(self.steps[subject]))

    def do_has(self, rest):
        subject, text = rest.split(" ", 1)
        assert text in self.text_of(subject)

    def do_lacks(self, rest):
        subject, text = rest.split(" ", 1)
        assert text not in self.text_of(subject)


TRANSCRIPTS = sorted(FOLDER.rglob("*.txt"))


def test_there_are_transcripts():
    assert TRANSCRIPTS


@pytest.mark.parametrize("path", TRANSCRIPTS, ids=lambda path: str(path.relative_to(FOLDER)))
def test_transcript(path):
    story = Story()
    for line, document, expected in commands(path.read_text(encoding="utf-8")):
        assert story.play(line, document) == expected, line
