"""The examples of docs/guides/take-keys.md, run as they stand."""

import re
import sqlite3
from contextlib import closing

import pytest
from gates import call, look_up, serving, text_of
from starlette.testclient import TestClient
from world import ROOT

SDK, FASTMCP, ASGI, RECORDED = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs/guides/take-keys.md").read_text(), re.DOTALL
)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(example, name):
        names = {}
        exec(example, names)
        return names[name]

    return run


def test_each_short_example_gives_a_gate(run):
    for app in (run(SDK, "server").streamable_http_app(), run(FASTMCP, "server").http_app()):
        with serving(app) as url:
            assert look_up(url, "k1")["state"] == "absent"
    lookup = TestClient(run(ASGI, "app")).get("/.well-known/onceguard/key", headers={"Idempotency-Key": "k1"})
    assert lookup.json()["state"] == "absent"


def test_the_recording_example_makes_one_order_and_one_row(run):
    with serving(run(RECORDED, "server").http_app()) as url, closing(sqlite3.connect("shop.db")) as shop:
        shop.execute("CREATE TABLE orders (item TEXT)")
        orders = [call(url, "create_order", {"item": "tea", "idempotency_key": "k1"}) for _ in range(2)]
        assert list(map(text_of, orders)) == ["1", "1"]
        assert shop.execute("SELECT item, result FROM orders, onceguard_keys").fetchall() == [("tea", "1")]
