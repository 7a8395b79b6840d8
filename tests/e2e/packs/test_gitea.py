"""A real Gitea and its MCP server, with a relay between them that loses and delays requests and answers."""

import json
import math
import os
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gitea_server
import pytest
from conftest import PATIENCE_S, text_of
from gitea_server import USER

SEED = 5
DELAY_S = 3
FAULTS = ["none"] * 5 + ["lost request", "late request", "lost answer", "late answer", "bad gateway"]


@pytest.fixture(scope="module")
def gitea():
    with gitea_server.running() as gitea:
        yield gitea


class Relay:
    """Faults are drawn from the seed, a write's text and its try, so the order of threads does not matter.

    A request is held back until DELAY_S after the agent's call at most, and a read waits for any that is overdue. So a
    read never misses a write of that age, however slow the machine is.
    """

    def __init__(self, gitea, faults):
        self.gitea, self.faults = gitea, faults
        self.tries, self.injected, self.lock = Counter(), Counter(), threading.Lock()
        self.called_at, self.late = {}, []

    def draw(self, name):
        with self.lock:
            self.tries[name] += 1
            return random.Random(f"{SEED} {name} {self.tries[name]}")

    def count(self, fault):
        with self.lock:
            self.injected[fault] += 1

    def respond(self, request, body):
        def forward():
            return self.gitea.request(request.command, request.path, body)

        if request.command == "GET":
            self.wait_for_late(time.monotonic())
            is_lost = self.faults == FAULTS and self.draw("read").random() < 0.1
            return self.count("lost read") if is_lost else forward()

        name = name_of(json.loads(body))
        self.count(fault := self.draw(name).choice(self.faults))
        if fault == "lost request":
            return None
        if fault == "late request":
            due = self.called_at[name] + DELAY_S
            (timer := threading.Timer(due - time.monotonic(), forward)).start()
            self.late.append((due, timer))
            return None
        answer = forward()
        if fault == "late answer":
            time.sleep(DELAY_S)
        return {"lost answer": None, "bad gateway": (502, b"Bad Gateway")}.get(fault, answer)

    def wait_for_late(self, due_by):
        for due, timer in list(self.late):
            if due <= due_by:
                timer.join()


def name_of(record):
    """An issue's title, or a comment without its marker."""
    return record.get("title") or record.get("body", "").split("\n")[0]


@pytest.fixture
def connect(gitea, start, serve):
    def connect(guard, faults=FAULTS):
        relay = Relay(gitea, faults)
        env = {"GITEA_URL": serve(relay.respond), "GITEA_TOKEN": "unused", "GITEA_TIMEOUT": str(PATIENCE_S)}
        return relay, start(["gitea-mcp"], guard, env=env)

    return connect


def policy(markers):
    return f"""
use = [{{ pack = "gitea", markers = {json.dumps(markers)} }}]
amend.gitea."*".in_flight = "{DELAY_S}s"
amend.gitea."*".read_back.lag = "0s"
"""


def insist(relay, agent, tool, **arguments):
    """Repeats a call until it succeeds. It confirms nothing and releases nothing."""
    deadline = time.monotonic() + PATIENCE_S
    while True:
        relay.called_at[name_of(arguments)] = time.monotonic()
        if not (result := agent.call(tool, **arguments)).get("isError"):
            return result["structuredContent"]
        assert time.monotonic() < deadline, text_of(result)
        time.sleep(0.5)


def file_issues(gitea, relay, agent, repo, count):
    """Gives how many copies of each issue and of each comment Gitea has."""

    def file_issue(number):
        title = f"Lamp {number} won't light"
        issue = insist(relay, agent, "create_issue", **repo, title=title, body="Naïve <b>bulb</b> & 🦀")
        assert issue["title"] == title
        insist(relay, agent, "add_comment", **repo, issue_number=issue["number"], body=f"Seen on lamp {number}")

    with ThreadPoolExecutor(10) as pool:
        list(pool.map(file_issue, range(count)))
    relay.wait_for_late(math.inf)
    issues = Counter(map(name_of, gitea.all(repo, "issues")))
    comments = Counter(map(name_of, gitea.all(repo, "issues/comments")))
    print(f"{issues.total()} issues and {comments.total()} comments for {count} of each; {dict(relay.injected)}")
    return list(issues.values()), list(comments.values())


def test_without_the_guard_issues_and_comments_are_doubled(gitea, connect):
    issues, comments = file_issues(gitea, *connect("none"), gitea.repository("unguarded"), 50)
    assert (len(issues), len(comments)) == (50, 50)
    assert max(issues) > 1
    assert max(comments) > 1


@pytest.mark.parametrize(("markers", "count"), [(False, 50), (True, 10)])
def test_each_issue_and_comment_is_made_once_with_no_person(markers, count, gitea, connect):
    relay, agent = connect(policy(markers))
    assert file_issues(gitea, relay, agent, gitea.repository(f"guarded-{count}"), count) == ([1] * count, [1] * count)
    assert agent.states() == ["applied"] * count * 2
    assert {"lost request", "late request", "lost answer"} <= set(relay.injected)


def test_every_kind_of_write_is_found_by_the_recognised_pack(gitea, connect):
    repo = gitea.repository("recognised")
    relay, agent = connect("recognised", ["lost answer"])
    agent.assert_has_the_tools_of("gitea")
    writes = [
        ("create_issue", {"title": " A long title" * 30}),
        ("add_comment", {"issue_number": 1, "body": "Seen\r\n"}),
        ("create_branch", {"new_branch_name": "topic"}),
        ("commit_changes", {"branch": "topic", "path": "list.txt", "content": "pears\n", "message": "Add pears"}),
        ("commit_changes", {"branch": "topic", "path": "list.txt", "content": "plums\n", "message": "Prefer plums"}),
        ("create_pr", {"head": "topic", "base": "main", "title": "Fruit"}),
        ("add_comment_on_pr", {"pull_number": 2, "body": "Ripe"}),
        ("create_release", {"tag_name": "v1", "name": "First"}),
    ]
    for tool, arguments in writes:
        result = agent.call(tool, **repo, **arguments)
        assert not result.get("isError"), text_of(result)
    assert (relay.injected["lost answer"], agent.states()) == (len(writes), ["applied"] * len(writes))
    assert agent.packs() == {"gitea"}
    counts = {what: len(gitea.all(repo, what)) for what in ("issues", "issues/comments", "branches", "releases")}
    assert counts == {"issues": 2, "issues/comments": 2, "branches": 2, "releases": 1}

    relay.faults = ["none"]
    for _ in range(2):
        assert not agent.call("add_comment", **repo, issue_number=1, body="Again").get("isError")
        assert agent.call("create_issue", owner=USER, repo="missing", title="Nowhere")["isError"]
    assert len(gitea.all(repo, "issues/comments")) == 4

    # Gitea refuses a merge until it has checked for conflicts. The server then reports the merge itself as an error.
    deadline = time.monotonic() + PATIENCE_S
    while "] 405: " in text_of(result := agent.call("merge_pr", **repo, pull_number=2)):
        assert time.monotonic() < deadline, text_of(result)
        time.sleep(1)
    assert (result["isError"], gitea.all(repo, "pulls")[0]["merged"]) == (True, True)
    assert Counter(agent.states()).keys() == {"applied", "not-applied"}
    assert Counter(agent.states())["applied"] == len(writes) + 3


def test_a_draft_from_its_own_swagger_document_finds_lost_answers_once_it_is_live(gitea, start, tmp_path):
    document = tmp_path / "swagger.json"
    document.write_bytes(gitea.request("GET", "/swagger.v1.json", None)[1])
    draft = subprocess.check_output([os.environ["ONCEGUARD"], "policy", "init", "--openapi", document], text=True)
    live = draft.replace("\n# read_back.", "\nread_back.").replace("\n# marker =", "\nmarker =")
    server = [sys.executable, Path(__file__).with_name("openapi_server.py"), document]
    server.append(f"http://127.0.0.1:{gitea.port}/api/v1")
    repo = gitea.repository("drafted")
    for tool, listed, arguments in [
        ("issueCreateIssue", "issues", {"title": "The lamp flickers", "body": "Since Monday."}),
        ("issueCreateComment", "issues/1/comments", {"index": 1, "body": "Mine too."}),
        ("issueCreateLabel", "labels", {"name": "lamps", "color": "00aabb"}),
    ]:
        policy = live.replace("version = 1\n", "")
        agent = start(server, policy, env={"AUTHORIZATION": gitea.authorization}, loses=tool)
        assert not agent.give_up_and_retry(tool, **repo, **arguments).get("isError")
        (record,) = gitea.api(f"/repos/{USER}/{repo['repo']}/{listed}")
        assert all(record[name] == value for name, value in arguments.items() if name != "index")
        assert agent.states() == ["applied"]
