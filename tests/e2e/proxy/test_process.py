"""The proxy's life as a process, and the commands that need a server."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import PATIENCE_S, TOOLS
from test_killed import CONTRACTS, DECLARED, lose

DENY = 'version = 1\n[[rule]]\nname = "large"\nwhen = "args.amount > 100"\nthen = "deny"\n'
UNDO = DECLARED + """[tool.undo]\ntool = "refund"\nargs = "{'charge': result.json.id}"\n"""


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], stdout=subprocess.PIPE, text=True, check=False).stdout
    return bool(state) and not state.strip().startswith("Z")


def run_proxy(bench, *arguments):
    """Runs the proxy with a stdin that stays open."""
    with subprocess.Popen(bench.command("proxy", *arguments), stdin=subprocess.PIPE, stderr=subprocess.PIPE) as proxy:
        return proxy.wait(PATIENCE_S), proxy.stderr.read().decode()


@pytest.mark.parametrize("ending", ["stdin", signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_late_result_is_taken_at_the_end(bench, ending):
    run = bench.proxy()
    run.client.send(method="notifications/initialized")
    call = run.charge()
    assert run.server.receive()["method"] == "notifications/initialized"
    request = run.server.receive()
    run.client.send(method="notifications/cancelled", params={"requestId": call})
    assert run.server.receive()["method"] == "notifications/cancelled"
    # Stopped meanwhile, so that the time which it allows is not spent waiting for this test.
    run.process.send_signal(signal.SIGSTOP)
    if ending == "stdin":
        run.process.stdin.close()
    else:
        run.process.send_signal(ending)
    run.serve(request)
    run.process.send_signal(signal.SIGCONT)
    assert run.process.wait(PATIENCE_S) == 0
    assert [(write["state"], write["open"]) for write in bench.writes()] == [("applied", True)]
    bench.wait_until(lambda: not is_running(run.server_pid))


@pytest.mark.parametrize("ending", ["stdin", signal.SIGTERM])
def test_a_grandchild_that_ignores_signals_is_not_left_behind(bench, ending):
    server = ["sh", "-c", "trap '' TERM; sleep 600 & echo $!; wait"]
    with subprocess.Popen(
        bench.command("proxy", "--", *server), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as proxy:
        grandchild = int(proxy.stdout.readline())
        assert is_running(grandchild)
        if ending == "stdin":
            proxy.stdin.close()
        else:
            proxy.send_signal(ending)
        assert proxy.wait(PATIENCE_S) == 0
    bench.wait_until(lambda: not is_running(grandchild))


def test_a_server_that_fails_is_named(bench):
    assert run_proxy(bench, "--", "true")[0] == 0
    for server, cause in (["no-such-server"], "`no-such-server`"), (["sh", "-c", "exit 7"], "7"):
        code, stderr = run_proxy(bench, "--", *server)
        assert code == 3
        assert cause in stderr.split("error:")[1]


def test_a_bad_policy_or_task_stops_the_proxy_before_the_server_starts(bench):
    bench.policy.write_text("version = 1\nmax_wrytes = 1\n")
    for flag in "--policy", "--task":
        code, stderr = run_proxy(bench, flag, bench.policy, "--", "touch", bench.folder / "started")
        assert code == 3
        assert "policy.toml:2" in stderr
        assert not (bench.folder / "started").exists()


def test_with_no_flags_the_names_are_stable_and_hold_no_secret(bench):
    (bench.folder / "other").mkdir()
    environment = {**os.environ, "ONCEGUARD_LEDGER": "", "XDG_DATA_HOME": str(bench.folder)}
    server = ["sh", "-c", 'read -r call && echo >>"$0"', bench.folder / "effects"]
    # The first write is left in doubt, so it holds an equal call from any folder.
    for folder, token, to in (".", "hunter2", 1), (".", "hunter3", 1), ("other", "hunter2", 1), ("other", "hunter2", 2):
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "post", "arguments": {"to": to}}}
        command = [os.environ["ONCEGUARD"], "proxy", "--", *server, "--token", token]
        line = json.dumps(call) + "\n"
        subprocess.run(command, input=line, text=True, cwd=bench.folder / folder, env=environment, check=False)
    assert len((bench.folder / "effects").read_text()) == 2
    listed = subprocess.check_output([os.environ["ONCEGUARD"], "list", "--json"], env=environment)
    first, second = map(json.loads, listed.splitlines())
    assert first["server"] == second["server"]
    assert first["scope"] != second["scope"]
    stored = b"".join(file.read_bytes() for file in (bench.folder / "onceguard").iterdir())
    assert b"post" in stored
    assert b"hunter" not in stored


def test_a_policy_can_name_the_server(bench):
    bench.policy.write_text('version = 1\n[[tool]]\nname = "charge"\nserver = "shop"\nmarker = { arg = "note" }\n')
    for name in "shop", "other":
        run = bench.proxy("--server", name)
        run.charge()
        run.result()
    assert [charge["note"] == "tea" for charge in bench.shop.charges] == [False, True]


def test_a_changed_policy_is_taken_up_and_a_bad_one_is_not(bench):
    bench.policy.write_text(CONTRACTS["none"])
    run = bench.proxy()
    run.charge()
    out = run.server.receive()

    bench.policy.write_text(DENY + '[defaults]\nmax_wait = "100ms"\n')
    bench.wait_for_stderr("took up")
    for breakage in lambda: bench.policy.write_text("version = 1\n[[rool]]\n"), bench.policy.unlink:
        bench.stderr.write_text("")
        breakage()
        bench.wait_for_stderr("kept the last good")
        for amount in 500, 5:
            run.charge(amount)
            assert run.result()["isError"]
    run.serve(out)
    assert not run.result().get("isError")
    assert [charge["amount"] for charge in bench.shop.charges] == [5]


def test_a_changed_component_is_taken_up_and_a_bad_one_is_not(bench):
    built_in = (Path(__file__).parents[3] / "host/rust/guard.wasm").read_bytes()
    component = bench.folder / "guard.wasm"
    component.write_bytes(built_in)
    bench.policy.write_text(DENY)
    run = bench.proxy("--guard", component)
    for content, message in (built_in[:1000], "kept the last good"), (built_in, "took up"):
        component.write_bytes(content)
        bench.wait_for_stderr(message)
        for amount in 500, 5:
            run.charge(amount)
            run.result()
    assert [charge["amount"] for charge in bench.shop.charges] == [5, 5]


def test_a_task_from_a_file_binds(bench):
    (bench.folder / "task.toml").write_text("version = 1\nmax_writes = 1\n")
    run = bench.proxy("--task", "task.toml")
    for amount in 1, 2:
        run.charge(amount)
        run.result()
    assert [charge["amount"] for charge in bench.shop.charges] == [1]


@pytest.mark.parametrize(("lost", "code"), [("answer", 0), ("request", 1)])
def test_reconcile_settles_by_reading_only(bench, lost, code):
    bench.policy.write_text(CONTRACTS["read-back"])
    lose(bench, lost, {})
    bench.shop.calls.clear()
    exit_code, output = bench.start("reconcile", "--json").serve_to_the_end()
    assert exit_code == code
    assert set(bench.shop.calls) == {"list_charges"}
    assert (json.loads(output)["state"] == "applied") == (lost == "answer")


def test_undo_is_sent_once(bench):
    bench.policy.write_text(UNDO)
    run = bench.proxy()
    run.charge()
    run.result()
    (write,) = bench.writes()
    for _ in range(2):
        assert bench.start("undo", write["id"]).serve_to_the_end() == (0, f"{write['id']}  charge  undone\n")
    assert bench.shop.refunds == [1]


def test_undo_reaches_a_server_that_has_no_handshake_and_lists_in_pages(bench):
    bench.policy.write_text(UNDO)
    run = bench.proxy()
    run.charge()
    run.result()
    run = bench.start("undo", bench.writes()[0]["id"])
    run.server.send(id=run.server.receive()["id"], error={"code": -32022, "message": "only 2026-07-28"})
    for method, cursor, result in [
        ("server/discover", None, {"supportedVersions": ["2026-07-28"]}),
        ("tools/list", None, {"tools": TOOLS[:1], "nextCursor": "2"}),
        ("tools/list", "2", {"tools": TOOLS[1:]}),
        ("tools/call", None, None),
    ]:
        request = run.server.receive()
        assert (request["method"], request["params"].get("cursor")) == (method, cursor)
        assert request["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"] == "2026-07-28"
        run.server.send(id=request["id"], result=result or bench.shop.answer(request))
    assert run.serve_to_the_end()[0] == 0
    assert bench.shop.refunds == [1]


def test_reconcile_and_undo_leave_the_writes_of_another_server_or_folder_alone(bench):
    bench.policy.write_text(CONTRACTS["read-back"])
    lose(bench, "answer", {})
    (write,) = bench.writes()
    same_server = bench.started[0].process.args[bench.started[0].process.args.index("--") :]
    # The same program in another folder is most likely a slip, so a script must not take it for success.
    for server, folder, reconciled in (["--", "false"], bench.folder, 0), (same_server, bench.folder.parent, 1):
        for arguments, code in (["reconcile"], reconciled), (["undo", write["id"]], 1):
            ran = subprocess.run(bench.command(*arguments, *server), cwd=folder, stderr=subprocess.PIPE, check=False)
            assert ran.returncode == code
            assert write["id"] in ran.stderr.decode()
    # A write whose proxy was killed turns from in flight to unknown by the clock alone.
    by_the_clock = {name: write[name] for name in ("state", "concern", "headline", "needs_person_since", "sweep_at")}
    assert [after | by_the_clock for after in bench.writes()] == [write]


def test_repeat_auto_holds_a_second_charge_and_an_old_guard_goes_on_without_it(bench):
    sealed = Path(__file__).parents[2] / "contract/fixtures/0.1.0/sealed.wasm"
    proxy = bench.proxy("--repeat", "auto")
    for is_held in False, True:
        proxy.charge()
        assert proxy.result().get("isError", False) == is_held
    assert len(bench.shop.charges) == 1

    proxy = bench.proxy("--repeat", "auto", "--guard", sealed)
    bench.wait_for_stderr("going on without `--repeat auto`")
    proxy.ask("tools/call", {"name": "refund", "arguments": {"charge": 1}})
    proxy.result()
    assert bench.shop.refunds == [1]
