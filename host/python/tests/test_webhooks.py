"""The recipe of docs/guides/service-events.md, run against a mock of Stripe. Charges are counted at the mock."""

import asyncio
import json
import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import stripe
from onceguard import CommandError, LedgerError, OutcomeUnknownError
from world import DECLARED, PATIENCE, ROOT, ledger_down, states

(RECIPE,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/service-events.md").read_text(), re.DOTALL)
SECRET = "whsec_made_up"
PAID = {"id": "pi_1", "status": "succeeded"}


class Payments(BaseHTTPRequestHandler):
    """Takes each payment and then fails, and like Stripe gives that failure again for the same key."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        key = self.headers["Idempotency-Key"]
        if key not in self.server.charges:
            self.server.charges.append(key)
            self.server.before_answer()
        body = json.dumps({"error": {"type": "api_error", "message": "An unknown error occurred"}}).encode()
        self.send_response(500)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def event(key, type="payment_intent.succeeded", id="pi_1", secret=SECRET, age=0):
    request, data = {"id": "req_1", "idempotency_key": key}, {"object": {"id": id, "status": "succeeded"}}
    body = json.dumps({"id": "evt_1", "object": "event", "type": type, "request": request, "data": data})
    return body.encode(), stripe.WebhookSignature.generate_signature_header(body, secret, int(time.time()) - age)


@pytest.fixture
def shop(guard_with, monkeypatch):
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Payments) as mock:
        mock.charges, mock.before_answer = [], lambda: None
        threading.Thread(target=mock.serve_forever, args=[0.01], daemon=True).start()
        addresses = {"api": f"http://127.0.0.1:{mock.server_port}"}
        client = stripe.StripeClient("sk_test_made_up", base_addresses=addresses, max_network_retries=0)
        # The receiver has a guard of its own, as it would in another process.
        agent, receiver = (
            {"guard": guard_with('use = ["stripe"]'), "client": client, "SECRET": SECRET} for _ in range(2)
        )
        exec(RECIPE, agent)
        exec(RECIPE, receiver)
        yield SimpleNamespace(
            mock=mock,
            guard=agent["guard"],
            charge=lambda: agent["stripe_charge"]("c1", 500),
            receive=receiver["receive"],
        )
        mock.shutdown()


def lose_answer(shop):
    with pytest.raises(OutcomeUnknownError) as unknown:
        shop.charge()
    return unknown.value.write, shop.mock.charges[0]


def test_an_event_settles_the_write_and_the_retry_gets_its_result(shop):
    write, key = lose_answer(shop)
    with ThreadPoolExecutor() as pool:
        settled = pool.submit(shop.guard.settlement, write, timeout=PATIENCE)
        events = [event(key), event(key, "charge.succeeded", "ch_1"), event(key)]
        assert [shop.receive(*each) for each in events] == [200] * 3
        assert settled.result()["evidence"]["kind"] == "service"
    assert shop.charge() == PAID
    assert (len(shop.mock.charges), shop.guard.review("show", id=write)["duplicates"]) == (1, 0)


def test_a_bad_signature_or_somebody_else_s_event_changes_nothing(shop):
    _, key = lose_answer(shop)
    body, signature = event(key)
    bad = [event(key, secret="whsec_other"), event(key, age=3600), (body + b" ", signature), (body, None)]
    assert [shop.receive(*each) for each in bad] == [400] * 4
    assert [shop.receive(*event(other)) for other in ("somebody-else's", None)] == [200] * 2
    assert states(shop.guard) == ["unknown"]
    lose_answer(shop)
    assert len(shop.mock.charges) == 1


def test_an_event_may_come_before_the_tool_s_answer(shop):
    shop.mock.before_answer = lambda: shop.receive(*event(shop.mock.charges[0]))
    assert (shop.charge(), len(shop.mock.charges)) == (PAID, 1)


def test_an_event_is_not_acknowledged_while_the_ledger_is_down(shop, tmp_path):
    _, key = lose_answer(shop)
    with ledger_down(tmp_path), pytest.raises(LedgerError):
        shop.receive(*event(key))
    assert (shop.receive(*event(key)), shop.charge(), len(shop.mock.charges)) == (200, PAID, 1)


def test_a_marker_names_a_write_too(guard_with):
    guard, sent = guard_with(DECLARED + 'marker = { arg = "note" }'), []

    @guard.tool
    def charge(note):
        sent.append(note)
        if len(sent) == 1:
            raise TimeoutError("no answer")

    with pytest.raises(OutcomeUnknownError):
        charge("Tea")
    marker = re.search(r"og\w+", sent[0])[0]
    assert guard.hear(marker=marker, tenant="another") is None
    heard = [asyncio.run(guard.ahear(marker=marker, outcome="not-applied")) for _ in range(2)]
    assert [(each["state"], each["changed"]) for each in heard] == [("not-applied", True), ("not-applied", False)]
    charge("Tea")
    assert len(sent) == 2
    with pytest.raises(CommandError, match="either `key` or `marker`"):
        guard.hear(key=None)
