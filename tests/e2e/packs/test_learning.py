"""Real servers with no pack and no contract. One success must teach the guard to find each tool's later writes."""

import contextlib
import json
import os
import socket
import sqlite3
import subprocess
import threading
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import test_gitea
from conftest import PATIENCE_S, text_of

gitea = test_gitea.gitea

# Unlike enough that none is held as a look-alike of another.
TEXTS = ["Oil the gate", "Naïve <b>bulb</b> & 🦀", "Paint the shed green", 'Ask "Bob" about 2 ladders']


class Relay:
    """Passes everything on, except that the next write meets `fault`."""

    def __init__(self, forward, is_write):
        self.forward, self.is_write = forward, is_write
        self.fault, self.held = None, []

    def respond(self, request, body):
        fault = None
        if self.is_write(request, body):
            fault, self.fault = self.fault, None
        if fault == "late request":
            self.held.append((request, body))
        if fault in ("late request", "lost request"):
            return None
        answer = self.forward(request, body)
        return None if fault == "lost answer" else answer

    def land(self):
        self.forward(*self.held.pop())


@dataclass
class Service:
    relay: Relay
    server: list
    """The proxy's flags that name the server."""
    env: dict
    writes: dict[str, Callable]
    """By tool, the arguments that write a text."""
    texts: Callable
    """What a tool has written, according to the service itself."""


def eventually(condition, what):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, what
        time.sleep(0.2)
    return value


def column(database, query):
    with contextlib.closing(sqlite3.connect(database)) as connection:
        return [value for (value,) in connection.execute(query)]


def mcp_relay(serve, forward, tools):
    """Stands between the proxy and an MCP server."""

    def is_write(_, body):
        return json.loads(body or "{}").get("params", {}).get("name") in tools

    relay = Relay(lambda _, body: forward(body) if body else (405, b""), is_write)
    return relay, ["--url", f"{serve(relay.respond)}/mcp"]


@pytest.fixture
def gitea_mcp(gitea, serve, tmp_path):
    def options(text):
        """The first write leaves this out, and Gitea shows each name as a whole record."""
        return {} if text == TEXTS[0] else {"assignees": [test_gitea.USER]}

    repo = gitea.repository(tmp_path.name)
    relay = Relay(
        lambda request, body: gitea.request(request.command, request.path, body),
        lambda request, _: request.command != "GET",
    )
    return Service(
        relay,
        ["--", "gitea-mcp"],
        {"GITEA_URL": serve(relay.respond), "GITEA_TOKEN": "unused", "GITEA_TIMEOUT": str(PATIENCE_S)},
        {
            "create_issue": lambda text: {**repo, "title": text, "body": "As we agreed", **options(text)},
            "add_comment": lambda text: {**repo, "issue_number": 1, "body": text},
        },
        lambda tool: map(
            test_gitea.name_of, gitea.all(repo, "issues" if tool == "create_issue" else "issues/comments")
        ),
    )


@pytest.fixture
def cadence(serve, tmp_path):
    """A list of things to do. It speaks MCP on stdio."""
    env = {"HOME": tmp_path, "PATH": os.environ["PATH"], "CADENCE_DB_PATH": tmp_path / "tasks.db"}
    pipes, turn = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}, threading.Lock()
    with subprocess.Popen(["cadence", "mcp"], cwd=tmp_path, env=env, **pipes) as process:

        def forward(body):
            with turn:
                process.stdin.write(body.strip() + b"\n")
                process.stdin.flush()
                return (200, process.stdout.readline()) if "id" in json.loads(body) else (202, b"")

        writes = {"add_task": lambda text: {"title": text, "due": "2040-02-01", "priority": "high"}}
        yield Service(
            *mcp_relay(serve, forward, writes),
            {},
            writes,
            lambda _: column(env["CADENCE_DB_PATH"], "SELECT title FROM tasks"),
        )
        process.kill()


@pytest.fixture
def local_board(serve, tmp_path):
    """An issue tracker. It speaks MCP over HTTP, and its list of issues shows no times."""
    database = tmp_path / "board.db"
    command = ["local-board", "--db", database]
    place = {"cwd": tmp_path, "env": {"HOME": tmp_path, "PATH": os.environ["PATH"]}}
    token = json.loads(subprocess.check_output([*command, "actor", "ada", "--role", "admin", "--json"], **place))[
        "token"
    ]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    headers = {
        "Authorization": f"Bearer {token}",
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
    }

    def forward(body):
        request = urllib.request.Request(f"http://127.0.0.1:{port}/mcp", body, headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.status, response.read()

    def make_project():
        params = {"name": "create_project", "arguments": {"key": "APP", "name": "Application"}}
        with contextlib.suppress(OSError):
            return forward(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode())

    writes = {
        "create_issue": lambda text: {"project": "APP", "title": text, "description": "As we agreed"},
        "add_comment": lambda text: {"issue": "APP-1", "body": text},
    }
    queries = {"create_issue": "SELECT title FROM issues", "add_comment": "SELECT body FROM comments"}
    with subprocess.Popen([*command, "serve", "--port", str(port)], **place) as process:
        try:
            eventually(make_project, "the board never listened")
            yield Service(*mcp_relay(serve, forward, writes), {}, writes, lambda tool: column(database, queries[tool]))
        finally:
            process.kill()


@pytest.fixture(params=["gitea_mcp", "cadence", "local_board"])
def service(request):
    return request.getfixturevalue(request.param)


def connect(start, service, *, policy=None, flags=()):
    proxy = [os.environ["ONCEGUARD"], "proxy", "--no-auto-pack", "--ledger", "ledger.db", *flags]
    proxy += ["--policy", "own.toml"] if policy else []
    return start([*proxy, *service.server], "none", env=service.env, files={"own.toml": policy or ""})


def presuming_after(seconds):
    return f'version = 1\ndefaults.presume_lost_after = "{seconds}s"\n'


def succeeds(agent, tool, arguments):
    return not agent.call(tool, **arguments).get("isError")


def teach(agent, tool, arguments):
    result = agent.call(tool, **arguments)
    assert not result.get("isError"), text_of(result)
    eventually(lambda: tool in [it["tool"] for it in agent.review("policy", "learned")], f"{tool} was never learned")


def test_with_no_policy_a_lost_answer_and_a_late_landing_are_found(service, start):
    agent, relay = connect(start, service), service.relay
    first, unanswered, late, _ = TEXTS
    for tool, writing in service.writes.items():
        teach(agent, tool, writing(first))

        relay.fault = "lost answer"
        result = agent.call(tool, **writing(unanswered))
        assert (relay.fault, bool(result.get("isError"))) == (None, False), text_of(result)
        assert "read-back" in text_of(result)

        relay.fault = "late request"
        assert not succeeds(agent, tool, writing(late))
        assert not succeeds(agent, tool, writing(late))
        assert late not in service.texts(tool)
        relay.land()
        assert succeeds(agent, tool, writing(late))
        assert sorted(service.texts(tool)) == sorted([first, unanswered, late])
    assert agent.states() == ["applied"] * 3 * len(service.writes)
    assert (agent.review("list", "--open"), agent.packs()) == ([], set())


def test_a_lost_request_is_finished_once_it_is_presumed_lost(service, start):
    """The text is that of the first write, whose record must not be taken for this one's."""
    agent = connect(start, service, policy=presuming_after(1))
    for tool, writing in service.writes.items():
        teach(agent, tool, writing(TEXTS[0]))
        service.relay.fault = "lost request"
        eventually(lambda: succeeds(agent, tool, writing(TEXTS[0])), f"{tool} was never finished")  # noqa: B023
        assert list(service.texts(tool)) == [TEXTS[0]] * 2
    assert sorted(write["presumed"] for write in agent.review("list")) == sorted([False, True] * len(service.writes))
    assert agent.review("list", "--open") == []


def test_what_was_learned_up_front_works_as_a_policy_on_another_ledger(service, start, tmp_path):
    calls = [
        word
        for tool, writing in service.writes.items()
        for word in ("--tool", tool, "--args", json.dumps(writing(TEXTS[0])))
    ]
    learn = [os.environ["ONCEGUARD"], "policy", "learn", "--no-auto-pack", "--yes", "--ledger", tmp_path / "first.db"]
    env = {**os.environ, "FASTMCP_CHECK_FOR_UPDATES": "off", **service.env}
    policy = subprocess.check_output([*learn, *calls, *service.server], env=env, text=True)
    agent = connect(start, service, policy=policy, flags=["--no-learn"])
    for tool, writing in service.writes.items():
        service.relay.fault = "lost answer"
        assert succeeds(agent, tool, writing(TEXTS[3]))
        assert (service.relay.fault, sorted(service.texts(tool))) == (None, sorted([TEXTS[0], TEXTS[3]]))


def test_ten_agents_at_once_make_each_gitea_issue_and_comment_once(gitea, start, serve):
    repo, relay, count = gitea.repository("crowded"), test_gitea.Relay(gitea, ["none"]), 12
    env = {"GITEA_URL": serve(relay.respond), "GITEA_TOKEN": "unused", "GITEA_TIMEOUT": str(PATIENCE_S)}
    service = Service(relay, ["--", "gitea-mcp"], env, {}, list)
    agent = connect(start, service, policy=presuming_after(test_gitea.DELAY_S))
    teach(agent, "create_issue", {**repo, "title": TEXTS[0], "body": "As we agreed"})
    teach(agent, "add_comment", {**repo, "issue_number": 1, "body": "It is oiled"})
    # A list of ten or twelve may be a cut page. It must then reach back to before the send, by the clock skew of 1 s.
    time.sleep(1.5)
    relay.faults = test_gitea.FAULTS
    assert test_gitea.file_issues(gitea, relay, agent, repo, count) == ([1] * (count + 1), [1] * (count + 1))
    assert agent.states() == ["applied"] * (count + 1) * 2
    assert {"lost request", "late request", "lost answer"} <= set(relay.injected)
