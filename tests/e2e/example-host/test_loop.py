"""The example's own loop, which the transcripts go around. Effects are counted at the service."""

import json
import sqlite3
from pathlib import Path

import pytest
import run_transcripts
from wasmtime.component import Component

import host
from host import ENGINE, Guard, Record

ROOT = Path(__file__).parents[3]
CHARGED = ("returned", '"charged"')
KEYED = 'version = 1\n[[tool]]\nname = "charge"\nkey = { header = "Idempotency-Key", ttl = "24h" }'


@pytest.fixture(scope="module")
def component():
    return Component.from_file(ENGINE, ROOT / "host/rust/guard.wasm")


@pytest.fixture
def db(tmp_path):
    return sqlite3.connect(tmp_path / "ledger.db", timeout=0)


def call(call_id, tool="charge", args='{"amount": 500}'):
    return Record(scope="chat", id=call_id, server="", tool=tool, args=args, context="{}")


def ask(guard, call, run):
    with guard.call(call, run) as answer:
        return answer


class Service:
    def __init__(self, lost_answers=0):
        self.lost_answers, self.requests, self.keys = lost_answers, 0, set()

    def __call__(self, request):
        self.requests += 1
        self.keys.add(json.loads(request.envelope)["key"])
        if self.requests <= self.lost_answers:
            raise TimeoutError
        return CHARGED


def test_lost_answers_are_resent_under_one_key_after_a_wait(component, db):
    service = Service(lost_answers=2)
    policy = KEYED + '\nmax_wait = "10m"'
    assert ask(Guard(component, db, {"p.toml": policy}), call("c1"), service)[0] == CHARGED
    assert (service.requests, len(service.keys)) == (3, 1)


def test_a_retry_is_held_by_a_new_instance(component, db):
    service = Service(lost_answers=1)
    ask(Guard(component, db, {}), call("c1"), service)
    result, notice = ask(Guard(component, db, {}), call("c2"), service)
    assert (result, service.requests) == (None, 1)
    assert "unknown" in notice


def test_only_a_delivered_write_can_be_repeated(component, db):
    guard, service = Guard(component, db, {}), Service()
    with pytest.raises(BrokenPipeError), guard.call(call("c1"), service):
        raise BrokenPipeError
    assert "not itself sent" in ask(guard, call("c2"), service)[1]
    assert service.requests == 1
    assert ask(guard, call("c3"), service) == (CHARGED, None)
    assert service.requests == 2


def test_nothing_is_sent_past_send_by(component, db, monkeypatch):
    instants = iter(range(1_800_000_000_000, 1_900_000_000_000, 6000))
    monkeypatch.setattr(host, "now", lambda: next(instants))
    service = Service()
    assert "not applied" in ask(Guard(component, db, {}), call("c1"), service)[1]
    assert service.requests == 0


def test_a_broken_ledger_stops_writes_and_withholds_no_result(component, db, tmp_path):
    guard, service = Guard(component, db, {}), Service()
    other = sqlite3.connect(tmp_path / "ledger.db")

    def lock_the_ledger(request):
        other.execute("BEGIN IMMEDIATE")
        return service(request)

    assert ask(guard, call("c1"), lock_the_ledger) == (CHARGED, None)
    assert ask(guard, call("c2", args="{}"), service) == (None, guard.settings["fallback"])
    assert ask(guard, call("c3", tool="list_charges"), lambda _: ("returned", "[]")) == (("returned", "[]"), None)
    assert service.requests == 1

    other.rollback()
    assert ask(guard, call("c2", args="{}"), service) == (CHARGED, None)


def test_a_bad_policy_is_refused(component, db):
    with pytest.raises(ValueError, match="in_flight"):
        Guard(component, db, {"p.toml": KEYED + '\nin_flite = "1m"'})


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("effects send_message 1", "effects send_message 2"), ("=> reply late", "=> reply ok"), ("onceguard:", "guard:")],
)
def test_the_runner_fails_a_false_transcript(component, tmp_path, right, wrong):
    story = (ROOT / "tests/contract/transcripts/cases/late-landing.txt").read_text()
    (tmp_path / "false.txt").write_text(story.replace(right, wrong))
    with pytest.raises(SystemExit):
        run_transcripts.play(component, tmp_path / "false.txt")
