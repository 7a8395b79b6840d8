"""The flags, TLS, signals, and the commands that take `--url`."""

import json
import os
import signal
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from certificates import write_certificates
from conftest import wait_until

SECRET = "s3cret-of-the-tests"
# The read-back finds nothing until the test has added the line "done".
POLICY = """version = 1
[[tool]]
name = "order"
effect = "write"
max_wait = "50ms"
[tool.read_back]
tool = "list_orders"
args = "{}"
matches = "result.json.result.filter(item, item == args.item && 'done' in result.json.result)"
[tool.undo]
tool = "cancel_order"
args = "{'item': args.item}"
"""


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=120, check=False)
    assert SECRET not in done.stdout + done.stderr
    return done.returncode, done.stdout + done.stderr


def order(url, item, token=None):
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
    params = {"name": "order", "arguments": {"item": item}, "_meta": meta}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode()
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    headers |= {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": "order"}
    headers |= {"Authorization": token} if token else {}
    with urllib.request.urlopen(urllib.request.Request(url, body, headers), timeout=120) as response:
        return json.loads(response.read().rpartition(b"data: ")[2])["result"]


def test_a_callers_write_is_reconciled_and_undone_over_tls_and_no_secret_is_kept(site, monkeypatch):
    write_certificates(site.folder)
    token, orders = f"Bearer {SECRET}", site.folder / "orders"
    monkeypatch.setenv("CERTIFICATE", str(site.folder / "server.pem"))
    monkeypatch.setenv("TOKEN", token)
    url = site.start(*site.script("order_server.py", "stateless", orders)).url
    server = ["--url", f"{url}?api_key={SECRET}", "--header-env", "Authorization=TOKEN"]
    explain = [os.environ["ONCEGUARD"], "policy", "explain"]
    code, said = run(*explain, *server)
    assert code == 3 and "certificate" in said, said
    monkeypatch.setenv("SSL_CERT_FILE", str(site.folder / "authority.pem"))
    code, said = run(*explain, "--url", url)
    assert code == 3 and "HTTP 401" in said, said

    site.policy.write_text(POLICY)
    proxy = site.listen("--url", url, "--log-level", "debug")
    with pytest.raises(urllib.error.HTTPError) as refused:
        order(proxy.url, "lamp")
    assert (refused.value.code, refused.value.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert order(proxy.url, "lost", token)["isError"]
    orders.write_text("lost\ndone\n")
    (write,) = site.writes()
    caller = ["--caller", write["scope"].partition("~")[2]]
    for command in site.command("reconcile"), site.command("undo", write["id"]):
        code, said = run(*command, *server)
        assert code == 1 and " ".join(caller) in said, said
        code, said = run(*command, *caller, *server)
        assert code == 0, said
    assert orders.read_text() == "lost\ndone\ncancel lost\n"

    assert f"server `{write['server']}`" in run(*explain, *server)[1]
    code, said = run(os.environ["ONCEGUARD"], "policy", "init", *server)
    assert code == 0 and "cancel_order" in said, said
    site.policy.write_text(POLICY.replace("[tool.read_back]", 'key = { header = "K", ttl = "1h" }\n[tool.read_back]'))
    probe = ["policy", "probe", "--policy", site.policy, "--yes", "--tool", "order", "--args", '{"item": "probe"}']
    code, said = run(os.environ["ONCEGUARD"], *probe, *server)
    assert (code, orders.read_text().count("probe")) == (1, 2), said
    for file in [proxy.stderr, *site.folder.glob("ledger.db*")]:
        assert SECRET.encode() not in file.read_bytes(), file


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_a_write_end_and_be_recorded(site, stop):
    orders = site.folder / "orders"
    proxy = site.listen("--", *site.stdio_server("order_server.py", orders))
    with ThreadPoolExecutor() as pool:
        result = pool.submit(order, proxy.url, "slow")
        wait_until((site.folder / "slow").exists)
        proxy.process.send_signal(stop)
        assert result.result()["structuredContent"] == {"result": "ordered"}
    assert proxy.process.wait(120) == 0
    assert [(write["state"], write["open"]) for write in site.writes()] == [("applied", False)]
    assert orders.read_text() == "slow\n"


def test_a_bad_flag_is_named_and_no_secret_is_quoted(site):
    # Each is refused before any connection is made.
    url, taken = ["--url", "http://127.0.0.1:0/mcp"], site.listen("--", "true").url.split("/")[2]
    (site.folder / "headers").write_text(f"Bearer {SECRET}\n")
    for arguments, code, cause in [
        (["--url", f"http://me:{SECRET}@127.0.0.1:0/"], 2, "holds a user or a password"),
        (["--url", f"ftp://127.0.0.1:0/{SECRET}"], 2, "neither `http://` nor `https://`"),
        ([*url, "--", "true"], 2, "cannot be used with"),
        ([*url, "--header-env", f"Authorization=Bearer {SECRET}"], 2, "variable is not set"),
        ([*url, "--header-env", f"Authorization: Bearer {SECRET}"], 2, "bad `--header-env`"),
        ([*url, "--header-env", "Mcp-Session-Id=PATH"], 2, "set by the transport"),
        ([*url, "--header-file", site.folder / "headers"], 3, "line 1"),
        ([*url, "--listen", "0", "--allow-origin", "*"], 2, "no path or wildcard"),
        ([*url, "--allow-host", "mcp.invalid"], 2, "--listen"),
        ([*url, "--scope-header", "X-Thread"], 2, "--listen"),
        ([*url, "--listen", "0", "--scope-header", "X-Api-Key"], 2, "holds a credential"),
        ([*url, "--account", "a/b"], 2, "letters, digits"),
        ([*url, "--listen", taken], 3, "cannot listen"),
    ]:
        exit_code, said = run(*site.proxy(*arguments))
        assert exit_code == code and cause in said, said
