"""Real clients that retry blindly, through a proxy with no policy. Effects are counted at the service."""

import json
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from test_real_servers import CLIENTS, HERE, call, proxy, run, text_of


class Payments(HTTPServer):
    """It commits each charge and never answers. It serves in order, so a count includes every charge sent before it."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), PaymentHandler)
        self.committed: list[object] = []

    def charges(self) -> int:
        with closing(HTTPConnection("127.0.0.1", self.server_port)) as connection:
            connection.request("GET", "/")
            return int(connection.getresponse().read())


class PaymentHandler(BaseHTTPRequestHandler):
    server: Payments

    def do_POST(self) -> None:
        self.server.committed.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.rfile.read()

    def do_GET(self) -> None:
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(b"%d" % len(self.server.committed))


@pytest.fixture
def payments() -> Iterator[Payments]:
    with Payments() as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        yield service
        service.shutdown()


def charge_three_times(client: str, front: list[object], payments: Payments) -> list[dict]:
    # FastMCP is part of version 1 of the SDK, which the SQLite server's environment holds.
    python = Path(shutil.which("mcp-server-sqlite") or "").with_name("python")
    server = [python, HERE / "payment_server.py", f"http://127.0.0.1:{payments.server_port}/charges"]
    return run(client, front + server, [call("charge", customer="c1", amount=500)] * 3)["results"]


def test_without_the_guard_a_timeout_after_the_commit_charges_three_times(payments: Payments) -> None:
    results = charge_three_times("typescript-1", [], payments)
    assert [text_of(result) for result in results] == ["Error executing tool charge: "] * 3
    assert payments.charges() == 3


@pytest.mark.parametrize("client", CLIENTS)
def test_with_the_guard_it_charges_once_and_is_not_certified(client: str, payments: Payments, tmp_path: Path) -> None:
    results = charge_three_times(client, proxy(tmp_path, "--scope", "checkout"), payments)
    assert payments.charges() == 1
    assert results[0]["content"][0]["text"] == "Error executing tool charge: "
    assert all(result["isError"] for result in results)
    certify = [os.environ["ONCEGUARD"], "certify", "--scope", "checkout", "--json", "--ledger", tmp_path / "ledger.db"]
    certified = subprocess.run(certify, stdout=subprocess.PIPE, check=False)
    assert (certified.returncode, json.loads(certified.stdout)["verdict"]) == (1, "unresolved")


@pytest.mark.parametrize("client", CLIENTS)
def test_a_success_that_the_client_throws_away_is_made_once(client: str, tmp_path: Path) -> None:
    orders = tmp_path / "orders"
    server = [sys.executable, "-S", HERE / "misshapen_server.py", orders]
    unstructured = {"content": [{"type": "text", "text": '{"id": "o_1"}'}]}
    misshapen = {"content": [{"type": "text", "text": "made o_2"}], "structuredContent": {"id": 2}}
    calls = []
    for customer, answer in ("c1", unstructured), ("c2", misshapen):
        order = call("create_order", customer=customer, answer=answer)
        calls += [{**order, "is_thrown_away": True}, order]
    _, mended, _, explained = run(client, proxy(tmp_path) + server, calls)["results"]
    assert orders.read_text() == "order\n" * 2
    assert mended["structuredContent"] == {"id": "o_1"}
    assert not mended.get("isError")
    assert text_of(explained).startswith("The write was applied.")
    assert "made o_2" in text_of(explained)
