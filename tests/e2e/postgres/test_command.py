"""Every command takes a URL where it takes a file, and none shows the password."""

import json
import re
import urllib.request
from pathlib import Path

import pytest
from server import PASSWORD
from user import PATIENCE_S, json_lines, lose_the_answer, onceguard, run, said

POLICY = """version = 1
[[tool]]
name = "charge"
effect = "write"
max_wait = "100ms"
[tool.undo]
tool = "refund"
args = "{'charge': result.json.id}"
"""


@pytest.fixture
def desk(bench, url):
    bench.ledger = url
    bench.policy.write_text(POLICY)
    yield bench
    assert PASSWORD not in bench.stderr.read_text()


def test_another_proxy_holds_the_retry_until_a_person_pastes_the_notices_command(desk):
    lose_the_answer(desk, "--scope", "run")
    proxy = desk.proxy("--scope", "run", "--log-level", "debug")
    proxy.charge()
    notice = said(proxy.result())
    assert PASSWORD not in notice
    assert "unresolved" in onceguard("certify", "--scope", "run", "--ledger", desk.ledger, code=1)
    command = re.search(r"`onceguard (resolve \w+ applied [^`]*)`", notice)[1]
    assert "password missing" in run("sh", "-c", f'"$ONCEGUARD" {command}', code=3)
    run("sh", "-c", f'"$ONCEGUARD" {command}', PGPASSWORD=PASSWORD)
    proxy.charge()
    assert not proxy.result().get("isError")
    assert len(desk.shop.charges) == 1


def test_the_review_commands_work_from_the_variable(desk, server, database):
    def review(*arguments, **options):
        return onceguard(*arguments, ONCEGUARD_LEDGER=desk.ledger.replace("postgres:", "postgresql:"), **options)

    desk.policy.write_text(POLICY.replace("[tool.undo]", 'repeat_window = "1ms"\nretention = "1ms"\n[tool.undo]'))
    proxy = desk.proxy("--scope", "run")
    proxy.charge()
    proxy.result()
    desk.wait_until(lambda: not review("list", "--open", "--json"))
    (write,) = json_lines(review("list", "--json"))
    assert json.loads(review("show", write["id"], "--json"))["args"] == {"amount": 5, "note": "tea"}
    assert write["id"] in review("log")
    assert "complete" in review("certify", "--scope", "run")
    assert "1 call" in review("replay", "--policy", desk.policy)

    review("halt")
    proxy.charge(6)
    assert "halted" in said(proxy.result())
    review("halt", "--lift")
    assert len(desk.shop.charges) == 1

    desk.wait_until(lambda: json.loads(review("prune", "--json", "--policy", desk.policy))["pruned"])
    assert review("list", "--json") == ""
    assert server.order("sql", database, "SELECT count(*) FROM onceguard.kv WHERE value LIKE '%tea%'") == "0"


def test_a_scrape_counts_the_writes_of_other_proxies(desk):
    lose_the_answer(desk)
    desk.proxy("--metrics", "127.0.0.1:0")
    desk.wait_for_stderr("/metrics")
    address = re.search(r"http://127.0.0.1:\d+/metrics", desk.stderr.read_text())[0]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    page = direct.open(address, timeout=PATIENCE_S).read().decode()
    assert re.search(r'^onceguard_open_writes{state="(in-flight|unknown)"} 1$', page, re.MULTILINE), page


def test_a_write_and_its_undo_leave_on_the_databases_clock(desk, server, database):
    a_year_behind = (
        "ALTER FUNCTION clock_timestamp RENAME TO true_time; CREATE FUNCTION pg_catalog.clock_timestamp() "
        "RETURNS timestamptz RETURN true_time() - interval '1 year'"
    )
    server.order("sql", database, a_year_behind)
    proxy = desk.proxy()
    proxy.charge()
    assert not proxy.result().get("isError")
    (write,) = desk.writes()
    assert desk.start("undo", write["id"]).serve_to_the_end()[0] == 0
    assert desk.shop.refunds == [1]


def test_a_proxy_that_starts_while_the_database_is_down_serves_reads_and_then_writes(desk, server):
    server.order("stop", "fast")
    try:
        assert "is out of reach" in onceguard("list", "--ledger", desk.ledger, code=3)
        proxy = desk.proxy()
        desk.wait_for_stderr("is out of reach")
        proxy.charge()
        assert proxy.result()["isError"]
        proxy.ask("tools/call", {"name": "list_charges", "arguments": {}})
        assert json.loads(said(proxy.result())) == {"data": []}
    finally:
        server.order("start")
    proxy.charge()
    assert not proxy.result().get("isError")
    assert desk.shop.calls == ["list_charges", "charge"]


def test_a_mistake_is_named_and_creates_nothing(url, server, database):
    proxy = ["--", "true"]
    for arguments, reason in [
        (["list", "--ledger", url], "there is no ledger at `postgres://ledger@127.0.0.1:"),
        (["halt", "--ledger", url], "there is no ledger at"),
        (["proxy", "--ledger", url.replace(PASSWORD, PASSWORD * 2), *proxy], "password authentication failed"),
        (["proxy", "--ledger", url.replace(PASSWORD, f"{PASSWORD}/2"), *proxy], "percent-encode"),
        (["proxy", "--ledger", url.replace("postgres://", "postgresql+psycopg://"), *proxy], "must start with"),
        (["proxy", "--ledger", f"host=127.0.0.1 port={server.port} password={PASSWORD}", *proxy], "`postgres://`"),
        (["list", "--ledger", f"{server.url(database)}&password={PASSWORD}"], "put `?` before the first"),
        (["hook", "install", "--settings", "settings.json", "--ledger", f"{url}&ssl=true"], "unknown parameter"),
    ]:
        assert reason in onceguard(*arguments, code=3)
    assert server.order("sql", database, "SELECT to_regnamespace('onceguard') IS NULL") == "t"
    assert not list(Path().iterdir())


def test_a_revocation_list_is_not_ignored(url, server, tmp_path):
    Path(".postgresql").mkdir()
    Path(".postgresql/root.crl").touch()
    verified = f"{url}&sslmode=verify-ca&sslrootcert={server.folder}/ca.crt"
    assert "root.crl" in onceguard("list", "--ledger", verified, code=3, HOME=str(tmp_path))
    assert "`PGSSLCRL`" in onceguard("list", "--ledger", verified, code=3, PGSSLCRL="revoked.crl")


def test_the_installed_hook_reaches_the_database_by_a_password_that_the_settings_do_not_hold(url):
    assert "~/.pgpass" in onceguard("hook", "install", "--settings", "settings.json", ONCEGUARD_LEDGER=url)
    settings = Path("settings.json").read_text()
    assert PASSWORD not in settings
    command = json.loads(settings)["hooks"]["PreToolUse"][0]["hooks"][0]["command"]

    def fire(name, tool, call, code=0, **members):
        event = {"hook_event_name": name, "session_id": "s", "tool_name": f"mcp__pay__{tool}", "tool_use_id": call}
        return run("sh", "-c", command, stdin=json.dumps({**event, "tool_input": {"amount": 5}, **members}), code=code)

    assert "password missing" in fire("PreToolUse", "charge", "1", code=2)
    assert fire("PreToolUse", "list_charges", "2") == ""
    Path("pgpass").touch(0o600)
    Path("pgpass").write_text(f"*:*:*:ledger:{PASSWORD}\n")
    assert fire("PreToolUse", "charge", "3") == ""
    fire("PostToolUseFailure", "charge", "3", error="Request timed out")
    assert json.loads(fire("PreToolUse", "charge", "4"))["hookSpecificOutput"]["permissionDecision"] == "deny"
