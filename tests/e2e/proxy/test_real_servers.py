"""The official clients, through the proxy, against unmodified servers. Effects are counted in the database and file."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[2] / "policies" / "examples"
CLIENTS = {
    "python": [sys.executable, HERE / "python_client.py"],
    "typescript-1": ["node", HERE / "typescript_client.mjs", "1"],
    "typescript-2": ["node", HERE / "typescript_client.mjs", "2"],
}


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


class Sqlite:
    contract = EXAMPLES / "sqlite-orders.toml"
    write = call("write_query", query="INSERT INTO orders (ref, item) VALUES ('A-17', 'lamp')")

    def __init__(self, folder):
        self.database = folder / "shop.db"
        self.command = ["mcp-server-sqlite", "--db-path", self.database]
        self.query("CREATE TABLE orders (ref TEXT, item TEXT)")

    def query(self, sql):
        with closing(sqlite3.connect(self.database)) as connection:
            return connection.execute(sql).fetchall()

    def effects(self):
        return len(self.query("SELECT * FROM orders"))

    def every_tool(self):
        return [
            call("create_table", query="CREATE TABLE notes (text TEXT)"),
            self.write,
            self.write,
            call("write_query", query="INSERT INTO notes VALUES ('naïve 🦀 \"quoted\"')"),
            call("write_query", query="INSERT INTO missing VALUES (1)"),
            call("read_query", query="SELECT * FROM orders, notes"),
            call("list_tables"),
            call("describe_table", table_name="notes"),
            call("append_insight", insight="lamps sell"),
        ]


class Filesystem:
    contract = EXAMPLES / "filesystem-edits.toml"

    def __init__(self, folder):
        self.folder, self.file = folder, folder / "list.txt"
        self.command = ["mcp-server-filesystem", folder]
        self.file.write_text("apples\n")
        (folder / "dot.png").write_bytes(b"\x89PNG\r\n")
        self.write = call("edit_file", path=str(self.file), edits=[{"oldText": "apples", "newText": "apples\npears"}])

    def effects(self):
        return self.file.read_text().count("pears")

    def every_tool(self):
        folder, file = str(self.folder), str(self.file)
        move = call("move_file", source=f"{folder}/new/a.txt", destination=f"{folder}/new/b.txt")
        return [
            call("create_directory", path=f"{folder}/new"),
            call("write_file", path=f"{folder}/new/a.txt", content="naïve 🦀\r\n" * 1000),
            move,
            move,
            self.write,
            self.write,
            call("edit_file", path=file, edits=[{"oldText": "timed out", "newText": ""}]),
            call("read_file", path=f"{folder}/new/b.txt"),
            call("read_text_file", path=file),
            call("read_media_file", path=f"{folder}/dot.png"),
            call("read_multiple_files", paths=[file, f"{folder}/missing"]),
            call("list_directory", path=folder),
            call("list_directory_with_sizes", path=folder),
            call("directory_tree", path=folder),
            call("search_files", path=folder, pattern="*.txt"),
            call("get_file_info", path=file),
            call("list_allowed_directories"),
        ]


def run(client, command, calls):
    plan = json.dumps({"command": [str(word) for word in command], "calls": calls})
    return json.loads(subprocess.run([*CLIENTS[client], plan], stdout=subprocess.PIPE, check=True, timeout=180).stdout)


def proxy(tmp_path, *flags):
    return [os.environ["ONCEGUARD"], "proxy", "--ledger", tmp_path / "ledger.db", *flags, "--"]


def fresh(kind, tmp_path):
    folder = tmp_path / "data"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return kind(folder)


def retry_after_a_lost_answer(client, front, server, tmp_path):
    flag = tmp_path / "dropped"
    relay = [sys.executable, HERE / "drop_answer.py", server.write["name"], flag]
    calls = [{**server.write, "give_up_at": str(flag)}, server.write]
    lost, retry = run(client, front + relay + server.command, calls)["results"]
    assert lost is None
    return retry


def text_of(result):
    return "\n".join(block["text"] for block in result["content"])


@pytest.mark.parametrize("kind", [Sqlite, Filesystem])
@pytest.mark.parametrize("client", CLIENTS)
class TestEachClientAndServer:
    def test_without_the_guard_a_lost_answer_doubles_the_write(self, client, kind, tmp_path):
        server = fresh(kind, tmp_path)
        retry_after_a_lost_answer(client, [], server, tmp_path)
        assert server.effects() == 2

    def test_with_no_policy_it_happens_once(self, client, kind, tmp_path):
        server = fresh(kind, tmp_path)
        retry = retry_after_a_lost_answer(client, proxy(tmp_path), server, tmp_path)
        assert server.effects() == 1
        assert "onceguard" in text_of(retry).lower()

    def test_with_a_contract_the_retry_succeeds(self, client, kind, tmp_path):
        server = fresh(kind, tmp_path)
        retry = retry_after_a_lost_answer(client, proxy(tmp_path, "--policy", kind.contract), server, tmp_path)
        assert server.effects() == 1
        assert not retry.get("isError"), retry

    def test_with_no_fault_every_tool_gives_the_same_result(self, client, kind, tmp_path):
        runs = []
        for front in [], proxy(tmp_path):
            server = fresh(kind, tmp_path)
            runs.append(run(client, front + server.command, server.every_tool()))
            assert server.effects() == 2
        direct, proxied = runs

        assert {tool["name"] for tool in direct["tools"]} == {made["name"] for made in server.every_tool()}
        assert proxied["tools"][:-1] == direct["tools"]
        assert proxied["tools"][-1]["name"].startswith("onceguard_")
        file_times = re.compile(r"(created|modified|accessed): [^\\]*")
        assert file_times.sub("", json.dumps(proxied["results"])) == file_times.sub("", json.dumps(direct["results"]))


ASK = """version = 1
[[rule]]
name = "orders"
when = "tool == 'write_query' || tool == 'order'"
then = "ask"
"""


@pytest.mark.parametrize("client", CLIENTS)
def test_a_person_approves_in_the_client(client, tmp_path):
    server = fresh(Sqlite, tmp_path)
    (tmp_path / "ask.toml").write_text(ASK)
    ran = run(client, proxy(tmp_path, "--policy", tmp_path / "ask.toml") + server.command, [server.write])
    assert len(ran["questions"]) == 1
    assert not ran["results"][0].get("isError")
    assert server.effects() == 1


def test_an_approval_and_the_servers_own_question_in_the_2026_revision(tmp_path):
    (tmp_path / "ask.toml").write_text(ASK)
    server = [sys.executable, HERE / "asking_server.py", tmp_path / "orders"]
    ran = run("python", proxy(tmp_path, "--policy", tmp_path / "ask.toml") + server, [call("order", item="lamp")])
    assert ran["revision"] == "2026-07-28"
    assert ran["questions"][1:] == ["Wrap it?"]
    assert not ran["results"][0].get("isError")
    assert (tmp_path / "orders").read_text() == "lamp\n"
