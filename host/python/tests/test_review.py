"""Building a guard, and what people and harnesses ask of it."""

import asyncio
import hashlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from onceguard import (
    ApprovalNeededError,
    CommandError,
    ComponentError,
    Guard,
    HeldError,
    LedgerError,
    OutcomeUnknownError,
    PolicyError,
    RefusedError,
)
from world import ASK, DECLARED, states

COMPONENT = Path(__file__).parents[2] / "rust" / "guard.wasm"


def test_a_bad_policy_ledger_or_component_is_named(guard_with, tmp_path):
    with pytest.raises(PolicyError, match=r"policy\.toml:4") as raised:
        guard_with('[[tool]]\nname = "x"\nefect = "write"')
    assert "effect" in raised.value.diagnostics[0]["help"]
    with pytest.raises(PolicyError, match=r"missing\.toml"):
        Guard(tmp_path / "missing.toml", ":memory:")
    with pytest.raises(LedgerError, match=r"policy\.toml"):
        Guard(ledger=tmp_path / "policy.toml")
    with pytest.raises(ComponentError, match="component"):
        guard_with(guard=tmp_path / "policy.toml")
    for option in "guard", "trust":
        with pytest.raises(ComponentError, match="missing"):
            guard_with(**{option: tmp_path / "missing"})


def test_only_a_component_that_a_trusted_key_signed_is_run(guard_with, tmp_path, monkeypatch):
    monkeypatch.setenv("ONCEGUARD_STATE", str(tmp_path / "state"))
    signer, stranger = Ed25519PrivateKey.generate(), Ed25519PrivateKey.generate()
    for name, key in [("signer.pub", signer), ("stranger.pub", stranger)]:
        (tmp_path / name).write_bytes(key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    section = (
        b"\x00\x7d\x13onceguard-signature\x01" + signer.public_key().public_bytes_raw() + (1).to_bytes(8, "little")
    )
    body, signed = COMPONENT.read_bytes() + section, tmp_path / "signed.wasm"
    signed.write_bytes(body + signer.sign(b"onceguard-signed-component-v1\0" + hashlib.sha256(body).digest()))

    for component, key in [(None, "signer.pub"), (COMPONENT, "signer.pub"), (signed, "stranger.pub")]:
        with pytest.raises(ComponentError, match="sign"):
            guard_with(guard=component, trust=tmp_path / key)
    with pytest.raises(ValueError, match="no key"):
        guard_with(guard=signed, trust=[])
    guard = guard_with(guard=signed, trust=[tmp_path / "stranger.pub", tmp_path / "signer.pub"])
    assert guard.tool(lambda: "sent", name="post")() == "sent" and states(guard) == ["applied"]


def test_the_command_shows_a_write_in_the_default_ledger(tmp_path, monkeypatch):
    monkeypatch.setenv("ONCEGUARD_CACHE", os.environ.get("ONCEGUARD_CACHE") or str(Path.home() / ".cache/onceguard"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("ONCEGUARD_LEDGER", "~/shared.db")

    @Guard().tool
    def charge():
        raise TimeoutError

    with pytest.raises(OutcomeUnknownError) as raised:
        charge()
    assert raised.value.write in Guard().certify()["notice"]
    assert raised.value.write in subprocess.check_output([sys.executable, "-m", "onceguard", "list"], text=True)
    assert subprocess.run([sys.executable, "-m", "onceguard", "lsit"], capture_output=True).returncode == 2


def test_a_limit_refuses_a_call_before_it_is_sent(guard_with):
    post = guard_with(max_message_bytes=2000).tool(lambda text: len(text), name="post")
    assert post("x") == 1
    with pytest.raises(RefusedError, match="limit"):
        post("x" * 3000)


def test_approve_and_halt(guard_with):
    guard, charges = guard_with(ASK), []
    charge = guard.tool(lambda amount: charges.append(amount), name="charge")
    with pytest.raises(ApprovalNeededError) as asked:
        charge(500)
    guard.review("approve", id=asked.value.write, by="ann")
    guard.review("halt")
    with pytest.raises(RefusedError, match="halt"):
        charge(500)
    assert charges == []
    asyncio.run(guard.areview("halt", lift=True))
    charge(500)
    assert charges == [500]


def test_a_refused_command_raises(guard_with):
    with pytest.raises(CommandError, match="nope") as raised:
        guard_with().review("show", id="nope")
    assert raised.value.code == "not-found"
    with pytest.raises(CommandError, match="scop"):
        guard_with().review("halt", scop="s")


def test_an_undo_runs_a_registered_tool_once(guard_with):
    guard, refunds = guard_with(DECLARED + "[tool.undo]\ntool = 'refund'\nargs = \"{'id': result.json.id}\""), []
    guard.tool(lambda id: refunds.append(id), name="refund")
    guard.tool(lambda: {"id": "ch_1"}, name="charge")
    write = guard.call("charge", {}).details["write"]
    guard.review("undo", id=write)
    guard.review("undo", id=write)
    assert refunds == ["ch_1"] and "undone" in states(guard)


@pytest.mark.parametrize("in_file", [False, True])
def test_a_task_orders_writes_and_is_certified(guard_with, tmp_path, in_file):
    guard = guard_with()
    charge, mail = (guard.tool(lambda: None, name=name) for name in ("charge", "mail"))
    task = {
        "version": 1,
        "obligation": [{"name": "pay", "tool": "charge"}, {"name": "tell", "tool": "mail", "after": ["pay"]}],
    }
    (tmp_path / "task.toml").write_text(
        'version = 1\n[[obligation]]\nname = "pay"\ntool = "charge"\n'
        '[[obligation]]\nname = "tell"\ntool = "mail"\nafter = ["pay"]\n'
    )
    with guard.scope("order-1"):
        guard.begin(tmp_path / "task.toml" if in_file else task)
        with pytest.raises(HeldError):
            mail()
        charge()
        assert guard.certify()["owed"] == ["tell"]
        mail()
    assert guard.certify("order-1")["verdict"] == "complete"


def test_a_write_that_did_not_happen_is_owed_until_it_is_dropped(guard_with):
    guard = guard_with(DECLARED)

    @guard.tool
    def charge():
        raise TimeoutError

    with pytest.raises(OutcomeUnknownError) as raised:
        charge()
    assert guard.review("resolve", id=raised.value.write, outcome="not-applied")["owed"]
    certificate = guard.certify()
    assert certificate["verdict"] != "complete" and certificate["reasons"]
    assert not guard.review("drop", id=raised.value.write, by="ann", note="not wanted")["owed"]
    assert (guard.certify()["verdict"], guard.certify()["reasons"]) == ("complete", [])
