"""Watching the proxy and stopping it: metrics, logs and signals."""

import json
import os
import re
import signal
import socket
import sqlite3
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import closing, contextmanager, suppress

import pytest
from conftest import PATIENCE_S
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from test_killed import CONTRACTS, lose
from test_process import DENY, is_running

JSON = ["--log-format", "json", "--log-level", "debug"]
STEERING = 'a\x1b[2J\x9b\x7f\u202e\n"b'


def metered(bench, **options):
    """Gives a proxy, and the URL of its metrics."""
    run = bench.proxy("--metrics", "0", **options)
    bench.wait_for_stderr("/metrics\n")
    return run, re.search(r"http://127\.0\.0\.1:\d+/metrics", bench.stderr.read_text())[0]


def fetch(url, method="GET"):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return opener.open(urllib.request.Request(url, method=method), timeout=PATIENCE_S)


def scrape(url):
    """The samples by name, or by name and label."""
    with fetch(url) as page:
        assert page.headers.get_content_type() == "application/openmetrics-text"
        samples = [it for family in text_string_to_metric_families(page.read().decode()) for it in family.samples]
    return {" ".join([it.name.removeprefix("onceguard_"), *it.labels.values()]): it.value for it in samples}


def counted(samples, name):
    return {key.split()[1]: value for key, value in samples.items() if key.startswith(f"{name} ") and value}


def events(bench):
    return [json.loads(line) for line in bench.stderr.read_text().split("\n")[:-1]]


@contextmanager
def locked(bench):
    with closing(sqlite3.connect(bench.ledger, timeout=PATIENCE_S)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def exit_code(run):
    """Serves until the proxy closes the server's stdin, and ends as a server would."""
    while request := run.server.receive():
        run.serve(request)
    with suppress(BrokenPipeError):
        run.server.writes.close()
    run.line.close()
    return run.process.wait(PATIENCE_S)


def read(run):
    run.ask("tools/call", {"name": "list_charges", "arguments": {}})
    return run.result()


def test_calls_requests_and_reloads_are_counted(bench):
    bench.policy.write_text(CONTRACTS["read-back"] + DENY.removeprefix("version = 1\n"))
    run, url = metered(bench)
    before = scrape(url)
    assert {name for name, value in before.items() if value} <= {"ledger_up", "open_writes_age_seconds"}
    for amount in 1, 2, 500:
        run.charge(amount)
        run.result()
    read(run)
    run.charge(3)
    request = run.server.receive()
    bench.shop.answer(request)
    run.server.send(id=request["id"], error={"code": -32603, "message": "timed out"})
    run.result()
    for text, message in ("[[rool]]", "kept the last good"), (DENY, "took up"):
        bench.policy.write_text(text)
        bench.wait_for_stderr(message)

    after = scrape(url)
    assert counted(after, "calls_total") == {"ok": 2, "denied": 1, "pass": 1, "recovered": 1}
    assert counted(after, "requests_total") == {"write": len(bench.shop.charges), "read-back": 1}
    assert bench.shop.calls.count("list_charges") == 2
    assert counted(after, "policy_reloads_total") == {"ok": 1, "failed": 1}
    assert after.keys() == before.keys()


def test_the_writes_of_a_killed_proxy_are_unknown_and_the_oldest_gives_the_age(bench):
    bench.policy.write_text(CONTRACTS["none"])
    lose(bench, "answer", {})
    (oldest,) = bench.writes()
    # More than one page of the survey.
    killed = bench.proxy()
    for amount in range(10, 50):
        killed.charge(amount)
        assert killed.next_speaker() is killed.server
        killed.server.receive()
    killed.kill()
    _, url = metered(bench)
    bench.wait_until(lambda: counted(scrape(url), "open_writes") == {"unknown": 41})
    earliest, age, latest = time.time(), scrape(url)["oldest_unknown_write_age_seconds"], time.time()
    assert earliest - 0.002 <= oldest["created_at"] / 1000 + age <= latest + 0.002


def test_a_ledger_that_is_down_is_not_reported_as_empty(bench):
    run, url = metered(bench)
    with locked(bench):
        assert not read(run).get("isError")
        run.charge()
        samples = scrape(url)
        assert run.result()["isError"]
    assert samples["ledger_up"] == 0
    assert not [name for name in samples if name.startswith(("open_writes", "oldest_unknown"))]
    bench.wait_until(lambda: scrape(url)["ledger_up"] == 1)
    samples = scrape(url)
    assert (samples["ledger_errors_total"], counted(samples, "calls_total")) == (1, {"ledger-error": 1, "pass": 1})
    assert (samples["oldest_unknown_write_age_seconds"], bench.shop.charges) == (0, [])


def test_only_the_metrics_are_served_and_a_silent_scraper_stops_no_other(bench):
    _, url = metered(bench)
    port = int(re.search(r":(\d+)/", url)[1])
    with socket.create_connection(("127.0.0.1", port)):
        for target, method, status in (url + "/x", "GET", 404), (url, "POST", 405):
            with pytest.raises(urllib.error.HTTPError) as refusal:
                fetch(target, method)
            assert refusal.value.code == status
        assert scrape(url)["ledger_up"] == 1
    for address, code in (str(port), 3), ("65536", 2):
        command = bench.command("proxy", "--metrics", address, "--", "touch", bench.folder / "started")
        ran = subprocess.run(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=False)
        assert (ran.returncode, address in ran.stderr) == (code, True)
    assert not (bench.folder / "started").exists()


def test_each_guarded_call_is_one_event_that_holds_nothing_of_its_content(bench):
    bench.policy.write_text(DENY)
    run = bench.proxy(*JSON, "--server", "shop")
    for amount in 5, 500:
        meta = {"threadId": STEERING, "token": "hunter2"}
        run.ask("tools/call", {"name": "charge", "arguments": {"amount": amount, "note": "hunter3"}, "_meta": meta})
        run.result()
    assert "hunter3" in json.dumps(read(run))
    call = run.charge(6)
    run.server.receive()
    run.client.send(method="notifications/cancelled", params={"requestId": call})
    bench.wait_for_stderr("cancelled")

    applied, denied, cancelled = [event for event in events(bench) if event["message"] == "decided"]
    (write,) = [write for write in bench.writes() if write["state"] == "applied"]
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", applied.pop("timestamp"))
    names = {"level": "DEBUG", "message": "decided", "server": "shop", "tool": "charge", "scope": STEERING}
    assert applied == {**names, "code": "ok", "write": write["id"], "state": "applied"}
    assert (denied["code"], cancelled["code"]) == ("denied", "cancelled")
    assert "hunter" not in bench.stderr.read_text()
    assert bench.stderr.read_text().replace("\n", "").isprintable()


@pytest.mark.parametrize(("flags", "lines"), [([], 1), (["--log-level", "debug"], 2), (["--log-level", "warn"], 0)])
def test_the_text_log_is_quiet_unless_asked_and_steers_no_terminal(bench, flags, lines):
    run = bench.proxy(*flags, "--server", STEERING)
    run.charge(threadId=STEERING)
    run.result()
    run.process.stdin.close()
    assert exit_code(run) == 0
    logged = bench.stderr.read_text().split("\n")[:-1]
    assert len(logged) == lines
    assert all(line.startswith("onceguard: ") and line.isprintable() for line in logged)


def test_policy_errors_are_json_too(bench):
    bench.proxy(*JSON)
    bench.policy.write_text("version = 1\n[[rool]]\n")
    bench.wait_for_stderr("kept the last good")
    with bench.stderr.open("a") as stderr:
        for flags in ["--policy", bench.policy], ["--policy", "absent.toml"]:
            command = bench.command("proxy", *JSON, *flags, "--", "true")
            assert subprocess.run(command, stderr=stderr, check=False).returncode == 3
    on_reload, at_start, absent = [event for event in events(bench) if event["level"] == "ERROR"]
    for error in on_reload, at_start:
        assert (error["file"], error["line"], "`tool`" in error["help"]) == (str(bench.policy), 2, True)
    assert "absent.toml" in absent["message"]


@pytest.mark.parametrize("reader", ["gone", "stuck", "late"])
def test_a_closed_or_full_stderr_stops_nothing(bench, reader):
    bench.stderr.unlink()
    os.mkfifo(bench.stderr)
    try:
        with open(os.open(bench.stderr, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
            run = bench.proxy(*JSON)
            if reader == "gone":
                pipe.close()
            # Each is refused, and logged at 2 KB.
            for _ in range(700):
                run.ask("tools/call", {"name": "x" * 5000})
                assert run.result()["isError"]
            run.charge()
            assert not run.result().get("isError")
            if reader == "late":
                os.set_blocking(pipe.fileno(), True)
                taken = 0
                while "dropped" not in (event := json.loads(pipe.readline())):
                    taken += event["message"] == "decided"
                assert taken + event["dropped"] == 701
            run.process.stdin.close()
            assert exit_code(run) == 0
    finally:
        bench.stderr.unlink()
        bench.stderr.touch()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_no_write_leaves_after_a_signal(bench, number):
    run = bench.start("proxy")
    run.ask("initialize", {"protocolVersion": "2025-11-25"})
    run.result()
    # The write stays inside the proxy, which first wants the list of tools.
    run.charge()
    listing = run.server.receive()
    run.process.send_signal(number)
    bench.wait_for_stderr("stopping")
    with suppress(BrokenPipeError):
        run.serve(listing)
    assert exit_code(run) == 0
    assert bench.shop.charges == []


def test_a_write_that_is_never_answered_is_left_unknown_and_the_server_is_ended(bench):
    bench.policy.write_text(CONTRACTS["none"])
    run = bench.proxy()
    run.charge()
    bench.shop.answer(run.server.receive())
    run.process.terminate()
    assert run.process.wait(PATIENCE_S) == 0
    bench.wait_until(lambda: not is_running(run.server_pid))
    bench.wait_for_state("unknown")
    run = bench.proxy()
    run.charge()
    assert run.result()["isError"]
    assert len(bench.shop.charges) == 1


def test_a_result_that_the_server_gives_as_it_is_ended_is_recorded(bench):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "post", "arguments": {}}}
    script = """trap 'echo "$0"; exit' TERM; read -r call; echo working; sleep 600 & wait"""
    command = bench.command("proxy", "--", "sh", "-c", script, json.dumps({"id": 1, "result": {"content": []}}))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as proxy:
        print(json.dumps(call), file=proxy.stdin, flush=True)
        assert proxy.stdout.readline() == "working\n"
        proxy.terminate()
        assert proxy.wait(PATIENCE_S) == 0
    assert [(write["state"], write["open"]) for write in bench.writes()] == [("applied", True)]


@pytest.mark.parametrize("ending", ["stdin", signal.SIGTERM])
def test_a_locked_ledger_does_not_hold_up_the_end(bench, ending):
    run = bench.proxy()
    # Were each to wait its four seconds for the ledger, they would outlast this test's patience.
    for amount in range(PATIENCE_S // 2):
        run.charge(amount)
        assert run.next_speaker() is run.server
        run.server.receive()
    with locked(bench):
        if ending == "stdin":
            run.process.stdin.close()
        else:
            run.process.send_signal(ending)
        assert run.process.wait(PATIENCE_S) == 0
    assert {write["state"] for write in bench.writes()} <= {"in-flight", "unknown"}
    bench.wait_until(lambda: not is_running(run.server_pid))
