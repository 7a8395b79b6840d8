"""What each release stored in tests/contract/fixtures, given to today's command and proxy."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from user import json_lines, onceguard, said

RELEASES = sorted(story.parent for story in Path(__file__).parents[2].glob("contract/fixtures/*/story.txt"))
STATES = [
    "waiting",
    "rejected",
    "in-flight",
    "suspended",
    "unknown",
    "partial",
    "applied",
    "not-applied",
    "failed",
    "undone",
]


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture(params=["sqlite", "postgres"])
def desk(request, release, bench):
    """A bench whose policy and ledger are copies of the release's."""
    shutil.copyfile(release / "policy.toml", bench.policy)
    if request.param == "sqlite":
        shutil.copyfile(release / "ledger.db", bench.ledger)
        with closing(sqlite3.connect(bench.ledger)) as ledger:
            assert ledger.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    else:
        server, database, bench.ledger = map(request.getfixturevalue, ["server", "database", "url"])
        server.order("sql", database, f"\\i '{release / 'ledger.sql'}'")
    return bench


def test_the_ledger_is_whole(desk):
    def review(*arguments, code=0):
        return json_lines(onceguard(*arguments, "--json", "--ledger", desk.ledger, code=code))

    writes = [write for write in review("list") if write["server"] == "shop" and write["tool"] != "refund"]
    # Nobody has waited for the write in flight since the story's day.
    assert {write["scope"]: write["state"] for write in writes} == {**{it: it for it in STATES}, "in-flight": "unknown"}
    for write in writes:
        (shown,) = review("show", write["id"])
        assert shown["args"]
        assert len(shown["history"]) == write["attempts"]
    assert {entry.get("write") for entry in review("log")} >= {write["id"] for write in writes}
    assert review("certify", "--scope", "applied")[0]["verdict"] == "complete"
    assert review("certify", "--scope", "unknown", code=1)[0]["verdict"] == "unresolved"


def test_a_replay_gets_its_answer_and_an_unknown_write_is_held_and_then_recovered(desk):
    proxy = desk.proxy("--server", "shop")
    proxy.charge(1, threadId="applied", callId="c1")
    assert json.loads(proxy.result()["content"][0]["text"]) == {"id": "ch_1", "note": "thé 🍵"}
    proxy.charge(2, threadId="unknown")
    assert proxy.result()["isError"]

    # The request that was sent on the story's day lands at last.
    (write,) = [write for write in desk.writes() if write["scope"] == "unknown"]
    desk.shop.charge(2, f"tea {json.loads(desk.output('show', write['id'], '--json'))['marker']}")
    # More than a day has passed, so the call is told of that write and asked whether it means the same.
    proxy.charge(2, threadId="unknown")
    assert "which was applied" in said(proxy.result())
    assert json.loads(desk.output("show", write["id"], "--json"))["result"]["amount"] == 2
    assert set(desk.shop.calls) == {"list_charges"}


def test_the_sealed_component_is_trusted_and_its_rule_binds(desk, release, monkeypatch):
    monkeypatch.setenv("ONCEGUARD_STATE", str(desk.folder / "state"))
    trust = ["--trust", release / "sealed.pub"]
    inspected = json.loads(onceguard("policy", "inspect", release / "sealed.wasm", "--json", *trust))
    assert (inspected["trust"], inspected["policy"]) == ("trusted", (release / "policy.toml").read_text())
    desk.policy.write_text("version = 1\n")
    proxy = desk.proxy("--guard", release / "sealed.wasm", *trust)
    for amount in 6000, 60:
        proxy.charge(amount)
        assert ("huge-charges" in said(proxy.result())) == (amount == 6000)
    assert [charge["amount"] for charge in desk.shop.charges] == [60]


def test_the_policy_is_still_sound(release):
    onceguard("policy", "check", release / "policy.toml")


def test_there_are_fixtures():
    assert {"0.1.0", "0.2.0"} <= {release.name for release in RELEASES}
