"""The API, and the index that its inbox is served from."""

import json
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from desk import wait_for
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from world import ANSWER_LOST, DOUBLED, NEVER_ANSWERED, REQUEST_LOST

on_both_ledgers = pytest.mark.parametrize("desk", ["sqlite", "postgres"], indirect=True)


def metrics(console):
    families = text_string_to_metric_families(console.request("GET", "/metrics", token=None).text)
    samples = (sample for family in families for sample in family.samples)
    return {" ".join([it.name.removeprefix("onceguard_console_"), *it.labels.values()]): it.value for it in samples}


@on_both_ledgers
def test_the_inbox_has_what_was_there_and_what_comes_oldest_first(desk, agent):
    for number in range(40):
        agent.call("send", {"to": f"c{number}"}, ANSWER_LOST if number % 10 else None, scope=f"job-{number % 2}")
    console, other = desk.console(), desk.agent("bank")
    assert console.get("writes")["total"] == 36
    other.call("pay", {"to": "Ünal"})
    other.call("post", {"text": "hello"}, DOUBLED)
    other.call("send", {"to": "fine"})
    writes = console.inbox(38)
    assert [it["concern"] for it in writes] == ["unknown"] * 36 + ["approval", "duplicated"]
    assert [json.loads(it["target"])["to"] for it in writes[:36]] == [f"c{n}" for n in range(40) if n % 10]
    assert console.get("writes", offset=35, limit=2)["writes"] == writes[35:37]
    for query, total in [
        ({"concern": "approval"}, 1),
        ({"server": "bank"}, 2),
        ({"tool": "send", "scope": "job-1"}, 20),
        ({"q": "üNAL bank"}, 1),
        ({"q": writes[3]["id"]}, 1),
        ({"q": writes[3]["key"]}, 1),
        ({"q": "fine"}, 0),
    ]:
        assert console.get("writes", **query)["total"] == total, query
    counts = console.get("writes", server="bank", concern="approval")["counts"]
    assert {concern: count for concern, count in counts.items() if count} == {"approval": 1, "duplicated": 1}
    assert {"ledger_up": 1, "inbox_writes unknown": 36, "inbox_writes owed": 0}.items() <= metrics(console).items()

    assert desk.run("resolve", writes[0]["id"], "applied").returncode == 0
    assert console.inbox(37)[0] == writes[1]
    console.stop()


def test_a_write_whose_host_died_turns_up_with_time_alone(desk, agent, console):
    agent.begin_call("slow", {"to": "ada"}, NEVER_ANSWERED)
    assert agent.service.stuck.wait(60)
    agent.process.kill()
    [write] = console.inbox(1)
    assert write["concern"] == "unknown"
    assert [line["decision"] for line in desk.log("send", "gone", "unknown", "needs-person")] == ["send"]


def test_an_owed_write_leaves_when_it_is_made_in_other_words(agent, console):
    agent.call("send", {"to": "ada", "body": "Your order has been shipped today"}, REQUEST_LOST)
    assert console.decide(console.inbox(1)[0], "resolve", outcome="not-applied").json["owed"]
    console.inbox(1, concern="owed")
    assert agent.call("send", {"to": "ada", "body": "Your order has been shipped today!"})
    console.inbox(0)
    assert len(agent.service.records) == 1


def test_lines_that_are_pruned_before_they_are_read_lose_nothing(desk, agent, console):
    agent.call("send", {"to": "ada"}, ANSWER_LOST)
    [first] = console.inbox(1)
    with closing(sqlite3.connect(desk.ledger, timeout=60, isolation_level=None)) as ledger:
        # With the lock held here, the console cannot be stopped while it has it.
        ledger.execute("BEGIN IMMEDIATE")
        console.process.send_signal(signal.SIGSTOP)
        wait_for(lambda: ") T " in Path(f"/proc/{console.process.pid}/stat").read_text())
        ledger.execute("COMMIT")
        desk.run("resolve", first["id"], "applied")
        agent.call("send", {"to": "bo"}, ANSWER_LOST)
        agent.call("send", {"to": "cy"})
        ledger.execute("DELETE FROM log WHERE seq < (SELECT max(seq) FROM log)")
    console.process.send_signal(signal.SIGCONT)
    console.inbox(1, q='"bo"')
    console.inbox(0, q=first["id"])


@pytest.mark.parametrize("desk", ["postgres"], indirect=True)
def test_a_ledger_that_is_down_is_said_to_be_and_is_read_again_once_it_is_back(desk, postgres, agent, console):
    postgres.order("stop fast")
    try:
        wait_for(lambda: console.request("GET", "/healthz").status == 503)
        assert metrics(console) == {"ledger_up": 0}
        assert "hunter2" not in console.get("status")["ledger_failure"] + console.output
        assert console.post("halt").error == (503, "ledger-error")
    finally:
        postgres.order("start -c fsync=off")
    desk.agent("other").call("send", {"to": "ada"}, ANSWER_LOST)
    console.inbox(1)
    console.wait_until_loaded()


def test_a_decision_about_an_earlier_attempt_or_state_is_stale(desk, agent, console):
    agent.call("send", {"to": "ada"}, REQUEST_LOST)
    [seen] = console.inbox(1)
    assert console.decide(seen, "resolve", outcome="not-applied", state="unknown").status == 200
    assert console.decide(seen, "resolve", outcome="applied", state="unknown").error == (409, "stale")
    agent.call("send", {"to": "ada"}, ANSWER_LOST)
    assert console.decide(seen, "resolve", outcome="not-applied").error == (409, "stale")
    assert console.decide(seen, "resolve", outcome="not-applied", attempt=None).error == (400, "invalid")
    assert not agent.call("send", {"to": "ada"})
    assert len(agent.service.records) == 1
    assert [line["actor"] for line in desk.log("resolve")] == ["ann"]


def test_the_service_settles_a_write_by_its_key_or_marker_with_a_result(desk, agent, console):
    agent.call("charge", {"to": "ada", "idempotency_key": "order-77"}, ANSWER_LOST)
    agent.call("post", {"text": "hello"}, REQUEST_LOST)
    charge, post = console.inbox(2)
    marker = console.get(f"writes/{post['id']}")["marker"]
    assert console.get("find", key="order-77")["id"] == charge["id"]
    assert console.get("find", marker=marker)["id"] == post["id"]
    assert console.request("GET", "/api/find?key=order-78").error == (404, "not-found")

    event = '{"key": "order-77", "record": "ch_1", "result": {"id": "ch_1", "cents": 123456789012345678901234567890}}'
    heard, again = (console.request("POST", "/api/hear", event).json for _ in range(2))
    assert (heard["state"], heard["evidence"]["kind"], heard["changed"]) == ("applied", "service", True)
    assert not again["changed"]
    assert agent.call("charge", {"to": "ada", "idempotency_key": "order-77"})
    assert "123456789012345678901234567890" in agent.heard

    assert console.post("hear", marker=marker, outcome="not-applied").json["state"] == "not-applied"
    assert agent.call("post", {"text": "hello"})
    assert [record.get("to") for record in agent.service.records] == ["ada", None]


def test_secrets_are_hidden_until_they_are_asked_for_and_that_is_logged(desk, agent, console):
    agent.call("send", {"to": "ada", "password": "hunter2"}, ANSWER_LOST)
    [write] = console.inbox(1)
    assert "hunter2" not in json.dumps([write, console.get(f"writes/{write['id']}")])
    assert console.get("writes", q="hunter2")["total"] == 0
    assert console.request("GET", f"/api/writes/{write['id']}?reveal=true").error == (400, "invalid")
    assert console.post(f"writes/{write['id']}/reveal").json["args"]["password"] == "hunter2"
    assert [(line["actor"], line["write"]) for line in desk.log("reveal")] == [("ann", write["id"])]


def test_a_mistake_is_named_and_halts_nothing(agent, console):
    for method, path, body, status, cause in [
        ("POST", "halt", '{"scop": "job"}', 400, "`scop`"),
        ("POST", "halt", '{"scope": ""}', 400, "empty"),
        ("POST", "halt", '{"scope": 5}', 400, "string"),
        ("POST", "halt?scope=other", "{}", 400, "body"),
        ("POST", "halt", "", 400, "JSON"),
        ("POST", "halt", "[]", 400, "JSON"),
        ("POST", "hear", '{"command": "halt"}', 400, "`command`"),
        ("POST", "hear", '{"key": "k", "result": ' + "[" * 5000 + "]" * 5000 + "}", 400, "nested"),
        ("GET", "halt", None, 404, "method"),
        ("GET", "writes?concern=unknwon", None, 400, "unknown, approval"),
        ("GET", "writes?sever=shop", None, 400, "`sever`"),
        ("GET", "writes?limit=1001", None, 400, "1000"),
        ("GET", "writes/none", None, 404, "none"),
        ("GET", "overview?hours=0", None, 400, "720"),
        ("GET", "certificate?scope=mistyped", None, 404, "no write"),
    ]:
        answer = console.request(method, f"/api/{path}", body)
        assert answer.status == status and cause in answer.json["error"]["message"], (path, answer.text)
    assert agent.call("send", {"to": "ada"})


def test_the_overview_counts_each_write_once_and_goes_on_counting(desk, agent):
    agent.call("post", {"text": "found by a read"}, ANSWER_LOST)
    for to in "ada", "ada", "ada", "bo":
        agent.call("send", {"to": to}, ANSWER_LOST)
    console = desk.console()
    console.decide(console.inbox(2)[0], "resolve", outcome="applied")
    assert agent.call("send", {"to": "ada"})
    agent.call("ship", {"to": "cy"}, ANSWER_LOST)
    report = wait_for(lambda: len((it := console.get("overview", hours=3))["tools"]) == 2 and it)
    names = "duplicates_stopped", "recovered", "people_asked"
    assert [sum(hour[name] for hour in report["hours"]) for name in names] == [1, 1, 3]
    assert [(it["tool"], it["doubts"]) for it in report["tools"]] == [("send", 2), ("ship", 1)]


def test_the_ledger_of_the_first_release_opens(desk):
    shutil.copy(Path(__file__).parents[2] / "contract/fixtures/0.1.0/ledger.db", desk.ledger)
    listed = map(json.loads, desk.run("list", "--json").stdout.splitlines())
    unknown = {write["id"] for write in listed if write["state"] == "unknown"}
    assert unknown and {write["id"] for write in desk.console().get("writes", concern="unknown")["writes"]} == unknown
