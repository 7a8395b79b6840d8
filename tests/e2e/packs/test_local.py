"""The filesystem, git and SQLite packs against their servers. Effects are counted in files, logs and tables."""

import sqlite3
import subprocess
from contextlib import closing

import pytest
from conftest import has_notice, text_of


class Filesystem:
    pack = "filesystem"

    def __init__(self, folder):
        self.folder, self.file = folder, folder / "list.txt"
        self.command = ["mcp-server-filesystem", folder]
        self.file.write_text("apples\n")
        self.write = "edit_file", {"path": str(self.file), "edits": [{"oldText": "apples", "newText": "apples\npears"}]}

    def effects(self):
        return self.file.read_text().count("pears")

    def ordinary_work(self, agent):
        def edit(old, new, path=self.file):
            return agent.call("edit_file", path=str(path), edits=[{"oldText": old, "newText": new}])

        here, there = str(self.file), str(self.folder / "moved.txt")
        for _ in range(2):
            yield edit("apples", "plums")
            yield edit("plums", "apples")
            yield edit("the request timed out", "")
            yield edit("a", "b", self.folder)
            yield agent.call("move_file", source=here, destination=there)
            yield agent.call("move_file", source=here, destination=there)
            yield agent.call("move_file", source=there, destination=here)
            yield agent.call("write_file", path=here, content="apples\npears\n")
            yield agent.call("directory_tree", path=str(self.folder))


class Git:
    pack = "git"
    command = ("mcp-server-git",)

    def __init__(self, folder):
        self.folder, self.repo = folder, {"repo_path": str(folder)}
        self.git("init", "--quiet", "--initial-branch", "main")
        self.git("config", "core.hooksPath", ".git/hooks")
        self.stage()
        self.write = "git_commit", {**self.repo, "message": "Add pears\n\nThey keep well."}

    def git(self, *arguments):
        return subprocess.check_output(["git", *arguments], cwd=self.folder, text=True)

    def stage(self):
        with (self.folder / "list.txt").open("a") as file:
            file.write("pears\n")
        self.git("add", "list.txt")

    def hook(self, name):
        hook = self.folder / ".git" / "hooks" / name
        hook.write_text("#!/bin/sh\necho 'a test timed out' >&2\nexit 1\n")
        hook.chmod(0o755)
        return hook

    def effects(self):
        return int(self.git("rev-list", "--count", "--all"))

    def ordinary_work(self, agent):
        for _ in range(2):
            self.stage()
            yield agent.call("git_add", **self.repo, files=["."])
            yield agent.call("git_commit", **self.repo, message="wip")
            yield agent.call("git_commit", **self.repo, message="wip")
            yield agent.call("git_commit", repo_path=str(self.folder / "missing"), message="wip")
            yield agent.call("git_create_branch", **self.repo, branch_name="topic")
            yield agent.call("git_create_branch", **self.repo, branch_name="other", base_branch="missing")
            yield agent.call("git_checkout", **self.repo, branch_name="topic")
            yield agent.call("git_checkout", **self.repo, branch_name="main")


class Sqlite:
    pack = "sqlite"
    write = "write_query", {"query": "INSERT INTO orders VALUES ('lamp')"}

    def __init__(self, folder):
        self.database = folder / "shop.db"
        self.command = ["mcp-server-sqlite", "--db-path", self.database]
        self.query("CREATE TABLE orders (item TEXT)")

    def query(self, sql):
        with closing(sqlite3.connect(self.database)) as connection:
            return connection.execute(sql).fetchall()

    def effects(self):
        return len(self.query("SELECT * FROM orders"))

    def ordinary_work(self, agent):
        for item in "lamp", "desk":
            yield agent.call("write_query", query=f"INSERT INTO orders VALUES ('{item}')")
            yield agent.call("write_query", query="INSERT INTO missing VALUES ('timed out')")
            yield agent.call("write_query", query="PRAGMA table_info(orders)")
            yield agent.call("create_table", query="CREATE TABLE notes (text TEXT)")
            yield agent.call("read_query", query="SELECT * FROM orders")


def use(service):
    return f"use = ['{service.pack}']"


@pytest.mark.parametrize("kind", [Filesystem, Git, Sqlite])
def test_ordinary_work_goes_as_it_does_without_the_guard(kind, start, tmp_path_factory):
    seen = []
    for guard in "none", "recognised", use(kind):
        service = kind(tmp_path_factory.mktemp("service"))
        agent = start(service.command, guard)
        results = list(service.ordinary_work(agent))
        assert [text_of(result) for result in results if has_notice(result)] == []
        seen.append(([result.get("isError", False) for result in results], service.effects()))
        if guard != "none":
            assert agent.packs() == {kind.pack}
            assert "unknown" not in agent.states()
    assert seen[0][1] > 0
    assert seen == [seen[0]] * 3
    agent.assert_has_the_tools_of(kind.pack)


@pytest.mark.parametrize("kind", [Filesystem, Sqlite])
def test_without_the_guard_a_retry_writes_twice(kind, start, tmp_path):
    service = kind(tmp_path)
    tool, arguments = service.write
    start(service.command, "none", loses=tool).give_up_and_retry(tool, **arguments)
    assert service.effects() == 2


def test_without_the_guard_a_commit_that_was_made_is_reported_as_failed(start, tmp_path):
    git = Git(tmp_path)
    result = start(git.command, "none", loses="git_commit").give_up_and_retry("git_commit", **git.write[1])
    assert (git.effects(), result["isError"]) == (1, True)


@pytest.mark.parametrize("recognised", [True, False])
@pytest.mark.parametrize("kind", [Filesystem, Git])
def test_a_write_whose_answer_was_lost_is_found(kind, recognised, start, tmp_path):
    service = kind(tmp_path)
    tool, arguments = service.write
    agent = start(service.command, "recognised" if recognised else use(kind), loses=tool)
    result = agent.give_up_and_retry(tool, **arguments)
    assert (service.effects(), result.get("isError", False), agent.states()) == (1, False, ["applied"])
    if kind is Git:
        assert service.git("rev-parse", "HEAD").strip() in text_of(result)


def test_a_branch_and_a_move_whose_answers_were_lost_are_found(start, tmp_path):
    git = Git(tmp_path)
    git.git("-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "--quiet", "-m", "First")
    move = {"source": str(tmp_path / "list.txt"), "destination": str(tmp_path / "moved.txt")}
    for command, tool, arguments in [
        (git.command, "git_create_branch", {**git.repo, "branch_name": "topic"}),
        (["mcp-server-filesystem", tmp_path], "move_file", move),
    ]:
        agent = start(command, "recognised", loses=tool)
        assert not agent.give_up_and_retry(tool, **arguments).get("isError")
        assert agent.states() == ["applied"]
    assert git.git("branch", "--list", "topic")
    assert (tmp_path / "moved.txt").exists()


def test_a_hook_fails_before_the_commit_or_after_it(start, tmp_path):
    git = Git(tmp_path)
    agent = start(git.command, use(Git))
    for hook, commits, states in ("pre-commit", 0, ["not-applied"]), ("post-commit", 1, ["applied", "not-applied"]):
        script = git.hook(hook)
        assert agent.call("git_commit", **git.repo, message=hook)["isError"]
        assert (git.effects(), agent.states()) == (commits, states)
        script.unlink()


def test_a_statement_whose_answer_was_lost_is_held(start, tmp_path):
    database = Sqlite(tmp_path)
    agent = start(database.command, use(Sqlite), loses="write_query")
    result = agent.give_up_and_retry("write_query", **database.write[1])
    assert (database.effects(), result["isError"], has_notice(result)) == (1, True, True)


def test_a_replace_that_the_server_rolls_back_is_not_taken_for_applied(start, tmp_path):
    database = Sqlite(tmp_path)
    agent = start(database.command, use(Sqlite))
    assert not agent.call("write_query", query="REPLACE INTO orders VALUES ('lamp')").get("isError")
    assert (database.effects(), agent.states()) == (0, ["not-applied"])


def test_a_recognised_pack_lets_a_statement_be_repeated(start, tmp_path):
    database = Sqlite(tmp_path)
    for guard, rows in ("recognised", 2), (use(Sqlite), 3):
        agent = start(database.command, guard)
        for _ in range(2):
            agent.call("write_query", **database.write[1])
        assert database.effects() == rows
