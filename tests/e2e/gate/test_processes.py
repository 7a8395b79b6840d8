"""Gates for HTTP that share a ledger, are killed or are stopped, and one whose service speaks TLS."""

import ssl
import threading

import pytest
from conftest import Shop, review, wait_until
from e2e.http.certificates import write_certificates
from e2e.postgres.server import Server
from faults import names
from http_link import begin, post, receive, write_all


@pytest.fixture(scope="module")
def postgres():
    with Server("-c", "fsync=off") as server:
        yield server


@pytest.fixture
def shared(postgres):
    """A PostgreSQL ledger, with a timeout that a busy machine does not reach."""
    return postgres.url(postgres.new_database()) + "?connect_timeout=60"


def test_two_gates_on_one_postgresql_ledger_make_each_write_once(shop, http_gate, shared):
    ports = [http_gate(shop.url, ledger=shared)[1] for _ in range(2)]
    write_all(ports, names(200))
    assert sorted(shop.orders) == sorted(names(200))


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_gate_that_is_killed_after_the_commit_leaves_the_write_unknown(shop, http_gate, shared, tmp_path, kind):
    ledger = shared if kind == "postgresql" else tmp_path / "gate.db"
    gate, port = http_gate(shop.url, "--timeout", "2s", ledger=ledger)
    shop.may_answer.clear()
    connection = begin(port, "tea")
    wait_until(lambda: shop.orders)
    gate.kill()
    gate.wait()
    connection.close()
    shop.may_answer.set()

    _, port = http_gate(shop.url, ledger=ledger)
    wait_until(lambda: post(port, "tea")[0] != 409)
    status, problem = post(port, "tea")
    assert (status, problem["state"]) == (502, "unknown")
    (write,) = review(ledger, "list", "--open")
    assert (write["call_id"], write["state"], shop.orders) == ("tea", "unknown", ["tea"])


def test_a_gate_that_is_asked_to_stop_hears_its_write_out(shop, http_gate, tmp_path):
    gate, port = http_gate(shop.url)
    shop.may_answer.clear()
    connection = begin(port, "tea")
    wait_until(lambda: shop.orders)
    gate.terminate()
    wait_until(lambda: "stopping" in (tmp_path / "gate-0.log").read_text())
    shop.may_answer.set()
    assert (receive(connection)[0], gate.wait()) == (201, 0)
    assert post(http_gate(shop.url)[1], "tea") == (201, {"title": "tea"})
    assert shop.orders == ["tea"]


def test_a_service_with_tls_is_sent_nothing_until_its_certificate_is_trusted(http_gate, tmp_path, monkeypatch):
    for name in "own", "other":
        (tmp_path / name).mkdir()
        write_certificates(tmp_path / name)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "own/server.pem")
    with Shop() as shop:
        shop.socket = tls.wrap_socket(shop.socket, server_side=True)
        threading.Thread(target=shop.serve_forever, daemon=True).start()
        for authority, status, orders in [("other", 503, []), ("own", 201, ["tea"])]:
            monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / authority / "authority.pem"))
            _, port = http_gate(shop.url.replace("http", "https"))
            assert (post(port, "tea")[0], shop.orders) == (status, orders)
        assert shop.hosts == {f"127.0.0.1:{shop.server_port}"}
        shop.shutdown()
