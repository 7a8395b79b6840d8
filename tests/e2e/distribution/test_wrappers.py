"""The example wrapper, and wrappers that must be stopped."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from user import POLICY, amounts, charge, complaint, inspect, onceguard, write

WRAPPERS = Path(os.environ["WRAPPERS"])
GOOD, SWAPPED = "GB82 WEST 1234 5698 7654 32", "GB82 WEST 1234 5698 7645 32"


@pytest.fixture(scope="module")
def checked(team):
    return team.seal("checked", POLICY, "--wrap", WRAPPERS / "iban.wasm")


def test_the_example_withholds_a_mistyped_account_and_the_guard_knows_that_it_was_not_sent(team, checked, bench):
    proxy = bench.proxy("--guard", checked, "--trust", team.pub)
    for iban in SWAPPED, SWAPPED, "", GOOD[:-3], "GB82 WÉST":
        assert "wrong check digits" in charge(proxy, 1, {"payees": [{"IBAN": GOOD}, {"iban": iban}]})
    assert {write["state"] for write in bench.writes()} == {"not-applied"}
    assert "check digits" not in charge(proxy, 2, {"payees": [{"iban": GOOD}, {"iban": "de89370400440532013000"}]})
    assert "large-charges" in charge(proxy, 500, {"iban": GOOD})
    assert amounts(bench) == [2]
    with closing(sqlite3.connect(bench.ledger)) as ledger:
        assert not [line for line in ledger.iterdump() if "wrapper/" in line]


def test_the_example_also_withholds_in_a_host_that_runs_no_tools(checked):
    def hook(iban):
        call = {"tool_name": "mcp__bank__pay", "tool_input": {"iban": iban}, "tool_use_id": iban}
        event = json.dumps({"hook_event_name": "PreToolUse", "session_id": "s", **call})
        return onceguard("hook", "--ledger", "ledger.db", "--guard", checked, input=event).stdout

    answer = json.loads(hook(SWAPPED))["hookSpecificOutput"]
    assert (answer["permissionDecision"], "check digits" in answer["permissionDecisionReason"]) == ("deny", True)
    assert "deny" not in hook(GOOD)


def test_a_wrapped_component_is_deterministic_and_shows_its_policy(team, checked):
    assert team.seal("again", POLICY, "--wrap", WRAPPERS / "iban.wasm").read_bytes() == checked.read_bytes()
    report = inspect(checked)
    assert (report["policy"], report["built_in"]) == (POLICY, False)
    assert sorted(report["imports"]) == sorted(inspect(team.first)["imports"])


@pytest.mark.parametrize(("cue", "cause"), [("loop for ever", "fuel"), ("eat all memory", "bytes of memory")])
def test_a_wrapper_that_runs_away_is_stopped_with_no_write_sent(team, bench, cue, cause):
    proxy = bench.proxy("--guard", team.seal("faulty", POLICY, "--wrap", WRAPPERS / "faulty.wasm"))
    charge(proxy, 1, cue)
    bench.wait_for_stderr(cause)
    assert (bench.shop.calls, bench.writes()) == ([], [])
    charge(proxy, 2)
    assert amounts(bench) == [2]


def test_a_wrapper_that_imports_wasi_is_neither_sealed_nor_run(team):
    seal = ["policy", "seal", write("policy.toml", POLICY.encode()), "-o", "out.wasm", "--wrap"]
    assert "imports `wasi:random/random@0.2" in complaint(*seal, WRAPPERS / "wasi.wasm", code=1)
    assert any(name.startswith("wasi:") for name in inspect(WRAPPERS / "wasi.wasm")["imports"])
    proxy = ["proxy", "--ledger", "ledger.db", "--guard", WRAPPERS / "wasi.wasm", "--", "touch", "started"]
    assert "may import nothing but the ledger" in complaint(*proxy, code=3)
    assert "never calls the guard" in complaint(*seal, team.first, code=1)
    assert "core WebAssembly module" in complaint(*seal, write("core.wasm", b"\0asm\1\0\0\0"), code=1)
    assert (Path("out.wasm").exists(), Path("started").exists()) == (False, False)
