"""Telling people."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from desk import wait_for
from receiver import SECRET
from standardwebhooks import Webhook, WebhookVerificationError
from world import ANSWER_LOST, DOUBLED

FIXTURES = Path(__file__).parents[2] / "contract/fixtures/0.1.0"


def test_approvals_and_duplicates_are_told_at_once_with_a_link_and_no_arguments(desk, agent, receiver):
    console = receiver.console(desk, after="1h")
    agent.call("send", {"to": "private-1"}, ANSWER_LOST)
    agent.call("pay", {"to": "private-2"})
    agent.call("post", {"text": "private-3"}, DOUBLED)
    _, approval, duplicate = console.inbox(3)
    assert [(it["concern"], it["tool"], it["url"]) for it in receiver.told(2)] == [
        ("approval", "pay", f"{console.url}?write={approval['id']}"),
        ("duplicated", "post", f"{console.url}?write={duplicate['id']}"),
    ]
    body, headers = receiver.taken[0]
    assert not re.search(f"private|{console.token}|{console.read_token}", json.dumps(receiver.taken))
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(body.replace("pay", "pat"), headers)


def test_a_burst_is_one_message_and_a_restart_does_not_tell_it_again(desk, agent, receiver):
    for number in range(25):
        agent.call("pay", {"to": f"c{number}"})
    console = receiver.console(desk)
    receiver.told(25)
    [message] = receiver.messages()
    assert (message["counts"], len(message["writes"])) == ({"approval": 25}, 20)
    wait_for(lambda: stored(desk)["outbox"]["message"] is None)
    console.close()
    agent.call("send", {"to": "while it was down"}, ANSWER_LOST)
    receiver.console(desk)
    receiver.told(26)
    assert [it["counts"] for it in receiver.messages()] == [{"approval": 25}, {"unknown": 1}]


def stored(desk):
    with closing(sqlite3.connect(desk.ledger)) as ledger:
        rows = ledger.execute("SELECT key, value FROM kv WHERE key LIKE 'console/%'").fetchall()
    assert all(value.startswith("1:") for _, value in rows)
    return {key.split("/", 2)[2]: json.loads(value[2:]) for key, value in rows}


def test_a_message_is_tried_again_with_the_same_id_and_body_even_by_another_console(desk, agent, receiver):
    receiver.status = 500
    console = receiver.console(desk)
    agent.call("pay", {"to": "ada"})
    wait_for(lambda: "try 2 of" in console.output)
    assert "500" in console.get("status")["notify_failure"]
    assert "notifications_up 0" in console.request("GET", "/metrics").text
    console.stop()
    assert "hunter2" not in console.output
    receiver.status = 200
    receiver.console(desk)
    receiver.told(1)
    assert len(receiver.tries) >= 3
    assert len({(body, headers["webhook-id"]) for body, headers in receiver.tries}) == 1


@pytest.mark.parametrize("desk", ["sqlite", "postgres"], indirect=True)
def test_two_consoles_tell_of_each_write_once(desk, agent, receiver):
    consoles = [receiver.console(desk), receiver.console(desk)]
    for round_number in 1, 2:
        for number in range(6):
            agent.call("pay", {"to": f"c{round_number}{number}"})
        told = receiver.told(6 * round_number)
    assert sorted(write["id"] for write in told) == sorted(write["id"] for write in consoles[1].inbox(12))


def test_slack_gets_text_in_which_a_name_is_only_a_name(desk, receiver):
    desk.agent("<!channel> & `*x*`\n\u202e").call("pay", {"to": "private-name"})
    console = desk.console("--notify-format", "slack", ONCEGUARD_NOTIFY_URL=receiver.url)
    [(body, headers)] = wait_for(lambda: receiver.taken)
    assert json.loads(body)["text"].splitlines() == [
        f"*1 write needs a person.* <{console.url}|Open the inbox>",
        f"• <{console.url}?write={console.inbox(1)[0]['id']}|Waits for approval>: `pay` on "
        r"`&lt;!channel&gt; &amp; \u{60}*x*\u{60}\n\u{202e}`",
    ]
    assert "webhook-signature" not in headers


def test_the_stored_state_leaves_the_first_release_alone_and_a_newer_one_is_left_alone(desk, agent, receiver):
    agent.call("pay", {"to": "ada"})
    console = receiver.console(desk)
    [told] = receiver.told(1)
    wait_for(lambda: stored(desk)["outbox"]["message"] is None)
    console.stop()
    before, first_release = stored(desk), ["--guard", FIXTURES / "sealed.wasm"]
    assert json.loads(desk.run("list", "--json", *first_release).stdout)["id"] == told["id"]
    assert desk.run("prune", *first_release).returncode == desk.run("prune").returncode == 0
    assert stored(desk) == before

    with closing(sqlite3.connect(desk.ledger, isolation_level=None)) as ledger:
        ledger.execute("UPDATE kv SET value = '2:{}' WHERE key LIKE 'console/%/outbox'")
        agent.call("pay", {"to": "bo"})
        console = receiver.console(desk)
        assert "newer onceguard" in wait_for(lambda: console.get("status")["notify_failure"])
        assert ledger.execute("SELECT value FROM kv WHERE key LIKE 'console/%/outbox'").fetchall() == [("2:{}",)]
    assert len(receiver.tries) == 1
